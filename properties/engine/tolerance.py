"""The one answer to "are these equal?", for laws, claims, grading and expressivity."""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from gnncheck.reference.graphs.graph import Array

FLOAT64_EPSILON = float(np.finfo(np.float64).eps)
FLOAT32_EPSILON = float(np.finfo(np.float32).eps)


class Verdict(Enum):
    """What one case shows: ``HOLDS``, ``BROKEN``, ``UNSURE``, or ``VACUOUS`` (no test at all)."""

    HOLDS = auto()
    BROKEN = auto()
    UNSURE = auto()
    VACUOUS = auto()  # Nothing to test, such as the order of no edges. Not counted as tried.


@dataclass(frozen=True)
class Tolerance:
    """How far two arrays may differ, as a share of the largest expected value.

    Attributes:
        rounding: a gap up to this share is rounding.
        real: a gap under this share, but over ``rounding``, decides nothing.
        least_scale: stands in for smaller values, since a sum that cancels keeps its terms' noise.
    """

    rounding: float
    real: float = 0.0
    least_scale: float = 0.0

    @classmethod
    def of_floats(cls, epsilon: float, least_scale: float = 0.0) -> "Tolerance":
        """For a model that computes in floats with this machine epsilon."""
        if epsilon <= FLOAT64_EPSILON:
            return cls(1e-10, least_scale=least_scale)
        if epsilon <= FLOAT32_EPSILON:
            return cls(1e-5, least_scale=least_scale)
        return cls(4 * epsilon, least_scale=least_scale)

    def gap(self, expected: Array, actual: Array) -> float:
        """The largest difference over the scale. Infinite for another shape, a NaN or infinity."""
        if expected.shape != actual.shape:
            return np.inf
        with np.errstate(invalid="ignore", over="ignore"):
            difference = np.abs(np.subtract(actual, expected, dtype=float))
        worst = float(difference.max(initial=0))
        if not worst:
            return 0.0
        if not np.isfinite(worst):
            return np.inf
        sizes = np.abs(expected, dtype=float)
        scale = max(magnitude(sizes), float(sizes[difference != 0].max()), self.least_scale)
        return worst / (scale or worst)

    def verdict(self, gap: float) -> Verdict:
        if gap <= self.rounding:
            return Verdict.HOLDS
        return Verdict.BROKEN if gap >= self.real else Verdict.UNSURE

    def agree(self, expected: Array, actual: Array) -> bool:
        return self.gap(expected, actual) <= self.rounding


#: For inference, which asks only whether two calls give more or less the same.
ROUGHLY = Tolerance(1e-3, least_scale=0.01)


def magnitude(values: Array) -> float:
    """The largest finite size. Masks such as -1e9 are left out, or they would dwarf any fault."""
    sizes = np.abs(values)
    return float(sizes.max(initial=0, where=(sizes < 1e4) | (sizes > np.floor(sizes))))


def has_changed(before: Array, after: Array, epsilon: float) -> bool:
    """Whether any entry moved by more than the last few digits. Masks and NaN may stay."""
    if before.shape != after.shape:
        return True
    finite = np.isfinite(before)
    if not np.array_equal(before[~finite], after[~finite], equal_nan=True):
        return True
    return not Tolerance(100 * epsilon).agree(before[finite], after[finite])


def step_size(epsilon: float) -> float:
    """A step for finite differences: well above rounding, and short enough to cross few kinks."""
    return max(1e-6, 3 * float(epsilon**0.5))


def jitter_size(epsilon: float) -> float:
    """A relative change that is small, yet changes how floats of this epsilon round."""
    return max(1e-6, 2 * epsilon)
