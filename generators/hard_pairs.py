"""Pairs of graphs that are not isomorphic, yet look alike to some test.

A test *ties* two graphs if it cannot tell them apart. The tests here are comparing spectra, colour
refinement (``wl``), and its stronger folklore versions on pairs and triples (``fwl2``, ``fwl3``).
Small pairs are listed in full from the *atlas* of all graphs on up to 7 nodes. Larger ones come
from known constructions.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from functools import cache
from itertools import combinations, product
from typing import TypeAlias

import numpy as np

from gnncheck.generators.families import atlas, random_graph
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.basic import cycles
from gnncheck.reference.graphs.graph import Array, Graph
from gnncheck.reference.isomorphism.refinement import color_refinement, wl_test
from gnncheck.reference.isomorphism.spectra import characteristic_polynomial, require_matrix

Pair: TypeAlias = tuple[Graph, Graph]

#: Up to this many nodes, every pair of a kind can be listed.
ATLAS_NODES = 7


def circular_skip_links(num_nodes: int, skip: int) -> Graph:
    """A cycle in which each node is also linked to the one ``skip`` steps on. It is 4-regular."""
    if not 1 < skip < num_nodes / 2:
        raise InputError(f"skip must be above 1 and below half of {num_nodes}, got {skip}")
    return _circulant(num_nodes, [1, skip])


def distinct_skips(num_nodes: int) -> list[int]:
    """Skips of which no two give isomorphic graphs: ten of them on 41 nodes."""
    kept: dict[int, Graph] = {}
    for skip in range(2, (num_nodes + 1) // 2):
        graph = circular_skip_links(num_nodes, skip)
        if all(_proved_different(graph, other) for other in kept.values()):
            kept[skip] = graph
    return list(kept)


def _circulant(n: int, steps: Iterable[int]) -> Graph:
    """Nodes round a ring, each linked to those that are one of these numbers of steps away."""
    nodes = np.arange(n)
    steps_ahead = (nodes - nodes[:, None]) % n  # [n, n]
    linked = np.isin(steps_ahead, list(steps))
    return Graph.from_adjacency(linked | linked.T)


def decalin_and_bicyclopentyl() -> Pair:
    """Two 6-cycles that share an edge, and two 5-cycles joined by one."""
    return (
        Graph.from_edges(10, [*cycles(10).edges(), (0, 5)]),
        Graph.from_edges(10, [*cycles(5, 5).edges(), (0, 5)]),
    )


def rook_and_shrikhande() -> Pair:
    """The two strongly regular graphs (16, 6, 2, 2). Only the rook's graph has 4-cliques."""
    # The nodes are the squares of a 4 × 4 board that wraps round at its edges.
    rows, columns = np.divmod(np.arange(16), 4)
    down = (rows[:, None] - rows) % 4  # [16, 16]
    across = (columns[:, None] - columns) % 4
    rook = (down == 0) != (across == 0)  # The same row or the same column, and not both.
    shrikhande = (down <= 1) & (across <= 1)  # One step down, or across, or both.
    np.fill_diagonal(shrikhande, False)
    return Graph.from_adjacency(rook), Graph.from_adjacency(shrikhande | shrikhande.T)


def chang_graphs() -> tuple[Graph, Graph, Graph, Graph]:
    """The four strongly regular graphs (28, 12, 6, 4): the line graph of K₈, then Chang's three."""
    edges = list(combinations(range(8), 2))
    # Its nodes are the edges of K₈, and two are linked if they share one end.
    shared_ends = np.array([[len(set(e) & set(f)) for f in edges] for e in edges])  # [28, 28]
    line_graph = shared_ends == 1

    def seidel_switched(chosen: list[tuple[int, int]]) -> Graph:
        """Swap links and non-links between the chosen nodes and all the others."""
        inside = np.array([edge in chosen for edge in edges])
        crosses = inside[:, None] != inside
        return Graph.from_adjacency(line_graph ^ crosses)

    return (
        seidel_switched([]),
        seidel_switched([(0, 1), (2, 3), (4, 5), (6, 7)]),
        seidel_switched(cycles(3, 5).edges()),
        seidel_switched(cycles(8).edges()),
    )


def cfi_size(base: Graph) -> int:
    """How many nodes each graph of :func:`cfi_pair` has."""
    return sum(2 ** (degree - 1) for degree in base.degrees().tolist())


