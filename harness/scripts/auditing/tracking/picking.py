"""Works out the ``History`` of the result when a training script indexes a tensor.

    out[train_idx]                  # Picks rows.
    losses[is_labelled]             # Picks single entries by a mask.
    log_p[arange(n), y]             # Picks each row's right class, as a loss by hand does.
    z[edge_label_index]             # Picks the embeddings of pairs of nodes.
    (z @ z.T)[src, dst]             # Picks pairs from a *score matrix*, which scores every pair.

A history says how a tensor was computed. A tensor is *learned* if a weight went into it, and is
*data* otherwise. A history's *gathers* say which node each row is. Its *selections* say which
labelled items or pairs of nodes went into the tensor.
"""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnncheck.scripts.auditing.tracking import rows
from gnncheck.scripts.auditing.tracking.arrays import is_dense
from gnncheck.scripts.auditing.tracking.combining import combined, with_features
from gnncheck.scripts.auditing.tracking.comparisons import after_picking_classes
from gnncheck.scripts.auditing.tracking.history import (
    NO_HISTORY,
    CallSite,
    History,
    NodePairs,
    Selection,
)
from gnncheck.scripts.auditing.tracking.notes import Call, Notes
from gnncheck.scripts.auditing.tracking.score_matrices import pairs_in_matrix


class _PairsSoFar(NamedTuple):
    """The pairs that a loop has picked one by one from the score matrix with this history."""

    of_matrix: History
    selection: Selection


class Picking:
    """In each method, ``before`` is the history of the indexed tensor.

    ``history`` is what the result gets if the index turns out to mean nothing special.
    """

    def __init__(self, notes: Notes) -> None:
        self._notes = notes
        self._pairs_so_far: _PairsSoFar | None = None

    def history_after(self, call: Call, result: Tensor) -> History:
        """The history of ``tensor[index]``, or of a call such as ``index_select`` or ``gather``."""
        notes, tensor = self._notes, call.tensors[0]
        before = notes.history_of(tensor) or NO_HISTORY
        if not tensor.dim() or not is_dense(tensor):
            return before
        row_index = None if call.name == "gather" else rows.row_index(call)
        if row_index is not None:  # `x[src]` may be a model's first use of its features.
            before = with_features(notes, before, tensor)
            return rows.with_rows_picked(notes, tensor, before, row_index)
        if not before.is_learned or before.is_weight:  # Neither data nor a weight is a prediction.
            return before.without_row_tracking()

        history = combined(notes, [tensor], result)
        assert history is not None
        if call.name == "gather":
            return self._after_torch_gather(call, history)
        index = rows.index_of(call)
        if isinstance(index, tuple) and len(index) == tensor.dim() == 2:
            return self._after_picking_entries(call, before, history, *index)
        if not self._is_data(index):
            return history
        if index.dtype == torch.bool:  # As in `losses[is_labelled]`.
            return rows.with_mask_applied(notes, before, index, tensor.shape).without_row_tracking()

        lists_pairs = index.dim() == 2 and 2 in index.shape  # [2, pairs] or [pairs, 2]
        are_node_embeddings = bool(before.edges)  # Messages along edges went into the tensor.
        if lists_pairs and are_node_embeddings:  # As in `z[edge_label_index]`.
            return rows.with_pairs_picked(notes, tensor, before, index)
        return history

    def _after_torch_gather(self, call: Call, history: History) -> History:
        """``log_p.gather(1, y[:, None])`` picks one class from each row."""
        tensor, index = call.tensors[0], call.argument(2, "index")
        is_one_for_each_row = tensor.dim() == 2 and index.shape == (len(tensor), 1)
        if is_one_for_each_row and self._is_data(index):
            return after_picking_classes(self._notes, call, history, rows=slice(None), labels=index)
        return history

    def _after_picking_entries(
        self, call: Call, before: History, history: History, row: Any, column: Any
    ) -> History:
        """The history of ``matrix[row, column]``."""
        # `z.T` has only a placeholder, until it is multiplied with `z`.
        is_score_matrix = before.score_matrix is not None and not before.score_matrix.is_placeholder
        if is_score_matrix and not call.result.dim():  # As in `scores[3, 5]`.
            pairs = self._add_single_pair(before, int(row), int(column))
            return history._replace(selections=(pairs,))

        # Labels and pairs come as two lists, with a row and a column for each entry of the result.
        # `matrix[3, columns]` and `matrix[:, 3]` only take from a single row or column.
        lists_its_rows = call.result.dim() == 1 and not isinstance(row, slice | Integral)
        if not lists_its_rows:
            return history
        if is_score_matrix and (isinstance(column, list | np.ndarray) or self._is_data(column)):
            pairs = pairs_in_matrix(self._notes, before, row, column)
            return history._replace(gathers=(), selections=(pairs,))
        if self._is_data(column) and column.shape == call.result.shape:
            return after_picking_classes(self._notes, call, history, rows=row, labels=column)
        return history

    def _add_single_pair(self, of_matrix: History, row: int, column: int) -> Selection:
        """Collect the pairs of ``[scores[i, j] for i, j in test_edges]`` in one selection."""
        so_far = self._pairs_so_far
        if so_far is not None and so_far.of_matrix is of_matrix:
            selection, pairs = so_far.selection, so_far.selection.taken_from
            # The loop goes on if this is the same line, and its pairs have not been used up.
            if isinstance(pairs, NodePairs) and pairs.site == CallSite.now():
                pairs.first.index.append(row)
                pairs.second.index.append(column)
                selection.length = pairs.length = selection.length + 1
                return selection
        selection = pairs_in_matrix(self._notes, of_matrix, [row], [column])
        selection.offset = None  # The pairs are not the rows of any tensor: each is a scalar.
        self._pairs_so_far = _PairsSoFar(of_matrix, selection)
        return selection

    def _is_data(self, value: Any) -> bool:
        return isinstance(value, Tensor) and not self._notes.is_learned(value)
