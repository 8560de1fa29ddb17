"""Claims about readouts, which turn the nodes' rows X into one row for the whole graph.

An *aggregation* readout maps each row by a matrix C, and takes a sum, a mean or the like over the
nodes. A *dense* readout, ρ(C vec(X)), lays all rows end to end, so C has a block for each node.

A claim's function gives True if its statement is true of one case, and its docstring says why, for
the claims page. ``@holds`` expects that of every case, and ``@refuted`` expects a counterexample.
``Inputs`` takes a sweep of all small cases, and a Hypothesis strategy for more. The ``trial`` gives
random values, drops a case that fails a premise (``assume``), and collects notes and figures.
``trial.component(x)`` is the user's replacement for ``x`` if there is one, and otherwise ``x``.
"""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
import torch
from hypothesis import strategies as st

from gnncheck.generators.strategies import multisets
from gnncheck.properties.claims.case import ClaimCase
from gnncheck.properties.claims.claim import Inputs, holds, refuted
from gnncheck.properties.claims.drawings import Figure
from gnncheck.properties.claims.figures import coloured
from gnncheck.properties.claims.inputs import any_graph, two_sizes
from gnncheck.properties.claims.lectures.layers import (
    OUT,
    WIDTH,
    Layer,
    commutes_with_relabelling,
    count_parameters,
    runs_on_each,
)
from gnncheck.properties.claims.tables import shaded, show_compared
from gnncheck.properties.claims.trial import Trial
from gnncheck.reference.graphs.graph import Graph
from gnncheck.reference.lectures.aggregation_readout import AggregationReadout
from gnncheck.reference.lectures.dense_readout import DenseReadout
from gnncheck.reference.ops.aggregation import AGGREGATORS


def _aggregation_readouts(trial: Trial) -> list[torch.nn.Module]:
    """One readout with random weights for each aggregator."""
    build = trial.component(AggregationReadout)
    return [trial.module(build(WIDTH, OUT, aggr=aggr)) for aggr in _aggregators(trial)]


def _aggregators(trial: Trial) -> Sequence[str]:
    """The aggregators to try. A user's readout need not support the min or the median."""
    return ("sum", "mean", "max") if trial.is_replaced(AggregationReadout) else AGGREGATORS


def _on_one_graph(trial: Trial, readout: torch.nn.Module) -> Layer:
    """The readout, called like a layer. It ignores the edges, and all nodes are in graph 0."""
    return lambda x, edge_index: readout(x, trial.index([0] * len(x)))


@holds(
    "readout.aggregation_invariant",
    "An aggregation readout ignores the numbering, for sum, mean, max, min and median.",
    any_graph(sweep_nodes=4),
)
def aggregation_invariant(case: ClaimCase, trial: Trial) -> bool:
    """Each aggregator depends on which values a column holds, and not on their order."""
    for aggr, readout in zip(_aggregators(trial), _aggregation_readouts(trial), strict=True):
        run = _on_one_graph(trial, readout)
        if not commutes_with_relabelling(trial, run, case.graph, per_node=False):
            trial.note("The {} is shown.", aggr)
            return False
    trial.note("The {} is shown, and the others were tried too.", aggr)
    return True


@holds(
    "readout.aggregation_size_free",
    "One aggregation readout runs on any number of nodes.",
    two_sizes(),
)
def aggregation_size_free(case: ClaimCase, trial: Trial) -> bool:
    """C acts on one node at a time, and the aggregator takes any number of rows."""
    for readout in _aggregation_readouts(trial):
        run = _on_one_graph(trial, readout)
        if not runs_on_each(trial, readout, case.graphs, as_readout=run):
            return False
    return True


@refuted("readout.dense_invariant", "A dense readout ignores the numbering.", any_graph())
def dense_invariant(case: ClaimCase, trial: Trial) -> bool:
    """vec(X) lays the nodes end to end, so each place has weights of its own. Renumbering gives a
    node another's weights.
    """
    trial.note("Each node's features meet the block of C that has the node's number.")
    layer = trial.module(DenseReadout(case.graph.num_nodes, WIDTH, OUT))
    return commutes_with_relabelling(trial, lambda x, _: layer(x), case.graph, per_node=False)


def _small_block_choices() -> Iterator[ClaimCase]:
    """Every way to give each of 2 to 5 nodes one of two blocks."""
    for n in range(2, 6):
        for choices in product((0, 1), repeat=n):
            yield ClaimCase(multisets=(choices,))


