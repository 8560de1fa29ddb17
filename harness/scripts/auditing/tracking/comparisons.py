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
#: These may compare predictions with labels.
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
    if history is None or history.is_weight or notes.is_learned(labels):
        return None
    if history.score_matrix is not None or not is_dense(labels) or not labels.dim():
        return None
    was_compared = any(isinstance(each.taken_from, LabelComparison) for each in history.selections)
    if was_compared:  # So this data weights or masks a loss.
        return None

    are_classes = not predictions.is_floating_point()
    are_logs = history.last_op in (LastOp.LOG, LastOp.LOG_PROBABILITIES_TWICE)
    is_cross_entropy = call.name == "mul" and are_logs  # As in `-(one_hot * log_p).sum()`.
    if not (are_classes or is_cross_entropy or call.name in _DIFFERENCES):
        return None
    misuse = ""
    if call.name in _DIFFERENCES and is_broadcast(predictions, labels):
        makes_one_hot_code = are_classes and predictions.numel() != labels.numel()
        if makes_one_hot_code:
            return None
        misuse = broadcast_message(predictions, labels)
    is_top_k_accuracy = call.name == "eq" and labels.shape == (*predictions.shape[:1], 1)
    if not (misuse or is_top_k_accuracy or predictions.shape == labels.shape):
        return None
    comparison = _comparison(notes, call.name, history, predictions, labels)
    comparison.misuse = misuse
    return _with_all_rows(of_result, comparison, call.result)


def after_picking_classes(
    notes: Notes, call: Call, of_result: History, rows: Any, labels: Tensor
) -> History:
    """The history of ``scores[rows, labels]`` or ``scores.gather(1, labels)``: a loss by hand."""
    history = notes.history_of(call.tensors[0])
    assert history is not None
    if history.score_matrix is not None:
        pairs = pairs_in_matrix(notes, history, rows, labels)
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
    # Labels that were collated one by one are a data set's, even if they happen to be sorted.
    # `graph_sizes` has an entry for each tensor that a loader joined to make the labels.
    are_collated = origin is not None and len(origin.graph_sizes) == length
    if predictions.requires_grad and not are_collated:
        comparison.has_artificial_labels = _look_artificial(labels)
    comparison.is_of_pairs = mark_positive_pairs(history, length, labels)
    comparison.loader = notes.loader
    if notes.loader is not None and not history.is_differentiable:
        notes.loader.was_scored = True
    return comparison


def highest_class(labels: Tensor) -> int | None:
    return int(labels.max()) if labels.dtype == torch.int64 and labels.numel() else None


def _look_artificial(labels: Tensor) -> bool:
    """Whether labels look like the targets that a contrastive loss makes up for itself.

    Those are ``arange(n)``, or floats such as ``cat([ones(n), zeros(n)])``, perhaps smoothed.
    """
    if not is_dense(labels) or labels.numel() < _FEWEST_ARTIFICIAL:
        return False
    values = as_array(labels).ravel()
    if values[-1] == len(values) - 1 and (np.diff(values) == 1).all():
        return True
    if not labels.is_floating_point() or not (values[0] <= 1 and values[-1] >= 0):
        return False
    return bool((values[1:] <= values[:-1]).all())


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
