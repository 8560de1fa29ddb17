"""The job behind ``gnncheck audit``: run a script under an audit, in a worker process.

A file guard stops the script at any *danger*: a change to a file that the script did not make.
"""

import threading
import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NoReturn

from gnncheck.checking.jobs import reporting_errors
from gnncheck.properties.engine.search import Status
from gnncheck.reference.errors import InputError
from gnncheck.reports.report import Report, Result
from gnncheck.runner import finish_job
from gnncheck.scripts.guard.disposable import is_importing_library
from gnncheck.scripts.guard.processes import hold_thread
from gnncheck.scripts.running import ALLOW_WRITES, ENDED, Run, Script, Stop

_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class AuditJob:
    """A script to audit for at most ``budget`` seconds, or until the file ``stop_file`` exists."""

    script: Script
    budget: float | None
    stop_file: Path


def run_audit_job(job: AuditJob) -> NoReturn:
    """Run the script under an audit, and give the report to ``finish_job``.

    A stopped script is never unwound, so this cannot return.
    """
    _AuditedRun(job).start()


class _AuditedRun:
    def __init__(self, job: AuditJob) -> None:
        from gnncheck.scripts.auditing.session import Audit

        self._job = job
        # A late danger is one after the script was stopped. It is ignored, since only the report
        # is being written by then, and that runs none of the user's code.
        self._run = Run(job.script, self._finish, on_late_danger=lambda danger: None)
        self._audit = Audit(on_call_after_end=_hold_unless_importing)
        self._observing = ExitStack()

    def start(self) -> NoReturn:
        self._run.start(self._before_first_line)

    def _before_first_line(self) -> None:
        self._run.forbid_compiling_and_spawning()
        threading.Thread(target=self._stop_when_told, daemon=True).start()
        self._observing.enter_context(self._audit.observing())

    def _stop_when_told(self) -> None:
        budget, started = self._job.budget, time.monotonic()
        while not self._run.is_stopped:
            time.sleep(_POLL_SECONDS)
            if self._job.stop_file.exists():
                self._run.stop(Stop("you interrupted it"))
            if budget is not None and time.monotonic() - started > budget:
                self._run.stop(Stop(f"its budget of {budget:g} s was spent"))

    def _finish(self, stop: Stop) -> NoReturn:
        name = self._job.script.words[0]
        finish_job(reporting_errors(name, partial(self._report, name, stop)))

    def _report(self, name: str, stop: Stop) -> Report:
        """The audit's report, with a word on how the script ended if it did not reach its end."""
        report = self._audit.finish(name, is_cut_short=stop != ENDED)
        advice = f". {ALLOW_WRITES}, or give it a new folder for its output" if stop.danger else ""
        if (stop.failed or stop.danger) and not self._audit.saw_anything:
            raise InputError(f"nothing was trained or scored before {stop.why}{advice}")
        if stop.failed or stop.danger:  # The user did not choose this end, so it is no full pass.
            unfinished = Result(
                law="script_runs",
                status=Status.INCONCLUSIVE,
                statement="The script runs to its end.",
                reason=f"the rest of the script was not seen, since {stop.why}{advice}",
            )
            return replace(report, results=[*report.results, unfinished])
        if stop != ENDED:
            note = f"the script was stopped when {stop.why}, and the rest was not seen"
            return replace(report, notes=[note, *report.notes])
        return report


def _hold_unless_importing() -> None:
    """Block the thread of a stopped script, unless it holds an import's lock.

    The report may need to import the same library, and would wait for ever.
    """
    if not is_importing_library():
        hold_thread()
