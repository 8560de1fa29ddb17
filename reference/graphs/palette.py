"""Naming equal things alike: exact numbers from 0, or 64-bit codes."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from gnncheck.reference.graphs.arrays import Array


def number_rows(rows: Array) -> Array:
    """Give equal rows one number, counting from 0 in order of first appearance."""
    if rows.size and rows.dtype == object:
        numbers: dict[Hashable, int] = {}
        return np.array([numbers.setdefault(_key(row), len(numbers)) for row in rows.tolist()])
    return numbered(first_equal_rows(rows))


def first_equal_rows(rows: Array) -> Array:
    """For each row of numbers, the position of the first that equals it."""
    if not rows.size:
        return np.zeros(len(rows), np.int64)
    rows = rows.reshape(len(rows), -1)
    if rows.dtype.kind == "f":  # As bits, with one zero and one NaN.
        rows = np.where(np.isnan(rows), np.nan, rows.astype(float) + 0.0).view(np.int64)
    order = rows[:, 0].argsort() if rows.shape[1] == 1 else np.lexsort(rows.T)
    ordered = rows[order]
    # Equal rows now form runs. One further start marks the end of the last.
    is_start = np.ones(len(rows) + 1, bool)
    is_start[1:-1] = (ordered[1:] != ordered[:-1]).any(axis=1)
    [starts] = is_start.nonzero()
    run_lengths = starts[1:] - starts[:-1]
    first_of_run = np.minimum.reduceat(order, starts[:-1])
    firsts = np.empty(len(rows), np.int64)
    firsts[order] = first_of_run.repeat(run_lengths)
    return firsts


def numbered(firsts: Array) -> Array:
    """Numbers from 0, for things that each hold the position of the first of their kind."""
    is_first = firsts == np.arange(len(firsts), dtype=firsts.dtype)
    numbers: Array = is_first.cumsum(dtype=firsts.dtype)[firsts].astype(np.int64, copy=False)
    numbers -= 1
    return numbers


def _key(value: Any) -> Hashable:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return tuple(map(_key, value))
    if isinstance(value, dict):
        return frozenset((name, _key(item)) for name, item in value.items())
    if isinstance(value, set):
        return frozenset(value)
    key: Hashable = value if value == value else ("not a number",)
    return key


def scramble(values: Array) -> Array:
    """A random-looking ``uint64`` code for each integer: SplitMix64, which is a bijection."""
    codes = values.astype(np.uint64, order="C")
    codes += 0x9E3779B97F4A7C15
    shifted = codes >> 30
    codes ^= shifted
    codes *= 0xBF58476D1CE4E5B9
    codes ^= np.right_shift(codes, 27, out=shifted)
    codes *= 0x94D049BB133111EB
    codes ^= np.right_shift(codes, 31, out=shifted)
    return codes


def combine(first: Array, *others: Array) -> Array:
    """One code for each ordered tuple of codes. The arrays broadcast."""
    for other in others:
        first = scramble(first * 0xD1342543DE82EF9B + other)
    return first


def groups_of(numbers: Array) -> list[Array]:
    """The positions of each distinct number, from the lowest number up."""
    order = numbers.argsort(kind="stable")
    return np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1) if len(order) else []
