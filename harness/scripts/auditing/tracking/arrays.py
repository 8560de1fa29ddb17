"""Small helpers for reading the tensors of a script as NumPy arrays, and for hashing them."""

import zlib
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnncheck.reference.graphs.graph import Array

#: A large table is hashed in chunks of about this many entries, to keep the memory small.
_ENTRIES_IN_A_CHUNK = 1 << 18


def is_dense(tensor: Tensor) -> bool:
    """Whether it is an ordinary tensor, and not a sparse or a nested one."""
    return tensor.layout == torch.strided and not tensor.is_nested


def as_array(values: Any) -> Array:
    """The values in NumPy. Tensors of floats become float32, since NumPy has no bfloat16."""
    if isinstance(values, Tensor):
        plain = values.detach().cpu()
        array: Array = (plain.float() if plain.is_floating_point() else plain).numpy()
        return array
    return np.asarray(values)


def rows_picked_by(index: Any, size: int) -> Array:
    """The rows, out of ``size``, that a slice, a mask or a list of numbers picks."""
    if isinstance(index, slice):
        return np.arange(*index.indices(size))
    array = as_array(index)
    if array.dtype in (np.bool_, np.uint8):
        return np.flatnonzero(array)
    array = array.astype(np.int64, copy=False).ravel()
    has_negative_rows = array.size and array.min() < 0
    return array % size if has_negative_rows else array


def checksum(*arrays: Array) -> tuple[int, ...]:
    """A key for the contents of some arrays: the size and the CRC of each."""
    key: list[int] = []
    for array in arrays:
        key += [array.size, zlib.crc32(np.ascontiguousarray(array).data)]
    return tuple(key)


def scrambled(integers: Array) -> Array:
    """A hash of each int64, by the steps of SplitMix64. Sums of such hashes do not collide."""
    bits = integers.view(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    hashes: Array = (bits ^ (bits >> np.uint64(31))).view(np.int64)
    return hashes


def hash_rows(table: Tensor) -> Array:
    """An int64 for each row of a dense tensor or a sparse matrix. Equal rows get equal ones.

    It is a weighted sum of the entries' bits. Integers add up exactly in any order, so a row's hash
    does not depend on its batch or its device, and zeros that pad its end do not change it.
    """
    table = table.detach()
    width = table.numel() // len(table)
    weights = torch.from_numpy(_column_weights(width)).to(table.device)
    if is_dense(table):
        chunks = table.reshape(len(table), width).split(max(1, _ENTRIES_IN_A_CHUNK // width))
        sums = torch.cat([(_bits(chunk) * weights).sum(1) for chunk in chunks])
    else:
        entries = table.to_sparse_coo().coalesce()
        rows, columns = entries.indices()
        terms = _bits(entries.values()) * weights[columns]
        sums = weights.new_zeros(len(table)).index_add_(0, rows, terms)
    return scrambled(as_array(sums))


@lru_cache(maxsize=8)
def _column_weights(width: int) -> Array:
    return scrambled(np.arange(width, dtype=np.int64))


def _bits(values: Tensor) -> Tensor:
    """The bits of each value as a float32, so that a change of dtype does not change a hash."""
    return values.float().contiguous().view(torch.int32).long()
