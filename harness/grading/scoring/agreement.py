"""Marks a student's work by how far it agrees with the solution, and by the laws that it keeps.

``credit.py`` shares the marks out in *output_scores*, one for each output and choice of arguments.
Work is *trivial*, and earns nothing, if it ignores its input. A *hidden fault* is one that the
values in eval mode do not show, such as a wrong gradient.

An ``Attempt`` holds the work, the answer key and the answers so far. Its ``wrong`` lists the cases
that the work got wrong, and changes here as answers are accepted and more cases are tried. A mark's
``review`` lists the reasons why a teacher should look at the work.
"""

from collections.abc import Mapping, Sequence

from gnncheck.grading.matching.matcher import Fit
from gnncheck.grading.records.marks import Mark
from gnncheck.grading.scoring import doubts, near_misses
from gnncheck.grading.scoring.attempt import Attempt
from gnncheck.grading.scoring.credit import OutputScore, agreement, score_each_output
from gnncheck.grading.scoring.default_laws import judge_default_laws
from gnncheck.grading.scoring.diagnosis import Diagnosis, diagnose
from gnncheck.grading.scoring.distributions import other_distributions
from gnncheck.grading.scoring.gradients import gradient_fault
from gnncheck.grading.scoring.listed_laws import search_listed_laws
from gnncheck.grading.scoring.side_by_side import SideBySide
from gnncheck.grading.scoring.summaries import what_is_wrong
from gnncheck.grading.scoring.training import TRAINING_STATEMENTS, TrainingCheck
from gnncheck.grading.scoring.trivial import why_trivial
from gnncheck.properties.engine.law import Law
from gnncheck.properties.laws.purity import DETERMINISTIC, STATELESS
from gnncheck.properties.laws.robustness import GRADIENTS
from gnncheck.properties.laws.training import TRAINING
from gnncheck.sandbox.errors import Exhausted

#: The fraction of the points that the laws carry. Agreement with the solution carries the rest.
LAW_SHARE = 0.2
#: Scales the points for the laws, if the work is hardly ever right and makes no known mistake.
FAR_OFF = 0.5
#: The fraction of the mark that is lost for each hidden fault.
HIDDEN_FAULT_COST = 0.25

#: Maps the name of each hidden fault's law to the message for the student, if it needs one.
HiddenFaults = dict[str, str | None]


def score_agreement(attempt: Attempt, mark: Mark) -> None:
    """Fill in the mark's score, the laws that held, and the feedback for student and teacher."""
    rounding_fault = _accept_rounding(attempt)
    default_laws = judge_default_laws(attempt)
    output_scores = score_each_output(attempt)
    if summary := why_trivial(attempt, output_scores):
        _score_trivial_work(attempt, mark, default_laws, output_scores)
        mark.summary = summary
        return

    faults = _hidden_faults(attempt, mark)
    if rounding_fault:
        faults[near_misses.ROUNDING] = rounding_fault
    # The costly cases come last, since even right work may run out of time or memory on them.
    if not attempt.wrong:
        _try_costly_cases(attempt)
        if attempt.wrong:
            default_laws = judge_default_laws(attempt)
    messages = _reject_other_distributions(attempt, mark)
    output_scores = score_each_output(attempt)

    # The score.
    mark.laws = {law.name: held for law, held in default_laws.items()}
    diagnosis = diagnose(attempt, mark.laws)
    statements = {law.name: law.statement for law in default_laws}
    if attempt.key.task.laws:
        statements |= _use_listed_laws(attempt, faults, mark)
    points = _points(attempt, mark, diagnosis, output_scores)
    mark.award(points * (1 - HIDDEN_FAULT_COST) ** len(faults))

    # The feedback. Hidden faults join the broken laws only now, or they would cost points twice.
    mark.laws |= dict.fromkeys(faults, False)
    statements |= TRAINING_STATEMENTS | near_misses.STATEMENTS
    mark.statements = {name: statements[name] for name in mark.broken_laws}
    messages += [*diagnosis.messages, *filter(None, faults.values())]
    mark.mistakes = list(dict.fromkeys(messages))
    mark.summary = what_is_wrong(attempt, output_scores, mark.broken_laws)
    if diagnosis.teachers_mark is None and _is_far_off(attempt, diagnosis, output_scores):
        earned = "only half of their share" if _far_off_scale(attempt) else "nothing"
        mark.summary += f" It is right on so few cases that the laws which it keeps earn {earned}."
    attempt.makes_known_mistake = diagnosis.is_known
    if attempt.wrong:
        mark.review += doubts.doubts_about_lost_marks(attempt, output_scores)
    attempt.is_repeatable = _repeats(default_laws)


def _score_trivial_work(
    attempt: Attempt, mark: Mark, laws: Mapping[Law, bool], output_scores: Sequence[OutputScore]
) -> None:
    """Fill in the mark with a zero, unless the teacher has set a mark for its mistake."""
    mark.laws = {law.name: held for law, held in laws.items()}
    mark.statements = {law.name: law.statement for law, held in laws.items() if not held}
    diagnosis = diagnose(attempt, mark.laws)
    mark.award(diagnosis.teachers_mark or 0)
    mark.mistakes = list(dict.fromkeys(diagnosis.messages))
    attempt.makes_known_mistake = diagnosis.is_known
    if attempt.gives_different_results:
        mark.review += doubts.doubts_about_lost_marks(attempt, output_scores)
    attempt.is_repeatable = _repeats(laws)


