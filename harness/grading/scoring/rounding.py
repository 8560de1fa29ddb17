"""Work that differs from a solution which rounds its result, by that rounding alone."""

import numpy as np

from gnncheck.grading.running.answers import Answer
from gnncheck.grading.scoring.attempt import Attempt
from gnncheck.reference.graphs.graph import Array

_FEW = 0.15
_MAX_PLACES = 4


def differs_only_at_ties(attempt: Attempt) -> bool:
    """Whether it is one step off on a few cases. 1/8 is 0.12 or 0.13, by its last bit."""
    places = _places(attempt)
    if not places or len(attempt.wrong) > _FEW * len(attempt.answers):
        return False
    return all(np.isclose(gap, 10.0**-places, rtol=0.01) for gap in _gaps(attempt))


def rounding_fault(attempt: Attempt) -> str | None:
    """What to say if its answers would be right, had they been rounded."""
    places = _places(attempt)
    if places is None or max(_gaps(attempt)) > 0.5001 * 10.0**-places:
        return None
    return f"the result is not rounded to {f'{places} decimals' if places else 'a whole number'}"


def _places(attempt: Attempt) -> int | None:
    """How many decimals the solution's answers have, if few, and if the wrong answers compare."""
    key = attempt.key
    # Sums of the generated features have two decimals too, and nobody rounded those.
    if not attempt.wrong or key.solution.compare is not None or key.signature.takes("x"):
        return None
    for case in attempt.wrong:
        answer, expected = attempt.answers[case], key.expected(case)
        if not (answer.has_form_of(expected) and answer.finite):
            return None
        if any(array.dtype.kind == "b" for array in expected.arrays):
            return None
    numbers = np.concatenate([_numbers(key.expected(case)) for case in attempt.answers])
    fitting = (n for n in range(_MAX_PLACES + 1) if np.allclose(numbers.round(n), numbers, 0, 1e-7))
    return next(fitting, None)


def _gaps(attempt: Attempt) -> list[float]:
    pairs = ((attempt.key.expected(case), attempt.answers[case]) for case in attempt.wrong)
    return [abs(_numbers(wanted) - _numbers(got)).max(initial=0) for wanted, got in pairs]


def _numbers(answer: Answer) -> Array:
    return np.concatenate([[], *(array.ravel() for array in answer.arrays)])
