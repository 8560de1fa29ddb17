"""Tests of whether a network is *bounded* by an exact test of isomorphism, such as WL.

The exact test *ties* two graphs if it cannot tell them apart. It bounds a network if, whatever the
weights, tied graphs get the same output.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from gnncheck.properties.claims.case import ClaimCase
from gnncheck.properties.claims.lectures.layers import WIDTH
from gnncheck.properties.claims.tables import show_compared
from gnncheck.properties.claims.trial import Trial
from gnncheck.reference.graphs.graph import Graph
from gnncheck.reference.isomorphism.partitions import batch_vector, joined
from gnncheck.reference.isomorphism.refinement import color_refinement, wl_test

#: It takes x, edge_index and batch, and gives a row for each graph.
GraphNetwork = Callable[[Tensor, Tensor, Tensor], Tensor]
#: The width of the networks' hidden layers.
HIDDEN = 4


def colour_features(trial: Trial, graphs: Sequence[Graph]) -> Tensor:
    """Node features with one random row for each stable colour, so that they break no tie of WL."""
    colours = joined(color_refinement(*graphs).colours)
    return trial.normal(max(colours) + 1, WIDTH)[trial.index(colours)]


def outputs(
    trial: Trial, network: GraphNetwork, graphs: Sequence[Graph], x: Tensor | None = None
) -> Tensor:
    """A row for each graph. The features default to one random row for all nodes."""
    union = Graph.join(graphs)
    if x is None:
        x = trial.normal(1, WIDTH).expand(union.num_nodes, -1)
    return network(x, trial.edges(union), trial.index(batch_vector(graphs)))


def keeps_tie(case: ClaimCase, trial: Trial, network: GraphNetwork, test: str) -> bool:
    """Whether two graphs that the test ties get one output."""
    g, h = case.graphs
    trial.assume(g.num_edges and wl_test(g, h, test=test))

    # A third graph is the control: g without one edge, and with g's features.
    x = colour_features(trial, case.graphs)
    x = torch.cat([x, x[: g.num_nodes]])
    first, second, control = outputs(trial, network, [g, h, g.without_edges([0])], x)

    show_compared(
        trial, "the network's output", {"G": first, "H": second, "G less an edge": control}
    )
    trial.note("The test {} ties them, so the network should too.", test)
    if not trial.same(first, second):
        return False
    # A network that cannot even see a missing edge would keep every tie.
    trial.assume(not trial.same(first, control))
    return True


def stays_within(case: ClaimCase, trial: Trial, network: GraphNetwork, test: str, why: str) -> bool:
    """Whether two tied graphs get one output, for a network that is expected to tell them apart.

    ``why`` is a sentence for the claims page, on how the network tells them apart.
    """
    g, h = case.graphs
    trial.assume(wl_test(g, h, test=test))

    # Telling g from h means nothing if the network also tells g from a renumbered copy.
    copy = g.relabel(trial.permutation(g.num_nodes))
    first, second, of_copy = outputs(trial, network, [g, h, copy])
    trial.assume(trial.same(first, of_copy))

    show_compared(trial, "the network's output", {"G": first, "G renumbered": of_copy, "H": second})
    trial.note("The test {} ties them, and the network does not. {}", test, why)
    return trial.same(first, second)
