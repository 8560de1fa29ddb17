"""Guesses which of the solution's weights each of a student's parameters is meant to hold.

Here a *parameter* is always the student's, and a *weight* the solution's. A guess goes by names,
shapes and order, so it costs no call. Whoever asks must try it.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from math import prod

import numpy as np

from gnncheck.grading.matching.references import MOST_NUMBERS
from gnncheck.grading.running.answers import Shape
from gnncheck.reference.graphs.graph import Array


@dataclass(frozen=True)
class Layouts:
    """A student's parameters, and the solution's weights that they are to hold.

    Attributes:
        shapes, biases: those of the parameters, and which of them are only added.
        weights, weight_biases: the solution's values, and which of them are only added.
    """

    shapes: Mapping[str, Shape]
    biases: Collection[str]
    weights: Mapping[str, Array]
    weight_biases: Collection[str]

    def have_one_role(self, parameter: str, weight: str) -> bool:
        """Whether both are biases, or neither is."""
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
    """Each parameter without values gets the next spare weight of its role that fits it."""
    spare = {name: weight for name, weight in layouts.weights.items() if name not in values}
    for name, shape in layouts.shapes.items():
        if name in values or prod(shape) > MOST_NUMBERS:
            continue
        fitting = {}  # For each spare weight that fits, its values in the parameter's shape.
        for other, weight in spare.items():
            arranged = next(arrangements(weight.squeeze(), shape), None)
            if arranged is not None and layouts.have_one_role(name, other):
                fitting[other] = arranged
        if fitting:
            # One of its very shape comes before one that must be turned or reshaped.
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
