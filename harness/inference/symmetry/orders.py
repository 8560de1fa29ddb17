"""Chooses the new orders in which the nodes of an example are tried.

An example may be a batch of several graphs, and a correct model may rely on each graph's nodes
lying together, or on padding coming last. So nodes only change places within their own graph. The
arrays have not been understood yet, so the graphs' boundaries are guessed from their values.
"""

from collections.abc import Collection

import numpy as np
import torch
from torch import Tensor


def trial_orders(arrays: Collection[Tensor], num_nodes: int) -> list[Tensor]:
    """Up to two permutations of ``[num_nodes]``: a shift by one, and a seeded shuffle.

    A permutation that would move no node is left out.
    """
    unchanged = np.arange(num_nodes)
    graphs = np.split(unchanged, _boundaries(arrays, num_nodes))
    rng = np.random.default_rng(num_nodes)
    shifted = np.concatenate([np.roll(nodes, 1) for nodes in graphs])
    shuffled = np.concatenate([rng.permutation(nodes) for nodes in graphs])
    return [torch.from_numpy(order) for order in (shifted, shuffled) if (order != unchanged).any()]


def _boundaries(arrays: Collection[Tensor], num_nodes: int) -> list[int]:
    """The nodes at which, by any of the arrays, a new graph or the padding may start."""
    boundaries = set()
    for array in arrays:
        if array.layout == torch.strided:
            boundaries.update(_boundaries_shown_by(array, num_nodes))
    return sorted(boundaries)


def _boundaries_shown_by(array: Tensor, num_nodes: int) -> list[int]:
    """The boundaries in a padding mask, pointers or a batch vector. Other arrays have none."""
    is_mask = array.dtype == torch.bool and array.shape[1:] == (num_nodes,)  # [graphs, num_nodes]
    if is_mask:
        changes = _where_values_change(array)
        is_padding = len(changes) <= len(array)  # Each graph's nodes end once at most.
        return changes if is_padding else []

    is_integer_vector = array.dim() == 1 and len(array) > 1 and not array.is_floating_point()
    if not is_integer_vector:
        return []
    is_sorted = not (array[1:] < array[:-1]).any()
    if not is_sorted:
        return []
    is_pointers = int(array[0]) == 0 and int(array[-1]) == num_nodes  # [0, 2, 5]
    if is_pointers:
        return list(array.tolist())
    is_batch_vector = len(array) == num_nodes and len(array.unique()) < num_nodes  # [0, 0, 1, 1, 1]
    return _where_values_change(array) if is_batch_vector else []


def _where_values_change(array: Tensor) -> list[int]:
    """The position along the last axis of each entry that differs from the entry before it."""
    differs = array[..., 1:] != array[..., :-1]
    return list((differs.nonzero()[:, -1] + 1).tolist())
