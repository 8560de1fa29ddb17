"""Wigner matrices: how features of each degree change under a rotation, in e3nn's basis.

A feature of degree l has 2l + 1 components, which turn as the real spherical harmonics of that
degree do. So the matrix is fitted to the harmonics of some directions, before and after turning.
"""

from functools import cache

import numpy as np

from gnncheck.reference.graphs.graph import Array


def wigner_matrix(degree: int, rotation: Array) -> Array:
    """The matrix D with Y(rotation · p) = D · Y(p), for the harmonics Y of this degree."""
    if degree == 0:
        return np.ones((1, 1))
    if degree == 1:
        return rotation
    directions, inverse = _samples(degree)
    turned = _harmonics(degree, directions @ rotation.T)  # [K, 2 * degree + 1]
    return np.asarray((inverse @ turned).T)  # Least squares, which fits exactly here.


@cache
def _samples(degree: int) -> tuple[Array, Array]:
    """Some fixed unit vectors, ``[K, 3]``, and the pseudo-inverse of their harmonics."""
    directions = np.random.default_rng(0).standard_normal((8 * degree, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return directions, np.linalg.pinv(_harmonics(degree, directions))


def _harmonics(degree: int, directions: Array) -> Array:
    """``[K, 2 * degree + 1]``. The polar axis is y, so that degree 1 is (x, y, z)."""
    from scipy.special import factorial, lpmv

    x, y, z = directions.T[:, :, None]  # Each is [K, 1].
    polar = np.arctan2(np.hypot(x, z), y)
    azimuth = np.arctan2(x, z)
    orders = np.arange(-degree, degree + 1)
    m = np.abs(orders)

    # The complex harmonics. The factor (-1)^m cancels the Condon-Shortley phase in SciPy's lpmv.
    norm = np.sqrt((2 * degree + 1) / (4 * np.pi) * factorial(degree - m) / factorial(degree + m))
    legendre = lpmv(m, degree, np.cos(polar))
    values = (-1.0) ** m * norm * legendre * np.exp(1j * m * azimuth)

    # The real ones: sines for negative orders, and cosines for the others.
    parts: Array = np.where(orders < 0, values.imag, values.real)
    return parts * np.where(orders == 0, 1, 2**0.5)
