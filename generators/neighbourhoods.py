"""Graphs that test what an aggregator, such as a sum or a mean, can tell apart.

A node *hears* the multiset of its neighbours' features. The functions here build a graph in which
a node hears a chosen multiset, or change a graph so that what a node hears changes in a known way:
each neighbour twice as often, say, which a sum notices and a mean does not.

A node's features travel with its copies. Edge features do not: the caller gives all edges one row.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import combinations, combinations_with_replacement

import numpy as np

from gnncheck.generators.families import atlas, random_graph
from gnncheck.generators.hard_pairs import Pair
from gnncheck.reference.graphs import basic
from gnncheck.reference.graphs.convert import as_graph
from gnncheck.reference.graphs.graph import Graph
from gnncheck.reference.isomorphism.refinement import wl_test
from gnncheck.reference.isomorphism.ties import tie_classes

#: Small multisets use so many different items, and have at most so many.
_ITEMS, _MOST_ITEMS = 3, 4


def small_multisets() -> Iterator[tuple[int, ...]]:
    """Every multiset of up to four of 0, 1 and 2, smallest first."""
    for size in range(1, _MOST_ITEMS + 1):
        yield from combinations_with_replacement(range(_ITEMS), size)


def bag(items: Sequence[int]) -> Graph:
    """A multiset, as the labels of nodes with no edges."""
    return Graph(len(items), node={"label": items})


def star(items: Sequence[int]) -> Graph:
    """Node 0, labelled 0, with a leaf for each item."""
    return basic.star(1 + len(items)).with_node(label=[0, *items])


def clique(items: Sequence[int]) -> Graph:
    """The star, with its leaves linked too. Weights by degree then cancel."""
    n = 1 + len(items)
    return Graph.from_edges(n, basic.complete(n).edges()).with_node(label=[0, *items])


def random_labelled(rng: np.random.Generator, most_nodes: int = 9) -> Graph:
    """A random graph of at least 3 nodes, each with one of four labels."""
    graph = random_graph(int(rng.integers(3, most_nodes + 1)), rng)
    return graph.with_node(label=rng.integers(_ITEMS + 1, size=graph.num_nodes))


def _copies(graph: Graph, origins: Sequence[int], edges: Iterable[tuple[int, int]]) -> Graph:
    """A graph whose node i is a copy of ``origins[i]``."""
    arrays = {name: values[list(origins)] for name, values in graph.node.items()}
    return Graph.from_edges(len(origins), edges).with_node(**arrays)


def with_twin(graph: Graph, node: int) -> Graph:
    """One more node, with the features and the neighbours of ``node``. All sets stay the same."""
    n = graph.num_nodes
    neighbours = np.flatnonzero(graph.adjacency()[node]).tolist()
    twin_edges = [(n, neighbour) for neighbour in neighbours]
    return _copies(graph, [*range(n), node], [*graph.edges(), *twin_edges])


def repeated_around(graph: Graph, node: int, times: int, counts_itself: bool = False) -> Graph:
    """``node`` hears each neighbour so many times as often, and all others hear what they did.

    If it ``counts_itself`` among its neighbours, it also gets linked copies of itself.
    """
    others = [other for other in range(graph.num_nodes) if other != node]
    hubs = times if counts_itself else 1
    # The copies of the node come first, all linked. Each gets `times` copies of the other nodes.
    origins = [node] * hubs
    edges = list(combinations(range(hubs), 2))
    for hub in range(hubs):
        for _ in range(times):
            copy_of = {other: new for new, other in enumerate(others, start=len(origins))}
            copy_of[node] = hub
            origins += others
            edges += [(copy_of[u], copy_of[v]) for u, v in graph.edges() if u != v]
    return _copies(graph, origins, edges)


def doubled(graph: Graph, crossed: Iterable[int] = (), counts_itself: bool = False) -> Graph:
    """Two copies side by side, in which the edges at ``crossed`` nodes also reach the other copy.

    Every node has its own copy, so a readout sees the same whatever is crossed. If a crossed node
    ``counts_itself`` among its neighbours, it is linked to its copy too.
    """
    n, crossed = graph.num_nodes, set(crossed)
    edges = []
    if counts_itself:
        edges += [(node, node + n) for node in sorted(crossed)]
    for u, v in graph.edges():
        if u == v:
            continue
        edges += [(u, v), (u + n, v + n)]
        if u in crossed or v in crossed:
            edges += [(u, v + n), (u + n, v)]
    return _copies(graph, [*range(n), *range(n)], edges)


def twisted(graph: Graph, rng: np.random.Generator) -> Graph:
    """Two copies in which some edges lead over to the other copy. Each node hears what it did."""
    n = graph.num_nodes
    edges = []
    for u, v in graph.edges():
        if rng.random() < 0.5:
            edges += [(u, v + n), (u + n, v)]
        else:
            edges += [(u, v), (u + n, v + n)]
    return _copies(graph, [*range(n), *range(n)], edges)


@cache
def split_in_round(rounds: int, trees: bool = False) -> tuple[Pair, ...]:
    """Pairs of one size that colour refinement first tells apart in this round."""
    if trees:
        import networkx as nx

        graphs = [as_graph(tree) for n in range(4, 11) for tree in nx.nonisomorphic_trees(n)]
    else:
        graphs = [graph for n in range(2, 8) for graph in atlas(n)]
    # Graphs with one class number still look alike after the round before.
    classes = tie_classes(graphs, rounds=rounds - 1) if rounds > 1 else [0] * len(graphs)
    seen: defaultdict[tuple[int, int], list[Graph]] = defaultdict(list)
    pairs = []
    for graph, class_number in zip(graphs, classes, strict=True):
        alike = seen[graph.num_nodes, class_number]
        # Graphs that are near in the list have about as many edges, and so are the hard ones.
        for other in alike[-3:]:
            if not wl_test(other, graph, rounds=rounds):
                pairs.append((other, graph))
        alike.append(graph)
    return tuple(pairs)


def near_multisets(rng: np.random.Generator) -> Iterator[tuple[Sequence[int], Sequence[int]]]:
    """Pairs that an aggregator may well confuse, smallest first.

    They are single items, small multisets of the same items, and large ones with one item more.
    """
    small = list(small_multisets())
    for place, second in enumerate(small):
        for first in small[:place]:
            if set(first) == set(second) or len(second) <= 2:
                yield first, second
    for size in (5, 6, 8, 12, 16, 24, 32):
        items = rng.integers(_ITEMS, size=size).tolist()
        yield items, [*items, items[0]]
        yield items, items * 2
        yield items, [(items[0] + 1) % _ITEMS, *items[1:]]
