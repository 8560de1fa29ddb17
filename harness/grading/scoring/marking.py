"""Decides the mark for one task."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from gnncheck.grading.key.cases import TaskCase
from gnncheck.grading.key.key import Key
from gnncheck.grading.records.marks import Mark
from gnncheck.grading.running.host import Callee, Mode
from gnncheck.grading.scoring import doubts, feedback
from gnncheck.grading.scoring.attempt import Attempt
from gnncheck.grading.scoring.designs import score_design
from gnncheck.grading.scoring.diagnosis import diagnose, summary, type_fault
from gnncheck.grading.scoring.laws import STATEMENTS, is_informative, judge
from gnncheck.grading.scoring.rounding import differs_only_at_ties, rounding_fault
from gnncheck.grading.scoring.task_laws import TRAINING_LAWS, run_laws
from gnncheck.grading.scoring.training import gradient_fault, training_fault
from gnncheck.sandbox.errors import Exhausted, Stopped

#: The share of the points that the laws carry. Agreement with the solution carries the rest.
LAW_SHARE = 0.2
#: What is left of the laws' share for work that is hardly ever right and makes no known mistake.
FAR_OFF = 0.5
#: The share of the mark that is lost for each fault that eval mode's numbers do not show.
HIDDEN_FAULT_COST = 0.25
_SOME = 5


def mark(key: Key, callee: Callee) -> Mark:
    """The best mark that any of the task's solutions gives the work."""
    best = _mark_by(key, callee)
    if best.score < best.max_score and key.solution.others:
        for other in key.others():
            best = max(best, _mark_by(other, callee), key=lambda each: each.score)
    if best.score < best.max_score:
        with suppress(Stopped):
            best.review += callee.doubts()
    if key.is_nearly_constant:
        best.review.append(doubts.NEARLY_CONSTANT)
    return best


def _mark_by(key: Key, callee: Callee) -> Mark:
    attempt, result = Attempt(key, callee), Mark(key.task.name, 0, key.task.points)
    try:
        callee.follow(replace(key.rules, forbid=key.task.forbid))
        attempt.prepare()
        attempt.record([case for case in attempt.key.cases.all if not case.strenuous])
        attempt.rematch()
        if all("NotImplementedError" in (a.error or "") for a in attempt.answers.values()):
            result.summary = (
                "No marks: it is not implemented yet. Only code under this name counts."
            )
        elif not _runs_forbidden_code(attempt, result):
            score = _score if key.task.agreement else score_design
            score(attempt, result)
    except Stopped as reason:
        result = Mark(key.task.name, 0, key.task.points, f"No marks: {reason}.")
        if isinstance(reason, Exhausted) and len(attempt.answers) > _SOME and not attempt.wrong:
            result.review.append(doubts.STOPPED)
        if attempt.current is not None:
            result.example = feedback.stopping_example(attempt, attempt.current)
    return result


