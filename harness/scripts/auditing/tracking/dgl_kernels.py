"""Reads what DGL's compiled kernels do from their arguments, since torch cannot see inside them.

    graph.update_all(fn.copy_u("h", "m"), fn.sum("m", "h"))     # The edges carry messages.
    graph.apply_edges(fn.u_dot_v("h", "h", "score"))            # The edges are scored as pairs.
    dgl.mean_nodes(graph, "h")                                  # Nodes are pooled into graphs.

What is found goes into the ``History`` of the result, which says how that was computed. A tensor
is *learned* if a weight went into it. A *gather* says by which index a tensor's rows were picked,
as in ``x[n_id]``, and its ``parent`` is the gather that came before it.
"""

import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gnncheck.reference.graphs.graph import Array
from gnncheck.scripts.auditing.tracking.arrays import as_array
from gnncheck.scripts.auditing.tracking.history import (
    CallSite,
    Edges,
    Gather,
    History,
    NodePairs,
    Pooling,
    Selection,
)
from gnncheck.scripts.auditing.tracking.messages import after_messages
from gnncheck.scripts.auditing.tracking.notes import Notes

#: The ways in which DGL sums up a node's messages, or a graph's nodes.
_DGL_REDUCERS = ("sum", "mean", "max", "min")


def after_dgl_kernel(notes: Notes, args: Sequence[Any], history: History) -> History:
    """Read the arguments of a custom autograd function, in case it is one of DGL's kernels.

    They take these arguments:

        reducer, x, offsets                     to pool the nodes of each graph
        graph, operator, reducer, x, ...        to pass messages
        graph, operator, x, x, "u", "v"         to compute on each edge from its two ends
    """
    module = sys.modules.get("dgl.heterograph_index")
    tensors = [each for each in args if isinstance(each, Tensor)]
    if module is None or not args:
        return history
    words = [each for each in args if isinstance(each, str)]
    is_pooling = len(args) == 3 and len(tensors) == 2 and words and words[0] in _DGL_REDUCERS
    if is_pooling:
        sizes = tensors[1].diff()
        return history._replace(pooling=Pooling(torch.repeat_interleave(sizes), len(sizes)))
    if not isinstance(args[0], module.HeteroGraphIndex):
        return history

    of_x = notes.history_of(tensors[0]) if tensors else None
    nodes = None if of_x is None else of_x.node_gather
    passes_messages = len(words) == 2 and words[1] in _DGL_REDUCERS
    if passes_messages:
        if tensors and not history.is_learned and not history.features:  # No layer has run yet.
            history = history._replace(features=(notes.features_of(tensors[0]),))
        return _after_dgl_messages(args[0], history, nodes)
    # An operator such as "copy_lhs" names both ends, but reads only one.
    combines_both_ends = set(words[1:]) == {"u", "v"} and not words[0].startswith("copy")
    if combines_both_ends:
        return _after_dgl_pairs(args[0], history, nodes)
    return history.without_row_tracking()


def _after_dgl_messages(graph: Any, history: History, nodes: Gather | None) -> History:
    """Add the graph's edges. ``nodes`` is the gather that picked the senders' rows, if any."""
    site = CallSite.now()
    edges = [
        Edges(_dgl_sizes(graph, edge_type), partial(_dgl_ends, graph, edge_type), site)
        for edge_type in range(graph.number_of_etypes())
    ]
    sources, targets = edges[0].sizes
    if nodes is None or len(edges) > 1 or targets > sources:
        return after_messages(history, edges, ())
    # In a sampled block, the targets are the first of the sources.
    reached = Gather(sources, slice(targets), origin=None, parent=nodes, after_messages=False)
    return after_messages(history, edges, [reached])


def _after_dgl_pairs(graph: Any, history: History, nodes: Gather | None) -> History:
    """Take the graph's edges for scored pairs, if their ends are the output of message passing."""
    if not history.edges or not history.is_learned or graph.number_of_etypes() > 1:
        return history.without_row_tracking()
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
