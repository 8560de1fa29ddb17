"""Decides the mark for one task."""

import math
from contextlib import suppress

from gnncheck.grading import feedback
from gnncheck.grading.attempt import Attempt
from gnncheck.grading.diagnosis import diagnose
from gnncheck.grading.host import Callee, Exhausted, Stopped
from gnncheck.grading.key import Key
from gnncheck.grading.laws import is_informative, judge
from gnncheck.grading.marks import Example, Mark
from gnncheck.grading.structures import LARGE_FEATURES

#: The share of the points that the laws carry. Agreement with the solution carries the rest.
LAW_SHARE = 0.2
UNMATCHED = (
    "Its parameters could not be matched to the solution's. Either it computes something else, "
    "or it lays them out in a way that gnncheck does not know. A teacher should look at it."
)
_UNFINISHED = "It was right wherever it finished, but ran out of time or memory on very long paths."
_STOPPED = "It was right on every case until it stopped. A teacher should look at it."
_SOME = 5


def mark(key: Key, callee: Callee) -> Mark:
    attempt, result = Attempt(key, callee), Mark(key.task.name, 0, key.task.points)
    try:
        attempt.prepare()
        attempt.record([case for case in attempt.key.cases.all if not case.strenuous])
        attempt.rematch()
        if all("NotImplementedError" in (a.error or "") for a in attempt.answers.values()):
            result.summary = (
                "No marks: it is not implemented yet. Only code under this name counts."
            )
            return result
        if not attempt.wrong and not _finishes_strenuous(attempt):
            result.review.append(_UNFINISHED)
        result.laws = judge(attempt)
        informative = not attempt.wrong or is_informative(attempt)
    except Stopped as reason:
        result.summary = f"No marks: {reason}."
        if isinstance(reason, Exhausted) and len(attempt.answers) > _SOME and not attempt.wrong:
            result.review.append(_STOPPED)
        if attempt.current is not None:
            result.example = feedback.example(attempt, attempt.current)
        return result
    if not attempt.wrong and all(result.laws.values()):
        result.score, result.summary = (
            result.max_score,
            "It agrees with the solution on every case.",
        )
        return result

    shares = {case.share for case in attempt.answers}
    lost = list(dict.fromkeys(case.share for case in attempt.wrong))
    agreement = 1 - len(lost) / len(shares)
    kept = sum(result.laws.values()) / len(result.laws)
    earned = ((1 - LAW_SHARE) * agreement + LAW_SHARE * kept) * informative
    result.score = math.floor(100 * earned * result.max_score + 1e-6) / 100
    result.summary = _summary(attempt, lost, len(shares), informative)
    result.mistakes = diagnose(attempt, result.laws)
    if attempt.wrong:
        result.example = _example(attempt, result.laws.get("stateless", True))
        if not attempt.matched:
            result.review.append(UNMATCHED)
    return result


def _finishes_strenuous(attempt: Attempt) -> bool:
    for case in attempt.key.cases.all:
        if case.strenuous and not attempt.wrong:
            try:
                attempt.record([case])
            except Exhausted:
                return False
    return True


def _summary(attempt: Attempt, lost: list[tuple[str, str]], shares: int, informative: bool) -> str:
    if all(answer.error for answer in attempt.answers.values()):
        return "No marks: it gives no usable result on any case."
    if not informative:
        ran = [case for case in attempt.wrong if not attempt.answers[case].error]
        if any(attempt.answers[c].shapes != attempt.key.expected(c).shapes for c in ran):
            return "No marks: its result has the wrong shape."
        return "No marks: it fails on ordinary cases, or ignores part of the input."
    if not lost:
        return "It agrees with the solution on every case, but breaks a law."
    groups: dict[str, list[str]] = {}
    for chosen, group in lost:
        groups.setdefault(chosen, []).append(group)
    parts = (
        f"with {chosen}, " * bool(chosen) + " / ".join(each) for chosen, each in groups.items()
    )
    where = "every kind of case" if len(lost) == shares else "; ".join(parts)
    return f"It is wrong on {len(attempt.wrong)} of {len(attempt.answers)} cases: {where}."


def _example(attempt: Attempt, reduce: bool) -> Example:
    case = min(attempt.wrong, key=lambda case: (case.group == LARGE_FEATURES, case.size))
    answer = attempt.answers[case]
    with suppress(Stopped):  # The mark is decided, whatever the code does on smaller inputs.
        if reduce:
            case, answer = feedback.reduced(attempt, case)
    return feedback.example(attempt, case, answer)
