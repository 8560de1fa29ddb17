"""The engine's laws, judged on cases that have no graph."""

from itertools import count

import numpy as np
import pytest

from gnncheck import Graph, Spec
from gnncheck.grading.key.cases import TaskCase
from gnncheck.grading.running.answers import Answer
from gnncheck.grading.running.executor import Mode
from gnncheck.grading.scoring.models import GraphModel, judge_cases, same_layer
from gnncheck.properties.engine.model import Traits
from gnncheck.properties.laws.purity import DETERMINISTIC, INPUTS_UNCHANGED, STATELESS
from gnncheck.properties.laws.robustness import ANY_GRAPH, FINITE, GRADIENTS, TRAINABLE
from gnncheck.properties.laws.training import TRAINING

CASES = [TaskCase(f"case {number}", (), values={"x": float(number)}) for number in range(3)]
GOOD = Answer.of([1.0, 2.0])


def backward(gradient=1.0, unregistered=0):
    return Answer.of({"inputs": [np.array([gradient])], "unregistered": unregistered})


def layer_with(answers):
    usual = {Mode.GRADIENTS: backward()}
    return same_layer(lambda case, mode: (usual | answers).get(mode, GOOD))


@pytest.mark.parametrize(
    ("law", "mode", "answer"),
    [
        (ANY_GRAPH, Mode.EVAL, Answer(error="IndexError")),
        (ANY_GRAPH, Mode.EVAL, Answer.of([[1.0, 2.0]])),
        (FINITE, Mode.EVAL, Answer.of([1.0, np.nan])),
        (INPUTS_UNCHANGED, Mode.EVAL, Answer(GOOD.plain, changed_inputs=True)),
        (TRAINING, Mode.TRAINING, Answer(error="AssertionError")),
        (TRAINING, Mode.TRAINING, Answer.of([np.inf])),
        (GRADIENTS, Mode.GRADIENTS, Answer(error="RuntimeError")),
        (GRADIENTS, Mode.GRADIENTS, backward(gradient=np.nan)),
        (TRAINABLE, Mode.GRADIENTS, backward(unregistered=1)),
    ],
)
def test_one_answer_breaks_its_law(law, mode, answer):
    def judged(answers):
        return judge_cases(law, CASES[:1], layer_with(answers), shaped_like=lambda *_: GOOD)

    assert judged({}) is None
    assert judged({mode: answer}) is not None


@pytest.mark.parametrize(
    ("result", "is_random"),
    [
        (lambda call: 1 + 1e-4 * call, False),  # As after an iteration from a random start.
        (lambda call: 1 + 1e-2 * call, True),
        (lambda call: ["tree", "other"][call % 2], True),
    ],
)
def test_calls_may_differ_by_as_much_as_right_work_may(result, is_random):
    calls = count()
    layer = same_layer(lambda case, mode: Answer.of(result(next(calls))))
    assert (judge_cases(DETERMINISTIC, CASES[:1], layer) is not None) == is_random


def test_fresh_layers_show_a_cache():
    def caching(setup):
        kept = {}
        return lambda case, mode: Answer.of(kept.setdefault("x", case.values["x"]))

    def plain(setup):
        return lambda case, mode: Answer.of(case.values["x"])

    assert judge_cases(STATELESS, CASES, caching) is not None
    assert judge_cases(STATELESS, CASES, plain) is None


@pytest.mark.parametrize(("solutions", "crash"), [(GOOD, "IndexError"), (Answer(error="no"), None)])
def test_an_error_on_a_large_graph_is_a_crash_unless_the_solution_has_one(solutions, crash):
    model = GraphModel(
        spec=Spec(inputs={}, outputs={}),
        traits=Traits(probe=Graph(2)),
        layer=same_layer(lambda case, mode: Answer(error="IndexError")),
        base_case=CASES[0],
        returns_colouring=False,
        solution=lambda case, mode: solutions,
    )
    assert model.crash_on(Graph(100)) == crash
