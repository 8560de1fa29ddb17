"""Paths, cycles, stars and complete graphs, all undirected. Sizes are numbers of nodes."""

from itertools import pairwise

import numpy as np

from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.graph import Graph


def path(num_nodes: int) -> Graph:
    """Each node is linked to the next."""
    return Graph.from_edges(num_nodes, pairwise(range(num_nodes)))


def cycle(num_nodes: int) -> Graph:
    """Each node is linked to the next, and the last to the first."""
    if num_nodes < 3:
        raise InputError(f"a cycle has at least 3 nodes, got {num_nodes}")
    return Graph.from_edges(num_nodes, pairwise([*range(num_nodes), 0]))


def star(num_nodes: int) -> Graph:
    """Node 0 is linked to all the others."""
    return Graph.from_edges(num_nodes, [(0, leaf) for leaf in range(1, num_nodes)])


def complete(num_nodes: int) -> Graph:
    """Every two nodes are linked."""
    return Graph.from_adjacency(~np.eye(num_nodes, dtype=bool))


def paths(*sizes: int) -> Graph:
    """Paths with these numbers of nodes, side by side."""
    return Graph.join([path(size) for size in sizes])


def cycles(*sizes: int) -> Graph:
    """Cycles with these numbers of nodes, side by side."""
    return Graph.join([cycle(size) for size in sizes])
