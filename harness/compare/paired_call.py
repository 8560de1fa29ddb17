"""Runs two sides with corresponding weights, and decides whether their outputs really differ.

A side takes its weights as one vector, the *flat weights*, and a *call number* selects its input
graph. One side is called the model, and the other the reference.

Matching tries unusual weights, such as all equal ones, under which rounding can grow very large: a
norm may divide one rounding error by another. So a gap counts only if it is far larger than the
change that jittering the weights causes.
"""

from typing import NamedTuple

import numpy as np

from gnncheck.compare.side import AGREEMENT, CannotRun, Side, gap_between
from gnncheck.reference.graphs.graph import Array

#: A gap is real if it is this many times the change that jittering the weights causes.
_TIMES_THE_JITTER = 30
#: Jitter changes each weight by about this many machine epsilons, so that all sums round anew.
_JITTER_EPSILONS = 1e3
#: But it changes no weight by much more than this share, which would be more than rounding.
_LARGEST_JITTER = 1e-6


class PairedCall(NamedTuple):
    """Flat weights for each side, under which equal models give equal outputs on this call."""

    model: Array
    reference: Array
    call_number: int


def shows_difference(model: Side, reference: Side, call: PairedCall) -> bool:
    """Whether the two sides clearly differ on this call. False if either cannot run."""
    try:
        model_run = model.run(call.model, call.call_number, gradient=False)
        reference_run = reference.run(call.reference, call.call_number, gradient=False)
        differ = outputs_differ(
            model, call.model, call.call_number, model_run.outputs, reference_run.outputs
        )
    except CannotRun:
        return False
    return differ is True


def outputs_differ(
    model: Side, flat_weights: Array, call_number: int, outputs: Array, expected: Array
) -> bool | None:
    """Whether ``outputs``, which the model gave with these weights, differ from ``expected``.

    The answer is None if the outputs are not finite, or if rounding could explain their gap.
    """
    gap = gap_between(outputs, expected)
    if gap is None:
        return None
    if gap <= AGREEMENT.rounding:
        return False

    jitter_size = min(_JITTER_EPSILONS * model.epsilon, _LARGEST_JITTER)
    noise = np.random.default_rng(0).standard_normal(len(flat_weights))
    jittered = model.run(flat_weights * (1 + jitter_size * noise), call_number, gradient=False)
    jitter_gap = gap_between(jittered.outputs, outputs)
    if jitter_gap is not None and jitter_gap < gap / _TIMES_THE_JITTER:
        return True
    return None
