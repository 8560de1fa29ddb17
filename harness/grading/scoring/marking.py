"""Decides the mark for one task. ``mark`` is the way in.

The *key* holds the task's cases and solutions, and the *callee* runs the student's definition. The
definition is *stopped* if it crashes its process, or runs out of time or memory.
That definition is also called the *work*. A mark's ``review`` lists doubts for the teacher to look
into. A *ready-made* layer is one from a library.
"""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace

from gnncheck.grading.key.cases import TaskCase
from gnncheck.grading.key.key import Key
from gnncheck.grading.key.work import Work
from gnncheck.grading.records.marks import Mark
from gnncheck.grading.running.callee import Callee, Mode
from gnncheck.grading.scoring import doubts
from gnncheck.grading.scoring.agreement import score_agreement
from gnncheck.grading.scoring.attempt import Attempt
from gnncheck.grading.scoring.designs import score_design
from gnncheck.grading.scoring.preparing import collect_answers
from gnncheck.grading.scoring.printing import shown_input
from gnncheck.sandbox.errors import Exhausted, Stopped

#: Work that stops after more right answers than this may be right, and only slow.
_FEW_ANSWERS = 5


def mark(key: Key, callee: Callee) -> Mark:
    """The best mark that any of the task's solutions gives the work."""
    best = _mark_by(key, callee)
    if best.score < best.max_score:
        for other in key.others():
            best = max(best, _mark_by(other, callee), key=lambda each: each.score)
    if best.score < best.max_score:
        with suppress(Stopped):
            best.review += callee.doubts()
    if key.is_nearly_constant:
        best.review.append(doubts.NEARLY_CONSTANT)
    return best


def _mark_by(key: Key, callee: Callee) -> Mark:
    """The mark that this key's one solution gives the work."""
    attempt = Attempt(key, Work(callee, key.cases, key.is_layer))
    try:
        callee.set_rules(replace(key.rules, forbid=key.task.forbid))
        collect_answers(attempt)
        return _score(attempt)
    except Stopped as reason:
        return _mark_of_stopped_work(attempt, reason)


def _score(attempt: Attempt) -> Mark:
    task = attempt.key.task
    result = Mark(task.name, score=0, max_score=task.points)
    if all("NotImplementedError" in (answer.error or "") for answer in attempt.answers.values()):
        result.summary = "No marks: it is not implemented yet. Only code under this name counts."
        return result

    forbidden, ready_made = _libraries_run(attempt)
    if forbidden:
        result.summary = f"No marks: it runs {forbidden!r}, which this task forbids."
        result.review.append(f"The work may be right, but is not its own. {doubts.LOOK}")
        return result
    if ready_made and _solution_is_written_out(attempt.key):
        result.review.append(f"A library's layer does the work: {ready_made!r}. {doubts.LOOK}")

    if task.agreement:  # The work must agree with the solution, and not only keep the task's laws.
        score_agreement(attempt, result)
    else:
        score_design(attempt, result)
    return result


def _mark_of_stopped_work(attempt: Attempt, reason: Stopped) -> Mark:
    task, work = attempt.key.task, attempt.work
    result = Mark(task.name, score=0, max_score=task.points, summary=f"No marks: {reason}.")
    was_right_so_far = len(attempt.answers) > _FEW_ANSWERS and not attempt.wrong
    if isinstance(reason, Exhausted) and was_right_so_far:
        result.review.append(doubts.STOPPED)
    elif attempt.is_being_matched:
        result.review.append(doubts.STOPPED_IN_MATCHING)
    if work.current is not None:  # The case that it was stopped on.
        weights = work.weights.get(work.current.variant, {})
        result.example = shown_input(attempt.key, work.current, weights)
    return result


def _libraries_run(attempt: Attempt) -> tuple[str, str]:
    """The forbidden code that the work runs, and the ready-made layers, each as a list in words."""
    cases = attempt.key.cases.each_choice[:1]
    if attempt.key.task.forbid:
        # Watched calls are slow, so only the middle case is watched in each share: each set of
        # cases with the same kind of input and the same choices.
        shares: dict[tuple[str, str], list[TaskCase]] = defaultdict(list)
        for case in attempt.answers:
            shares[case.share].append(case)
        cases += [share[len(share) // 2] for share in shares.values()]

    forbidden: set[str] = set()
    ready_made: set[str] = set()
    for answer in attempt.work.ask_each(cases, Mode.LIBRARIES):
        if not answer.error:
            seen = answer.value
            forbidden.update(seen["forbidden"])
            ready_made.update(seen["ready_made"])
    return ", ".join(sorted(forbidden)), ", ".join(sorted(ready_made))


def _solution_is_written_out(key: Key) -> bool:
    """Whether the solution is known to run no ready-made layer itself."""
    seen = key.expected(key.cases.each_choice[0], Mode.LIBRARIES)
    return not seen.error and not seen.value["ready_made"]
