"""Finds which rows of a model's output a script picked in NumPy, where indexing cannot be seen.

    out = model(x, edge_index).numpy()
    accuracy_score(y[test_idx], out[test_idx].argmax(1))

Each index among the script's variables is tried on the output. It counts only if it gives the very
values that were scored, and if no index of other rows gives them too.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gnncheck.reference.graphs.graph import Array
from gnncheck.scripts.auditing.tracking.arrays import rows_picked_by

#: Fewer predictions than this could agree with the wrong rows by chance.
FEWEST_PREDICTIONS = 10
#: Scores count as rising if none falls by more than this share of their range, which is rounding.
_ROUNDING = 1e-4


class FoundPairs(NamedTuple):
    """A list of pairs of nodes that were all scored as positives, or all as negatives."""

    first: Array
    second: Array
    are_positives: bool


def rows_of_predictions(output: Array, predictions: Array, arrays: list[Array]) -> Array | None:
    """The rows of the output that these predictions were made from, by one of the ``arrays``."""
    return _only_rows_that(
        lambda rows: _gives_predictions(output[rows], predictions), predictions, output, arrays
    )


def rows_of_matches(output: Array, is_right: Array, arrays: list[Array]) -> Array | None:
    """The rows for which ``predictions == labels`` is ``is_right``, for labels among ``arrays``."""
    all_labels = [each.ravel() for each in arrays if each.size in (len(output), len(is_right))]

    def gives_matches(rows: Array) -> bool:
        for classes in _as_classes(output[rows]):
            for labels in all_labels:
                own_labels = labels[rows] if len(labels) == len(output) else labels
                if classes.size == len(rows) and np.array_equal(classes == own_labels, is_right):
                    return True
        return False

    return _only_rows_that(gives_matches, is_right, output, arrays)


def _only_rows_that(
    fit: Callable[[Array], bool], scored: Array, output: Array, arrays: list[Array]
) -> Array | None:
    """The rows of the output that pass ``fit``, unless the ``arrays`` give none or several."""
    if (scored == scored[0]).all():  # Constant predictions agree with any index.
        return None
    if len(scored) == len(output) and fit(all_rows := np.arange(len(output))):
        return all_rows
    choices = []
    for index in arrays:
        is_mask = index.dtype == bool and index.shape == (len(output),)
        is_list = index.shape == (len(scored),) and _are_rows(index, len(output))
        if is_mask or is_list:
            rows = rows_picked_by(index, len(output))
            # An array of labels also looks like a list of rows, but repeats them.
            if len(np.unique(rows)) == len(rows) == len(scored) and fit(rows):
                choices.append(rows)
    if choices and all(np.array_equal(rows, choices[0]) for rows in choices):
        return choices[0]
    return None


def _as_classes(outputs: Array) -> list[Array]:
    """The usual ways to turn outputs into classes, each flat: as they are, by argmax or a cut."""
    ways = [outputs, outputs > 0, outputs > 0.5]
    if outputs.ndim == 2:
        ways.append(outputs.argmax(1))
    return [each.ravel() for each in ways]


def _gives_predictions(outputs: Array, predictions: Array) -> bool:
    """Whether the predictions are these outputs, their classes, or probabilities made of them."""
    if any(np.array_equal(each, predictions.ravel()) for each in _as_classes(outputs)):
        return True
    if predictions.dtype.kind != "f" or outputs.dtype.kind != "f" or outputs.ndim > 2:
        return False
    if predictions.size == len(predictions):  # Each is the probability of the last class.
        last_column = outputs.reshape(len(outputs), -1)[:, -1]
        return _rise_together(last_column, predictions.ravel())
    if predictions.shape != outputs.shape:
        return False
    classes = predictions.argmax(1)  # A softmax keeps each row's best class.
    return len(np.unique(classes)) > 1 and np.array_equal(outputs.argmax(1), classes)


def pairs_of_scores(
    output: Array, is_score_matrix: bool, labels: Array, scores: Array, arrays: list[Array]
) -> Iterator[FoundPairs]:
    """The lists of pairs, among ``arrays``, that give the positives' and the negatives' scores.

    The output has a score for each pair of nodes, or else an embedding for each node. A pair's
    score is then the dot product of two of those.
    """
    for are_positives in (True, False):
        wanted = scores[labels == are_positives]
        for index in arrays:
            pairs = index.T if index.shape == (2, len(wanted)) else index
            if pairs.shape != (len(wanted), 2) or not _are_rows(pairs, len(output)):
                continue
            first, second = pairs.T.astype(np.int64)
            if is_score_matrix:
                own_scores = output[first, second]
            else:
                own_scores = (output[first] * output[second]).sum(1)
            if _rise_together(own_scores, wanted):
                yield FoundPairs(first, second, are_positives)
                break


def _rise_together(own: Array, given: Array) -> bool:
    """Whether the given scores are a rising function of our own, such as a sigmoid."""
    if len(np.unique(given)) < FEWEST_PREDICTIONS:
        return False
    rises = np.diff(given[np.argsort(own)].astype(float))
    return bool((rises >= -_ROUNDING * np.ptp(given)).all())


def _are_rows(index: Array, count: int) -> bool:
    return index.dtype != bool and index.size > 0 and index.min() >= 0 and index.max() < count
