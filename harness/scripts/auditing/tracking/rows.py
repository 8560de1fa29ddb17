"""Works out the ``History`` of a result of ordinary arithmetic, or of picking or joining rows.

    scores = (z[src] * z[dst]).sum(1)     # Two gathers of nodes meet, and become `NodePairs`.
    scores[mask].mean()                   # The `Selection` of those pairs shrinks to the mask.

A tensor's history says how it was computed. Its *gathers* say how its rows were picked from other
tensors. Its *selections* say which labelled items or pairs of nodes went into it, and each has the
``offset`` of the tensor's row at which they begin, or None once rows and items do not correspond.
A tensor is *learned* if a weight went into it, and is *data* otherwise.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnncheck.reference.graphs.graph import Array
from gnncheck.scripts.auditing.tracking.arrays import as_array, is_dense, rows_picked_by
from gnncheck.scripts.auditing.tracking.history import (
    NO_HISTORY,
    CallSite,
    Gather,
    History,
    JoinedOutput,
    LabelComparison,
    NodePairs,
    Selection,
    merged,
    without_repeats,
)
from gnncheck.scripts.auditing.tracking.notes import Call, Notes
from gnncheck.scripts.auditing.tracking.origins import Origin

#: Each gather keeps its parent's index alive, so a chain of them is cut at this length.
_LONGEST_CHAIN = 12
#: A script may append to one tensor for ever, so only this many of the pieces are told apart.
_MOST_JOINED_OUTPUTS = 512


def combined(notes: Notes, tensors: Sequence[Tensor], result: Tensor) -> History | None:
    """The history of a result of these tensors, or None if none of them has a history."""
    history, data, has_weight = None, [], False
    for tensor in tensors:
        own = notes.history_of(tensor)
        if own is None or not own.is_learned:
            data.append(tensor)
        if own is None:
            continue
        if (own.gathers or own.selections) and not _has_same_rows(tensor, result):
            own = own.with_other_rows()
        if own.score_matrix is not None and tensor.numel() != result.numel():
            own = own._replace(score_matrix=None)
        if own.is_weight and own.step != notes.step:  # A weight is of the step that uses it.
            own = own._replace(step=notes.step)
        has_weight |= own.is_weight
        history = own if history is None else merged(history, own)
    if history is None:
        return None
    if history.last_op:  # The result is no longer the output of, say, a softmax.
        history = history._replace(last_op="")
    if history.is_learned and data:
        history = _with_data(notes, history, data, has_weight)
    if len(history.gathers) > 1 or (history.gathers and history.selections):
        _note_relation(history, result)
        history = _with_new_pairs(notes, history, result)
    return history


def _has_same_rows(tensor: Tensor, result: Tensor) -> bool:
    return result.dim() > 0 and tensor.dim() > 0 and tensor.shape[0] == result.shape[0]


def _with_data(notes: Notes, history: History, data: Sequence[Tensor], has_weight: bool) -> History:
    """Note the data that has gone into a learned tensor. Scalars and masks are no inputs."""
    arrays = [tensor for tensor in data if tensor.dim()]
    if history.is_weight and not arrays:
        return history
    origins = [origin for tensor in arrays if (origin := notes.origin_of(tensor))]
    if torch.is_grad_enabled():
        for origin in origins:
            for source in origin.sources:
                source.met_weights = True
    features = history.features
    if has_weight and not features:  # This is a first layer.
        features = tuple(notes.features_of(tensor) for tensor in arrays)
    inputs = without_repeats(history.pending_inputs, [e for e in origins if not e.is_mask])
    return history._replace(is_weight=False, features=features, pending_inputs=inputs)


def _note_relation(history: History, result: Tensor) -> None:
    """In ``z[head] * z[tail] * w[relation]``, tell the pairs which relation each one has."""
    aligned = [each.taken_from for each in history.selections if each.offset == 0]
    all_pairs = [each for each in aligned if isinstance(each, NodePairs)]
    if not all_pairs:
        return
    pairs = all_pairs[-1]
    others = [each for each in history.gathers if not _picks_nodes(each, history)]
    if others and pairs.relation is None and pairs.length == len(result):
        pairs.relation = others[0]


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


def index_of(call: Call) -> Any:
    """The index in ``tensor[index]``, or the mask in ``masked_select(tensor, mask)``."""
    return call.argument(1, "mask")


def row_index(call: Call) -> Any:
    """The slice, mask or list by which the call picks whole rows, or None if it does not."""
    if call.name in ("index_select", "narrow"):
        if call.argument(1, "dim") not in (0, -call.tensors[0].dim()):
            return None
        if call.name == "index_select":
            return call.argument(2, "index")
        start = int(call.argument(2, "start"))
        return slice(start, start + len(call.result))
    index = index_of(call)
    if isinstance(index, tuple):
        rest_is_plain = all(part is Ellipsis or isinstance(part, slice | int) for part in index[1:])
        if not index or not rest_is_plain:
            return None
        index = index[0]
    if isinstance(index, Tensor | np.ndarray):
        return index if index.ndim == 1 else None
    if isinstance(index, range):
        return np.asarray(index)
    return index if isinstance(index, slice | list) else None


def with_rows_picked(notes: Notes, tensor: Tensor, history: History, index: Any) -> History:
    """The history of ``tensor[index]``, where ``history`` is that of the tensor."""
    size = tensor.shape[0]
    if isinstance(index, slice) and index.indices(size) == (0, size, 1):
        return history
    is_tensor = isinstance(index, Tensor)
    is_chosen_by_model = is_tensor and notes.is_learned(index)
    selections = history.selections
    if selections and is_chosen_by_model:
        # As in hard-negative mining, the choice depends on every row, so all count as used.
        return history.with_other_rows()
    if selections:
        positions = rows_picked_by(index, size)
        picked = (each.picked(positions) for each in selections if each.taken_from is not None)
        selections = tuple(each for each in picked if each.length)

    origin = notes.origin_of(index) if is_tensor and not is_chosen_by_model else None
    if isinstance(index, list | np.ndarray):
        index = np.array(index)  # A copy, since the script may shuffle its own.
    parent = history.node_gather
    if _chain_length(parent) >= _LONGEST_CHAIN:
        parent = None
    after_messages = history.is_learned and bool(history.edges)
    gather = Gather(size, index, origin, parent, after_messages)
    return history._replace(
        is_weight=history.is_weight and isinstance(index, slice),  # A look-up is an activation.
        step=notes.step if history.is_weight else history.step,
        gathers=(gather,),
        selections=selections,
        score_matrix=history.score_matrix and history.score_matrix._replace(row_gather=gather),
    )


def _chain_length(gather: Gather | None) -> int:
    return 0 if gather is None else 1 + _chain_length(gather.parent)


def with_pairs_picked(notes: Notes, z: Tensor, history: History, index: Tensor) -> History:
    """The history of ``z[index]``, for an index of shape ``[2, pairs]`` or ``[pairs, 2]``."""
    has_row_for_each_pair = index.shape[1] == 2
    origin = notes.origin_of(index)
    first, second = (
        Gather(len(z), nodes, origin, history.node_gather, after_messages=True)
        for nodes in index.unbind(1 if has_row_for_each_pair else 0)
    )
    count = index.numel() // 2
    pairs = NodePairs(history.without_selections(), count, first, second, CallSite.now())
    selection = Selection(pairs, count, offset=0 if has_row_for_each_pair else None)
    return history._replace(gathers=(), selections=(selection,))


def with_rows_joined(notes: Notes, pieces: Sequence[Tensor], history: History) -> History:
    """The history of ``cat(pieces)``. The selections of the pieces lie one after another."""
    selections, first_row, last_ops = [], 0, set()
    outputs: list[JoinedOutput] = []
    for piece in pieces:
        own = notes.history_of(piece) or NO_HISTORY
        last_ops.add(own.last_op)
        for each in own.selections:
            if each.is_recorded:
                continue
            if each.offset is None:
                selections.append(each)
            else:
                selections.append(replace(each, offset=each.offset + first_row))
        first_row += len(piece)
        if own.joined_outputs and not own.gathers:  # As in `outputs = cat([outputs, out])`.
            outputs += own.joined_outputs
        elif len(piece):
            outputs.append(_as_joined_output(own, len(piece)))
    history = history._replace(
        gathers=(),
        selections=tuple(selections),
        last_op=last_ops.pop() if len(last_ops) == 1 else "",
    )
    return _with_joined_outputs(history, outputs)


def with_outputs_stacked(notes: Notes, pieces: Sequence[Tensor], history: History) -> History:
    """The history of ``stack(pieces)``, where each piece may be the output for one graph."""
    histories = [notes.history_of(piece) or NO_HISTORY for piece in pieces]
    # Outputs for different graphs begin from different features. Layers or heads share theirs.
    are_of_one_input = len({own.features for own in histories}) == 1
    if are_of_one_input:
        return history
    return _with_joined_outputs(history, [_as_joined_output(own, 1) for own in histories])


def _as_joined_output(history: History, length: int) -> JoinedOutput:
    # Joins within joins are forgotten, or the history of a rolling queue would grow for ever.
    kept = NO_HISTORY if history.joined_outputs else history.without_selections()
    return JoinedOutput(kept, length)


def _with_joined_outputs(history: History, outputs: list[JoinedOutput]) -> History:
    """Remember the outputs. If there are too many, remember only how many rows they have."""
    if len(outputs) > _MOST_JOINED_OUTPUTS:
        outputs = [JoinedOutput(NO_HISTORY, sum(each.length for each in outputs))]
    return history._replace(joined_outputs=tuple(outputs))


def with_mask_applied(notes: Notes, history: History, mask: Tensor, shape: torch.Size) -> History:
    """The history of ``values * mask``, for values of this shape. Masked items are deselected."""
    if not is_dense(mask) or mask.numel() < 2 or not shape:
        return history
    is_kept = as_array(mask) != 0
    if is_kept.all():
        return history
    of_mask = notes.origin_of(mask)
    selections = []
    for selection in history.selections:
        labels = _labels_of(selection)
        # A mask such as `y == 1` splits a score up by class, and holds nothing out.
        is_made_from_labels = labels and of_mask and not labels.sources.isdisjoint(of_mask.sources)
        selections.append(selection if is_made_from_labels else _masked(selection, is_kept, shape))
    return history._replace(selections=tuple(selections))


def _masked(selection: Selection, is_kept: Array, shape: torch.Size) -> Selection:
    """The selection without what a mask hides, or marked as uncertain if that is not clear."""
    is_mask_of_rows = is_kept.size == len(is_kept) == shape[0]
    if is_mask_of_rows:
        return replace(selection.picked(np.flatnonzero(is_kept)), offset=None)
    labels = _labels_of(selection)
    if labels and selection.is_everything and labels.shape.numel() == is_kept.size:
        return replace(selection, entries=np.flatnonzero(is_kept), offset=None)
    if isinstance(selection.taken_from, NodePairs):  # It masks the pairs' channels, and no pair.
        return selection
    return replace(selection, is_uncertain=True)


def _labels_of(selection: Selection) -> Origin | None:
    comparison = selection.taken_from
    return comparison.labels if isinstance(comparison, LabelComparison) else None
