"""The claim about the leaky ReLU."""

from fractions import Fraction
from itertools import combinations, product

import torch
from hypothesis import strategies as st

from gnncheck.properties.claims.case import ClaimCase
from gnncheck.properties.claims.claim import Inputs, holds
from gnncheck.properties.claims.outcome import Figure
from gnncheck.properties.claims.trial import Trial
from gnncheck.reference.graphs.graph import Graph
from gnncheck.reference.ops.activation import leaky_relu

_HALVES = [Fraction(k, 2) for k in range(-4, 5)]
_POSITIVE = st.builds(Fraction, st.integers(1, 10**6), st.integers(1, 10**6))
_RATIONAL = st.builds(Fraction, st.integers(-(10**6), 10**6), st.integers(1, 10**6))


def _case(slope: Fraction, low: Fraction, gap: Fraction) -> ClaimCase:
    return ClaimCase(values={"slope": slope, "low": low, "high": low + gap})


@holds(
    "leaky_relu.injective",
    "For a slope α > 0 the leaky ReLU is strictly increasing over the rationals. In floats it "
    "never decreases, and equals torch's.",
    Inputs(
        lambda: (
            _case(slope, low, high - low)
            for slope, (low, high) in product(
                [Fraction(1, 5), Fraction(1), Fraction(3)], combinations(_HALVES, 2)
            )
        ),
        st.builds(_case, _POSITIVE, _RATIONAL, _POSITIVE),
    ),
)
def injective(case: ClaimCase, trial: Trial) -> bool:
    """Both halves are lines with a positive slope, and they meet at 0. The plain ReLU sends all
    negative numbers to 0, and so forgets them.
    """
    slope, low, high = (case.values[name] for name in ("slope", "low", "high"))
    x = trial.tensor([low, high])
    y = trial.component(leaky_relu)(x, float(slope))
    trial.show(
        Figure(Graph(2), "before", labels=[low, high]),
        Figure(Graph(2), "after", labels=[leaky_relu(low, slope), leaky_relu(high, slope)]),
    )
    trial.note("At slope {}, the values {} become {}.", slope, x, y)
    return (
        leaky_relu(low, slope) < leaky_relu(high, slope)
        and bool(y[0] <= y[1])
        and trial.same(y, torch.nn.functional.leaky_relu(x, float(slope)))
    )