def cfi_pair(base: Graph) -> Pair:
    """The Cai-Fürer-Immerman graph over a connected simple graph, and its twisted twin.

    A node is a base node with an even set of its edges, and two are linked where they agree about
    the base edge between them. The twin takes odd sets at one base node. `wl` ties them if the
    base has a cycle, `fwl2` if its treewidth is above 2, and `fwl3` if it is above 3.
    """
    linked = base.adjacency()
    is_simple = linked.trace() == 0 and not (linked > 1).any()
    if base.directed or not is_simple or not _connected(linked):
        raise InputError("the base of a CFI pair must be simple, undirected and connected")
    if base.num_nodes < 2 or cfi_size(base) > 5000:
        raise InputError("the base of a CFI pair must give between 2 and 5,000 nodes")
    return _cfi_graph(linked, twisted=False), _cfi_graph(linked, twisted=True)


def _cfi_graph(base_linked: Array, twisted: bool) -> Graph:
    owners = []  # For each new node, its base node.
    edge_sets = []  # For each new node, a 1 at each base node to which its set has an edge.
    for owner, row in enumerate(base_linked):
        neighbours = np.flatnonzero(row)
        parity = 1 if twisted and owner == 0 else 0
        for bits in product((0, 1), repeat=len(neighbours)):
            if sum(bits) % 2 == parity:
                edge_set = np.zeros(len(base_linked))
                edge_set[neighbours] = bits
                owners.append(owner)
                edge_sets.append(edge_set)
    # Entry [i, j] says whether i's set has the base edge towards j's base node.
    towards = np.array(edge_sets)[:, owners]
    agree = towards == towards.T
    return Graph.from_adjacency(base_linked[owners][:, owners] & agree)


@cache
def small_cfi_pairs(max_nodes: int) -> tuple[Pair, ...]:
    """The CFI pairs over the atlas's bases of least degree 2, smallest first."""
    bases = []
    for n in range(3, ATLAS_NODES + 1):
        for base in atlas(n):
            is_usable = base.degrees().min() >= 2 and cfi_size(base) <= max_nodes
            if is_usable and _connected(base.adjacency()):
                bases.append(base)
    return tuple(cfi_pair(base) for base in sorted(bases, key=cfi_size))


def _connected(linked: Array) -> bool:
    within_one_step = (linked > 0) | np.eye(len(linked), dtype=bool)
    return bool(np.linalg.matrix_power(within_one_step, len(linked)).all())


@cache
def all_wl_tied_pairs(num_nodes: int, rounds: int | None = None) -> tuple[Pair, ...]:
    """Every pair on up to 7 nodes that colour refinement ties, fewest edges first."""
    graphs = atlas(num_nodes)
    histograms = color_refinement(*graphs, rounds=rounds).histograms()
    return _pairs_alike(graphs, (frozenset(histogram.items()) for histogram in histograms))


@cache
def all_cospectral_pairs(num_nodes: int, matrix: str = "laplacian") -> tuple[Pair, ...]:
    """Every cospectral pair on up to 7 nodes, fewest edges first."""
    graphs = atlas(num_nodes)
    return _pairs_alike(graphs, (tuple(characteristic_polynomial(g, matrix)) for g in graphs))


def _pairs_alike(graphs: tuple[Graph, ...], keys: Iterable[Hashable]) -> tuple[Pair, ...]:
    """Every two graphs that have the same key."""
    if not graphs:
        raise InputError(f"pairs are listed in full on up to {ATLAS_NODES} nodes only")
    classes = defaultdict(list)
    for graph, key in zip(graphs, keys, strict=True):
        classes[key].append(graph)
    return tuple(pair for alike in classes.values() for pair in combinations(alike, 2))


def regular_pair(num_nodes: int, rng: np.random.Generator) -> Pair:
    """Two regular graphs of one degree, which colour refinement ties."""
    _require_nodes(num_nodes, 6, "two regular graphs of one degree")
    degrees = [d for d in range(2, num_nodes - 2) if d * num_nodes % 2 == 0]
    degree = int(rng.choice(degrees))
    return _until_different(
        lambda: (_regular(num_nodes, degree, rng), _regular(num_nodes, degree, rng))
    )


