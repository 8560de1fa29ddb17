"""The smallest input on which work is wrong. It is run on the solution before it is shown."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

import networkx as nx
import numpy as np

from gnncheck.grading.key.cases import TaskCase
from gnncheck.grading.key.key import Key
from gnncheck.grading.key.structures import LARGE_FEATURES, RENAMED
from gnncheck.grading.matching.matching import Values
from gnncheck.grading.records.marks import Example
from gnncheck.grading.running.answers import Answer
from gnncheck.grading.running.arguments import live
from gnncheck.grading.running.host import Host
from gnncheck.grading.scoring import printing
from gnncheck.grading.scoring.attempt import Attempt
from gnncheck.properties.engine.reduce import graph_steps, reduce
from gnncheck.reference.graphs.graph import Array, Graph
from gnncheck.sandbox.errors import Stopped

_REDUCTION_ATTEMPTS = 120


def failing_example(attempt: Attempt) -> Example | None:
    """An input that shows the work to be wrong, or None if none could be confirmed."""
    key = attempt.key
    wrong = sorted(attempt.wrong, key=lambda case: (case.group == LARGE_FEATURES, case.size))
    case = wrong[0]
    answer = attempt.answers[case]
    with suppress(Stopped):  # The mark is decided, whatever the code does on other inputs.
        if key.is_layer and not attempt.matched:
            return _unmatched_example(attempt, wrong)
        case, answer = _reduced(attempt, case, answer)
    return _confirmed(key, case, answer, attempt.values.get(case.setup, {}))


def stopping_example(attempt: Attempt, case: TaskCase) -> Example:
    """The input on which the work stopped. It claims no result."""
    return input_example(attempt.key, case, attempt.values.get(case.setup, {}))


def _unmatched_example(attempt: Attempt, wrong: list[TaskCase]) -> Example | None:
    """The values that came closest mean nothing. Equal names do, and so does a result's form."""
    key = attempt.key
    for case in wrong:
        weights, answer = key.assigned[case.setup], attempt.answers[case]
        if attempt.shapes[case.setup] == {name: weight.shape for name, weight in weights.items()}:
            attempt.assign(case.setup, Values(weights))
            if not key.accepts(case, answer := attempt.ask(case)):
                return _confirmed(key, *_reduced(attempt, case, answer), weights)
        elif answer.shapes != key.expected(case).shapes:
            example = input_example(key, case, {})
            example.expected, example.actual = map(printing.form_of, (key.expected(case), answer))
            return example
    return None


def _reduced(attempt: Attempt, case: TaskCase, answer: Answer) -> tuple[TaskCase, Answer]:
    """A smaller case that goes wrong in the same way: by an error, or by its values."""
    key, best = attempt.key, (case, answer)

    def still_fails(graphs: tuple[Graph, ...]) -> bool:
        nonlocal best
        smaller = replace(case, graphs=graphs)
        if not key.cases.allows(graphs):
            return False
        expected = key.expected(smaller)
        if expected.error or not expected.finite:
            return False
        answer = attempt.ask(smaller)
        if bool(answer.error) != bool(best[1].error) or key.accepts(smaller, answer):
            return False
        best = smaller, answer
        return True

    if case.graphs:
        reduce(case.graphs, still_fails, graph_steps(_rounded), attempts=_REDUCTION_ATTEMPTS)
    return best


def _rounded(graph: Graph) -> Iterator[Graph]:
    if graph.x is not None:
        yield graph.with_node(x=graph.x.round() + 0)


def _confirmed(
    key: Key, case: TaskCase, answer: Answer, values: Mapping[str, Array]
) -> Example | None:
    """The example, if its code makes the solution give what it calls expected."""
    example = input_example(key, case, values)
    example.expected = printing.as_text(key, case, key.expected(case))
    example.actual = printing.as_text(key, case, answer)
    if key.solution.compare is not None:
        example.expected = f"any right answer, such as {example.expected}"
    if key.solution.definition is None:  # A practice file recorded the answer to this very call.
        return example
    # The solution cannot take weights under a student's names, so then it gets its own.
    own = key.assigned[case.setup] if key.is_layer else {}
    fits = all(name in values and np.shape(values[name]) == own[name].shape for name in own)
    code = example.code if fits else input_example(key, case, own).code
    definition = {key.task.defines: key.solution.definition}
    # The arguments only tell the host which nodes a partition is of.
    pasted = Host(lambda *_: printing.run(code, definition), key.task.compare)
    return example if key.accepts(case, pasted.call(0, key.cases.arguments(case))) else None


def input_example(key: Key, case: TaskCase, values: Mapping[str, Array]) -> Example:
    """The input of a case, as code and as drawings."""
    drawn = []
    has_edges = case.spec.has_edges if case.spec else key.signature.has_edges
    if has_edges and case.group != RENAMED:
        bare = (Graph(g.num_nodes, g.edge_index, directed=g.directed) for g in case.graphs)
        drawn = [graph.to_dict() for graph in bare]
    for value in map(live, case.values.values()):  # The teacher's own.
        if isinstance(value, nx.Graph) and list(value) == list(range(len(value))) and len(value):
            edges = [(u, v) for u, v in value.edges()]
            drawn.append(
                Graph.from_edges(len(value), edges, directed=value.is_directed()).to_dict()
            )
    code, weights = printing.as_code(key, case, values)
    return Example(drawn, code, weights=weights)
