"""``Side``: the interface through which a model is run while its weights are matched.

To *match* the weights of two models is to find which number of one model stands for which number
of the other. That takes only the shapes of a model's weights, and a way to run the model with any
values in them. Only arrays cross this interface, so the model may be in another process.

The weights travel as one float64 vector, the *flat weights*, and an *entry* is one number of that
vector. A [2, 3] matrix and a [3] bias give 9 entries: the two rows, and then the bias.
"""

from collections.abc import Mapping, Sequence
from enum import Enum, auto
from math import prod
from typing import NamedTuple, Protocol
from zlib import crc32

import numpy as np

from gnncheck.properties.engine.tolerance import Tolerance
from gnncheck.reference.graphs.graph import Array

#: How closely the outputs of two sides must agree. This leaves room for constants that were worked
#: out in float32, and for 1e-5 added to a degree.
AGREEMENT = Tolerance(1e-4, least_scale=1e-9)


class WeightType(Enum):
    """A batch norm's running statistics are matched along with the learnt weights."""

    LEARNT = auto()
    RUNNING_MEAN = auto()  # It is subtracted, where a bias would be added.
    RUNNING_VARIANCE = auto()  # It must stay positive.


class Weight(NamedTuple):
    """The description of one array of a model's state.

    Attributes:
        scale: the root mean square of the values that the model came with, if that is known. Some
            random weights are drawn at this scale. Otherwise a bias could swamp the rows of an
            embedding table, and all nodes would get nearly the same output.
    """

    name: str
    shape: tuple[int, ...]
    type: WeightType = WeightType.LEARNT
    scale: float | None = None

    @property
    def size(self) -> int:
        return prod(self.shape)


class Run(NamedTuple):
    """The result of one call of a side.

    Attributes:
        outputs: all the model's outputs as one vector, in an order that both sides share.
        gradient: [entries], the gradient of ``outputs @ cotangent(len(outputs), call_number)``
            with respect to the flat weights. It is None if no gradient was asked for.
    """

    outputs: Array
    gradient: Array | None = None


class CannotRun(Exception):
    """A side raised an error on one input. Matching usually goes on with the next input."""


class Side(Protocol):
    """One of two models that are compared."""

    @property
    def weights(self) -> Sequence[Weight]:
        """The model's weights. An array that several layers share is listed once."""

    @property
    def epsilon(self) -> float:
        """The machine epsilon of the least precise floats that a run computes in."""

    def run(self, flat_weights: Array, call_number: int, /, *, gradient: bool) -> Run:
        """Call the model with these weights, or raise ``CannotRun``.

        ``call_number`` selects the input graph, which must be the same on both sides. The number
        has no upper limit, so an implementation cycles through a dozen or so graphs.
        """


def cotangent(size: int, call_number: int) -> Array:
    """The random factors by which both sides multiply their outputs before differentiating."""
    # The second seed keeps these factors unrelated to any input that `call_number` has seeded.
    return np.random.default_rng([call_number, crc32(b"cotangent")]).standard_normal(size)


def run_with_gradient(side: Side, flat_weights: Array, call_number: int) -> tuple[Array, Array]:
    """The outputs and the gradient of one call."""
    outputs, gradient = side.run(flat_weights, call_number, gradient=True)
    assert gradient is not None
    return outputs, gradient


def num_entries(weights: Sequence[Weight]) -> int:
    return sum(weight.size for weight in weights)


def starts_of(weights: Sequence[Weight]) -> Array:
    """[weights + 1], the first entry of each weight, and then the number of all entries."""
    return np.cumsum([0, *(weight.size for weight in weights)])


def weight_holding(weights: Sequence[Weight], entries: Array) -> Array:
    """For each of the entries, the index in ``weights`` of the weight that it belongs to."""
    return np.asarray(np.searchsorted(starts_of(weights), entries, side="right") - 1)


def flattened(weights: Sequence[Weight], arrays: Mapping[str, Array]) -> Array:
    """The flat weights, from an array for each weight's name."""
    vectors = [np.ravel(arrays[weight.name]) for weight in weights]
    return np.concatenate([np.zeros(0), *vectors])


def by_name(weights: Sequence[Weight], flat: Array) -> dict[str, Array]:
    """A view of the flat vector for each weight, in that weight's shape."""
    return {
        weight.name: flat[start : start + weight.size].reshape(weight.shape)
        for weight, start in zip(weights, starts_of(weights), strict=False)
    }


def repeat_per_entry(weights: Sequence[Weight], per_weight: Sequence[float], dtype: type) -> Array:
    """[entries], where each entry has the value that ``per_weight`` gives for its weight."""
    sizes = np.array([weight.size for weight in weights], dtype=int)
    return np.repeat(np.array(per_weight, dtype=dtype), sizes)


def variance_mask(weights: Sequence[Weight]) -> Array:
    """[entries], whether each entry belongs to a running variance."""
    is_variance = [weight.type is WeightType.RUNNING_VARIANCE for weight in weights]
    return repeat_per_entry(weights, is_variance, bool)


def entry_signs(weights: Sequence[Weight]) -> Array:
    """[entries], -1 in a running mean and 1 elsewhere. Times this sign, a mean acts as a bias."""
    signs = [-1 if weight.type is WeightType.RUNNING_MEAN else 1 for weight in weights]
    return repeat_per_entry(weights, signs, np.int8)


def gap_between(first: Array, second: Array) -> float | None:
    """The gap between two sides' outputs. None if either has a NaN or an unshared infinity."""
    if first.shape != second.shape:
        return np.inf
    # An infinity that both sides give is a mask, as in attention scores, and is left out.
    is_masked = np.isinf(first) & (first == second)
    first, second = first[~is_masked], second[~is_masked]
    if not (np.isfinite(first).all() and np.isfinite(second).all()):
        return None
    return AGREEMENT.gap(second, first)
