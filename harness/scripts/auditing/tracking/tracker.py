"""Looks at each torch call of a training script, and works out the ``History`` of its results.

When a loss reaches ``backward()``, or a score is printed, its history tells an audit which labels
or pairs of nodes went into it, which edges carried the messages, and whether dropout was on.

    z = model(x, edge_index)              # The history gets `features` and `edges`.
    scores = (z[src] * z[dst]).sum(1)     # Each index is a *gather*. Two make pairs of nodes.
    loss = criterion(scores, y)           # Its *selections* say which items it is made of.

A tensor is *learned* if a weight went into it, and is *data* otherwise. A history's ``features``
are the data that the model began from, such as ``x``, as it was before any dropout or picking of
rows. Its ``last_op`` names the function that gave the values, if that is a softmax or the like. A
*score matrix*, such as ``z @ z.T``, has a score for each pair of nodes.

Each ``_after_`` method gives the history of the result of one kind of call.
"""

from typing import Any

import torch
from torch import Tensor

from gnncheck.instruments.dropout import DROPOUTS
from gnncheck.instruments.recorder import tensors_in
from gnncheck.scripts.auditing.tracking import comparisons, messages, rows
from gnncheck.scripts.auditing.tracking.combining import combined, with_features
from gnncheck.scripts.auditing.tracking.data_calls import COPIES, INDEXING, JOINS, track_data
from gnncheck.scripts.auditing.tracking.dgl_kernels import after_dgl_kernel
from gnncheck.scripts.auditing.tracking.history import (
    NO_HISTORY,
    CallSite,
    ForwardPass,
    History,
    NodePairs,
    ScoreMatrix,
    TrainModeOp,
)
from gnncheck.scripts.auditing.tracking.last_ops import LastOp
from gnncheck.scripts.auditing.tracking.notes import Call, Notes
from gnncheck.scripts.auditing.tracking.picking import Picking

#: These are a layer of a model if one of their arguments is a weight.
_LAYERS = {
    *("linear", "bilinear", "addmm", "bmm", "baddbmm", "einsum", "conv1d", "conv2d", "gru"),
    *("gru_cell", "lstm", "lstm_cell", "multi_head_attention_forward"),
    *messages.PRODUCTS,
}
#: These may pick some rows of a tensor.
_PICKS = frozenset({"getitem", "index_select", "narrow", "masked_select"})
#: These cut a tensor into several.
_SPLITS = frozenset({"split", "split_with_sizes", "chunk", "tensor_split"})
#: These swap two axes.
_TRANSPOSES = frozenset({"t", "T", "mT", "transpose"})
#: A loss may be wrong for the results of these, so a history keeps them as its ``last_op``.
_PROBABILITY_OPS = frozenset({"softmax", "sigmoid", "log_softmax", "log_sigmoid", "log"})
#: These may hide some values by a mask.
_MASKINGS = frozenset({"mul", "and", "logical_and", "where", "masked_fill", "dot", "setitem"})
#: The commonest calls that change nothing in a history. They take a fast path.
_ACTIVATIONS = frozenset({"relu", "leaky_relu", "elu", "gelu", "silu", "tanh"})


