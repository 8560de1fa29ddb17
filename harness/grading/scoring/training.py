"""Checks that a student's code, the *work*, can be trained as the solution can.

The engine's laws judge what must hold of any model. This file adds comparisons with the solution,
in training mode and in a backward pass. An answer in training mode holds several *draws*: the
results of repeated calls, which differ if dropout is on. An answer in ``Mode.GRADIENTS`` is a dict,
with the inputs' gradients under "inputs", and the weights that get none under "cut_off".
"""

from functools import cache

from gnncheck.grading.key.cases import TaskCase
from gnncheck.grading.key.key import Key
from gnncheck.grading.running.answers import Answer, agree, distance
from gnncheck.grading.running.callee import Mode
from gnncheck.grading.running.sampling import dropout_sites
from gnncheck.grading.scoring.attempt import Attempt
from gnncheck.grading.scoring.distributions import distributions_differ
from gnncheck.grading.scoring.dropouts import Dropouts
from gnncheck.grading.scoring.models import judge_cases, same_layer
from gnncheck.properties.engine.findings import error_of
from gnncheck.properties.engine.judge import JudgedFinding
from gnncheck.properties.engine.law import Law
from gnncheck.properties.laws.robustness import GRADIENTS, TRAINABLE
from gnncheck.properties.laws.training import TRAINING

#: The statements of the laws on training. In grading, the first two ask for more than they do in
#: a check: the work must train as the solution does.
TRAINING_STATEMENTS = {
    TRAINING.name: "In training mode it runs, and does what the solution does.",
    GRADIENTS.name: "Gradients reach its weights and its input, as in the solution.",
    TRAINABLE.name: TRAINABLE.statement,
}
_UNREGISTERED = (
    "some weights are missing from parameters(), so they cannot learn: "
    "keep layers in nn.ModuleList, and not in a plain list"
)
#: Comparing distributions takes many calls, so it is done on at most this many cases.
_MAX_SAMPLED_CASES = 2
#: Gradients and batch statistics lose more digits than results do, by up to this factor.
_LOOSER = 10


