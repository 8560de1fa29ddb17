"""The answer key of a task: its cases, what the solution gives, and what known mistakes give."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from gnncheck.grading.assignment import Task
from gnncheck.grading.cases import Case, Cases
from gnncheck.grading.host import Answer, Callee
from gnncheck.grading.matching import is_bias
from gnncheck.grading.signature import Signature
from gnncheck.reference.graphs.graph import Array

#: float32 code may differ from the solution by this share of its largest output.
TOLERANCE = 1e-3
_FLOOR = 1e-5
_NUDGE = 1e-6
_WEIGHT_SCALE = 0.6


def distance(expected: Answer, actual: Answer) -> float:
    """The largest difference, in units of the tolerance. Whole numbers must be equal."""
    if expected.error or actual.error or expected.shapes != actual.shapes:
        return np.inf
    worst = 0.0
    for wanted, got in zip(expected.arrays, actual.arrays, strict=True):
        with np.errstate(all="ignore"):
            gap = float(np.abs(wanted.astype(float) - got).max(initial=0))
        scale = float(np.abs(wanted).max(initial=0)) if wanted.dtype.kind == "f" else 0
        if not np.isfinite(gap):
            return np.inf
        worst = max(worst, gap / (TOLERANCE * scale + _FLOOR))
    return worst


def agree(expected: Answer, actual: Answer) -> bool:
    return distance(expected, actual) <= 1


def _totals(answer: Answer) -> tuple[float, float]:
    """The sum of its numbers, and how far from it the sum of an answer that agrees can be."""
    arrays = [np.nan_to_num(array.astype(float), posinf=0, neginf=0) for array in answer.arrays]
    slacks = (a.size * (TOLERANCE * abs(a).max(initial=0) + _FLOOR) for a in arrays)
    return sum(array.sum() for array in arrays), sum(slacks)


class Model:
    """A callee that is asked about cases, each at most once."""

    def __init__(self, callee: Callee, cases: Cases, weights: Callable[[int], Any] | None) -> None:
        self._callee, self._cases, self._weights = callee, cases, weights
        self._built: set[int] = set()
        self._answers: dict[Case, Answer] = {}

    def __call__(self, case: Case) -> Answer:
        if case not in self._answers:
            if self._weights and case.setup not in self._built:
                self._built.add(case.setup)
                self._cases.build(self._callee, case.setup)
                self._callee.assign(case.setup, self._weights(case.setup))
            self._answers[case] = self._callee.call(case.setup, self._cases.arguments(case))
        return self._answers[case]


class Key:
    """What marking needs to know about a task.

    Attributes:
        weights: for each setup, the random values of the solution's parameters.
        expected: the solution's answer to a case.
        without_biases: makes the same key with the solution's biases at zero.
    """

    def __init__(
        self,
        task: Task,
        seed: int,
        signature: Signature,
        solution: Callable[[], Callee],
        mistakes: Callable[[], Sequence[tuple[str, Callee]]],
        biases: bool = True,
    ) -> None:
        self.task, self.signature, self._mistakes = task, signature, mistakes
        self.without_biases = partial(Key, task, seed, signature, solution, mistakes, False)
        self.cases = cases = Cases(task, signature, seed)
        self.is_layer = signature.constructor is not None
        self.weights: list[dict[str, Array]] = []
        self._assigned: list[dict[str, Array]] = []
        callee = solution()
        for setup in range(len(cases.setups) * self.is_layer):
            cases.build(callee, setup)
            shapes = callee.parameters(setup).items()
            drawn = {name: cases.normal(*shape, scale=_WEIGHT_SCALE) for name, shape in shapes}
            self.weights.append({n: w for n, w in drawn.items() if biases or not is_bias(n)})
            self._assigned.append({name: 0 * w for name, w in drawn.items()} | self.weights[-1])
            callee.assign(setup, self._assigned[-1])
        self.expected = Model(callee, cases, None)
        self._totals: dict[Case, Array] = {}

    @property
    def has_biases(self) -> bool:
        return any(is_bias(name) for weights in self.weights for name in weights)

    @cached_property
    def mistakes(self) -> list[tuple[str, Model]]:
        weights = self._assigned.__getitem__ if self.is_layer else None
        return [(why, Model(callee, self.cases, weights)) for why, callee in self._mistakes()]

    def is_mistake(self, case: Case, actual: Answer) -> bool:
        """Whether an answer is that of a known mistake. A search asks this very often."""
        if case not in self._totals:
            self._totals[case] = np.array([_totals(m(case)) for _, m in self.mistakes]).reshape(
                -1, 2
            )
        totals, slacks = self._totals[case].T
        near = np.flatnonzero(abs(totals - _totals(actual)[0]) <= slacks)
        return any(agree(self.mistakes[place][1](case), actual) for place in near)

    def accepts(self, case: Case, actual: Answer) -> bool:
        """Whether an answer is the solution's, up to rounding."""
        expected = self.expected(case)
        gap = distance(expected, actual)
        if gap <= 1 or not np.isfinite(gap) or not self.signature.takes("x"):
            return gap <= 1
        # Where the solution itself amplifies rounding, right code may differ by as much.
        wobble = distance(expected, self.expected(nudged(case)))
        return bool(np.isfinite(wobble)) and gap <= 1 + 10 * wobble


def nudged(case: Case) -> Case:
    """The case with each feature column changed in its last digits."""
    width = case.graphs[0].node["x"].shape[1]
    factors = (1 + _NUDGE * np.cos(np.arange(width) * 2.0)).astype(np.float32)
    return replace(case, graphs=tuple(g.with_node(x=g.node["x"] * factors) for g in case.graphs))
