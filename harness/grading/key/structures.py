"""The graphs that tasks are tried on, in groups that each earn a share of the marks."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from gnncheck.generators.domain import Domain
from gnncheck.generators.families import atlas, random_graph, tree
from gnncheck.reference.graphs.graph import Array, Graph

Rng = np.random.Generator
Inputs = list[tuple[Graph, ...]]

CONNECTED = "connected graphs"
DIRECTED = "directed graphs"
ISOLATED = "nodes without neighbours"
LARGE_GRAPHS = "large graphs"
ODD_FEATURES = "negative, tied and zero features"
LARGE_FEATURES = "large features"
SMALL = "small graphs"
RANDOM = "random graphs"
DENSE = "dense graphs"
SYMMETRIC = "symmetric graphs"
RENAMED = "nodes not numbered from 0"
LONG = "long paths"
GROUPS = (
    *(CONNECTED, DIRECTED, ISOLATED, LARGE_GRAPHS, ODD_FEATURES, LARGE_FEATURES),
    *(SMALL, RANDOM, DENSE, SYMMETRIC, RENAMED, LONG),
)


def for_layers(rng: Rng, directed: bool, nodes: int | None) -> dict[str, list[Graph]]:
    """Graphs to carry features. Only one group has nodes that no edge reaches."""

    def sized(*sizes: int) -> list[int]:
        return [nodes or size for size in sizes]

    def joined(*parts: Graph) -> Graph:
        whole = Graph.join(parts)
        whole = Graph.join([whole, Graph(max((nodes or 0) - whole.num_nodes, 0))])
        return whole.subgraph(np.arange(nodes or whole.num_nodes))

    isolated = [
        *map(joined, (Graph(1), Graph(3))),
        joined(connected(4, rng), Graph(1)),
        joined(Graph(1), connected(5, rng)),
        joined(connected(3, rng), Graph(1), connected(3, rng), Graph(2)),
    ]
    hub = nodes or 40
    arrows = [[(0, 1)], [(1, 0)], [(0, 2), (1, 2), (3, 2)], [(2, 0), (2, 1), (1, 0), (3, 1)]]
    if directed and nodes is None:
        isolated += [Graph.from_edges(np.max(e) + 1, e, directed=True) for e in arrows]
    return {
        CONNECTED: [connected(n, rng) for n in sized(2, 3, 4, 5, 6, 9, 12)],
        DIRECTED: [_directed(n, rng) for n in sized(3, 4, 5, 6, 8, 11) if directed],
        ISOLATED: isolated,
        LARGE_GRAPHS: [
            Graph.from_edges(hub, [(0, leaf) for leaf in range(1, hub)]),
            random_graph(nodes or 70, rng, tree),
        ],
        ODD_FEATURES: [connected(n, rng) for n in sized(4, 5, 6, 3)],
        LARGE_FEATURES: [connected(n, rng) for n in sized(4, 4, 5, 5, 3, 3, 4, 4)],
    }


def fitted(graph: Graph, group: str, domain: Domain, rng: Rng) -> Graph | None:
    """The graph or one like it in the domain, or None if its group is about what is ruled out."""
    simple = replace(domain, self_loops=False)
    if not simple.admits(graph) and group not in (ISOLATED, SMALL, SYMMETRIC, LONG):
        size = min(max(graph.num_nodes, domain.min_nodes), domain.max_nodes or 2**31)
        if size != graph.num_nodes:
            graph = _directed(size, rng) if graph.directed else connected(size, rng)
        graph = simple.repair(graph, rng)
    if domain.self_loops or domain.parallel_edges:
        graph = replace(domain, directed=graph.directed).vary(graph, rng)
    return graph if domain.admits(graph) else None


def connected(n: int, rng: Rng) -> Graph:
    return random_graph(n, rng, lambda n, rng: tree(n, rng) | (rng.random((n, n)) < 1 / n))


def probe(n: int, rng: Rng) -> Graph:
    """A graph with no corner cases, on which each weight of a layer shows."""
    ring = np.roll(np.eye(n, dtype=bool), 1, axis=1)
    return random_graph(n, rng, lambda n, rng: ring | (rng.random((n, n)) < 1 / n))


def _directed(n: int, rng: Rng) -> Graph:
    linked = np.roll(np.eye(n, dtype=bool), 1, axis=1) | (rng.random((n, n)) < 0.25)
    np.fill_diagonal(linked, False)
    return Graph.from_adjacency(linked, directed=True).relabel(rng.permutation(n))


def for_algorithms(rng: Rng, directed: bool) -> dict[str, Inputs]:
    """Bare graphs, for a function of one networkx graph."""
    groups = {
        SMALL: [graph for n in range(1, 6) for graph in atlas(n)],
        RANDOM: [random_graph(n, rng, family) for n in range(7, 25, 2) for family in (None, tree)],
        SYMMETRIC: [g for pair in _symmetric_pairs() for g in (pair[0], Graph.join(pair))],
        RENAMED: [random_graph(n, rng) for n in (2, 5, 7, 9)],
        DIRECTED: [_directed(n, rng) for n in (3, 4, 6, 9) if directed],
        LONG: [_paths(n).relabel(rng.permutation(n)) for n in (7, 9, 11, 13, 14, 16, 26, 48)],
    }
    return {group: [(graph,) for graph in graphs] for group, graphs in groups.items()}


def for_comparisons(rng: Rng) -> dict[str, Inputs]:
    """Pairs that are alike, nearly alike or unlike. No fixed verdict gets a whole group right."""

    def both_ways(graphs: Sequence[Graph]) -> Iterator[tuple[Graph, Graph]]:
        for graph in graphs:
            yield graph, graph
            yield graph, _rewired(graph, rng)

    small = [graph for n in range(1, 5) for graph in atlas(n)]
    groups = {
        SMALL: [*pairwise(small), *((graph, graph) for graph in small[::2])],
        RANDOM: [
            *both_ways([random_graph(n, rng, f) for n in range(6, 18, 2) for f in (None, tree)])
        ],
        SYMMETRIC: list(_symmetric_pairs()),
        # Mostly every node has a colour of its own, so colours numbered for each graph look alike.
        DENSE: [*both_ways([random_graph(n, rng, _half_of_all_edges) for n in (8, 9, 10, 12, 14)])],
        RENAMED: [(_paths(3), _cycles(3)), *both_ways([connected(n, rng) for n in (5, 8)])],
        LONG: [
            (_paths(13), _paths(13)),
            *((_paths(n - 1, n + 1), _paths(n, n)) for n in (3, 5, 7, 9, 11, 13, 15, 25, 45)),
        ],
    }
    shuffled: dict[str, Inputs] = {
        group: [(g, h.relabel(rng.permutation(h.num_nodes))) for g, h in pairs]
        for group, pairs in groups.items()
    }
    # Work that depends on the numbering gets these right, until the laws renumber them.
    shuffled[RANDOM] += [(random_graph(7, rng, tree),) * 2 for _ in range(5)]
    return shuffled


def _half_of_all_edges(n: int, rng: Rng) -> Array:
    return np.triu(rng.random((n, n)) < 0.5)


def _symmetric_pairs() -> list[tuple[Graph, Graph]]:
    complete = Graph.from_adjacency(1 - np.eye(4))
    mixed, even = _paths(2, 4), _paths(3, 3)
    return [
        # Refinement cannot tell these apart.
        (_cycles(6), _cycles(3, 3)),
        (_cycles(7), _cycles(3, 4)),
        (Graph.join([_cycles(6), _paths(3)]), Graph.join([_cycles(3, 3), _paths(3)])),
        # Each has one class, and only a shared palette shows that they differ.
        (_cycles(4), complete),
        (_cycles(4), _paths(2, 2)),
        (_cycles(3), _cycles(4)),
        # The same colours, in other numbers.
        (_paths(1, 1, 1, 2), _paths(1, 2, 2)),
        (Graph.join([mixed, mixed, even]), Graph.join([mixed, even, even])),
        (_paths(1, 2), _paths(1, 1, 2)),
        # Equal degrees, and equal sets of neighbours' degrees: only the multisets differ.
        *(
            (Graph.from_graph6(first), Graph.from_graph6(second))
            for first, second in [("FlO[O", "FhMIG"), ("FgqPg", "FhMIG"), ("FxSIW", "Fh]IG")]
        ),
    ]


def _paths(*lengths: int) -> Graph:
    return Graph.join([Graph.from_edges(n, [(i, i + 1) for i in range(n - 1)]) for n in lengths])


def _cycles(*lengths: int) -> Graph:
    return Graph.join([Graph.from_edges(n, [(i, (i + 1) % n) for i in range(n)]) for n in lengths])


def _rewired(graph: Graph, rng: Rng) -> Graph:
    """Two edges with their ends exchanged, which keeps every degree."""
    edges = graph.edges()
    present = {*edges, *((v, u) for u, v in edges)}
    if not edges:
        return graph
    for first, second in rng.integers(len(edges), size=(20, 2)):
        (a, b), (c, d) = edges[first], edges[second]
        if len({a, b, c, d}) == 4 and not present & {(a, d), (c, b)}:
            edges[first], edges[second] = (a, d), (c, b)
            break
    return Graph.from_edges(graph.num_nodes, edges)
