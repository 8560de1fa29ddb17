"""The graphs that tasks are tried on, in groups that each earn a share of the marks.

``paths(2, 3)`` and ``cycles(3, 4)`` are each one graph, with components of those sizes.
*Refinement* is colour refinement, the 1-WL test, and its *palette* gives each colour its number.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from gnncheck.generators.domain import Domain
from gnncheck.generators.families import atlas, random_graph, tree
from gnncheck.properties.engine.shrinking import Graphs
from gnncheck.reference.graphs.basic import complete, cycles, paths, star
from gnncheck.reference.graphs.graph import Array, Graph

Rng = np.random.Generator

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
    CONNECTED,
    DIRECTED,
    ISOLATED,
    LARGE_GRAPHS,
    ODD_FEATURES,
    LARGE_FEATURES,
    SMALL,
    RANDOM,
    DENSE,
    SYMMETRIC,
    RENAMED,
    LONG,
)
#: These groups test particular graphs. One that is outside a task's domain is dropped, since a
#: repaired graph would no longer test the same thing.
_EXACT_GROUPS = (ISOLATED, SMALL, SYMMETRIC, LONG)

_REWIRING_ATTEMPTS = 20
#: The edges of directed graphs in which some node sends messages, but receives none.
_ONE_WAY_EDGES = (
    [(0, 1)],
    [(1, 0)],
    [(0, 2), (1, 2), (3, 2)],
    [(2, 0), (2, 1), (1, 0), (3, 1)],
)


def for_layers(rng: Rng, directed: bool, nodes: int | None) -> dict[str, list[Graph]]:
    """Graphs to carry features, all of ``nodes`` nodes if that is given.

    Only the group ``ISOLATED`` has nodes that no edge reaches.
    """

    def connected_graphs(*sizes: int) -> list[Graph]:
        return [connected(nodes or size, rng) for size in sizes]

    isolated = _with_isolated_nodes(rng, directed, nodes)
    groups = {CONNECTED: connected_graphs(2, 3, 4, 5, 6, 9, 12), DIRECTED: []}
    if directed:
        groups[DIRECTED] = [_directed(nodes or size, rng) for size in (3, 4, 5, 6, 8, 11)]
    groups[ISOLATED] = isolated
    groups[LARGE_GRAPHS] = [star(nodes or 40), random_graph(nodes or 70, rng, tree)]
    # These two groups get ordinary graphs. Their unusual features are added by the caller.
    groups[ODD_FEATURES] = connected_graphs(4, 5, 6, 3)
    groups[LARGE_FEATURES] = connected_graphs(4, 4, 5, 5, 3, 3, 4, 4)
    return groups


def _with_isolated_nodes(rng: Rng, directed: bool, nodes: int | None) -> list[Graph]:
    """Two graphs without edges, and then lone nodes at the end, at the start and in between."""
    lone = Graph(1)
    graphs = [
        lone,
        Graph(3),
        Graph.join([connected(4, rng), lone]),
        Graph.join([lone, connected(5, rng)]),
        Graph.join([connected(3, rng), lone, connected(3, rng), lone, lone]),
    ]
    graphs = [_resized(graph, nodes or graph.num_nodes) for graph in graphs]
    if directed and nodes is None:
        for edges in _ONE_WAY_EDGES:
            graphs.append(Graph.from_edges(np.max(edges) + 1, edges, directed=True))
    return graphs


def _resized(graph: Graph, num_nodes: int) -> Graph:
    """The graph at this size, with lone nodes added at the end or its last nodes removed."""
    padding = Graph(max(num_nodes - graph.num_nodes, 0))
    return Graph.join([graph, padding]).subgraph(np.arange(num_nodes))


def in_domain(graph: Graph, group: str, domain: Domain, rng: Rng) -> Graph | None:
    """The graph, repaired or redrawn to fit the domain if its group allows, or else None.

    It also gets self-loops and parallel edges at random, if the domain has them.
    """
    simple = replace(domain, self_loops=False)
    if not simple.admits(graph) and group not in _EXACT_GROUPS:
        size = max(graph.num_nodes, domain.min_nodes)
        size = min(size, domain.max_nodes or size)
        if size != graph.num_nodes:
            graph = _directed(size, rng) if graph.directed else connected(size, rng)
        graph = simple.repair(graph, rng)
    if domain.self_loops or domain.parallel_edges:
        graph = replace(domain, directed=graph.directed).vary(graph, rng)
    return graph if domain.admits(graph) else None


def connected(n: int, rng: Rng) -> Graph:
    return random_graph(n, rng, _tree_with_chords)


def probe(n: int, rng: Rng) -> Graph:
    """A graph with no corner cases, on which each weight of a layer shows."""
    return random_graph(n, rng, _ring_with_chords)


def _tree_with_chords(n: int, rng: Rng) -> Array:
    """The adjacency matrix of a random tree with a few extra edges."""
    return tree(n, rng) | (rng.random((n, n)) < 1 / n)


def _ring_with_chords(n: int, rng: Rng, chance: float | None = None) -> Array:
    """The adjacency matrix of a one-way cycle, and of each other edge with this chance or 1 / n."""
    to_next = np.roll(np.eye(n, dtype=bool), 1, axis=1)
    return to_next | (rng.random((n, n)) < (chance or 1 / n))


def _half_of_all_edges(n: int, rng: Rng) -> Array:
    return np.triu(rng.random((n, n)) < 0.5)


def _directed(n: int, rng: Rng) -> Graph:
    linked = _ring_with_chords(n, rng, chance=0.25)
    np.fill_diagonal(linked, False)
    return _shuffled(Graph.from_adjacency(linked, directed=True), rng)


def _shuffled(graph: Graph, rng: Rng) -> Graph:
    return graph.relabel(rng.permutation(graph.num_nodes))


def _atlas_up_to(num_nodes: int) -> list[Graph]:
    """Every graph of at most this many nodes, up to isomorphism."""
    return [graph for n in range(1, num_nodes + 1) for graph in atlas(n)]


def _random_graphs_and_trees(sizes: Sequence[int], rng: Rng) -> list[Graph]:
    graphs = []
    for n in sizes:
        graphs += [random_graph(n, rng), random_graph(n, rng, tree)]
    return graphs


def for_algorithms(rng: Rng, directed: bool) -> dict[str, list[Graphs]]:
    """Bare graphs, for a function of one networkx graph."""
    symmetric = []
    for pair in _symmetric_pairs():
        symmetric += [pair[0], Graph.join(pair)]
    groups = {
        SMALL: _atlas_up_to(5),
        RANDOM: _random_graphs_and_trees(range(7, 25, 2), rng),
        SYMMETRIC: symmetric,
        RENAMED: [random_graph(n, rng) for n in (2, 5, 7, 9)],  # The caller renames the nodes.
        DIRECTED: [_directed(n, rng) for n in (3, 4, 6, 9)] if directed else [],
        LONG: [_shuffled(paths(n), rng) for n in (7, 9, 11, 13, 14, 16, 26, 48)],
    }
    return {group: [(graph,) for graph in graphs] for group, graphs in groups.items()}


def for_comparisons(rng: Rng) -> dict[str, list[Graphs]]:
    """Pairs of graphs, for a task that says whether two graphs are alike.

    Each group mixes alike and unlike pairs, so that a constant answer gets no whole group right.
    """

    def same_and_rewired(graphs: Sequence[Graph]) -> list[tuple[Graph, Graph]]:
        pairs = []
        for graph in graphs:
            pairs += [(graph, graph), (graph, _rewired(graph, rng))]
        return pairs

    small = _atlas_up_to(4)
    small_pairs = [*pairwise(small), *((graph, graph) for graph in small[::2])]
    random_pairs = same_and_rewired(_random_graphs_and_trees(range(6, 18, 2), rng))
    # In a dense graph, refinement usually gives each node its own colour. Code that numbers the
    # colours separately for each graph then finds any two of one size alike.
    dense = [random_graph(n, rng, _half_of_all_edges) for n in (8, 9, 10, 12, 14)]
    dense_pairs = same_and_rewired(dense)
    renamed_pairs = same_and_rewired([connected(n, rng) for n in (5, 8)])
    # Refinement needs about n / 2 rounds to tell these apart.
    long_pairs = [(paths(n - 1, n + 1), paths(n, n)) for n in (3, 5, 7, 9, 11, 13, 15, 25, 45)]
    in_order = {
        SMALL: small_pairs,
        RANDOM: random_pairs,
        SYMMETRIC: _symmetric_pairs(),
        DENSE: dense_pairs,
        RENAMED: [(paths(3), cycles(3)), *renamed_pairs],
        LONG: [(paths(13), paths(13)), *long_pairs],
    }

    groups: dict[str, list[Graphs]] = {}
    for group, pairs in in_order.items():
        groups[group] = [(first, _shuffled(second, rng)) for first, second in pairs]
    # These pairs are not shuffled. Code that depends on the node numbers gets them right, and then
    # shows its fault when a law renumbers the nodes.
    for _ in range(5):
        graph = random_graph(7, rng, tree)
        groups[RANDOM].append((graph, graph))
    return groups


def _symmetric_pairs() -> list[tuple[Graph, Graph]]:
    """Non-isomorphic pairs that refinement ties, or that faulty refinement is likely to tie."""
    mixed, even = paths(2, 4), paths(3, 3)
    return [
        # Refinement cannot tell these apart.
        (cycles(6), cycles(3, 3)),
        (cycles(7), cycles(3, 4)),
        (Graph.join([cycles(6), paths(3)]), Graph.join([cycles(3, 3), paths(3)])),
        # Each has one colour, and only a shared palette shows that they differ.
        (cycles(4), complete(4)),
        (cycles(4), paths(2, 2)),
        (cycles(3), cycles(4)),
        # The same colours, with other counts of each.
        (paths(1, 1, 1, 2), paths(1, 2, 2)),
        (Graph.join([mixed, mixed, even]), Graph.join([mixed, even, even])),
        (paths(1, 2), paths(1, 1, 2)),
        # Equal degrees, and equal sets of neighbours' degrees: only the multisets differ.
        (Graph.from_graph6("FlO[O"), Graph.from_graph6("FhMIG")),
        (Graph.from_graph6("FgqPg"), Graph.from_graph6("FhMIG")),
        (Graph.from_graph6("FxSIW"), Graph.from_graph6("Fh]IG")),
    ]


def _rewired(graph: Graph, rng: Rng) -> Graph:
    """The graph with the ends of two edges exchanged, which keeps every degree, if it can be."""
    edges = graph.edges()
    if not edges:
        return graph
    present = {*edges, *((v, u) for u, v in edges)}
    for first, second in rng.integers(len(edges), size=(_REWIRING_ATTEMPTS, 2)):
        (a, b), (c, d) = edges[first], edges[second]
        have_four_ends = len({a, b, c, d}) == 4
        if have_four_ends and present.isdisjoint([(a, d), (c, b)]):
            edges[first], edges[second] = (a, d), (c, b)
            break
    return Graph.from_edges(graph.num_nodes, edges)
