"""Graphs to and from networkx and PyG. Each library is imported only when it is used."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.graph import GROUPS, Array, Graph, is_symmetric

if TYPE_CHECKING:
    import networkx as nx
    import torch

#: PyG's name for the node pairs that a link predictor is asked about.
QUERIES = "edge_label_index"


def as_graph(graph: Any) -> Graph:
    """A Graph from a Graph, a networkx graph, a PyG ``Data`` or a graph6 string."""
    if isinstance(graph, Graph):
        return graph
    if isinstance(graph, str | bytes):
        return Graph.from_graph6(graph)
    if hasattr(graph, "edge_index"):
        return from_pyg(graph)
    if hasattr(graph, "adj"):
        return from_networkx(graph)
    raise InputError(f"expected a Graph, a networkx graph or a PyG Data, got {type(graph)}")


def from_networkx(graph: nx.Graph[Any]) -> Graph:
    number = {node: i for i, node in enumerate(graph)}
    edges = list(graph.edges(data=True))
    pairs = np.array([(number[u], number[v]) for u, v, _ in edges], np.int64).reshape(-1, 2)
    result = Graph.from_edges(len(number), pairs, directed=graph.is_directed())
    edge = _common_attributes([attributes for _, _, attributes in edges])
    if not result.directed:
        twice = pairs[:, 0] != pairs[:, 1]
        edge = {name: np.concatenate([array, array[twice]]) for name, array in edge.items()}
    return result.with_node(**_common_attributes(list(graph.nodes.values()))).with_edge(**edge)


def _common_attributes(items: Sequence[Mapping[Any, Any]]) -> dict[str, Array]:
    arrays = {}
    for name in items[0] if items else ():
        if isinstance(name, str) and all(name in item for item in items):
            values = [item[name] for item in items]
            try:
                arrays[name] = np.array(values)
            except ValueError:  # Of unequal shapes, so each stays one object.
                arrays[name] = np.fromiter(values, dtype=object)
    return arrays


def to_networkx(graph: Graph) -> nx.Graph[int]:
    import networkx as nx

    parallel = max(Counter(graph.edges()).values(), default=1) > 1
    kinds: list[list[Any]] = [[nx.Graph, nx.DiGraph], [nx.MultiGraph, nx.MultiDiGraph]]
    result: nx.Graph[int] = kinds[parallel][graph.directed]()
    result.add_nodes_from(enumerate(_rows(graph.node, graph.num_nodes)))
    edges = zip(*graph.edge_index.tolist(), _rows(graph.edge, graph.num_edges), strict=True)
    result.add_edges_from((u, v, row) for u, v, row in edges if graph.directed or u <= v)
    return result


def _rows(arrays: Mapping[str, Array], count: int) -> list[dict[str, Any]]:
    columns = {name: array.tolist() for name, array in arrays.items()}
    return [{name: column[i] for name, column in columns.items()} for i in range(count)]


def from_pyg(data: Any) -> Graph:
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
    groups: dict[str, dict[str, Array]] = {group: {} for group in GROUPS}
    for name, array in tensors.items():
        kind = "node" if data.is_node_attr(name) else "edge" if data.is_edge_attr(name) else "whole"
        rows = {"node": (n,), "edge": edge_index.shape[1:]}.get(kind)
        groups[kind if array.shape[:1] == rows else "whole"][name] = array
    directed = edge_index.shape[0] != 2 or not is_symmetric(edge_index, n)
    return Graph(n, edge_index, directed=directed, queries=queries, **groups)


def to_pyg(graph: Graph, dtype: torch.dtype | None, device: torch.device | str) -> Any:
    from torch_geometric.data import Data

    arrays = {"edge_index": graph.edge_index}
    for group in GROUPS:
        arrays.update(getattr(graph, group))
    if graph.queries is not None:
        arrays[QUERIES] = graph.queries
    values = {
        name: to_tensor(array, dtype, device) if array.dtype.kind in "biuf" else array.tolist()
        for name, array in arrays.items()
    }
    return Data(num_nodes=graph.num_nodes, **values)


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
