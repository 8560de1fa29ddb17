"""Reads the leaves that point into a set of rows, and finds the further sets that they imply.

A leaf is one tensor of the example, and ``leaf.uses`` is what the model was seen to do with it. The
frame holds the sizes of the sets and the graph of each node, its ``owner``. It has a ``mask`` only
if the graphs are padded, and is ``marked`` if the example says where each graph ends.
"""

from typing import Any, NamedTuple

import numpy as np

from gnncheck.generators.spec.batch import GRAPHS, NODES, Rows
from gnncheck.generators.spec.layouts import Padded, Single
from gnncheck.generators.spec.structure_kinds import Ends, Owner
from gnncheck.generators.spec.value_kinds import Ref
from gnncheck.inference.example.index_targets import (
    IndexedSet,
    IndexTargets,
    axis_taken_apart,
    could_not_be_watched,
    doubt_about_pairs,
)
from gnncheck.inference.example.leaf import Leaf
from gnncheck.inference.example.leaves import ADVICE_TO_USE_CALL
from gnncheck.inference.example.pair_lists import is_named_as_in_pyg, shows_axis_of_ends
from gnncheck.inference.example.structure import LARGEST_BY_CHANCE, Structure
from gnncheck.inference.example.watching import How
from gnncheck.reference.graphs.graph import NO_ROW, Array


class _Numbering(NamedTuple):
    """How an index counts in a call of several graphs.

    With two graphs of two nodes, each node's partner is [1, 0, 1, 0] if it ``is_local``, and
    [1, 0, 3, 2] if it runs through the whole call. ``unsure`` says why it may be otherwise.
    """

    is_local: bool
    unsure: str = ""


_LOCAL, _THROUGH_THE_CALL = _Numbering(is_local=True), _Numbering(is_local=False)


def target_of(leaf: Leaf, structure: Structure, index_targets: IndexTargets) -> IndexedSet | None:
    """What an integer leaf points into: as declared, as seen, or else as its values suggest."""
    if not leaf.holds_integers or leaf.is_python_int or not leaf.array.size:
        return None
    seen, highest = index_targets.target(leaf), int(leaf.array.max())
    if leaf.declared_role == "ref":
        return seen or IndexedSet(structure.sizes.get(_declared_set(leaf), highest + 1))
    if leaf.known_to_index_nodes:
        return seen or IndexedSet(structure.num_nodes)
    if leaf.declared_role not in ("", "edge_index", "queries") or leaf.suggests_categories:
        return None
    if seen is not None:
        return seen
    # Neither renumbering the example nor watching its call has shown what it is.
    is_undecided = leaf.known_to_index_nodes is None and could_not_be_watched(leaf)
    if is_undecided and _looks_like_node_numbers(leaf, structure):
        return IndexedSet(structure.num_nodes)
    return None


def _looks_like_node_numbers(leaf: Leaf, structure: Structure) -> bool:
    """``[N, k]`` that names nearly every node, or ``[faces, 3]`` with rows of its own."""
    if leaf.array.min() < NO_ROW:
        return False
    highest, last_node = int(leaf.array.max()), structure.node_axis_length - 1
    names_nearly_all = len(np.unique(leaf.array)) >= structure.node_axis_length - 1
    has_enough_nodes = last_node > 2  # Categories would fill a smaller range too.
    if names_nearly_all and has_enough_nodes and highest == last_node:
        return True
    if not leaf.shape or leaf.shape[0] == structure.num_graphs:
        return False
    return highest < structure.node_axis_length and not structure.sets_of_size(leaf.shape[0])


