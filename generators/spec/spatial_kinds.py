"""Kinds of array that change when space is turned, mirrored or shifted.

A *kind* says what an array's values mean: here points, vectors, tensors, or e3nn's irreducible
representations. Each says in ``moved`` what its values become under a motion. A check for
equivariance moves a model's inputs so, and expects its outputs to move so too.
"""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gnncheck.generators.features import Reals, Source
from gnncheck.generators.harmonics import wigner_matrix
from gnncheck.generators.spec.field import Field, Kind
from gnncheck.generators.spec.value_kinds import Drawn
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.graph import Array

_MAX_DEGREE = 16
#: The row and the column of each of Voigt's six components.
_VOIGT = np.array([[0, 1, 2, 1, 0, 0], [0, 1, 2, 2, 2, 1]])


class Motion(NamedTuple):
    """A rigid motion of space: p ↦ matrix · p + shift, with an orthogonal matrix."""

    matrix: Array
    shift: Array

    @property
    def handedness(self) -> float:
        """-1 if it mirrors, and otherwise 1."""
        return float(np.sign(np.linalg.det(self.matrix)))

    def turn(self, values: Array, axis: int = -1) -> Array:
        """Apply the matrix alone, along one axis."""
        turned: Array = values.swapaxes(axis, -1) @ self.matrix.T
        return turned.swapaxes(axis, -1)

    def describe(self) -> str:
        if self.shift.any():
            return f"positions shifted by {self.shift.round(2).tolist()}"
        return f"positions multiplied by {self.matrix.round(2).tolist()}"


class Spatial(Drawn):
    """A kind whose values follow a motion of space. A new one needs only ``moved``."""

    def moved(self, values: Array, motion: Motion) -> Array:
        """The values after the motion. Their last axes are those of one row."""
        raise NotImplementedError

    def fits(self, shape: tuple[int, ...]) -> bool:
        """Whether rows of this shape can be of this kind."""
        last_axes = shape[len(shape) - len(self.shape) :]
        return last_axes == self.shape

    def source(self, shape: tuple[int, ...]) -> Source:
        return Reals(shape)

    def describe(self, field: Field) -> str:
        return f"{field.rows} {self.behaviour}"

    @property
    def behaviour(self) -> str:
        """What it moves as, in a few words."""
        return type(self).__name__.lower()


def _has_axis(shape: tuple[int, ...], axis: int, size: int) -> bool:
    """Whether the shape has this axis, counted from the end, and with this size."""
    return -len(shape) <= axis < 0 and shape[axis] == size


@dataclass(frozen=True, repr=False)
class Vector(Spatial):
    """A direction in space, which turns with the points and does not shift with them.

    Attributes:
        axis: the axis of a row that holds the components, counted from the end.
        pseudo: it gains a further sign in a mirror, as a cross product does.
    """

    dimensions: int
    axis: int = -1
    pseudo: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.dimensions,)

    def fits(self, shape: tuple[int, ...]) -> bool:
        return _has_axis(shape, self.axis, self.dimensions)

    def moved(self, values: Array, motion: Motion) -> Array:
        turned = motion.turn(values, self.axis)
        return turned * motion.handedness if self.pseudo else turned

    @property
    def behaviour(self) -> str:
        return "pseudovectors" if self.pseudo else "vectors"


@dataclass(frozen=True, repr=False)
class Point(Spatial):
    """A position in space. Points never coincide, and lie ``spread`` around ``centre``."""

    dimensions: int
    centre: float = 0.0
    spread: float = 1.0
    axis: int = -1

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.dimensions,)

    def fits(self, shape: tuple[int, ...]) -> bool:
        return _has_axis(shape, self.axis, self.dimensions)

    def source(self, shape: tuple[int, ...]) -> Source:
        return Reals(shape, distinct=True, centre=self.centre, spread=self.spread)

    def source_like(self, shape: tuple[int, ...], shown: Array | None) -> Source:
        return self.source(shape)  # Blends of a few points would lie on a few lines.

    def moved(self, values: Array, motion: Motion) -> Array:
        later_axes = (1,) * (-1 - self.axis)  # So that the shift broadcasts along `axis`.
        shift = motion.shift.reshape(-1, *later_axes)
        return np.asarray(motion.turn(values, self.axis) + shift)

    @property
    def behaviour(self) -> str:
        return "points"


