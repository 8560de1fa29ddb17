"""Collects a student's answers: builds the layers, gives them weights, and asks about each case.

To *match* a layer is to find values for its parameters that stand for the solution's weights,
whatever the student has named them and however they are laid out.

The *work* is the student's code, and the *key* holds the task's cases and the solution. A *variant*
is one way to call a layer's constructor, and its *probe* is an ordinary case. A case is
*cheap* if any correct code finishes it within the limits of time and memory.
"""

import numpy as np

from gnncheck.grading.key.cases import TaskCase
from gnncheck.grading.matching.matcher import Matcher
from gnncheck.grading.running.answers import distance
from gnncheck.grading.running.executor import Mode
from gnncheck.grading.scoring.attempt import Attempt
from gnncheck.grading.scoring.models import judge_cases
from gnncheck.properties.engine.model import Setup
from gnncheck.properties.laws.purity import DETERMINISTIC


def collect_answers(attempt: Attempt) -> None:
    """Fill in the attempt. If the work stops on the way, it holds all that was learnt by then."""
    key = attempt.key
    attempt.work.build()
    if key.has_one_right_answer:
        _look_for_randomness(attempt)
    needs_matching = key.is_layer and key.task.agreement  # It must agree with the solution.
    if not needs_matching:
        attempt.record(key.cases.cheap)
        return

    matcher = Matcher(key, attempt.work)
    attempt.is_matching_weights = True  # If the work is stopped here, this stays set to tell why.
    matcher.match(attempt.is_random)
    attempt.is_matching_weights = False
    attempt.key = matcher.key
    attempt.fits = matcher.fits
    attempt.record(attempt.key.cases.cheap)
    for variant in range(len(key.cases.variants)):
        _rematch_while_it_helps(attempt, matcher, variant)


def _look_for_randomness(attempt: Attempt) -> None:
    """Note in the attempt if the work is random in eval mode.

    If dropout is the only cause, it is switched off for the rest of marking.
    """
    random_on = [probe for probe in attempt.key.cases.probes if _is_random(attempt, probe)]
    if not random_on:
        return
    attempt.is_deterministic = False
    without_dropout = Mode.EVAL_WITHOUT_DROPOUT
    if not any(_is_random(attempt, probe, without_dropout) for probe in random_on):
        attempt.work.eval_mode = without_dropout


def _is_random(attempt: Attempt, probe: TaskCase, mode: Mode = Mode.EVAL) -> bool:
    violation = judge_cases(
        DETERMINISTIC,
        [probe],
        lambda setup: attempt.work.new_layer(probe.variant, setup.perturbation_seed),
        eval_mode=mode,
        setup=Setup(perturbation_seed=1, precise=False),  # Weights at zero would hide dropout.
    )
    return violation is not None


def _rematch_while_it_helps(attempt: Attempt, matcher: Matcher, variant: int) -> None:
    """Search again for a variant's weights, as long as that cures a case with wrong values."""
    cases = [case for case in attempt.answers if case.variant == variant]
    while (wrong := _first_with_wrong_values(attempt, variant)) is not None:
        right = [case for case in attempt.right if case.variant == variant]
        attempt.is_matching_weights = True
        is_cured = matcher.rematch(wrong, right)
        attempt.is_matching_weights = False
        if not is_cured:
            return
        attempt.record(cases)


def _first_with_wrong_values(attempt: Attempt, variant: int) -> TaskCase | None:
    """The first case that other weights might cure: not an error, a wrong shape or a NaN."""
    for case in attempt.wrong:
        if case.variant != variant:
            continue
        if np.isfinite(distance(attempt.key.expected(case), attempt.answers[case])):
            return case
    return None
