"""Values for a student's parameters that follow from names and shapes, and cost no call."""

import heapq
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice, permutations, product
from math import prod
from typing import NamedTuple

import numpy as np

from gnncheck.grading.matching.references import MOST_NUMBERS
from gnncheck.grading.running.answers import Shape
from gnncheck.reference.graphs.graph import Array

_MOST_GUESSES = 600
_MOST_COMBINATIONS = 30_000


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
    layouts: Layouts, parameters: Sequence[str | None], weights: Sequence[str | None]
) -> dict[str, Array]:
    """Pairs the parameters with the weights in these orders, whatever their names are."""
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
        partners = [
            (other, arranged)
            for other, weight in spare.items()
            if layouts.have_one_role(name, other)
            for arranged in islice(_arrangements(weight.squeeze(), shape), 1)
        ]
        # One of its very shape comes before one that must be turned or reshaped.
        partners.sort(key=lambda partner: spare[partner[0]].shape != shape)
        if partners:
            other, values[name] = partners[0]
            del spare[other]
        elif name in layouts.biases:
            values[name] = np.zeros(shape, np.float32)
    return values


class _Block(NamedTuple):
    """An array made from the solution's weights.

    Attributes:
        numbers: the entries that it accounts for, each as a weight's name and a flat index.
    """

    values: Array
    numbers: frozenset[tuple[str, int]]


def blind_guesses(layouts: Layouts) -> Iterator[dict[str, Array]]:
    """Ways to fill the parameters that use all of the solution's nonzero weights, plainest first.

    Practice files up to release 0.2.0 need this: they store no gradients to pair the weights by.
    Each parameter gets a weight, half of one, or two of those joined, with its axes in any order.
    """
    options = {name: list(_fillings(layouts, name)) for name in layouts.shapes}
    options = {name: blocks for name, blocks in options.items() if blocks}
    nonzero_size = sum(weight.size for weight in layouts.weights.values() if weight.any())

    def uses_every_number(blocks: tuple[_Block, ...]) -> bool:
        return len(frozenset().union(*(block.numbers for block in blocks))) == nonzero_size

    combinations = islice(_plainest_first(list(options.values())), _MOST_COMBINATIONS)
    for blocks in islice(filter(uses_every_number, combinations), _MOST_GUESSES):
        yield {name: block.values for name, block in zip(options, blocks, strict=True)}


def _plainest_first(options: list[list[_Block]]) -> Iterator[tuple[_Block, ...]]:
    """Every way to take one block of each list, by the rising sum of their places."""
    # Places are raised from left to right only, so that each combination is reached once.
    waiting = [(0, (0,) * len(options), 0)]
    while waiting:
        total, places, last_raised = heapq.heappop(waiting)
        yield tuple(blocks[place] for blocks, place in zip(options, places, strict=True))
        for which in range(last_raised, len(options)):
            if places[which] + 1 < len(options[which]):
                raised = (*places[:which], places[which] + 1, *places[which + 1 :])
                heapq.heappush(waiting, (total + 1, raised, which))


def _fillings(layouts: Layouts, name: str) -> Iterator[_Block]:
    """What a parameter may hold, plainest first."""
    shape = layouts.shapes[name]
    blocks: list[_Block] = []
    for source, weight in layouts.weights.items():
        if weight.any() and layouts.have_one_role(name, source):
            blocks += _whole_and_halves(source, weight)
    blocks += list(_folded(blocks))
    blocks += list(_stacked_pairs(blocks, size=prod(shape)))

    seen = set()
    for values, numbers in blocks:
        for arranged in _arrangements(values, shape):
            if arranged.tobytes() not in seen:
                seen.add(arranged.tobytes())
                yield _Block(arranged, numbers)
    if name in layouts.biases:
        yield _Block(np.zeros(shape, np.float32), frozenset())


def _stacked_pairs(blocks: list[_Block], size: int) -> Iterator[_Block]:
    """Each two blocks of one shape that together have ``size`` entries, stacked on a new axis."""
    halves = [block for block in blocks if 2 * block.values.size == size]
    for first, second in product(halves, repeat=2):
        # One matrix may fill both projections. One vector twice would be a second head.
        is_one_vector_twice = first is second and first.values.ndim <= 1
        if first.values.shape == second.values.shape and not is_one_vector_twice:
            stacked = np.stack([first.values, second.values])
            yield _Block(stacked, first.numbers | second.numbers)


def _arrangements(values: Array, shape: Shape) -> Iterator[Array]:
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


def _folded(blocks: list[_Block]) -> Iterator[_Block]:
    """A matrix times a vector, as where scores are taken straight from the inputs."""
    vectors = [block for block in blocks if block.values.ndim == 1]
    matrices = [block for block in blocks if block.values.ndim == 2]
    for vector, matrix in product(vectors, matrices):
        for values in (matrix.values, matrix.values.T):
            if values.shape[1] == vector.values.size and not vector.numbers & matrix.numbers:
                yield _Block(values @ vector.values, vector.numbers)


def _whole_and_halves(name: str, weight: Array) -> Iterator[_Block]:
    """The weight itself, and both of its halves along each axis of even length."""
    whole = np.arange(weight.size).reshape(weight.shape).squeeze()  # Flat indices into it.
    parts = [whole]
    for axis, length in enumerate(whole.shape):
        if length % 2 == 0:
            parts += np.split(whole, 2, axis)
    for part in parts:
        numbers = frozenset((name, entry) for entry in part.ravel().tolist())
        yield _Block(np.asarray(weight.ravel()[part]).squeeze(), numbers)
