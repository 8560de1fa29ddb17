"""Changes to torch's functions while two models' weights are being matched.

To *match* them is to find which weight of one stands for which of the other. That goes by their
gradients, so every number that is to be matched must get one.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_ACTIVATIONS = {
    *("relu", "relu6", "leaky_relu", "elu", "celu", "selu", "gelu", "silu", "mish"),
    *("tanh", "hardtanh", "hardswish", "sigmoid", "softplus"),
}


class DifferentiableStatistics(TorchFunctionMode):
    """Gives gradients to a batch norm's running statistics, so that they can be matched."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is functional.batch_norm:
            x, mean, variance = args  # torch hands a mode these by position, and the rest by name.
            uses_running_statistics = mean is not None and not kwargs["training"]
            if uses_running_statistics:
                scale, bias, eps = kwargs["weight"], kwargs["bias"], kwargs["eps"]
                return _normalised(x, mean, variance, scale, bias, eps)
        return func(*args, **kwargs)


def _normalised(
    x: Tensor, mean: Tensor, variance: Tensor, scale: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor:
    x = (x.movedim(1, -1) - mean) / (variance + eps).sqrt()  # [..., channels]
    if scale is not None:
        x = x * scale
    if bias is not None:
        x = x + bias
    return x.movedim(-1, 1).contiguous()


class NeverDetached(TorchFunctionMode):
    """Lets gradients through ``detach()``, ``.data`` and ``no_grad()``, which change no value."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (Tensor.detach, Tensor.detach_, torch.detach, Tensor.data.__get__):  # type: ignore[attr-defined]
            return args[0]
        if func is torch._C._set_grad_enabled:
            return func(True)
        return func(*args, **(kwargs or {}))


class OneActivation(TorchFunctionMode):
    """Puts one function in the place of every activation.

    Two models that differ, and agree under this mode, differ only in an activation.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "").removesuffix("_") in _ACTIVATIONS and args:
            return _any_activation(args[0])
        return func(*args, **(kwargs or {}))


def _any_activation(x: Tensor) -> Tensor:
    """Smooth, flat on no interval, and neither odd nor even. Other such numbers would do too."""
    return 0.4 * x + 0.5 * (x + 0.3).sin()
