"""Running a claim: sweep the small cases, search with Hypothesis, and reduce what fails."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from random import Random
from unittest.mock import patch

import hypothesis
import torch
from hypothesis import strategies as st
from hypothesis.errors import Unsatisfiable
from hypothesis.internal.conjecture.engine import ConjectureRunner
from hypothesis.internal.conjecture.providers import HypothesisProvider

from gnncheck.properties.claims.case import Case, CaseLike, as_case
from gnncheck.properties.claims.claim import Claim, Inputs, Test
from gnncheck.properties.claims.outcome import Correction, Counterexample, Figure, Outcome, Verdict
from gnncheck.properties.claims.profiles import profile_settings
from gnncheck.properties.claims.trial import Trial, Undecided
from gnncheck.properties.engine.devices import borrowed_state, resolve_device

#: A claim holds only if this many of the drawn cases, and this share of them, were decisive.
FEWEST_DECISIVE, LEAST_DECISIVE_SHARE = 4, 0.25
#: Reduction stops at a case when this many smaller ones pass, times the claim's effort.
_REDUCTION_TRIES = 1000


def run_claim(
    claim: Claim, *, seed: int = 0, device: str | torch.device = "cpu", profile: str = "default"
) -> Outcome:
    """Try to refute a claim. The outcome depends on the arguments alone."""
    where = resolve_device(device)
    settings = profile_settings(profile, claim.inputs.effort)
    with borrowed_state(0, where), torch.no_grad():
        outcome = _search(claim, Random(f"{claim.id} {seed}"), where, settings)
        if (erratum := claim.erratum) is None:
            return outcome
        taught = outcome
        if erratum.test is not None:
            as_taught = replace(claim, test=erratum.test, inputs=erratum.inputs or claim.inputs)
            taught = _search(as_taught, Random(seed), where, settings)
    if outcome.ok and taught.counterexample is None:  # A correction needs its evidence.
        verdict = Verdict.ERROR if taught.observed is Verdict.ERROR else Verdict.INCONCLUSIVE
        reason = f"the statement as taught was not refuted: {taught.reason or 'it held'}"
        outcome = replace(outcome, observed=verdict, reason=reason)
    correction = Correction(erratum.taught, taught.counterexample, erratum.corrected)
    return replace(outcome, correction=correction)


def _search(
    claim: Claim, random: Random, device: torch.device, settings: hypothesis.settings
) -> Outcome:
    counts: Counter[str] = Counter()
    unmet: Counter[str] = Counter()

    def outcome(
        verdict: Verdict, found: Counterexample | None = None, reason: str | None = None
    ) -> Outcome:
        tally = counts["sweep"], counts["search"], unmet.total()
        return Outcome(
            claim.id, claim.statement, claim.expected, verdict, *tally, found, None, reason
        )

    trying: Case | None = None
    try:
        for stage, drawn in _cases(claim.inputs, random.getrandbits(64), settings):
            case = trying = replace(as_case(drawn), seed=random.getrandbits(32))
            answer, trying = _answer(claim.test, case, Trial(case.seed, device)), None
            (unmet if answer is None else counts)[stage] += 1
            if answer is False:
                least = _reduce(claim, case, device)
                return outcome(Verdict.REFUTED, _explain(claim.test, least, device))
    except Exception as error:  # One claim's crash must not cost the others their run.
        where = f"on {trying}" if trying else "while making its cases"
        return outcome(Verdict.ERROR, reason=f"{type(error).__name__}: {error}\n{where}")
    for stage, fewest, share in ("sweep", 1, 0), ("search", FEWEST_DECISIVE, LEAST_DECISIVE_SHARE):
        tried = counts[stage] + unmet[stage]
        if counts[stage] < max(fewest, share * tried):
            reason = f"only {counts[stage]} of {tried} cases in the {stage} met the premise"
            return outcome(Verdict.INCONCLUSIVE, reason=reason)
    return outcome(Verdict.HOLDS)


def _cases(
    inputs: Inputs, seed: int, settings: hypothesis.settings
) -> Iterator[tuple[str, CaseLike]]:
    yield from (("sweep", case) for case in inputs.sweep())
    drawn: list[CaseLike] = []

    # The spare integer keeps a strategy of few values going: each gets new weights every time.
    @hypothesis.seed(seed)
    @settings
    @hypothesis.given(inputs.strategy, st.integers(0, 255))
    def collect(case: CaseLike, spare: int) -> None:
        drawn.append(case)

    # Two habits of Hypothesis have no setting. It mixes in constants from whatever source files
    # are imported, so one seed would give other cases under pytest or on a worker. And it follows
    # each example with near copies, half of which came out as the smallest graph.
    with (
        patch.object(HypothesisProvider, "_maybe_draw_constant", _nothing, create=True),
        patch.object(ConjectureRunner, "generate_mutations_from", _nothing, create=True),
        suppress(Unsatisfiable),  # Nothing was drawn, which is inconclusive.
    ):
        collect()
    yield from (("search", case) for case in drawn)


def _nothing(*arguments: object, **options: object) -> None:
    return None


def _answer(test: Test, case: Case, trial: Trial) -> bool | None:
    """Whether the statement is true of the case, or None if the case does not say."""
    torch.default_generator.manual_seed(case.seed)  # For modules' stock weights.
    try:
        true = bool(test(case, trial))
    except Undecided:
        return None
    return None if true and trial.vacuous else true


def _reduce(claim: Claim, case: Case, device: torch.device) -> Case:
    fails = partial(_fails, claim.test, device)
    tries = round(_REDUCTION_TRIES * claim.inputs.effort)
    while smaller := next(filter(fails, islice(case.smaller(), tries)), None):
        case = smaller
    return case


def _fails(test: Test, device: torch.device, case: Case) -> bool:
    try:
        return _answer(test, case, Trial(case.seed, device)) is False
    except Exception:  # A crash on a smaller case is not the failure being reduced.
        return False


def _explain(test: Test, case: Case, device: torch.device) -> Counterexample:
    trial = Trial(case.seed, device, explaining=True)
    try:
        _answer(test, case, trial)
    except Exception as error:  # The counterexample stands without its explanation.
        trial.note("Explaining it failed: {}.", repr(error))
    plain = [tuple(map(Figure, case.graphs))] if case.graphs else []
    return Counterexample(case, tuple(trial.notes), tuple(trial.figures or plain))
