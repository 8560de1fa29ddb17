"""Reads the leaves of an example that no earlier rule has claimed: features, and constants.

A leaf holds features if it has a row for each member of a *set*: the nodes, the edges, the graphs,
a link predictor's queries, or further things such as faces. With 7 nodes and 12 edges, ``[7, 16]``
holds node features, ``[12]`` holds edge features, and ``[16, 4]`` is a constant.

``structure`` has the sizes of the sets, and ``leaf.read_as`` gives a leaf its field. If the user
gave several graphs, ``leaf.varying_axes`` are the axes whose length differs between them.
"""

from typing import Any

import numpy as np

from gnncheck.generators.spec.batch import EDGES, GRAPHS, NODES, QUERIES, Level, Rows
from gnncheck.generators.spec.field import Field, Kind
from gnncheck.generators.spec.layouts import Joined, Padded
from gnncheck.generators.spec.spatial_kinds import Point, Vector
from gnncheck.generators.spec.value_kinds import Scalar
from gnncheck.inference import names
from gnncheck.inference.example.feature_doubts import doubt_about_categories, doubt_about_constant
from gnncheck.inference.example.index_habits import FEWEST_ROWS_TO_SHOW_ORDER
from gnncheck.inference.example.index_targets import is_used_as_category
from gnncheck.inference.example.leaf import Leaf
from gnncheck.inference.example.leaves import ADVICE_TO_USE_CALL
from gnncheck.inference.example.sparse import sparse_layout
from gnncheck.inference.example.structure import LARGEST_BY_CHANCE, Structure
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.graph import is_symmetric


