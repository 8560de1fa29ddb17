"""Taking a graph or an array in whatever form the caller has it."""

from typing import Any

from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.graph import Graph
from gnncheck.reference.graphs.libraries import to_array, to_tensor

__all__ = ["as_graph", "to_array", "to_tensor"]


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
