"""Translates ``torch.cat`` and ``torch.stack`` into terms of the equation.

A *term* is an expression in the model's equation, such as W x_j. A ``CodedArray`` is a tensor's
values with one integer *code* for each entry, which says which entry of which term that is, and at
which nodes. There are two cases:

- Joining *rows*, as when self-loops are appended to the edges, only joins the codes.
- Joining *features* first rewrites the pieces for the same receiver i and sender j. So
  ``cat([x[target], x[source]], dim=1)`` becomes [x_i ‖ x_j], and not [x ‖ x].
"""

from dataclasses import replace

import numpy as np

from gnncheck.equations.translating.aligning import align, nodes_vary
from gnncheck.equations.translating.codes import CodedArray, packed_nodes_of
from gnncheck.equations.translating.common_nodes import on_common_nodes
from gnncheck.equations.translating.context import Context
from gnncheck.equations.translating.tape import Step
from gnncheck.equations.translating.tensor_store import TensorStore
from gnncheck.equations.tree.terms import AtEnd, Scope


def join(store: TensorStore, step: Step) -> list[CodedArray]:
    """The result of a recorded ``cat`` or ``stack``. ``store`` has the codes of its arguments."""
    [result] = step.outputs
    tensors = [each for each in step.args[0] if each.array.size]
    axis = step.argument(1, "dim", 0) % len(result.shape)

    # If no piece has an axis of nodes, each may be the result for one node of a Python loop.
    known_codes = [store.codes[each] for each in tensors if each in store.codes]
    has_node_axis = any(
        nodes_vary(codes, each) for codes in known_codes for each in range(codes.ndim)
    )
    pieces = [store.coded(each, allow_single_row=not has_node_axis) for each in tensors]
    if step.name == "stack":
        pieces = [piece.map(lambda array: np.expand_dims(array, axis)) for piece in pieces]

    stacks_single_rows = not has_node_axis and all(piece.codes.shape[axis] == 1 for piece in pieces)
    joins_rows = stacks_single_rows or any(nodes_vary(piece.codes, axis) for piece in pieces)
    involves_nodes = any(packed_nodes_of(piece.codes).any() for piece in pieces)  # Unlike weights.
    if involves_nodes and not joins_rows:
        pieces = _for_the_same_nodes(store.context, pieces)
    return [CodedArray(np.concatenate([piece.codes for piece in pieces], axis), result.array)]


def _for_the_same_nodes(context: Context, pieces: list[CodedArray]) -> list[CodedArray]:
    """Recode the pieces so that, in any one row, all of them have the same nodes i and j."""
    # The pieces may differ in width, so each is aligned alone: its term and its rows are found.
    aligned_pieces = [align(context, [piece]) for piece in pieces]
    rank = pieces[0].codes.ndim
    if any(len(aligned.shape) != rank for aligned in aligned_pieces):
        return pieces  # An axis mixed nodes and features, and had to be split.

    terms, i, j = on_common_nodes(context, [aligned.only for aligned in aligned_pieces], rank)
    rows_are_pairs = any(term.scope is Scope.PER_PAIR for term in terms)
    recoded = []
    for term, aligned in zip(terms, aligned_pieces, strict=True):
        placed = replace(aligned, i=i, j=j).place(term)
        if rows_are_pairs and term.scope is Scope.PER_GRAPH:
            # Only the codes of a per-pair term name a j. So a graph's feature g becomes g_i.
            placed.term = AtEnd((placed.term,), placed.term.shape, Scope.PER_PAIR, "i")
        recoded.append(placed.coded(context))
    return recoded
