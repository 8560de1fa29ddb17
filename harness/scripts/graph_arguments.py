"""Tells by their values whether the arguments of a call hold a graph.

``gnncheck watch`` sees every call of a module in a user's script. This file separates the calls
that may go to a graph model from the calls of, say, a loss or a plain MLP.
"""

from itertools import combinations, pairwise
from typing import Any

import torch

from gnncheck.containers import leaves
from gnncheck.frameworks.registry import is_library_graph
from gnncheck.unimported import BaseData

_INTEGER_DTYPES = (
    *(torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.uint8, torch.uint16, torch.uint32, torch.uint64),
)


def has_graph_argument(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether there is a graph object, an adjacency matrix, a batch vector, or likely edges."""
    given = (*args, *kwargs.values())
    if any(isinstance(value, BaseData) or is_library_graph(value) for value in given):
        return True
    tensors = _distinct_tensors((args, kwargs))
    if any(tensor.layout != torch.strided for tensor in tensors):  # A sparse adjacency.
        return True
    if len(tensors) < 2:  # With no other tensor to point into, only an edge index counts.
        return any(_may_hold_node_numbers(tensor, rows=0) for tensor in tensors)
    if any(_is_batch_vector(tensor, tensors) for tensor in tensors):
        return True

    # Nodes lie along a tensor's first axis, or along the second if the first is the batch.
    most_rows = max(max(tensor.shape[:2]) for tensor in tensors)
    indices = [tensor for tensor in tensors if _may_hold_node_numbers(tensor, most_rows)]
    # A single vector of integers could be labels. Edges need a table, or a vector for each end.
    has_table = any(tensor.dim() > 1 for tensor in indices)
    has_both_ends = any(a.shape == b.shape for a, b in combinations(indices, 2))
    if has_table or has_both_ends:
        return True
    return any(_is_adjacency(tensor, tensors) for tensor in tensors)


def _distinct_tensors(arguments: Any) -> list[torch.Tensor]:
    """The tensors in the arguments, except scalars. One that is passed twice counts once."""
    tensors = {}
    for _, leaf in leaves(arguments, path=""):
        if isinstance(leaf, torch.Tensor) and leaf.dim() > 0:
            tensors[id(leaf)] = leaf
    return list(tensors.values())


def _may_hold_node_numbers(tensor: torch.Tensor, rows: int) -> bool:
    """Whether the tensor holds integers below ``rows``, or integers shaped as an edge index."""
    if tensor.dtype not in _INTEGER_DTYPES or tensor.numel() == 0:
        return False
    largest = int(tensor.long().max())  # Torch has no max() for the wider unsigned dtypes.
    if largest <= 1:  # Zeros and ones are a mask.
        return False
    # An edge index needs no bound, since a model with embeddings is given no node features.
    is_edge_index = tensor.dim() == 2 and len(tensor) == 2
    return is_edge_index or largest < rows


def _is_batch_vector(tensor: torch.Tensor, tensors: list[torch.Tensor]) -> bool:
    """Whether the tensor is like ``[0, 0, 1, 1, 1]``, and is as long as some matrix of floats.

    A batch of point clouds has no edges, so this is the only sign that it is a graph.
    """
    if tensor.dtype not in _INTEGER_DTYPES or tensor.dim() != 1:
        return False
    runs = tensor.long().unique_consecutive().tolist()
    has_repeats = len(runs) < len(tensor)
    counts_up_from_zero = runs == list(range(len(runs)))
    if not (has_repeats and counts_up_from_zero):
        return False
    tables = [other for other in tensors if other.is_floating_point() and other.dim() == 2]
    return any(len(table) == len(tensor) for table in tables)


def _is_adjacency(tensor: torch.Tensor, tensors: list[torch.Tensor]) -> bool:
    """Whether it is like ``[n, n]`` or ``[batch, n, n]``, and another argument has an axis of n."""
    square_sizes = {size for size, following in pairwise(tensor.shape) if size == following > 1}
    others = [other for other in tensors if other is not tensor]
    return any(size in square_sizes for other in others for size in other.shape)
