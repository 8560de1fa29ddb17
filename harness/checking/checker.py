"""Checks one model: binds it, searches law by law, and gathers the report."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from gnncheck.checking.explain import explain
from gnncheck.checking.given_graphs import given_graphs
from gnncheck.checking.origin import Origin
from gnncheck.checking.progress import ProgressLine
from gnncheck.generators.corpus import Corpus
from gnncheck.inference.binding import bind
from gnncheck.options import Options
from gnncheck.properties.engine.advice import brief, forgiving, is_required, search_with_advice
from gnncheck.properties.engine.clock import Clock, OutOfTime, announce, overtime
from gnncheck.properties.engine.devices import one_thread, quietly
from gnncheck.properties.engine.findings import Observation
from gnncheck.properties.engine.judge import Case
from gnncheck.properties.engine.law import Law
from gnncheck.properties.engine.model import Setup
from gnncheck.properties.engine.search import Search, SearchResult, Status
from gnncheck.properties.laws.agreement import SAME
from gnncheck.properties.laws.registry import LAWS, find_law, known_laws
from gnncheck.properties.laws.usage import USES_INPUTS, USES_WEIGHTS
from gnncheck.properties.laws.uses_graph import USES_GRAPH
from gnncheck.reference.errors import InputError, listing
from gnncheck.reference.graphs.graph import Graph
from gnncheck.reports.counterexample import Counterexample, read_counterexamples
from gnncheck.reports.report import NothingTried, Report, Result
from gnncheck.reports.wording import counted
from gnncheck.reproduction.writer import GivenModels
from gnncheck.torch_models.signature import name_of
from gnncheck.xyz import has_ase

#: Below this many weights, sharing an operation between threads costs more than it saves.
_ONE_THREAD_WEIGHTS = 1_000_000
#: A budget that lasts for this many calls is not likely to run out.
_AMPLE_CALLS = 3000
#: Calls past the budget, in which a failure is placed and its reproduction written.
_CALLS_TO_EXPLAIN = 30
#: What these laws find is a report's ``unused``, whichever laws are asked for.
_ABOUT_USE = (USES_GRAPH, USES_INPUTS, USES_WEIGHTS)


class Checker:
    """``other`` is a second model to agree with, and ``given`` stands in for the option graphs.

    Raises:
        NothingTried: if the budget does not last until it is known how to call the model.
    """

    def __init__(
        self,
        model: Any,
        options: Options,
        origin: Origin,
        other: Any = None,
        on_progress: Callable[[str], object] | None = None,
        given: Sequence[Graph] = (),
    ) -> None:
        self._options, self._origin, self._seed = options, origin, options.get("seed") or 0
        self._expected = options.get("expected_failures") or {}
        asked = [find_law(law) for law in options.get("laws") or ()]
        for name in self._expected.keys() - {law.name for law in asked}:
            find_law(name)
        given = given or given_graphs(options.get("graphs"), self._seed)
        if other is not None:
            asked.append(SAME)
        self._progress = ProgressLine(logs_only=on_progress is not None)
        self._clock = Clock(options.get("budget"), filter(None, [self._progress, on_progress]))
        try:
            with self._progress.shown(), self._clock.running():
                self.model = bind(model, options, name=origin.name, other=other, given=given)
        except OutOfTime:
            laws = asked or [law for law in LAWS.values() if _is_always_checked(law)]
            reason = f"the budget of {options['budget']:g} s ran out while the model was being read"
            results = [_unfinished(law, reason) for law in laws]
            report = Report(subject=origin.name or name_of(model), results=results, seed=self._seed)
            raise NothingTried(report) from None
        self._binding = self.model.binding
        models = {"model": model, "other": other}
        self._given_models = GivenModels(models, origin.building, origin.rebuilding)
        usual = [law for law in LAWS.values() if law.is_default_for(self.model)]
        self.laws = list(dict.fromkeys(asked)) or usual
        if not asked and (idle := self._expected.keys() - {law.name for law in usual}):
            raise InputError(f"{min(idle)} is expected to fail, but is not checked: add it to laws")
        self._search = Search(self.model, Corpus(self.model.spec, self._seed, given), known_laws())
        self._named = {law.name for law in asked} | self._expected.keys()
        self._strict = bool(options.get("strict"))
        self._earlier: dict[Law, Counterexample | None] = {}
        self._refusals: list[str] = []
        self._errors_passed_over: list[str] = []
        self._parts_not_tried: list[str] = []

    @contextmanager
    def _running(self) -> Iterator[None]:
        small = sum(w.numel() for w in self._binding.template.weights) < _ONE_THREAD_WEIGHTS
        with (
            self._progress.shown(),
            self._clock.running(),
            quietly(self._seed, self._binding.caller.device),
            one_thread() if small else nullcontext(),
        ):
            yield

    def report(self) -> Report:
        every = [self.result(law) for law in self.laws]
        results = [result for result in every if result.required]
        if all(result.status is Status.SKIPPED for result in results):
            results = [replace(result, status=Status.INCONCLUSIVE) for result in results]
        unused, constant = [], []
        with suppress(OutOfTime), self._running():
            constant = self._search.variety.constant_outputs
            unused = [name for law in _ABOUT_USE for name in self._named_by(law)]
        notes = []
        if 0 < len(constant) < len(self.model.spec.outputs):
            notes.append(f"constant, and so not really tested: {listing(constant)}")
        notes += [*self._binding.notes, *self._refusals[:1], *self._search.corpus.left_out]
        if not any(result.counterexample for result in every):  # A failure usually explains them.
            notes += self._errors_passed_over[:1]
        return self._report(
            results,
            advice=[advice for result in every for advice in result.advice],
            also_held=[
                result
                for law, result in zip(self.laws, every, strict=True)
                if callable(law.required) and not result.required and result.status is Status.PASSED
            ],
            not_tried=self._not_tried(every),
            unused=unused,
            notes=notes,
        )

    def _named_by(self, law: Law) -> Sequence[str]:
        case = None if law.lacking(self.model) else self._search.first_case(law)
        if case is None:
            return []
        [judged] = self._search.judge.screen(law, case)
        return judged.finding.names if isinstance(judged.finding, Observation) else []

    def _not_tried(self, results: Sequence[Result]) -> list[str]:
        lines = [*self._binding.not_tried, *self._parts_not_tried, *self._search.sizes.left_out]
        for law, result in zip(self.laws, results, strict=True):
            applies = True
            with suppress(OutOfTime), self._running():
                applies = not law.lacking(self.model)
                lines += law.not_tried(self.model)
            if applies and result.status is Status.SKIPPED and not result.advice:
                lines.append(f"{law.name}, which could not be decided: {result.reason}")
        tracer = self._binding.caller.lines
        if tracer is not None:
            lines += [f"lines that never ran: {each}" for each in tracer.never_ran()]
        return list(dict.fromkeys(lines))

    def _report(self, results: Sequence[Result], **more: Any) -> Report:
        return Report(
            subject=self._binding.name,
            results=results,
            seed=self._seed,
            device=str(self._binding.caller.device),
            binding=self._binding.describe(),
            spec=self.model.spec,
            **more,
        )

    def result(self, law: Law) -> Result:
        """The full search's result, or else what the first look found before the budget ran out."""
        first = self._first_looks.get(law)
        try:
            result = self._searched(law, self._search, self._stored(law))
            if first and first.counterexample and result.status is Status.PASSED:
                # The full search deals other cases, and must not pass over the first look's.
                result = self._searched(law, self._search, first.counterexample)
        except OutOfTime:
            result = self._cut_short(law, first)
        if first and first.counterexample and not self._clock.affords(1):
            result = first  # There was time to shrink this one.
        if result.status is Status.SKIPPED and not law.is_default_for(self.model):
            result = replace(result, status=Status.INCONCLUSIVE)  # It was asked for by name.
        return _against_expectation(result, self._expected.get(law.name))

    @cached_property
    def _first_looks(self) -> dict[Law, Result]:
        """On a tight budget, each law is searched briefly before any is searched in full."""
        looks: dict[Law, Result] = {}
        if not self._clock.affords(_AMPLE_CALLS):
            search = self._brief_search()
            for law in self.laws:
                with suppress(OutOfTime):
                    looks[law] = self._searched(brief(law), search, self._stored(law))
        return looks

    def _brief_search(self) -> Search:
        return Search(self.model, self._search.corpus, map(brief, known_laws()))

    def _cut_short(self, law: Law, first: Result | None) -> Result:
        reason = f"the budget of {self._options['budget']:g} s ran out"
        if first is None:
            result = _unfinished(law, f"{reason} before it was tried")
            if law.required is False and law.name not in self._named and not self._strict:
                return replace(result, status=Status.SKIPPED, required=False)
            return result
        if first.status is not Status.PASSED or not first.required or brief(law) == law:
            return first
        reason += f" after {counted(first.examples, 'case')}"
        return replace(first, status=Status.INCONCLUSIVE, reason=reason)

    def _path(self, law: Law) -> Path | None:
        store = self._options.get("store")
        return self._origin.file_in(store, self._binding.name, law.name) if store else None

    def _stored(self, law: Law) -> Counterexample | None:
        """What an earlier check saved. A first look's is not read back, as it is barely shrunk."""
        if law not in self._earlier:
            self._earlier[law] = None
            if (path := self._path(law)) is not None:
                # The store is a cache: the search covers for it.
                with suppress(InputError, ValueError):
                    [self._earlier[law]] = read_counterexamples(path)
        return self._earlier[law]

    def _searched(self, law: Law, search: Search, saved: Counterexample | None) -> Result:
        """Search for a counterexample, starting with the saved one, and save what is found."""
        path = self._path(law)
        with self._running():
            required = law.name in self._named or is_required(search, law)
            judged = law
            if required and law.name not in self._named:
                judged = forgiving(search, law)
            (form, searched), advice, not_tried = search_with_advice(
                search, judged, required, self._strict, _case(saved) if saved else None
            )
            if saved and searched.case and searched.case.graphs == saved.graphs:
                searched = replace(searched, examples=saved.examples)
            result = replace(
                self._explained(form, searched, path),
                required=required or self._strict,
                advice=[self._explained(*found, None, strict=True) for found in advice],
            )
        self._parts_not_tried += not_tried
        if searched.refusal and not law.mode(Setup()).training:
            self._refusals.append(searched.refusal)
        if searched.error:
            self._errors_passed_over.append(f"{law.name} left out cases on which {searched.error}")
        if path is not None and result.counterexample is not None:
            result = replace(result, counterexample=self._saved(law, result.counterexample, path))
        return result

    def _saved(self, law: Law, found: Counterexample, path: Path) -> Counterexample:
        """Save it. If that fails, give it with the cause and a command that needs no file."""
        try:
            found.save(path)
            if found.structures and has_ase():
                found.save(path.with_suffix(".xyz"))
        except Exception as error:  # No trouble with the store may cost the failure itself.
            command = self._command(law, None, self._strict)
            return replace(found, command=command, notes=[*found.notes, f"not saved: {error}"])
        return found

    def replay(self, saved: Counterexample, path: Path | None = None) -> Report:
        law = next((law for law in self.laws if law.name == saved.law), None) or find_law(saved.law)
        result = _unfinished(law, "the budget ran out")
        with suppress(OutOfTime), self._running():
            tried = [
                (each, self._search.replay(each, _case(saved)))
                for each in (law, *law.also, *law.further)
            ]
            law, searched = next((each for each in tried if each[1].case is not None), tried[0])
            result = self._explained(law, searched, path)
        return self._report([result])

    def on_graphs(self, law: Law, graphs: Sequence[Graph], shrinking: bool) -> Result:
        """The result on these graphs alone. Other laws are consulted only briefly."""
        search = self._brief_search()
        with suppress(OutOfTime), self._running():
            return self._explained(law, search.on_graphs(law, graphs, shrinking), None)
        return _unfinished(law, "the budget ran out")

    def _explained(
        self, law: Law, searched: SearchResult, path: Path | None, strict: bool = False
    ) -> Result:
        found, origin = None, self._origin
        if searched.case is not None:
            announce(f"{law.name}: explaining")
            with overtime(searched.case.calls + _CALLS_TO_EXPLAIN):
                found = explain(self.model, law, searched.case, self._given_models)
            found = replace(
                found,
                examples=searched.examples,
                command=self._command(law, path, strict or self._strict),
                request=origin.request,
            )
        return Result(
            law=law.name,
            status=searched.status,
            statement=law.statement,
            cause=law.cause,
            examples=searched.examples,
            decisive=searched.examples if found else searched.decisive,
            reason=searched.reason,
            counterexample=found,
        )

    def _command(self, law: Law, path: Path | None, strict: bool) -> str:
        is_pair = self.model.traits.has_other
        return self._origin.way_to_repeat(
            law.name, self._options, path, strict=strict, is_pair=is_pair
        )


def _is_always_checked(law: Law) -> bool:
    return law.default is True and law.required is True


def _unfinished(law: Law, reason: str) -> Result:
    return Result(law=law.name, status=Status.INCONCLUSIVE, statement=law.statement, reason=reason)


def _case(saved: Counterexample) -> Case:
    return Case(saved.graphs, Setup(perturbation_seed=saved.weights, form=saved.form))


def _against_expectation(result: Result, reason: str | None) -> Result:
    if reason is None or result.status is Status.INCONCLUSIVE:
        return result
    if result.status is Status.FAILED:
        return replace(result, status=Status.EXPECTED_FAILURE, reason=reason)
    now = "passed" if result.status is Status.PASSED else "does not apply"
    stale = f"expected to fail ({reason}), but it {now}: remove the expected failure"
    return replace(result, status=Status.FAILED, reason=stale)
