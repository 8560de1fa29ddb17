"""Finds the tensors inside whatever a model takes, returns or holds.

They may sit in lists, dicts, dataclasses, PyG's or another library's graphs, or plain objects. Each
is given with its *path*, the code that reaches it, such as ``output[0].x``. One *step* of a path,
such as ``[0]`` or ``.x``, leads from a container to one of its items.
"""

import dataclasses
from collections.abc import Iterator, Mapping
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch

from gnncheck.frameworks.registry import FEATURE_ROLES, backend_of_array, backend_of_graphs
from gnncheck.generators.spec.nesting import require_shallow
from gnncheck.unimported import SCIPY_ARRAYS, BaseData, HeteroData

#: NumPy's letters for booleans, signed and unsigned integers, and floats.
_NUMERIC_KINDS = ("b", "i", "u", "f")


def children(value: Any) -> list[tuple[str, Any]] | None:
    """A container's items, each with the code that reaches it, or None for anything else."""
    if isinstance(value, HeteroData):
        items = []
        for store in value.stores:  # One for each type, and one with no key for the whole graph.
            prefix = "" if store._key is None else f"[{store._key!r}]"
            items += [(f"{prefix}.{name}", item) for name, item in store.items()]
        return items
    if isinstance(value, BaseData):
        return [(f".{name}", item) for name, item in value.items()]
    if (backend := backend_of_graphs(type(value))) is not None:
        # Another library's graph. Its features count as items, and its structure does not.
        parts = backend.unpack(value).items()
        return [(f".{k}", item) for k, item in parts if backend.roles.get(k) in FEATURE_ROLES]
    if isinstance(value, Mapping):
        return [(f"[{key!r}]", item) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return [(f"[{place}]", item) for place, item in enumerate(value)]
    if isinstance(value, SCIPY_ARRAYS):
        return [(".data", value.data)]
    fields = fields_of(value)
    return None if fields is None else [(f".{name}", item) for name, item in fields.items()]


def fields_of(value: Any) -> dict[str, Any] | None:
    """The parts of a library's graph, of a record, or of any plain object that holds tensors."""
    if (backend := backend_of_graphs(type(value))) is not None:
        return backend.unpack(value)
    if callable(value) or isinstance(value, ModuleType):
        return None
    fields = dict(getattr(value, "__dict__", {}))
    if dataclasses.is_dataclass(value):
        names = (each.name for each in dataclasses.fields(value))
        return {name: getattr(value, name) for name in names if hasattr(value, name)} | fields
    if isinstance(value, SimpleNamespace):
        return fields
    return fields if any(map(_is_tensor_or_dict_with_one, fields.values())) else None


def _is_tensor_or_dict_with_one(value: Any) -> bool:
    if isinstance(value, dict):
        return any(isinstance(item, torch.Tensor) for item in value.values())
    return isinstance(value, torch.Tensor)


def attributes(value: Any) -> list[tuple[str, Any]]:
    """As :func:`children`, but it also looks into modules and other objects."""
    items = children(value)
    if items is not None:
        return items
    if isinstance(value, ModuleType):
        return []
    fields = dict(getattr(value, "__dict__", {}))
    if isinstance(value, torch.nn.Module):
        # torch keeps these in dicts of their own, though they are reached as attributes.
        for table in ("_parameters", "_buffers", "_modules"):
            fields.update(fields.pop(table))
    return [(f".{name}", item) for name, item in fields.items()]


def leaves(value: Any, path: str, depth: int = 0) -> Iterator[tuple[str, Any]]:
    """All that is in ``value`` and is no container itself, with the code that reaches it."""
    items = None if isinstance(value, torch.Tensor | np.ndarray) else children(value)
    if items is None:
        yield path, value
        return
    require_shallow(path, depth)
    for step, item in items:
        yield from leaves(item, path + step, depth + 1)


def tensors(value: Any, root: str) -> Iterator[tuple[str, torch.Tensor]]:
    """Each tensor, numeric array or float in ``value``, with the code that reaches it."""
    for path, leaf in leaves(value, root):
        if isinstance(leaf, torch.Tensor):
            yield path, leaf
        elif isinstance(leaf, np.ndarray | np.floating):
            if leaf.dtype.kind in _NUMERIC_KINDS:
                # Sharing the memory, where torch can, lets a caller see writes into the array.
                can_share = leaf.ndim > 0 and leaf.flags.c_contiguous
                yield path, torch.from_numpy(leaf if can_share else np.array(leaf, order="C"))
        elif isinstance(leaf, float):
            yield path, torch.tensor(leaf, dtype=torch.float64)
        elif (backend := backend_of_array(leaf)) is not None:
            yield path, torch.tensor(backend.to_numpy(leaf))


def held_tensors(module: torch.nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    """Every tensor that a module holds, registered or not, with the code that reaches it."""
    waiting: list[tuple[str, Any]] = [("", module)]
    seen = {id(module)}
    for path, value in waiting:  # The list grows during the loop, so the nearest come first.
        if isinstance(value, torch.Tensor):
            yield path.lstrip("."), value
        elif isinstance(value, torch.nn.Module) or children(value) is not None:
            new = [(path + step, item) for step, item in attributes(value) if id(item) not in seen]
            seen.update(id(item) for _, item in new)
            waiting += new
