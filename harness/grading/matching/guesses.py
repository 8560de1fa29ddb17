"""Guesses which of the solution's weights each of a student's parameters is meant to hold.

Here a *parameter* is always the student's, and a *weight* the solution's. A guess goes by names,
shapes and order, so it costs no call. Whoever asks must try it.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from math import prod

import numpy as np

from gnncheck.grading.matching.sides import MOST_ENTRIES
from gnncheck.grading.running.answers import Shape
from gnncheck.reference.graphs.graph import Array

#: Arrays by name: the solution's weights, or values for a student's parameters.
Values = Mapping[str, Array]


@dataclass(frozen=True)
class Layouts:
    """A student's parameters, and the solution's weights that they are to hold.

    Attributes:
        shapes: the shapes of the student's parameters.
        biases: the names of the student's biases, which are the parameters that are only added.
        weights: the solution's weights.
        weight_biases: the names of the solution's biases.
    """

    shapes: Mapping[str, Shape]
    biases: Collection[str]
    weights: Values
    weight_biases: Collection[str]

    def may_hold(self, parameter: str, weight: str) -> bool:
        """A bias may hold only a bias, and any other parameter only a weight that is no bias."""
        return (parameter in self.biases) == (weight in self.weight_biases)

    @property
    def has_room_for_biases(self) -> bool:
        needed = sum(self.weights[name].size for name in self.weight_biases)
        room = sum(prod(shape) for name, shape in self.shapes.items() if name in self.biases)
        return room >= needed


def first_guess(layouts: Layouts) -> dict[str, Array]:
    """Each parameter gets the weight of its name, or else the next one that fits it."""
    values = {}
    for name, shape in layouts.shapes.items():
        if name in layouts.weights and layouts.weights[name].shape == shape:
            values[name] = layouts.weights[name]
    return _completed_in_order(layouts, values)


def guess_in_order(
    layouts: Layouts, parameters: Sequence[str], weights: Sequence[str]
) -> dict[str, Array]:
    """Pairs the parameters with the weights in these orders, whatever their names are.

    Parameters that are not listed come last. Weights that are not listed are not handed out.
    """
    shapes = {name: layouts.shapes[name] for name in parameters if name in layouts.shapes}
    arrays = {name: layouts.weights[name] for name in weights if name in layouts.weights}
    ordered = replace(layouts, shapes={**shapes, **layouts.shapes}, weights=arrays)
    return _completed_in_order(ordered, {})


def _completed_in_order(layouts: Layouts, values: dict[str, Array]) -> dict[str, Array]:
    """Each parameter without values gets the next spare weight that it may hold and that fits."""
    spare = {name: weight for name, weight in layouts.weights.items() if name not in values}
    for name, shape in layouts.shapes.items():
        is_too_large = prod(shape) > MOST_ENTRIES  # Even zeros for it could fill the memory.
        if name in values or is_too_large:
            continue
        fitting = {}  # For each spare weight that fits, its values in the parameter's shape.
        for other, weight in spare.items():
            arranged = next(arrangements(weight.squeeze(), shape), None)
            if arranged is not None and layouts.may_hold(name, other):
                fitting[other] = arranged
        if fitting:
            # A weight of the very shape comes before one that must be transposed or reshaped.
            partner = min(fitting, key=lambda other: spare[other].shape != shape)
            values[name] = fitting[partner]
            del spare[partner]
        elif name in layouts.biases:
            values[name] = np.zeros(shape, np.float32)
    return values


def arrangements(values: Array, shape: Shape) -> Iterator[Array]:
    """The values in this shape, with their axes in each order. Nothing if the sizes differ.

    A [2, 3] matrix fills a [3, 2] one only by being transposed, and never by a mere reshape.
    """
    if values.size != prod(shape):
        return
    long_axes = tuple(length for length in shape if length != 1)
    are_both_matrices = values.ndim == len(long_axes) == 2
    for axes in permutations(range(values.ndim)):
        turned = values.transpose(axes)
        if not are_both_matrices or turned.shape == long_axes:
            yield turned.reshape(shape)
