"""Orders in which libraries list a graph's edges, and on which a model may rely."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from gnncheck.reference.graphs.graph import Array, Graph


class EdgeOrder(ABC):
    """One convention. ``words`` complete "the edges are ..."."""

    words: str
    #: Whether the lists of two graphs, end to end, follow it too.
    survives_joining: bool = True

    @abstractmethod
    def holds(self, graph: Graph) -> bool:
        """Whether the graph's edges are listed so."""

    @abstractmethod
    def arranged(self, graph: Graph) -> Graph:
        """The graph with its edges listed so, and otherwise in the order that they have."""

    def shuffled(self, graph: Graph, rng: np.random.Generator) -> Graph:
        """A graph that follows it, in a random order that does too."""
        return self.arranged(graph.reorder_edges(rng.permutation(graph.num_edges)))


@dataclass(frozen=True)
class _Sorted(EdgeOrder):
    """By these ``ends`` in turn, where 0 is the source."""

    words: str
    ends: tuple[int, ...]

    def holds(self, graph: Graph) -> bool:
        return np.array_equal(self._order(graph), np.arange(graph.num_edges))

    def arranged(self, graph: Graph) -> Graph:
        return graph.take("edge", self._order(graph))

    def _order(self, graph: Graph) -> Array:
        return np.lexsort([graph.edge_index[end] for end in reversed(self.ends)])


@dataclass(frozen=True)
class _WithReverses(EdgeOrder):
    """Each edge is followed by its reverse: at once, or in the second half of the list."""

    words: str
    survives_joining: bool

    def holds(self, graph: Graph) -> bool:
        if graph.num_edges % 2:
            return False
        first, second = self._places(graph.num_edges // 2)
        return np.array_equal(graph.edge_index[:, first], graph.edge_index[::-1, second])

    def arranged(self, graph: Graph) -> Graph:
        if graph.directed or self.holds(graph):
            return graph
        reverse = graph.reverse_edges()
        first = np.flatnonzero(np.arange(graph.num_edges) < reverse)  # A loop has no partner.
        return self._listed(graph, first, reverse[first])

    def shuffled(self, graph: Graph, rng: np.random.Generator) -> Graph:
        first, second = self._places(graph.num_edges // 2)
        order = rng.permutation(len(first))
        return self._listed(graph, first[order], second[order])

    def _places(self, pairs: int) -> tuple[Array, Array]:
        """Where the edges stand in a list of so many pairs, and where their reverses do."""
        numbers = np.arange(pairs)
        if self.survives_joining:
            return 2 * numbers, 2 * numbers + 1
        return numbers, pairs + numbers

    def _listed(self, graph: Graph, edges: Array, reverses: Array) -> Graph:
        order = np.empty(2 * len(edges), dtype=np.int64)
        first, second = self._places(len(edges))
        order[first], order[second] = edges, reverses
        return graph.take("edge", order)


#: By their names in a spec's ``order``. One that asks less comes before one that asks more.
EDGE_ORDERS: dict[str, EdgeOrder] = {
    "by source": _Sorted("sorted by source", (0,)),
    "by target": _Sorted("sorted by target", (1,)),
    "by source and target": _Sorted("sorted by source and then by target", (0, 1)),
    "by target and source": _Sorted("sorted by target and then by source", (1, 0)),
    "in pairs": _WithReverses("each followed by its reverse", survives_joining=True),
    "in halves": _WithReverses("followed by all their reverses", survives_joining=False),
}