def _regular(n: int, degree: int, rng: np.random.Generator) -> Graph:
    """A circulant graph, shuffled by swaps of edge ends, which keep every degree."""
    steps = list(range(1, degree // 2 + 1))
    if degree % 2:
        steps.append(n // 2)
    edges = _circulant(n, steps).edges()
    present = {frozenset(edge) for edge in edges}
    for i, j in rng.integers(len(edges), size=(3 * len(edges), 2)).tolist():
        a, b = edges[i]
        c, d = edges[j]
        old = {frozenset((a, b)), frozenset((c, d))}
        new = {frozenset((a, c)), frozenset((b, d))}
        stays_simple = len({a, b, c, d}) == 4 and new.isdisjoint(present)
        if stays_simple:
            present -= old
            present |= new
            edges[i], edges[j] = (c, a), (b, d)
    return Graph.from_edges(n, edges)


def lift_pair(num_nodes: int, rng: np.random.Generator) -> Pair:
    """Two lifts of one random graph, which colour refinement ties and which are seldom regular.

    Each base node becomes a fibre of nodes, and each base edge a matching between two fibres.
    Nodes that are left over link to whole fibres, in the same way in both graphs.
    """
    _require_nodes(num_nodes, 6, "two lifts of one graph")

    def draw() -> Pair:
        largest_fibre = min(num_nodes // 3, 4)
        fibre_size = int(rng.integers(2, largest_fibre + 1))
        fibres, left_over = divmod(num_nodes, fibre_size)
        base = random_graph(fibres + left_over, rng)
        # For each base node, the nodes that it becomes.
        members = [np.arange(fibre_size) + fibre_size * v for v in range(fibres)]
        members += [np.array([fibre_size * fibres + v]) for v in range(left_over)]

        def lift() -> Graph:
            linked = np.zeros((num_nodes, num_nodes), bool)
            for u, v in base.edges():
                linked[members[u], rng.permutation(members[v])] = True
            return Graph.from_adjacency(linked | linked.T)

        return lift(), lift()

    return _until_different(draw)


def fewest_switching_nodes(matrix: str) -> int:
    """The smallest size for which :func:`switched_pair` can keep this matrix's spectrum."""
    require_matrix(matrix)
    return 8 if matrix == "adjacency" else 10


def switched_pair(num_nodes: int, rng: np.random.Generator, matrix: str = "laplacian") -> Pair:
    """A random graph and its Godsil-McKay switch, which are cospectral.

    Nodes 0 to 3 induce a regular graph, and each other node has 0, 2 or 4 neighbours among them.
    The switch gives a node with two of them the other two.
    """
    _require_nodes(num_nodes, fewest_switching_nodes(matrix), f"a switch for the {matrix} matrix")
    # With their complements, these are the six ways to pick two of the four nodes.
    halves = np.array([[1, 1, 0, 0], [1, 0, 1, 0], [1, 0, 0, 1]], bool)
    rest = num_nodes - 4

    def draw() -> Pair:
        # `split` is [k, 4]: for each node that is switched, its two neighbours among the four.
        if matrix == "adjacency":
            count = int(rng.integers(3, rest + 1))
            complemented = rng.random((count, 1)) < 0.5
            split = halves[np.arange(count) % 3] ^ complemented
        else:  # The degrees must survive the switch too, so each half comes with its complement.
            count = int(rng.integers(3, rest // 2 + 1))
            chosen = halves[np.arange(count) % 3]
            split = np.concatenate([chosen, ~chosen])
        steps = 1 + np.flatnonzero(rng.random(2) < 0.5)  # Any subset of {1, 2}.
        linked = np.zeros((num_nodes, num_nodes), bool)
        linked[:4, :4] = _circulant(4, steps).adjacency()
        linked[4:, 4:] = random_graph(rest, rng).adjacency()
        linked[4:, :4] = rng.random((rest, 1)) < 0.3  # All four as neighbours, or none.

        def attached(rows: Array) -> Graph:
            linked[4 : 4 + len(rows), :4] = rows
            return Graph.from_adjacency(linked | linked.T)

        return attached(split), attached(~split)

    return _until_different(draw)


def _require_nodes(num_nodes: int, fewest: int, what: str) -> None:
    if num_nodes < fewest:
        raise InputError(f"it takes at least {fewest} nodes to build {what}, got {num_nodes}")


def _proved_different(g: Graph, h: Graph) -> bool:
    return not wl_test(g, h, test="fwl2")


def _until_different(draw: Callable[[], Pair]) -> Pair:
    """Draw again until the two graphs are certainly not isomorphic."""
    while True:
        pair = draw()
        if _proved_different(*pair):
            return pair
