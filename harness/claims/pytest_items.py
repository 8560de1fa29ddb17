"""Makes a pytest test of each claim on each device, for ``gnncheck.claim_tests``.

A claim first tries all its small cases, in its *sweep*, and then cases drawn at random, in its
*search*. Here the search is a ``@given`` test, so that Hypothesis's statistics and its database of
failures work as usual. A claim's *premise* is what a case must meet to say anything about it.
"""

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
from gnncheck.properties.claims.result import Conclusion
from gnncheck.properties.claims.search import ClaimRun, cases_in, share_of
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
    ``part`` keeps only the claims of part 1 of the course, up to GIN, or of part 2, beyond it.
    """
    return _ClaimTests(ClaimOptions(names, part, components=components or {}))


@dataclass(frozen=True)
class _ClaimTests(ItemMaker):
    options: ClaimOptions

    def items(self, parent: pytest.Collector, name: str) -> list[pytest.Item]:
        try:
            given = parse_components(parent.config.getoption("gnncheck_with"))
            options = replace(self.options, components=self.options.components or given)
            claims = selected(options)
        except InputError as error:
            raise parent.CollectError(str(error)) from None

        chosen = parent.config.getoption("gnncheck_device")
        devices = [chosen] if chosen else ["cpu", "cuda"]
        items: list[pytest.Item] = []
        for claim in claims:
            for device in devices:
                item = ClaimItem.from_parent(
                    parent,
                    name=f"{name}[{claim.id}-{device}]",
                    claim=claim,
                    options=replace(options, device=device),
                )
                # A device that was asked for and is missing must fail, not skip.
                is_optional = device == "cuda" and not chosen
                if is_optional and not torch.cuda.is_available():
                    item.add_marker(pytest.mark.skip(reason="no CUDA device"))
                items.append(item)
        return items


class _Refuted(AssertionError):
    """Tells Hypothesis to shrink a case and keep it in its database."""


class ClaimItem(pytest.Function):
    """Runs a claim's sweep, and then its search, which Hypothesis's plugin sees as a usual test."""

    def __init__(
        self,
        *,
        name: str,
        parent: pytest.Collector,
        claim: Claim,
        options: ClaimOptions,
        **more: Any,
    ) -> None:
        self._claim = claim
        self._options = options
        self._has_counterexample = False
        self._seed = parent.config.getoption("gnncheck_seed")
        profile = parent.config.getoption("gnncheck_profile")
        cases = cases_in(profile) if profile else hypothesis.settings().max_examples
        self._count = share_of(cases, claim.inputs.effort)
        test = self._given_test(f"{parent.nodeid}::{name}")
        super().__init__(name=name, parent=parent, callobj=test, **more)

    def _given_test(self, identity: str) -> Callable[[], None]:
        """The search as a ``@given`` test. It uses ``self._run``, which ``runtest`` sets."""

        def test(case: CaseLike, seed: bytes) -> None:
            if self._has_counterexample:
                hypothesis.event("not tried, since the search has found its counterexample")
                return
            verdict = self._run.try_case("search", case, int.from_bytes(seed))
            hypothesis.event(_EVENTS[verdict])
            if self._claim.expected is Conclusion.REFUTED:
                # A counterexample is what should happen, so Hypothesis must not see an error.
                self._has_counterexample = verdict is Verdict.BROKEN
            elif verdict is Verdict.BROKEN:
                raise _Refuted(self._claim.statement)
            else:
                # Hypothesis then draws another in place of a case that missed the premise.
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
        if self._seed is None:
            return given
        return hypothesis.seed(self._seed)(given)

    def runtest(self) -> None:
        self._has_counterexample = False  # A plugin may run an item twice.
        try:
            components = load_components(self._options)
            seed = self._seed or 0
            device = self._options.device
            self._run = ClaimRun(self._claim, seed, device, self._count, components)
            with one_thread():
                result = self._run.result(self._search)
        except InputError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        if result.observed is Conclusion.LEFT_OUT:
            pytest.skip(f"{result.id}: {result.reason}")
        if not result.ok:
            again = shlex.join(["pytest", *self.config.invocation_params.args])
            lines = [f"{result.id}: {result.observed}", *details(result, again)]
            pytest.fail("\n".join(lines), pytrace=False)

    def _search(self) -> None:
        """Runs the random search. ``ClaimRun.result`` calls this after the sweep."""
        if self._run.failing is not None and self._claim.expected is Conclusion.HOLDS:
            return  # The sweep has already found a smallest counterexample.
        with suppress(_Refuted, Unsatisfiable):  # The run has counted both, and will report them.
            self.obj()  # The @given test.
