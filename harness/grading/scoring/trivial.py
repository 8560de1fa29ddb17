"""Recognises a student's *trivial* work, which earns nothing, and says why it is trivial.

Work is trivial if it ignores an input, or gives no usable result on ordinary cases. It would
otherwise earn points for laws, since a constant is invariant to everything.

The main test uses pairs of cases that differ in one input, such as ``x`` or ``edge_index``. If the
solution's two answers differ and the work's do not, then the work ignores that input.

An ``Attempt`` holds the work's answers, and ``attempt.key.expected(case)`` is the solution's. An
``OutputScore`` says how well one output of the work agrees with the solution. Answers with the same
``fingerprint`` are exactly equal.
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
    """The sentence that tells the student why the work is trivial, or None if it is not."""
    answers = list(attempt.answers.values())
    if not attempt.wrong:
        return None
    if all(answer.error for answer in answers):
        return fails_everywhere(attempt)

    expected = [attempt.key.expected(case) for case in attempt.answers]
    solution_varies = len({answer.fingerprint for answer in expected}) > 1
    if solution_varies and not attempt.gives_different_results:
        return _summary_of_errors(attempt) or _CONSTANT
    if attempt.key.cases.pairs_differing_in_one_input:
        return _why_by_changing_inputs(attempt, output_scores)
    if attempt.key.task.random:
        return None  # The test of its distribution finds work that is not random.

    # Work that returns zeros for each node gives different results, but only their shapes differ.
    if _varies_in_values(expected) and not _varies_in_values(answers):
        return _summary_of_errors(attempt) or _CONSTANT_BUT_FOR_SHAPE
    return None


def _summary_of_errors(attempt: Attempt) -> str | None:
    """The summary for work that gave errors, or None if it gave none.

    The few results of work that crashes show nothing of what it would compute.
    """
    errors = errors_in(attempt)
    if not errors:
        return None
    count = f"{len(errors)} of {len(attempt.answers)}"
    return f"No marks: it fails on {count} cases. One error: {errors[0]}."


def _why_by_changing_inputs(attempt: Attempt, output_scores: Sequence[OutputScore]) -> str | None:
    """Why the pairs of cases that differ in one input show the work to be trivial, or None.

    A task has one ordinary case for each setting that it lists, such as aggr="sum" and aggr="max".
    The work passes if, on any one of those cases, it is usable and ignores no input.
    """
    # For each ordinary case, its copies with one input changed.
    changes: dict[TaskCase, list[TaskCase]] = defaultdict(list)
    for case, changed in attempt.key.cases.pairs_differing_in_one_input:
        changes[case].append(changed)
    # Work with one good output has earned something, even if its answer as a whole is misshapen.
    has_a_good_output = any(score.is_right_or_near_miss for score in output_scores)

    reasons = []
    for case, changed_cases in changes.items():
        answer = attempt.work.ask(case)
        if ignored := _ignored_input(attempt, case, answer, changed_cases):
            reasons.append(f"No marks: its result stays the same when {ignored} changes.")
        elif has_a_good_output or _is_usable(attempt, case, answer):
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
            # Arguments may be arrays or graphs, which `==` cannot compare, so their bytes are used.
            names = [
                name for name in before if pickle.dumps(before[name]) != pickle.dumps(after[name])
            ]
            return " and ".join(names) or "an input"
    return None


def _is_usable(attempt: Attempt, case: TaskCase, answer: Answer) -> bool:
    """Whether the answer has the solution's shapes, or else is accepted with other shapes."""
    has_right_shape = not answer.error and answer.shapes == attempt.key.expected(case).shapes
    return has_right_shape or attempt.key.accepts(case, answer)


def _varies_in_values(answers: Sequence[Answer]) -> bool:
    """Whether the results differ in more than their shapes."""
    results = [answer for answer in answers if not answer.error]
    shapes = {tuple(answer.shapes) for answer in results}
    distinct_results = {answer.fingerprint for answer in results}
    if len(distinct_results) > len(shapes):  # Two results of one shape differ.
        return True
    if len(results) > len(shapes):  # Some results have one shape, and all such results are equal.
        return False

    # Every result has its own shape, so no two can be compared. They count as constant only if each
    # is filled with a single number, as zeros(n) is.
    return not all(_is_filled_with_one_number(answer) for answer in results)


def _is_filled_with_one_number(answer: Answer) -> bool:
    return bool((answer.numbers == answer.numbers[:1]).all())
