"""A domain says which graphs a model is meant for: their sizes, degrees and kinds of edge.

It also turns a random simple graph into one of those: ``repair`` meets the limits, and ``vary``
adds the one-way edges, loops and repeats that are allowed.
"""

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
            is_pair = len(self.feature_range) == 2
            if not (is_pair and self.feature_range[0] < self.feature_range[1]):
                raise InputError(f"feature_range must be (low, high), got {self.feature_range}")
            object.__setattr__(self, "feature_range", tuple(self.feature_range))

    @property
    def fewest_nodes(self) -> int:
        """The size of the smallest graph, which must also have room for ``min_degree``."""
        return max(self.min_nodes, self.min_degree + 1)

    def admits(self, graph: Graph) -> bool:
        """Whether the graph is within the limits on size, degree, loops and connection."""
        n = graph.num_nodes
        if n < self.min_nodes:
            return False
        if self.max_nodes is not None and n > self.max_nodes:
            return False
        source, target = graph.edge_index
        if self.self_loops == "all":
            looped = np.unique(source[source == target])
            if len(looped) < n:
                return False
        if self.min_degree or self.max_degree is not None:
            degrees = np.bincount(target[source != target], minlength=n)
            if degrees.min() < self.min_degree:
                return False
            if self.max_degree is not None and degrees.max() > self.max_degree:
                return False
        return not self.connected or _is_connected(graph)

    def widened(self, graphs: Iterable[Graph]) -> "Domain":
        """A copy that also allows the one-way edges, loops and repeats that these graphs have."""
        domain = self
        for graph in graphs:
            source, target = graph.edge_index
            if graph.directed and not is_symmetric(graph.edge_index, graph.num_nodes):
                domain = replace(domain, directed=True)
            if not domain.self_loops and (source == target).any():
                domain = replace(domain, self_loops=True)
            keys = np.sort(source * graph.num_nodes + target)  # One number for each pair of nodes.
            if (keys[1:] == keys[:-1]).any():
                domain = replace(domain, parallel_edges=True)
        return domain

    def enlarged(self, graphs: Iterable[Graph]) -> "Domain":
        """A copy with room for as many nodes, and as high a degree, as these graphs have."""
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
        needed = self._needed_edges(graph.num_nodes, rng)  # [n, n]
        linked = (graph.adjacency() > 0) | needed
        np.fill_diagonal(linked, False)
        if self.max_degree is not None:
            for node in range(graph.num_nodes):
                excess = max(linked[node].sum() - self.max_degree, 0)
                droppable = np.flatnonzero(linked[node] & ~needed[node])
                dropped = rng.permutation(droppable)[:excess]
                linked[node, dropped] = False
                linked[dropped, node] = False
        return Graph.from_adjacency(linked)

    def _needed_edges(self, n: int, rng: np.random.Generator) -> Array:
        """``[n, n]``, symmetric: edges that alone meet ``min_degree`` and ``connected``."""
        needed = np.zeros((n, n), dtype=bool)
        # Linking each node to the one so many steps ahead, round a ring, adds 2 to every degree.
        for step in range(1, (self.min_degree + 1) // 2 + 1):
            needed |= np.roll(np.eye(n, dtype=bool), step, axis=1)
        if self.connected and self.max_degree is None:
            needed |= tree(n, rng)
        elif self.connected:
            needed |= np.eye(n, k=1, dtype=bool)  # A path, since a random tree may have a hub.
        return needed | needed.T

    def vary(self, graph: Graph, rng: np.random.Generator) -> Graph:
        """Give a simple graph the one-way edges, loops and repeats that the domain allows."""
        if not (self.directed or self.self_loops or self.parallel_edges):
            return graph
        edges: Array = np.array(graph.edges(), dtype=np.int64).reshape(-1, 2)  # [E, 2]
        if self.directed:
            way = rng.integers(0, 3, len(edges))  # 0 is backwards, 1 is forwards, and 2 is both.
            forwards = edges[way != 0]
            backwards = edges[way != 1, ::-1]
            edges = np.concatenate([forwards, backwards])
        if self.self_loops:
            share = 1 if self.self_loops == "all" else rng.choice([0, 0.4, 1])
            looped = np.flatnonzero(rng.random(graph.num_nodes) < share)
            loops = np.stack([looped, looped], axis=1)
            edges = np.concatenate([edges, loops])
        if self.parallel_edges:
            repeated = edges[rng.random(len(edges)) < 0.3]
            edges = np.concatenate([edges, repeated])
        return Graph.from_edges(graph.num_nodes, edges, directed=self.directed)


def _is_connected(graph: Graph) -> bool:
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    n = graph.num_nodes
    links = coo_array((np.ones(graph.num_edges), tuple(graph.edge_index)), shape=(n, n))
    num_components, _ = connected_components(links, directed=False)
    return bool(num_components == 1)
