"""Describes a graph or an array in one short line of text, for a report."""

import numpy as np

from gnncheck.generators.node_types import TYPE
from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.spec import Spec
from gnncheck.reference.graphs.graph import Array, Graph

#: How much is shown before the rest is left out.
_SHOWN_EDGES = 8
_SHOWN_TYPES = 8
_SHOWN_ARRAYS = 3
_SHOWN_ROWS = 8
_SHOWN_VALUES = 16
_SHOWN_COORDINATES = 24


def describe_graph(graph: Graph, spec: Spec) -> str:
    """For example, ``2 nodes, edges 0-1; x = [1, 0] for all``."""
    parts = [_describe_structure(graph)]
    if spec.node_types:
        types = [spec.node_types[number] for number in graph.node[TYPE][:_SHOWN_TYPES]]
        parts.append("types " + " ".join(types))
    if graph.queries is not None:
        parts.append(f"queries {show(graph.queries.T)}")
    for reference in spec.schema.references:  # Arrays of row numbers, such as each node's cluster.
        values = graph.arrays(reference.rows)[reference.name]
        parts.append(f"{reference.name} = {show(values)}")

    # The positions of atoms matter to every law, so they do not count towards _SHOWN_ARRAYS.
    geometry = _geometry_of_atoms(spec)
    for source in geometry:
        values = graph.arrays(source.rows)[source.name]
        parts.append(f"{source.name} = {show(values, most=_SHOWN_COORDINATES)}")

    features = _features_to_show(graph, spec, already_shown=geometry)
    for name, values in features[:_SHOWN_ARRAYS]:
        rows_are_equal = len(values) > 1 and (values == values[0]).all()
        if rows_are_equal:
            parts.append(f"{name} = {show(values[0])} for all")
        else:
            parts.append(f"{name} = {show(values)}")
    if len(features) > _SHOWN_ARRAYS:
        parts.append("...")
    return "; ".join(parts)


def _geometry_of_atoms(spec: Spec) -> list[Field]:
    """The positions, the cell and the periodic flags, if the model takes atoms."""
    space = spec.schema.space
    if space is None or space.atoms is None:
        return []
    return [field for field in (space.points, space.cell, space.flags) if field is not None]


def _features_to_show(
    graph: Graph, spec: Spec, already_shown: list[Field]
) -> list[tuple[str, Array]]:
    """The name and values of each feature, except labels and those of pairs or of the graph."""
    fields = {field.name: field for field in spec.fields}
    features = []
    for feature in spec.schema.features:
        field = fields.get(feature.name)
        if any(field is shown for shown in already_shown):
            continue
        is_label = field is not None and field.label
        if is_label or feature.rows in ("pair", "graph"):
            continue

        values = feature.of(graph)
        if field is not None and field.type is not None and field.rows == feature.rows:
            # The model is given only the rows of the field's own node or edge type.
            # `field.sides` says what each of the field's leading axes counts.
            rows_of_its_type = field.sides[0]
            values = spec.batch([graph]).array(rows_of_its_type, feature.name)
        if len(values):
            features.append((feature.name, values))
    return features


def _describe_structure(graph: Graph) -> str:
    nodes = counted(graph.num_nodes, "node")
    edges = graph.edges()
    if not edges:
        return f"{nodes}, no edges"
    link = "->" if graph.directed else "-"
    listed = " ".join(f"{u}{link}{v}" for u, v in edges[:_SHOWN_EDGES])
    if len(edges) > _SHOWN_EDGES:
        listed += f" ... ({len(edges)} in all)"
    return f"{nodes}, edges {listed}"


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"


def show(values: Array, digits: int = 4, most: int = _SHOWN_VALUES) -> str:
    """The first rows of an array on one line: as many as hold ``most`` numbers, or else one."""
    if np.ndim(values) == 0:
        return f"{values + 0:.{digits}g}"  # Adding 0 turns -0.0 into 0.0, and True into 1.
    if len(values) == 0:
        return "[]"
    numbers_in_a_row = max(values[0].size, 1)
    rows_that_fit = min(most // numbers_in_a_row, _SHOWN_ROWS)
    count = max(rows_that_fit, 1)
    items = [show(item, digits, most) for item in values[:count]]
    if len(values) > count:
        items.append("...")
    return f"[{', '.join(items)}]"
