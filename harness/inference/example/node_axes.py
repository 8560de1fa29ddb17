"""Guesses how many nodes an example has, and which axis of each array counts them.

Several graphs come either *joined*, with their nodes end to end as in ``[N, F]``, or as a *stack*
of padded graphs, as in ``[B, N, F]``. The other rules expect the nodes on those axes. So the
``move_...`` functions show them ``[steps, N, F]`` as ``[N, steps, F]``. That changes only how the
leaves are seen, and never what the model is given.

A leaf's ``uses`` are the indexing that the model was seen to do with it, and ``use.axis_length`` is
the length of the axis that it indexed. Where sizes coincide these guesses may be wrong, and
``symmetry/`` corrects them.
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
    """The first two axes of padded arrays, ``[B, N, ...]``."""

    num_graphs: int
    max_nodes: int


def count_nodes(leaves: Sequence[Leaf], least: int, num_edges: int | None = None) -> int:
    """The number of nodes: as stated, or else the length of the likeliest array of node features.

    The edges show that there are at ``least`` so many.
    """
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


def count_joined_nodes(leaves: Sequence[Leaf], edges: PairList | None) -> int:
    """The number of nodes, if the arrays have no axis for graphs. ``edges`` is any edge list."""
    for leaf in leaves:
        is_sparse_square = not leaf.is_dense and leaf.is_like_adjacency(rank=2)
        if (is_sparse_square and edges is None) or leaf.declared_role == "incidence":
            return leaf.shape[0]
    with_rows = [leaf for leaf in leaves if not _is_stack_of_squares(leaf)]
    if edges is None:
        return count_nodes(with_rows or leaves, least=1)
    if any(map(_states_node_count, leaves)):
        return count_nodes(leaves, edges.fewest_nodes)
    if edges.num_nodes_seen is not None:  # The model took x[edge_index[0]], and x had so many rows.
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
    long_shapes = [leaf.shape for leaf in leaves if len(leaf.shape) > 2]  # Such as [B, N, F].
    masks = [StackShape(*leaf.shape) for leaf in leaves if _is_padding_mask(leaf)]
    for mask in masks:  # A square mask may as well be an adjacency.
        if mask.num_graphs != mask.max_nodes and any(shape[:2] == mask for shape in long_shapes):
            return mask
    if not long_shapes:  # Beside a mask, [B, N] may hold one category for each node.
        is_padded = bool(masks) and masks[0].max_nodes not in (1, masks[0].num_graphs)
        return masks[0] if is_padded else None

    stack = StackShape(long_shapes[0][0], _padded_size(long_shapes))
    if _has_a_matrix_for_each_graph(leaves, stack):
        return stack
    if any(_shows_one_graph(leaf, stack, long_shapes[0]) for leaf in leaves):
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


def _padded_size(shapes: Sequence[tuple[int, ...]]) -> int:
    """The padded number of nodes, going by the shapes of three or more axes.

    Two equal axes, as in ``[B, channels, N, N]``, are the best sign. Failing that, it is the second
    axis, as in ``[B, N, F]``.
    """
    of_squares = [a for shape in shapes for a, b in pairwise(shape[1:]) if a == b]
    of_second_axes = [shape[1] for shape in shapes]
    of_both = [size for size in of_squares if size in of_second_axes]
    return (of_both or of_squares or of_second_axes)[0]


def _has_a_matrix_for_each_graph(leaves: Sequence[Leaf], stack: StackShape) -> bool:
    """``[B, N, N]`` beside ``[B, N, F]``, and every other array starts with ``B`` too."""
    shapes = [leaf.shape for leaf in leaves if leaf.shape]
    has_matrices = any(shape[:3] == (*stack, stack.max_nodes) for shape in shapes)
    has_features = sum(len(shape) > 2 for shape in shapes) > 1
    are_all_stacked = all(shape[0] == stack.num_graphs for shape in shapes)
    return has_matrices and has_features and are_all_stacked and stack.num_graphs != stack.max_nodes


def _shows_one_graph(leaf: Leaf, stack: StackShape, long_shape: tuple[int, ...]) -> bool:
    """Whether a leaf of two axes shows that the first axis of ``long_shape`` counts no graphs."""
    if leaf.suggested_role == "adjacency" and leaf.is_like_adjacency(rank=2):
        return True
    if len(leaf.shape) != 2 or not leaf.original_tensor.is_floating_point():
        return False
    rows, (first_axis, n) = leaf.shape[0], stack
    is_beside_channels_first = rows == n and rows != first_axis  # [N, F] beside [C, N, N]
    is_beside_channels_last = long_shape[:2] == (rows, rows)  # [N, F] beside [N, N, C]
    is_matrix_of_first_axis = leaf.shape == (first_axis, first_axis)  # [N, N] beside [N, steps, F]
    return is_beside_channels_first or is_beside_channels_last or is_matrix_of_first_axis


def _indexes_the_first_axis(leaves: Sequence[Leaf], stack: StackShape) -> bool:
    """Whether an index picks along the first axis, which then counts nodes and not graphs.

    A table of neighbours, ``[N, k]``, does that to ``[N, k, F]``.
    """
    indexed = {use.axis_length for leaf in leaves if len(leaf.shape) < 3 for use in leaf.uses}
    picks_only_first_axis = stack.num_graphs in indexed and stack.max_nodes not in indexed
    return picks_only_first_axis and stack.num_graphs > 2  # An axis of 2 is too common to tell.


def move_node_axes_by_matrices(leaves: Sequence[Leaf], n: int | None) -> None:
    """Move the node axes in an example that has no edge list.

    If the graphs are not stacked and have ``n`` nodes, ``[steps, N, F]`` is seen as
    ``[N, steps, F]``. If ``n`` is None and a ``[B, N, N]`` or ``[B, N, k]`` shows a stack,
    ``[B, steps, N, F]`` is seen as ``[B, N, steps, F]``.
    """
    leaves = unread(leaves)
    if n is not None:
        _move_axes_of_size(leaves, n, to_axis=0)
        return
    stacks = [leaf for leaf in leaves if leaf.is_like_adjacency(rank=3)]
    stacks += filter(_is_stack_of_neighbour_tables, leaves)
    if stacks:
        _move_axes_of_size(leaves, stacks[0].shape[1], to_axis=1)


def move_node_axes_by_edges(leaves: Sequence[Leaf], edges: PairList) -> None:
    """Beside an edge list, have ``[steps, N, F]`` seen as ``[N, steps, F]``."""
    others = [leaf for leaf in unread(leaves) if leaf not in edges.leaves]
    _move_axes_of_size(others, _count_by_edges(others, edges), to_axis=0, num_edges=edges.length)


def _move_axes_of_size(
    leaves: Sequence[Leaf], n: int, to_axis: int, num_edges: int | None = None
) -> None:
    """In each leaf whose axis of length ``n`` comes after ``to_axis``, move it there."""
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
    """The number of nodes beside an edge list, though no array may have them on its first axis."""
    if edges.num_nodes_seen is not None:
        return edges.num_nodes_seen
    least = edges.fewest_nodes
    is_on_a_middle_axis = any(least in leaf.shape[1:-1] for leaf in leaves)
    is_on_a_first_axis = any(leaf.shape[:1] == (least,) for leaf in leaves)
    if is_on_a_middle_axis and not is_on_a_first_axis:
        return least
    return count_nodes(leaves, least, edges.length)


def nodes_of_unstacked_graph(leaves: Sequence[Leaf], *, one_graph: bool) -> int | None:
    """The number of nodes, if a matrix or a batch vector shows that no axis counts graphs.

    With ``one_graph``, ``[K, N, N]`` is taken for K matrices of one graph.
    """
    arrays = [leaf for leaf in leaves if leaf.shape]
    long_shapes = [leaf.shape for leaf in arrays if len(leaf.shape) > 2]
    for leaf in filter(_is_matrix_or_batch_vector, arrays):
        n = leaf.shape[-1]
        # One [N, N] beside [steps, N, F] is shared by all the steps, so those are no graphs.
        is_shared = any(shape[0] != leaf.shape[0] and n in shape[1:] for shape in long_shapes)
        if is_shared or (one_graph and leaf.is_like_adjacency(rank=3)):
            return n
        # The usual case: [N, N] beside [N, F].
        is_beside_features = not long_shapes and sum(n in each.shape for each in arrays) > 1
        if leaf.is_like_adjacency(rank=2) and is_beside_features:
            # [1, 1], or a square mask, may also be [B, N] with as many graphs as nodes.
            may_be_a_stack = n <= 1 or leaf.suggested_role == "mask"
            return None if may_be_a_stack else n
    return None


def _is_matrix_or_batch_vector(leaf: Leaf) -> bool:
    """A matrix, ``[N, N]`` or ``[K, N, N]``, or a batch vector, ``[N]``."""
    groups_rows = leaf.suggested_role == "batch" or leaf.was_used(How.SCATTERS)
    is_batch_vector = leaf.holds_integers and len(leaf.shape) == 1 and groups_rows
    return is_batch_vector or leaf.is_like_adjacency(rank=2) or leaf.is_like_adjacency(rank=3)


def _is_stack_of_neighbour_tables(leaf: Leaf) -> bool:
    """``[B, N, k]``, with which the model indexed an axis of ``N`` or ``B * N`` rows."""
    if len(leaf.shape) != 3 or is_used_as_category(leaf):
        return False
    graphs, nodes, _ = leaf.shape
    return any(use.axis_length in (nodes, graphs * nodes) for use in leaf.uses)


def move_last_axes(leaves: Sequence[Leaf]) -> None:
    """Have ``[F, N]`` seen as ``[N, F]``, and ``[B, F, N]`` as ``[B, N, F]``.

    Features and a table of neighbours need not agree: DGCNN has ``[B, F, N]`` beside ``[B, N, k]``.
    So each stays as it is if the other shows that its nodes are already in place.
    """
    movable = [leaf for leaf in _movable(unread(leaves)) if len(leaf.shape) > 1]
    counts_by_features = {leaf.shape[-1] for leaf in movable if not leaf.holds_integers}
    counts_by_indexing = {use.axis_length for leaf in movable for use in leaf.uses}
    for leaf in movable:
        axis = 1 if len(leaf.shape) > 2 else 0
        node_counts = counts_by_features if leaf.holds_integers else counts_by_indexing
        has_nodes_in_place = leaf.shape[axis] in node_counts and leaf.shape[-1] not in node_counts
        if not has_nodes_in_place:
            leaf.move_axis(len(leaf.shape) - 1, axis)


def move_known_node_axes(leaves: Sequence[Leaf], n: int, has_edge_list: bool) -> StackShape | None:
    """Move the node axes that renumbering the example has shown, of length ``n``.

    They go second if every such array starts with one other axis, which then counts graphs. In that
    case this gives the shape of the stack. Otherwise they go first.
    """
    with_nodes = [leaf for leaf in unread(leaves) if leaf.known_node_axes]
    first_axes = {leaf.shape[0] for leaf in with_nodes}
    has_nodes_first = any(0 in (leaf.known_node_axes or ()) for leaf in with_nodes)
    has_long_shape = any(len(leaf.shape) > 2 for leaf in with_nodes)
    may_start_with_graphs = len(first_axes) == 1 and not has_nodes_first
    is_stacked = may_start_with_graphs and has_long_shape and not has_edge_list
    wanted_axis = 1 if is_stacked else 0
    for leaf in _movable(with_nodes):
        node_axis, *further_node_axes = leaf.known_node_axes or ()
        if not further_node_axes and node_axis != wanted_axis:
            leaf.move_axis(node_axis, wanted_axis)
    return StackShape(first_axes.pop(), n) if is_stacked else None


def _movable(leaves: Sequence[Leaf]) -> list[Leaf]:
    """The dense leaves that are not in a ``Data``, where PyG needs the rows on the first axis."""
    return [leaf for leaf in leaves if leaf.is_dense and not leaf.in_pyg_data]
