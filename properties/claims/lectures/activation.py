"""The claim that the leaky ReLU, ρ(x) = max(x, 0) + α min(x, 0), loses no information."""

from collections.abc import Iterator
from fractions import Fraction
from itertools import combinations

import torch
from hypothesis import strategies as st

from gnncheck.properties.claims.case import ClaimCase
from gnncheck.properties.claims.claim import Inputs, holds
from gnncheck.properties.claims.result import Figure
from gnncheck.properties.claims.trial import Trial
from gnncheck.reference.graphs.graph import Graph
from gnncheck.reference.ops.activation import leaky_relu

_HALVES = [Fraction(k, 2) for k in range(-4, 5)]
_POSITIVE = st.builds(Fraction, st.integers(1, 10**6), st.integers(1, 10**6))
_RATIONAL = st.builds(Fraction, st.integers(-(10**6), 10**6), st.integers(1, 10**6))


def _case(slope: Fraction, low: Fraction, gap: Fraction) -> ClaimCase:
    """A slope, and two numbers that are ``gap`` apart."""
    return ClaimCase(values={"slope": slope, "low": low, "high": low + gap})


def _small_cases() -> Iterator[ClaimCase]:
    for slope in (Fraction(1, 5), Fraction(1), Fraction(3)):
        for low, high in combinations(_HALVES, 2):
            yield _case(slope, low, high - low)


@holds(
    "leaky_relu.injective",
    "For a slope α > 0 the leaky ReLU is strictly increasing over the rationals. In floats it "
    "never decreases, and equals torch's.",
    Inputs(_small_cases, st.builds(_case, _POSITIVE, _RATIONAL, _POSITIVE)),
)
def injective(case: ClaimCase, trial: Trial) -> bool:
    """Both halves are lines with a positive slope, and they meet at 0. The plain ReLU sends all
    negative numbers to 0, and so forgets them.
    """
    slope, low, high = case.values["slope"], case.values["low"], case.values["high"]

    # In exact fractions.
    low_image = leaky_relu(low, slope)
    high_image = leaky_relu(high, slope)
    trial.show(
        Figure(Graph(2), "before", labels=[low, high]),
        Figure(Graph(2), "after", labels=[low_image, high_image]),
    )

    # In floats, where rounding may send two close numbers to one.
    x = trial.tensor([low, high])
    y = trial.component(leaky_relu)(x, float(slope))
    trial.note("At slope {}, the values {} become {}.", slope, x, y)

    increases = low_image < high_image
    never_decreases = bool(y[0] <= y[1])
    by_torch = torch.nn.functional.leaky_relu(x, float(slope))
    return increases and never_decreases and trial.same(y, by_torch)
