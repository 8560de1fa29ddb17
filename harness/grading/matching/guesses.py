"""The two sides of a match, and the first guess at it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import prod

import numpy as np

from gnncheck.grading.running.answers import Shape
from gnncheck.reference.graphs.graph import Array

#: No layer at these widths has more, and values for one that claims to would fill the memory.
MAX_NUMBERS = 100_000


@dataclass(frozen=True)
class Sides:
    """A student's parameters, and the solution's weights that they are to hold.

    Attributes:
        shapes, biases: those of the parameters, and which of them are only added.
        weights, weight_biases: the solution's values, and which of them are only added.
    """

    shapes: Mapping[str, Shape]
    biases: frozenset[str]
    weights: Mapping[str, Array]
    weight_biases: frozenset[str]

    def have_one_role(self, parameter: str, weight: str) -> bool:
        """Whether both are biases, or neither is."""
        return (parameter in self.biases) == (weight in self.weight_biases)


@dataclass(frozen=True)
class Guess:
    """Values for a student's parameters. Any that it leaves out stay as they were built.

    Attributes:
        recipe: how each was made from the solution's weights, in words that fit any widths.
    """

    values: dict[str, Array]
    recipe: Mapping[str, str] = field(default_factory=dict)


def paired(sides: Sides) -> dict[str, Array]:
    """Each parameter gets the weight of its name, or else the next one of its shape and role."""
    values = {}
    for name, shape in sides.shapes.items():
        if name in sides.weights and sides.weights[name].shape == shape:
            values[name] = sides.weights[name]

    spare = {name: weight for name, weight in sides.weights.items() if name not in values}
    for name, shape in sides.shapes.items():
        if name in values or prod(shape) > MAX_NUMBERS:
            continue
        partners = [
            other
            for other, weight in spare.items()
            if weight.shape == shape and sides.have_one_role(name, other)
        ]
        if partners:
            values[name] = spare.pop(partners[0])
        elif name in sides.biases:
            values[name] = np.zeros(shape, np.float32)
    return values
