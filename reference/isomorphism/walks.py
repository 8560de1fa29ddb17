"""Fifteen counts of walks at each node, which fix its count in every orbit on up to 4 nodes.

They need no list of the paths and stars, of which a graph with hubs has too many. Directions,
self-loops and repeated edges are ignored. Below, A is the adjacency matrix, d holds the degrees,
and T = A² ∘ A holds the triangles on each edge.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.arrays import Array, ranges, run_starts, runs
from gnncheck.reference.graphs.palette import first_equal_rows

#: Up to this many nodes, a few products of dense matrices are the fastest way.
_MOST_DENSE = 128
#: Wedges looked at together. This many fit in the processor's cache.
_PIECE = 2**14
#: The triangles of up to this many wedges are kept, and not found a second time.
_MOST_KEPT = 2**21
#: Past this degree, its cube does not fit in 64 bits.
_MOST_DEGREE = 2**21 - 1


class _Closed(NamedTuple):
    """For each node v, the counts that depend on cycles."""

    triangles: Array  # Σ T[v, u]
    degrees_in_triangles: Array  # Σ T[v, u] d[u]
    triangle_pairs: Array  # Σ T[v, u]²
    round_trips: Array  # A⁴[v, v]
    facing_triangles: Array  # Σ (T[a, b] - 1) over the triangles {v, a, b}
    cliques: Array  # Six times the cliques of four that hold v


def walk_counts(num_nodes: int, sources: Array, targets: Array, orbit_nodes: int = 4) -> Array:
    """``[15, n]`` whole numbers. Those that orbits on ``orbit_nodes`` do not need may be 0."""
    if num_nodes <= _MOST_DENSE:
        return _by_matrices(num_nodes, sources, targets)
    graph = _RankedGraph(num_nodes, sources, targets)
    closed = graph.closed_counts(orbit_nodes)
    return _all_counts(graph.degrees, graph.neighbour_sum, closed)[:, graph.rank]


def _all_counts(degrees: Array, neighbour_sum: Callable[[Array], Array], closed: _Closed) -> Array:
    squares, two_steps = degrees * degrees, neighbour_sum(degrees)
    stars = degrees, squares, squares * degrees, neighbour_sum(squares)
    paths = two_steps, two_steps * degrees, neighbour_sum(two_steps)
    paws = closed.triangles * degrees, neighbour_sum(closed.triangles)
    return np.array([*stars, *paths, *paws, *closed])


def _by_matrices(num_nodes: int, sources: Array, targets: Array) -> Array:
    # No sum here reaches 2²⁴, so float32 holds each exactly.
    linked = np.zeros((num_nodes, num_nodes), np.float32)
    linked[sources, targets] = linked[targets, sources] = 1
    linked.flat[:: num_nodes + 1] = 0
    common = linked.dot(linked)
    degrees, triangles = common.diagonal(), common * linked
    ones = np.ones(num_nodes, np.float32)  # A product with these is the fastest sum of each row.
    at_node, pairs = triangles.dot(ones), (triangles * triangles).dot(ones)
    facing = cliques = np.zeros(num_nodes, np.float32)
    if np.count_nonzero(pairs != at_node):  # Some edge lies in two triangles, as few do.
        a, b = np.divmod(np.flatnonzero(triangles > 1), num_nodes)
        a, b = a[a < b], b[a < b]
        tips = linked[a] * linked[b]
        facing = (triangles[a, b] - 1).dot(tips)
        cliques = 2 * (tips.T.dot(tips) * linked).dot(ones)
    round_trips = (common * common).dot(ones)
    closed = _Closed(at_node, triangles.dot(degrees), pairs, round_trips, facing, cliques)
    return _all_counts(degrees, linked.dot, closed).astype(np.int64)


class _RankedGraph:
    """A graph renumbered by rising degree, so that a search from the low end of an edge is short.

    Attributes:
        rank: the new number of each old node.
        sources, targets: each edge in both directions, sorted.
        low, high: each edge once, sorted. An edge is named by its position here.
    """

    def __init__(self, num_nodes: int, sources: Array, targets: Array) -> None:
        self.n = n = num_nodes
        self.rank = np.empty(n, np.int64)
        # The nodes are renumbered by rising degree.
        by_degree = np.bincount(np.append(sources, targets), minlength=n).argsort()
        self.rank[by_degree] = np.arange(n)
        proper = sources != targets
        u, v = self.rank[sources[proper]], self.rank[targets[proper]]
        keys = np.sort(np.minimum(u, v) * n + np.maximum(u, v))
        is_new = keys[1:] != keys[:-1]
        self.keys = np.append(keys[:1], keys[1:][is_new])  # One number for each undirected edge.
        self.low, self.high = np.divmod(self.keys, n)
        self.degrees = np.bincount(np.append(self.low, self.high), minlength=n)
        if self.degrees.max() > _MOST_DEGREE:
            raise InputError(f"orbits are counted up to a degree of {_MOST_DEGREE:,}")
        self.edge_starts = run_starts(np.bincount(self.low, minlength=n))

    def neighbour_sum(self, values: Array) -> Array:
        return self._at_ends(values[self.high], values[self.low])

    def _at_ends(self, for_low: Array, for_high: Array) -> Array:
        """Each node's sum of what its edges give it."""
        sums = np.zeros(self.n, np.int64)
        np.add.at(sums, self.low, for_low)
        np.add.at(sums, self.high, for_high)
        return sums

    def closed_counts(self, orbit_nodes: int) -> _Closed:
        # For each edge, how many later ones share its low end. Each such pair may close a triangle.
        later = self.edge_starts[self.low + 1] - np.arange(1, len(self.low) + 1)
        # The triangles are read twice. If they might not fit in memory, they are found twice.
        kept = list(self._triangles(later)) if later.sum() <= _MOST_KEPT else []
        on_edge = np.zeros(len(self.low), np.int64)  # How many triangles each edge is in.
        for edges in kept or self._triangles(later):
            np.add.at(on_edge, np.concatenate(edges), 1)
        triangles = self._at_ends(on_edge, on_edge)
        if orbit_nodes < 4:
            return _Closed(triangles, *np.zeros((5, self.n), np.int64))
        facing, cliques = self._at_triangles(kept or self._triangles(later), on_edge)
        degrees, squares = self.degrees, on_edge * on_edge
        out_and_back = degrees * (degrees - 1) + self.neighbour_sum(degrees)
        return _Closed(
            triangles=triangles,
            degrees_in_triangles=self._at_ends(
                on_edge * degrees[self.high], on_edge * degrees[self.low]
            ),
            triangle_pairs=self._at_ends(squares, squares),
            round_trips=out_and_back + self._ways_round_squares(),
            facing_triangles=facing,
            cliques=cliques,
        )

    def _triangles(self, later: Array) -> Iterator[tuple[Array, Array, Array]]:
        """The edges ab, ac and bc of each triangle a < b < c. A piece has all those of its a.

        ``later`` is how many of a's edges come after each edge ab.
        """
        for edges in _whole_nodes(later, self.edge_starts):
            ab = np.arange(edges.start, edges.stop)
            ab, ac = ab.repeat(later[edges]), ranges(ab + 1, later[edges])
            wanted = self.high[ab] * self.n + self.high[ac]
            bc = self.keys.searchsorted(wanted)
            [closed] = (self.keys.take(bc, mode="clip") == wanted).nonzero()
            yield ab[closed], ac[closed], bc[closed]

    def _at_triangles(
        self, pieces: Iterable[tuple[Array, Array, Array]], on_edge: Array
    ) -> tuple[Array, Array]:
        """``facing_triangles`` and ``cliques``."""
        facing, cliques = np.zeros((2, self.n), np.int64)
        for ab, ac, bc in pieces:
            if not len(ab):
                continue
            a, b, c = self.low[ab], self.high[ab], self.high[ac]
            for node, opposite in (a, bc), (b, ac), (c, ab):
                np.add.at(facing, node, on_edge[opposite] - 1)
            # A clique is seen from its lowest node, in three triangles. Its others lie in two.
            fourth_nodes = _common_partners(ab, ac, self.edge_starts[a])
            for node, share in (a, 2), (b, 3), (c, 3):
                np.add.at(cliques, node, share * fourth_nodes)
        return facing, cliques

    def _ways_round_squares(self) -> Array:
        """Twice the cycles of four at each node. Each is two paths down from its highest node."""
        n, downwards = self.n, np.sort(self.high * self.n + self.low)
        tops, middles = np.divmod(downwards, n)
        both_ways = np.sort(np.append(self.keys, downwards))
        neighbours, starts = both_ways % n, run_starts(self.degrees)[middles]
        below_top = both_ways.searchsorted(middles * n + tops) - starts
        ways = np.zeros(n, np.int64)
        for edges in _whole_nodes(below_top, run_starts(np.bincount(tops))):
            counts = below_top[edges]
            top, end = tops[edges].repeat(counts), neighbours[ranges(starts[edges], counts)]
            firsts = first_equal_rows(top * n + end)
            other_paths = np.bincount(firsts)[firsts] - 1
            np.add.at(ways, top, other_paths)
            np.add.at(ways, end, other_paths)
            np.add.at(ways, middles[edges].repeat(counts), 2 * other_paths)
        return ways


