"""The graphs that a model is meant for."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Literal

import numpy as np

from gnncheck.generators.families import tree
from gnncheck.generators.notation import Notated
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.graph import Array, Graph, is_symmetric


@dataclass(frozen=True, kw_only=True, repr=False)
class Domain(Notated):
    """The graphs that a model is meant for. By default, all simple undirected graphs.

    Attributes:
        directed: an edge may lack its reverse.
        self_loops: True if nodes may have a loop, ``"all"`` if each must.
        parallel_edges: an edge may be listed more than once.
        connected: only connected graphs.
        min_nodes, max_nodes: bounds on the size.
        min_degree, max_degree: bounds on the in-degree, not counting self-loops.
        feature_range: the lowest and highest value of generated node features.
    """

    directed: bool = False
    self_loops: bool | Literal["all"] = False
    parallel_edges: bool = False
    connected: bool = False
    min_nodes: int = 1
    max_nodes: int | None = None
    min_degree: int = 0
    max_degree: int | None = None
    feature_range: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        for name in ("directed", "parallel_edges", "connected"):
            if getattr(self, name) not in (True, False):
                raise InputError(f"{name} must be true or false, got {getattr(self, name)!r}")
        for name in ("min_nodes", "max_nodes", "min_degree", "max_degree"):
            value = getattr(self, name)
            if isinstance(value, bool) or not isinstance(value, Integral | None):
                raise InputError(f"{name} must be a whole number, got {value!r}")
        if self.min_nodes < 1 or self.min_degree < 0:
            raise InputError("a domain needs min_nodes of at least 1 and min_degree of at least 0")
        if self.max_nodes is not None and self.max_nodes < self.min_nodes:
            raise InputError(f"max_nodes {self.max_nodes} is below min_nodes {self.min_nodes}")
        if self.max_degree is not None and self.max_degree < self.min_degree:
            raise InputError(f"max_degree {self.max_degree} is below min_degree {self.min_degree}")
        if self.self_loops not in (True, False, "all"):
            raise InputError(f'self_loops must be true, false or "all", got {self.self_loops!r}')
        if self.feature_range is not None:
            if len(self.feature_range) != 2 or not self.feature_range[0] < self.feature_range[1]:
                raise InputError(f"feature_range must be (low, high), got {self.feature_range}")
            object.__setattr__(self, "feature_range", tuple(self.feature_range))

    def admits(self, graph: Graph) -> bool:
        """Whether the graph is within the limits on size, degree, loops and connection."""
        n = graph.num_nodes
        if not self.min_nodes <= n <= (self.max_nodes or n):
            return False
        source, target = graph.edge_index
        if self.self_loops == "all" and len(np.unique(source[source == target])) < n:
            return False
        if self.min_degree or self.max_degree is not None:
            degrees = np.bincount(target[source != target], minlength=n)
            highest = np.inf if self.max_degree is None else self.max_degree
            if degrees.min() < self.min_degree or degrees.max() > highest:
                return False
        return not self.connected or _is_connected(graph)

    def widened(self, graphs: Iterable[Graph]) -> "Domain":
        """With the one-way edges, loops and repeats that these graphs have."""
        domain = self
        for graph in graphs:
            source, target = graph.edge_index
            if graph.directed and not is_symmetric(graph.edge_index, graph.num_nodes):
                domain = replace(domain, directed=True)
            if (source == target).any():
                domain = replace(domain, self_loops=domain.self_loops or True)
            keys = np.sort(source * graph.num_nodes + target)
            if (keys[1:] == keys[:-1]).any():
                domain = replace(domain, parallel_edges=True)
        return domain

    def enlarged(self, graphs: Iterable[Graph]) -> "Domain":
        """With room for as many nodes, and as high a degree, as these graphs have."""
        max_nodes, max_degree = self.max_nodes, self.max_degree
        for graph in graphs:
            source, target = graph.edge_index
            degrees = np.bincount(target[source != target])
            if max_nodes is not None:
                max_nodes = max(max_nodes, graph.num_nodes)
            if max_degree is not None:
                max_degree = max(max_degree, int(degrees.max(initial=0)))
        return replace(self, max_nodes=max_nodes, max_degree=max_degree)

    def repair(self, graph: Graph, rng: np.random.Generator) -> Graph:
        """Add and drop edges of a simple graph, so that it will probably be admitted."""
        if self.admits(graph):
            return graph
        n = graph.num_nodes
        linked = graph.adjacency() > 0
        needed = np.zeros((n, n), dtype=bool)
        for step in range(1, (self.min_degree + 1) // 2 + 1):
            needed |= np.roll(np.eye(n, dtype=bool), step, axis=1)
        if self.connected:
            needed |= tree(n, rng) if self.max_degree is None else np.eye(n, k=1, dtype=bool)
        needed |= needed.T
        linked |= needed
        np.fill_diagonal(linked, False)
        if self.max_degree is not None:
            for node in range(n):
                spare = rng.permutation(np.flatnonzero(linked[node] & ~needed[node]))
                dropped = spare[: max(linked[node].sum() - self.max_degree, 0)]
                linked[node, dropped] = linked[dropped, node] = False
        return Graph.from_adjacency(linked)

    def vary(self, graph: Graph, rng: np.random.Generator) -> Graph:
        """Give a simple graph the one-way edges, loops and repeats that the domain allows."""
        if not (self.directed or self.self_loops or self.parallel_edges):
            return graph
        edges: Array = np.array(graph.edges(), dtype=np.int64).reshape(-1, 2)
        if self.directed:
            way = rng.integers(0, 3, len(edges))
            edges = np.concatenate([edges[way != 0], edges[way != 1, ::-1]])
        if self.self_loops:
            share = 1 if self.self_loops == "all" else rng.choice([0, 0.4, 1])
            looped = np.flatnonzero(rng.random(graph.num_nodes) < share)
            edges = np.concatenate([edges, np.stack([looped, looped], axis=1)])
        if self.parallel_edges:
            edges = np.concatenate([edges, edges[rng.random(len(edges)) < 0.3]])
        return Graph.from_edges(graph.num_nodes, edges, directed=self.directed)


def _is_connected(graph: Graph) -> bool:
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    links = coo_array((np.ones(graph.num_edges), tuple(graph.edge_index)), (graph.num_nodes,) * 2)
    return bool(connected_components(links, directed=False)[0] == 1)
