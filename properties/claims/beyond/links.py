"""Claims about predicting links, and whether a network can count two nodes' common neighbours.

The usual predictor embeds all nodes once, and a *decoder* scores a pair from its two embeddings. A
*marked* one runs again for each pair, with an extra feature that is 1 at the pair's two ends.
"""

from itertools import combinations

import numpy as np

from gnncheck.properties.claims.beyond.bounds import HIDDEN
from gnncheck.properties.claims.case import ClaimCase
from gnncheck.properties.claims.claim import holds, refuted
from gnncheck.properties.claims.drawings import Figure
from gnncheck.properties.claims.inputs import any_graph
from gnncheck.properties.claims.lectures.layers import WIDTH
from gnncheck.properties.claims.tables import show_compared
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
    graph = case.graph
    linked = graph.adjacency()
    common = linked @ linked  # [n, n]: how many neighbours two nodes share
    colours = color_refinement(graph).colours[0]  # [n]: each node's final WL colour
    missing = [pair for pair in combinations(range(graph.num_nodes), 2) if not linked[pair]]

    # Look for two missing links that need different scores, but whose ends look alike.
    for one, other in combinations(missing, 2):
        look_alike = {colours[end] for end in one} == {colours[end] for end in other}
        if not look_alike or common[one] == common[other]:
            continue
        trial.show(
            Figure(graph, "one missing link", colours=colours.tolist(), marked=one),
            Figure(graph, "another", colours=colours.tolist(), marked=other),
        )
        trial.note("The pairs' ends have the same colours, so all weights give one score.")

        network = trial.module(LinkPredictor(WIDTH, HIDDEN, num_layers=3))
        x = trial.normal(1, WIDTH).expand(graph.num_nodes, -1)  # All nodes start alike.
        pairs = trial.index([one, other]).T  # A column for each pair, as in an edge list.
        first, second = network(x, trial.edges(graph), pairs)
        show_compared(trial, "common neighbours", {"one": common[one], "another": common[other]})
        show_compared(trial, "the decoder's score", {"one": first, "another": second})
        return not trial.same(first, second)
    return True  # This graph has no two such links, and so is no counterexample.


def _counting_network(trial: Trial) -> MarkedLinkPredictor:
    """Layer 1 finds the nodes with two marked neighbours, and layer 2 adds them up at each end."""
    predictor = MarkedLinkPredictor(WIDTH, hidden_channels=1, num_layers=2, activation="relu")
    network = trial.module(predictor, redraw_weights=False)

    # With ε = -1 a GIN layer ignores the node itself. These weights then just sum its neighbours.
    values = {"weight": 1, "bias": 0, "eps": -1}
    for name, parameter in network.named_parameters():
        kind = name.split(".")[-1]
        parameter.fill_(values[kind])

    # Layer 1 reads only the marks, and relu(marks - 1) is 1 where both are heard.
    network.get_parameter("layers.0.mlp.0.weight")[0, :WIDTH] = 0
    network.get_parameter("layers.0.mlp.0.bias").fill_(-1)
    # The decoder takes [u + v, u * v]. Both ends now hold the count, so it halves their sum.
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
    n = case.graph.num_nodes
    trial.assume(n > 1)
    linked = case.graph.adjacency()
    common = linked @ linked  # [n, n]: how many neighbours two nodes share
    pairs = np.triu_indices(n, 1)  # Every u < v.

    network = _counting_network(trial)
    x = trial.normal(n, WIDTH)
    scores = network(x, trial.edges(case.graph), trial.index(pairs))  # [pairs, 1]
    names = (f"{u}, {v}" for u, v in zip(*pairs, strict=True))
    rows = {"in common": common[pairs], "the network": scores}
    show_compared(trial, "for each pair of nodes", rows, names)
    return trial.same(scores.squeeze(1), trial.tensor(common[pairs]))
