"""Finds the edges that carry messages: in a scatter, or in a product with an adjacency.

    out.index_add_(0, dst, x[src])     # The edges go from `src` to `dst`.
    adjacency @ x                      # The entries that are not zero are the edges.

Each ``after_`` function takes the ``History`` of a call's result, which says how that was computed,
and returns it with the edges added. A tensor is *learned* if a weight went into it.

A history has a *gather* for each index that picked its rows, such as ``src``. A gather's ``parent``
is the gather that came before it. When two gathers meet, as in ``z[src] * z[dst]``, they become
``NodePairs``, which a link predictor might be scoring. The history then has a ``Selection`` of the
pairs. If such a tensor is scattered, the pairs were messages after all, as in attention.
"""

from collections.abc import Sequence
from functools import partial

from torch import Tensor

from gnncheck.reference.graphs.graph import Array
from gnncheck.scripts.auditing.tracking.arrays import as_array, is_dense
from gnncheck.scripts.auditing.tracking.history import (
    NO_HISTORY,
    CallSite,
    Edges,
    Gather,
    History,
    NodePairs,
    Pooling,
    ScoreMatrix,
    coarser,
    without_repeats,
)
from gnncheck.scripts.auditing.tracking.last_ops import LastOp
from gnncheck.scripts.auditing.tracking.notes import Call, Notes

#: Each of these combines rows of its last argument into the rows that an index names.
SCATTERS = frozenset({"scatter_add", "scatter_reduce", "index_add", "index_reduce"})
#: Products of two matrices, of which the first may be sparse.
PRODUCTS = frozenset({"matmul", "mm", "spmm", "dsmm", "_sparse_mm"})


def after_scatter(notes: Notes, call: Call, history: History) -> History:
    """``out.scatter_add(0, index, messages)`` sends each message to the node at its index."""
    result, index = call.result, call.argument(2, "index")
    of_messages = notes.history_of(call.tensors[-1])
    if of_messages is None or call.argument(1, "dim") not in (0, -result.dim()):
        return history
    if not index.numel():
        return history
    # The index is repeated along the channels, so its first column has all the targets.
    targets = index[(slice(None), *[0] * (index.dim() - 1))]
    gathers = _gathers_of_messages(of_messages, len(targets))
    site = CallSite.now()
    # It is not known which gather picked the senders, so each gives edges. In attention, `x[dst]`
    # then gives only self-loops from `dst` to `dst`, which join no two different nodes.
    edges = [
        Edges((gather.size, len(result)), partial(_scattered_ends, gather, targets), site)
        for gather in gathers
    ]
    # The indices are inputs of the model. That matters if one holds labels: `embedding(y)` is a
    # gather by `y`, and a scatter of its rows passes the labels on as messages.
    indices = [each.origin for each in gathers if each.origin and history.is_learned]
    # Pooling nodes into graphs is a scatter too. The scatter with the fewest rows is taken for it.
    pooling = coarser(history.pooling, Pooling(targets, len(result)))
    history = history._replace(
        possible_inputs=without_repeats(history.possible_inputs, indices), pooling=pooling
    )
    # If the senders are as many as the result's rows, the rows are the same nodes as before. In a
    # sampled subgraph, the parent gather `x[n_id]` says which nodes those are. `x[src]` and
    # `x[dst]` have the same parent, so only the first is kept.
    nodes = [each.parent for each in gathers if each.parent and each.size == len(result)]
    return after_messages(history, edges, nodes[:1])


def _gathers_of_messages(history: History, count: int) -> list[Gather]:
    """The gathers that may say which node sent each of ``count`` messages."""
    gathers = list(history.gathers)
    for selection in history.selections:
        pairs = selection.taken_from
        has_all_pairs = selection.rows is None
        has_pair_for_each_message = selection.offset == 0 and selection.length == count
        if isinstance(pairs, NodePairs) and has_all_pairs and has_pair_for_each_message:
            gathers += [pairs.first, pairs.second]
    return [each for each in gathers if not isinstance(each.index, slice)]


def _scattered_ends(gather: Gather, targets: Tensor) -> tuple[Array, Array]:
    return gather.rows(), as_array(targets)


def after_messages(history: History, edges: Sequence[Edges], nodes: Sequence[Gather]) -> History:
    """The history after messages along ``edges``. ``nodes`` says which node each row now is.

    Pairs of nodes that went into the messages were no predictions, and are followed no further.
    """
    for selection in history.selections:
        if isinstance(selection.taken_from, NodePairs):
            selection.taken_from.are_messages = True
    history = history.without_row_tracking()  # Its rows were messages, and are now nodes.
    history = history.after_layer()  # All data that went into the messages were inputs.
    labelled = [each for each in history.selections if not isinstance(each.taken_from, NodePairs)]
    return history._replace(
        edges=without_repeats(history.edges, edges),
        gathers=tuple(nodes),
        joined_outputs=(),
        selections=tuple(labelled),
    )


def after_product(notes: Notes, call: Call, history: History) -> History:
    """``adjacency @ x`` passes messages, and ``z[users] @ z.T`` scores every pair of nodes."""
    left, right = call.tensors[:2]
    if left.dim() != 2 or right.dim() != 2:
        return history
    of_left = notes.history_of(left) or NO_HISTORY
    of_right = notes.history_of(right) or NO_HISTORY
    is_square = left.shape[0] == left.shape[1]
    if is_dense(left):
        is_adjacency = is_square and not of_left.is_learned and right.is_floating_point()
    else:
        is_features_times_weight = not is_square and of_right.is_weight
        is_adjacency = not is_features_times_weight
    if is_adjacency and is_dense(right):
        if not of_right.is_learned and not of_right.features:  # No layer has run yet.
            history = history._replace(features=(notes.features_of(right),))
        edges = Edges((left.shape[1], left.shape[0]), partial(matrix_ends, left), CallSite.now())
        return after_messages(history, [edges], of_right.gathers if is_square else ())

    are_embeddings = of_right.is_learned and bool(of_right.edges)
    is_transposed_embeddings = are_embeddings and of_right.last_op is LastOp.TRANSPOSE
    if of_left.is_learned and is_transposed_embeddings:
        # The result is a score matrix, with an entry for each pair of nodes. The history of
        # `z[items].T` has a placeholder `ScoreMatrix`, only to carry the gather of `items`.
        columns = of_right.score_matrix and of_right.score_matrix.column_gather
        matrix = ScoreMatrix(len(left), right.shape[1], of_left.node_gather, columns)
        return history._replace(score_matrix=matrix, gathers=of_left.gathers)
    return history


def matrix_ends(matrix: Tensor) -> tuple[Array, Array]:
    """The columns and the rows of the entries that are not zero."""
    matrix = matrix.detach()
    if is_dense(matrix):
        rows, columns = as_array(matrix.nonzero()).T
        return columns, rows
    entries = matrix.to_sparse_coo()
    rows, columns = as_array(entries._indices())[:, as_array(entries._values()) != 0]
    return columns, rows
