"""Finds the large integers in a model's attributes and code.

Such a number, as in ``chunk_size = 1024`` or ``if n > 5000``, may be a *threshold*: a size of graph
past which the model behaves differently. A check then tries graphs that are just larger.

The search starts from the *template*, the copy of the user's model from which all others are made.
"""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from torch import nn

from gnncheck.torch_models.copies import ModelCopy

#: Every check already tries graphs larger than _SMALLEST. One larger than _LARGEST would take too
#: much memory.
_SMALLEST, _LARGEST = 128, 70_000
#: How many references are followed from the model or a submodule.
_DEPTH = 3
#: A dict or a list with this many items holds data, and not settings.
_LONG_DICT, _LONG_LIST = 50, 10
#: More large integers than this are the coefficients of a formula, such as spherical harmonics.
_MOST_IN_A_FUNCTION = 12
#: The code of these packages is not searched. Any size limit of theirs is also an attribute.
_LIBRARIES = ("torch", "torch_geometric", "builtins", "typing", "abc")


def thresholds(template: ModelCopy) -> tuple[int, ...]:
    """The possible thresholds, sorted. Layer widths are left out, since most models have some."""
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
    """Search the value and what it refers to, adding the id of each object searched to ``seen``."""
    if type(value) in (int, np.ndarray):
        yield value
        return
    if depth < 0 or id(value) in seen or isinstance(value, ModuleType):
        return
    seen.add(id(value))
    for held in _held_by(value):
        if not isinstance(held, nn.Module):  # Each submodule is a starting point of its own.
            yield from _integers_and_arrays(held, depth - 1, seen)


def _held_by(value: Any) -> list[Any]:
    """The values that this one refers to directly."""
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, FunctionType):
        return [] if _is_library(value) else _used_by(value)
    if isinstance(value, Mapping):
        return list(value.values()) if len(value) < _LONG_DICT else []
    if isinstance(value, list | tuple):
        items = list(islice(value, _LONG_LIST))  # A subclass may refuse len().
        return items if len(items) < _LONG_LIST else []
    return _attributes_of(value)


def _attributes_of(value: Any) -> list[Any]:
    """The attributes of an object or a class, and of its base classes, including the methods."""
    namespaces: list[Mapping[str, Any]] = []
    if isinstance(value, type):
        classes = value.__mro__
    else:
        classes = type(value).__mro__
        namespaces.append(getattr(value, "__dict__", {}))
    namespaces += [vars(each) for each in classes if not _is_library(each)]

    attributes = []
    for namespace in namespaces:
        attributes += [item for name, item in namespace.items() if not name.startswith("__")]
    return attributes


def _is_library(defined: Any) -> bool:
    return str(defined.__module__).partition(".")[0] in _LIBRARIES


def _used_by(function: FunctionType) -> list[Any]:
    """Its defaults, the integers in its code, the globals that it names, and its closure."""
    used = list(function.__defaults__ or ())
    used += (function.__kwdefaults__ or {}).values()
    for code in _with_nested_code(function.__code__):
        numbers = [each for each in code.co_consts if type(each) is int]
        large = [number for number in numbers if number >= _SMALLEST]
        if len(large) <= _MOST_IN_A_FUNCTION:
            used += numbers
        used += [function.__globals__.get(name) for name in code.co_names]
    for cell in function.__closure__ or ():
        try:
            used.append(cell.cell_contents)
        except ValueError:  # An empty cell.
            continue
    return used


def _with_nested_code(code: CodeType) -> Iterator[CodeType]:
    """The code, and that of each function, lambda and comprehension inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested_code(constant)
