"""Runs a student's code, the *work*, and the solution on the same case, in any ``Mode``.

``training.py`` and ``gradients.py`` share it. An answer in a training mode holds *draws*: the
results of repeated calls, which differ if something is random.
"""

from functools import cache

from gnncheck.grading.key.cases import TaskCase
from gnncheck.grading.running.answers import Answer, agree, distance
from gnncheck.grading.running.executor import Mode
from gnncheck.grading.scoring.attempt import Attempt
from gnncheck.grading.scoring.models import judge_cases, same_layer
from gnncheck.properties.engine.judge import JudgedFinding
from gnncheck.properties.engine.law import Law

#: Gradients and batch statistics lose more digits than results do, so they may differ by this many
#: times the usual tolerance.
_MOST_TOLERANCES = 10


class SideBySide:
    """``solution(case, mode)`` and ``work(case, mode)`` give their answers. No call is repeated."""

    def __init__(self, attempt: Attempt) -> None:
        self.attempt = attempt
        self.solution = attempt.key.expected
        self.work = cache(attempt.work.ask)
        # For work that leaves its dropout on, this is eval mode with dropout switched off.
        self._eval_mode = attempt.work.eval_mode

    def usable_cases(self, mode: Mode) -> list[TaskCase]:
        """An ordinary case for each setting that the task lists, such as heads=2.

        A case is left out if the solution fails on it in this mode, or the work does in eval mode.
        """
        usable = []
        for case in self.attempt.key.cases.probe_per_combination:
            if (
                self.solution(case, mode).is_finite_result
                and not self.work(case, self._eval_mode).error
            ):
                usable.append(case)
        return usable

    def violation(self, law: Law, case: TaskCase) -> JudgedFinding | None:
        """How the work breaks the law. None if it keeps it, or if the solution breaks it too."""
        in_work = judge_cases(law, [case], same_layer(self.work), eval_mode=self._eval_mode)
        if in_work is None:
            return None
        in_solution = judge_cases(law, [case], same_layer(self.solution))
        return in_work if in_solution is None else None

    def agree_in_eval_mode(self, case: TaskCase) -> bool:
        return agree(self.solution(case), self.work(case, self._eval_mode))

    def are_close_in(self, mode: Mode, case: TaskCase) -> bool:
        return are_close(self.solution(case, mode), self.work(case, mode))

    def only_dropout_is_random(self, case: TaskCase) -> bool:
        """Whether both repeat themselves in training mode, once torch's dropout is switched off."""
        mode = Mode.TRAINING_WITHOUT_DROPOUT
        return not (
            shows_randomness(self.solution(case, mode)) or shows_randomness(self.work(case, mode))
        )


def shows_randomness(two_draws: Answer) -> bool:
    """Whether the two draws in a training-mode answer differ, so that something is random."""
    if two_draws.error:
        return False
    first, second = two_draws.arrays[0]
    return not agree(Answer.of(first), Answer.of(second))


def are_close(expected: Answer, actual: Answer) -> bool:
    return distance(expected, actual) <= _MOST_TOLERANCES
