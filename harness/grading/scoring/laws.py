"""The laws that earn partial credit for work that does not always agree with the solution.

A law counts against a student only where the solution keeps it.
"""

from collections.abc import Callable

import numpy as np

from gnncheck.generators.choices import with_choices
from gnncheck.grading.key.cases import TaskCase
from gnncheck.grading.key.key import Key
from gnncheck.grading.key.structures import LARGE_FEATURES
from gnncheck.grading.running.answers import Answer, agree
from gnncheck.grading.scoring.attempt import Attempt
from gnncheck.grading.scoring.callee_model import Ask, CalleeModel
from gnncheck.properties.engine.judge import RERUNS, Case, Judge
from gnncheck.properties.engine.law import Law
from gnncheck.properties.engine.model import Traits
from gnncheck.properties.laws.symmetry import EDGE_ORDER, PERMUTATION

STATEMENTS = {
    "any_graph": "Every case gets a result of the right shape.",
    "finite": "No result is NaN or infinite.",
    "inputs_unchanged": "A call leaves its arguments as they were.",
    "deterministic": "In eval mode, two calls on one input give one result.",
    "stateless": "A result does not depend on earlier calls.",
    **{law.name: law.statement for law in (PERMUTATION, EDGE_ORDER)},
    "training": "In training mode it runs, and does what the solution does.",
    "gradients": "Gradients reach its weights and its input, as in the solution.",
    "trainable": "All its weights can be trained.",
    "rounding": "The result is rounded as the solution's is.",
    "result_type": "Indices are whole numbers, and masks are true or false.",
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
    if held.get("stateless", True):
        for law in symmetries(key):
            is_broken = any(_breaks(key, attempt.ask, law, case) for case in tried)
            held[law.name] = not (is_broken and solution_keeps(key, law))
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


def symmetries(key: Key) -> list[Law]:
    """The engine's laws that count by default."""
    if key.task.cases is not None:
        return []
    return (
        [PERMUTATION, EDGE_ORDER] if key.signature.takes("edge_index", "graph") else [PERMUTATION]
    )


def solution_keeps(key: Key, law: Law) -> bool:
    """A solution that breaks a law on one case keeps it on the others by luck."""

    def find() -> bool:
        if key.solution.definition is None:  # A practice file of 0.1.0 does not say.
            return False
        cases = [c for c in key.cases.all if not c.strenuous and c.group != LARGE_FEATURES]
        return not any(_breaks(key, key.expected, law, case) for case in cases)

    return key.fact(f"keeps {law.name}", find)


def _breaks(key: Key, ask: Ask, law: Law, case: TaskCase) -> bool:
    rng = np.random.default_rng(case.size)
    graphs = tuple(with_choices(graph, rng) for graph in case.graphs)
    is_partition = key.task.compare == "partition"
    model = CalleeModel(key.spec(case), Traits(probe=graphs[0]), case, lambda _: ask, is_partition)
    return Judge(model).failure(law, Case(graphs, model.setup), RERUNS) is not None
