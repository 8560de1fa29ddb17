"""Checks that gradients flow through a student's code, the *work*, as through the solution.

There are three checks: the backward pass runs, it reaches every weight, and it gives the right
gradient in the inputs. Each returns the feedback on a fault, or None.

An answer in ``Mode.GRADIENTS`` is a dict, with the inputs' gradients under "inputs", and the names
of the weights that get none under "cut_off".
"""

from gnncheck.grading.key.cases import TaskCase
from gnncheck.grading.running.answers import Answer
from gnncheck.grading.running.executor import Mode
from gnncheck.grading.scoring.side_by_side import SideBySide, are_close
from gnncheck.properties.engine.findings import error_of
from gnncheck.properties.laws.robustness import GRADIENTS, TRAINABLE

#: The feedback names at most this many weights that get no gradient.
_MOST_NAMED_WEIGHTS = 4


def gradient_fault(both: SideBySide) -> str | None:
    """How the work's gradients differ from the solution's, if they do."""
    if any(answer.changed_inputs for answer in both.attempt.answers.values()):
        return None  # That is reported already, and upsets autograd too.
    for case in both.usable_cases(Mode.GRADIENTS):
        if fault := _fault_on(both, case):
            return fault
    return None


def _fault_on(both: SideBySide, case: TaskCase) -> str | None:
    is_layer = both.attempt.key.is_layer
    wanted = _input_gradients(both.solution(case, Mode.GRADIENTS))
    has_input_gradients = wanted.numbers.any()
    if not is_layer and not has_input_gradients:
        return None  # There is nothing to differentiate.

    # The law GRADIENTS demands that the backward pass runs, and gives finite gradients.
    violation = both.violation(GRADIENTS, case)
    if violation and (error := error_of(violation.finding)):
        # A function may be written in NumPy. So failing to differentiate it is no fault.
        return f"its backward pass fails: {error}" if is_layer else None
    if both.work(case, Mode.GRADIENTS).error:
        return None  # That law has excused this error, and there is no gradient to compare.

    if fault := _fault_in_weights(both, case):
        return fault
    # Work with wrong results has wrong gradients too, and has already lost marks for that.
    if has_input_gradients and both.agree_in_eval_mode(case):
        return "its gradient is NaN or infinite" if violation else _fault_in_inputs(both, case)
    return None


def _fault_in_weights(both: SideBySide, case: TaskCase) -> str | None:
    in_work = both.work(case, Mode.GRADIENTS).value["cut_off"]
    in_solution = both.solution(case, Mode.GRADIENTS).value["cut_off"]
    if in_work and not in_solution:
        names = ", ".join(map(repr, in_work[:_MOST_NAMED_WEIGHTS]))
        return f"no gradient reaches {names}, as after detach() or .data, so it cannot learn"
    if both.violation(TRAINABLE, case):
        return (
            "some weights are missing from parameters(), so they cannot learn: "
            "keep layers in nn.ModuleList, and not in a plain list"
        )
    return None


def _fault_in_inputs(both: SideBySide, case: TaskCase) -> str | None:
    wanted = _input_gradients(both.solution(case, Mode.GRADIENTS))
    actual = _input_gradients(both.work(case, Mode.GRADIENTS))
    if are_close(wanted, actual):
        return None
    if not actual.numbers.any():
        return "no gradient reaches its input, so nothing before it can learn"
    if both.only_dropout_is_random(case):  # With other noise, right gradients could differ too.
        return "its gradient is wrong, as when one step is detached or goes through .item()"
    return None


def _input_gradients(backward: Answer) -> Answer:
    return Answer.of(backward.value["inputs"])
