"""Compares the outputs of two calls roughly: as they are, renumbered, or in any order.

These comparisons help to guess what a model's arrays mean. They never decide whether a law holds.
"""

from collections.abc import Mapping
from itertools import combinations

import numpy as np

from gnncheck.properties.engine.tolerance import ROUGHLY
from gnncheck.reference.graphs.graph import Array

#: The arrays that one call returned, by path.
Outputs = dict[str, Array]


def comparable(outputs: Outputs) -> Outputs:
    """The outputs that hold floats, or all the outputs if none does.

    Integers beside floats are often row indices, which rightly change with a renumbering.
    """
    floats = {path: values for path, values in outputs.items() if values.dtype.kind == "f"}
    return floats or outputs


def outputs_agree(before: Outputs | None, after: Outputs | None) -> bool:
    """Whether two calls gave the same outputs. None stands for a call that raised."""
    if before is None or after is None or before.keys() != after.keys():
        return False
    return all(ROUGHLY.agree(before[path], after[path]) for path in before)


def holds_same_values(before: Array, after: Array) -> bool:
    """Whether two arrays hold roughly the same values, in any order."""
    return ROUGHLY.agree(np.sort(before, axis=None), np.sort(after, axis=None))


def keeps_values(before: Mapping[str, Array], after: Mapping[str, Array]) -> bool:
    """Whether each output of one call comes back from another, with its values in any order."""
    outputs = comparable(dict(before))
    return all(path in after and holds_same_values(outputs[path], after[path]) for path in outputs)


def is_same_or_reordered(before: Array, after: Array, order: Array) -> bool:
    """Whether ``after`` is ``before``, perhaps with some of its axes put in this order.

    An output of ``[N, N]`` may follow the nodes on both axes, on either one, or on neither.
    """
    fitting_axes = [axis for axis, length in enumerate(before.shape) if length == len(order)]
    if not fitting_axes:  # The rows may be flattened, pooled, or the entries of a sparse matrix.
        return holds_same_values(before, after)
    for count in range(len(fitting_axes) + 1):
        for reordered_axes in combinations(fitting_axes, count):
            expected = before
            for axis in reordered_axes:
                expected = expected.take(order, axis)
            if ROUGHLY.agree(expected, after):
                return True
    return False


def differs_only_in_row(before: Array, after: Array, row: int, num_rows: int) -> bool:
    """Whether two arrays agree outside this row, along some axis of length ``num_rows``."""
    if before.shape != after.shape:
        return False
    fitting_axes = [axis for axis, length in enumerate(before.shape) if length == num_rows]
    return any(
        ROUGHLY.agree(np.delete(before, row, axis), np.delete(after, row, axis))
        for axis in fitting_axes
    )
