"""The job behind ``gnncheck watch``: run a script until it has called its model, and check that.

The job runs in a worker process. A *candidate* is a method of a module that the script called with
a graph (see ``recorder.py``). The best-ranked candidate is *taken* as the model.
"""

from __future__ import annotations

import os
import shlex
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from gnncheck.checking.jobs import as_flags, checker_for, occasional_progress, reporting_errors
from gnncheck.options import RealCall, RealCalls, validated
from gnncheck.properties.engine.search import Status
from gnncheck.reference.errors import InputError, listing
from gnncheck.reports.report import Report, Result
from gnncheck.reports.wording import counted
from gnncheck.runner import finish_job, report_progress
from gnncheck.scripts.guard.changes import Danger
from gnncheck.scripts.running import ALLOW_WRITES, Run, Script, Stop, describe_danger

if TYPE_CHECKING:
    from gnncheck.scripts.recorder import CallRecorder, CandidateMethod

#: How many names of candidates a message lists.
_SHOWN_NAMES = 8


@dataclass(frozen=True)
class ScriptJob:
    """A script to watch. ``model`` is the value of --model, which names the candidate to take."""

    script: Script
    model: str | None
    settings: Mapping[str, Any]

    @property
    def target(self) -> str:
        return self.script.words[0]


def run_script_job(job: ScriptJob) -> NoReturn:
    """Run the script, and check its model.

    The script stays blocked in the middle of a call while another thread checks the model. That
    thread gives the report to ``finish_job``, which ends the process, so this never returns.
    """
    _Watch(job).start()


class _Watch:
    """Connects the run of a script, the watcher that stops it, and the check that follows."""

    def __init__(self, job: ScriptJob) -> None:
        from gnncheck.scripts.watching import ScriptWatcher

        self._job = job
        self._run = Run(job.script, self._check_and_finish, partial(_on_danger_in_check, job))
        self._watcher = ScriptWatcher(self._run, job.model)
        self._script_stopped = threading.Event()
        self._heartbeat = threading.Thread(target=self._keep_restarting_timeout, daemon=True)

    def start(self) -> NoReturn:
        from gnncheck.properties.engine.devices import CPU
        from gnncheck.properties.engine.seeding import seed_all

        job = self._job
        # Loading a data set can take any time, so only a timeout that the user set limits it.
        if "timeout" not in job.settings:
            self._heartbeat.start()
        seed = validated({"seed": job.settings.get("seed")}).get("seed") or 0
        seed_all(seed, CPU, job.target)
        self._run.start(self._watcher.install)

    def _keep_restarting_timeout(self) -> None:
        """The parent process kills a job that reports no progress, so report some each second."""
        while not self._script_stopped.wait(1):
            report_progress("waiting for it to call its model")

    def _check_and_finish(self, stop: Stop) -> NoReturn:
        job = self._job
        self._script_stopped.set()
        if self._heartbeat.is_alive():
            self._heartbeat.join()
        os.chdir(job.script.folder)  # The script may have changed folder.
        make_report = partial(_report, job, stop, self._watcher.recorder)
        finish_job(reporting_errors(job.target, make_report))


def _on_danger_in_check(job: ScriptJob, danger: Danger) -> None:
    """End the job with an error, because the model is about to change a protected file.

    The exception is a stored counterexample, which the check itself may replace.
    """
    store, path = job.settings.get("store"), Path(danger.path)
    is_in_store = bool(store) and path.is_relative_to(Path(str(store)).resolve())
    if is_in_store and path.suffix in (".json", ".xyz"):
        return
    change = describe_danger(danger, job.script.folder)
    error = f"as it was checked, the model went to {change}. {ALLOW_WRITES}"
    finish_job(Report(subject=job.target, error=error))


def _report(job: ScriptJob, stop: Stop, recorder: CallRecorder) -> Report:
    """Take the best candidate and check it. Raises ``InputError`` if none can be checked."""
    from gnncheck.inference.example.leaves import ADVICE_TO_USE_CALL

    ranked, seen = recorder.ranked(), list(recorder.seen)
    if not ranked:
        raise InputError(_nothing_found(job.model, seen, stop))
    taken = ranked[0]
    if job.model is None and _is_only_a_part(taken, ranked[1:]):
        raise InputError(
            f"{taken.outer_model} is not given its graph as an argument, so it cannot be run on "
            f"others. Check one of its parts with --model: {listing(seen, _SHOWN_NAMES)}"
        )
    notes = _notes(ranked, seen, stop)
    try:
        report = _check(job, taken)
    except InputError as error:
        # WAY_OUT is the sentence with which inference advises the options data= and call=.
        advises_python_options = ADVICE_TO_USE_CALL in str(error)
        if advises_python_options:
            notes.append("watch has no such options: give them to gnncheck.check in the script")
        raise InputError("\n".join([str(error), *notes])) from error
    results = list(report.results)
    if not report.having(Status.FAILED) and not report.having(Status.EXPECTED_FAILURE):
        # A crash in the script counts, even though the check could not bring it about again.
        crashes = _crashes(taken, recorder.candidates(), stop)
        results += crashes[:1]  # A report has one result for each law.
    subject = f"{job.target}: {taken.name}"
    return replace(report, subject=subject, results=results, notes=[*notes, *report.notes])


