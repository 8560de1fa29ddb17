"""Finds which pairs of nodes a script takes from a *score matrix*, which scores every pair.

    scores = z[users] @ z.T                  # Entry [i, j] scores the pair (users[i], j).
    F.cross_entropy(scores, right_items)     # The positives are (users[i], right_items[i]).

``NodePairs`` has a ``Gather`` for each end of the pairs, which says that those nodes are picked by
an index. A gather's ``parent`` is the gather that came before it, as that of ``users`` does here.
A ``Selection`` of the pairs goes into the ``History`` of the result, which says how that was made.
"""

from typing import Any

import numpy as np
from torch import Tensor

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
from gnncheck.scripts.auditing.tracking.misuses import CLASS_LOSSES
from gnncheck.scripts.auditing.tracking.notes import Notes


def selections_of_matrix_loss(
    notes: Notes, loss: str, history: History, labels: Tensor, misuse: str
) -> tuple[Selection, ...]:
    """What a loss on a score matrix trains on. ``misuse`` says what is wrong with it, if anything.

    The labels give the right column for each row, or else are an adjacency matrix.
    """
    matrix = history.score_matrix
    assert matrix is not None
    if loss in CLASS_LOSSES and labels.dim() == 1:
        positives = pairs_in_matrix(notes, history, slice(None), labels)
    elif labels.numel() == matrix.rows * matrix.columns:
        # `matrix_ends` gives the edges' sources, which are the columns, and then their targets.
        columns, rows = matrix_ends(labels.reshape(matrix.rows, matrix.columns))
        positives = pairs_in_matrix(notes, history, rows, columns)
    else:
        return ()
    positives.mark_positives(np.ones(positives.length, bool))
    positives.offset = None  # The loss does not have a row for each pair.
    # All other pairs are negatives, and are too many to list. So an empty comparison with no labels
    # stands for them. On seeing it, the `Collector` notes that the script predicts links.
    negatives = LabelComparison(NO_HISTORY, 0, labels=None, function=loss, site=CallSite.now())
    negatives.is_torch_loss, negatives.misuse = True, misuse
    return positives, Selection(negatives, length=0, offset=None)


def pairs_in_matrix(notes: Notes, history: History, rows: Any, columns: Any) -> Selection:
    """The pairs of nodes at ``scores[rows, columns]``, for a score matrix with this history."""
    matrix = history.score_matrix
    assert matrix is not None
    origin = notes.origin_of(columns) if isinstance(columns, Tensor) else None
    # Only a product of outputs of message passing counts as a score matrix.
    first = Gather(matrix.rows, rows, origin=None, parent=matrix.row_gather, after_messages=True)
    second = Gather(matrix.columns, columns, origin, matrix.column_gather, after_messages=True)
    count = len(second.rows())
    # Each row of the matrix has one relation, so the relations line up with the pairs only if one
    # pair is taken from each row.
    relation = _relation_gather(history) if count == matrix.rows else None
    pairs = NodePairs(history.without_selections(), count, first, second, CallSite.now(), relation)
    return Selection(pairs, count)


def _relation_gather(history: History) -> Gather | None:
    """In a knowledge graph's ``(z[head] * w[relation]) @ z.T``, the gather ``w[relation]``."""
    gather = next((each for each in history.gathers if not each.after_messages), None)
    if gather is None:
        return None
    picks_nodes = any(gather.size in edges.sizes for edges in history.edges)
    return None if picks_nodes else gather
