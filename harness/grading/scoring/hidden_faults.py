"""Finds the *hidden faults* of a student's code: those that its values in eval mode do not show.

Examples are a wrong gradient, a wrong dropout rate, and an edge list that holds floats. Feedback
lists each hidden fault as a broken law.

An ``Attempt`` holds the student's code and its answers so far. A mark's ``review`` lists the
reasons why a teacher should look at that code.
"""

from gnncheck.grading.matching.matcher import Fit
from gnncheck.grading.records.marks import Mark
from gnncheck.grading.scoring import doubts, near_misses
from gnncheck.grading.scoring.attempt import Attempt
from gnncheck.grading.scoring.gradients import gradient_fault
from gnncheck.grading.scoring.side_by_side import SideBySide
from gnncheck.grading.scoring.training import TrainingCheck
from gnncheck.properties.laws.purity import DETERMINISTIC
from gnncheck.properties.laws.robustness import GRADIENTS
from gnncheck.properties.laws.training import TRAINING

#: Maps the name of each fault's law to the message for the student, or to None if it needs none.
HiddenFaults = dict[str, str | None]


def find_hidden_faults(attempt: Attempt, mark: Mark) -> HiddenFaults:
    """The hidden faults. What only a teacher can judge is added to ``mark.review``."""
    faults: HiddenFaults = {}
    if attempt.leaves_dropout_on:
        faults[DETERMINISTIC.name] = None  # The usual hint for this law already names dropout.
    if Fit.BUT_FOR_A_BIAS in attempt.fits:  # The layer equals the solution if all biases are zero.
        faults[near_misses.BIAS] = near_misses.MISPLACED_BIAS
        mark.review.append(doubts.OTHER_BIAS)
    if type_fault := near_misses.type_fault(attempt):
        faults[near_misses.RESULT_TYPE] = type_fault
        if type_fault == near_misses.NUMBERS_AS_MASK:
            mark.review.append(doubts.OTHER_TYPE)

    both = SideBySide(attempt)  # Runs the student's code and the solution on the same calls.
    if attempt.key.is_layer:
        training = TrainingCheck(both)
        if fault := training.fault():
            faults[TRAINING.name] = fault
        elif fault := gradient_fault(both):
            faults[GRADIENTS.name] = fault
        is_faultless = not faults and not attempt.wrong
        if is_faultless and training.adds_dropout_on_output():
            mark.review.append(doubts.DROPPED_OUTPUT)
    elif not attempt.wrong and (fault := gradient_fault(both)):
        # Only the teacher knows whether a function is meant to be trained through.
        mark.review.append(doubts.full_marks_but(fault))
    return faults
