"""Decides whether an operation that combines rows aggregates over neighbours, or pools graphs.

The model was run on known graphs, which ``context.evaluator`` holds. A *term* is an expression in
the model's equation, such as W x_j. Each *row* of a tensor holds a term's value at a known node i,
or at a known pair of a receiver i and a sender j. The rows that an operation combines into one
result are a *group*.

For example, a sum whose groups each hold the rows x_j for the senders of one node is Σ_j x_j. A sum
whose groups each hold all nodes of one graph is a pooling. ``reduction`` is a name such as "sum".
Each public function raises ``Untranslatable`` if the groups fit no known pattern.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gnncheck.equations.translating.codes import NO_NODE, TermAtNodes
from gnncheck.equations.translating.context import Context
from gnncheck.equations.translating.neighbour_sets import (
    MASKED_BELOW,
    aggregate_over_pairs,
    neighbour_sets,
)
from gnncheck.equations.translating.tape import Untranslatable
from gnncheck.equations.tree import algebra, graph_algebra
from gnncheck.equations.tree.terms import (
    ALONG_EDGES,
    NEIGHBOURHOODS,
    Neighbourhood,
    Reach,
    Scope,
    Term,
)
from gnncheck.reference.graphs.graph import Array


class Groups(NamedTuple):
    """Rows that are to be combined.

    Attributes:
        term: the term that every row holds.
        i, j: ``[rows]``, the nodes of each row, or ``NO_NODE`` where the term has no such node.
        group: ``[rows]``, the number of the group that each row goes to.
    """

    term: Term
    i: Array
    j: Array
    group: Array
    num_groups: int

    def shared(self, values: Array) -> Array | None:
        """``[groups]``: the value that all rows of each group share. None if some rows differ."""
        by_group = np.full(self.num_groups, NO_NODE)
        by_group[self.group] = values
        return by_group if np.array_equal(by_group[self.group], values) else None


class Combined(NamedTuple):
    """The term for the results, and the node that each group's result belongs to.

    The result for a graph has the graph's first node. A result for the whole batch has ``NO_NODE``.
    """

    term: Term
    nodes: Array


def scattered(context: Context, reduction: str, groups: Groups, if_empty: float) -> Combined:
    """Translate a scatter, in which a group's number is the node or graph that receives the rows.

    ``if_empty`` is the result for a node that receives no rows.
    """
    n = context.evaluator.num_nodes
    goes_to_graphs = groups.num_groups != n
    if goes_to_graphs:
        if (groups.i == NO_NODE).all():
            groups = _with_guessed_nodes(context, groups)
        return _pooled(context, reduction, groups)
    all_nodes = np.arange(n)
    for message, senders in _as_messages(context, groups):
        # [nodes, nodes]: how many rows each receiver gets from each sender.
        counts = context.counts(groups.group, senders)
        if term := aggregate_over_pairs(context, reduction, message, counts, all_nodes, if_empty):
            return Combined(term, all_nodes)
    raise Untranslatable


def _with_guessed_nodes(context: Context, groups: Groups) -> Groups:
    """Give nodes to rows that have none, as when ``torch.ones(n)`` is summed to count nodes."""
    rows = next(context.guess_row_nodes(groups.group.shape), None)
    if rows is None:
        raise Untranslatable
    return groups._replace(i=rows.i, j=np.broadcast_to(rows.j, rows.i.shape))


def _as_messages(context: Context, groups: Groups) -> Iterator[tuple[Term, Array]]:
    """Each way to see scattered rows as messages: a term in which i receives, and the senders."""
    term, receivers = groups.term, groups.group
    row_i_receives = np.array_equal(groups.i, receivers)
    if term.scope is Scope.PER_PAIR:
        if row_i_receives:
            yield term, groups.j
        elif np.array_equal(groups.j, receivers):
            yield graph_algebra.swapped(term), groups.i
    elif term.scope is Scope.PER_NODE and not row_i_receives:  # As for ``x[source]``.
        yield graph_algebra.at_end(term, "j"), groups.i
    else:  # The rows are ``x[target]`` or constants, and so do not say who sent them.
        for senders in _possible_senders(context, receivers):
            yield graph_algebra.at_end(term, "i"), senders


def _possible_senders(context: Context, receivers: Array) -> Iterator[Array]:
    """Guesses at the sender of each row, when only its receiver is known."""
    # The receivers may be one end of a known list of edges. The senders are then the other end.
    for i, j in context.edge_lists:
        if np.array_equal(i, receivers):
            yield j
        if np.array_equal(j, receivers):
            yield i

    # Each node may receive just as many rows as it has neighbours of some sort. The rows do not
    # depend on their senders, so those neighbours can be dealt out to the rows in any order.
    rows_received = np.bincount(receivers, minlength=context.evaluator.num_nodes)
    for known in neighbour_sets(context):
        if np.array_equal(known.mask.sum(axis=1), rows_received):
            _, senders_by_receiver = np.nonzero(known.mask)
            senders = np.empty_like(receivers)
            senders[np.argsort(receivers, kind="stable")] = senders_by_receiver
            yield senders

    yield receivers  # Each node may send to itself.


def reduced(context: Context, reduction: str, groups: Groups) -> Combined:
    """Translate a reduction along an axis of rows: as an aggregation, or else as a pooling."""
    if groups.term.scope is Scope.PER_PAIR:
        for message, i, j in _with_either_node_receiving(groups):
            receivers = groups.shared(i)
            if receivers is None:
                continue
            counts = context.counts(i, j)
            if term := aggregate_over_pairs(context, reduction, message, counts, receivers):
                return Combined(term, receivers)
    if groups.term.scope is Scope.PER_NODE and (found := _receivers_of(context, groups)):
        neighbourhood, receivers = found
        message = graph_algebra.at_end(groups.term, "j")
        return Combined(graph_algebra.aggregate(reduction, message, neighbourhood), receivers)
    return _pooled(context, reduction, groups)


def _with_either_node_receiving(groups: Groups) -> Iterator[TermAtNodes]:
    yield TermAtNodes(groups.term, groups.i, groups.j)
    yield TermAtNodes(graph_algebra.swapped(groups.term), groups.j, groups.i)


def _receivers_of(context: Context, groups: Groups) -> tuple[Neighbourhood, Array] | None:
    """For each group of per-node rows, find the node whose neighbours those rows are.

    This is for model code such as ``x[neighbours].sum(0)``, which never names the receiver. A
    Python loop over the nodes gives one group at a time. Code that takes all nodes of one degree
    together gives several groups.
    """
    if (groups.i == NO_NODE).any():
        return None
    senders_by_group = [groups.i[groups.group == group] for group in range(groups.num_groups)]
    for neighbourhood in NEIGHBOURHOODS:
        if neighbourhood.reach not in ALONG_EDGES:
            continue
        receivers: list[int] = []
        for senders in senders_by_group:
            # Two nodes may have the same neighbours, so each group takes a node that is still free.
            fitting = context.nodes_with_neighbours(neighbourhood, senders)
            free = [int(node) for node in fitting if node not in receivers]
            if free:
                receivers.append(free[0])
        if len(receivers) == groups.num_groups:
            return neighbourhood, np.array(receivers)
    return None


def _pooled(context: Context, reduction: str, groups: Groups) -> Combined:
    """Translate groups that each hold all nodes or all edges of a graph, or of the whole batch."""
    evaluator = context.evaluator
    if (groups.i == NO_NODE).any():
        raise Untranslatable
    graph_of_group = groups.shared(evaluator.graph_of_node[groups.i])
    if graph_of_group is not None:
        reach, result_nodes = Reach.GRAPH, evaluator.first_nodes[graph_of_group]
        expected_nodes = np.flatnonzero(np.isin(evaluator.graph_of_node, graph_of_group))
    elif groups.num_groups == 1:
        reach, result_nodes = Reach.BATCH, np.array([NO_NODE])
        expected_nodes = np.arange(evaluator.num_nodes)
    else:
        raise Untranslatable

    rows_are_edges = (groups.j != NO_NODE).any()
    if rows_are_edges:
        return Combined(_pooled_edges(context, reduction, groups, reach), result_nodes)
    if not np.array_equal(np.sort(groups.i), expected_nodes):  # Each node must occur just once.
        raise Untranslatable
    return Combined(graph_algebra.pool(reduction, groups.term, reach), result_nodes)


def _pooled_edges(context: Context, reduction: str, groups: Groups, reach: Reach) -> Term:
    """A reduction over all edges, written as one over each node's edges and then over the nodes."""
    all_nodes = np.arange(context.evaluator.num_nodes)
    counts = context.counts(groups.i, groups.j)
    inner = "sum" if reduction == "mean" else reduction  # A mean divides once, at the end.
    if_empty = {"max": -np.inf, "min": np.inf}.get(reduction, 0.0)
    per_node = aggregate_over_pairs(context, inner, groups.term, counts, all_nodes, if_empty)
    degree = aggregate_over_pairs(context, "sum", algebra.ONE, counts, all_nodes)
    if per_node is None or degree is None:
        raise Untranslatable

    total = graph_algebra.pool(inner, per_node, reach)
    if reduction == "mean":
        return algebra.divide(total, graph_algebra.pool("sum", degree, reach))
    # A Chebyshev layer may scale a normalised Laplacian by its largest entry, which is always 1. So
    # a maximum that depends only on the edges, and is 1 here, is guessed to be the constant 1. The
    # guess is later tested on other graphs.
    if (
        reduction == "max"
        and total.depends_only_on_edges
        and (context.evaluator.value(total) == 1).all()
    ):
        return algebra.ONE
    return total


