"""Choosing a device, and leaving torch's global state as it was found."""

import sys
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Literal

import numpy as np
import torch

from gnncheck.properties.engine.compiler import compiling
from gnncheck.properties.engine.seeding import PROCESS_STATE, seeded
from gnncheck.reference.errors import InputError

CPU = torch.device("cpu")
_this_thread = threading.local()
#: torch's switches for the precision of float32, as (backend, operation). The general come first.
_PRECISION_SWITCHES = (
    ("generic", "all"),
    ("cuda", "all"),
    ("cuda", "matmul"),
    ("mkldnn", "all"),
    ("mkldnn", "matmul"),
    ("mkldnn", "conv"),
    ("mkldnn", "rnn"),
)


def resolve_device(name: str | torch.device) -> torch.device:
    """The device called ``name``. One that this machine lacks is an error, never a fallback."""
    try:
        device = torch.device(name)
    except RuntimeError:
        raise InputError(f"{name!r} is not a device: use cpu, cuda or cuda:N") from None
    if device.type not in ("cpu", "cuda"):
        raise InputError(f"device {name!r} is not supported: use cpu, cuda or cuda:N")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"device {str(name)!r} is not available: torch {torch.__version__} "
            f"sees {torch.cuda.device_count()} CUDA devices"
        )
    return device


@contextmanager
def quietly(seed: int, device: torch.device) -> Iterator[None]:
    """Run a model many times without its prints and warnings, and leave no trace in torch."""
    with (
        seeded(seed, device),
        torch.inference_mode(False),
        _full_float32(),
        _settings_restored(),
        # A compiler would trace our own hooks and modes, and start again for each graph.
        compiling(allowed=False),
        _without_warnings(),
        np.errstate(all="ignore"),
        silenced("stdout"),
    ):
        yield


class _SilencedStream:
    """Drops what the thread that made it writes, and passes on the rest."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self.silenced_thread: int | None = threading.get_ident()

    def write(self, text: str) -> int:
        is_heard = threading.get_ident() != self.silenced_thread
        if is_heard and self._stream is not None:
            self._stream.write(text)
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def flush(self) -> None:
        if self._stream is not None:
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_stream"), name)


@contextmanager
def silenced(name: Literal["stdout", "stderr"]) -> Iterator[None]:
    """Drop what this thread prints to a stream. Other threads are still heard."""
    stream = getattr(sys, name)
    stand_in = _SilencedStream(stream)
    setattr(sys, name, stand_in)
    try:
        yield
    finally:
        setattr(sys, name, stream)
        stand_in.silenced_thread = None  # A logger that was made meanwhile still holds it.


class _OnlyInQuietThread(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return getattr(_this_thread, "is_quiet", False)


class _QuietThreadWarning(Warning, metaclass=_OnlyInQuietThread):
    """Filters belong to the process. One for this category matches a quiet thread's warnings."""


@contextmanager
def _without_warnings() -> Iterator[None]:
    was_quiet = getattr(_this_thread, "is_quiet", False)
    _this_thread.is_quiet = True
    try:
        with warnings.catch_warnings(action="ignore", category=_QuietThreadWarning):
            yield
    finally:
        _this_thread.is_quiet = was_quiet


@contextmanager
def _settings_restored() -> Iterator[None]:
    """Undo what a model's own code may set as it runs."""
    threads = torch.get_num_threads()
    is_deterministic = torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    try:
        with torch.set_grad_enabled(torch.is_grad_enabled()):
            yield
    finally:
        # Each is set only if it changed, since setting it has other effects.
        if torch.get_num_threads() != threads:
            torch.set_num_threads(threads)
        if torch.are_deterministic_algorithms_enabled() != is_deterministic:
            torch.use_deterministic_algorithms(is_deterministic, warn_only=warn_only)


@contextmanager
def _full_float32() -> Iterator[None]:
    """TF32 and bfloat16 products keep about three digits, and that rounding looks like a fault."""
    core: Any = torch._C
    with ExitStack() as stack:
        if hasattr(torch.backends, "fp32_precision"):  # From torch 2.9.
            # A switch at "none" reads as the one above it. So each is cleared before the next is
            # read, and gets its own value back.
            for backend, operation in _PRECISION_SWITCHES:
                own_value = core._get_fp32_precision_getter(backend, operation)
                stack.callback(core._set_fp32_precision_setter, backend, operation, own_value)
                core._set_fp32_precision_setter(backend, operation, "none")
        # The older switch also writes to the newer ones, so it is put back before them.
        stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision("highest")
        yield


@contextmanager
def one_thread() -> Iterator[None]:
    """As in a worker: it is faster on small graphs, and rounds the same way on every machine."""
    with PROCESS_STATE:
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        if threads > 1 and threading.active_count() > 1:
            # Each thread has its own count, and starts with the one that was last set anywhere.
            resetting = threading.Thread(target=torch.set_num_threads, args=[threads])
            resetting.start()
            resetting.join()
        try:
            yield
        finally:
            torch.set_num_threads(threads)
