"""Searches for a case that breaks a law, and reduces it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property

from gnncheck.properties.engine.cases import Graphs, deal, first_cases, fits_one_call
from gnncheck.properties.engine.corpus import ORDINARY, Corpus
from gnncheck.properties.engine.judge import CONFIRMING_RERUNS, FAINT, Case, Judge, Ruling
from gnncheck.properties.engine.law import VACUOUS, Draws, Law, Observation, Verdict
from gnncheck.properties.engine.reduce import graph_steps, reduce
from gnncheck.properties.engine.subject import Batching, Setup, Subject
from gnncheck.properties.engine.tally import Tally
from gnncheck.properties.engine.variety import Variety
from gnncheck.properties.laws.purity import DETERMINISTIC, STATELESS
from gnncheck.properties.laws.robustness import ANY_GRAPH
from gnncheck.properties.laws.symmetry import BATCHING

_EXTRA_ROUNDS = 15
#: Reduction keeps a difference at least this visible, if it was to begin with.
_VISIBLE_GAP = 1e-3


class Status(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    INCONCLUSIVE = "inconclusive"
    SKIPPED = "skipped"
    EXPECTED_FAILURE = "expected_failure"


@dataclass(frozen=True)
class Outcome:
    status: Status
    examples: int = 0
    decisive: int = 0
    reason: str = ""
    case: Case | None = None


class Search:
    """Checks laws on one subject. A law's outcome is the same whichever others are asked for."""

    def __init__(
        self, subject: Subject, seed: int, on_law: Callable[[str], object] = lambda name: None
    ) -> None:
        self.subject, self.judge, self.corpus = subject, Judge(subject), Corpus(subject, seed)
        self.variety, self._on_law = Variety(subject, self.corpus, seed), on_law
        self._found: dict[str, Outcome] = {}
        #: Refusals that were put down to the limits of the user's data, and not to a fault.
        self.limits: list[str] = []

    def outcome(self, law: Law, saved: Case | None = None) -> Outcome:
        """Try a saved counterexample, then search, and reduce what is found."""
        if reason := self._lacks(law):
            return Outcome(Status.SKIPPED, reason=reason)
        if saved is not None and (again := self.replay(law, saved)).case is not None:
            return again
        found = self._find(law)
        if found.case is not None:
            return replace(found, case=self._reduce(law, found.case))
        if found.status is Status.PASSED and self.variety.is_constant:
            reason = "the output is constant, which keeps every law: try other or trained weights"
            return Outcome(Status.INCONCLUSIVE, found.examples, reason=reason)
        return found

    def replay(self, law: Law, saved: Case) -> Outcome:
        """Judge one case again. It passes only if the law decisively holds on it."""
        describes = all(map(self.subject.schema.describes, saved.graphs))
        if not (describes and self.admits(law, saved.graphs)):
            return Outcome(Status.INCONCLUSIVE, reason="the saved graphs no longer fit the model")
        setup = replace(self.setup(law), weights=saved.setup.weights)
        if reason := self._lacks(law) or self._unrepeatable(law, setup):
            return Outcome(Status.INCONCLUSIVE, reason=reason)
        case = Case(saved.graphs, setup)
        rulings = self.judge.rule(law, case, CONFIRMING_RERUNS)
        verdicts = {ruling.verdict for ruling in rulings}
        if Verdict.BROKEN in verdicts:
            return Outcome(Status.FAILED, 1, 1, case=case)
        if (
            Verdict.HOLDS in verdicts
            and Verdict.UNSURE not in verdicts
            and not self.variety.is_constant
        ):
            return Outcome(Status.PASSED, 1, 1, "the saved counterexample no longer fails")
        reason = next((r.reason for r in rulings if r.reason), "the case no longer tests anything")
        return Outcome(Status.INCONCLUSIVE, 1, reason=reason)

    def _lacks(self, law: Law) -> str:
        return next(filter(None, map(self.subject.lacks.get, law.needs)), "")

    def failure(self, law: Law, case: Case, reruns: int = CONFIRMING_RERUNS) -> Ruling | None:
        """The ruling on the graph of this case that breaks the law by most, if any does."""
        broken = [r for r in self.judge.rule(law, case, reruns) if r.verdict is Verdict.BROKEN]
        return max(broken, key=lambda ruling: ruling.gap, default=None)

    def admits(self, law: Law, graphs: Graphs) -> bool:
        together = law.draws is Draws.HISTORY or fits_one_call(self.subject, graphs)
        return together and all(map(self.corpus.admits, graphs))

    def setup(self, law: Law) -> Setup:
        """Keeps a failure of `stateless` or `deterministic` from spilling into this law."""
        setup = Setup(precise=law.precise)
        if law is not STATELESS and self._find(STATELESS).case is not None:
            setup = replace(setup, isolated=True)
        if law.repeatable and self._find(DETERMINISTIC).case is not None:
            setup = replace(setup, dropout=False)
        return setup

    def _unrepeatable(self, law: Law, setup: Setup) -> str:
        """Why two answers cannot be compared even on new copies and without dropout, if so."""
        stateful = self._find(STATELESS).case if setup.isolated else None
        if law.precise and stateful is not None:
            case = Case(stateful.graphs, replace(stateful.setup, isolated=True))
            if self.failure(STATELESS, case) is not None:
                return "the model keeps state outside itself, so no two answers can be compared"
        if not setup.dropout and self._stays_random:
            return "the model is random even without dropout, so no two answers can be compared"
        return ""

    @cached_property
    def _stays_random(self) -> bool:
        setup = replace(self.setup(DETERMINISTIC), dropout=False)
        return self._explore(DETERMINISTIC, setup).case is not None

    def _find(self, law: Law) -> Outcome:
        if law.name not in self._found:
            setup = self.setup(law)
            if reason := self._unrepeatable(law, setup):
                self._found[law.name] = Outcome(Status.INCONCLUSIVE, reason=reason)
            else:
                self._found[law.name] = self._explore(law, setup)
        return self._found[law.name]

    def _explore(self, law: Law, setup: Setup) -> Outcome:
        tally = Tally(law, self.subject.outputs)
        for case in self._cases(law, setup, tally):
            self._on_law(law.name)
            if (broken := self._try(law, case, tally)) is not None:
                return Outcome(Status.FAILED, tally.tried, tally.decisive, case=broken)
        if law is ANY_GRAPH:
            self.limits = list(tally.idle_reasons)[:1]
        if tally.enough:
            return Outcome(Status.PASSED, tally.tried, tally.decisive)
        return Outcome(Status.INCONCLUSIVE, tally.tried, tally.decisive, tally.shortfall())

    def _cases(self, law: Law, setup: Setup, tally: Tally) -> Iterator[Case]:
        pooled = self.pools(law)
        # Stock weights have zeros and symmetries that hide faults, so most cases perturb them.
        perturbed = replace(setup, weights=self.variety.noise) if law.precise else setup
        for place, graphs in enumerate(first_cases(law, self.subject, self.corpus, pooled)):
            yield Case(graphs, perturbed)
            costly = law.draws in (Draws.BATCH, Draws.HISTORY) and len(graphs) > 3
            if perturbed != setup and place % 3 == 0 and not costly:
                yield Case(graphs, setup)
        for round_ in range(_EXTRA_ROUNDS):
            if tally.enough:
                return
            rng = self.corpus.rng(6, round_)
            for graphs in deal(law, self.subject, self.corpus.extra(round_), rng, pooled):
                yield Case(graphs, perturbed if round_ % 2 else setup)

    def pools(self, law: Law) -> bool:
        """Whether many graphs may share a call."""
        if self.subject.batching is Batching.NONE or "batches" in self.subject.lacks:
            return False
        if law.draws is Draws.POOL:
            whole = "separate outputs" in self.subject.lacks
            return not whole and self._find(BATCHING).status is Status.PASSED
        # One rare coin for each call needs many calls to show.
        return law.draws is Draws.ANY_POOL and not (law is DETERMINISTIC and self.subject.draws)

    def _try(self, law: Law, case: Case, tally: Tally) -> Case | None:
        rulings = self.judge.screen(law, case)
        suspects = [ruling for ruling in rulings if ruling.verdict is Verdict.BROKEN]
        if law.draws in (Draws.POOL, Draws.ANY_POOL) and len(case.graphs) > 1:
            # One graph can spoil the call for all, so any graph left open gets a call of its own.
            for graph, ruling in zip(case.graphs, rulings, strict=True):
                if ruling.verdict is Verdict.HOLDS or ruling.finding is VACUOUS:
                    tally.add(ruling)
                elif broken := self._try(law, Case((graph,), case.setup), tally):
                    return broken
            # Padding can spoil gradients that are fine alone.
            return case if any(isinstance(r.finding, Observation) for r in suspects) else None
        if suspects and law.draws is Draws.HISTORY:
            # Confirming a whole history is slow, and two of its calls usually show as much.
            place = next(p for p, ruling in enumerate(rulings) if ruling is suspects[0])
            for other in (0, -1, place - 1, (place + 1) % len(rulings)):
                short = Case((case.graphs[other], case.graphs[place]), case.setup)
                if (failure := self.failure(law, short)) is not None:
                    tally.add(failure)
                    return short
        if suspects:
            rulings = self.judge.rule(law, case, CONFIRMING_RERUNS)
        gaps = [ruling.gap for ruling in rulings if ruling.verdict is Verdict.BROKEN]
        for ruling in rulings:
            tally.add(ruling)
        return case if gaps and (max(gaps) >= FAINT or self._recurs(law, case)) else None

    def _recurs(self, law: Law, case: Case) -> bool:
        """Whether other features fail too. Jitter cannot move a saturated value's rounding."""
        rng = self.corpus.rng(10)
        for _ in range(2):
            graphs = case.graphs
            for feature in self.subject.schema.features:
                graphs = tuple(feature.draw(graph, rng, ORDINARY) for graph in graphs)
            if self.failure(law, Case(graphs, case.setup)) is None:
                return False
        return True

    def _reduce(self, law: Law, case: Case) -> Case:
        first = self.failure(law, case)
        visible = min(first.gap if first else 0, _VISIBLE_GAP) / 2

        def shows(candidate: Case, reruns: int = 3) -> bool:
            self._on_law(f"{law.name}: reducing")
            ruling = self.admits(law, candidate.graphs) and self.failure(law, candidate, reruns)
            return isinstance(ruling, Ruling) and ruling.gap >= visible

        best = case
        for _ in range(2):
            given = Case(best.graphs, replace(best.setup, weights=0))
            setup = given.setup if best.setup.weights and shows(given) else best.setup
            if best is not case and setup == best.setup:
                break
            graphs = reduce(
                best.graphs,
                lambda graphs: shows(Case(graphs, setup)),
                graph_steps(self.subject.schema.simplify),
            )
            best = Case(graphs, setup)
        return best if shows(best, CONFIRMING_RERUNS) else case
