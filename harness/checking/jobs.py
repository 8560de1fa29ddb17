"""Runs a check that is described by plain data, as a worker process or a saved file needs.

The model is given as a *target*, which is text such as ``net.py:Net(4, 16)``. The options are
given as *settings*, the form that they have in pyproject.toml, where objects are targets too.

Three settings give a second model to compare with: ``same`` and ``equivalent`` name it, and
``since`` names a git revision of the target. ``same`` may instead be the path of a *record*, a file
with a model's weights, some graphs, and what the model gave for them.
"""

import shlex
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, chdir, redirect_stdout
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any, NamedTuple

from gnncheck.checking.origin import Origin
from gnncheck.checking.vetting import require_harmless
from gnncheck.loading.revisions import remove_revisions, revision_of, without_bytecode
from gnncheck.loading.settings import OF_TWO_MODELS, loaded
from gnncheck.loading.targets import Target, load_target, load_with_code, names_a_record
from gnncheck.options import flag_of, validated
from gnncheck.reference.errors import InputError
from gnncheck.reports.counterexample import Counterexample
from gnncheck.reports.report import NothingTried, Report
from gnncheck.runner import report_progress

if TYPE_CHECKING:
    from gnncheck.checking.checker import Checker
    from gnncheck.checking.two_models import Other
    from gnncheck.equations.equation import Equation

#: Settings that do not change what a counterexample means, and so are not saved with it.
_INCIDENTAL = ("store", "timeout", "budget", "expected_failures", "laws", "strict")
#: The least time between two reports of progress, in seconds.
_PROGRESS_INTERVAL = 0.1


@dataclass(frozen=True)
class CheckJob:
    """One target to check, with all that its process needs.

    Attributes:
        saved: a counterexample to replay in place of a search, and the file that it is from.
        unvetted: the targets that the saved file names, which must be checked before they load.
        folder: what relative paths start from.
        describes: the report is to hold the model's equation too.
    """

    target: str
    settings: Mapping[str, Any]
    saved: tuple[Counterexample, Path] | None = None
    unvetted: Sequence[str] = ()
    folder: Path = field(default_factory=Path.cwd)
    describes: bool = False


def run_job(job: CheckJob) -> Report:
    """Run the check. Bad input comes back as a report with an error, so other targets go on."""

    def work() -> Report:
        for text in job.unvetted:
            require_harmless(text)
        checker = checker_for(job.target, job.settings, on_progress=occasional_progress())
        if job.saved is None:
            report = checker.report()
            return _with_equation(report, checker) if job.describes else report
        counterexample, file = job.saved
        return checker.replay(counterexample, file)

    folder = job.folder if job.folder.is_dir() else "."  # A worker may be on another machine.
    # What the user's file prints on import must not land in a report piped from stdout.
    with chdir(folder), redirect_stdout(sys.stderr), ExitStack() as stack:
        if "since" in job.settings:
            stack.callback(remove_revisions)
            stack.enter_context(without_bytecode())
        return reporting_errors(job.target, work)


def _with_equation(report: Report, checker: "Checker") -> Report:
    from gnncheck.equations.describing import equation_or_reason

    return replace(report, equation=equation_or_reason(checker.model, report.seed))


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
    """A function that passes a job's progress on to the main process, though not too often."""
    last = 0.0

    def progress(message: str) -> None:
        nonlocal last
        if monotonic() - last > _PROGRESS_INTERVAL:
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
    make: "Callable[..., Checker] | None" = None,
) -> "Checker":
    """Load whatever is given as a target, be it the model or a setting, and make its checker.

    Args:
        identity: tells apart the saved counterexamples of objects that have one name. A target
            needs none, since its text and its settings tell it apart.
        command: takes a law's name and ``strict``, and gives the command that checks it again.
            It is for callers such as pytest that have their own way to do that.
        make: takes the place of ``Checker``.
    """
    asked = _read_settings(settings, make)
    if not isinstance(model, str):
        origin = Origin(identity=identity, command=command)
        return _checker_of_object(model, asked, origin, on_progress)

    if command is None:
        origin = _command_line_origin(model, settings)
    else:
        origin = Origin(name=model, command=command)
    return _checker_of_target(model, asked, origin, on_progress)


