"""Pairs of graphs whose nodes hear multisets that are related in a chosen way.

A node's features travel with its copies. Edge features do not: the caller gives all edges one row.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, combinations, combinations_with_replacement, product

import numpy as np

from gnncheck.generators import families
from gnncheck.generators.families import atlas, random_graph
from gnncheck.generators.hard_pairs import Pair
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
    return families.star(len(items) + 1).with_node(label=[0, *items])


def clique(items: Sequence[int]) -> Graph:
    """The star, with its leaves linked too. Weights by degree then cancel."""
    n = len(items) + 1
    return Graph.from_edges(n, combinations(range(n), 2)).with_node(label=[0, *items])


def random_labelled(rng: np.random.Generator, most_nodes: int = 9) -> Graph:
    graph = random_graph(int(rng.integers(3, most_nodes + 1)), rng)
    return graph.with_node(label=rng.integers(_ITEMS + 1, size=graph.num_nodes))


def _copies(graph: Graph, origins: Sequence[int], edges: Iterable[tuple[int, int]]) -> Graph:
    """A graph whose node i is a copy of ``origins[i]``."""
    arrays = {name: values[list(origins)] for name, values in graph.node.items()}
    return Graph.from_edges(len(origins), edges).with_node(**arrays)


def with_twin(graph: Graph, node: int) -> Graph:
    """One more node, with the features and the neighbours of ``node``. All sets stay the same."""
    n = graph.num_nodes
    linked = [(n, other) for other in np.flatnonzero(graph.adjacency()[node]).tolist()]
    return _copies(graph, [*range(n), node], [*graph.edges(), *linked])


def repeated_around(graph: Graph, node: int, times: int, counts_itself: bool = False) -> Graph:
    """``node`` hears each neighbour so many times as often, and all others hear what they did.

    If it ``counts_itself`` among its neighbours, it also gets linked copies of itself.
    """
    others = [other for other in range(graph.num_nodes) if other != node]
    hubs = times if counts_itself else 1
    origins, edges = [node] * hubs, list(combinations(range(hubs), 2))
    for hub, _ in product(range(hubs), range(times)):
        place = {node: hub} | {other: new for new, other in enumerate(others, len(origins))}
        origins += others
        edges += [(place[u], place[v]) for u, v in graph.edges() if u != v]
    return _copies(graph, origins, edges)


def doubled(graph: Graph, crossed: Iterable[int] = (), counts_itself: bool = False) -> Graph:
    """Two copies side by side, in which the edges at ``crossed`` nodes also reach the other copy.

    Every node has its own copy, so a readout sees the same whatever is crossed. If a crossed node
    ``counts_itself`` among its neighbours, it is linked to its copy too.
    """
    n, crossed = graph.num_nodes, set(crossed)
    edges = [(node, node + n) for node in sorted(crossed) if counts_itself]
    for u, v in graph.edges():
        if u != v:
            edges += [(u, v), (u + n, v + n)]
        if u != v and crossed & {u, v}:
            edges += [(u, v + n), (u + n, v)]
    return _copies(graph, [*range(n), *range(n)], edges)


def twisted(graph: Graph, rng: np.random.Generator) -> Graph:
    """Two copies in which some edges lead over to the other copy. WL sees no change."""
    n, edges = graph.num_nodes, []
    for u, v in graph.edges():
        edges += [(u, v + n), (u + n, v)] if rng.random() < 0.5 else [(u, v), (u + n, v + n)]
    return _copies(graph, [*range(n), *range(n)], edges)


@cache
def split_in_round(rounds: int, trees: bool = False) -> tuple[Pair, ...]:
    """Pairs of one size that colour refinement ties until it splits them in this round."""
    if trees:
        import networkx as nx

        found = chain.from_iterable(map(nx.nonisomorphic_trees, range(4, 11)))
        graphs = list(map(as_graph, found))
    else:
        graphs = list(chain.from_iterable(map(atlas, range(2, 8))))
    before = tie_classes(graphs, rounds=rounds - 1) if rounds > 1 else [0] * len(graphs)
    latest: defaultdict[tuple[int, int], list[Graph]] = defaultdict(list)
    pairs = []
    for graph, number in zip(graphs, before, strict=True):
        alike = latest[graph.num_nodes, number]
        # Graphs that are near in the list have about as many edges, and so are the hard ones.
        pairs += [
            (other, graph) for other in alike[-3:] if not wl_test(other, graph, rounds=rounds)
        ]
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
