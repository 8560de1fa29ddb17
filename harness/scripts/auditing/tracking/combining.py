"""Works out the ``History`` of a result of ordinary arithmetic, from those of its operands.

A history says how a tensor was computed. A tensor is *learned* if a weight went into it, and is
*data* otherwise. Besides merging histories, this file notices two events:

    h = x @ weight                        # Data meets a weight, so `x` is the model's features.
    scores = (z[src] * z[dst]).sum(1)     # Two lists of nodes meet, so the rows are now pairs.

A history has a *gather* for each index that picked its rows, such as ``src``. A gather is
``after_messages`` if it picked from the output of message passing. When two gathers meet, they
become ``NodePairs``. A history's *selections* say which such pairs, or which labelled items, went
into the tensor.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnncheck.scripts.auditing.tracking.history import (
    CallSite,
    Gather,
    History,
    NodePairs,
    Selection,
    merged,
    without_repeats,
)
from gnncheck.scripts.auditing.tracking.last_ops import LastOp
from gnncheck.scripts.auditing.tracking.notes import Notes


def combined(notes: Notes, tensors: Sequence[Tensor], result: Tensor) -> History | None:
    """The history of a result of these tensors, or None if none of them has a history."""
    history, data, has_weight = None, [], False
    for tensor in tensors:
        own = notes.history_of(tensor)
        if own is None or not own.is_learned:
            data.append(tensor)
        if own is None:
            continue
        own = _fitted_to_result(own, tensor, result, notes.step)
        has_weight |= own.is_weight
        history = own if history is None else merged(history, own)
    if history is None:
        return None
    if history.last_op is not LastOp.OTHER:  # The result is no longer, say, a softmax's output.
        history = history._replace(last_op=LastOp.OTHER)
    if history.is_learned and data:
        history = _with_data(notes, history, data, has_weight)
    may_complete_pairs = len(history.gathers) > 1
    may_add_to_pairs = bool(history.gathers and history.selections)
    if may_complete_pairs or may_add_to_pairs:
        # In a knowledge graph, a relation w[r] may be multiplied in after the two nodes or before.
        _note_relation(history, result)  # As in `(z[h] * z[t]) * w[r]`.
        history = _with_new_pairs(notes, history, result)  # As in `(z[h] * w[r]) * z[t]`.
    return history


def with_features(notes: Notes, history: History, tensor: Tensor) -> History:
    """The history with this tensor as its features, if it is data and there are none yet."""
    if history.is_learned or history.features:
        return history
    return history._replace(features=(notes.features_of(tensor),))


def _fitted_to_result(history: History, operand: Tensor, result: Tensor, step: int) -> History:
    """An operand's history, without what does not hold for the result."""
    if (history.gathers or history.selections) and not _has_same_rows(operand, result):
        history = history.without_row_tracking()
    # A score matrix, such as `z @ z.T`, has an entry for each pair of nodes. Its sum does not.
    if history.score_matrix is not None and operand.numel() != result.numel():
        history = history._replace(score_matrix=None)
    # A history's `step` is the number of backward passes that had run when its tensor was computed.
    # That distinguishes a fresh result from a tensor left over from an earlier step, such as a
    # TGN's memory. A weight is old too, but a result that is computed from it now is fresh.
    if history.is_weight and history.step != step:
        history = history._replace(step=step)
    return history


def _has_same_rows(tensor: Tensor, result: Tensor) -> bool:
    return result.dim() > 0 and tensor.dim() > 0 and tensor.shape[0] == result.shape[0]


def _with_data(notes: Notes, history: History, data: Sequence[Tensor], has_weight: bool) -> History:
    """Note the data that has gone into a learned tensor. Scalars and masks are no inputs."""
    arrays = [tensor for tensor in data if tensor.dim()]
    if history.is_weight and not arrays:
        return history
    # An origin lists the script's own arrays that a tensor was taken from, as its `sources`.
    origins = [origin for tensor in arrays if (origin := notes.origin_of(tensor))]

    # This call may be part of a hand-written loss that is not recognised as one.
    if torch.is_grad_enabled():
        for origin in origins:
            for source in origin.sources:
                source.may_be_in_a_loss = True

    # The first data to meet a weight are the features, by which items can be recognised later.
    features = history.features
    if has_weight and not features:
        features = tuple(notes.features_of(tensor) for tensor in arrays)

    # Labels that are inputs have leaked. But in `out - y`, the labels are no input. So data is only
    # a possible input, until a layer follows.
    not_masks = [origin for origin in origins if not origin.is_mask]
    possible_inputs = without_repeats(history.possible_inputs, not_masks)
    return history._replace(is_weight=False, features=features, possible_inputs=possible_inputs)


def _note_relation(history: History, result: Tensor) -> None:
    """In ``z[head] * z[tail] * w[relation]``, tell the pairs which relation each one has."""
    # The relations fit only pairs that are the result's rows: they begin at row 0, which is their
    # `offset`, and fill the result. Of several such lists of pairs, the last is the newest.
    from_first_row = [each.taken_from for each in history.selections if each.offset == 0]
    all_pairs = [each for each in from_first_row if isinstance(each, NodePairs)]
    if not all_pairs:
        return
    pairs = all_pairs[-1]
    relation = next((each for each in history.gathers if not _picks_nodes(each, history)), None)
    if pairs.relation is None and pairs.length == len(result):
        pairs.relation = relation


def _with_new_pairs(notes: Notes, history: History, result: Tensor) -> History:
    """Start to follow pairs, if the rows of two different lists of nodes have just been combined.

    One list must pick from the output of message passing. The other may pick from a plain table of
    embeddings, as a recommender's items do.
    """
    if not any(each.after_messages for each in history.gathers):
        return history
    lists = [each for each in history.gathers if _is_list(each.index)]
    ends = [each for each in lists if each.after_messages]
    ends += [each for each in lists if not each.after_messages and _picks_nodes(each, history)]
    if len(ends) < 2 or not ends[0].after_messages:
        return history
    first = ends[0]
    second = next((each for each in ends[1:] if not _is_same_list(each, first)), None)
    if second is None:
        return history
    relation = next((each for each in lists if each not in ends), None)
    pairs = NodePairs(
        history.without_selections(), len(result), first, second, CallSite.now(), relation
    )
    pairs.loader = notes.loader
    selections = (*history.selections, Selection(pairs, len(result)))
    return history._replace(gathers=(), selections=selections)


def _picks_nodes(gather: Gather, history: History) -> bool:
    """Whether it picks from the output of message passing, or from a row for each node."""
    return gather.after_messages or any(gather.size in edges.sizes for edges in history.edges)


def _is_list(index: Any) -> bool:
    """Whether the index lists its rows, and is not a mask or a slice."""
    if isinstance(index, Tensor):
        return index.dtype != torch.bool
    return not isinstance(index, slice)


def _is_same_list(first: Gather, second: Gather) -> bool:
    return first.index is second.index or np.array_equal(first.rows(), second.rows())
