"""The graph6 notation for simple undirected graphs."""

import networkx as nx

from gnncheck.reference.errors import InputError
from gnncheck.reference.graph import Graph


def decode(text: str | bytes) -> Graph:
    line = text.encode() if isinstance(text, str) else text
    try:
        return Graph.from_networkx(nx.from_graph6_bytes(line.strip()))
    except (nx.NetworkXError, ValueError, IndexError) as error:
        raise InputError(f"{text!r} is not graph6: {error}") from error


def encode(graph: Graph) -> str:
    adjacency = graph.adjacency()
    if graph.directed or adjacency.trace() or (adjacency > 1).any():
        raise InputError("graph6 holds simple undirected graphs only")
    return str(nx.to_graph6_bytes(graph.to_networkx(), header=False).decode().strip())
