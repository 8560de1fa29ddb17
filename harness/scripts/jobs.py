"""In a worker: runs a script until it has shown its model, and checks that."""

import os
import shlex
import sys
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from gnncheck.checking.jobs import as_flags, checker_for, occasional_progress, reporting_errors
from gnncheck.options import RealCalls, validated
from gnncheck.reference.errors import InputError, listing
from gnncheck.reports.report import Report
from gnncheck.reports.wording import counted
from gnncheck.runner import finish_job, report_progress
from gnncheck.scripts.originals import put_back

if TYPE_CHECKING:
    from gnncheck.scripts.running import Run


@dataclass(frozen=True)
class ScriptJob:
    """
    Attributes:
        words: the script or module, and its arguments.
        model: the name of the candidate to take.
        scratch: an empty folder, for the originals of the files that the script changes.
    """

    words: Sequence[str]
    as_module: bool
    model: str | None
    settings: Mapping[str, Any]
    scratch: Path
    folder: Path = field(default_factory=Path.cwd)

    @property
    def target(self) -> str:
        return self.words[0]

    @property
    def command_line(self) -> list[str]:
        return ["-m", *self.words] if self.as_module else list(self.words)


def run_script_job(job: ScriptJob) -> NoReturn:
    """Hands in its report through ``finish_job``, from wherever the script was stopped."""
    from gnncheck.properties.engine.devices import CPU
    from gnncheck.properties.engine.seeding import seed_all
    from gnncheck.scripts.running import Run

    seed = validated({"seed": job.settings.get("seed")}).get("seed") or 0
    stopped = threading.Event()

    def keep_alive() -> None:
        while not stopped.wait(1):
            report_progress("waiting for it to call its model")

    heartbeat = threading.Thread(target=keep_alive, daemon=True)

    def on_stop(run: "Run", why: str) -> NoReturn:
        stopped.set()
        if heartbeat.is_alive():
            heartbeat.join()
        with suppress(OSError):  # Windows holds on to open files. The command tries again.
            for path in put_back(job.scratch):
                print(f"gnncheck put back {path}, which the script had changed")
        os.chdir(job.folder)
        # A new thread has none of the script's grad mode, autocast or default device.
        checking = ThreadPoolExecutor(1).submit(
            reporting_errors, job.target, partial(_report, job, run, why)
        )
        finish_job(checking.result())

    os.chdir(job.folder)
    os.dup2(2, 1)  # What the script prints must not land in a report piped from stdout.
    sys.stdout = sys.stderr
    if "timeout" not in job.settings:  # Loading a data set can take any time.
        heartbeat.start()
    seed_all(seed, CPU, job.target)
    Run(job.model, job.scratch, on_stop).start(job.words, job.as_module)


def _report(job: ScriptJob, run: "Run", why: str) -> Report:
    from gnncheck.inference.example.leaves import WAY_OUT

    candidates, seen = run.recorder.ranked(), list(run.recorder.seen)
    if not candidates:
        raise InputError(_nothing_found(job.model, seen, why))
    taken = candidates[0]
    notes = [f"took {taken.name} and {counted(len(taken.calls), 'call')} of it from the script"]
    if others := [name for name in seen if name != taken.name]:
        notes[0] += f"; --model names another: {listing(others, 8)}"
    if twins := sum(each.name == taken.name for each in candidates[1:]):
        notes.append(f"it is the largest or first of {twins + 1} modules called {taken.name}")
    if run.error is not None:
        notes.append(f"the script then {run.error}")
    if taken.inside is not None:
        notes.append(f"{taken.inside}, which calls it, is given no graph and was not checked")
    has_peers = any(each.inside == taken.inside and each.weights for each in candidates[1:])
    if taken.inside is not None and (taken.is_layer or has_peers) and job.model is None:
        raise InputError(
            f"{taken.inside} is not given its graph as an argument, so it cannot be run on others. "
            f"Check one of its parts with --model: {listing(seen, 8)}"
        )

    def check_again(law: str, strict: bool) -> str:
        named = next((own for own in job.settings.get("laws", ()) if own.endswith(f":{law}")), law)
        kept = {k: v for k, v in job.settings.items() if k not in ("store", "expected_failures")}
        flags = as_flags({**kept, "laws": [named], "strict": strict})
        chosen = ["--model", job.model] if job.model else []
        return shlex.join(["gnncheck", "watch", *chosen, *flags, "--", *job.command_line])

    try:
        report = checker_for(
            taken.model(),
            {**job.settings, "example": RealCalls(taken.calls)},
            identity=shlex.join(job.command_line),
            command=check_again,
            on_progress=occasional_progress(),
        ).report()
    except InputError as error:
        if WAY_OUT in str(error):
            notes.append("watch has no such options: give them to gnncheck.check in the script")
        raise InputError("\n".join([str(error), *notes])) from error
    return replace(report, subject=f"{job.target}: {taken.name}", notes=[*notes, *report.notes])


def _nothing_found(wanted: str | None, seen: Sequence[str], why: str) -> str:
    message = f"no graph model was called before {why}"
    if wanted is not None:
        message = f"{wanted} was not called before {why}"
    elif seen:
        message = f"no graph model gave an answer before {why}"
    if seen:
        return f"{message}. These were given a graph: {listing(seen, 8)}"
    return message
