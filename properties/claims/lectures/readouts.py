"""Claims about the aggregation readout and the dense readout."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import torch
from hypothesis import strategies as st

from gnncheck.generators.strategies import multisets
from gnncheck.properties.claims.case import ClaimCase
from gnncheck.properties.claims.claim import Inputs, holds, refuted
from gnncheck.properties.claims.inputs import any_graph, two_sizes
from gnncheck.properties.claims.lectures.layers import (
    OUT,
    WIDTH,
    Layer,
    commutes_with_relabelling,
    count_parameters,
    runs_on_each,
)
from gnncheck.properties.claims.outcome import Figure
from gnncheck.properties.claims.trial import Trial
from gnncheck.reference.graphs.graph import Graph
from gnncheck.reference.lectures.aggregation_readout import AggregationReadout
from gnncheck.reference.lectures.dense_readout import DenseReadout
from gnncheck.reference.ops.aggregation import AGGREGATORS


def _aggregation_readouts(trial: Trial) -> list[torch.nn.Module]:
    build = trial.component(AggregationReadout)
    return [trial.module(build(WIDTH, OUT, aggr=aggr)) for aggr in _aggregators(trial)]


def _aggregators(trial: Trial) -> Sequence[str]:
    """A user's readout need not know the min or the median."""
    return ("sum", "mean", "max") if trial.is_replaced(AggregationReadout) else AGGREGATORS


def _on_one_graph(trial: Trial, readout: torch.nn.Module) -> Layer:
    return lambda x, edge_index: readout(x, trial.index([0] * len(x)))


@holds(
    "readout.aggregation_invariant",
    "An aggregation readout ignores the numbering, for sum, mean, max, min and median.",
    any_graph(sweep_nodes=4),
)
def aggregation_invariant(case: ClaimCase, trial: Trial) -> bool:
    """Each aggregator depends on which values a column holds, and not on their order."""
    return all(
        commutes_with_relabelling(trial, _on_one_graph(trial, layer), case.graph, per_node=False)
        for layer in _aggregation_readouts(trial)
    )


@holds(
    "readout.aggregation_size_free",
    "One aggregation readout runs on any number of nodes.",
    two_sizes(),
)
def aggregation_size_free(case: ClaimCase, trial: Trial) -> bool:
    """C acts on one node at a time, and the aggregator takes any number of rows."""
    layers = _aggregation_readouts(trial)
    return all(
        runs_on_each(trial, layer, case.graphs, _on_one_graph(trial, layer)) for layer in layers
    )


@refuted("readout.dense_invariant", "A dense readout ignores the numbering.", any_graph())
def dense_invariant(case: ClaimCase, trial: Trial) -> bool:
    """vec(X) lays the nodes end to end, so each place has weights of its own. Renumbering gives a
    node another's weights.
    """
    trial.note("Each node's features meet the block of C that has the node's number.")
    layer = trial.module(DenseReadout(case.graph.num_nodes, WIDTH, OUT))
    return commutes_with_relabelling(trial, lambda x, _: layer(x), case.graph, per_node=False)


def _block_choices(choices: list[int], all_equal: bool) -> ClaimCase:
    return ClaimCase(multisets=(tuple(choices[:1] * len(choices) if all_equal else choices),))


@holds(
    "readout.dense_invariant_iff_blocks_equal",
    "With ρ the identity, a dense readout is invariant exactly when C's n blocks are equal.",
    Inputs(
        lambda: ((choices,) for n in range(2, 6) for choices in product((0, 1), repeat=n)),
        st.builds(_block_choices, multisets(min_size=2), st.booleans()),
    ),
)
def dense_invariant_iff_blocks_equal(case: ClaimCase, trial: Trial) -> bool:
    """Exchanging nodes i and j changes y by (C_i - C_j)(x_j - x_i), which is always 0 only if C_i =
    C_j. With equal blocks it is a sum readout.
    """
    (choices,) = case.multisets  # Which of some random blocks each node gets.
    n, blocks = len(choices), trial.normal(max(choices) + 1, OUT, WIDTH)
    trial.assume(n > 1)
    layer, x = trial.module(DenseReadout(n, WIDTH, OUT)), trial.normal(n, WIDTH)
    layer.weight.copy_(torch.cat([blocks[choice] for choice in choices], dim=1))
    # One exchange and one rotation generate all permutations.
    orders = [1, 0, *range(2, n)], np.roll(np.arange(n), 1)
    invariant = all(trial.same(layer(x[trial.index(order)]), layer(x)) for order in orders)
    trial.note("Nodes with one number share a block of C. Invariant: {}.", invariant)
    return invariant == (len(set(choices)) == 1)


def _sizes(nodes: int, inputs: int, outputs: int) -> ClaimCase:
    return ClaimCase(values={"n": nodes, "d_L": inputs, "d": outputs})


@holds(
    "readout.dense_parameter_count",
    "A dense readout has n · d_L · d parameters.",
    Inputs(
        lambda: (_sizes(*sizes) for sizes in product(range(1, 5), repeat=3)),
        st.builds(_sizes, st.integers(1, 100), st.integers(1, 16), st.integers(1, 16)),
    ),
)
def dense_parameter_count(case: ClaimCase, trial: Trial) -> bool:
    """C has a d × d_L block for each node, so the model grows with the graph."""
    n, inputs, outputs = case.values.values()
    count = count_parameters(DenseReadout(n, inputs, outputs))
    trial.show(Figure(Graph(n), f"{inputs} × {outputs} parameters for each node"))
    trial.note("It has {}.", count)
    return bool(count == n * inputs * outputs)


@refuted(
    "readout.dense_transfers",
    "A dense readout made for one number of nodes runs on another.",
    two_sizes(),
)
def dense_transfers(case: ClaimCase, trial: Trial) -> bool:
    """C has columns for exactly n nodes. Another n gives a vector of the wrong length."""
    layer = trial.module(DenseReadout(case.graphs[0].num_nodes, WIDTH, OUT))
    return runs_on_each(trial, layer, case.graphs, lambda x, _: layer(x))
