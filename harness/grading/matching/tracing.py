"""Matches a deep layer's parameters one operation at a time, by what each is applied to.

Once the weights before it are right, a student's matrix gets the same columns as one of the
solution's, perhaps in another order. So it is given that matrix, with its columns in that order.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from gnncheck.grading.matching.matching import MAX_NUMBERS, Values, is_bias
from gnncheck.grading.running.answers import FLOATS, Answer, Shape
from gnncheck.reference.graphs.graph import Array


@dataclass(frozen=True)
class Use:
    """An operation on parameters. :class:`WeightInputs` explains the fields.

    Attributes:
        columns: a row for each column of the input, with its weighted sum on each case.
    """

    names: list[str]
    axis: int | None
    columns: Array


def uses_in(answers: Sequence[Answer]) -> list[Use]:
    """From one layer's answers on some cases in the mode WEIGHT_INPUTS."""
    if any(answer.error for answer in answers):
        return []
    uses = []
    for same in zip(*(answer.value for answer in answers), strict=False):
        names, axis, _ = same[0]
        sums = [np.asarray(sums) for others, _, sums in same if others == names]
        if len({each.shape for each in sums}) == 1:
            uses.append(Use(names, axis, np.stack(sums, axis=1)))
    return uses


def paired(shapes: Mapping[str, Shape], weights: Mapping[str, Array]) -> Values:
    """Each parameter gets the weight of its name, or else the next one of its shape."""
    values = Values(
        {n: weights[n] for n in shapes if n in weights if weights[n].shape == shapes[n]}
    )
    spare = [name for name in weights if name not in values]
    for name, shape in shapes.items():
        if name in values or prod(shape) > MAX_NUMBERS:
            continue
        alike = (n for n in spare if weights[n].shape == shape and is_bias(n) == is_bias(name))
        if (partner := next(alike, None)) is not None:
            spare.remove(partner)
            values[name] = weights[partner]
        elif is_bias(name):
            values[name] = np.zeros(shape, np.float32)
    return values


class Tracer:
    """The search for one layer's values.

    Args:
        wanted: the solution's uses. Of two with the same input, the first is taken first.
    """

    def __init__(
        self, shapes: Mapping[str, Shape], weights: Mapping[str, Array], wanted: Sequence[Use]
    ) -> None:
        self._shapes = {name: shape for name, shape in shapes.items() if prod(shape) <= MAX_NUMBERS}
        self._weights, self._wanted = weights, wanted
        self._settled: dict[str, Array] = {}
        #: For each of the solution's parameters that was handed out, which of its columns.
        self._taken: dict[str, set[int]] = {}

    def trace(self, uses_under: Callable[[Values], list[Use]]) -> Values:
        """Values under which as many operations as can be get the solution's inputs."""
        while True:
            count, values = len(self._settled), self._values()
            for use in uses_under(values):
                name = use.names[0]
                if name not in self._settled and all(n in self._shapes for n in use.names):
                    for partner in sorted(self._wanted, key=lambda other: other.names[0] != name):
                        if self._settle(use, partner):
                            break
            if len(self._settled) == count:
                return values

    def _values(self) -> Values:
        shapes = {n: shape for n, shape in self._shapes.items() if n not in self._settled}
        weights = {n: weight for n, weight in self._weights.items() if n not in self._taken}
        return Values(paired(shapes, weights) | self._settled)

    def _settle(self, use: Use, partner: Use) -> bool:
        (name, *biases), (source, *sources) = use.names, partner.names
        if source not in self._weights:
            return False
        weight, shape = self._weights[source], self._shapes[name]
        taken = self._taken.get(source, set())
        if use.axis is None or partner.axis is None or not len(shape) == weight.ndim == 2:
            same = prod(shape) == weight.size and is_bias(name) == is_bias(source)
            if taken or not same or not FLOATS.agree(partner.columns, use.columns):
                return False
            order, value = [0], weight.reshape(shape)
        else:
            order = _column_order(use.columns, partner.columns, taken)
            value = np.moveaxis(weight.take(order, partner.axis), partner.axis, use.axis)
            if not order or value.shape != shape:
                return False
        self._settled[name], self._taken[source] = value, taken | set(order)
        # Where one matrix is split into several, the first gets its bias.
        for bias, other in zip(biases, sources, strict=False):
            left = other in self._weights and other not in self._taken
            if left and self._weights[other].shape == self._shapes[bias]:
                self._settled[bias], self._taken[other] = self._weights[other], {0}
            elif is_bias(bias):
                self._settled[bias] = np.zeros(self._shapes[bias], np.float32)
        return True


def _column_order(columns: Array, wanted: Array, taken: set[int]) -> list[int]:
    """Which of the wanted columns each one is, or nothing if one of them is none."""
    slack = FLOATS.rounding / 10 * max(np.abs(wanted).max(initial=0), FLOATS.least_scale)
    order: list[int] = []
    for column in columns:
        if column.shape != wanted.shape[1:]:
            return []
        close = np.flatnonzero(np.abs(wanted - column).max(axis=1) <= slack).tolist()
        free = [place for place in close if place not in taken and place not in order]
        if not free:
            return []
        # Dead units all look alike. Keep them beside their neighbours.
        following = order[-1] + 1 if order else 0
        order.append(following if following in free else free[0])
    return order
