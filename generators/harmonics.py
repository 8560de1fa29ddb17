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
    from scipy.special import sph_harm_y

    x, y, z = directions.T[:, :, None]
    orders = np.arange(-degree, degree + 1)
    polar, around = np.arctan2(np.hypot(x, z), y), np.arctan2(x, z)
    values = (-1.0) ** orders * sph_harm_y(degree, np.abs(orders), polar, around)
    return np.where(orders < 0, values.imag, values.real) * np.where(orders == 0, 1, 2**0.5)
