"""Finds the arrays inside a value, and builds that value again with other arrays.

A path such as ``data.supports[0]`` names one item inside the value ``data``. The *steps* of that
path are ``.supports`` and ``[0]``. A function counts as a container too: its items are the values
that it uses from outside, such as those in its closure.
"""

import copy
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from operator import is_
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from gnncheck.containers import fields_of
from gnncheck.encode.tensors import as_array_of, as_tensor
from gnncheck.frameworks.registry import backend_of_graphs
from gnncheck.torch_models.captures import captured_by, with_captured
from gnncheck.unimported import SCIPY_ARRAYS, BaseData

#: How many containers deep an array is looked for.
_DEEPEST = 5
#: A list, tuple or dict with more items than this is not looked into.
_MOST_ITEMS = 512


class _Container(NamedTuple):
    """A value that has other values inside it.

    Attributes:
        items: each value inside, by the step that reaches it.
        rebuild: makes a container of the same type from new items, given in the same order.
    """

    items: dict[str, Any]
    rebuild: Callable[[list[Any]], Any]


def nested_values(
    values: Mapping[str, Any], only: Collection[str] | None = None
) -> Iterator[tuple[str, Any]]:
    """These values and everything inside them, each with its path.

    With ``only``, just those paths are visited, and the containers on the way to them.
    """
    waiting = [(path, value, 0) for path, value in values.items()]
    for path, value, depth in waiting:  # The list grows during the loop.
        if only is not None and not _leads_to(path, only):
            continue
        yield path, value
        if depth < _DEEPEST and (container := _as_container(value)) is not None:
            waiting += [(path + step, item, depth + 1) for step, item in container.items.items()]


def arrays_in(values: Mapping[str, Any], only: Collection[str] | None = None) -> dict[str, Tensor]:
    """The arrays among these values and inside them, by path, each as a tensor."""
    arrays = {}
    for path, value in nested_values(values, only):
        if _is_array(value):
            arrays[path], _ = as_tensor(value)
    return arrays


def with_arrays(value: Any, path: str, arrays: Mapping[str, Tensor]) -> Any:
    """The value at ``path``, with these arrays in place of those that have the same paths.

    The original value is not changed: each container that holds a replaced array is built anew.
    """
    if path in arrays:
        if isinstance(value, Tensor):
            return arrays[path]
        _, form = as_tensor(value)  # Such as a NumPy array or a SciPy matrix.
        return as_array_of(form, arrays[path])
    container = _as_container(value) if _leads_to(path, arrays) else None
    if container is None:
        return value
    items = [with_arrays(item, path + step, arrays) for step, item in container.items.items()]
    is_unchanged = all(map(is_, items, container.items.values()))
    return value if is_unchanged else container.rebuild(items)


def _leads_to(path: str, paths: Collection[str]) -> bool:
    """Whether ``path`` is one of the ``paths``, or names a container on the way to one."""
    return any(each == path or each.startswith((f"{path}.", f"{path}[")) for each in paths)


def _is_array(value: Any) -> bool:
    if isinstance(value, Tensor):
        return not nn.parameter.is_lazy(value) and not value.is_nested
    array: Any = value
    return isinstance(value, (np.ndarray, *SCIPY_ARRAYS)) and array.dtype.kind in "bif"


def _as_container(value: Any) -> _Container | None:
    """The value as a container, or None if no arrays are looked for inside it."""
    if isinstance(value, nn.Module | str | int | float | None) or _is_array(value):
        return None
    if (backend := backend_of_graphs(type(value))) is not None:
        return _by_name(backend.unpack(value), lambda items: backend.pack(**items))
    if callable(value):
        return _by_name(captured_by(value), partial(with_captured, value))
    if type(value) in (list, tuple) and len(value) <= _MOST_ITEMS:
        return _Container({f"[{index}]": item for index, item in enumerate(value)}, type(value))
    if type(value) is dict and len(value) <= _MOST_ITEMS:
        steps = {f"[{key!r}]": item for key, item in value.items()}
        return _Container(steps, lambda items: dict(zip(value, items, strict=True)))

    # What is left is PyG's Data with one type of node, or a plain object with attributes.
    is_homogeneous_data = isinstance(value, BaseData) and len(value.stores) == 1
    fields = dict(value.items()) if is_homogeneous_data else fields_of(value)
    if fields is None:
        return None

    def with_fields(new: dict[str, Any]) -> Any:
        other = copy.copy(value)
        if is_homogeneous_data:
            other.update(new)
        else:
            vars(other).update(new)
        return other

    return _by_name(fields, with_fields) if hasattr(value, "__dict__") else None


def _by_name(fields: dict[str, Any], build: Callable[[dict[str, Any]], Any]) -> _Container:
    """The container whose items are named, and which ``build`` makes from a dict of such items."""
    steps = {f".{name}": item for name, item in fields.items()}
    return _Container(steps, lambda items: build(dict(zip(fields, items, strict=True))))
