"""Trying a network on a pair of graphs that an exact test ties."""

from collections.abc import Callable, Sequence

from torch import Tensor

from gnncheck.properties.claims.case import ClaimCase
from gnncheck.properties.claims.lectures.layers import WIDTH
from gnncheck.properties.claims.outcome import Figure
from gnncheck.properties.claims.trial import Trial
from gnncheck.reference.graphs.graph import Graph
from gnncheck.reference.isomorphism.partitions import batch_vector, joined
from gnncheck.reference.isomorphism.refinement import color_refinement, wl_test

Network = Callable[[Tensor, Tensor, Tensor], Tensor]
HIDDEN = 4


def colour_features(trial: Trial, graphs: Sequence[Graph]) -> Tensor:
    """A random row for each stable colour. They tell a network nothing that `wl` does not know."""
    colours = joined(color_refinement(*graphs).colours)
    return trial.normal(max(colours) + 1, WIDTH)[trial.index(colours)]


def outputs(
    trial: Trial, network: Network, graphs: Sequence[Graph], x: Tensor | None = None
) -> Tensor:
    """A row for each graph. The features default to one random row for all nodes."""
    union = Graph.join(graphs)
    if x is None:
        x = trial.normal(1, WIDTH).expand(union.num_nodes, -1)
    return network(x, trial.edges(union), trial.index(batch_vector(graphs)))


def keeps_tie(case: ClaimCase, trial: Trial, network: Network, test: str) -> bool:
    """Whether two graphs that the test ties get one output. Only real ties count as examples."""
    g, h = case.graphs
    trial.assume(g.num_edges and wl_test(g, h, test=test))
    x = colour_features(trial, case.graphs)
    x = x[trial.index([*range(len(x)), *range(g.num_nodes)])]
    first, second, edited = outputs(trial, network, [g, h, g.without_edges([0])], x)
    trial.note("The test {} ties them, so the network should too.", test)
    if not trial.same(first, second):
        return False
    # A network that cannot even see a missing edge would keep every tie.
    trial.assume(not trial.same(first, edited))
    return True


def stays_within(case: ClaimCase, trial: Trial, network: Network, test: str, why: str) -> bool:
    """The same question, where a split is expected: it must come from the structure alone."""
    g, h = case.graphs
    trial.assume(wl_test(g, h, test=test))
    copy = g.relabel(trial.permutation(g.num_nodes))
    first, second, again = outputs(trial, network, [g, h, copy])
    trial.assume(trial.same(first, again))
    trial.show(Figure(g), Figure(h))
    trial.note("The test {} ties them, and the network does not. {}", test, why)
    return trial.same(first, second)
