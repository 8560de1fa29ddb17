"""Lists ways to cut the solution's weights up and hand the pieces to a student's parameters.

The guesses are *blind*: they go by shapes and never run the layer, so the caller must try each one.
They are the last resort where gradients cannot pair the weights. That happens with a layer that is
wrong, and with a practice file from release 0.2.0 or earlier, which stores no gradients.

``Layouts`` has the shapes of the student's parameters, and the values of the solution's weights. A
*block* is an array that is made from those weights: a whole weight, half of one, two stacked, or a
product of two. The last two suit the usual ways to write GAT, whose solution has a matrix ``W`` and
an attention vector for each end of an edge.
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
#: Most combinations of blocks leave some weight out. At most this many are looked at.
_MOST_COMBINATIONS = 30_000


class _Block(NamedTuple):
    """An array made from the solution's weights.

    Attributes:
        numbers: the solution's numbers that the block uses up, each as a weight's name and a flat
            index. A guess must use up all the solution's numbers.
    """

    values: Array
    numbers: frozenset[tuple[str, int]]


def blind_guesses(layouts: Layouts) -> Iterator[dict[str, Array]]:
    """Ways to fill the parameters that use all the solution's nonzero weights, plainest first."""
    options = {name: list(_fillings(layouts, name)) for name in layouts.shapes}
    # A parameter that no block fits is left out, and so keeps the values that it was built with.
    options = {name: blocks for name, blocks in options.items() if blocks}
    nonzero_size = sum(weight.size for weight in layouts.weights.values() if weight.any())

    def uses_every_number(blocks: tuple[_Block, ...]) -> bool:
        return len(frozenset().union(*(block.numbers for block in blocks))) == nonzero_size

    combinations = islice(_plainest_first(list(options.values())), _MOST_COMBINATIONS)
    for blocks in islice(filter(uses_every_number, combinations), _MOST_GUESSES):
        yield {name: block.values for name, block in zip(options, blocks, strict=True)}


def _plainest_first(options: list[list[_Block]]) -> Iterator[tuple[_Block, ...]]:
    """Every way to take one block from each list, by the rising sum of the blocks' indices.

    Each list has its plainest block first. Two lists give the indices (0, 0), (0, 1), (1, 0), ...
    """
    # Indices are raised from left to right only, so that each combination is reached once.
    first_of_each = (0,) * len(options)
    # Each item is the sum of the indices, the indices, and the list whose index was raised last.
    waiting = [(0, first_of_each, 0)]
    while waiting:
        total, indices, last_raised = heapq.heappop(waiting)
        yield tuple(blocks[index] for blocks, index in zip(options, indices, strict=True))
        for which in range(last_raised, len(options)):
            if indices[which] + 1 < len(options[which]):
                raised = (*indices[:which], indices[which] + 1, *indices[which + 1 :])
                heapq.heappush(waiting, (total + 1, raised, which))


def _fillings(layouts: Layouts, name: str) -> Iterator[_Block]:
    """The blocks that the named parameter may hold, in its shape, the plainest first."""
    shape = layouts.shapes[name]
    blocks: list[_Block] = []
    for source, weight in layouts.weights.items():
        if weight.any() and layouts.may_hold(name, source):
            blocks += _whole_and_halves(source, weight)
    blocks += list(_matrix_vector_products(blocks))
    blocks += list(_stacked_pairs(blocks, size=prod(shape)))

    seen = set()
    for values, numbers in blocks:
        for arranged in arrangements(values, shape):
            if arranged.tobytes() not in seen:
                seen.add(arranged.tobytes())
                yield _Block(arranged, numbers)
    if name in layouts.biases:  # The student may have more biases than the solution.
        yield _Block(np.zeros(shape, np.float32), frozenset())


def _stacked_pairs(blocks: list[_Block], size: int) -> Iterator[_Block]:
    """Each two blocks of one shape that together have ``size`` entries, stacked on a new axis."""
    halves = [block for block in blocks if 2 * block.values.size == size]
    for first, second in product(halves, repeat=2):
        # A student may project senders and receivers with two stacked matrices, where the solution
        # uses one matrix for both. So a matrix may be taken twice. A vector may not: a layer that
        # needs an attention vector twice has a second head, and is another layer.
        is_one_vector_twice = first is second and first.values.ndim <= 1
        if first.values.shape == second.values.shape and not is_one_vector_twice:
            stacked = np.stack([first.values, second.values])
            yield _Block(stacked, first.numbers | second.numbers)


def _matrix_vector_products(blocks: list[_Block]) -> Iterator[_Block]:
    """Each matrix times each vector.

    The solution may score a node as ``a · (W x)``, which is ``(Wᵀ a) · x``. A student who scores
    ``x`` directly needs the vector ``Wᵀ a``. That block uses up only ``a``, since the layer must
    still hold ``W`` itself for its messages.
    """
    vectors = [block for block in blocks if block.values.ndim == 1]
    matrices = [block for block in blocks if block.values.ndim == 2]
    for vector, matrix in product(vectors, matrices):
        for values in (matrix.values, matrix.values.T):
            overlap = vector.numbers & matrix.numbers
            if values.shape[1] == vector.values.size and not overlap:
                yield _Block(values @ vector.values, vector.numbers)


def _whole_and_halves(name: str, weight: Array) -> Iterator[_Block]:
    """The weight itself, and both of its halves along each axis of even length."""
    whole = np.arange(weight.size).reshape(weight.shape).squeeze()  # Flat indices into it.
    pieces = [whole]
    for axis, length in enumerate(whole.shape):
        if length % 2 == 0:
            pieces += np.split(whole, 2, axis)
    for piece in pieces:
        numbers = frozenset((name, entry) for entry in piece.ravel().tolist())
        yield _Block(np.asarray(weight.ravel()[piece]).squeeze(), numbers)
