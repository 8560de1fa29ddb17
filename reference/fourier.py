"""The graph Fourier transform."""

import torch
from torch import Tensor

from gnncheck.reference.errors import InputError
from gnncheck.reference.inputs import check_shape


def fourier_basis(shift: Tensor) -> tuple[Tensor, Tensor]:
    """The rising eigenvalues Λ ``[n]`` and the eigenvectors V ``[n, n]`` of S = V Λ Vᵀ.

    S must be symmetric. V is dense whatever S is, and is fixed only up to the signs of its columns
    and rotations within an eigenspace.
    """
    check_shape("the shift operator", shift, "n", "n")
    check_shape("the shift operator", shift, len(shift), len(shift))
    dense = shift.to_dense()
    if not dense.is_meta and not torch.allclose(dense, dense.T):
        raise InputError("the Fourier basis needs a symmetric shift operator: an undirected graph")
    eigenvalues, eigenvectors = torch.linalg.eigh(dense)
    return eigenvalues, eigenvectors


def fourier_transform(basis: Tensor, x: Tensor) -> Tensor:
    """x̂ = Vᵀx, for V of shape ``[n, n]`` and x of shape ``[n]`` or ``[n, d]``."""
    return inverse_fourier_transform(basis.T, x)


def inverse_fourier_transform(basis: Tensor, x: Tensor) -> Tensor:
    """x = V x̂."""
    check_shape("the basis", basis, len(x), len(x))
    return basis @ x
