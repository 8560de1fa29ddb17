"""Decides whether two arrays of results are equal, and holds the numbers that decide it.

Floats round, so two ways to the same result differ a little. The *gap* between two arrays is their
largest difference, as a share of the largest expected value. A ``Tolerance`` says which gaps are
only rounding. ``epsilon`` is always the machine epsilon of the floats that a model computes in.
"""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from gnncheck.reference.graphs.graph import Array

FLOAT64_EPSILON = float(np.finfo(np.float64).eps)
FLOAT32_EPSILON = float(np.finfo(np.float32).eps)
#: A whole number of this size or more is taken for a mask, such as -1e9, and not for a result.
_SMALLEST_MASK = 1e4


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
        real: a gap from this share up is a real difference. One between the two decides nothing.
        least_scale: the largest expected value counts as at least this. A sum that cancels to
            nearly zero still has the rounding of its terms.
    """

    rounding: float
    real: float = 0.0
    least_scale: float = 0.0

    @classmethod
    def of_floats(cls, epsilon: float, least_scale: float = 0.0) -> "Tolerance":
        """For a model that computes in floats with this machine epsilon."""
        if epsilon <= FLOAT64_EPSILON:
            rounding = 1e-10  # Of 16 digits, long sums and deep models may lose six.
        elif epsilon <= FLOAT32_EPSILON:
            rounding = 1e-5  # Of 7 digits, only two can be spared.
        else:
            rounding = 4 * epsilon  # Half precision has next to none to spare.
        return cls(rounding, least_scale=least_scale)

    def gap(self, expected: Array, actual: Array) -> float:
        """The largest difference over the scale. Infinite for another shape, a NaN or infinity."""
        if expected.shape != actual.shape:
            return np.inf
        with np.errstate(invalid="ignore", over="ignore"):
            difference = np.abs(np.subtract(actual, expected, dtype=float))
        worst = float(difference.max(initial=0))
        if worst == 0:
            return 0.0
        if not np.isfinite(worst):
            return np.inf

        sizes = np.abs(expected, dtype=float)
        largest = float(sizes.max())
        if largest >= _SMALLEST_MASK:
            # A value that looks like a mask sets the scale only if it is itself one that differs.
            largest = max(magnitude(sizes), float(sizes[difference != 0].max()))
        scale = max(largest, self.least_scale)
        if scale == 0:
            return 1.0  # Beside nothing but zeros, any difference is a whole one.
        return worst / scale

    def verdict(self, gap: float) -> Verdict:
        if gap <= self.rounding:
            return Verdict.HOLDS
        return Verdict.BROKEN if gap >= self.real else Verdict.UNSURE

    def agree(self, expected: Array, actual: Array) -> bool:
        return self.gap(expected, actual) <= self.rounding


def magnitude(values: Array) -> float:
    """The largest finite size. Masks such as -1e9 are left out, or they would dwarf any fault."""
    sizes = np.abs(values)
    has_fraction = sizes > np.floor(sizes)
    is_no_mask = (sizes < _SMALLEST_MASK) | has_fraction
    return float(sizes.max(initial=0, where=is_no_mask))


def has_changed(before: Array, after: Array, epsilon: float) -> bool:
    """Whether any entry moved by more than its last few digits. NaN counts as equal to NaN."""
    if before.shape != after.shape:
        return True
    finite = np.isfinite(before)
    if not np.array_equal(before[~finite], after[~finite], equal_nan=True):
        return True
    return not last_digits(epsilon).agree(before[finite], after[finite])


# For judging the laws.

#: A gap below this is *faint*. Reruns with jitter put each gap down to rounding or to a fault:
#:
#: - A faint gap from rounding passes. A larger gap from rounding leaves the case undecided.
#: - A faint gap from a fault must also recur on new features. A larger one fails at once.
FAINT_GAP = 1e-6
#: A gap this large shows in a printed output, and stands clear of float32's rounding.
VISIBLE_GAP = 1e-3
#: Jitter changes a rounding error entirely, and a fault hardly at all. So a difference is a fault
#: if it is this many times larger than the amount by which a jittered rerun moves it.
PERSISTENCE = 10
#: A column far smaller than the rest of its output is wrong if it is off by this share of itself.
SMALL_COLUMN_GAP = 1e-2
#: A solver that iterates until float32 sees no change leaves such a gap, which harms nobody.
HARMLESS_GAP = Tolerance.of_floats(FLOAT32_EPSILON).rounding
#: For inference, which asks only whether two calls give more or less the same.
ROUGHLY = Tolerance(1e-3, least_scale=0.01)


def last_digits(epsilon: float) -> Tolerance:
    """For two runs of the same arithmetic, which may differ in their last two digits."""
    return Tolerance(100 * epsilon)


def half_the_digits(epsilon: float) -> float:
    """A share that no rounding of a sound computation reaches."""
    return float(epsilon**0.5)


def reordering_gap(epsilon: float) -> float:
    """A gap that summing in another order, as on a GPU, never reaches: a quarter of the digits."""
    return float(epsilon**0.25)


def rounding_of_sum(epsilon: float, terms: int) -> float:
    """The gap that a sum may leave: an epsilon for each term, and 16 for the work around it."""
    return (16 + terms) * epsilon


def rounding_of_constants(epsilon: float) -> float:
    """The gap allowed in values that depend on no weight or feature.

    Jitter does not change such values, so reruns cannot show that their gap is only rounding. They
    are allowed three digits instead. In low precision that would hide faults, so the allowance is
    at most ten times the usual tolerance.
    """
    return min(1000 * epsilon, 10 * Tolerance.of_floats(epsilon).rounding)


def jitter_size(epsilon: float) -> float:
    """A relative change that is small, yet changes how floats of this epsilon round."""
    return max(1e-6, 2 * epsilon)


# For gradients.

#: An approximate gradient, as of an iterative solver, may be off by this share.
APPROXIMATE_GRADIENT_GAP = 0.01


def step_size(epsilon: float) -> float:
    """A step for finite differences: well above rounding, and short enough to cross few kinks."""
    return max(1e-6, 3 * half_the_digits(epsilon))


def finite_difference_gap(step: float) -> float:
    """The share by which a finite difference may be off. Curvature makes it grow with the step."""
    return max(1e-3, 10 * step)


def rounding_of_outputs(epsilon: float) -> float:
    """The share by which each of the outputs that a finite difference subtracts may be off."""
    return 10 * epsilon


def rounding_of_gradients(epsilon: float) -> float:
    """The share of the largest gradient that terms which cancel may leave behind."""
    return 1e-11 if epsilon <= FLOAT64_EPSILON else epsilon


# For models of points in space.

#: Clebsch-Gordan coefficients that were stored in float32 are this far off, even in float64.
STORED_CONSTANTS_GAP = 1e-5
#: While points move, a jump below this share of the range that an output covers is ignored.
SMALLEST_JUMP = 1e-5
#: A guess such as "this output turns as a vector" fits if it predicts the rotated output to within
#: this share.
KIND_OF_OUTPUT_GAP = 1e-3
#: A column that a rotation changes by less than this share stands still, but for rounding.
STANDING_STILL_GAP = 1e-12
#: A copy of an input that has been through float32 is still this close to it, entry by entry.
COPIED_INPUT_GAP = 1e-6
#: An entry below this share of the largest is zero, and does not show how its tensor scales.
NEGLIGIBLE_SHARE = 1e-6


def plainly_the_same(epsilon: float) -> Tolerance:
    """For testing a guess at a model's convention, such as the sign of its stress.

    It is loose, since a wrong guess differs by far more than rounding.
    """
    return Tolerance(100 * Tolerance.of_floats(epsilon).rounding)


def rounding_of_energy(epsilon: float) -> float:
    """The share by which each of the two energies of a finite difference may be off."""
    return 8 * epsilon


def rounding_of_fourth_difference(epsilon: float) -> float:
    """The share of an output by which ``a - 4b + 6c - 4d + e`` of five of its values may be off.

    Each value is allowed nearly 20 epsilons, and the sizes of the factors add up to 16.
    """
    return 300 * epsilon


# For telling graphs apart.

#: A mean often divides by its count plus 1e-6 or so, which is no reason to call it a sum.
GUARDED_MEAN = Tolerance(1e-4)
#: The gap between two graphs' outputs fades with each layer. A gap beyond this tolerance would
#: still show after one more layer. So if graphs that need that one more layer tie, fading is not
#: the cause.
SURVIVES_A_LAYER = Tolerance(1e-6)


def clear_of(tie: Tolerance) -> Tolerance:
    """A tolerance 10,000 times that of a tie, but at most 1%. Beyond it, outputs plainly differ."""
    return Tolerance(min(1e4 * tie.rounding, 1e-2))


# For claims, which compute in float64.

#: Inputs and weights are of order 1, so a result near 0 still has their noise.
OF_CLAIMS = Tolerance(rounding=1e-10, real=1e-6, least_scale=1e-3)
#: Computed eigenvalues closer than this are equal. On small graphs, true gaps are far wider.
EQUAL_EIGENVALUES = 1e-9
#: Eigenvectors can be trusted where two eigenvalues are closer than ``REPEATED_EIGENVALUE``, or
#: further apart than ``SEPARATE_EIGENVALUES``. In between, rounding decides the eigenvectors.
REPEATED_EIGENVALUE = 1e-12
SEPARATE_EIGENVALUES = 1e-4

# For reproductions.

#: To learn which outputs a compared number was computed from, the outputs are nudged. If the number
#: moves by less than this share of the nudge, it does not depend on them.
UNMOVED_ENTRY_GAP = 1e-9
