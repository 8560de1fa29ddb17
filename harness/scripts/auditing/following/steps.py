"""Works out the flow of what an ordinary call gives, and of one that picks or joins rows.

A tensor's *flow* says how it was computed. Its *gathers* say how its rows were picked out of other
tensors, and its *tracks* are the labels or pairs of nodes that its rows stand for.
"""

from collections.abc import Sequence
from dataclasses import replace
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
    distinct,
    merged,
    positions_of,
    without_rows,
)
from gnncheck.scripts.auditing.following.notes import Call, Notes, has_entries

#: A chain of gathers that is longer than this would keep ever more indices alive.
_MOST_GATHERS = 12


def combined(notes: Notes, tensors: Sequence[Tensor], result: Tensor) -> Flow | None:
    """The flow of a result of these tensors, or None if there is nothing to know of it."""
    flow, data = None, []
    for tensor in tensors:
        own = notes.flow_of(tensor)
        if own is None or not own.is_learned:
            data.append(tensor)
        if own is None:
            continue
        if (own.gathers or own.tracks) and not _has_same_rows(tensor, result):
            own = without_rows(own)
        if own.table is not None and tensor.numel() != result.numel():
            own = own._replace(table=None)
        if own.is_weight and own.step != notes.step:
            own = own._replace(step=notes.step)
        flow = own if flow is None else merged(flow, own)
    if flow is None:
        return None
    if flow.last:
        flow = flow._replace(last="")
    if flow.is_learned and data:
        flow = with_data(notes, flow, data)
    if len(flow.gathers) > 1 or (flow.gathers and flow.tracks):
        flow = _paired(notes, flow, result)
    return flow


def with_data(notes: Notes, flow: Flow, data: Sequence[Tensor]) -> Flow:
    """The flow with these tensors of data noted as having gone in, except scalars and masks."""
    if flow.is_weight and all(tensor.dim() == 0 for tensor in data):
        return flow
    lineages = [each for tensor in data if tensor.dim() and (each := notes.lineage_of(tensor))]
    if torch.is_grad_enabled():
        for lineage in lineages:
            for root in lineage.roots:
                root.met_weights = True
    values = [each for each in lineages if not each.is_mask]
    return flow._replace(is_weight=False, beside=distinct(flow.beside, values))


def _has_same_rows(tensor: Tensor, result: Tensor) -> bool:
    return result.dim() > 0 and tensor.dim() > 0 and tensor.shape[0] == result.shape[0]


def _paired(notes: Notes, flow: Flow, result: Tensor) -> Flow:
    """Start a track if rows of two nodes have just come together.

    Rows that are no nodes', and that join a track of pairs, are noted as the pairs' relation.
    """
    pairings = [t.event for t in flow.tracks if isinstance(t.event, Pairing) and t.start == 0]
    if pairings:
        others = [each for each in flow.gathers if not _holds_nodes(each, flow)]
        if others and pairings[-1].relation is None and pairings[-1].length == len(result):
            pairings[-1].relation = others[0]
    if not any(each.after_messages for each in flow.gathers):
        return flow

    listed = [each for each in flow.gathers if _is_list(each.index)]
    ends = [each for each in listed if each.after_messages]
    ends += [each for each in listed if not each.after_messages and _holds_nodes(each, flow)]
    if len(ends) < 2 or not ends[0].after_messages:
        return flow
    second = next((each for each in ends[1:] if not _is_same_list(each, ends[0])), None)
    if second is None:
        return flow
    relation = next((each for each in listed if each not in ends), None)
    pairing = Pairing(basis_of(flow), len(result), ends[0], second, users_stack(), relation)
    pairing.loader = notes.loader
    return flow._replace(gathers=(), tracks=(*flow.tracks, Track(pairing, len(result))))


def basis_of(flow: Flow) -> Flow:
    """What an event keeps of a flow: no tracks, which would chain each event to earlier ones."""
    return flow._replace(tracks=())


def _holds_nodes(gather: Gather, flow: Flow) -> bool:
    return gather.after_messages or any(gather.size in edges.sizes for edges in flow.graphs)


def _is_list(index: Any) -> bool:
    if isinstance(index, Tensor):
        return index.dtype != torch.bool
    return not isinstance(index, slice)


def _is_same_list(first: Gather, second: Gather) -> bool:
    if first.index is second.index:
        return True
    return np.array_equal(first.positions(), second.positions())


def row_index(call: Call) -> Any:
    """The index, if the call picks whole rows of its first argument by a slice, mask or list."""
    source = call.tensors[0]
    if call.name in ("index_select", "narrow"):
        if call.argument(1, "dim") not in (0, -source.dim()):
            return None
        if call.name == "index_select":
            return call.argument(2, "index")
        start = int(call.argument(2, "start"))
        return slice(start, start + len(call.result))
    index = call.argument(1, "mask")
    if isinstance(index, tuple):
        rest_is_whole = all(part is Ellipsis or isinstance(part, slice | int) for part in index[1:])
        if not index or not rest_is_whole:
            return None
        index = index[0]
    if isinstance(index, Tensor | np.ndarray):
        return index if index.ndim == 1 else None
    if isinstance(index, range):
        return np.asarray(index)
    return index if isinstance(index, slice | list) else None


