"""Compares the distribution of a student's random result with that of the solution's.

A *draw* is the result of one call. The student's code, called the *work*, and the solution are each
called ``DRAWS`` times on the same arguments. Every draw is reduced to a row of summary statistics,
such as its size, its mean and its largest number. That gives two arrays ``[draws, statistics]``.
Each column gets a two-sample Kolmogorov-Smirnov test, with a bound that holds for any distribution.

A task may list values to try for some arguments, such as ``p = [0.1, 0.5]``. A *combination* takes
one value for each such argument, and every combination is sampled.
"""

from collections import defaultdict
from collections.abc import Sequence
from math import log, sqrt
from typing import NamedTuple

import numpy as np

from gnncheck.grading.key.cases import TaskCase
from gnncheck.grading.key.key import Key
from gnncheck.grading.key.structures import LARGE_FEATURES, LARGE_GRAPHS, LONG, ODD_FEATURES
from gnncheck.grading.key.work import Work
from gnncheck.grading.running.answers import Answer
from gnncheck.grading.running.sampling import DRAWS, STATISTICS, UNORDERED, Draws
from gnncheck.properties.engine.tolerance import ROUGHLY
from gnncheck.reference.graphs.graph import Array

#: The chance that right work is found to have another distribution.
FALSE_ALARMS = 1e-6
#: About this many cases are sampled in all, but at least one for each combination.
_SAMPLED_CASES = 3
#: The sorts of input that are too large or too unusual to sample.
_EXTREME_GROUPS = (LARGE_FEATURES, LARGE_GRAPHS, LONG, ODD_FEATURES)


class OtherDistribution(NamedTuple):
    """How the work's draws differ from the solution's on a case.

    Attributes:
        is_near_miss: whether the work is at least random, with draws of the solution's sizes.
        only_in_order: whether the draws differ only in where each number stands.
    """

    case: TaskCase
    message: str
    is_near_miss: bool = False
    only_in_order: bool = False


def differing_columns(first: Array, second: Array, false_alarms: float = FALSE_ALARMS) -> list[int]:
    """Of two arrays ``[draws, numbers]``, the columns whose distributions differ."""
    draws, numbers = first.shape
    # Values within a column's slack of each other differ only by rounding, and count as equal.
    slacks = ROUGHLY.rounding * np.abs(first).max(axis=0, initial=ROUGHLY.least_scale)
    first, second = np.sort(first, axis=0), np.sort(second, axis=0)

    def excess(low: Array, high: Array, slack: float) -> float:
        """The furthest that the empirical CDF of ``low`` rises above that of ``high``."""
        ahead = np.searchsorted(low, low, "right") - np.searchsorted(high, low + slack, "right")
        return float(ahead.max() / draws)

    # By chance, one column's CDFs are further apart than d with probability 2 exp(-draws * d^2).
    # This d makes the sum of that over all the columns equal to `false_alarms`.
    bound = sqrt(log(2 * max(numbers, 1) / false_alarms) / draws)
    columns = enumerate(zip(first.T, second.T, slacks, strict=True))
    return [
        column
        for column, (one, other, slack) in columns
        if max(excess(one, other, slack), excess(other, one, slack)) > bound
    ]


def distributions_differ(expected: Answer, actual: Answer) -> bool:
    """Whether two answers of many draws come from different distributions."""
    if expected.error:
        return False
    if not actual.has_structure_of(expected):
        return True
    return bool(differing_columns(expected.arrays[0], actual.arrays[0]))


def other_distributions(key: Key, work: Work, only: Sequence[TaskCase]) -> list[OtherDistribution]:
    """Each sampled case on which the work's draws differ, among the cases in ``only``."""
    cases = sampled_cases(key)
    found = []
    for case in cases:
        if case not in only:
            continue
        wanted = solution_draws(key, case)
        actual = work.examine(case, Draws(seed=2))
        if wanted.error:  # The solution then loses marks itself, which tells the teacher.
            found.append(OtherDistribution(case, f"the solution fails in a draw: {wanted.error}"))
        elif not actual.has_structure_of(wanted):
            found.append(OtherDistribution(case, f"it fails in some draws: {actual.error}"))
        elif other := _compared(case, wanted.arrays[0], actual.arrays[0], len(cases)):
            found.append(other)
    return found


def _compared(
    case: TaskCase, wanted: Array, got: Array, num_cases: int
) -> OtherDistribution | None:
    """How two arrays ``[draws, statistics]`` differ in distribution, or None if they do not."""
    columns = differing_columns(wanted, got, FALSE_ALARMS / num_cases)
    if not columns:
        return None
    all_draws_are_alike = (got == got[0]).all()
    if all_draws_are_alike:
        return OtherDistribution(case, f"it is not random: {DRAWS} calls gave the same result")

    differences: dict[str, str] = {}  # A phrase for each statistic that differs, by its name.
    for column in columns:
        expected, actual = wanted[:, column].mean(), got[:, column].mean()
        name = STATISTICS[column]
        # One name may cover several columns. The mean of just one would tell the student nothing.
        is_readable = STATISTICS.count(name) == 1
        figures = f" ({actual:.3g} on average, where {expected:.3g} is expected)"
        differences.setdefault(name, name + figures if is_readable else name)
    listed = ", and in ".join(list(differences.values())[:3])
    message = f"its results have another distribution: over {DRAWS} calls, it differs in {listed}"
    # The first statistic is a draw's size, and those that ignore order come before the others.
    has_right_sizes = 0 not in columns
    only_in_order = min(columns) >= len(UNORDERED)
    return OtherDistribution(
        case, message, is_near_miss=has_right_sizes, only_in_order=only_in_order
    )


def sampled_cases(key: Key) -> list[TaskCase]:
    """The cases to sample: for each combination, a few ordinary ones of middling sizes."""
    by_combination = defaultdict(list)
    for case in sorted(key.cases.all, key=lambda case: case.size):
        by_combination[key.cases.combination_of(case)].append(case)
    count = max(_SAMPLED_CASES // len(by_combination), 1)
    sampled = []
    for cases in by_combination.values():
        ordinary = [case for case in cases if case.group not in _EXTREME_GROUPS] or cases
        # Three cases are taken at 1/4, 2/4 and 3/4 of the way from the smallest to the largest.
        for step in range(1, count + 1):
            sampled.append(ordinary[len(ordinary) * step // (count + 1)])
    return list(dict.fromkeys(sampled))


def solution_draws(key: Key, case: TaskCase) -> Answer:
    """The statistics of the solution's draws. The key computes them once, and caches them."""
    name = f"draws of case {key.cases.all.index(case)}"
    return key.cached_examination(name, case, Draws(seed=1))
