"""Searches for a case that breaks a law, and says whether the law passed.

A *case* is some graphs, with the copy of the model to run them on. The search takes its cases from
a ``Plan``, and has a ``Judge`` give each a verdict. The first that breaks the law is shrunk and
reported. If none does, the law passes only if enough cases really tested it.

One fault should fail one law. Dropout that is left on, say, would upset every comparison. So the
law that finds such a fault has a *remedy*, here to switch dropout off, under which the others run.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial
from itertools import product

from gnncheck.generators.choices import has_choices, with_choices
from gnncheck.generators.corpus import Corpus
from gnncheck.generators.spec.spec import Spec
from gnncheck.properties.engine.clock import announce
from gnncheck.properties.engine.crashes import CrashFinder
from gnncheck.properties.engine.findings import VACUOUS, Observation
from gnncheck.properties.engine.judge import CONFIRMING_RERUNS, Case, Judge, JudgedFinding
from gnncheck.properties.engine.law import Draws, Law
from gnncheck.properties.engine.model import Model, Setup
from gnncheck.properties.engine.plan import Plan
from gnncheck.properties.engine.sharing import fits_one_call
from gnncheck.properties.engine.shrinker import Shrinker
from gnncheck.properties.engine.shrinking import Graphs
from gnncheck.properties.engine.sizes import Sizes
from gnncheck.properties.engine.tally import Tally
from gnncheck.properties.engine.tolerance import FAINT_GAP, Verdict
from gnncheck.properties.engine.variety import Variety
from gnncheck.reference.graphs.graph import Graph

_CONSTANT = "the output is constant, which keeps every law: try other or trained weights"
_UNCONFIRMED = "a case failed in gnncheck's arithmetic, but not in the model's own framework"
#: A failure with a gap under ``FAINT_GAP`` must recur on this many new draws of the features.
_REDRAWS = 2
#: Under the quick profile, no law needs more decisive cases than this.
_QUICK_CASES = 10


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
        examples: how many cases were tried.
        decisive: how many of them really tested the law.
        case: the one that breaks the law, if any does.
        refusal: an error on a graph unlike the user's, which is a limit and not a fault.
        error: an error that left a case undecided, although the law passed on the rest.
    """

    status: Status
    examples: int = 0
    decisive: int = 0
    reason: str = ""
    case: Case | None = None
    refusal: str = ""
    error: str = ""


def _inconclusive(reason: str, examples: int = 0, decisive: int = 0) -> SearchResult:
    return SearchResult(Status.INCONCLUSIVE, examples, decisive, reason)


