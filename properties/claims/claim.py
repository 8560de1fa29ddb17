"""A claim: a statement about all inputs, with the test that tries it on one.

To add one, decorate its test in any module of a subpackage. The catalogue finds it there::

    @holds("gat.equivariant", "Relabelling commutes with the layer.", any_graph())
    def equivariant(case: ClaimCase, trial: Trial) -> bool:
        "A sentence or two on why, for the page."
        layer = trial.module(trial.component(GATLayer)(3, 2))
        ...
        return trial.same(relabelled_output, output_relabelled)

A test gives True when the statement is true of the case. It states its premise with
``trial.assume``, even if its inputs always meet it: once a case fails, smaller ones are tried too.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeAlias

from hypothesis.strategies import SearchStrategy

from gnncheck.properties.claims.case import CaseLike, ClaimCase
from gnncheck.properties.claims.result import Conclusion
from gnncheck.properties.claims.trial import Trial

Test: TypeAlias = Callable[[ClaimCase, Trial], bool]


@dataclass(frozen=True)
class Inputs:
    """Where a claim's cases come from.

    Attributes:
        sweep: gives every small case, smallest first, so that the first failure is a least one.
        strategy: draws further cases for the Hypothesis search.
        effort: the share of a profile's examples to draw. Below 1 for costly tests.
    """

    sweep: Callable[[], Iterable[CaseLike]]
    strategy: SearchStrategy[CaseLike]
    effort: float = 1


@dataclass(frozen=True)
class Erratum:
    """A point where the lectures are wrong or overstate.

    Attributes:
        test: tries the statement as taught. It is given only if the claim is the corrected one.
        inputs: for that test, if the claim's own will not do.
    """

    taught: str
    corrected: str
    test: Test | None = None
    inputs: Inputs | None = None


@dataclass(frozen=True)
class Claim:
    """A statement with a fixed id, ``topic.name``, and the verdict that it should get."""

    id: str
    statement: str
    expected: Conclusion
    inputs: Inputs
    test: Test
    erratum: Erratum | None = None

    @property
    def topic(self) -> str:
        return self.id.partition(".")[0]


def holds(
    id: str, statement: str, inputs: Inputs, erratum: Erratum | None = None
) -> Callable[[Test], Claim]:
    """Decorate ``test(case, trial)`` to make a claim that is expected to hold."""
    return lambda test: Claim(id, statement, Conclusion.HOLDS, inputs, test, erratum)


def refuted(
    id: str, statement: str, inputs: Inputs, erratum: Erratum | None = None
) -> Callable[[Test], Claim]:
    """Decorate ``test(case, trial)`` to make a claim that is expected to have a counterexample."""
    return lambda test: Claim(id, statement, Conclusion.REFUTED, inputs, test, erratum)
