"""Refuses a task that would mark unfairly, before any student's work is run.

A task's *key* holds its cases, its solution, any other accepted solutions, and its known mistakes,
which are wrong definitions that each come with a message for the student.
"""

import sys
from copy import copy
from dataclasses import replace
from typing import Any

from gnncheck.grading.assignment.tasks import FROM_LECTURES
from gnncheck.grading.key.key import Key
from gnncheck.grading.running.answers import agree
from gnncheck.grading.running.libraries import LibraryWatcher
from gnncheck.grading.running.local_executor import LocalExecutor
from gnncheck.grading.scoring.diagnosis import HINTS
from gnncheck.grading.scoring.doubts import NEARLY_CONSTANT
from gnncheck.grading.scoring.listed_laws import search_listed_laws, solution_as_work
from gnncheck.grading.scoring.marking import mark
from gnncheck.grading.scoring.printing import shown_input
from gnncheck.reference.errors import InputError


def verify_solution(key: Key) -> None:
    """Raise InputError unless each solution gets full marks, and each known mistake goes wrong."""
    LibraryWatcher(key.task.forbid)  # It refuses names that it cannot watch.
    for each in [key, *key.keys_of_other_solutions()]:
        _require_finite_answers(each)
        _require_varied_answers(each)
    if key.solution.is_recorded:  # A practice file has answers, but no code to run.
        return
    if key.task.laws:
        _require_listed_laws(key)
    _require_full_marks(key)
    if key.task.source != FROM_LECTURES:  # The built-in mistakes are not the teacher's to mend.
        _require_wrong_mistakes(key)


def earns_marks(key: Key, definition: Any) -> bool:
    """Whether a definition scores above zero. The stub that students start from must not."""
    return mark(key, LocalExecutor(definition, key.task.compare)).score > 0


def warn_teacher(key: Key) -> None:
    """Print what is odd about a task that can be marked all the same."""
    warnings = [
        f"hints.{name} names no symptom. They are {', '.join(HINTS)}."
        for name in key.task.hints
        if name not in HINTS
    ]
    if key.is_nearly_constant:
        warnings.append(NEARLY_CONSTANT)
    for warning in warnings:
        print(f"Warning, task {key.task.name}: {warning}", file=sys.stderr, flush=True)


def _require_finite_answers(key: Key) -> None:
    for case in key.cases.all:
        answer = key.expected(case)
        if not answer.is_finite_result:
            advice = "Mend it" if key.task.cases else "Mend it, or use `skip` or `domain`"
            raise InputError(
                f"the solution fails on {case.group!r}: {answer.error or 'NaN or infinity'}. "
                f"{advice}. The input:\n{shown_input(key, case, {}).code}"
            )


def _require_varied_answers(key: Key) -> None:
    """Raise if the solution's answers are all alike or all zero, unless `compare` judges them."""
    answers = [key.expected(case) for case in key.cases.all]
    if key.solution.compare is not None or len(answers) == 1:
        return
    has_numbers = any(answer.numbers.size for answer in answers)
    is_always_zero = has_numbers and not any(answer.numbers.any() for answer in answers)
    if is_always_zero or all(agree(answers[0], answer) for answer in answers):
        raise InputError("the solution gives the same result on every case, so nothing is tested")


def _require_listed_laws(key: Key) -> None:
    """Raise unless the solution is shown to keep each law that the task lists."""
    listed = search_listed_laws(key, solution_as_work(key))
    for law, held in listed.held.items():
        if not held:
            raise InputError(f"the solution breaks the law {law.name}: {law.statement}")
    if listed.undecided:
        raise InputError(f"a law cannot carry marks here. {listed.undecided[0]}")


def _require_full_marks(key: Key) -> None:
    unrestricted = copy(key)
    unrestricted.task = replace(key.task, forbid=())  # The teacher may use what students may not.
    for solution in [key.solution, *key.solution.others]:
        marked = mark(unrestricted, solution.executor())
        if marked.score != marked.max_score:
            causes = " ".join([marked.feedback, *key.compare_errors[:1]])
            raise InputError(f"the solution does not get full marks. {causes}")


def _require_wrong_mistakes(key: Key) -> None:
    """Raise unless each known mistake gives a wrong result on some case. An error is no result."""
    for mistake, answer_to in key.mistakes:
        without_error = (case for case in key.cases.all if not answer_to(case).error)
        if all(key.accepts(case, answer_to(case)) for case in without_error):
            raise InputError(f"the mistake {mistake.why!r} gives no wrong result on any case")
