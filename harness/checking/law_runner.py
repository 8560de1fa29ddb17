"""Takes one law to its result in the report, in three steps: search, explain and save.

A search gives only a status, and a *case*: the graphs and the copy of the model that break the law.
Explaining makes a counterexample of that case, with a command that shows it again. A law's *parts*
are the law itself, and the related laws in its fields ``also`` and ``further``.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from gnncheck.checking.explain import explain
from gnncheck.checking.origin import Origin
from gnncheck.checking.store import Store
from gnncheck.options import Options
from gnncheck.properties.engine.advice import Found, ResultWithAdvice, search_law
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


@dataclass
class LeftOut:
    """What the searches of one check had to leave out, as lines for its report.

    Attributes:
        refusals: errors that the model raised on graphs unlike the user's, which are no faults.
        errors: other errors, each of which left some cases undecided.
        parts: the parts of laws that could not be run or decided.
    """

    refusals: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    parts: list[str] = field(default_factory=list)

    def add(self, law: Law, found: ResultWithAdvice) -> None:
        searched = found.main.result
        runs_in_training = law.mode(Setup()).training
        if searched.refusal and not runs_in_training:
            self.refusals.append(searched.refusal)
        if searched.error:
            self.errors.append(f"{law.name} left out cases on which {searched.error}")
        self.parts += found.not_tried


class LawRunner:
    """The steps from a law to its result, for one model. It keeps nothing between them."""

    def __init__(
        self, model: TorchModel, given_models: GivenModels, options: Options, origin: Origin
    ) -> None:
        self._model = model
        self._given_models = given_models
        self._options = options
        self._origin = origin
        self._strict = bool(options.get("strict"))
        self.store = Store(options.get("store"), model.binding.name, origin.identity)

    def search(
        self, law: Law, search: Search, saved: Counterexample | None, *, was_named: bool
    ) -> ResultWithAdvice:
        """Step 1: look for a case that breaks the law, starting with the saved one."""
        saved_case = _case_of(saved) if saved else None
        found = search_law(search, law, saved_case, was_named=was_named, strict=self._strict)
        return _with_count_of(saved, found) if saved else found

    def explained(self, found: ResultWithAdvice) -> Result:
        """Step 2: the result for the report, with each failure and piece of advice explained."""
        law, searched = found.main
        result = self._result(law, searched, self.store.path(law.name))
        # Only a strict check fails on advice, so the command that repeats it must be strict.
        advice = [self._result(*each, path=None, strict=True) for each in found.advice]
        return replace(result, required=found.required, advice=advice)

    def save(self, result: Result) -> Result:
        """Step 3: store its counterexample. If that fails, the result says why."""
        found = result.counterexample
        if found is None:
            return result
        try:
            self.store.save(result.law, found)
        except Exception as error:  # The failure must be reported, even if it cannot be saved.
            command = self._command(result.law, None, self._strict)
            found = replace(found, command=command, notes=[*found.notes, f"not saved: {error}"])
        return replace(result, counterexample=found)

    # Other ways to a result, with no search.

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
                command=self._command(law.name, path, strict or self._strict),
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

    def _command(self, law: str, path: Path | None, strict: bool) -> str:
        is_pair = self._model.traits.has_other
        return self._origin.way_to_repeat(law, self._options, path, strict=strict, is_pair=is_pair)


def _case_of(saved: Counterexample) -> Case:
    return Case(saved.graphs, Setup(perturbation_seed=saved.weights, form=saved.form))


def _with_count_of(saved: Counterexample, found: ResultWithAdvice) -> ResultWithAdvice:
    """If the saved graphs failed again, they keep the count of the search that first found them.

    So the report is the same with or without the store.
    """
    law, searched = found.main
    if searched.case is None or searched.case.graphs != saved.graphs:
        return found
    return found._replace(main=Found(law, replace(searched, examples=saved.examples)))
