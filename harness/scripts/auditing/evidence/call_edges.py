"""Looks pairs of nodes up among the edges that carried messages in one call of a model.

    z = model(x, edge_index)
    scores = (z[src] * z[dst]).sum(1)       # Is the pair (src[i], dst[i]) in `edge_index`?

Each ``Edges`` is one round of message passing, from ``sizes[0]`` nodes to ``sizes[1]`` nodes. A
model may have several types of node, which an audit tells apart only by their counts. Each pair or
edge is packed into one integer, its *id*, and a set is a sorted array of ids.
"""

from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from gnncheck.reference.graphs.graph import Array
from gnncheck.scripts.auditing.evidence.id_sets import NO_IDS, are_in, as_set, union
from gnncheck.scripts.auditing.evidence.pair_ids import (
    NodeCounts,
    ends_of,
    pair_ids,
    undirected_pair_ids,
)
from gnncheck.scripts.auditing.tracking.arrays import checksum
from gnncheck.scripts.auditing.tracking.history import CallSite, Edges

#: Training and scoring each have a graph, and each graph may be looked up in both directions.
_CACHED_GRAPHS = 4


class MessageEdges(NamedTuple):
    """The edges that carried messages in one call, with the ids that scored pairs would have."""

    ids: Array
    site: CallSite


class SortedEdgeCache:
    """Keeps sorted edges by their contents, so that the graph of every epoch is sorted once."""

    def __init__(self) -> None:
        self._checksums: WeakKeyDictionary[Edges, tuple[int, ...]] = WeakKeyDictionary()
        #: The least recently used comes first.
        self._sorted: dict[tuple[tuple[int, ...], ...], Array] = {}

    def ids_of(self, graphs: list[Edges]) -> Array:
        """The set of all the edges of these graphs."""
        for edges in graphs:
            if edges not in self._checksums:
                self._checksums[edges] = checksum(*edges.ends())
        distinct = {self._checksums[edges]: edges for edges in graphs}
        key = tuple(distinct)
        ids = self._sorted.pop(key, None)
        if ids is None:
            ids = union([pair_ids(*edges.ends()) for edges in distinct.values()])
        self._sorted[key] = ids
        if len(self._sorted) > _CACHED_GRAPHS:
            del self._sorted[next(iter(self._sorted))]
        return ids


class CallEdges:
    """The edges of one call that join the two types of node that are paired.

    Args:
        all_edges: every round of message passing in the call.
        node_counts: how many nodes there are of the type of the pairs' first ends, and of their
            second ends.

    Attributes:
        site: the line that passed messages between such nodes, or None if no line did.
    """

    def __init__(
        self, all_edges: Sequence[Edges], node_counts: NodeCounts, cache: SortedEdgeCache
    ) -> None:
        first_count, second_count = node_counts
        self._cache = cache
        self._is_bipartite = first_count != second_count
        self._forward = _edges_between(all_edges, first_count, second_count)
        self._backward = _edges_between(all_edges, second_count, first_count)
        both = [*self._forward, *self._backward]
        self.site = both[0].site if both else None

    def look_up(self, first: Array, second: Array) -> tuple[Array, Array]:
        """Whether each pair is an edge, and whether its reverse is. Self-loops do not count."""
        is_forward = are_in(pair_ids(first, second), self._ids(self._forward))
        is_backward = are_in(pair_ids(second, first), self._ids(self._backward))
        if self._is_bipartite:  # User 3 and item 3 are no loop.
            return is_forward, is_backward
        is_loop = first == second
        return is_forward & ~is_loop, is_backward & ~is_loop

    def are_edges(self, first: Array, second: Array) -> Array:
        """Whether each pair is an edge in either direction."""
        is_forward, is_backward = self.look_up(first, second)
        return is_forward | is_backward

    def count_by_chance(self, first: Array, second: Array) -> int:
        """How many pairs are edges once the second nodes are rotated among the pairs."""
        # Rotate by a third. A list often has its reverses in its second half, which a rotation by
        # half would line up.
        return int(self.are_edges(first, np.roll(second, len(second) // 3 + 1)).sum())

    def as_pairs(self) -> MessageEdges | None:
        """All the edges as pairs, whichever way they point, or None if no messages were passed."""
        if self.site is None:
            return None
        sources, targets = ends_of(self._ids(self._forward))
        if not self._is_bipartite:  # Then the backward edges are the very same edges.
            ids = undirected_pair_ids(sources, targets)[sources != targets]
            return MessageEdges(as_set(ids), self.site)
        # An edge from an item to a user stands for the pair (user, item).
        items, users = ends_of(self._ids(self._backward))
        return MessageEdges(union([pair_ids(sources, targets), pair_ids(users, items)]), self.site)

    def _ids(self, edges: list[Edges]) -> Array:
        return self._cache.ids_of(edges) if edges else NO_IDS


def _edges_between(all_edges: Sequence[Edges], source_count: int, target_count: int) -> list[Edges]:
    matching = [each for each in all_edges if each.sizes == (source_count, target_count)]
    if matching or source_count != target_count:
        return matching
    # A sampled block sends from more nodes than it reaches, and those reached come first. The
    # pairs are among the nodes that the last layer reached, so earlier, larger blocks are left out.
    return [each for each in all_edges if each.is_block and each.sizes[1] == target_count]
