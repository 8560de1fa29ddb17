"""Reads the indices of an example other than its edges: neighbour tables, faces, clusters, roots.

Such a leaf has a row for each member of one *set*, and names members of another. ``face``, of
``[3, faces]``, has a row for each face and names nodes. A set that no earlier rule has found is
added to ``structure``, which holds the sizes of the sets and the graph of each node.

``leaf.uses`` is the indexing that the model was seen to do with a leaf, and ``leaf.read_as`` gives
the leaf its field. A *doubt* tells the user of another meaning that could not be ruled out.
"""

from typing import Any, NamedTuple

import numpy as np

from gnncheck.generators.spec.batch import GRAPHS, NODES, QUERIES, Rows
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
    """Whether its values alone suggest that it names nodes, and holds no categories."""
    if leaf.array.min() < NO_ROW:
        return False
    n, highest = structure.node_axis_length, int(leaf.array.max())

    # A table of neighbours, [N, k], names nearly every node. Categories may fill a small range too.
    names_nearly_all = highest == n - 1 and len(np.unique(leaf.array)) >= n - 1
    if names_nearly_all and n > 3:
        return True

    # In [faces, 3], the first axis matches no known set, so it is no one's features.
    if not leaf.shape or leaf.shape[0] == structure.num_graphs:
        return False
    return highest < n and not structure.sets_of_size(leaf.shape[0])


def read_reference(leaf: Leaf, target: IndexedSet, structure: Structure) -> None:
    """Give an index its field. It is left unread if it turns out to be a category after all."""
    into = _set_pointed_into(leaf, target, structure)
    if into is None:
        return
    if into == GRAPHS:
        _read_batch_vector(leaf, structure)
        return
    if into.type is not None:
        _read_in_typed_graph(leaf, into, structure)
        return

    rows, settings = _rows_of(leaf, structure)
    numbering = _numbering(leaf, rows, into, target, structure)
    kind = Ref(into.name, missing=_mark_for_no_row(leaf, target), local=numbering.is_local)
    was_seen = leaf.was_used(How.GATHERS, How.SCATTERS, How.GROUPS)
    reason = f"It indexes rows of {into.name}s" if was_seen else "By its values"
    leaf.read_as(
        rows.name, kind, reason, _doubt(leaf, rows, into, numbering, structure), **settings
    )


def _read_batch_vector(leaf: Leaf, structure: Structure) -> None:
    """Read an index into the graphs as a batch vector, such as that of the edges, if it is one."""
    if not leaf.is_like_batch_vector:
        return
    rows, _ = _rows_of(leaf, structure)
    # With one graph and one task, the [0] in heads[task] looks like a batch vector too.
    if rows != GRAPHS:
        leaf.read_as(rows.name, Owner(), "It indexes the graphs")


def _mark_for_no_row(leaf: Leaf, target: IndexedSet) -> int | str | None:
    """What the index holds where it names nothing: such as -1, or "size" for one past the end."""
    if target.has_spare_row:
        return "size"
    lowest = int(leaf.array.min())
    return lowest if lowest < 0 else None


def _doubt(leaf: Leaf, rows: Rows, into: Rows, numbering: _Numbering, structure: Structure) -> str:
    confirm = f"say inputs={{{leaf.path!r}: 'ref:{into.name}'}}"
    if _is_padded_with_row_0(leaf, structure):
        return (
            f"In {leaf.path}, 0 seems to stand for none, so row 0 is a dummy that must stay first. "
            f"{ADVICE_TO_USE_CALL} If it is a real row, {confirm}."
        )
    if numbering.unsure:
        return (
            f"{leaf.path} was read as numbers of {into.name}s, but {numbering.unsure}. "
            f"If that is right, {confirm}."
        )
    if _may_be_pairs(leaf) and structure.sizes.get(rows) == 2 and not shows_axis_of_ends(leaf):
        return doubt_about_pairs(leaf)
    return ""


def _declared_set(leaf: Leaf) -> Rows:
    return Rows(leaf.declaration.partition(":")[2] or "node")


