"""Claims about colour refinement and the Weisfeiler-Leman (WL) test.

A node's *signature* is its colour with the multiset of its neighbours' colours. In each round, a
*palette* gives every signature a new colour. The *partition* says which nodes share a colour,
whatever its number. The test *ties* two graphs if their histograms of colours always agree.

A claim's function gives True if its statement is true of one case, and its docstring says why, for
the claims page. ``@holds`` expects that of every case, and ``@refuted`` expects a counterexample.
``Inputs`` takes a sweep of all small cases, and a Hypothesis strategy for more. The ``trial`` gives
random values, drops a case that fails a premise (``assume``), and collects notes and figures.
``trial.component(x)`` is the user's replacement for ``x`` if there is one, and otherwise ``x``.
"""

from collections.abc import Hashable, Iterator, Sequence
from itertools import chain, pairwise

import networkx as nx
import numpy as np
from hypothesis import strategies as st
from torch_geometric.nn import WLConv

from gnncheck.generators.families import atlas, small_labelled_graphs
from gnncheck.generators.pairs import wl_tied_pairs
from gnncheck.generators.strategies import graphs
from gnncheck.properties.claims.case import ClaimCase
from gnncheck.properties.claims.claim import Erratum, Inputs, holds, refuted
from gnncheck.properties.claims.drawings import Figure, Table
from gnncheck.properties.claims.figures import coloured, row_of_rounds, show_refinement
from gnncheck.properties.claims.inputs import (
    Pair,
    any_graph,
    any_labelled_graphs,
    atlas_pairs,
    pairs_sharing,
    same_size_pairs,
    with_labels,
)
from gnncheck.properties.claims.lectures.isomorphism import eigenvalues, isomorphic, show_spectra
from gnncheck.properties.claims.trial import Trial
from gnncheck.reference.graphs.convert import as_graph
from gnncheck.reference.graphs.graph import Graph
from gnncheck.reference.isomorphism.degrees import degree_sequence
from gnncheck.reference.isomorphism.partitions import (
    joined,
    partition,
    signatures,
    starting_colours,
)
from gnncheck.reference.isomorphism.refinement import color_refinement, wl_test
from gnncheck.reference.isomorphism.spectra import spectral_test

#: Only graphs with the same degrees can tie, so these pairs hold all the small ties.
TIED = Inputs(sweep=lambda: atlas_pairs(6, sharing=degree_sequence), strategy=wl_tied_pairs())
#: Most labelled graphs are stable after a round or two. Trees and tied pairs give the long runs.
REFINABLE = Inputs(
    sweep=lambda: chain(small_labelled_graphs(), TIED.sweep()),
    strategy=st.one_of(any_labelled_graphs().strategy, graphs(tree=True), TIED.strategy),
)


def show_signatures(trial: Trial, graph: Graph, new_colours: Sequence[int]) -> None:
    """A row for each node: its starting colour, its neighbours', and its new one."""
    if not trial.explaining:
        return
    old = np.array(joined(color_refinement(graph, rounds=0).colours))
    cells = []
    for node, is_neighbour in enumerate(graph.adjacency().T > 0):
        heard = ", ".join(map(str, sorted(old[is_neighbour])))
        cells.append([str(old[node]), f"{{{heard}}}", str(new_colours[node])])
    trial.show(Table("a row for each node", sorted(cells), columns=["own", "neighbours", "new"]))


@holds(
    "wl.step_injective",
    "Two nodes get one new colour exactly when their own colours and their neighbours' multisets "
    "of colours agree.",
    any_labelled_graphs(),
)
def step_injective(case: ClaimCase, trial: Trial) -> bool:
    """The palette gives each pair of a colour and a multiset a number of its own. So a round
    forgets nothing that it is shown.
    """
    show_refinement(trial, case.graphs, rounds=1)
    union = Graph.join(case.graphs)
    seen = signatures(union, starting_colours(union))
    new_colours = joined(color_refinement(*case.graphs, rounds=1).colours)
    trial.prefer_as_example(len(set(seen)) < len(seen) and len(set(starting_colours(union))) > 1)
    show_signatures(trial, union, new_colours)
    return partition(new_colours) == partition(seen)


