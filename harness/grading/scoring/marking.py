"""Decides the mark for one task. ``mark`` is the way in.

The *key* holds the task's cases and solutions, and the *executor* runs the student's definition.
The definition is *stopped* if it crashes its process, or runs out of time or memory. That
definition is also called the *work*. A mark's ``review`` lists doubts for the teacher to look into.

A mark's ``behaviour`` is a digest that is equal for students whose answers go wrong in the same
way, so that the teacher can review those students together.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from gnncheck.grading.key.key import Key
from gnncheck.grading.key.work import Work
from gnncheck.grading.records.marks import Mark
from gnncheck.grading.running.executor import Executor
from gnncheck.grading.scoring import doubts
from gnncheck.grading.scoring.agreement import score_agreement
from gnncheck.grading.scoring.attempt import Attempt
from gnncheck.grading.scoring.behaviour import behaviour
from gnncheck.grading.scoring.designs import score_design
from gnncheck.grading.scoring.explaining import explain
from gnncheck.grading.scoring.methods import WrittenCode, allows_method
from gnncheck.grading.scoring.preparing import collect_answers
from gnncheck.grading.scoring.printing import shown_input
from gnncheck.sandbox.errors import Exhausted, Stopped

#: Work that stops after more right answers than this may be right, and only slow.
_FEW_ANSWERS = 5
_NOT_IMPLEMENTED = "No marks: it is not implemented yet. Only code under this name counts."


class Decision(NamedTuple):
    """A mark whose score is final. ``attempt`` is None if the work was never called.

    ``other_attempts`` are those under the task's other solutions.
    """

    mark: Mark
    attempt: Attempt | None = None
    other_attempts: Sequence[Attempt] = ()

    def explained(self) -> Mark:
        """The mark with all of its feedback. This runs the work again, if it lost marks."""
        if self.attempt is not None:
            if self.mark.score < self.mark.max_score:
                explain(self.attempt, self.mark, self.other_attempts)
            self.mark.behaviour = behaviour(self.attempt, self.mark)
        return self.mark


def mark(key: Key, executor: Executor) -> Mark:
    """The best mark that any of the task's solutions gives the work, with its feedback."""
    return decide(key, executor).explained()


def decide(key: Key, executor: Executor) -> Decision:
    """The best mark that any of the task's solutions gives the work."""
    task = key.task
    try:
        code = WrittenCode.of(executor)
    except Stopped as reason:
        return Decision(Mark(task.name, 0, task.points, f"No marks: {reason}."))
    if code.is_handed_out(key):
        summary = "No marks: it is still the code that was handed out."
        return Decision(Mark(task.name, 0, task.points, summary, behaviour="given", code=code.text))

    best = _mark_by(key, executor)
    if best.mark.score < task.points:
        decisions = [best, *(_mark_by(other, executor) for other in key.keys_of_other_solutions())]
        best, *others = sorted(decisions, key=lambda each: -each.mark.score)
        best = best._replace(other_attempts=[each.attempt for each in others if each.attempt])
    if best.mark.score < task.points:
        with suppress(Stopped):
            best.mark.review += executor.doubts()
    best.mark.code = code.text
    return best


def _mark_by(key: Key, executor: Executor) -> Decision:
    """The mark that this key's one solution gives the work."""
    attempt = Attempt(key, Work(executor, key.cases, key.is_layer))
    try:
        executor.set_rules(replace(key.rules, forbid=key.task.forbid))
        collect_answers(attempt)
        return Decision(_score(attempt), attempt)
    except Stopped as reason:
        return Decision(_mark_of_stopped_work(attempt, reason), attempt)


def _score(attempt: Attempt) -> Mark:
    task = attempt.key.task
    result = Mark(task.name, score=0, max_score=task.points)
    if all("NotImplementedError" in (answer.error or "") for answer in attempt.answers.values()):
        result.summary = _NOT_IMPLEMENTED
        return result
    if not allows_method(attempt, result):
        return result

    if task.agreement:  # The work must agree with the solution, and not only keep the task's laws.
        score_agreement(attempt, result)
    else:
        score_design(attempt, result)
    return result


def _mark_of_stopped_work(attempt: Attempt, reason: Stopped) -> Mark:
    task, work = attempt.key.task, attempt.work
    if "NotImplementedError" in str(reason):  # The constructor is still the starter's blank.
        return Mark(task.name, score=0, max_score=task.points, summary=_NOT_IMPLEMENTED)
    result = Mark(task.name, score=0, max_score=task.points, summary=f"No marks: {reason}.")
    was_right_so_far = len(attempt.answers) > _FEW_ANSWERS and not attempt.wrong
    if isinstance(reason, Exhausted) and was_right_so_far:
        result.review.append(doubts.STOPPED)
    elif attempt.is_matching_weights:
        result.review.append(doubts.STOPPED_IN_MATCHING)
    if work.current is not None:  # The case that it was stopped on.
        weights = work.weights.get(work.current.variant, {})
        result.example = shown_input(attempt.key, work.current, weights)
    return result
