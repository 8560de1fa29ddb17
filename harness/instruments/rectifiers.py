"""Lets gradients through rectifiers, to tell a unit that is only switched off from a dead one."""

from typing import Any

from torch.nn import functional
from torch.overrides import TorchFunctionMode

from gnncheck.instruments.dropout import operation_name


class LeakyRectifiers(TorchFunctionMode):
    """Inside ``with LeakyRectifiers():`` each ReLU lets a little of what is negative pass."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if operation_name(func) not in ("relu", "relu6") or not args:
            return func(*args, **kwargs)
        in_place = func.__name__.endswith("_") or kwargs.get("inplace", False)
        return functional.leaky_relu(args[0], 0.1, in_place)
