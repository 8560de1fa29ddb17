"""Tells from an array alone whether it is an index, dense features or an adjacency matrix."""

import torch
from torch import Tensor

#: The fewest nodes that a graph is taken to have. A smaller square is likelier a rotation.
FEWEST_NODES = 4


def is_index(array: Tensor) -> bool:
    return array.layout == torch.strided and array.dtype in (torch.int32, torch.int64)


def is_dense_floats(array: Tensor) -> bool:
    return array.layout == torch.strided and array.is_floating_point()


def is_sparse_matrix(array: Tensor) -> bool:
    return array.layout != torch.strided and array.dim() >= 2 and min(array.shape[-2:]) > 1


def is_dense_adjacency(array: Tensor) -> bool:
    """Whether the array is floats of ``[..., N, N]`` whose values look like a graph's."""
    is_square = array.dim() >= 2 and array.shape[-1] == array.shape[-2] >= FEWEST_NODES
    if not (is_square and is_dense_floats(array)):
        return False
    is_triangular = not (array.triu(1).any() and array.tril(-1).any())
    if is_triangular:  # It is likelier a causal mask.
        return False
    # A random projection has no zeros, has both signs, and is not symmetric.
    has_zeros = bool((array == 0).any())
    return has_zeros or bool((array >= 0).all()) or torch.allclose(array, array.mT, atol=1e-6)
