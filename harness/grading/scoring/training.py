"""Checks that a student's layer, the *work*, does in training mode what the solution does.

There are three checks: the work runs, it equals the solution once dropout is switched off, and it
has the solution's dropout. Each check returns the feedback on a fault, or None. Dropout in further
places is no fault.

``SideBySide`` calls both layers on the same case. In ``Mode.TRAINING`` an answer holds the results
of two calls, which show whether a layer is random. ``examine(case, function)`` runs the function
beside a layer, in that layer's process, and gives an answer whose ``plain`` is what it returned.
"""

from gnncheck.grading.key.cases import TaskCase
from gnncheck.grading.key.key import Key
from gnncheck.grading.running.answers import Answer
from gnncheck.grading.running.executor import Mode
from gnncheck.grading.running.output_dropout import drops_its_output
from gnncheck.grading.running.sampling import dropout_sites
from gnncheck.grading.scoring.distributions import distributions_differ
from gnncheck.grading.scoring.dropouts import Dropouts
from gnncheck.grading.scoring.side_by_side import SideBySide, shows_randomness
from gnncheck.properties.engine.findings import error_of
from gnncheck.properties.laws.robustness import GRADIENTS, TRAINABLE
from gnncheck.properties.laws.training import TRAINING

#: The statements of the laws on training. In grading, the first two ask for more than they do in
#: a check: the work must train as the solution does.
TRAINING_STATEMENTS = {
    TRAINING.name: "In training mode it runs, and does what the solution does.",
    GRADIENTS.name: "Gradients reach its weights and its input, as in the solution.",
    TRAINABLE.name: TRAINABLE.statement,
}
#: Comparing distributions takes many calls, so it is done on at most this many cases.
_MAX_SAMPLED_CASES = 2


class TrainingCheck:
    """Tries the work on one ordinary case for each setting that the task lists, such as heads=2."""

    def __init__(self, both: SideBySide) -> None:
        self._both = both
        self._key = both.attempt.key
        self._work = both.attempt.work
        self._sampled_cases = 0

    def fault(self) -> str | None:
        """How the work differs from the solution in training mode, if it does."""
        for case in self._both.usable_cases(Mode.TRAINING):
            if fault := self._crash(case) or self._difference(case):
                return fault
        return None

    def adds_dropout_on_output(self) -> bool:
        """Whether the work applies dropout after its last weight, and the solution does not."""
        for case in self._both.usable_cases(Mode.TRAINING):
            is_random = shows_randomness(self._both.work(case, Mode.TRAINING))
            if not is_random:
                continue
            # Each of the two answers is True, False, or None after an error, which proves nothing.
            # The solution's is None when a student checks their work without the solution's code.
            work_drops_output = self._work.examine(case, drops_its_output).plain
            if work_drops_output is True and self._solution_drops_output(case) is False:
                return True
        return False

    def _solution_drops_output(self, case: TaskCase) -> object:
        cache_name = f"output dropout of case {self._key.cases.probe_per_combination.index(case)}"
        return self._key.cached_examination(cache_name, case, drops_its_output).plain

    def _crash(self, case: TaskCase) -> str | None:
        """The feedback if the work fails in training mode, where the solution does not."""
        violation = self._both.violation(TRAINING, case)
        if violation is None:
            return None
        reason = error_of(violation.finding) or "its result is NaN or infinite"
        return f"it fails in training mode: {reason}"

    def _difference(self, case: TaskCase) -> str | None:
        both = self._both
        if not self._key.task.agreement:
            return None  # The task is marked by laws alone, so the work may differ.
        actual = both.work(case, Mode.TRAINING)
        if actual.error:
            return None  # `_crash` found the work not to blame, and there is no result to compare.

        solution_is_random = shows_randomness(both.solution(case, Mode.TRAINING))
        if solution_is_random and not shows_randomness(actual):
            return "nothing is random in training mode, so the dropout is missing or never on"
        if both.are_close_in(Mode.TRAINING, case):
            return None
        if not both.agree_in_eval_mode(case):
            return None  # The work is wrong in any mode, and has already lost marks for that.
        if fault := self._difference_without_dropout(case):
            return fault
        return self._difference_in_dropout(case) if solution_is_random else None

    def _difference_without_dropout(self, case: TaskCase) -> str | None:
        can_be_compared = self._both.only_dropout_is_random(case)
        if can_be_compared and not self._both.are_close_in(Mode.TRAINING_WITHOUT_DROPOUT, case):
            return "it computes something else in training mode, dropout aside"
        return None

    def _difference_in_dropout(self, case: TaskCase) -> str | None:
        """Compare the calls of torch's dropout. If that is inconclusive, compare distributions."""
        if dropouts := self._calls_of_dropout(case):
            if dropouts.only_adds_some:
                return None
            if dropouts.fault:
                return dropouts.fault
        if self._sampled_cases == _MAX_SAMPLED_CASES:
            return None
        self._sampled_cases += 1
        wanted = self._both.solution(case, Mode.TRAINING_MANY_DRAWS)
        if distributions_differ(wanted, self._both.work(case, Mode.TRAINING_MANY_DRAWS)):
            return "its dropout has another rate, scale or place than the task asks for"
        return None

    def _calls_of_dropout(self, case: TaskCase) -> Dropouts | None:
        """Both layers' calls of dropout. None if they are unknown, or something else is random."""
        wanted = solution_dropouts(self._key, case)
        if wanted.error or not self._both.only_dropout_is_random(case):
            return None
        return Dropouts.of(wanted, self._work.examine(case, dropout_sites))


def solution_dropouts(key: Key, case: TaskCase) -> Answer:
    """For each of the solution's calls of dropout, its rate and a summary of its input."""
    cache_name = f"dropouts of case {key.cases.probe_per_combination.index(case)}"
    return key.cached_examination(cache_name, case, dropout_sites)