def with_rows_picked(notes: Notes, source: Tensor, flow: Flow, index: Any) -> Flow:
    """The flow of ``source[index]``."""
    size = source.shape[0]
    if isinstance(index, slice) and index.indices(size) == (0, size, 1):
        return flow
    is_tensor = isinstance(index, Tensor)
    is_chosen_by_model = is_tensor and notes.is_learned(index)
    tracks = flow.tracks
    if tracks and is_chosen_by_model:  # As the hardest cases are: all of them were candidates.
        return without_rows(flow)
    if tracks:
        positions = positions_of(index, size)
        picked = (track.picked(positions) for track in tracks if track.event is not None)
        tracks = tuple(track for track in picked if track.length)

    lineage = notes.lineage_of(index) if is_tensor and not is_chosen_by_model else None
    if isinstance(index, list | np.ndarray):
        index = np.array(index)  # The script may shuffle its own.
    parent = flow.nodes if _depth(flow.nodes) < _MOST_GATHERS else None
    after_messages = flow.is_learned and bool(flow.graphs)
    gather = Gather(size, index, lineage, parent, after_messages)
    table = flow.table and flow.table._replace(row_gather=gather)
    is_weight = flow.is_weight and isinstance(index, slice)
    step = notes.step if flow.is_weight else flow.step
    return flow._replace(
        is_weight=is_weight, step=step, gathers=(gather,), tracks=tracks, table=table
    )


def _depth(gather: Gather | None) -> int:
    return 0 if gather is None else 1 + _depth(gather.parent)


def with_pairs_picked(notes: Notes, source: Tensor, flow: Flow, pairs: Tensor) -> Flow:
    """The flow of ``z[pairs]``, for pairs of shape ``[2, count]`` or ``[count, 2]``."""
    are_rows = pairs.shape[1] == 2
    lineage = notes.lineage_of(pairs)
    first, second = (
        Gather(len(source), end, lineage, flow.nodes, after_messages=True)
        for end in pairs.unbind(int(are_rows))
    )
    count = pairs.numel() // 2
    pairing = Pairing(basis_of(flow), count, first, second, users_stack())
    return flow._replace(gathers=(), tracks=(Track(pairing, count, 0 if are_rows else None),))


def with_rows_joined(notes: Notes, pieces: Sequence[Tensor], flow: Flow) -> Flow:
    """The flow of ``cat(pieces)``, whose tracks lie one after another."""
    tracks, offset, lasts = [], 0, set()
    for piece in pieces:
        own = notes.flow_of(piece) or Flow()
        lasts.add(own.last)
        for track in own.tracks:
            if track.event is not None:
                is_aligned = track.start is not None
                tracks.append(
                    replace(track, start=(track.start or 0) + offset) if is_aligned else track
                )
        offset += piece.shape[0]
    last = lasts.pop() if len(lasts) == 1 else ""
    return flow._replace(gathers=(), tracks=tuple(tracks), last=last)


def with_mask_applied(notes: Notes, flow: Flow, mask: Tensor, shape: torch.Size) -> Flow:
    """The flow of ``values * mask``, for values of this shape: zeros take items off the tracks."""
    if not has_entries(mask) or mask.numel() < 2 or not shape:
        return flow
    is_kept = as_array(mask) != 0
    if is_kept.all():
        return flow
    lineage = notes.lineage_of(mask)
    tracks = []
    for track in flow.tracks:
        labels = track.event.labels if isinstance(track.event, Meeting) else None
        # A mask that is made from the labels, as `y == 1` is, splits a score up and drops nothing.
        counts_one_class = labels and lineage and not labels.roots.isdisjoint(lineage.roots)
        tracks.append(track if counts_one_class else _masked(track, is_kept, shape))
    return flow._replace(tracks=tuple(tracks))


def _masked(track: Track, is_kept: Any, shape: torch.Size) -> Track:
    """The track without the rows or entries that a mask hides, or in doubt if that is unclear."""
    if is_kept.size == len(is_kept) == shape[0]:
        return replace(track.picked(np.flatnonzero(is_kept)), start=None)
    labels = track.event.labels if isinstance(track.event, Meeting) else None
    is_untouched = track.rows is None and track.entries is None
    if labels and is_untouched and labels.shape.numel() == is_kept.size:
        return replace(track, entries=np.flatnonzero(is_kept), start=None)
    if isinstance(track.event, Pairing):  # A mask on the pairs' features.
        return track
    return replace(track, is_doubtful=True)
