"""In a worker: runs a script until it has shown its model, and checks that."""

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
from gnncheck.scripts.running import Run, Script, Stop, describe_danger

if TYPE_CHECKING:
    from gnncheck.scripts.recorder import CallRecorder, CandidateMethod

_ALLOW_WRITES = "The script did not make that in this run; --allow-writes lets it go ahead"


@dataclass(frozen=True)
class ScriptJob:
    """``model`` is the name of the candidate to take."""

    script: Script
    model: str | None
    settings: Mapping[str, Any]

    @property
    def target(self) -> str:
        return self.script.words[0]


def run_script_job(job: ScriptJob) -> NoReturn:
    """Hands in its report through ``finish_job``, from wherever the script was stopped."""
    from gnncheck.properties.engine.devices import CPU
    from gnncheck.properties.engine.seeding import seed_all
    from gnncheck.scripts.watching import ScriptWatcher

    stopped = threading.Event()

    def keep_alive() -> None:
        while not stopped.wait(1):
            report_progress("waiting for it to call its model")

    def on_stop(stop: Stop) -> NoReturn:
        stopped.set()
        if heartbeat.is_alive():
            heartbeat.join()
        os.chdir(job.script.folder)
        finish_job(reporting_errors(job.target, partial(_report, job, stop, watcher.recorder)))

    run = Run(job.script, on_stop, partial(_on_danger_in_check, job))
    watcher = ScriptWatcher(run, job.model)
    heartbeat = threading.Thread(target=keep_alive, daemon=True)
    if "timeout" not in job.settings:  # Loading a data set can take any time.
        heartbeat.start()
    seed = validated({"seed": job.settings.get("seed")}).get("seed") or 0
    seed_all(seed, CPU, job.target)
    run.start(watcher.install)


def _on_danger_in_check(job: ScriptJob, danger: Danger) -> None:
    """The check replaces its own counterexamples. Any other change is the model's."""
    store, path = job.settings.get("store"), Path(danger.path)
    if store and path.is_relative_to(Path(store).resolve()) and path.suffix in (".json", ".xyz"):
        return
    change = describe_danger(danger, job.script.folder)
    error = f"as it was checked, the model went to {change}. {_ALLOW_WRITES}"
    finish_job(Report(subject=job.target, error=error))


def _report(job: ScriptJob, stop: Stop, recorder: CallRecorder) -> Report:
    from gnncheck.inference.example.leaves import WAY_OUT

    ranked, seen = recorder.ranked(), list(recorder.seen)
    if not ranked:
        raise InputError(_nothing_found(job.model, seen, stop))
    taken = ranked[0]
    if job.model is None and _is_only_a_part(taken, ranked[1:]):
        raise InputError(
            f"{taken.inside} is not given its graph as an argument, so it cannot be run on others. "
            f"Check one of its parts with --model: {listing(seen, 8)}"
        )
    notes = _notes(ranked, seen, stop)
    try:
        report = _check(job, taken)
    except InputError as error:
        if WAY_OUT in str(error):
            notes.append("watch has no such options: give them to gnncheck.check in the script")
        raise InputError("\n".join([str(error), *notes])) from error
    results = list(report.results)
    if not report.having(Status.FAILED) and not report.having(Status.EXPECTED_FAILURE):
        results += _crashes(taken, recorder.candidates(), stop)[:1]
    subject = f"{job.target}: {taken.name}"
    return replace(report, subject=subject, results=results, notes=[*notes, *report.notes])


def _check(job: ScriptJob, taken: CandidateMethod) -> Report:
    def check_on(calls: Sequence[RealCall]) -> Report:
        return checker_for(
            taken.model(),
            {**job.settings, "example": RealCalls(calls)},
            identity=shlex.join(job.script.command_line),
            command=partial(_command_for, job),
            on_progress=occasional_progress(),
        ).report()

    if taken.crash is not None and not taken.crash.is_out_of_memory:
        # Among the examples, the graph that it crashed on is shrunk to a counterexample.
        with suppress(InputError):  # That call has another form than the others.
            return check_on([*taken.calls, taken.crash.call])
    return check_on(taken.calls)


def _crashes(
    taken: CandidateMethod, candidates: Sequence[CandidateMethod], stop: Stop
) -> list[Result]:
    """A crash in the script counts, even if the check cannot bring it about again."""
    results = []
    for candidate in candidates:
        crash = candidate.crash
        is_model = candidate.method == "forward" or bool(candidate.calls)
        if crash is None or not is_model or not (candidate is taken or stop.failed):
            continue
        # A script that goes on may have expected the error, and memory is the machine's limit.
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
    """Whether it is one of the layers of a model that keeps its graph as an attribute."""
    if taken.inside is None:
        return False
    has_peers = any(each.inside == taken.inside and each.weights for each in others)
    return taken.is_layer or has_peers


def _notes(ranked: Sequence[CandidateMethod], seen: Sequence[str], stop: Stop) -> list[str]:
    taken = ranked[0]
    notes = [f"took {taken.name} and {counted(len(taken.calls), 'call')} of it from the script"]
    if others := [name for name in seen if name != taken.name]:
        notes[0] += f"; --model names another: {listing(others, 8)}"
    namesakes = sum(each.name == taken.name for each in ranked)
    if namesakes > 1:
        notes.append(f"it is the largest or first of {namesakes} modules called {taken.name}")
    if stop.failed:
        notes.append(f"the script then {stop.why.removeprefix('it ')}")
    if stop.danger is not None:
        notes.append(f"the script was stopped when {stop.why}. {_ALLOW_WRITES}")
    if taken.inside is not None:
        notes.append(f"{taken.inside}, which calls it, is given no graph and was not checked")
    return notes


def _command_for(job: ScriptJob, law: str, strict: bool) -> str:
    """The command that checks one law again."""
    own_laws = [each for each in job.settings.get("laws", ()) if each.endswith(f":{law}")]
    kept = {k: v for k, v in job.settings.items() if k not in ("store", "expected_failures")}
    flags = as_flags({**kept, "laws": own_laws[:1] or [law], "strict": strict})
    if job.model:
        flags = ["--model", job.model, *flags]
    if job.script.scratch is None:
        flags.append("--allow-writes")
    return shlex.join(["gnncheck", "watch", *flags, "--", *job.script.command_line])


def _nothing_found(wanted: str | None, seen: Sequence[str], stop: Stop) -> str:
    if wanted is not None:
        sentences = [f"{wanted} was not called before {stop.why}"]
    elif seen:
        sentences = [f"no graph model gave an answer before {stop.why}"]
    else:
        sentences = [f"no graph model was called before {stop.why}"]
    if stop.danger is not None:
        sentences.append(_ALLOW_WRITES)
    if seen:
        sentences.append(f"These were given a graph: {listing(seen, 8)}")
    return ". ".join(sentences)
