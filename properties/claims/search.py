"""Running a claim: sweep the small cases, search with Hypothesis, and reduce what fails."""

from collections import Counter
from dataclasses import replace
from random import Random

import torch

from gnncheck.properties.claims.case import ClaimCase, as_case, smaller_cases
from gnncheck.properties.claims.claim import Claim, Test
from gnncheck.properties.claims.outcome import (
    ClaimOutcome,
    Conclusion,
    Correction,
    Figure,
    WorkedCase,
)
from gnncheck.properties.claims.sampling import cases_in, sample, share_of
from gnncheck.properties.claims.trial import Trial, Undecided
from gnncheck.properties.engine.devices import borrowed_state, resolve_device
from gnncheck.properties.engine.reduce import reduce
from gnncheck.properties.engine.tolerance import Verdict

#: A claim holds only if this many of the drawn cases, and this share of them, were decisive.
FEWEST_DECISIVE, LEAST_DECISIVE_SHARE = 4, 0.25
#: How many smaller cases a reduction tries, times the claim's effort.
_REDUCTION_ATTEMPTS = 2000


def run_claim(
    claim: Claim, *, seed: int = 0, device: str | torch.device = "cpu", profile: str = "default"
) -> ClaimOutcome:
    """Try to refute a claim. The outcome depends on the arguments alone."""
    where = resolve_device(device)
    count = share_of(cases_in(profile), claim.inputs.effort)
    with borrowed_state(0, where), torch.no_grad():
        outcome = _search(claim, Random(f"{claim.id} {seed}"), where, count)
        if (erratum := claim.erratum) is None:
            return outcome
        taught = outcome
        if erratum.test is not None:
            as_taught = replace(claim, test=erratum.test, inputs=erratum.inputs or claim.inputs)
            taught = _search(as_taught, Random(seed), where, count)
    if outcome.ok and taught.counterexample is None:  # A correction needs its evidence.
        verdict = (
            Conclusion.ERROR if taught.observed is Conclusion.ERROR else Conclusion.INCONCLUSIVE
        )
        reason = f"the statement as taught was not refuted: {taught.reason or 'it held'}"
        outcome = replace(outcome, observed=verdict, reason=reason)
    correction = Correction(erratum.taught, taught.counterexample, erratum.corrected)
    return replace(outcome, correction=correction)


def _search(claim: Claim, random: Random, device: torch.device, count: int) -> ClaimOutcome:
    counts: Counter[str] = Counter()
    unmet: Counter[str] = Counter()

    def outcome(
        verdict: Conclusion, found: WorkedCase | None = None, reason: str | None = None
    ) -> ClaimOutcome:
        tally = counts["sweep"], counts["search"], unmet.total()
        return ClaimOutcome(
            claim.id, claim.statement, claim.expected, verdict, *tally, found, None, reason
        )

    trying: ClaimCase | None = None
    try:
        drawn = sample(claim.inputs.strategy, count, random)
        for stage, cases in ("sweep", claim.inputs.sweep()), ("search", drawn):
            for found in cases:
                case = trying = replace(as_case(found), seed=random.getrandbits(32))
                verdict, trying = judge(claim.test, case, Trial(case.seed, device)), None
                (unmet if verdict is Verdict.UNSURE else counts)[stage] += 1
                if verdict is Verdict.BROKEN:
                    least = _reduce(claim, case, device)
                    return outcome(Conclusion.REFUTED, _explain(claim.test, least, device))
    except Exception as error:  # One claim's crash must not cost the others their run.
        where = f"on {trying}" if trying else "while making its cases"
        return outcome(Conclusion.ERROR, reason=f"{type(error).__name__}: {error}\n{where}")
    for stage, fewest, share in ("sweep", 1, 0), ("search", FEWEST_DECISIVE, LEAST_DECISIVE_SHARE):
        tried = counts[stage] + unmet[stage]
        if counts[stage] < max(fewest, share * tried):
            reason = f"only {counts[stage]} of {tried} cases in the {stage} met the premise"
            return outcome(Conclusion.INCONCLUSIVE, reason=reason)
    return outcome(Conclusion.HOLDS)


def judge(test: Test, case: ClaimCase, trial: Trial) -> Verdict:
    """What one case says about the statement."""
    torch.default_generator.manual_seed(case.seed)  # For modules' stock weights.
    try:
        if not test(case, trial):
            return Verdict.BROKEN
    except Undecided:
        return Verdict.UNSURE
    return Verdict.UNSURE if trial.vacuous else Verdict.HOLDS


def _reduce(claim: Claim, case: ClaimCase, device: torch.device) -> ClaimCase:
    def fails(smaller: ClaimCase) -> bool:
        try:
            return judge(claim.test, smaller, Trial(smaller.seed, device)) is Verdict.BROKEN
        except Exception:  # A crash on a smaller case is not the failure being reduced.
            return False

    attempts = round(_REDUCTION_ATTEMPTS * claim.inputs.effort)
    return reduce(case, fails, smaller_cases(), attempts=attempts)


def _explain(test: Test, case: ClaimCase, device: torch.device) -> WorkedCase:
    trial = Trial(case.seed, device, explaining=True)
    try:
        judge(test, case, trial)
    except Exception as error:  # The counterexample stands without its explanation.
        trial.note("Explaining it failed: {}.", repr(error))
    plain = [tuple(map(Figure, case.graphs))] if case.graphs else []
    return WorkedCase(case, tuple(trial.notes), tuple(trial.figures or plain))
