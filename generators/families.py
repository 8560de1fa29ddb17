"""Graphs with no features: random ones from several families, and complete lists of small ones.

The *atlas* is Read and Wilson's list, with one graph for each isomorphism class on up to 7 nodes.
"""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import combinations, compress, product

import numpy as np

from gnncheck.reference.graphs.graph import Array, Graph

Family = Callable[[int, np.random.Generator], Array]
"""Gives an ``[n, n]`` boolean matrix with each undirected edge on at least one side."""

#: The atlas's graphs on 5 nodes. Each number has a bit for each pair of nodes, set for an edge.
#: They are written out because every check runs them, and networkx is slow to import.
_ATLAS_OF_FIVE = (
    *(0, 512, 17, 514, 19, 672, 648, 529, 688, 149, 840, 680, 153, 531, 151, 968, 155),
    *(696, 481, 665, 621, 497, 993, 969, 669, 126, 1016, 1004, 761, 382, 1005, 989, 1021, 1023),
)


def _sparse(n: int, rng: np.random.Generator) -> Array:
    return rng.random((n, n)) < rng.uniform(0.3, 2) / max(n, 1)


def _dense(n: int, rng: np.random.Generator) -> Array:
    return rng.random((n, n)) < rng.uniform(0.1, 0.6)


def tree(n: int, rng: np.random.Generator) -> Array:
    """Each node but the first hangs from an earlier one."""
    nodes = np.arange(n)
    parent = (rng.random(n) * nodes).astype(int)  # [n]
    linked: Array = nodes == parent[:, None]
    return linked


def _ring_lattice(n: int, rng: np.random.Generator) -> Array:
    """Each node is linked to the next one or two, round a ring."""
    nodes = np.arange(n)
    steps_ahead = (nodes - nodes[:, None]) % max(n, 1)  # [n, n]
    linked: Array = steps_ahead <= rng.integers(1, 3)
    return linked


def _bipartite(n: int, rng: np.random.Generator) -> Array:
    is_left = rng.random(n) < 0.5
    left_to_right = is_left[:, None] & ~is_left  # [n, n]
    linked: Array = left_to_right & (rng.random((n, n)) < 0.6)
    return linked


def _hub(n: int, rng: np.random.Generator) -> Array:
    """A sparse graph whose first node is linked to all the others."""
    linked = _sparse(n, rng)
    linked[:1] = True
    return linked


def _islands(n: int, rng: np.random.Generator) -> Array:
    """Up to three dense parts, with no edge between them."""
    island = rng.integers(0, 3, n)
    within: Array = (island[:, None] == island) & _dense(n, rng)
    return within


FAMILIES: tuple[Family, ...] = (_sparse, _dense, tree, _ring_lattice, _bipartite, _hub, _islands)


def random_graph(num_nodes: int, rng: np.random.Generator, family: Family | None = None) -> Graph:
    """A simple undirected graph, randomly numbered, from ``family`` or any of ``FAMILIES``."""
    if family is None:
        family = FAMILIES[rng.integers(len(FAMILIES))]
    linked = family(num_nodes, rng)
    linked = linked | linked.T
    order = rng.permutation(num_nodes)
    linked = linked[order][:, order]
    np.fill_diagonal(linked, False)
    return Graph.from_adjacency(linked)


def large_graph(
    num_nodes: int, hub_degree: int, rng: np.random.Generator, reach: int = 1, matchings: int = 3
) -> Graph:
    """A sparse, connected graph with one hub, made without a matrix of all pairs.

    Each node is joined to ``reach`` others on either side in a ring, and to up to one more in each
    of ``matchings``.
    """
    ring = rng.permutation(num_nodes)
    edge_lists = []  # Each is [2, E].
    for step in range(1, reach + 1):
        edge_lists.append(np.stack([ring, np.roll(ring, step)]))
    third = num_nodes // 3
    for _ in range(matchings):
        matched = rng.permutation(num_nodes)[: 2 * third]
        edge_lists.append(matched.reshape(2, third))
    hub, leaves = ring[0], ring[1 : hub_degree + 1]
    edge_lists.append(np.stack([np.full_like(leaves, hub), leaves]))

    # Writing each edge as one number lets np.unique drop the repeats.
    low, high = np.sort(np.hstack(edge_lists), axis=0)
    keys = (low * num_nodes + high)[low != high]
    keys = rng.permutation(np.unique(keys))
    low, high = np.divmod(keys, num_nodes)
    return Graph.from_edges(num_nodes, np.stack([low, high], axis=1))


def labelled_graphs(num_nodes: int) -> Iterator[Graph]:
    """Every simple graph on these nodes in every numbering, fewest edges first."""
    pairs = list(combinations(range(num_nodes), 2))
    for count in range(len(pairs) + 1):
        for edges in combinations(pairs, count):
            yield Graph.from_edges(num_nodes, edges)


def small_graphs(max_nodes: int) -> Iterator[Graph]:
    """Every graph of up to 4 nodes in every numbering, then the atlas up to ``max_nodes``."""
    for n in range(1, max_nodes + 1):
        yield from labelled_graphs(n) if n <= 4 else atlas(n)


def small_directed_graphs() -> Iterator[Graph]:
    """Every directed graph of up to 3 nodes, with self-loops too on up to 2."""
    for n in (1, 2, 3):
        arcs = [(u, v) for u, v in product(range(n), repeat=2) if u != v or n <= 2]
        subsets = product((0, 1), repeat=len(arcs))
        for present in sorted(subsets, key=sum):
            yield Graph.from_edges(n, compress(arcs, present), directed=True)


def small_labelled_graphs() -> Iterator[Graph]:
    """The atlas up to 4 nodes, with every way to label its nodes 0 and 1."""
    for n in range(1, 5):
        for graph, labels in product(atlas(n), product((0, 1), repeat=n)):
            yield graph.with_node(label=labels)


@cache
def atlas(num_nodes: int) -> tuple[Graph, ...]:
    """One graph for each isomorphism class on up to 7 nodes, fewest edges first."""
    if num_nodes == 5:
        return tuple(_five_node_graph(bits) for bits in _ATLAS_OF_FIVE)
    return tuple(graph for graph in _whole_atlas() if graph.num_nodes == num_nodes)


def _five_node_graph(bits: int) -> Graph:
    pairs = combinations(range(5), 2)
    edges = [pair for place, pair in enumerate(pairs) if bits & (1 << place)]
    return Graph.from_edges(5, edges)


@cache
def _whole_atlas() -> list[Graph]:
    import networkx as nx

    return [Graph.from_edges(len(graph), graph.edges) for graph in nx.graph_atlas_g()]
