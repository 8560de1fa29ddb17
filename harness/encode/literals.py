"""Writes arguments as Python source."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from gnncheck.containers import children
from gnncheck.unimported import SCIPY_ARRAYS, BaseData, Batch, HeteroData

#: The names that a literal may use, and the import of each.
IMPORTS = {
    "SimpleNamespace(": "from types import SimpleNamespace",
    "scipy.sparse.": "import scipy.sparse",
    "record(": """from pydoc import locate
def record(kind, **fields):
    made = object.__new__(locate(kind))
    for name, value in fields.items():
        object.__setattr__(made, name, value)
    return made""",
    "namedtuple(": "from collections import namedtuple",
    "Data(": "from torch_geometric.data import Batch, Data, HeteroData",
}


def literal(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return _tensor(value)
    if isinstance(value, np.ndarray):
        return f"{_tensor(torch.from_numpy(value))}.numpy()"
    if isinstance(value, SCIPY_ARRAYS):
        return f"scipy.sparse.{type(value).__name__}({literal(value.toarray())})"
    if isinstance(value, Batch):
        return f"Batch.from_data_list({literal(value.to_data_list())})"
    if isinstance(value, HeteroData):
        stores = {store._key: dict(store.items()) for store in value.stores if store._key}
        return f"HeteroData({literal(stores)})"
    if isinstance(value, BaseData):
        return f"Data({', '.join(f'{name}={literal(item)}' for name, item in value.items())})"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key!r}: {literal(item)}" for key, item in value.items()) + "}"
    items = children(value)
    if items is None:
        return repr(value)
    if isinstance(value, list | tuple) and not hasattr(value, "_fields"):
        listed = ", ".join(literal(item) for item in value)
        return f"[{listed}]" if isinstance(value, list) else f"({listed},)"
    kind = f"{type(value).__module__}.{type(value).__qualname__}"
    if isinstance(value, tuple):
        named = f"namedtuple('Record', {getattr(value, '_fields')!r})"  # noqa: B009
        return named + literal(tuple(value))
    fields = ", ".join(f"{name[1:]}={literal(item)}" for name, item in items)
    # A class that a script can import keeps its methods.
    plain = isinstance(value, SimpleNamespace) or "<locals>" in kind
    return f"SimpleNamespace({fields})" if plain else f"record({kind!r}, {fields})"


def _tensor(tensor: torch.Tensor) -> str:
    if tensor.layout != torch.strided:
        return f"{_tensor(tensor.to_dense())}.to_sparse(layout={tensor.layout})"
    inferred = [torch.get_default_dtype()]
    if tensor.numel():
        inferred += [torch.bool, torch.long]
    options = "" if tensor.dtype in inferred else f", dtype={tensor.dtype}"
    if tensor.device.type != "cpu":
        options += f", device='{tensor.device}'"
    if tensor.requires_grad:
        options += ", requires_grad=True"
    if not tensor.numel():
        return f"torch.zeros({tuple(tensor.shape)}{options})"
    # NumPy prints the shortest digits that give back a float32.
    values = tensor.detach().cpu()
    short = values.numpy().astype(str).astype(float) if values.dtype == torch.float32 else values
    text = str(short.tolist()).replace("inf", "torch.inf").replace("nan", "torch.nan")
    return f"torch.tensor({text}{options})"
