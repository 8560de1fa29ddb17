"""The answer key of a task: its cases, what the solution gives, and what known mistakes give."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gnncheck.generators.spec.spec import Spec
from gnncheck.grading.assignment import Task
from gnncheck.grading.key.cases import Cases, TaskCase
from gnncheck.grading.key.generated_cases import GeneratedCases
from gnncheck.grading.key.signature import Signature
from gnncheck.grading.key.specs import arrays_by_path, with_outputs
from gnncheck.grading.key.written_cases import Calls, WrittenCases
from gnncheck.grading.matching.matching import is_bias
from gnncheck.grading.running.answers import FLOATS, Answer, agree, distance
from gnncheck.grading.running.arguments import live
from gnncheck.grading.running.host import Callee, Mode, Rules
from gnncheck.reference.graphs.graph import Array

Fact = TypeVar("Fact")

_NUDGE = 1e-6
_WEIGHT_SCALE = 0.6
_NEARLY_ALL = 0.9

#: Whether an answer is right, from the expected result, the actual one and the call's arguments.
Compare = Callable[[Any, Any, dict[str, Any]], bool]


class Mistake(NamedTuple):
    """A known wrong definition, its message, and the mark that it gets if that is set."""

    why: str
    callee: Callee
    points: float | None = None


@dataclass(frozen=True)
class Solution:
    """The teacher's side of a task, as code or as recorded answers.

    Attributes:
        callee: makes a fresh one.
        definition: the function or class, as printed examples call it. None if it is recorded.
        calls: the teacher's own cases.
        infer: gives the spec of one of those calls, with its outputs.
        facts: what was found by running the solution, in a practice file.
        others: further solutions that earn full marks.
    """

    signature: Signature
    callee: Callable[[], Callee]
    mistakes: Callable[[], Sequence[Mistake]] = tuple
    definition: Any = None
    calls: Calls | None = None
    infer: Callable[[dict[str, Any], dict[str, Any]], Spec] | None = None
    compare: Compare | None = None
    facts: dict[str, Any] | None = None
    others: Sequence["Solution"] = field(default_factory=tuple)


class AnswerSheet:
    """A callee that is asked about cases, each at most once. It is built when first asked."""

    def __init__(self, callee: Callee, cases: Cases, weights: Sequence[dict[str, Array]]) -> None:
        self._callee, self._cases = callee, cases
        self._unbuilt = dict(enumerate(weights))
        self._answers: dict[tuple[TaskCase, Mode], Answer] = {}

    def __call__(self, case: TaskCase, mode: Mode = Mode.EVAL) -> Answer:
        if (case, mode) not in self._answers:
            if case.setup in self._unbuilt:
                self._cases.build(self._callee, case.setup)
                self._callee.assign(case.setup, self._unbuilt.pop(case.setup))
            arguments = self._cases.arguments(case)
            self._answers[case, mode] = self._callee.call(case.setup, arguments, mode)
        return self._answers[case, mode]


class Key:
    """What marking needs to know about a task.

    Attributes:
        weights: for each setup, the random values of the solution's parameters.
        assigned: the same, with zeros for the biases if this key is without them.
        expected: the solution's answer to a case.
        facts: see :meth:`fact`.
        unjudged: the errors that the teacher's `compare` has raised.
    """

    def __init__(self, task: Task, seed: int, solution: Solution, biases: bool = True) -> None:
        self.task, self.seed, self.solution = task, seed, solution
        self.signature = signature = solution.signature
        self.cases: Cases
        if solution.calls is None:
            self.cases = GeneratedCases(task, signature, seed)
        else:
            self.cases = WrittenCases(task, signature, seed, solution.calls)
        self.is_layer = signature.constructor is not None
        self.rules = Rules(signature.constructor_parameters, signature.call_parameters)
        self.weights: list[dict[str, Array]] = []
        self.assigned: list[dict[str, Array]] = []
        callee = self.new_callee()
        if self.is_layer:
            for setup in range(len(self.cases.setups)):
                self._draw_weights(callee, setup, biases)
        self.expected = AnswerSheet(callee, self.cases, [])
        self.unjudged: list[str] = []
        self.facts: dict[str, Any] = dict(solution.facts or {})
        self._specs: dict[tuple[int, str], Spec] = {}
        self._totals: dict[TaskCase, Array] = {}

    def new_callee(self) -> Callee:
        """The solution, with no layer built yet."""
        callee = self.solution.callee()
        callee.follow(self.rules)
        return callee

    def _draw_weights(self, callee: Callee, setup: int, biases: bool) -> None:
        self.cases.build(callee, setup)
        shapes = callee.parameters(setup).items()
        drawn = {name: self.cases.normal(*shape, scale=_WEIGHT_SCALE) for name, shape in shapes}
        self.weights.append({name: w for name, w in drawn.items() if biases or not is_bias(name)})
        self.assigned.append({name: 0 * w for name, w in drawn.items()} | self.weights[-1])
        callee.assign(setup, self.assigned[-1])

    def without_biases(self) -> "Key":
        """The same key with the solution's biases at zero."""
        return Key(self.task, self.seed, self.solution, biases=False)

    def others(self) -> list["Key"]:
        """The keys of the further solutions. They have the same cases."""
        return [Key(self.task, self.seed, other) for other in self.solution.others]

    def fact(self, name: str, find: Callable[[], Fact]) -> Fact:
        """Something plain about the solution that is found once, and that a practice file holds."""
        if name not in self.facts:
            self.facts[name] = find()
        return self.facts[name]  # type: ignore[no-any-return]

    def spec(self, like: TaskCase) -> Spec:
        """The inputs and outputs of the calls with this case's constructor call and choices."""
        kind = like.setup, like.share[0]
        if kind not in self._specs:
            self._specs[kind] = (
                self._written_spec(like) if self.task.cases else self._seen_spec(like)
            )
        return self._specs[kind]

    def _written_spec(self, like: TaskCase) -> Spec:
        def infer() -> dict[str, Any]:
            assert self.solution.infer is not None
            parts = self.cases.setups[like.setup], self.cases.arguments(like)
            constructor, call = ({n: live(value) for n, value in each.items()} for each in parts)
            return self.solution.infer(constructor, call).to_dict()

        return Spec.from_dict(self.fact(f"spec of {like.group} {like.share[0]}", infer))

    def _seen_spec(self, like: TaskCase) -> Spec:
        is_partition = self.task.compare == "partition"
        cases = [c for c in self.cases.all if c.chosen == like.chosen and not c.strenuous]
        seen = [(c.graphs, arrays_by_path(self.expected(c), is_partition)) for c in cases]
        return with_outputs(self.cases.specs[like.setup], seen)

    @property
    def has_biases(self) -> bool:
        return any(is_bias(name) for weights in self.weights for name in weights)

    @property
    def is_nearly_constant(self) -> bool:
        """Whether the solution gives one answer on nearly all cases, which then test little."""
        cases = [case for case in self.cases.all if not case.strenuous]
        counts = Counter(self.expected(case).fingerprint for case in cases)
        return len(cases) > 1 and max(counts.values()) >= _NEARLY_ALL * len(cases)

    @cached_property
    def mistakes(self) -> list[tuple[Mistake, AnswerSheet]]:
        mistakes = self.solution.mistakes()
        for mistake in mistakes:
            mistake.callee.follow(self.rules)
        return [(each, AnswerSheet(each.callee, self.cases, self.assigned)) for each in mistakes]

    def is_mistake(self, case: TaskCase, actual: Answer) -> bool:
        """Whether an answer is that of a known mistake. A search asks this very often."""
        if case not in self._totals:
            totals = [_totals(sheet(case)) for _, sheet in self.mistakes]
            self._totals[case] = np.array(totals).reshape(-1, 2)
        sums, slacks = self._totals[case].T
        near = np.flatnonzero(abs(sums - _totals(actual)[0]) <= slacks)
        return any(agree(self.mistakes[place][1](case), actual) for place in near)

    def accepts(self, case: TaskCase, actual: Answer) -> bool:
        """Whether an answer is right: up to rounding, unless the task says otherwise."""
        if not self.task.agreement:
            return not actual.error
        expected = self.expected(case)
        if self.solution.compare is not None:
            return not actual.error and self._compared(self.solution.compare, case, actual)
        gap = distance(expected, actual)
        if gap <= 1 or not np.isfinite(gap) or not self.signature.takes("x"):
            return gap <= 1
        # Where the solution itself amplifies rounding, right code may differ by as much.
        wobble = distance(expected, self.expected(nudged(case)))
        return bool(np.isfinite(wobble)) and gap <= 1 + 10 * wobble

    def _compared(self, compare: Compare, case: TaskCase, actual: Answer) -> bool:
        arguments = {**self.cases.setups[case.setup], **self.cases.arguments(case)}
        given = {name: live(value) for name, value in arguments.items()}
        try:
            return bool(compare(self.expected(case).value, actual.value, given))
        except AssertionError:
            return False
        except Exception as error:
            self.unjudged.append(f"{type(error).__name__}: {error}")
            return False


def _totals(answer: Answer) -> tuple[float, float]:
    """The sum of its numbers, and how far from it the sum of an answer that agrees can be."""
    arrays = [np.nan_to_num(array.astype(float), posinf=0, neginf=0) for array in answer.arrays]
    scales = (array.size * abs(array).max(initial=FLOATS.least_scale) for array in arrays)
    return sum(array.sum() for array in arrays), FLOATS.rounding * sum(scales)


def nudged(case: TaskCase) -> TaskCase:
    """The case with each feature column changed in its last digits."""
    width = case.graphs[0].node["x"].shape[1]
    factors = (1 + _NUDGE * np.cos(np.arange(width) * 2.0)).astype(np.float32)
    return replace(case, graphs=tuple(g.with_node(x=g.node["x"] * factors) for g in case.graphs))
