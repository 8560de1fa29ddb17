"""Searches for a case that breaks a law, and shrinks it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial
from itertools import product

from gnncheck.generators.choices import has_choices, with_choices
from gnncheck.generators.corpus import Corpus
from gnncheck.generators.spec.spec import Spec
from gnncheck.properties.engine.clock import announce
from gnncheck.properties.engine.crashes import Refusals
from gnncheck.properties.engine.findings import VACUOUS, Observation
from gnncheck.properties.engine.judge import CONFIRMING_RERUNS, FAINT, Case, Judge, JudgedFinding
from gnncheck.properties.engine.law import Draws, Law
from gnncheck.properties.engine.model import Model, Setup
from gnncheck.properties.engine.plan import Plan
from gnncheck.properties.engine.sharing import fits_one_call
from gnncheck.properties.engine.shrinker import Shrinker
from gnncheck.properties.engine.shrinking import Graphs
from gnncheck.properties.engine.sizes import Sizes
from gnncheck.properties.engine.tally import Tally
from gnncheck.properties.engine.tolerance import Verdict
from gnncheck.properties.engine.variety import Variety
from gnncheck.reference.graphs.graph import Graph

_CONSTANT = "the output is constant, which keeps every law: try other or trained weights"

_UNCONFIRMED = "a case failed in gnncheck's arithmetic, but not in the model's own framework"


class Status(StrEnum):
    """What a whole search says about a law."""

    PASSED = "passed"
    FAILED = "failed"
    INCONCLUSIVE = "inconclusive"
    SKIPPED = "skipped"
    EXPECTED_FAILURE = "expected_failure"


@dataclass(frozen=True)
class SearchResult:
    """How one law's search ended.

    Attributes:
        case: the one that breaks the law, if any does.
        refusal: an error on a graph unlike the user's, which is a limit and not a fault.
        error: another that left a case undecided, although the law passed on the rest.
    """

    status: Status
    examples: int = 0
    decisive: int = 0
    reason: str = ""
    case: Case | None = None
    refusal: str = ""
    error: str = ""


class Search:
    """Checks laws on one model. A law's result is the same whichever others are asked for.

    Args:
        known: laws to consult for their ``remedy``, in that order, and for ``allows_pooling``.
        corpus: of the model's usual call. Those of its other forms are made like it.
    """

    def __init__(
        self,
        model: Model,
        corpus: Corpus,
        known: Iterable[Law] = (),
    ) -> None:
        self.model, self.judge = model, Judge(model)
        self.corpus, self.variety = corpus, Variety(self.judge, corpus)
        self.sizes, self._known = Sizes(model, corpus), list(known)
        self._plan = Plan(
            self.judge, self.variety, corpus, self.sizes, self._known, self._mates_are_harmless
        )
        self._found: dict[Law, SearchResult] = {}
        self._beyond_remedy: dict[str, bool] = {}

    def run(self, law: Law, saved: Case | None = None) -> SearchResult:
        """Try a saved counterexample, then search, and shrink what is found."""
        if reason := law.lacking(self.model):
            return SearchResult(Status.SKIPPED, reason=reason)
        if saved is not None and (again := self.replay(law, saved)).case is not None:
            return again
        found = self._unless_in_doubt(law, self._find(law))
        if found.case is not None:
            return self.confirmed(law, found)
        if found.status is Status.PASSED and self.variety.is_constant:
            return SearchResult(Status.INCONCLUSIVE, found.examples, reason=_CONSTANT)
        if found.status is Status.PASSED and law.remark is not None:
            return replace(found, reason=f"{found.examples} cases: {law.remark(self.model)}")
        return found

    def _spec(self, form: str) -> Spec:
        return self.judge.model(Setup(form=form)).spec

    def first_case(self, law: Law) -> Case | None:
        """The case that the search finds to break the law, before it is shrunk."""
        return self._unless_in_doubt(law, self._find(law)).case

    def replay(self, law: Law, saved: Case) -> SearchResult:
        """Judge one case again. It passes only if the law decisively holds on it."""
        form = saved.setup.form
        if form and form not in self.model.forms:
            return SearchResult(Status.INCONCLUSIVE, reason=f"the model is no longer called {form}")
        any_edges = law.own_cases is not None  # Its cases may lie just outside the domain.
        fits = all(self._spec(form).schema.describes(each, any_edges) for each in saved.graphs)
        graphs = self.adapted(saved.graphs, form) if fits else ()
        if not (fits and self.admits(law, graphs, form)):
            return SearchResult(
                Status.INCONCLUSIVE, reason="the saved graphs no longer fit the model"
            )
        if reason := law.lacking(self.model) or self._unrepeatable(law):
            return SearchResult(Status.INCONCLUSIVE, reason=reason)
        setup = replace(self.setup(law), perturbation_seed=saved.setup.perturbation_seed, form=form)
        result = self.on_case(law, Case(graphs, setup))
        if result.case is not None:
            return self.confirmed(law, result, shrinking=False)
        if result.status is not Status.PASSED:
            return result
        if self.variety.is_constant:
            return SearchResult(Status.INCONCLUSIVE, 1, reason="the case no longer tests anything")
        return replace(result, reason="the saved counterexample no longer fails")

    def on_graphs(self, law: Law, graphs: Sequence[Graph], shrinking: bool) -> SearchResult:
        """The result on these graphs alone, under the given weights and under perturbed ones."""
        if reason := law.lacking(self.model):
            return SearchResult(Status.SKIPPED, reason=reason)
        seeds = dict.fromkeys([0, self.variety.noise if law.precise else 0])
        results = [SearchResult(Status.INCONCLUSIVE, reason="the graph is outside the domain")]
        for each, seed in product(self._cases_of(law, self.adapted(graphs)), seeds):
            result = self.on_case(law, Case(each, law.mode(Setup(seed, law.precise))))
            # Only a failure makes it worth finding out whether another law's is to blame.
            if result.case is not None and self._broken_before(law):
                if reason := self._unrepeatable(law):
                    return SearchResult(Status.INCONCLUSIVE, reason=reason)
                setup = replace(self.setup(law), perturbation_seed=seed)
                result = self.on_case(law, Case(each, setup))
            if result.case is not None:
                return self.confirmed(law, result, shrinking)
            results.append(result)
        if self.variety.is_constant:
            return SearchResult(Status.INCONCLUSIVE, reason=_CONSTANT)
        return next((each for each in results if each.status is Status.PASSED), results[-1])

    def _cases_of(self, law: Law, graphs: Graphs) -> list[Graphs]:
        """A lone graph gets a mate if the law needs one: the probe, or else itself."""
        cases: list[Graphs] = [(graph,) for graph in graphs]
        if law.own_cases is not None:
            cases = list(self._plan.own_cases(law, graphs))
        elif law.draws in (Draws.BATCH, Draws.HISTORY):
            cases = [graphs if len(graphs) > 1 else (*graphs, self.model.traits.probe)]
            if len(graphs) == 1 and not self.admits(law, cases[0]):
                cases = [graphs * 2]
        return [each for each in cases if self.admits(law, each)]

    def on_case(self, law: Law, case: Case) -> SearchResult:
        """The result of one case alone."""
        judged_findings = self.judge.judge_case(law, case, CONFIRMING_RERUNS)
        verdicts = {judged.verdict for judged in judged_findings}
        if self._breaks(law, case, judged_findings):
            return self._unless_in_doubt(law, SearchResult(Status.FAILED, 1, 1, case=case))
        if Verdict.HOLDS in verdicts and verdicts <= {Verdict.HOLDS, Verdict.VACUOUS}:
            return SearchResult(Status.PASSED, 1, 1)
        reason = next((r.reason for r in judged_findings if r.reason), "the case tests nothing")
        return SearchResult(Status.INCONCLUSIVE, 1, reason=reason)

    def adapted(self, graphs: Sequence[Graph], form: str = "") -> Graphs:
        """Graphs from elsewhere, with the arrays and the choices that a case needs."""
        rng = self.corpus.rng("adapting")
        inputs = (self._spec(form).schema.adapt(graph, rng) for graph in graphs)
        return tuple(each if has_choices(each) else with_choices(each, rng) for each in inputs)

    def admits(self, law: Law, graphs: Graphs, form: str = "") -> bool:
        spec = self._spec(form)
        if not all(map(spec.schema.admits, graphs)):
            return False
        if law.draws is Draws.HISTORY or law.own_cases is not None:
            return True
        return fits_one_call(spec, graphs)

    def setup(self, law: Law) -> Setup:
        """The copy of the model on which other laws' failures do not spill into this one."""
        return law.mode(self._remedied(law))

    def _remedied(self, law: Law) -> Setup:
        setup = Setup(precise=law.precise)
        for broken in self._broken_before(law):
            assert broken.remedy is not None
            setup = broken.remedy.change(setup)
        return setup

    def _mates_are_harmless(self) -> bool:
        proofs = (self._find(each).status for each in self._known if each.allows_pooling)
        return Status.PASSED in proofs

    def _unless_in_doubt(self, law: Law, found: SearchResult) -> SearchResult:
        doubts = self.model.spec.doubts
        if found.case is None or not law.rests_on_spec or not doubts:
            return found
        reason = f"it fails only if a guess is right: {' '.join(doubts)}"
        return SearchResult(Status.INCONCLUSIVE, found.examples, reason=reason)

    def _broken_before(self, law: Law) -> list[Law]:
        """The laws with a remedy that fail, of those that are settled before this one."""
        broken = []
        for each in self._known:
            if each.name == law.name and law.remedy is not None:
                break
            if each.remedy is not None and self._find(each).case is not None:
                broken.append(each)
        return broken

    def _unrepeatable(self, law: Law) -> str:
        """Why two answers cannot be compared even with the remedies, if so."""
        if not law.repeatable:
            return ""
        for broken in self._broken_before(law):
            assert broken.remedy is not None
            if broken.name not in self._beyond_remedy:
                again = self._explore(broken, broken.remedy.change(self.setup(broken)))
                self._beyond_remedy[broken.name] = again.case is not None
            if self._beyond_remedy[broken.name]:
                return f"{broken.remedy.otherwise}, so no two answers can be compared"
        return ""

    def _find(self, law: Law) -> SearchResult:
        if law not in self._found:
            if reason := self._unrepeatable(law):
                self._found[law] = SearchResult(Status.INCONCLUSIVE, reason=reason)
            else:
                self._found[law] = self._explore(law, self.setup(law))
        return self._found[law]

    def _explore(self, law: Law, setup: Setup) -> SearchResult:
        tally = Tally(law.cases, self.model.spec.outputs)
        refusals = Refusals(self.judge)
        for case in self._plan.cases(law, setup, self._remedied(law), tally):
            announce(law.name)
            # Another form may be refused on many graphs, which takes nothing from the usual one.
            counted = Tally(0, ()) if case.setup.form else tally
            refused_before = len(counted.refusals)
            if (broken := self._try(law, case, counted)) is not None:
                return SearchResult(Status.FAILED, tally.tried, tally.decisive, case=broken)
            if law.must_run and len(counted.refusals) > refused_before:
                refusals.look_at(case)
        for case in self._plan.suspects(law, setup):
            if (broken := self._try(law, case, Tally(0, ()))) is not None:
                return SearchResult(Status.FAILED, tally.tried, tally.decisive, case=broken)

        if law.must_run and law.thorough and (large := self.sizes.chosen.refused) is not None:
            refusals.look_at(Case((large,), setup))
        if refusals.doubt:
            return SearchResult(Status.INCONCLUSIVE, tally.tried, tally.decisive, refusals.doubt)
        if not tally.enough:
            return SearchResult(Status.INCONCLUSIVE, tally.tried, tally.decisive, tally.shortfall())
        passed = SearchResult(Status.PASSED, tally.tried, tally.decisive)
        return replace(passed, refusal=next(iter(tally.refusals), ""), error=tally.error)

    def _try(self, law: Law, case: Case, tally: Tally) -> Case | None:
        judged_findings = self.judge.screen(law, case)
        suspects = [judged for judged in judged_findings if judged.verdict is Verdict.BROKEN]
        if law.draws in (Draws.POOL, Draws.ANY_POOL) and len(case.graphs) > 1:
            # One graph can spoil the call for all, so any graph left open gets a call of its own.
            for graph, judged in zip(case.graphs, judged_findings, strict=True):
                if judged.verdict is Verdict.HOLDS or judged.finding is VACUOUS:
                    tally.add(judged)
                elif broken := self._try(law, Case((graph,), case.setup), tally):
                    return broken
            # Padding can spoil gradients that are fine alone.
            return case if any(isinstance(r.finding, Observation) for r in suspects) else None
        if suspects and law.draws is Draws.HISTORY:
            # Confirming a whole history is slow, and two of its calls usually show as much.
            place = next(p for p, judged in enumerate(judged_findings) if judged is suspects[0])
            for other in (0, -1, place - 1, (place + 1) % len(judged_findings)):
                short = Case((case.graphs[other], case.graphs[place]), case.setup)
                if (failure := self.judge.failure(law, short)) is not None:
                    tally.add(failure)
                    return short
        if suspects:
            judged_findings = self.judge.judge_case(law, case, CONFIRMING_RERUNS)
        for judged in judged_findings:
            tally.add(judged)
        return case if self._breaks(law, case, judged_findings) else None

    def _breaks(self, law: Law, case: Case, judged_findings: Sequence[JudgedFinding]) -> bool:
        gaps = [judged.gap for judged in judged_findings if judged.verdict is Verdict.BROKEN]
        return bool(gaps) and (max(gaps) >= FAINT or self._recurs(law, case))

    def _recurs(self, law: Law, case: Case) -> bool:
        """Whether other features fail too. Jitter cannot move a saturated value's rounding."""
        rng, schema = self.corpus.rng("recurring"), self._spec(case.setup.form).schema
        for _ in range(2):
            graphs = case.graphs
            for feature in schema.features:
                graphs = tuple(schema.repair(feature.draw(graph, rng)) for graph in graphs)
            if self.judge.failure(law, Case(graphs, case.setup)) is None:
                return False
        return True

    def confirmed(self, law: Law, failed: SearchResult, shrinking: bool = True) -> SearchResult:
        """A failure as it is reported: with a case that fails on the model's own framework."""
        assert failed.case is not None
        smallest = self.shrunk(law, failed.case) if shrinking else failed.case
        for case in dict.fromkeys([smallest, failed.case]):
            if self.judge.fails_without_shortcuts(law, case):
                return replace(failed, case=case)
        return SearchResult(Status.INCONCLUSIVE, failed.examples, reason=_UNCONFIRMED)

    def shrunk(self, law: Law, case: Case) -> Case:
        """The smallest case found that breaks the law, on the given weights if they will do."""
        form = case.setup.form
        admits = partial(self.admits, law, form=form)
        return Shrinker(self.judge, law, self._spec(form).schema, admits).smallest(case)
