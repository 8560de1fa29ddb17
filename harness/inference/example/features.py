"""Reads the leaves of an example that no earlier rule has claimed: features, and constants.

A leaf holds features if it has a row for each member of a *set*: the nodes, the edges, the graphs,
a link predictor's queried pairs, or further things such as faces. ``structure`` has the sizes of
those sets, and ``leaf.read_as`` gives a leaf its field. A *doubt* tells the user of another meaning
that could not be ruled out, and makes any failure inconclusive.
"""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from gnncheck.generators.spec.batch import EDGES, GRAPHS, NODES, QUERIES, Level, Rows
from gnncheck.generators.spec.field import Field, Kind
from gnncheck.generators.spec.layouts import Joined, Padded
from gnncheck.generators.spec.spatial_kinds import Point, Vector
from gnncheck.generators.spec.structure_kinds import Degree, ReverseEdge
from gnncheck.generators.spec.value_kinds import Scalar
from gnncheck.inference import names
from gnncheck.inference.example.fitting import FEWEST_ROWS_TO_SHOW_ORDER
from gnncheck.inference.example.index_targets import could_not_be_watched, is_used_as_category
from gnncheck.inference.example.leaf import Leaf
from gnncheck.inference.example.leaves import ADVICE_TO_USE_CALL
from gnncheck.inference.example.matrices import KNOWN_ADJACENCIES
from gnncheck.inference.example.sparse import sparse_layout
from gnncheck.inference.example.structure import LARGEST_BY_CHANCE, Structure
from gnncheck.inference.example.watching import How
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.graph import NO_ROW, Graph, is_symmetric

#: A derived value may have been worked out in float32, or with a small number under a root.
_DERIVED_ROUNDING = 1e-4
#: The degrees that code passes in: of either end, with or without a self-loop, as d, 1/d or 1/√d.
_DEGREES = [
    Degree(end, loops, power) for end, loops, power in product((1, 0), (0, 1), (1.0, -1.0, -0.5))
]


def read_derived(leaf: Leaf, structure: Structure) -> None:
    """Read a leaf that follows from the edges, such as degrees or normalised weights.

    Drawn at random like features, it would contradict the edges.
    """
    has_plain_edges = not structure.node_types and not structure.is_padded and structure.edges.size
    is_one_column = leaf.is_dense and bool(leaf.shape) and leaf.shape[1:] in ((), (1,))
    is_known_as_other = leaf.is_declared or leaf.suggested_role == "node"
    if not has_plain_edges or not is_one_column or is_known_as_other:
        return
    possible_sets = structure.possible_sets(leaf, leaf.shape[0])
    if not possible_sets:
        return
    rows = possible_sets[0]
    for kind, expected in _derived_values(leaf, rows, structure):
        if np.allclose(leaf.array.ravel(), expected, rtol=_DERIVED_ROUNDING, atol=0):
            leaf.read_as(rows.name, kind, "It follows from the edges", shape=leaf.shape[1:])
            return


def _derived_values(leaf: Leaf, rows: Rows, structure: Structure) -> Iterator[tuple[Kind, Any]]:
    """Each kind that the leaf may be, with the values that it would then have."""
    edges, n = structure.edges, structure.num_nodes
    if rows == EDGES and leaf.holds_integers and leaf.shape[0] > 2 and is_symmetric(edges, n):
        yield ReverseEdge(), Graph(n, edges).reverse_edges()
    # Equal values would match by chance on a regular graph.
    if len(np.unique(leaf.array)) < 2 and not names.says(leaf.name, names.DEGREE_WORDS):
        return
    if rows == NODES:
        for degree in _DEGREES:
            yield degree, degree.of(edges, n)
    if rows == EDGES:
        for known in KNOWN_ADJACENCIES:
            if known.scaling:
                on_edges, _ = known.entries(edges, n)
                yield known, on_edges


