"""Running a claim: sweep the small cases, search with Hypothesis, and shrink what fails."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from random import Random
from typing import Any, Literal

import torch

from gnncheck.generators.sampling import sample
from gnncheck.properties.claims.case import CaseLike, ClaimCase, as_case, smaller_cases
from gnncheck.properties.claims.claim import Claim, Erratum
from gnncheck.properties.claims.components import substitutes_for
from gnncheck.properties.claims.figures import awkwardness, plain_figures
from gnncheck.properties.claims.outcome import ClaimOutcome, Conclusion, Correction, WorkedCase
from gnncheck.properties.claims.sampling import cases_in, share_of
from gnncheck.properties.claims.substitute import Substitute
from gnncheck.properties.claims.trial import LeftOut, Trial, Undecided
from gnncheck.properties.engine.devices import resolve_device
from gnncheck.properties.engine.seeding import seed_all, seeded
from gnncheck.properties.engine.shrinking import shrink
from gnncheck.properties.engine.tolerance import Verdict

Stage = Literal["sweep", "search"]

#: A claim holds only if this many drawn cases, and this share of those asked for, were decisive.
FEWEST_DECISIVE, LEAST_DECISIVE_SHARE = 4, 0.25
#: How many smaller cases shrinking tries, times the claim's effort.
_SHRINK_ATTEMPTS = 2000


def run_claim(
    claim: Claim,
    *,
    seed: int = 0,
    device: str | torch.device = "cpu",
    profile: str = "default",
    components: Mapping[str, Callable[..., Any]] | None = None,
) -> ClaimOutcome:
    """Try to refute a claim. The outcome depends on the arguments alone.

    ``components`` maps names of the reference, such as ``"GINLayer"``, to your own to try instead.
    """
    count = share_of(cases_in(profile), claim.inputs.effort)
    run = ClaimRun(claim, seed, device, count, components or {})
    return run.outcome(run.search_by_seed)


class ClaimRun:
    """One run of one claim. It is told how to search, so that Hypothesis can lead under pytest.

    Attributes:
        count: how many cases the search is asked for.
        failing: the sweep's first failure, or else the search's latest.
    """

    def __init__(
        self,
        claim: Claim,
        seed: int,
        device: str | torch.device,
        count: int,
        components: Mapping[str, Callable[..., Any]],
    ) -> None:
        self.claim, self.count = claim, count
        self.failing: ClaimCase | None = None
        self._seed, self._device, self._components = seed, resolve_device(device), components
        self._random = Random(f"{claim.id} {seed}")
        self._substitutes: dict[object, Substitute] = {}
        self._tally: Counter[tuple[Stage, Verdict]] = Counter()
        self._clearest: ClaimCase | None = None
        self._trying: ClaimCase | None = None

    def outcome(self, search: Callable[[], None]) -> ClaimOutcome:
        """Sweep, then call ``search``, which gives its cases to :meth:`try_case`."""
        with seeded(0, self._device), torch.no_grad():
            if self._components:
                torch.set_default_dtype(torch.float64)  # For the tensors that their code makes.
                self._substitutes = substitutes_for(self._components)
            try:
                self._try_until_failure("sweep", self.claim.inputs.sweep())
                search()
                outcome = self._conclude()
            except LeftOut as why:
                return self._reported(Conclusion.LEFT_OUT, reason=str(why))
            except Exception as error:  # One claim's crash must not cost the others their run.
                where = f"on {self._trying}" if self._trying else "while making its cases"
                reason = f"{type(error).__name__}: {error}\n{where}"
                outcome = self._reported(Conclusion.ERROR, reason=reason)
        if self._substitutes and not any(one.calls for one in self._substitutes.values()):
            reason = f"it does not use {' or '.join(self._components)}"
            return self._reported(Conclusion.LEFT_OUT, reason=reason)
        if self.claim.erratum is None:
            return outcome
        return self._corrected(outcome, self.claim.erratum)

    def search_by_seed(self) -> None:
        """The search that the seed alone decides."""
        if self.failing is None:
            drawn = sample(self.claim.inputs.strategy, self.count, self._random)
            self._try_until_failure("search", drawn)

    def try_case(self, stage: Stage, drawn: CaseLike, seed: int) -> Verdict:
        """Judge one case, with the weights and features that ``seed`` gives, and count it."""
        case = self._trying = replace(as_case(drawn), seed=seed)
        verdict = self._judge(case, self._trial(case))
        self._trying = None
        if verdict is Verdict.BROKEN and not self._tally["sweep", Verdict.BROKEN]:
            self.failing = case
        if verdict is Verdict.HOLDS:
            self._clearest = min(self._clearest or case, case, key=awkwardness)
        self._tally[stage, verdict] += 1
        return verdict

    def _try_until_failure(self, stage: Stage, cases: Iterable[CaseLike]) -> None:
        for drawn in cases:
            if self.try_case(stage, drawn, self._random.getrandbits(32)) is Verdict.BROKEN:
                return

    def _trial(self, case: ClaimCase, explaining: bool = False) -> Trial:
        return Trial(case.seed, self._device, explaining, self._substitutes)

    def _judge(self, case: ClaimCase, trial: Trial) -> Verdict:
        seed_all(case.seed)  # For modules' stock weights.
        try:
            if not self.claim.test(case, trial):
                return Verdict.BROKEN
        except Undecided:
            return Verdict.UNSURE
        return Verdict.UNSURE if trial.vacuous else Verdict.HOLDS

    def _decisive(self, stage: Stage) -> int:
        return self._tally[stage, Verdict.HOLDS] + self._tally[stage, Verdict.BROKEN]

    def _conclude(self) -> ClaimOutcome:
        if self.failing is not None:
            least = self._explained(self._shrunk(self.failing), Verdict.BROKEN)
            return self._reported(Conclusion.REFUTED, counterexample=least)
        needed: dict[Stage, float] = {
            "sweep": 1,
            "search": max(FEWEST_DECISIVE, LEAST_DECISIVE_SHARE * self.count),
        }
        for stage, fewest in needed.items():
            if (decisive := self._decisive(stage)) < fewest:
                tried = decisive + self._tally[stage, Verdict.UNSURE]
                reason = f"only {decisive} of {tried} cases in the {stage} met the premise"
                return self._reported(Conclusion.INCONCLUSIVE, reason=reason)
        assert self._clearest is not None
        example = self._explained(self._clearest, Verdict.HOLDS)
        return self._reported(Conclusion.HOLDS, example=example)

    def _reported(self, observed: Conclusion, **found: Any) -> ClaimOutcome:
        return ClaimOutcome(
            self.claim.id,
            self.claim.statement,
            self.claim.expected,
            observed,
            swept=self._decisive("sweep"),
            searched=self._decisive("search"),
            undecided=self._tally["sweep", Verdict.UNSURE] + self._tally["search", Verdict.UNSURE],
            **found,
        )

    def _corrected(self, outcome: ClaimOutcome, erratum: Erratum) -> ClaimOutcome:
        """Add the correction. Its evidence is about the lectures, so it is run on the reference."""
        taught = outcome
        if erratum.test is not None:
            inputs = erratum.inputs or self.claim.inputs
            as_taught = replace(self.claim, test=erratum.test, inputs=inputs, erratum=None)
            run = ClaimRun(as_taught, self._seed, self._device, self.count, {})
            taught = run.outcome(run.search_by_seed)
        if outcome.ok and taught.counterexample is None:
            crashed = taught.observed is Conclusion.ERROR
            observed = Conclusion.ERROR if crashed else Conclusion.INCONCLUSIVE
            reason = f"the statement as taught was not refuted: {taught.reason or 'it held'}"
            outcome = replace(outcome, observed=observed, reason=reason)
        correction = Correction(erratum.taught, taught.counterexample, erratum.corrected)
        return replace(outcome, correction=correction)

    def _shrunk(self, case: ClaimCase) -> ClaimCase:
        def fails(smaller: ClaimCase) -> bool:
            with suppress(Exception):  # A crash on a smaller case is not the failure being shrunk.
                return self._judge(smaller, self._trial(smaller)) is Verdict.BROKEN
            return False

        attempts = round(_SHRINK_ATTEMPTS * self.claim.inputs.effort)
        return shrink(case, fails, smaller_cases(), attempts=attempts)

    def _explained(self, case: ClaimCase, verdict: Verdict) -> WorkedCase:
        if verdict is Verdict.HOLDS and self.claim.expected is Conclusion.REFUTED:
            return WorkedCase(case, (), plain_figures(case))  # Its notes tell of a failure.
        trial = self._trial(case, explaining=True)
        try:
            self._judge(case, trial)
        except Exception as error:  # The case stands without its explanation.
            trial.note("Explaining it failed: {}.", repr(error))
        if verdict in trial.comparisons:
            trial.notes.append(trial.comparisons[verdict])
        notes = tuple(dict.fromkeys(trial.notes))
        return WorkedCase(case, notes, tuple(trial.figures) or plain_figures(case))
