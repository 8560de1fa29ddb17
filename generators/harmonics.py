"""Real spherical harmonics in e3nn's basis, and the matrices by which they turn."""

from functools import cache

import numpy as np

from gnncheck.reference.graphs.graph import Array


def wigner_matrix(degree: int, rotation: Array) -> Array:
    """The matrix D with Y(rotation · p) = D · Y(p), for the harmonics Y of this degree."""
    if degree < 2:
        return rotation if degree else np.ones((1, 1))
    directions, inverse = _samples(degree)
    return np.asarray((inverse @ _harmonics(degree, directions @ rotation.T)).T)


@cache
def _samples(degree: int) -> tuple[Array, Array]:
    directions = np.random.default_rng(0).standard_normal((8 * degree, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return directions, np.linalg.pinv(_harmonics(degree, directions))


def _harmonics(degree: int, directions: Array) -> Array:
    """``[K, 2 * degree + 1]``. The polar axis is y, so that degree 1 is (x, y, z)."""
    from scipy.special import factorial, lpmv

    x, y, z = directions.T[:, :, None]
    orders = np.arange(-degree, degree + 1)
    polar, around = np.arctan2(np.hypot(x, z), y), np.arctan2(x, z)
    m = np.abs(orders)
    norm = np.sqrt((2 * degree + 1) / (4 * np.pi) * factorial(degree - m) / factorial(degree + m))
    values = (-1.0) ** m * norm * lpmv(m, degree, np.cos(polar)) * np.exp(1j * m * around)
    parts: Array = np.where(orders < 0, values.imag, values.real)
    return parts * np.where(orders == 0, 1, 2**0.5)
