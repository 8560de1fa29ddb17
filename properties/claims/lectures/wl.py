"""Claims about colour refinement and the Weisfeiler-Leman test."""

from collections.abc import Hashable, Iterator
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
from gnncheck.properties.claims.figures import coloured, round_figures, show_refinement
from gnncheck.properties.claims.inputs import (
    Pair,
    any_graph,
    any_labelled_graphs,
    atlas_pairs,
    pairs_sharing,
    same_size_pairs,
    with_labels,
)
from gnncheck.properties.claims.lectures.isomorphism import isomorphic
from gnncheck.properties.claims.lectures.spectra import eigenvalues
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
TIED = Inputs(lambda: atlas_pairs(6, sharing=degree_sequence), wl_tied_pairs())
#: Labels settle most graphs in a round or two, so trees and tied pairs supply the long runs.
REFINABLE = Inputs(
    lambda: chain(small_labelled_graphs(), TIED.sweep()),
    st.one_of(any_labelled_graphs().strategy, graphs(tree=True), TIED.strategy),
)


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
    found = joined(color_refinement(*case.graphs, rounds=1).colours)
    return partition(found) == partition(signatures(union, starting_colours(union)))


@holds(
    "wl.sound",
    "Different colour histograms mean that the graphs are not isomorphic, with or without labels.",
    Inputs(small_labelled_graphs, with_labels(graphs(min_nodes=2))),
)
def sound(case: ClaimCase, trial: Trial) -> bool:
    """By induction on the rounds, an isomorphism maps each node to one of the same colour. So
    isomorphic graphs have equal histograms.
    """
    trial.assume(case.graph.num_nodes > 1)
    pair = case.graph, case.graph.relabel(trial.permutation(case.graph.num_nodes))
    show_refinement(trial, pair)
    for g, h in pair, [Graph(graph.num_nodes, graph.edge_index) for graph in pair]:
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
    show_refinement(trial, case.graphs)
    trial.note("The histograms agree in every round, but the graphs are not isomorphic.")
    return isomorphic(*case.graphs)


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
    union, refinement = Graph.join(case.graphs), color_refinement(*case.graphs)
    history = [joined(colours) for colours in refinement.history]
    return (
        refinement.rounds <= union.num_nodes
        and all(
            partition(zip(old, new, strict=True)) == partition(new)
            for old, new in pairwise(history)
        )
        and partition(signatures(union, history[-1])) == partition(history[-1])
    )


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
    trial.assume(graph.degrees().min() and len(set(graph.degrees())) > 1)
    palette: dict[Hashable, int] = {"start": 0}
    history = [starting_colours(graph)]
    for _ in range(graph.num_nodes):
        history.append(
            [palette.setdefault(s, len(palette)) for s in signatures(graph, history[-1])]
        )
    trial.show(*round_figures([graph], [[np.array(colours)] for colours in history])[0])
    settled = [partition(colours) for colours in history].index(partition(history[-1]))
    trial.note("The partition is final after round {}, but its colours are always new.", settled)
    return any(old == new for old, new in pairwise(history))


@refuted(
    "wl.separate_palettes_suffice",
    "Each graph may number its colours by itself: equal histograms still mean a tie.",
    Inputs(lambda: atlas_pairs(5), same_size_pairs()),
)
def separate_palettes_suffice(case: ClaimCase, trial: Trial) -> bool:
    """A colour's number means nothing by itself. With two palettes, one number may stand for degree
    1 here and degree 2 there.
    """
    first, second = (color_refinement(graph) for graph in case.graphs)
    trial.assume(first.histograms() == second.histograms())
    for graph, alone, shared in zip(
        case.graphs, (first, second), color_refinement(*case.graphs).colours, strict=True
    ):
        own = coloured(graph, alone.colours[0].tolist(), "its own palette")
        trial.show(own, coloured(graph, shared.tolist(), "one palette for both"))
    trial.note("Numbered apart, the histograms agree. With one palette they do not.")
    return wl_test(*case.graphs)


@holds(
    "wl.first_round_is_degrees",
    "On an unlabelled graph, the first round sorts the nodes by degree.",
    any_graph(sweep_nodes=6),
)
def first_round_is_degrees(case: ClaimCase, trial: Trial) -> bool:
    """All nodes start with one colour, so the multisets of neighbours differ only in size."""
    show_refinement(trial, case.graphs, rounds=1)
    (colours,) = color_refinement(case.graph, rounds=1).colours
    return partition(colours) == partition(case.graph.degrees())


def _is_tree(graph: Graph) -> bool:
    return bool(nx.is_tree(graph.to_networkx()))


def _trees_and_rivals() -> Iterator[Pair]:
    """Each small tree beside every graph, and each larger one beside every tree, of its degrees."""
    small = chain.from_iterable(map(atlas, range(1, 8)))
    yield from pairs_sharing(
        (graph for graph in small if len(graph.edges()) == graph.num_nodes - 1),
        degree_sequence,
    )
    for n in (8, 9):
        yield from pairs_sharing(map(as_graph, nx.nonisomorphic_trees(n)), degree_sequence)


def _rewired(tree: Graph, choice: int) -> Pair:
    """The tree, and the same with two edges' ends exchanged, which keeps every degree."""
    edges = tree.edges()
    present = {frozenset(edge) for edge in edges}
    options = [
        [*(edge for edge in edges if {*edge} not in ({a, b}, {c, d})), (a, d), (c, b)]
        for a, b in edges
        for c, d in tree.edge_index.T.tolist()
        if len({a, b, c, d}) == 4 and not present & {frozenset((a, d)), frozenset((c, b))}
    ]
    return tree, Graph.from_edges(
        tree.num_nodes, options[choice % len(options)] if options else edges
    )


@holds(
    "wl.identifies_trees",
    "The WL test tells a tree from every graph that is not isomorphic to it.",
    Inputs(
        _trees_and_rivals,
        st.builds(_rewired, graphs(min_nodes=8, max_nodes=16, tree=True), st.integers(0, 255)),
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
    trial.assume(trial.component(wl_test)(*case.graphs))
    show_refinement(trial, case.graphs)
    trial.note("The Laplacians' eigenvalues are {} and {}.", *map(eigenvalues, case.graphs))
    g, h = case.graphs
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
    show_refinement(trial, case.graphs)
    union, refinement = Graph.join(case.graphs), color_refinement(*case.graphs)
    layer, colours, edges = WLConv(), trial.index(starting_colours(union)), trial.edges(union)
    for done in range(1, refinement.rounds + 2):
        colours = layer(colours, edges)
        if partition(colours.tolist()) != partition(joined(refinement.after(done))):
            return False
    return True
