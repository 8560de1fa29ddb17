"""Reads the leaves that hold values for the rows of a set, and those that are left over.

A leaf is one tensor of the example, and ``leaf.read_as`` gives it its field. A set is the nodes,
the edges, the graphs or any further rows. The frame holds the sizes of the sets, and has a ``mask``
only if the graphs are padded, to ``side`` nodes each. A doubt tells the user of another way to read
a leaf that could not be ruled out.
"""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from gnncheck.generators.spec.batch import EDGES, GRAPHS, NODES, Level, Rows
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
    if (
        not has_plain_edges
        or not is_one_column
        or leaf.declaration
        or leaf.suggested_role == "node"
    ):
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
    elif rows == NODES and structure.is_padded:  # [graphs, side, ...]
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
    """The set that the leaf has a row for, if any. It may add a set, or move the leaf's axis."""
    length = leaf.shape[0]
    is_shared_evenly = length > 0 and length % structure.num_graphs == 0
    if leaf.declared_role == "graph" and is_shared_evenly:
        return GRAPHS
    if (
        structure.real_nodes is not None
        and leaf.shape[:2] == structure.real_nodes.shape
        and leaf.known_node_axes != ()
    ):
        return NODES
    found = [
        rows
        for rows in structure.possible_sets(leaf, length)
        if _may_have_rows(leaf, rows, structure)
    ]
    if Rows("query") in found and names.is_label(leaf.name):
        return Rows("query")
    if found:
        return found[0]
    if 0 in leaf.varying_axes:  # Its length differs between the user's graphs.
        return structure.new_set(f"{leaf.name} row", length)
    if (leaf.in_pyg_data or leaf.in_graph_list) and is_shared_evenly:
        return GRAPHS
    if structure.has_graph_boundaries and length == structure.num_graphs:
        return GRAPHS
    return _edges_on_a_later_axis(leaf, structure)


def _may_have_rows(leaf: Leaf, rows: Rows, structure: Structure) -> bool:
    """Whether the leaf may have a row for each of a set whose size matches its length."""
    is_keyed_by_type = leaf.dict_key in (*structure.node_types, *structure.relations)
    is_of_another_type = is_keyed_by_type and rows.type not in (leaf.dict_key, None)
    lacks_padding = rows == NODES and structure.is_padded
    # Sizes that differ from graph to graph cannot be those of an axis that never does.
    is_of_fixed_length = (
        leaf.is_one_of_several and 0 not in leaf.varying_axes and structure.sizes_vary
    )
    return not (is_of_another_type or lacks_padding or is_of_fixed_length)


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
    assert structure.real_nodes is not None
    row = next(iter(leaf.array[~structure.real_nodes]), np.zeros(()))
    is_uniform = row.size and (row == row.flat[0]).all()
    return float(row.flat[0]) if is_uniform else _as_tuples(row.tolist())


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value


def _has_a_node_more_or_less(leaf: Leaf, structure: Structure) -> bool:
    """Whether it is like ``[B, N + 1, F]`` or ``[B, N - 1, F]`` beside ``[B, N, F]``."""
    is_stacked = structure.is_padded and len(leaf.shape) > 2
    return (
        is_stacked and abs(leaf.shape[1] - structure.node_axis_length) == 1 and not leaf.declaration
    )


def _spatial_kind(leaf: Leaf, field: Field) -> Kind:
    """Points or vectors if its name and its shape both say so, and else plain numbers."""
    if field.rows == Level.NODE and leaf.original_tensor.is_floating_point():
        if leaf.suggested_role == "positions" and field.row_shape[-1:] in ((2,), (3,)):
            return Point(field.row_shape[-1])
        if field.could_be_spatial and names.says(leaf.name, names.DIRECTION_WORDS):
            return Vector(field.row_shape[-1])
    return Scalar()


def _is_a_time_line(leaf: Leaf, rows: Rows, structure: Structure) -> bool:
    """Whether it is sorted, as the times ``[0, 7, 14, ...]`` are. A model may rely on that."""
    has_own_order = rows.name in (Level.NODE, Level.GRAPH, Level.QUERY) or rows.type is not None
    if len(leaf.shape) != 1 or has_own_order or is_used_as_category(leaf):
        return False
    if rows == EDGES and is_symmetric(structure.edges, structure.num_nodes):
        return False
    return len(np.unique(leaf.array)) >= FEWEST_ROWS_TO_SHOW_ORDER and bool(
        (np.diff(leaf.array) >= 0).all()
    )


def _doubt_as_categories(leaf: Leaf, rows: Rows, structure: Structure) -> str:
    """A doubt about integers that were read as categories, if they may be indices. Else nothing.

    The symmetries cannot settle that: cluster numbers follow a renumbering just as categories do.
    """
    if not leaf.holds_integers or not leaf.array.size:
        return ""
    if leaf.suggests_categories or names.is_label(leaf.name):
        return ""
    is_one_hot_of_rows = any(
        use.how is How.IS_MADE_ONE_HOT and use.axis_length == structure.node_axis_length
        for use in leaf.uses
    )
    is_in_range = leaf.array.min() >= NO_ROW and leaf.array.max() < max(structure.sizes.values())
    could_point = is_in_range and leaf.array.max() > 0
    if not could_point or not (could_not_be_watched(leaf) or is_one_hot_of_rows):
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
    if has_integers and (leaf.uses or {leaf.array.max(), leaf.array.sum()} & counts):
        problem = "its integers may point at nodes or edges"
    elif not leaf.is_dense:
        problem = "a sparse matrix may describe the graph"
    elif leaf.known_node_axes is None and counts & set(leaf.shape):
        problem = f"with shape {list(leaf.shape)}, it may have an axis for nodes or edges"
    else:
        return ""
    return (
        f"{leaf.path} was left as it is, but {problem}. If it is the same for every graph, say "
        f"inputs={{{leaf.path!r}: 'constant'}}; if not, edit the spec."
    )
