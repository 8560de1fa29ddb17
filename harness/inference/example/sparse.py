"""The stored entries of a sparse tensor, whatever its format."""

from typing import NamedTuple

import torch
from torch import Tensor

from gnncheck.encode.tensors import SPARSE_FORMATS
from gnncheck.generators.spec.layouts import Sparse
from gnncheck.inference.example.leaf import Leaf
from gnncheck.inference.example.leaves import ADVICE_TO_USE_CALL
from gnncheck.reference.errors import InputError


class StoredEntries(NamedTuple):
    """``indices`` is ``[2, K]`` for a matrix, and ``values`` is ``[K, ...]``."""

    indices: Tensor
    values: Tensor


def stored_entries(matrix: Tensor) -> StoredEntries:
    """In the order of storage: column by column for CSC, and row by row otherwise."""
    if matrix.layout == torch.sparse_csc:
        indices, values = stored_entries(matrix.detach().transpose(0, 1))
        return StoredEntries(indices.flip(0), values)
    entries = matrix.detach().to_sparse_coo().coalesce()
    return StoredEntries(entries.indices(), entries.values())


def sparse_layout(leaf: Leaf) -> Sparse:
    for name, layout in SPARSE_FORMATS.items():
        if layout == leaf.original_tensor.layout and leaf.is_sparse_matrix:
            return Sparse(name)
    raise InputError(f"cannot understand the sparse tensor {leaf.path}. {ADVICE_TO_USE_CALL}")


def with_entries(like: Tensor, indices: Tensor, values: Tensor) -> Tensor:
    """A sparse tensor of the same format, with as many rows and columns."""
    shape = (*like.shape[: len(indices)], *values.shape[1:])
    entries = torch.sparse_coo_tensor(indices, values, shape, check_invariants=False).coalesce()
    return entries.to_sparse(layout=like.layout)
