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
    if not signals or len(signals[0]) == num_nodes or len(signals[0]) <= _SAMPLES + 1:
        return example.arguments
    samples = _SAMPLES + (_SAMPLES in signals[0].shape)  # Unlike the other axes, if it can be.
    cut = _cut(example, len(signals[0]), samples)
    runs = samples != num_nodes and example.outputs(cut) is not None
    return example.arguments | cut if runs else example.arguments


def has_samples(example: HeldExample, spec: Spec) -> bool:
    """Whether each drawn input and each output has the samples first, and the nodes later."""
    drawn = spec.fields_of(Drawn)
    if not drawn or not all(map(_has_axis_before_nodes, [*drawn, *spec.outputs.values()])):
        return False
    count = drawn[0].row_shape[0]
    if count < 2 or any(field.row_shape[0] != count for field in drawn):
        return False
    outputs = example.outputs(_cut(example, count, count - 1))
    if not outputs or any(values.shape[:1] != (count - 1,) for values in outputs.values()):
        return False

    # In [T, B, N, C] the steps come first, and they may well inform each other.
    search, path = SymmetrySearch(example), drawn[0].name
    has_second_axis = drawn[0].axes != (1,) and drawn[0].row_shape[1] > 1
    if has_second_axis and search.keeps_apart(Axis(path, 1)):
        return search.keeps_apart(Axis(path, 0))
    return True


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
