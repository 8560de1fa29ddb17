"""Says what is wrong with the shapes or the values that a training script gives to a loss.

F.mse_loss(out, y)                      # With shapes [n, 1] and [n], it compares n * n pairs.
F.cross_entropy(out.softmax(1), y)      # This loss takes logits.
"""

import torch
from torch import Tensor

from gnncheck.scripts.auditing.tracking.last_ops import LastOp

#: These take the number of the right class for each row.
CLASS_LOSSES = frozenset({"cross_entropy", "nll_loss"})
#: These compare predictions and labels of one shape, entry by entry.
DISTANCE_LOSSES = frozenset({"mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss"})
#: These apply a softmax or a sigmoid themselves.
_LOSSES_OF_LOGITS = frozenset(
    {"cross_entropy", "binary_cross_entropy_with_logits", "multilabel_soft_margin_loss"}
)
#: A log-probability may exceed zero by this much, as when an epsilon is added before the log.
_LOG_PROBABILITY_SLACK = 0.01


def is_broadcast(predictions: Tensor, labels: Tensor) -> bool:
    """Whether the shapes are ``[n, 1]`` and ``[n]``, or predictions ``[n, 1]`` meet ``[n, k]``."""
    for column, row in ((predictions, labels), (labels, predictions)):
        is_column = column.dim() == 2 and column.shape[1] == 1 and len(column) > 1
        if is_column and row.shape in ((len(column),), (1, len(column))):
            return True
    if predictions.dim() != 2 or labels.dim() != 2:
        return False
    has_same_rows = len(predictions) == len(labels) and len(labels) > 1
    return has_same_rows and predictions.shape[1] == 1 and labels.shape[1] > 1


def broadcast_message(predictions: Tensor, labels: Tensor) -> str:
    shape = list(torch.broadcast_shapes(predictions.shape, labels.shape))
    return (
        f"predictions of shape {list(predictions.shape)} are broadcast against targets of shape "
        f"{list(labels.shape)}, to {shape}"
    )


def misuse_of_loss(loss: str, last_op: LastOp, predictions: Tensor, labels: Tensor) -> str:
    """What is wrong with this loss, or "". ``last_op`` names what gave the predictions."""
    if loss in DISTANCE_LOSSES:
        compared = torch.broadcast_shapes(predictions.shape, labels.shape).numel()
        return broadcast_message(predictions, labels) if compared > predictions.numel() else ""
    if last_op in (LastOp.PROBABILITIES_TWICE, LastOp.LOG_PROBABILITIES_TWICE):
        return f"{loss} is given values that went through a softmax or a sigmoid twice"
    if loss in _LOSSES_OF_LOGITS and last_op.gives_probabilities:
        return f"{loss} takes logits, and is given the probabilities of a {last_op.value}"
    if loss == "nll_loss":
        if float(predictions.detach().max()) > _LOG_PROBABILITY_SLACK:
            is_softmax = last_op is LastOp.SOFTMAX
            given = "the probabilities of a softmax" if is_softmax else "values above zero"
            return f"nll_loss takes log-probabilities, and is given {given}"
        if last_op is LastOp.LOG_ACROSS_ROWS:
            return "nll_loss is given a log_softmax that was taken across rows, and not classes"
    return ""