def _runs_forbidden_code(attempt: Attempt, result: Mark) -> bool:
    """Also flags a library's ready-made layer, unless the solution runs one too."""
    key = attempt.key
    cases = key.cases.drills[:1]
    if key.task.forbid:
        shares: dict[tuple[str, str], list[TaskCase]] = defaultdict(list)
        for case in attempt.answers:
            shares[case.share].append(case)
        cases += [each[len(each) // 2] for each in shares.values()]  # Watched calls are slow.
    seen = [answer.value for answer in attempt.ask_each(cases, Mode.LIBRARIES) if not answer.error]
    forbidden, ready_made = (
        ", ".join(sorted({name for each in seen for name in each[kind]}))
        for kind in ("forbidden", "ready_made")
    )
    if forbidden:
        result.summary = f"No marks: it runs {forbidden!r}, which this task forbids."
        result.review.append(f"The work may be right, but is not its own. {doubts.LOOK}")
    elif ready_made:
        own = key.expected(cases[0], Mode.LIBRARIES)
        if not own.error and not own.value["ready_made"]:
            result.review.append(f"A library's layer does the work: {ready_made!r}. {doubts.LOOK}")
    return bool(forbidden)


def _score(attempt: Attempt, result: Mark) -> None:
    if differs_only_at_ties(attempt):
        attempt.accept_all()
        result.review.append(doubts.ROUNDING)
    if unrounded := rounding_fault(attempt):
        attempt.accept_all()
    result.laws = judge(attempt)
    informative = not attempt.wrong or is_informative(attempt)
    faults = _hidden_faults(attempt, result) if informative else {}
    if unrounded:
        faults["rounding"] = unrounded
    # Last, since the work may be stopped here and still be right.
    if not attempt.wrong:
        if not _finishes_strenuous(attempt):
            result.review.append(doubts.UNFINISHED)
        elif attempt.wrong:
            result.laws = judge(attempt)
    diagnosis = diagnose(attempt, result.laws)
    repeats = result.laws["deterministic"] and result.laws.get("stateless", True)
    if attempt.key.task.laws and informative:
        _use_listed_laws(attempt, result, faults)

    shares = {case.share for case in attempt.answers}
    agreement = 1 - len({case.share for case in attempt.wrong}) / len(shares)
    lawful = sum(result.laws.values()) / len(result.laws)
    if not diagnosis.is_known and not attempt.is_sometimes_right:
        # Nothing shows that work on the teacher's own cases reads its input at all.
        lawful *= FAR_OFF if attempt.key.task.cases is None else 0
    earned = (1 - LAW_SHARE) * agreement + LAW_SHARE * lawful if attempt.wrong or lawful < 1 else 1
    points = result.max_score * earned
    if diagnosis.set_mark is not None:
        points = diagnosis.set_mark
    elif not informative:
        points = 0
    points *= (1 - HIDDEN_FAULT_COST) ** len(faults)
    result.award(points)

    result.laws |= dict.fromkeys(faults, False)
    result.statements = {law: (STATEMENTS | result.statements)[law] for law in result.broken_laws}
    result.mistakes = list(dict.fromkeys([*diagnosis.messages, *filter(None, faults.values())]))
    result.summary = summary(attempt, informative, lawful=not result.broken_laws)
    if attempt.wrong:
        if attempt.varies:
            result.review += doubts.doubts_about_lost_marks(attempt)
        if repeats:  # Or else pasted code would not give the same answer again.
            result.example = feedback.failing_example(attempt)


def _use_listed_laws(attempt: Attempt, result: Mark, faults: Mapping[str, object]) -> None:
    """Puts them in place of the default ones. Work that agrees keeps what the solution keeps."""
    listed = attempt.key.task.laws
    if attempt.wrong or not all(result.laws.values()):
        found = run_laws(attempt)
        result.laws, result.statements, result.example = found.held, found.statements, found.example
        result.review += found.unsure
    else:
        result.laws = dict.fromkeys(listed, True)
    trains = not faults.keys() & set(TRAINING_LAWS)
    result.laws |= {law: trains for law in listed if law in TRAINING_LAWS}


def _hidden_faults(attempt: Attempt, result: Mark) -> dict[str, str | None]:
    """The faults that the numbers in eval mode do not show, each under its law."""
    faults: dict[str, str | None] = {}
    if attempt.needs_dropout_off:
        faults["deterministic"] = None  # The diagnosis names it.
    if found := type_fault(attempt):
        faults["result_type"], is_certain = found
        if not is_certain:
            result.review.append(doubts.OTHER_TYPE)
    if not attempt.key.is_layer:
        # Only the teacher knows whether a function is meant to be trained through.
        if not attempt.wrong and (fault := gradient_fault(attempt)):
            result.review.append(f"It has full marks, but {fault}. {doubts.LOOK}")
    elif fault := training_fault(attempt):
        faults["training"] = fault
    elif fault := gradient_fault(attempt):
        faults["gradients"] = fault
    return faults


def _finishes_strenuous(attempt: Attempt) -> bool:
    strenuous: list[TaskCase] = [case for case in attempt.key.cases.all if case.strenuous]
    for case in strenuous:
        if not attempt.wrong:
            try:
                attempt.record([case])
            except Exhausted:
                return False
    return True
