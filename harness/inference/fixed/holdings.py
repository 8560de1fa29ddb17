"""Finds the arrays in a call's arguments and in a model, and puts others in their place.

A *path* such as ``self.conv.cache[0]`` names one value. Its *steps* are ``.cache`` and ``[0]``.
"""

import copy
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from gnncheck.containers import fields_of
from gnncheck.encode.tensors import as_array_of, as_tensor
from gnncheck.frameworks.registry import backend_of_graphs
from gnncheck.unimported import SCIPY_ARRAYS, BaseData

#: How the path of an array that the model holds starts.
HELD = "self."
#: How deep in containers an array is looked for, and how many items one of them may have.
_DEEPEST, _MOST_ITEMS = 4, 512
#: The attributes that torch gives every module.
_TORCHS_OWN = frozenset(vars(nn.Module()))


class _Container(NamedTuple):
    """Its items by the step that reaches each, and a way to build it with others in that order."""

    items: dict[str, Any]
    rebuild: Callable[[list[Any]], Any]


class _Slot(NamedTuple):
    """An attribute of a module, with the dict in which torch keeps it."""

    path: str
    table: dict[str, Any]
    name: str


def arrays_in(values: Mapping[str, Any], only: Collection[str] | None = None) -> dict[str, Tensor]:
    """Each array in these values by its path, as a tensor. ``only`` limits the paths."""
    found = {}
    waiting = [(path, value, 0) for path, value in values.items()]
    for path, value, depth in waiting:  # The list grows during the loop.
        if only is not None and not _leads_to(path, only):
            continue
        if _is_array(value):
            found[path] = as_tensor(value)[0]
        elif depth < _DEEPEST and (container := _as_container(value)) is not None:
            waiting += [(path + step, item, depth + 1) for step, item in container.items.items()]
    return found


def with_arrays(value: Any, path: str, arrays: Mapping[str, Tensor]) -> Any:
    """The value with these arrays in it. Any container on the way to one is a new one."""
    if path in arrays:
        if isinstance(value, Tensor):
            return arrays[path]
        _, form = as_tensor(value)  # Such as a NumPy array or a SciPy matrix.
        return as_array_of(form, arrays[path])
    container = _as_container(value) if _leads_to(path, arrays) else None
    if container is None:
        return value
    items = container.items.items()
    return container.rebuild([with_arrays(item, path + step, arrays) for step, item in items])


def held_values(module: nn.Module) -> dict[str, Any]:
    """The weights, buffers and other attributes of a module and of those inside it."""
    return {slot.path: slot.table[slot.name] for slot in _slots(module)}


@contextmanager
def holding(module: nn.Module, arrays: Mapping[str, Tensor]) -> Iterator[None]:
    """For a while the module holds these arrays. One that it replaces meanwhile stays replaced."""
    swapped = []
    for path, table, name in _slots(module):
        original = table[name]
        table[name] = with_arrays(original, path, arrays)
        if table[name] is not original:
            swapped.append((table, name, original, table[name]))
    try:
        yield
    finally:
        for table, name, original, stand_in in swapped:
            if table.get(name) is stand_in:
                table[name] = original


@contextmanager
def forgetting(module: nn.Module) -> Iterator[None]:
    """Drops what the module stores meanwhile, such as a normalised copy of its graph."""
    tables = [table for each in module.modules() for table in (vars(each), each._buffers)]
    tables += [value for value in held_values(module).values() if type(value) is dict]
    remembered = [dict(table) for table in tables]
    try:
        yield
    finally:
        for table, before in zip(tables, remembered, strict=True):
            # A loss that is kept for the training loop says nothing of the nodes' order.
            losses = {name: value for name, value in table.items() if _is_loss(value)}
            table.clear()
            table.update(before | losses)


def _is_loss(value: Any) -> bool:
    return isinstance(value, Tensor) and value.grad_fn is not None and value.dim() == 0


def _slots(root: nn.Module) -> Iterator[_Slot]:
    for prefix, module in root.named_modules():
        start = f"{HELD}{prefix}." if prefix else HELD
        for table in (module._parameters, module._buffers, vars(module)):
            names = [name for name in table.keys() if name not in _TORCHS_OWN]  # noqa: SIM118
            yield from (_Slot(start + name, table, name) for name in names)


def _leads_to(path: str, paths: Collection[str]) -> bool:
    return any(each == path or each.startswith((f"{path}.", f"{path}[")) for each in paths)


def _is_array(value: Any) -> bool:
    if isinstance(value, Tensor):
        return not nn.parameter.is_lazy(value) and not value.is_nested
    array: Any = value
    return isinstance(value, (np.ndarray, *SCIPY_ARRAYS)) and array.dtype.kind in "bif"


def _as_container(value: Any) -> _Container | None:
    """The value as a container, or None if no arrays are looked for inside it."""
    if isinstance(value, nn.Module | str | int | float | None):
        return None
    if (backend := backend_of_graphs(type(value))) is not None:
        return _by_name(backend.unpack(value), lambda parts: backend.pack(**parts))
    if type(value) in (list, tuple) and len(value) <= _MOST_ITEMS:
        return _Container({f"[{place}]": item for place, item in enumerate(value)}, type(value))
    if type(value) is dict and len(value) <= _MOST_ITEMS:
        steps = {f"[{key!r}]": item for key, item in value.items()}
        return _Container(steps, lambda items: dict(zip(value, items, strict=True)))

    is_homogeneous_data = isinstance(value, BaseData) and len(value.stores) == 1
    fields = dict(value.items()) if is_homogeneous_data else fields_of(value)
    if fields is None:
        return None

    def with_fields(new: dict[str, Any]) -> Any:
        other = copy.copy(value)
        (other if is_homogeneous_data else vars(other)).update(new)
        return other

    return _by_name(fields, with_fields) if hasattr(value, "__dict__") else None


def _by_name(fields: dict[str, Any], build: Callable[[dict[str, Any]], Any]) -> _Container:
    steps = {f".{name}": item for name, item in fields.items()}
    return _Container(steps, lambda items: build(dict(zip(fields, items, strict=True))))


def module_of(model: Any) -> nn.Module | None:
    """The module that a model is, or is a method of."""
    owner = getattr(model, "__self__", model)
    is_eager_module = isinstance(owner, nn.Module) and not isinstance(owner, torch.jit.ScriptModule)
    return owner if is_eager_module else None
