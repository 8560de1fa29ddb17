"""Shares out the marks that a student's function or layer earns by agreeing with the solution.

The marks are split three times. Suppose that the solution returns a pair ``(h, attention)``, and
that the task lists ``choices.heads = [1, 2]``.

1. Each *output* gets a share: here ``h`` and ``attention``. A single result is the output WHOLE.
2. Within an output, each *combination* of the listed values gets a share: heads=1 and heads=2.
3. Within a combination, each *group* of cases gets a share. A group is one sort of input, such as
   "directed graphs". A group earns its share only if the output is right on all of its cases.

The first two splits are even, unless the task's `shares` give weights. An output is a *near miss*
if its wrong values follow the solution's closely, or by a simple relation such as a factor. For a
near miss, even a group with wrong answers earns a little.

An ``Attempt`` holds the student's answer to each case, and its ``key`` holds the solution's.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import prod

from gnncheck.grading.assignment.tasks import OUTPUTS
from gnncheck.grading.key.cases import Combination, TaskCase
from gnncheck.grading.key.key import Key
from gnncheck.grading.key.outputs import WHOLE, OutputName, output_pair
from gnncheck.grading.key.structures import LARGE_FEATURES, ODD_FEATURES
from gnncheck.grading.running.answers import Answer, agree
from gnncheck.grading.running.arguments import unpack_all
from gnncheck.grading.running.plain import Unusable
from gnncheck.grading.scoring.attempt import Attempt
from gnncheck.grading.scoring.nearness import nearness
from gnncheck.reference.errors import InputError

#: The fraction of its share that a group with wrong answers still earns, for a near miss.
NEAR_MISS_CREDIT = 1 / 3


@dataclass(frozen=True)
class OutputScore:
    """How one output did under one combination of the task's listed values.

    Attributes:
        weight: its share of the marks, before all shares are scaled to a sum of 1.
        earned: the fraction of that share which the student earns.
        wrong: the cases on which this output is wrong.
    """

    output: OutputName
    weight: float
    earned: float
    wrong: Sequence[TaskCase]
    is_near_miss: bool

    @property
    def is_right_or_near_miss(self) -> bool:

        return self.is_near_miss or not self.wrong


def score_each_output(attempt: Attempt) -> list[OutputScore]:
    """A score for each output under each combination."""
    key = attempt.key
    by_combination: dict[Combination, list[TaskCase]] = defaultdict(list)
    for case in attempt.answers:
        by_combination[key.cases.combination_of(case)].append(case)

    output_scores = []
    for output, output_weight in output_weights(key).items():
        for cases in by_combination.values():
            wrong = _wrong_cases(attempt, output, cases)
            near_miss_credit = 0.0
            if wrong:
                near_miss_credit = NEAR_MISS_CREDIT * _nearness(attempt, output, wrong)
            score = OutputScore(
                output,
                weight=output_weight * _combination_weight(key, cases[0]),
                earned=_earned(attempt, output, cases, wrong, near_miss_credit),
                wrong=wrong,
                is_near_miss=near_miss_credit > 0,
            )
            output_scores.append(score)
    return output_scores


def agreement(output_scores: Sequence[OutputScore]) -> float:
    """From 0 to 1: the fraction of the marks for agreement that all the outputs together earn."""
    earned = sum(score.weight * score.earned for score in output_scores)
    return earned / sum(score.weight for score in output_scores)


def output_weights(key: Key) -> dict[OutputName, float]:
    """The weight of each output. Raises InputError if `shares` does not fit the solution's."""
    shares = key.task.shares.get(OUTPUTS)
    if shares is None:
        return dict.fromkeys(key.outputs, 1.0)
    # An output is named by its key in a dict, or by its index in a tuple.
    weights: dict[OutputName, float] = {}
    weights.update(shares.items() if isinstance(shares, dict) else enumerate(shares))
    if weights.keys() != set(key.outputs):
        raise InputError(
            f"shares.{OUTPUTS} needs a list with a number for each item of the solution's tuple, "
            "or a table with one for each key of its dict, and no `compare`"
        )
    return weights


