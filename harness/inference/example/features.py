"""Reads the leaves that hold values for the rows of a set, and those that are left over."""

from collections.abc import Iterator, Sequence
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
from gnncheck.inference.example.frame import Frame
from gnncheck.inference.example.leaves import WAY_OUT, Leaf
from gnncheck.inference.example.matrices import KNOWN_ADJACENCIES, sparse_layout
from gnncheck.inference.example.pointers import is_category, was_not_followed
from gnncheck.inference.example.watching import How
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.graph import Graph, is_symmetric


def read_derived(leaf: Leaf, frame: Frame) -> None:
    """Values that follow from the edges would contradict them if they were drawn."""
    is_plain = not frame.node_types and frame.mask is None and frame.edges.size
    if not is_plain or leaf.declared or leaf.hint == "node" or not leaf.is_dense:
        return
    if not leaf.shape or leaf.shape[1:] not in ((), (1,)):
        return
    for rows in frame.sets_of_size(leaf.shape[0], leaf.hints_at_edges)[:1]:
        for kind, expected in _derived_values(leaf, rows, frame):
            if np.allclose(leaf.array.ravel(), expected, 1e-4, 0):
                leaf.read_as(rows.name, kind, "It follows from the edges", shape=leaf.shape[1:])
                return


def _derived_values(leaf: Leaf, rows: Rows, frame: Frame) -> Iterator[tuple[Kind, Any]]:
    edges, n = frame.edges, frame.num_nodes
    if rows == EDGES and leaf.is_index and leaf.shape[0] > 2 and is_symmetric(edges, n):
        yield ReverseEdge(), Graph(n, edges).reverse_edges()
    # Equal values would match by chance on a regular graph.
    if len(np.unique(leaf.array)) < 2 and not names.says(leaf.name, names.DEGREE_WORDS):
        return
    if rows == NODES:
        for end, loops, power in product((1, 0), (0, 1), (1.0, -1.0, -0.5)):
            yield Degree(end, loops, power), Degree(end, loops, power).of(edges, n)
    if rows == EDGES:
        for known in KNOWN_ADJACENCIES:
            if known.scaling:
                yield known, known.entries(edges, n)[0]