class TrainingCheck:
    """Tries the work on an ordinary case for each of the task's choices."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._key = attempt.key
        self._expected = attempt.key.expected
        self._ask = cache(attempt.work.ask)
        self._eval_mode = attempt.work.eval_mode
        self._sampled_cases = 0

    def training_fault(self) -> str | None:
        """How a layer differs from the solution in training mode, if it does."""
        faults = map(self._training_fault_on, self._usable_cases(Mode.TRAINING))
        return next(filter(None, faults), None)

    def gradient_fault(self) -> str | None:
        """How its gradients differ from the solution's, if they do."""
        if any(answer.changed_inputs for answer in self._attempt.answers.values()):
            return None  # That is reported already, and upsets autograd too.
        faults = map(self._gradient_fault_on, self._usable_cases(Mode.GRADIENTS))
        return next(filter(None, faults), None)

    def _usable_cases(self, mode: Mode) -> list[TaskCase]:
        """The cases on which the solution runs in this mode, and the work runs in eval mode."""
        usable = []
        for case in self._key.cases.each_choice:
            wanted = self._expected(case, mode)
            if wanted.is_sound and not self._ask(case, self._eval_mode).error:
                usable.append(case)
        return usable

    def _failure(self, law: Law, case: TaskCase) -> JudgedFinding | None:
        """The engine's finding against the work, unless the solution breaks the law too."""
        judged = judge_cases(law, [case], same_layer(self._ask), eval_mode=self._eval_mode)
        if judged is None or judge_cases(law, [case], same_layer(self._expected)) is not None:
            return None
        return judged

    def _agrees_in_eval_mode(self, case: TaskCase) -> bool:
        return agree(self._expected(case), self._ask(case, self._eval_mode))

    def _is_random_without_dropout(self, case: TaskCase) -> bool:
        mode = Mode.TRAINING_WITHOUT_DROPOUT
        return draws_differ(self._expected(case, mode)) or draws_differ(self._ask(case, mode))

    def _training_fault_on(self, case: TaskCase) -> str | None:
        """The feedback on how the work differs in training mode on this case, or None."""
        if judged := self._failure(TRAINING, case):
            reason = error_of(judged.finding) or "its result is NaN or infinite"
            return f"it fails in training mode: {reason}"
        wanted = self._expected(case, Mode.TRAINING)
        actual = self._ask(case, Mode.TRAINING)
        if actual.error or not self._key.task.agreement:
            return None

        if draws_differ(wanted) and not draws_differ(actual):
            return "nothing is random in training mode, so the dropout is missing or never on"
        if _are_close(wanted, actual) or not self._agrees_in_eval_mode(case):
            return None
        # Dropout that the solution lacks is no fault, so the rest is compared without it.
        if not self._is_random_without_dropout(case):
            mode = Mode.TRAINING_WITHOUT_DROPOUT
            if not _are_close(self._expected(case, mode), self._ask(case, mode)):
                return "it computes something else in training mode, dropout aside"
        if not draws_differ(wanted):
            return None
        dropouts = self._dropouts(case)
        if dropouts and dropouts.only_adds_some:
            return None
        if dropouts and dropouts.fault:
            return dropouts.fault
        if self._sampled_cases < _MAX_SAMPLED_CASES:
            self._sampled_cases += 1
            mode = Mode.TRAINING_OFTEN
            if distributions_differ(self._expected(case, mode), self._ask(case, mode)):
                return "its dropout has another rate, scale or place than the task asks for"
        return None

    def _dropouts(self, case: TaskCase) -> Dropouts | None:
        """None unless torch's own dropout is all that is random, in the work and the solution."""
        wanted = solution_dropouts(self._key, case)
        if wanted.error or self._is_random_without_dropout(case):
            return None
        return Dropouts.of(wanted, self._attempt.work.examine(case, dropout_sites))

    def _gradient_fault_on(self, case: TaskCase) -> str | None:
        """The feedback on how the work's gradients differ on this case, or None."""
        in_solution = self._expected(case, Mode.GRADIENTS).value
        wanted = Answer.of(in_solution["inputs"])
        if not self._key.is_layer and not wanted.numbers.any():
            return None
        judged = self._failure(GRADIENTS, case)
        if judged and (error := error_of(judged.finding)):
            # A function may be written in NumPy. Its error on gradients then misleads nobody.
            return f"its backward pass fails: {error}" if self._key.is_layer else None
        backward = self._ask(case, Mode.GRADIENTS)
        if backward.error:
            return None

        in_work = backward.value
        if in_work["cut_off"] and not in_solution["cut_off"]:
            names = ", ".join(map(repr, in_work["cut_off"][:4]))
            return f"no gradient reaches {names}, as after detach() or .data, so it cannot learn"
        if self._failure(TRAINABLE, case):
            return _UNREGISTERED

        actual = Answer.of(in_work["inputs"])
        # Work with wrong results has wrong gradients too, and has already lost marks for that.
        if not wanted.numbers.any() or not self._agrees_in_eval_mode(case):
            return None
        if judged:
            return "its gradient is NaN or infinite"
        if _are_close(wanted, actual):
            return None
        if not actual.numbers.any():
            return "no gradient reaches its input, so nothing before it can learn"
        if self._is_random_without_dropout(case):
            return None
        return "its gradient is wrong, as when one step is detached or goes through .item()"


def draws_differ(two_draws: Answer) -> bool:
    """Whether the two draws in a training-mode answer differ, so that something is random."""
    if two_draws.error:
        return False
    first, second = two_draws.arrays[0]
    return not agree(Answer.of(first), Answer.of(second))


def _are_close(expected: Answer, actual: Answer) -> bool:
    return distance(expected, actual) <= _LOOSER


def solution_dropouts(key: Key, case: TaskCase) -> Answer:
    """The rate of each of the solution's dropouts, and what it is given."""
    name = f"dropouts of case {key.cases.each_choice.index(case)}"
    return key.examined(name, case, dropout_sites)
