"""Makes float64 the default dtype during a call.

torch has one default for the whole process. Setting it is free and exact, but a data loader on
another thread would get float64 too. So when there are other threads, a ``TorchFunctionMode``
imitates the change for this thread alone.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch.overrides import (
    TorchFunctionMode,
    _get_current_function_mode_stack,
    _pop_mode,
    _push_mode,
)
from torch.utils._device import _device_constructors
from torch.utils._pytree import tree_leaves, tree_map_only

from gnncheck.instruments.recorder import OperationMode
from gnncheck.properties.engine.model import ModelError, OutsideDomain

#: These get float64 on the first try, since computing them again would draw other numbers.
_RANDOM_FACTORIES = {torch.rand, torch.randn}
_CASTS = {torch.Tensor.float, torch.Tensor.half, torch.Tensor.bfloat16, torch.Tensor.type}


@contextmanager
def float64_in_the_process() -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


@contextmanager
def float64_in_this_thread() -> Iterator[None]:
    """Imitate a float64 default, for this thread only.

    The imitation does not reach into TorchScript or extensions: see :func:`needs_the_real_default`.
    """
    owner = threading.get_ident()
    real_default = torch.get_default_dtype

    def get_default_dtype() -> torch.dtype:
        return torch.float64 if threading.get_ident() == owner else real_default()

    # Our mode goes beneath the others, so that they never see the float32 results that it discards.
    mode = _Float64ByDefault(real_default())
    _set_modes([mode, *_get_current_function_mode_stack()])
    torch.get_default_dtype = get_default_dtype
    try:
        yield
    finally:
        owner = 0  # No thread has this id, in case the model has kept our get_default_dtype.
        torch.get_default_dtype = real_default
        _set_modes([each for each in _get_current_function_mode_stack() if each is not mode])


def _set_modes(modes: list[TorchFunctionMode]) -> None:
    for _ in _get_current_function_mode_stack():
        _pop_mode()
    for mode in modes:
        _push_mode(mode)


class _Float64ByDefault(TorchFunctionMode):
    """A result that got its dtype from the real default is computed again, in float64."""

    def __init__(self, real_default: torch.dtype) -> None:
        super().__init__()
        self._real_default = real_default

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        draws_from_numbers = func is torch.normal and not _tensors_in(args, kwargs)
        if (func in _RANDOM_FACTORIES or draws_from_numbers) and kwargs.get("dtype") is None:
            return func(*args, **{**kwargs, "dtype": torch.float64})

        result = func(*args, **kwargs)
        if not isinstance(result, torch.Tensor) or result.dtype != self._real_default:
            return result
        if result.dtype == torch.float64 or _asks_for(result.dtype, func, args, kwargs):
            return result
        try:
            return _again_in_float64(func, args, kwargs)
        except (RuntimeError, TypeError):  # This function has no float64 version.
            return result


def _again_in_float64(func: Any, args: Any, kwargs: Any) -> Any:
    tensors = _tensors_in(args, kwargs)
    if func in _device_constructors() or not tensors:  # As in torch.zeros(3).
        return func(*args, **{**kwargs, "dtype": torch.float64})

    if func is torch.where and len(args) == 3:  # As in torch.where(mask, 0.1, 0.2).
        mask, chosen, otherwise = args
        chosen = torch.as_tensor(chosen, dtype=torch.float64, device=mask.device)
        return func(mask, chosen, otherwise)

    # What remains is integers or booleans that became floats, as in 1 / degree, so convert those.
    # But a boolean tensor that comes along with integers may be a mask, and must stay one.
    has_integers = any(tensor.dtype != torch.bool for tensor in tensors)

    def widened(tensor: torch.Tensor) -> torch.Tensor:
        return tensor if has_integers and tensor.dtype == torch.bool else tensor.double()

    args, kwargs = tree_map_only(torch.Tensor, widened, (args, kwargs))
    return func(*args, **kwargs)


def _tensors_in(args: Any, kwargs: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]


def _asks_for(dtype: torch.dtype, func: Any, args: Any, kwargs: Any) -> bool:
    """Whether a call names the dtype, or is given an array that has it."""
    if func in _CASTS:
        return True
    for leaf in tree_leaves((args, kwargs)):
        if isinstance(leaf, np.ndarray | np.generic) and leaf.dtype.kind == "f":
            return True
        if isinstance(leaf, torch.Tensor) and (leaf.dtype == dtype or leaf.is_complex()):
            return True
        if leaf is dtype:
            return True
    return False


def needs_the_real_default(call: Callable[[], object]) -> bool:
    """Whether :func:`float64_in_this_thread`, which must be active, is not enough for this call.

    It is not enough if the call fails or uses float32, although its code never asked for float32.
    """
    requests = _Float32Requests()
    operands = _Float32Operands()  # type: ignore[no-untyped-call]
    try:
        with requests, operands:
            call()
    except (ModelError, OutsideDomain):
        return not requests.seen
    return operands.seen and not requests.seen


class _Float32Requests(TorchFunctionMode):
    """Sets ``seen`` if the code names float32, or calls ``.float()``."""

    seen = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        names_it = any(value is torch.float32 for value in (*args, *kwargs.values()))
        if names_it or func is torch.Tensor.float:
            self.seen = True
        return func(*args, **kwargs)


class _Float32Operands(OperationMode):
    """Sets ``seen`` if any operation is given a float32 tensor."""

    seen = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # torch.tensor() passes its new tensor through lift_fresh, even on a try that is discarded.
        is_new = func is torch.ops.aten.lift_fresh.default
        if not is_new and any(each.dtype == torch.float32 for each in _tensors_in(args, kwargs)):
            self.seen = True
        # Without this, calling func would show the function modes an operation they normally miss.
        with torch._C.DisableTorchFunction():
            return func(*args, **(kwargs or {}))
