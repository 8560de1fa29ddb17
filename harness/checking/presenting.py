"""The main process's side of ``gnncheck check``, ``watch``, ``replay`` and ``infer``.

It hands each model to a worker process, prints the reports as they come back, writes the JSON
and HTML files, and works out the exit status.
"""

import re
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from gnncheck.checking.jobs import CheckJob, describe_job, infer_job, record_job, run_job
from gnncheck.files import json_text, require_writable, write_file
from gnncheck.loading.targets import imports_pyg
from gnncheck.properties.engine.search import Status
from gnncheck.reference.errors import InputError
from gnncheck.reports.counterexample import FORMAT
from gnncheck.reports.report import Report
from gnncheck.runner import TORCH, Lost, Runner, run_jobs
from gnncheck.terminal import Exit, console, has_colour

if TYPE_CHECKING:
    from gnncheck.equations.equation import Equation

#: Seconds without progress, after which a worker is stopped.
DEFAULT_TIMEOUT = 60.0
#: Every control character but the newline.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_COLOURS = {
    "passed": "green",
    "FAILED": "bold red",
    "inconclusive": "yellow",
    "expected_failure": "yellow",
    "skipped": "dim",
}
_Done = TypeVar("_Done")


class _AnyJob(Protocol):
    """The check of a named model, or of a script's."""

    @property
    def target(self) -> str: ...

    @property
    def settings(self) -> Mapping[str, Any]: ...


def run_and_present(
    jobs: Sequence[_AnyJob],
    json: Path | None,
    html: Path | None,
    workers: int = 1,
    scheduler: str | None = None,
    run: Callable[[Any], Report] = run_job,
    timeout: float = DEFAULT_TIMEOUT,
) -> Exit:
    """Call ``run`` on each job in a worker process, and present the reports that it gives."""
    require_writable(json, html)

    def lost_report(index: int, lost: Lost) -> Report:
        """Stands in for the report of a worker that crashed or was stopped."""
        error = lost.reason
        if lost.timed_out:
            error += ": if it is only slow, raise --timeout"
        return Report(subject=jobs[index].target, error=error)

    finished = run_jobs(
        run,
        jobs,
        Runner(workers, scheduler, preload=_preload(jobs), lone=len(jobs) == 1),
        on_lost=lost_report,
        names=[job.target for job in jobs],
        timeout_of=lambda job: job.settings.get("timeout", timeout),
    )
    done: dict[int, Report] = {}
    for index, report in finished:
        _print(report, is_first=not done)
        done[index] = report

    reports = [done[index] for index in sorted(done)]
    all_written = _write_files(reports, json, html)
    return _exit_status(reports, all_written)


def present(report: Report, json: Path | None) -> Exit:
    """Print one report that is already made, and write it as JSON if asked."""
    _print(report, is_first=True)
    return _exit_status([report], _write_files([report], json, html=None))


def _exit_status(reports: Sequence[Report], all_written: bool) -> Exit:
    """One status for all reports. A failed law outranks a file that could not be written."""
    if any(report.error for report in reports):
        return Exit.COULD_NOT_RUN
    if any(report.having(Status.FAILED) for report in reports):
        return Exit.FAILED
    if not all_written:
        return Exit.COULD_NOT_RUN
    if all(report.ok for report in reports):
        return Exit.OK
    return Exit.INCONCLUSIVE


def _write_files(reports: Sequence[Report], json: Path | None, html: Path | None) -> bool:
    """Write the files, and return whether all were written. An error is printed, and not raised."""
    files = []
    if json is not None:
        content = {"format": FORMAT, "reports": [report.to_dict() for report in reports]}
        files.append((json, json_text(content)))
    if html is not None:
        from gnncheck.pages import render

        files.append((html, render("check.html", reports=reports)))
    all_written = True
    for path, text in files:
        try:
            write_file(path, text)
        except InputError as error:
            print("error:", error, file=sys.stderr)
            all_written = False
    return all_written


def infer_in_a_job(job: CheckJob) -> tuple[str, dict[str, Any]]:
    """Infer a model's spec in a worker process. Give it as code, and as plain data."""
    return _in_a_worker(infer_job, job)


def describe_in_a_job(job: CheckJob) -> "Equation":
    """Read a model's equation in a worker process."""
    return _in_a_worker(describe_job, job)


def record_in_a_job(job: CheckJob, path: Path) -> str:
    """Write a model's record in a worker process, and say what was written."""
    return _in_a_worker(partial(record_job, path=path), job)


def _in_a_worker(work: Callable[[CheckJob], _Done], job: CheckJob) -> _Done:
    def raise_if_lost(index: int, lost: Lost) -> Any:
        raise InputError(f"{job.target}: {lost.reason}")

    timeout = job.settings.get("timeout", DEFAULT_TIMEOUT)
    runner = Runner(timeout=timeout, preload=_preload([job]), lone=True)
    [(_, found)] = run_jobs(work, [job], runner, on_lost=raise_if_lost, names=[job.target])
    return found


def _preload(jobs: Sequence[_AnyJob]) -> tuple[str, ...]:
    """The modules to import once, before the workers are started."""
    needs_pyg = any(imports_pyg(job.target) for job in jobs)
    libraries = TORCH if needs_pyg else ("torch",)
    return *libraries, "gnncheck.checking.api"


def without_control_characters(text: str) -> str:
    """Messages from the user's code could otherwise drive the terminal."""
    return _CONTROL_CHARACTERS.sub("?", text)


def _print(report: Report, is_first: bool) -> None:
    text = without_control_characters(str(report))
    if report.error is not None:
        print("error:", text, file=sys.stderr)
        return
    if not is_first:
        print()
    if has_colour():
        text = _coloured(text, report.subject)
    # The progress bar has taken over sys.stdout, so a plain print lands above the bar.
    print(text, flush=True)


def _coloured(plain: str, subject: str) -> str:
    from rich.text import Text

    text = Text(plain)
    for status, colour in _COLOURS.items():
        # In the table of results, a status has two spaces on each side.
        text.highlight_regex(rf"(?<=  ){status}(?=  )", colour)
    text.highlight_regex(r"(?m)^\w+ failed:", "bold red")
    text.highlight_regex(r"(?m)^  advice:", "yellow")
    text.stylize("bold", 0, len(subject))
    out = console()
    with out.capture() as captured:
        out.print(text, end="")
    return captured.get()
