"""Rebuilds the user's graphs from the arrays of an example, once each array has its field.

This is the inverse of ``encode/``. All the graphs of the call are first built as one disjoint
union, which is then cut apart. ``leaf.part`` is a leaf's field, and ``structure`` holds the union's
nodes and edges and the graph of each node. A *set* is anything that arrays have a row for. A
*further* set is one besides the nodes, edges, graphs and queries, such as the faces of a mesh.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gnncheck.generators import references
from gnncheck.generators.node_types import TYPE
from gnncheck.generators.spec.batch import NODES, Entries, Level, Rows
from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.layouts import Padded
from gnncheck.generators.spec.matrix_kinds import Incidence, OnEdges, SparseEdges
from gnncheck.generators.spec.spec import Spec
from gnncheck.generators.spec.structure_kinds import Ends
from gnncheck.generators.spec.value_kinds import Drawn, Ref
from gnncheck.inference.example.leaf import Leaf
from gnncheck.inference.example.structure import (
    Structure,
    entries_of,
    graph_of_each_row,
    group_of_each,
    places_among,
    rows_of,
    structure_of,
)
from gnncheck.reference.graphs.graph import NO_ROW, Array, Graph, is_symmetric
from gnncheck.reference.graphs.libraries import to_array

_MAX_GRAPHS_A_CALL = 32


def read_graphs(spec: Spec, leaves: Sequence[Leaf]) -> list[Graph]:
    """The graphs of one call. Raises ValueError or LookupError if a leaf misfits its field."""
    read = [leaf for leaf in leaves if isinstance(leaf.part, Field)]
    structure = structure_of(read, spec.node_types, spec.relations)
    matrices = [
        (leaf.part, _entries(leaf, structure))
        for leaf in read
        if leaf.part.rows == Level.PAIR
        and (leaf.part.kind.shows_edges or isinstance(leaf.part.kind, Incidence))
    ]
    has_edge_list = spec.fields_of(Ends, Level.EDGE) or spec.fields_of(SparseEdges)
    if not has_edge_list:  # The edges are then the matrices' entries off the diagonal.
        shown = [entries.index for field, entries in matrices if field.kind.shows_edges]
        pairs = np.unique(np.hstack([structure.edges, *shown]), axis=1)
        structure.edges = pairs[:, pairs[0] != pairs[1]]
    union = _with_rows(_bare_union(structure), structure, read)
    for field, entries in matrices:
        union = _with_matrix(union, field, entries)
    chosen = range(min(structure.num_graphs, _MAX_GRAPHS_A_CALL))
    graphs = [_one_graph(union, structure, read, place) for place in chosen]
    return [graph for graph in graphs if graph.num_nodes]


def _entries(leaf: Leaf, structure: Structure) -> Entries:
    """The entries of a matrix, with its axes put in the order graph, source, target, features."""
    matrix, axes = leaf.original_tensor, leaf.part.axes
    if axes is not None and leaf.is_dense:
        matrix = matrix.movedim(axes, tuple(range(len(axes))))
    elif axes is not None:  # A sparse matrix can only be transposed.
        matrix = matrix.t()
    return entries_of(matrix, structure.real_nodes, getattr(leaf.part.kind, "absent", 0.0))


def _bare_union(structure: Structure) -> Graph:
    """The union's nodes and edges with their types, and its further sets, without features."""
    directed = bool(structure.node_types) or not is_symmetric(structure.edges, structure.num_nodes)
    graph = Graph(structure.num_nodes, structure.edges, directed=directed)
    for rows, types in (("node", structure.node_types), ("edge", structure.relations)):
        if types:
            counts = [structure.sizes[Rows(rows, each)] for each in types]
            graph = graph.with_arrays(rows, {TYPE: group_of_each(counts)})
    for (name, _), size in structure.sizes.items():
        is_further_set = name not in references.OWN_SETS
        if is_further_set:
            graph = graph.with_set(name, size)
    return graph


def _with_rows(graph: Graph, structure: Structure, read: Sequence[Leaf]) -> Graph:
    """The union with the arrays that have a row for each node, edge or row of a further set."""
    for leaf in read:
        field = leaf.part
        kind = field.kind.entries if isinstance(field.kind, SparseEdges) else field.kind
        has_plain_rows = field.rows not in (Level.PAIR, Level.GRAPH, Level.QUERY)
        if not has_plain_rows or not isinstance(kind, Drawn | Ref):
            continue
        values = rows_of(leaf, structure.real_nodes)
        if isinstance(field.kind, Ref):
            values = _in_union(values, field, field.kind, structure)
            into = field.kind.into
            # Only the index itself shows a set such as the clusters.
            if into not in references.OWN_SETS and into not in graph.sets:
                graph = graph.with_set(into, int(values.max(initial=-1)) + 1)
            if values.max(initial=-1) >= graph.size(into):
                raise ValueError(f"{leaf.path} names a {into} that is not there")
            graph = graph.with_refs({field.name: into})
        elif field.type is not None:
            values = _for_all_types(
                values, graph.size(field.rows), structure.start_of(field.row_set)
            )
        graph = graph.with_arrays(field.rows, {field.name: values})
    return graph


