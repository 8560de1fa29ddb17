"""Sends each submission to a worker to be marked, unless the journal already has its marks.

The *runner* owns the worker processes, and the *journal* holds the marks that an earlier run
had finished. Three kinds of process take part:

- The command's own runs this module. It imports no torch, and runs nobody's code.
- A *worker* runs the teacher's solution, and decides the marks.
- A *sandbox* runs a student's code. It is forked from a *forker*, a process that the worker sets
  aside before it loads any solution, so that the student's code inherits none in its memory.

On a platform without fork, a run with one worker does that worker's jobs in the command's process.
"""

import os
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from typing import Any

from gnncheck.grading.assignment.tasks import Assignment
from gnncheck.grading.intake.submissions import Submission
from gnncheck.grading.records.journal import Journal
from gnncheck.grading.records.marks import StudentMarks
from gnncheck.loading.notebooks import Files
from gnncheck.reference.errors import InputError
from gnncheck.runner import TORCH, Lost, Runner, give_up, report_progress, run_jobs
from gnncheck.sandbox.isolation import holds_answers
from gnncheck.sandbox.policy import ONE_THREAD, Policy
from gnncheck.text import printable

_JOBS = "gnncheck.grading.jobs"
#: How long one step of the teacher's code or of marking may take. A sandbox has its own limits.
_STEP_SECONDS = 300


@dataclass(frozen=True)
class _GradingJob:
    """A call of a function in ``gnncheck.grading.jobs``.

    Attributes:
        function: the function's name. Importing the function itself would load torch.
        policy: if the job runs sandboxes, their limits.
        work: if it marks a submission, that one's name and its files.
    """

    function: str
    assignment: Assignment
    policy: Policy | None = None
    work: tuple[str, Files] | tuple[()] = ()


@dataclass
class _Marking:
    """One submission on its way to a result.

    Attributes:
        unread: why some of its files were left out.
        digest: the key of its result in the journal.
    """

    submission: Submission
    unread: list[str] = field(default_factory=list)
    digest: str = ""

    def completed(self, result: StudentMarks) -> StudentMarks:
        """Add to a result what the worker did not know: lateness, and which files were left out."""
        result.late = self.submission.late
        result.unread = self.unread
        for mark in result.tasks:
            if self.unread and mark.score == 0:
                mark.summary += f" A file was left out: {self.unread[0]}."
        return result


def make_runner(policy: Policy, workers: int = 1, scheduler: str | None = None) -> Runner | None:
    """The runner for grading jobs. Returns None if they are to run in this process."""
    os.environ.update(
        # Sets of strings then have one order in every run. Dask gives its workers this seed too.
        PYTHONHASHSEED="6640",
        # A student's torch.py in the current folder must not be what a new process imports.
        PYTHONSAFEPATH="1",
        # Marks must not depend on the machine, and a forked sandbox could not use a GPU anyway.
        CUDA_VISIBLE_DEVICES="",
        **ONE_THREAD,
    )
    preload = (*TORCH, "gnncheck.grading.preload")
    setup = _start_forker_if_clean if policy.forks else None
    runner = Runner(workers, scheduler, _STEP_SECONDS, preload, reuse=True, setup=setup)
    is_worth_spawning = workers > 1 and runner.start_method == "spawn"
    if policy.forks or is_worth_spawning:
        return runner
    return None


def run_job(
    runner: Runner | None, job: str, assignment: Assignment, policy: Policy | None = None
) -> Any:
    """Run one of the functions in ``jobs`` on the assignment."""
    on_lost = give_up("the assignment's own solution could not be run")
    [(_, result)] = run_jobs(_call, [_GradingJob(job, assignment, policy)], runner, on_lost=on_lost)
    return result


def rehearsed(assignment: Assignment, runner: Runner | None, journal: Journal) -> Assignment:
    """The assignment after its *rehearsal*, which marks the solution and sets the limits by it."""
    if earlier := journal.find_rehearsed():
        return earlier
    with_limits: Assignment = run_job(runner, "rehearse", assignment, journal.policy)
    journal.keep_rehearsed(with_limits)
    return with_limits


def grade_class(
    assignment: Assignment,
    submissions: Sequence[Submission],
    runner: Runner | None,
    journal: Journal,
) -> Generator[StudentMarks, None, None]:
    """Yield each submission's result as soon as it is finished."""
    ready: deque[StudentMarks] = deque()  # Results to yield. Both jobs() and the loop add to it.
    sent: list[_Marking] = []  # In the order of their jobs.

    def jobs() -> Iterator[_GradingJob]:
        """Yield a job for each submission, which is read only when a worker is free.

        A submission that is unreadable, or already in the journal, goes straight to ``ready``.
        """
        for submission in submissions:
            marking = _Marking(submission)
            try:
                files = submission.read(marking.unread.append)
            except InputError as error:
                unmarked = StudentMarks.all_zero(submission.name, assignment, printable(str(error)))
                ready.append(marking.completed(unmarked))
                continue
            marking.digest = journal.digest(submission.name, files)
            if earlier := journal.find(marking.digest):
                ready.append(marking.completed(earlier))
            else:
                sent.append(marking)
                work = submission.name, files
                yield _GradingJob("mark_submission", assignment, journal.policy, work)

    def broken_off(index: int, lost: Lost) -> StudentMarks:
        why = f"marking broke off, so run it again: {lost.reason}"
        return StudentMarks.not_run(sent[index].submission.name, assignment, why)

    for index, result in run_jobs(_call, jobs(), runner, on_lost=broken_off):
        marking = sent[index]
        if result.has_score:  # What the machine could not run is tried again by the next run.
            journal.keep(marking.digest, result)
        ready.append(marking.completed(result))
        while ready:
            yield ready.popleft()
    yield from ready


@cache
def _start_forker_if_clean() -> bool:
    """Start this process's forker, unless a solution is loaded. Returns whether it has one."""
    if holds_answers():
        return False
    import_module(_JOBS).set_up()
    return True


def _call(job: _GradingJob) -> Any:
    """Run a job in this worker, or in a fresh one if a sandbox would inherit a solution here."""
    if job.policy is None or not job.policy.forks:  # The job forks no sandbox.
        return _call_here(job)
    if _start_forker_if_clean():
        return _call_here(job)
    # A Dask worker may have loaded gnncheck's reference solutions for an earlier command.
    runner = make_runner(job.policy)
    assert runner is not None
    [(_, result)] = runner.map(_call_here, [job], lambda _, task: report_progress(task))
    return result


def _call_here(job: _GradingJob) -> Any:
    function = getattr(import_module(_JOBS), job.function)
    if job.policy is None:
        return function(job.assignment)
    return function(job.assignment, job.policy, *job.work)
