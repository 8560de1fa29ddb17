"""Takes one law to its result in the report: search, explain what was found, and save it.

A search gives only a status, and a *case*: the graphs and the copy of the model that break the law.
Explaining makes a counterexample of that case, with a command that shows it again. A law's *parts*
are the law itself, and the related laws of the same name in its fields ``also`` and ``further``.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

from gnncheck.checking.explain import explain
from gnncheck.checking.left_out import LeftOut
from gnncheck.checking.origin import Origin
from gnncheck.checking.store import Store
from gnncheck.options import Options
from gnncheck.properties.engine.advice import search_law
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
    """Runs laws on one model. Each public method raises ``OutOfTime`` if the budget ends first.

    Args:
        running: gives the context inside which the model may be called.
    """

    def __init__(
        self,
        model: TorchModel,
        given_models: GivenModels,
        options: Options,
        origin: Origin,
        running: Callable[[], AbstractContextManager[None]],
    ) -> None:
        self._model = model
        self._given_models = given_models
        self._options = options
        self._origin = origin
        self._running = running
        self._strict = bool(options.get("strict"))
        self.store = Store(options.get("store"), model.binding.name, origin.identity)
        self.left_out = LeftOut()

    def run(
        self, law: Law, search: Search, saved: Counterexample | None, *, was_named: bool
    ) -> Result:
        """Search for a case that breaks the law, starting with the ``saved`` one.

        ``was_named`` says that the user asked for this law, so that no failure is mere advice.
        """
        saved_case = _case_of(saved) if saved else None
        with self._running():
            found = search_law(search, law, saved_case, was_named=was_named, strict=self._strict)

            part, searched = found.main
            if saved and searched.case and searched.case.graphs == saved.graphs:
                # Keep the first search's count, so that the store makes no difference to a report.
                searched = replace(searched, examples=saved.examples)
            result = self._explained(part, searched, self._command(law))

            # Only a strict check fails on advice, so the command that repeats it must be strict.
            strict_command = self._command(law, for_advice=True)
            advice = [
                self._explained(each.law, each.result, strict_command) for each in found.advice
            ]

        self.left_out.add(law, found)
        result = replace(result, required=found.required, advice=advice)
        if result.counterexample is None:
            return result
        return replace(result, counterexample=self._stored(law, result.counterexample))

    def replay(self, law: Law, search: Search, saved: Counterexample, path: Path | None) -> Result:
        """Judge a saved case again. ``path`` is the file that it was read from."""
        case, command = _case_of(saved), self._command(law, path)
        with self._running():
            of_the_law = search.replay(law, case)
            if of_the_law.case is None:
                # The file does not say which part of the law it broke.
                for part in (*law.also, *law.further):
                    of_the_part = search.replay(part, case)
                    if of_the_part.case is not None:
                        return self._explained(part, of_the_part, command)
            return self._explained(law, of_the_law, command)

    def on_graphs(
        self, law: Law, search: Search, graphs: Sequence[Graph], shrinking: bool
    ) -> Result:
        """Try the law on these graphs, in place of the corpus."""
        with self._running():
            searched = search.on_graphs(law, graphs, shrinking)
            return self._explained(law, searched, self._command(law))

    def _explained(self, law: Law, searched: SearchResult, command: str) -> Result:
        """The search's result for the report. A failure gets a counterexample, with ``command``."""
        result = Result(
            law=law.name,
            status=searched.status,
            statement=law.statement,
            cause=law.cause,
            examples=searched.examples,
            decisive=searched.decisive,
            reason=searched.reason,
        )
        if searched.case is None:
            return result

        announce(f"{law.name}: explaining")
        with overtime(searched.case.calls + _CALLS_TO_EXPLAIN):
            counterexample = explain(self._model, law, searched.case, self._given_models)
        counterexample = replace(
            counterexample,
            examples=searched.examples,
            command=command,
            request=self._origin.request,
        )
        # For a failure, the report shows how many cases were tried until it was found.
        return replace(result, decisive=searched.examples, counterexample=counterexample)

    def _stored(self, law: Law, counterexample: Counterexample) -> Counterexample:
        """Save it, and give it the command that replays that file, or a note on what went wrong."""
        replayable = replace(counterexample, command=self._command(law, self.store.path(law.name)))
        try:
            self.store.save(law.name, replayable)
        except Exception as error:  # The failure must be reported, even if it cannot be saved.
            return replace(counterexample, notes=[*counterexample.notes, f"not saved: {error}"])
        return replayable

    def _command(self, law: Law, path: Path | None = None, *, for_advice: bool = False) -> str:
        """What shows the law's failure again. ``path`` is where that failure is saved, if it is."""
        return self._origin.way_to_repeat(
            law.name,
            self._options,
            path,
            strict=self._strict or for_advice,
            is_pair=self._model.traits.has_other,
        )


def _case_of(saved: Counterexample) -> Case:
    seed_of_noise = saved.weights
    return Case(saved.graphs, Setup(perturbation_seed=seed_of_noise, form=saved.form))