class Tracker:
    def __init__(self, notes: Notes) -> None:
        self._notes = notes
        self._picking = Picking(notes)

    def track(self, call: Call) -> None:
        """Note the history of the call's results, and for data also where its entries came from."""
        notes, first = self._notes, call.tensors[0]
        if len(call.tensors) == 1 and call.name in _ACTIVATIONS:
            history = notes.history_of(first)
            if history is not None and history.is_learned and history.last_op is LastOp.OTHER:
                notes.set_history(call.result, history)
                return
        operands = _operands(call)
        histories = [notes.history_of(tensor) for tensor in operands]
        are_learned = [each is not None and each.is_learned for each in histories]
        writes_into_first = call.result is first or call.name == "setitem"
        if writes_into_first and any(are_learned[1:]):  # As in `buffer[rows] = model(x)`.
            notes.after_learned_write(first)
        if not any(are_learned):
            track_data(notes, call)
            if not any(histories) and not _may_begin_a_model(call):
                return

        if call.name in _SPLITS and call.argument(2, "dim", 0) == 0 and histories[0] is not None:
            self._track_split(first, histories[0], call.result)
            return
        results = [first] if call.name == "setitem" else tensors_in([call.result])
        for result in results:
            history = self._history_of_result(call, operands, result)
            if history is not None:
                notes.set_history(result, history)

    def track_custom_function(self, args: Any, result: Any) -> None:
        """The same for a custom autograd function, inside which a compiled kernel may have run."""
        notes, tensors = self._notes, tensors_in(args)
        for output in tensors_in([result]):
            # If torch's own calls made the output inside the function, keep what they showed.
            has_history = notes.note_of(output).history is not None
            history = combined(notes, [*tensors, output] if has_history else tensors, output)
            history = after_dgl_kernel(notes, args, history or NO_HISTORY)
            if history != NO_HISTORY:
                notes.set_history(output, history)

    def _track_split(self, tensor: Tensor, history: History, parts: Any) -> None:
        """Give each part of a split along the rows the history of its own slice."""
        start = 0
        for part in parts:
            index = slice(start, start + len(part))
            of_part = rows.with_rows_picked(self._notes, tensor, history, index)
            self._notes.set_history(part, of_part)
            start = index.stop

    def _history_of_result(
        self, call: Call, operands: list[Tensor], result: Tensor
    ) -> History | None:
        notes, name = self._notes, call.name
        if name in _PICKS or name == "gather":
            return self._picking.history_after(call, result)
        if name == "embedding":
            return self._after_embedding(call, result)
        if name in comparisons.LOSSES:
            # This marks which pairs are positives, so it must run before `combined` makes the
            # history of the loss, which copies those marks.
            compared = comparisons.selections_of_loss(notes, call)
            history = combined(notes, operands, result)
            return history and history._replace(selections=(*history.selections, *compared))

        history = combined(notes, operands, result) or NO_HISTORY
        if name in COPIES or name in _TRANSPOSES:
            return self._after_copying(call, history, result)
        if name in messages.SCATTERS:
            return messages.after_scatter(notes, call, history)
        if name in DROPOUTS or name == "batch_norm":
            return self._after_dropout_or_norm(call, with_features(notes, history, operands[0]))
        if name in messages.PRODUCTS:
            history = messages.after_product(notes, call, history)
        joins_rows = name in JOINS and call.argument(1, "dim", 0) in (0, -result.dim())
        if not history.is_learned:
            # The features will be the joined batch that the model takes, and not its pieces.
            if joins_rows:
                history = history._replace(features=())
            return history if history != NO_HISTORY else None

        if name in _LAYERS and any(self._history(each).is_weight for each in operands):
            return _after_layer(history, result)
        if name in _PROBABILITY_OPS:
            return history._replace(last_op=self._as_last_op(call))
        if joins_rows and name == "stack":
            return rows.with_outputs_stacked(notes, operands, history)
        if joins_rows:
            return rows.with_rows_joined(notes, operands, history)
        if name in comparisons.ARITHMETIC and len(operands) == 2:
            with_comparison = comparisons.after_arithmetic(notes, call, history)
            if with_comparison is not None:
                return with_comparison
        if name in _MASKINGS:
            return self._after_masking(call, history)
        return history

    def _after_copying(self, call: Call, history: History, result: Tensor) -> History:
        """A copy, a new shape or a transpose."""
        notes, tensor = self._notes, call.tensors[0]
        before = self._history(tensor)
        # `weight.data` shares the weight's memory, so a write into it resets or loads the weight.
        if before.is_weight and call.name in ("data", "detach"):
            notes.note_of(result).parameter = notes.parameter_behind(tensor)
        # A script may test `deepcopy(model)`. The copy's scores belong to the run of training that
        # the original came from.
        if before.is_weight and call.name in ("clone", "deepcopy"):
            notes.remember_copied_weight(result, before.run_number)
        if call.name not in _TRANSPOSES:
            if before.last_op is LastOp.OTHER:
                return history
            return history._replace(last_op=before.last_op)
        are_node_embeddings = bool(before.edges) and tensor.dim() == 2  # Messages went into them.
        if are_node_embeddings and before.score_matrix is None:
            # A product `z @ z[items].T` may follow, which must know that its columns are `items`.
            placeholder = ScoreMatrix.placeholder(len(tensor), column_gather=before.node_gather)
            return history.without_row_tracking()._replace(
                last_op=LastOp.TRANSPOSE, score_matrix=placeholder
            )
        return history.without_row_tracking()._replace(score_matrix=None)

    def _after_embedding(self, call: Call, result: Tensor) -> History | None:
        """A look-up in an embedding, which picks rows of its table."""
        index, table = call.argument(0, "input"), call.argument(1, "weight")
        if index.is_floating_point():  # `torch.embedding` takes them the other way round.
            index, table = table, index
        history = combined(self._notes, [table, index], result)
        of_table = self._notes.history_of(table)
        if history is None or of_table is None:
            return history
        if index.dim() == 1:
            picked = rows.with_rows_picked(self._notes, table, of_table, index)
            history = history._replace(gathers=picked.gathers)
        return history._replace(last_op=LastOp.EMBEDDING)

    def _after_masking(self, call: Call, history: History) -> History:
        """Learned values under a mask of data, as in ``loss * mask``. Hidden items are dropped."""
        notes = self._notes
        values = next(each for each in call.tensors if notes.is_learned(each))
        data = (each for each in call.tensors if not notes.is_learned(each))
        mask = next((each for each in data if each.dim()), None)
        if mask is None:
            return history
        before = self._history(values)
        if before.last_op is LastOp.EMBEDDING:
            # `embedding(y) * train_mask` gives a model only some labels. Data such as `y` is a
            # possible input until the next layer confirms it. All of `y` would be a false leak.
            return history._replace(possible_inputs=())
        if not before.selections:
            return history
        hides_where_true = call.name in ("masked_fill", "setitem")
        if call.name == "where":
            hides_where_true = len(call.args) == 3 and call.args[2] is values
        if hides_where_true:
            if mask.dtype != torch.bool:
                return history
            mask = ~mask
        masked = rows.with_mask_applied(notes, before, mask, values.shape)
        if masked is before:
            return history
        return history._replace(selections=masked.selections)

    def _after_dropout_or_norm(self, call: Call, history: History) -> History:
        """Note whether dropout or a batch norm ran in training mode or in evaluation mode."""
        if call.name == "batch_norm":
            modes_differ = call.argument(1, "running_mean") is not None
            name, is_training = "batch statistics", call.argument(5, "training", False)
        else:
            modes_differ = call.argument(1, "p", 0.5) > 0
            name = "dropout"
            is_training = call.argument(2, "training", call.kwargs.get("train", True))
        if not modes_differ:
            return history
        if not is_training:
            # Dropout that is off returns its very input. If that is the data set's `x`, a mark
            # would stay on it for all later calls.
            return history._replace(has_eval_mode_op=True) if history.is_learned else history
        op = history.train_mode_op or TrainModeOp(name, CallSite.now())
        for selection in history.selections:
            pairs = selection.taken_from
            if isinstance(pairs, NodePairs):  # The dropout is in a head that scores the pairs.
                pairs.history = pairs.history._replace(train_mode_op=op)
        return history._replace(train_mode_op=op)

    def _as_last_op(self, call: Call) -> LastOp:
        """How a history names a softmax, a sigmoid or a logarithm, for the check of a loss."""
        tensor = call.tensors[0]
        if call.name == "log":
            return LastOp.LOG
        if call.name == "log_softmax" and tensor.dim() == 2 and call.argument(1, "dim") == 0:
            return LastOp.LOG_ACROSS_ROWS
        takes_probabilities = self._history(tensor).last_op.gives_probabilities
        if call.name in ("log_softmax", "log_sigmoid"):
            return LastOp.LOG_PROBABILITIES_TWICE if takes_probabilities else LastOp.LOG
        if takes_probabilities:
            return LastOp.PROBABILITIES_TWICE
        return LastOp.SOFTMAX if call.name == "softmax" else LastOp.SIGMOID

    def _history(self, tensor: Tensor) -> History:
        return self._notes.history_of(tensor) or NO_HISTORY


