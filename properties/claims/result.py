"""The result of running one claim: its verdict, its counts of cases, and the cases to show.

These are plain values, so they pass between processes, and reading them needs no torch.
"""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from gnncheck.properties.claims.case import ClaimCase
from gnncheck.properties.claims.drawings import Drawing


class Conclusion(StrEnum):
    """What all the cases together say about a claim: its verdict, as reports word it."""

    HOLDS = "holds"
    REFUTED = "refuted"
    #: No counterexample was found, but too few cases met the premise to say more.
    INCONCLUSIVE = "inconclusive"
    #: The test crashed, which neither proves nor refutes anything.
    ERROR = "error"
    #: It cannot be asked of the user's component, such as a claim about ε of a layer without one.
    LEFT_OUT = "left out"


@dataclass(frozen=True)
class WorkedCase:
    """A case, such as a counterexample, with the test's notes and rows of figures.

    Attributes:
        remarks: those of the notes that list no numbers. When the claim is presented as a slide,
            only these are shown, since its figures already have the numbers.
        legend: how to read the figures, if that needs saying.
    """

    case: ClaimCase
    notes: tuple[str, ...] = ()
    figures: tuple[tuple[Drawing, ...], ...] = ()
    remarks: tuple[str, ...] = ()
    legend: str = ""

    def to_dict(self) -> dict[str, Any]:
        return {
            "graphs": [graph.to_dict() for graph in self.case.graphs],
            "multisets": [list(items) for items in self.case.multisets],
            "values": {name: str(value) for name, value in self.case.values.items()},
            "seed": self.case.seed,
            "notes": list(self.notes),
        }


@dataclass(frozen=True)
class Correction:
    """A statement as taught, what refutes it, and what should stand in its place."""

    taught: str
    counterexample: WorkedCase | None
    corrected: str


@dataclass(frozen=True)
class ClaimResult:
    """What one run of a claim found.

    Attributes:
        swept: how many of the listed small cases met the premise and gave a clear verdict.
        searched: how many of the cases that Hypothesis drew did so.
        undecided: how many other cases were tried.
        reason: why the verdict is neither holds nor refuted.
        example: for a claim that holds, a case that illustrates it.
    """

    id: str
    statement: str
    expected: Conclusion
    observed: Conclusion
    swept: int = 0
    searched: int = 0
    undecided: int = 0
    counterexample: WorkedCase | None = None
    correction: Correction | None = None
    reason: str | None = None
    example: WorkedCase | None = None

    @property
    def ok(self) -> bool:
        """Whether it got the verdict that it should. For a false statement, that is "refuted"."""
        return self.observed == self.expected

    @property
    def examples(self) -> int:
        return self.swept + self.searched

    def to_dict(self) -> dict[str, Any]:
        correction = None
        if self.correction is not None:
            correction = {
                "taught": self.correction.taught,
                "counterexample": _as_dict(self.correction.counterexample),
                "corrected": self.correction.corrected,
            }
        return {
            "id": self.id,
            "statement": self.statement,
            "expected": self.expected.value,
            "observed": self.observed.value,
            "examples": self.examples,
            "swept": self.swept,
            "searched": self.searched,
            "undecided": self.undecided,
            "counterexample": _as_dict(self.counterexample),
            "correction": correction,
            "reason": self.reason,
        }


def _as_dict(counterexample: WorkedCase | None) -> dict[str, Any] | None:
    return None if counterexample is None else counterexample.to_dict()
