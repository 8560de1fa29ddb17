"""Finds a *repair*: one or two small edits of a student's code that put its wrong answers right.

The edits are made and run beside the student's code, by ``running/editing.py``. Only their answers
come back, and are judged here as the work's own were. An edit is known by its number.

An ``Attempt`` holds the student's *work* and its answers. Each edit is tried on one wrong case, the
*first case*, and only those that put it right are tried on the others.
"""

import json
from collections.abc import Sequence
from typing import NamedTuple

from gnncheck.grading.key.cases import TaskCase
from gnncheck.grading.key.outputs import closeness
from gnncheck.grading.running.answers import Answer
from gnncheck.grading.running.editing import AnswersUnderEdits, EditInWords, EditsInOrder
from gnncheck.grading.scoring.attempt import Attempt
from gnncheck.grading.scoring.credit import without_extreme_features
from gnncheck.sandbox.channel import message_text

_EDITS_IN_A_REQUEST = 120
_MOST_EDITS = 960
#: So many of the edits that bring the work closest are each tried with a second edit.
_MOST_FIRST_EDITS = 3
_MOST_SECOND_EDITS = 360
#: At most so many of the edits that cure the first case are tried on the others.
_MOST_CANDIDATES = 30
#: A repair must spoil no right answer, and cure this share of the wrong ones.
_MOSTLY = 2 / 3


class Repair(NamedTuple):
    """``message`` is for the student. A *whole* repair makes the work right on every case.

    One that *may be a reordering* could also turn a right layer into the solution's layout, as by
    exchanging two things that are concatenated. Two edits can always do that.
    """

    message: str
    is_whole: bool
    may_be_a_reordering: bool


class _Cure(NamedTuple):
    """An edit, with the number of wrong answers that it leaves."""

    number: int
    failures: int


def find_repair(attempt: Attempt, first_places: Sequence[str], tries_pairs: bool) -> Repair | None:
    """One edit that cures all or most wrong answers, or with ``tries_pairs`` two that cure all.

    The edits of the lines at ``first_places`` are tried before the others.
    """
    search = _EditSearch(attempt, first_places)
    if cure := search.best_of(_MOST_EDITS):
        return _repair(attempt, [search.slip(cure.number)], cure.failures)
    if not tries_pairs:
        return None
    for first in search.closest()[:_MOST_FIRST_EDITS]:
        further = _EditSearch(attempt, first_places, after=first)
        cure = further.best_of(_MOST_SECOND_EDITS)
        if cure and not cure.failures:
            return _repair(attempt, [search.slip(first), further.slip(cure.number)], failures=0)
    return None


class _Slip(NamedTuple):
    """What an edit undoes, and the line ``before`` and ``after`` it."""

    place: str
    before: str
    slip: str
    after: str
    is_exchange: bool