def _block_choices(choices: list[int], all_equal: bool) -> ClaimCase:
    """A case that says which block each node gets. Random choices would seldom be all equal."""
    if all_equal:
        choices = [choices[0]] * len(choices)
    return ClaimCase(multisets=(tuple(choices),))


@holds(
    "readout.dense_invariant_iff_blocks_equal",
    "With ρ the identity, a dense readout is invariant exactly when C's n blocks are equal.",
    Inputs(
        sweep=_small_block_choices,
        strategy=st.builds(_block_choices, multisets(min_size=2), st.booleans()),
    ),
)
def dense_invariant_iff_blocks_equal(case: ClaimCase, trial: Trial) -> bool:
    """Exchanging nodes i and j changes y by (C_i - C_j)(x_j - x_i), which is always 0 only if C_i =
    C_j. With equal blocks it is a sum readout.
    """
    (choices,) = case.multisets  # Which of some random blocks each node gets.
    n = len(choices)
    trial.assume(n > 1)
    blocks = trial.normal(max(choices) + 1, OUT, WIDTH)
    layer = trial.module(DenseReadout(n, WIDTH, OUT))
    layer.weight.copy_(torch.cat([blocks[choice] for choice in choices], dim=1))  # [out, n * in]

    # One exchange and one rotation generate all permutations.
    exchange = trial.index([1, 0, *range(2, n)])
    rotation = trial.index(np.roll(np.arange(n), 1))
    x = trial.normal(n, WIDTH)
    invariant = all(trial.same(layer(x[order]), layer(x)) for order in (exchange, rotation))
    trial.show(coloured(Graph(n), choices, "nodes of one colour share a block of C"))
    outputs = {"as given": x, "first two exchanged": x[exchange], "rotated": x[rotation]}
    if trial.explaining:
        show_compared(trial, "the output", {name: layer(rows) for name, rows in outputs.items()})
    trial.note("This readout is {}.", "invariant" if invariant else "not invariant")

    blocks_are_equal = len(set(choices)) == 1
    return invariant == blocks_are_equal


def _sizes(nodes: int, inputs: int, outputs: int) -> ClaimCase:
    return ClaimCase(values={"n": nodes, "d_L": inputs, "d": outputs})


@holds(
    "readout.dense_parameter_count",
    "A dense readout has n · d_L · d parameters.",
    Inputs(
        sweep=lambda: (_sizes(*sizes) for sizes in product(range(1, 5), repeat=3)),
        strategy=st.builds(_sizes, st.integers(1, 100), st.integers(1, 16), st.integers(1, 16)),
    ),
)
def dense_parameter_count(case: ClaimCase, trial: Trial) -> bool:
    """C has a d × d_L block for each node, so the model grows with the graph."""
    n, inputs, outputs = case.values["n"], case.values["d_L"], case.values["d"]
    count = count_parameters(DenseReadout(n, inputs, outputs))
    trial.prefer_as_example(len({n, inputs, outputs}) == 3)
    trial.show(Figure(Graph(n), f"n = {n}"))
    block_of_column = np.arange(n).repeat(inputs)
    stripes = np.tile(1 + 2 * (block_of_column % 2), (outputs, 1))  # [d, n * d_L]
    if trial.explaining:
        trial.show(shaded(f"C, with d = {outputs} rows and d_L = {inputs} columns a node", stripes))
    trial.note(
        "It has {} parameters, and {} · {} · {} = {}.", count, n, inputs, outputs, stripes.size
    )
    return bool(count == n * inputs * outputs)


@refuted(
    "readout.dense_transfers",
    "A dense readout made for one number of nodes runs on another.",
    two_sizes(),
)
def dense_transfers(case: ClaimCase, trial: Trial) -> bool:
    """C has columns for exactly n nodes. Another n gives a vector of the wrong length."""
    layer = trial.module(DenseReadout(case.graphs[0].num_nodes, WIDTH, OUT))
    runs = runs_on_each(trial, layer, case.graphs, as_readout=lambda x, _: layer(x))
    sizes = [graph.num_nodes for graph in case.graphs]
    lengths = {
        "columns of C": [layer.weight.shape[1]] * 2,
        "entries of vec(X)": WIDTH * np.array(sizes),
    }
    show_compared(trial, f"a readout made for n = {sizes[0]}", lengths, (f"n = {n}" for n in sizes))
    return runs
