"""Refuses a task that would mark unfairly, before any student's work is run."""

import sys
from copy import copy
from dataclasses import replace

from gnncheck.grading.assignment import FROM_LECTURES
from gnncheck.grading.key.key import Key
from gnncheck.grading.running.answers import agree
from gnncheck.grading.running.libraries import Watcher
from gnncheck.grading.scoring.attempt import Attempt
from gnncheck.grading.scoring.diagnosis import HINTS
from gnncheck.grading.scoring.doubts import NEARLY_CONSTANT
from gnncheck.grading.scoring.marking import mark
from gnncheck.grading.scoring.printing import as_code
from gnncheck.grading.scoring.task_laws import run_laws
from gnncheck.reference.errors import InputError


def verify_solution(key: Key) -> None:
    """Each solution must answer every case and get full marks, and each mistake must show."""
    task = key.task
    Watcher(task.forbid)  # It refuses names that it cannot watch.
    for each in [key, *key.others()]:
        _require_answers(each)
    if key.solution.definition is None:
        return
    if task.laws:
        _require_laws(key)
    unrestricted = copy(key)
    unrestricted.task = replace(task, forbid=())  # The teacher may use what students may not.
    for solution in [key.solution, *key.solution.others]:
        if (own := mark(unrestricted, solution.callee())).score != task.points:
            causes = " ".join([own.feedback, *key.unjudged[:1]])
            raise InputError(f"the solution does not get full marks. {causes}")
    if task.source != FROM_LECTURES:
        for mistake, sheet in key.mistakes:
            if all(sheet(case).error or key.accepts(case, sheet(case)) for case in key.cases.all):
                raise InputError(f"the mistake {mistake.why!r} gives no wrong result on any case")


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


def _require_laws(key: Key) -> None:
    attempt = Attempt(key, key.new_callee())
    attempt.prepare()
    found = run_laws(attempt)
    if broken := [law for law, held in found.held.items() if not held]:
        raise InputError(f"the solution breaks the law {broken[0]}: {found.statements[broken[0]]}")
    if found.unsure:
        raise InputError(f"a law cannot carry marks here. {found.unsure[0]}")


def _require_answers(key: Key) -> None:
    answers = [key.expected(case) for case in key.cases.all]
    for case, answer in zip(key.cases.all, answers, strict=True):
        if answer.error or not answer.finite:
            advice = "Mend it" if key.task.cases else "Mend it, or use `skip` or `domain`"
            raise InputError(
                f"the solution fails on {case.group!r}: {answer.error or 'NaN or infinity'}. "
                f"{advice}. The input:\n{as_code(key, case, {})[0]}"
            )
    if key.solution.compare is not None or len(answers) == 1:
        return
    arrays = [array for answer in answers for array in answer.arrays if array.size]
    is_zero = bool(arrays) and not any(array.any() for array in arrays)
    if is_zero or all(agree(answers[0], answer) for answer in answers):
        raise InputError("the solution gives the same result on every case, so nothing is tested")
