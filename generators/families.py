"""Graph structures built from a seeded NumPy generator, and the small graphs in full."""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import combinations, compress, pairwise, permutations, product

import numpy as np

from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.graph import Array, Graph

Family = Callable[[int, np.random.Generator], Array]
"""Gives an ``[n, n]`` boolean matrix with each undirected edge on at least one side."""

#: A bit for each pair of nodes. Every check runs these graphs, and networkx is slow to import.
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
    parents: Array = nodes == (rng.random(n) * nodes).astype(int)[:, None]
    return parents


def _ring_lattice(n: int, rng: np.random.Generator) -> Array:
    nodes = np.arange(n)
    ahead: Array = (nodes - nodes[:, None]) % max(n, 1) <= rng.integers(1, 3)
    return ahead


def _bipartite(n: int, rng: np.random.Generator) -> Array:
    left = rng.random(n) < 0.5
    across: Array = (left[:, None] & ~left) & (rng.random((n, n)) < 0.6)
    return across


def _hub(n: int, rng: np.random.Generator) -> Array:
    linked = _sparse(n, rng)
    linked[:1] = True
    return linked


def _islands(n: int, rng: np.random.Generator) -> Array:
    island = rng.integers(0, 3, n)
    within: Array = (island[:, None] == island) & _dense(n, rng)
    return within


FAMILIES: tuple[Family, ...] = (_sparse, _dense, tree, _ring_lattice, _bipartite, _hub, _islands)


def random_graph(num_nodes: int, rng: np.random.Generator, family: Family | None = None) -> Graph:
    """A simple undirected graph, randomly numbered, from ``family`` or any of ``FAMILIES``."""
    linked = (family or FAMILIES[rng.integers(len(FAMILIES))])(num_nodes, rng)
    order = rng.permutation(num_nodes)
    linked = (linked | linked.T)[order][:, order]
    np.fill_diagonal(linked, False)
    return Graph.from_adjacency(linked)


def large_graph(
    num_nodes: int, hub_degree: int, rng: np.random.Generator, reach: int = 1, matchings: int = 3
) -> Graph:
    """A sparse, connected graph with one hub, made without a matrix of all pairs.

    Each node is joined to ``reach`` others on either side in a ring, and to up to one more in each
    of ``matchings``.
    """
    nodes, third = rng.permutation(num_nodes), num_nodes // 3
    pairs = [np.stack([nodes, np.roll(nodes, step + 1)]) for step in range(reach)]
    pairs += [rng.permutation(num_nodes)[: 2 * third].reshape(2, third) for _ in range(matchings)]
    leaves = nodes[1 : hub_degree + 1]
    pairs.append(np.stack([np.full_like(leaves, nodes[0]), leaves]))
    low, high = np.sort(np.hstack(pairs), axis=0)
    keys = rng.permutation(np.unique((low * num_nodes + high)[low != high]))
    return Graph.from_edges(num_nodes, np.stack(np.divmod(keys, num_nodes), axis=1))


def paths(*sizes: int) -> Graph:
    """Disjoint paths with these numbers of nodes, each numbered from one end to the other."""
    return Graph.join([Graph.from_edges(n, pairwise(range(n))) for n in sizes])


def cycles(*lengths: int) -> Graph:
    """Disjoint cycles."""
    if min(lengths, default=3) < 3:
        raise InputError(f"a cycle has at least 3 nodes, got {min(lengths)}")
    return Graph.join([Graph.from_edges(n, pairwise([*range(n), 0])) for n in lengths])


def star(num_nodes: int) -> Graph:
    """Node 0, joined to each of the others."""
    return Graph.from_edges(num_nodes, [(0, leaf) for leaf in range(1, num_nodes)])


def complete(num_nodes: int) -> Graph:
    return Graph.from_adjacency(1 - np.eye(num_nodes))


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
        arcs = list(product(range(n), repeat=2) if n <= 2 else permutations(range(n), 2))
        for present in sorted(product((0, 1), repeat=len(arcs)), key=sum):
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
        pairs = list(combinations(range(5), 2))
        present = ([mask >> bit & 1 for bit in range(len(pairs))] for mask in _ATLAS_OF_FIVE)
        return tuple(Graph.from_edges(5, compress(pairs, bits)) for bits in present)
    return tuple(graph for graph in _whole_atlas() if graph.num_nodes == num_nodes)


@cache
def _whole_atlas() -> list[Graph]:
    import networkx as nx

    return [Graph.from_edges(len(graph), graph.edges) for graph in nx.graph_atlas_g()]
