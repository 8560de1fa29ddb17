"""The *rehearsal*: the solution and the starter are handed in, as a student's work will be.

It finds what the sandbox would cost right work before any student meets it, and measures the
solution, from whose cost a task's limits follow. The *starter* is the file that students start
from, which must earn no marks.
"""

import sys
from dataclasses import replace
from pathlib import Path

from gnncheck.grading.assignment.tasks import Task, is_practice
from gnncheck.grading.handing_in import FixedArguments, SubmissionGrader, is_gnncheck
from gnncheck.grading.key.loading import errors_attributed_to, modules_needed, solution_code
from gnncheck.grading.records.marks import Mark
from gnncheck.loading.notebooks import Files
from gnncheck.reference.errors import InputError
from gnncheck.sandbox.meter import Cost
from gnncheck.sandbox.policy import Policy

#: Work may cost at least this many times what the solution does.
_MARGIN = Cost(seconds=10, megabytes=2)
#: A limit is the policy's times a power of this. Such coarse steps hide the noise in measuring.
_STEP = Cost(seconds=4, megabytes=2)
#: What the solution gets, where the limits are to follow from its cost.
_MOST_SECONDS = 600
_MOST_MEGABYTES = 16_384


def rehearsed(task: Task, starter: Files, grader: SubmissionGrader, policy: Policy) -> Task:
    """The task with both its limits. Raises InputError if it would not mark fairly."""
    cost = Cost(0, 0)
    with errors_attributed_to(task):
        if _can_be_handed_in(task):
            cost = _cost_of_solution(task, grader)
        seconds = _limit(policy.seconds, _STEP.seconds, _MARGIN.seconds * cost.seconds)
        megabytes = _limit(policy.megabytes, _STEP.megabytes, _MARGIN.megabytes * cost.megabytes)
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
    return not task.is_built_in and not is_practice(task.source)


def _can_be_handed_in(task: Task) -> bool:
    """Whether the solution can run in a sandbox. It warns if importing gnncheck prevents that.

    A built-in or recorded solution cannot either. No sandbox has gnncheck's answers.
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
    marked = _marked(as_teacher, solution_code(task), grader, task.fixed)
    if marked.score < marked.max_score:
        raise InputError(
            f"handed in as a student's work, the solution gets {marked.outcome}. "
            f"{marked.as_text(with_weights=False)}\n{_advice(marked)}".strip()
        )
    return grader.cost or Cost(0, 0)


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
