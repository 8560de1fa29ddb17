"""Finds where the row of each node, edge or graph lies in a model's input or output tensor.

An equation speaks of nodes, and not of how a model stores them. So each row is labelled with a node
i, or with a receiver i and a sender j. An entry's *position* is its index in the flattened tensor.

For example, take two graphs of 7 nodes, and a padded tensor of shape ``[2, 10, 4]``. The result is
an array of shape ``[14, 4]`` with the position of each entry that is not padding. The 14 rows of
that array are labelled with the nodes i = 0, …, 13.

Some models take no batch vector, but do take a *grouping*: an input that puts each node in a group,
such as a cluster. The equation then treats each group as one graph.
"""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from gnncheck.equations.translating.codes import NO_NODE, RowNodes
from gnncheck.equations.tree.terms import Scope
from gnncheck.generators.spec.batch import NODES, GraphBatch, Level
from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.layouts import Joined, Padded, Single, Sparse
from gnncheck.generators.spec.spec import Spec
from gnncheck.generators.spec.value_kinds import Ref
from gnncheck.reference.graphs.graph import Array, Graph

#: What an equation has one value for, at each level of rows. An edge is a pair of nodes.
SCOPE_OF_LEVEL: dict[str, Scope] = {
    Level.NODE: Scope.PER_NODE,
    Level.EDGE: Scope.PER_PAIR,
    Level.PAIR: Scope.PER_PAIR,
    Level.QUERY: Scope.PER_PAIR,
    Level.GRAPH: Scope.PER_GRAPH,
}


class RowPositions(NamedTuple):
    """``positions`` is ``[rows, *features]``, and indexes the flattened tensor.

    ``nodes`` has the i and the j of each row. A graph's row is labelled with its first node.
    """

    positions: Array
    nodes: RowNodes


class RowLocator:
    """Locates rows for the graphs of one call.

    Args:
        reverses_edges: take the source of each edge as the receiver i, and not its target.

    Attributes:
        edges: the arrays (i, j), each ``[edges]``.
        graph_of_node: ``[nodes]``, the number of each node's graph, or of its group if the model
            takes a grouping.
    """

    def __init__(self, spec: Spec, graphs: Sequence[Graph], reverses_edges: bool) -> None:
        self._spec, self._reverses_edges = spec, reverses_edges
        self.batch: GraphBatch = spec.batch(graphs)
        source, target = Graph.join(graphs).edge_index
        self.edges = (source, target) if reverses_edges else (target, source)

        self._grouping = grouping_of(spec)
        self.graph_of_node = self.batch.owner(NODES)
        if self._grouping is not None:
            groups = np.asarray(self._grouping.encode(self.batch))
            _, self.graph_of_node = np.unique(groups, return_inverse=True)
        _, self._first_nodes = np.unique(self.graph_of_node, return_index=True)

    def locate(self, field: Field, shape: tuple[int, ...]) -> RowPositions | None:
        """Where the field's rows lie in a tensor of this shape.

        None if the shape or layout does not fit, or the rows are not nodes, edges, pairs or graphs.
        """
        positions = np.arange(prod(shape)).reshape(shape)
        no_node = np.array([NO_NODE])
        one_per_graph = RowNodes(self._first_nodes, no_node, Scope.PER_GRAPH)
        if field.rows == Level.BATCH:  # The whole tensor is one row.
            return RowPositions(positions[None], RowNodes(no_node, no_node, Scope.PER_GRAPH))
        rows_are_groups = field.rows == _level_of_groups(self._grouping)
        if rows_are_groups and len(positions) == len(self._first_nodes):
            return RowPositions(positions, one_per_graph)

        has_known_layout = isinstance(field.layout, Joined | Padded | Single | Sparse)
        is_for_one_node_or_edge_type = field.type is not None  # As in a heterogeneous graph.
        if not has_known_layout or is_for_one_node_or_edge_type or field.rows not in SCOPE_OF_LEVEL:
            return None
        if field.rows == Level.GRAPH and len(self.batch.graphs) == 1:
            # For one graph, a model may give [features] or [1, features]. Either is one row.
            return RowPositions(positions[None], one_per_graph)

        # Split the positions by graph, as the tensor itself would be split. A sparse matrix has
        # been made dense, so it is laid out like a joined matrix.
        layout = Joined() if isinstance(field.layout, Sparse) else field.layout
        row_sets = field.sides  # What the leading axes count: (nodes,), or (nodes, nodes), say.
        try:
            by_graph = layout.split(field.rows_first(positions), self.batch, row_sets)
        except (ValueError, IndexError):  # The tensor has another shape than the spec says.
            return None
        if field.rows == Level.PAIR:  # [nodes, nodes, ...] to [pairs, ...]
            by_graph = [each.reshape(-1, *each.shape[2:]) for each in by_graph]
        i, j = self._nodes_of_rows(field)
        positions = np.concatenate(by_graph)
        if len(positions) != len(i):
            return None
        return RowPositions(positions, RowNodes(i, j, SCOPE_OF_LEVEL[field.rows]))

    def _nodes_of_rows(self, field: Field) -> tuple[Array, Array]:
        """The nodes i and j of each row of a field."""
        if field.rows == Level.PAIR:
            row, column = np.nonzero(self.graph_of_node[:, None] == self.graph_of_node)
            # With edges, a matrix is indexed by (source, target), and the receiver i is normally
            # the target. Without edges no node is a receiver, so M[i, j] is printed as M_ij.
            receiver_is_column = self._spec.has_edges and not self._reverses_edges
            return (column, row) if receiver_is_column else (row, column)
        if field.rows == Level.EDGE:
            return self.edges
        if field.rows == Level.QUERY:  # A query is a pair of nodes that the model is asked about.
            i, j = self.batch.ends(field.row_set)
            return i, j
        if field.rows == Level.GRAPH:
            return self._first_nodes, np.array([NO_NODE])
        return np.arange(len(self.graph_of_node)), np.array([NO_NODE])


def edge_matrix_of(spec: Spec) -> Field | None:
    """The input matrix that holds the edges, if the model gets no list of edges as well."""
    showing_edges = [field for field in spec.fields if field.kind.shows_edges]
    if showing_edges and all(field.rows == Level.PAIR for field in showing_edges):
        return showing_edges[0]
    return None


def grouping_of(spec: Spec) -> Field | None:
    """The model's grouping. None if the model has no grouping or several, or has a batch vector.

    A grouping is like a batch vector, though edges may run between its groups.
    """
    # A ``Ref`` is a kind of field whose values are row numbers.
    vectors = [field for field in spec.fields_of(Ref, Level.NODE) if not field.row_shape]
    if spec.marks_graphs or len(vectors) != 1:
        return None
    [vector] = vectors
    # The schema's ``sets`` are its further levels, beyond nodes, edges and graphs.
    return vector if _level_of_groups(vector) in spec.schema.sets else None


def _level_of_groups(grouping: Field | None) -> str | None:
    """The level that a grouping vector points into, which has one row for each group."""
    return grouping.kind.into if grouping and isinstance(grouping.kind, Ref) else None
