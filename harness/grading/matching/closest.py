"""Finds the weights under which a layer that could not be matched comes closest to the solution.

Weights are usually matched by their gradients, which works only if the two layers are equal. But a
layer with one slip is often laid out much as the solution is, and its partial credit and feedback
need the weights that it was meant to have.

``Layouts`` has the shapes of the student's parameters, and the solution's weights. ``Values`` are
arrays for those parameters, by name. The function ``closeness`` runs the layer with them, and gives
1 if its answer is the solution's, and 0 if it is unrelated.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import combinations, islice
from math import prod

import numpy as np

from gnncheck.grading.key.cases import draw_weight
from gnncheck.grading.matching.blind_guesses import blind_guesses
from gnncheck.grading.matching.guesses import Layouts, Values
from gnncheck.grading.matching.sides import MOST_ENTRIES

#: The most further guesses to start from, for a layer that fuses or splits the weights.
_MOST_STARTS = 12
#: The most small rearrangements to try. Each takes one call of the layer.
_MOST_MOVES = 48
#: A smaller gain may be chance, and is no reason to leave the plainer arrangement.
_LEAST_GAIN = 0.05
#: If the closeness ends below this, all gains may be chance, and the best guess is kept.
_CONVINCING = 0.75


def closest_values(
    layouts: Layouts, guesses: Sequence[Values], closeness: Callable[[Values], float]
) -> Values:
    """Starts from the best guess, and keeps each small rearrangement that brings it closer."""
    guesses = [*guesses, *_fused_or_split(layouts, guesses[0])]
    starts = [with_the_rest_random(guess, layouts) for guess in guesses]
    scores = [closeness(start) for start in starts]
    start = starts[int(np.argmax(scores))]

    best, best_score = start, max(scores)
    for move in islice(_moves(layouts), _MOST_MOVES):
        if best_score == 1:
            break
        values = move(best)
        score = closeness(values)
        if score == 1 or score > best_score + _LEAST_GAIN:
            best, best_score = values, score
    return best if best_score >= _CONVINCING else start


def with_the_rest_random(guess: Values, layouts: Layouts) -> Values:
    """The guess, with random values in the matrices that it omits. Zeros would blank the output."""
    rng = np.random.default_rng(0)
    drawn = {name: draw_weight(rng, layouts.shapes[name]) for name in _matrices(layouts)}
    return {**drawn, **guess}


def _matrices(layouts: Layouts) -> list[str]:
    """The parameters that are neither biases nor single numbers."""
    sizes = {name: prod(shape) for name, shape in layouts.shapes.items()}
    return [
        name for name in sizes if 1 < sizes[name] <= MOST_ENTRIES and name not in layouts.biases
    ]


def _fused_or_split(layouts: Layouts, guess: Values) -> Iterator[Values]:
    """Further guesses, if the layer has as many numbers as the solution in other shapes."""
    own = _matrices(layouts)
    count = sum(prod(layouts.shapes[name]) for name in own)
    wanted = sum(
        weight.size for name, weight in layouts.weights.items() if name not in layouts.weight_biases
    )
    leaves_some_empty = any(name not in guess for name in own)
    if count == wanted and leaves_some_empty:
        yield from islice(blind_guesses(layouts), _MOST_STARTS)


def _moves(layouts: Layouts) -> Iterator[Callable[[Values], Values]]:
    """Each transposes a square matrix, or exchanges two parameters or the halves of one."""
    shapes = layouts.shapes
    names = _matrices(layouts)
    for name in names:
        if len(shapes[name]) == 2 and len(set(shapes[name])) == 1:
            yield partial(_transposed, name=name)
    for first, second in combinations(names, 2):
        if shapes[first] == shapes[second]:
            pairs = [(first, second), *_biases_beside(first, second, layouts)]
            yield partial(_exchanged, pairs=pairs)
    for name in names:  # Two things may have been concatenated in the other order.
        for axis, length in enumerate(shapes[name]):
            if length % 2 == 0:
                yield partial(_with_halves_exchanged, name=name, axis=axis)


def _with_halves_exchanged(values: Values, name: str, axis: int) -> Values:
    array = values[name]
    return {**values, name: np.roll(array, array.shape[axis] // 2, axis)}


def _transposed(values: Values, name: str) -> Values:
    return {**values, name: values[name].T.copy()}


def _biases_beside(first: str, second: str, layouts: Layouts) -> Iterator[tuple[str, str]]:
    """The biases of the two modules that hold these parameters, if each has one alike."""

    def biases_of(parameter: str) -> list[str]:
        module = parameter.rpartition(".")[0]
        return [name for name in layouts.biases if module and name.rpartition(".")[0] == module]

    one, other = biases_of(first), biases_of(second)
    if len(one) == len(other) == 1 and layouts.shapes[one[0]] == layouts.shapes[other[0]]:
        yield one[0], other[0]


def _exchanged(values: Values, pairs: list[tuple[str, str]]) -> Values:
    exchanged = dict(values)
    for first, second in pairs:
        if first in values and second in values:
            exchanged[first], exchanged[second] = values[second], values[first]
    return exchanged
