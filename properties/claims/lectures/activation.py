"""The claim that the leaky ReLU, ρ(x) = max(x, 0) + α min(x, 0), loses no information."""

from collections.abc import Iterator
from fractions import Fraction
from itertools import combinations
from typing import Literal

import torch
from hypothesis import strategies as st

from gnncheck.properties.claims.case import ClaimCase
from gnncheck.properties.claims.claim import Inputs, holds
from gnncheck.properties.claims.drawings import Chart, Series
from gnncheck.properties.claims.trial import Trial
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


def show_activation(trial: Trial, slope: Fraction, low: Fraction, high: Fraction) -> None:
    if not trial.explaining:
        return

    def series(name: str, style: Literal["line", "dots"], inputs: list[Fraction]) -> Series:
        outputs = [leaky_relu(x, slope) for x in inputs]
        return Series(name, style, list(map(float, inputs)), list(map(float, outputs)))

    reach = max(abs(low), abs(high)) * Fraction(5, 4)
    line = series("ρ(x)", "line", [-reach, Fraction(0), reach])
    dots = series("two inputs", "dots", [low, high])
    trial.show(Chart(f"the leaky ReLU with slope α = {slope}", [line, dots], "x"))


@holds(
    "leaky_relu.injective",
    "For a slope α > 0 the leaky ReLU is strictly increasing over the rationals. In floats it "
    "never decreases, and equals torch's.",
    Inputs(sweep=_small_cases, strategy=st.builds(_case, _POSITIVE, _RATIONAL, _POSITIVE)),
)
def injective(case: ClaimCase, trial: Trial) -> bool:
    """Both halves are lines with a positive slope, and they meet at 0. The plain ReLU sends all
    negative numbers to 0, and so forgets them.
    """
    slope, low, high = case.values["slope"], case.values["low"], case.values["high"]

    # In exact fractions.
    low_image = leaky_relu(low, slope)
    high_image = leaky_relu(high, slope)
    trial.prefer_as_example(low < 0 < high and slope < 1)
    show_activation(trial, slope, low, high)

    # In floats, where rounding may send two close numbers to one.
    x = trial.tensor([low, high])
    y = trial.component(leaky_relu)(x, float(slope))  # The user's own function, if they gave one.
    trial.note("At slope {}, the values {} become {}.", slope, x, y)

    increases = low_image < high_image
    never_decreases = bool(y[0] <= y[1])
    by_torch = torch.nn.functional.leaky_relu(x, float(slope))
    return increases and never_decreases and trial.same(y, by_torch)
