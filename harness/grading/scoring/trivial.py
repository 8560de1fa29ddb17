"""Recognises *trivial* work, which earns nothing, and says why.

Such work ignores an input, or gives no usable result on ordinary cases. It may keep a law all the
same, as a constant is invariant to everything. A *contrast* is a pair of cases that differ in one
input. That input matters if the solution's answers to the two differ.
"""

import pickle
from collections import defaultdict
from collections.abc import Sequence

from gnncheck.grading.key.cases import TaskCase
from gnncheck.grading.running.answers import Answer, agree
from gnncheck.grading.scoring.attempt import Attempt
from gnncheck.grading.scoring.credit import OutputScore
from gnncheck.grading.scoring.summaries import errors_in, fails_everywhere, other_form

_CONSTANT = "No marks: it gives the same result whatever the input is."
_CONSTANT_BUT_FOR_SHAPE = (
    "No marks: its result holds the same values whatever the input is, and changes only in shape."
)


def why_trivial(attempt: Attempt, output_scores: Sequence[OutputScore]) -> str | None:
    """The summary for trivial work, or None for any other."""
    answers = list(attempt.answers.values())
    if not attempt.wrong:
        return None
    if all(answer.error for answer in answers):
        return fails_everywhere(attempt)

    expected = [attempt.key.expected(case) for case in attempt.answers]
    solution_varies = len({answer.fingerprint for answer in expected}) > 1
    if solution_varies and not attempt.gives_different_results:
        return _mostly_failing(attempt) or _CONSTANT
    if attempt.key.cases.pairs_differing_in_one_input:
        return _why_by_contrasts(attempt, output_scores)
    # Answers whose shapes alone follow the input, such as zeros for each node, ignore it too.
    if attempt.key.task.random or not _varies_in_values(expected) or _varies_in_values(answers):
        return None
    return _mostly_failing(attempt) or _CONSTANT_BUT_FOR_SHAPE


def _mostly_failing(attempt: Attempt) -> str | None:
    """The summary for work that gave errors, or None if it gave none.

    The few results of work that crashes show nothing of what it would compute.
    """
    errors = errors_in(attempt)
    if not errors:
        return None
    count = f"{len(errors)} of {len(attempt.answers)}"
    return f"No marks: it fails on {count} cases. One error: {errors[0]}."


def _why_by_contrasts(attempt: Attempt, output_scores: Sequence[OutputScore]) -> str | None:
    """The summary for work that the contrasts show to be trivial, or None.

    It is not trivial if, under some choice of arguments, it is usable and notices each input that
    matters.
    """
    changes: dict[TaskCase, list[TaskCase]] = defaultdict(list)  # One first case for each choice.
    for case, changed in attempt.key.cases.pairs_differing_in_one_input:
        changes[case].append(changed)
    has_a_good_portion = any(output_score.is_right_or_near_miss for output_score in output_scores)

    reasons = []
    for case, changed_cases in changes.items():
        answer = attempt.work.ask(case)
        if ignored := _ignored_input(attempt, case, answer, changed_cases):
            reasons.append(f"No marks: its result stays the same when {ignored} changes.")
        elif has_a_good_portion or _is_usable(attempt, case, answer):
            return None
        elif answer.error:
            reasons.append(f"No marks: it fails on ordinary cases. One error: {answer.error}.")
        else:
            reasons.append(f"No marks: {other_form(attempt.key.expected(case), answer)}.")
    return reasons[0]


def _ignored_input(
    attempt: Attempt, case: TaskCase, answer: Answer, changed_cases: Sequence[TaskCase]
) -> str | None:
    """The name of an argument that changes the solution's answer, and not the work's."""
    key = attempt.key
    for changed in changed_cases:
        wanted = key.expected(changed)
        matters = not wanted.error and not agree(key.expected(case), wanted)
        if matters and agree(answer, attempt.work.ask(changed)):
            before, after = key.cases.arguments(case), key.cases.arguments(changed)
            names = [n for n in before if pickle.dumps(before[n]) != pickle.dumps(after[n])]
            return " and ".join(names) or "an input"
    return None


def _is_usable(attempt: Attempt, case: TaskCase, answer: Answer) -> bool:
    """Whether the answer has the solution's shapes, or is accepted although it has not."""
    has_right_shape = not answer.error and answer.shapes == attempt.key.expected(case).shapes
    return has_right_shape or attempt.key.accepts(case, answer)


def _varies_in_values(answers: Sequence[Answer]) -> bool:
    """Whether the results differ in more than their shapes."""
    results = [answer for answer in answers if not answer.error]
    shapes = {tuple(answer.shapes) for answer in results}
    if len({answer.fingerprint for answer in results}) > len(shapes):
        return True
    # Where no two shapes are equal, a result of one repeated number is still plainly constant.
    is_flat = all((answer.numbers == answer.numbers[:1]).all() for answer in results)
    return len(shapes) == len(results) and not is_flat