@holds(
    "wl.sound",
    "Different colour histograms mean that the graphs are not isomorphic, with or without labels.",
    Inputs(sweep=small_labelled_graphs, strategy=with_labels(graphs(min_nodes=2))),
)
def sound(case: ClaimCase, trial: Trial) -> bool:
    """By induction on the rounds, an isomorphism maps each node to one of the same colour. So
    isomorphic graphs have equal histograms.
    """
    trial.assume(case.graph.num_nodes > 1)
    renumbered = case.graph.relabel(trial.permutation(case.graph.num_nodes))
    labelled = [case.graph, renumbered]
    unlabelled = [Graph(graph.num_nodes, graph.edge_index) for graph in labelled]
    show_refinement(trial, labelled)
    trial.note("H is G, renumbered. So their histograms must never differ.")

    for g, h in (labelled, unlabelled):
        first, second = color_refinement(g, h).histograms()
        if first != second or not trial.component(wl_test)(g, h):
            return False
    return True


@refuted("wl.complete", "Graphs that the WL test ties are isomorphic.", TIED)
def complete(case: ClaimCase, trial: Trial) -> bool:
    """A node's colour describes only the tree that unfolds from it. In regular graphs of one degree
    all those trees are alike, whatever the cycles.
    """
    trial.assume(trial.component(wl_test)(*case.graphs))
    if isomorphic(*case.graphs):
        return True
    show_refinement(trial, case.graphs)
    trial.note("The histograms agree in every round, but the graphs are not isomorphic.")
    return False


@holds(
    "wl.stabilises",
    "Each round refines the last, and the partition is stable within n rounds.",
    REFINABLE,
)
def stabilises(case: ClaimCase, trial: Trial) -> bool:
    """A new colour includes the old one, so classes can split but never merge. With n nodes there
    can be at most n - 1 splits.
    """
    show_refinement(trial, case.graphs)
    union = Graph.join(case.graphs)
    refinement = color_refinement(*case.graphs)
    trial.prefer_as_example(refinement.rounds >= 3 and len(case.graphs) == 1)
    if refinement.rounds > union.num_nodes:
        return False

    history = [joined(colours) for colours in refinement.history]
    for old, new in pairwise(history):
        # If no classes merged, the old colour tells apart no nodes that the new one does not.
        by_both = partition(zip(old, new, strict=True))
        if by_both != partition(new):
            return False

    last = history[-1]
    after_one_more_round = partition(signatures(union, last))
    return after_one_more_round == partition(last)


@refuted(
    "wl.colours_stop_changing",
    "Within n rounds there is a round in which no node's colour changes.",
    any_graph(),
    Erratum(
        taught="Repeat the refinement until no node's colour changes.",
        corrected="Each new (colour, multiset) gets a fresh colour, so all colours change in "
        "every round. Stop when the partition of the nodes does not change. See wl.stabilises.",
    ),
)
def colours_stop_changing(case: ClaimCase, trial: Trial) -> bool:
    """A colour names a pair of an old colour and a multiset. Each round's pairs are new, even when
    they group the nodes as before.
    """
    graph = case.graph
    # Any graph would do. One in which refinement has work to do shows more.
    degrees = graph.degrees()
    trial.assume(degrees.min() > 0 and len(set(degrees)) > 1)

    palette: dict[Hashable, int] = {"start": 0}
    history = [starting_colours(graph)]
    for _ in range(graph.num_nodes):
        seen = signatures(graph, history[-1])
        for signature in seen:
            if signature not in palette:
                palette[signature] = len(palette)
        history.append([palette[signature] for signature in seen])

    trial.show(*row_of_rounds(graph, history))
    partitions = [partition(colours) for colours in history]
    stable_from = partitions.index(partitions[-1])
    text = "The partition is final after round {}, but its colours are always new."
    trial.note(text, stable_from)

    return any(old == new for old, new in pairwise(history))


@refuted(
    "wl.separate_palettes_suffice",
    "Each graph may number its colours by itself: equal histograms still mean a tie.",
    Inputs(sweep=lambda: atlas_pairs(5), strategy=same_size_pairs()),
)
def separate_palettes_suffice(case: ClaimCase, trial: Trial) -> bool:
    """A colour's number means nothing by itself. With two palettes, one number may stand for degree
    1 here and degree 2 there.
    """
    g, h = case.graphs
    g_alone, h_alone = color_refinement(g), color_refinement(h)
    trial.assume(g_alone.histograms() == h_alone.histograms())

    g_shared, h_shared = color_refinement(g, h).colours
    trial.show(
        coloured(g, g_alone.colours[0].tolist(), "G, in its own palette"),
        coloured(h, h_alone.colours[0].tolist(), "H, in its own palette"),
    )
    trial.show(
        coloured(g, g_shared.tolist(), "G, in one palette"),
        coloured(h, h_shared.tolist(), "H, in the same"),
    )
    trial.note("Numbered apart, the histograms agree. With one palette they do not.")
    return wl_test(g, h)