def softmax_of(context: Context, groups: Groups) -> Term:
    """The term for a softmax within each group of rows."""
    evaluator, scores = context.evaluator, groups.term
    if scores.scope is Scope.PER_NODE:
        # A pooling of the same groups shows whether they are graphs or the whole batch.
        pooled = _pooled(context, "sum", groups)
        reach = Reach.BATCH if (pooled.nodes == NO_NODE).all() else Reach.GRAPH
        return graph_algebra.softmax(scores, Neighbourhood(reach, with_self=True))

    # Try a softmax over j with i fixed, and then one over i with j fixed.
    for over, fixed_nodes, fixed_axis in (("j", groups.i, 0), ("i", groups.j, 1)):
        node_of_group = groups.shared(fixed_nodes)
        if node_of_group is None:
            continue
        competes = _unmasked_rows(context, groups, fixed_nodes)
        counts = context.counts(groups.i[competes], groups.j[competes])  # [nodes, nodes]
        for neighbourhood in NEIGHBOURHOODS:
            differs = evaluator.neighbour_mask(neighbourhood) != counts
            if not differs.take(node_of_group, axis=fixed_axis).any():
                return graph_algebra.softmax(scores, neighbourhood, over)
    raise Untranslatable


def _unmasked_rows(context: Context, groups: Groups, fixed_nodes: Array) -> Array:
    """``[rows]``: whether each score takes part in the softmax of its node in ``fixed_nodes``."""
    scores = context.evaluator.value_at(groups.term, groups.i, groups.j)
    scores = scores.reshape(len(fixed_nodes), -1)  # [rows, heads]
    is_unmasked = ~(scores <= MASKED_BELOW).all(axis=1)
    masks_a_whole_group = len(np.unique(fixed_nodes[is_unmasked])) < len(np.unique(fixed_nodes))
    if masks_a_whole_group and np.isfinite(scores).all():
        # Scores that are all -1e9 get equal shares, and not zeros. So the softmax really runs over
        # all the rows, and the mask must stay in the formula.
        return np.ones(len(fixed_nodes), bool)
    return np.asarray(is_unmasked)
