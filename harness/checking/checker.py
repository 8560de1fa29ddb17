"""One check of one model, from the user's object to the report.

The checker first *binds* the model, which means working out how to call it on a graph. It then
shares the time budget among the laws, and gathers their results with notes on what was not tried.
When the budget is tight, each law first gets a *first look*: a brief search of a few cases.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from gnncheck.checking.given_graphs import given_graphs
from gnncheck.checking.law_choice import LawChoice
from gnncheck.checking.law_runner import LawRunner
from gnncheck.checking.origin import Origin
from gnncheck.checking.progress import ProgressLine
from gnncheck.checking.two_models import Other
from gnncheck.generators.short_corpus import PROFILES
from gnncheck.inference.binding import bind
from gnncheck.options import Options
from gnncheck.properties.engine.advice import brief
from gnncheck.properties.engine.clock import Clock, OutOfTime
from gnncheck.properties.engine.devices import one_thread, quietly
from gnncheck.properties.engine.findings import Observation
from gnncheck.properties.engine.law import Law
from gnncheck.properties.engine.model import Setup
from gnncheck.properties.engine.search import Search, Status
from gnncheck.properties.laws.agreement import EQUIVALENT
from gnncheck.properties.laws.registry import find_law, known_laws
from gnncheck.properties.laws.usage import USES_INPUTS, USES_WEIGHTS
from gnncheck.properties.laws.uses_graph import USES_GRAPH
from gnncheck.reference.errors import listing
from gnncheck.reference.graphs.graph import Graph
from gnncheck.reports.counterexample import Counterexample
from gnncheck.reports.report import NothingTried, Report, Result
from gnncheck.reports.wording import counted
from gnncheck.reproduction.writer import GivenModels
from gnncheck.torch_models.signature import name_of
from gnncheck.torch_models.torch_model import TorchModel

#: Below this many weights, sharing an operation between threads costs more than it saves.
_ONE_THREAD_WEIGHTS = 1_000_000
#: A budget that lasts for this many calls is not likely to run out.
_AMPLE_CALLS = 3000
#: These laws find a report's ``unused`` inputs and weights, even if they were not asked for.
_ABOUT_USE = (USES_GRAPH, USES_INPUTS, USES_WEIGHTS)


class Checker:
    """A bound model, with the laws to check on it.

    Args:
        other: a second model, which the first must agree with.
        on_progress: is told what the check is doing, before each call of the model.
        given: graphs to search as well, in place of the option ``graphs``.

    Raises:
        NothingTried: if the budget does not last until it is known how to call the model.
    """

    def __init__(
        self,
        model: Any,
        options: Options,
        origin: Origin,
        other: Other | None = None,
        on_progress: Callable[[str], object] | None = None,
        given: Sequence[Graph] = (),
    ) -> None:
        self._seed = options.get("seed") or 0
        self._profile = options.get("profile") or "default"
        self._budget = options.get("budget")
        self._strict = bool(options.get("strict"))
        self._choice = LawChoice(options, other.law if other else None)
        second = other.model if other else None
        given = given or given_graphs(options.get("graphs"), self._seed)

        self._progress = ProgressLine(logs_only=on_progress is not None)
        listeners: list[Callable[[str], object]] = [self._progress]
        if on_progress is not None:
            listeners.append(on_progress)
        self._clock = Clock(self._budget, listeners)
        try:
            with self._progress.shown(), self._clock.running():
                self.model = bind(model, options, name=origin.name, other=second, given=given)
            self._binding = self.model.binding
            if other is not None:
                # Matching the two models' weights may turn up graphs on which they differ. It also
                # changes the binding, so the model is made again from that.
                with self._running():
                    given = [*given, *other.prepare(self._binding, self._seed)]
                self.model = TorchModel(self._binding)
        except OutOfTime:
            raise NothingTried(self._empty_report(origin.name or name_of(model))) from None

        self.laws = [law.as_it_applies_to(self.model) for law in self._choice.for_model(self.model)]
        corpus = PROFILES[self._profile](self.model.spec, self._seed, given)
        self._search = Search(self.model, corpus, known_laws())
        # A reproduction starts with code that builds the model, and may need to build it again.
        models = GivenModels({"model": model, "other": second}, origin.building, origin.rebuilding)
        self._runner = LawRunner(self.model, models, options, origin, self._running)

    def report(self) -> Report:
        """Check every law."""
        results = {law: self._with_equations(law, self.result(law)) for law in self.laws}
        required = [result for result in results.values() if result.required]
        if all(result.status is Status.SKIPPED for result in required):
            # Nothing was tested, and that must not look like a pass.
            required = [replace(result, status=Status.INCONCLUSIVE) for result in required]

        constant_outputs: Sequence[str] = []
        unused = []
        with suppress(OutOfTime), self._running():
            constant_outputs = self._search.variety.constant_outputs
            unused = [name for law in _ABOUT_USE for name in self._names_found_by(law)]

        has_counterexample = any(result.counterexample for result in results.values())
        return self._report_of(
            required,
            advice=[advice for result in results.values() for advice in result.advice],
            also_held=[result for law, result in results.items() if _held_unasked(law, result)],
            notes=self._notes(constant_outputs, has_counterexample),
            not_tried=self._not_tried(results),
            unused=unused,
        )

    def _with_equations(self, law: Law, result: Result) -> Result:
        """The result, with the equations of both models added if it is a failed ``equivalent``."""
        found = result.counterexample
        if law is not EQUIVALENT or found is None or not self._clock.affords(calls=10):
            return result
        from gnncheck.equations.describing import side_by_side  # It is slow to import.

        model = self.model.copy(Setup(form=found.form))
        return replace(result, equations=side_by_side(model))

    def result(self, law: Law) -> Result:
        """The full search's result, or else what the first look found before the budget ran out."""
        first_look = self._first_looks.get(law)
        found_at_first = first_look.counterexample if first_look else None
        try:
            result = self._run(law, self._search, self._runner.store.earlier(law.name))
            if found_at_first and result.status is Status.PASSED:
                # The full search tries other cases, so it may have missed this failure.
                result = self._run(law, self._search, found_at_first)
        except OutOfTime:
            result = self._cut_short(law, first_look)

        is_budget_spent = not self._clock.affords(calls=1)
        if first_look and found_at_first and is_budget_spent:
            result = first_look  # Unlike the full search, it had time to shrink what it found.
        if result.status is Status.SKIPPED and not law.is_default_for(self.model):
            # The user asked for this law, so it must not be passed over in silence.
            result = replace(result, status=Status.INCONCLUSIVE)
        return self._choice.against_expectation(law, result)

    def replay(self, saved: Counterexample, path: Path | None = None) -> Report:
        """Run a counterexample again. ``path`` is the file that it was read from."""
        by_name = {law.name: law for law in self.laws}  # This includes the user's own laws.
        law = by_name.get(saved.law) or find_law(saved.law)
        try:
            result = self._runner.replay(law, self._search, saved, path)
        except OutOfTime:
            result = _unfinished(law, "the budget ran out")
        return self._report_of([result])

    def on_graphs(self, law: Law, graphs: Sequence[Graph], shrinking: bool) -> Result:
        """The law's result on just these graphs. Other laws are searched only briefly."""
        search = self._brief_search()
        try:
            return self._runner.on_graphs(law, search, graphs, shrinking)
        except OutOfTime:
            return _unfinished(law, "the budget ran out")

    # Spending the budget.

    @contextmanager
    def _running(self) -> Iterator[None]:
        """Surrounds every call of the model: the clock runs, and the model is seeded and quiet."""
        num_weights = sum(weight.numel() for weight in self._binding.template.weights)
        with (
            self._progress.shown(),
            self._clock.running(),
            quietly(self._seed, self._binding.caller.device),
            one_thread() if num_weights < _ONE_THREAD_WEIGHTS else nullcontext(),
        ):
            yield

    def _run(self, law: Law, search: Search, saved: Counterexample | None) -> Result:
        return self._runner.run(law, search, saved, was_named=self._choice.names(law))

    @cached_property
    def _first_looks(self) -> dict[Law, Result]:
        """The result of a brief search of each law, run on first use. Empty on an ample budget."""
        if self._clock.affords(_AMPLE_CALLS):
            return {}
        search = self._brief_search()
        looks = {}
        for law in self.laws:
            with suppress(OutOfTime):
                looks[law] = self._run(brief(law), search, self._runner.store.earlier(law.name))
        return looks

    def _brief_search(self) -> Search:
        return Search(self.model, self._search.corpus, map(brief, known_laws()))

    def _cut_short(self, law: Law, first_look: Result | None) -> Result:
        """The result of a law whose full search was stopped by the budget."""
        ran_out = f"the budget of {self._budget:g} s ran out"
        if first_look is None:
            result = _unfinished(law, f"{ran_out} before it was tried")
            is_only_advice = law.required is False and not self._choice.names(law)
            if is_only_advice and not self._strict:
                return replace(result, status=Status.SKIPPED, required=False)
            return result

        # A few cases that held do not show that a required law holds.
        was_partial = brief(law) != law
        if first_look.status is Status.PASSED and first_look.required and was_partial:
            reason = f"{ran_out} after {counted(first_look.examples, 'case')}"
            return replace(first_look, status=Status.INCONCLUSIVE, reason=reason)
        return first_look

    # Gathering the report.

    def _report_of(self, results: Sequence[Result], **other_fields: Any) -> Report:
        return Report(
            subject=self._binding.name,
            results=results,
            seed=self._seed,
            profile=self._profile,
            device=str(self._binding.caller.device),
            binding=self._binding.describe(),
            spec=self.model.spec,
            **other_fields,
        )

    def _empty_report(self, subject: str) -> Report:
        reason = f"the budget of {self._budget:g} s ran out while the model was being read"
        results = [_unfinished(law, reason) for law in self._choice.for_any_model()]
        return Report(subject=subject, results=results, seed=self._seed, profile=self._profile)

    def _names_found_by(self, law: Law) -> Sequence[str]:
        """The inputs or weights that one of the laws in _ABOUT_USE finds to be unused."""
        if law.lacking(self.model):
            return []
        case = self._search.first_case(law)
        if case is None:
            return []
        [judged] = self._search.judge.screen(law, case)
        return judged.finding.names if isinstance(judged.finding, Observation) else []

    def _notes(self, constant_outputs: Sequence[str], has_counterexample: bool) -> list[str]:
        notes = []
        # If every output is constant, the laws are inconclusive and say so themselves.
        if 0 < len(constant_outputs) < len(self.model.spec.outputs):
            notes.append(f"constant, and so not really tested: {listing(constant_outputs)}")
        notes += self._binding.notes
        # An error on graphs unlike the user's. Many laws meet the same one, so one line will do.
        notes += self._runner.left_out.refusals[:1]
        notes += self._search.corpus.left_out
        if not has_counterexample:  # A failure usually explains these errors.
            notes += self._runner.left_out.errors[:1]
        return notes

    def _not_tried(self, results: dict[Law, Result]) -> list[str]:
        """What the check left out, in a line for each thing."""
        lines = [
            *self._binding.not_tried,
            *self._runner.left_out.parts,  # Parts of laws that were skipped or undecided.
            *self._search.sizes.left_out,
        ]
        with self._running():
            for law, result in results.items():
                lines += self._not_tried_by(law, result)

        tracer = self._binding.caller.lines
        if tracer is not None:
            lines += [f"lines that never ran: {each}" for each in tracer.never_ran()]
        return list(dict.fromkeys(lines))  # Each once, in order.

    def _not_tried_by(self, law: Law, result: Result) -> list[str]:
        lines: list[str] = []
        applies = True
        with suppress(OutOfTime):
            applies = not law.lacking(self.model)
            lines += law.not_tried(self.model)
        if applies and result.status is Status.SKIPPED and not result.advice:
            lines.append(f"{law.name}, which could not be decided: {result.reason}")
        return lines


def _held_unasked(law: Law, result: Result) -> bool:
    """Whether the model kept a law that is required of some other models, but not of it."""
    depends_on_the_model = callable(law.required)
    return depends_on_the_model and not result.required and result.status is Status.PASSED


def _unfinished(law: Law, reason: str) -> Result:
    return Result(law=law.name, status=Status.INCONCLUSIVE, statement=law.statement, reason=reason)