def read_values(leaf: Leaf, frame: Frame, leaves: Sequence[Leaf]) -> None:
    """As features of the likeliest set, or else as a constant. Their range is fitted later."""
    rows = _home(leaf, frame) if leaf.shape else None
    if rows is None:
        leaf.read_as_constant(_doubt_as_constant(leaf, frame, leaves))
        return
    settings: dict[str, Any] = {"shape": leaf.shape[1:], "type": rows.type}
    if rows == GRAPHS and leaf.shape[0] != frame.num_graphs:
        settings.update(
            shape=(leaf.shape[0] // frame.num_graphs, *leaf.shape[1:]), layout=Joined(flat=True)
        )
    elif rows == NODES and frame.mask is not None:
        fill = next(iter(leaf.array[~frame.mask]), np.zeros(()))
        uniform = fill.size and (fill == fill.flat[0]).all()
        layout = Padded(float(fill.flat[0]) if uniform else _as_tuples(fill.tolist()))
        settings.update(shape=leaf.shape[2:], layout=layout)
    elif not leaf.is_dense:
        settings["layout"] = sparse_layout(leaf)
    kind = _spatial_kind(leaf, Field(rows.name, Scalar(), shape=settings["shape"]))
    reason = f"It has a row for each {rows.name}"
    leaf.read_as(rows.name, kind, reason, _doubt_as_values(leaf, rows, frame), **settings)
    if rows.name != Level.NODE and _is_a_time_line(leaf, rows, frame):
        frame.order.setdefault(rows.name, leaf)


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value


def _spatial_kind(leaf: Leaf, field: Field) -> Kind:
    if field.rows == Level.NODE and leaf.given.is_floating_point():
        if leaf.hint == "positions" and field.row_shape[-1:] in ((2,), (3,)):
            return Point(field.row_shape[-1])
        if field.could_be_spatial and names.says(leaf.name, names.DIRECTION_WORDS):
            return Vector(field.row_shape[-1])
    return Scalar()


def _home(leaf: Leaf, frame: Frame) -> Rows | None:
    length = leaf.shape[0]
    if leaf.role == "graph" and length % frame.num_graphs == 0:
        return GRAPHS
    if frame.mask is not None and leaf.shape[:2] == frame.mask.shape:
        return NODES
    is_filed = leaf.key in (*frame.node_types, *frame.relations)
    # Sizes that differ from graph to graph cannot be those of an axis that never does.
    is_fixed = leaf.has_peers and 0 not in leaf.varies
    found = [
        rows
        for rows in frame.sets_of_size(length, leaf.hints_at_edges)
        if not (is_filed and rows.type not in (leaf.key, None))
        and not (frame.mask is not None and rows == NODES)
        and not (is_fixed and frame.sizes_vary)
    ]
    if Rows("query") in found and names.is_label(leaf.name):
        return Rows("query")
    if found:
        return found[0]
    if 0 in leaf.varies:
        return frame.new_set(f"{leaf.name} row", length)
    if (leaf.in_data or leaf.in_list) and length and length % frame.num_graphs == 0:
        return GRAPHS
    return GRAPHS if frame.marked and length == frame.num_graphs else None


def _is_a_time_line(leaf: Leaf, rows: Rows, frame: Frame) -> bool:
    """Events come sorted by time, and a model may rely on that."""
    if leaf.array.ndim != 1 or rows.type is not None or rows.name in (Level.GRAPH, Level.QUERY):
        return False
    if (rows == EDGES and is_symmetric(frame.edges, frame.num_nodes)) or is_category(leaf):
        return False
    return len(np.unique(leaf.array)) > 5 and bool((np.diff(leaf.array) >= 0).all())


def _doubt_as_values(leaf: Leaf, rows: Rows, frame: Frame) -> str:
    if leaf.doubt or names.is_label(leaf.name):
        return leaf.doubt
    settle = f"If it is right, say inputs={{{leaf.path!r}: {rows.name!r}}}"
    is_stacked = rows == GRAPHS and frame.mask is not None and len(leaf.shape) > 2
    if is_stacked and abs(leaf.shape[1] - frame.side) == 1 and not leaf.declared:
        problem = "it seems to have one node more or less than the others"
        raise InputError(f"cannot understand {leaf.path}: {problem}. {WAY_OUT}")
    others = [each for each in frame.sets_of_size(leaf.shape[0]) if each.name != rows.name]
    is_named = leaf.hint is not None or leaf.hints_at_edges or leaf.key is not None
    if others and rows != GRAPHS and frame.mask is None and not is_named and not leaf.has_peers:
        problem = f"there are as many {others[0].name}s"
        return f"{leaf.path} was read as {rows.name} values, but {problem}. {settle}."
    if not leaf.is_index or leaf.hints_at_categories or not leaf.array.size:
        return ""
    is_one_hot_of_rows = any(use.how is How.ENCODES and use.size == frame.side for use in leaf.uses)
    could_point = leaf.array.min() >= -1 and 0 < leaf.array.max() < max(frame.sizes.values())
    if could_point and (was_not_followed(leaf) or is_one_hot_of_rows):
        return (
            f"{leaf.path} was read as categories, but could not be followed through the call. "
            f"{settle}; if it holds node numbers 'ref:node', and if cluster numbers 'ref:cluster'."
        )
    return ""


def _doubt_as_constant(leaf: Leaf, frame: Frame, leaves: Sequence[Leaf]) -> str:
    if leaf.doubt or not leaf.shape:
        return leaf.doubt
    counts = [size for size in frame.sizes.values() if size > 4]
    siblings = [
        other
        for other in leaves
        if other.path.rpartition("[")[0] == leaf.path.rpartition("[")[0] != ""
        and len(other.shape) == len(leaf.shape) > 1
        and leaf.path[-2:-1].isdecimal()
        and isinstance(other.part, Field)
    ]
    has_integers = leaf.is_index and leaf.array.size > 1 and not is_category(leaf)
    if has_integers and (leaf.uses or {leaf.array.max(), leaf.array.sum()} & set(counts)):
        problem = "its integers may point at nodes or edges"
    elif any(count in leaf.shape[1:] for count in counts):
        problem = f"with shape {list(leaf.shape)}, it may have nodes or edges on a later axis"
    elif siblings:
        problem = f"it may describe another graph than {siblings[0].path} does"
    else:
        return ""
    settle = f"If it is the same for every graph, say inputs={{{leaf.path!r}: 'constant'}}"
    return f"{leaf.path} was left as it is, but {problem}. {settle}; if not, edit the spec."
