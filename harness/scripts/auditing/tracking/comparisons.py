"""Finds where a training script compares predictions with labels.

    F.cross_entropy(out, y)                   # In one of torch's losses.
    (out - y).abs(), out.argmax(1) == y       # In arithmetic that is written by hand.

Each such call makes a ``LabelComparison``. The ``History`` of the call's result, which says how
that was computed, then gets a ``Selection`` of all the compared rows. The selection travels on to
a backward pass or a score. Its ``offset`` is the row of the tensor at which the selected rows
begin, and is None once the tensor has no row for each, as after a sum.

A tensor is *learned* if a weight went into it. Labels are not learned, and have an ``Origin``,
which says which entries of the script's arrays they are. Predictions such as ``z @ z.T`` are a
*score matrix*: each entry scores a pair of nodes, so there the labels pick pairs.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnncheck.scripts.auditing.tracking.arrays import as_array, is_dense
from gnncheck.scripts.auditing.tracking.history import (
    CallSite,
    History,
    LabelComparison,
    NodePairs,
    Selection,
)
from gnncheck.scripts.auditing.tracking.last_ops import LastOp
from gnncheck.scripts.auditing.tracking.misuses import (
    CLASS_LOSSES,
    DISTANCE_LOSSES,
    broadcast_message,
    is_broadcast,
    misuse_of_loss,
)
from gnncheck.scripts.auditing.tracking.notes import Call, Notes
from gnncheck.scripts.auditing.tracking.origins import Origin
from gnncheck.scripts.auditing.tracking.score_matrices import (
    pairs_in_matrix,
    selections_of_matrix_loss,
)

#: Each of these losses of torch's takes predictions and then labels.
LOSSES = CLASS_LOSSES | DISTANCE_LOSSES
LOSSES |= {
    *("binary_cross_entropy", "binary_cross_entropy_with_logits", "kl_div", "poisson_nll_loss"),
    *("gaussian_nll_loss", "soft_margin_loss", "multilabel_soft_margin_loss"),
    "multi_margin_loss",
}
#: These say how far their two operands differ.
_DIFFERENCES = frozenset({"eq", "ne", "sub", "rsub"})
#: These may compare predictions with labels. Besides differences, classes meet in ``pred & y`` or
#: ``pred * y`` for an F1 score, and in ``k * pred + y`` for a confusion matrix.
ARITHMETIC = _DIFFERENCES | {"mul", "add", "and", "logical_and"}
#: Fewer real labels than this may be in sorted order by chance.
_FEWEST_ARTIFICIAL = 16


def selections_of_loss(notes: Notes, call: Call) -> tuple[Selection, ...]:
    """The items that a call of a loss compares, or nothing if its labels are not data."""
    predictions, labels = call.argument(0, "input"), call.argument(1, "target")
    if call.name in DISTANCE_LOSSES and not notes.is_learned(predictions):
        predictions, labels = labels, predictions
    history = notes.history_of(predictions)
    if history is None or not history.is_learned or not predictions.numel():
        return ()
    if notes.is_learned(labels):  # Such as a teacher's outputs.
        return ()
    misuse = misuse_of_loss(call.name, history.last_op, predictions, labels)
    if history.score_matrix is not None:
        return selections_of_matrix_loss(notes, call.name, history, labels, misuse)

    comparison = _comparison(notes, call.name, history, predictions, labels)
    comparison.is_torch_loss, comparison.misuse = True, misuse
    if call.name in CLASS_LOSSES and not labels.is_floating_point():
        comparison.ignored = as_array(labels) == call.kwargs.get("ignore_index", -100)
    weight = call.kwargs.get("weight")
    if weight is not None and call.name not in CLASS_LOSSES and weight.shape == labels.shape:
        comparison.ignored = as_array(weight) == 0
    return (_all_rows(comparison, call.result),)


def after_arithmetic(notes: Notes, call: Call, of_result: History) -> History | None:
    """The result's history if this call may compare predictions with labels, or else None."""
    predictions, labels = call.tensors
    if not notes.is_learned(predictions):
        predictions, labels = labels, predictions
    history = notes.history_of(predictions)
    if history is None or not _may_be_predictions(history):
        return None
    is_array_of_data = not notes.is_learned(labels) and is_dense(labels) and labels.dim() > 0
    if not is_array_of_data or not _can_compare(call.name, history, predictions):
        return None

    misuse = ""
    if call.name in _DIFFERENCES and is_broadcast(predictions, labels):  # [n, 1] meets [n], say.
        # `pred[:, None] == classes` makes a one-hot code on purpose, and compares nothing.
        are_classes = not predictions.is_floating_point()
        if are_classes and predictions.numel() != labels.numel():
            return None
        misuse = broadcast_message(predictions, labels)
    # As in `top_k_classes == y[:, None]`, whose shapes are [n, k] and [n, 1].
    is_top_k_accuracy = call.name == "eq" and labels.shape == (*predictions.shape[:1], 1)
    if not (misuse or is_top_k_accuracy or predictions.shape == labels.shape):
        return None
    comparison = _comparison(notes, call.name, history, predictions, labels)
    comparison.misuse = misuse
    return _with_all_rows(of_result, comparison, call.result)