def read_values(leaf: Leaf, structure: Structure) -> None:
    """Read a leaf as features of the likeliest set, or else as a constant.

    Plain features get the kind ``Scalar()`` for now. Their range, or their categories, are found
    later. An earlier rule that suspected another meaning, but could not read the leaf so, has left
    its doubt in ``leaf.pending_doubt``. That doubt then goes with the field.
    """
    rows = _set_of_rows(leaf, structure) if leaf.shape else None
    if rows is None:
        leaf.read_as_constant(leaf.pending_doubt or doubt_about_constant(leaf, structure))
        return
    settings: dict[str, Any] = {"shape": leaf.shape[1:], "type": rows.type}
    if rows == GRAPHS and leaf.shape[0] != structure.num_graphs:  # [k * graphs, ...]
        settings["shape"] = (leaf.shape[0] // structure.num_graphs, *leaf.shape[1:])
        settings["layout"] = Joined(flat=True)
    elif rows == NODES and structure.is_padded:  # [B, N, ...]
        settings["shape"] = leaf.shape[2:]
        settings["layout"] = Padded(_padding(leaf, structure))
    elif not leaf.is_dense:
        settings["layout"] = sparse_layout(leaf)
    if rows == GRAPHS and _has_a_node_more_or_less(leaf, structure):
        problem = "it seems to have one node more or less than the others"
        raise InputError(f"cannot understand {leaf.path}: {problem}. {ADVICE_TO_USE_CALL}")

    kind = _spatial_kind(leaf, Field(rows.name, Scalar(), shape=settings["shape"]))
    doubt = leaf.pending_doubt or doubt_about_categories(leaf, rows, structure)
    leaf.read_as(rows.name, kind, f"It has a row for each {rows.name}", doubt, **settings)
    if _holds_sorted_times(leaf, rows, structure):
        structure.sorted_by.setdefault(rows.name, leaf)


def _set_of_rows(leaf: Leaf, structure: Structure) -> Rows | None:
    """The set that the leaf has a row for, if any. This may add a set, or move the leaf's axis."""
    length = leaf.shape[0]
    divides_among_graphs = length > 0 and length % structure.num_graphs == 0
    if leaf.declared_role == "graph" and divides_among_graphs:
        return GRAPHS
    if structure.has_padded_node_rows(leaf) and not leaf.is_known_to_have_no_node_axis:
        return NODES

    same_size = structure.possible_sets(leaf, length)
    found = [rows for rows in same_size if not _is_ruled_out(leaf, rows, structure)]
    if QUERIES in found and names.is_label(leaf.name):  # As edge_label is.
        return QUERIES
    if found:
        return found[0]

    # Its length matches no set that is known so far.
    if 0 in leaf.varying_axes:  # It differs between the user's graphs, so it counts something.
        return structure.new_set(f"{leaf.name} row", length)
    comes_with_each_graph = leaf.in_pyg_data or leaf.in_graph_list  # As data.y does.
    if comes_with_each_graph and divides_among_graphs:
        return GRAPHS
    if structure.has_graph_boundaries and length == structure.num_graphs:
        return GRAPHS
    return _edges_on_a_later_axis(leaf, structure)


def _is_ruled_out(leaf: Leaf, rows: Rows, structure: Structure) -> bool:
    """Whether it is only by chance that the leaf's length equals the size of this set."""
    # x_dict["user"] has a row for each user, even if there are just as many items.
    is_keyed_by_type = leaf.dict_key in (*structure.node_types, *structure.relations)
    is_of_another_type = is_keyed_by_type and rows.type not in (leaf.dict_key, None)
    # If the graphs are padded, their node features are [B, N, ...], and this leaf is not.
    lacks_padding = rows == NODES and structure.is_padded
    # The user's graphs differ in size, and yet the leaf has the same length in all of them.
    is_of_fixed_length = (
        structure.sizes_vary and leaf.is_one_of_several and 0 not in leaf.varying_axes
    )
    return is_of_another_type or lacks_padding or is_of_fixed_length


def _edges_on_a_later_axis(leaf: Leaf, structure: Structure) -> Rows | None:
    """``EDGES`` for ``[steps, E]`` or ``[samples, E, F]``, and else None.

    Such a leaf is from then on read with its axis of edges first.
    """
    num_edges = structure.sizes.get(EDGES, 0)
    has_one_axis_of_edges = num_edges > LARGEST_BY_CHANCE and leaf.shape.count(num_edges) == 1
    if not has_one_axis_of_edges or not leaf.is_dense or leaf.moved_axis:
        return None
    leaf.move_axis(leaf.shape.index(num_edges), 0)
    return EDGES


def _padding(leaf: Leaf, structure: Structure) -> Any:
    """What the first row of padding holds in ``[B, N, F]``: one number, or else the whole row."""
    row = next(iter(structure.padding_in(leaf)), np.zeros(()))
    is_uniform = row.size and (row == row.flat[0]).all()
    return float(row.flat[0]) if is_uniform else _as_tuples(row.tolist())


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value


def _has_a_node_more_or_less(leaf: Leaf, structure: Structure) -> bool:
    """Whether it is like ``[B, N + 1, F]`` or ``[B, N - 1, F]`` beside ``[B, N, F]``."""
    is_stacked = structure.is_padded and len(leaf.shape) > 2
    if not is_stacked or leaf.is_declared:
        return False
    return abs(leaf.shape[1] - structure.node_axis_length) == 1


def _spatial_kind(leaf: Leaf, field: Field) -> Kind:
    """Points or vectors if its name and its shape both say so, and else plain numbers."""
    if field.rows == Level.NODE and leaf.original_tensor.is_floating_point():
        if leaf.suggested_role == "positions" and field.row_shape[-1:] in ((2,), (3,)):
            return Point(field.row_shape[-1])
        if field.could_be_spatial and names.says(leaf.name, names.DIRECTION_WORDS):
            return Vector(field.row_shape[-1])
    return Scalar()


def _holds_sorted_times(leaf: Leaf, rows: Rows, structure: Structure) -> bool:
    """Whether it holds the sorted times of events, such as ``[0, 7, 14, ...]``.

    A model may rely on their order, so new rows are sorted by it too.
    """
    # Events are edges or a set of their own. Sorting the nodes would hide a fault of symmetry.
    may_be_events = rows.name not in (Level.NODE, Level.GRAPH, Level.QUERY) and rows.type is None
    if len(leaf.shape) != 1 or not may_be_events or is_used_as_category(leaf):
        return False
    if rows == EDGES and is_symmetric(structure.edges, structure.num_nodes):
        return False  # Edges that all run both ways are an undirected graph, and no events.
    is_sorted = bool((np.diff(leaf.array) >= 0).all())
    return is_sorted and len(np.unique(leaf.array)) >= FEWEST_ROWS_TO_SHOW_ORDER
