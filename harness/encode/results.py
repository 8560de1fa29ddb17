"""Splits what a call returned into one output for each graph."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from gnncheck.generators.spec.batch import GraphBatch, Level, Rows
from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.layouts import Joined, Listed, Pooled
from gnncheck.properties.engine.model import Call, ModelError, ShapeError
from gnncheck.properties.engine.outputs import Part
from gnncheck.reference.graphs.graph import Array

Arrays = Mapping[str, Array]


def split(fields: Mapping[str, Field], arrays: Arrays, batch: GraphBatch) -> Call:
    """Raises ModelError for an output that is missing, or whose shape leaves it unreadable."""
    outputs: list[dict[str, Part]] = [{} for _ in batch.graphs]
    errors: list[ShapeError] = []
    for path, field in fields.items():
        if isinstance(field.layout, Listed):
            alone, parts = replace(field, layout=Joined()), []
            for place, graph in enumerate(batch.graphs):
                item = path.replace("[*]", f"[{place}]")
                parts += _parts(item, alone, arrays, GraphBatch([graph], batch.types), errors)
        else:
            parts = _parts(path, field, arrays, batch, errors)
        for output, part in zip(outputs, parts, strict=True):
            output[path] = Part(field.rows, part)
    return Call(list(outputs), errors[0] if errors else None)


def _parts(
    path: str, field: Field, arrays: Arrays, batch: GraphBatch, errors: list[ShapeError]
) -> list[Array]:
    if path not in arrays:
        raise ModelError(f"it did not return {path}, as it does on other graphs")
    values, count = arrays[path].astype(np.float64), len(batch.graphs)
    if field.rows == Level.UNKNOWN:
        return [np.sort(values, axis=None)[None]] * count
    if field.rows == Level.BATCH:
        return [values[None]] * count
    if isinstance(field.layout, Pooled):
        owner = arrays.get(field.layout.owner, np.empty(0))
        if not values.ndim or owner.shape != values.shape[:1]:
            raise ModelError(f"{field.layout.owner} does not give the graph of each pooled row")
        return [np.sort(values[owner == place], axis=0) for place in range(count)]
    if field.shape is None:
        field = replace(field, shape=_row_shape(field, values, batch))
    expected = field.full_shape(batch)
    if values.shape != expected:
        errors.append(ShapeError(path, values.shape, expected))
        if np.squeeze(values).shape != tuple(size for size in expected if size != 1):
            raise errors[-1]
    values, sides = field.rows_first(values.reshape(expected)), field.sides
    if sides[0].type is not None:  # Rows of other types are zero, so that each has a row.
        typed, whole_set = values, Rows(sides[0].name)
        values = np.zeros((batch.count(whole_set), *typed.shape[1:]))
        values[batch.selection(sides[0])] = typed
        sides = (whole_set,)
    return field.layout.split(values, batch, sides)


def _row_shape(field: Field, values: Array, batch: GraphBatch) -> tuple[int, ...]:
    """For a field that states no shape: whatever is left beside the axes that count rows."""
    counting = field.axes or range(len(field.layout.leading(batch, field.sides)))
    return tuple(size for axis, size in enumerate(values.shape) if axis not in counting)
