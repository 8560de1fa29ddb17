"""Finds a small input on which a student's work is wrong, as code to show in the feedback.

The code is first run on the solution, to confirm the result that it calls expected. Work is
*matched* if weights were found for it that stand for the solution's.

The *key* holds the task's cases and the solution. A case is one call, and its *variant* says which
constructor call made the layer. Work is *stopped* if it crashes, or runs out of time or memory.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from gnncheck.grading.key.cases import TaskCase
from gnncheck.grading.key.key import Key
from gnncheck.grading.key.structures import LARGE_FEATURES
from gnncheck.grading.records.marks import FailingInput
from gnncheck.grading.running.answers import Answer, Shape
from gnncheck.grading.running.local_executor import LocalExecutor
from gnncheck.grading.scoring import printing
from gnncheck.grading.scoring.attempt import Attempt
from gnncheck.properties.engine.shrinking import graph_steps, shrink
from gnncheck.reference.graphs.graph import Array, Graph
from gnncheck.sandbox.errors import Stopped

_SHRINK_ATTEMPTS = 120


def failing_example(attempt: Attempt, wrong: list[TaskCase]) -> FailingInput | None:
    """An input that shows the work to be wrong, or None if none could be confirmed."""
    # Large features come last, since their numbers are the hardest to read.
    wrong = sorted(wrong, key=lambda case: (case.group == LARGE_FEATURES, case.size))
    key, weights = attempt.key, attempt.work.weights
    # Wrong values under guessed weights prove nothing, but a wrong shape or an error does.
    telling = [
        case for case in wrong if attempt.weights_are_matched or _has_same_weights(attempt, case)
    ]
    if telling:
        case, answer = telling[0], attempt.answers[telling[0]]
        # The mark is already decided, so it does no harm if the work is stopped on a further input.
        with suppress(Stopped):
            case, answer = _reduced(attempt, case, answer)
        return _confirmed(key, case, answer, weights.get(case.variant, {}))

    for case in wrong:
        expected, answer = key.expected(case), attempt.answers[case]
        if answer.shapes != expected.shapes:
            example = printing.shown_input(key, case, weights={})
            example.expected, example.actual = map(printing.structure_in_words, (expected, answer))
            return example
    return None


def _has_same_weights(attempt: Attempt, case: TaskCase) -> bool:
    """Whether the work's parameters have the very names and values of the solution's."""
    own, wanted = attempt.work.weights[case.variant], attempt.key.weights[case.variant]
    return own.keys() == wanted.keys() and all(np.array_equal(own[n], wanted[n]) for n in own)


def _shapes_of(weights: Mapping[str, Array]) -> dict[str, Shape]:
    return {name: weight.shape for name, weight in weights.items()}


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
        if bool(new_answer.error) != bool(answer.error) or key.accepts(smaller, new_answer):
            return False
        smallest = smaller, new_answer
        return True

    if case.graphs:
        shrink(case.graphs, still_fails, graph_steps(_rounded), attempts=_SHRINK_ATTEMPTS)
    return smallest


def _rounded(graph: Graph) -> Iterator[Graph]:
    if graph.x is not None:
        yield graph.with_node(x=graph.x.round() + 0)  # Adding 0 turns -0.0 into 0.0.


def _confirmed(
    key: Key, case: TaskCase, answer: Answer, weights: Mapping[str, Array]
) -> FailingInput | None:
    """The example, if its code makes the solution give what it calls expected."""
    example = printing.shown_input(key, case, weights)
    example.expected = printing.as_text(key, case, key.expected(case))
    example.actual = printing.as_text(key, case, answer)
    if key.has_one_right_answer:
        example.actual += printing.largest_difference(key.expected(case), answer)
    else:
        example.expected = f"any right answer, such as {example.expected}"
    if key.solution.is_recorded:  # There is no code to run, but this very call was recorded.
        return example

    code = example.code
    if key.is_layer:
        # If the student's weights have other names, the solution is run with its own weights.
        solution_weights = key.weights[case.variant]
        fit_the_solution = _shapes_of(solution_weights).items() <= _shapes_of(weights).items()
        if not fit_the_solution:
            code = printing.shown_input(key, case, solution_weights).code
    definitions = {key.task.defines: key.solution.definition}
    # Run the code as a student would paste it. The host turns its result or error into an answer.
    pasted = LocalExecutor(lambda *_: printing.run(code, definitions), key.task.compare)
    # The arguments only tell the host which nodes a partition is of.
    pasted_answer = pasted.call(layer_id=0, arguments=key.cases.arguments(case))
    return example if key.accepts(case, pasted_answer) else None
