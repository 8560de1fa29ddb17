"""Changes to torch's functions while weights are being matched."""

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
        if func is functional.batch_norm and args[1] is not None and not kwargs["training"]:
            x, mean, variance = args
            return _normalised(x, mean, variance, kwargs["weight"], kwargs["bias"], kwargs["eps"])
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
    """Puts one smooth function in the place of every activation."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "").removesuffix("_") in _ACTIVATIONS and args:
            return 0.4 * args[0] + 0.5 * (args[0] + 0.3).sin()
        return func(*args, **(kwargs or {}))
