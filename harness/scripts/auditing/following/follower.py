"""Looks at each call of a torch function, and works out the flow of its results.

A tensor's *flow* says how it was computed. It is *learned* if a weight went into it, and otherwise
the tensor is *data*. A flow's *tracks* are the labels or pairs of nodes that are on their way to a
loss or a score, and its *table* says that it scores rows against all nodes. Each ``_after_`` method
gives the flow of the result of one kind of call.
"""

from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnncheck.instruments.dropout import DROPOUTS
from gnncheck.instruments.locations import users_stack
from gnncheck.instruments.recorder import tensors_in
from gnncheck.scripts.auditing.following import meetings, messages, steps
from gnncheck.scripts.auditing.following.data import COPIES, JOINS, MOVES, follow_data
from gnncheck.scripts.auditing.following.flows import (
    Flow,
    Noise,
    Pairing,
    Table,
    Tape,
    Track,
    through_layer,
    without_rows,
)
from gnncheck.scripts.auditing.following.notes import Call, Notes, has_entries

_LAYERS = {
    *("linear", "bilinear", "addmm", "bmm", "baddbmm", "einsum", "conv1d", "conv2d", "gru"),
    *("gru_cell", "lstm", "lstm_cell", "multi_head_attention_forward"),
}
_LAYERS |= messages.PRODUCTS
_PICKS = frozenset({"getitem", "index_select", "narrow", "masked_select"})
_SPLITS = frozenset({"split", "split_with_sizes", "chunk", "tensor_split"})
_SQUASHES = frozenset({"softmax", "sigmoid", "log_softmax", "log_sigmoid", "log"})
_MASKINGS = frozenset({"mul", "and", "logical_and", "where", "masked_fill", "dot"})
#: The commonest calls that change nothing in a flow, for which there is a short way.
_ACTIVATIONS = frozenset({"relu", "leaky_relu", "elu", "gelu", "silu", "tanh"})
_TRANSPOSES = frozenset({"t", "T", "mT", "transpose"})
_BLANK = Flow()


