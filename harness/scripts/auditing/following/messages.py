"""Finds the edges that carry messages: in a scatter, a product with an adjacency, or DGL.

Each ``after_`` function takes the *flow* of a call's result, which says how it was computed, and
returns it with those edges added. A ``Gather`` says how a tensor's rows were picked, and a
``Pairing`` that the rows of two nodes were combined.
"""

import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gnncheck.instruments.locations import users_stack
from gnncheck.reference.graphs.graph import Array
from gnncheck.scripts.auditing.following.flows import (
    Edges,
    Flow,
    Gather,
    Pairing,
    Table,
    Track,
    as_array,
    distinct,
    through_layer,
    without_rows,
)
from gnncheck.scripts.auditing.following.notes import Call, Notes, has_entries
from gnncheck.scripts.auditing.following.steps import basis_of

SCATTERS = frozenset({"scatter_add", "scatter_reduce", "index_add", "index_reduce"})
PRODUCTS = frozenset({"matmul", "mm", "spmm", "dsmm", "_sparse_mm"})


def after_scatter(notes: Notes, call: Call, flow: Flow) -> Flow:
    """``out.scatter_add(axis, index, rows)`` sends each gathered row to the node at its index."""
    result, index, rows = call.result, call.argument(2, "index"), call.tensors[-1]
    sent = notes.flow_of(rows)
    if sent is None or call.argument(1, "dim") not in (0, -result.dim()) or not index.numel():
        return flow
    # The index is repeated along the features' axes, so its first column has all the targets.
    targets = index[(slice(None), *[0] * (index.dim() - 1))]
    gathers = list(sent.gathers)
    for track in sent.tracks:
        is_all_rows = track.rows is None and track.start == 0 and track.length == len(targets)
        if isinstance(track.event, Pairing) and is_all_rows:
            gathers += [track.event.first, track.event.second]
    gathers = [each for each in gathers if not isinstance(each.index, slice)]

    site = users_stack()
    edges = [
        Edges((gather.size, len(result)), partial(_scattered_ends, gather, targets), site)
        for gather in gathers
    ]
    lineages = [each.lineage for each in gathers if each.lineage and flow.is_learned]
    flow = flow._replace(beside=distinct(flow.beside, lineages))
    # Where messages stay within one set of nodes, the result's rows are numbered as theirs were.
    nodes = [each.parent for each in gathers if each.parent and each.size == len(result)]
    return _after_messages(flow, edges, nodes[:1])


def _scattered_ends(gather: Gather, targets: Tensor) -> tuple[Array, Array]:
    return gather.positions(), as_array(targets)


def _after_messages(flow: Flow, edges: Sequence[Edges], nodes: Sequence[Gather]) -> Flow:
    """The flow once messages have passed along ``edges``, with ``nodes`` numbering its rows.

    Pairs that went into the messages are marked as such, and are followed no further.
    """
    for track in flow.tracks:
        if isinstance(track.event, Pairing):
            track.event.is_message = True
    flow = through_layer(without_rows(flow))
    tracks = tuple(each for each in flow.tracks if not isinstance(each.event, Pairing))
    return flow._replace(graphs=distinct(flow.graphs, edges), gathers=tuple(nodes), tracks=tracks)


def after_product(notes: Notes, call: Call, flow: Flow) -> Flow:
    """``adjacency @ rows`` passes messages, and ``rows @ other_rows.T`` scores every pair."""
    left, right = call.tensors[:2]
    if left.dim() != 2 or right.dim() != 2:
        return flow
    of_left, of_right = notes.flow_of(left) or Flow(), notes.flow_of(right) or Flow()
    is_square = left.shape[0] == left.shape[1]
    if has_entries(left):
        is_adjacency = is_square and not of_left.is_learned and right.is_floating_point()
    else:
        is_adjacency = is_square or not of_right.is_weight  # Or else they are sparse features.
    if is_adjacency and has_entries(right):
        edges = Edges((left.shape[1], left.shape[0]), partial(matrix_ends, left), users_stack())
        return _after_messages(flow, [edges], of_right.gathers if is_square else ())
    if of_left.is_learned and of_right.is_learned and of_right.graphs and of_right.last == "t":
        # A transposed tensor keeps the gather of its columns in its table.
        columns = of_right.table and of_right.table.column_gather
        table = Table(len(left), right.shape[1], of_left.nodes, columns)
        return flow._replace(table=table, gathers=of_left.gathers)
    return flow


def matrix_ends(matrix: Tensor) -> tuple[Array, Array]:
    """The columns and the rows of the entries that are not zero."""
    matrix = matrix.detach()
    if has_entries(matrix):
        rows, columns = as_array(matrix.nonzero()).T
        return columns, rows
    entries = matrix.to_sparse_coo()
    rows, columns = as_array(entries._indices())[:, as_array(entries._values()) != 0]
    return columns, rows


def after_foreign_kernel(args: Sequence[Any], flow: Flow, nodes: Gather | None) -> Flow:
    """For a function with a gradient of its own. DGL's kernels are given a graph's index first.

    ``nodes`` says which nodes the rows of its first tensor are.
    """
    module = sys.modules.get("dgl.heterograph_index")
    if module is None or not args or not isinstance(args[0], module.HeteroGraphIndex):
        return flow
    graph, site = args[0], users_stack()
    # A kernel that passes messages is given an operator and a reducer. One that computes on the
    # edges is given an operator, and "u" or "v" for each operand at a source or a target.
    words = [each for each in args if isinstance(each, str)]
    relations = range(graph.number_of_etypes())
    is_reduction = len(words) == 2 and words[1] in ("sum", "mean", "max", "min")
    if is_reduction:
        edges = [
            Edges(_sizes(graph, each), partial(_ends, graph, each), site) for each in relations
        ]
        sources, targets = edges[0].sizes
        if nodes is None or len(edges) > 1 or targets > sources:
            return _after_messages(flow, edges, ())
        # In a sampled block, the targets are the first of the sources.
        reached = Gather(sources, slice(targets), lineage=None, parent=nodes, after_messages=False)
        return _after_messages(flow, edges, [reached])

    joins_both_ends = set(words[1:]) == {"u", "v"} and not words[0].startswith("copy")
    if not joins_both_ends or not flow.graphs or not flow.is_learned or len(relations) > 1:
        return without_rows(flow)
    first, second = (
        Gather(size, end, lineage=None, parent=nodes, after_messages=True)
        for size, end in zip(_sizes(graph, 0), _ends(graph, 0), strict=True)
    )
    count = graph.num_edges(0)
    pairing = Pairing(basis_of(flow), count, first, second, site)
    return flow._replace(gathers=(), tracks=(Track(pairing, count),))


def _sizes(graph: Any, relation: int) -> tuple[int, int]:
    source_type, target_type = graph.metagraph.find_edge(relation)
    return graph.num_nodes(source_type), graph.num_nodes(target_type)


def _ends(graph: Any, relation: int) -> tuple[Array, Array]:
    sources, targets, _ = graph.edges(relation, "eid")
    return as_array(sources.to(torch.int64)), as_array(targets.to(torch.int64))
