"""Guesses which axis of each array of an example counts the nodes, and moves that axis.

The rules that read an example expect the nodes on the first axis, as in ``[N, F]``, or on the
second in a *stack* of padded graphs, ``[B, N, F]``. ``leaf.move_axis`` has those rules see
``[steps, N, F]`` as ``[N, steps, F]``. The model still gets the array as the user gave it.

Each public function here goes by one sort of evidence, and the caller picks one. Only
``unassigned`` leaves, which have no field yet, are moved. A leaf's ``uses`` are the indexing that
the model did with the leaf, when the example's call was watched: for ``x[leaf]``,
``use.axis_length`` is ``len(x)``.
"""

from collections.abc import Sequence

from gnncheck.inference.example.index_targets import is_used_as_category
from gnncheck.inference.example.leaf import Leaf, unassigned
from gnncheck.inference.example.node_counts import count_nodes
from gnncheck.inference.example.pair_lists import PairList
from gnncheck.inference.example.stacks import StackShape


def move_node_axes_first(leaves: Sequence[Leaf], n: int) -> None:
    """In an example of ``n`` nodes with no stack, have ``[steps, N, F]`` seen with ``N`` first."""
    _move_axes_of_size(unassigned(leaves), n, to_axis=0)


def move_node_axes_second(leaves: Sequence[Leaf]) -> None:
    """In a stack, have ``[B, steps, N, F]`` seen as ``[B, N, steps, F]``.

    ``N`` is taken from an adjacency of ``[B, N, N]``, or a table of neighbours of ``[B, N, k]``.
    If there is neither, nothing is moved.
    """
    leaves = unassigned(leaves)
    stacks = [leaf for leaf in leaves if leaf.is_like_adjacency(rank=3)]
    stacks += filter(_is_stack_of_neighbour_tables, leaves)
    if stacks:
        _move_axes_of_size(leaves, stacks[0].shape[1], to_axis=1)


def move_node_axes_by_edges(leaves: Sequence[Leaf], edges: PairList) -> None:
    """Beside an edge list, have ``[steps, N, F]`` seen as ``[N, steps, F]``."""
    others = [leaf for leaf in unassigned(leaves) if leaf not in edges.leaves]
    _move_axes_of_size(others, _count_by_edges(others, edges), to_axis=0, num_edges=edges.length)


def _move_axes_of_size(
    leaves: Sequence[Leaf], n: int, to_axis: int, num_edges: int | None = None
) -> None:
    """In each leaf whose axis of length ``n`` comes after ``to_axis``, move that axis there.

    Two sorts of leaf stay as they are: matrices, and leaves whose width equals ``n`` by chance.
    """
    some_have_nodes_first = any(leaf.shape[:1] == (n,) and leaf.shape != (n, n) for leaf in leaves)
    for leaf in _movable(leaves):
        later = leaf.shape[to_axis + 1 :]
        if n not in later or leaf.shape[to_axis] == n:
            continue
        if later == (n, n):  # [channels, N, N]. The rule for matrices finds their axes itself.
            continue
        # If another array is [N, F], then [K, N] or [E, N, F] more likely has a width that only
        # happens to equal N.
        may_be_a_width = len(leaf.shape) == 2 or leaf.shape[to_axis] == num_edges
        if some_have_nodes_first and may_be_a_width:
            continue
        leaf.move_axis(to_axis + 1 + later.index(n), to_axis)


def _count_by_edges(leaves: Sequence[Leaf], edges: PairList) -> int:
    """The number of nodes beside an edge list, which may be a middle axis: ``[steps, N, F]``."""
    if edges.num_nodes_seen is not None:  # The model took x[edge_index[0]], and this is len(x).
        return edges.num_nodes_seen
    least = edges.fewest_nodes  # One more than the highest node that an edge names.
    is_on_a_middle_axis = any(least in leaf.shape[1:-1] for leaf in leaves)
    is_on_a_first_axis = any(leaf.shape[:1] == (least,) for leaf in leaves)
    if is_on_a_middle_axis and not is_on_a_first_axis:
        return least
    return count_nodes(leaves, least, edges.length)