class _SortedSettings(NamedTuple):
    """The settings of a check, sorted by what they are for.

    Attributes:
        make: ``Checker``, or what takes its place.
        options: the settings that the checker takes. Those that are targets are not loaded yet.
        weights: the path of a checkpoint to load into the target.
        other: the model that ``same`` or ``equivalent`` names. It may still be a target.
        since: the git revision to compare with.
    """

    make: "Callable[..., Checker]"
    options: dict[str, Any]
    seed: int
    weights: Any
    other: "Other | None"
    since: str | None
    weight_map: Any


def _read_settings(
    settings: Mapping[str, Any], make: "Callable[..., Checker] | None"
) -> _SortedSettings:
    from gnncheck.checking.checker import Checker

    options = dict(settings)
    options.pop("timeout", None)  # It is for whoever runs the job.
    weights = options.pop("weights", None)
    _require_one_comparison(options)
    since = options.pop("since", None)
    weight_map = options.pop("weight_map", None)
    if isinstance(weight_map, str):
        weight_map = Target.parse(weight_map).definition()

    if names_a_record(options.get("same")):
        from gnncheck.checking.recorded import RecordChecker

        path = Path(options.pop("same"))
        is_checkpoint = weights is not None
        make = partial(RecordChecker, path, weight_map=weight_map, is_checkpoint=is_checkpoint)
    other = _pop_second_model(options, weight_map)
    # Loading needs the seed, while the other options can be validated only once they are loaded.
    seed = validated({"seed": options.get("seed")}).get("seed") or 0
    return _SortedSettings(make or Checker, options, seed, weights, other, since, weight_map)


def _checker_of_object(
    model: Any, asked: _SortedSettings, origin: Origin, on_progress: Callable[[str], object] | None
) -> "Checker":
    """The checker of a model that the user has built. A second model may still need loading."""
    if asked.weights is not None or asked.since is not None:
        raise InputError("the settings weights and since apply to targets only")
    other = asked.other
    if other is not None and isinstance(other.model, str):
        other = replace(other, model=load_target(other.model, asked.seed))
    return asked.make(model, validated(loaded(asked.options)), origin, other, on_progress)


def _checker_of_target(
    target: str, asked: _SortedSettings, origin: Origin, on_progress: Callable[[str], object] | None
) -> "Checker":
    """Load a target and any second model, and keep the code by which a script can do the same."""
    seed, weights = asked.seed, asked.weights
    # `building` is the code with which a script that shows a failure will begin, and `rebuilding`
    # is an expression that gives a new instance.
    model, building, rebuilding, notes = load_with_code(target, seed, weights)
    # An exported model loads no checkpoint, though a second model could still load it.
    if weights is not None and Target.parse(target).is_exported and asked.other is None:
        raise InputError(f"{target} holds its own weights, so --weights has no use")
    options = dict(asked.options)
    # `fresh` builds a new instance, which gets other weights from another seed.
    options.setdefault("fresh", lambda: load_target(target, seed + 1))

    make, other = asked.make, asked.other
    if asked.since is not None:  # The second model is the target as it was in that revision.
        from gnncheck.checking.since import RevisionChecker, earlier_version

        revision = revision_of(target, asked.since)
        is_checkpoint = weights is not None
        other, building_other = earlier_version(
            model, revision, target, seed, asked.weight_map, is_checkpoint
        )
        building += "\n" + building_other
        make = partial(RevisionChecker, revision)
        options["store"] = None  # The work tree gets no new files.
    elif other is not None and isinstance(other.model, str):
        other, building_other = _load_second_model(other, seed, weights)
        building += "\n" + building_other
    if isinstance(options.get("call"), str):
        # The setting `call` names the user's own function for calling the model. The script does
        # not rebuild that function, and only mentions it.
        building += f"\n# call as in {options['call']!r}"

    origin = replace(origin, building=building, rebuilding=rebuilding)
    checker = make(model, validated(loaded(options)), origin, other, on_progress)
    checker.model.binding.notes += notes
    return checker


def _load_second_model(other: "Other", seed: int, weights: Any) -> "tuple[Other, str]":
    """Load the target that ``other`` names. Also gives code that builds it, as ``other``."""
    from gnncheck.properties.laws.agreement import EQUIVALENT

    # Under `same`, both models load the checkpoint. Under `equivalent`, the second model has its
    # own names for its weights, so the checkpoint is not for it.
    checkpoint = None if other.law is EQUIVALENT else weights
    second, building, _, _ = load_with_code(other.model, seed, checkpoint)
    # Each line of that code which starts with `model` now starts with `other`.
    return replace(other, model=second), building.replace("\nmodel", "\nother")


