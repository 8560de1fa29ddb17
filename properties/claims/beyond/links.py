"""Claims about predicting links."""

from itertools import combinations

import numpy as np

from gnncheck.properties.claims.beyond.bounds import HIDDEN
from gnncheck.properties.claims.case import ClaimCase
from gnncheck.properties.claims.claim import holds, refuted
from gnncheck.properties.claims.inputs import any_graph
from gnncheck.properties.claims.lectures.layers import WIDTH
from gnncheck.properties.claims.outcome import Figure
from gnncheck.properties.claims.trial import Trial
from gnncheck.reference.architectures.links import LinkPredictor, MarkedLinkPredictor
from gnncheck.reference.isomorphism.refinement import color_refinement


@refuted(
    "link.node_embeddings_count_common_neighbours",
    "For some weights, a decoder on node embeddings counts a missing link's common neighbours.",
    any_graph(sweep_nodes=6),
)
def node_embeddings_count_common_neighbours(case: ClaimCase, trial: Trial) -> bool:
    """Nodes of one colour get one embedding. A decoder that sees only the two ends cannot know how
    they lie to each other.
    """
    graph, linked = case.graph, case.graph.adjacency()
    common, (colours,) = linked @ linked, color_refinement(graph).colours
    missing = [pair for pair in combinations(range(graph.num_nodes), 2) if not linked[pair]]
    for one, other in combinations(missing, 2):
        ends = np.array([one, other])
        if common[one] != common[other] and set(colours[ends[0]]) == set(colours[ends[1]]):
            trial.show(
                *(
                    Figure(graph, f"{common[p]} in common", colours.tolist(), marked=p)
                    for p in (one, other)
                )
            )
            trial.note("The pairs' ends have the same colours, so all weights give one score.")
            network = trial.module(LinkPredictor(WIDTH, HIDDEN, 3))
            x = trial.normal(1, WIDTH).expand(graph.num_nodes, -1)
            return not trial.same(*network(x, trial.edges(graph), trial.index(ends.T)))
    return True


def _counting_network(trial: Trial) -> MarkedLinkPredictor:
    """Layer 1 finds the nodes with two marked neighbours, and layer 2 adds them up at each end."""
    network = trial.module(MarkedLinkPredictor(WIDTH, 1, 2, activation="relu"), redraw=False)
    for name, parameter in network.named_parameters():
        parameter.fill_({"weight": 1, "bias": 0, "eps": -1}[name.rpartition(".")[2]])
    network.get_parameter("layers.0.mlp.0.weight")[0, :WIDTH] = 0
    network.get_parameter("layers.0.mlp.0.bias").fill_(-1)
    network.get_parameter("decoder.0.weight").copy_(trial.tensor([[0.5, 0]]))
    return network


@holds(
    "link.marked_endpoints_count_common_neighbours",
    "With a pair's two ends marked, two layers with suitable weights count its common neighbours.",
    any_graph(),
)
def marked_endpoints_count_common_neighbours(case: ClaimCase, trial: Trial) -> bool:
    """The marks make the embeddings depend on the pair. A common neighbour is a node that hears
    both marks.
    """
    n, linked = case.graph.num_nodes, case.graph.adjacency()
    pairs = np.triu_indices(n, 1)
    expected = trial.tensor((linked @ linked)[pairs])
    trial.assume(n > 1)
    network = _counting_network(trial)
    scores = network(trial.normal(n, WIDTH), trial.edges(case.graph), trial.index(pairs))
    return trial.same(scores.squeeze(1), expected)