def _is_stack_of_neighbour_tables(leaf: Leaf) -> bool:
    """Whether it is ``[B, N, k]``, and the model indexed ``N`` or ``B * N`` rows with it."""
    if len(leaf.shape) != 3 or is_used_as_category(leaf):
        return False
    graphs, nodes, _ = leaf.shape
    return any(use.axis_length in (nodes, graphs * nodes) for use in leaf.uses)


def move_last_axes(leaves: Sequence[Leaf]) -> None:
    """Have ``[F, N]`` seen as ``[N, F]``, and ``[B, F, N]`` as ``[B, N, F]``.

    This is a second guess, for an example that did not work with its nodes first. Point clouds
    often have their nodes last, but not in every array. DGCNN takes features of ``[B, F, N]``
    beside a table of neighbours of ``[B, N, k]``, which must stay as it is.
    """
    movable = [leaf for leaf in _movable(unassigned(leaves)) if len(leaf.shape) > 1]
    features = [leaf for leaf in movable if not leaf.holds_integers]
    tables = [leaf for leaf in movable if leaf.holds_integers]
    feature_lengths = {leaf.shape[-1] for leaf in features}
    indexed_lengths = {use.axis_length for leaf in movable for use in leaf.uses}
    for leaf in features:  # N is the length of the axis that the model indexed with a table.
        _move_last_axis(leaf, possible_n=indexed_lengths)
    for leaf in tables:  # N is the length of the features' last axis.
        _move_last_axis(leaf, possible_n=feature_lengths)


def _move_last_axis(leaf: Leaf, possible_n: set[int]) -> None:
    """Move the last axis to where the nodes belong, unless its shape shows them there already."""
    usual_axis = 1 if len(leaf.shape) > 2 else 0
    has_nodes_in_place = leaf.shape[usual_axis] in possible_n and leaf.shape[-1] not in possible_n
    if not has_nodes_in_place:
        leaf.move_axis(len(leaf.shape) - 1, usual_axis)


def move_known_node_axes(leaves: Sequence[Leaf], n: int, has_edge_list: bool) -> StackShape | None:
    """Move the node axes, of length ``n``, where an experiment has shown which axes they are.

    The experiment repeats the example's call with its nodes renumbered, and leaves its result in
    ``leaf.known_node_axes``. If all arrays with nodes start with the same other axis, as
    ``[B, F, N]`` and ``[B, N, N]`` do, they are a stack. The node axes then go second, and the
    stack's shape is returned. Otherwise they go first, and None is returned.
    """
    with_nodes = [leaf for leaf in unassigned(leaves) if leaf.known_node_axes]
    first_axes = {leaf.shape[0] for leaf in with_nodes}
    has_nodes_first = any(0 in (leaf.known_node_axes or ()) for leaf in with_nodes)
    some_have_three_axes = any(len(leaf.shape) > 2 for leaf in with_nodes)
    may_start_with_graphs = len(first_axes) == 1 and not has_nodes_first
    is_stacked = may_start_with_graphs and some_have_three_axes and not has_edge_list
    wanted_axis = 1 if is_stacked else 0
    for leaf in _movable(with_nodes):
        node_axis, *further_node_axes = leaf.known_node_axes or ()
        is_matrix = bool(further_node_axes)  # Its two node axes are dealt with by another rule.
        if not is_matrix and node_axis != wanted_axis:
            leaf.move_axis(node_axis, wanted_axis)
    return StackShape(first_axes.pop(), n) if is_stacked else None


def _movable(leaves: Sequence[Leaf]) -> list[Leaf]:
    """The dense leaves that are not in a ``Data``, where PyG needs the rows on the first axis."""
    return [leaf for leaf in leaves if leaf.is_dense and not leaf.in_pyg_data]