def _require_one_comparison(options: Mapping[str, Any]) -> None:
    given = [name for name in ("same", "equivalent", "since") if options.get(name) is not None]
    if len(given) > 1:
        raise InputError(f"give either {given[0]} or {given[1]}: they ask two different questions")
    takes_a_map = "equivalent" in given or "since" in given or names_a_record(options.get("same"))
    if options.get("weight_map") is not None and not takes_a_map:
        raise InputError("weight_map goes with equivalent, with since, or with a record")


def _pop_second_model(options: dict[str, Any], weight_map: Any) -> "Other | None":
    """Remove ``same`` and ``equivalent``, and give the model named, which may still be a target."""
    from gnncheck.checking.two_models import Other
    from gnncheck.properties.laws.agreement import EQUIVALENT

    same, reference = options.pop("same", None), options.pop("equivalent", None)
    if reference is None:
        return None if same is None else Other(same)
    return Other(reference, EQUIVALENT, weight_map)


def record_job(job: CheckJob, path: Path) -> str:
    """Write the target's record, and say what was written."""
    from gnncheck.checking.recorded import RecordWriter, require_record_path

    with chdir(job.folder), redirect_stdout(sys.stderr):
        require_record_path(path)
        unused = (*OF_TWO_MODELS, *_INCIDENTAL)
        settings = {name: value for name, value in job.settings.items() if name not in unused}
        progress = occasional_progress()
        writer = checker_for(job.target, settings, on_progress=progress, make=RecordWriter)
        assert isinstance(writer, RecordWriter)
        return writer.save(path)


def infer_job(job: CheckJob) -> tuple[str, dict[str, Any]]:
    """Infer the target's spec, and give it both as code and as plain data."""
    with chdir(job.folder), redirect_stdout(sys.stderr):
        settings = {
            name: value for name, value in job.settings.items() if name not in OF_TWO_MODELS
        }
        spec = checker_for(job.target, settings).model.spec
        return repr(spec), spec.to_dict()


def describe_job(job: CheckJob) -> "Equation":
    """Load the target, and read its equation."""
    from gnncheck.equations.describing import equation_of

    with chdir(job.folder), redirect_stdout(sys.stderr):
        settings = {
            name: value
            for name, value in job.settings.items()
            if name not in (*OF_TWO_MODELS, "budget")
        }
        checker = checker_for(job.target, settings, on_progress=occasional_progress())
        return equation_of(checker.model, settings.get("seed") or 0)


def _command_line_origin(target: str, settings: Mapping[str, Any]) -> Origin:
    """An ``Origin`` that says how to repeat a failure, by ``gnncheck check`` or ``replay``."""
    kept = {name: value for name, value in sorted(settings.items()) if name not in _INCIDENTAL}
    # The user's own laws are targets, such as laws.py:bounded, and a replay must load them.
    own_laws = [law for law in settings.get("laws", ()) if isinstance(law, str) and ":" in law]
    if own_laws:
        kept["laws"] = own_laws

    def check_again(law: str, strict: bool) -> str:
        law_or_target = next((own for own in own_laws if own.endswith(f":{law}")), law)
        flags = as_flags({**kept, "laws": [law_or_target], "strict": strict})
        return shlex.join(["gnncheck", "check", target, *flags])

    # Counterexamples are stored under the `identity`. It leaves out the settings that only steer
    # the search, so that one found under another seed is still tried again.
    steer_the_search = ("seed", "device", "laws", "profile")
    identity = {name: value for name, value in kept.items() if name not in steer_the_search}
    # This is saved with a counterexample, so that `gnncheck replay` can load the model.
    request = {"target": target, **kept}
    return Origin(name=target, request=request, command=check_again, identity=repr(identity))


def as_flags(settings: Mapping[str, Any]) -> list[str]:
    """The words that give these settings on a command line."""
    words = []
    for name, value in settings.items():
        if value is not False:
            words += [flag_of(name), *_words_after_the_flag(value)]
    return words


def _words_after_the_flag(value: Any) -> list[str]:
    if value is True:
        return []
    if isinstance(value, dict):
        return [f"{key}={item}".replace(" ", "") for key, item in value.items()]
    if isinstance(value, list):
        return value
    return [str(value)]
