"""Finds a *repair*: one or two small edits of a student's code that put its wrong answers right.

An example is to change ``x.mean(0)`` into ``x.sum(0)``. The edits are made and run in the process
of the student's code, by ``running/editing.py``. Each edit is known here only by its number, and
only the answers under it come back. An edit *cures* a case if the wrong answer becomes right.

Every edit is first tried on a single wrong case, the *screening case*. Only the edits that cure
that case are tried on the others.

An ``Attempt`` holds the student's code, called the *work*, and its answers. ``work.examine(case,
examination)`` runs the examination in the student's process, and gives back what it returns.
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

#: How many edits the student's process is asked to try at a time.
_EDITS_IN_A_REQUEST = 120
#: How many single edits are tried in all.
_MOST_EDITS = 960
#: If no single edit is a repair, this many of the most promising are combined with a second edit.
_MOST_FIRST_EDITS = 3
#: How many second edits are tried after each of those first edits.
_MOST_SECOND_EDITS = 360
#: Of the edits in one request that cure the screening case, this many are tried on all cases.
_MOST_CANDIDATES = 30
#: A repair must spoil no right answer, and cure this share of the wrong ones.
_MOSTLY = 2 / 3


class Repair(NamedTuple):
    """One or two edits that cure all or most of the wrong cases.

    Attributes:
        message: tells the student the line and the mistake.
        may_only_reorder_weights: whether the repair is no proof of a mistake. A layer that computes
            ``cat([b, a]) @ W`` for ``cat([a, b]) @ W`` is right, with the rows of W in another
            order. An edit that exchanges two things may only undo that, and so may any two edits.
    """

    message: str
    cures_every_case: bool
    may_only_reorder_weights: bool


class _Cure(NamedTuple):
    """The ``number`` of an edit, and how many answers are still wrong under it."""

    number: int
    failures: int


def find_repair(attempt: Attempt, first_places: Sequence[str], tries_pairs: bool) -> Repair | None:
    """One edit that cures all or most wrong answers, or with ``tries_pairs`` two that cure all.

    The edits of the lines at ``first_places``, such as "line 9", are tried before the others.
    """
    search = _EditSearch(attempt, first_places)
    if cure := search.best_of(_MOST_EDITS):
        return _repair(attempt, [search.describe(cure.number)], cure.failures)
    if not tries_pairs:
        return None
    for first in search.closest()[:_MOST_FIRST_EDITS]:
        second_search = _EditSearch(attempt, first_places, earlier_edit=first)
        cure = second_search.best_of(_MOST_SECOND_EDITS)
        if cure and not cure.failures:
            edits = [search.describe(first), second_search.describe(cure.number)]
            return _repair(attempt, edits, failures=0)
    return None


class _DescribedEdit(NamedTuple):
    """An edit in words.

    Attributes:
        place: where the edited line is, such as "line 9".
        old_line, new_line: the code of that line without the edit, and with it.
        mistake: what the edit undoes, such as "`mean` is the wrong operation".
        is_exchange: whether the edit only puts two things in the other order.
    """

    place: str
    old_line: str
    new_line: str
    mistake: str
    is_exchange: bool


class _EditSearch:
    """Tries edits of the work. With ``earlier_edit``, that edit is made before each of them."""

    def __init__(
        self, attempt: Attempt, first_places: Sequence[str], earlier_edit: int | None = None
    ) -> None:
        self._attempt = attempt
        self._first_places = first_places
        self._earlier_edit = earlier_edit
        self._case = _screening_case(attempt)
        #: The answer to the screening case under each edit so far, by the edit's number.
        self._answers: dict[int, Answer] = {}
        self._is_in_time = True

    def best_of(self, count: int) -> _Cure | None:
        """Of the first ``count`` edits, one that cures all wrong answers, or else most of them."""
        examination = EditsInOrder(self._first_places, self._earlier_edit)
        all_edits = self._attempt.work.examine(self._case, examination).value or []
        edits = all_edits[:count]
        partial = None  # The first edit found that cures most wrong answers, but not all.
        for start in range(0, len(edits), _EDITS_IN_A_REQUEST):
            answers = self._answers_under(edits[start : start + _EDITS_IN_A_REQUEST], self._case)
            self._answers |= answers
            candidates = self._accepted(answers, self._case)[:_MOST_CANDIDATES]
            cures = self._cures(candidates)
            best = min(cures, key=lambda cure: cure.failures, default=None)
            if best and not best.failures:
                return best
            partial = partial or best
            if not self._is_in_time:
                break
        return partial

    def closest(self) -> list[int]:
        """The edits that brought the answer closer to the solution's, with the closest first."""
        if not self._is_in_time:  # The work is too slow for a second search.
            return []
        expected = self._attempt.key.expected(self._case)
        unedited = closeness(expected, self._attempt.answers[self._case])
        # Where several edits gave one answer, the earliest overwrites the others here.
        edit_by_answer = {
            answer.fingerprint: edit for edit, answer in reversed(self._answers.items())
        }
        scores = {
            edit: closeness(expected, self._answers[edit]) for edit in edit_by_answer.values()
        }
        improving = [edit for edit in scores if scores[edit] > unedited]
        return sorted(improving, key=lambda edit: -scores[edit])

    def describe(self, number: int) -> _DescribedEdit:
        examination = EditInWords(number, self._earlier_edit)
        found = self._attempt.work.examine(self._case, examination).value
        # The text comes from the student's process, so `message_text` makes it safe to show.
        return _DescribedEdit(
            place=message_text(found["place"]),
            old_line=message_text(found["old_line"]),
            new_line=message_text(found["new_line"]),
            mistake=message_text(found["mistake"]),
            is_exchange=bool(found["is_exchange"]),
        )

    def _cures(self, candidates: Sequence[int]) -> list[_Cure]:
        """Those of these edits that spoil no right answer, and cure most wrong ones."""
        failures = dict.fromkeys(candidates, 0)  # An edit is removed once it is ruled out.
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
        found = work.examine(case, AnswersUnderEdits(numbers, weights, self._earlier_edit)).value
        if found is None or not found["finished"]:  # None means that the examination failed.
            self._is_in_time = False
        texts = [] if found is None else found["answers"]
        return {number: Answer.from_json(json.loads(text)) for number, text in texts}


