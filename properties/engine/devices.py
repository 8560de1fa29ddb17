"""Chooses a device, and sets up the process for running a model many times.

Each context manager here changes some global state, such as torch's precision, its compiler, the
warning filters or stdout, and restores that state at the end of its block.
"""

import sys
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Literal

import numpy as np
import torch

from gnncheck.properties.engine.seeding import PROCESS_STATE, seeded
from gnncheck.reference.errors import InputError

CPU = torch.device("cpu")
_this_thread = threading.local()
#: torch's switches for the precision of float32, as (backend, operation), most general first.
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


@contextmanager
def compiling(allowed: bool) -> Iterator[None]:
    """Turn ``torch.compile`` on or off for a block. When off, compiled functions run eagerly."""
    frames: Any = sys.modules.get("torch._dynamo.eval_frame")
    if frames is None:  # Nothing has been compiled, and importing the compiler is slow.
        yield
    elif hasattr(torch.compiler, "set_stance"):
        with torch.compiler.set_stance("default" if allowed else "force_eager"):
            yield
    else:
        # Before torch 2.6 there is no switch. So we replace the function through which a compiled
        # function hands its Python frames to the compiler.
        name = "_maybe_set_eval_frame"
        if not hasattr(frames, name):
            name = "set_eval_frame"
        before = getattr(frames, name)
        hand_over = torch._C._dynamo.eval_frame.set_eval_frame
        setattr(frames, name, hand_over if allowed else lambda callback: None)
        try:
            yield
        finally:
            setattr(frames, name, before)


class _SilencedStream:
    """Wraps a stream, and drops the writes of the thread that created the wrapper."""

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
        # A logger that was created inside the block keeps the stand-in, and must be heard later.
        stand_in.silenced_thread = None


class _OnlyInQuietThread(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return getattr(_this_thread, "is_quiet", False)


class _QuietThreadWarning(Warning, metaclass=_OnlyInQuietThread):
    """A category that includes every warning, but only in a thread that is marked as quiet.

    Warning filters apply to the whole process. Ignoring this category silences just one thread.
    """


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
    """Restore the settings of torch that a model's own code may change as it runs."""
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
    """Make float32 matrix products use full precision inside the block.

    TF32 and bfloat16 products keep about three digits, and that rounding looks like a fault.
    """
    core: Any = torch._C
    with ExitStack() as stack:
        if hasattr(torch.backends, "fp32_precision"):  # From torch 2.9.
            # A switch that is set to "none" reports the value of the more general switch. So each
            # switch is cleared before the next is read, and only its own value is saved.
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
    """Limit torch to one thread inside the block, as it is in a worker process.

    That is faster on small graphs, and rounds the same way on every machine.
    """
    with PROCESS_STATE:  # A lock, since the number of threads belongs to the whole process.
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        if threads > 1 and threading.active_count() > 1:
            # Each Python thread has its own count, and starts with the count that was last set by
            # any thread. Setting the old count from a spare thread keeps our limit from spreading.
            resetting = threading.Thread(target=torch.set_num_threads, args=[threads])
            resetting.start()
            resetting.join()
        try:
            yield
        finally:
            torch.set_num_threads(threads)
