"""Results and arguments as JSON, which can cross from an untrusted process or sit in a file."""

import sys
from base64 import b64decode, b64encode
from collections.abc import Iterable, Mapping, Set
from decimal import Decimal
from itertools import islice
from numbers import Real
from typing import Any

import networkx as nx
import numpy as np
import torch
from torch_geometric.data import Batch, Data, HeteroData

from gnncheck.containers import fields_of
from gnncheck.generators.spec.nesting import MAX_DEPTH
from gnncheck.grading.running.torch_sparse_shim import sparse_tensor_class
from gnncheck.reference.graphs.convert import to_array
from gnncheck.unimported import stand_in

MAX_NUMBERS = 100_000
#: Kinds of dtype, by NumPy's letters.
_REAL_NUMBERS = ("b", "i", "u", "f")
_OBJECTS_AND_STRINGS = ("O", "U")
_COLLECTIONS = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset, "dict": dict}
#: What lets a PyG batch be taken apart again.
_BATCH_PARTS = ("_num_graphs", "_slice_dict", "_inc_dict")
_LAYOUTS = {str(each): each for each in (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc)}
_DataFrame = stand_in("pandas", "DataFrame")


class Unusable(Exception):
    """A value that cannot be compared. The message names it, as in "a Module"."""


def to_plain(value: Any, depth: int = 0) -> Any:
    """The value in a form that JSON can hold. Raises Unusable if it has none.

    A number, a string or None stays as it is. Anything else becomes a list of a tag and its parts:
    ``(1, {2})`` gives ``["tuple", 1, ["set", 2]]``.
    """
    if isinstance(value, sparse_tensor_class()):
        return ["SparseTensor", to_plain(value.to_dense())]
    if isinstance(value, torch.Tensor):
        if value.layout != torch.strided:
            return ["sparse", to_plain(value.to_dense()), str(value.layout)]
        return ["tensor", *_array_parts(to_array(value))]
    if isinstance(value, np.ndarray) and value.dtype.kind not in _OBJECTS_AND_STRINGS:
        return ["array", *_array_parts(value)]
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if _is_plain(value):
        return value
    if isinstance(value, Real | Decimal):
        return float(value)
    if is_scipy_sparse(value):
        return ["scipy sparse", to_plain(value.toarray()), type(value).__name__]
    if isinstance(value, _DataFrame):  # Iterating over one would give only its columns' names.
        return to_plain(value.to_numpy())
    if depth > MAX_DEPTH:
        raise Unusable(f"something nested more than {MAX_DEPTH} deep")
    tag, items = _tag_and_items(value)
    parts = [to_plain(item, depth + 1) for item in islice(items, MAX_NUMBERS + 1)]
    if len(parts) > MAX_NUMBERS:
        raise Unusable(f"over {MAX_NUMBERS:,} items")
    return [tag, *parts]


def is_scipy_sparse(value: Any) -> bool:
    """In any format. No such value can exist unless SciPy has been imported."""
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(value))


def scipy_class(name: str) -> Any:
    """A class of sparse matrices, such as ``csr_matrix``. The name is not trusted."""
    from scipy import sparse

    found = getattr(sparse, name, None)
    if not name.endswith(("_matrix", "_array")) or not isinstance(found, type):
        raise ValueError(f"SciPy has no sparse {name}")
    return found


def _is_plain(value: Any) -> bool:
    """Whether it stays as it is: None, a string, a float, or an integer that fits in 64 bits."""
    if isinstance(value, int):
        return abs(value) < 2**63
    return isinstance(value, float | str | None)


