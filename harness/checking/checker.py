"""Checks one model: binds it, searches law by law, and gathers the report."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from hashlib import sha256
from pathlib import Path
from shlex import quote
from typing import Any

from gnncheck.binding import bind
from gnncheck.binding.probing import quietly
from gnncheck.binding.rival import bind_rival
from gnncheck.checking.counterexample import Counterexample, read_counterexamples
from gnncheck.checking.explain import explain
from gnncheck.checking.report import Report, Result
from gnncheck.checking.unused import find_unused
from gnncheck.options import Options
from gnncheck.properties.engine.devices import one_thread
from gnncheck.properties.engine.judge import Case
from gnncheck.properties.engine.law import Law
from gnncheck.properties.engine.search import Outcome, Search, Status
from gnncheck.properties.engine.subject import Setup
from gnncheck.properties.laws import LAWS, find_law
from gnncheck.properties.laws.purity import RELOAD, SAME
from gnncheck.properties.laws.robustness import listing
from gnncheck.properties.laws.symmetry import KEY_ORDER
from gnncheck.reference.errors import InputError

#: Below this many weights, sharing an operation between threads costs more than it saves.
_ONE_THREAD_WEIGHTS = 1_000_000


@dataclass(frozen=True, kw_only=True)
class Origin:
    """Where a model came from, for the commands and scripts that reproduce its failures."""

    name: str | None = None
    building: str = "# model = ... (your model, with the same weights)"
    request: Mapping[str, Any] | None = None
    command: Callable[[str], str] | None = None
    #: Tells apart models of one name in the store.
    identity: str = ""


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What to check, as opposed to how to call the model."""

    laws: Sequence[str | Law] | None = None
    seed: int = 0
    expected_failures: Mapping[str, str] = field(default_factory=dict)
    store: Path | str | None = None

    def __post_init__(self) -> None:
        if isinstance(self.laws, str | Law):
            object.__setattr__(self, "laws", [self.laws])
        if self.laws is not None and not self.laws:
            raise InputError("laws is empty, so nothing would be checked")
        if not isinstance(self.seed, int) or not 0 <= self.seed < 2**60:
            raise InputError(f"seed must be a whole number from 0 to 2**60, got {self.seed!r}")
        if not isinstance(self.expected_failures, Mapping):
            raise InputError("expected_failures must map each law to the reason why it fails")
        for name, reason in self.expected_failures.items():
            if not isinstance(reason, str) or not reason.strip():
                raise InputError(f"the expected failure of {name} needs a reason")


