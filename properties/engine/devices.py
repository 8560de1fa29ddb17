"""Choosing a device, and leaving torch's global state as it was found."""

import io
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from typing import Any

import numpy as np
import torch

from gnncheck.properties.engine.compiler import compiling
from gnncheck.properties.engine.seeding import PROCESS_STATE, seeded
from gnncheck.reference.errors import InputError

CPU = torch.device("cpu")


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


class Discard(io.TextIOBase):
    """A stream that keeps nothing."""

    def write(self, text: str) -> int:
        return len(text)


@contextmanager
def quietly(seed: int, device: torch.device) -> Iterator[None]:
    """Run a model many times without its prints and warnings, and leave no trace in torch."""
    with (
        seeded(seed, device),
        torch.inference_mode(False),
        _full_float32(),
        # A compiler would trace our own hooks and modes, and start again for each graph.
        compiling(allowed=False),
        warnings.catch_warnings(action="ignore"),
        np.errstate(all="ignore"),
        redirect_stdout(Discard()),
    ):
        yield


@contextmanager
def _full_float32() -> Iterator[None]:
    """TF32 and bfloat16 products keep about three digits, and that rounding looks like a fault."""
    with ExitStack() as stack:
        # torch has an older and a newer switch. The older raises once the newer was used.
        with suppress(RuntimeError):
            if (precision := torch.get_float32_matmul_precision()) != "highest":
                stack.callback(torch.set_float32_matmul_precision, precision)
                torch.set_float32_matmul_precision("highest")
        backends: Any = torch.backends
        switches = []
        if hasattr(backends, "fp32_precision"):  # From torch 2.9.
            on_cpu = backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn
            switches = [backends, backends.cuda.matmul, *on_cpu]
        for switch in switches:
            if switch.fp32_precision in ("tf32", "bf16"):
                stack.callback(setattr, switch, "fp32_precision", switch.fp32_precision)
                switch.fp32_precision = "ieee"
        yield


@contextmanager
def one_thread() -> Iterator[None]:
    """As in a worker: it is faster on small graphs, and rounds the same way on every machine."""
    with PROCESS_STATE:
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(threads)
