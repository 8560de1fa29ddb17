"""Kinds of array for molecules and crystals: what an interatomic potential takes and gives.

A *kind* says what an array's values mean. The inputs here are positions, the cell by which a
crystal repeats, and what follows from those on each edge. They depend on one another, so ``Space``
normally draws them together. The outputs are energy, forces and stress.
"""

import dataclasses
from dataclasses import KW_ONLY, dataclass

import numpy as np

from gnncheck.generators.features import Integers, Reals, Source, Style
from gnncheck.generators.placing import (
    ORGANIC_ROOM,
    Arrangement,
    random_atoms,
    random_cell,
    triangular,
)
from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.spatial_kinds import CartesianTensor, Motion, Point, Spatial, Vector
from gnncheck.generators.spec.value_kinds import Drawn, Scalar
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.graph import Array


@dataclass(frozen=True)
class _Molecules(Reals):
    """A source of positions that are spaced like a molecule's, for drawing them again alone."""

    spacing: float = 1.0

    def draw(self, count: int, rng: np.random.Generator, style: Style) -> Array:
        return random_atoms(count, self.spacing, np.zeros((3, 3)), Arrangement(), rng)


@dataclass(frozen=True)
class _Cells(Reals):
    """A source of cells, for drawing a graph's cell again alone."""

    kind: "Cell" = dataclasses.field(kw_only=True)

    def draw(self, count: int, rng: np.random.Generator, style: Style) -> Array:
        return np.array([self.kind.drawn(0.0, Arrangement(), rng) for _ in range(count)])


@dataclass(frozen=True)
class _Flags(Integers):
    """A source of fair coin tosses. Its base class would make a graph's single row all ones."""

    def draw(self, count: int, rng: np.random.Generator, style: Style) -> Array:
        return rng.integers(2, size=(count, *self.shape))


@dataclass(frozen=True, repr=False)
class AtomPositions(Point):
    """The positions of atoms, which are placed as a molecule's or a crystal's would be.

    Attributes:
        spacing: the usual distance from an atom to its nearest neighbour.
        most: the largest number of atoms that is drawn.
        reach: the edges are all the pairs within this distance, which the cutoff may exceed.
        cutoff: the same, and it is the distance at which the model's interactions end.
        fractional: they are given in units of the cell's vectors.
        numbers: the input that holds atomic numbers, which saved structures then have.
        room: the volume for each atom of a large structure, if it is less than in organic matter.
    """

    dimensions: int = 3
    _: KW_ONLY
    spacing: float = 1.2
    most: int = 24
    reach: float | None = None
    cutoff: float | None = None
    fractional: bool = False
    numbers: str | None = None
    room: float | None = None

    def __post_init__(self) -> None:
        sizes = [self.spacing, self.most, self.reach, self.cutoff, self.room]
        are_positive = all(size is None or 0 < size < np.inf for size in sizes)
        if self.dimensions != 3 or not are_positive:
            raise InputError("atoms have 3 dimensions, and a positive spacing, reach and cutoff")

    @property
    def volume(self) -> float:
        """The volume that each atom of a large structure gets."""
        return self.room or ORGANIC_ROOM * self.spacing**3

    def source(self, shape: tuple[int, ...]) -> Source:
        # The spread only sets how large a coordinate may be before a report calls it unusual.
        return _Molecules(shape, distinct=True, spread=100 * self.spacing, spacing=self.spacing)

    @property
    def behaviour(self) -> str:
        radius = self.cutoff or self.reach
        name = "fractional positions of atoms" if self.fractional else "positions of atoms"
        return f"{name}, joined within {radius:.3g}" if radius else name

    def describe(self, field: Field) -> str:
        return self.behaviour


@dataclass(frozen=True, repr=False)
class Cell(Spatial):
    """The three vectors by which a crystal repeats, as rows or else ``by_columns``.

    Attributes:
        low, high: bounds on the distance between opposite faces. A crowded cell is made larger.
        triangular: the first vector must lie along x, and the second in the xy plane.
    """

    low: float = 4.0
    high: float = 6.0
    by_columns: bool = False
    triangular: bool = False

    def __post_init__(self) -> None:
        if not 0 < self.low <= self.high < np.inf:
            raise InputError(f"a cell needs 0 < low <= high, got {self.low} and {self.high}")

    @property
    def shape(self) -> tuple[int, ...]:
        return (3, 3)

    def source_like(self, shape: tuple[int, ...], shown: Array | None) -> Source:
        return _Cells(shape, spread=100 * self.high, kind=self)

    def drawn(self, volume: float, arrangement: Arrangement, rng: np.random.Generator) -> Array:
        """A random cell of at least this volume, as the model takes it."""
        cell = random_cell(self.low, self.high, volume, arrangement, rng)
        if self.triangular:
            cell = triangular(cell)
        return cell.T if self.by_columns else cell

    def moved(self, values: Array, motion: Motion) -> Array:
        return motion.turn(values, -2 if self.by_columns else -1)

    def describe(self, field: Field) -> str:
        return "triangular cell" if self.triangular else "cell"