class Checker:
    def __init__(
        self,
        model: Any,
        options: Options,
        settings: Settings,
        origin: Origin,
        rival: Any = None,
        on_progress: Callable[[str], object] = lambda message: None,
    ) -> None:
        self._settings, self._origin = settings, origin
        asked = [find_law(law) for law in settings.laws or ()]
        for name in settings.expected_failures.keys() - {law.name for law in asked}:
            find_law(name)
        self.subject = bind(model, options, name=origin.name)
        if rival is not None:
            bind_rival(self.subject, rival)
        typed = KEY_ORDER.needs[0] not in self.subject.lacks
        usual = [law for law in LAWS.values() if law.default or (law is KEY_ORDER and typed)]
        self.laws = list(dict.fromkeys(asked + [SAME] * (rival is not None))) or usual
        idle = settings.expected_failures.keys() - {law.name for law in self.laws}
        if idle and self.laws is usual:
            raise InputError(f"{min(idle)} is expected to fail, but is not checked: add it to laws")
        self._search = Search(self.subject, settings.seed, on_progress)

    @contextmanager
    def _running(self) -> Iterator[None]:
        small = sum(weight.numel() for weight in self.subject.master.weights) < _ONE_THREAD_WEIGHTS
        with (
            one_thread() if small else nullcontext(),
            quietly(self._settings.seed, self.subject.caller.device),
        ):
            yield

    def report(self) -> Report:
        results = [self.result(law) for law in self.laws]
        if all(result.status is Status.SKIPPED for result in results):
            results = [replace(result, status=Status.INCONCLUSIVE) for result in results]
        with self._running():
            unused, detached = find_unused(self.subject, self._search)
            constant = self._search.variety.constant_outputs
        notes = [f"changes the output but gets no gradient: {', '.join(detached)}"] * bool(detached)
        if 0 < len(constant) < len(self.subject.outputs):
            notes.append(f"constant, and so not really tested: {listing(constant)}")
        notes += [*self.subject.notes, *self._search.limits]
        return self._report(results, unused=unused, notes=notes)

    def _report(self, results: Sequence[Result], **more: Any) -> Report:
        subject = self.subject
        device = str(subject.caller.device)
        return Report(
            subject=subject.name,
            results=results,
            seed=self._settings.seed,
            device=device,
            binding=subject.describe(),
            **more,
        )

    def result(self, law: Law) -> Result:
        path, saved = self._path(law), None
        with suppress(InputError, ValueError):  # The store is a cache: the search covers for it.
            [saved] = read_counterexamples(path) if path else []
        with self._running():
            if law is RELOAD:
                self.subject.prepare_reload()
            outcome = self._search.outcome(law, _case(saved) if saved else None)
            if (
                saved is not None
                and outcome.case is not None
                and outcome.case.graphs == saved.graphs
            ):
                outcome = replace(outcome, examples=saved.examples)
            result = self._explained(law, outcome, path)
        if path is not None and result.counterexample is not None:
            try:
                result.counterexample.save(path)
            except OSError:  # A read-only checkout must not cost the report.
                found = replace(result.counterexample, command=self._command(law, None))
                result = replace(result, counterexample=found)
        if result.status is Status.SKIPPED and not law.default:
            result = replace(result, status=Status.INCONCLUSIVE)  # It was asked for by name.
        return _against_expectation(result, self._settings.expected_failures.get(law.name))

    def replay(self, saved: Counterexample, path: Path | None = None) -> Report:
        law = next((law for law in self.laws if law.name == saved.law), None) or find_law(saved.law)
        with self._running():
            if law is RELOAD:
                self.subject.prepare_reload()
            return self._report(
                [self._explained(law, self._search.replay(law, _case(saved)), path)]
            )

    def _explained(self, law: Law, outcome: Outcome, path: Path | None) -> Result:
        found = None
        if outcome.case is not None:
            found = explain(
                self.subject, self._search.judge, law, outcome.case, self._origin.building
            )
            command = self._command(law, path)
            found = replace(
                found, examples=outcome.examples, command=command, request=self._origin.request
            )
        return Result(
            law=law.name,
            status=outcome.status,
            statement=law.statement,
            cause=law.cause,
            examples=outcome.examples,
            decisive=outcome.examples if found else outcome.decisive,
            reason=outcome.reason,
            counterexample=found,
        )

    def _command(self, law: Law, path: Path | None) -> str:
        if path is not None and self._origin.request is not None:
            return f"gnncheck replay {quote(str(path))}"
        if self._origin.command is not None:
            return self._origin.command(law.name)
        given = [
            name
            for name, value in vars(self.subject.options).items()
            if value is not None and value is not False and not (name == "inputs" and not value)
        ]
        rest = "".join(f", {name}=..." for name in given) + f", seed={self._settings.seed})"
        return (
            f"gnncheck.same(model, other{rest}"
            if law is SAME
            else f"gnncheck.check(model, laws=[{law.name!r}]{rest}"
        )

    def _path(self, law: Law) -> Path | None:
        if self._settings.store is None:
            return None
        stem = re.sub(
            r"\W+", "_", self.subject.name.partition("(")[0].rpartition(":")[2], flags=re.ASCII
        )[:40]
        digest = sha256(
            f"{self.subject.name}\n{self._origin.identity}".encode(errors="replace")
        ).hexdigest()[:8]
        return Path(
            self._settings.store, f"{stem}-{digest}-{re.sub(r'[^a-zA-Z0-9_]', '_', law.name)}.json"
        )


def _case(saved: Counterexample) -> Case:
    return Case(saved.graphs, Setup(weights=saved.weights))


def _against_expectation(result: Result, reason: str | None) -> Result:
    if reason is None or result.status is Status.INCONCLUSIVE:
        return result
    if result.status is Status.FAILED:
        return replace(result, status=Status.EXPECTED_FAILURE, reason=reason)
    now = "passed" if result.status is Status.PASSED else "does not apply"
    stale = f"expected to fail ({reason}), but it {now}: remove the expected failure"
    return replace(result, status=Status.FAILED, reason=stale)
