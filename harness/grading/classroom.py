"""Hands a class to the runner, and keeps finished results so that a broken-off run resumes.

This is the command's own process. Where it can fork, it imports no torch and runs nobody's code.
"""

import hashlib
import json
import os
import shutil
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

from gnncheck.files import write_json, writing
from gnncheck.grading.assignment import FORMAT, Assignment
from gnncheck.grading.installation import code_digest
from gnncheck.grading.intake.submissions import Submission
from gnncheck.grading.records.marks import Result
from gnncheck.loading.notebooks import Files
from gnncheck.reference.errors import InputError
from gnncheck.runner import TORCH, Lost, Runner, give_up, report_progress, run_jobs
from gnncheck.sandbox.isolation import holds_answers
from gnncheck.sandbox.policy import CLOCK_FACTOR, ONE_THREAD, Policy
from gnncheck.text import printable

#: For the teacher's code, and for marking itself, on one task.
_OWN_SECONDS = 120


def make_runner(policy: Policy, workers: int = 1, scheduler: str | None = None) -> Runner | None:
    """Where jobs run. With one worker and no fork there is no runner: they run in this process."""
    os.environ.update(
        # Sets of strings then have one order in every run. Dask gives its workers this seed too.
        PYTHONHASHSEED="6640",
        # A student's torch.py in the current folder must not be what the fork server imports.
        PYTHONSAFEPATH="1",
        **ONE_THREAD,
    )
    timeout = CLOCK_FACTOR * policy.seconds + _OWN_SECONDS
    runner = Runner(workers, scheduler, timeout, (*TORCH, "gnncheck.grading.preload"), reuse=True)
    is_worth_spawning = workers > 1 and runner.start_method == "spawn"
    return runner if policy.forks or is_worth_spawning else None


def run_job(runner: Runner | None, job: str, assignment: Assignment) -> Any:
    """Run one of the functions in ``jobs`` on the assignment."""
    on_lost = give_up("the assignment's own solution could not be run")
    [(_, result)] = run_jobs(_call, [(job, assignment)], runner, on_lost=on_lost)
    return result


def _call(order: tuple[Any, ...]) -> Any:
    job, *arguments = order
    if job != "mark_submission" or not arguments[1].forks or not holds_answers():
        return _call_here(order)
    # A Dask worker that ran claims first forks from a process that has loaded the reference.
    runner = make_runner(arguments[1])
    assert runner is not None
    [(_, result)] = runner.map(_call_here, [order], lambda _, task: report_progress(task))
    return result


def _call_here(order: tuple[Any, ...]) -> Any:
    # By name, since a reference to a function of `jobs` would import torch in the command.
    job, *arguments = order
    return getattr(import_module("gnncheck.grading.jobs"), job)(*arguments)


@dataclass(frozen=True)
class Journal:
    """A folder of finished results, each named by everything that decided it."""

    folder: Path | None
    assignment: Assignment
    policy: Policy

    @cached_property
    def _conditions(self) -> str:
        return repr((self.assignment, self.policy.seconds, self.policy.megabytes, code_digest()))

    def label(self, name: str, files: Files) -> str:
        return hashlib.sha256(json.dumps([self._conditions, name, files]).encode()).hexdigest()

    def find(self, label: str) -> Result | None:
        with suppress(OSError, ValueError, LookupError, TypeError):
            if self.folder is not None:
                stored = json.loads((self.folder / label).read_bytes())
                return Result.from_dict(stored) if stored["format"] == FORMAT else None
        return None

    def keep(self, label: str, result: Result) -> None:
        if self.folder is not None:
            with writing(self.folder):
                self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_json(self.folder / label, {"format": FORMAT, **result.to_dict()})

    def discard(self) -> None:
        if self.folder is not None and self.folder.exists():
            shutil.rmtree(self.folder)


def grade_class(
    submissions: Sequence[Submission], runner: Runner | None, journal: Journal
) -> Generator[tuple[int, Result], None, None]:
    """Each submission's place and result, as they come."""
    assignment = journal.assignment
    ready: list[tuple[int, Result]] = []
    sent: list[int] = []
    labels: dict[int, str] = {}
    unread: dict[int, list[str]] = defaultdict(list)

    def orders() -> Iterator[tuple[Any, ...]]:
        for place, submission in enumerate(submissions):
            try:
                files = submission.read(unread[place].append)
            except InputError as error:
                ready.append(
                    (place, Result.unmarked(submission.name, assignment, printable(str(error))))
                )
                continue
            if earlier := journal.find(label := journal.label(submission.name, files)):
                ready.append((place, earlier))
            else:
                sent.append(place)
                labels[place] = label
                yield "mark_submission", assignment, journal.policy, submission.name, files

    def flush() -> Iterator[tuple[int, Result]]:
        while ready:
            place, result = ready.pop()
            result.late, result.unread = submissions[place].late, unread.pop(place, [])
            for mark in result.tasks:
                if result.unread and not mark.score:
                    mark.summary += f" A file was left out: {result.unread[0]}."
            yield place, result

    def broken_off(index: int, lost: Lost) -> Result:
        del labels[sent[index]]  # Not kept in the journal, so that the next run tries again.
        why = f"marking broke off, so run it again: {lost.reason}"
        return Result.unmarked(submissions[sent[index]].name, assignment, why)

    for index, result in run_jobs(_call, orders(), runner, on_lost=broken_off):
        place = sent[index]
        if place in labels:
            journal.keep(labels[place], result)
        ready.append((place, result))
        yield from flush()
    yield from flush()
