"""Finds the arrays inside a value, and builds that value again with other arrays.

A *path* such as ``data.supports[0]`` names one part. Its *steps* are ``.supports`` and ``[0]``.
A function is a container too: its parts are the values that it uses from outside.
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

#: How deep in containers an array is looked for, and how many items one of them may have.
_DEEPEST, _MOST_ITEMS = 5, 512


class _Container(NamedTuple):
    """Its items by the step that reaches each, and a way to build it with others in that order."""

    items: dict[str, Any]
    rebuild: Callable[[list[Any]], Any]


def parts_of(
    values: Mapping[str, Any], only: Collection[str] | None = None
) -> Iterator[tuple[str, Any]]:
    """These values and all that is inside them, by path. ``only`` limits the paths."""
    waiting = [(path, value, 0) for path, value in values.items()]
    for path, value, depth in waiting:  # The list grows during the loop.
        if only is not None and not _leads_to(path, only):
            continue
        yield path, value
        if depth < _DEEPEST and (container := _as_container(value)) is not None:
            waiting += [(path + step, item, depth + 1) for step, item in container.items.items()]


def arrays_in(values: Mapping[str, Any], only: Collection[str] | None = None) -> dict[str, Tensor]:
    """The parts that are arrays, each as a tensor."""
    return {path: as_tensor(part)[0] for path, part in parts_of(values, only) if _is_array(part)}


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
    items = [with_arrays(item, path + step, arrays) for step, item in container.items.items()]
    is_unchanged = all(map(is_, items, container.items.values()))
    return value if is_unchanged else container.rebuild(items)


def _leads_to(path: str, paths: Collection[str]) -> bool:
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
        return _by_name(backend.unpack(value), lambda parts: backend.pack(**parts))
    if callable(value):
        return _by_name(captured_by(value), partial(with_captured, value))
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
