"""The laws that earn partial credit for work that does not always agree with the solution.

A law counts against a student only where the solution keeps it.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from gnncheck.grading.answers import Answer, agree
from gnncheck.grading.attempt import Attempt
from gnncheck.grading.cases import TaskCase
from gnncheck.grading.host import numbered
from gnncheck.grading.key import Key
from gnncheck.grading.structures import LARGE_FEATURES
from gnncheck.reference.graphs.graph import Array

STATEMENTS = {
    "any_graph": "every case gets a result of the right shape",
    "finite": "no result is NaN or infinite",
    "inputs_unchanged": "a call leaves its arguments as they were",
    "deterministic": "in eval mode, two calls on one input give one result",
    "stateless": "a result does not depend on earlier calls",
    "permutation": "renumbering the nodes only renumbers the result",
    "edge_order": "the order in which the edges are listed does not matter",
    "training": "in training mode it runs, and does what the solution does",
    "gradients": "gradients reach its weights and its input, as in the solution",
    "result_type": "indices are whole numbers, and masks are true or false",
}
_CASES_TRIED, _SMALL = 8, 40


def judge(attempt: Attempt) -> dict[str, bool]:
    """Whether each law holds. Laws are tried where answers are wrong, or may be right by luck."""
    key, answers = attempt.key, attempt.answers
    ran = [case for case in attempt.wrong if not answers[case].error]
    if key.solution.compare is None:
        ran = [case for case in ran if answers[case].shapes == key.expected(case).shapes]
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
    if key.solution.compare is not None or not (attempt.repeats or attempt.needs_dropout_off):
        return held
    if key.is_layer:
        held["stateless"] = not any(
            key.accepts(case, attempt.ask_afresh(case)) for case in attempt.wrong[:2]
        )
    # Answers that change from call to call would break the next two by chance.
    if held.get("stateless", True) and key.task.cases is None:
        held["permutation"] = _keeps(attempt, [(case, *renumbered(case)) for case in tried])
        if key.signature.takes("edge_index", "graph"):
            held["edge_order"] = _keeps(attempt, [(c, reordered(c), None) for c in tried])
    return held


def is_informative(attempt: Attempt) -> bool:
    """False for work that ignores its input, which keeps every law and deserves nothing."""
    key = attempt.key
    if not attempt.varies and len({key.expected(c).fingerprint for c in attempt.answers}) > 1:
        return False
    if all(answer.error for answer in attempt.answers.values()):
        return False
    if not key.cases.contrasts:
        return _varies(attempt, attempt.answers.__getitem__) or not _varies(attempt, key.expected)
    noticed: dict[TaskCase, bool] = {}
    for case, other in key.cases.contrasts:
        first, second = attempt.ask(case), attempt.ask(other)
        matters = not key.expected(other).error and not agree(
            key.expected(case), key.expected(other)
        )
        blind = matters and agree(first, second)
        fits = key.accepts(case, first) or (
            not first.error and first.shapes == key.expected(case).shapes
        )
        noticed[case] = noticed.get(case, True) and fits and not blind
    return any(noticed.values())


def _varies(attempt: Attempt, answer_to: Callable[[TaskCase], Answer]) -> bool:
    answers = [answer for case in attempt.answers if not (answer := answer_to(case)).error]
    shapes = {tuple(answer.shapes) for answer in answers}
    return len({answer.fingerprint for answer in answers}) > len(shapes)


def renumbered(case: TaskCase) -> tuple[TaskCase, Array]:
    """The case with other node numbers, and the new number of each row."""
    rng = np.random.default_rng(case.size)
    orders = [rng.permutation(graph.num_nodes) for graph in case.graphs]
    graphs = tuple(graph.relabel(order) for graph, order in zip(case.graphs, orders, strict=True))
    starts = np.cumsum([0, *map(len, orders)])
    rows = np.concatenate([order + start for order, start in zip(orders, starts, strict=False)])
    return replace(case, graphs=graphs), rows


def reordered(case: TaskCase) -> TaskCase:
    return replace(
        case, graphs=tuple(g.reorder_edges(np.arange(g.num_edges)[::-1]) for g in case.graphs)
    )


def _keeps(attempt: Attempt, changes: list[tuple[TaskCase, TaskCase, Array | None]]) -> bool:
    key, expected = attempt.key, attempt.key.expected
    ways = [
        [undo for undo in _ways_back(key, rows) if agree(expected(case), undo(expected(changed)))]
        for case, changed, rows in changes
    ]
    # A solution that breaks the law on one case keeps it on the others by luck.
    return not all(ways) or all(
        any(agree(attempt.answers[case], undo(attempt.ask(changed))) for undo in undos)
        for (case, changed, _), undos in zip(changes, ways, strict=True)
    )


def _ways_back(key: Key, rows: Array | None) -> Iterator[Callable[[Answer], Answer]]:
    """An output either stays as it is, or moves with the nodes."""
    yield lambda answer: answer
    if rows is not None:

        def moved(array: Array) -> Array:
            back: Array = array[rows] if array.shape[:1] == rows.shape else array
            partition = key.task.compare == "partition" and back.ndim == 1
            return numbered(back.tolist()) if partition else back

        def moved_back(answer: Answer) -> Answer:
            arrays = [moved(array) for array in answer.arrays]
            return answer if answer.error else Answer.of(arrays[0] if len(arrays) == 1 else arrays)

        yield moved_back
