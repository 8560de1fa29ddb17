"""Finds the samples in a call: several signals on the one graph, along the first axis."""

from typing import Any

from torch import Tensor

from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.spec import Spec
from gnncheck.generators.spec.value_kinds import Drawn
from gnncheck.inference.fixed.example import HeldExample
from gnncheck.inference.symmetry.places import Axis
from gnncheck.inference.symmetry.search import SymmetrySearch

#: A batch is cut to about this many samples, which are far cheaper to run.
_SAMPLES = 3


def with_fewer_samples(example: HeldExample, num_nodes: int) -> dict[str, Any]:
    """The arguments, with a shorter first axis if the model runs on that."""
    signals = [array for array in example.features.values() if array.dim() > 2]
    if not signals:
        return example.arguments
    shape = signals[0].shape
    count = shape[0]
    fewer = _SAMPLES + 1 if _SAMPLES in shape else _SAMPLES  # Unlike the other axes, if it can be.
    is_worth_cutting = count > _SAMPLES + 1
    could_pass_for_nodes = num_nodes in (count, fewer)
    if is_worth_cutting and not could_pass_for_nodes:
        cut = _cut(example, before=count, after=fewer)
        if example.outputs(cut) is not None:
            return example.arguments | cut
    return example.arguments


def has_samples(example: HeldExample, spec: Spec) -> bool:
    """Whether each drawn input and each output has the samples first, and the nodes later."""
    drawn = spec.fields_of(Drawn)
    if not drawn or not all(map(_has_axis_before_nodes, [*drawn, *spec.outputs.values()])):
        return False
    first = drawn[0]
    count = first.row_shape[0]
    all_have_that_many = all(field.row_shape[0] == count for field in drawn)
    if count < 2 or not all_have_that_many or not _takes_a_sample_fewer(example, count):
        return False

    # In [T, B, N, C] the steps come first, and they may well inform each other.
    search = SymmetrySearch(example)
    has_nodes_second = first.axes == (1,)
    may_have_samples_second = not has_nodes_second and first.row_shape[1] > 1
    if may_have_samples_second and search.rows_are_independent(Axis(first.name, 1)):
        return search.rows_are_independent(Axis(first.name, 0))
    return True


def _takes_a_sample_fewer(example: HeldExample, count: int) -> bool:
    """Whether the model runs without the last sample, and each output then has a row fewer."""
    outputs = example.outputs(_cut(example, before=count, after=count - 1))
    if not outputs:
        return False
    return all(values.shape[:1] == (count - 1,) for values in outputs.values())


def _has_axis_before_nodes(field: Field) -> bool:
    if field.is_flat or not field.row_shape:
        return False
    return field.rows == Level.GRAPH or (field.rows == Level.NODE and field.axes is not None)


def _cut(example: HeldExample, before: int, after: int) -> dict[str, Tensor]:
    """The dense arguments that have ``before`` rows, cut to their first ``after``."""
    return {
        name: array[:after]
        for name, array in example.given.items()
        if name in example.arguments and len(array) == before and not array.is_sparse
    }
