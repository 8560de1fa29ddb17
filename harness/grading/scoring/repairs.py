"""Finds a *repair*: one small edit of a student's code that puts its wrong answers right.

The edits are made and run beside the student's code, by ``running/editing.py``. Only their answers
come back, and are judged here as the work's own were.
"""

import json
from collections.abc import Sequence
from typing import NamedTuple

from gnncheck.grading.key.cases import TaskCase
from gnncheck.grading.running.answers import Answer
from gnncheck.grading.running.editing import AnswersUnderEdits, EditInWords, EditsInOrder
from gnncheck.grading.scoring.attempt import Attempt
from gnncheck.grading.scoring.credit import telling_cases
from gnncheck.sandbox.channel import message_text

_EDITS_IN_A_REQUEST = 120
_MOST_REQUESTS = 8
#: At most so many of the edits that cure the first case are tried on the others.
_MOST_CANDIDATES = 30
#: A repair must spoil no right answer, and cure this share of the wrong ones.
_MOSTLY = 2 / 3


class Repair(NamedTuple):
    """``message`` is for the student. A *whole* repair makes the work right on every case."""

    message: str
    is_whole: bool


def find_repair(attempt: Attempt, first_places: Sequence[str]) -> Repair | None:
    """The first whole repair, or else the first that cures most wrong answers.

    The edits of the lines at ``first_places`` are tried before the others.
    """
    first_case = _first_case(attempt)
    in_order = attempt.work.examine(first_case, EditsInOrder(first_places)).value or []
    in_order = in_order[: _MOST_REQUESTS * _EDITS_IN_A_REQUEST]
    partial = None
    for start in range(0, len(in_order), _EDITS_IN_A_REQUEST):
        numbers = in_order[start : start + _EDITS_IN_A_REQUEST]
        candidates, is_in_time = _accepted(attempt, first_case, numbers)
        failures = _failures(attempt, candidates[:_MOST_CANDIDATES])
        if failures:
            best = min(failures, key=failures.__getitem__)
            if failures[best] == 0:
                return _in_words(attempt, first_case, best, failures=0)
            partial = partial or (best, failures[best])
        if not is_in_time:
            break
    return None if partial is None else _in_words(attempt, first_case, *partial)


def _first_case(attempt: Attempt) -> TaskCase:
    """A wrong case that is quick, yet too large to be cured by chance."""
    cases = telling_cases(attempt.wrong) or attempt.wrong
    # In the first variant, widths differ, so that its weights are the surest to be in place.
    first_variant = min(case.variant for case in cases)
    cases = [case for case in cases if case.variant == first_variant]
    return sorted(cases, key=lambda case: case.size)[len(cases) // 3]


def _failures(attempt: Attempt, candidates: Sequence[int]) -> dict[int, int]:
    """For each of these edits that is a repair, how many wrong answers it leaves."""
    failures = dict.fromkeys(candidates, 0)
    wrong = set(attempt.wrong)
    allowed = (1 - _MOSTLY) * len(wrong)
    for case in sorted(attempt.answers, key=lambda case: case.size):
        if not failures:
            break
        accepted, _ = _accepted(attempt, case, list(failures))
        for number in failures.keys() - accepted:
            failures[number] += 1
            if case not in wrong or failures[number] > allowed:
                del failures[number]
    return failures


def _accepted(attempt: Attempt, case: TaskCase, numbers: Sequence[int]) -> tuple[list[int], bool]:
    """The edits that give a right answer to the case, and whether all were tried in time."""
    weights = attempt.work.weights.get(case.variant, {})
    found = attempt.work.examine(case, AnswersUnderEdits(numbers, weights)).value
    if found is None:
        return [], False
    answers = {number: Answer.from_json(json.loads(text)) for number, text in found["answers"]}
    accepted = [each for each in answers if attempt.key.accepts(case, answers[each])]
    return accepted, bool(found["finished"])


def _in_words(attempt: Attempt, case: TaskCase, number: int, failures: int) -> Repair:
    found = attempt.work.examine(case, EditInWords(number)).value
    words = {part: message_text(found[part]) for part in ("place", "before", "slip", "after")}
    change = "With that mended"
    # The mended line completes a solution, so it is shown only if the teacher shows their own.
    is_new_code = words["after"] not in ("pass", words["before"])
    if attempt.key.task.show_equation and is_new_code:
        change = f"With `{words['after']}` in its place"
    count = len(attempt.answers)
    cases = f"{count - failures} of {count} cases" if failures else "every case"
    slip = f"{words['place']} has `{words['before']}`, where {words['slip']}"
    return Repair(f"{slip}. {change}, it is right on {cases}", is_whole=not failures)