@dataclass(frozen=True, repr=False)
class CartesianTensor(Spatial):
    """A tensor on the last ``rank`` axes of a row. Rank 0 with ``pseudo`` is a pseudoscalar.

    Attributes:
        voigt: a symmetric 3 × 3 matrix is held as xx, yy, zz, yz, xz, xy.
    """

    dimensions: int
    rank: int = 2
    pseudo: bool = False
    voigt: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return (6,) if self.voigt else (self.dimensions,) * self.rank

    def in_full(self, values: Array) -> Array:
        """With an axis for each index."""
        if not self.voigt:
            return values
        full = np.empty((*values.shape[:-1], 3, 3))
        rows, columns = _VOIGT
        full[..., rows, columns] = values
        full[..., columns, rows] = values
        return full

    def moved(self, values: Array, motion: Motion) -> Array:
        values = self.in_full(values)
        for axis in range(-self.rank, 0):
            values = motion.turn(values, axis)
        if self.voigt:
            rows, columns = _VOIGT
            values = values[..., rows, columns]
        return values * motion.handedness if self.pseudo else values

    @property
    def behaviour(self) -> str:
        name = f"tensors of rank {self.rank}" if self.rank else "scalars"
        return f"pseudo{name}" if self.pseudo else name


class Irrep(NamedTuple):
    """So many ``copies`` of one irreducible representation. An ``odd`` one flips in a mirror."""

    copies: int
    degree: int
    odd: bool


@dataclass(frozen=True, repr=False)
class Irreps(Spatial):
    """Irreducible representations side by side, in e3nn's notation and basis: ``"8x0e+4x1o"``."""

    irreps: str

    def __post_init__(self) -> None:
        object.__setattr__(self, "irreps", "".join(str(self.irreps).split()))
        if any(block.degree > _MAX_DEGREE for block in self.blocks):
            raise InputError(f"{self.irreps} has a degree above {_MAX_DEGREE}")

    @classmethod
    def standing_for(cls, value: Any) -> Kind | None:
        return cls(value) if hasattr(value, "num_irreps") else None

    @cached_property
    def blocks(self) -> list[Irrep]:
        blocks = []
        for text in self.irreps.split("+"):
            found = re.fullmatch(r"(?:(\d{1,6})x)?(\d{1,6})([eo])", text)
            if found is None:
                raise InputError(f"{self.irreps!r} are no irreps: write them as in '8x0e+4x1o'")
            copies, degree, parity = found.groups()
            blocks.append(Irrep(int(copies or 1), int(degree), odd=parity == "o"))
        return blocks

    @property
    def shape(self) -> tuple[int, ...]:
        return (sum(block.copies * (2 * block.degree + 1) for block in self.blocks),)

    def moved(self, values: Array, motion: Motion) -> Array:
        # In three dimensions, any mirroring is a rotation followed by p ↦ -p.
        sign = motion.handedness
        rotation = sign * motion.matrix
        parts = []
        start = 0
        for copies, degree, odd in self.blocks:
            width = 2 * degree + 1
            matrix = wigner_matrix(degree, rotation)  # [width, width]
            if odd:
                matrix = matrix * sign
            block = values[..., start : start + copies * width]
            turned = block.reshape(*block.shape[:-1], copies, width) @ matrix.T
            parts.append(turned.reshape(block.shape))
            start += copies * width
        return np.concatenate(parts, axis=-1)

    @property
    def behaviour(self) -> str:
        return f"irreps {self.irreps}"


@dataclass(frozen=True, repr=False)
class AnyRepresentation(Kind):
    """An output that follows any one linear representation, the same on every graph.

    Attributes:
        found: what it was seen to be made of, for the report.
    """

    found: str = ""

    @property
    def behaviour(self) -> str:
        return f"a linear representation: {self.found}" if self.found else ""
