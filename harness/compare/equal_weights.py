"""Compares two sides with the same value in all their weights.

Transposing or reordering equal numbers changes nothing. So if two models differ under equal
weights, no rearrangement of the weights can make them agree. These are the cheapest tests there
are, and they refuse most wrong models.

The *unknowns* of a side are the single numbers that its function depends on. Each unknown gets the
value. Two biases that are only added together are one unknown, so they get the value once.
"""

from typing import Any

import numpy as np

from gnncheck.compare.colouring import GRADIENT_GAP
from gnncheck.compare.paired_call import PairedCall, shows_difference
from gnncheck.compare.side import CannotRun, gap_between, run_with_gradient
from gnncheck.compare.unknowns import Unknowns
from gnncheck.reference.graphs.graph import Array

#: Outputs are compared once for each gain. The value of the weights is the gain over the largest
#: fan-in, so the widest layer multiplies the size of its inputs by about the gain.
_GAINS_FOR_OUTPUTS = (0.7, 2.1, -1.4)
#: Gradients are compared once, with this gain.
_GAIN_FOR_GRADIENTS = 1.5


def difference_at_equal_weights(model: Unknowns, reference: Unknowns) -> PairedCall | None:
    """A call with equal weights on which the two sides differ, or None if they agree."""
    fan_in = _largest_fan_in(model, reference)
    for call_number, gain in enumerate(_GAINS_FOR_OUTPUTS):
        value = float(f"{gain / fan_in:.2g}")  # Two digits, since a reproduction may print it.
        call = PairedCall(_filled_with(model, value), _filled_with(reference, value), call_number)
        if shows_difference(model.side, reference.side, call):
            return call
    return None


def gradients_agree_at_equal_weights(model: Unknowns, reference: Unknowns) -> bool:
    """Whether the two sides have the same gradients, in any order. True if there is no telling.

    This is sharper than comparing outputs: under equal weights, a final softmax gives every class
    the same output in any model.
    """
    value = _GAIN_FOR_GRADIENTS / _largest_fan_in(model, reference)
    sorted_gradients = []
    for unknowns in (model, reference):
        try:
            _, gradient = run_with_gradient(unknowns.side, _filled_with(unknowns, value), 0)
        except CannotRun:
            return True
        sorted_gradients.append(np.sort(unknowns.gradient_from(gradient)))
    gap = gap_between(*sorted_gradients)
    return gap is None or gap <= GRADIENT_GAP


def _filled_with(unknowns: Unknowns, value: float) -> Array:
    """The side's weights as one vector. A running variance gets the value without its sign."""
    return unknowns.flat_weights(np.where(unknowns.is_variance, abs(value), value))


def _largest_fan_in(model: Unknowns, reference: Unknowns) -> Any:
    return max(model.fan_ins.max(initial=1), reference.fan_ins.max(initial=1))
