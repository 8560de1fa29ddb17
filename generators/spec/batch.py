"""The graphs of one call to a model, seen as one large graph with their rows end to end.

A *set* is anything that has rows: the nodes, the edges, or a further one such as faces. In a typed
(heterogeneous) graph, the rows of one node type or relation can be picked from their set.
"""

from collections.abc import Sequence
from enum import StrEnum
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from gnncheck.generators.node_types import IS_SEED, SEED_TYPE, TYPE
from gnncheck.reference.graphs.graph import Array, Graph, join_array


class Level(StrEnum):
    """The rows that gnncheck knows. Any other name is a further set, such as faces."""

    NODE = "node"
    EDGE = "edge"
    PAIR = "pair"  # Two axes.
    QUERY = "query"  # The pairs of nodes that a link predictor scores.
    GRAPH = "graph"  # One row.
    POOLED = "pooled"  # The nodes of a smaller graph, compared with each column sorted.
    BATCH = "batch"  # One row for the whole call, such as a loss.
    UNKNOWN = "unknown"  # Rows that match no count. All their values are compared as a sorted list.


class Rows(NamedTuple):
    """A set, or the part of it that has one node type or relation."""

    name: str
    type: Any = None


NODES, EDGES, GRAPHS = Rows("node"), Rows("edge"), Rows("graph")
QUERIES = Rows("query")
#: The ``rows`` of a field that is computed once for a whole call, such as ``num_nodes`` or ``ptr``.
WHOLE_CALL = "batch"


class Entries(NamedTuple):
    """A matrix as its entries: ``index`` is ``[2, K]``, and all others hold ``absent``.

    If it states its ``shape``, a sparse matrix made from it stores every entry, even a zero.
    """

    index: Array  # type: ignore[assignment]
    values: Array
    absent: Any = 0.0
    shape: tuple[int, ...] | None = None


class GraphBatch:
    """Several graphs end to end. ``types`` has the number of each node type and relation."""

    def __init__(self, graphs: Sequence[Graph], types: dict[Any, int]) -> None:
        self.graphs = graphs
        self.types = types

    def sizes(self, rows: Rows) -> list[int]:
        """How many of these rows each graph has."""
        if rows.type is None:
            return [graph.size(rows.name) for graph in self.graphs]
        sizes: list[int] = np.bincount(self.owner(rows), minlength=len(self.graphs)).tolist()
        return sizes

    def count(self, rows: Rows) -> int:
        """How many of these rows there are in all."""
        return sum(self.sizes(rows))

    def starts(self, rows: Rows) -> list[int]:
        """Where each graph's rows start, and then where the last one's end."""
        return [0, *accumulate(self.sizes(rows))]

    def owner(self, rows: Rows) -> Array:
        """The graph of each row."""
        owner = np.repeat(np.arange(len(self.graphs)), self.sizes(Rows(rows.name)))
        return owner[self.selection(rows)]

    def within_graph(self, rows: Rows) -> Array:
        """Each row's number in its own graph."""
        owner = self.owner(rows)
        return np.asarray(np.arange(len(owner)) - np.take(self.starts(rows), owner))

    def selection(self, rows: Rows) -> Array | slice:
        """Picks the rows of one type from those of the whole set."""
        if rows.type is None:
            return slice(None)
        # The seed nodes of a sampled subgraph are picked as if they were a type of node, unless the
        # graph has a real type of that name.
        if rows.type == SEED_TYPE and SEED_TYPE not in self.types:
            return np.asarray(self.array(NODES, IS_SEED) == 1)
        return np.asarray(self.array(Rows(rows.name), TYPE) == self.types[rows.type])

    def array(self, rows: Rows, name: str) -> Array:
        """These rows of the array that each graph has under this name, end to end."""
        return join_array(self.graphs, rows.name, name)[self.selection(rows)]

    def ends(self, rows: Rows = EDGES) -> Array:
        """``[2, K]``: the nodes of each edge or query, each numbered among those of its type."""
        lists: list[Any] = [g.edge_index if rows.name == "edge" else g.queries for g in self.graphs]
        ends: Array = lists[0]
        if len(lists) > 1:
            first_nodes = self.starts(NODES)[:-1]
            counts = [each.shape[1] for each in lists]
            ends = np.concatenate(lists, axis=1) + np.repeat(first_nodes, counts)
        if not self.types:
            return ends
        return np.asarray(self._numbers_within_types()[ends[:, self.selection(rows)]])

    def _numbers_within_types(self) -> Array:
        """Each node's number among the nodes of its own type."""
        node_types = self.array(NODES, TYPE)
        numbers = np.empty(len(node_types), dtype=np.int64)
        for node_type in np.unique(node_types):
            has_type = node_types == node_type
            numbers[has_type] = np.arange(has_type.sum())
        return numbers
