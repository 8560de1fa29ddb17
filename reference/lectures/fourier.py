"""The graph Fourier transform."""

import torch
from torch import Tensor

from gnncheck.reference.errors import InputError
from gnncheck.reference.ops.inputs import check_shape


def fourier_basis(shift: Tensor) -> tuple[Tensor, Tensor]:
    """The rising eigenvalues Λ ``[n]`` and the eigenvectors V ``[n, n]`` of S = V Λ Vᵀ.

    S must be symmetric. V is dense whatever S is, and is fixed only up to the signs of its columns
    and rotations within an eigenspace.
    """
    _check_square("the shift operator", shift)
    dense = shift.to_dense()
    if not dense.is_meta and not torch.allclose(dense, dense.T):
        raise InputError("the Fourier basis needs a symmetric shift operator: an undirected graph")
    dtype = torch.result_type(dense, 1.0)
    # eigh takes neither integers nor half precision.
    values, vectors = torch.linalg.eigh(dense.to(torch.promote_types(dtype, torch.float32)))
    return values.to(dtype), vectors.to(dtype)


def fourier_transform(basis: Tensor, x: Tensor) -> Tensor:
    """x̂ = Vᵀx, for V of shape ``[n, n]`` and x of shape ``[n]`` or ``[n, d]``."""
    _check_signal(basis, x)
    return basis.T @ x


def inverse_fourier_transform(basis: Tensor, x: Tensor) -> Tensor:
    """x = V x̂."""
    _check_signal(basis, x)
    return basis @ x


def _check_signal(basis: Tensor, x: Tensor) -> None:
    _check_square("the basis", basis)
    channels = ["channels"] if getattr(x, "ndim", 1) > 1 else []
    check_shape("x", x, len(basis), *channels)


def _check_square(name: str, matrix: Tensor) -> None:
    check_shape(name, matrix, "n", "n")
    check_shape(name, matrix, len(matrix), len(matrix))
