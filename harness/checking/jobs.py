"""A check given as plain data, so that a worker can run it and a saved file can repeat it."""

import shlex
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import chdir, redirect_stdout
from dataclasses import dataclass, field, replace
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any

from gnncheck.checking.origin import Origin
from gnncheck.installed import INSTALLED
from gnncheck.loading.settings import loaded
from gnncheck.loading.targets import Target, load_target, load_with_code
from gnncheck.options import TargetOptions, options_in, validated
from gnncheck.reference.errors import InputError
from gnncheck.reports.counterexample import Counterexample
from gnncheck.reports.report import NothingTried, Report
from gnncheck.runner import report_progress
from gnncheck.unimported import BaseTransform
from gnncheck.xyz import is_structure_file

if TYPE_CHECKING:
    from gnncheck.checking.checker import Checker

#: Settings that do not change what a counterexample means.
_INCIDENTAL = ("store", "timeout", "budget", "expected_failures", "laws", "strict")


@dataclass(frozen=True)
class Job:
    """One target to check, with all that its process needs.

    Attributes:
        saved: replay this counterexample, read from this file, in place of a search.
        unvetted: targets that come from a file, and not from the user.
    """

    target: str
    settings: Mapping[str, Any]
    saved: tuple[Counterexample, Path] | None = None
    unvetted: Sequence[str] = ()
    folder: Path = field(default_factory=Path.cwd)


def run_job(job: Job) -> Report:
    """In a worker. Bad input comes back as a report with an error, so other targets go on."""

    def work() -> Report:
        for text in job.unvetted:
            _require_harmless(text)
        checker = checker_for(job.target, job.settings, on_progress=occasional_progress())
        return checker.report() if job.saved is None else checker.replay(*job.saved)

    # What the user's file prints on import must not land in a report piped from stdout.
    with chdir(job.folder if job.folder.is_dir() else "."), redirect_stdout(sys.stderr):
        return reporting_errors(job.target, work)


def reporting_errors(subject: str, work: Callable[[], Report]) -> Report:
    """The report that ``work`` gives, or else one with its error."""
    try:
        return work()
    except NothingTried as stopped:
        return stopped.report
    except InputError as error:
        return Report(subject=subject, error=str(error))
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{Path(frame.filename).name}:{frame.lineno}"
        return Report(subject=subject, error=f"the check stopped at {where} on {error!r}")


def occasional_progress() -> Callable[[str], None]:
    """Reports a job's progress ten times a second at most."""
    last = 0.0

    def progress(message: str) -> None:
        nonlocal last
        if monotonic() - last > 0.1:
            report_progress(message)
            last = monotonic()

    return progress


def checker_for(
    model: Any,
    settings: Mapping[str, Any],
    *,
    identity: str = "",
    command: Callable[[str, bool], str] | None = None,
    on_progress: Callable[[str], object] | None = None,
) -> "Checker":
    """Load whatever is given as a target, be it the model or one of its settings."""
    from gnncheck.checking.checker import Checker

    given = {name: value for name, value in settings.items() if name != "timeout"}
    weights, other = given.pop("weights", None), given.pop("same", None)
    seed = validated({"seed": given.get("seed")}).get("seed") or 0
    origin = Origin(identity=identity, command=command)
    notes: list[str] = []
    if isinstance(model, str):
        target = model
        model, building, rebuilding, notes = load_with_code(target, seed, weights)
        given.setdefault("fresh", lambda: load_target(target, seed + 1))
        if weights is not None and Target.parse(target).is_exported and other is None:
            raise InputError(f"{target} holds its own weights, so --weights has no use")
        if isinstance(other, str):
            other, code, _, _ = load_with_code(other, seed, weights)
            building += "\n" + code.replace("\nmodel", "\nother")
        if isinstance(call := given.get("call"), str):
            building += f"\n# call as in {call!r}"
        origin = replace(
            _origin_of(target, settings, command), building=building, rebuilding=rebuilding
        )
    elif weights is not None or other is not None:
        raise InputError("the settings weights and same apply to targets only")
    checker = Checker(model, validated(loaded(given)), origin, other, on_progress)
    checker.model.binding.notes += notes
    return checker


def infer_job(job: Job) -> tuple[str, dict[str, Any]]:
    """In a worker: the target's spec as code, and as plain data."""
    with chdir(job.folder), redirect_stdout(sys.stderr):
        settings = {name: value for name, value in job.settings.items() if name != "same"}
        spec = checker_for(job.target, settings).model.spec
        return repr(spec), spec.to_dict()


def _origin_of(
    target: str, settings: Mapping[str, Any], command: Callable[[str, bool], str] | None
) -> Origin:
    if command is not None:
        return Origin(name=target, command=command)
    kept = {name: value for name, value in sorted(settings.items()) if name not in _INCIDENTAL}
    if own_laws := [law for law in settings.get("laws", ()) if isinstance(law, str) and ":" in law]:
        kept["laws"] = own_laws

    def check_again(law: str, strict: bool) -> str:
        named = next((own for own in own_laws if own.endswith(f":{law}")), law)
        flags = as_flags({**kept, "laws": [named], "strict": strict})
        return shlex.join(["gnncheck", "check", target, *flags])

    identity = {
        name: value for name, value in kept.items() if name not in ("seed", "device", "laws")
    }
    request = {"target": target, **kept}
    return Origin(name=target, request=request, command=check_again, identity=repr(identity))


def as_flags(settings: Mapping[str, Any]) -> list[str]:
    """The words that give these settings on a command line."""
    return [word for item in settings.items() for word in _as_flag(*item)]


def _as_flag(name: str, value: Any) -> list[str]:
    flag = f"--{options_in(TargetOptions)[name].flag or name.replace('_', '-')}"
    if isinstance(value, bool):
        return [flag] if value else []
    if isinstance(value, dict):
        return [flag, *(f"{key}={item}".replace(" ", "") for key, item in value.items())]
    return [flag, *value] if isinstance(value, list) else [flag, str(value)]


def _require_harmless(text: str) -> None:
    """A file from a bug report must not be able to call just any function of any library."""
    import torch

    if is_structure_file(text):  # It is read, and never run.
        return
    target = Target.parse(text)
    # At most a call and then a method, which leaves no way to reach other objects.
    shape = "".join("." if isinstance(step, str) else "(" for step in target.steps[1:])
    is_pickle = target.source.lower().endswith(".pt2")
    if not is_pickle and shape in ("", "(", ".", "(.") and "__" not in text.partition("(")[0]:
        definition = target.definition()
        if isinstance(definition, type) and issubclass(definition, torch.nn.Module | BaseTransform):
            return
        module = sys.modules.get(getattr(definition, "__module__", ""), sys)
        home = getattr(module, "__file__", None) or INSTALLED[0]
        if (
            not callable(definition)
            or not home.startswith(INSTALLED)
            or target.source.endswith(".ipynb")
        ):
            return
    raise InputError(
        f"the file asks to run {text!r}, which is neither a layer nor defined in your own files. "
        "If you trust it, add --trust"
    )
