"""Tries ways to cut the solution's weights up and hand the pieces to a student's parameters.

It is *blind* in that it never runs the layer: whoever asks must try each guess. That is the last
resort where gradients cannot pair the weights, as with a layer that is wrong, or with a practice
file from release 0.2.0 or earlier, which stores none.

``Layouts`` has the shapes of the student's parameters, and the values of the solution's weights. A
*block* is a piece of those weights: a whole one, half of one, two joined, or a product of two.
"""

import heapq
from collections.abc import Iterator
from itertools import islice, product
from math import prod
from typing import NamedTuple

import numpy as np

from gnncheck.grading.matching.guesses import Layouts, arrangements
from gnncheck.reference.graphs.graph import Array

_MOST_GUESSES = 600
_MOST_COMBINATIONS = 30_000


class _Block(NamedTuple):
    """An array made from the solution's weights.

    Attributes:
        numbers: the entries that it accounts for, each as a weight's name and a flat index.
    """

    values: Array
    numbers: frozenset[tuple[str, int]]


def blind_guesses(layouts: Layouts) -> Iterator[dict[str, Array]]:
    """Ways to fill the parameters that use all the solution's nonzero weights, plainest first."""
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
    first_of_each = (0,) * len(options)
    waiting = [(0, first_of_each, 0)]  # The sum of the places, the places, and the last one raised.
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
        for arranged in arrangements(values, shape):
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
