"""Judges a student's function or layer, the *work*, by the laws that earn partial credit.

These *default laws* apply unless the task lists its own. Where the work gives the solution's
answer, it keeps the same laws as the solution. So most laws are tried only on the cases with wrong
answers. A law counts against the work only where the solution keeps that law.

An ``Attempt`` holds the work and its answers so far. Its ``Key`` holds the task's cases, and
``key.expected(case)`` is the solution's answer. A layer is built with several sets of constructor
arguments, and a case's ``variant`` says which set it uses. An ``Ask`` is a function that gives the
answer to a case. ``judge_cases`` returns what breaks a law, or None if the law holds.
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
    # If a task accepts many answers, then even an accepted one may break a law. So all are suspect.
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
    for law in symmetry_laws(key):
        is_broken = any(
            _breaks_symmetry(law, key, case, work.ask, work.eval_mode) for case in cases
        )
        counts_against_work = is_broken and solution_keeps(key, law)
        held[law] = not counts_against_work
    return held


def _answers_keep(law: Law, attempt: Attempt, cases: Sequence[TaskCase]) -> bool:
    """Whether the recorded answers keep a law wherever the solution does.

    No new call is made, so the law must be one that a single call can show.
    """
    key = attempt.key
    # Where only one answer is right, a result of another shape breaks a law such as ANY_GRAPH.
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
    """Whether the layer keeps nothing from one call to the next, as the law STATELESS demands.

    Work without a wrong answer passes untried. Otherwise fresh layers replay the calls that led up
    to the first wrong answers.
    """
    if not attempt.wrong:
        return True
    variant = attempt.wrong[0].variant
    cases = [case for case in attempt.answers if case.variant == variant]
    wrong = [case for case in attempt.wrong if case.variant == variant]
    # Replaying every call would be slow. If kept state is the cause, it shows by the time that two
    # answers have gone wrong, so the replay ends there.
    last = wrong[1] if len(wrong) > 1 else wrong[0]
    ordinary_case = attempt.key.cases.probes[variant]
    history = [ordinary_case, *cases[: cases.index(last) + 1]]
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
        if answer.is_finite_result and has_right_shape and not _magnifies_rounding(case):
            wrong.append(case)
    stride = max(len(wrong) // _WRONG_CASES_TRIED, 1)
    cases = wrong[::stride]
    has_node_features = key.signature.takes("x")
    if wrong and not has_node_features:
        # Without features, an answer is often right by the luck of one numbering.
        cases += [case for case in attempt.right if not case.is_costly and case.size < _SMALL_CASE]
    return cases


def _magnifies_rounding(case: TaskCase) -> bool:
    """Whether the features are so large that summing in another order could change the result."""
    return case.group == LARGE_FEATURES


def symmetry_laws(key: Key) -> list[Law]:
    """The laws that rearrange a case's graphs. Cases that the teacher wrote allow none."""
    if key.task.has_written_cases:
        return []
    if key.signature.takes("edge_index", "graph"):
        return [PERMUTATION, EDGE_ORDER]
    return [PERMUTATION]


def solution_keeps(key: Key, law: Law) -> bool:
    """Whether the solution keeps a symmetry on every case. Only then must students keep it."""

    def find() -> bool:
        if key.solution.is_recorded:
            # A student's copy of the key has no solution to run. It normally has this fact stored,
            # so that `find` is never called. But gnncheck 0.1.0 did not store the fact.
            return False
        cases = [case for case in key.cases.cheap if not _magnifies_rounding(case)]
        return not any(_breaks_symmetry(law, key, case, key.expected, Mode.EVAL) for case in cases)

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
        base_case=case,
        returns_colouring=key.task.returns_colouring,
        solution=key.expected,
    )
    return Judge(model).failure(law, Case(graphs, model.setup), RERUNS) is not None
