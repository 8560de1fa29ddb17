"""Finds where a training script compares predictions with labels.

    F.cross_entropy(out, y)                   # In one of torch's losses.
    (out - y).abs(), out.argmax(1) == y       # In arithmetic that is written by hand.

Each such call makes a ``LabelComparison``. A ``Selection`` of all its rows is then put into the
``History`` of the result, which says how that was computed, and travels on to a backward pass or a
score. If the predictions are a *score matrix*, such as ``z @ z.T``, each entry scores a pair of
nodes, so the labels pick ``NodePairs``. A tensor is *learned* if a weight went into it.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnncheck.scripts.auditing.tracking.arrays import as_array, is_dense
from gnncheck.scripts.auditing.tracking.history import (
    NO_HISTORY,
    CallSite,
    Gather,
    History,
    LabelComparison,
    NodePairs,
    Selection,
)
from gnncheck.scripts.auditing.tracking.messages import matrix_ends
from gnncheck.scripts.auditing.tracking.notes import Call, Notes

_CLASS_LOSSES = frozenset({"cross_entropy", "nll_loss"})
_DISTANCE_LOSSES = frozenset({"mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss"})
LOSSES = _CLASS_LOSSES | _DISTANCE_LOSSES
LOSSES |= {
    *("binary_cross_entropy", "binary_cross_entropy_with_logits", "kl_div", "poisson_nll_loss"),
    *("gaussian_nll_loss", "soft_margin_loss", "multilabel_soft_margin_loss"),
    "multi_margin_loss",
}
_LOSSES_OF_LOGITS = frozenset(
    {"cross_entropy", "binary_cross_entropy_with_logits", "multilabel_soft_margin_loss"}
)
_DIFFERENCES = frozenset({"eq", "ne", "sub", "rsub"})
#: These may compare predictions with labels.
ARITHMETIC = _DIFFERENCES | {"mul", "add", "and", "logical_and"}
#: A history's ``last_op`` begins so if a softmax or a sigmoid was applied to probabilities.
TWICE = "twice "
#: The ``last_op`` of ``log_softmax(dim=0)`` on a matrix.
LOG_ACROSS_ROWS = "log across rows"
#: Fewer real labels than this may be in sorted order by chance.
_FEWEST_ARTIFICIAL = 16
#: A log-probability may exceed zero by this much, as when an epsilon is added before the log.
_LOG_PROBABILITY_SLACK = 0.01


def selections_of_loss(notes: Notes, call: Call) -> tuple[Selection, ...]:
    """The items that a call of a loss compares, or nothing if its labels are not data."""
    predictions, labels = call.argument(0, "input"), call.argument(1, "target")
    if call.name in _DISTANCE_LOSSES and not notes.is_learned(predictions):
        predictions, labels = labels, predictions
    history = notes.history_of(predictions)
    if history is None or not history.is_learned or not predictions.numel():
        return ()
    if notes.is_learned(labels):  # Such as a teacher's outputs.
        return ()
    misuse = _misuse_of_loss(call.name, history.last_op, predictions, labels)
    if history.score_matrix is not None:
        return _selections_of_matrix_loss(notes, call.name, history, labels, misuse)

    comparison = _comparison(notes, call.name, history, predictions, labels)
    comparison.is_torch_loss, comparison.misuse = True, misuse
    if call.name in _CLASS_LOSSES and not labels.is_floating_point():
        comparison.ignored = as_array(labels) == call.kwargs.get("ignore_index", -100)
    weight = call.kwargs.get("weight")
    if weight is not None and call.name not in _CLASS_LOSSES and weight.shape == labels.shape:
        comparison.ignored = as_array(weight) == 0
    return (_all_rows(comparison, call.result),)


def _selections_of_matrix_loss(
    notes: Notes, loss: str, history: History, labels: Tensor, misuse: str
) -> tuple[Selection, ...]:
    """The positive pairs of a loss on a score matrix.

    The labels give the right column for each row, or else are an adjacency matrix.
    """
    matrix = history.score_matrix
    assert matrix is not None
    if loss in _CLASS_LOSSES and labels.dim() == 1:
        positives = pairs_in_matrix(notes, history, slice(None), labels)
    elif labels.numel() == matrix.rows * matrix.columns:
        columns, rows = matrix_ends(labels.reshape(matrix.rows, matrix.columns))
        positives = pairs_in_matrix(notes, history, rows, columns)
    else:
        return ()
    positives.mark_positives(np.ones(positives.length, bool))
    positives.offset = None  # The loss does not have a row for each pair.
    # A comparison of no rows carries the misuse, and shows that all other pairs were negatives.
    of_loss = LabelComparison(NO_HISTORY, length=0, labels=None, function=loss, site=CallSite.now())
    of_loss.is_torch_loss, of_loss.misuse = True, misuse
    return positives, Selection(of_loss, length=0, offset=None)


def pairs_in_matrix(notes: Notes, history: History, rows: Any, columns: Any) -> Selection:
    """The pairs of nodes at ``scores[rows, columns]``, for a score matrix with this history."""
    matrix = history.score_matrix
    assert matrix is not None
    origin = notes.origin_of(columns) if isinstance(columns, Tensor) else None
    first = Gather(matrix.rows, rows, origin=None, parent=matrix.row_gather, after_messages=True)
    second = Gather(matrix.columns, columns, origin, matrix.column_gather, after_messages=True)
    count = len(second.rows())
    has_pair_for_each_row = count == matrix.rows
    relation = _relation_gather(history) if has_pair_for_each_row else None
    pairs = NodePairs(history.without_selections(), count, first, second, CallSite.now(), relation)
    return Selection(pairs, count)


def _relation_gather(history: History) -> Gather | None:
    """In a knowledge graph's ``(z[head] * w[relation]) @ z.T``, the gather ``w[relation]``."""
    gather = next((each for each in history.gathers if not each.after_messages), None)
    if gather is None:
        return None
    picks_nodes = any(gather.size in edges.sizes for edges in history.edges)
    return None if picks_nodes else gather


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
    is_cross_entropy = call.name == "mul" and history.last_op.endswith("log")
    if not (are_classes or is_cross_entropy or call.name in _DIFFERENCES):
        return None
    misuse = ""
    if call.name in _DIFFERENCES and _is_broadcast(predictions, labels):
        makes_one_hot_code = are_classes and predictions.numel() != labels.numel()
        if makes_one_hot_code:
            return None
        misuse = _broadcast_message(predictions, labels)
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
    comparison = _comparison(notes, call.name, history._replace(gathers=()), call.result, labels)
    return _with_all_rows(of_result.with_other_rows(), comparison, call.result)


