"""Results and arguments as JSON, which can cross from an untrusted process or sit in a file."""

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
from gnncheck.grading.running.shims import sparse_tensor_class
from gnncheck.reference.graphs.convert import to_array
from gnncheck.unimported import SCIPY_ARRAYS

MAX_NUMBERS = 100_000
_COLLECTIONS = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset, "dict": dict}
#: What lets a PyG batch be taken apart again.
_BATCH_PARTS = ("_num_graphs", "_slice_dict", "_inc_dict")
_LAYOUTS = {str(each): each for each in (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc)}


class Unusable(Exception):
    """A value that cannot be compared. The message names it, as in "a Module"."""


def to_plain(value: Any, depth: int = 0) -> Any:
    """A number, a string or None as it is, and anything else as its tag and its parts."""
    if isinstance(value, sparse_tensor_class()):
        return ["SparseTensor", to_plain(value.to_dense())]
    if isinstance(value, torch.Tensor):
        if value.layout != torch.strided:
            return ["sparse", to_plain(value.to_dense()), str(value.layout)]
        return ["tensor", *_array_parts(to_array(value))]
    if isinstance(value, np.ndarray) and value.dtype.kind not in "OU":
        return ["array", *_array_parts(value)]
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if _is_plain(value):
        return value
    if isinstance(value, Real | Decimal):
        return float(value)
    if isinstance(value, SCIPY_ARRAYS):
        return to_plain(value.toarray())
    if depth > MAX_DEPTH:
        raise Unusable(f"something nested more than {MAX_DEPTH} deep")
    tag, items = _tag_and_items(value)
    parts = [to_plain(item, depth + 1) for item in islice(items, MAX_NUMBERS + 1)]
    if len(parts) > MAX_NUMBERS:
        raise Unusable(f"over {MAX_NUMBERS:,} items")
    return [tag, *parts]


def _is_plain(value: Any) -> bool:
    if isinstance(value, int):
        return abs(value) < 2**63
    return isinstance(value, float | str | None)


def _tag_and_items(value: Any) -> tuple[str, Iterable[Any]]:
    if isinstance(value, nx.Graph):
        noted = {name: item for name, item in value.graph.items() if _is_plain(item)}
        orders = [[list(rows[node]) for node in value] for rows in _adjacencies(value)]
        parts = value.nodes(data=True), value.edges(data=True), noted, orders
        return "graph", [value.is_directed(), *parts]
    if isinstance(value, HeteroData):
        return "HeteroData", value.to_dict().items()
    if isinstance(value, Batch):
        return "Batch", [value.to_dict(), [getattr(value, name, None) for name in _BATCH_PARTS]]
    if isinstance(value, Data):
        return "Data", [value.to_dict(), []]
    if isinstance(value, set | frozenset):
        return "set" if isinstance(value, set) else "frozenset", value
    # networkx's views of nodes and edges are mappings too, and are read as what they list.
    if isinstance(value, Mapping) and not isinstance(value, Set):
        return "dict", value.items()
    if isinstance(value, Iterable):
        return "tuple" if isinstance(value, tuple) else "list", value
    if (fields := fields_of(value)) is None:
        raise Unusable(f"a {type(value).__name__}, which holds no real numbers")
    return "dict", fields.items()


def _adjacencies(graph: Any) -> list[dict[Any, Any]]:
    """Each node's neighbours, whose order decides that of a search."""
    return [graph._succ, graph._pred] if graph.is_directed() else [graph._adj]


def _array_parts(array: Any) -> list[Any]:
    if array.dtype.kind not in "biuf":
        raise Unusable(f"an array of {array.dtype}, which holds no real numbers")
    if array.size > MAX_NUMBERS:
        raise Unusable(f"an array of shape {list(array.shape)}, which is too large")
    return [array.dtype.str, array.shape, b64encode(array.tobytes()).decode()]


def from_plain(plain: Any) -> Any:
    """The value again. It runs no code that ``plain`` could choose, and raises on nonsense."""
    if not isinstance(plain, list):
        if not _is_plain(plain):
            raise TypeError(plain)
        return plain
    tag, *parts = plain
    if tag in ("array", "tensor"):
        dtype, shape, digits = parts
        if np.dtype(dtype).kind not in "biuf":
            raise TypeError(dtype)
        array = np.frombuffer(b64decode(digits), dtype).reshape(shape).copy()
        return torch.from_numpy(array) if tag == "tensor" else array
    items = [from_plain(part) for part in parts]
    if tag in _COLLECTIONS:
        return _COLLECTIONS[tag](items)
    try:
        return _library_object(tag, items)
    except (RuntimeError, AssertionError, nx.NetworkXError) as error:
        raise ValueError(tag) from error


def _library_object(tag: str, items: list[Any]) -> Any:
    if tag == "SparseTensor":
        return sparse_tensor_class().from_dense(items[0])
    if tag == "sparse":
        return items[0].to_sparse(layout=_LAYOUTS[items[1]])
    if tag == "graph":
        directed, nodes, edges, noted, orders = items
        graph: nx.Graph[Any] = nx.DiGraph() if directed else nx.Graph()
        graph.add_nodes_from(nodes)
        graph.add_edges_from(edges)
        graph.graph.update(noted)
        for rows, order in zip(_adjacencies(graph), orders, strict=True):
            for node, neighbours in zip(graph, order, strict=True):
                rows[node] = {other: rows[node][other] for other in neighbours}
        return graph
    if tag == "HeteroData":
        return HeteroData.from_dict(dict(items))
    data = {"Data": Data, "Batch": Batch}[tag]()
    stored, batch_parts = items
    vars(data._store)["_mapping"].update(stored)  # Set by name, a key could replace a method.
    for name, part in zip(_BATCH_PARTS, batch_parts, strict=False):
        if part is not None:
            setattr(data, name, part)
    return data
