"""Finds the arrays of an example that only show a shape, as ``torch.ones(5, 16)`` does.

Equal rows would hide a mix-up of the nodes or of the edges, so such arrays are varied.
"""

import numpy as np

from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.spec import Spec
from gnncheck.generators.spec.value_kinds import Drawn, Scalar, shown_rows
from gnncheck.reference.graphs.graph import Array


def placeholders(spec: Spec) -> list[tuple[Field, Scalar]]:
    """Each field that is a placeholder in the spec's examples, and how to vary it."""
    inputs = _inputs_if_all_alike(spec, Level.NODE)
    if not spec.points:  # Beside positions, zeros on the edges may be shifts between cells.
        inputs += _inputs_if_all_alike(spec, Level.EDGE)
    return [(field, _near(rows.max().item())) for field, rows in inputs if _can_vary(field, rows)]


def untried_values(spec: Spec) -> list[str]:
    """Lines for the report, if all nodes are alike and stay so: a pass then says less."""
    alike = _inputs_if_all_alike(spec, Level.NODE)
    if any(isinstance(field.kind, Scalar) for field, _ in alike):
        return []
    return [f"other values of {field.name}: all your nodes have the same" for field, _ in alike]


def _inputs_if_all_alike(spec: Spec, level: Level) -> list[tuple[Field, Array]]:
    """The inputs of the nodes or the edges with their rows, unless one tells two rows apart."""
    examples = spec.batch(spec.examples)
    inputs = []
    for field in spec.fields_of(Drawn, level):
        rows = shown_rows(examples, level, field.name, field.type)
        if field.label or rows is None or not rows.size:
            continue
        if (rows != rows[0]).any():
            return []
        inputs.append((field, rows))
    return inputs


def _can_vary(field: Field, rows: Array) -> bool:
    """Whether it is one float throughout. Integers stay, as they may index a table of one row."""
    if not isinstance(field.kind, Scalar) or rows.dtype.kind != "f" or np.ptp(rows):
        return False
    # A single column of ones is the usual input for graphs whose nodes have no features.
    stands_for_no_features = field.rows == Level.NODE and rows[0].size == 1 and rows.any()
    return not stands_for_no_features


def _near(value: float) -> Scalar:
    """A range of values of the same sign as this one, and no larger.

    Those are safe under a logarithm or as probabilities. For 0, the range is from 0 to 1.
    """
    if value == 0:
        return Scalar(0.0, 1.0)
    low, high = sorted([value / 4, value])
    return Scalar(low, high)
