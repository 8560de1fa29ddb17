"""Tells whether a model is built for one number of nodes.

An ordinary GNN that is tried on 16 nodes may have 16 hidden units, and then it seems to store a row
for each node. The difference is that an ordinary GNN also runs on 17 nodes.

*Given* arrays are the arguments of the example call, and *held* arrays are stored in the model.
"""

import torch
from torch import Tensor

from gnncheck.inference.fixed.array_types import is_index
from gnncheck.inference.fixed.example import HeldExample
from gnncheck.inference.fixed.nodes import ProposedNodes

#: To gain a node, a sparse array is made dense. That is done only up to this many dense entries.
_MOST_DENSE_ENTRIES = 10**7


def has_one_size(example: HeldExample, nodes: ProposedNodes) -> bool:
    """Whether the model holds an edge list, or a row for each node with no room for more."""
    # A trial would mislead here: the model would run with one more node, which got no edges.
    if nodes.edge_list_is_held:
        return True
    return _may_hold_a_row_for_each_node(example, nodes) and not _takes_another_node(example, nodes)


def _may_hold_a_row_for_each_node(example: HeldExample, nodes: ProposedNodes) -> bool:
    # Two sizes, as of users and of items, are only proposed if each is the length of a held array.
    if len(nodes.sizes) > 1:
        return True
    held = example.held.values()
    if any(nodes.count in array.shape for array in held):
        return True
    # A model that is given no node features may concatenate several embeddings to make them.
    has_node_features = any(nodes.count in array.shape for array in example.features.values())
    rows_of_all_matrices = sum(len(array) for array in held if array.dim() == 2)
    return not has_node_features and rows_of_all_matrices >= nodes.count


def _takes_another_node(example: HeldExample, nodes: ProposedNodes) -> bool:
    """Whether the model runs once each argument with a row for each node has one more row."""
    num_rows = nodes.count * nodes.copies  # The call may be a batch of several copies of the graph.
    node_arguments = _arguments_with_node_rows(example, nodes, num_rows)
    arrays = node_arguments.values()

    # Node data are floats, or integers such as categories that have the nodes on their first axis.
    # If no argument holds any, the caller has no way to add a node.
    if not any(array.is_floating_point() or len(array) == num_rows for array in arrays):
        return False
    # With thousands of nodes no trial is needed, since a layer is hardly that wide by chance.
    if any(map(_is_too_large_to_make_dense, arrays)):
        return False

    def runs(squares_are_adjacency: bool) -> bool:
        larger = {
            path: _with_another_node(array, num_rows, squares_are_adjacency)
            for path, array in node_arguments.items()
        }
        return example.outputs(larger) is not None

    if runs(squares_are_adjacency=True):
        return True
    # That call took each [N, N] that has zeros for an adjacency matrix. But it could also be
    # features that happen to be N wide, such as one-hot rows.
    has_a_square = any(array.shape.count(num_rows) > 1 for array in arrays)
    return has_a_square and runs(squares_are_adjacency=False)


def _arguments_with_node_rows(
    example: HeldExample, nodes: ProposedNodes, num_rows: int
) -> dict[str, Tensor]:
    """The arguments with an axis of length ``num_rows`` that a further node would make longer."""
    edge_list_paths = {each.path for each in nodes.edge_list}
    node_arguments = {}
    for path, array in example.given.items():
        # A model that learns its graph from embeddings, as E[ids] @ E[ids].T, may be given the ids
        # 0 to N - 1. It would run with one id repeated, though that adds no new node.
        holds_node_ids = nodes.graph == "learnt" and is_index(array)
        if num_rows in array.shape and path not in edge_list_paths and not holds_node_ids:
            node_arguments[path] = array
    return node_arguments


def _is_too_large_to_make_dense(array: Tensor) -> bool:
    return array.layout != torch.strided and array.numel() > _MOST_DENSE_ENTRIES


def _with_another_node(array: Tensor, num_rows: int, squares_are_adjacency: bool) -> Tensor:
    """The array with its last row repeated, along its first axis of length ``num_rows``.

    An array that is taken for an adjacency matrix grows along every axis of that length.
    """
    axes = [axis for axis, length in enumerate(array.shape) if length == num_rows]
    may_be_adjacency = array.layout != torch.strided or bool((array == 0).any())
    if not (squares_are_adjacency and may_be_adjacency):
        axes = axes[:1]
    dense = array.to_dense()
    for axis in axes:
        last_row = dense.narrow(axis, num_rows - 1, 1)
        dense = torch.cat([dense, last_row], axis)
    return dense if array.layout == torch.strided else dense.to_sparse(layout=array.layout)
