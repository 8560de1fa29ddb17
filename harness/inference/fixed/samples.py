"""Finds the samples in a call of a model that is made for one fixed graph.

*Samples* are independent sets of node features that share the graph, along the first axis. A
traffic forecaster takes ``[B, T, N, C]``: B samples, each with T steps in time on the same N nodes.

``example.arguments`` are the user's arguments, by name. ``example.given`` has every tensor in them,
even one inside a list or a dict. ``example.features`` has only the dense floats among those.
"""

from typing import Any

from torch import Tensor

from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.spec import Spec
from gnncheck.generators.spec.value_kinds import Drawn
from gnncheck.inference.fixed.example import HeldExample
from gnncheck.inference.symmetry.places import Axis
from gnncheck.inference.symmetry.search import SymmetrySearch

#: A large batch is cut to this many samples, or to one more, which is far cheaper to run.
_FEW_SAMPLES = 3


def with_fewer_samples(example: HeldExample, num_nodes: int) -> dict[str, Any]:
    """The example's arguments, with a shorter first axis if the model runs on that."""
    batched = [array for array in example.features.values() if array.dim() > 2]
    if not batched:
        return example.arguments
    shape = batched[0].shape
    count = shape[0]
    # Prefer a length that no other axis has, so that the axis can be recognised in the outputs.
    fewer = _FEW_SAMPLES + 1 if _FEW_SAMPLES in shape else _FEW_SAMPLES
    is_worth_cutting = count > _FEW_SAMPLES + 1
    could_pass_for_nodes = num_nodes in (count, fewer)
    if is_worth_cutting and not could_pass_for_nodes:
        shortened = _shortened(example, old_length=count, new_length=fewer)
        if example.outputs(shortened) is not None:
            return example.arguments | shortened
    return example.arguments


def has_samples(example: HeldExample, spec: Spec) -> bool:
    """Whether the first axis of every drawn input, and of every output, holds samples.

    The samples need not be shown to be independent. The law ``batching`` will check that they are,
    and a model whose samples leak into each other must not escape that law.
    """
    inputs = spec.fields_of(Drawn)
    if not inputs or not all(map(_may_start_with_samples, [*inputs, *spec.outputs.values()])):
        return False
    # A row_shape leaves out the axis for the nodes: it is (B, T, C) for an array of [B, T, N, C].
    features = inputs[0]
    count = features.row_shape[0]
    all_have_that_many = all(field.row_shape[0] == count for field in inputs)
    if count < 2 or not all_have_that_many or not _takes_one_sample_fewer(example, count):
        return False

    # The features could also be [T, B, N, C], and steps in time may rightly inform each other. So
    # if axis 1 behaves like samples, axis 0 is accepted only if it behaves like samples too.
    search = SymmetrySearch(example)
    nodes_are_on_axis_1 = features.axes == (1,)
    axis_1_may_be_samples = not nodes_are_on_axis_1 and features.row_shape[1] > 1
    if axis_1_may_be_samples and search.rows_are_independent(Axis(features.name, 1)):
        return search.rows_are_independent(Axis(features.name, 0))
    return True


def _may_start_with_samples(field: Field) -> bool:
    """Whether the field's array has a first axis that is not the nodes'."""
    if field.is_flat:  # The nodes are merged with another axis, as in [B * N, F].
        return False
    if not field.row_shape:  # There is no other axis.
        return False
    if field.rows == Level.GRAPH:  # There is no axis for the nodes, as in [B, classes].
        return True
    # A field sets `axes` only if its axis for the nodes does not come first.
    return field.rows == Level.NODE and field.axes is not None


def _takes_one_sample_fewer(example: HeldExample, count: int) -> bool:
    """Whether the model runs without the last sample, and each output then has one row fewer."""
    outputs = example.outputs(_shortened(example, old_length=count, new_length=count - 1))
    if not outputs:
        return False
    return all(values.shape[:1] == (count - 1,) for values in outputs.values())


def _shortened(example: HeldExample, old_length: int, new_length: int) -> dict[str, Tensor]:
    """The dense arguments that have ``old_length`` rows, cut to their first ``new_length``."""
    return {
        name: array[:new_length]
        for name, array in example.given.items()
        if name in example.arguments and len(array) == old_length and not array.is_sparse
    }
