"""Shares out the marks for agreeing with the solution.

They are split among the outputs, then among the *choices*, which are the combinations of values
that the task lists for its arguments, and then among the groups of cases. The task's `shares` may
weight the first two. A group earns its part if all its answers are right.

One output under one choice is a *output_score*. It is a *near miss* if its wrong answers follow the
solution's closely, or by a simple relation. A group that it loses then keeps some of its part.

An ``Attempt`` holds a student's answer to each case, and its ``key`` holds the solution's.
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

#: What a near miss keeps of a group's part.
NEAR_MISS_CREDIT = 1 / 3


@dataclass(frozen=True)
class OutputScore:
    """How one output did under one choice.

    Attributes:
        weight: its part of the marks, before all parts are scaled to a sum of 1.
        earned: from 0 to 1.
        wrong: the cases on which this output is wrong.
    """

    output: OutputName
    weight: float
    earned: float
    wrong: Sequence[TaskCase]
    is_near_miss: bool

    @property
    def is_right_or_near_miss(self) -> bool:
        """Whether it is right on every case, or a near miss."""
        return self.is_near_miss or not self.wrong


def score_each_output(attempt: Attempt) -> list[OutputScore]:
    key = attempt.key
    by_choice: dict[Combination, list[TaskCase]] = defaultdict(list)
    for case in attempt.answers:
        by_choice[key.cases.combination_of(case)].append(case)

    output_scores = []
    for output, output_weight in output_weights(key).items():
        for cases in by_choice.values():
            wrong = _wrong_cases(attempt, output, cases)
            kept = NEAR_MISS_CREDIT * _nearness(attempt, output, wrong) if wrong else 0.0
            earned = _earned(attempt, output, cases, wrong, kept)
            weight = output_weight * _choice_weight(key, cases[0])
            output_scores.append(OutputScore(output, weight, earned, wrong, is_near_miss=kept > 0))
    return output_scores


def agreement(output_scores: Sequence[OutputScore]) -> float:
    """From 0 to 1: the part of the marks for agreement that the output_scores earn."""
    earned = sum(output_score.weight * output_score.earned for output_score in output_scores)
    return earned / sum(output_score.weight for output_score in output_scores)


def output_weights(key: Key) -> dict[OutputName, float]:
    """Raises InputError if the task's `shares` do not fit the solution's outputs."""
    shares = key.task.shares.get(OUTPUTS)
    if shares is None:
        return dict.fromkeys(key.outputs, 1.0)
    weights: dict[OutputName, float] = {}
    weights.update(shares.items() if isinstance(shares, dict) else enumerate(shares))
    if weights.keys() != set(key.outputs):
        raise InputError(
            f"shares.{OUTPUTS} needs a list with a number for each item of the solution's tuple, "
            "or a table with one for each key of its dict, and no `compare`"
        )
    return weights


def _choice_weight(key: Key, case: TaskCase) -> float:
    """The product of the task's `shares` for the values that this case takes."""
    weights = []
    for name, place in key.cases.combination_of(case):
        shares = key.task.shares.get(name)
        if isinstance(shares, list):
            weights.append(shares[place])
    return prod(weights)


def pairs_of(
    attempt: Attempt, output: OutputName, cases: Sequence[TaskCase]
) -> list[tuple[Answer, Answer]]:
    """For each case, the solution's output and the work's."""
    expected = attempt.key.expected
    return [output_pair(expected(case), attempt.answers[case], output) for case in cases]


def without_extreme_features(cases: Sequence[TaskCase]) -> list[TaskCase]:
    """Without those whose features are huge or all alike, which hide how two results differ."""
    return [case for case in cases if case.group not in (LARGE_FEATURES, ODD_FEATURES)]


def _wrong_cases(attempt: Attempt, output: OutputName, cases: list[TaskCase]) -> list[TaskCase]:
    """Those of the rejected cases that count against this output."""
    rejected = set(attempt.wrong)
    wrong = [case for case in cases if case in rejected]
    if output is WHOLE or not wrong:
        return wrong
    if not _is_computed(attempt, output, cases):
        return wrong  # Even blank work may have it right, so it goes with the whole answer.

    def is_right(case: TaskCase, name: OutputName) -> bool:
        return agree(*pairs_of(attempt, name, [case])[0])

    # An answer with every output right was rejected for how they are put together, as with a
    # further one. That must cost something too, so it counts against the last.
    if output == attempt.key.outputs[-1]:
        outputs = attempt.key.outputs
        if all(is_right(case, name) for case in wrong for name in outputs):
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
    kept: float,
) -> float:
    """From 0 to 1: the mean over the groups of cases of what each earns.

    A right group earns 1. A wrong one earns ``kept``, or 0 if it has an error or a NaN.
    """
    parts = dict.fromkeys((case.group for case in cases), 1.0)
    for case, (_, actual) in zip(wrong, pairs_of(attempt, output, wrong), strict=True):
        parts[case.group] = min(parts[case.group], kept if actual.is_finite_result else 0.0)
    return sum(parts.values()) / len(parts)


def _nearness(attempt: Attempt, output: OutputName, wrong: list[TaskCase]) -> float:
    """1 for a near miss, 0.5 for one that is further off, and 0 for anything else."""
    key = attempt.key
    if key.task.random:
        return float(set(wrong) <= attempt.wrong_only_in_frequency)
    if key.task.returns_colouring:  # The numbers of colours mean nothing.
        return 0
    cases = [
        case for case in without_extreme_features(wrong) if attempt.answers[case].is_finite_result
    ]
    pairs = pairs_of(attempt, output, cases)
    # An argument that is handed back unchanged may be close too, and is no work.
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
