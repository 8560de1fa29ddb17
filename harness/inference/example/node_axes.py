"""Proposes how many nodes an example has, and on which axis of each array.

These are first guesses. Where sizes coincide they may be wrong, and the symmetries correct them:
trials of which axes can be renumbered together without changing the model's answer.

Several graphs come either *joined*, with their nodes end to end on one axis, or as a *stack*, with
a first axis for the graphs. A *deep* array has more than two axes. The ``bring_...`` functions
change the leaves: they set the order in which axes are read, though not what the model is given.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from gnncheck.inference.example.index_targets import is_used_as_category
from gnncheck.inference.example.leaf import Leaf, unread
from gnncheck.inference.example.leaves import ADVICE_TO_USE_CALL
from gnncheck.inference.example.pair_lists import PairList
from gnncheck.inference.example.watching import How
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.graph import Array


class StackShape(NamedTuple):
    """Arrays of ``[graphs, side, ...]``, where ``side`` is the size of the largest graph."""

    num_graphs: int
    max_nodes: int


def count_nodes(leaves: Sequence[Leaf], least: int, num_edges: int | None = None) -> int:
    """The length of the likeliest array with a row for each node, which is at least ``least``."""
    for leaf in filter(_states_node_count, leaves):
        if leaf.original < least:
            problem = f"{leaf.path} is {leaf.original}, but the edges name node {least - 1}"
            raise InputError(f"{problem}. {ADVICE_TO_USE_CALL}")
        return int(leaf.original)

    def signs_against(leaf: Leaf) -> tuple[bool, ...]:
        """A sort key: the reasons to doubt that its rows are nodes, the weightiest first."""
        is_unnamed = leaf.suggested_role not in ("node", "batch", "positions")
        has_edge_rows = leaf.shape[0] == num_edges
        is_used_as_index = leaf.holds_integers and bool(leaf.uses)
        return is_unnamed, has_edge_rows, is_used_as_index

    long_enough = [leaf for leaf in leaves if leaf.shape and leaf.shape[0] >= least]
    fitting = [leaf for leaf in long_enough if not leaf.suggests_edge_rows]
    return min(fitting, key=signs_against).shape[0] if fitting else least


def _states_node_count(leaf: Leaf) -> bool:
    """Whether it is a number such as ``num_nodes=7``. One letter, as in ``n``, says too little."""
    return leaf.suggested_role == "num_nodes" and not leaf.shape and len(leaf.name) > 1


def joined_size(leaves: Sequence[Leaf], edges: PairList | None) -> int:
    """The number of nodes, if the arrays have no axis for graphs."""
    for leaf in leaves:
        is_sparse_square = not leaf.is_dense and leaf.is_like_adjacency(rank=2)
        if (is_sparse_square and edges is None) or leaf.declared_role == "incidence":
            return leaf.shape[0]
    with_rows = [leaf for leaf in leaves if not _is_stack_of_squares(leaf)]
    if edges is None:
        return count_nodes(with_rows or leaves, least=1)
    if any(map(_states_node_count, leaves)):
        return count_nodes(leaves, edges.fewest_nodes)
    if edges.num_nodes_seen is not None:
        return edges.num_nodes_seen

    n = count_nodes(with_rows, edges.fewest_nodes, edges.length)
    shapes = [leaf.shape for leaf in leaves if leaf.shape and not leaf.holds_integers]
    if shapes and not any(n in shape or edges.length in shape for shape in shapes):
        path, last = edges.leaves[0].path, edges.fewest_nodes - 1
        raise InputError(f"{path} names node {last}, but no other argument has so many rows")
    return n


def _is_stack_of_squares(leaf: Leaf) -> bool:
    """``[channels, N, N]``, which does not start with the nodes."""
    return len(leaf.shape) == 3 and leaf.shape[1] == leaf.shape[2]


def proposed_stack(leaves: Sequence[Leaf]) -> StackShape | None:
    """The number of graphs and their padded size, or None if no axis counts graphs."""
    if any(map(_belongs_to_joined_graphs, leaves)):
        return None
    deep = [leaf.shape for leaf in leaves if len(leaf.shape) > 2]
    masks = [StackShape(*leaf.shape) for leaf in leaves if _is_padding_mask(leaf)]
    for mask in masks:
        if mask.num_graphs != mask.max_nodes and any(shape[:2] == mask for shape in deep):
            return mask
    if not deep:  # With a mask, [graphs, side] may hold one category for each node.
        is_padded = bool(masks) and masks[0].max_nodes not in (1, masks[0].num_graphs)
        return masks[0] if is_padded else None

    stack = StackShape(deep[0][0], _side(deep))
    if _has_a_matrix_for_each_graph(leaves, stack):
        return stack
    if any(_shows_one_graph(leaf, stack, deep[0]) for leaf in leaves):
        return None
    return None if _indexes_the_first_axis(leaves, stack) else stack


def _belongs_to_joined_graphs(leaf: Leaf) -> bool:
    """A batch vector, ``[N]``, or a sparse matrix."""
    return (leaf.suggested_role == "batch" and len(leaf.shape) == 1) or not leaf.is_dense


def _is_padding_mask(leaf: Leaf) -> bool:
    """``[[True, True, True], [True, True, False]]``."""
    if len(leaf.shape) != 2 or not leaf.is_dense:
        return False
    if leaf.suggested_role == "mask":
        return True
    flags = leaf.array
    return flags.dtype == bool and bool(flags[:, 0].all()) and is_padding_last(flags)


def is_padding_last(is_real: Array) -> bool:
    """Whether no True follows a False along the last axis."""
    return bool((is_real[..., 1:] <= is_real[..., :-1]).all())


def _side(deep: Sequence[tuple[int, ...]]) -> int:
    """The padded number of nodes, by these shapes.

    It is the side of a square, as in ``[B, channels, N, N]``, or else the length of the second
    axis.
    """
    squares = [a for shape in deep for a, b in pairwise(shape[1:]) if a == b]
    second_axes = [shape[1] for shape in deep]
    for side in squares:
        if side in second_axes:
            return side
    return squares[0] if squares else second_axes[0]


def _has_a_matrix_for_each_graph(leaves: Sequence[Leaf], stack: StackShape) -> bool:
    """``[B, N, N]`` beside ``[B, N, F]``, and every other array starts with ``B`` too."""
    shapes = [leaf.shape for leaf in leaves if leaf.shape]
    has_matrices = any(shape[:3] == (*stack, stack.max_nodes) for shape in shapes)
    has_features = sum(len(shape) > 2 for shape in shapes) > 1
    are_all_stacked = all(shape[0] == stack.num_graphs for shape in shapes)
    return has_matrices and has_features and are_all_stacked and stack.num_graphs != stack.max_nodes


def _shows_one_graph(leaf: Leaf, stack: StackShape, deep: tuple[int, ...]) -> bool:
    """Whether an array of two axes shows that the first axis of ``deep`` counts no graphs."""
    if (
        leaf.is_like_adjacency(rank=2) and leaf.suggested_role == "adjacency"
    ):  # [N, N] beside [N, steps, F]
        return True
    if len(leaf.shape) != 2 or not leaf.original_tensor.is_floating_point():
        return False
    rows = leaf.shape[0]
    is_beside_channels_first = (
        rows == stack.max_nodes and rows != stack.num_graphs
    )  # [N, F], [C, N, N]
    is_beside_channels_last = deep[:2] == (rows, rows)  # [N, F], [N, N, C]
    is_matrix_of_first_axis = leaf.shape == (
        stack.num_graphs,
        stack.num_graphs,
    )  # [N, N], [N, steps, F]
    return is_beside_channels_first or is_beside_channels_last or is_matrix_of_first_axis


def _indexes_the_first_axis(leaves: Sequence[Leaf], stack: StackShape) -> bool:
    """Whether an index picks along the first axis, which then counts nodes and not graphs.

    A table of neighbours, ``[N, k]``, does that to ``[N, k, F]``.
    """
    indexed = {use.axis_length for leaf in leaves if len(leaf.shape) < 3 for use in leaf.uses}
    picks_only_first_axis = stack.num_graphs in indexed and stack.max_nodes not in indexed
    return picks_only_first_axis and stack.num_graphs > 2  # An axis of 2 is too common to tell.


def bring_nodes_forward(leaves: Sequence[Leaf], *, one_graph: bool) -> int | None:
    """With no edge list: read ``[steps, N, F]`` with the nodes first, or second in a stack.

    Gives ``N`` if a matrix or a batch vector shows it, and shows that no axis counts graphs.
    With ``one_graph``, ``[K, N, N]`` is taken for several matrices of one graph.
    """
    leaves = unread(leaves)
    if (n := _count_of_one_graph(leaves, one_graph)) is not None:
        _move_axes_of_size(leaves, n, to_axis=0)
        return n
    stacks = [leaf for leaf in leaves if leaf.is_like_adjacency(rank=3)]
    stacks += filter(_is_stack_of_tables, leaves)
    if stacks:
        _move_axes_of_size(leaves, stacks[0].shape[1], to_axis=1)
    return None


def bring_ends_of_edges_forward(leaves: Sequence[Leaf], edges: PairList) -> None:
    """For ``[steps, N, F]`` beside an edge list: read it with the nodes first."""
    others = [leaf for leaf in unread(leaves) if leaf not in edges.leaves]
    _move_axes_of_size(others, _count_by_edges(others, edges), to_axis=0, num_edges=edges.length)


def _move_axes_of_size(
    leaves: Sequence[Leaf], n: int, to_axis: int, num_edges: int | None = None
) -> None:
    """In each leaf that has ``n`` rows only on a later axis, read that one at ``to_axis``."""
    has_nodes_first = any(leaf.shape[:1] == (n,) and leaf.shape != (n, n) for leaf in leaves)
    for leaf in _movable(leaves):
        later = leaf.shape[to_axis + 1 :]
        if n not in later or leaf.shape[to_axis] == n:
            continue
        may_be_matrices = later == (n, n)  # [channels, N, N]
        # Beside other node features, [F, N] or [E, N, F] more likely has that width by chance.
        is_chance = has_nodes_first and (len(leaf.shape) == 2 or leaf.shape[to_axis] == num_edges)
        if not may_be_matrices and not is_chance:
            leaf.move_axis(to_axis + 1 + later.index(n), to_axis)


def _count_by_edges(leaves: Sequence[Leaf], edges: PairList) -> int:
    """The number of nodes, though no array may have them first."""
    if edges.num_nodes_seen is not None:
        return edges.num_nodes_seen
    least = edges.fewest_nodes
    is_on_a_middle_axis = any(least in leaf.shape[1:-1] for leaf in leaves)
    is_on_a_first_axis = any(leaf.shape[:1] == (least,) for leaf in leaves)
    if is_on_a_middle_axis and not is_on_a_first_axis:
        return least
    return count_nodes(leaves, least, edges.length)


def _count_of_one_graph(leaves: Sequence[Leaf], one_graph: bool) -> int | None:
    """The number of nodes, if a matrix or a batch vector shows that no axis counts graphs."""
    arrays = [leaf for leaf in leaves if leaf.shape]
    deep = [leaf.shape for leaf in arrays if len(leaf.shape) > 2]
    for leaf in filter(_is_structure, arrays):
        first, n = leaf.shape[0], leaf.shape[-1]
        is_beside_samples = any(shape[0] != first and n in shape[1:] for shape in deep)  # [B, N, F]
        if is_beside_samples or (one_graph and leaf.is_like_adjacency(rank=3)):
            return n
        is_beside_features = not deep and sum(n in each.shape for each in arrays) > 1  # [N, F]
        if leaf.is_like_adjacency(rank=2) and is_beside_features:
            may_be_a_stack = n <= 1 or leaf.suggested_role == "mask"  # Of as many graphs as nodes.
            return None if may_be_a_stack else n
    return None


def _is_structure(leaf: Leaf) -> bool:
    """A matrix, ``[N, N]`` or ``[K, N, N]``, or a batch vector, ``[N]``."""
    groups_rows = leaf.suggested_role == "batch" or leaf.was_used(How.SCATTERS)
    is_batch_vector = leaf.holds_integers and len(leaf.shape) == 1 and groups_rows
    return is_batch_vector or leaf.is_like_adjacency(rank=2) or leaf.is_like_adjacency(rank=3)


def _is_stack_of_tables(leaf: Leaf) -> bool:
    """``[B, N, k]``, seen to pick among ``N`` or ``B * N`` rows."""
    if len(leaf.shape) != 3 or is_used_as_category(leaf):
        return False
    graphs, nodes, _ = leaf.shape
    return any(use.axis_length in (nodes, graphs * nodes) for use in leaf.uses)


def bring_last_axes_forward(leaves: Sequence[Leaf]) -> None:
    """Read ``[C, N]`` as ``[N, C]``, and ``[B, C, N]`` as ``[B, N, C]``.

    A table of neighbours may already be ``[B, N, k]``, and then stays so.
    """
    movable = [leaf for leaf in _movable(unread(leaves)) if len(leaf.shape) > 1]
    widths = {leaf.shape[-1] for leaf in movable if not leaf.holds_integers}
    indexed = {use.axis_length for leaf in movable for use in leaf.uses}
    for leaf in movable:
        axis = 1 if len(leaf.shape) > 2 else 0
        # The features' last axes count the nodes, and so do the axes that an index picks along.
        node_counts = widths if leaf.holds_integers else indexed
        has_nodes_in_place = leaf.shape[axis] in node_counts and leaf.shape[-1] not in node_counts
        if not has_nodes_in_place:
            leaf.move_axis(len(leaf.shape) - 1, axis)


def bring_known_axes_forward(
    leaves: Sequence[Leaf], n: int, has_edge_list: bool
) -> StackShape | None:
    """Read first the node axes that the symmetries have shown, or second in a stack.

    Gives the shape of the stack, if there is one.
    """
    with_nodes = [leaf for leaf in unread(leaves) if leaf.known_node_axes]
    first_axes = {leaf.shape[0] for leaf in with_nodes}
    has_nodes_first = any(0 in (leaf.known_node_axes or ()) for leaf in with_nodes)
    has_deep_array = any(len(leaf.shape) > 2 for leaf in with_nodes)
    may_start_with_graphs = len(first_axes) == 1 and not has_nodes_first
    is_stacked = may_start_with_graphs and has_deep_array and not has_edge_list
    wanted_axis = 1 if is_stacked else 0
    for leaf in _movable(with_nodes):
        node_axis, *further_node_axes = leaf.known_node_axes or ()
        if not further_node_axes and node_axis != wanted_axis:
            leaf.move_axis(node_axis, wanted_axis)
    return StackShape(first_axes.pop(), n) if is_stacked else None


def _movable(leaves: Sequence[Leaf]) -> list[Leaf]:
    """The dense leaves outside any ``Data``, whose attributes PyG collates along the first axis."""
    return [leaf for leaf in leaves if leaf.is_dense and not leaf.in_pyg_data]
