"""Finds where predictions meet labels: in one of torch's losses, or in a step written by hand.

A tensor's *flow* says how it was computed. Each such ``Meeting`` starts a *track* in the flow of
its result, which follows the labels to a backward pass or a score. A *table* scores rows against
all nodes, so what is picked from it are pairs of nodes.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnncheck.instruments.locations import users_stack
from gnncheck.scripts.auditing.following.flows import (
    Flow,
    Gather,
    Meeting,
    Pairing,
    Track,
    as_array,
    without_rows,
)
from gnncheck.scripts.auditing.following.messages import matrix_ends
from gnncheck.scripts.auditing.following.notes import Call, Notes, has_entries
from gnncheck.scripts.auditing.following.steps import basis_of

_BY_CLASS = frozenset({"cross_entropy", "nll_loss"})
_BY_DISTANCE = frozenset({"mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss"})
LOSSES = _BY_CLASS | _BY_DISTANCE
LOSSES |= {
    *("binary_cross_entropy", "binary_cross_entropy_with_logits", "kl_div", "poisson_nll_loss"),
    *("gaussian_nll_loss", "soft_margin_loss", "multilabel_soft_margin_loss"),
    "multi_margin_loss",
}
#: These may compare predictions with labels.
COMPARISONS = frozenset({"eq", "ne", "sub", "rsub", "mul", "add", "and", "logical_and"})
#: What a loss expects, and the functions whose results must not be given to it.
_WANTS_LOGITS = {
    "cross_entropy": ("softmax", "sigmoid"),
    "binary_cross_entropy_with_logits": ("softmax", "sigmoid"),
    "multilabel_soft_margin_loss": ("softmax", "sigmoid"),
}
#: How a flow's ``last`` begins if a function that takes logits was given probabilities.
TWICE = "twice "
#: Fewer real labels than this may be in order by chance.
_FEWEST_MADE_UP = 16


def after_loss(notes: Notes, call: Call, flow: Flow) -> Flow:
    """``flow`` with a track for this loss's labels, or unchanged if it has no labels of data."""
    predictions, labels = call.argument(0, "input"), call.argument(1, "target")
    if call.name in _BY_DISTANCE and not notes.is_learned(predictions):
        predictions, labels = labels, predictions
    of_predictions = notes.flow_of(predictions)
    if of_predictions is None or not of_predictions.is_learned or not predictions.numel():
        return flow
    misuse = _misuse_of_loss(call.name, of_predictions.last, predictions, labels)
    if notes.is_learned(labels):  # Such as a teacher's outputs.
        return flow
    if of_predictions.table is not None:
        return _after_loss_on_table(notes, call.name, of_predictions, labels, flow, misuse)

    meeting = meet(notes, predictions, labels, call.name)
    meeting.is_certain, meeting.misuse = True, misuse
    if call.name in _BY_CLASS and not labels.is_floating_point():
        meeting.ignored = as_array(labels) == call.kwargs.get("ignore_index", -100)
    weight = call.kwargs.get("weight")
    if weight is not None and call.name not in _BY_CLASS and weight.shape == labels.shape:
        meeting.ignored = as_array(weight) == 0
    return _with_track(flow, meeting, call.result)


def _after_loss_on_table(
    notes: Notes, name: str, scores: Flow, labels: Tensor, flow: Flow, misuse: str
) -> Flow:
    """``flow`` with a track of the pairs that are a table's targets, and one for the loss itself.

    The targets are each row's right column, or else a matrix of the edges.
    """
    table = scores.table
    assert table is not None
    if name in _BY_CLASS and labels.dim() == 1:
        track = pairs_in_table(notes, scores, slice(None), labels)
    elif labels.numel() == table.rows * table.columns:
        columns, rows = matrix_ends(labels.reshape(table.rows, table.columns))
        track = pairs_in_table(notes, scores, rows, columns)
    else:
        return flow
    track.signs, track.start = np.ones(track.length, bool), None
    meeting = Meeting(
        Flow(), length=0, labels=None, how=name, site=users_stack(), is_certain=True, misuse=misuse
    )
    of_loss = Track(meeting, length=0, start=None)
    return flow._replace(tracks=(*flow.tracks, track, of_loss), table=None)


def pairs_in_table(notes: Notes, scores: Flow, rows: Any, columns: Any) -> Track:
    """A track of the pairs at ``table[rows, columns]``."""
    table = scores.table
    assert table is not None
    lineage = notes.lineage_of(columns) if isinstance(columns, Tensor) else None
    first = Gather(table.rows, rows, lineage=None, parent=table.row_gather, after_messages=True)
    second = Gather(table.columns, columns, lineage, table.column_gather, after_messages=True)
    relation = next((each for each in scores.gathers if not each.after_messages), None)
    if relation is not None and any(relation.size in each.sizes for each in scores.graphs):
        relation = None  # It numbers the nodes.
    count = len(second.positions())
    relation = relation if count == table.rows else None
    return Track(Pairing(basis_of(scores), count, first, second, users_stack(), relation), count)