def _combination_weight(key: Key, case: TaskCase) -> float:
    """The product of the task's `shares` for the values that this case takes."""
    weights = []
    for argument, value_index in key.cases.combination_of(case):
        shares = key.task.shares.get(argument)
        if isinstance(shares, list):
            weights.append(shares[value_index])
    return prod(weights)


def pairs_of(
    attempt: Attempt, output: OutputName, cases: Sequence[TaskCase]
) -> list[tuple[Answer, Answer]]:
    """For each case, the solution's output and the student's."""
    expected = attempt.key.expected
    return [output_pair(expected(case), attempt.answers[case], output) for case in cases]


def without_extreme_features(cases: Sequence[TaskCase]) -> list[TaskCase]:
    """The cases with ordinary features. Huge or tied features hide how two results differ."""
    return [case for case in cases if case.group not in (LARGE_FEATURES, ODD_FEATURES)]


def _wrong_cases(attempt: Attempt, output: OutputName, cases: list[TaskCase]) -> list[TaskCase]:
    """The cases that count against this output, among those whose whole answer is wrong."""
    rejected = set(attempt.wrong)
    wrong = [case for case in cases if case in rejected]
    if output is WHOLE or not wrong:
        return wrong
    if not _is_computed(attempt, output, cases):
        # Even a blank submission may get a constant output right. So such an output earns marks
        # only where the whole answer is right.
        return wrong

    def is_right(case: TaskCase, name: OutputName) -> bool:
        [(expected, actual)] = pairs_of(attempt, name, [case])
        return agree(expected, actual)

    # An answer can be wrong although each output is right, such as a tuple with an extra item.
    # That must cost something too, so it is counted against the last output.
    outputs = attempt.key.outputs
    is_last_output = output == outputs[-1]
    if is_last_output and all(is_right(case, name) for case in wrong for name in outputs):
        return wrong
    return [case for case in wrong if not is_right(case, output)]


def _is_computed(attempt: Attempt, output: OutputName, cases: list[TaskCase]) -> bool:
    """Whether the solution's output is neither a constant nor an argument that is handed back."""
    wanted = [expected for expected, _ in pairs_of(attempt, output, cases)]
    if len({each.fingerprint for each in wanted}) == 1:
        return False
    return not all(
        _is_an_argument(attempt, case, expected)
        for case, expected in zip(cases, wanted, strict=True)
    )


def _earned(
    attempt: Attempt,
    output: OutputName,
    cases: list[TaskCase],
    wrong: list[TaskCase],
    near_miss_credit: float,
) -> float:
    """From 0 to 1: the mean of what the groups of cases earn.

    A group earns 1 if all its answers are right. Otherwise it earns ``near_miss_credit``, or 0 if
    one of its answers is an error or holds a NaN.
    """
    by_group = dict.fromkeys((case.group for case in cases), 1.0)
    for case, (_, actual) in zip(wrong, pairs_of(attempt, output, wrong), strict=True):
        credit = near_miss_credit if actual.is_finite_result else 0.0
        by_group[case.group] = min(by_group[case.group], credit)
    return sum(by_group.values()) / len(by_group)


def _nearness(attempt: Attempt, output: OutputName, wrong: list[TaskCase]) -> float:
    """1 for a near miss, 0.5 for one that is further off, and 0 for anything else."""
    key = attempt.key
    if key.task.random:
        # Two random results cannot be compared number by number. Here a near miss is work whose
        # results are all possible, but come with the wrong frequencies.
        return float(set(wrong) <= attempt.wrong_only_in_frequency)
    if key.task.returns_colouring:  # Colours are only names, so none is close to another.
        return 0
    cases = [
        case for case in without_extreme_features(wrong) if attempt.answers[case].is_finite_result
    ]
    pairs = pairs_of(attempt, output, cases)
    # An argument that is handed back unchanged may be close too, and deserves nothing.
    given = [actual for _, actual in pairs]
    if all(_is_an_argument(attempt, case, each) for case, each in zip(cases, given, strict=True)):
        return 0
    return nearness(pairs, sizes=[case.size for case in cases])


def _is_an_argument(attempt: Attempt, case: TaskCase, output: Answer) -> bool:
    """Whether the output equals one of the case's arguments."""
    for value in unpack_all(attempt.key.cases.arguments(case)).values():
        with suppress(Unusable):
            if agree(output, Answer.of(value)):
                return True
    return False
