"""Rebuilds the user's graphs from the arrays of an example, once each array has its field.

All the graphs of the call are first built as one disjoint union, which is then cut apart. So ``x``
of ``[7, F]`` beside the batch vector ``[0, 0, 0, 1, 1, 1, 1]`` gives two graphs, with ``x`` of
``[3, F]`` and of ``[4, F]``.

``leaf.part`` is a leaf's field, and ``structure`` has the union's nodes and edges and the graph of
each node. A graph's ``sets`` are what it has rows for besides nodes and edges, such as the faces of
a mesh.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gnncheck.generators.spec.batch import Level, Rows
from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.layouts import Padded
from gnncheck.generators.spec.spec import Spec
from gnncheck.generators.spec.value_kinds import Drawn
from gnncheck.inference.example.leaf import Leaf
from gnncheck.inference.example.structure import (
    graph_of_each_row,
    rows_of,
    structure_of,
)
from gnncheck.inference.example.union import union_of
from gnncheck.reference.graphs.graph import NO_ROW, Array, Graph
from gnncheck.reference.graphs.libraries import to_array

#: Of a larger batch, only the first graphs are rebuilt.
_MAX_GRAPHS_A_CALL = 32


def read_graphs(spec: Spec, leaves: Sequence[Leaf]) -> list[Graph]:
    """The graphs of one call. Raises ValueError or LookupError if a leaf misfits its field."""
    read = [leaf for leaf in leaves if isinstance(leaf.part, Field)]
    structure = structure_of(read, spec.node_types, spec.relations)
    union = union_of(spec, read, structure)
    graphs = []
    for number in range(min(structure.num_graphs, _MAX_GRAPHS_A_CALL)):
        nodes = np.flatnonzero(structure.graph_of_node == number)
        graph = _cut_out(union, read, number, nodes) if structure.num_graphs > 1 else union
        for leaf in read:
            graph = _with_other_features(graph, leaf, number, nodes)
        graphs.append(graph)
    return [graph for graph in graphs if graph.num_nodes]


def _cut_out(union: Graph, read: Sequence[Leaf], number: int, nodes: Array) -> Graph:
    """The graph with this ``number``, whose ``nodes`` are given by their numbers in the union."""
    graph = union
    for name in union.sets:
        # A leaf may say which graph each row of the set belongs to, as a batch vector of the faces
        # does. Only this graph's rows are then kept. The leaf is of no use if it disagrees with
        # the other arrays on the number of rows.
        graph_of_row = graph_of_each_row(read, Rows(name))
        if graph_of_row is not None and len(graph_of_row) == graph.size(name):
            graph = graph.take(name, np.flatnonzero(graph_of_row == number))
    return _without_unnamed_rows(graph.subgraph(nodes))


def _with_other_features(graph: Graph, leaf: Leaf, number: int, nodes: Array) -> Graph:
    """The graph with the leaf's features, if those are for whole graphs, node pairs or queries.

    The union already had all other features. ``number`` and ``nodes`` are as for ``_cut_out``.
    """
    field = leaf.part
    holds_features = isinstance(field.kind, Drawn)  # Free values, which no structure implies.
    if not holds_features:
        return graph
    if field.rows == Level.GRAPH:  # [graphs, F]
        return graph.with_whole(**{field.name: rows_of(leaf)[number]})
    if field.rows == Level.PAIR:
        matrix: Any = field.rows_first(to_array(leaf.original_tensor.to_dense()))
        if isinstance(field.layout, Padded):  # [graphs, most nodes, most nodes, ...]
            block = matrix[number, : len(nodes), : len(nodes)]
        else:  # [all nodes, all nodes, ...]
            block = matrix[nodes][:, nodes]
        return graph.with_pair(**{field.name: block})
    if field.rows == Level.QUERY:  # [queries, F]
        # The queried pairs themselves are not kept, so no row is tied to a graph. Each graph gets
        # all the rows, as examples of the values.
        values = rows_of(leaf)
        arrays = {**graph.arrays("query"), field.name: values}
        return graph.with_set("query", len(values), arrays)
    return graph


def _without_unnamed_rows(graph: Graph) -> Graph:
    """Drop the rows of a set that no index points at, such as the other graphs' clusters.

    ``graph.refs`` gives, for the name of each index, the set that the index points into.
    """
    for into in set(graph.refs.values()) & set(graph.sets):
        named = [
            values.ravel()
            for rows in ("node", "edge", *graph.sets)
            for name, values in graph.arrays(rows).items()
            if graph.refs.get(name) == into
        ]
        graph = graph.take(into, np.setdiff1d(np.concatenate(named), [NO_ROW]))
    return graph
