"""Finds the lists of node pairs that are one array of an example: ``[2, E]`` or ``[E, 2]``.

Other integers have such shapes too. ``[2, N]`` may hold a category for each node of two padded
graphs, and ``[N, 2]`` may hold two neighbours or two categories for each node.

A name is evidence of two strengths. A list ``is_named`` if its name or its key says outright that
it holds edges or queries, as ``edge_index`` does. That settles the matter. A name that only has the
word "index" in it, as ``angle_index`` does, is a weaker hint.

The example's call was watched, and ``index_targets`` knows what the model indexed with each array.
If it took ``x[edge_index[0]]``, the list has ``len(x)`` in its ``indexed_sizes``. An end with which
nothing was indexed has None there.
"""

from collections.abc import Sequence

import numpy as np

from gnncheck.inference import names
from gnncheck.inference.example.index_targets import (
    IndexTargets,
    axis_taken_apart,
    is_used_as_category,
)
from gnncheck.inference.example.leaf import Leaf
from gnncheck.inference.example.pair_lists import PairList


def pairs_in_one_array(
    indices: Sequence[Leaf], leaves: Sequence[Leaf], index_targets: IndexTargets
) -> list[PairList]:
    """The lists among the ``indices``, which are the integer ``leaves`` that have no field yet."""
    found = []
    for leaf in indices:
        if len(leaf.shape) != 2 or 2 not in leaf.shape:
            continue
        axis_of_ends = leaf.shape.index(2)
        if leaf.shape == (2, 2) and axis_taken_apart(leaf) == 1:  # The model took leaf[:, 0].
            axis_of_ends = 1
        pairs = np.moveaxis(leaf.array, axis_of_ends, 0)  # [2, E]
        indexed_sizes = index_targets.sizes_by_slice(leaf, axis_of_ends)
        candidate = PairList((leaf,), pairs, indexed_sizes, transposed=axis_of_ends == 1)
        holds_pairs = _has_a_pair_in_each_row if axis_of_ends == 1 else _has_a_pair_in_each_column
        if candidate.is_named or holds_pairs(candidate, leaves):
            found.append(candidate)
    return found


def _has_a_pair_in_each_column(candidate: PairList, leaves: Sequence[Leaf]) -> bool:
    """Whether an array of ``[2, K]`` holds K pairs of nodes. Its shape alone is usually enough."""
    [leaf] = candidate.leaves
    if names.says(leaf.name, names.INDEX_WORDS):
        return True

    # Beside features of [2, N, F], the 2 may count padded graphs. The array must then not be
    # [2, N], and must behave like edges: the model scatters along it, or each pair comes both ways.
    if stacks := list(filter(_is_stack_of_two, leaves)):
        has_a_value_for_each_node = any(candidate.length in each.shape[1:] for each in stacks)
        is_like_edges = candidate.carries_messages or candidate.is_undirected
        if has_a_value_for_each_node or not is_like_edges:
            return False

    was_seen_to_index = any(candidate.indexed_sizes)
    if was_seen_to_index:
        return True
    # In a PyG Data, edges would have been named as edges. Any other [2, K] there more likely has a
    # row for each of two graphs in a Batch, so it is not taken for pairs.
    return not leaf.in_pyg_data and not is_used_as_category(leaf)


def _is_stack_of_two(leaf: Leaf) -> bool:
    """Whether it is like two padded graphs: ``[2, N, F]``, or a mask of ``[2, N]``."""
    is_stacked = len(leaf.shape) > 2 or (len(leaf.shape) == 2 and leaf.suggested_role == "mask")
    return is_stacked and leaf.shape[0] == 2


def _has_a_pair_in_each_row(candidate: PairList, leaves: Sequence[Leaf]) -> bool:
    """Whether an array of ``[K, 2]`` holds K pairs of nodes. Its shape alone is not enough."""
    [leaf] = candidate.leaves
    if any(candidate.indexed_sizes):
        # In x[neighbours], with neighbours of [N, 2], the array is as long as what it indexes.
        is_table_of_neighbours = candidate.length in candidate.indexed_sizes
        return not is_table_of_neighbours
    # Beside floats of [K, F], integers of [K, 2] that index nothing are just more features.
    if any(other.shape[:1] == (candidate.length,) and not other.holds_integers for other in leaves):
        return False
    return names.says(leaf.name, names.INDEX_WORDS) or candidate.is_undirected
