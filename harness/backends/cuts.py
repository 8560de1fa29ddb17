"""Finds where a call takes a weight's results out of autograd's sight."""

import traceback
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from gnncheck.backends.copies import autograd_leaves
from gnncheck.containers import tensors


class GradientCuts(TorchFunctionMode):
    """``stack`` is that of the last cut. Harmless ones, as inside a softmax, come before it."""

    def __init__(self, weight: torch.Tensor) -> None:
        super().__init__()
        self._weight = weight
        self.stack = traceback.StackSummary()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "")
        reads_values = not (name.startswith("new_") or name.endswith("_like"))
        if reads_values and _is_untracked(result):
            tracked = [each for _, each in tensors((args, kwargs), "") if each.requires_grad]
            if any(each is self._weight for each in tracked + autograd_leaves(tracked)):
                self.stack = traceback.extract_stack()
        return result


def _is_untracked(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        return value.is_floating_point() and not value.requires_grad
    return isinstance(value, np.ndarray | float | list)
