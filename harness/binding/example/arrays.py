"""Reads the kinds of array that an example may hold as tensors, and gives them back in kind."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch_geometric import EdgeIndex, Index

from gnncheck.containers import SCIPY_ARRAYS
from gnncheck.reference.graphs.convert import to_array

Restore = Callable[[Any], Any]


def is_array(value: Any) -> bool:
    """A tensor, a NumPy or SciPy array, or a Python list of integers or of pairs of them."""
    if isinstance(value, list | tuple):
        pairs = all(isinstance(item, list | tuple) and len(item) == 2 for item in value)
        items = [end for pair in value for end in pair] if pairs else value
        return len(value) > 2 and all(type(item) is int for item in items)
    return isinstance(value, (torch.Tensor, np.ndarray, *SCIPY_ARRAYS))


def as_tensor(value: Any) -> tuple[Any, Restore]:
    if isinstance(value, np.ndarray):
        return torch.tensor(value.copy()), to_array
    if isinstance(value, SCIPY_ARRAYS):
        entries = value.tocoo()
        places, values = torch.tensor(np.array(entries.coords)), torch.tensor(entries.data)
        tensor = torch.sparse_coo_tensor(places, values, entries.shape)
        return tensor, lambda built: type(value)(to_array(built.to_dense()))
    if isinstance(value, list | tuple):
        return torch.tensor(value), lambda built: list(map(type(value[0]), built.tolist()))
    # These promise an order and a size that other graphs would not keep.
    return value.as_tensor() if isinstance(value, EdgeIndex | Index) else value, lambda built: built
