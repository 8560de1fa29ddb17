"""Wraps a task's function or layer as the engine's ``Model``, so that laws can judge it.

That function or layer is the *definition*: a student's *work*, or the teacher's *solution*. It is
called through an ``Ask``, a function from a ``TaskCase`` (one call's arguments) and a ``Mode`` (how
to run it, such as in training mode) to an ``Answer`` (the result, or the error).
"""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Self

import numpy as np

from gnncheck.encode.results import split
from gnncheck.generators.choices import SEED
from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.spec import Spec
from gnncheck.generators.spec.value_kinds import Scalar
from gnncheck.grading.key.cases import TaskCase
from gnncheck.grading.key.work import Ask
from gnncheck.grading.running.answers import Answer, arrays_by_path
from gnncheck.grading.running.executor import Mode
from gnncheck.properties.engine.findings import Comparison, is_sound
from gnncheck.properties.engine.judge import Case, Judge, JudgedFinding
from gnncheck.properties.engine.law import Law
from gnncheck.properties.engine.model import Call, Model, ModelError, Setup, ShapeError, Traits
from gnncheck.properties.engine.outputs import Output, Part
from gnncheck.properties.engine.tolerance import FLOAT32_EPSILON, ROUGHLY
from gnncheck.reference.graphs.graph import Array, Graph

#: The definition as it is: in its own dtype, and with no noise on its weights.
_AS_GIVEN = Setup(precise=False)
#: The name of the array in which a placeholder graph holds the number of its case.
_CASE_NUMBER = "case"
#: An output with one row for the whole call.
_WHOLE_CALL = Field(Level.BATCH, Scalar())
#: The spec of a call about which nothing is assumed.
_ANY_RESULT = Spec(inputs={}, outputs={"output": _WHOLE_CALL})


@dataclass(eq=False, kw_only=True)
class _TaskModel(Model):
    """What both wrappers share. Unlike in a check, precision and seeds are left as they are.

    Attributes:
        layer: given a setup, returns the ``Ask`` for a copy of the definition with that setup.
        eval_mode: the mode of calls, unless the setup switches dropout off.
    """

    spec: Spec
    traits: Traits
    layer: Callable[[Setup], Ask]
    eval_mode: Mode = Mode.EVAL
    setup: Setup = _AS_GIVEN
    epsilon: float = FLOAT32_EPSILON

    def copy(self, setup: Setup | None = None) -> Self:
        return replace(self, setup=setup or self.setup)

    @cached_property
    def _ask(self) -> Ask:
        return self.layer(self.setup)

    def _answer(self, case: TaskCase, mode: Mode | None = None) -> Answer:
        if mode is None:
            mode = self.eval_mode if self.setup.dropout else Mode.EVAL_WITHOUT_DROPOUT
        answer = self._ask(case, mode)
        if answer.error:
            raise ModelError(answer.error)
        return answer


@dataclass(eq=False, kw_only=True)
class GraphModel(_TaskModel):
    """For laws that make or change graphs. These reach the definition as its spec says.

    Attributes:
        base_case: a case whose graphs are replaced in each call. It gives the other arguments, and
            says which constructor call made the layer.
        returns_colouring: whether the result colours the nodes, so that the colours' names are
            free.
        solution: shows on which graphs the task is meant to run.
    """

    base_case: TaskCase
    returns_colouring: bool
    solution: Ask

    def case(self, graphs: Sequence[Graph], spec: Spec | None = None) -> TaskCase:
        """The call on these graphs."""
        return replace(self.base_case, graphs=tuple(graphs), spec=spec or self.spec)

    def call(self, graphs: Sequence[Graph], *, seed: int = 0, spec: Spec | None = None) -> Call:
        spec = spec or self.spec
        answer = self._answer(self.case(graphs, spec))
        arrays = arrays_by_path(answer, self.returns_colouring)
        call = split(spec.outputs, arrays, spec.batch(graphs))
        return call._replace(changed=_changed_arguments(answer))

    def crash_on(self, graph: Graph) -> str | None:
        """The work's error on a graph. None if it has none, or if the solution fails there too."""
        case = self.case([graph])
        if self.solution(case, Mode.EVAL).error:
            return None
        return self._ask(case, self.eval_mode).error


