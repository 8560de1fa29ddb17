"""Claims about networks on sets, such as Deep Sets, ρ(Σ φ(x)). A set is a graph with no edges.

A claim's function gives True if its statement is true of one case, and its docstring says why.
``@holds`` expects that of every case, and ``@refuted`` expects a counterexample. The ``trial``
gives seeded tensors and weights, and collects the notes and figures for the case that a report
shows.
"""

import numpy as np

from gnncheck.properties.claims.beyond.bounds import HIDDEN
from gnncheck.properties.claims.beyond.equivariant_maps import node_counts, spans_invariant_tensors
from gnncheck.properties.claims.beyond.power_sums import multiset_pairs, power_sums
from gnncheck.properties.claims.case import ClaimCase
from gnncheck.properties.claims.claim import holds, refuted
from gnncheck.properties.claims.lectures.layers import WIDTH, commutes_with_relabelling
from gnncheck.properties.claims.tables import show_matrices
from gnncheck.properties.claims.trial import Trial
from gnncheck.reference.architectures.deep_sets import DeepSets, EquivariantSetLayer


@holds("sets.invariant", "ρ(Σ φ(x)) does not depend on the order of the items.", node_counts(2, 40))
def invariant(case: ClaimCase, trial: Trial) -> bool:
    """φ treats each item alike, and a sum ignores order."""
    network = trial.module(DeepSets(WIDTH, HIDDEN, num_layers=2))
    return commutes_with_relabelling(trial, lambda x, _: network(x), case.graph, per_node=False)


@holds(
    "sets.two_equivariant_maps",
    "For n ≥ 2, the equivariant linear maps on n numbers are just aX + b11ᵀX: two dimensions.",
    node_counts(2, 7),
)
def two_equivariant_maps(case: ClaimCase, trial: Trial) -> bool:
    """A matrix that every renumbering leaves alone has one value on its diagonal and one off it."""
    n = case.graph.num_nodes
    trial.assume(n > 1)
    num_maps = 4  # Each channel is a random such map.
    layer = trial.module(EquivariantSetLayer(in_channels=1, out_channels=num_maps))

    # A linear map is known by what it does to the n unit vectors. Each is one set of a batch.
    units = trial.tensor(np.eye(n)).view(n * n, 1)
    batch = trial.index(np.arange(n).repeat(n))
    maps = layer(units, batch).view(n, n, num_maps).unbind(2)  # Each is [n, n].
    trial.prefer_as_example(n == 4)
    show_matrices(trial, {"one random map": maps[0], "another": maps[1]})
    return spans_invariant_tensors(trial, maps)


@refuted(
    "sets.two_power_sums_suffice",
    "With φ(x) = (x, x²), the sum tells apart different multisets of one size.",
    multiset_pairs(most_items=3, sharing=sum),  # The small pairs among these have equal sums.
)
def two_power_sums_suffice(case: ClaimCase, trial: Trial) -> bool:
    """The sum and the sum of squares fix the mean and the variance. Three numbers have a third
    degree of freedom.
    """
    first, second = power_sums(case, trial, order=2)
    trial.note("It takes n power sums to fix n numbers. See pna.moments_identify_multiset.")
    return first != second
