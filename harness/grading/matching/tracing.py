"""Matches a deep layer's parameters one operation at a time, by what each is applied to.

Once the weights before it are right, a student's matrix gets the same columns as one of the
solution's, perhaps in another order. So it is given that matrix, with its columns in that order.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from gnncheck.grading.matching.guesses import MAX_NUMBERS, Sides, paired
from gnncheck.grading.running.answers import Answer
from gnncheck.properties.engine.tolerance import ROUGHLY
from gnncheck.reference.graphs.graph import Array


@dataclass(frozen=True)
class WeightUse:
    """One operation on parameters.

    Attributes:
        names: its weight, and then any biases.
        axis: the weight's axis that meets the input's columns, if it is a matrix product.
        columns: ``[columns, cases]``, a weighted sum of each of the input's columns.
    """

    names: list[str]
    axis: int | None
    columns: Array


def weight_uses(answers: Sequence[Answer]) -> list[WeightUse]:
    """From one layer's answers on some cases in the mode WEIGHT_INPUTS."""
    if any(answer.error for answer in answers):
        return []
    uses = []
    for on_each_case in zip(*(answer.value for answer in answers), strict=False):
        names, axis, _ = on_each_case[0]
        sums = [np.asarray(sums) for others, _, sums in on_each_case if others == names]
        if len({each.shape for each in sums}) == 1:
            uses.append(WeightUse(names, axis, np.stack(sums, axis=1)))
    return uses


class ColumnMatcher:
    """The search for one layer's values.

    Args:
        wanted: the solution's uses. Of two with the same input, the first is taken first.
    """

    def __init__(self, sides: Sides, wanted: Sequence[WeightUse]) -> None:
        shapes = {name: shape for name, shape in sides.shapes.items() if prod(shape) <= MAX_NUMBERS}
        self._sides = replace(sides, shapes=shapes)
        self._wanted = wanted
        self._found: dict[str, Array] = {}
        #: For each of the solution's weights that was handed out, which of its columns.
        self._taken: dict[str, set[int]] = {}

    def match(
        self, uses_under: Callable[[Mapping[str, Array]], list[WeightUse]]
    ) -> dict[str, Array]:
        """Values under which as many operations as can be get the solution's inputs."""
        while True:
            found_before = len(self._found)
            values = self._with_the_rest_guessed()
            for use in uses_under(values):
                self._find_partner(use)
            if len(self._found) == found_before:
                return values

    def _with_the_rest_guessed(self) -> dict[str, Array]:
        sides = self._sides
        shapes = {name: shape for name, shape in sides.shapes.items() if name not in self._found}
        weights = {name: each for name, each in sides.weights.items() if name not in self._taken}
        return paired(replace(sides, shapes=shapes, weights=weights)) | self._found

    def _find_partner(self, use: WeightUse) -> None:
        name = use.names[0]
        if name in self._found or not all(each in self._sides.shapes for each in use.names):
            return
        namesakes_first = sorted(self._wanted, key=lambda partner: partner.names[0] != name)
        for partner in namesakes_first:
            if self._take_weight(use, partner):
                self._take_biases(use, partner)
                return

    def _take_weight(self, use: WeightUse, partner: WeightUse) -> bool:
        """Give the partner's weight to the use's parameter, if both get the same input."""
        name, source = use.names[0], partner.names[0]
        if source not in self._sides.weights:
            return False
        weight = self._sides.weights[source]
        shape = self._sides.shapes[name]
        taken = self._taken.get(source, set())

        are_matrices = len(shape) == 2 and weight.ndim == 2
        if are_matrices and use.axis is not None and partner.axis is not None:
            columns = _column_order(use.columns, partner.columns, taken)
            value = np.moveaxis(weight.take(columns, partner.axis), partner.axis, use.axis)
            if not columns or value.shape != shape:
                return False
        else:
            fits = prod(shape) == weight.size and self._sides.have_one_role(name, source)
            if taken or not fits or not ROUGHLY.agree(partner.columns, use.columns):
                return False
            columns = [0]  # It is taken whole.
            value = weight.reshape(shape)
        self._found[name] = value
        self._taken[source] = taken | set(columns)
        return True

    def _take_biases(self, use: WeightUse, partner: WeightUse) -> None:
        """Where one matrix is split into several, the first gets its bias."""
        sides = self._sides
        for name, source in zip(use.names[1:], partner.names[1:], strict=False):
            is_free = source in sides.weights and source not in self._taken
            if is_free and sides.weights[source].shape == sides.shapes[name]:
                self._found[name] = sides.weights[source]
                self._taken[source] = {0}
            elif name in sides.biases:
                self._found[name] = np.zeros(sides.shapes[name], np.float32)


def _column_order(columns: Array, wanted: Array, taken: set[int]) -> list[int]:
    """Which of the wanted columns each one is, or nothing if one of them is none."""
    slack = ROUGHLY.rounding / 10 * np.abs(wanted).max(initial=ROUGHLY.least_scale)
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