@dataclass(eq=False, kw_only=True)
class _CaseModel(_TaskModel):
    """For laws that only repeat or observe a call, which a teacher's case allows too.

    Such a case need have no graph. So the engine gets a placeholder that holds the case's number.

    Attributes:
        solution: gives the shapes that the answers must have. If None, any shape will do.
    """

    cases: Sequence[TaskCase]
    solution: Ask | None

    def _case(self, graphs: Sequence[Graph]) -> TaskCase:
        [placeholder] = graphs
        return self.cases[int(placeholder.whole[_CASE_NUMBER])]

    def call(self, graphs: Sequence[Graph], *, seed: int = 0, spec: Spec | None = None) -> Call:
        case = self._case(graphs)
        answer = self._answer(case)
        shape_error = None
        if self.solution is not None:
            expected = self.solution(case, Mode.EVAL)
            if answer.shapes != expected.shapes:
                shape_error = ShapeError("output", _joined_shapes(answer), _joined_shapes(expected))
        return Call([_as_output(answer)], shape_error, _changed_arguments(answer))

    def training_step(self, graphs: Sequence[Graph]) -> Mapping[str, Array]:
        mode = Mode.TRAINING if self.setup.training else None
        return {"output": self._answer(self._case(graphs), mode).numbers}

    def gradients(self, graphs: Sequence[Graph]) -> Mapping[str, Array]:
        backward = self._answer(self._case(graphs), Mode.GRADIENTS).value
        return {"inputs": Answer.of(backward["inputs"]).numbers}

    def unregistered_weights(self, graphs: Sequence[Graph]) -> Mapping[str, bool]:
        backward = self._answer(self._case(graphs), Mode.GRADIENTS).value
        # The weight's name is unknown here. False says that the key is no code that reaches it.
        return {"a weight": False} if backward["unregistered"] else {}


def judge_cases(
    law: Law,
    cases: Sequence[TaskCase],
    layer: Callable[[Setup], Ask],
    *,
    eval_mode: Mode = Mode.EVAL,
    setup: Setup = _AS_GIVEN,
    shaped_like: Ask | None = None,
) -> JudgedFinding | None:
    """The engine's finding against a definition, or None if it keeps the law on these cases.

    Args:
        cases: what the law's check gets at once. That is one case, unless the law is about a
            sequence of calls.
        shaped_like: gives answers of the right shapes, if those are fixed.
    """
    graphs = tuple(_placeholder(number) for number in range(len(cases)))
    model = _CaseModel(
        spec=_ANY_RESULT,
        traits=Traits(probe=graphs[0]),
        layer=layer,
        eval_mode=eval_mode,
        cases=cases,
        solution=shaped_like,
    )
    # The engine rules out rounding by rerunning with slightly changed features. A placeholder has
    # none, so differences within the tolerance of marking are excused instead.
    setup_for_law = law.mode(setup)  # A law may adjust the setup, as by asking for training mode.
    judged = Judge(model).failure(law, Case(graphs, setup_for_law), reruns=0)
    if judged is None or _is_within_tolerance(judged):
        return None
    return judged


def same_layer(ask: Ask) -> Callable[[Setup], Ask]:
    """A ``layer`` argument that ignores the setup, for a law that needs no fresh copy."""
    return lambda setup: ask


@cache
def _placeholder(number: int) -> Graph:
    # It has two nodes, since laws excuse some failures on a single one. Laws expect every graph to
    # carry a SEED for their random choices.
    return Graph(2).with_whole(**{_CASE_NUMBER: number, SEED: 0})


def _as_output(answer: Answer) -> Output:
    """An answer as an output of one row. Its strings are hashed to numbers, to be compared too."""
    words = np.array([zlib.crc32(ascii(word).encode()) for word in answer.words], float)
    return {
        "output": Part(Level.BATCH, answer.numbers[None]),
        "words": Part(Level.BATCH, words[None]),
    }


def _joined_shapes(answer: Answer) -> tuple[int, ...]:
    """The sizes of all the answer's arrays, one after the other."""
    return tuple(size for shape in answer.shapes for size in shape)


def _changed_arguments(answer: Answer) -> list[str]:
    return ["an argument"] if answer.changed_inputs else []


def _is_within_tolerance(judged: JudgedFinding) -> bool:
    """Whether two outputs differ by no more than right work may differ from the solution."""
    if not isinstance(judged.finding, Comparison):
        return False
    expected, actual = judged.finding.expected, judged.finding.actual
    if not is_sound(expected) or not is_sound(actual):
        return False
    return all(ROUGHLY.agree(expected[path].values, actual[path].values) for path in expected)
