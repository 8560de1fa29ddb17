"""Splits what a model returned for a batch into the outputs of each graph.

The model's spec has a *field* for each output array, which says what its rows are and how the
graphs share it. An output's *path* is the code that reaches it, such as ``output[0]``.
"""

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
    """Each graph's share of the arrays, and the first shape that was wrong but readable.

    Raises ModelError for an output that is missing, or whose shape leaves it unreadable.
    """
    outputs: list[dict[str, Part]] = [{} for _ in batch.graphs]
    errors: list[ShapeError] = []
    for path, field in fields.items():
        if isinstance(field.layout, Listed):
            # The model gave a list with an array for each graph. Read each as a batch of one.
            item_field = replace(field, layout=Joined())
            parts = []
            for place, graph in enumerate(batch.graphs):
                item_path = path.replace("[*]", f"[{place}]")
                alone = GraphBatch([graph], batch.types)
                parts += _parts(item_path, item_field, arrays, alone, errors)
        else:
            parts = _parts(path, field, arrays, batch, errors)
        for output, part in zip(outputs, parts, strict=True):
            output[path] = Part(field.rows, part)
    return Call(list(outputs), errors[0] if errors else None)


def _parts(
    path: str, field: Field, arrays: Arrays, batch: GraphBatch, errors: list[ShapeError]
) -> list[Array]:
    """One output's rows for each graph. A wrong shape is added to ``errors``."""
    if path not in arrays:
        raise ModelError(f"it did not return {path}, as it does on other graphs")
    values = arrays[path].astype(np.float64)
    num_graphs = len(batch.graphs)
    # Where nothing is known of the order of the rows, sorting them makes outputs comparable.
    if field.rows == Level.UNKNOWN:
        return [np.sort(values, axis=None)[None]] * num_graphs
    if field.rows == Level.BATCH:  # One value for the whole call, which every graph gets.
        return [values[None]] * num_graphs
    if isinstance(field.layout, Pooled):
        # The rows are the nodes that a pooling layer left. Another output gives each one's graph.
        owner = arrays.get(field.layout.owner, np.empty(0))
        if not values.ndim or owner.shape != values.shape[:1]:
            raise ModelError(f"{field.layout.owner} does not give the graph of each pooled row")
        return [np.sort(values[owner == place], axis=0) for place in range(num_graphs)]

    if field.shape is None:
        field = replace(field, shape=_row_shape(field, values, batch))
    expected = field.full_shape(batch)
    if values.shape != expected:
        error = ShapeError(path, values.shape, expected)
        # If only axes of size 1 differ, as after a squeeze(), the values can still be read.
        if _without_ones(values.shape) != _without_ones(expected):
            raise error
        errors.append(error)
    values = field.rows_first(values.reshape(expected))

    # `sides` are the sets that the leading axes count, such as the nodes, or those of one type.
    rows = field.sides[0]
    if rows.type is None:
        return field.layout.split(values, batch, field.sides)
    # The output covers one node type or relation. Rows of the other types are given zeros.
    whole_set = Rows(rows.name)
    for_all_types = np.zeros((batch.count(whole_set), *values.shape[1:]))
    for_all_types[batch.selection(rows)] = values
    return field.layout.split(for_all_types, batch, (whole_set,))


def _without_ones(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]


def _row_shape(field: Field, values: Array, batch: GraphBatch) -> tuple[int, ...]:
    """The shape of one row, for a field that states none: the axes that do not count rows."""
    num_leading = len(field.layout.leading(batch, field.sides))
    counting = field.axes or range(num_leading)
    return tuple(size for axis, size in enumerate(values.shape) if axis not in counting)
