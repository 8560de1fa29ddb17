"""Tells by their values whether the arguments of a call hold a graph.

``gnncheck watch`` sees every call of a module in a user's script. This picks out the calls that
may be of a graph model, from those of a loss or a plain MLP.
"""

from itertools import combinations, pairwise
from typing import Any

import torch

from gnncheck.containers import leaves
from gnncheck.frameworks.registry import is_library_graph
from gnncheck.unimported import BaseData


def holds_graph(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether there is a graph object, an adjacency matrix, a batch vector, or likely edges."""
    given = (*args, *kwargs.values())
    if any(isinstance(value, BaseData) or is_library_graph(value) for value in given):
        return True
    found = _distinct_tensors((args, kwargs))
    if any(tensor.layout != torch.strided for tensor in found):  # A sparse adjacency.
        return True
    if len(found) < 2:  # With no other tensor to point into, only an edge index counts.
        return any(_may_hold_node_numbers(tensor, rows=0) for tensor in found)
    if any(_is_batch_vector(tensor, found) for tensor in found):
        return True

    # Nodes lie along a tensor's first axis, or along the second if the first is the batch.
    most_rows = max(max(tensor.shape[:2]) for tensor in found)
    indices = [tensor for tensor in found if _may_hold_node_numbers(tensor, most_rows)]
    # A single vector of integers could be labels. Edges need a table, or a vector for each end.
    has_table = any(tensor.dim() > 1 for tensor in indices)
    has_both_ends = any(a.shape == b.shape for a, b in combinations(indices, 2))
    if has_table or has_both_ends:
        return True
    return any(_is_adjacency(tensor, found) for tensor in found)


def _distinct_tensors(arguments: Any) -> list[torch.Tensor]:
    """Without scalars. A tensor that is passed twice, as to attention, counts once."""
    found = {}
    for _, leaf in leaves(arguments, ""):
        if isinstance(leaf, torch.Tensor) and leaf.dim() > 0:
            found[id(leaf)] = leaf
    return list(found.values())


def _may_hold_node_numbers(tensor: torch.Tensor, rows: int) -> bool:
    """Whether it holds integers below ``rows``, or has the shape of an edge index."""
    if tensor.dtype not in (torch.int32, torch.int64) or tensor.numel() == 0:
        return False
    largest = int(tensor.max())
    if largest <= 1:  # Zeros and ones are a mask.
        return False
    is_edge_index = tensor.dim() == 2 and len(tensor) == 2  # Nodes may have no rows of their own.
    return is_edge_index or largest < rows


def _is_batch_vector(tensor: torch.Tensor, found: list[torch.Tensor]) -> bool:
    """Runs of 0, 1, ... beside a table of floats, as come with a cloud of points."""
    if tensor.dtype != torch.int64 or tensor.dim() != 1:
        return False
    runs = tensor.unique_consecutive().tolist()
    has_repeats = len(runs) < len(tensor)
    counts_up_from_zero = runs == list(range(len(runs)))
    if not (has_repeats and counts_up_from_zero):
        return False
    tables = [other for other in found if other.is_floating_point() and other.dim() == 2]
    return any(len(table) == len(tensor) for table in tables)


def _is_adjacency(tensor: torch.Tensor, found: list[torch.Tensor]) -> bool:
    """Whether it is like ``[n, n]`` or ``[batch, n, n]``, and another argument has an axis of n."""
    square_sizes = {size for size, following in pairwise(tensor.shape) if size == following > 1}
    others = [other for other in found if other is not tensor]
    return any(size in square_sizes for other in others for size in other.shape)
