"""Taking a graph or an array in whatever form the caller has it."""

from typing import Any

import numpy as np

from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.graph import Array, Graph
from gnncheck.reference.graphs.libraries import to_array, to_tensor

__all__ = ["as_graph", "edges_of", "is_plain_networkx", "to_array", "to_tensor"]


def as_graph(graph: Any) -> Graph:
    """A Graph from a Graph, a networkx graph, a PyG ``Data`` or a graph6 string."""
    if isinstance(graph, Graph):
        return graph
    if isinstance(graph, str | bytes):
        return Graph.from_graph6(graph)
    if hasattr(graph, "edge_index"):
        return Graph.from_pyg(graph)
    if hasattr(graph, "adj"):
        return Graph.from_networkx(graph)
    raise InputError(f"expected a Graph, a networkx graph or a PyG Data, got {type(graph)}")


def is_plain_networkx(graph: Any) -> bool:
    """Whether this is a networkx graph that cannot repeat an edge."""
    return hasattr(graph, "is_multigraph") and not graph.is_multigraph()


def edges_of(graph: Any) -> tuple[int, Array, Array]:
    """The number of nodes, sources and targets of ``as_graph(graph)``, in some order, quickly."""
    if not is_plain_networkx(graph):
        graph = as_graph(graph)
        return graph.num_nodes, graph.edge_index[0], graph.edge_index[1]
    number = {node: place for place, node in enumerate(graph)}
    rows = [graph._adj[node] for node in number]
    targets = np.array([number[node] for row in rows for node in row], np.int64)
    return len(rows), np.arange(len(rows)).repeat(list(map(len, rows))), targets
