"""The reasons for which a teacher should look at a mark."""

from collections.abc import Iterator

import numpy as np

from gnncheck.grading.running.answers import Answer, agree
from gnncheck.grading.scoring.attempt import Attempt

LOOK = "A teacher should look at it."
UNMATCHED = (
    "Its parameters could not be matched to the solution's. Either it computes something else, "
    f"or it lays them out in a way that gnncheck does not know. {LOOK}"
)
UNFINISHED = "It was right wherever it finished, but ran out of time or memory on very long paths."
STOPPED = f"It was right on every case until it stopped. {LOOK}"
RANDOM = f"Its answers are random, so they could not be compared with the solution's. {LOOK}"
OTHER_ORDER = (
    "It gives the solution's items in another order. If any order will do, the task needs "
    f"`compare`. {LOOK}"
)
ROUNDING = f"A few of its answers are rounded the other way, as happens at a tie. {LOOK}"
NEARLY_CONSTANT = (
    "The solution gives the same answer on nearly all cases, so they test little. "
    "The teacher should set `cases` for this task."
)
OTHER_TYPE = f"The type of its result may not matter to the task. {LOOK}"


def doubts_about_lost_marks(attempt: Attempt) -> Iterator[str]:
    """Why answers that were not accepted may be right all the same."""
    key = attempt.key
    pairs = [(key.expected(case), attempt.answers[case]) for case in attempt.wrong]
    # No values of any parameters change a result's shape.
    if not attempt.is_layout_known and any(
        actual.has_form_of(expected) for expected, actual in pairs
    ):
        yield UNMATCHED
    if not attempt.repeats and not attempt.needs_dropout_off:
        yield RANDOM
    if key.unjudged:
        yield f"The task's `compare` failed on its answer ({key.unjudged[0]}). {LOOK}"
    if key.solution.compare is None and all(_are_reordered(*pair) for pair in pairs):
        yield OTHER_ORDER


def _are_reordered(expected: Answer, actual: Answer) -> bool:
    """Whether two lists of whole numbers, such as edges, have the same entries."""
    if not actual.has_form_of(expected) or isinstance(expected.value, dict):
        return False
    if any(array.dtype.kind == "f" for array in expected.arrays):
        return False
    return any(
        agree(*(Answer.of([_sorted(a, axis) for a in each.arrays]) for each in (expected, actual)))
        for axis in (0, -1)
    )


def _sorted(array: np.ndarray, axis: int) -> list[list[float]]:
    items = np.moveaxis(np.atleast_1d(array), axis, 0)
    return sorted(sorted(item.ravel().tolist()) for item in items)
