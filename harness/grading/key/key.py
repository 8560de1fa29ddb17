"""The answer key of a task: its cases, what the solution gives, and what known mistakes give.

A *case* is one call of the task's function or layer. A layer is built with several sets of
constructor arguments, called *variants*, and each case uses one of them. An ``Executor`` builds and
calls one function or class, such as the solution.

Students check their work with a *practice file*. A key that is read from such a file replays
recorded answers, and has none of the solution's code.
"""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gnncheck.generators.spec.spec import Spec
from gnncheck.grading.assignment.tasks import Task
from gnncheck.grading.key.cases import Cases, TaskCase, draw_weight
from gnncheck.grading.key.comparing import Compare, is_right
from gnncheck.grading.key.generated_cases import GeneratedCases
from gnncheck.grading.key.outputs import WHOLE, OutputName, largest_distance, output_names
from gnncheck.grading.key.signature import Signature
from gnncheck.grading.key.specs import with_outputs
from gnncheck.grading.key.written_cases import WrittenCall, WrittenCases
from gnncheck.grading.running.answers import Answer, arrays_by_path
from gnncheck.grading.running.arguments import unpack_all
from gnncheck.grading.running.executor import CallRequest, Examination, Executor, Mode, Rules
from gnncheck.reference.graphs.graph import Array
from gnncheck.sandbox.channel import message_text

Fact = TypeVar("Fact")

#: The fact that lists, for each variant, the names of the solution's biases.
BIASES = "biases"
#: A solution that gives one answer on this share of the cases counts as nearly constant.
_NEARLY_ALL = 0.9
#: Right code may differ from the solution by this many times the change in the solution's own
#: answer when the features are changed in their last digits.
_SENSITIVITY_MARGIN = 10


class Mistake(NamedTuple):
    """A known wrong definition.

    Attributes:
        why: its message for the student, with a line for each error if it makes several at once.
        points: the mark that it gets, if the teacher set one.
    """

    why: str
    executor: Executor
    points: float | None = None


def _no_mistakes() -> Sequence[Mistake]:
    return ()


@dataclass(frozen=True)
class Solution:
    """The teacher's solution to a task, as code or as recorded answers.

    Attributes:
        signature: which arguments the solution gets.
        executor: makes a fresh executor of the solution.
        mistakes: gives the known mistakes.
        definition: the solution's function or class. None if only its answers are recorded.
        calls: the cases that the teacher wrote, or None if gnncheck generates the cases.
        infer: infers the spec of a case that the teacher wrote, given the arguments of the
            constructor and those of the call.
        compare: the teacher's own test of whether an answer is right, if there is one.
        facts: the results of ``Key.cached_fact`` that a practice file has stored.
        others: further solutions that earn full marks.
    """

    signature: Signature
    executor: Callable[[], Executor]
    mistakes: Callable[[], Sequence[Mistake]] = _no_mistakes
    definition: Any = None
    calls: list[WrittenCall] | None = None
    infer: Callable[[dict[str, Any], dict[str, Any]], Spec] | None = None
    compare: Compare | None = None
    facts: dict[str, Any] | None = None
    others: Sequence["Solution"] = ()

    @property
    def is_recorded(self) -> bool:
        return self.definition is None


class AnswerSheet:
    """An executor's answers. Call the sheet with a case: each answer is computed once, and cached.

    Args:
        weights: for each variant, the weights that its layer gets when it is first needed.
        is_built: whether the executor's layers are already built, and have those weights.
    """

    def __init__(
        self,
        executor: Executor,
        cases: Cases,
        weights: Sequence[dict[str, Array]],
        is_built: bool = False,
    ) -> None:
        self._executor = executor
        self._cases = cases
        self._weights = weights
        self._unbuilt = set() if is_built else set(range(len(weights)))
        self._answers: dict[tuple[TaskCase, Mode], Answer] = {}

    def __call__(self, case: TaskCase, mode: Mode = Mode.EVAL) -> Answer:
        if (case, mode) not in self._answers:
            self._build(case.variant)
            arguments = self._cases.arguments(case)
            self._answers[case, mode] = self._executor.call(case.variant, arguments, mode)
        return self._answers[case, mode]

    def under(self, weights: dict[str, Array], case: TaskCase) -> Answer:
        """The answer with other weights. The sheet's usual weights are then put back."""
        self._build(case.variant)
        self._executor.assign(case.variant, weights)
        answer = self._executor.call(case.variant, self._cases.arguments(case))
        self._executor.assign(case.variant, self._weights[case.variant])
        return answer

    def examine(self, case: TaskCase, examination: Examination) -> Answer:
        self._build(case.variant)
        request = CallRequest(case.variant, self._cases.arguments(case), Mode.EVAL)
        return self._executor.examine(request, examination)

    def _build(self, variant: int) -> None:
        if variant in self._unbuilt:
            self._unbuilt.remove(variant)
            self._executor.build(variant, *self._cases.construction(variant))
            self._executor.assign(variant, self._weights[variant])


