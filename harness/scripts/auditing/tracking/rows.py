"""Works out the ``History`` of a tensor whose rows were picked, joined or masked.

    losses = F.cross_entropy(out, y, reduction="none")      # It has a `Selection` of all the rows.
    losses[train_idx].mean()                                # Only those of `train_idx` are left.

A history says how a tensor was computed. A tensor is *learned* if a weight went into it.

A history's *selections* say which labelled items, or which pairs of nodes, went into the tensor.
A selection's ``offset`` is the row of the tensor at which its items begin, or None if the tensor
no longer has a row for each. A selection that ``is_recorded`` has reached a backward pass or a
score, and needs no more following.

A history's *gathers* say by which index the rows were picked. In ``x[n_id][seeds]``, the gather of
``n_id`` is the ``parent`` of the gather of ``seeds``. An ``Origin`` says which of the script's
arrays a tensor of labels, an index or a mask was taken from.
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
)
from gnncheck.scripts.auditing.tracking.last_ops import LastOp
from gnncheck.scripts.auditing.tracking.notes import Call, Notes
from gnncheck.scripts.auditing.tracking.origins import Origin

#: Each gather keeps its parent's index alive, so a chain of them is cut at this length.
_LONGEST_CHAIN = 12
#: A script may append to one tensor for ever, so only this many of the pieces are told apart.
_MOST_JOINED_OUTPUTS = 512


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
        return history.without_row_tracking()
    if selections:
        positions = rows_picked_by(index, size)
        picked = (each.picked(positions) for each in selections if not each.is_recorded)
        selections = tuple(each for each in picked if each.length)

    origin = notes.origin_of(index) if is_tensor and not is_chosen_by_model else None
    if isinstance(index, list | np.ndarray):
        index = np.array(index)  # A copy, since the script may shuffle its own.
    parent = history.node_gather
    if _chain_length(parent) >= _LONGEST_CHAIN:
        parent = None
    after_messages = history.is_learned and bool(history.edges)
    gather = Gather(size, index, origin, parent, after_messages)
    # A slice of a weight is still a weight. Rows that are looked up in an embedding are not.
    is_weight = history.is_weight and isinstance(index, slice)
    # `step` is the number of backward passes that had run when a weight last went into a tensor.
    # Picking from a weight is such a moment.
    step = notes.step if history.is_weight else history.step
    score_matrix = history.score_matrix  # It is set for a tensor like `z @ z.T`.
    if score_matrix is not None:
        score_matrix = score_matrix._replace(row_gather=gather)
    return history._replace(
        is_weight=is_weight,
        step=step,
        gathers=(gather,),
        selections=selections,
        score_matrix=score_matrix,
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
        last_op=last_ops.pop() if len(last_ops) == 1 else LastOp.OTHER,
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
    # A mask of shape [graphs, tasks], as for missing labels, picks single entries and not rows.
    if labels and selection.is_everything and labels.shape.numel() == is_kept.size:
        return replace(selection, entries=np.flatnonzero(is_kept), offset=None)
    if isinstance(selection.taken_from, NodePairs):  # It masks the pairs' channels, and no pair.
        return selection
    return replace(selection, is_uncertain=True)


def _labels_of(selection: Selection) -> Origin | None:
    comparison = selection.taken_from
    return comparison.labels if isinstance(comparison, LabelComparison) else None
