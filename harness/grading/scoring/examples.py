"""Finds a small input on which a student's code, the *work*, is wrong, and writes it as Python.

The feedback shows that Python with the expected and the actual result. Before it is shown, it is
run on the solution, to confirm the expected result.

An ``Attempt`` holds the work's answers, and its *key* holds the task's cases and the solution. A
case is one call, and its ``variant`` says which constructor arguments made the layer. A student's
layer runs under weights that gnncheck chose to stand for the solution's. These weights are
*matched* if that choice is certain, and are otherwise a guess.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from gnncheck.grading.key.cases import TaskCase
from gnncheck.grading.key.key import Key
from gnncheck.grading.key.structures import LARGE_FEATURES
from gnncheck.grading.records.marks import FailingInput
from gnncheck.grading.running.answers import Answer
from gnncheck.grading.running.local_executor import LocalExecutor
from gnncheck.grading.scoring import printing
from gnncheck.grading.scoring.attempt import Attempt
from gnncheck.properties.engine.shrinking import graph_steps, shrink
from gnncheck.reference.graphs.graph import Array, Graph
from gnncheck.sandbox.errors import Stopped

#: How many smaller inputs are tried.
_SHRINK_ATTEMPTS = 120


def failing_example(attempt: Attempt, wrong: list[TaskCase]) -> FailingInput | None:
    """An input that shows the work to be wrong, or None if none could be confirmed."""
    # Large features come last, since their numbers are the hardest to read.
    wrong = sorted(wrong, key=lambda case: (case.group == LARGE_FEATURES, case.size))
    key, weights = attempt.key, attempt.work.weights
    # Wrong values under guessed weights prove nothing, but a wrong shape or an error does.
    under_right_weights = [
        case for case in wrong if attempt.weights_are_matched or _has_same_weights(attempt, case)
    ]
    if under_right_weights:
        case = under_right_weights[0]
        answer = attempt.answers[case]
        # The mark is already decided, so it does no harm if the work now crashes or times out.
        with suppress(Stopped):
            case, answer = _reduced(attempt, case, answer)
        return _confirmed(key, case, answer, weights.get(case.variant, {}))

    for case in wrong:
        expected, answer = key.expected(case), attempt.answers[case]
        if answer.shapes != expected.shapes:
            example = printing.shown_input(key, case, weights={})
            example.expected = printing.structure_in_words(expected)
            example.actual = printing.structure_in_words(answer)
            return example
    return None


def _has_same_weights(attempt: Attempt, case: TaskCase) -> bool:
    """Whether the work's parameters have the very names and values of the solution's."""
    own, wanted = attempt.work.weights[case.variant], attempt.key.weights[case.variant]
    if own.keys() != wanted.keys():
        return False
    return all(np.array_equal(own[name], wanted[name]) for name in own)


def _can_be_loaded_into_solution(
    weights: Mapping[str, Array], solution_weights: Mapping[str, Array]
) -> bool:
    """Whether ``weights`` has each of the solution's parameters, by name and shape."""
    return all(
        name in weights and weights[name].shape == weight.shape
        for name, weight in solution_weights.items()
    )


def _reduced(attempt: Attempt, case: TaskCase, answer: Answer) -> tuple[TaskCase, Answer]:
    """A smaller case that goes wrong in the same way: by an error, or by its values."""
    key = attempt.key
    smallest = case, answer

    def still_fails(graphs: tuple[Graph, ...]) -> bool:
        nonlocal smallest
        if not key.cases.allows(graphs):
            return False
        smaller = replace(case, graphs=graphs)
        if not key.expected(smaller).is_finite_result:
            return False
        new_answer = attempt.work.ask(smaller)
        fails_in_another_way = bool(new_answer.error) != bool(answer.error)
        if fails_in_another_way or key.accepts(smaller, new_answer):
            return False
        smallest = smaller, new_answer
        return True

    if case.graphs:  # A case that the teacher wrote has no graphs that could be shrunk.
        shrink(case.graphs, still_fails, graph_steps(_rounded), attempts=_SHRINK_ATTEMPTS)
    return smallest


def _rounded(graph: Graph) -> Iterator[Graph]:
    if graph.x is not None:
        yield graph.with_node(x=graph.x.round() + 0)  # Adding 0 turns -0.0 into 0.0.


def _confirmed(
    key: Key, case: TaskCase, answer: Answer, weights: Mapping[str, Array]
) -> FailingInput | None:
    """The example for a case, or None if running its code on the solution gives a wrong result."""
    example = printing.shown_input(key, case, weights)
    example.expected = printing.as_text(key, case, key.expected(case))
    example.actual = printing.as_text(key, case, answer)
    if key.has_one_right_answer:
        example.actual += printing.largest_difference(key.expected(case), answer)
    else:
        example.expected = f"any right answer, such as {example.expected}"
    if key.solution.is_recorded:  # A student's copy of the key has answers, and no code to run.
        return example

    code = example.code
    if key.is_layer:
        solution_weights = key.weights[case.variant]
        if not _can_be_loaded_into_solution(weights, solution_weights):
            # The shown code sets the student's parameters by name, and the solution has other
            # names. So run the same input, with only the weights replaced by the solution's own.
            code = printing.shown_input(key, case, solution_weights).code
    return example if key.accepts(case, _answer_of_solution(key, case, code)) else None


def _answer_of_solution(key: Key, case: TaskCase, code: str) -> Answer:
    """What the code of an example gives, with the solution in place of the student's definition."""

    def run_code(*ignored_arguments: object) -> object:
        return printing.run(code, {key.task.defines: key.solution.definition})

    # An executor turns the result of `run_code`, or its exception, into an `Answer`.
    executor = LocalExecutor(run_code, key.task.compare)
    # `run_code` builds its own arguments. But some tasks return a dict with a colour for each node,
    # and the executor needs the case's graph to put those colours in order.
    arguments = key.cases.arguments(case)
    return executor.call(layer_id=0, arguments=arguments)  # A plain function ignores the id.
