"""Measures how two outputs of a model differ, and finds where they differ most.

A ``Comparison`` holds the two sides, ``expected`` and ``actual``. Each maps a *path*, such as
``output['forces']``, to an array. Every array is measured against its own usual size, and so is
every *small column*, which is one with far smaller values than the rest of its array. Otherwise the
rounding of large values would hide a fault in small ones.

Those sizes were measured on ordinary graphs, and are in ``model.traits.scales``. A ``Part`` is one
array of an output with its level, and ``rows(part)`` is that array as a matrix.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from gnncheck.generators.spec.batch import Level
from gnncheck.properties.engine.findings import Comparison
from gnncheck.properties.engine.model import Model
from gnncheck.properties.engine.outputs import Output, Part, rows
from gnncheck.properties.engine.scales import is_off_scale, small_columns_off
from gnncheck.properties.engine.tolerance import Tolerance
from gnncheck.reference.graphs.graph import Array


class Place(NamedTuple):
    """An entry of ``rows(output[path])``. The row is None if the two sides differ in shape."""

    path: str
    row: int | None = None
    column: int = 0


def flattened(output: Output, paths: Collection[str]) -> Array:
    """The values at these paths, end to end in one vector."""
    vectors = [output[path].values.ravel() for path in paths]
    if len(vectors) == 1:
        return vectors[0]  # This saves a copy.
    return np.concatenate(vectors)


def shapes_match(expected: Output, actual: Output) -> bool:
    """Whether ``actual`` has every part of ``expected``, in the same shape."""
    return all(_has_part_like(actual, path, part) for path, part in expected.items())


def _has_part_like(output: Output, path: str, like: Part) -> bool:
    return path in output and output[path].values.shape == like.values.shape


def is_discrete(path: str, model: Model) -> bool:
    """Whether the path names an output of whole numbers, such as labels or chosen nodes."""
    return path in model.spec.outputs and model.spec.outputs[path].is_discrete


def _comparable_sides(comparison: Comparison) -> tuple[Output, Output] | None:
    """The expected and the actual output, unless one is an error or their shapes differ."""
    expected, actual = comparison.expected, comparison.actual
    if isinstance(expected, Exception) or isinstance(actual, Exception):
        return None
    if not shapes_match(expected, actual):
        return None
    return expected, actual


def residual(comparison: Comparison, paths: Collection[str] = ()) -> Array | None:
    """Actual minus expected, as one vector: at these paths, or else at all of them.

    It is None if a side raised, is not finite or has another shape.
    """
    sides = _comparable_sides(comparison)
    if sides is None:
        return None
    expected, actual = sides
    paths = paths or expected.keys()
    difference: Array = flattened(actual, paths) - flattened(expected, paths)
    return difference if np.isfinite(difference).all() else None


def outputs_that_differ(comparison: Comparison, model: Model, terms: int = 0) -> list[str]:
    """The paths of the model's own outputs that differ, each measured by its own scale.

    ``terms`` is the most numbers that a sum over the graph may have. More allow more rounding.
    """
    sides = _comparable_sides(comparison)
    if sides is None or comparison.scale:  # A law that gives a scale knows better.
        return []
    expected, actual = sides
    # ``typical`` is the largest value of any output. It is capped, so that one huge output does
    # not make the others pass for noise.
    noise = Tolerance.of_floats(model.epsilon).rounding * min(model.traits.typical, 1)

    paths = []
    for path, usual in model.traits.scales.items():
        # An output that is zero but for rounding, such as a net force, has no scale of its own.
        usual_largest_value = usual.size
        has_own_scale = usual_largest_value > noise or is_discrete(path, model)
        if path not in expected or not has_own_scale:
            continue
        differs = is_off_scale(expected[path], actual[path], usual, model.epsilon, terms)
        if differs and not _only_swaps_ties(path, expected, actual, model):
            paths.append(path)
    return paths


def small_columns_that_differ(comparison: Comparison, model: Model) -> list[tuple[str, int]]:
    """The path and the index of each small column in which the two sides differ."""
    has_small_columns = any(usual.small_columns for usual in model.traits.scales.values())
    if not has_small_columns or comparison.scale:
        return []
    sides = _comparable_sides(comparison)
    if sides is None:
        return []
    expected, actual = sides

    found = []
    for path, usual in model.traits.scales.items():
        if path in expected and not is_discrete(path, model):
            for column in small_columns_off(expected[path], actual[path], usual):
                found.append((path, column))
    return found


def _only_swaps_ties(path: str, expected: Output, actual: Output, model: Model) -> bool:
    """Whether an integer output differs only by an exchange of values between tied rows.

    Rows are tied if the float outputs are equal on them. Either of two tied nodes may be the one
    that is kept or ranked first, so such an exchange is no fault.
    """
    if not is_discrete(path, model):
        return False
    floats = [part for other, part in expected.items() if not is_discrete(other, model)]
    if not floats:
        return False
    before, after = rows(expected[path]), rows(actual[path])  # [rows, columns]
    has_same_values = np.array_equal(np.sort(before, axis=0), np.sort(after, axis=0))
    if not has_same_values:
        return False
    has_moved = (before != after).any(axis=1)  # [rows]
    if not has_moved.any():
        return True

    scores = [rows(part)[has_moved] for part in floats if part.level == expected[path].level]
    if not scores:
        # No float output has these rows, so a tie cannot be seen. The search retries a failure
        # whose gap is tiny on new features, and a mere tie will not recur there.
        return False
    # Half precision makes scores equal that differ only by rounding.
    coarse_scores = np.hstack(scores).astype(np.float16)  # [moved rows, float columns]
    return bool(len(np.unique(coarse_scores, axis=0)) < has_moved.sum())


def gaps(expected: Part, actual: Part) -> Array:
    """The absolute difference of each entry, as [rows, columns]. A NaN counts as infinite."""
    gap = np.abs(rows(actual) - rows(expected))
    return np.where(np.isnan(gap), np.inf, gap)


def worst_place(comparison: Comparison, model: Model) -> Place:
    """The entry to show in a report, which is the one that differs most.

    Outputs and columns that really differ are preferred, even if another's rounding is larger.
    """
    expected, actual = comparison.expected, comparison.actual
    assert not isinstance(expected, Exception)
    assert not isinstance(actual, Exception)
    if paths := outputs_that_differ(comparison, model):
        return _largest_gap({path: expected[path] for path in paths}, actual)
    if columns := small_columns_that_differ(comparison, model):
        path, column = columns[0]
        row = gaps(expected[path], actual[path])[:, column].argmax()
        return Place(path, int(row), column)
    return _largest_gap(expected, actual)


def _largest_gap(expected: Output, actual: Output) -> Place:
    place = Place(next(iter(expected)))
    largest = -1.0
    for path, part in expected.items():
        if not _has_part_like(actual, path, part):
            return Place(path)
        gap = gaps(part, actual[path])
        if gap.size and gap.max() > largest:
            row, column = np.unravel_index(gap.argmax(), gap.shape)
            place = Place(path, int(row), int(column))
            largest = gap.max()
    return place


def differing_nodes(expected: Output, actual: Output, tolerance: float) -> list[int]:
    """The nodes at which an output differs by more than this share of its largest value."""
    nodes: set[int] = set()
    for path, part in expected.items():
        if part.level != Level.NODE or not _has_part_like(actual, path, part):
            continue
        gap = gaps(part, actual[path]).max(axis=1, initial=0)  # [nodes]
        allowed = tolerance * np.abs(part.values).max(initial=0)
        nodes.update(np.flatnonzero(gap > allowed).tolist())
    return sorted(nodes)
