"""Claims about isomorphism itself, and about the test that compares two graphs' degrees.

Graphs are *isomorphic* if renumbering one gives the other. They are *cospectral* if their
Laplacians have the same eigenvalues.

A claim's function gives True if its statement is true of one case, and its docstring says why, for
the claims page. ``@holds`` expects that of every case, and ``@refuted`` expects a counterexample.
``Inputs`` takes a sweep of all small cases, and a Hypothesis strategy for more. The ``trial`` gives
random values, drops a case that fails a premise (``assume``), and collects notes and figures.
"""

from collections.abc import Mapping
from operator import eq

import networkx as nx
import numpy as np

from gnncheck.generators.pairs import cospectral_pairs
from gnncheck.properties.claims.case import ClaimCase
from gnncheck.properties.claims.claim import Inputs, holds, refuted
from gnncheck.properties.claims.drawings import Figure, Table
from gnncheck.properties.claims.figures import coloured, show_renumbered
from gnncheck.properties.claims.inputs import any_graph, any_labelled_graphs, atlas_pairs
from gnncheck.properties.claims.tables import show_bars, show_compared, yes_or_no
from gnncheck.properties.claims.trial import Trial
from gnncheck.reference.graphs.graph import Array, Graph
from gnncheck.reference.isomorphism.bijections import is_isomorphism
from gnncheck.reference.isomorphism.degrees import degree_sequence, degree_test
from gnncheck.reference.isomorphism.spectra import characteristic_polynomial, spectral_test


def isomorphic(g: Graph, h: Graph) -> bool:
    """As networkx decides it, with node labels."""
    return bool(nx.is_isomorphic(g.to_networkx(), h.to_networkx(), node_match=eq))


def eigenvalues(graph: Graph) -> Array:
    """The Laplacian's eigenvalues by NumPy alone, to check the exact tests against."""
    laplacian = np.diag(graph.degrees()) - graph.adjacency()
    values: Array = np.linalg.eigvalsh(laplacian)
    return values


def spectrum_key(graph: Graph) -> tuple[int, ...]:
    """Whole numbers that are equal for two graphs exactly when they are cospectral."""
    return tuple(characteristic_polynomial(graph))


def _edited(graph: Graph, trial: Trial) -> list[Graph]:
    """The graph with an edge added or removed, with an edge moved, and with a label changed."""
    n, edges, labels = graph.num_nodes, graph.edges(), graph.node["label"]
    ends = trial.rng.choice(n, 2, replace=False).tolist()
    pair = min(ends), max(ends)
    toggled = set(edges) ^ {pair}
    moved = set(edges[1:]) | {pair}
    return [
        Graph.from_edges(n, toggled).with_node(label=labels),
        Graph.from_edges(n, moved).with_node(label=labels),
        graph.with_node(label=[labels[0] + 1, *labels[1:]]),
    ]


def show_degrees(trial: Trial, graphs: Mapping[str, Graph]) -> None:
    """Draw the graphs with their degrees before any other figure, and list the degrees sorted."""
    if not trial.explaining:
        return
    row = [coloured(g, g.degrees().tolist(), f"{name}, with degrees") for name, g in graphs.items()]
    trial.figures.insert(0, tuple(row))
    sequences = {name: degree_sequence(graph) for name, graph in graphs.items()}
    show_compared(trial, "the degrees in order", sequences)


def show_spectra(trial: Trial, g: Graph, h: Graph, names: tuple[str, str] = ("G", "H")) -> None:
    if trial.explaining:
        spectra = dict(zip(names, (eigenvalues(g), eigenvalues(h)), strict=True))
        show_bars(trial, "the Laplacian's eigenvalues in order", spectra)


@holds(
    "isomorphism.checker_agrees",
    "The checker for a given bijection agrees with networkx, on relabelled and on edited graphs.",
    any_labelled_graphs(),
)
def checker_agrees(case: ClaimCase, trial: Trial) -> bool:
    """A bijection is an isomorphism when it sends edges to edges and keeps the labels. Checking one
    is easy; the hard part is finding it among n!.
    """
    graph = case.graphs[0]
    trial.assume(graph.num_nodes > 1)
    mapping = trial.permutation(graph.num_nodes)
    relabelled = graph.relabel(mapping)

    # The mapping is an isomorphism onto another graph exactly if that graph is its image.
    image = nx.relabel_nodes(graph.to_networkx(), dict(enumerate(mapping.tolist())))
    answers = []
    for other in (relabelled, graph, *_edited(relabelled, trial)):
        by_checker = is_isomorphism(graph, other, mapping)
        by_networkx = nx.utils.graphs_equal(image, other.to_networkx())
        answers.append([yes_or_no(by_checker), yes_or_no(by_networkx)])
        if by_checker != by_networkx:
            trial.show(Figure(graph), Figure(other))
            trial.note("They disagree about the mapping {}.", mapping)
            return False
    show_renumbered(trial, graph, mapping)
    others = ["renumbered", "as given", "an edge more or less", "an edge moved", "a label changed"]
    trial.show(
        Table(
            "is that renumbering an isomorphism onto it?",
            answers,
            rows=others,
            columns=["checker", "networkx"],
        )
    )
    trial.note("Both accept the mapping {}, and they agree on three edited copies.", mapping)

    # The checker must also accept a mapping that networkx finds by itself.
    found = nx.vf2pp_isomorphism(graph.to_networkx(), relabelled.to_networkx(), "label")
    return found is not None and is_isomorphism(graph, relabelled, found)


@holds("degrees.invariant", "Isomorphic graphs have one multiset of degrees.", any_graph())
def degrees_invariant(case: ClaimCase, trial: Trial) -> bool:
    """An isomorphism maps a node's neighbours one to one onto those of its image."""
    graph = case.graph
    trial.assume(graph.num_nodes > 1)
    relabelled = graph.relabel(trial.permutation(graph.num_nodes))
    show_degrees(trial, {"as given": graph, "renumbered": relabelled})
    return degree_test(graph, relabelled)


@refuted(
    "degrees.split_cospectral",
    "Graphs with one Laplacian spectrum that are not isomorphic differ in their degrees.",
    Inputs(sweep=lambda: atlas_pairs(7, sharing=spectrum_key), strategy=cospectral_pairs()),
)
def split_cospectral(case: ClaimCase, trial: Trial) -> bool:
    """The degrees split both cospectral pairs on 6 nodes, but that is luck. On 7 nodes some pairs
    pass both tests.
    """
    g, h = case.graphs
    trial.assume(spectral_test(g, h) and not isomorphic(g, h))
    show_spectra(trial, g, h)
    show_degrees(trial, {"G": g, "H": h})
    trial.note("They are cospectral and not isomorphic, and have degrees {}.", degree_sequence(g))
    return not degree_test(g, h)