def _check(job: ScriptJob, taken: CandidateMethod) -> Report:
    """Check the taken candidate, with its recorded calls as the examples."""

    def check_on(calls: Sequence[RealCall]) -> Report:
        return checker_for(
            taken.model(),
            {**job.settings, "example": RealCalls(calls)},
            identity=shlex.join(job.script.command_line),
            command=partial(_command_for, job),
            on_progress=occasional_progress(),
        ).report()

    if taken.crash is not None and not taken.crash.is_out_of_memory:
        # As one of the examples, the graph that it crashed on gets shrunk to a counterexample.
        # InputError means that this call's arguments cannot be read along with the others'.
        with suppress(InputError):
            return check_on([*taken.calls, taken.crash.call])
    return check_on(taken.calls)


def _crashes(
    taken: CandidateMethod, candidates: Sequence[CandidateMethod], stop: Stop
) -> list[Result]:
    """A result for each model that raised an error while the script ran."""
    results = []
    for candidate in candidates:
        crash = candidate.crash
        if crash is None:
            continue
        # A method other than forward() may be a mere helper, unless it has returned an output.
        is_model = candidate.method == "forward" or bool(candidate.calls)
        if not is_model:
            continue
        # The error of a model that is not being checked matters only if the script failed.
        if candidate is not taken and not stop.failed:
            continue
        # A script that went on may have expected the error. Running out of memory may be the
        # machine's fault.
        is_certain = stop.failed and not crash.is_out_of_memory
        results.append(
            Result(
                law="script_runs",
                status=Status.FAILED if is_certain else Status.INCONCLUSIVE,
                statement="The model runs on the script's own graphs.",
                reason=f"in the script, {candidate.name} raised {crash.description}",
            )
        )
    return results


def _is_only_a_part(taken: CandidateMethod, others: Sequence[CandidateMethod]) -> bool:
    """Whether ``taken`` is just one layer of an outer model that keeps its graph as an attribute.

    It is if it is a message-passing layer, or if the outer model calls other candidates with
    weights. Otherwise the outer model is a thin wrapper, and ``taken`` is worth checking.
    """
    if taken.outer_model is None:
        return False
    has_peers = any(each.outer_model == taken.outer_model and each.weights for each in others)
    return taken.is_layer or has_peers


def _notes(ranked: Sequence[CandidateMethod], seen: Sequence[str], stop: Stop) -> list[str]:
    """Lines for the report: which candidate was taken, and how the script ended."""
    taken = ranked[0]
    notes = [f"took {taken.name} and {counted(len(taken.calls), 'call')} of it from the script"]
    if others := [name for name in seen if name != taken.name]:
        notes[0] += f"; --model names another: {listing(others, _SHOWN_NAMES)}"
    namesakes = sum(each.name == taken.name for each in ranked)
    if namesakes > 1:
        notes.append(f"it is the largest or first of {namesakes} modules called {taken.name}")
    if stop.failed:
        notes.append(f"the script then {stop.why.removeprefix('it ')}")
    if stop.danger is not None:
        notes.append(f"the script was stopped when {stop.why}. {ALLOW_WRITES}")
    if taken.outer_model is not None:
        notes.append(f"{taken.outer_model}, which calls it, is given no graph and was not checked")
    return notes


def _command_for(job: ScriptJob, law: str, strict: bool) -> str:
    """The command that checks one law again."""
    # A user's law is given as "file.py:name", and the command needs that whole text.
    own_laws = [each for each in job.settings.get("laws", ()) if each.endswith(f":{law}")]
    kept = {k: v for k, v in job.settings.items() if k not in ("store", "expected_failures")}
    flags = as_flags({**kept, "laws": own_laws[:1] or [law], "strict": strict})
    if job.model:
        flags = ["--model", job.model, *flags]
    has_file_guard = job.script.scratch is not None
    if not has_file_guard:
        flags.append("--allow-writes")
    return shlex.join(["gnncheck", "watch", *flags, "--", *job.script.command_line])


def _nothing_found(wanted: str | None, seen: Sequence[str], stop: Stop) -> str:
    """The error message for a run in which no candidate returned an output."""
    if wanted is not None:
        sentences = [f"{wanted} was not called before {stop.why}"]
    elif seen:
        sentences = [f"no graph model gave an answer before {stop.why}"]
    else:
        sentences = [f"no graph model was called before {stop.why}"]
    if stop.danger is not None:
        sentences.append(ALLOW_WRITES)
    if seen:
        sentences.append(f"These were given a graph: {listing(seen, _SHOWN_NAMES)}")
    return ". ".join(sentences)