def _tag_and_items(value: Any) -> tuple[str, Iterable[Any]]:
    """A container's tag, and the items from which ``from_plain`` builds it again."""
    if isinstance(value, nx.Graph):
        return "graph", _graph_parts(value)
    if isinstance(value, HeteroData):
        return "HeteroData", value.to_dict().items()
    if isinstance(value, Batch):
        batch_parts = [getattr(value, name, None) for name in _BATCH_PARTS]
        return "Batch", [value.to_dict(), batch_parts]
    if isinstance(value, Data):
        return "Data", [value.to_dict(), []]
    if isinstance(value, set):
        return "set", value
    if isinstance(value, frozenset):
        return "frozenset", value
    # networkx's views of nodes and edges are mappings too, and are read as what they list.
    if isinstance(value, Mapping) and not isinstance(value, Set):
        return "dict", value.items()
    if isinstance(value, tuple):
        return "tuple", value
    if isinstance(value, Iterable):
        return "list", value
    fields = fields_of(value)
    if fields is None:
        raise Unusable(f"a {type(value).__name__}, which holds no real numbers")
    return "dict", fields.items()


def _graph_parts(graph: Any) -> list[Any]:
    attributes = {name: item for name, item in graph.graph.items() if _is_plain(item)}
    orders = []
    for adjacency in _adjacencies(graph):
        orders.append([list(adjacency[node]) for node in graph])
    return [graph.is_directed(), graph.nodes(data=True), graph.edges(data=True), attributes, orders]


def _graph_from(directed: bool, nodes: Any, edges: Any, attributes: Any, orders: Any) -> Any:
    graph: nx.Graph[Any] = nx.DiGraph() if directed else nx.Graph()
    graph.add_nodes_from(nodes)
    graph.add_edges_from(edges)
    graph.graph.update(attributes)
    for adjacency, order in zip(_adjacencies(graph), orders, strict=True):
        for node, neighbours in zip(graph, order, strict=True):
            adjacency[node] = {other: adjacency[node][other] for other in neighbours}
    return graph


def _adjacencies(graph: Any) -> list[dict[Any, Any]]:
    """networkx's dicts of neighbours. Their order is kept, since it decides that of a search."""
    return [graph._succ, graph._pred] if graph.is_directed() else [graph._adj]


def _array_parts(array: Any) -> list[Any]:
    if array.dtype.kind not in _REAL_NUMBERS:
        raise Unusable(f"an array of {array.dtype}, which holds no real numbers")
    if array.size > MAX_NUMBERS:
        raise Unusable(f"an array of shape {list(array.shape)}, which is too large")
    return [array.dtype.str, array.shape, b64encode(array.tobytes()).decode()]


def from_plain(plain: Any, keeps_scipy: bool = False) -> Any:
    """Undo ``to_plain``. It is safe on untrusted input, and raises if that is malformed.

    SciPy's sparse matrices come back as arrays, unless ``keeps_scipy``.
    """
    if not isinstance(plain, list):
        if not _is_plain(plain):
            raise TypeError(plain)
        return plain
    tag, *parts = plain
    if tag in ("array", "tensor"):
        dtype, shape, digits = parts
        if np.dtype(dtype).kind not in _REAL_NUMBERS:
            raise TypeError(dtype)
        array = np.frombuffer(b64decode(digits), dtype).reshape(shape).copy()
        return torch.from_numpy(array) if tag == "tensor" else array
    items = [from_plain(part, keeps_scipy) for part in parts]
    if tag == "scipy sparse":
        dense, kind = items
        return scipy_class(kind)(dense) if keeps_scipy else dense
    if tag in _COLLECTIONS:
        return _COLLECTIONS[tag](items)
    try:
        return _library_object(tag, items)
    except (RuntimeError, AssertionError, nx.NetworkXError) as error:
        raise ValueError(tag) from error


def _library_object(tag: str, items: list[Any]) -> Any:
    """The sparse matrix or the graph with this tag, from its decoded parts."""
    if tag == "SparseTensor":
        return sparse_tensor_class().from_dense(items[0])
    if tag == "sparse":
        dense, layout = items
        return dense.to_sparse(layout=_LAYOUTS[layout])
    if tag == "graph":
        return _graph_from(*items)
    if tag == "HeteroData":
        return HeteroData.from_dict(dict(items))
    data = {"Data": Data, "Batch": Batch}[tag]()
    stored, batch_parts = items
    # setattr is avoided, since an untrusted key could then replace one of the object's methods.
    vars(data._store)["_mapping"].update(stored)
    for name, part in zip(_BATCH_PARTS, batch_parts, strict=False):
        if part is not None:
            setattr(data, name, part)
    return data