@dataclass(frozen=True, repr=False)
class Periodic(Drawn):
    """Whether the structure repeats along each vector of the cell. One flag stands for all."""

    @property
    def shape(self) -> tuple[int, ...]:
        return (3,)

    def source_like(self, shape: tuple[int, ...], shown: Array | None) -> Source:
        return _Flags(shape, 2)

    def describe(self, field: Field) -> str:
        return "periodic flags"


class OfEdges(Drawn):
    """Values that follow from the positions, the cell and the edges, and are kept so."""

    def of(self, vectors: Array, shifts: Array, cell: Array) -> Array:
        """``vectors`` run from each source to the image of its target, ``shifts`` cells away."""
        raise NotImplementedError

    def source_like(self, shape: tuple[int, ...], shown: Array | None) -> Source:
        # These are computed, so the spread only says that no size of theirs is unusual.
        return Reals(shape, spread=np.finfo(np.float32).max.item())


@dataclass(frozen=True, repr=False)
class Shifts(OfEdges):
    """The whole cells that an edge crosses: it is ``target - source + sign * shifts @ cell``.

    Attributes:
        cartesian: they are already multiplied by the cell.
    """

    sign: int = 1
    cartesian: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return (3,)

    def of(self, vectors: Array, shifts: Array, cell: Array) -> Array:
        return np.asarray(self.sign * (shifts @ cell if self.cartesian else shifts))

    def whole_cells(self, values: Array, cell: Array) -> Array:
        """The inverse of :meth:`of`."""
        cells = values @ np.linalg.pinv(cell) if self.cartesian else values
        return np.asarray(self.sign * np.round(cells), dtype=np.int64)

    def describe(self, field: Field) -> str:
        return "shift of each edge" if self.cartesian else "cells that each edge crosses"


@dataclass(frozen=True, repr=False)
class EdgeVector(OfEdges):
    """``sign`` times the vector from an edge's source to its target, of length 1 if ``unit``."""

    sign: int = 1
    unit: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return (3,)

    def of(self, vectors: Array, shifts: Array, cell: Array) -> Array:
        if self.unit:
            vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)
        return self.sign * vectors

    def describe(self, field: Field) -> str:
        return "direction of each edge" if self.unit else "vector of each edge"


@dataclass(frozen=True, repr=False)
class EdgeLength(OfEdges):
    """The distance between the two ends of an edge."""

    def of(self, vectors: Array, shifts: Array, cell: Array) -> Array:
        return np.asarray(np.linalg.norm(vectors, axis=1))

    def describe(self, field: Field) -> str:
        return "length of each edge"


@dataclass(frozen=True, repr=False)
class Energy(Scalar):
    """The output whose sum is a graph's energy, or with ``per_atom`` its energy for each atom."""

    per_atom: bool = False

    @property
    def behaviour(self) -> str:
        return "energy per atom" if self.per_atom else "energy"


@dataclass(frozen=True, repr=False)
class Forces(Vector):
    """The output that is minus the slope of the energy.

    Attributes:
        direct: they are predicted by weights, and not derived from the energy.
        uphill: it is the slope itself, under a name such as gradient.
    """

    dimensions: int = 3
    direct: bool = False
    uphill: bool = False

    @property
    def behaviour(self) -> str:
        name = "gradient" if self.uphill else "forces"
        return f"{name}, predicted directly" if self.direct else name


@dataclass(frozen=True, repr=False)
class Stress(CartesianTensor):
    """The output that is ``factor`` times the slope of the energy in a strain.

    Attributes:
        per_volume: it is also divided by the volume of the cell, which a virial is not.
    """

    dimensions: int = 3
    factor: float = 1.0
    per_volume: bool = True

    @property
    def formula(self) -> str:
        return f"{self.factor:.4g} dE/dε" + (" / volume" if self.per_volume else "")

    @property
    def behaviour(self) -> str:
        return f"stress, {self.formula}"
