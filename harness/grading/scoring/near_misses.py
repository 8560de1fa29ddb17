"""Results that are the solution's but for their rounding, their dtype or a bias."""

from typing import NamedTuple

import numpy as np

from gnncheck.grading.running.answers import agree
from gnncheck.grading.scoring.attempt import Attempt

#: The names under which feedback lists these faults among the laws.
ROUNDING = "rounding"
RESULT_TYPE = "result_type"
BIAS = "bias"
MISPLACED_BIAS = "a bias is added at another step than the task asks for, as before an aggregation"
STATEMENTS = {
    ROUNDING: "The result is rounded as the solution's is.",
    RESULT_TYPE: "Indices are whole numbers, and masks are true or false.",
    BIAS: "Each bias is added where the solution adds it.",
}
_FEW_CASES = 0.15
_MAX_DECIMALS = 4


class TypeFault(NamedTuple):
    message: str
    surely_matters: bool


def differs_only_at_ties(attempt: Attempt) -> bool:
    """Whether it is one step off on a few cases. 1/8 is 0.12 or 0.13, by its last bit."""
    decimals = _solutions_decimals(attempt)
    if not decimals or len(attempt.wrong) > _FEW_CASES * len(attempt.answers):
        return False
    step = 10.0**-decimals
    return all(np.isclose(gap, step, rtol=0.01) for gap in _gaps(attempt))


def rounding_fault(attempt: Attempt) -> str | None:
    """What to say if its answers would be right, had they been rounded."""
    decimals = _solutions_decimals(attempt)
    if decimals is None:
        return None
    half_a_step = 0.5001 * 10.0**-decimals
    if max(_gaps(attempt)) > half_a_step:
        return None
    precision = f"{decimals} decimals" if decimals else "a whole number"
    return f"the result is not rounded to {precision}"


def _solutions_decimals(attempt: Attempt) -> int | None:
    """How many decimals the solution's answers have, if few, and if the wrong answers compare."""
    key = attempt.key
    if not attempt.wrong or key.solution.compare is not None:
        return None
    if key.signature.takes("x"):  # Sums of generated features have two decimals without rounding.
        return None
    for case in attempt.wrong:
        answer, expected = attempt.answers[case], key.expected(case)
        has_booleans = any(array.dtype.kind == "b" for array in expected.arrays)
        if has_booleans or not answer.has_form_of(expected) or not answer.finite:
            return None

    numbers = np.concatenate([key.expected(case).numbers for case in attempt.answers])
    for decimals in range(_MAX_DECIMALS + 1):
        if np.allclose(numbers.round(decimals), numbers, rtol=0, atol=1e-7):
            return decimals
    return None


def _gaps(attempt: Attempt) -> list[float]:
    """The largest difference in each wrong answer."""
    gaps = []
    for case in attempt.wrong:
        differences = attempt.key.expected(case).numbers - attempt.answers[case].numbers
        gaps.append(abs(differences).max(initial=0))
    return gaps


def type_fault(attempt: Attempt) -> TypeFault | None:
    """How the dtype of a right result is wrong, if it is."""
    if attempt.key.solution.compare is not None:
        return None
    for case in attempt.right:
        expected, answer = attempt.key.expected(case), attempt.answers[case]
        if answer.tensor_kinds == expected.tensor_kinds:
            continue
        # An empty tensor's dtype is often an accident.
        if not expected.numbers.size or not agree(expected, answer):
            continue
        for wanted, got in zip(expected.tensor_kinds, answer.tensor_kinds, strict=False):
            if wanted == "i" and got == "f":
                message = "the result holds floats, which cannot index: use torch.long"
                return TypeFault(message, surely_matters=_solution_gives_an_edge_list(attempt))
            if wanted == "b" and got != "b":
                message = "the result holds numbers, which cannot mask: use torch.bool"
                return TypeFault(message, surely_matters=False)
    return None


def _solution_gives_an_edge_list(attempt: Attempt) -> bool:
    """Whether each of its answers has one matrix, and that has two rows."""
    for case in attempt.answers:
        matrices = [shape for shape in attempt.key.expected(case).shapes if len(shape) == 2]
        if len(matrices) != 1 or matrices[0][0] != 2:
            return False
    return True
