"""The laws that earn partial credit for work that does not always agree with the solution.

A law counts against a student only where the solution keeps it.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from gnncheck.grading.attempt import Attempt
from gnncheck.grading.cases import Case
from gnncheck.grading.host import Answer, numbered
from gnncheck.grading.key import Key, agree
from gnncheck.grading.structures import LARGE_FEATURES
from gnncheck.reference.graphs.graph import Array

_CASES_TRIED, _SMALL = 8, 40


def judge(attempt: Attempt) -> dict[str, bool]:
    """Whether each law holds. Laws are tried where answers are wrong, or may be right by luck."""
    key, answers = attempt.key, attempt.answers
    ran = [
        case
        for case in attempt.wrong
        if not answers[case].error and answers[case].shapes == key.expected(case).shapes
    ]
    tame = [case for case in ran if answers[case].finite and case.group != LARGE_FEATURES]
    tried = tame[:: max(len(tame) // _CASES_TRIED, 1)]
    if tame and not key.signature.takes("x"):
        wrong = set(attempt.wrong)
        tried += [c for c in answers if c not in wrong and not c.strenuous and c.size < _SMALL]
    held = {
        "any_graph": len(ran) == len(attempt.wrong),
        "finite": all(answer.finite for answer in answers.values()),
        "inputs_unchanged": all(
            key.expected(case).changed_inputs or not answer.changed_inputs
            for case, answer in answers.items()
        ),
        "deterministic": attempt.repeats,
    }
    if attempt.repeats and key.is_layer:
        held["stateless"] = not any(
            key.accepts(case, attempt.ask_afresh(case)) for case in attempt.wrong[:2]
        )
    # Answers that change from call to call would break the next two by chance.
    if attempt.repeats and held.get("stateless", True):
        held["permutation"] = all(_keeps(attempt, case, *renumbered(case)) for case in tried)
        if key.signature.takes("edge_index", "graph"):
            held["edge_order"] = all(_keeps(attempt, c, reordered(c), None) for c in tried)
    return held


def is_informative(attempt: Attempt) -> bool:
    """False for work that ignores its input, which keeps every law and deserves nothing."""
    key = attempt.key
    if not key.cases.contrasts:
        return _varies(attempt, attempt.answers.__getitem__) or not _varies(attempt, key.expected)
    noticed: dict[Case, bool] = {}
    for case, other in key.cases.contrasts:
        first, second = attempt.ask(case), attempt.ask(other)
        blind = agree(first, second) and not agree(key.expected(case), key.expected(other))
        fits = not first.error and first.shapes == key.expected(case).shapes
        noticed[case] = noticed.get(case, True) and fits and not blind
    return any(noticed.values())


def _varies(attempt: Attempt, answer_to: Callable[[Case], Answer]) -> bool:
    answers = [answer for case in attempt.answers if not (answer := answer_to(case)).error]
    shapes = {tuple(answer.shapes) for answer in answers}
    return len({tuple(a.tobytes() for a in answer.arrays) for answer in answers}) > len(shapes)


def renumbered(case: Case) -> tuple[Case, Array]:
    """The case with other node numbers, and the new number of each row."""
    rng = np.random.default_rng(case.size)
    orders = [rng.permutation(graph.num_nodes) for graph in case.graphs]
    graphs = tuple(graph.relabel(order) for graph, order in zip(case.graphs, orders, strict=True))
    starts = np.cumsum([0, *map(len, orders)])
    rows = np.concatenate([order + start for order, start in zip(orders, starts, strict=False)])
    return replace(case, graphs=graphs), rows


def reordered(case: Case) -> Case:
    return replace(
        case, graphs=tuple(g.reorder_edges(np.arange(g.num_edges)[::-1]) for g in case.graphs)
    )


def _keeps(attempt: Attempt, case: Case, changed: Case, rows: Array | None) -> bool:
    key = attempt.key
    expected, actual = key.expected(changed), attempt.ask(changed)
    ways = [undo for undo in _ways_back(key, rows) if agree(key.expected(case), undo(expected))]
    return not ways or any(agree(attempt.answers[case], undo(actual)) for undo in ways)


def _ways_back(key: Key, rows: Array | None) -> Iterator[Callable[[Answer], Answer]]:
    """An output either stays as it is, or moves with the nodes."""
    yield lambda answer: answer
    if rows is not None:

        def moved(array: Array) -> Array:
            back: Array = array[rows] if array.shape[:1] == rows.shape else array
            partition = key.task.compare == "partition" and back.ndim == 1
            return numbered(back.tolist()) if partition else back

        yield lambda answer: replace(answer, arrays=tuple(map(moved, answer.arrays)))
