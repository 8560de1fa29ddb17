"""Writes arguments as Python source."""

from collections.abc import Mapping
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from gnncheck.containers import children
from gnncheck.frameworks.protocol import Backend
from gnncheck.frameworks.registry import BACKENDS, backend_of_array, backend_of_graphs
from gnncheck.reference.graphs.graph import Array
from gnncheck.reference.graphs.libraries import to_array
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
    "np.array(": "import numpy as np",
    "namedtuple(": "from collections import namedtuple",
    "Data(": "from torch_geometric.data import Batch, Data, HeteroData",
}


def imports_for(code: str) -> list[str]:
    """The lines that literals in this code need before them."""
    tables = [IMPORTS, *(backend.imports for backend in BACKENDS.values())]
    return [line for table in tables for name, line in table.items() if name in code]


def literal(value: Any, arrays: Backend | None = None) -> str:
    """With ``arrays``, each tensor is written as an array of that backend."""
    write = partial(literal, arrays=arrays)
    if isinstance(value, torch.Tensor):
        return _tensor(value) if arrays is None else _array(to_array(value), arrays)
    if (backend := backend_of_array(value)) is not None:
        return _array(backend.to_numpy(value), backend)
    if (backend := backend_of_graphs(type(value))) is not None:
        return backend.graph_code({k: write(part) for k, part in backend.unpack(value).items()})
    if isinstance(value, SCIPY_ARRAYS):
        return f"scipy.sparse.{type(value).__name__}({write(value.toarray())})"
    if isinstance(value, Batch):
        return f"Batch.from_data_list({write(value.to_data_list())})"
    if isinstance(value, HeteroData):
        stores = {store._key: dict(store.items()) for store in value.stores if store._key}
        return f"HeteroData({write(stores)})"
    if isinstance(value, BaseData):
        return f"Data({', '.join(f'{name}={write(item)}' for name, item in value.items())})"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key!r}: {write(item)}" for key, item in value.items()) + "}"
    items = children(value)
    if items is None:
        return repr(value)
    if isinstance(value, list | tuple) and not hasattr(value, "_fields"):
        listed = ", ".join(write(item) for item in value)
        return f"[{listed}]" if isinstance(value, list) else f"({listed},)"
    kind = f"{type(value).__module__}.{type(value).__qualname__}"
    if isinstance(value, tuple):
        named = f"namedtuple('Record', {getattr(value, '_fields')!r})"  # noqa: B009
        return named + write(tuple(value))
    fields = ", ".join(f"{name[1:]}={write(item)}" for name, item in items)
    # A class that a script can import keeps its methods.
    plain = isinstance(value, SimpleNamespace) or "<locals>" in kind
    return f"SimpleNamespace({fields})" if plain else f"record({kind!r}, {fields})"


def _array(values: Array, backend: Backend) -> str:
    code = backend.array_code(_numbers(values), values.dtype.name)
    return code if values.size else f"{code}.reshape({values.shape})"


def _numbers(values: Array) -> str:
    # NumPy prints the shortest digits that give back a float32.
    short = values.astype(str).astype(float) if values.dtype == np.float32 else values
    return str(short.tolist()).replace("inf", "torch.inf").replace("nan", "torch.nan")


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
    return f"torch.tensor({_numbers(to_array(tensor))}{options})"
