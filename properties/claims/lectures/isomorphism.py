"""Claims about isomorphism itself, and about the degree test."""

from operator import eq

import networkx as nx

from gnncheck.generators.pairs import cospectral_pairs
from gnncheck.properties.claims.case import ClaimCase
from gnncheck.properties.claims.claim import Inputs, holds, refuted
from gnncheck.properties.claims.inputs import any_graph, any_labelled_graphs, atlas_pairs
from gnncheck.properties.claims.outcome import Figure
from gnncheck.properties.claims.trial import Trial
from gnncheck.reference.graphs.graph import Graph
from gnncheck.reference.isomorphism.bijections import is_isomorphism
from gnncheck.reference.isomorphism.degrees import degree_sequence, degree_test
from gnncheck.reference.isomorphism.spectra import characteristic_polynomial, spectral_test


def isomorphic(g: Graph, h: Graph) -> bool:
    """As networkx decides it, with node labels."""
    return bool(nx.is_isomorphic(g.to_networkx(), h.to_networkx(), node_match=eq))


def spectrum_key(graph: Graph) -> tuple[int, ...]:
    return tuple(characteristic_polynomial(graph))


def _edited(graph: Graph, trial: Trial) -> list[Graph]:
    """The graph with an edge added or removed, with an edge moved, and with a label changed."""
    labels = graph.node["label"]
    pair = tuple(sorted(trial.rng.choice(graph.num_nodes, 2, replace=False).tolist()))
    toggled, moved = set(graph.edges()) ^ {pair}, set(graph.edges()[1:]) | {pair}
    return [
        *(
            Graph.from_edges(len(labels), edges).with_node(label=labels)
            for edges in (toggled, moved)
        ),
        graph.with_node(label=[labels[0] + 1, *labels[1:]]),
    ]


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
    image = nx.relabel_nodes(graph.to_networkx(), dict(enumerate(mapping.tolist())))
    for other in (relabelled, graph, *_edited(relabelled, trial)):
        if is_isomorphism(graph, other, mapping) != nx.utils.graphs_equal(
            image, other.to_networkx()
        ):
            trial.show(Figure(graph), Figure(other))
            trial.note("They disagree about the mapping {}.", mapping)
            return False
    trial.show(Figure(graph, "as given"), Figure(relabelled, "renumbered"))
    trial.note("Both accept the mapping {}, and they agree on three edited copies.", mapping)
    found = nx.vf2pp_isomorphism(graph.to_networkx(), relabelled.to_networkx(), "label")
    return found is not None and is_isomorphism(graph, relabelled, found)


@holds("degrees.invariant", "Isomorphic graphs have one multiset of degrees.", any_graph())
def degrees_invariant(case: ClaimCase, trial: Trial) -> bool:
    """An isomorphism maps a node's neighbours one to one onto those of its image."""
    trial.assume(case.graph.num_nodes > 1)
    pair = case.graph, case.graph.relabel(trial.permutation(case.graph.num_nodes))
    trial.show(*(Figure(one, "degrees", labels=one.degrees().tolist()) for one in pair))
    return degree_test(*pair)


@refuted(
    "degrees.split_cospectral",
    "Graphs with one Laplacian spectrum that are not isomorphic differ in their degrees.",
    Inputs(lambda: atlas_pairs(7, sharing=spectrum_key), cospectral_pairs()),
)
def split_cospectral(case: ClaimCase, trial: Trial) -> bool:
    """The degrees split both cospectral pairs on 6 nodes, but that is luck. On 7 nodes some pairs
    pass both tests.
    """
    g, h = case.graphs
    trial.assume(spectral_test(g, h) and not isomorphic(g, h))
    trial.show(*(Figure(one, "degrees", labels=one.degrees().tolist()) for one in (g, h)))
    trial.note("They are cospectral and not isomorphic, and have degrees {}.", degree_sequence(g))
    return not degree_test(g, h)
