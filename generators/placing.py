"""Draws cells and places atoms, at sensible distances and now and then in awkward shapes."""

from itertools import count, product
from typing import NamedTuple

import numpy as np

from gnncheck.reference.graphs.graph import Array

#: In spacings: the nearest that two atoms come, and the longest step to a new atom.
NEAREST, _LONGEST_STEP = 0.8, 1.4
#: The least volume for each atom of a small crystal, in cubic spacings.
LEAST_ROOM = 1.5
#: The same for organic matter, whose spacing is that of its bonds to hydrogen.
ORGANIC_ROOM = 8.0
_CANDIDATES = 8
_IMAGES = np.array(list(product((-1, 0, 1), repeat=3)))


class Shape(NamedTuple):
    """Atoms lie in so many ``dimensions``, which are the axes' own if ``aligned``."""

    dimensions: int = 3
    aligned: bool = False


AWKWARD_SHAPES = (Shape(1), Shape(1, True), Shape(2), Shape(2, True), Shape(3, True))


def heights(vectors: Array) -> Array:
    """For each of some cell vectors, the distance between the two faces that it joins."""
    return np.asarray(1 / np.linalg.norm(np.linalg.pinv(vectors), axis=0))


def random_rotation(size: int, rng: np.random.Generator) -> Array:
    matrix = np.linalg.qr(rng.standard_normal((size, size)))[0]
    matrix[:, 0] *= np.sign(np.linalg.det(matrix))
    return matrix


def random_cell(
    low: float, high: float, volume: float, shape: Shape, rng: np.random.Generator
) -> Array:
    """Of at least this volume, and never thinner than ``low``: a model may search only so far."""
    cell = np.eye(3)
    if not shape.aligned:
        cell = (cell + np.tril(rng.uniform(-0.6, 0.6, (3, 3)), -1)) @ random_rotation(3, rng)
    cell *= (rng.uniform(low, high, 3) / heights(cell))[:, None]
    return np.asarray(cell * max(volume / np.linalg.det(cell), 1) ** (1 / 3))


def triangular(cell: Array) -> Array:
    """The same lattice, turned and with its vectors shortened, as molecular dynamics has it."""
    lower = np.linalg.cholesky(cell @ cell.T) if np.triu(cell, 1).any() else cell.copy()
    for row, column in ((2, 1), (2, 0), (1, 0)):
        lower[row] -= np.round(lower[row, column] / lower[column, column]) * lower[column]
    return lower


def packed_atoms(
    num_atoms: int, spacing: float, room: float, cell: Array, rng: np.random.Generator
) -> Array:
    """Bulk matter: a shaken grid that fills the cell, or with no cell a ball of this density."""
    is_ball = not cell.any()
    if is_ball:
        cell = random_rotation(3, rng) * (2 * num_atoms * room) ** (1 / 3)
    wanted = 2 * num_atoms if is_ball else num_atoms
    counts = np.ones(3, dtype=int)
    while counts.prod() < wanted:
        counts[(heights(cell) / counts).argmax()] += 1
    sites = (np.indices(counts.tolist()).reshape(3, -1).T + 0.5) / counts @ cell
    if is_ball:
        sites = sites[np.argsort(np.linalg.norm(sites - sites.mean(axis=0), axis=1))[:num_atoms]]
    # Two atoms that are shaken towards each other still keep their distance.
    reach = max((heights(cell) / counts).min() - NEAREST * spacing, 0.04 * spacing) / 2
    shakes = rng.standard_normal((num_atoms, 3))
    shakes *= reach * rng.random((num_atoms, 1)) / np.linalg.norm(shakes, axis=1, keepdims=True)
    return np.asarray(rng.permutation(sites)[:num_atoms] + shakes)


def random_atoms(
    num_atoms: int, spacing: float, lattice: Array, shape: Shape, rng: np.random.Generator
) -> Array:
    """Each atom is a step from an earlier one. ``lattice`` is zero where nothing repeats."""
    axes = rng.permutation(np.eye(3)) if shape.aligned else random_rotation(3, rng)
    points = np.zeros((num_atoms, 3))
    if not shape.aligned:
        points[0] = rng.random(3) @ lattice + spacing * rng.standard_normal(3)
    inverse = np.linalg.pinv(lattice)
    images = _IMAGES @ lattice if lattice.any() else np.zeros((1, 3))
    for atom in range(1, num_atoms):
        for attempt in count():
            # Where a line or a plane is full, the atom leaves it.
            free = axes[: shape.dimensions] if attempt < 4 else axes
            steps = rng.standard_normal((_CANDIDATES, len(free))) @ free
            lengths = spacing * rng.uniform(NEAREST, _LONGEST_STEP, (_CANDIDATES, 1))
            steps *= lengths / np.linalg.norm(steps, axis=1, keepdims=True)
            # Growing from the latest atoms gives chains, which are no denser than molecules.
            earliest = 0 if attempt else max(atom - 3, 0)
            candidates = points[rng.integers(earliest, atom, _CANDIDATES)] + steps
            apart = candidates[:, None] - points[:atom]
            apart -= np.round(apart @ inverse) @ lattice
            nearest = np.square(apart[:, :, None] + images).sum(axis=-1).min(axis=(1, 2)) ** 0.5
            fitting = nearest >= NEAREST * spacing * 0.98 ** max(attempt - 8, 0)
            if fitting.any():
                points[atom] = candidates[fitting.argmax()]
                break
    if rng.random() < 0.6 and shape.dimensions == 3:
        points -= np.floor(points @ inverse) @ lattice
    return rng.permutation(points)