def _may_be_predictions(history: History) -> bool:
    """False for a weight, for a score matrix, and for a loss, which data only weights or masks."""
    was_compared = any(isinstance(each.taken_from, LabelComparison) for each in history.selections)
    return not history.is_weight and history.score_matrix is None and not was_compared


def _can_compare(function: str, history: History, predictions: Tensor) -> bool:
    """Whether this function is a way to compare such predictions with labels."""
    if function in _DIFFERENCES:  # As in `out - y`.
        return True
    if not predictions.is_floating_point():  # Predicted classes, as in `pred & y`.
        return True
    # The history's `last_op` says which function gave the values.
    are_logs = history.last_op in (LastOp.LOG, LastOp.LOG_PROBABILITIES_TWICE)
    return function == "mul" and are_logs  # A cross-entropy, as in `-(one_hot * log_p).sum()`.


def after_picking_classes(
    notes: Notes, call: Call, of_result: History, rows: Any, labels: Tensor
) -> History:
    """The history of ``scores[rows, labels]`` or ``scores.gather(1, labels)``.

    That is usually a loss by hand. But in a score matrix the columns are nodes, and not classes. So
    there the call picks pairs of nodes.
    """
    history = notes.history_of(call.tensors[0])
    assert history is not None
    if history.score_matrix is not None:
        pairs = pairs_in_matrix(notes, history, rows, columns=labels)
        return of_result._replace(gathers=(), selections=(pairs,), score_matrix=None)
    # A history's gathers say which node each of its rows is. `rows` picks among those rows again,
    # so the gathers would now name the wrong nodes.
    of_predictions = history._replace(gathers=())
    comparison = _comparison(notes, call.name, of_predictions, call.result, labels)
    return _with_all_rows(of_result.without_row_tracking(), comparison, call.result)


def _comparison(
    notes: Notes, function: str, history: History, predictions: Tensor, labels: Tensor
) -> LabelComparison:
    """Describe a comparison of labels with predictions that have this history."""
    length = predictions.shape[0] if predictions.dim() else 1
    origin = notes.origin_of(labels)
    comparison = LabelComparison(
        history.without_selections(), length, origin, function, CallSite.now()
    )
    comparison.label_values = labels
    comparison.highest_class = highest_class(labels)
    if predictions.requires_grad:  # Only a loss makes up its own labels, and a score does not.
        comparison.has_artificial_labels = _are_artificial(labels, origin, length)
    comparison.is_of_pairs = mark_positive_pairs(history, length, labels)
    comparison.loader = notes.loader
    # This asks whether the model ran with gradients on. `requires_grad` could not tell, since it is
    # false after any `detach` or `argmax`.
    if notes.loader is not None and not history.is_differentiable:
        notes.loader.was_scored = True
    return comparison


def highest_class(labels: Tensor) -> int | None:
    return int(labels.max()) if labels.dtype == torch.int64 and labels.numel() else None


def _are_artificial(labels: Tensor, origin: Origin | None, row_count: int) -> bool:
    """Whether labels look like the targets that a contrastive loss makes up for itself.

    Those are ``arange(n)``, or floats such as ``cat([ones(n), zeros(n)])``, perhaps smoothed.
    """
    # Labels that a loader joined one by one are a data set's, even if they happen to be in such an
    # order. `graph_sizes` has an entry for each tensor that was joined.
    if origin is not None and len(origin.graph_sizes) == row_count:
        return False
    if not is_dense(labels) or labels.numel() < _FEWEST_ARTIFICIAL:
        return False
    values = as_array(labels).ravel()
    is_arange = values[-1] == len(values) - 1 and (np.diff(values) == 1).all()
    if is_arange:
        return True
    if not labels.is_floating_point() or not (values[0] <= 1 and values[-1] >= 0):
        return False
    return bool((values[1:] <= values[:-1]).all())  # They fall from at most 1 to at least 0.


def mark_positive_pairs(history: History, length: int, labels: Tensor) -> bool:
    """If the rows of some predictions are pairs of nodes, note which pairs are labelled 1.

    Returns whether the rows are pairs. The predictions have this history, and ``length`` rows.
    """
    of_pairs = [each for each in history.selections if isinstance(each.taken_from, NodePairs)]
    offsets = {each: each.offset for each in of_pairs if each.offset is not None}
    if offsets and labels.numel() == length:
        values = as_array(labels).ravel()
        if ((values == 0) | (values == 1)).all():
            for selection, offset in offsets.items():
                selection.mark_positives(values[offset : offset + selection.length] == 1)
    return bool(offsets)


def _all_rows(comparison: LabelComparison, result: Tensor) -> Selection:
    has_row_for_each_item = result.dim() > 0 and result.shape[0] == comparison.length
    return Selection(comparison, comparison.length, offset=0 if has_row_for_each_item else None)


def _with_all_rows(history: History, comparison: LabelComparison, result: Tensor) -> History:
    return history._replace(selections=(*history.selections, _all_rows(comparison, result)))