def _for_all_types(values: Array, num_rows: int, start: int) -> Array:
    """One type's values, placed from row ``start`` on among the rows of all types."""
    # Clipping gives rows of other types some valid value, which is never used.
    places = np.arange(num_rows) - start
    spare = np.zeros((1, *values.shape[1:]), values.dtype)
    return (values if len(values) else spare).take(places, axis=0, mode="clip")


def _in_union(values: Array, field: Field, kind: Ref, structure: Structure) -> Array:
    """An index renumbered to count through the whole union, with ``NO_ROW`` where it names none."""
    into = Rows(kind.into)
    names_none = values < 0
    if kind.missing == "size":  # The number after the last row stands for none.
        size = structure.node_axis_length if into == NODES else structure.sizes.get(into)
        names_none |= values == size
    graph_of = structure.graphs_of_rows()
    if kind.local and into in graph_of and field.row_set in graph_of:
        # A local index counts from the first row of its own graph.
        starts = np.searchsorted(graph_of[into], graph_of[field.row_set])
        values = (values.T + starts).T
    return np.where(names_none, NO_ROW, values).astype(np.int64)


def _with_matrix(graph: Graph, field: Field, entries: Entries) -> Graph:
    """The union with the values of a matrix. A plain adjacency has none besides its edges."""
    if isinstance(field.kind, Incidence):
        return _with_incidence(graph, field, field.kind, entries)
    if isinstance(field.kind, OnEdges):
        return _with_weighted_adjacency(graph, field, entries)
    return graph


def _with_incidence(graph: Graph, field: Field, kind: Incidence, entries: Entries) -> Graph:
    """An incidence matrix becomes a further set: its entries, each with a row, column and value."""
    set_name, row_name, column_name = kind.array_names(field)
    arrays = {row_name: entries.index[0], column_name: entries.index[1], field.name: entries.values}
    graph = graph.with_set(set_name, len(entries.values), arrays)
    return graph.with_refs({row_name: kind.rows, column_name: kind.columns})


def _with_weighted_adjacency(graph: Graph, field: Field, entries: Entries) -> Graph:
    """The matrix's values become an array of the edges, and its diagonal one of the nodes."""
    n = graph.num_nodes
    keys = entries.index[0] * n + entries.index[1]  # Places in the flattened matrix.
    order = np.argsort(keys)
    # A key that is not found has the place -1, so the value for absent entries goes last.
    absent = np.broadcast_to(entries.absent, (1, *entries.values.shape[1:]))
    table = np.concatenate([entries.values[order], absent.astype(entries.values.dtype)])

    def at(row: Array, column: Array) -> Array:
        return np.asarray(table[places_among(keys[order], row * n + column)])

    graph = graph.with_edge(**{field.name: at(graph.edge_index[0], graph.edge_index[1])})
    nodes = np.arange(n)
    return graph.with_node(**{field.name: at(nodes, nodes)})


def _one_graph(union: Graph, structure: Structure, read: Sequence[Leaf], place: int) -> Graph:
    """Graph number ``place`` of the union, with its graph, pair and query arrays added."""
    graph, nodes = union, np.flatnonzero(structure.graph_of_node == place)
    if structure.num_graphs > 1:
        for rows in union.sets:
            graph_of_row = graph_of_each_row(read, Rows(rows))
            if graph_of_row is not None and len(graph_of_row) == graph.size(rows):
                graph = graph.take(rows, np.flatnonzero(graph_of_row == place))
        graph = _without_unnamed_rows(graph.subgraph(nodes))
    for leaf in read:
        field = leaf.part
        if not isinstance(field.kind, Drawn):
            continue
        if field.rows == Level.GRAPH:
            graph = graph.with_whole(**{field.name: rows_of(leaf)[place]})
        elif field.rows == Level.PAIR:
            matrix: Any = field.rows_first(to_array(leaf.original_tensor.to_dense()))
            if isinstance(field.layout, Padded):
                block = matrix[place, : len(nodes), : len(nodes)]
            else:
                block = matrix[nodes][:, nodes]
            graph = graph.with_pair(**{field.name: block})
        elif field.rows == Level.QUERY:
            values = rows_of(leaf)
            arrays = {**graph.arrays("query"), field.name: values}
            graph = graph.with_set("query", len(values), arrays)
    return graph


def _without_unnamed_rows(graph: Graph) -> Graph:
    """Drop the rows of further sets that no index points at, such as other graphs' clusters."""
    for into in set(graph.refs.values()) & set(graph.sets):
        named = [
            values.ravel()
            for rows in ("node", "edge", *graph.sets)
            for name, values in graph.arrays(rows).items()
            if graph.refs.get(name) == into
        ]
        graph = graph.take(into, np.setdiff1d(np.concatenate(named), [NO_ROW]))
    return graph
