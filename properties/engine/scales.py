"""Each output's own scale, so that neither a larger output nor an offset hides a fault."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gnncheck.properties.engine.outputs import Part, rows
from gnncheck.properties.engine.tolerance import Tolerance, magnitude
from gnncheck.reference.graphs.graph import Array

#: Stands in for an infinity that is meant, such as a mask. ``magnitude`` passes over it.
MASKED = 2.0**100
#: An output this many times larger than its changes is mostly an offset.
_OFFSET = 30
#: Rounding steps that any result may be off by, before those of its sums.
_STEPS = 16
#: A column is small below this share of its output. It is then off by this share of itself.
_SMALL, _PLAINLY_OFF = 1e-3, 1e-2


class Scale(NamedTuple):
    """What one output is like on ordinary graphs.

    Attributes:
        size: its largest value.
        spread: the most that one of its columns varies.
        masked: it holds infinities beside finite values, as masked logits do.
        small_columns: the size of each column that the others dwarf, by its place.
    """

    size: float
    spread: float
    masked: bool
    small_columns: Mapping[int, float]

    @classmethod
    def of(cls, parts: Sequence[Part]) -> "Scale":
        tables = [rows(part) for part in parts]
        values = np.concatenate([t for t in tables if t.shape[1] == tables[0].shape[1]])
        masked = np.isinf(values).any() and np.isfinite(values).any() and not np.isnan(values).any()
        size, sizes = magnitude(values), np.abs(values).max(axis=0, initial=0)
        small = np.flatnonzero((sizes > 0) & (sizes < _SMALL * size))
        return cls(size, spread(values), bool(masked), {int(i): float(sizes[i]) for i in small})


def spread(table: Array) -> float:
    """The largest range of the finite values in one column."""
    finite = np.isfinite(table)
    highest = table.max(axis=0, initial=-np.inf, where=finite)
    lowest = table.min(axis=0, initial=np.inf, where=finite)
    return float((highest - lowest).max(initial=0))


def with_finite_masks(part: Part) -> Part:
    masked = np.nan_to_num(part.values, nan=np.nan, posinf=MASKED, neginf=-MASKED)
    return Part(part.level, masked)


def unfed_rounding(epsilon: float) -> float:
    """The share of rounding in a part that no weight or feature feeds, which no rerun changes."""
    return min(1000 * epsilon, 10 * Tolerance.of_floats(epsilon).rounding)


def is_off_scale(expected: Part, actual: Part, usual: Scale, epsilon: float, terms: int) -> bool:
    """Whether one output differs by more than rounding, measured against itself alone.

    ``terms`` is the most numbers that a sum over the graph may have.
    """
    share = max(unfed_rounding(epsilon), Tolerance.of_floats(epsilon).rounding)
    gap = Tolerance(share, least_scale=usual.size).gap(expected.values, actual.values)
    if gap > share:
        return True
    if gap <= (_STEPS + terms) * epsilon or not 0 < _OFFSET * usual.spread < usual.size:
        return False
    size = max(usual.size, magnitude(expected.values))
    return gap * size > share * max(usual.spread, spread(rows(expected)))


def small_columns_off(expected: Part, actual: Part, usual: Scale) -> list[int]:
    """Those that differ plainly, by less than the rounding of the columns beside them may."""
    if not usual.small_columns or rows(expected).shape[1] <= max(usual.small_columns):
        return []
    places = np.array(list(usual.small_columns))
    before, after = rows(expected)[:, places], rows(actual)[:, places]
    sizes = np.maximum(np.abs(before).max(axis=0, initial=0), list(usual.small_columns.values()))
    is_off = np.abs(after - before).max(axis=0, initial=0) > _PLAINLY_OFF * sizes
    return [int(place) for place in places[is_off]]
