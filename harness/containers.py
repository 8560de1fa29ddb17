"""Finds the tensors inside whatever a model takes or returns."""

import dataclasses
from collections.abc import Iterator, Mapping
from itertools import chain
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch_geometric.data import HeteroData
from torch_geometric.data.data import BaseData

from gnncheck.reference.errors import InputError

MAX_DEPTH = 32
SCIPY_ARRAYS = (
    sparse.coo_array,
    sparse.csr_array,
    sparse.csc_array,
    sparse.coo_matrix,
    sparse.csr_matrix,
    sparse.csc_matrix,
)


def children(value: Any) -> list[tuple[str, Any]] | None:
    """A container's items, each with the code that reaches it, or None for anything else."""
    if isinstance(value, HeteroData):
        return [
            (f".{name}" if store._key is None else f"[{store._key!r}].{name}", item)
            for store in value.stores
            for name, item in store.items()
        ]
    if isinstance(value, BaseData):
        return [(f".{name}", item) for name, item in value.items()]
    if isinstance(value, Mapping):
        return [(f"[{key!r}]", item) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return [(f"[{place}]", item) for place, item in enumerate(value)]
    if isinstance(value, SCIPY_ARRAYS):
        return [(".data", value.data)]
    fields = fields_of(value)
    return None if fields is None else [(f".{name}", item) for name, item in fields.items()]


def fields_of(value: Any) -> dict[str, Any] | None:
    """The attributes of a record, or of any plain object that holds tensors."""
    if callable(value) or isinstance(value, ModuleType):
        return None
    fields = dict(getattr(value, "__dict__", {}))
    if dataclasses.is_dataclass(value):
        names = (each.name for each in dataclasses.fields(value))
        return {name: getattr(value, name) for name in names if hasattr(value, name)} | fields
    if isinstance(value, SimpleNamespace):
        return fields
    tables = [item.values() for item in fields.values() if isinstance(item, dict)]
    held = chain(fields.values(), *tables)
    return fields if any(isinstance(item, torch.Tensor) for item in held) else None


def tensors(value: Any, path: str, depth: int = 0) -> Iterator[tuple[str, torch.Tensor]]:
    """Each tensor, numeric array or float in ``value``, with the code that reaches it."""
    if isinstance(value, torch.Tensor):
        yield path, value
    elif isinstance(value, np.ndarray | np.floating) and value.dtype.kind in "biuf":
        shareable = value.ndim and value.flags.c_contiguous
        yield path, torch.from_numpy(value if shareable else np.array(value, order="C"))
    elif isinstance(value, float):
        yield path, torch.tensor(value, dtype=torch.float64)
    else:
        require_shallow(path, depth)
        for step, item in children(value) or ():
            yield from tensors(item, path + step, depth + 1)


def require_shallow(path: str, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise InputError(f"{path[:40]}... is nested more than {MAX_DEPTH} deep")
