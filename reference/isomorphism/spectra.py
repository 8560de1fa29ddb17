"""Spectra compared exactly, through integers that cannot overflow."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.collection import Collection
from gnncheck.reference.graphs.graph import Array
from gnncheck.reference.limits import MAX_MEMORY, require_memory

#: Each matrix as (a, b) in aD + bA.
MATRICES = {"adjacency": (0, 1), "laplacian": (1, -1), "signless": (1, 1)}
#: About how much memory one entry of a matrix takes while its spectrum is found.
BYTES_EACH = 48
_EXACT_IN_FLOAT64 = 2**53


def spectral_matrix(graph: Any, matrix: str = "laplacian") -> Array:
    """The integer matrix A (``adjacency``), D - A (``laplacian``) or D + A (``signless``)."""
    one: Array = stack_matrices(_packed([graph], matrix), matrix)[0]
    return one


def characteristic_polynomial(graph: Any, matrix: str = "laplacian") -> list[int]:
    """The coefficients h₀ … hₙ of det(λI - M) = Σ hₖ λᵏ, lowest power first."""
    return _polynomial(spectral_matrix(graph, matrix))


def spectral_moments(graph: Any, matrix: str = "laplacian", order: int | None = None) -> list[int]:
    """tr(Mᵏ) for k = 0 … ``order``. The default, n, is enough to fix the spectrum."""
    if order is not None and order < 0:
        raise InputError(f"order must not be negative, got {order}")
    one = spectral_matrix(graph, matrix)
    return list(traces_of_powers(one[None], len(one) if order is None else order)[0].tolist())


def spectral_test(g: Any, h: Any, matrix: str = "laplacian") -> bool:
    """False when the spectra differ, which proves that the graphs are not isomorphic."""
    pair = _packed([g, h], matrix)
    n, other_n = pair.sizes.tolist()
    if n != other_n:
        return False
    both = stack_matrices(pair, matrix)
    return all(
        np.array_equal(*traces_of_powers(both, order)) for order in sorted({quick_order(n), n})
    )


def polynomial_filter(coefficients: Sequence[int], graph: Any, matrix: str = "laplacian") -> Array:
    """The matrix Σ hₖ Mᵏ of the filter y = Σ hₖ Mᵏ x, in Python integers.

    With another graph's characteristic polynomial, it is zero exactly when that graph has every
    eigenvalue of this undirected one. It does not see multiplicities; the moments do.
    """
    shift = spectral_matrix(graph, matrix).astype(object)
    identity = np.eye(len(shift), dtype=int).astype(object)
    total: Array = 0 * identity
    for coefficient in reversed(coefficients):
        total = total @ shift + int(coefficient) * identity
    return total


def require_matrix(matrix: str) -> None:
    if matrix not in MATRICES:
        raise InputError(f"{matrix!r} is not a matrix: choose from {', '.join(MATRICES)}")


def _packed(graphs: Sequence[Any], matrix: str) -> Collection:
    require_matrix(matrix)
    packed = Collection.of(graphs, labels=False)
    n = int(packed.sizes.min())
    require_memory(f"{matrix}-spectrum", n, len(graphs) * BYTES_EACH * n**2, MAX_MEMORY)
    return packed


def stack_matrices(graphs: Collection, matrix: str) -> Array:
    """``[G, n, n]`` for graphs of one size."""
    of_degrees, of_adjacency = MATRICES[matrix]
    stack = of_adjacency * graphs.adjacency()
    nodes = np.arange(stack.shape[1])
    stack[:, nodes, nodes] += of_degrees * graphs.degrees().reshape(stack.shape[:2])
    return stack


def quick_order(n: int) -> int:
    """How many moments of any simple graph float64 holds exactly: all n of them up to 11 nodes."""
    order = 0
    while order < n and n * (2 * n - 2) ** (order + 1) < _EXACT_IN_FLOAT64:
        order += 1
    return order


def traces_of_powers(matrices: Array, order: int) -> Array:
    """``[G, order + 1]``: tr(Mᵏ) for each integer matrix, as int64 or as Python integers."""
    count, n, _ = matrices.shape
    # No entry of Mᵏ, nor any partial sum on the way to it, exceeds the k-th power of this.
    norm = int(np.einsum("gij->gj", abs(matrices)).max(initial=0))
    if n * norm**order >= _EXACT_IN_FLOAT64:
        return np.array([_power_sums(_polynomial(one), order) for one in matrices], object)
    traces = np.full((count, order + 1), n)
    lower = higher = shift = matrices.astype(float)
    traces[:, 1:2] = np.einsum("gii->g", matrices)[:, None]
    for k in range(2, order + 1):  # Mᵏ as the product of two powers near k / 2.
        lower, higher = (higher, higher @ shift) if k % 2 else (higher, higher)
        traces[:, k] = np.einsum("gij,gji->g", lower, higher)
    return traces


def _polynomial(matrix: Array) -> list[int]:
    from flint import fmpz_mat

    return [int(coefficient) for coefficient in fmpz_mat(matrix.tolist()).charpoly().coeffs()]


def _power_sums(polynomial: Sequence[int], order: int) -> list[int]:
    """The sums of the powers of a monic polynomial's roots, by Newton's identities."""
    coefficients = list(reversed(polynomial)) + [0] * order  # From the highest power down.
    num_roots = len(polynomial) - 1
    sums = [num_roots]
    for k in range(1, order + 1):
        from_lower_powers = sum(coefficients[i] * sums[k - i] for i in range(1, k))
        sums.append(-k * coefficients[k] - from_lower_powers)
    return sums
