"""Graphs and arrays in a few words, for a report."""

import numpy as np

from gnncheck.generators.node_types import TYPE
from gnncheck.generators.spec.spec import Spec
from gnncheck.reference.graphs.graph import Array, Graph

_SHOWN_EDGES, _SHOWN_ARRAYS, _SHOWN_VALUES = 8, 3, 16
_SHOWN_COORDINATES = 24


def describe_graph(graph: Graph, spec: Spec) -> str:
    parts = [_describe_structure(graph)]
    if spec.node_types:
        parts.append(
            "types " + " ".join(spec.node_types[t] for t in graph.node[TYPE][:_SHOWN_EDGES])
        )
    if graph.queries is not None:
        parts.append(f"queries {show(graph.queries.T)}")
    for reference in spec.schema.references:
        parts.append(f"{reference.name} = {show(graph.arrays(reference.rows)[reference.name])}")
    space, placed = spec.schema.space, []
    if space is not None and space.atoms is not None:
        # These matter to every law, so they are never left out for room.
        placed = [field for field in (space.points, space.cell, space.flags) if field is not None]
    for each in placed:
        values = graph.arrays(each.rows)[each.name]
        parts.append(f"{each.name} = {show(values, most=_SHOWN_COORDINATES)}")
    fields = {field.name: field for field in spec.fields}
    arrays = []
    for feature in spec.schema.features:
        values, field = feature.of(graph), fields.get(feature.name)
        if any(field is each for each in placed):
            continue
        if field is not None and field.type is not None and field.rows == feature.rows:
            values = spec.batch([graph]).array(field.sides[0], feature.name)
        if feature.rows not in ("pair", "graph") and len(values) and not (field and field.label):
            arrays.append((feature.name, values))
    for name, values in arrays[:_SHOWN_ARRAYS]:
        alike = len(values) > 1 and (values == values[0]).all()
        parts.append(f"{name} = {show(values[0])} for all" if alike else f"{name} = {show(values)}")
    if len(arrays) > _SHOWN_ARRAYS:
        parts.append("...")
    return "; ".join(parts)


def _describe_structure(graph: Graph) -> str:
    nodes, edges = counted(graph.num_nodes, "node"), graph.edges()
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
    """The first few numbers of an array, on one line."""
    if np.ndim(values) == 0:
        return f"{values + 0:.{digits}g}"
    per_item = max(values[0].size, 1) if len(values) else 1
    count = max(min(most // per_item, 8), 1)
    items = [show(item, digits, most) for item in values[:count]]
    if len(values) > count:
        items.append("...")
    return f"[{', '.join(items)}]"
