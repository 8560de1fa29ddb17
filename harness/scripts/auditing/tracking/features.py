"""Summarises each row of a model's input, such as ``x``, to know the row if it comes again.

The tensor itself is not kept, since it may be large, and the script may overwrite it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gnncheck.instruments.memory import unwrapped
from gnncheck.reference.graphs.graph import Array
from gnncheck.scripts.auditing.tracking.arrays import as_array, hash_rows, is_dense, scrambled
from gnncheck.scripts.auditing.tracking.origins import Origin

#: This many columns are kept as they are, which is enough to tell rows of real numbers apart.
_KEPT_COLUMNS = 8


@dataclass(eq=False)
class Features:
    """A tensor of data that a model began from.

    Attributes:
        row_hashes: a hash of each row's values.
        zero_hashes: a hash of where each row has zeros.
        columns: a few evenly spaced columns, of shape ``[rows, _KEPT_COLUMNS]``, padded with zeros.
        origin: says which of the script's arrays the tensor was taken from.
    """

    row_hashes: Array
    zero_hashes: Array
    columns: Array
    origin: Origin | None

    @property
    def length(self) -> int:
        return len(self.row_hashes)

    @property
    def graph_sizes(self) -> Sequence[int]:
        """If the tensor was joined from those of several graphs, how many rows each one had."""
        return () if self.origin is None else self.origin.graph_sizes


def can_be_summarised(tensor: Tensor) -> bool:
    """Whether the tensor has rows of real numbers to read. A tensor inside ``vmap`` has none."""
    if tensor.is_nested or tensor.is_meta or tensor.is_complex() or tensor.is_quantized:
        return False
    if unwrapped(tensor) is not tensor or not tensor.dim() or not tensor.numel():
        return False
    return is_dense(tensor) or tensor.dim() == tensor.sparse_dim() == 2


def summarised(tensor: Tensor, origin: Origin | None) -> Features:
    columns = np.zeros((len(tensor), _KEPT_COLUMNS), np.float32)
    if is_dense(tensor):
        table = tensor.detach().reshape(len(tensor), -1).float()
        is_not_zero = ~_zeros(table)
        stride = max(1, table.shape[1] // _KEPT_COLUMNS)
        kept = as_array(table[:, ::stride][:, :_KEPT_COLUMNS])
        columns[:, : kept.shape[1]] = np.where(np.isfinite(kept), kept, 0)
    else:
        is_not_zero = tensor.detach().to_sparse_coo().coalesce().bool()
    return Features(hash_rows(tensor), hash_rows(is_not_zero), columns, origin)


def _zeros(table: Tensor) -> Tensor:
    """Where a table has zeros, or had them before its columns were standardised.

    Standardising shifts the zeros of counts and of one-hot codes, but they stay the lowest value
    of their column. A lowest value that comes only once is just the least of some real numbers.
    """
    lowest = table.amin(0)
    is_zero = table == 0
    if not lowest.any():  # A fast path for counts that were not shifted.
        return is_zero
    is_lowest = table == lowest
    is_lowest_repeated = is_lowest.sum(0, dtype=torch.int32) > 1
    return is_zero | (is_lowest & is_lowest_repeated)


def row_numbers_as_features(length: int) -> Features:
    """Features in which the rows differ only by their numbers."""
    hashes = scrambled(np.arange(length, dtype=np.int64))
    return Features(hashes, hashes, np.zeros((length, _KEPT_COLUMNS), np.float32), origin=None)