def _screening_case(attempt: Attempt) -> TaskCase:
    """A wrong case that is quick to run, yet too large to be cured by chance."""
    cases = without_extreme_features(attempt.wrong) or attempt.wrong
    # A case's variant says which constructor arguments built its layer. The solution's weights were
    # copied into that layer partly by their shapes. The first variant has unequal widths, so there
    # the weights most surely went to the right parameters.
    first_variant = min(case.variant for case in cases)
    cases = [case for case in cases if case.variant == first_variant]
    by_size = sorted(cases, key=lambda case: case.size)
    return by_size[len(by_size) // 3]


def _repair(attempt: Attempt, edits: Sequence[_DescribedEdit], failures: int) -> Repair:
    """The repair made of one or two edits, which leave ``failures`` cases wrong."""
    first = edits[0]
    has_two_edits = len(edits) == 2
    has_a_line_to_show = first.new_line not in ("pass", first.old_line)

    message = f"{first.place} has `{first.old_line}`, where {first.mistake}"
    if has_two_edits:
        message += _second_mistake(first, edits[1])
        change = "With both mended"
    elif has_a_line_to_show and attempt.key.task.show_equation:
        # The mended line gives the solution away, which the teacher must have allowed.
        change = f"With `{first.new_line}` in its place"
    else:
        change = "With that mended"

    count = len(attempt.answers)
    cases = f"{count - failures} of {count} cases" if failures else "every case"
    return Repair(
        f"{message}. {change}, it is right on {cases}",
        cures_every_case=not failures,
        may_only_reorder_weights=first.is_exchange or has_two_edits,
    )


def _second_mistake(first: _DescribedEdit, second: _DescribedEdit) -> str:
    """The clause on the second edit. It quotes no code that the first edit wrote."""
    if second.place != first.place:
        return f", and {second.place} has `{second.old_line}`, where {second.mistake}"
    quoted = second.mistake.split("`")[1::2]  # What stands between backticks.
    if all(code in first.old_line for code in quoted):
        return f", and {second.mistake}"
    return ", and the line has a second slip"