def after_comparison(notes: Notes, call: Call, flow: Flow) -> Flow | None:
    """The flow if this arithmetic may compare predictions with labels, or else None."""
    predictions, labels = call.tensors
    if not notes.is_learned(predictions):
        predictions, labels = labels, predictions
    of_predictions = notes.flow_of(predictions)
    if of_predictions is None or of_predictions.is_weight or notes.is_learned(labels):
        return None
    if of_predictions.table is not None or not has_entries(labels) or not labels.dim():
        return None
    if any(isinstance(track.event, Meeting) for track in of_predictions.tracks):
        return None

    is_decision = not predictions.is_floating_point()
    weighs_logarithms = call.name == "mul" and of_predictions.last.endswith("log")
    if not (is_decision or weighs_logarithms or call.name in ("sub", "rsub", "eq", "ne")):
        return None
    misuse = ""
    if call.name in ("sub", "rsub", "eq", "ne") and _is_column_against_row(predictions, labels):
        if is_decision and predictions.numel() != labels.numel():  # It makes a one-hot code.
            return None
        misuse = _broadcast(predictions, labels)
    is_top_k = call.name == "eq" and labels.shape == (*predictions.shape[:1], 1)
    if not (misuse or is_top_k or predictions.shape == labels.shape):
        return None
    meeting = meet(notes, predictions, labels, call.name)
    meeting.misuse = misuse
    return _with_track(flow, meeting, call.result)


def after_picking_classes(notes: Notes, call: Call, flow: Flow, rows: Any, labels: Tensor) -> Flow:
    """The flow of ``scores.gather(1, labels)`` or ``scores[rows, labels]``: each row's class."""
    scores = notes.flow_of(call.tensors[0])
    assert scores is not None
    if scores.table is not None:
        track = pairs_in_table(notes, scores, rows, labels)
        return flow._replace(gathers=(), tracks=(track,), table=None)
    meeting = meet(notes, call.result, labels, call.name, scores._replace(gathers=()))
    return _with_track(without_rows(flow), meeting, call.result)


def meet(
    notes: Notes, predictions: Tensor, labels: Tensor, how: str, flow: Flow | None = None
) -> Meeting:
    """Describe a comparison by the function ``how``. Rows that are pairs get their labels."""
    flow = flow or notes.flow_of(predictions)
    assert flow is not None
    length = predictions.shape[0] if predictions.dim() else 1
    meeting = Meeting(basis_of(flow), length, notes.lineage_of(labels), how, users_stack())
    meeting.values = labels
    if labels.dtype == torch.int64 and labels.numel():
        meeting.highest = int(labels.max())
    meeting.looks_made_up = predictions.requires_grad and _looks_made_up(labels)
    meeting.loader = notes.loader
    if notes.loader is not None and not flow.is_differentiable:
        notes.loader.was_scored = True
    meeting.is_of_pairs = give_signs(flow, length, labels)
    return meeting


def _looks_made_up(labels: Tensor) -> bool:
    """Whether they are 0, 1, 2, ..., or floats that fall from at most one to at least zero."""
    if not has_entries(labels) or labels.numel() < _FEWEST_MADE_UP:
        return False
    values = as_array(labels).ravel()
    is_count = values[-1] == len(values) - 1 and bool((np.diff(values) == 1).all())
    is_ones_then_zeros = (
        values[0] <= 1 and values[-1] >= 0 and bool((values[1:] <= values[:-1]).all())
    )
    return bool(is_count or (is_ones_then_zeros and labels.is_floating_point()))


def give_signs(flow: Flow, length: int, labels: Tensor) -> bool:
    """Tell the pairs of a flow which are labelled as edges. Returns whether its rows are pairs."""
    of_pairs = [each for each in flow.tracks if isinstance(each.event, Pairing)]
    tracks = [each for each in of_pairs if each.start is not None]
    if not tracks or labels.numel() != length:
        return bool(tracks)
    values = as_array(labels).ravel()
    if ((values == 0) | (values == 1)).all():
        for track in tracks:
            if track.start is not None:
                track.signs = values[track.start : track.start + track.length] == 1
                vars(track).pop("unaligned", None)  # That cached copy has the old signs.
    return True


def _with_track(flow: Flow, meeting: Meeting, result: Tensor) -> Flow:
    is_aligned = result.dim() > 0 and result.shape[0] == meeting.length
    track = Track(meeting, meeting.length, 0 if is_aligned else None)
    return flow._replace(tracks=(*flow.tracks, track))


def _is_column_against_row(first: Tensor, second: Tensor) -> bool:
    """Whether one is like ``[n, 1]`` and the other like ``[n]``, or like ``[n, many]`` copies."""
    for column, row in ((first, second), (second, first)):
        is_column = column.dim() == 2 and column.shape[1] == 1 < column.shape[0]
        if is_column and row.shape in ((len(column),), (1, len(column))):
            return True
    is_one_for_many = first.dim() == second.dim() == 2 and first.shape[1] == 1 < second.shape[1]
    return is_one_for_many and len(first) == len(second) > 1


def _broadcast(predictions: Tensor, labels: Tensor) -> str:
    """The message that the two shapes are broadcast against each other."""
    shape = list(torch.broadcast_shapes(predictions.shape, labels.shape))
    return (
        f"predictions of shape {list(predictions.shape)} are broadcast against targets of shape "
        f"{list(labels.shape)}, to {shape}"
    )


def _misuse_of_loss(name: str, last: str, predictions: Tensor, labels: Tensor) -> str:
    """What is wrong with this loss, or "". ``last`` names what gave the predictions."""
    if name in _BY_DISTANCE:
        compared = torch.broadcast_shapes(predictions.shape, labels.shape).numel()
        return _broadcast(predictions, labels) if compared > predictions.numel() else ""
    if last.startswith(TWICE):
        return f"{name} is given values that went through a softmax or a sigmoid twice"
    if last in _WANTS_LOGITS.get(name, ()):
        return f"{name} takes logits, and is given the probabilities of a {last}"
    if name == "nll_loss":
        highest = float(predictions.detach().max())
        if highest > 0.01:
            given = "the probabilities of a softmax" if last == "softmax" else "values above zero"
            return f"nll_loss takes log-probabilities, and is given {given}"
        if last == "log across rows":
            return "nll_loss is given a log_softmax that was taken across rows, and not classes"
    return ""
