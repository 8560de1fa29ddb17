"""Edge lists as plain arrays: what graphs, collections and the notations are built from."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Arrays: TypeAlias = Mapping[str, Array]


def is_symmetric(edge_index: Array, num_nodes: int) -> bool:
    """Whether every edge is listed as often as its reverse."""
    source, target = edge_index
    forwards, backwards = source * num_nodes + target, target * num_nodes + source
    return bool(np.array_equal(np.sort(forwards), np.sort(backwards)))


def run_starts(counts: Array) -> Array:
    """Where runs of these lengths start when laid end to end, and then where the last ends."""
    starts = np.zeros(len(counts) + 1, np.int64)
    counts.cumsum(out=starts[1:])
    return starts


def runs(work: Array, enough: int) -> list[slice]:
    """Consecutive items in runs of about ``enough`` work, so that a run fits the cache."""
    if not len(work):
        return []
    totals = work.cumsum(dtype=np.int64)
    ends = totals.searchsorted(np.arange(enough, totals[-1], enough)) + 1
    return [slice(*run) for run in pairwise(sorted({0, *ends.tolist(), len(work)}))]


def ranges(starts: Array, lengths: Array) -> Array:
    """``range(start, start + length)`` for each, end to end."""
    placed = run_starts(lengths)
    numbers: Array = (starts - placed[:-1]).repeat(lengths) + np.arange(placed[-1])
    return numbers


def compressed_rows(num_nodes: int, sources: Array, targets: Array) -> tuple[Array, Array]:
    """Where each target's edges start, and the sources in the order of their targets."""
    bits = num_nodes.bit_length()
    ordered = np.sort(targets << bits | sources) & ((1 << bits) - 1)
    return run_starts(np.bincount(targets, minlength=num_nodes)), ordered
