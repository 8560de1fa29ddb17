"""Runs the jobs of ``check``, ``watch`` and ``replay``, and presents their reports."""

import re
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from gnncheck.checking.jobs import Job, infer_job, run_job
from gnncheck.files import json_text, require_writable, write_file
from gnncheck.loading.targets import imports_pyg
from gnncheck.properties.engine.search import Status
from gnncheck.reference.errors import InputError
from gnncheck.reports.counterexample import FORMAT
from gnncheck.reports.report import Report
from gnncheck.runner import TORCH, Lost, Runner, run_jobs
from gnncheck.terminal import Exit, console, has_colour

DEFAULT_TIMEOUT = 60.0
_COLOURS = {
    "passed": "green",
    "FAILED": "bold red",
    "inconclusive": "yellow",
    "expected_failure": "yellow",
    "skipped": "dim",
}


class _Job(Protocol):
    @property
    def target(self) -> str: ...

    @property
    def settings(self) -> Mapping[str, Any]: ...


def run_and_present(
    jobs: Sequence[_Job],
    json: Path | None,
    html: Path | None,
    workers: int = 1,
    scheduler: str | None = None,
    run: Callable[[Any], Report] = run_job,
    timeout: float = DEFAULT_TIMEOUT,
) -> Exit:
    require_writable(json, html)

    def lost_report(index: int, lost: Lost) -> Report:
        error = lost.reason
        if lost.timed_out:
            error += ": if it is only slow, raise --timeout"
        return Report(subject=jobs[index].target, error=error)

    done: dict[int, Report] = {}
    for index, found in run_jobs(
        run,
        jobs,
        Runner(workers, scheduler, preload=_preload(jobs), lone=len(jobs) == 1),
        on_lost=lost_report,
        names=[job.target for job in jobs],
        timeout_of=lambda job: job.settings.get("timeout", timeout),
    ):
        _print(found, first=not done)
        done[index] = found
    reports = [done[index] for index in sorted(done)]
    all_written = _write(reports, json, html)
    if any(report.error for report in reports):
        return Exit.COULD_NOT_RUN
    if any(report.having(Status.FAILED) for report in reports):
        return Exit.FAILED
    if not all_written:
        return Exit.COULD_NOT_RUN
    return Exit.OK if all(reports) else Exit.INCONCLUSIVE


def _write(reports: Sequence[Report], json: Path | None, html: Path | None) -> bool:
    """Whether each file was written. Trouble with one costs neither the other nor the verdict."""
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


def infer_in_a_job(job: Job) -> tuple[str, dict[str, Any]]:
    def refuse(index: int, lost: Lost) -> Any:
        raise InputError(f"{job.target}: {lost.reason}")

    timeout = job.settings.get("timeout", DEFAULT_TIMEOUT)
    runner = Runner(timeout=timeout, preload=_preload([job]), lone=True)
    [(_, found)] = run_jobs(infer_job, [job], runner, on_lost=refuse, names=[job.target])
    return found


def _preload(jobs: Sequence[_Job]) -> tuple[str, ...]:
    libraries = TORCH if any(imports_pyg(job.target) for job in jobs) else ("torch",)
    return *libraries, "gnncheck.checking.api"


def _print(report: Report, first: bool) -> None:
    # Messages from the user's code could otherwise drive the terminal.
    text = re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "?", str(report))
    if report.error is not None:
        print("error:", text, file=sys.stderr)
        return
    if not first:
        print()
    if has_colour():
        text = _coloured(text, report.subject)
    # Through the file that the progress bar has taken over, so that the bar stays below.
    print(text, flush=True)


def _coloured(plain: str, subject: str) -> str:
    from rich.text import Text

    text = Text(plain)
    for status, colour in _COLOURS.items():
        text.highlight_regex(rf"(?<=  ){status}(?=  )", colour)
    text.highlight_regex(r"(?m)^\w+ failed:", "bold red")
    text.highlight_regex(r"(?m)^  advice:", "yellow")
    text.stylize("bold", 0, len(subject))
    with (out := console()).capture() as captured:
        out.print(text, end="")
    return captured.get()
