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
from gnncheck.grading.running.answers import Answer
from gnncheck.grading.running.executor import Mode

#: Even nonsense is right on a few cases, such as those with features of zero. So work that is
#: wrong on this share of the cases counts as never right.
_NEARLY_ALL = 0.9


@dataclass
class Attempt:
    """One student's work on one task. ``preparing.py`` gets it ready to be compared with the key.

    Attributes:
        is_deterministic: whether two calls in eval mode agree.
        is_matching_weights: whether gnncheck is now searching for weights under which the student's
            layer equals the solution.
        fits: what that search found, for each way of calling the layer's constructor.
        answers: what the work gave for each case so far.
        is_repeatable: whether asking again gives the same answers, which feedback relies on.
        makes_known_mistake: whether the work makes one of the mistakes that the teacher listed.
        wrong_only_in_frequency: in a task with a random result, the cases whose results are
            possible, but come too often or too seldom.
    """

    key: Key
    work: Work
    is_deterministic: bool = True
    is_matching_weights: bool = False
    fits: Sequence[Fit] = ()
    answers: dict[TaskCase, Answer] = field(default_factory=dict)
    is_repeatable: bool = False
    makes_known_mistake: bool = False
    wrong_only_in_frequency: set[TaskCase] = field(default_factory=set)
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

    def reject(self, cases: Sequence[TaskCase], is_near_miss: bool) -> None:
        """Count these answers as wrong, since they are drawn from another distribution.

        With ``is_near_miss``, those that were accepted until now join ``wrong_only_in_frequency``.
        """
        if is_near_miss:
            self.wrong_only_in_frequency.update(case for case in cases if self._accepted[case])
        self._accepted.update(dict.fromkeys(cases, False))

    @property
    def wrong(self) -> list[TaskCase]:
        """The cases so far whose answers the key does not accept."""
        return [case for case, accepted in self._accepted.items() if not accepted]

    @property
    def right(self) -> list[TaskCase]:
        return [case for case, accepted in self._accepted.items() if accepted]

    @property
    def weights_are_matched(self) -> bool:
        """Whether the weights that the work was given are known to stand for the solution's."""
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
    def gives_different_results(self) -> bool:
        """Whether it has given two different results."""
        results = {answer.fingerprint for answer in self.answers.values() if not answer.error}
        return len(results) > 1

    @property
    def is_sometimes_right(self) -> bool:
        """Whether it is right on more cases than nonsense would be."""
        return len(self.wrong) < _NEARLY_ALL * len(self.answers)