@holds(
    "wl.first_round_is_degrees",
    "On an unlabelled graph, the first round sorts the nodes by degree.",
    any_graph(sweep_nodes=6),
)
def first_round_is_degrees(case: ClaimCase, trial: Trial) -> bool:
    """All nodes start with one colour, so the multisets of neighbours differ only in size."""
    show_refinement(trial, case.graphs, rounds=1)
    colours = color_refinement(case.graph, rounds=1).colours[0]
    trial.show(Figure(case.graph, "each node's degree", labels=case.graph.degrees().tolist()))
    return partition(colours) == partition(case.graph.degrees())


def _is_tree(graph: Graph) -> bool:
    return bool(nx.is_tree(graph.to_networkx()))


def _trees_and_rivals() -> Iterator[Pair]:
    """Pairs with the same degrees: small graphs with as many edges as a tree, then larger trees."""
    small = [graph for n in range(1, 8) for graph in atlas(n)]
    as_sparse_as_trees = [graph for graph in small if len(graph.edges()) == graph.num_nodes - 1]
    yield from pairs_sharing(as_sparse_as_trees, degree_sequence)
    for n in (8, 9):
        trees = map(as_graph, nx.nonisomorphic_trees(n))
        yield from pairs_sharing(trees, degree_sequence)


def _rewired(tree: Graph, choice: int) -> Pair:
    """The tree, and the same with edges a-b and c-d turned into a-d and c-b. Degrees are kept.

    ``choice`` picks one of the possible exchanges.
    """
    edges = tree.edges()
    linked = tree.adjacency()
    exchanges = []
    for a, b in edges:
        for c, d in tree.edge_index.T.tolist():  # Each edge in both directions.
            are_distinct = len({a, b, c, d}) == 4
            if are_distinct and not linked[a, d] and not linked[c, b]:
                exchanges.append((a, b, c, d))
    if not exchanges:  # As in a star.
        return tree, Graph.from_edges(tree.num_nodes, edges)

    a, b, c, d = exchanges[choice % len(exchanges)]
    kept = [edge for edge in edges if set(edge) not in ({a, b}, {c, d})]
    return tree, Graph.from_edges(tree.num_nodes, [*kept, (a, d), (c, b)])


@holds(
    "wl.identifies_trees",
    "The WL test tells a tree from every graph that is not isomorphic to it.",
    Inputs(
        sweep=_trees_and_rivals,
        strategy=st.builds(
            _rewired, graphs(min_nodes=8, max_nodes=16, tree=True), st.integers(0, 255)
        ),
    ),
)
def identifies_trees(case: ClaimCase, trial: Trial) -> bool:
    """The stable colours describe what unfolds from each node. Without cycles, that is enough to
    rebuild the whole tree.
    """
    trial.assume(any(map(_is_tree, case.graphs)) and not isomorphic(*case.graphs))
    show_refinement(trial, case.graphs)
    return not trial.component(wl_test)(*case.graphs)


@refuted("wl.sees_spectrum", "Graphs that the WL test ties have one spectrum.", TIED)
def sees_spectrum(case: ClaimCase, trial: Trial) -> bool:
    """The spectrum counts closed walks, such as triangles. Refinement cannot tell a walk that
    returns from one that goes on to a node of the same colour.
    """
    g, h = case.graphs
    trial.assume(trial.component(wl_test)(g, h))
    show_refinement(trial, case.graphs)
    trial.note("The Laplacians' eigenvalues are {} and {}.", eigenvalues(g), eigenvalues(h))
    show_spectra(trial, g, h)
    return spectral_test(g, h)


@holds(
    "wl.matches_pyg",
    "Refinement gives the same partition as PyG's WLConv, round by round.",
    REFINABLE,
)
def matches_pyg(case: ClaimCase, trial: Trial) -> bool:
    """WLConv also numbers each pair of a colour and a multiset. The numbers may differ, so the
    partitions are compared.
    """
    refinement = color_refinement(*case.graphs)
    trial.prefer_as_example(refinement.rounds >= 3)
    union = Graph.join(case.graphs)
    edges = trial.edges(union)

    layer = WLConv()
    ours = [joined(refinement.after(0))]  # [round][node]
    theirs = [starting_colours(union)]
    for rounds in range(1, refinement.rounds + 2):  # Up to one round after it is stable.
        ours.append(joined(refinement.after(rounds)))
        theirs.append(layer(trial.index(theirs[-1]), edges).tolist())

    trial.show(*row_of_rounds(union, ours, name="refinement"))
    trial.show(*row_of_rounds(union, theirs, name="WLConv"))
    return list(map(partition, ours)) == list(map(partition, theirs))