def read_reference(leaf: Leaf, target: IndexedSet, structure: Structure) -> None:
    """Give an index its field. It is left unread if it turns out to be a category after all."""
    into = _set_pointed_into(leaf, target, structure)
    if into is None:
        return
    if into == GRAPHS:
        # Only a batch vector is read here. With one graph, a choice among a model's one head also
        # indexes a single row, so a leaf with a row for each graph stays unread.
        if leaf.is_like_batch_vector:
            rows, _ = _rows_of(leaf, structure)
            if rows != GRAPHS:
                leaf.read_as(rows.name, Owner(), "It indexes the graphs")
        return
    if into.type is not None:
        _read_in_typed_graph(leaf, into, structure)
        return
    rows, settings = _rows_of(leaf, structure)
    local, unsure = _numbering(leaf, rows, into, target, structure)
    was_seen = leaf.was_used(How.GATHERS, How.SCATTERS, How.GROUPS)
    reason = f"It indexes rows of {into.name}s" if was_seen else "By its values"
    confirm = f"say inputs={{{leaf.path!r}: 'ref:{into.name}'}}"
    doubt = ""
    if _is_padded_with_row_0(leaf, structure):
        doubt = (
            f"In {leaf.path}, 0 seems to stand for none, so row 0 is a dummy that must stay first. "
            f"{ADVICE_TO_USE_CALL} If it is a real row, {confirm}."
        )
    elif unsure:
        doubt = f"{leaf.path} was read as numbers of {into.name}s, but {unsure}. If that is right, "
        doubt += f"{confirm}."
    elif _may_be_pairs(leaf) and structure.sizes.get(rows) == 2 and not shows_axis_of_ends(leaf):
        doubt = doubt_about_pairs(leaf)
    missing: int | str | None = int(leaf.array.min()) if leaf.array.min() < 0 else None
    if target.has_spare_row:
        missing = "size"
    leaf.read_as(rows.name, Ref(into.name, missing=missing, local=local), reason, doubt, **settings)


def _declared_set(leaf: Leaf) -> Rows:
    return Rows(leaf.declaration.partition(":")[2] or "node")


def _set_pointed_into(leaf: Leaf, target: IndexedSet, structure: Structure) -> Rows | None:
    """The set of the target's size, which is added to ``frame`` if it is new.

    None if the leaf picks among as many things as there are nodes, and yet names no node.
    """
    if leaf.declared_role == "ref":
        structure.sizes.setdefault(_declared_set(leaf), target.size)
        return _declared_set(leaf)
    found = structure.sets_of_size(target.size)
    if structure.real_nodes is not None and target.size in (
        structure.node_axis_length,
        structure.real_nodes.size,
        structure.num_nodes,
    ):
        found = [NODES]
    known_not_to_name_nodes = leaf.known_to_index_nodes is False
    if known_not_to_name_nodes and NODES in found:
        found.remove(NODES)
        if not found and not leaf.was_used(How.SCATTERS):
            return None
    if found:
        return found[0]
    if structure.has_graph_boundaries and target.size == structure.num_graphs:
        return GRAPHS
    return structure.new_set(f"{leaf.name} group", target.size)


def _read_in_typed_graph(leaf: Leaf, into: Rows, structure: Structure) -> None:
    """Read a vector of one type's nodes as the queries, if there are none. Else note a doubt."""
    if leaf.array.ndim == 1 and into.name == "node" and Rows("query") not in structure.sizes:
        structure.sizes[Rows("query")] = len(leaf.array)
        leaf.read_as("query", Ends(0), "It indexes rows of nodes", type=(into.type, into.type))
    else:
        leaf.pending_doubt = (
            f"{leaf.path} seems to name {into.name}s of one type: build it with call=."
        )


def _rows_of(leaf: Leaf, structure: Structure) -> tuple[Rows, dict[str, Any]]:
    """The set that has a row for each line of the leaf, and how the leaf is laid out."""
    shape = leaf.shape
    if not shape:
        return GRAPHS, {"layout": Single()}
    if structure.real_nodes is not None and shape[:2] == structure.real_nodes.shape:
        fill = next(iter(leaf.array[~structure.real_nodes].flat), 0)
        return NODES, {"layout": Padded(int(fill)), "shape": shape[2:]}
    if _has_a_row_for_each_graph(leaf, structure):
        return GRAPHS, {"shape": shape[1:]}
    axis = _axis_of_rows(leaf, structure)
    found = [rows for rows in structure.possible_sets(leaf, shape[axis]) if rows.type is None]
    rows = found[0] if found else structure.new_set(f"{leaf.name} row", shape[axis])
    if axis == 0:
        return rows, {"shape": shape[1:]}
    return rows, {"shape": shape[:1], "axes": (1,)}


