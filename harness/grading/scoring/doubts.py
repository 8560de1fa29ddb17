"""The reasons for which a teacher should look at a mark.

In these messages "it" is the student's work. Before a layer is marked, its parameters are *matched*
to the solution's, so that both can run with the same weights. The *key* holds the task's solution
and its answers. `compare` is the teacher's own function for judging an answer, if there is one.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from gnncheck.grading.matching.matcher import Fit
from gnncheck.grading.records.marks import Mark
from gnncheck.grading.running.answers import Answer, agree
from gnncheck.grading.scoring.attempt import Attempt
from gnncheck.grading.scoring.credit import OutputScore

LOOK = "A teacher should look at it."
UNMATCHED = (
    "Its parameters could not be matched to the solution's. Either it computes something else, "
    f"or it lays them out in a way that gnncheck does not know. {LOOK}"
)
STOPPED_IN_MATCHING = (
    f"It stopped while its parameters were being matched, and may be right. {LOOK}"
)
#: "In other variables" means that the layer may be a reparametrisation of the solution.
OTHER_BIAS = f"A bias in another place may give the same layer in other variables. {LOOK}"
STOPPED = f"It was right on every case until it stopped. {LOOK}"
RANDOM = f"Its answers are random, so they could not be compared with the solution's. {LOOK}"
OTHER_ORDER = (
    "It gives the solution's items in another order. If any order will do, the task needs "
    f"`compare`. {LOOK}"
)
NEARLY_CONSTANT = (
    "The solution gives the same answer on nearly all cases, so they test little. "
    "The teacher should set `cases` for this task."
)
OTHER_TYPE = f"The type of its result may not matter to the task. {LOOK}"
NOT_ITS_OWN = f"The work may be right, but is not its own. {LOOK}"
OTHER_METHOD = f"Its answers are right, and it may use the required method in another way. {LOOK}"
OTHER_OUTPUTS = f"It gives more or fewer results than the solution, and one is right. {LOOK}"
DROPPED_OUTPUT = (
    "It applies dropout to its output, after its last weight, and the solution does not. "
    f"That has cost no marks. {LOOK}"
)
OTHER_PLACES = f"Its draws hold the right numbers, in another order. {LOOK}"


def full_marks_but(fault: str) -> str:
    return f"It has full marks, but {fault}. {LOOK}"


def doubts_about_lost_marks(
    attempt: Attempt, output_scores: Sequence[OutputScore]
) -> Iterator[str]:
    """Why answers that were not accepted may be right all the same.

    ``output_scores`` say how each output did, if the solution returns a tuple or a dict of several.
    """
    key = attempt.key
    pairs = [(key.expected(case), attempt.answers[case]) for case in attempt.wrong]
    # Unmatched parameters could explain wrong values, but never a wrong shape.
    has_wrong_values = any(actual.has_structure_of(expected) for expected, actual in pairs)
    if has_wrong_values and Fit.UNMATCHED in attempt.fits:
        yield UNMATCHED
    if attempt.is_random:
        yield RANDOM
    if key.compare_errors:
        yield f"The task's `compare` failed on its answer ({key.compare_errors[0]}). {LOOK}"
    if key.has_one_right_answer and all(_are_reordered(*pair) for pair in pairs):
        yield OTHER_ORDER
    has_a_right_output = len(key.outputs) > 1 and any(not each.wrong for each in output_scores)
    if has_a_right_output and any(_differ_in_count(*pair) for pair in pairs):
        yield OTHER_OUTPUTS


def _differ_in_count(expected: Answer, actual: Answer) -> bool:
    """Whether a result has another number of outputs than the solution's tuple or dict."""
    if actual.error:
        return False
    given = actual.value
    return not isinstance(given, list | tuple | dict) or len(given) != len(expected.value)


def _are_reordered(expected: Answer, actual: Answer) -> bool:
    """Whether two lists of whole numbers, such as edges, have the same entries."""
    if not actual.has_structure_of(expected) or isinstance(expected.value, dict):
        return False
    if any(array.dtype.kind == "f" for array in expected.arrays):
        return False
    # Edges are the rows of a list of pairs, and the columns of an edge_index.
    return any(agree(_sorted(expected, axis), _sorted(actual, axis)) for axis in (0, -1))


def _sorted(answer: Answer, axis: int) -> Answer:
    """With the items along an axis in order, and the numbers within each item too."""
    arrays = []
    for array in answer.arrays:
        items = np.moveaxis(np.atleast_1d(array), axis, 0)
        arrays.append(sorted(sorted(item.ravel().tolist()) for item in items))
    return Answer.of(arrays)


def withdraw_doubt_about_weights(mark: Mark) -> None:
    """Stop telling the teacher that the work may be right, with its weights in another layout."""
    mark.review = [doubt for doubt in mark.review if doubt != UNMATCHED]
