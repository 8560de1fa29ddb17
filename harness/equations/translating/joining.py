"""Translates ``torch.cat`` and ``torch.stack`` into terms of the equation.

A *term* is an expression in the model's equation, such as W x_j. A ``CodedArray`` is a tensor's
values with one integer *code* for each entry, which says which entry of which term that is, and at
which nodes. A tensor has a *row* for each node or edge. There are three cases:

1. ``cat([edge_weights, self_loop_weights])`` joins rows. The codes are simply joined too.
2. ``stack([f(x[i]) for i in range(n)])`` also joins rows. Each piece is the result for a single
   node, and so has no axis of nodes. Again the codes are simply joined.
3. ``cat([x[target], x[source]], dim=1)`` joins features. Both pieces hold the term x, so they are
   first rewritten for one receiver i and one sender j. The result is [x_i ‖ x_j], and not [x ‖ x].
"""

from dataclasses import replace

import numpy as np

from gnncheck.equations.translating.aligning import align
from gnncheck.equations.translating.codes import CodedArray, any_entry_has_a_node, nodes_vary
from gnncheck.equations.translating.common_nodes import on_common_nodes
from gnncheck.equations.translating.context import Context
from gnncheck.equations.translating.tape import Step
from gnncheck.equations.translating.tensor_store import TensorStore
from gnncheck.equations.tree.terms import AtEnd, Scope, Term
from gnncheck.reference.graphs.graph import Array


def join(store: TensorStore, step: Step) -> list[CodedArray]:
    """The result of a recorded ``cat`` or ``stack``. ``store`` has the codes of its arguments."""
    [result] = step.outputs
    tensors = [each for each in step.args[0] if each.array.size]
    axis = step.argument(1, "dim", 0) % len(result.shape)

    known_codes = [store.codes[each] for each in tensors if each in store.codes]
    may_be_single_nodes = not any(map(_has_axis_of_nodes, known_codes))  # Case 2.
    pieces = [store.coded(each, may_lack_node_axis=may_be_single_nodes) for each in tensors]
    if step.name == "stack":
        pieces = [piece.map(lambda array: np.expand_dims(array, axis)) for piece in pieces]

    joins_rows = any(nodes_vary(piece.codes, axis) for piece in pieces)
    each_piece_is_one_row = all(piece.codes.shape[axis] == 1 for piece in pieces)
    joins_single_nodes = may_be_single_nodes and each_piece_is_one_row
    joins_only_constants = not any(any_entry_has_a_node(piece.codes) for piece in pieces)
    if not (joins_rows or joins_single_nodes or joins_only_constants):  # Case 3.
        pieces = _for_the_same_nodes(store.context, pieces)
    return [CodedArray(np.concatenate([piece.codes for piece in pieces], axis), result.array)]


def _has_axis_of_nodes(codes: Array) -> bool:
    return any(nodes_vary(codes, axis) for axis in range(codes.ndim))


def _for_the_same_nodes(context: Context, pieces: list[CodedArray]) -> list[CodedArray]:
    """Give the pieces new codes so that, in any one row, all have the same nodes i and j."""
    # ``align`` finds the term that a piece holds, and the nodes of its rows: for ``x[source]``, the
    # term x at the nodes ``source``. The pieces may differ in width, so each is aligned alone.
    aligned_pieces = [align(context, [piece]) for piece in pieces]

    # ``align`` splits an axis such as ``nodes * heads`` in two. The rows of that piece then cannot
    # be matched with the rows of the other pieces, so all keep their codes.
    rank = pieces[0].codes.ndim
    if any(len(aligned.shape) != rank for aligned in aligned_pieces):
        return pieces

    # x at ``target`` and x at ``source`` become x_i and x_j, with i = target and j = source.
    terms_at_own_nodes = [aligned.term_at_nodes for aligned in aligned_pieces]
    terms, i, j = on_common_nodes(context, terms_at_own_nodes, rank)
    rows_are_pairs = any(term.scope is Scope.PER_PAIR for term in terms)

    # Turn each new term back into a tensor of the piece's shape, whose rows have the nodes i and j.
    recoded = []
    for term, aligned in zip(terms, aligned_pieces, strict=True):
        placed = replace(aligned, i=i, j=j).place_in_tensor(term)
        if rows_are_pairs and term.scope is Scope.PER_GRAPH:
            placed.term = _for_each_pair(placed.term)
        recoded.append(placed.coded(context))
    return recoded


def _for_each_pair(graph_feature: Term) -> Term:
    """Turn a graph's feature g into g_i, a term with a value for each pair of nodes.

    In a row of [x_i ‖ x_j ‖ g], the codes of all entries must name the same i and j. The codes of a
    per-graph term never name a j, but those of a per-pair term do. A per-node term x needs no such
    help, since ``on_common_nodes`` has already made it x_i or x_j.
    """
    return AtEnd((graph_feature,), graph_feature.shape, Scope.PER_PAIR, end="i")