class Follower:
    def __init__(self, notes: Notes) -> None:
        self._notes = notes
        #: The pairs that a loop is picking one by one from a table of scores.
        self._single_pairs: tuple[Flow, Track] | None = None

    def follow(self, call: Call) -> None:
        """Note the flow of the call's results, and for data also where its entries came from."""
        notes, first = self._notes, call.tensors[0]
        if len(call.tensors) == 1 and call.name in _ACTIVATIONS:
            flow = notes.flow_of(first)
            if flow is not None and flow.is_learned and not flow.last:
                notes.set_flow(call.result, flow)
                return
        reads_only_first = call.name in COPIES or call.name in MOVES
        sources = call.tensors[:1] if reads_only_first and call.name != "tensor" else call.tensors
        flows = [notes.flow_of(tensor) for tensor in sources]
        is_learned = any(flow is not None and flow.is_learned for flow in flows)
        is_written = call.result is first or call.name == "setitem"
        if is_written and any(flow is not None and flow.is_learned for flow in flows[1:]):
            notes.after_learned_write(first)
        if not is_learned:
            follow_data(notes, call)
            if not any(flows) and not self._starts_flow(call):
                return

        if call.name in _SPLITS and call.argument(2, "dim", 0) == 0 and flows[0] is not None:
            self._split(first, flows[0], call.result)
            return
        results = [first] if call.name == "setitem" else tensors_in([call.result])
        for result in results:
            flow = self._flow_of_result(call, sources, result)
            if flow is not None:
                notes.set_flow(result, flow)

    def follow_foreign(self, args: Any, result: Any) -> None:
        """The same for a custom autograd function, inside which a compiled kernel may have run."""
        notes, tensors = self._notes, tensors_in(args)
        for output in tensors_in([result]):
            inside = notes.note_of(output).flow
            flow = steps.combined(notes, [*tensors, output] if inside else tensors, output)
            of_first = notes.flow_of(tensors[0]) if tensors else None
            flow = messages.after_foreign_kernel(args, flow or _BLANK, of_first and of_first.nodes)
            if flow != Flow():
                notes.set_flow(output, flow)

    def _starts_flow(self, call: Call) -> bool:
        """Whether features are dropped, picked or passed along edges before any weight is met."""
        first = call.tensors[0]
        if call.name in DROPOUTS or call.name in messages.PRODUCTS:
            return True
        is_features = call.name in _PICKS and first.dim() > 1 and first.is_floating_point()
        return is_features and not isinstance(steps.row_index(call), slice | None)

    def _split(self, source: Tensor, flow: Flow, parts: Any) -> None:
        """Give each part of a split along the rows the flow of its own slice."""
        start = 0
        for part in parts:
            rows = slice(start, start + len(part))
            self._notes.set_flow(part, steps.with_rows_picked(self._notes, source, flow, rows))
            start = rows.stop

    def _flow_of_result(self, call: Call, sources: list[Tensor], result: Tensor) -> Flow | None:
        notes, name = self._notes, call.name
        if name in _PICKS or name == "gather":
            return self._after_picking(call, result)
        if name == "embedding":
            return self._after_looking_up(call, result)
        if name in meetings.LOSSES:
            # Pairs learn their labels here, before their rows are summed away.
            found = meetings.after_loss(notes, call, Flow())
            flow = steps.combined(notes, sources, result)
            return flow and flow._replace(tracks=(*flow.tracks, *found.tracks))

        flow = steps.combined(notes, sources, result) or _BLANK
        if name in COPIES or name in _TRANSPOSES:
            return self._after_copying(call, flow, result)
        if name in messages.SCATTERS:
            return messages.after_scatter(notes, call, flow)
        if name in DROPOUTS or name == "batch_norm":
            return self._after_switch(call, flow)
        if name in messages.PRODUCTS:
            flow = messages.after_product(notes, call, flow)
        if not flow.is_learned:
            return flow if flow != _BLANK else None
        if name in _LAYERS and any((notes.flow_of(each) or _BLANK).is_weight for each in sources):
            if result.requires_grad and not flow.is_differentiable:
                flow = flow._replace(tape=Tape())
            return through_layer(flow)
        if name in _SQUASHES:
            return flow._replace(last=self._squashed(call))
        if name in JOINS and name != "stack" and call.argument(1, "dim", 0) in (0, -result.dim()):
            return steps.with_rows_joined(notes, sources, flow)
        if name in meetings.COMPARISONS and len(sources) == 2:
            compared = meetings.after_comparison(notes, call, flow)
            if compared is not None:
                return compared
        if name in _MASKINGS or name == "setitem":
            return self._after_masking(call, flow, result)
        return flow

    def _after_copying(self, call: Call, flow: Flow, result: Tensor) -> Flow:
        """For a copy, a new shape or a transpose. A copy of a weight is remembered as one."""
        notes, source = self._notes, call.tensors[0]
        own = notes.flow_of(source) or _BLANK
        if own.is_weight and call.name in ("data", "detach"):
            notes.note_of(result).weight = notes.weight_behind(source)
        if own.is_weight and call.name in ("clone", "__deepcopy__"):
            notes.remember_copy(result, own.trial)
        if call.name not in _TRANSPOSES:
            return flow._replace(last=own.last) if own.last else flow
        if own.graphs and source.dim() == 2 and own.table is None:
            # In `z @ z.T` these nodes become the columns. The table has no rows until then.
            return without_rows(flow)._replace(
                last="t", table=Table(0, len(source), None, own.nodes)
            )
        return without_rows(flow)._replace(table=None)

    def _after_picking(self, call: Call, result: Tensor) -> Flow | None:
        """For indexing, which may pick rows, each row's class, masked entries or pairs of nodes."""
        notes, source = self._notes, call.tensors[0]
        own = notes.flow_of(source) or _BLANK
        if not source.dim() or not has_entries(source):
            return own
        rows = None if call.name == "gather" else steps.row_index(call)
        if rows is not None:
            return steps.with_rows_picked(notes, source, own, rows)
        if not own.is_learned or own.is_weight:
            return without_rows(own)

        index = call.argument(2, "index") if call.name == "gather" else call.argument(1, "mask")
        flow = steps.combined(notes, [source], result)
        assert flow is not None
        if call.name == "gather":
            is_one_for_each_row = source.dim() == 2 and index.shape == (len(source), 1)
            if is_one_for_each_row and self._is_data(index):
                return meetings.after_picking_classes(notes, call, flow, slice(None), index)
        elif isinstance(index, tuple) and len(index) == source.dim() == 2:
            return self._after_picking_entries(call, own, flow, *index)
        elif self._is_data(index) and index.dtype == torch.bool:
            return without_rows(steps.with_mask_applied(notes, own, index, source.shape))
        elif self._is_data(index) and index.dim() == 2 and 2 in index.shape and own.graphs:
            return steps.with_pairs_picked(notes, source, own, index)
        return flow

    def _after_picking_entries(
        self, call: Call, own: Flow, flow: Flow, row: Any, column: Any
    ) -> Flow:
        """``source[row, column]``, where ``own`` is the source's flow."""
        if own.table is not None and own.table.rows and not call.result.dim():
            return flow._replace(tracks=(self._add_single_pair(own, int(row), int(column)),))
        if call.result.dim() != 1 or isinstance(row, slice | Integral):
            return flow
        is_list = isinstance(column, list | np.ndarray)
        if own.table is not None and own.table.rows and (is_list or self._is_data(column)):
            track = meetings.pairs_in_table(self._notes, own, row, column)
            return flow._replace(gathers=(), tracks=(track,))
        if self._is_data(column) and column.shape == call.result.shape:
            return meetings.after_picking_classes(self._notes, call, flow, row, column)
        return flow

    def _add_single_pair(self, scores: Flow, row: int, column: int) -> Track:
        """Pairs that one line picks one by one share a track, which is read once."""
        if self._single_pairs is not None and self._single_pairs[0] is scores:
            track = self._single_pairs[1]
            pairing = track.event
            if isinstance(pairing, Pairing) and pairing.site == users_stack():
                pairing.first.index.append(row)
                pairing.second.index.append(column)
                track.length = pairing.length = track.length + 1
                return track
        track = meetings.pairs_in_table(self._notes, scores, [row], [column])
        track.start = None
        self._single_pairs = scores, track
        return track

    def _after_looking_up(self, call: Call, result: Tensor) -> Flow | None:
        """For a look-up in an embedding, which picks rows of its table."""
        index, table = call.argument(0, "input"), call.argument(1, "weight")
        if index.is_floating_point():  # `torch.embedding` takes them the other way round.
            index, table = table, index
        flow = steps.combined(self._notes, [table, index], result)
        own = self._notes.flow_of(table)
        if flow is None or own is None:
            return flow
        if index.dim() == 1:
            picked = steps.with_rows_picked(self._notes, table, own, index)
            flow = flow._replace(gathers=picked.gathers)
        return flow._replace(last="embedding")

    def _after_masking(self, call: Call, flow: Flow, result: Tensor) -> Flow:
        """For learned values under a mask of data. The hidden items leave the tracks."""
        notes = self._notes
        values = next(each for each in call.tensors if notes.is_learned(each))
        mask = next((each for each in call.tensors if self._is_data(each) and each.dim()), None)
        if mask is None:
            return flow
        own = notes.flow_of(values) or _BLANK
        if own.last == "embedding":  # Some of the labels that were looked up are now hidden.
            return flow._replace(beside=())
        if not own.tracks:
            return flow
        hides_where_true = call.name in ("masked_fill", "setitem")
        if call.name == "where":
            hides_where_true = len(call.args) == 3 and call.args[2] is values
        if hides_where_true:
            if mask.dtype != torch.bool:
                return flow
            mask = ~mask
        masked = steps.with_mask_applied(notes, own, mask, values.shape)
        if masked is own:
            return flow
        return flow._replace(tracks=masked.tracks)

    def _after_switch(self, call: Call, flow: Flow) -> Flow:
        """For dropout or a batch norm: notes whether it ran as in training, or as in scoring."""
        if call.name == "batch_norm":
            matters = call.argument(1, "running_mean") is not None
            what, is_on = "batch statistics", call.argument(5, "training", False)
        else:
            matters = call.argument(1, "p", 0.5) > 0
            what, is_on = "dropout", call.argument(2, "training", call.kwargs.get("train", True))
        if not matters:
            return flow
        if not is_on:
            # Such dropout gives back the very features, whose own flow must stay as it is.
            return flow._replace(is_quiet=True) if flow.is_learned else flow
        noise = flow.noise or Noise(what, users_stack())
        for track in flow.tracks:  # A head may take the pairs on after they have come together.
            if isinstance(track.event, Pairing):
                track.event.flow = track.event.flow._replace(noise=noise)
        return flow._replace(noise=noise)

    def _squashed(self, call: Call) -> str:
        """The name to keep as the flow's ``last``, after a softmax, a sigmoid or a logarithm."""
        source = call.tensors[0]
        before = (self._notes.flow_of(source) or _BLANK).last
        is_twice = before in ("softmax", "sigmoid") and call.name != "log"
        prefix = meetings.TWICE if is_twice else ""
        if call.name == "log_softmax" and source.dim() == 2 and call.argument(1, "dim") == 0:
            return "log across rows"
        return prefix + ("log" if call.name.startswith("log") else call.name)

    def _is_data(self, value: Any) -> bool:
        return isinstance(value, Tensor) and not self._notes.is_learned(value)
