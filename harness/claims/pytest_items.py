"""``gnncheck.claim_tests``: a pytest item for each claim and device, each a Hypothesis test."""

import re
import shlex
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import hypothesis
import pytest
import torch
from hypothesis import Phase
from hypothesis import strategies as st
from hypothesis.errors import Unsatisfiable

from gnncheck.claims.jobs import load_components, selected
from gnncheck.claims.report import details
from gnncheck.claims.selection import ClaimOptions, Components, parse_components
from gnncheck.plugin import ItemMaker
from gnncheck.properties.claims.case import CaseLike
from gnncheck.properties.claims.claim import Claim
from gnncheck.properties.claims.outcome import Conclusion
from gnncheck.properties.claims.sampling import cases_in, share_of
from gnncheck.properties.claims.search import ClaimRun
from gnncheck.properties.engine.devices import one_thread
from gnncheck.properties.engine.tolerance import Verdict
from gnncheck.reference.errors import InputError

_EVENTS = {
    Verdict.HOLDS: "the statement is true of the case",
    Verdict.BROKEN: "the case is a counterexample",
    Verdict.UNSURE: "the case does not meet the premise",
}


def claim_tests(
    *names: str, part: int | None = None, components: Components | None = None
) -> ItemMaker:
    """Tests of the claims with these ids or topics. Assign them to a name that pytest collects.

    ``test_gin = claim_tests("gin", components={"GINLayer": MyGIN})`` tries your own layer.
    """
    return _ClaimTests(ClaimOptions(names, part, components=components or {}))


@dataclass(frozen=True)
class _ClaimTests(ItemMaker):
    options: ClaimOptions

    def items(self, parent: pytest.Collector, name: str) -> list[pytest.Item]:
        chosen = parent.config.getoption("gnncheck_device")
        try:
            given = parse_components(parent.config.getoption("gnncheck_with"))
            options = replace(self.options, components=self.options.components or given)
            claims = selected(options)
        except InputError as error:
            raise parent.CollectError(str(error)) from None
        items: list[pytest.Item] = []
        for claim in claims:
            for device in [chosen] if chosen else ["cpu", "cuda"]:
                item = ClaimItem.from_parent(
                    parent,
                    name=f"{name}[{claim.id}-{device}]",
                    claim=claim,
                    options=replace(options, device=device),
                )
                # A device that was asked for and is missing must fail, not skip.
                if device == "cuda" and not chosen and not torch.cuda.is_available():
                    item.add_marker(pytest.mark.skip(reason="no CUDA device"))
                items.append(item)
        return items


class _Refuted(AssertionError):
    """Tells Hypothesis to shrink a case and keep it in its database."""


class ClaimItem(pytest.Function):
    """Runs a claim's sweep, and then its ``@given`` test as Hypothesis's plugin sees any other."""

    def __init__(
        self,
        *,
        name: str,
        parent: pytest.Collector,
        claim: Claim,
        options: ClaimOptions,
        **more: Any,
    ) -> None:
        self._claim, self._options, self._is_settled = claim, options, False
        self._seed = parent.config.getoption("gnncheck_seed")
        profile = parent.config.getoption("gnncheck_profile")
        cases = cases_in(profile) if profile else hypothesis.settings().max_examples
        self._count = share_of(cases, claim.inputs.effort)
        test = self._given_test(f"{parent.nodeid}::{name}")
        super().__init__(name=name, parent=parent, callobj=test, **more)

    def _given_test(self, identity: str) -> Callable[[], None]:
        def test(case: CaseLike, seed: bytes) -> None:
            if self._is_settled:
                hypothesis.event("not tried, since the search has found its counterexample")
                return
            verdict = self._run.try_case("search", case, int.from_bytes(seed))
            hypothesis.event(_EVENTS[verdict])
            if self._claim.expected is Conclusion.REFUTED:
                self._is_settled = verdict is Verdict.BROKEN
            elif verdict is Verdict.BROKEN:
                raise _Refuted(self._claim.statement)
            else:
                hypothesis.assume(verdict is Verdict.HOLDS)

        # Hypothesis files examples by a test's code and name, and all claims share this code.
        test.__name__ = re.sub(r"\W+", "_", f"test {identity}", flags=re.ASCII)
        settings = hypothesis.settings(
            phases=set(hypothesis.settings().phases) - {Phase.explain},
            max_examples=self._count,
            deadline=None,
            report_multiple_bugs=False,
            suppress_health_check=list(hypothesis.HealthCheck),
        )
        seeds = st.binary(min_size=4, max_size=4)
        given = settings(hypothesis.given(self._claim.inputs.strategy, seeds)(test))
        return given if self._seed is None else hypothesis.seed(self._seed)(given)

    def runtest(self) -> None:
        self._is_settled = False  # A plugin may run an item twice.
        try:
            components = load_components(self._options)
            seed, device = self._seed or 0, self._options.device
            self._run = ClaimRun(self._claim, seed, device, self._count, components)
            with one_thread():
                outcome = self._run.outcome(self._search)
        except InputError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        if outcome.observed is Conclusion.LEFT_OUT:
            pytest.skip(f"{outcome.id}: {outcome.reason}")
        if not outcome.ok:
            again = shlex.join(["pytest", *self.config.invocation_params.args])
            lines = [f"{outcome.id}: {outcome.observed}", *details(outcome, again)]
            pytest.fail("\n".join(lines), pytrace=False)

    def _search(self) -> None:
        if self._run.failing is not None and self._claim.expected is Conclusion.HOLDS:
            return  # The sweep has a counterexample, and a smallest one.
        with suppress(_Refuted, Unsatisfiable):  # The run has counted both, and will report them.
            self.obj()
