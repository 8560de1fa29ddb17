"""Turns a few drawn bytes into a graph, so that smaller bytes mean a simpler graph.

A Hypothesis draw costs as much as building a whole small graph, so the bulk of a graph comes from
a seed. But a seed does not shrink. Byte strings therefore edit what the seed gave: nearly every
value leaves it alone, while the smallest values, which the shrinker tries first, delete a node,
delete an edge or round a feature. The shrinker thus does the work of a graph reducer.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, pairwise
from typing import TypeVar

import numpy as np

from gnncheck.generators import families
from gnncheck.reference.graphs.graph import Array, Graph

T = TypeVar("T")
#: Edges, or feature entries, that shrink independently. Further ones share their bytes.
EDITS = 28
#: Each edge has a second byte, so two that share one can still be deleted apart.
_SECOND_EDITS = 11


@dataclass(frozen=True)
class Shape:
    """The kind of graph that is wanted."""

    sizes: range
    directed: bool
    self_loops: bool
    connected: bool
    tree: bool
    bipartite: bool

    @property
    def code_length(self) -> int:
        """How many bytes :meth:`build` reads."""
        return 2 + self.sizes[-1] + min(self.sizes[-1] ** 2, EDITS + _SECOND_EDITS)

    def build(self, code: bytes, rng: np.random.Generator) -> tuple[Graph, Array]:
        """A graph of this kind, and the number that each node had before any was deleted.

        The shrinker lowers the bytes of ``code`` in this order:

        - One that makes the graph complete when 0. By way of it, a long cycle becomes a triangle.
        - One for the size.
        - One for each node, which deletes it when 0, and links it to all others when 1.
        - Two for each edge, either of which deletes it when 0.
        """
        n = pick(self.sizes, code[1])
        end = 2 + self.sizes[-1]
        # Last nodes first: the survivors then have low numbers, and edges with bytes of their own.
        node_edits, edge_edits = code[end - n : end][::-1], code[end:]
        edits = np.frombuffer(node_edits, np.uint8)
        linked = self._seeded(n, rng) if code[0] else np.ones((n, n), bool)
        # In a bipartite graph a byte's parity is the side, so each side needs its own hub value.
        if 1 in node_edits or (self.bipartite and 2 in node_edits):
            hubs = (edits == 1) | (self.bipartite & (edits == 2))
            linked |= hubs | hubs[:, None]
        if self.bipartite:
            linked &= ((edits ^ edits[:, None]) & 1).astype(bool)
        for edits_part in (edge_edits[:EDITS], edge_edits[EDITS:]):
            if 0 in edits_part:
                slots = _all_edge_slots(n, self.directed, self.self_loops) % len(edits_part)
                linked &= np.frombuffer(edits_part, np.uint8)[slots] != 0
        if not self.self_loops:
            linked.flat[:: n + 1] = False
        kept = np.arange(n)
        if 0 in node_edits:
            kept = _surviving_nodes(edits, self.sizes[0])
            linked = linked[kept][:, kept]
        if self.tree or self.connected:
            spanning = _spanning_tree(linked, self.directed)
            linked = spanning if self.tree else linked | spanning
        return Graph.from_adjacency(linked, directed=self.directed), kept

    def _seeded(self, n: int, rng: np.random.Generator) -> Array:
        choice = int(rng.random() * (len(families.FAMILIES) + 3))
        if self.tree and choice % 2:
            linked = families.tree(n, rng)
        elif choice < len(families.FAMILIES):
            linked = families.FAMILIES[choice](n, rng)
        else:  # Any density from empty to complete, once both directions are merged.
            linked = rng.random((n, n)) < 1 - rng.random() ** 0.5
        order = rng.random(n).argsort()
        linked = linked.take(order, 0).take(order, 1)
        if self.directed:
            linked = linked | (linked.T & (rng.random((n, n)) < rng.random()))
        else:
            linked = linked | linked.T
        if self.self_loops:
            linked.flat[:: n + 1] = rng.random(n) < rng.random()
        return linked


def pick(choices: Sequence[T], byte: int) -> T:
    """Each choice about equally often, earlier ones for smaller bytes."""
    return choices[min(byte * len(choices) // 255, len(choices) - 1)]


def _surviving_nodes(edits: Array, min_nodes: int) -> Array:
    """The nodes whose byte is not 0, and as many of the others as ``min_nodes`` needs."""
    kept = edits != 0
    kept[np.flatnonzero(~kept)[: max(min_nodes - int(kept.sum()), 0)]] = True
    return np.flatnonzero(kept)


@lru_cache(maxsize=64)
def _all_edge_slots(n: int, directed: bool, self_loops: bool) -> Array:
    return edge_slots(np.indices((n, n)), directed, self_loops)


def edge_slots(edges: Array, directed: bool, self_loops: bool) -> Array:
    """Numbers the possible edges, those among the first nodes first, the same way for every n."""
    source, target = edges
    low, high = np.minimum(source, target), np.maximum(source, target)
    slots: Array = high * (high + (1 if self_loops else -1)) // 2 + low
    return 2 * slots + (source > target) if directed else slots


def _spanning_tree(linked: Array, directed: bool) -> Array:
    """A spanning forest of ``linked``, with its trees joined. That keeps a graph bipartite."""
    n = len(linked)
    leader = list(range(n))
    tree = np.zeros((n, n), bool)
    missing = n - 1
    sources, targets = linked.nonzero()
    edges = zip(sources.tolist(), targets.tolist(), strict=True)
    for source, target in chain(edges, pairwise(range(n))):
        if not missing:
            break
        u, v = source, target
        while leader[u] != u:
            u = leader[u]
        while leader[v] != v:
            v = leader[v]
        if u != v:
            leader[max(u, v)] = leader[source] = leader[target] = min(u, v)
            tree[source, target] = True
            missing -= 1
    return tree if directed else tree | tree.T


def regular_degrees(n: int, *, connected: bool, bipartite: bool) -> range:
    """The degrees that a regular graph of this kind can have on ``n`` nodes."""
    least = min(max(n - 1, 0), 2) if connected else 0
    if bipartite:
        return range(least, 1 if n % 2 else n // 2 + 1)
    return range(least, max(n, 1), 1 + n % 2)


def regular_graph(
    n: int, degree: int, rng: np.random.Generator, *, connected: bool, bipartite: bool
) -> Graph:
    """A circulant graph, mixed by exchanging the ends of edges, which keeps every degree."""
    if bipartite:
        half = n // 2
        edges = [(u, half + (u + step) % half) for step in range(degree) for u in range(half)]
    else:
        edges = [(u, (u + step) % n) for step in range(1, degree // 2 + 1) for u in range(n)]
        edges += [(u, u + n // 2) for u in range(degree % 2 * n // 2)]
    present = {*edges, *((v, u) for u, v in edges)}
    # The first n edges are a cycle through all nodes.
    fixed = n if connected else 0
    if len(edges) > fixed:
        picks = rng.integers(2 * fixed, 2 * len(edges), (min(len(edges), 2 * n), 2))
        for first, second in picks.tolist():
            (a, b), (c, d) = edges[first // 2], edges[second // 2]
            if second % 2 and not bipartite:
                c, d = d, c
            if a != d and c != b and (a, d) not in present and (c, b) not in present:
                present -= {(a, b), (b, a), (c, d), (d, c)}
                present |= {(a, d), (d, a), (c, b), (b, c)}
                edges[first // 2], edges[second // 2] = (a, d), (c, b)
    return Graph.from_edges(n, rng.permutation(n)[np.array(edges, np.int64).reshape(-1, 2)])


def feature_rows(count: int, width: int, rng: np.random.Generator, edits: bytes) -> Array:
    """``[count, width]`` floats. An entry's byte makes it 0, 1, -1 or whole when it is 0 to 3."""
    style = rng.random()
    values = rng.standard_normal((count, width))
    if style < 0.2:  # Ties, which sorting and maxima must cope with.
        values = values.round() + 0.0
    elif style < 0.3:
        values *= 100
    if min(edits, default=4) < 4:
        codes = np.resize(np.frombuffer(edits, np.uint8), values.shape)
        values = np.choose(codes, [0.0, 1.0, -1.0, values.round() + 0.0, values], mode="clip")
    return values


def permutation(n: int, swaps: bytes) -> list[int]:
    """A Fisher-Yates shuffle led by ``swaps``. In place of the identity it exchanges 0 and 1."""
    order = list(range(n))
    for i in range(n - 1):
        j = i + swaps[i] % (n - i)
        order[i], order[j] = order[j], order[i]
    if n > 1 and order == sorted(order):
        order[:2] = 1, 0
    return order