def _comparison(
    notes: Notes, function: str, history: History, predictions: Tensor, labels: Tensor
) -> LabelComparison:
    """Describe a comparison of labels with predictions that have this history."""
    length = predictions.shape[0] if predictions.dim() else 1
    comparison = LabelComparison(
        history.without_selections(), length, notes.origin_of(labels), function, CallSite.now()
    )
    comparison.label_values = labels
    comparison.highest_class = highest_class(labels)
    # Labels that were collated one by one are a data set's, even if they happen to be sorted.
    are_collated = comparison.labels is not None and len(comparison.labels.graph_sizes) == length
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


def _is_broadcast(predictions: Tensor, labels: Tensor) -> bool:
    """Whether the shapes are ``[n, 1]`` and ``[n]``, or predictions ``[n, 1]`` meet ``[n, k]``."""
    for column, row in ((predictions, labels), (labels, predictions)):
        is_column = column.dim() == 2 and column.shape[1] == 1 < column.shape[0]
        if is_column and row.shape in ((len(column),), (1, len(column))):
            return True
    if predictions.dim() != 2 or labels.dim() != 2:
        return False
    return predictions.shape[1] == 1 < labels.shape[1] and len(predictions) == len(labels) > 1


def _broadcast_message(predictions: Tensor, labels: Tensor) -> str:
    shape = list(torch.broadcast_shapes(predictions.shape, labels.shape))
    return (
        f"predictions of shape {list(predictions.shape)} are broadcast against targets of shape "
        f"{list(labels.shape)}, to {shape}"
    )


def _misuse_of_loss(loss: str, last_op: str, predictions: Tensor, labels: Tensor) -> str:
    """What is wrong with this loss, or "". ``last_op`` names what gave the predictions."""
    if loss in _DISTANCE_LOSSES:
        compared = torch.broadcast_shapes(predictions.shape, labels.shape).numel()
        return _broadcast_message(predictions, labels) if compared > predictions.numel() else ""
    if last_op.startswith(TWICE):
        return f"{loss} is given values that went through a softmax or a sigmoid twice"
    if loss in _LOSSES_OF_LOGITS and last_op in ("softmax", "sigmoid"):
        return f"{loss} takes logits, and is given the probabilities of a {last_op}"
    if loss == "nll_loss":
        if float(predictions.detach().max()) > _LOG_PROBABILITY_SLACK:
            is_softmax = last_op == "softmax"
            given = "the probabilities of a softmax" if is_softmax else "values above zero"
            return f"nll_loss takes log-probabilities, and is given {given}"
        if last_op == LOG_ACROSS_ROWS:
            return "nll_loss is given a log_softmax that was taken across rows, and not classes"
    return ""
