"""Recognises a student's results that are right except for their rounding or their dtype.

An *attempt* holds the student's answer to each case, and its *key* holds the solution's. Where the
solution rounds its results, a *step* is one unit of the last decimal, such as 0.01.

The wording for a misplaced bias is here too. That fault is found while weights are matched.
"""

import numpy as np

from gnncheck.grading.running.answers import agree
from gnncheck.grading.scoring.attempt import Attempt

#: The names under which feedback lists these faults among the laws.
ROUNDING = "rounding"
RESULT_TYPE = "result_type"
BIAS = "bias"
MISPLACED_BIAS = "a bias is added at another step than the task asks for, as before an aggregation"
FLOAT_INDICES = "the result holds floats, which cannot index: use torch.long"
NUMBERS_AS_MASK = "the result holds numbers, which cannot mask: use torch.bool"
STATEMENTS = {
    ROUNDING: "The result is rounded as the solution's is.",
    RESULT_TYPE: "An edge list holds whole numbers, and masks are true or false.",
    BIAS: "Each bias is added where the solution adds it.",
}
#: Rounding ties are rare, so they explain wrong answers on at most this share of the cases.
_FEW_CASES = 0.15
#: The solution is taken to round its results if they never have more decimals than this.
_MAX_DECIMALS = 4


def differs_only_at_ties(attempt: Attempt) -> bool:
    """Whether the wrong answers are few, and each is off by exactly one step.

    That happens to right code at a rounding tie: 0.125 rounds to 0.12 or to 0.13, depending on the
    float error in computing it.
    """
    decimals = _solutions_decimals(attempt)
    if not decimals or len(attempt.wrong) > _FEW_CASES * len(attempt.answers):
        return False
    step = 10.0**-decimals
    return all(np.isclose(each, step, rtol=0.01) for each in _largest_differences(attempt))


def rounding_fault(attempt: Attempt) -> str | None:
    """The feedback if the wrong answers only lack the solution's rounding. Otherwise None."""
    decimals = _solutions_decimals(attempt)
    if decimals is None:
        return None
    half_a_step = 0.5001 * 10.0**-decimals  # Rounding moves a value this far, plus float error.
    if max(_largest_differences(attempt)) > half_a_step:
        return None
    precision = f"{decimals} decimals" if decimals else "a whole number"
    return f"the result is not rounded to {precision}"


def _solutions_decimals(attempt: Attempt) -> int | None:
    """How many decimals the solution rounds to, or None if rounding cannot explain the attempt.

    It cannot if nothing is wrong, if the teacher's `compare` decides what is right, if some wrong
    answer differs in more than its numbers, or if the solution does not round.
    """
    key = attempt.key
    if not attempt.wrong or not key.has_one_right_answer:
        return None
    # Generated features have two decimals. So do their sums, although the solution never rounds.
    if key.signature.takes("x"):
        return None
    for case in attempt.wrong:
        answer, expected = attempt.answers[case], key.expected(case)
        has_booleans = any(array.dtype.kind == "b" for array in expected.arrays)
        if has_booleans or not answer.has_structure_of(expected) or not answer.finite:
            return None

    numbers = np.concatenate([key.expected(case).numbers for case in attempt.answers])
    for decimals in range(_MAX_DECIMALS + 1):
        if np.allclose(numbers.round(decimals), numbers, rtol=0, atol=1e-7):
            return decimals
    return None


def _largest_differences(attempt: Attempt) -> list[float]:
    """The largest difference in each wrong answer."""
    largest = []
    for case in attempt.wrong:
        differences = attempt.key.expected(case).numbers - attempt.answers[case].numbers
        largest.append(abs(differences).max(initial=0))
    return largest


def type_fault(attempt: Attempt) -> str | None:
    """The feedback if right values come in a dtype that cannot be used as the solution's can."""
    if not attempt.key.has_one_right_answer:
        return None
    for case in attempt.right:
        expected, answer = attempt.key.expected(case), attempt.answers[case]
        if answer.tensor_kinds == expected.tensor_kinds:
            continue
        # An empty tensor's dtype is often an accident.
        if not expected.numbers.size or not agree(expected, answer):
            continue
        # These are NumPy's letters: "i" for integers, "f" for floats and "b" for booleans.
        for wanted, got in zip(expected.tensor_kinds, answer.tensor_kinds, strict=False):
            # Other whole numbers, such as degrees, serve as well in floats.
            if wanted == "i" and got == "f" and _solution_gives_an_edge_list(attempt):
                return FLOAT_INDICES
            if wanted == "b" and got != "b":
                return NUMBERS_AS_MASK
    return None


def _solution_gives_an_edge_list(attempt: Attempt) -> bool:
    """Whether each of the solution's answers has just one matrix, of shape [2, edges]."""
    for case in attempt.answers:
        matrices = [shape for shape in attempt.key.expected(case).shapes if len(shape) == 2]
        if len(matrices) != 1 or matrices[0][0] != 2:
            return False
    return True