class Search:
    """Checks laws on one model. A law's result is the same whichever others are asked for.

    Args:
        corpus: the seeded graphs for the model's usual call.
        known: laws to consult for their ``remedy``, in that order, and for ``allows_pooling``.
    """

    def __init__(self, model: Model, corpus: Corpus, known: Iterable[Law] = ()) -> None:
        self.model = model
        self.corpus = corpus
        self.judge = Judge(model)
        #: Knows whether the outputs are constant, and which seed of noise to put on the weights.
        self.variety = Variety(self.judge, corpus)
        #: Chooses the large graphs.
        self.sizes = Sizes(model, corpus)
        self._known = list(known)
        self._plan = Plan(
            self.judge, self.variety, corpus, self.sizes, self._known, self._mates_are_harmless
        )
        #: The result of each law so far, before any shrinking.
        self._found: dict[Law, SearchResult] = {}
        #: Whether a law fails even under its own remedy, by the law's name.
        self._is_beyond_remedy: dict[str, bool] = {}

    # The ways to check a law.

    def run(self, law: Law, saved: Case | None = None) -> SearchResult:
        """Try a saved counterexample, then search, and shrink what is found."""
        if reason := law.lacking(self.model):
            return SearchResult(Status.SKIPPED, reason=reason)
        if saved is not None:
            replayed = self.replay(law, saved)
            if replayed.case is not None:
                return replayed

        found = self._unless_in_doubt(law, self._find(law))
        if found.case is not None:
            return self.confirmed(law, found)
        if found.status is not Status.PASSED:
            return found
        if self.variety.is_constant:
            return _inconclusive(_CONSTANT, found.examples)
        if law.remark is not None:
            return replace(found, reason=f"{found.examples} cases: {law.remark(self.model)}")
        return found

    def first_case(self, law: Law) -> Case | None:
        """The case that the search finds to break the law, before it is shrunk."""
        return self._unless_in_doubt(law, self._find(law)).case

    def replay(self, law: Law, saved: Case) -> SearchResult:
        """Judge one case again. It passes only if the law decisively holds on it."""
        form = saved.setup.form
        if form and form not in self.model.forms:
            return _inconclusive(f"the model is no longer called {form}")
        graphs = self._saved_graphs(law, saved)
        if graphs is None:
            return _inconclusive("the saved graphs no longer fit the model")
        if reason := law.lacking(self.model) or self._why_unrepeatable(law):
            return _inconclusive(reason)

        setup = replace(self.setup(law), perturbation_seed=saved.setup.perturbation_seed, form=form)
        result = self._on_case(law, Case(graphs, setup))
        if result.case is not None:
            return self.confirmed(law, result, shrinking=False)
        if result.status is not Status.PASSED:
            return result
        if self.variety.is_constant:
            return _inconclusive("the case no longer tests anything", examples=1)
        return replace(result, reason="the saved counterexample no longer fails")

    def on_graphs(self, law: Law, graphs: Sequence[Graph], shrinking: bool) -> SearchResult:
        """The result on these graphs alone, under the given weights and under perturbed ones."""
        if reason := law.lacking(self.model):
            return SearchResult(Status.SKIPPED, reason=reason)
        seeds = [0]
        can_add_noise = not law.runs_as_given and self.variety.perturbation_seed != 0
        if can_add_noise:
            seeds.append(self.variety.perturbation_seed)

        best = _inconclusive("the graph is outside the domain")
        for case_graphs, seed in product(self._cases_of(law, self._as_inputs(graphs)), seeds):
            setup = Setup(perturbation_seed=seed, precise=law.precise)
            setup = law.mode(setup)  # The law's own change to it, such as to training mode.
            result = self._on_case(law, Case(case_graphs, setup))
            # Finding the remedies means searching other laws, so do that only after a failure.
            if result.case is not None and self._broken_before(law):
                if reason := self._why_unrepeatable(law):
                    return _inconclusive(reason)
                remedied = replace(self.setup(law), perturbation_seed=seed)
                result = self._on_case(law, Case(case_graphs, remedied))
            if result.case is not None:
                return self.confirmed(law, result, shrinking)
            if best.status is not Status.PASSED:
                best = result
        if self.variety.is_constant:
            return _inconclusive(_CONSTANT)
        return best

    def _on_case(self, law: Law, case: Case) -> SearchResult:
        """The result of one case alone."""
        judged_findings = self.judge.judge_case(law, case, CONFIRMING_RERUNS)
        if self._breaks(law, case, judged_findings):
            failed = SearchResult(Status.FAILED, examples=1, decisive=1, case=case)
            return self._unless_in_doubt(law, failed)
        verdicts = {judged.verdict for judged in judged_findings} - {Verdict.VACUOUS}
        if verdicts == {Verdict.HOLDS}:
            return SearchResult(Status.PASSED, examples=1, decisive=1)
        reasons = [judged.reason for judged in judged_findings if judged.reason]
        return _inconclusive(reasons[0] if reasons else "the case tests nothing", examples=1)

    # Making cases of graphs that are not from the corpus.

    def _spec(self, form: str) -> Spec:
        return self.judge.model(Setup(form=form)).spec

    def _saved_graphs(self, law: Law, saved: Case) -> Graphs | None:
        """The graphs of a saved case as inputs for today's model, if they still fit it."""
        form = saved.setup.form
        schema = self._spec(form).schema
        # A law that makes its own cases may give them edges just outside the domain.
        any_edges = law.own_cases is not None
        if not all(schema.describes(graph, any_edges) for graph in saved.graphs):
            return None
        graphs = self._as_inputs(saved.graphs, form)
        return graphs if self._admits(law, graphs, form) else None

    def _as_inputs(self, graphs: Sequence[Graph], form: str = "") -> Graphs:
        """Add the arrays that the model takes, and the random choices that the laws make."""
        rng = self.corpus.rng("adapting")
        inputs = []
        for graph in graphs:
            adapted = self._spec(form).schema.adapt(graph, rng)
            inputs.append(adapted if has_choices(adapted) else with_choices(adapted, rng))
        return tuple(inputs)

    def _cases_of(self, law: Law, graphs: Graphs) -> list[Graphs]:
        """The user's graphs, grouped as the law's check takes them."""
        cases: list[Graphs]
        if law.own_cases is not None:
            cases = list(self._plan.own_cases(law, graphs))
        elif law.draws not in (Draws.BATCH, Draws.HISTORY):
            cases = [(graph,) for graph in graphs]
        elif len(graphs) > 1:
            cases = [graphs]
        else:
            # The law needs a second graph: an ordinary one if it fits, or else the same again.
            with_probe = (*graphs, self.model.traits.probe)
            cases = [with_probe if self._admits(law, with_probe) else graphs * 2]
        return [case for case in cases if self._admits(law, case)]

    def _admits(self, law: Law, graphs: Graphs, form: str = "") -> bool:
        """Whether these graphs are a case for the law at all."""
        spec = self._spec(form)
        if not all(spec.schema.admits(graph) for graph in graphs):
            return False
        has_a_call_for_each = law.draws is Draws.HISTORY or law.own_cases is not None
        return has_a_call_for_each or fits_one_call(spec, graphs)

    # What other laws have found.

    def setup(self, law: Law) -> Setup:
        """The copy of the model on which other laws' failures do not spill into this one.

        ``law.mode`` then makes the law's own change to that setup, such as to training mode.
        """
        return law.mode(self._remedied(law))

    def _remedied(self, law: Law) -> Setup:
        setup = Setup(precise=law.precise)
        for broken in self._broken_before(law):
            assert broken.remedy is not None
            setup = broken.remedy.change(setup)
        return setup

    def _broken_before(self, law: Law) -> list[Law]:
        """The failing laws whose remedies this one runs under."""
        broken = []
        for other in self._known:
            # A law that has a remedy itself uses only the remedies of the laws listed before it.
            # Otherwise the searches of two such laws would each wait for the other.
            if other.name == law.name and law.remedy is not None:
                break
            if other.remedy is not None and self._find(other).case is not None:
                broken.append(other)
        return broken

    def _why_unrepeatable(self, law: Law) -> str:
        """Why two outputs cannot be compared even with the remedies. It is empty if they can."""
        if not law.repeatable:
            return ""
        for broken in self._broken_before(law):
            assert broken.remedy is not None
            if broken.name not in self._is_beyond_remedy:
                again = self._try_all_cases(broken, broken.remedy.change(self.setup(broken)))
                self._is_beyond_remedy[broken.name] = again.case is not None
            if self._is_beyond_remedy[broken.name]:
                return f"{broken.remedy.otherwise}, so no two answers can be compared"
        return ""

    def _mates_are_harmless(self) -> bool:
        """Whether a law has shown that graphs in one call leave each other's outputs alone."""
        laws = [law for law in self._known if law.allows_pooling]
        return any(self._find(law).status is Status.PASSED for law in laws)

    # The search itself.

    def _find(self, law: Law) -> SearchResult:
        """The law's result before any shrinking. Each law is searched only once."""
        if law not in self._found:
            if reason := self._why_unrepeatable(law):
                self._found[law] = _inconclusive(reason)
            else:
                self._found[law] = self._try_all_cases(law, self.setup(law))
        return self._found[law]

    def _try_all_cases(self, law: Law, setup: Setup) -> SearchResult:
        """Judge the plan's cases until one breaks the law, or else say whether it passed.

        The ``Tally`` counts the decisive cases, of which a pass needs ``law.cases``. A *refusal* is
        an error on a graph unlike the user's, which may be a deliberate limit of the model.
        """
        tally = self._new_tally(law)
        # Only a law about errors asks whether a refusal is in fact a crash.
        crashes = CrashFinder(self.judge)
        for case in self._plan.cases(law, setup, self._remedied(law), tally):
            announce(law.name)
            # Cases in another form of the call are not counted. The model may refuse many of
            # them, and that should not make the law inconclusive for the usual form.
            counted = Tally() if case.setup.form else tally
            refused_before = len(counted.refusals)
            if (broken := self._try_case(law, case, counted)) is not None:
                return SearchResult(Status.FAILED, tally.tried, tally.decisive, case=broken)
            was_refused = len(counted.refusals) > refused_before
            if law.must_run and was_refused:
                crashes.examine(case)

        # Laws that shared their calls may have seen a difference on graphs that the cases above
        # lack. Those graphs can fail this law, but do not count towards a pass.
        for case in self._plan.joint_disagreements(law, setup):
            if (broken := self._try_case(law, case, Tally())) is not None:
                return SearchResult(Status.FAILED, tally.tried, tally.decisive, case=broken)

        if law.must_run and law.thorough:
            # The model may also have raised on a large graph while the sizes were being chosen.
            large_graph = self.sizes.chosen.refused
            if large_graph is not None:
                crashes.examine(Case((large_graph,), setup))
        if crashes.doubt:
            return _inconclusive(crashes.doubt, tally.tried, tally.decisive)
        if not tally.enough:
            return _inconclusive(tally.shortfall(), tally.tried, tally.decisive)
        refusal = tally.refusals[0] if tally.refusals else ""
        return SearchResult(
            Status.PASSED, tally.tried, tally.decisive, refusal=refusal, error=tally.error
        )

    def _new_tally(self, law: Law) -> Tally:
        """A tally that knows what a pass needs, and which outputs must not be constant."""
        needed = min(law.cases, _QUICK_CASES) if self.corpus.profile == "quick" else law.cases
        spec = self.model.spec
        if spec.schema.has_one_input:  # Only one graph is possible, so a constant output is right.
            return Tally(needed)
        return Tally(needed, spec.outputs)

    def _try_case(self, law: Law, case: Case, tally: Tally) -> Case | None:
        """Judge a case and count it. Gives the case, or a part of it, if that breaks the law."""
        judged_findings = self.judge.screen(law, case)
        is_pool = law.draws in (Draws.POOL, Draws.ANY_POOL) and len(case.graphs) > 1
        if is_pool:
            return self._try_pool(law, case, judged_findings, tally)

        suspects = [place for place, judged in enumerate(judged_findings) if judged.is_broken]
        if suspects and law.draws is Draws.HISTORY:
            short = self._try_short_histories(law, case, suspects[0], tally)
            if short is not None:
                return short
        if suspects:
            judged_findings = self.judge.judge_case(law, case, CONFIRMING_RERUNS)
        tally.extend(judged_findings)
        return case if self._breaks(law, case, judged_findings) else None

    def _try_pool(
        self, law: Law, pool: Case, screened: Sequence[JudgedFinding], tally: Tally
    ) -> Case | None:
        """As ``_try_case``, for graphs that shared a call only to save time.

        One graph can spoil that call for all, so each graph that did not pass is tried alone.
        """
        for graph, judged in zip(pool.graphs, screened, strict=True):
            if judged.verdict is Verdict.HOLDS or judged.finding is VACUOUS:
                tally.add(judged)
            elif broken := self._try_case(law, Case((graph,), pool.setup), tally):
                return broken
        # No graph fails alone. If a `Comparison` of outputs broke only in the pool, then graphs
        # affect each other, which the law about batches reports. But no other law would report a
        # broken `Observation`, such as a gradient that padding turns into NaN. So there the pool
        # itself is the failure.
        for judged in screened:
            if judged.is_broken and isinstance(judged.finding, Observation):
                return pool
        return None

    def _try_short_histories(
        self, law: Law, history: Case, suspect: int, tally: Tally
    ) -> Case | None:
        """A history of two calls that breaks the law, and ends with the graph at index ``suspect``.

        Confirming a long series of calls is slow, and two of the calls usually show the fault. A
        history is run both forwards and backwards, so the call to blame may be on either side of
        the suspect. The likeliest are the two ends of the history and the suspect's two neighbours.
        """
        graphs = history.graphs
        first, last = graphs[0], graphs[-1]
        previous, following = graphs[suspect - 1], graphs[(suspect + 1) % len(graphs)]
        for other in (first, last, previous, following):
            short = Case((other, graphs[suspect]), history.setup)
            failure = self.judge.failure(law, short)
            if failure is not None:
                tally.add(failure)
                return short
        return None

    # Making sure of a failure.

    def _breaks(self, law: Law, case: Case, judged_findings: Sequence[JudgedFinding]) -> bool:
        """Whether the findings show a real failure. A faint one must recur on new features."""
        gaps = [judged.gap for judged in judged_findings if judged.is_broken]
        if not gaps:
            return False
        return max(gaps) >= FAINT_GAP or self._recurs_on_new_features(law, case)

    def _recurs_on_new_features(self, law: Law, case: Case) -> bool:
        """Whether the case still fails each time that its features are drawn anew.

        The judge tells rounding from a fault by jitter, which should change how numbers round. But
        jitter cannot move a saturated value, such as the tanh of 30. The same rounding error then
        recurs in every rerun, and looks like a fault. New features do move such a value.
        """
        rng = self.corpus.rng("recurring")
        schema = self._spec(case.setup.form).schema
        for _ in range(_REDRAWS):
            graphs = case.graphs
            for feature in schema.features:
                graphs = tuple(schema.repair(feature.draw(graph, rng)) for graph in graphs)
            if self.judge.failure(law, Case(graphs, case.setup)) is None:
                return False
        return True

    def _unless_in_doubt(self, law: Law, found: SearchResult) -> SearchResult:
        """A failure is inconclusive if a wrong guess about an argument could have caused it."""
        doubts = self.model.spec.doubts
        if found.case is not None and law.rests_on_spec and doubts:
            reason = f"it fails only if a guess is right: {' '.join(doubts)}"
            return _inconclusive(reason, found.examples)
        return found

    def confirmed(self, law: Law, failed: SearchResult, shrinking: bool = True) -> SearchResult:
        """The failure to report, with its case shrunk.

        A backend may run the model through a quicker stand-in for its framework. So the case is
        run again without that shortcut, and the result is inconclusive if it then holds.
        """
        assert failed.case is not None
        smallest = self.shrunk(law, failed.case) if shrinking else failed.case
        if self.judge.fails_without_shortcuts(law, smallest):
            return replace(failed, case=smallest)
        if smallest != failed.case and self.judge.fails_without_shortcuts(law, failed.case):
            return failed
        return _inconclusive(_UNCONFIRMED, failed.examples)

    def shrunk(self, law: Law, case: Case) -> Case:
        """The smallest case found that breaks the law, on the given weights if they will do."""
        form = case.setup.form
        admits = partial(self._admits, law, form=form)
        return Shrinker(self.judge, law, self._spec(form).schema, admits).smallest(case)
