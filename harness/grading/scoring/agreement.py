"""Marks a student's *work*, a function or a layer, by how far it agrees with the solution.

Agreeing with the solution carries 80% of the points, and keeping the laws carries 20%. Then each
*hidden fault*, such as a wrong gradient, takes off a quarter. Work with half of its answers right,
all laws kept and one hidden fault gets (0.8 * 0.5 + 0.2) * 0.75 of the points.

An ``Attempt`` holds the work, the answer key and the work's answers so far. ``attempt.wrong`` lists
the cases with a wrong answer. An ``OutputScore`` says how much one output of the work has earned.
An output is a *near miss* if its wrong values follow the solution's closely. A mark's ``review``
lists the reasons why a teacher should look at the work.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gnncheck.grading.records.marks import Mark
from gnncheck.grading.scoring import doubts, near_misses
from gnncheck.grading.scoring.attempt import Attempt
from gnncheck.grading.scoring.credit import OutputScore, agreement, score_each_output
from gnncheck.grading.scoring.default_laws import judge_default_laws
from gnncheck.grading.scoring.diagnosis import Diagnosis, diagnose
from gnncheck.grading.scoring.distributions import other_distributions
from gnncheck.grading.scoring.hidden_faults import HiddenFaults, find_hidden_faults
from gnncheck.grading.scoring.listed_laws import search_listed_laws
from gnncheck.grading.scoring.summaries import what_is_wrong
from gnncheck.grading.scoring.training import TRAINING_STATEMENTS
from gnncheck.grading.scoring.trivial import why_trivial
from gnncheck.properties.engine.law import Law
from gnncheck.properties.laws.purity import DETERMINISTIC, STATELESS
from gnncheck.sandbox.errors import Exhausted

#: The fraction of the points that the laws carry. Agreement with the solution carries the rest.
LAW_SHARE = 0.2
#: Scales the points for the laws, if the work is hardly ever right and makes no known mistake.
FAR_OFF = 0.5
#: The fraction of the mark that is lost for each hidden fault.
HIDDEN_FAULT_COST = 0.25


class _LawResults(NamedTuple):
    """Whether each law held, and what each law states, by the law's name."""

    held: dict[str, bool]
    statements: dict[str, str]

    @classmethod
    def of(cls, laws: Mapping[Law, bool]) -> "_LawResults":
        held = {law.name: is_held for law, is_held in laws.items()}
        return cls(held, {law.name: law.statement for law in laws})

    @property
    def broken(self) -> set[str]:
        return {name for name, is_held in self.held.items() if not is_held}


def score_agreement(attempt: Attempt, mark: Mark) -> None:
    """Fill in the mark's score, the laws that held, and the feedback for student and teacher."""
    rounding_fault = _accept_rounding(attempt)
    default_laws = _LawResults.of(judge_default_laws(attempt))

    # Trivial work, such as a constant, earns nothing, and needs no further calls.
    output_scores = score_each_output(attempt)
    if summary := why_trivial(attempt, output_scores):
        mark.summary = summary
        _score_trivial_work(attempt, mark, default_laws, output_scores)
        return

    faults = find_hidden_faults(attempt, mark)
    if rounding_fault:
        faults[near_misses.ROUNDING] = rounding_fault

    # The costly cases come last, since even right work may run out of time or memory on them.
    if not attempt.wrong and _fails_a_costly_case(attempt):
        # Most laws are judged only on the cases with a wrong answer, and now there is such a case.
        default_laws = _LawResults.of(judge_default_laws(attempt))
    if attempt.key.task.random:
        _reject_other_distributions(attempt, mark)

    _score_final_answers(attempt, mark, default_laws, faults)


def _score_trivial_work(
    attempt: Attempt, mark: Mark, laws: _LawResults, output_scores: Sequence[OutputScore]
) -> None:
    """Fill in the mark with a zero, unless the teacher has set a mark for the work's mistake."""
    diagnosis = diagnose(attempt, laws.held)
    mark.award(diagnosis.teachers_mark or 0)
    _add_feedback(mark, laws, diagnosis.messages, faults={})
    # Work with one result for every input is certainly wrong. Any other may only seem trivial.
    if attempt.gives_different_results:
        mark.review += doubts.doubts_about_lost_marks(attempt, output_scores)
    _note_for_explaining(attempt, diagnosis, laws)


def _score_final_answers(
    attempt: Attempt, mark: Mark, default_laws: _LawResults, faults: HiddenFaults
) -> None:
    """Fill in the mark, now that each of the work's answers counts as right or as wrong."""
    output_scores = score_each_output(attempt)
    diagnosis = diagnose(attempt, default_laws.held)  # Looks for the teacher's known mistakes.
    laws = default_laws
    if attempt.key.task.laws:
        laws = _judge_listed_laws(attempt, mark, default_laws, faults)

    is_far_off = _is_far_off(attempt, diagnosis, output_scores)
    law_scale = _far_off_scale(attempt) if is_far_off else 1
    points = diagnosis.teachers_mark  # The teacher may have set a mark for a known mistake.
    if points is None:
        points = mark.max_score * _fraction_earned(attempt, output_scores, laws, law_scale)
    mark.award(points * (1 - HIDDEN_FAULT_COST) ** len(faults))

    _add_feedback(mark, laws, diagnosis.messages, faults)
    mark.summary = what_is_wrong(attempt, output_scores, mark.broken_laws)
    if is_far_off:
        earned = "only half of their share" if law_scale else "nothing"
        mark.summary += f" It is right on so few cases that the laws which it keeps earn {earned}."
    if attempt.wrong:
        mark.review += doubts.doubts_about_lost_marks(attempt, output_scores)
    _note_for_explaining(attempt, diagnosis, default_laws)


