"""Rewrites the operands of one torch operation as terms of the same receiver i and sender j.

A *term* is an expression in the model's equation, such as W x_j. In the model's code, ``x[target]``
and ``x[source]`` both hold the per-node term x, and differ only in the node that each row belongs
to. To subtract one from the other, the equation needs the per-pair terms x_i and x_j, on rows whose
nodes are i = ``target`` and j = ``source``.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gnncheck.equations.translating.codes import NO_NODE, TermAtNodes, no_nodes
from gnncheck.equations.translating.context import Context
from gnncheck.equations.translating.tape import Untranslatable
from gnncheck.equations.tree.graph_algebra import at_end, diagonal, swapped
from gnncheck.equations.tree.terms import Scope, Term
from gnncheck.reference.graphs.graph import Array


class CommonNodes(NamedTuple):
    """A term for each operand, and the nodes i and j of the rows that all operands share."""

    terms: list[Term]
    i: Array
    j: Array


def on_common_nodes(context: Context, operands: Sequence[TermAtNodes], rank: int) -> CommonNodes:
    """Rewrite the operands to share one i and one j, which are arrays with ``rank`` axes.

    Raises Untranslatable if a row would involve three nodes, or two graphs.
    """
    node_arrays = _distinct_node_arrays(operands)
    if len(node_arrays) > 2 or any((nodes == NO_NODE).any() for nodes in node_arrays):
        raise Untranslatable

    # The row of a per-graph term has some node of its graph as i. A term for the whole batch
    # has no i.
    per_graph = [each for each in operands if each.term.scope is Scope.PER_GRAPH]
    graph_nodes = [each.i for each in per_graph if (each.i != NO_NODE).all()]
    known_nodes = node_arrays or graph_nodes
    row_nodes = known_nodes[0] if known_nodes else no_nodes(rank)
    graph_of_node = context.evaluator.graph_of_node
    if any((graph_of_node[nodes] != graph_of_node[row_nodes]).any() for nodes in graph_nodes):
        raise Untranslatable

    if len(node_arrays) < 2:
        # Each row has one node, so any per-pair term is at j = i. ``diagonal`` makes such a term
        # per-node, and leaves other terms alone.
        return CommonNodes([diagonal(each.term) for each in operands], row_nodes, no_nodes(rank))

    i, j = node_arrays
    has_per_pair_term = any(each.term.scope is Scope.PER_PAIR for each in operands)
    if not has_per_pair_term:  # No term says yet which of the two nodes receives.
        i, j = _receiver_first(context, i, j)
    return CommonNodes([_as_per_pair_term(each, common_i=i) for each in operands], i, j)


def _distinct_node_arrays(operands: Sequence[TermAtNodes]) -> list[Array]:
    """The different arrays of nodes that the rows of the per-pair and per-node operands have."""
    # The largest per-pair expression goes first, so that it keeps its own i and j. Swapping them
    # would mean rewriting the whole expression.
    per_pair = [each for each in operands if each.term.scope is Scope.PER_PAIR]
    per_pair.sort(key=lambda each: -each.term.depth)
    arrays = [nodes for each in per_pair for nodes in (each.i, each.j)]
    arrays += [each.i for each in operands if each.term.scope is Scope.PER_NODE]

    distinct: list[Array] = []
    for nodes in arrays:
        if not any((nodes == seen).all() for seen in distinct):
            distinct.append(nodes)
    return distinct


def _as_per_pair_term(operand: TermAtNodes, common_i: Array) -> Term:
    """Rewrite an operand, whose own i is either the common i or the common j."""
    term = operand.term
    end = "i" if (operand.i == common_i).all() else "j"
    if term.scope is not Scope.PER_PAIR:
        return at_end(term, end)  # x becomes x_i or x_j.
    if (operand.i == operand.j).all():
        return at_end(diagonal(term), end)  # m_ij becomes m_ii or m_jj.
    return term if end == "i" else swapped(term)  # m_ij stays, or becomes m_ji.


def _receiver_first(context: Context, first: Array, second: Array) -> tuple[Array, Array]:
    """Order two arrays of nodes as (i, j): i receives the edges, or indexes a matrix's rows."""
    is_self_loop = first == second
    adjacency = context.evaluator.adjacency  # True at (receiver, sender).
    first_can_receive = (adjacency[first, second] | is_self_loop).all()
    second_can_receive = (adjacency[second, first] | is_self_loop).all()
    if first_can_receive != second_can_receive:
        return (first, second) if first_can_receive else (second, first)

    # The edges do not decide, as on an undirected graph or for a matrix of all pairs.
    _, given_senders = context.edge_lists[0]  # The list that the model was called with.
    first_is_senders = np.array_equal(first.ravel(), given_senders)
    first_indexes_columns = first.shape < second.shape  # As (1, n) does, against (n, 1).
    if first_is_senders or first_indexes_columns:
        return second, first
    return first, second
