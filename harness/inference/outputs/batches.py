"""Finds out by trial calls whether, and how, several graphs can share one call of a model.

A spec's ``Batching`` is one of these:

- ``ANY_SIZES``: any graphs can share a call, as with a batch vector or with padding and a mask.
- ``EQUAL_SIZES``: only graphs of one size can, as in ``[B, N, F]`` with no mask.
- ``JOINED``: graphs can be passed as one disconnected graph. The model is not told where each ends.
- ``NONE``: each call has one graph.

A ``TrialCall`` is a call that ran, with its graphs and outputs. ``singles`` are calls of one graph.
"""

from dataclasses import replace
from itertools import cycle, islice

import numpy as np

from gnncheck.generators.spec.atom_kinds import Cell
from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.layouts import Single
from gnncheck.generators.spec.spec import Batching, Spec
from gnncheck.inference.trials import TrialCall, Trials
from gnncheck.torch_models.bridge import Bridge
from gnncheck.torch_models.unserved import graph_backends

#: How many graphs of different sizes are put into one trial call.
_GRAPHS_IN_A_MIXED_BATCH = 3


def is_meant_for_batches(trials: Trials, spec: Spec, singles: list[TrialCall]) -> bool:
    """Whether the model is told where each graph ends, and is meant for any number of graphs.

    If such a model cannot handle a batch, that is a fault. For any other model it is only a limit.
    """
    num_examples = len(spec.examples)
    # The graph object of a library such as DGL always says where its graphs end. That shows what
    # the model's author meant only if the example has several graphs.
    if num_examples <= 1 and graph_backends(spec):
        return False
    is_jax = isinstance(trials.template.root, Bridge)
    can_compare = num_examples > 1 and len(singles) > 1
    if is_jax and can_compare and _has_fixed_number_of_graphs(num_examples, *singles[:2]):
        return False
    return spec.marks_graphs  # Some argument, such as a batch vector, marks each graph's end.


def _has_fixed_number_of_graphs(count: int, first: TrialCall, second: TrialCall) -> bool:
    """Whether calls on one graph still give ``count`` rows, of which only the first ever changes.

    With a fixed ``num_segments``, JAX answers for the example's other graphs as if they were empty.
    """
    for one, other in zip(first.arrays.values(), second.arrays.values(), strict=False):
        has_that_many_rows = one.ndim > 1 and len(one) == count
        if not has_that_many_rows or not np.array_equal(one[1:], other[1:], equal_nan=True):
            return False
    return True


def tried_batches(
    trials: Trials, spec: Spec, singles: list[TrialCall], meant_for_batches: bool
) -> tuple[Batching, list[TrialCall]]:
    """The batching that the model is found to allow, and the calls on several graphs that ran."""
    if spec.batching not in (Batching.ANY_SIZES, Batching.EQUAL_SIZES):
        return spec.batching, []
    graphs = [call.graphs[0] for call in singles]
    of_equal_sizes = trials.successful_calls(spec, [[graphs[0], graphs[0]]])
    of_mixed_sizes = []
    if spec.batching is Batching.ANY_SIZES:
        mixed_batch = list(islice(cycle(graphs), _GRAPHS_IN_A_MIXED_BATCH))
        of_mixed_sizes = trials.successful_calls(spec, [mixed_batch])

    if not of_equal_sizes and not of_mixed_sizes and _may_take_only_one_cell(spec):
        return Batching.NONE, []
    # A model that is meant for batches keeps its batching even if it raised, for a law to report.
    if of_mixed_sizes or meant_for_batches:
        return spec.batching, of_equal_sizes + of_mixed_sizes
    if of_equal_sizes:
        return Batching.EQUAL_SIZES, of_equal_sizes
    return Batching.NONE, []


def _may_take_only_one_cell(spec: Spec) -> bool:
    """Whether the only example is a crystal whose cell is ``[3, 3]``, with no axis for graphs.

    It is then only a guess that the model takes several cells, as ``[3 * B, 3]``.
    """
    return len(spec.examples) == 1 and any(cell.is_flat for cell in spec.fields_of(Cell))


def with_batching(spec: Spec, batching: Batching, meant_for_batches: bool) -> Spec:
    """The spec with this batching, or with ``NONE`` if its outputs cannot be split by graph."""
    outputs = spec.outputs.values()
    lacks_axis_for_graphs = any(field.layout == Single() for field in outputs)
    if lacks_axis_for_graphs and not meant_for_batches:
        batching = Batching.NONE
    # A model that mistakes several graphs for one would give them all a single graph-level output.
    has_graph_output = any(field.rows == Level.GRAPH for field in outputs)
    if batching is Batching.JOINED and has_graph_output:
        batching = Batching.NONE

    # A spec derives its `batching` from its inputs. Its `batches` overrides that, and is set only
    # if needed, to keep the printed spec short.
    without_override = replace(spec, batches=None)
    if without_override.batching is batching:
        return without_override
    return replace(spec, batches=str(batching))
