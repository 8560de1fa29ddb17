"""Reads the indices of an example other than its edges: neighbour tables, faces, clusters, roots.

Such a leaf has a row for each member of one set, and *points into* a set, whose members it names.
``face``, of ``[3, faces]``, has a row for each face and points into the nodes. ``structure`` has
the sizes of the sets, and gets any set that is new. ``leaf.read_as`` gives a leaf its field.

Two experiments may have shown what a leaf is. The example's call was *watched*, and
``index_targets`` knows the size of what the model indexed with each leaf. The call may also have
been repeated with its nodes renumbered. ``leaf.known_to_index_nodes`` is then True if the leaf's
values had to be renumbered too, and False if not. Without that experiment, it is None.
"""

import numpy as np

from gnncheck.generators.spec.batch import GRAPHS, NODES, QUERIES, Rows
from gnncheck.generators.spec.structure_kinds import Ends, Owner
from gnncheck.generators.spec.value_kinds import Ref
from gnncheck.inference.example.index_numbering import Numbering, numbering_of
from gnncheck.inference.example.index_rows import rows_of_index
from gnncheck.inference.example.index_targets import (
    IndexedSet,
    IndexTargets,
    could_not_be_watched,
    doubt_about_pairs,
)
from gnncheck.inference.example.leaf import Leaf
from gnncheck.inference.example.leaves import ADVICE_TO_USE_CALL
from gnncheck.inference.example.pair_lists import shows_axis_of_ends
from gnncheck.inference.example.structure import Structure
from gnncheck.inference.example.watching import How
from gnncheck.reference.graphs.graph import NO_ROW


def target_of(leaf: Leaf, structure: Structure, index_targets: IndexTargets) -> IndexedSet | None:
    """The size of the set that an integer leaf points into, or None if the leaf is no index."""
    if not leaf.holds_integers or leaf.is_python_int or not leaf.array.size:
        return None
    seen, highest = index_targets.target(leaf), int(leaf.array.max())
    if leaf.declared_role == "ref":  # The user said inputs={name: "ref:cluster"}, or the like.
        return seen or IndexedSet(structure.sizes.get(_declared_set(leaf), highest + 1))
    if leaf.known_to_index_nodes:
        return seen or IndexedSet(structure.num_nodes)
    if leaf.declared_role not in ("", "edge_index", "queries") or leaf.suggests_categories:
        return None
    if seen is not None:
        return seen
    # If the model took the leaf's values out of torch, as by tolist(), what it indexed with them
    # could not be seen. Only the values themselves are left to go by.
    is_undecided = leaf.known_to_index_nodes is None and could_not_be_watched(leaf)
    if is_undecided and _looks_like_node_numbers(leaf, structure):
        return IndexedSet(structure.num_nodes)
    return None


def _looks_like_node_numbers(leaf: Leaf, structure: Structure) -> bool:
    """Whether the leaf's values alone suggest that it names nodes, and holds no categories."""
    if leaf.array.min() < NO_ROW:  # NO_ROW is -1, which an index may hold for "none".
        return False
    n, highest = structure.node_axis_length, int(leaf.array.max())

    # A table of neighbours, [N, k], names nearly every node.
    names_nearly_all = highest == n - 1 and len(np.unique(leaf.array)) >= n - 1
    categories_could_too = n <= 3  # Three categories would also fill the range of three nodes.
    if names_nearly_all and not categories_could_too:
        return True

    # Categories would have a row for each graph, node or edge. [faces, 3] matches none of those.
    if not leaf.shape:
        return False
    length = leaf.shape[0]
    could_be_categories = length == structure.num_graphs or bool(structure.sets_of_size(length))
    return highest < n and not could_be_categories


def read_reference(leaf: Leaf, target: IndexedSet, structure: Structure) -> None:
    """Give an index its field. It is left unassigned if it turns out to be a category after all."""
    into = _set_pointed_into(leaf, target, structure)
    if into is None:
        return
    if into == GRAPHS:
        _read_batch_vector(leaf, structure)
        return
    if into.type is not None:  # Such as the nodes of the type "user".
        _read_in_typed_graph(leaf, into, structure)
        return

    rows, settings = rows_of_index(leaf, structure)
    # In a call of several graphs, a *local* index counts from the start of its own graph.
    numbering = numbering_of(leaf, rows, into, target, structure)
    kind = Ref(into.name, missing=_mark_for_no_row(leaf, target), local=numbering.is_local)
    was_seen = leaf.was_used(How.GATHERS, How.SCATTERS, How.GROUPS)
    reason = f"It indexes rows of {into.name}s" if was_seen else "By its values"
    doubt = _doubt(leaf, rows, into, numbering, structure)
    leaf.read_as(rows.name, kind, reason, doubt, **settings)


def _read_batch_vector(leaf: Leaf, structure: Structure) -> None:
    """Read an index into the graphs as a batch vector, such as that of the edges, if it is one."""
    if not leaf.is_like_batch_vector:
        return
    rows, _ = rows_of_index(leaf, structure)
    # With one graph and one task, the [0] in heads[task] looks like a batch vector too.
    if rows != GRAPHS:
        leaf.read_as(rows.name, Owner(), "It indexes the graphs")


def _mark_for_no_row(leaf: Leaf, target: IndexedSet) -> int | str | None:
    """What the index holds where it names nothing: such as -1, or "size" for one past the end."""
    # The model indexed an array with one row more than the set has. That row stands for "nothing",
    # and its number is the size of the set.
    if target.has_spare_row:
        return "size"
    lowest = int(leaf.array.min())
    return lowest if lowest < 0 else None


def _doubt(leaf: Leaf, rows: Rows, into: Rows, numbering: Numbering, structure: Structure) -> str:
    """A sentence for the user on another meaning that the index may have, or an empty string."""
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
    # An array of [2, K] that was read as two rows of K may as well be K pairs.
    was_read_as_two_rows = structure.sizes.get(rows) == 2
    if was_read_as_two_rows and _may_be_pairs(leaf) and not shows_axis_of_ends(leaf):
        return doubt_about_pairs(leaf)
    return ""


def _declared_set(leaf: Leaf) -> Rows:
    """The set after the colon in a declaration such as "ref:cluster". A bare "ref" means nodes."""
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

    No other index can be varied in a typed graph, so any other is left unassigned. The rule that
    later reads the leaf shows the user its ``pending_doubt``.
    """
    if leaf.array.ndim == 1 and into.name == "node" and QUERIES not in structure.sizes:
        structure.sizes[QUERIES] = len(leaf.array)
        leaf.read_as("query", Ends(0), "It indexes rows of nodes", type=(into.type, into.type))
    else:
        leaf.pending_doubt = (
            f"{leaf.path} seems to name {into.name}s of one type: build it with call=."
        )


def _may_be_pairs(leaf: Leaf) -> bool:
    """Whether it is ``[2, K]``, and no other example of the user's shows which axis has rows."""
    return len(leaf.shape) == 2 and leaf.shape[0] == 2 and not leaf.varying_axes


def _is_padded_with_row_0(leaf: Leaf, structure: Structure) -> bool:
    """Whether 0 seems to be a filler, as in ``[[3, 0, 0], [1, 0, 0]]``.

    It does if it repeats within rows more than once, and no other number repeats within a row.
    """
    rows = leaf.array[structure.real_nodes] if structure.has_padded_node_rows(leaf) else leaf.array
    if rows.ndim < 2:
        return False
    table = np.sort(rows.reshape(-1, rows.shape[-1]), axis=1)
    repeated = table[:, 1:][table[:, 1:] == table[:, :-1]]
    return len(repeated) > 1 and bool((repeated == 0).all())
