"""A digest of how a student's work behaves, by which a teacher reviews like answers together."""

import hashlib

import numpy as np

from gnncheck.grading.records.marks import Mark
from gnncheck.grading.running.answers import Answer
from gnncheck.grading.scoring.attempt import Attempt
from gnncheck.grading.scoring.credit import without_extreme_features

#: The digest covers the values of this many wrong answers. With more, rounding would split groups
#: more often.
_ANSWERS_SUMMED = 4


def behaviour(attempt: Attempt, mark: Mark) -> str:
    """A digest that is equal for work with the same mark and flags that is wrong in the same way.

    It covers which cases are wrong, and the values of a few wrong answers. Where values cannot be
    compared, it covers the feedback instead.
    """
    key = attempt.key
    wrong = attempt.wrong
    places = {case: place for place, case in enumerate(attempt.answers)}
    traits: list[object] = [mark.score, sorted(mark.broken_laws), sorted(mark.review)]
    traits += [(places[case], _kind_of_error(attempt.answers[case])) for case in wrong]
    if wrong and key.has_one_right_answer and not attempt.is_random:
        cases = without_extreme_features(wrong) or wrong
        stride = max(len(cases) // _ANSWERS_SUMMED, 1)
        traits += [_summary(attempt.answers[case]) for case in cases[::stride][:_ANSWERS_SUMMED]]
    else:
        # These messages quote no line of the work, so equal faults give equal digests. The summary
        # may quote one. It counts only for work that gave no answer, where nothing else is known.
        traits += [mark.mistakes, "" if attempt.answers else mark.summary]
    return hashlib.sha256(repr(traits).encode()).hexdigest()[:16]


def _kind_of_error(answer: Answer) -> str:
    return (answer.error or "").partition(":")[0]


def _summary(answer: Answer) -> object:
    """Its shapes and strings, and a few digits of two weighted sums of its numbers."""
    numbers = np.nan_to_num(answer.numbers, posinf=0, neginf=0)
    # The factors differ, so that the order counts. They are positive, so that nothing cancels.
    factors = 2 + np.cos(np.arange(len(numbers)))
    sums = [factors @ numbers.clip(min=0), factors @ numbers.clip(max=0)]
    digits = [f"{round(each, 4) + 0.0:.3g}" for each in sums]  # Adding 0 turns -0.0 into 0.0.
    return answer.shapes, answer.words, digits
