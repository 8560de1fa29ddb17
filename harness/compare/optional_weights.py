"""Pairs the *optional* weights of two models, such as biases, after all others have been paired.

Two equal layers often have different numbers of biases. One layer may add a single bias where the
other adds two. So biases are first held at zero. Once the other weights correspond, a bias of the
model stands for the bias of the reference that has the same gradients.

An *entry* is one number of a weight. A side's *unknowns* are the numbers that its outputs depend
on, biases included. ``unknowns.lead_entries`` has the entry in which each unknown is stored.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from gnncheck.compare.side import Side, repeat_per_entry
from gnncheck.compare.unknowns import Unknowns
from gnncheck.properties.engine.tolerance import ROUGHLY
from gnncheck.reference.graphs.graph import Array

#: A gradient below this share of its call's largest gradient counts as zero.
_NEGLIGIBLE = 1e-6
#: The numbers of attention heads that are allowed for.
_HEADS = range(2, 9)
#: The factors to try between two biases. One bias may be subtracted where the other is added, or
#: may belong to one of several heads that are averaged.
_FACTORS = (1, -1, *_HEADS, *(1 / heads for heads in _HEADS))
#: Trying every two entries takes quadratic memory, so it is done only for up to this many entries.
_MOST_ENTRIES_IN_TWOS = 300


class Link(NamedTuple):
    """The model's entry ``target`` gets ``factor`` times the reference's entry ``source``."""

    target: int
    source: int
    factor: float


def without_optional(unknowns: Unknowns, optional: Collection[str]) -> Unknowns:
    """The unknowns that lie outside the weights with these names. Those weights stay at zero."""
    return unknowns.without(_entry_mask(unknowns.side, optional)[unknowns.lead_entries])


def entries_of(side: Side, names: Collection[str]) -> Array:
    """The indices of the named weights' entries, among all the side's entries."""
    return np.flatnonzero(_entry_mask(side, names))


def _entry_mask(side: Side, names: Collection[str]) -> Array:
    return repeat_per_entry(side.weights, [each.name in names for each in side.weights], bool)


def links_by_gradient(of_model: Array, of_reference: Array) -> list[Link]:
    """Pair the rows of two arrays of gradients. A link's target and source are row numbers.

    Each array is [optional entries of that side, calls]. The gradients are given as shares of the
    largest gradient in their call.
    """
    return [
        Link(target, source, factor)
        for source, wanted in enumerate(of_reference)
        for target, factor in _rows_adding_up_to(wanted, of_model)
    ]


def _rows_adding_up_to(wanted: Array, rows: Array) -> Iterator[tuple[int, float]]:
    """One or two row numbers, each with a factor, whose rows add up to ``wanted``. Or none."""
    size = np.abs(wanted).max()
    if size < _NEGLIGIBLE:
        return
    allowed = ROUGHLY.rounding * size + _NEGLIGIBLE
    for factor in _FACTORS:
        misses = np.abs(factor * rows - wanted).max(axis=1)  # [rows]
        if misses.min() <= allowed:
            yield int(misses.argmin()), factor
            return
    # The reference may use one bias in two places, where the model has a separate bias for each.
    if len(rows) <= _MOST_ENTRIES_IN_TWOS:
        misses = np.abs(rows[:, None] + rows - wanted).max(axis=2)  # [rows, rows]
        if misses.min() <= allowed:
            for row in np.unravel_index(misses.argmin(), misses.shape):
                yield int(row), 1
