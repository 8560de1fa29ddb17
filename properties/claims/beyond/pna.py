"""Claims about principal neighbourhood aggregation (PNA).

Its layer takes the mean, standard deviation, min and max of a node's messages. Three *scalers* then
leave each as it is, multiply it by log(degree + 1)/δ, or divide it by that: twelve aggregates.

Each claim is a test of one case, and its docstring says why the claim holds or is refuted. The
``trial`` makes seeded tensors and modules, and compares results up to rounding. Users may put their
own network in PNA's place. ``trial.component(PNA)`` is then theirs, and ``trial.is_replaced(PNA)``
is true.
"""

from fractions import Fraction

import numpy as np
import torch
from torch import nn
from torch_geometric.nn import PNAConv

from gnncheck.properties.claims.beyond.bounds import HIDDEN, colour_features, keeps_tie
from gnncheck.properties.claims.beyond.power_sums import as_batch, multiset_pairs, power_sums
from gnncheck.properties.claims.beyond.ties import WL_TIES
from gnncheck.properties.claims.case import ClaimCase
from gnncheck.properties.claims.claim import holds, refuted
from gnncheck.properties.claims.inputs import any_directed_graph
from gnncheck.properties.claims.lectures.layers import OUT, WIDTH, agrees_with_pyg
from gnncheck.properties.claims.tables import show_compared
from gnncheck.properties.claims.trial import Trial
from gnncheck.reference.architectures.pna import PNA, PNALayer, pna_aggregates
from gnncheck.reference.graphs.graph import Graph


@holds(
    "pna.bounded_by_wl",
    "For any weights, nodes and graphs that the WL test ties get equal outputs from PNA.",
    WL_TIES,
)
def bounded_by_wl(case: ClaimCase, trial: Trial) -> bool:
    """Every aggregator, and the degree that scales it, is a function of the multiset of neighbours.
    More aggregators come nearer to WL, and never pass it.
    """
    network = trial.module(trial.component(PNA)(WIDTH, HIDDEN, 2))  # Two layers.
    if not keeps_tie(case, trial, network, test="wl"):
        return False
    if trial.is_replaced(PNA):  # A user's network gives only the graphs' rows.
        return True

    x = colour_features(trial, case.graphs)  # Nodes of one colour have one row.
    nodes = network.embed_nodes(x, trial.edges(Graph.join(case.graphs)))
    rows = x.tolist()
    first_of_its_colour = trial.index([rows.index(row) for row in rows])
    return trial.same(nodes, nodes[first_of_its_colour])


@holds(
    "pna.matches_pyg",
    "The layer equals PyG's PNAConv with four aggregators and three scalers.",
    any_directed_graph(),
)
def matches_pyg(case: ClaimCase, trial: Trial) -> bool:
    """With the same two linear maps and the same δ, both compute the same twelve aggregates."""
    delta = trial.choice([0.5, 1.25, 2.0])
    ours = trial.module(PNALayer(WIDTH, OUT, delta))

    aggregators = ["mean", "std", "min", "max"]
    scalers = ["identity", "amplification", "attenuation"]
    # PyG works out δ from the histogram `deg`. Any will do, since δ is overwritten below.
    theirs = PNAConv(WIDTH, OUT, aggregators, scalers, deg=torch.tensor([0, 1]))
    theirs.pre_nns[0] = ours.message
    theirs.post_nns[0] = ours.update
    theirs.lin = nn.Identity()  # PyG ends in a third linear map, which ours lacks.
    theirs = trial.module(theirs, redraw_weights=False)
    theirs.aggr_module.avg_deg_log.fill_(delta)

    x = trial.normal(case.graph.num_nodes, WIDTH)
    edges = trial.edges(case.graph)
    return agrees_with_pyg(trial, case.graph, ours(x, edges), theirs(x, edges))


@refuted(
    "pna.aggregators_injective",
    "The mean, std, min and max together tell apart different multisets of one size.",
    multiset_pairs(5, sharing=lambda items: (sum(items), min(items), max(items))),
)
def aggregators_injective(case: ClaimCase, trial: Trial) -> bool:
    """Four numbers cannot fix five. The min and the max pin the ends, and the three between have
    only two conditions to meet.
    """
    items, batch = as_batch(case, trial)
    first, second = pna_aggregates(items, batch, num_groups=2).squeeze(2)  # Each is [4].
    trial.note("The mean, std, min and max are {} and {}.", first, second)
    show_compared(trial, "the aggregates", {"A": first, "B": second}, ["mean", "std", "min", "max"])
    trial.note("The sizes are equal, so scaling by degree cannot help.")
    return not trial.same(first, second)


@holds(
    "pna.moments_identify_multiset",
    "The first n power sums fix n numbers, as the roots of one polynomial.",
    multiset_pairs(4, sharing=sum),
)
def moments_identify_multiset(case: ClaimCase, trial: Trial) -> bool:
    """Newton's identities turn the power sums into the coefficients of Π(t - x_i), whose roots are
    the items.
    """
    n = len(case.multisets[0])
    first_sums, second_sums = power_sums(case, trial, order=n)
    trial.prefer_as_example(n > 2 and first_sums[:-1] == second_sums[:-1])
    if first_sums == second_sums:
        return False
    from_sums = [_polynomial_with(first_sums), _polynomial_with(second_sums)]
    from_roots = [np.poly(items).tolist() for items in case.multisets]
    return from_sums == from_roots


def _polynomial_with(sums: list[int]) -> list[Fraction]:
    """The monic polynomial, highest power first, with these power sums: Newton's identities."""
    coefficients = [Fraction(1)]
    for k in range(1, len(sums) + 1):
        # With the power sums p, k c_k = -(c_(k-1) p_1 + c_(k-2) p_2 + … + c_0 p_k).
        total = sum(coefficients[k - i] * sums[i - 1] for i in range(1, k + 1))
        coefficients.append(-Fraction(total, k))
    return coefficients
