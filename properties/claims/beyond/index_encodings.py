"""Claims about giving each node its own number, as a one-hot *id*, among its features.

Ids let a network tell all nodes apart, but make its output depend on the numbering. *Relational
pooling* removes that by averaging over every way to hand out the ids.
"""

from gnncheck.generators.pairs import wl_tied_pairs
from gnncheck.properties.claims.beyond.bounds import HIDDEN, outputs, stays_within
from gnncheck.properties.claims.beyond.ties import small_ties
from gnncheck.properties.claims.case import ClaimCase
from gnncheck.properties.claims.claim import Inputs, holds, refuted
from gnncheck.properties.claims.figures import show_renumbered
from gnncheck.properties.claims.inputs import any_graph
from gnncheck.properties.claims.lectures.layers import WIDTH, commutes_with_relabelling
from gnncheck.properties.claims.tables import show_compared
from gnncheck.properties.claims.trial import Trial
from gnncheck.reference.architectures.index_encodings import OneHotIdGNN, RelationalPooling


@refuted(
    "index_pe.one_sample_invariant",
    "With one assignment of one-hot ids, a graph's output does not depend on its numbering.",
    any_graph(),
)
def one_sample_invariant(case: ClaimCase, trial: Trial) -> bool:
    """The ids are the numbering, given as features. Another numbering is another input."""
    graph, n = case.graph, case.graph.num_nodes
    new_numbers = trial.permutation(n)
    renumbered = graph.relabel(new_numbers)
    show_renumbered(trial, graph, new_numbers)
    trial.note("The network separates a graph from itself, so its other splits prove nothing.")

    network = trial.module(OneHotIdGNN(WIDTH, HIDDEN, num_layers=2, max_nodes=n))
    before, after = outputs(trial, network, [graph, renumbered])
    show_compared(trial, "the network's output", {"as given": before, "renumbered": after})
    return trial.same(before, after)


@holds(
    "index_pe.full_average_invariant",
    "The average over all n! assignments of ids does not depend on the numbering.",
    any_graph(sweep_nodes=4, max_nodes=6, effort=0.4),
)
def full_average_invariant(case: ClaimCase, trial: Trial) -> bool:
    """Renumbering the graph only reorders the n! terms of the average."""
    network = trial.module(RelationalPooling(WIDTH, HIDDEN, num_layers=2))
    return commutes_with_relabelling(trial, network, case.graph, per_node=False)


@refuted(
    "index_pe.full_average_bounded_by_wl",
    "Graphs that the WL test ties get equal averages over all assignments of ids.",
    Inputs(sweep=lambda: small_ties(6), strategy=wl_tied_pairs(max_nodes=6), effort=0.2),
)
def full_average_bounded_by_wl(case: ClaimCase, trial: Trial) -> bool:
    """In every term the nodes can be told apart, so the network can see cycles. Averaging removes
    the numbering and keeps that.
    """
    # A wide network with a strongly curved activation makes the two averages differ clearly.
    network = trial.module(RelationalPooling(WIDTH, 2 * HIDDEN, num_layers=2, activation="sine"))
    why = "With ids, a node sees when two of its neighbours share a neighbour."
    return stays_within(case, trial, network, "wl", why)
