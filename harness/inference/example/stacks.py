"""Guesses whether an example is a *stack* of padded graphs, whose first axis counts the graphs.

``x`` of ``[4, 9, F]`` beside ``adj`` of ``[4, 9, 9]`` is a stack of 4 graphs of up to 9 nodes. But
three axes alone prove nothing: ``[9, 4, F]`` beside ``[9, 9]`` is one graph of 9 nodes at 4 steps
in time. Below, a *long* shape is one of three axes or more.

A leaf's ``suggested_role`` is what the user declared it to hold, or else what its name suggests.
Its ``uses`` are the indexing that the model did with it, when the example's call was watched.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from gnncheck.inference.example.leaf import Leaf
from gnncheck.reference.graphs.graph import Array


class StackShape(NamedTuple):
    """The first two axes of padded arrays, ``[B, N, ...]``."""

    num_graphs: int
    max_nodes: int


def proposed_stack(leaves: Sequence[Leaf]) -> StackShape | None:
    """The number of graphs and their padded size, or None if no axis counts graphs."""
    if any(map(_belongs_to_joined_graphs, leaves)):
        return None
    long_shapes = [leaf.shape for leaf in leaves if len(leaf.shape) > 2]  # Such as [B, N, F].
    masks = [StackShape(*leaf.shape) for leaf in leaves if _is_padding_mask(leaf)]
    for mask in masks:  # A mask of [B, N] beside [B, N, F] settles it.
        may_be_an_adjacency = mask.num_graphs == mask.max_nodes
        if not may_be_an_adjacency and any(shape[:2] == mask for shape in long_shapes):
            return mask
    if not long_shapes:
        # A stack may have only [B, N] arrays: a mask, and a category for each node. A mask that
        # is square or has a single column is more likely something else.
        is_padded = bool(masks) and masks[0].max_nodes not in (1, masks[0].num_graphs)
        return masks[0] if is_padded else None

    # Suppose that the first long shape starts with the graphs, and weigh the evidence for that.
    stack = StackShape(long_shapes[0][0], _padded_size(long_shapes))
    if _has_a_matrix_for_each_graph(leaves, stack):
        return stack
    if any(_shows_one_graph(leaf, stack, long_shapes[0]) for leaf in leaves):
        return None
    return None if _indexes_the_first_axis(leaves, stack) else stack


def _belongs_to_joined_graphs(leaf: Leaf) -> bool:
    """Whether it is a batch vector or a sparse matrix, which only graphs laid end to end have."""
    return (leaf.suggested_role == "batch" and len(leaf.shape) == 1) or not leaf.is_dense


def _is_padding_mask(leaf: Leaf) -> bool:
    """Whether it is named as a mask, or is like ``[[True, True, True], [True, True, False]]``."""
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
    """Whether there is ``[B, N, N]`` beside ``[B, N, F]``, and all arrays start with ``B``.

    If ``B`` equals ``N``, the shapes show nothing, and the answer is False.
    """
    shapes = [leaf.shape for leaf in leaves if leaf.shape]
    has_matrices = any(shape[:3] == (*stack, stack.max_nodes) for shape in shapes)
    # The matrices are one array of three or more axes, so a second such array is the features.
    has_features = sum(len(shape) > 2 for shape in shapes) > 1
    are_all_stacked = all(shape[0] == stack.num_graphs for shape in shapes)
    return has_matrices and has_features and are_all_stacked and stack.num_graphs != stack.max_nodes


def _shows_one_graph(leaf: Leaf, stack: StackShape, long_shape: tuple[int, ...]) -> bool:
    """Whether a leaf of two axes shows that the first axis of ``long_shape`` counts no graphs."""
    if leaf.suggested_role == "adjacency" and leaf.is_like_adjacency(rank=2):
        return True
    if len(leaf.shape) != 2 or not leaf.original_tensor.is_floating_point():
        return False
    rows = leaf.shape[0]
    first_axis, n = stack
    is_beside_channels_first = rows == n and rows != first_axis  # [N, F] beside [C, N, N]
    is_beside_channels_last = long_shape[:2] == (rows, rows)  # [N, F] beside [N, N, C]
    is_matrix_of_first_axis = leaf.shape == (first_axis, first_axis)  # [N, N] beside [N, steps, F]
    return is_beside_channels_first or is_beside_channels_last or is_matrix_of_first_axis


def _indexes_the_first_axis(leaves: Sequence[Leaf], stack: StackShape) -> bool:
    """Whether an index picks along the first axis, which then counts nodes and not graphs.

    A table of neighbours, ``[N, k]``, does that to ``[N, k, F]``.
    """
    first_axis, second_axis = stack
    uses = [use for leaf in leaves if len(leaf.shape) < 3 for use in leaf.uses]
    indexed_lengths = {use.axis_length for use in uses}  # len(x), for each x[leaf].
    picks_only_first_axis = first_axis in indexed_lengths and second_axis not in indexed_lengths
    return picks_only_first_axis and first_axis > 2  # An axis of 2 is too common to tell.