class _EditSearch:
    """Tries the edits of the work as it is, or as it is ``after`` another edit."""

    def __init__(
        self, attempt: Attempt, first_places: Sequence[str], after: int | None = None
    ) -> None:
        self._attempt = attempt
        self._first_places = first_places
        self._after = after
        self._case = _first_case(attempt)
        self._answers: dict[int, Answer] = {}  # To the first case, under each edit so far.
        self._is_in_time = True

    def best_of(self, count: int) -> _Cure | None:
        """Of the first ``count`` edits, one that cures all wrong answers, or else most of them."""
        examination = EditsInOrder(self._first_places, self._after)
        in_order = (self._attempt.work.examine(self._case, examination).value or [])[:count]
        partial = None
        for start in range(0, len(in_order), _EDITS_IN_A_REQUEST):
            answers = self._answers_under(in_order[start : start + _EDITS_IN_A_REQUEST], self._case)
            self._answers |= answers
            cures = self._cures(self._accepted(answers, self._case)[:_MOST_CANDIDATES])
            best = min(cures, key=lambda cure: cure.failures, default=None)
            if best and not best.failures:
                return best
            partial = partial or best
            if not self._is_in_time:
                break
        return partial

    def closest(self) -> list[int]:
        """The edits that gave a closer answer than the work's own, with the closest first."""
        if not self._is_in_time:  # The work is too slow for a second search.
            return []
        expected = self._attempt.key.expected(self._case)
        own = closeness(expected, self._attempt.answers[self._case])
        # Of the edits that gave one answer, only the first is kept.
        first_of_alike = {each.fingerprint: n for n, each in reversed(self._answers.items())}
        scores = {n: closeness(expected, self._answers[n]) for n in first_of_alike.values()}
        return sorted((n for n in scores if scores[n] > own), key=lambda n: -scores[n])

    def slip(self, number: int) -> _Slip:
        found = self._attempt.work.examine(self._case, EditInWords(number, self._after)).value
        words = {part: message_text(found[part]) for part in ("place", "before", "slip", "after")}
        return _Slip(**words, is_exchange=bool(found["is_exchange"]))

    def _cures(self, candidates: Sequence[int]) -> list[_Cure]:
        """Those of these edits that spoil no right answer, and cure most wrong ones."""
        failures = dict.fromkeys(candidates, 0)
        wrong = set(self._attempt.wrong)
        allowed = (1 - _MOSTLY) * len(wrong)
        for case in sorted(self._attempt.answers, key=lambda case: case.size):
            if not failures:
                break
            accepted = self._accepted(self._answers_under(list(failures), case), case)
            for number in failures.keys() - accepted:
                failures[number] += 1
                spoils_a_right_answer = case not in wrong
                if spoils_a_right_answer or failures[number] > allowed:
                    del failures[number]
        return [_Cure(*each) for each in failures.items()]

    def _accepted(self, answers: dict[int, Answer], case: TaskCase) -> list[int]:
        return [each for each in answers if self._attempt.key.accepts(case, answers[each])]

    def _answers_under(self, numbers: Sequence[int], case: TaskCase) -> dict[int, Answer]:
        """The answer under each of these edits that runs."""
        work = self._attempt.work
        weights = work.weights.get(case.variant, {})
        found = work.examine(case, AnswersUnderEdits(numbers, weights, self._after)).value
        if found is None or not found["finished"]:
            self._is_in_time = False
        texts = [] if found is None else found["answers"]
        return {number: Answer.from_json(json.loads(text)) for number, text in texts}


def _first_case(attempt: Attempt) -> TaskCase:
    """A wrong case that is quick, yet too large to be cured by chance."""
    cases = without_extreme_features(attempt.wrong) or attempt.wrong
    # In the first variant, widths differ, so that its weights are the surest to be in place.
    first_variant = min(case.variant for case in cases)
    cases = [case for case in cases if case.variant == first_variant]
    return sorted(cases, key=lambda case: case.size)[len(cases) // 3]


def _repair(attempt: Attempt, slips: Sequence[_Slip], failures: int) -> Repair:
    """The repair for one or two slips, which leaves ``failures`` cases wrong."""
    first, *further = slips
    message = f"{first.place} has `{first.before}`, where {first.slip}"
    change = "With that mended"
    if further:
        message += _second_slip(first, further[0])
        change = "With both mended"
    # The mended line completes a solution, so it is shown only if the teacher shows their own.
    elif attempt.key.task.show_equation and first.after not in ("pass", first.before):
        change = f"With `{first.after}` in its place"
    count = len(attempt.answers)
    cases = f"{count - failures} of {count} cases" if failures else "every case"
    return Repair(
        f"{message}. {change}, it is right on {cases}",
        is_whole=not failures,
        may_be_a_reordering=first.is_exchange or bool(further),
    )


def _second_slip(first: _Slip, second: _Slip) -> str:
    """The rest of the sentence. It quotes nothing that the first edit wrote."""
    if second.place != first.place:
        return f", and {second.place} has `{second.before}`, where {second.slip}"
    quoted = second.slip.split("`")[1::2]  # What stands between backticks.
    if all(code in first.before for code in quoted):
        return f", and {second.slip}"
    return ", and the line has a second slip"
