"""Chooses the cases on which the engine judges the laws that earn partial credit.

On a case where a student's work gives the solution's answer, it keeps the same laws as the
solution. So most laws are tried only where answers are wrong, or may be right by luck. A law counts
against a student only where the solution keeps it.

An ``Attempt`` is one student's work on one task, with its answers so far. The ``Key`` has the
task's cases and the solution's answers. A *variant* is one way to call a layer's constructor, and
an ``Ask`` is a function that gives the answer to a case. ``judge_cases`` returns None if a law
holds.
"""

from collections.abc import Sequence

import numpy as np

from gnncheck.generators.choices import with_choices
from gnncheck.grading.key.cases import TaskCase
from gnncheck.grading.key.key import Key
from gnncheck.grading.key.structures import LARGE_FEATURES
from gnncheck.grading.key.work import Ask
from gnncheck.grading.running.answers import Answer
from gnncheck.grading.running.executor import Mode
from gnncheck.grading.scoring.attempt import Attempt
from gnncheck.grading.scoring.models import GraphModel, judge_cases, same_layer
from gnncheck.properties.engine.judge import RERUNS, Case, Judge
from gnncheck.properties.engine.law import Law
from gnncheck.properties.engine.model import Setup, Traits
from gnncheck.properties.laws.purity import DETERMINISTIC, INPUTS_UNCHANGED, STATELESS
from gnncheck.properties.laws.robustness import ANY_GRAPH, FINITE
from gnncheck.properties.laws.symmetry import EDGE_ORDER, PERMUTATION

#: The symmetries are tried on about this many of the wrong cases, evenly spaced.
_WRONG_CASES_TRIED = 8
#: A case is small if it has fewer nodes and edges in all than this.
_SMALL_CASE = 40


def judge_default_laws(attempt: Attempt) -> dict[Law, bool]:
    """Whether the work keeps each law that can be tried on it."""
    key = attempt.key
    # The teacher's `compare` may accept what the solution would never give.
    suspects = attempt.wrong if key.has_one_right_answer else list(attempt.answers)
    changing_inputs = [case for case, answer in attempt.answers.items() if answer.changed_inputs]
    held = {
        ANY_GRAPH: _answers_keep(ANY_GRAPH, attempt, suspects),
        FINITE: _answers_keep(FINITE, attempt, suspects),
        INPUTS_UNCHANGED: _answers_keep(INPUTS_UNCHANGED, attempt, changing_inputs),
        DETERMINISTIC: attempt.is_deterministic,
    }
    # Answers that change from call to call would break the further laws by chance.
    if not key.has_one_right_answer or attempt.is_random:
        return held
    if key.is_layer:
        held[STATELESS] = _is_stateless(attempt)
        if not held[STATELESS]:
            return held

    cases = _cases_to_rearrange(attempt)
    work = attempt.work
    for law in symmetries(key):
        is_broken = any(
            _breaks_symmetry(law, key, case, work.ask, work.eval_mode) for case in cases
        )
        held[law] = not (is_broken and solution_keeps(key, law))
    return held


def _answers_keep(law: Law, attempt: Attempt, cases: Sequence[TaskCase]) -> bool:
    """Whether the recorded answers keep a law wherever the solution does.

    No new call is made, so the law must be one that a single call can show.
    """
    key = attempt.key
    shaped_like = key.expected if key.has_one_right_answer else None

    def recorded(case: TaskCase, mode: Mode) -> Answer:
        return attempt.answers[case]

    for case in cases:
        fault = judge_cases(law, [case], same_layer(recorded), shaped_like=shaped_like)
        if fault is None:
            continue
        solution_keeps_it = judge_cases(law, [case], same_layer(key.expected)) is None
        if solution_keeps_it:
            return False
    return True


def _is_stateless(attempt: Attempt) -> bool:
    """Whether the work keeps the law stateless, as far as its wrong answers suggest otherwise.

    For the variant with the first wrong answer, fresh layers replay the calls up to its second
    wrong answer, or up to the first if there is only one.
    """
    if not attempt.wrong:
        return True
    variant = attempt.wrong[0].variant
    cases = [case for case in attempt.answers if case.variant == variant]
    wrong = [case for case in attempt.wrong if case.variant == variant]
    last = wrong[1] if len(wrong) > 1 else wrong[0]
    history = [attempt.key.cases.probes[variant], *cases[: cases.index(last) + 1]]
    work = attempt.work

    def fresh_layer(setup: Setup) -> Ask:
        return work.new_layer(variant, weights=work.weights[variant])

    return judge_cases(STATELESS, history, fresh_layer, eval_mode=work.eval_mode) is None


def _cases_to_rearrange(attempt: Attempt) -> list[TaskCase]:
    """The cases on which to try the symmetries: mainly wrong answers of the right shape."""
    key = attempt.key
    wrong = []
    for case in attempt.wrong:
        answer = attempt.answers[case]
        has_right_shape = answer.shapes == key.expected(case).shapes
        if answer.is_finite_result and has_right_shape and case.group != LARGE_FEATURES:
            wrong.append(case)
    stride = max(len(wrong) // _WRONG_CASES_TRIED, 1)
    cases = wrong[::stride]
    if wrong and not key.signature.takes("x"):
        # Without features, an answer is often right by the luck of one numbering.
        cases += [case for case in attempt.right if not case.is_costly and case.size < _SMALL_CASE]
    return cases


def symmetries(key: Key) -> list[Law]:
    """The laws that rearrange a case's graphs. The teacher's own cases have none."""
    if key.task.has_written_cases:
        return []
    if key.signature.takes("edge_index", "graph"):
        return [PERMUTATION, EDGE_ORDER]
    return [PERMUTATION]


def solution_keeps(key: Key, law: Law) -> bool:
    """Whether the solution keeps a symmetry on every case. If not, any pass would be luck."""

    def find() -> bool:
        if key.solution.is_recorded:  # A practice file from gnncheck 0.1.0 lacks this fact.
            return False
        cases = [case for case in key.cases.cheap if case.group != LARGE_FEATURES]
        return not any(_breaks_symmetry(law, key, case, key.expected, Mode.EVAL) for case in cases)

    # The key caches the fact under this name, and a practice file stores it.
    return key.cached_fact(f"keeps {law.name}", find)


def _breaks_symmetry(law: Law, key: Key, case: TaskCase, ask: Ask, eval_mode: Mode) -> bool:
    """Whether the answers that ``ask`` gives break the law when the case is rearranged."""
    rng = np.random.default_rng(case.size)
    # The law reads its random renumbering from numbers that are attached to each graph here.
    graphs = tuple(with_choices(graph, rng) for graph in case.graphs)
    model = GraphModel(
        spec=key.spec_for(case),
        traits=Traits(probe=graphs[0]),
        layer=same_layer(ask),
        eval_mode=eval_mode,
        template=case,
        returns_colouring=key.task.returns_colouring,
        solution=key.expected,
    )
    return Judge(model).failure(law, Case(graphs, model.setup), RERUNS) is not None
