"""Tells whether a model is built for one number of nodes, or only has some width of that size.

*Given* arrays are the call's arguments, and *held* ones are the model's own.
"""

import torch
from torch import Tensor

from gnncheck.inference.fixed.example import HeldExample
from gnncheck.inference.fixed.nodes import Nodes, is_index

#: A sparse array is made dense to add a node to it, unless it has more entries than this.
_MOST_TO_DENSIFY = 10**7


def has_one_size(example: HeldExample, nodes: Nodes) -> bool:
    """Whether it holds an edge list, or else holds rows for these nodes and runs on no more."""
    if nodes.has_held_list:  # It would run with a node more, and leave that one without edges.
        return True
    return _holds_rows(example, nodes) and not _takes_a_node_more(example, nodes)


def _holds_rows(example: HeldExample, nodes: Nodes) -> bool:
    """Whether the shapes of the model's own arrays allow a row for each node."""
    held = example.held.values()
    if len(nodes.sizes) > 1 or any(nodes.count in array.shape for array in held):
        return True
    # With no features, the nodes' rows may be several tables that the model joins.
    has_features = any(nodes.count in array.shape for array in example.features.values())
    table_rows = sum(len(array) for array in held if array.dim() == 2)
    return not has_features and table_rows >= nodes.count


def _takes_a_node_more(example: HeldExample, nodes: Nodes) -> bool:
    """Whether it runs once each argument with a row for each node has one row more."""
    count = nodes.count * nodes.copies
    by_node = _arguments_by_node(example, nodes, count)
    arrays = by_node.values()
    has_features = any(array.is_floating_point() or len(array) == count for array in arrays)
    if not has_features or any(map(_is_too_large, arrays)):
        return False

    def runs(grow_matrices: bool) -> bool:
        grown = {path: _grown(array, count, grow_matrices) for path, array in by_node.items()}
        return example.outputs(grown) is not None

    # [N, N] with zeros is an adjacency matrix, or else features that happen to be N wide.
    has_square = any(array.shape.count(count) > 1 for array in arrays)
    return runs(grow_matrices=True) or (has_square and runs(grow_matrices=False))


def _arguments_by_node(example: HeldExample, nodes: Nodes, count: int) -> dict[str, Tensor]:
    """Those with an axis of ``count`` rows, which would gain a row with a further node."""
    edge_list = {line.path for line in nodes.ends}
    by_node = {}
    for path, array in example.given.items():
        # Ids that choose the rows of a learnt graph could be repeated, and would add no node.
        are_node_ids = nodes.graph == "learnt" and is_index(array)
        if count in array.shape and path not in edge_list and not are_node_ids:
            by_node[path] = array
    return by_node


def _is_too_large(array: Tensor) -> bool:
    return array.layout != torch.strided and array.numel() > _MOST_TO_DENSIFY


def _grown(array: Tensor, count: int, grow_matrices: bool) -> Tensor:
    """The array with its last row repeated along its first axis of length ``count``.

    With ``grow_matrices``, an array that is sparse or has zeros grows along all such axes.
    """
    axes = [axis for axis, length in enumerate(array.shape) if length == count]
    is_matrix = array.layout != torch.strided or bool((array == 0).any())
    if not (grow_matrices and is_matrix):
        axes = axes[:1]
    dense = array.to_dense()
    for axis in axes:
        dense = torch.cat([dense, dense.narrow(axis, count - 1, 1)], axis)
    return dense if array.layout == torch.strided else dense.to_sparse(layout=array.layout)
