"""Draws random weights that keep each layer's outputs about as large as its inputs.

The weights of a model are laid end to end in one vector, and an *entry* is one number of that
vector. The *fan-in* of a matrix is the number of inputs that each of its units sums.
"""

from collections.abc import Sequence
from enum import Enum, auto

import numpy as np

from gnncheck.compare.side import Weight, entry_signs, repeat_per_entry, variance_mask
from gnncheck.reference.graphs.graph import Array

#: A weight that is all zero, as a new bias is, gets this scale divided by its fan-in.
_LEAST_SCALE = 0.03
#: Weights that are drawn at the model's own scales are made this much larger.
_OWN_SCALE_GAIN = 1.5
#: A norm divides by the root of its running variance, so a variance is at least this.
_LEAST_VARIANCE = 0.5


class Distribution(Enum):
    """How to draw the weights. Positive weights switch on units that a ReLU would hold at zero."""

    CENTRED = auto()
    SLIGHTLY_POSITIVE = auto()
    MORE_POSITIVE = auto()
    ALL_POSITIVE = auto()
    OWN_SCALES = auto()  # Centred, with each weight at the scale that the model came with.


#: The expected sum of one unit's incoming weights.
_EXPECTED_SUMS = {
    Distribution.CENTRED: 0.0,
    Distribution.SLIGHTLY_POSITIVE: 1.0,
    Distribution.MORE_POSITIVE: 2.0,
}


def random_weights(
    weights: Sequence[Weight],
    rng: np.random.Generator,
    distribution: Distribution = Distribution.CENTRED,
) -> Array:
    """[entries], random values for all these weights."""
    fan_ins = entry_fan_ins(weights)
    noise = rng.standard_normal(len(fan_ins))
    # A batch norm subtracts its running mean. So for the effect of a positive bias, a mean must be
    # negative. The sign is -1 for the entries of a mean, and 1 for all others.
    signs = entry_signs(weights)
    if distribution is Distribution.OWN_SCALES:
        values = _OWN_SCALE_GAIN * noise * entry_scales(weights)
    elif distribution is Distribution.ALL_POSITIVE:
        values = np.abs(noise) / fan_ins * signs
    else:
        means = _EXPECTED_SUMS[distribution] / fan_ins * signs
        values = noise / np.sqrt(fan_ins) + means
    is_variance = variance_mask(weights)
    values[is_variance] = _LEAST_VARIANCE + np.abs(values[is_variance])
    return np.asarray(values)


def entry_fan_ins(weights: Sequence[Weight]) -> Array:
    """[entries], the fan-in of each entry's weight."""
    return repeat_per_entry(weights, [_fan_in(weight) for weight in weights], np.float32)


def entry_scales(weights: Sequence[Weight]) -> Array:
    """[entries], the typical size of the values in each entry's weight."""
    return repeat_per_entry(weights, [_scale(weight) for weight in weights], np.float32)


def _scale(weight: Weight) -> float:
    if weight.scale is None:  # The scale is not known, so take that of a usual initialisation.
        return float(_fan_in(weight) ** -0.5)
    return max(weight.scale, _LEAST_SCALE / _fan_in(weight))


def _fan_in(weight: Weight) -> int:
    """The longest axis, since a shape does not show which axis is summed over. A vector has 1."""
    long_axes = [length for length in weight.shape if length > 1]
    return max(long_axes) if len(long_axes) > 1 else 1
