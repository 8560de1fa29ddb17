"""Runs one claim, by looking for a case that refutes it.

The *sweep* tries every small case, and the *search* then tries cases that Hypothesis draws. A case
that fails is shrunk to a least one. If none does, the claim holds, provided that enough cases were
*decisive*: they met its premise, and gave a clear verdict.

A *profile* sets how many cases are drawn. A claim's *effort* scales that, and is below 1 if its
test is costly. Its *erratum*, if any, records a statement that the lectures got wrong.
"""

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
from gnncheck.properties.claims.drawings import Figure
from gnncheck.properties.claims.figures import awkwardness, plain_figures
from gnncheck.properties.claims.result import ClaimResult, Conclusion, Correction, WorkedCase
from gnncheck.properties.claims.substitute import Substitute
from gnncheck.properties.claims.trial import LeftOut, Trial, Undecided
from gnncheck.properties.engine.devices import resolve_device
from gnncheck.properties.engine.seeding import seed_all, seeded
from gnncheck.properties.engine.shrinking import shrink
from gnncheck.properties.engine.tolerance import Verdict
from gnncheck.reference.errors import InputError

Stage = Literal["sweep", "search"]

#: How many cases each profile draws for a claim. The sweep is the same in all of them.
PROFILES = {"quick": 20, "default": 100, "thorough": 1000}
#: At least this many cases are drawn, however costly a claim is.
_FEWEST_CASES = 12
#: A claim holds only if this many drawn cases, and this share of those asked for, were decisive.
FEWEST_DECISIVE = 4
LEAST_DECISIVE_SHARE = 0.25
#: How many smaller cases shrinking tries, times the claim's effort.
_SHRINK_ATTEMPTS = 2000


def run_claim(
    claim: Claim,
    *,
    seed: int = 0,
    device: str | torch.device = "cpu",
    profile: str = "default",
    components: Mapping[str, Callable[..., Any]] | None = None,
) -> ClaimResult:
    """Try to refute a claim. The result depends on the arguments alone.

    ``components`` maps names of the reference, such as ``"GINLayer"``, to your own to try instead.
    """
    count = share_of(cases_in(profile), claim.inputs.effort)
    run = ClaimRun(claim, seed, device, count, components or {})
    return run.result(run.search_by_seed)


def cases_in(profile: str) -> int:
    """How many cases a profile draws."""
    if profile not in PROFILES:
        raise InputError(f"unknown profile {profile!r}: use {', '.join(PROFILES)}")
    return PROFILES[profile]


def share_of(cases: int, effort: float) -> int:
    """How many cases to draw for a claim with this ``effort``, out of the profile's ``cases``."""
    return max(round(cases * effort), _FEWEST_CASES)


