"""Tells by their values whether the arguments of a call hold a graph."""

from itertools import combinations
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
    if any(tensor.layout != torch.strided for tensor in found):
        return True
    if len(found) < 2:
        return any(_points_below(tensor, 0) for tensor in found)
    if any(_is_batch_vector(tensor, found) for tensor in found):
        return True
    most_rows = max(max(tensor.shape[:2]) for tensor in found)
    indices = [tensor for tensor in found if _points_below(tensor, most_rows)]
    has_table = any(tensor.dim() > 1 for tensor in indices)
    has_both_ends = any(a.shape == b.shape for a, b in combinations(indices, 2))
    return has_table or has_both_ends or any(_is_adjacency(tensor, found) for tensor in found)


def _distinct_tensors(arguments: Any) -> list[torch.Tensor]:
    """Without scalars. A tensor that is passed twice, as to attention, counts once."""
    found = {}
    for _, leaf in leaves(arguments, ""):
        if isinstance(leaf, torch.Tensor) and leaf.dim() > 0:
            found[id(leaf)] = leaf
    return list(found.values())


def _points_below(tensor: torch.Tensor, rows: int) -> bool:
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
    if len(runs) == len(tensor) or runs != list(range(len(runs))):
        return False
    return any(t.is_floating_point() and t.dim() == 2 and len(t) == len(tensor) for t in found)


def _is_adjacency(tensor: torch.Tensor, found: list[torch.Tensor]) -> bool:
    """Two neighbouring axes of one size, which another argument has too."""
    sizes = {a for a, b in zip(tensor.shape, tensor.shape[1:], strict=False) if a == b and a > 1}
    return any(sizes & set(other.shape) for other in found if other is not tensor)
