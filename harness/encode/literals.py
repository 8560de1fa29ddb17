"""Writes a model's arguments as Python source, for a script that reproduces a failure.

Tensors, PyG graphs and containers become expressions that build them again without gnncheck.
"""

from collections.abc import Callable, Mapping
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from gnncheck.containers import fields_of
from gnncheck.frameworks.protocol import Backend
from gnncheck.frameworks.registry import BACKENDS, backend_of_array, backend_of_graphs
from gnncheck.reference.graphs.graph import Array
from gnncheck.reference.graphs.libraries import to_array
from gnncheck.unimported import SCIPY_ARRAYS, BaseData, Batch, EdgeIndex, HeteroData

#: Text that the written code may hold, and the lines that must then come before it.
IMPORTS = {
    "SimpleNamespace(": "from types import SimpleNamespace",
    "scipy.sparse.": "import scipy.sparse",
    # This one is a helper, which rebuilds an object of any class without running its constructor.
    "record(": """from pydoc import locate
def record(kind, **fields):
    made = object.__new__(locate(kind))
    for name, value in fields.items():
        object.__setattr__(made, name, value)
    return made""",
    "np.array(": "import numpy as np",
    "namedtuple(": "from collections import namedtuple",
    "EdgeIndex(": "from torch_geometric import EdgeIndex",
    "Data(": "from torch_geometric.data import Batch, Data, HeteroData",
}


def imports_for(code: str) -> list[str]:
    """The lines that literals in this code need before them."""
    tables = [IMPORTS, *(backend.imports for backend in BACKENDS.values())]
    return [line for table in tables for name, line in table.items() if name in code]


def literal(
    value: Any, arrays: Backend | None = None, special: Callable[[Any], str | None] | None = None
) -> str:
    """An expression that builds the value.

    With ``arrays``, the backend of a library such as JAX, tensors are written as its arrays.
    ``special`` may write any part of the value in its own way, and gives None for the others.
    """
    if special is not None and (code := special(value)) is not None:
        return code
    write = partial(literal, arrays=arrays, special=special)
    if isinstance(value, EdgeIndex):  # PyG runs other code for these than for plain tensors.
        known = f"sparse_size={value.sparse_size()}, sort_order={value.sort_order!r}"
        return f"EdgeIndex({_tensor(value.as_tensor())}, {known})"
    if isinstance(value, torch.Tensor):
        return _tensor(value) if arrays is None else _array(to_array(value), arrays)
    if (backend := backend_of_array(value)) is not None:
        return _array(backend.to_numpy(value), backend)
    if (backend := backend_of_graphs(type(value))) is not None:
        parts = backend.unpack(value)
        return backend.graph_code({name: write(part) for name, part in parts.items()})
    if isinstance(value, SCIPY_ARRAYS):
        return f"scipy.sparse.{type(value).__name__}({write(value.toarray())})"
    if isinstance(value, Batch):
        return f"Batch.from_data_list({write(value.to_data_list())})"
    if isinstance(value, HeteroData):
        # Each store has a node or edge type as its key. The one for the whole graph has none.
        stores = {store._key: dict(store.items()) for store in value.stores if store._key}
        return f"HeteroData({write(stores)})"
    if isinstance(value, BaseData):
        keywords = ", ".join(f"{name}={write(item)}" for name, item in value.items())
        return f"Data({keywords})"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key!r}: {write(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(write, value))}]"
    if isinstance(value, tuple):
        items = "".join(f"{write(item)}, " for item in value).removesuffix(" ")
        if hasattr(value, "_fields"):
            return f"namedtuple('Record', {value._fields!r})({items})"
        return f"({items})"

    fields = fields_of(value)
    if fields is None:
        return repr(value)
    keywords = ", ".join(f"{name}={write(item)}" for name, item in fields.items())
    kind = f"{type(value).__module__}.{type(value).__qualname__}"
    # A class that a script can import keeps its methods. One defined in a function cannot.
    if isinstance(value, SimpleNamespace) or "<locals>" in kind:
        return f"SimpleNamespace({keywords})"
    return f"record({kind!r}, {keywords})"


def _array(values: Array, backend: Backend) -> str:
    code = backend.array_code(_numbers(values), values.dtype.name)
    return code if values.size else f"{code}.reshape({values.shape})"


def _numbers(values: Array) -> str:
    """The values as nested lists in Python source."""
    # NumPy prints the shortest digits that give back a float32.
    short = values.astype(str).astype(float) if values.dtype == np.float32 else values
    return str(short.tolist()).replace("inf", "torch.inf").replace("nan", "torch.nan")


def _sparse_tensor(tensor: torch.Tensor) -> str:
    entries = tensor.detach().to_sparse_coo().coalesce()
    if entries.dense_dim() == 0 and entries.values().all():
        matrix = _tensor(tensor.to_dense())
    else:  # A dense matrix would lose stored zeros, and which axes are sparse.
        parts = f"{_tensor(entries.indices())}, {_tensor(entries.values())}, {tuple(tensor.shape)}"
        matrix = f"torch.sparse_coo_tensor({parts}).coalesce()"
    return f"{matrix}.to_sparse(layout={tensor.layout})"


def _tensor(tensor: torch.Tensor) -> str:
    if tensor.layout != torch.strided:
        return _sparse_tensor(tensor)
    # The dtypes that torch would choose anyway. With no numbers to go by, it chooses floats.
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
