"""Drops edges from a dense or sparse adjacency matrix."""

from typing import NamedTuple

import torch
from torch import Tensor

from gnncheck.inference.example.sparse import stored_entries, with_entries


class Adjacency(NamedTuple):
    """Names an array whose last two axes hold edges, and says which nodes those axes start at.

    Items are numbered after the users. So for a matrix of ``[users, items]``, ``first_column`` is
    the number of users.
    """

    path: str
    first_row: int = 0
    first_column: int = 0

    def with_only(self, edges: Tensor, array: Tensor) -> Tensor:
        """The array with no entries but its self-loops and these ``edges``, of ``[2, E]``."""
        height, width = array.shape[-2:]
        loops = torch.arange(height, device=edges.device) + self.first_row
        sources, targets = torch.cat([edges, loops.expand(2, -1)], dim=1)
        rows, columns = sources - self.first_row, targets - self.first_column
        is_inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
        # The key of an entry is its position in the flattened matrix.
        kept_keys = (rows * width + columns)[is_inside]
        if array.layout == torch.strided:
            return _dense_with_only(kept_keys, array)
        return _sparse_with_only(kept_keys, array)


def _dense_with_only(kept_keys: Tensor, array: Tensor) -> Tensor:
    height, width = array.shape[-2:]
    is_kept = torch.zeros(height * width, dtype=torch.bool, device=array.device)
    is_kept[kept_keys] = True
    return array * is_kept.view(height, width)


def _sparse_with_only(kept_keys: Tensor, array: Tensor) -> Tensor:
    indices, values = stored_entries(array.to_sparse_coo())
    stored_keys = indices[-2] * array.shape[-1] + indices[-1]
    if array.dim() > 2:  # In a stack of matrices, a key may occur once in each matrix.
        kept_entries = torch.isin(stored_keys, kept_keys).nonzero()[:, 0]
    else:  # The stored keys are sorted, so bisection finds a few edges in a large matrix quickly.
        kept_keys = kept_keys.unique()  # That sorts them too, which speeds the search.
        nearest = torch.searchsorted(stored_keys, kept_keys).clamp(max=len(stored_keys) - 1)
        kept_entries = nearest[stored_keys[nearest] == kept_keys]
    return with_entries(array, indices[:, kept_entries], values[kept_entries])
