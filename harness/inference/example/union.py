"""Builds one ``Graph`` from the arrays of an example: the disjoint union of all its graphs.

Each leaf has been read, and ``leaf.part`` is its field. ``structure`` has the union's nodes and
edges. If the example has ``x`` of ``[B, N, F]``, say, the union gets the rows of ``x`` end to end,
without the padding.

Only two kinds of field have values that a graph must store: ``Drawn``, which is free values such as
features, and ``Ref``, which is an index. Any other, such as a batch vector, follows from the
structure. A *further* set is one besides the nodes, edges, graphs and queries, such as the faces.
"""

from collections.abc import Sequence

import numpy as np

from gnncheck.generators import references
from gnncheck.generators.node_types import TYPE
from gnncheck.generators.spec.batch import NODES, Entries, Level, Rows
from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.matrix_kinds import Incidence, OnEdges, SparseEdges
from gnncheck.generators.spec.spec import Spec
from gnncheck.generators.spec.structure_kinds import Ends
from gnncheck.generators.spec.value_kinds import Drawn, Ref
from gnncheck.inference.example.leaf import Leaf
from gnncheck.inference.example.structure import (
    Structure,
    entries_of,
    group_of_each,
    places_among,
    rows_of,
)
from gnncheck.reference.graphs.graph import NO_ROW, Array, Graph, is_symmetric


def union_of(spec: Spec, read: Sequence[Leaf], structure: Structure) -> Graph:
    """The union, with its arrays for nodes, edges and further sets.

    If the example has no edge list, this also sets ``structure.edges`` from its matrices.
    """
    matrices = [
        (leaf.part, _entries(leaf, structure))
        for leaf in read
        if _is_adjacency_or_incidence(leaf.part)
    ]
    has_edge_list = spec.fields_of(Ends, Level.EDGE) or spec.fields_of(SparseEdges)
    if not has_edge_list:  # The edges are then the matrices' entries off the diagonal.
        shown = [entries.index for field, entries in matrices if field.kind.shows_edges]
        pairs = np.unique(np.hstack([structure.edges, *shown]), axis=1)  # [2, pairs]
        structure.edges = pairs[:, pairs[0] != pairs[1]]

    union = _bare_union(structure)
    for leaf in read:
        union = _with_rows(union, leaf, structure)
    for field, entries in matrices:
        union = _with_matrix(union, field, entries)
    return union


def _is_adjacency_or_incidence(field: Field) -> bool:
    is_matrix = field.rows == Level.PAIR
    return is_matrix and (field.kind.shows_edges or isinstance(field.kind, Incidence))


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
    # A typed graph always counts as directed, since each relation has a direction.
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


def _with_rows(union: Graph, leaf: Leaf, structure: Structure) -> Graph:
    """The union with the leaf's values, if the leaf is on the nodes, edges or a further set."""
    field = leaf.part
    if field.rows in (Level.PAIR, Level.GRAPH, Level.QUERY):
        return union
    if isinstance(field.kind, Ref):
        return _with_index(union, leaf, field.kind, structure)
    is_sparse_with_weights = isinstance(field.kind, SparseEdges) and field.kind.entries is not None
    if not isinstance(field.kind, Drawn) and not is_sparse_with_weights:
        return union
    values = rows_of(leaf, structure.real_nodes)
    if field.type is not None:  # Such as x_dict["user"].
        values = _for_all_types(values, union.size(field.rows), structure.start_of(field.row_set))
    return union.with_arrays(field.rows, {field.name: values})


def _with_index(union: Graph, leaf: Leaf, kind: Ref, structure: Structure) -> Graph:
    """The union with an index, which names rows of the set ``kind.into``."""
    field = leaf.part
    values = _in_union(rows_of(leaf, structure.real_nodes), field, kind, structure)
    highest = int(values.max(initial=-1))
    # A set such as the clusters may have no array of its own, so its size is taken from the index.
    is_new_set = kind.into not in references.OWN_SETS and kind.into not in union.sets
    if is_new_set:
        union = union.with_set(kind.into, highest + 1)
    if highest >= union.size(kind.into):
        raise ValueError(f"{leaf.path} names a {kind.into} that is not there")
    return union.with_refs({field.name: kind.into}).with_arrays(field.rows, {field.name: values})


def _for_all_types(values: Array, num_rows: int, start: int) -> Array:
    """One type's values, as an array with a row for each of the ``num_rows`` rows of all types.

    The type's own rows begin at ``start``. The rows of other types get some valid value, which is
    never used: ``[a, b]`` with ``num_rows=4`` and ``start=1`` gives ``[a, a, b, b]``.
    """
    places = np.arange(num_rows) - start
    spare = np.zeros((1, *values.shape[1:]), values.dtype)  # For a type with no rows.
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
        # A local index counts from the first row of its own graph. With two graphs of two nodes,
        # [1, 0, 1, 0] gets the starts [0, 0, 2, 2], and becomes [1, 0, 3, 2].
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
    # `places_among` gives -1 for a key that is not found. So the table ends with the value that
    # the matrix holds where it has no entry.
    absent = np.broadcast_to(entries.absent, (1, *entries.values.shape[1:]))
    table = np.concatenate([entries.values[order], absent.astype(entries.values.dtype)])

    def at(row: Array, column: Array) -> Array:
        return np.asarray(table[places_among(keys[order], row * n + column)])

    graph = graph.with_edge(**{field.name: at(graph.edge_index[0], graph.edge_index[1])})
    nodes = np.arange(n)
    return graph.with_node(**{field.name: at(nodes, nodes)})
