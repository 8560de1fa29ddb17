"""Varies the one graph that a model is made for. It keeps every node, and drops some edges.

So a graph of users and items stays bipartite, and sorted edges stay sorted. Each node and edge
carries its *own* number, which is the one that it has in the user's example.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gnncheck.reference.graphs.graph import Array, Graph

#: The arrays with each row's own number, and with the block that each node must stay in.
OWN, BLOCK = "_own", "_block"
#: Of a large graph, about this many edges are drawn, since each case is a copy.
_MOST_EDGES = 5000


@dataclass(frozen=True)
class Variations:
    """The graphs that are made from the user's ``own``.

    Attributes:
        is_held: the model holds the graph, and so never meets a node that has lost its last edge
            or its loop. None is made, unless the graph is too large for that.
    """

    own: Graph
    is_held: bool

    def draw(self, rng: np.random.Generator) -> Graph:
        """Some of the edges, and none of the features."""
        own = self.own
        share = rng.uniform(0.3, 0.95) * min(1, _MOST_EDGES / max(own.num_edges, 1))
        is_kept = rng.random(own.num_edges) < share
        if not own.directed:  # Both directions take the draw of the one that is listed first.
            is_kept = is_kept[np.minimum(np.arange(own.num_edges), self._reverse)]
        if self._keeps_neighbours:
            is_kept |= self._needed_edges(rng)
        elif self._has_every_loop:  # Then the domain demands them.
            is_kept |= own.edge_index[0] == own.edge_index[1]
        kept = np.flatnonzero(is_kept)
        node = {name: own.node[name] for name in (OWN, BLOCK) if name in own.node}
        ends = own.edge_index[:, kept]
        return Graph(own.num_nodes, ends, directed=own.directed, node=node, edge={OWN: kept})

    @cached_property
    def can_drop_edges(self) -> bool:
        """Not if there are none, or if each is the last of some node."""
        rng = np.random.default_rng(0)
        return any(self.draw(rng).num_edges < self.own.num_edges for _ in range(8))

    def admits(self, graph: Graph) -> bool:
        own = self.own
        if graph.num_nodes != own.num_nodes or OWN not in graph.node or OWN not in graph.edge:
            return False
        if graph.edge[OWN].max(initial=-1) >= own.num_edges:
            return False
        return not self._keeps_neighbours or _reach(graph) == self._own_reach

    @property
    def _keeps_neighbours(self) -> bool:
        return self.is_held and self.own.num_nodes <= _MOST_EDGES

    @property
    def _has_every_loop(self) -> bool:
        _, _, looped = self._own_reach
        return looped == self.own.num_nodes

    @cached_property
    def _reverse(self) -> Array:
        return self.own.reverse_edges()

    @cached_property
    def _own_reach(self) -> tuple[int, int, int]:
        return _reach(self.own)

    @cached_property
    def _links_by_node(self) -> list[tuple[Array, Array]]:
        """For each end: the edges that are no loops, sorted by it, and how many each node has."""
        source, target = self.own.edge_index
        links = np.flatnonzero(source != target)
        ends = (source[links], target[links])
        return [(links[np.argsort(end, kind="stable")], np.bincount(end)) for end in ends]

    def _needed_edges(self, rng: np.random.Generator) -> Array:
        """``[E]``: the loops, and for each node one edge that leaves it and one that arrives."""
        source, target = self.own.edge_index
        is_needed = source == target
        for links, degrees in self._links_by_node:
            counts = degrees[degrees > 0]
            firsts = counts.cumsum() - counts  # Where each node's links start.
            is_needed[links[firsts + rng.integers(counts)]] = True
        if not self.own.directed:
            is_needed |= is_needed[self._reverse]
        return np.asarray(is_needed)


def _reach(graph: Graph) -> tuple[int, int, int]:
    """How many nodes have an edge that leaves them, one that arrives, and a loop."""
    source, target = graph.edge_index
    is_link = source != target
    leaving, arriving, looped = source[is_link], target[is_link], source[~is_link]
    return _distinct(leaving), _distinct(arriving), _distinct(looped)


def _distinct(nodes: Array) -> int:
    return int(np.count_nonzero(np.bincount(nodes)))