def _fraction_earned(
    attempt: Attempt, output_scores: Sequence[OutputScore], laws: _LawResults, law_scale: float
) -> float:
    """From 0 to 1: what the work earns before its hidden faults are taken off."""
    broken = laws.broken
    if attempt.leaves_dropout_on:  # That is a hidden fault, and must not cost points twice.
        broken = broken - {DETERMINISTIC.name}
    if not attempt.wrong and not broken:
        return 1

    lawfulness = (1 - len(broken) / len(laws.held)) * law_scale
    return (1 - LAW_SHARE) * agreement(output_scores) + LAW_SHARE * lawfulness


def _is_far_off(
    attempt: Attempt, diagnosis: Diagnosis, output_scores: Sequence[OutputScore]
) -> bool:
    """Whether the work is hardly ever right, and is neither a near miss nor a known mistake."""
    has_a_good_output = any(score.is_right_or_near_miss for score in output_scores)
    return not (diagnosis.is_known or has_a_good_output or attempt.is_sometimes_right)


def _far_off_scale(attempt: Attempt) -> float:
    """The factor on the points for the laws, for work that is far off."""
    if attempt.key.task.has_written_cases:
        # On generated cases, each input is varied in turn, so work that ignores its input has
        # already been given zero. Cases that the teacher wrote are not varied. Such work would go
        # unnoticed there, and it keeps the laws without any effort.
        return 0
    return FAR_OFF


def _add_feedback(
    mark: Mark, laws: _LawResults, messages: Sequence[str], faults: HiddenFaults
) -> None:
    """Add the laws and the likely mistakes to the mark. A hidden fault shows as a broken law."""
    mark.laws = laws.held | dict.fromkeys(faults, False)
    statements = laws.statements | TRAINING_STATEMENTS | near_misses.STATEMENTS
    mark.statements = {name: statements[name] for name in mark.broken_laws}
    fault_messages = [message for message in faults.values() if message]
    mark.mistakes = list(dict.fromkeys([*mark.mistakes, *messages, *fault_messages]))


def _note_for_explaining(attempt: Attempt, diagnosis: Diagnosis, default_laws: _LawResults) -> None:
    """Record what ``explaining.py`` needs to know before it looks for the line at fault."""
    attempt.makes_known_mistake = diagnosis.is_known
    attempt.is_repeatable = default_laws.broken.isdisjoint([DETERMINISTIC.name, STATELESS.name])


def _accept_rounding(attempt: Attempt) -> str | None:
    """Accept answers that are off only in the last decimal, where the solution rounds its result.

    If the solution has ``round(x, 2)`` and the work returns plain ``x``, its answers are accepted
    too. The result is then a message about that hidden fault, and otherwise None.
    """
    if near_misses.differs_only_at_ties(attempt):  # As 0.125 may round to 0.12 or to 0.13.
        attempt.accept_all()
    fault = near_misses.rounding_fault(attempt)
    if fault:
        attempt.accept_all()
    return fault


def _fails_a_costly_case(attempt: Attempt) -> bool:
    """Try the costly cases until one is wrong. Running out of time or memory is no failure."""
    for case in attempt.key.cases.all:
        if not case.is_costly:
            continue
        try:
            attempt.record([case])
        except Exhausted:
            break
        if attempt.wrong:
            break
    return bool(attempt.wrong)


def _reject_other_distributions(attempt: Attempt, mark: Mark) -> None:
    """Where the result is random, count answers as wrong if their distribution is wrong.

    Only a few cases are sampled. Each stands for all the cases with the same *combination* of the
    argument values that the task lists, such as ``p=0.5``.
    """
    key = attempt.key
    differences = other_distributions(key, attempt.work, only=attempt.right)
    if not differences:
        return

    for difference in differences:
        combination = key.cases.combination_of(difference.case)
        lost = [case for case in attempt.answers if key.cases.combination_of(case) == combination]
        # The sampled cases were all in `attempt.right`. If the teacher's own `compare` function is
        # what accepted them, then single results are fine, and only their frequencies are wrong.
        is_near_miss = difference.is_near_miss or key.task.has_own_compare
        attempt.reject(lost, is_near_miss)
    mark.mistakes.append(differences[0].message)

    # A student's layer is marked under weights that should stand for the solution's. Random results
    # cannot confirm those weights, so the weights may be the cause, and not the student.
    solution_has_weights = any(key.weights)
    if solution_has_weights:
        mark.review.append(doubts.UNMATCHED)
    elif all(difference.only_in_order for difference in differences):
        # The draws hold the right numbers in another order, which the task may well allow.
        mark.review.append(doubts.OTHER_PLACES)


def _judge_listed_laws(
    attempt: Attempt, mark: Mark, default_laws: _LawResults, faults: HiddenFaults
) -> _LawResults:
    """Judge the laws that the task lists, which earn the points in place of the default laws."""
    names = attempt.key.task.laws
    if attempt.wrong or default_laws.broken:
        searched = search_listed_laws(attempt.key, attempt.work)
        held, statements = _LawResults.of(searched.held)
        mark.example = searched.example
        mark.review += searched.undecided
    else:  # Work that agrees with the solution keeps the laws that the solution keeps.
        held, statements = dict.fromkeys(names, True), {}

    # The laws about training are not searched, since the hidden faults already decide them.
    can_be_trained = faults.keys().isdisjoint(TRAINING_STATEMENTS)
    held |= {name: can_be_trained for name in names if name in TRAINING_STATEMENTS}
    return _LawResults(held, default_laws.statements | statements)
