"""The *rehearsal*: marks the teacher's own files in a sandbox, as a student's files will be marked.

The rehearsal comes before any student is marked, and does three things for each task:

- It checks that the solution gets full marks in the sandbox, where a file or the network may be
  out of reach.
- It measures the solution's time and memory, and sets the task's limits well above them.
- It checks that the *starter*, the file that students start from, earns no marks.
"""

import sys
from dataclasses import replace
from pathlib import Path

from gnncheck.grading.assignment.tasks import Task, is_practice
from gnncheck.grading.handing_in import FixedArguments, SubmissionGrader, is_gnncheck
from gnncheck.grading.key.loading import errors_attributed_to
from gnncheck.grading.key.teachers_file import modules_needed, solution_code
from gnncheck.grading.records.marks import Mark
from gnncheck.loading.notebooks import Files
from gnncheck.reference.errors import InputError
from gnncheck.sandbox.meter import Cost
from gnncheck.sandbox.policy import Policy

#: The limit on time is at least this many times the solution's time.
_TIME_MARGIN = 10
#: The limit on memory is at least this many times the solution's memory.
_MEMORY_MARGIN = 2
#: The default limit on time is multiplied by this until it is enough, as in 10, 40, 160 seconds.
#: Such coarse steps give the same limit in every run, despite the noise in measuring.
_TIME_STEP = 4
#: The same factor for the limit on memory.
_MEMORY_STEP = 2
#: The limit on time under which the solution is measured, if the task has no limit yet.
_MOST_SECONDS = 600
#: The limit on memory under which the solution is measured, if the task has no limit yet.
_MOST_MEGABYTES = 16_384


def rehearsed(task: Task, starter: Files, grader: SubmissionGrader, policy: Policy) -> Task:
    """The task with its limits on time and memory. ``policy`` holds the default limits.

    Raises InputError if the solution loses marks, or if the starter earns any.
    """
    cost = Cost(seconds=0, megabytes=0)
    with errors_attributed_to(task):
        if _can_be_handed_in(task):
            cost = _cost_of_solution(task, grader)
        seconds = _limit(policy.seconds, _TIME_STEP, _TIME_MARGIN * cost.seconds)
        megabytes = _limit(policy.megabytes, _MEMORY_STEP, _MEMORY_MARGIN * cost.megabytes)
        task = replace(task, seconds=task.seconds or seconds, megabytes=task.megabytes or megabytes)
        if _has_own_solution(task) and _marked(task, starter, grader).score:
            raise starter_earns_marks(task)
    return task


def starter_earns_marks(task: Task) -> InputError:
    return InputError(
        f"the starter would earn marks. Put more of {task.defines} between "
        "### BEGIN SOLUTION and ### END SOLUTION"
    )


def _has_own_solution(task: Task) -> bool:
    """Whether the solution is code that the teacher wrote.

    The alternatives are a solution that is part of gnncheck, and the recorded answers in a
    *practice file*, with which students check their own work.
    """
    return not task.is_built_in and not is_practice(task.source)


def _can_be_handed_in(task: Task) -> bool:
    """Whether the solution can run in a sandbox, where gnncheck cannot be imported.

    Prints a warning if the teacher's own solution cannot, because it imports gnncheck.
    """
    if not _has_own_solution(task):
        return False
    if any(map(is_gnncheck, modules_needed(task, task.solved_by))):
        warning = "its solution imports gnncheck, which students cannot, so it is not rehearsed."
        print(f"Warning, task {task.name}: {warning}", file=sys.stderr, flush=True)
        return False
    return True


def _cost_of_solution(task: Task, grader: SubmissionGrader) -> Cost:
    """The time and memory that the solution takes. Raises InputError if it loses marks."""
    as_teacher = replace(
        task,
        file=Path(task.source).relative_to(task.code_folder).as_posix(),
        forbid=(),  # The teacher may use what students may not.
        seconds=task.seconds or _MOST_SECONDS,
        megabytes=task.megabytes or _MOST_MEGABYTES,
    )
    # `task.fixed` holds further arguments that the solution needs, and students' code does not get.
    marked = _marked(as_teacher, solution_code(task), grader, task.fixed)
    if marked.score < marked.max_score:
        raise InputError(
            f"handed in as a student's work, the solution gets {marked.outcome}. "
            f"{marked.as_text(with_weights=False)}\n{_advice(marked)}".strip()
        )
    return grader.cost or Cost(seconds=0, megabytes=0)


def _marked(
    task: Task, files: Files, grader: SubmissionGrader, fixed: FixedArguments = None
) -> Mark:
    marked = grader.mark(task, files, fixed)
    if marked.is_not_marked:
        raise InputError(f"it could not be rehearsed: {marked.not_marked}")
    return marked


def _advice(marked: Mark) -> str:
    if "limit of" in marked.feedback:
        return "Raise --timeout or --memory, or leave them out to have them follow the solution."
    if "FileNotFoundError" in marked.feedback or "PermissionError" in marked.feedback:
        return "Students' code has no network, and reads only the files that `data` lists."
    return ""


def _limit(least: int, step: float, needed: float) -> int:
    """``least``, multiplied by ``step`` as often as it takes to reach ``needed``."""
    limit = least
    while limit < needed:
        limit = int(limit * step)
    return limit
