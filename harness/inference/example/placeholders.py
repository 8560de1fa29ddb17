"""Finds the *placeholders* of an example: arrays such as ``torch.ones(5, 16)``, made for shape.

New values are normally drawn to be like the user's. But equal rows would hide a mix-up of the nodes
or of the edges, so a placeholder's values are drawn from a range instead.
"""

from dataclasses import replace

import numpy as np

from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.spec import Spec
from gnncheck.generators.spec.value_kinds import Drawn, Scalar, shown_rows
from gnncheck.reference.graphs.graph import Array


def placeholder_ranges(spec: Spec) -> dict[str, Scalar]:
    """The range to draw each placeholder from, by the name of its field.

    An array of one number counts only if no other input tells the nodes, or the edges, apart.
    Otherwise it hides nothing, and that number may be meant.
    """
    inputs = _inputs_if_all_alike(spec, Level.NODE)
    if not spec.points:  # Beside positions, zeros on the edges may be shifts between cells.
        inputs += _inputs_if_all_alike(spec, Level.EDGE)
    return {
        field.name: _range_near(rows.max().item())
        for field, rows in inputs
        if _is_one_float(field, rows) and not _stands_for_no_features(field, rows)
    }


def marked_if_placeholder(declared: Field, spec: Spec) -> Field:
    """A field that the user declared, marked as a placeholder if their example is one number.

    They have said which values it may have, so it keeps that range.
    """
    if declared.rows not in (Level.NODE, Level.EDGE):
        return declared
    rows = _example_rows(declared, spec)
    if rows is None or not _is_one_float(declared, rows):
        return declared
    return replace(declared, placeholder=True)


def untried_values(spec: Spec) -> list[str]:
    """Lines for the report, if all nodes are alike and stay so, since a pass then says less."""
    alike = [field for field, _ in _inputs_if_all_alike(spec, Level.NODE)]
    if any(field.placeholder for field in alike):
        return []
    return [f"other values of {field.name}: all your nodes have the same" for field in alike]


def _inputs_if_all_alike(spec: Spec, level: Level) -> list[tuple[Field, Array]]:
    """The features of the nodes or of the edges, each with its rows in the examples.

    The list is empty if any of them differs between two rows. Labels do not count.
    """
    inputs = []
    for field in spec.fields_of(Drawn, level):
        rows = _example_rows(field, spec)
        if field.label or rows is None:
            continue
        if (rows != rows[0]).any():
            return []
        inputs.append((field, rows))
    return inputs


def _example_rows(field: Field, spec: Spec) -> Array | None:
    rows = shown_rows(spec.batch(spec.examples), field.rows, field.name, field.type)
    return rows if rows is not None and rows.size else None


def _is_one_float(field: Field, rows: Array) -> bool:
    """Whether one float fills the array. Integers never count: they may index a one-row table."""
    return isinstance(field.kind, Scalar) and rows.dtype.kind == "f" and not np.ptp(rows)


def _stands_for_no_features(field: Field, rows: Array) -> bool:
    """Whether it is like ``torch.ones(N, 1)``, the usual input for nodes that have no features."""
    return field.rows == Level.NODE and rows[0].size == 1 and bool(rows.any())


def _range_near(value: float) -> Scalar:
    """A range of values of the same sign as this one, and no larger.

    Those are safe under a logarithm or as probabilities. For 0, the range is from 0 to 1.
    """
    if value == 0:
        return Scalar(0.0, 1.0)
    low, high = sorted([value / 4, value])
    return Scalar(low, high)
