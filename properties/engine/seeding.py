"""Seeds the global generators of Python, NumPy and torch, and gives them back as they were."""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

#: Seeds, the default dtype and stdout belong to the process, so threads must take turns.
PROCESS_STATE = threading.RLock()


def seed_all(seed: int, device: torch.device | None = None, building: str = "") -> None:
    """Seed every global generator that a model on ``device``, or the CPU, might draw from.

    When constructing a model, pass a name for it as ``building``. Some layers name their compiled
    code by a draw from ``random``, so two models built from the same state would share that code.
    """
    # torch.manual_seed would visit every backend, and costs as much as a model call.
    torch.default_generator.manual_seed(seed)
    if _is_gpu(device):
        torch.cuda.manual_seed_all(seed)
    np.random.seed(seed % 2**32)
    random.seed(f"{seed} {building}" if building else seed)


@contextmanager
def seeded(seed: int, device: torch.device | None = None, building: str = "") -> Iterator[None]:
    """As :func:`seed_all`, for a block. Then the generators and default dtype are put back."""
    with PROCESS_STATE:
        python_state = random.getstate()
        numpy_state = np.random.get_state()
        default_dtype = torch.get_default_dtype()
        # Even if this model is on the CPU, a second one may be on a GPU.
        uses_gpus = _is_gpu(device) or torch.cuda.is_initialized()
        gpus = range(torch.cuda.device_count()) if uses_gpus else []
        try:
            with torch.random.fork_rng(gpus, device_type="cuda"):
                seed_all(seed, device, building)
                yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
            torch.set_default_dtype(default_dtype)


def drew_at_random(device: torch.device) -> bool:
    """Whether the last call, which had the seed 0, took numbers from the global generators."""
    after_the_call = _next_numbers(device)
    seed_all(0, device)
    return after_the_call != _next_numbers(device)


def _next_numbers(device: torch.device) -> tuple[float, ...]:
    """One number from each global generator."""
    return (
        torch.rand(()).item(),
        torch.rand((), device=device).item(),
        np.random.rand(),
        random.random(),
    )


def _is_gpu(device: torch.device | None) -> bool:
    return device is not None and device.type == "cuda"
