"""Takes a result apart into its outputs, and measures how closely one follows another.

A solution has several *outputs* if it always gives a tuple of one length, or a dict with the same
strings as keys. Each is known by its *name*: its place or its key. Any other result is one output,
with the name ``WHOLE``. The *work* is the student's code.
"""

from collections.abc import Sequence

import numpy as np

from gnncheck.grading.running.answers import Answer, agree, distance
from gnncheck.properties.engine.tolerance import ROUGHLY
from gnncheck.reference.graphs.graph import Array

OutputName = int | str | None
WHOLE = None

#: A tuple or dict of more items than this counts as one output.
_MOST_OUTPUTS = 12
#: Fewer numbers than this may be correlated by chance.
_TELLING_NUMBERS = 6


def output_names(answers: Sequence[Answer]) -> list[OutputName]:
    """The names of the outputs that all of a solution's answers have."""
    names = _names_in(answers[0])
    if 1 < len(names) <= _MOST_OUTPUTS and all(_names_in(each) == names for each in answers):
        return names
    return [WHOLE]


def _names_in(answer: Answer) -> list[OutputName]:
    value = answer.value
    if isinstance(value, tuple):
        return list(range(len(value)))
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return list(value)
    return []


def output_pair(expected: Answer, actual: Answer, name: OutputName) -> tuple[Answer, Answer]:
    """The solution's output of this name, and what stands for it in the work's answer."""
    if name is WHOLE or expected.error:
        return expected, actual
    wanted = Answer.of(expected.value[name])
    if actual.error:
        return wanted, actual

    given = actual.value
    is_sequence = isinstance(given, list | tuple)
    if isinstance(name, str) and isinstance(given, dict):
        return wanted, Answer.of(given.get(name))
    if isinstance(name, int) and is_sequence and len(given) == len(expected.value):
        return wanted, Answer.of(given[name])
    # It gives more or fewer outputs, so places mean nothing. Only a right one is credited.
    offers = [Answer.of(each) for each in given] if is_sequence else [actual]
    return wanted, next((offer for offer in offers if agree(wanted, offer)), Answer())


def largest_distance(expected: Answer, actual: Answer, names: Sequence[OutputName]) -> float:
    """The distance of two answers in units of the tolerance, with each output on its own scale.

    Suppose that one output is near 0.1 and another is 5,000. On one scale for both, any small value
    would pass for the first.
    """
    distances = [distance(expected, actual)]
    if names != [WHOLE] and np.isfinite(distances[0]):
        # An output is not found if the work packs all into one array. The whole then decides.
        of_outputs = [distance(*output_pair(expected, actual, name)) for name in names]
        distances += filter(np.isfinite, of_outputs)
    return max(distances)


def in_words(name: OutputName) -> str:
    if name is WHOLE:
        return "result"
    return f"output {name + 1}" if isinstance(name, int) else f"result under {name!r}"


def closeness(expected: Answer, actual: Answer, by_column: bool = True) -> float:
    """From 0 for unrelated numbers to 1 for equal ones: how far they rise and fall together.

    ``by_column`` first takes away each column's mean, which the last layer alone may decide.
    """
    if agree(expected, actual):
        return 1.0
    if not actual.has_structure_of(expected) or not actual.finite:
        return 0.0
    if not by_column:
        return correlation(expected.numbers, actual.numbers)
    return correlation(_less_column_means(expected), _less_column_means(actual))


def can_show_closeness(expected: Answer) -> bool:
    """Whether it has enough numbers for a correlation, and they are not all alike."""
    numbers = expected.numbers
    return len(numbers) >= _TELLING_NUMBERS and _varies(numbers)


def correlation(first: Array, second: Array) -> float:
    """Pearson's, or 0 where that is negative or means nothing."""
    if len(first) < _TELLING_NUMBERS or not (_varies(first) and _varies(second)):
        return 0.0
    # Scaled first, since the squares of large numbers would overflow.
    scaled = [numbers / np.abs(numbers).max() for numbers in (first, second)]
    return max(float(np.corrcoef(scaled)[0, 1]), 0.0)


def _varies(numbers: Array) -> bool:
    return not ROUGHLY.agree(numbers, np.full_like(numbers, numbers[0]))


def _less_column_means(answer: Answer) -> Array:
    """The answer's numbers in one vector, each less the mean of its column, or of its only row."""
    parts = [np.zeros(0)]
    for array in answer.arrays:
        if array.size:
            values = np.atleast_1d(array).astype(float)
            has_rows = len(values) > 1
            parts.append((values - values.mean(axis=0 if has_rows else None)).ravel())
    return np.concatenate(parts)
