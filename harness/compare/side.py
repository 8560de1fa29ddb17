"""A *side*: all that the matcher knows of a model, which is its weights and a way to run it.

Only arrays cross this boundary, so a side may live in another process or framework. The weights
of a side travel as one flat float64 vector: each in row-major order, end to end. An *entry* is one
number of that vector. A *trial* is the number of a call, and fixes its graph and its cotangent.
"""

from collections.abc import Mapping, Sequence
from enum import Enum, auto
from math import prod
from typing import NamedTuple, Protocol
from zlib import crc32

import numpy as np

from gnncheck.properties.engine.tolerance import Tolerance
from gnncheck.reference.graphs.graph import Array

#: Leaves room for constants that were worked out in float32, and for 1e-5 added to a degree.
AGREEMENT = Tolerance(1e-4, least_scale=1e-9)


class Role(Enum):
    """What kind of number a weight holds."""

    LEARNT = auto()
    MEAN = auto()  # A running mean, which is subtracted where a bias would be added.
    VARIANCE = auto()  # A running variance, which must stay positive.


class Weight(NamedTuple):
    """One array of a model's state.

    Attributes:
        scale: the root mean square of its own values, if that is known. Weights of this size keep
            the nodes apart where others would not, as with small biases beside a large table.
    """

    name: str
    shape: tuple[int, ...]
    role: Role = Role.LEARNT
    scale: float | None = None

    @property
    def size(self) -> int:
        return prod(self.shape)


class Run(NamedTuple):
    """What one call gave.

    Attributes:
        outputs: all their entries as one vector, in an order that the two sides share.
        gradient: of ``outputs @ cotangent(len(outputs), trial)``, flat like the weights. It is
            zero for a weight that the call does not reach, and None if it was not asked for.
    """

    outputs: Array
    gradient: Array | None = None


class CannotRun(Exception):
    """A side raised on one input. The matcher goes on with the next."""


class Side(Protocol):
    """One of two models that are compared."""

    @property
    def weights(self) -> Sequence[Weight]:
        """Each once, even if it is tied to several names."""

    @property
    def epsilon(self) -> float:
        """Of the coarsest floats that a run computes in."""

    def run(self, values: Array, trial: int, *, gradient: bool) -> Run:
        """Call it with these weights on input number ``trial``, or raise ``CannotRun``.

        Trials count up from 0 without end, so go round a dozen or so inputs. Both sides must take
        the same graph for the same trial.
        """


def cotangent(size: int, trial: int) -> Array:
    """The factors by which both sides weight their outputs before differentiating."""
    # A stream of its own: a side may well draw its inputs with the trial as their seed.
    return np.random.default_rng([trial, crc32(b"cotangent")]).standard_normal(size)


def starts_of(weights: Sequence[Weight]) -> Array:
    """Where each weight starts in the flat vector, and last where that ends."""
    return np.cumsum([0, *(weight.size for weight in weights)])


def flattened(weights: Sequence[Weight], arrays: Mapping[str, Array]) -> Array:
    parts = [np.ravel(arrays[weight.name]) for weight in weights]
    return np.concatenate([np.zeros(0), *parts])


def by_name(weights: Sequence[Weight], values: Array) -> dict[str, Array]:
    """Views of a flat vector, each in the shape of its weight."""
    return {
        weight.name: values[start : start + weight.size].reshape(weight.shape)
        for weight, start in zip(weights, starts_of(weights), strict=False)
    }


def for_each_entry(weights: Sequence[Weight], of_weights: Sequence[float], dtype: type) -> Array:
    """One value for each weight, repeated for all its entries."""
    sizes = np.array([weight.size for weight in weights], dtype=int)
    return np.repeat(np.array(of_weights, dtype=dtype), sizes)


def gap_between(first: Array, second: Array) -> float | None:
    """The gap between two sides' outputs, or None if they are not finite enough to have one."""
    if first.shape != second.shape:
        return np.inf
    is_masked = np.isinf(first) & (first == second)
    first, second = first[~is_masked], second[~is_masked]
    if not (np.isfinite(first).all() and np.isfinite(second).all()):
        return None
    return AGREEMENT.gap(second, first)
