"""Counting the copies of a pattern that hold each node or each edge, exactly.

Orbit counts on up to 4 nodes follow from counts of walks. Otherwise partial copies grow by one node
at a time, many at once, in pieces of bounded size. Directions, self-loops and repeated edges of the
graph are ignored.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.convert import as_graph, edges_of
from gnncheck.reference.graphs.graph import Array, Graph
from gnncheck.reference.isomorphism.patterns import Pattern, as_pattern
from gnncheck.reference.isomorphism.walks import walk_counts

#: Candidates tried at once. This many fit in the processor's cache.
_PIECE = 2**15
#: The most entries in a table of which nodes are adjacent. Past it, edges are searched for.
_MOST_TABLE = 2**25
#: Patterns of up to so many nodes are counted through walks. These are all of them, in graph6.
_MOST_BY_WALKS = 4
_CONNECTED_GRAPHS = ("A_", "BW", "Bw", "CF", "CU", "CV", "C]", "C^", "C~")
#: A node's walks meet a copy in up to 3! orders.
_DENOMINATOR = 6


def orbit_counts(graph: Any, patterns: Any, *, induced: bool = False) -> Array:
    """``[n, orbits]``: for each pattern and each of its orbits, the copies with v in that orbit.

    Args:
        graph: a Graph, a networkx graph or a PyG ``Data``.
        patterns: one pattern or a list, each a graph or a name such as ``"cycle5"``. A pattern's
            orbits come in the order of their lowest nodes.
        induced: count only copies with no further edge among their nodes.
    """
    wanted, edges = as_patterns(patterns), edges_of(graph)
    small = tuple(pattern for pattern in wanted if len(pattern.steps) <= _MOST_BY_WALKS)
    if not small:
        return _by_search(_Host(*edges), wanted, induced).T
    weights, orbit_nodes = _weights(small, induced)
    counts: Array = weights.dot(walk_counts(*edges, orbit_nodes)) // _DENOMINATOR
    if len(small) < len(wanted):
        host = _Host(*edges)
        ends = np.cumsum([len(pattern.orbits) for pattern in small])
        known = dict(zip(small, np.split(counts, ends[:-1]), strict=True))
        rows = [known[p] if p in known else _by_search(host, [p], induced) for p in wanted]
        counts = np.concatenate(rows)
    return counts.T


def _by_search(host: "_Host", patterns: Sequence[Pattern], induced: bool) -> Array:
    rows = []
    for pattern in patterns:
        counts = np.zeros((len(pattern.orbits), host.n), np.int64)
        for copies in host.copies(pattern, induced):
            for step, nodes in zip(pattern.steps, copies, strict=True):
                np.add.at(counts[step.orbit], nodes, 1)
        rows.append(counts)
    return np.concatenate(rows)


@lru_cache(maxsize=256)
def _weights(patterns: tuple[Pattern, ...], induced: bool) -> tuple[Array, int]:
    """Each orbit's count, times ``_DENOMINATOR``, as a sum of walk counts; and the largest's nodes.

    Walk counts and orbit counts are both linear in the 15 induced counts. So weights that are right
    on the connected graphs of up to 4 nodes are right on every graph.
    """
    edges = edges_of(Graph.join([Graph.from_graph6(text) for text in _CONNECTED_GRAPHS]))
    orbits = _DENOMINATOR * _by_search(_Host(*edges), patterns, induced)
    weights = np.linalg.lstsq(walk_counts(*edges).T, orbits.T, rcond=None)[0]
    return np.asarray(weights.T.round(), np.int64, order="C"), max(len(p.steps) for p in patterns)


def edge_counts(graph: Any, pattern: Any, *, induced: bool = False) -> Array:
    """``[E]``: for each entry of the graph's ``edge_index``, the copies that use that edge."""
    graph, wanted = as_graph(graph), as_pattern(pattern)
    host = _Host(*edges_of(graph))
    counts = np.zeros(len(host.keys), np.int64)
    for copies in host.copies(wanted, induced):
        for step, nodes in zip(wanted.steps, copies, strict=True):
            for earlier in step.linked:
                np.add.at(counts, host.place(copies[earlier], nodes), 1)
    source, target = graph.edge_index
    both_ways = counts[host.place(source, target)] + counts[host.place(target, source)]
    return np.where(source != target, both_ways, 0)


def as_patterns(patterns: Any) -> list[Pattern]:
    """One pattern or several, as a list."""
    given = patterns if isinstance(patterns, list | tuple) else [patterns]
    if not given:
        raise InputError("give at least one pattern")
    return [as_pattern(pattern) for pattern in given]


class _Host:
    """The graph that is searched, as sorted neighbour lists."""

    def __init__(self, n: int, sources: Array, targets: Array) -> None:
        self.n = n
        source, target = sources[sources != targets], targets[sources != targets]
        # The last key stands for no edge. It keeps every search inside the array.
        keys = np.sort(np.concatenate([source * n + target, target * n + source, [n * n]]))
        self.keys: Array = keys[np.append(True, keys[1:] != keys[:-1])]
        self._neighbours = self.keys[:-1] % max(n, 1)
        self._starts = self.keys.searchsorted(np.arange(n + 1) * n)
        self._table = None
        if n * n <= _MOST_TABLE:
            self._table = np.zeros(n * n, bool)
            self._table[self.keys[:-1]] = True

    def place(self, u: Array, v: Array) -> Array:
        """Where the edge from u to v is among the keys, or would be."""
        return np.asarray(self.keys.searchsorted(u * self.n + v))

    def _adjacent(self, u: Array, v: Array) -> Array:
        keys = u * self.n + v
        if self._table is not None:
            return np.asarray(self._table[keys])
        return np.asarray(self.keys[self.keys.searchsorted(keys)] == keys)

    def copies(self, pattern: Pattern, induced: bool) -> Iterator[Array]:
        """Every copy once, in pieces of shape ``[pattern's nodes, copies]``."""
        return self._completed(np.arange(self.n)[None], pattern, induced)

    def _completed(self, partial: Array, pattern: Pattern, induced: bool) -> Iterator[Array]:
        """Grow partial copies, ``[nodes so far, copies]``, by one node at a time."""
        if len(partial) == len(pattern.steps):
            yield partial
            return
        step = pattern.steps[len(partial)]
        # The candidates for the next node are the neighbours of one earlier node, the anchor.
        *others, anchor = step.linked
        first = self._starts[partial[anchor]]
        last = self._starts[partial[anchor] + 1]
        if step.above:
            lowest_allowed = partial[list(step.above)].max(axis=0) + 1
            first = self.place(partial[anchor], lowest_allowed)
        sizes = last - first
        ends = sizes.cumsum()
        offsets = last - ends  # From a candidate's number to its place among the neighbours.
        low = 0
        while low < len(ends):  # Copies `low` to `high` have about one piece of candidates.
            before = ends[low] - sizes[low]
            high = max(int(ends.searchsorted(before + _PIECE, "right")), low + 1)
            rows = np.arange(low, high).repeat(sizes[low:high])
            nodes = self._neighbours[np.arange(before, ends[high - 1]) + offsets[rows]]
            for earlier in (*others, *step.unlinked):
                known = partial[earlier][rows]
                if earlier in others:
                    keep = self._adjacent(known, nodes)
                else:
                    keep = known != nodes
                    if induced:
                        keep &= ~self._adjacent(known, nodes)
                rows, nodes = rows[keep], nodes[keep]
            if len(rows):
                grown = np.concatenate([partial.take(rows, axis=1), nodes[None]])
                yield from self._completed(grown, pattern, induced)
            low = high
