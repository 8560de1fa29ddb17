"""What a student's definition gave on a task's cases.

The *work* is that definition, a function or a layer class, ready to be called. The *key* holds the
task's cases and the solution's answers, and decides whether an answer is accepted.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from gnncheck.grading.key.cases import TaskCase
from gnncheck.grading.key.key import Key
from gnncheck.grading.key.work import Work
from gnncheck.grading.matching.matcher import Fit
from gnncheck.grading.running.answers import Answer, agree
from gnncheck.grading.running.callee import Mode

#: Even nonsense is right on a few cases, such as those with features of zero. So work that is
#: wrong on this share of the cases counts as never right.
_NEARLY_ALL = 0.9


@dataclass
class Attempt:
    """One student's work on one task. ``preparing.py`` gets it ready to be compared with the key.

    Attributes:
        is_deterministic: whether two calls in eval mode agree.
        is_being_matched: whether the search for weights that make it equal the solution is running.
        fits: what that search found, for each way of calling the constructor.
        answers: what it gave for each case so far.
    """

    key: Key
    work: Work
    is_deterministic: bool = True
    is_being_matched: bool = False
    fits: Sequence[Fit] = ()
    answers: dict[TaskCase, Answer] = field(default_factory=dict)
    _accepted: dict[TaskCase, bool] = field(default_factory=dict)

    def record(self, cases: Sequence[TaskCase]) -> None:
        """Ask about each case and judge the answers, even if the work is stopped part way."""
        given = {}
        try:
            for case, answer in zip(cases, self.work.ask_each(cases), strict=True):
                given[case] = answer
        finally:
            # Judging runs the solution. It waits until now, so as not to use up the work's time.
            for case, answer in given.items():
                self.answers[case] = answer
                self._accepted[case] = self.key.accepts(case, answer)

    def accept_all(self) -> None:
        """Count every answer so far as right, whatever the key said of it."""
        self._accepted = dict.fromkeys(self._accepted, True)

    @property
    def wrong(self) -> list[TaskCase]:
        """The cases so far whose answers the key does not accept."""
        return [case for case, accepted in self._accepted.items() if not accepted]

    @property
    def right(self) -> list[TaskCase]:
        return [case for case, accepted in self._accepted.items() if accepted]

    @property
    def is_matched(self) -> bool:
        """Whether its weights are known to stand for the solution's."""
        return Fit.WRONG not in self.fits and Fit.UNMATCHED not in self.fits

    @property
    def leaves_dropout_on(self) -> bool:
        """Whether only dropout makes it random in eval mode. It is then marked with dropout off."""
        return self.work.eval_mode is Mode.EVAL_WITHOUT_DROPOUT

    @property
    def is_random(self) -> bool:
        """Whether its answers vary even without dropout, so that none can be compared."""
        return not self.is_deterministic and not self.leaves_dropout_on

    @property
    def varies(self) -> bool:
        """Whether it has given two different results."""
        results = {answer.fingerprint for answer in self.answers.values() if not answer.error}
        return len(results) > 1

    @property
    def is_sometimes_right(self) -> bool:
        """Whether it is right on more cases than nonsense would be."""
        return len(self.wrong) < _NEARLY_ALL * len(self.answers)

    def ignores_its_input(self) -> bool:
        """Whether the work always fails, or ignores an input.

        Such work may keep a law trivially, as a constant output is invariant to everything.
        """
        if all(answer.error for answer in self.answers.values()):
            return True
        expected = [self.key.expected(case) for case in self.answers]
        solution_varies = len({answer.fingerprint for answer in expected}) > 1
        if solution_varies and not self.varies:
            return True
        can_change_one_input = bool(self.key.cases.contrasts)
        if can_change_one_input:
            return not self._notices_each_input()
        # Answers whose shapes alone follow the input, such as zeros for each node, ignore it too.
        return _varies_in_values(expected) and not _varies_in_values(list(self.answers.values()))

    def _notices_each_input(self) -> bool:
        """Whether, for some choice of arguments, each input that matters changes the work's answer.

        A contrast is a pair of cases that differ in one input. That input matters if the solution's
        answers to the two differ. All the contrasts for one choice share their first case.
        """
        notices_all: dict[TaskCase, bool] = {}  # By the first case.
        for case, changed in self.key.cases.contrasts:
            before, after = self.work.ask(case), self.work.ask(changed)
            misses_change = self._change_matters(case, changed) and agree(before, after)
            is_usable = self._is_usable(case, before)
            if is_usable and not misses_change:
                notices_all.setdefault(case, True)
            else:
                notices_all[case] = False
        return any(notices_all.values())

    def _change_matters(self, case: TaskCase, changed: TaskCase) -> bool:
        """Whether the solution answers the changed case too, and differently."""
        before, after = self.key.expected(case), self.key.expected(changed)
        return not after.error and not agree(before, after)

    def _is_usable(self, case: TaskCase, answer: Answer) -> bool:
        """Whether the answer has the solution's shapes, or is accepted although it has not."""
        has_right_shape = not answer.error and answer.shapes == self.key.expected(case).shapes
        return has_right_shape or self.key.accepts(case, answer)


def _varies_in_values(answers: Sequence[Answer]) -> bool:
    """Whether two results differ although they have one shape."""
    results = [answer for answer in answers if not answer.error]
    shapes = {tuple(answer.shapes) for answer in results}
    return len({answer.fingerprint for answer in results}) > len(shapes)
