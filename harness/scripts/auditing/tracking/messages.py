"""Finds the edges that carry messages: in a scatter, in a product with an adjacency, or in DGL.

    out.index_add_(0, dst, x[src])     # The `Gather` of `src` and the index `dst` are the edges.
    adjacency @ x                      # The entries that are not zero are the edges.

Each ``after_`` function takes the ``History`` of a call's result, which says how that was computed,
and returns it with the edges added. A tensor is *learned* if a weight went into it.
"""

import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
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
    Selection,
    coarser,
    without_repeats,
)
from gnncheck.scripts.auditing.tracking.notes import Call, Notes

SCATTERS = frozenset({"scatter_add", "scatter_reduce", "index_add", "index_reduce"})
PRODUCTS = frozenset({"matmul", "mm", "spmm", "dsmm", "_sparse_mm"})
_DGL_REDUCERS = ("sum", "mean", "max", "min")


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
    edges = [
        Edges((gather.size, len(result)), partial(_scattered_ends, gather, targets), site)
        for gather in gathers
    ]
    # An index is an input too. It may be made of labels, as in `embedding(y)`.
    indices = [each.origin for each in gathers if each.origin and history.is_learned]
    history = history._replace(
        pending_inputs=without_repeats(history.pending_inputs, indices),
        pooling=coarser(history.pooling, Pooling(targets, len(result))),
    )
    # If the nodes that send are also those that receive, then the result's rows are the same
    # nodes as before. In a sampled subgraph, that is known from the gather `x[n_id]`.
    nodes = [each.parent for each in gathers if each.parent and each.size == len(result)]
    return _after_messages(history, edges, nodes[:1])


def _gathers_of_messages(history: History, count: int) -> list[Gather]:
    """The gathers that may say which node sent each of ``count`` messages."""
    gathers = list(history.gathers)
    for selection in history.selections:
        # A message that combines both ends, as attention does, has been taken for a pair so far.
        pairs = selection.taken_from
        is_all_rows = selection.rows is None and selection.offset == 0 and selection.length == count
        if isinstance(pairs, NodePairs) and is_all_rows:
            gathers += [pairs.first, pairs.second]
    return [each for each in gathers if not isinstance(each.index, slice)]


def _scattered_ends(gather: Gather, targets: Tensor) -> tuple[Array, Array]:
    return gather.rows(), as_array(targets)


def _after_messages(history: History, edges: Sequence[Edges], nodes: Sequence[Gather]) -> History:
    """The history after messages along ``edges``. ``nodes`` says which node each row now is.

    Pairs of nodes that went into the messages were no predictions, and are followed no further.
    """
    for selection in history.selections:
        if isinstance(selection.taken_from, NodePairs):
            selection.taken_from.are_messages = True
    history = history.with_other_rows().through_layer()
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
        return _after_messages(history, [edges], of_right.gathers if is_square else ())

    is_transposed_embeddings = of_right.is_learned and of_right.edges and of_right.last_op == "t"
    if of_left.is_learned and is_transposed_embeddings:
        # The transpose has noted, in an unfinished score matrix, which nodes its columns are.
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


def after_dgl_kernel(notes: Notes, args: Sequence[Any], history: History) -> History:
    """Read the arguments of a custom autograd function, in case it is one of DGL's kernels.

    They take these arguments:

        graph, operator, reducer, x, ...        to pass messages
        graph, operator, x, x, "u", "v"         to compute on each edge from its two ends
        reducer, x, offsets                     to pool the nodes of each graph
    """
    module = sys.modules.get("dgl.heterograph_index")
    tensors = [each for each in args if isinstance(each, Tensor)]
    if module is None or not args:
        return history
    words = [each for each in args if isinstance(each, str)]
    if len(args) == 3 and len(tensors) == 2 and words and words[0] in _DGL_REDUCERS:
        sizes = tensors[1].diff()
        return history._replace(pooling=Pooling(torch.repeat_interleave(sizes), len(sizes)))
    if not isinstance(args[0], module.HeteroGraphIndex):
        return history

    of_x = notes.history_of(tensors[0]) if tensors else None
    nodes = None if of_x is None else of_x.node_gather
    if len(words) == 2 and words[1] in _DGL_REDUCERS:
        if tensors and not history.is_learned and not history.features:  # No layer has run yet.
            history = history._replace(features=(notes.features_of(tensors[0]),))
        return _after_dgl_messages(args[0], history, nodes)
    if set(words[1:]) == {"u", "v"} and not words[0].startswith("copy"):
        return _after_dgl_pairs(args[0], history, nodes)
    return history.with_other_rows()


def _after_dgl_messages(graph: Any, history: History, nodes: Gather | None) -> History:
    """Add the graph's edges. ``nodes`` says which nodes the rows that were sent are."""
    site = CallSite.now()
    edges = [
        Edges(_dgl_sizes(graph, edge_type), partial(_dgl_ends, graph, edge_type), site)
        for edge_type in range(graph.number_of_etypes())
    ]
    sources, targets = edges[0].sizes
    if nodes is None or len(edges) > 1 or targets > sources:
        return _after_messages(history, edges, ())
    # In a sampled block, the targets are the first of the sources.
    reached = Gather(sources, slice(targets), origin=None, parent=nodes, after_messages=False)
    return _after_messages(history, edges, [reached])


def _after_dgl_pairs(graph: Any, history: History, nodes: Gather | None) -> History:
    """Take the graph's edges for scored pairs, if their ends are the output of message passing."""
    if not history.edges or not history.is_learned or graph.number_of_etypes() > 1:
        return history.with_other_rows()
    first, second = (
        Gather(size, end, origin=None, parent=nodes, after_messages=True)
        for size, end in zip(_dgl_sizes(graph, 0), _dgl_ends(graph, 0), strict=True)
    )
    count = graph.num_edges(0)
    pairs = NodePairs(history.without_selections(), count, first, second, CallSite.now())
    return history._replace(gathers=(), selections=(Selection(pairs, count),))


def _dgl_sizes(graph: Any, edge_type: int) -> tuple[int, int]:
    source_type, target_type = graph.metagraph.find_edge(edge_type)
    return graph.num_nodes(source_type), graph.num_nodes(target_type)


def _dgl_ends(graph: Any, edge_type: int) -> tuple[Array, Array]:
    sources, targets, _ = graph.edges(edge_type, "eid")
    return as_array(sources.to(torch.int64)), as_array(targets.to(torch.int64))