class ClaimRun:
    """One run of one claim.

    The caller passes the search to :meth:`result`. That is usually :meth:`search_by_seed`, but
    under pytest it is a Hypothesis test, which chooses the cases itself.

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
        self.claim = claim
        self.count = count
        self.failing: ClaimCase | None = None
        self._seed = seed
        self._device = resolve_device(device)
        self._components = components
        self._random = Random(f"{claim.id} {seed}")
        self._substitutes: dict[object, Substitute] = {}
        self._tally: Counter[tuple[Stage, Verdict]] = Counter()
        #: Of the cases that held, the best one to show as an example.
        self._clearest: ClaimCase | None = None
        #: How many of the test's preferences that case misses, and then its `awkwardness`.
        self._least_poor = (0, 0)
        #: The case that is being judged, to name it if the test crashes.
        self._trying: ClaimCase | None = None

    def result(self, search: Callable[[], None]) -> ClaimResult:
        """Sweep, then call ``search``, which gives its cases to :meth:`try_case`."""
        with seeded(0, self._device), torch.no_grad():
            if self._components:
                torch.set_default_dtype(torch.float64)  # For tensors made by the user's code.
                self._substitutes = substitutes_for(self._components)
            try:
                self._try_until_failure("sweep", self.claim.inputs.sweep())
                search()
                result = self._conclude()
            except LeftOut as why:
                return self._result_of(Conclusion.LEFT_OUT, reason=str(why))
            except Exception as error:  # One claim's crash must not cost the others their run.
                where = f"on {self._trying}" if self._trying else "while making its cases"
                reason = f"{type(error).__name__}: {error}\n{where}"
                result = self._result_of(Conclusion.ERROR, reason=reason)

        called_users_code = any(substitute.calls for substitute in self._substitutes.values())
        if self._substitutes and not called_users_code:
            reason = f"it does not use {' or '.join(self._components)}"
            return self._result_of(Conclusion.LEFT_OUT, reason=reason)
        if self.claim.erratum is None:
            return result
        return self._with_correction(result, self.claim.erratum)

    def search_by_seed(self) -> None:
        """Try cases drawn from the run's seed, unless the sweep has already found a failure."""
        if self.failing is None:
            drawn = sample(self.claim.inputs.strategy, self.count, self._random)
            self._try_until_failure("search", drawn)

    def try_case(self, stage: Stage, drawn: CaseLike, seed: int) -> Verdict:
        """Judge one case, with the weights and features that ``seed`` gives, and count it."""
        case = replace(as_case(drawn), seed=seed)
        self._trying = case
        trial = self._trial(case)
        verdict = self._judge(case, trial)
        self._trying = None

        # The sweep goes from small to large, so no later failure is better than its first.
        sweep_has_failed = self._tally["sweep", Verdict.BROKEN] > 0
        if verdict is Verdict.BROKEN and not sweep_has_failed:
            self.failing = case
        if verdict is Verdict.HOLDS:
            self._keep_if_clearest(case, trial)
        self._tally[stage, verdict] += 1
        return verdict

    def _keep_if_clearest(self, case: ClaimCase, trial: Trial) -> None:
        """Keep the best example: the one that the test prefers, and then the least awkward."""
        how_poor = trial.drawbacks, awkwardness(case)
        if self._clearest is None or how_poor < self._least_poor:
            self._clearest = case
            self._least_poor = how_poor

    def _try_until_failure(self, stage: Stage, cases: Iterable[CaseLike]) -> None:
        for drawn in cases:
            seed = self._random.getrandbits(32)
            if self.try_case(stage, drawn, seed) is Verdict.BROKEN:
                return

    def _trial(self, case: ClaimCase, explaining: bool = False) -> Trial:
        return Trial(case.seed, self._device, explaining, self._substitutes)

    def _judge(self, case: ClaimCase, trial: Trial) -> Verdict:
        """The test's verdict on one case. A failed premise, or comparing only zeros, is unsure."""
        seed_all(case.seed)  # Modules draw their first weights from the global generators.
        try:
            is_true = self.claim.test(case, trial)
        except Undecided:
            return Verdict.UNSURE
        if not is_true:
            return Verdict.BROKEN
        if trial.compared_only_zeros:
            return Verdict.UNSURE
        return Verdict.HOLDS

    def _decisive(self, stage: Stage) -> int:
        return self._tally[stage, Verdict.HOLDS] + self._tally[stage, Verdict.BROKEN]

    def _conclude(self) -> ClaimResult:
        """Refuted if a case failed. Otherwise it holds, if each stage had enough decisive cases."""
        if self.failing is not None:
            least = self._explained(self._shrunk(self.failing), Verdict.BROKEN)
            return self._result_of(Conclusion.REFUTED, counterexample=least)

        needed: dict[Stage, float] = {
            "sweep": 1,
            "search": max(FEWEST_DECISIVE, LEAST_DECISIVE_SHARE * self.count),
        }
        for stage, fewest in needed.items():
            decisive = self._decisive(stage)
            if decisive < fewest:
                tried = decisive + self._tally[stage, Verdict.UNSURE]
                reason = f"only {decisive} of {tried} cases in the {stage} met the premise"
                return self._result_of(Conclusion.INCONCLUSIVE, reason=reason)

        assert self._clearest is not None
        example = self._explained(self._clearest, Verdict.HOLDS)
        return self._result_of(Conclusion.HOLDS, example=example)

    def _result_of(self, observed: Conclusion, **found: Any) -> ClaimResult:
        return ClaimResult(
            self.claim.id,
            self.claim.statement,
            self.claim.expected,
            observed,
            swept=self._decisive("sweep"),
            searched=self._decisive("search"),
            undecided=self._tally["sweep", Verdict.UNSURE] + self._tally["search", Verdict.UNSURE],
            **found,
        )

    def _with_correction(self, result: ClaimResult, erratum: Erratum) -> ClaimResult:
        """Add where the lectures are wrong, with a case that refutes the statement as taught."""
        taught = result  # Without a test of its own, the claim is the statement as taught.
        if erratum.test is not None:
            inputs = erratum.inputs or self.claim.inputs
            as_taught = replace(self.claim, test=erratum.test, inputs=inputs, erratum=None)
            # This is evidence about the lectures, so the user's components have no part in it.
            run = ClaimRun(as_taught, self._seed, self._device, self.count, components={})
            taught = run.result(run.search_by_seed)

        if result.ok and taught.counterexample is None:
            crashed = taught.observed is Conclusion.ERROR
            observed = Conclusion.ERROR if crashed else Conclusion.INCONCLUSIVE
            reason = f"the statement as taught was not refuted: {taught.reason or 'it held'}"
            result = replace(result, observed=observed, reason=reason)
        correction = Correction(erratum.taught, taught.counterexample, erratum.corrected)
        return replace(result, correction=correction)

    def _shrunk(self, case: ClaimCase) -> ClaimCase:
        """A least case that still fails."""

        def fails(smaller: ClaimCase) -> bool:
            with suppress(Exception):  # A crash on a smaller case is not the failure being shrunk.
                return self._judge(smaller, self._trial(smaller)) is Verdict.BROKEN
            return False

        attempts = round(_SHRINK_ATTEMPTS * self.claim.inputs.effort)
        return shrink(case, fails, smaller_cases(), attempts=attempts)

    def _explained(self, case: ClaimCase, verdict: Verdict) -> WorkedCase:
        """Run the test once more on a case that will be shown, and keep its notes and figures."""
        if verdict is Verdict.HOLDS and self.claim.expected is Conclusion.REFUTED:
            # The test's notes would tell of a failure, and there was none.
            return WorkedCase(case, figures=plain_figures(case))

        trial = self._trial(case, explaining=True)
        try:
            self._judge(case, trial)
        except Exception as error:  # The case stands without its explanation.
            trial.note("Explaining it failed: {}.", repr(error))
        # For a failure, add a note of how much the two sides differ.
        if verdict is Verdict.BROKEN and trial.difference:
            trial.note("{}", trial.difference)

        figures = tuple(trial.figures)
        # A `Figure` is a drawn graph. If the test drew only charts and tables, its input is added.
        if not any(isinstance(drawing, Figure) for row in figures for drawing in row):
            figures = plain_figures(case) + figures
        return WorkedCase(
            case, _distinct(trial.notes), figures, _distinct(trial.remarks), trial.legend
        )


def _distinct(sentences: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(sentences))
