"""Finds what a model holds, and lets it hold other arrays for the length of a call.

A module holds its weights, buffers and attributes. A function holds the values that it uses from
outside, and all that the modules among them hold. Each has a path, such as ``self.conv.weight``.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import MethodType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from gnncheck.inference.fixed.paths import nested_values, with_arrays
from gnncheck.torch_models.captures import captured_by

#: The path of the model itself.
_MODEL = "self"
#: How the path of each thing that the model holds starts.
HELD_PREFIX = "self."
#: The attributes that torch gives every module.
_TORCHS_OWN = frozenset(vars(nn.Module()))


class _Slot(NamedTuple):
    """An attribute of a module, with the dict in which torch keeps it."""

    path: str
    table: dict[str, Any]
    name: str


def is_held(path: str) -> bool:
    """Whether the path names something that the model holds, and not one of its arguments."""
    return path.startswith(HELD_PREFIX)


def held_values(model: Any) -> dict[str, Any]:
    """All that the model holds, by path."""
    of_function = {HELD_PREFIX + name: value for name, value in captured_by(model).items()}
    return of_function | {slot.path: slot.table[slot.name] for slot in _slots(model)}


@contextmanager
def holding(model: Any, arrays: Mapping[str, Tensor]) -> Iterator[Any]:
    """The model with these arrays in place of its own, which are put back afterwards.

    An array that the model itself replaces meanwhile is not put back.
    """
    swapped = []
    for path, table, name in _slots(model):
        original = table[name]
        table[name] = with_arrays(original, path, arrays)
        if table[name] is not original:
            swapped.append((table, name, original, table[name]))
    try:
        # A module has now been changed in place. A function is rebuilt with a new closure.
        yield with_arrays(model, _MODEL, arrays)
    finally:
        for table, name, original, stand_in in swapped:
            if table.get(name) is stand_in:
                table[name] = original


@contextmanager
def forgetting(model: Any) -> Iterator[None]:
    """On exit, drop what the model has stored meanwhile, such as a normalised copy of its graph."""
    modules = _modules(model).values()
    tables = [table for each in modules for table in (vars(each), each._buffers)]
    tables += [value for value in held_values(model).values() if type(value) is dict]
    remembered = [dict(table) for table in tables]
    try:
        yield
    finally:
        for table, before in zip(tables, remembered, strict=True):
            # A loss that the model stores for its training loop is a result of the call, and is no
            # cache of the graph. It stays, so that the weights that it trains count as used.
            losses = {name: value for name, value in table.items() if _is_loss(value)}
            table.clear()
            table.update(before | losses)


def _is_loss(value: Any) -> bool:
    return isinstance(value, Tensor) and value.grad_fn is not None and value.dim() == 0


def _slots(model: Any) -> Iterator[_Slot]:
    for path, module in _modules(model).items():
        for table in (module._parameters, module._buffers, vars(module)):
            for name, value in list(table.items()):
                if name not in _TORCHS_OWN and not callable(value):
                    yield _Slot(f"{path}.{name}", table, name)


def _modules(model: Any) -> dict[str, nn.Module]:
    """The model's modules by path, each once. Scripted ones cannot be changed, and are left out."""
    found: dict[str, nn.Module] = {}
    seen: set[nn.Module] = set()
    for path, value in nested_values({_MODEL: model}):
        owner = value.__self__ if isinstance(value, MethodType) else value
        if isinstance(owner, nn.Module) and not isinstance(owner, torch.jit.ScriptModule):
            found.update(owner.named_modules(seen, prefix=path))
    return found