def _repeats(laws: Mapping[Law, bool]) -> bool:
    """Whether asking the work again gives the same answers."""
    return laws[DETERMINISTIC] and laws.get(STATELESS, True)


def _points(
    attempt: Attempt, mark: Mark, diagnosis: Diagnosis, output_scores: Sequence[OutputScore]
) -> float:
    """What the work earns before its hidden faults are taken off."""
    if diagnosis.teachers_mark is not None:  # The teacher set a mark for this known mistake.
        return diagnosis.teachers_mark
    broken = set(mark.broken_laws)
    if attempt.leaves_dropout_on:  # That is a hidden fault, and must not cost points twice.
        broken.discard(DETERMINISTIC.name)
    if not attempt.wrong and not broken:
        return mark.max_score

    lawfulness = 1 - len(broken) / len(mark.laws)
    if _is_far_off(attempt, diagnosis, output_scores):
        lawfulness *= _far_off_scale(attempt)
    return mark.max_score * ((1 - LAW_SHARE) * agreement(output_scores) + LAW_SHARE * lawfulness)


def _is_far_off(
    attempt: Attempt, diagnosis: Diagnosis, output_scores: Sequence[OutputScore]
) -> bool:
    """Whether the work is hardly ever right, and is neither a near miss nor a known mistake."""
    has_a_good_portion = any(output_score.is_right_or_near_miss for output_score in output_scores)
    return not (diagnosis.is_known or has_a_good_portion or attempt.is_sometimes_right)


def _far_off_scale(attempt: Attempt) -> float:
    """The factor on far-off work's points for the laws.

    It is 0 with the teacher's own cases, where nothing shows that such work reads its input at all.
    """
    return FAR_OFF if not attempt.key.task.has_written_cases else 0


def _accept_rounding(attempt: Attempt) -> str | None:
    """Accept answers that differ only in rounding. Returns a fault if the work never rounds."""
    if near_misses.differs_only_at_ties(attempt):  # As 0.125 may round to 0.12 or to 0.13.
        attempt.accept_all()
    fault = near_misses.rounding_fault(attempt)
    if fault:
        attempt.accept_all()
    return fault


def _reject_other_distributions(attempt: Attempt, mark: Mark) -> list[str]:
    """In a random task, count a choice's cases as wrong if its draws differ on one of them.

    Returns the feedback. A *choice* is one combination of the argument values that the task lists.
    """
    key = attempt.key
    if not key.task.random:
        return []
    found = other_distributions(key, attempt.work, only=attempt.right)
    for other in found:
        choice = key.cases.combination_of(other.case)
        lost = [case for case in attempt.answers if key.cases.combination_of(case) == choice]
        attempt.reject(lost, is_near_miss=other.is_near_miss or key.task.has_own_compare)
    if found and any(key.weights):  # Its weights are a guess, since no draw can confirm them.
        mark.review.append(doubts.UNMATCHED)
    elif found and all(other.only_in_order for other in found):
        mark.review.append(doubts.OTHER_PLACES)
    return [other.message for other in found[:1]]


def _hidden_faults(attempt: Attempt, mark: Mark) -> HiddenFaults:
    """The work's hidden faults. Those that need a teacher's look are added to ``mark.review``."""
    faults: HiddenFaults = {}
    if attempt.leaves_dropout_on:
        faults[DETERMINISTIC.name] = None  # The diagnosis names it.
    if Fit.BUT_FOR_A_BIAS in attempt.fits:  # It equals the solution when all biases are zero.
        faults[near_misses.BIAS] = near_misses.MISPLACED_BIAS
        mark.review.append(doubts.OTHER_BIAS)
    if type_fault := near_misses.type_fault(attempt):
        faults[near_misses.RESULT_TYPE] = type_fault
        if type_fault == near_misses.NUMBERS_AS_MASK:
            mark.review.append(doubts.OTHER_TYPE)

    both = SideBySide(attempt)
    if attempt.key.is_layer:
        training = TrainingCheck(both)
        if fault := training.fault():
            faults[TRAINING.name] = fault
        elif fault := gradient_fault(both):
            faults[GRADIENTS.name] = fault
        if not faults and not attempt.wrong and training.adds_dropout_on_output():
            mark.review.append(doubts.DROPPED_OUTPUT)
    elif not attempt.wrong and (fault := gradient_fault(both)):
        # Only the teacher knows whether a function is meant to be trained through.
        mark.review.append(doubts.full_marks_but(fault))
    return faults


def _try_costly_cases(attempt: Attempt) -> None:
    """Try the costly cases one by one, until one is wrong or exhausts the time or memory."""
    for case in attempt.key.cases.all:
        if not case.is_costly:
            continue
        try:
            attempt.record([case])
        except Exhausted:
            return
        if attempt.wrong:
            return


def _use_listed_laws(attempt: Attempt, faults: HiddenFaults, mark: Mark) -> dict[str, str]:
    """Replace the default laws in ``mark`` with the task's own, and return their statements."""
    names = attempt.key.task.laws
    statements = {}
    if attempt.wrong or mark.broken_laws:
        listed = search_listed_laws(attempt.key, attempt.work)
        mark.laws = {law.name: held for law, held in listed.held.items()}
        mark.example = listed.example
        mark.review += listed.undecided
        statements = {law.name: law.statement for law in listed.held}
    else:  # Work that agrees keeps what the solution keeps.
        mark.laws = dict.fromkeys(names, True)
    can_be_trained = faults.keys().isdisjoint(TRAINING_STATEMENTS)
    mark.laws |= {name: can_be_trained for name in names if name in TRAINING_STATEMENTS}
    return statements
