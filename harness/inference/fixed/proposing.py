"""Proposes how many nodes a model may be made for, by looking for a graph among its arrays.

*Given* arrays are the arguments of the example call, and *held* arrays are stored in the model. A
*table* is a held array of floats, such as an embedding of ``[N, D]`` with a row for each node.

``example.uses`` tells what one recorded call did with each array. Recording is slow, so shapes and
values are always consulted first.
"""

from collections.abc import Callable, Mapping

from torch import Tensor

from gnncheck.inference.fixed.array_types import (
    FEWEST_NODES,
    is_dense_adjacency,
    is_dense_floats,
    is_index,
    is_sparse_matrix,
)
from gnncheck.inference.fixed.counting import nodes_of_edge_list
from gnncheck.inference.fixed.edge_lists import possible_edge_lists
from gnncheck.inference.fixed.example import HeldExample
from gnncheck.inference.fixed.nodes import ProposedNodes


def propose_nodes(example: HeldExample) -> ProposedNodes | None:
    """The nodes by the plainest sign of a graph, or None if there is no sign."""
    untrained = {path: each for path, each in example.arrays.items() if path not in example.weights}
    return (
        _by_square_matrix(untrained, example, is_adjacency=_is_sparse_square)
        or _by_edge_list(untrained, example)
        or _by_square_matrix(untrained, example, is_adjacency=is_dense_adjacency)
        or _by_sparse_rectangle(untrained, example)
        or _by_neighbour_lists(example)
        or _by_table_length(example)
    )


def _is_sparse_square(array: Tensor) -> bool:
    return is_sparse_matrix(array) and array.shape[-1] == array.shape[-2]


def _by_square_matrix(
    arrays: Mapping[str, Tensor], example: HeldExample, is_adjacency: Callable[[Tensor], bool]
) -> ProposedNodes | None:
    given = example.given
    for path, array in arrays.items():
        count = array.shape[-1]
        if is_adjacency(array) and (path in given or _fits_the_features(count, example)):
            return ProposedNodes((count,))
    return None


def _by_edge_list(arrays: Mapping[str, Tensor], example: HeldExample) -> ProposedNodes | None:
    for edge_list in possible_edge_lists(arrays):
        nodes = nodes_of_edge_list(edge_list, example)
        is_given = edge_list[0].path in example.given
        if nodes is not None and (is_given or _fits_the_features(nodes.count, example)):
            return nodes
    return None


def _fits_the_features(count: int, example: HeldExample) -> bool:
    """Whether the given features, if there are any, have an axis for ``count`` nodes.

    If they have none, a held array that looks like a graph of that size is something else. The
    axis may be a multiple of ``count``, since the nodes may be flattened with another axis.
    """
    features = [each for each in example.given.values() if is_dense_floats(each) and each.dim() > 1]
    lengths = [length for array in features for length in array.shape]
    has_fitting_axis = any(length % count == 0 for length in lengths)
    return not features or has_fitting_axis


def _by_sparse_rectangle(
    arrays: Mapping[str, Tensor], example: HeldExample
) -> ProposedNodes | None:
    for matrix in filter(is_sparse_matrix, arrays.values()):
        # A matrix of [users, items] goes with one table for the users and one for the items.
        has_a_table_for_each_axis = set(matrix.shape) <= example.table_lengths
        if has_a_table_for_each_axis:
            return ProposedNodes(tuple(matrix.shape[-2:]))
        # A matrix of [N, R * N] holds the adjacency matrices of R relations, next to each other.
        if matrix.dim() == 2:
            shorter, longer = sorted(matrix.shape)
            if longer % shorter == 0 and shorter in example.table_lengths:
                return ProposedNodes((shorter,), copies=longer // shorter)
    return None


def _by_neighbour_lists(example: HeldExample) -> ProposedNodes | None:
    """The nodes of a model that is called with node ids, and holds neighbours as ``[N, K]``."""
    is_given_only_ids = all(is_index(each) and each.dim() == 1 for each in example.given.values())
    if not is_given_only_ids:
        return None
    for path, array in example.held.items():
        count = len(array)
        has_that_shape = is_index(array) and array.dim() == 2 and count >= FEWEST_NODES
        # Neighbours are node ids themselves, so the call must have used them to index N rows.
        if has_that_shape and count in example.uses.indexed_lengths.get(path, ()):
            return ProposedNodes((count,))
    return None


def _by_table_length(example: HeldExample) -> ProposedNodes | None:
    """The nodes of a model that has no edges, but a table as long as an axis of its features."""
    counts = lengths_shared_with_tables(example.given, example.held)
    if not counts:
        return None
    # Best is a length N for which the call computed an [N, N] from tables, as in E @ E.T.
    if with_learnt_graph := counts & example.uses.learnt_graph_sizes:
        return ProposedNodes((max(with_learnt_graph),), graph="learnt")
    return ProposedNodes((max(counts),), graph=None)


def lengths_shared_with_tables(given: Mapping[str, Tensor], held: Mapping[str, Tensor]) -> set[int]:
    """The lengths that an inner axis of some features shares with the rows of a held matrix.

    Features of ``[B, T, N, C]`` and an embedding of ``[N, D]`` give N. The first axis is left out
    as the batch's, and the last as the channels'.
    """
    features = [array for array in given.values() if is_dense_floats(array)]
    inner_lengths = {length for array in features for length in array.shape[1:-1]}
    tables = [array.squeeze() for array in held.values() if is_dense_floats(array)]
    table_lengths = {len(table) for table in tables if table.dim() == 2}
    return {length for length in inner_lengths & table_lengths if length >= FEWEST_NODES}
