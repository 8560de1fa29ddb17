"""Runs one law on one model, and turns what the search finds into a result for the report.

The search itself gives only a status, and a *case*: the graphs and the copy of the model that
break the law. Here a case gains its explanation and the command that shows it again, and is saved.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gnncheck.checking.explain import explain
from gnncheck.checking.law_choice import LawChoice
from gnncheck.checking.origin import Origin
from gnncheck.checking.store import Store
from gnncheck.options import Options
from gnncheck.properties.engine.advice import (
    forgiving,
    is_required,
    search_excused,
    search_with_advice,
)
from gnncheck.properties.engine.clock import announce, overtime
from gnncheck.properties.engine.judge import Case
from gnncheck.properties.engine.law import Law
from gnncheck.properties.engine.model import Setup
from gnncheck.properties.engine.search import Search, SearchResult
from gnncheck.reference.graphs.graph import Graph
from gnncheck.reports.counterexample import Counterexample
from gnncheck.reports.report import Result
from gnncheck.reproduction.writer import GivenModels
from gnncheck.torch_models.torch_model import TorchModel

#: How many calls past the budget are allowed for finding a culprit and writing a reproduction.
_CALLS_TO_EXPLAIN = 30


class LawRunner:
    """Gives the results of laws, and gathers what their searches had to leave out.

    Attributes:
        refusals: errors that the model raised on graphs unlike the user's, which are no faults.
        errors_passed_over: other errors, each of which left some cases undecided.
        parts_not_tried: the parts of laws that could not be run or decided. A law's parts are the
            law itself, and the related laws in its fields ``also`` and ``further``.
    """

    def __init__(
        self,
        model: TorchModel,
        given_models: GivenModels,
        options: Options,
        origin: Origin,
        choice: LawChoice,
    ) -> None:
        self._model = model
        self._given_models = given_models
        self._options = options
        self._origin = origin
        self._choice = choice
        self._strict = bool(options.get("strict"))
        self.store = Store(options.get("store"), model.binding.name, origin.identity)
        self.refusals: list[str] = []
        self.errors_passed_over: list[str] = []
        self.parts_not_tried: list[str] = []

    def run(self, law: Law, search: Search, saved: Counterexample | None) -> Result:
        """Search for a counterexample, starting with the saved one.

        Breaking a *required* law is a fault, and breaking any other is only advice. A law that the
        user named is always required. Otherwise the model may have an *excuse*: a reason why the
        user's own calls never show the failure, which makes it advice too.

        What the search left out is added to the three lists of this runner.
        """
        was_named = self._choice.names(law)
        required = was_named or is_required(search, law)
        # Unless the user named the law, a gap as slight as rounding is only advice.
        judged_law = forgiving(search, law) if required and not was_named else law
        saved_case = _case_of(saved) if saved else None
        excused = None if was_named else search_excused(search, law, self._strict)
        if excused is None:
            found = search_with_advice(search, judged_law, required, self._strict, saved_case)
        else:
            found = excused
            required = required and not excused.advice
        main, advice, not_tried = found

        law_or_part, searched = main
        if saved and searched.case and searched.case.graphs == saved.graphs:
            # A stored counterexample is found at once. Keep the count of the search that first
            # found it, so that the report is the same with or without the store.
            searched = replace(searched, examples=saved.examples)
        result = self._result(law_or_part, searched, self.store.path(law.name))
        # Only a strict check fails on advice, so the command that repeats it must be strict.
        advice_results = [self._result(*each, path=None, strict=True) for each in advice]

        self.parts_not_tried += not_tried
        runs_in_training = law.mode(Setup()).training
        if searched.refusal and not runs_in_training:
            self.refusals.append(searched.refusal)
        if searched.error:
            self.errors_passed_over.append(f"{law.name} left out cases on which {searched.error}")
        return replace(result, required=required or self._strict, advice=advice_results)

    def replay(self, law: Law, search: Search, saved: Counterexample, path: Path | None) -> Result:
        """Judge a saved case again. The file does not say which part of the law it broke."""
        parts = (law, *law.also, *law.further)
        replays = [search.replay(part, _case_of(saved)) for part in parts]
        for part, searched in zip(parts, replays, strict=True):
            if searched.case is not None:
                return self._result(part, searched, path)
        return self._result(law, replays[0], path)

    def on_graphs(
        self, law: Law, search: Search, graphs: Sequence[Graph], shrinking: bool
    ) -> Result:
        """Try the law on these graphs, in place of the corpus."""
        return self._result(law, search.on_graphs(law, graphs, shrinking), path=None)

    def save(self, law: Law, result: Result) -> Result:
        """Store its counterexample. If that fails, the result says why, and names no file."""
        found = result.counterexample
        if found is None:
            return result
        try:
            self.store.save(law.name, found)
        except Exception as error:  # The failure must be reported, even if it cannot be saved.
            command = self._command(law, None, self._strict)
            found = replace(found, command=command, notes=[*found.notes, f"not saved: {error}"])
        return replace(result, counterexample=found)

    def _result(
        self, law: Law, searched: SearchResult, path: Path | None, strict: bool = False
    ) -> Result:
        """The search's result, with any failure explained. ``path`` is where that will be saved."""
        found = None
        if searched.case is not None:
            announce(f"{law.name}: explaining")
            with overtime(searched.case.calls + _CALLS_TO_EXPLAIN):
                found = explain(self._model, law, searched.case, self._given_models)
            found = replace(
                found,
                examples=searched.examples,
                command=self._command(law, path, strict or self._strict),
                request=self._origin.request,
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
        is_pair = self._model.traits.has_other
        return self._origin.way_to_repeat(
            law.name, self._options, path, strict=strict, is_pair=is_pair
        )


def _case_of(saved: Counterexample) -> Case:
    return Case(saved.graphs, Setup(perturbation_seed=saved.weights, form=saved.form))
