"""Whether work that may be right in eval mode can also be trained as the solution can."""

from math import log, sqrt

import numpy as np

from gnncheck.grading.key.cases import TaskCase
from gnncheck.grading.running.answers import FLOATS, Answer, agree, distance
from gnncheck.grading.running.host import Mode
from gnncheck.grading.scoring.attempt import Attempt
from gnncheck.reference.graphs.graph import Array

UNREGISTERED = (
    "some weights are missing from parameters(), so they cannot learn: "
    "keep layers in nn.ModuleList, and not in a plain list"
)
#: The chance that right work is found to have another distribution, on one case.
_FALSE_ALARMS = 1e-6
_MAX_SAMPLED_CASES = 2
#: Gradients and batch statistics lose more digits than results do.
_LOOSER = 10


def training_fault(attempt: Attempt) -> str | None:
    """How a layer differs from the solution in training mode, if it does."""
    expected, sampled = attempt.key.expected, 0
    for case in attempt.key.cases.drills:
        wanted = expected(case, Mode.TRAINING)
        if wanted.error or not wanted.finite or attempt.ask(case).error:
            continue
        actual = attempt.ask(case, Mode.TRAINING)
        if actual.error:
            return f"it fails in training mode: {actual.error}"
        if not attempt.key.task.agreement:
            continue
        if is_random(wanted) and not is_random(actual):
            return "nothing is random in training mode, so the dropout is missing or never on"
        if _close(wanted, actual) or not attempt.agrees(case):
            continue
        # Dropout that the solution lacks is no fault, so the rest is compared without it.
        plain = Mode.TRAINING_WITHOUT_DROPOUT
        wanted_plain, actual_plain = expected(case, plain), attempt.ask(case, plain)
        repeat = not is_random(wanted_plain) and not is_random(actual_plain)
        if repeat and not _close(wanted_plain, actual_plain):
            return "it computes something else in training mode, dropout aside"
        if is_random(wanted) and sampled < _MAX_SAMPLED_CASES:
            sampled += 1
            often = Mode.TRAINING_OFTEN
            if _distributions_differ(expected(case, often), attempt.ask(case, often)):
                return "its dropout has another rate, scale or place than the task asks for"
    return None


def gradient_fault(attempt: Attempt) -> str | None:
    """How its gradients differ from the solution's, if they do."""
    if any(answer.changed_inputs for answer in attempt.answers.values()):
        return None  # That is reported already, and upsets autograd too.
    for case in attempt.key.cases.drills:
        wanted = attempt.key.expected(case, Mode.GRADIENTS)
        if wanted.error or not wanted.finite or attempt.ask(case).error:
            continue
        if fault := _gradient_fault_on(attempt, case, wanted):
            return fault
    return None


def _gradient_fault_on(attempt: Attempt, case: TaskCase, solution: Answer) -> str | None:
    wanted = Answer.of(solution.value["inputs"])
    if not attempt.key.is_layer and not any(array.any() for array in wanted.arrays):
        return None
    answer = attempt.ask(case, Mode.GRADIENTS)
    if answer.error:
        # A function in NumPy refuses gradients aloud, and so misleads nobody.
        return f"its backward pass fails: {answer.error}" if attempt.key.is_layer else None
    if (cut_off := answer.value["cut_off"]) and not solution.value["cut_off"]:
        names = ", ".join(map(repr, cut_off[:4]))
        return f"no gradient reaches {names}, as after detach() or .data, so it cannot learn"
    if answer.value["unregistered"] > solution.value["unregistered"]:
        return UNREGISTERED
    actual = Answer.of(answer.value["inputs"])
    if _close(wanted, actual) or not attempt.agrees(case):
        return None
    if not any(array.any() for array in wanted.arrays):
        return None
    if not actual.finite:
        return "its gradient is NaN or infinite"
    if not any(array.any() for array in actual.arrays):
        return "no gradient reaches its input, so nothing before it can learn"
    plain = Mode.TRAINING_WITHOUT_DROPOUT
    if is_random(attempt.key.expected(case, plain)) or is_random(attempt.ask(case, plain)):
        return None
    return "its gradient is wrong, as when one step is detached or goes through .item()"


def is_random(draws: Answer) -> bool:
    """Whether two draws differ."""
    return not draws.error and not agree(*map(Answer.of, draws.arrays[0]))


def _close(expected: Answer, actual: Answer) -> bool:
    return distance(expected, actual) <= _LOOSER


def _distributions_differ(expected: Answer, actual: Answer) -> bool:
    """A Kolmogorov-Smirnov test on each number, with a bound that holds for any distribution."""
    if expected.error or not actual.has_form_of(expected):
        return not expected.error
    (first,), (second,) = expected.arrays, actual.arrays
    count, numbers = first.shape
    slack = FLOATS.rounding * np.abs(first).max(axis=0, initial=FLOATS.least_scale)

    def excess(low: Array, high: Array) -> float:
        """The most by which more of ``low`` than of ``high`` lies below some value."""
        below = (low[:, None] <= low).mean(axis=0) - (high[:, None] <= low + slack).mean(axis=0)
        return float(below.max())

    bound = sqrt(log(2 * numbers / _FALSE_ALARMS) / count)
    return max(excess(first, second), excess(second, first)) > bound