def _whole_nodes(work: Array, edge_starts: Array) -> list[slice]:
    """The edges in pieces of about ``_PIECE`` work, with no node's edges in two pieces."""
    done = run_starts(work)[edge_starts]
    pieces = runs(done[1:] - done[:-1], _PIECE)
    return [slice(edge_starts[nodes.start], edge_starts[nodes.stop]) for nodes in pieces]


def _common_partners(ab: Array, ac: Array, first_edges: Array) -> Array:
    """For each triangle, how many edges ad lie in a triangle with its ab and one with its ac."""
    # An edge's partners are bits, numbered from the first edge of a, and taken 64 at a time.
    bit_b, bit_c = ab - first_edges, ac - first_edges
    ab, ac = ab - first_edges[0], ac - first_edges[0]
    partners = np.zeros((bit_c.max() // 64 + 1, ac.max() + 1), np.uint64)
    for edge, bit in (ab, bit_c), (ac, bit_b):
        places = (bit >> 6) * partners.shape[1] + edge
        np.add.at(partners.ravel(), places, (1 << (bit & 63)).view(np.uint64))
    shared = partners.take(ab, axis=1) & partners.take(ac, axis=1)
    counts: Array = _set_bits(shared).sum(axis=0, dtype=np.int64)
    return counts


def _set_bits(words: Array) -> Array:
    """``np.bitwise_count``, which NumPy 1 lacks: sums over 2, 4 and 8 bits, then over the bytes."""
    words = words - (words >> 1 & 0x5555555555555555)
    words = (words & 0x3333333333333333) + (words >> 2 & 0x3333333333333333)
    words = (words + (words >> 4)) & 0x0F0F0F0F0F0F0F0F
    counts: Array = words * 0x0101010101010101 >> 56
    return counts
