"""A graph's arrays to and from networkx, PyG and torch, each imported only when it is used.

The readers give the arguments of ``Graph``.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.arrays import Array, Arrays, is_symmetric

if TYPE_CHECKING:
    import networkx as nx
    import torch

#: PyG's name for the node pairs that a link predictor is asked about.
QUERIES = "edge_label_index"


def from_networkx(graph: nx.Graph[Any]) -> dict[str, Any]:
    number = {node: i for i, node in enumerate(graph)}
    edges = list(graph.edges(data=True))
    pairs = np.array([(number[u], number[v]) for u, v, _ in edges], np.int64).reshape(-1, 2)
    edge = _common_attributes([attributes for _, _, attributes in edges])
    if not graph.is_directed():
        twice = pairs[:, 0] != pairs[:, 1]
        pairs = np.concatenate([pairs, pairs[twice, ::-1]])
        edge = {name: np.concatenate([array, array[twice]]) for name, array in edge.items()}
    node = _common_attributes(list(graph.nodes.values()))
    directed = graph.is_directed()
    return {
        "num_nodes": len(graph),
        "edge_index": pairs.T,
        "directed": directed,
        "node": node,
        "edge": edge,
    }


def _common_attributes(items: Sequence[Mapping[Any, Any]]) -> dict[str, Array]:
    if not items:
        return {}
    arrays = {}
    for name in items[0]:
        if isinstance(name, str) and all(name in item for item in items):
            values = [item[name] for item in items]
            try:
                arrays[name] = np.array(values)
            except ValueError:  # Of unequal shapes, so each stays one object.
                arrays[name] = np.fromiter(values, dtype=object)
    return arrays


def to_networkx(
    num_nodes: int, edge_index: Array, directed: bool, node: Arrays, edge: Arrays
) -> nx.Graph[int]:
    import networkx as nx

    listed = zip(*edge_index.tolist(), _rows(edge, edge_index.shape[1]), strict=True)
    edges = [(u, v, row) for u, v, row in listed if directed or u <= v]
    result: nx.Graph[int]
    if len({(u, v) for u, v, _ in edges}) < len(edges):
        result = nx.MultiDiGraph() if directed else nx.MultiGraph()
    else:
        result = nx.DiGraph() if directed else nx.Graph()
    result.add_nodes_from(enumerate(_rows(node, num_nodes)))
    result.add_edges_from(edges)
    return result


def _rows(arrays: Mapping[str, Array], count: int) -> list[dict[str, Any]]:
    columns = {name: array.tolist() for name, array in arrays.items()}
    return [{name: column[i] for name, column in columns.items()} for i in range(count)]


def from_pyg(data: Any) -> dict[str, Any]:
    import torch

    if "edge_index" not in data and ("adj_t" in data or "adj" in data):
        raise InputError(
            "a Data holds its edges as a matrix, which would be read as no edges: "
            "give it an edge_index, by leaving out ToSparseTensor or ToDense"
        )
    n = data.num_nodes or 0
    tensors = {
        name: to_array(value)
        for name, value in data.items()
        if isinstance(value, torch.Tensor) and value.layout == torch.strided
    }
    edge_index = tensors.pop("edge_index", np.empty((2, 0), np.int64))
    queries = tensors.pop(QUERIES, None)
    groups: dict[str, dict[str, Array]] = {"node": {}, "edge": {}, "whole": {}}
    for name, array in tensors.items():
        if data.is_node_attr(name) and array.shape[:1] == (n,):
            groups["node"][name] = array
        elif data.is_edge_attr(name) and array.shape[:1] == edge_index.shape[1:]:
            groups["edge"][name] = array
        else:
            groups["whole"][name] = array
    directed = edge_index.shape[0] != 2 or not is_symmetric(edge_index, n)
    return dict(groups, num_nodes=n, edge_index=edge_index, directed=directed, queries=queries)


def to_pyg(
    num_nodes: int, arrays: Arrays, dtype: torch.dtype | None, device: torch.device | str
) -> Any:
    from torch_geometric.data import Data

    values = {
        name: to_tensor(array, dtype, device) if array.dtype.kind in "biuf" else array.tolist()
        for name, array in arrays.items()
    }
    return Data(num_nodes=num_nodes, **values)


def to_tensor(
    array: Array, dtype: torch.dtype | None = None, device: torch.device | str = "cpu"
) -> torch.Tensor:
    """A tensor with memory of its own. Floats take ``dtype``, or else torch's default."""
    import torch

    wanted = (dtype or torch.get_default_dtype()) if array.dtype.kind == "f" else None
    return torch.tensor(np.asarray(array, order="C"), dtype=wanted, device=device)


def to_array(tensor: torch.Tensor) -> Array:
    """The values of a dense tensor on any device. It may share the tensor's memory."""
    import torch

    # NumPy has no bfloat16.
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)
