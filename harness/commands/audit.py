"""``gnncheck audit``: runs a user's script, and looks for leaks and slips in its experiment."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from gnncheck.commands.script_runs import read_command, scratch_for_a_run
from gnncheck.files import require_writable
from gnncheck.options import validated
from gnncheck.terminal import Exit


def audit(
    *script: str,
    module: Annotated[str | None, Parameter(name=["--module", "-m"])] = None,
    budget: float | None = None,
    allow_writes: bool = False,
    json: Path | None = None,
) -> Exit:
    """Run a training script through its evaluation, and look for leaks and slips.

    Args:
        script: After --, the script and its arguments, or -m, a module and its arguments.
        module: Run this module, as python -m does.
        budget: Stop the script after so many seconds, as Ctrl-C does, and report on what was seen.
        allow_writes: Let the script overwrite, remove and rename files that it did not make.
        json: Write the report to this file.
    """
    from gnncheck.checking.presenting import present
    from gnncheck.reports.report import Report
    from gnncheck.runner import Runner, run_jobs
    from gnncheck.scripts.auditing.job import AuditJob, run_audit_job
    from gnncheck.scripts.running import Script

    words, as_module = read_command("audit", script, module)
    validated({"budget": budget})  # It raises on a bad value.
    require_writable(json)
    with scratch_for_a_run([json] if json else []) as folder:
        stop_file = folder / "stop"
        # A guard stops the script from changing files that it did not make. The guard keeps its
        # records in this folder, and is switched off if it gets none.
        guard_folder = None if allow_writes else folder
        job = AuditJob(Script(words, as_module, guard_folder), budget, stop_file)
        with _stopping_at_ctrl_c(stop_file):
            # The runner imports nothing beforehand. If it imported torch, it would also limit the
            # script to one thread. `lone` says that no other job follows, so it starts faster.
            [(_, report)] = run_jobs(
                run_audit_job,
                [job],
                Runner(lone=True),
                on_lost=lambda _, lost: Report(subject=words[0], error=lost.reason),
            )
        return present(report, json)


@contextmanager
def _stopping_at_ctrl_c(stop_file: Path) -> Iterator[None]:
    """The first Ctrl-C asks the worker for its report. A second ends the command at once."""

    def ask_for_report(number: int, frame: object) -> None:
        signal.signal(signal.SIGINT, usual)
        print("\nstopping the script; press Ctrl-C again to do without a report", file=sys.stderr)
        stop_file.touch()

    if threading.current_thread() is not threading.main_thread():  # Only it may set handlers.
        yield
        return
    usual = signal.signal(signal.SIGINT, ask_for_report)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
