"""Helps to try each call on the CPU before it goes to a GPU.

Many errors that the CPU raises are only assertions in a CUDA kernel, and a failed assertion leaves
the GPU unusable until the process ends.
"""

import re
import traceback
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._device import _device_constructors

from gnncheck.properties.engine.devices import CPU

#: A word between slashes is part of the path of a source file, and says nothing of the cause.
_NAMES_A_DEVICE = re.compile(
    r"(?<!/)\b((sparse\w*)?(cpu|cuda)|gpus?|devices?|backends?|is_cuda)\b(?!/)", re.IGNORECASE
)
#: How torch says that this device has no kernel for a dtype.
_LACKS_A_KERNEL = re.compile(r"not implemented for '\w+'")


def is_about_a_device(error: BaseException | None) -> bool:
    """Whether the error comes from where the call ran, so that a GPU may not raise it."""
    if error is None or isinstance(error, IndexError):
        return False
    reason = _reason(error)
    if _NAMES_A_DEVICE.search(reason) or _LACKS_A_KERNEL.search(reason):
        return True
    return is_about_a_device(error.__cause__)


def _reason(error: BaseException) -> str:
    """The one line that gives the cause. Others may quote code, which often names a device."""
    lines = str(error).strip().splitlines()
    frames = traceback.extract_tb(error.__traceback__)
    if isinstance(error, AssertionError) and frames:  # `assert x.is_cuda` needs no message.
        return " ".join([frames[-1].line or "", *lines[:1]])
    if not lines:
        return ""
    if "TorchScript" in lines[0]:  # It puts a traceback before the cause.
        return lines[-1]
    return lines[0]


class KeptOnCpu(TorchFunctionMode):
    """Code that asks for a GPU by name, as in ``x.to(self.device)``, gets the CPU."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.Tensor.cuda:
            return args[0]
        names_a_device = len(args) > 1 and isinstance(args[1], torch.device | str | int)
        if func is torch.Tensor.to and names_a_device:
            args = (args[0], CPU, *args[2:])
        # With no device, a new tensor would go to torch's default, which may be the GPU.
        if "device" in kwargs or func in _device_constructors():
            kwargs = {**kwargs, "device": CPU}
        return func(*args, **kwargs)
