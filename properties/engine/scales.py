"""Learns how large each output of a model usually is, and measures differences against that.

One tolerance for a whole result would miss three kinds of fault: one in a small output beside a
large output, one in a small column beside large columns, and one under a large constant offset.

A ``Part`` is one array of a model's result, and ``rows(part)`` is that as ``[rows, columns]``.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gnncheck.properties.engine.outputs import Part, rows
from gnncheck.properties.engine.tolerance import (
    SMALL_COLUMN_GAP,
    Tolerance,
    magnitude,
    rounding_of_constants,
    rounding_of_sum,
)
from gnncheck.reference.graphs.graph import Array

#: Stands in for an infinity that is meant, such as a mask. ``magnitude``, which finds the
#: largest absolute value in an array, ignores it.
MASKED = 2.0**100
#: An output this many times larger than its changes is mostly an offset.
_OFFSET_RATIO = 30
#: A column is small below this share of its output.
_SMALL_SHARE = 1e-3


class Scale(NamedTuple):
    """What one output is like on ordinary graphs.

    Attributes:
        size: its largest value.
        spread: the most that one of its columns varies.
        masked: it holds infinities beside finite values, as masked logits do.
        small_columns: the size of each column that the others dwarf, by its index.
    """

    size: float
    spread: float
    masked: bool
    small_columns: Mapping[int, float]

    @classmethod
    def of(cls, parts: Sequence[Part]) -> "Scale":
        """The scale of one output, from its values on several graphs.

        A graph on which the output has another width than on the first is left out.
        """
        tables = [rows(part) for part in parts]
        width = tables[0].shape[1]
        values = np.concatenate([table for table in tables if table.shape[1] == width])
        size = magnitude(values)
        has_infinite_and_finite = np.isinf(values).any() and np.isfinite(values).any()
        masked = bool(has_infinite_and_finite and not np.isnan(values).any())

        column_sizes = np.abs(values).max(axis=0, initial=0)  # [width]
        is_small = (column_sizes > 0) & (column_sizes < _SMALL_SHARE * size)
        small = {int(column): float(column_sizes[column]) for column in np.flatnonzero(is_small)}
        return cls(size, spread(values), masked, small)

    @property
    def is_mostly_offset(self) -> bool:
        """Whether the output varies, but by little beside its size."""
        return self.spread > 0 and self.size > _OFFSET_RATIO * self.spread


def spread(table: Array) -> float:
    """The largest range of the finite values in one column of a [rows, columns] table."""
    finite = np.isfinite(table)
    highest = table.max(axis=0, initial=-np.inf, where=finite)  # [columns]
    lowest = table.min(axis=0, initial=np.inf, where=finite)
    return float((highest - lowest).max(initial=0))


def with_finite_masks(part: Part) -> Part:
    """The part with ``MASKED`` in place of each infinity, so that it can be subtracted."""
    masked = np.nan_to_num(part.values, nan=np.nan, posinf=MASKED, neginf=-MASKED)
    return Part(part.level, masked)


def is_off_scale(expected: Part, actual: Part, usual: Scale, epsilon: float, terms: int) -> bool:
    """Whether one output differs by more than rounding, measured against itself alone.

    Args:
        usual: the scale of this output on ordinary graphs.
        epsilon: the machine epsilon of the floats that the model computes in.
        terms: the most numbers that a sum over the graph may have.
    """
    # Reruns cannot excuse the rounding of values that depend on no weight or feature, so allow it.
    allowed = max(rounding_of_constants(epsilon), Tolerance.of_floats(epsilon).rounding)
    gap = Tolerance(allowed, least_scale=usual.size).gap(expected.values, actual.values)
    if gap > allowed:
        return True
    # The test below is far stricter, so it leaves out gaps that a long sum's rounding explains.
    if gap <= rounding_of_sum(epsilon, terms) or not usual.is_mostly_offset:
        return False

    # The output is mostly an offset, so compare the difference with how much the output varies.
    difference = gap * max(usual.size, magnitude(expected.values))
    variation = max(usual.spread, spread(rows(expected)))
    return difference > allowed * variation


def small_columns_off(expected: Part, actual: Part, usual: Scale) -> list[int]:
    """The small columns of one output that differ plainly, each measured against itself."""
    if not usual.small_columns:
        return []
    columns = np.array(list(usual.small_columns))
    if columns.max() >= rows(expected).shape[1]:
        return []  # The width changes from graph to graph.

    before = rows(expected)[:, columns]  # [rows, small columns]
    after = rows(actual)[:, columns]
    usual_sizes = list(usual.small_columns.values())
    sizes = np.maximum(np.abs(before).max(axis=0, initial=0), usual_sizes)  # [small columns]
    differences = np.abs(after - before).max(axis=0, initial=0)
    return [int(column) for column in columns[differences > SMALL_COLUMN_GAP * sizes]]
