"""Finds the integers in a model's attributes and code, at which its behaviour may change."""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from torch import nn

from gnncheck.torch_models.copies import ModelCopy

#: Smaller integers are passed by any check, and a graph past a larger one could not be stored.
_SMALLEST, _LARGEST = 128, 70_000
_DEPTH = 3
#: More large integers than this are the coefficients of a formula, such as spherical harmonics.
_MOST_IN_A_FUNCTION = 12
#: Their code holds no limit on graphs that their attributes do not show.
_LIBRARIES = ("torch", "torch_geometric", "builtins", "typing", "abc")


def thresholds(template: ModelCopy) -> tuple[int, ...]:
    """The widths of its layers are left out, since nearly every model has large ones."""
    found = {value for value in _all_held(template) if type(value) is int}
    sized = (weight for weight in template.root.parameters() if not nn.parameter.is_lazy(weight))
    widths = {size for weight in sized for size in weight.shape}
    return tuple(sorted(n for n in found - widths if _SMALLEST <= n <= _LARGEST))


def array_lengths(template: ModelCopy) -> set[int]:
    """The number of rows of each NumPy array that it holds, or whose name its code uses."""
    arrays = [value for value in _all_held(template) if isinstance(value, np.ndarray)]
    return {len(array) for array in arrays if array.ndim}


def _all_held(template: ModelCopy) -> Iterator[int | np.ndarray[Any, Any]]:
    seen: set[int] = set()
    for start in (template.model, *template.root.modules()):
        yield from _integers_and_arrays(start, _DEPTH, seen)


def _integers_and_arrays(
    value: Any, depth: int, seen: set[int]
) -> Iterator[int | np.ndarray[Any, Any]]:
    if type(value) in (int, np.ndarray):
        yield value
    elif depth >= 0 and id(value) not in seen and not isinstance(value, ModuleType):
        seen.add(id(value))
        for held in _held(value):
            if not isinstance(held, nn.Module):
                yield from _integers_and_arrays(held, depth - 1, seen)


def _held(value: Any) -> list[Any]:
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, FunctionType):
        return [] if _is_library(value) else _used_by(value)
    if isinstance(value, Mapping):
        return list(value.values()) if len(value) < 50 else []
    if isinstance(value, list | tuple):
        items = list(islice(value, 10))  # A subclass may refuse len().
        return items if len(items) < 10 else []
    classes = value.__mro__ if isinstance(value, type) else type(value).__mro__
    own = [] if isinstance(value, type) else [getattr(value, "__dict__", {})]
    tables = own + [vars(each) for each in classes if not _is_library(each)]
    return [item for table in tables for name, item in table.items() if not name.startswith("__")]


def _is_library(defined: Any) -> bool:
    return str(defined.__module__).partition(".")[0] in _LIBRARIES


def _used_by(function: FunctionType) -> list[Any]:
    used = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    codes = [function.__code__]
    for code in codes:
        codes += [each for each in code.co_consts if isinstance(each, CodeType)]
        numbers = [each for each in code.co_consts if type(each) is int]
        if sum(number >= _SMALLEST for number in numbers) <= _MOST_IN_A_FUNCTION:
            used += numbers
        used += [function.__globals__.get(name) for name in code.co_names]
    for cell in function.__closure__ or ():
        try:
            used.append(cell.cell_contents)
        except ValueError:  # An empty cell.
            continue
    return used
