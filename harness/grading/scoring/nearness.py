"""Tells a near miss from nonsense, by its answers alone.

Each function takes *pairs* of the solution's answer and the work's wrong one, for several cases.
No code is read, so work that behaves alike gets the same mark however it is written.
"""

from collections.abc import Sequence
from statistics import median

import numpy as np

from gnncheck.grading.key.outputs import can_show_closeness, closeness, correlation
from gnncheck.grading.running.answers import Answer
from gnncheck.grading.scoring.relations import relation
from gnncheck.reference.graphs.graph import Array

Pairs = Sequence[tuple[Answer, Answer]]

#: Work is a near miss from this correlation with the solution's answers.
_CLOSE = 0.8
#: From this correlation, work gets half of the credit of a near miss.
_FAIRLY_CLOSE = 0.5
#: Work must follow the solution's answers better than the size of the input does, by this much.
_BETTER_THAN_SIZE = 0.05


def nearness(pairs: Pairs, sizes: Sequence[int]) -> float:
    """1 for a near miss, 0.5 for one further off, else 0. ``sizes`` are those of the inputs."""
    if relation(pairs):  # A simple one, such as a constant factor.
        return 1
    if all(len(answer.numbers) == 1 for pair in pairs for answer in pair):
        return _of_single_numbers(pairs, sizes)
    return _of_arrays(pairs)


def _of_arrays(pairs: Pairs) -> float:
    """The nearness of arrays, by the median over the cases of their correlation."""
    # Whole numbers are often names, as of nodes, and those are correlated by accident.
    telling = [pair for pair in pairs if can_show_closeness(pair[0]) and _has_floats(pair[0])]
    if not telling:
        return 0
    typical = median(closeness(*pair) for pair in telling)
    if typical >= _CLOSE:
        return 1
    # A mistake early in a deep network changes much, but right later layers still give each column
    # its mean. So this correlation keeps the columns' means, which `closeness` normally removes.
    has_later_layers = median(closeness(*pair, by_column=False) for pair in telling) >= _CLOSE
    return 0.5 if typical >= _FAIRLY_CLOSE or has_later_layers else 0


def _of_single_numbers(pairs: Pairs, sizes: Sequence[int]) -> float:
    """The nearness of single numbers, by the correlation of their ranks across the cases."""
    wanted = _ranks([expected.numbers[0] for expected, _ in pairs])
    got = _ranks([actual.numbers[0] for _, actual in pairs])
    found = correlation(wanted, got)
    by_size = max(correlation(wanted, _ranks(sizes)), correlation(-wanted, _ranks(sizes)))
    if found < by_size + _BETTER_THAN_SIZE:
        return 0
    if found >= _CLOSE:
        return 1
    return 0.5 if found >= _FAIRLY_CLOSE else 0


def _ranks(numbers: Sequence[float]) -> Array:
    """Equal numbers have one rank."""
    return np.searchsorted(np.sort(numbers), numbers).astype(float)


def _has_floats(answer: Answer) -> bool:
    return any(array.dtype.kind == "f" for array in answer.arrays)
