"""Finds where two outputs differ most."""

from typing import NamedTuple

import numpy as np

from gnncheck.generators.spec.batch import Level
from gnncheck.properties.engine.findings import Comparison
from gnncheck.properties.engine.judge import off_columns, off_scale
from gnncheck.properties.engine.model import Model
from gnncheck.properties.engine.outputs import Output, Part, rows
from gnncheck.reference.graphs.graph import Array


class Place(NamedTuple):
    """An entry of ``rows(output[path])``. With no row, the two parts differ in shape."""

    path: str
    row: int | None = None
    column: int = 0


def gaps(expected: Part, actual: Part) -> Array:
    gap = np.abs(rows(actual) - rows(expected))
    return np.where(np.isnan(gap), np.inf, gap)


def worst_place(comparison: Comparison, model: Model) -> Place:
    """Each output and small column has its own scale: another's rounding may be larger."""
    expected, actual = comparison.expected, comparison.actual
    assert not isinstance(expected, Exception)
    assert not isinstance(actual, Exception)
    suspects = off_scale(comparison, model)
    if not suspects and (columns := off_columns(comparison, model)):
        path, place_in_row = columns[0]
        worst_row = gaps(expected[path], actual[path])[:, place_in_row].argmax()
        return Place(path, int(worst_row), place_in_row)
    return _largest_gap({path: expected[path] for path in suspects} or expected, actual)


def _largest_gap(expected: Output, actual: Output) -> Place:
    worst, place = -1.0, Place(next(iter(expected)))
    for path, part in expected.items():
        if path not in actual or actual[path].values.shape != part.values.shape:
            return Place(path)
        if (gap := gaps(part, actual[path])).max(initial=-1) > worst:
            row, column = np.unravel_index(gap.argmax(), gap.shape)
            worst, place = gap.max(), Place(path, int(row), int(column))
    return place


def differing_nodes(expected: Output, actual: Output, tolerance: float) -> list[int]:
    nodes: set[int] = set()
    for path, part in expected.items():
        if (
            part.level == Level.NODE
            and path in actual
            and actual[path].values.shape == part.values.shape
        ):
            gap = gaps(part, actual[path]).max(axis=1, initial=0)
            nodes.update(
                np.flatnonzero(gap > tolerance * np.abs(part.values).max(initial=0)).tolist()
            )
    return sorted(nodes)
