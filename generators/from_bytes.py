"""Turns bytes that Hypothesis drew into a graph, so that smaller bytes mean a simpler graph.

A Hypothesis draw costs as much as building a whole small graph, so the bulk of a graph comes from
a seed. But a seed does not shrink. Further bytes, the *edits*, therefore change what the seed gave.
Nearly every value leaves it alone, while the smallest values, which the shrinker tries first,
delete a node, delete an edge or round a feature. The shrinker thus simplifies the graph.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, pairwise
from typing import TypeVar

import numpy as np

from gnncheck.generators import families
from gnncheck.generators.features import rounded
from gnncheck.reference.graphs.graph import Array, Graph

T = TypeVar("T")
#: Edges, or feature entries, that shrink independently. Further ones share their bytes.
EDITS = 28
#: Each edge has a second byte, so two that share one can still be deleted apart.
_SECOND_EDITS = 11


@dataclass(frozen=True)
class GraphKind:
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
        most_nodes = self.sizes[-1]
        edge_bytes = min(most_nodes**2, EDITS + _SECOND_EDITS)
        return 2 + most_nodes + edge_bytes

    def build(self, code: bytes, rng: np.random.Generator) -> tuple[Graph, Array]:
        """A graph of this kind, and the number that each node had before any was deleted.

        The shrinker lowers the bytes of ``code`` in this order:

        - One that makes the graph complete when 0. By way of it, a long cycle becomes a triangle.
        - One for the size.
        - One for each node, which deletes it when 0, and links it to all others when 1.
        - Two for each edge, either of which deletes it when 0.
        """
        is_complete = code[0] == 0
        n = pick(self.sizes, code[1])
        nodes_end = 2 + self.sizes[-1]
        # Last nodes first: the survivors then have low numbers, and edges with bytes of their own.
        node_edits = code[nodes_end - n : nodes_end][::-1]
        edge_edits = code[nodes_end:]

        linked = np.ones((n, n), bool) if is_complete else self._random_links(n, rng)  # [n, n]
        linked = self._with_hubs_and_sides(linked, node_edits)
        linked = self._without_deleted_edges(linked, edge_edits[:EDITS])
        linked = self._without_deleted_edges(linked, edge_edits[EDITS:])
        if not self.self_loops:
            np.fill_diagonal(linked, False)

        kept = np.arange(n)
        if 0 in node_edits:
            kept = _surviving_nodes(_as_numbers(node_edits), self.sizes[0])
            linked = linked[kept][:, kept]
        if self.tree:
            linked = _spanning_tree(linked, self.directed)
        elif self.connected:
            linked = linked | _spanning_tree(linked, self.directed)
        return Graph.from_adjacency(linked, directed=self.directed), kept

    def _with_hubs_and_sides(self, linked: Array, node_edits: bytes) -> Array:
        edits = _as_numbers(node_edits)
        # In a bipartite graph a byte's parity is the side, so each side needs its own hub value.
        if 1 in node_edits or (self.bipartite and 2 in node_edits):
            is_hub = edits == 1
            if self.bipartite:
                is_hub |= edits == 2
            linked = linked | is_hub | is_hub[:, None]
        if self.bipartite:
            side = edits % 2
            linked = linked & (side != side[:, None])
        return linked

    def _without_deleted_edges(self, linked: Array, edits: bytes) -> Array:
        if 0 not in edits:
            return linked
        slots = _all_edge_slots(len(linked), self.directed, self.self_loops)  # [n, n]
        byte_of_edge = _as_numbers(edits)[slots % len(edits)]
        return np.asarray(linked & (byte_of_edge != 0))

    def _random_links(self, n: int, rng: np.random.Generator) -> Array:
        """``[n, n]``: the graph that the seed gives, before any edit."""
        choice = int(rng.random() * (len(families.FAMILIES) + 3))
        if self.tree and choice % 2:
            linked = families.tree(n, rng)
        elif choice < len(families.FAMILIES):
            linked = families.FAMILIES[choice](n, rng)
        else:  # Any density from empty to complete, once both directions are merged.
            linked = rng.random((n, n)) < 1 - rng.random() ** 0.5
        order = rng.random(n).argsort()
        linked = linked.take(order, axis=0).take(order, axis=1)
        if self.directed:
            has_reverse = rng.random((n, n)) < rng.random()
            linked = linked | (linked.T & has_reverse)
        else:
            linked = linked | linked.T
        if self.self_loops:
            has_loop = rng.random(n) < rng.random()
            np.fill_diagonal(linked, has_loop)
        return linked


def pick(choices: Sequence[T], byte: int) -> T:
    """Each choice about equally often, earlier ones for smaller bytes."""
    return choices[min(byte * len(choices) // 255, len(choices) - 1)]


def _as_numbers(edits: bytes) -> Array:
    return np.frombuffer(edits, np.uint8)


def _surviving_nodes(edits: Array, min_nodes: int) -> Array:
    """The nodes whose byte is not 0, and as many of the others as ``min_nodes`` needs."""
    kept = edits != 0
    shortfall = max(min_nodes - int(kept.sum()), 0)
    spared = np.flatnonzero(~kept)[:shortfall]
    kept[spared] = True
    return np.flatnonzero(kept)


@lru_cache(maxsize=64)
def _all_edge_slots(n: int, directed: bool, self_loops: bool) -> Array:
    return edge_slots(np.indices((n, n)), directed, self_loops)


def edge_slots(edges: Array, directed: bool, self_loops: bool) -> Array:
    """Numbers the possible edges, those among the first nodes first, the same way for every n."""
    source, target = edges
    low, high = np.minimum(source, target), np.maximum(source, target)
    pairs_below_high = high * (high - 1) // 2
    if self_loops:
        pairs_below_high = pairs_below_high + high
    slots: Array = pairs_below_high + low
    if directed:  # Each pair has two slots, one for each direction.
        slots = 2 * slots + (source > target)
    return slots


def _spanning_tree(linked: Array, directed: bool) -> Array:
    """A spanning forest of ``linked``, with its trees joined. That keeps a graph bipartite."""
    n = len(linked)
    parent = list(range(n))  # Union-find: the nodes of one tree lead to the same root.

    def root_of(node: int) -> int:
        while parent[node] != node:
            node = parent[node]
        return node

    sources, targets = linked.nonzero()
    own_edges = zip(sources.tolist(), targets.tolist(), strict=True)
    path_edges = pairwise(range(n))  # These join whatever the graph's own edges leave apart.
    tree = np.zeros((n, n), bool)
    missing = n - 1
    for source, target in chain(own_edges, path_edges):
        if not missing:
            break
        low, high = sorted([root_of(source), root_of(target)])
        if low != high:
            parent[high] = low
            parent[source] = parent[target] = low  # A short cut for later searches.
            tree[source, target] = True
            missing -= 1
    return tree if directed else tree | tree.T


def regular_degrees(n: int, *, connected: bool, bipartite: bool) -> range:
    """The degrees that a regular graph of this kind can have on ``n`` nodes."""
    highest = max(n - 1, 0)
    least = min(highest, 2) if connected else 0
    is_odd = n % 2 == 1
    if bipartite:  # If it has any edge, its two sides are of one size.
        highest = 0 if is_odd else n // 2
        return range(least, highest + 1)
    step = 2 if is_odd else 1  # The sum of all degrees is even.
    return range(least, highest + 1, step)


def regular_graph(
    n: int, degree: int, rng: np.random.Generator, *, connected: bool, bipartite: bool
) -> Graph:
    """A circulant graph, mixed by exchanging the ends of edges, which keeps every degree."""
    half = n // 2
    if bipartite:
        edges = [(u, half + (u + step) % half) for step in range(degree) for u in range(half)]
    else:
        edges = [(u, (u + step) % n) for step in range(1, degree // 2 + 1) for u in range(n)]
        if degree % 2:  # Each node is also linked to the one opposite.
            edges += [(u, u + half) for u in range(half)]
    # The first n edges are a cycle through all nodes. While they stay, the graph is connected.
    _exchange_ends(edges, n, rng, fixed=n if connected else 0, bipartite=bipartite)
    new_number = rng.permutation(n)
    return Graph.from_edges(n, new_number[np.array(edges, np.int64).reshape(-1, 2)])


def _exchange_ends(
    edges: list[tuple[int, int]], n: int, rng: np.random.Generator, fixed: int, bipartite: bool
) -> None:
    """Turn random pairs of edges a-b, c-d into a-d, c-b, in place. The first ``fixed`` stay."""
    if len(edges) <= fixed:
        return
    present = {*edges, *((v, u) for u, v in edges)}
    attempts = min(len(edges), 2 * n)
    # Half of a drawn number picks an edge, and its parity says whether to turn that edge round.
    picks = rng.integers(2 * fixed, 2 * len(edges), (attempts, 2))
    for first_pick, second_pick in picks.tolist():
        first, second = first_pick // 2, second_pick // 2
        a, b = edges[first]
        c, d = edges[second]
        if second_pick % 2 and not bipartite:
            c, d = d, c
        makes_loop = a == d or c == b
        makes_repeat = (a, d) in present or (c, b) in present
        if makes_loop or makes_repeat:
            continue
        present -= {(a, b), (b, a), (c, d), (d, c)}
        present |= {(a, d), (d, a), (c, b), (b, c)}
        edges[first] = (a, d)
        edges[second] = (c, b)


def feature_rows(count: int, width: int, rng: np.random.Generator, edits: bytes) -> Array:
    """``[count, width]`` floats. An entry's byte makes it 0, 1, -1 or whole when it is 0 to 3."""
    style = rng.random()
    values = rng.standard_normal((count, width))
    if style < 0.2:  # Ties, which sorting and maxima must cope with.
        values = rounded(values)
    elif style < 0.3:
        values *= 100
    if min(edits, default=4) < 4:
        byte_of_entry = np.resize(_as_numbers(edits), values.shape)
        # Clipping gives every byte from 4 up the last choice, which changes nothing.
        values = np.choose(byte_of_entry, [0.0, 1.0, -1.0, rounded(values), values], mode="clip")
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