def _after_layer(history: History, result: Tensor) -> History:
    """Note a layer, and the start of a call of the model with gradients on.

    All tensors of one such call share a ``ForwardPass``, which later shows whether a scored output
    was also trained on. Later layers inherit it, so only the first layer finds it missing.
    """
    if result.requires_grad and history.forward_pass is None:
        history = history._replace(forward_pass=ForwardPass())
    return history.after_layer()


def _operands(call: Call) -> list[Tensor]:
    """The arguments whose values go into the result: in ``x[i]`` or ``x.type_as(y)``, only x."""
    if call.name == "tensor":  # Unlike other copies, `torch.tensor([a, b])` may take several.
        return call.tensors
    if call.name in COPIES or call.name in INDEXING:
        return call.tensors[:1]
    return call.tensors


def _may_begin_a_model(call: Call) -> bool:
    """Whether a call on data may be a model's first step, though it has no weight.

    That is dropout on the features, ``adjacency @ x``, or the ``x[src]`` of message passing.
    """
    if call.name in DROPOUTS or call.name in messages.PRODUCTS:
        return True
    first = call.tensors[0]
    picks_from_features = call.name in _PICKS and first.dim() > 1 and first.is_floating_point()
    return picks_from_features and not isinstance(rows.row_index(call), slice | None)