class Key:
    """What marking needs to know about a task.

    Args:
        zeroed_biases: for each variant, the names of the solution's biases to set to zero. This is
            for marking a student's layer that has no biases.

    Attributes:
        weights: for each variant, the values of the solution's parameters.
        expected: the solution's answer to a case.
        facts: see :meth:`cached_fact`.
        compare_errors: what the teacher's own `compare` function has raised.
    """

    def __init__(
        self,
        task: Task,
        seed: int,
        solution: Solution,
        zeroed_biases: Sequence[Collection[str]] = (),
    ) -> None:
        self.task = task
        self.seed = seed
        self.solution = solution
        self.zeroed_biases = zeroed_biases
        self.signature = signature = solution.signature
        self.is_layer = signature.constructor is not None
        self.rules = Rules(signature.constructor_parameters, signature.call_parameters)
        self.compare_errors: list[str] = []
        self.facts: dict[str, Any] = dict(solution.facts or {})
        self._specs: dict[tuple[int, str], Spec] = {}

        self.cases: Cases
        if solution.calls is None:
            self.cases = GeneratedCases(task, signature, seed)
        else:
            self.cases = WrittenCases(task, signature, seed, solution.calls)

        executor = self.new_executor()
        self.weights: list[dict[str, Array]] = []
        if self.is_layer:
            for variant in range(len(self.cases.variants)):
                self.weights.append(self._build_with_new_weights(executor, variant))
        self.expected = AnswerSheet(executor, self.cases, self.weights, is_built=True)

    def new_executor(self) -> Executor:
        """The solution, with no layer built yet."""
        executor = self.solution.executor()
        executor.set_rules(self.rules)
        return executor

    def _build_with_new_weights(self, executor: Executor, variant: int) -> dict[str, Array]:
        executor.build(variant, *self.cases.construction(variant))
        weights = {}
        for name, shape in executor.parameters(variant).items():
            weights[name] = draw_weight(self.cases.rng, shape)
            if self.zeroed_biases and name in self.zeroed_biases[variant]:
                weights[name] = np.zeros(shape, np.float32)
        executor.assign(variant, weights)
        return weights

    def cached_fact(self, name: str, find: Callable[[], Fact]) -> Fact:
        """A fact about the solution, such as which parameters are biases. ``find`` runs only once.

        A fact is plain data, so that a practice file can hold it where the solution cannot be run.
        """
        if name not in self.facts:
            self.facts[name] = find()
        found: Fact = self.facts[name]
        return found

    def cached_examination(self, name: str, case: TaskCase, examination: Examination) -> Answer:
        """What an examination finds in the solution, kept as a fact.

        An *examination* is a function that looks into the solution's code, or watches it run. If a
        practice file lacks the fact, the answer holds an error.
        """
        # This key may be the copy that `without_biases` makes. A practice file stores the facts of
        # the copy and of the original in one table, so their names must differ.
        if self.zeroed_biases:
            name += " without biases"
        found = self.cached_fact(name, lambda: self.expected.examine(case, examination).to_json())
        return Answer.from_json(found)

    @property
    def has_one_right_answer(self) -> bool:
        """Whether an answer must equal the solution's.

        It need not if the result is random, or if the teacher's own function judges the answers.
        """
        return self.solution.compare is None and not self.task.random

    @cached_property
    def outputs(self) -> list[OutputName]:
        """The outputs that each earn a share of the marks.

        They are the indices of a tuple or the keys of a dict. ``[WHOLE]`` means a single output.
        """
        # A colouring is a dict from node to colour, and its entries are not separate outputs.
        if not self.has_one_right_answer or self.task.returns_colouring:
            return [WHOLE]
        # `cases.cheap` leaves out the few cases on which even right code may run out of time.
        return output_names([self.expected(case) for case in self.cases.cheap])

    def biases(self) -> list[list[str]]:
        """For each variant, the names of the solution's parameters that are only added."""

        def of_variant(variant: int) -> list[str]:
            if not self.weights[variant]:
                return []

            ordinary_case = self.cases.probes[variant]
            answer = self.expected(ordinary_case, Mode.LIST_BIASES)
            return [] if answer.error else list(answer.value)

        return self.cached_fact(BIASES, lambda: list(map(of_variant, range(len(self.weights)))))

    @property
    def has_biases(self) -> bool:
        return any(self.biases())

    def without_biases(self) -> "Key":
        """The same key with the solution's biases at zero."""
        return self._without_biases

    @cached_property
    def _without_biases(self) -> "Key":
        key = Key(self.task, self.seed, self.solution, zeroed_biases=self.biases())
        key.facts[BIASES] = self.biases()
        return key

    def keys_of_other_solutions(self) -> list["Key"]:
        """A key for each further solution that the task accepts. All have the same cases."""
        return [Key(self.task, self.seed, other) for other in self.solution.others]

    @cached_property
    def mistakes(self) -> list[tuple[Mistake, AnswerSheet]]:
        """Each known mistake, with its answers under the solution's weights."""
        sheets = []
        for mistake in self.solution.mistakes():
            mistake.executor.set_rules(self.rules)
            sheets.append((mistake, AnswerSheet(mistake.executor, self.cases, self.weights)))
        return sheets

    def spec_for(self, like: TaskCase) -> Spec:
        """The solution's inputs and outputs, for all cases with the same settings as this one.

        A case's settings are its variant and its ``choice_values``, such as {"aggr": "sum"}.
        """
        settings = like.variant, like.choices_text  # The text of `choice_values` can be hashed.
        if settings not in self._specs:
            find = self._inferred_spec if self.task.has_written_cases else self._generated_spec
            self._specs[settings] = find(like)
        return self._specs[settings]

    def _inferred_spec(self, like: TaskCase) -> Spec:
        """The spec of a case that the teacher wrote, inferred from its arguments."""

        def infer() -> dict[str, Any]:
            assert self.solution.infer is not None
            constructor = unpack_all(self.cases.variants[like.variant])
            call = unpack_all(self.cases.arguments(like))
            return self.solution.infer(constructor, call).to_dict()

        # Practice files hold the spec under this name, so the name must not change.
        return Spec.from_dict(self.cached_fact(f"spec of {like.group} {like.choices_text}", infer))

    def _generated_spec(self, like: TaskCase) -> Spec:
        """The spec of the generated inputs, with the outputs that the solution is seen to give."""
        seen = []
        for case in self.cases.cheap:
            if case.choice_values == like.choice_values:
                arrays = arrays_by_path(self.expected(case), self.task.returns_colouring)
                seen.append((case.graphs, arrays))
        return with_outputs(self.cases.specs[like.variant], seen)

    @cached_property
    def is_nearly_constant(self) -> bool:
        """Whether the solution gives one answer on nearly all cases, which then test little."""
        cases = self.cases.cheap
        counts = Counter(self.expected(case).fingerprint for case in cases)
        return len(cases) > 1 and max(counts.values()) >= _NEARLY_ALL * len(cases)

    def accepts(self, case: TaskCase, actual: Answer) -> bool:
        """Whether an answer is right: up to rounding, unless the task says otherwise."""
        if actual.error:
            return False
        if not self.task.agreement:  # The task does not ask for the solution's answers.
            return True
        if self.solution.compare is not None:
            return self.objection(case, actual) is None
        if self.task.random:  # One draw shows nothing. The distribution of many is compared.
            return actual.finite

        expected = self.expected(case)
        distance = largest_distance(expected, actual, self.outputs)  # In units of the tolerance.
        if distance <= 1:
            return True
        has_node_features = self.signature.takes("x")
        if not np.isfinite(distance) or not has_node_features:
            return False

        # Where the solution itself amplifies rounding, right code may differ by as much.
        nudged = self.expected(with_nudged_features(case))
        sensitivity = largest_distance(expected, nudged, self.outputs)
        return bool(np.isfinite(sensitivity)) and distance <= 1 + _SENSITIVITY_MARGIN * sensitivity

    def objection(self, case: TaskCase, actual: Answer) -> str | None:
        """Why the teacher's `compare` function rejects an answer, or None if it accepts it.

        The reason is the message of the assertion that failed, or "" if there was none.
        """
        compare = self.solution.compare
        assert compare is not None
        given = unpack_all(self.cases.variants[case.variant] | self.cases.arguments(case))
        try:
            return None if is_right(compare, self.expected(case), actual, given) else ""
        except AssertionError as error:
            return message_text(" ".join(str(error).split())).removesuffix(".")
        except Exception as error:
            self.compare_errors.append(f"{type(error).__name__}: {error}")
            return ""


@lru_cache(maxsize=64)  # A search for weights asks about one case many times.
def with_nudged_features(case: TaskCase) -> TaskCase:
    """The case with each feature column scaled by a different factor within 1e-6 of 1."""
    width = case.graphs[0].node["x"].shape[1]
    factors = (1 + 1e-6 * np.cos(np.arange(width) * 2.0)).astype(np.float32)
    graphs = tuple(graph.with_node(x=graph.node["x"] * factors) for graph in case.graphs)
    return replace(case, graphs=graphs)