def _set_pointed_into(leaf: Leaf, target: IndexedSet, structure: Structure) -> Rows | None:
    """The set of the target's size, which is added to ``structure`` if it is new.

    None if the leaf holds categories, of which there happen to be as many as nodes.
    """
    if leaf.declared_role == "ref":
        structure.sizes.setdefault(_declared_set(leaf), target.size)
        return _declared_set(leaf)
    found = structure.sets_of_size(target.size)
    if structure.is_padded:
        # The model may index one graph, the flattened stack, or all the real nodes.
        n = structure.node_axis_length
        if target.size in (n, structure.num_graphs * n, structure.num_nodes):
            found = [NODES]
    if leaf.known_to_index_nodes is False and NODES in found:
        found.remove(NODES)
        may_hold_clusters = leaf.was_used(How.SCATTERS)  # As in pooling.
        if not found and not may_hold_clusters:
            return None
    if found:
        return found[0]
    if structure.has_graph_boundaries and target.size == structure.num_graphs:
        return GRAPHS
    return structure.new_set(f"{leaf.name} group", target.size)


def _read_in_typed_graph(leaf: Leaf, into: Rows, structure: Structure) -> None:
    """Read a vector of one type's nodes as the nodes that the model is asked about.

    No other index can be varied in a typed graph, so it is left unread, with a doubt.
    """
    if leaf.array.ndim == 1 and into.name == "node" and QUERIES not in structure.sizes:
        structure.sizes[QUERIES] = len(leaf.array)
        leaf.read_as("query", Ends(0), "It indexes rows of nodes", type=(into.type, into.type))
    else:
        leaf.pending_doubt = (
            f"{leaf.path} seems to name {into.name}s of one type: build it with call=."
        )


def _rows_of(leaf: Leaf, structure: Structure) -> tuple[Rows, dict[str, Any]]:
    """The set that the leaf has a row for, and its field's shape and layout."""
    shape = leaf.shape
    if not shape:
        return GRAPHS, {"layout": Single()}
    if structure.has_padded_node_rows(leaf):
        fill = next(iter(structure.padding_in(leaf).flat), 0)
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
    if leaf.varying_axes:  # An axis whose length differs between the user's graphs counts rows.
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
    """Whether it has one row for each graph, which names nodes of that graph, such as its root."""
    are_graphs_told_apart = structure.has_graph_boundaries or leaf.in_pyg_data or leaf.in_graph_list
    if leaf.shape[0] != structure.num_graphs or leaf.varying_axes or not are_graphs_told_apart:
        return False
    if structure.is_padded or structure.num_graphs == 1:
        return True
    named = leaf.array.reshape(structure.num_graphs, -1).T  # [k, graphs]

    # With two graphs of three nodes, the roots are [1, 4] if they count through the whole call.
    in_range = named % structure.num_nodes  # The leaf may hold any numbers at all.
    graph_of_named = structure.graph_of_node[in_range]
    if (graph_of_named == np.arange(structure.num_graphs)).all():
        return True
    # They are [1, 1] if each counts from its own graph's start, which the model must then add.
    is_shifted = any(use.shifted for use in leaf.uses)
    return is_shifted and bool((named < np.bincount(structure.graph_of_node)).all())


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

    graph_of = {**structure.graphs_of_rows(), GRAPHS: np.arange(structure.num_graphs)}
    if rows not in graph_of:
        return _THROUGH_THE_CALL
    graph, named = _entries_with_their_graphs(leaf.array, graph_of[rows], target.size)
    if into in graph_of:
        if (graph_of[into][named] == graph).all():
            return _THROUGH_THE_CALL
        size_in_each_graph = np.bincount(graph_of[into], minlength=structure.num_graphs)
        if (named < size_in_each_graph[graph]).all():
            return _LOCAL
    else:  # A further set is numbered through the call if no two graphs name the same row.
        distinct_pairs = np.unique([named, graph], axis=1).shape[1]
        if distinct_pairs == len(np.unique(named)):
            return _THROUGH_THE_CALL
    return _Numbering(is_local=False, unsure="some of them lie in other graphs")


def _entries_with_their_graphs(
    values: Array, graph_of_row: Array, size: int
) -> tuple[Array, Array]:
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