def read_values(leaf: Leaf, structure: Structure) -> None:
    """Read a leaf as features of the likeliest set, or else as a constant.

    The range of its values is fitted later.
    """
    rows = _set_of_rows(leaf, structure) if leaf.shape else None
    if rows is None:
        leaf.read_as_constant(leaf.pending_doubt or _doubt_as_constant(leaf, structure))
        return
    settings: dict[str, Any] = {"shape": leaf.shape[1:], "type": rows.type}
    if rows == GRAPHS and leaf.shape[0] != structure.num_graphs:  # [3 * graphs, ...]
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
    doubt = leaf.pending_doubt or _doubt_as_categories(leaf, rows, structure)
    leaf.read_as(rows.name, kind, f"It has a row for each {rows.name}", doubt, **settings)
    if _is_a_time_line(leaf, rows, structure):
        structure.sorted_by.setdefault(rows.name, leaf)


def _set_of_rows(leaf: Leaf, structure: Structure) -> Rows | None:
    """The set that the leaf has a row for, if any. This may add a set, or move the leaf's axis."""
    length = leaf.shape[0]
    is_shared_evenly = length > 0 and length % structure.num_graphs == 0  # Among the graphs.
    if leaf.declared_role == "graph" and is_shared_evenly:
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
    if (leaf.in_pyg_data or leaf.in_graph_list) and is_shared_evenly:
        return GRAPHS
    if structure.has_graph_boundaries and length == structure.num_graphs:
        return GRAPHS
    return _edges_on_a_later_axis(leaf, structure)


def _is_ruled_out(leaf: Leaf, rows: Rows, structure: Structure) -> bool:
    """Whether the leaf's length must equal the size of this set only by chance."""
    # x_dict["user"] has no row for each item.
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
    count = structure.sizes.get(EDGES, 0)
    has_one_such_axis = count > LARGEST_BY_CHANCE and leaf.shape.count(count) == 1
    if not has_one_such_axis or not leaf.is_dense or leaf.moved_axis:
        return None
    leaf.move_axis(leaf.shape.index(count), 0)
    return EDGES


def _padding(leaf: Leaf, structure: Structure) -> Any:
    """What the first padded row holds: one number, or the whole row."""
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


def _is_a_time_line(leaf: Leaf, rows: Rows, structure: Structure) -> bool:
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


def _doubt_as_categories(leaf: Leaf, rows: Rows, structure: Structure) -> str:
    """A doubt about integers that were read as categories, if they may be indices. Else nothing.

    They may if their values would fit, and either their uses could not be seen, or they are made
    one-hot with a column for each node.
    """
    if not leaf.holds_integers or not leaf.array.size:
        return ""
    if leaf.suggests_categories or names.is_label(leaf.name):
        return ""
    lowest, highest = leaf.array.min(), leaf.array.max()
    would_fit = lowest >= NO_ROW and 0 < highest < max(structure.sizes.values())
    one_hot_widths = [use.axis_length for use in leaf.uses if use.how is How.IS_MADE_ONE_HOT]
    may_index = could_not_be_watched(leaf) or structure.node_axis_length in one_hot_widths
    if not (would_fit and may_index):
        return ""
    return (
        f"{leaf.path} was read as categories, but could not be followed through the call. If it is "
        f"right, say inputs={{{leaf.path!r}: {rows.name!r}}}; if it holds node numbers 'ref:node', "
        "and if cluster numbers 'ref:cluster'."
    )


def _doubt_as_constant(leaf: Leaf, structure: Structure) -> str:
    """A doubt about an array that is left as given, if it may belong to the graph. Else nothing."""
    if not leaf.shape:
        return ""
    counts = {size for size in structure.sizes.values() if size > LARGEST_BY_CHANCE}
    has_integers = leaf.holds_integers and leaf.array.size > 1 and not is_used_as_category(leaf)
    has_been_renumbered = leaf.known_node_axes is not None  # That would have shown a node axis.
    # Offsets end at the size of a set, and sizes add up to it.
    if has_integers and (leaf.uses or {leaf.array.max(), leaf.array.sum()} & counts):
        problem = "its integers may point at nodes or edges"
    elif not leaf.is_dense:
        problem = "a sparse matrix may describe the graph"
    elif not has_been_renumbered and counts & set(leaf.shape):
        problem = f"with shape {list(leaf.shape)}, it may have an axis for nodes or edges"
    else:
        return ""
    return (
        f"{leaf.path} was left as it is, but {problem}. If it is the same for every graph, say "
        f"inputs={{{leaf.path!r}: 'constant'}}; if not, edit the spec."
    )