def _axis_of_rows(leaf: Leaf, structure: Structure) -> int:
    """0 for a table such as ``[N, k]``, and 1 for one such as ``[2, pairs]`` or ``[3, faces]``."""
    if len(leaf.shape) != 2:
        return 0
    if leaf.varying_axes:
        return min(leaf.varying_axes)
    height, width = leaf.shape
    if height != width and not structure.possible_sets(leaf, height):
        return 1 if height < width else 0
    # The 2 of [2, pairs] may by chance equal the number of pairs, or the size of another set.
    if height > LARGEST_BY_CHANCE or height == structure.num_nodes:
        return 0
    taken_apart = axis_taken_apart(leaf)
    if taken_apart is not None:
        return 1 - taken_apart
    return 1 if height == 2 and is_named_as_in_pyg(leaf) else 0


def _may_be_pairs(leaf: Leaf) -> bool:
    """Whether it is ``[2, K]``, and no other example of the user's shows which axis has rows."""
    return len(leaf.shape) == 2 and leaf.shape[0] == 2 and not leaf.varying_axes


def _has_a_row_for_each_graph(leaf: Leaf, structure: Structure) -> bool:
    """Whether it has one row for each graph, which names something in it, such as its root."""
    graphs_are_told_apart = structure.has_graph_boundaries or leaf.in_pyg_data or leaf.in_graph_list
    if leaf.shape[0] != structure.num_graphs or leaf.varying_axes or not graphs_are_told_apart:
        return False
    if structure.is_padded or structure.num_graphs == 1:
        return True
    table = leaf.array.reshape(structure.num_graphs, -1).T
    in_own_graph = structure.graph_of_node[table % structure.num_nodes] == np.arange(
        structure.num_graphs
    )
    is_shifted = any(use.shifted for use in leaf.uses)
    counts_from_own_start = is_shifted and table < np.bincount(structure.graph_of_node)
    return bool(in_own_graph.all() or np.all(counts_from_own_start))


def _numbering(
    leaf: Leaf, rows: Rows, into: Rows, target: IndexedSet, structure: Structure
) -> _Numbering:
    """How a leaf counts, if it has a row for each of ``rows`` and points into the set ``into``."""
    if structure.is_padded:
        return _LOCAL
    if structure.num_graphs == 1:
        if target.shifted and structure.has_graph_boundaries and not leaf.in_pyg_data:
            reason = "the model adds to them, so each graph's may count from 0"
            return _Numbering(is_local=False, unsure=reason)
        return _THROUGH_THE_CALL

    owners = {**structure.graphs_of_rows(), GRAPHS: np.arange(structure.num_graphs)}
    if rows not in owners:
        return _THROUGH_THE_CALL
    graph, named = _pointers_by_graph(leaf.array, owners[rows], target.size)
    if into in owners:
        if (owners[into][named] == graph).all():
            return _THROUGH_THE_CALL
        size_in_each_graph = np.bincount(owners[into], minlength=structure.num_graphs)
        if (named < size_in_each_graph[graph]).all():
            return _LOCAL
    else:  # A further set is numbered through the call if no two graphs name the same row.
        distinct_pairs = np.unique([named, graph], axis=1).shape[1]
        if distinct_pairs == len(np.unique(named)):
            return _THROUGH_THE_CALL
    return _Numbering(is_local=False, unsure="some of them lie in other graphs")


def _pointers_by_graph(values: Array, graph_of_row: Array, size: int) -> tuple[Array, Array]:
    """For each entry in ``range(size)``, the graph that its row belongs to, and its value."""
    table = values if len(values) == len(graph_of_row) else values.T
    table = table.reshape(len(table), -1)
    row, column = np.nonzero((table >= 0) & (table < size))
    return graph_of_row[row], table[row, column]


def _is_padded_with_row_0(leaf: Leaf, structure: Structure) -> bool:
    """Whether 0 seems to be a filler, as in ``[[3, 0, 0], [1, 0, 0]]``.

    It does if it repeats within rows more than once, and no other number repeats within a row.
    """
    is_padded = structure.real_nodes is not None and leaf.shape[:2] == structure.real_nodes.shape
    rows = leaf.array[structure.real_nodes] if is_padded else leaf.array
    if rows.ndim < 2:
        return False
    table = np.sort(rows.reshape(-1, rows.shape[-1]), axis=1)
    repeated = table[:, 1:][table[:, 1:] == table[:, :-1]]
    return len(repeated) > 1 and bool((repeated == 0).all())
