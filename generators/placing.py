"""Draws positions for atoms, and cells for crystals, at distances that real matter has.

A *cell* is a ``[3, 3]`` matrix whose rows are the vectors by which a crystal repeats. A *lattice*
is the same with zeros for any vector along which it does not. The *spacing* is the usual distance
from an atom to its nearest neighbour.
"""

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
#: How many places for a new atom are drawn at a time.
_CANDIDATES = 8
#: A cell and the 26 around it, as whole numbers of cells along each vector.
_IMAGES = np.array(list(product((-1, 0, 1), repeat=3)))


class Arrangement(NamedTuple):
    """Atoms lie in so many ``dimensions``, which are the axes' own if ``aligned``."""

    dimensions: int = 3
    aligned: bool = False


#: Lines, planes and cells along the axes, where formulas for angles and frames tend to break.
AWKWARD_ARRANGEMENTS = (
    Arrangement(1),
    Arrangement(1, True),
    Arrangement(2),
    Arrangement(2, True),
    Arrangement(3, True),
)


def heights(vectors: Array) -> Array:
    """For each of some cell vectors, the distance between the two faces that it joins."""
    return np.asarray(1 / np.linalg.norm(np.linalg.pinv(vectors), axis=0))


def random_rotation(size: int, rng: np.random.Generator) -> Array:
    """An orthogonal ``[size, size]`` matrix with determinant 1."""
    matrix, _ = np.linalg.qr(rng.standard_normal((size, size)))
    matrix[:, 0] *= np.sign(np.linalg.det(matrix))  # Turns a reflection into a rotation.
    return matrix


def random_cell(
    low: float, high: float, volume: float, arrangement: Arrangement, rng: np.random.Generator
) -> Array:
    """A cell whose heights lie between ``low`` and ``high``, enlarged if need be to this volume.

    It is never thinner than ``low``, since a model may search only so many cells for neighbours.
    """
    cell = np.eye(3)
    if not arrangement.aligned:
        shear = np.tril(rng.uniform(-0.6, 0.6, (3, 3)), -1)
        cell = (cell + shear) @ random_rotation(3, rng)
    wanted_heights = rng.uniform(low, high, 3)
    cell *= (wanted_heights / heights(cell))[:, None]
    growth = max(volume / np.linalg.det(cell), 1)
    return np.asarray(cell * growth ** (1 / 3))


def triangular(cell: Array) -> Array:
    """The same lattice as a lower triangular matrix with short rows, as in molecular dynamics."""
    lower = cell.copy()
    if np.triu(cell, 1).any():
        lower = np.linalg.cholesky(cell @ cell.T)  # It has the same lengths and angles.
    # Taking a whole multiple of one vector from another leaves the lattice as it is.
    for row, column in ((2, 1), (2, 0), (1, 0)):
        multiple = np.round(lower[row, column] / lower[column, column])
        lower[row] -= multiple * lower[column]
    return lower


def packed_atoms(
    num_atoms: int, spacing: float, room: float, cell: Array, rng: np.random.Generator
) -> Array:
    """``[num_atoms, 3]``: a shaken grid that fills the cell, as in bulk matter.

    If the cell is all zeros, the atoms fill a ball, with a volume of ``room`` for each.
    """
    is_ball = not cell.any()
    num_sites = num_atoms
    if is_ball:  # Fill a cube of twice the volume, and then keep its middle.
        num_sites = 2 * num_atoms
        cell = random_rotation(3, rng) * (num_sites * room) ** (1 / 3)

    divisions = np.ones(3, dtype=int)  # Along each vector of the cell.
    while divisions.prod() < num_sites:
        coarsest = (heights(cell) / divisions).argmax()
        divisions[coarsest] += 1
    grid = np.indices(divisions.tolist()).reshape(3, -1).T  # [sites, 3]
    sites = ((grid + 0.5) / divisions) @ cell
    if is_ball:
        from_centre = np.linalg.norm(sites - sites.mean(axis=0), axis=1)
        sites = sites[np.argsort(from_centre)[:num_atoms]]

    # Two atoms that are shaken towards each other still keep their distance.
    gap = (heights(cell) / divisions).min()
    reach = max(gap - NEAREST * spacing, 0.04 * spacing) / 2
    shakes = rng.standard_normal((num_atoms, 3))
    lengths = reach * rng.random((num_atoms, 1))
    shakes *= lengths / np.linalg.norm(shakes, axis=1, keepdims=True)
    return np.asarray(rng.permutation(sites)[:num_atoms] + shakes)


def random_atoms(
    num_atoms: int,
    spacing: float,
    lattice: Array,
    arrangement: Arrangement,
    rng: np.random.Generator,
) -> Array:
    """``[num_atoms, 3]``: a molecule that grows by placing each atom a step from an earlier one."""
    axes = rng.permutation(np.eye(3)) if arrangement.aligned else random_rotation(3, rng)
    points = np.zeros((num_atoms, 3))
    if not arrangement.aligned:
        points[0] = rng.random(3) @ lattice + spacing * rng.standard_normal(3)
    inverse = np.linalg.pinv(lattice)

    for atom in range(1, num_atoms):
        for attempt in count():
            # Where a line or a plane is full, the atom leaves it.
            free_axes = axes[: arrangement.dimensions] if attempt < 4 else axes
            steps = _random_steps(free_axes, spacing, rng)
            # Growing from the latest atoms gives chains, which are no denser than molecules.
            earliest = max(atom - 3, 0) if attempt == 0 else 0
            candidates = points[rng.integers(earliest, atom, _CANDIDATES)] + steps
            # Where the whole cell is full, atoms may come ever closer, so that the loop ends.
            leniency = 0.98 ** max(attempt - 8, 0)
            distances = _distance_to_nearest(candidates, points[:atom], lattice, inverse)
            has_room = distances >= NEAREST * spacing * leniency
            if has_room.any():
                points[atom] = candidates[has_room.argmax()]
                break

    # Most structures are wrapped into their cell, but a model must cope with either.
    if rng.random() < 0.6 and arrangement.dimensions == 3:
        points -= np.floor(points @ inverse) @ lattice
    return rng.permutation(points)


def _random_steps(axes: Array, spacing: float, rng: np.random.Generator) -> Array:
    """``[_CANDIDATES, 3]``: steps of about one spacing, in directions that these axes span."""
    directions = rng.standard_normal((_CANDIDATES, len(axes))) @ axes
    lengths = spacing * rng.uniform(NEAREST, _LONGEST_STEP, (_CANDIDATES, 1))
    return np.asarray(directions * (lengths / np.linalg.norm(directions, axis=1, keepdims=True)))


def _distance_to_nearest(candidates: Array, atoms: Array, lattice: Array, inverse: Array) -> Array:
    """For each candidate, how far away the nearest atom is, in this cell or in any other."""
    apart = candidates[:, None] - atoms  # [candidates, atoms, 3]
    apart -= np.round(apart @ inverse) @ lattice
    # In a skewed cell, rounding may miss the nearest image by one cell.
    images = _IMAGES @ lattice if lattice.any() else np.zeros((1, 3))
    vectors = apart[:, :, None] + images  # [candidates, atoms, images, 3]
    squares = np.einsum("...x,...x", vectors, vectors)
    return np.asarray(squares.min(axis=(1, 2)) ** 0.5)
