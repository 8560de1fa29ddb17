"""Says where, according to a proposed reading, the arrays of an example refer to the nodes.

The answer is a list of *places*. A place is an ``Axis`` with a row for each node, or the
``IndexValues`` of an integer array that holds node ids. If ``x`` was read as node features and
``edge_index`` as edges, the places are axis 0 of ``x`` and the two rows of ``edge_index``.

The reading is stored on the example's leaves: ``leaf.part`` is the field that a leaf was read as.
A leaf whose slices differ in meaning, such as triples of (head, relation, tail), was instead cut
along ``leaf.slice_axis``. Its slices are then ``leaf.slices``, and each slice has its own ``part``.
"""

from collections.abc import Sequence

from gnncheck.generators.spec.batch import NODES, Level, Rows
from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.layouts import ByTarget, Padded
from gnncheck.generators.spec.matrix_kinds import SparseEdges
from gnncheck.generators.spec.structure_kinds import Ends
from gnncheck.generators.spec.value_kinds import Drawn, Ref
from gnncheck.inference.example.leaf import Leaf
from gnncheck.inference.example.structure import nodes_at_ends
from gnncheck.inference.symmetry.places import Axis, IndexValues, Place, index_slices


def proposed_places(leaves: Sequence[Leaf], nodes: Rows) -> list[Place]:
    """The places in these leaves that refer to ``nodes``: all the nodes, or those of one type."""
    places: list[Place] = []
    for leaf in leaves:
        field = leaf.part
        if isinstance(field, Field) and not isinstance(field.layout, ByTarget):
            if leaf.is_one_array:  # It is no ragged list.
                places += _node_axes(leaf, field, nodes)
                places += _node_ids(leaf, field, nodes)
        elif leaf.slices:
            places += _places_in_slices(leaf, nodes)
        # Any other leaf has no places. It is a constant, or has the layout ByTarget: a list of
        # neighbours for each node, which no place can describe.
    return places


def node_axis_of_features(leaves: Sequence[Leaf]) -> Axis | None:
    """The axis for the nodes in the first leaf of node features. Floats come before integers."""
    floats_first = sorted(leaves, key=lambda leaf: leaf.holds_integers)
    for leaf in floats_first:
        field = leaf.part
        if not isinstance(field, Field):
            continue
        # A Drawn kind has free values, which do not follow from the graph. A label is a target.
        is_features = isinstance(field.kind, Drawn) and not field.label
        if is_features and (axes := _node_axes(leaf, field, NODES)):
            return axes[0]
    return None


def candidates_for_the_graph(leaves: Sequence[Leaf]) -> list[list[Leaf]]:
    """The groups of leaves that may each hold the graph's edges.

    Edge lists are hard to mistake, so if there are any they make up the only candidate. Otherwise
    each supposed adjacency matrix is a candidate by itself, since it may really be square features.
    """
    with_edges = [leaf for leaf in leaves if any(each.kind.shows_edges for each in _fields(leaf))]
    edge_lists = [leaf for leaf in with_edges if _is_edge_list(leaf)]
    if edge_lists:
        return [edge_lists]
    return [[leaf] for leaf in with_edges]


def _is_edge_list(leaf: Leaf) -> bool:
    """Whether the leaf lists edges one by one, as an integer array or a sparse matrix does."""
    has_a_row_for_each_edge = any(field.rows == Level.EDGE for field in _fields(leaf))
    return has_a_row_for_each_edge and (leaf.holds_integers or not leaf.is_dense)


def _fields(leaf: Leaf) -> list[Field]:
    """The field that the leaf was read as, or the fields of its slices."""
    pieces = leaf.slices or [leaf]
    return [piece.part for piece in pieces if isinstance(piece.part, Field)]


def _places_in_slices(leaf: Leaf, nodes: Rows) -> Sequence[Place]:
    if leaf.holds_integers:
        return _slices_with_node_ids(leaf, nodes)
    return _axes_of_sliced_matrix(leaf)


def _slices_with_node_ids(leaf: Leaf, nodes: Rows) -> list[IndexValues]:
    """The slices of an integer leaf that hold node ids, such as the heads and tails of triples."""
    return [
        IndexValues(leaf.path, leaf.slice_axis, position)
        for position, piece in enumerate(leaf.slices)
        if isinstance(piece.part, Field) and _node_ids(piece, piece.part, nodes)
    ]


def _axes_of_sliced_matrix(leaf: Leaf) -> list[Axis]:
    """The two axes for the nodes in a matrix that was cut into its channels, as ``[N, N, C]``."""
    uncut_axes = [axis for axis in range(leaf.original_tensor.dim()) if axis != leaf.slice_axis]
    return [Axis(leaf.path, axis) for axis in uncut_axes[-2:]]


def _node_axes(leaf: Leaf, field: Field, nodes: Rows) -> list[Axis]:
    """The axes of the leaf that have one row for each of these nodes."""
    if isinstance(field.kind, SparseEdges):
        # The sources are on axis 0 and the targets on axis 1, unless the matrix is transposed.
        ends = _ends_among(nodes, field)
        return [Axis(leaf.path, 1 - end if field.kind.transposed else end) for end in ends]

    #                        sets             field.axes   axes_of_sets
    #   x of [N, F]          (nodes,)         None         (0,)
    #   x of [F, N]          (nodes,)         (1,)         (1,)
    #   padded [B, N, N]     (nodes, nodes)   None         (1, 2)
    sets = field.sides  # What each axis with rows runs over.
    num_graph_axes = 1 if isinstance(field.layout, Padded) else 0
    axes_of_graphs_and_sets = field.axes or range(num_graph_axes + len(sets))
    axes_of_sets = axes_of_graphs_and_sets[num_graph_axes:]
    axes_and_sets = zip(axes_of_sets, sets, strict=False)  # A field may have no set at all.
    return [Axis(leaf.path, axis) for axis, runs_over in axes_and_sets if runs_over == nodes]


def _node_ids(leaf: Leaf, field: Field, nodes: Rows) -> list[IndexValues]:
    """The slices of the leaf whose values are ids of these nodes."""
    kind = field.kind
    if isinstance(kind, Ends):
        ends = _ends_among(nodes, field)
        has_both_ends = kind.end is None
        if has_both_ends:
            # `field.axes` says which axis has an entry for each edge: (1,) is [2, E], not [E, 2].
            edges_are_columns = field.axes == (1,)
            axis_of_ends = 0 if edges_are_columns else 1
            return [IndexValues(leaf.path, axis_of_ends, end) for end in ends]
        return [IndexValues(leaf.path)] if kind.end in ends else []
    # A Ref is any other index into a set, such as each node's parent.
    points_at_these_nodes = isinstance(kind, Ref) and Rows(kind.into) == nodes
    return index_slices(leaf.path, leaf.original_tensor) if points_at_these_nodes else []


def _ends_among(nodes: Rows, edges: Field) -> list[int]:
    """Which ends of these edges are among these nodes: 0 for the sources, 1 for the targets."""
    return [end for end, rows in enumerate(nodes_at_ends(edges.type)) if rows == nodes]
