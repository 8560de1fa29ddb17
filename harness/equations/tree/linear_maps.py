"""Rewrites the linear maps in an equation, undoing what code does to them for speed.

A *term* is an expression in the equation. Each public function is a rule: it returns an equal term,
or the same term if the rule does not apply. ``uses`` says how often each term is used.

A linear map W x is a ``Dot``, which multiplies two operands and sums over their last axis. So W has
the shape ``(outputs, inputs)``, and x has ``(1, inputs)``. Shapes leave out the axes of nodes. A
weight's scope is ``CONSTANT``. A ``Pick`` is a slice, reshape or transpose, which is given as
``operand.ravel()[positions]``. An ``Aggregate`` combines a message over the neighbours j of each
node i. The nodes i and j are the *ends* of an edge: an ``AtEnd`` is x_i or x_j, and a term's
``ends_used`` says which of "i" and "j" the term depends on.
"""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gnncheck.equations.tree import algebra, graph_algebra
from gnncheck.equations.tree import terms as t
from gnncheck.equations.tree.terms import Scope, Term, walk
from gnncheck.reference.graphs.graph import Array


def _is_matrix_times_vector(term: Term) -> bool:
    """Whether the term is W x, with a weight W of two axes."""
    if not isinstance(term, t.Dot):
        return False
    matrix, vector = term.operands
    return matrix.scope is Scope.CONSTANT and len(matrix.shape) == 2 and vector.shape[0] == 1


def _maps_one_vector(term: Term) -> bool:
    """Whether the term is W x for a single vector x of features, with a weight W of any shape."""
    if not isinstance(term, t.Dot) or term.scope is Scope.CONSTANT:
        return False
    weights, vector = term.operands
    return weights.scope is Scope.CONSTANT and vector.size == vector.shape[-1]


def one_map_at_a_time(term: Term, uses: Counter[Term]) -> Term:
    """Rewrite (aᵀ W) x as aᵀ (W x). Code multiplies the two weights first only to save work.

    The shapes in the comments are for GAT's scores. There a is ``(heads, hidden)`` and W is
    ``(heads, hidden, inputs)``, so the matrix aᵀ W is ``(heads, inputs)``.
    """
    if not _maps_one_vector(term):
        return term
    matrix, vector = term.operands
    factors = _factors_of_matrix(matrix)
    if factors is None:
        return term

    # Either factor may be a. The factor a is the one that is the same for every input.
    first, second = factors
    for a, w in ((first, second), (second, first)):
        at_first_input = a.positions[..., :1, :]  # (heads, 1, hidden)
        if (a.positions == at_first_input).all():
            a_vectors = algebra.pick(a.term, at_first_input.squeeze(-2))  # (heads, hidden)
            w_matrix = algebra.pick(w.term, w.positions.swapaxes(-1, -2))  # (heads, hidden, inputs)
            x = algebra.reshape(vector, (1, *vector.shape))  # (1, 1, inputs)
            w_x = t.Dot((w_matrix, x), w_matrix.shape[:-1], vector.scope)  # (heads, hidden)
            return replace(term, operands=(a_vectors, w_x))
    return term


class _MatrixFactor(NamedTuple):
    """The factor a or W of a matrix aᵀ W, with the entries of the factor that make each entry.

    ``positions`` is ``(heads, inputs, hidden)``. ``positions[h, k]`` has the flat positions in
    ``term`` of the numbers that were multiplied and summed to give ``matrix[h, k]``.
    """

    term: Term
    positions: Array


def _factors_of_matrix(matrix: Term) -> list[_MatrixFactor] | None:
    """The two factors of a matrix that is a product aᵀ W. None for any other matrix."""
    # Code may reshape or transpose the product. So note which entry of the product each entry of
    # the matrix is, by which the factors can be rearranged in the same way.
    if isinstance(matrix, t.Pick):
        product, in_product = matrix.operand, matrix.positions.array
    else:
        product, in_product = matrix, algebra.positions_in(matrix)
    if not isinstance(product, t.Dot):
        return None

    factors = []
    for factor in product.operands:
        hidden = factor.shape[-1]  # A ``Dot`` sums over the last axis.
        by_entry = np.broadcast_to(algebra.positions_in(factor), (*product.shape, hidden))
        by_flat_entry = by_entry.reshape(product.size, hidden)
        factors.append(_MatrixFactor(factor, by_flat_entry[in_product]))
    return factors


def slice_of_weights(term: Term, uses: Counter[Term]) -> Term:
    """Rewrite (W x + b)[rows] as W[rows] x + b[rows].

    Code may compute queries, keys and values with one fused matrix, and then slice the result.
    """
    if not isinstance(term, t.Pick):
        return term
    fused, rows = term.operand, term.positions.array.ravel()
    takes_some_rows_once = len(np.unique(rows)) == len(rows) and len(rows) < fused.size
    if not takes_some_rows_once:
        return term
    addends = fused.operands if isinstance(fused, t.Sum) else (fused,)
    maps = [each for each in addends if _maps_one_vector(each)]
    biases = [each for each in addends if each.scope is Scope.CONSTANT and each.size == fused.size]
    if len(maps) != 1 or len(maps) + len(biases) < len(addends):
        return term
    matrix, vector = maps[0].operands
    matrix = algebra.pick(matrix, algebra.positions_in(matrix).reshape(-1, vector.size)[rows])
    mapped = t.Dot((matrix, algebra.reshape(vector, (1, vector.size))), rows.shape, term.scope)
    total = algebra.add(mapped, *(algebra.pick(bias, rows) for bias in biases))
    return algebra.reshape(total, term.shape)


def weights_out_of_sums(term: Term, uses: Counter[Term]) -> Term:
    """Rewrite Σ_j c_ij W x_j as W Σ_j c_ij x_j, where c has no learnt weights. Code does either."""
    if not isinstance(term, t.Aggregate) or term.reduction not in ("sum", "mean"):
        return term
    if term.if_empty != 0:  # W would then be applied to the value for a node with no neighbours.
        return term
    coefficient, factors = algebra.factors_of(term.message)
    # A scale is one number for each edge. An attention weight, which mixes nodes, is not moved.
    scales = [(base, power) for base, power in factors if not base.shape and not base.mixes_nodes]
    match [factor for factor in factors if factor not in scales]:
        case [(t.AtEnd(end="j", operands=[mapped]), 1)] if _is_matrix_times_vector(mapped):
            if uses[mapped] > 1:  # W x is needed elsewhere too, so W would be printed twice.
                return term
            if any(_has_weights(base) for base, _ in scales):
                return term
            matrix, vector = mapped.operands
            x_j = graph_algebra.at_end(algebra.squeeze(vector), "j")
            message = algebra.product([*scales, (x_j, 1.0)], coefficient)
            total = replace(term, operands=(message, *term.conditions), shape=message.shape)
            return replace(mapped, operands=(matrix, algebra.reshape(total, (1, total.size))))
    return term


def _has_weights(term: Term) -> bool:
    return any(isinstance(each, t.Weight) for each in walk([term]))


def matrix_of_each_edge(term: Term, uses: Counter[Term]) -> Term:
    """Recognise Σ_j M_ij x_j, where code sums over neighbours first and over features after."""
    match term:
        case t.Reduce(
            reduction="sum", axes=[0], operands=[t.Aggregate(reduction="sum" | "mean") as total]
        ):
            if uses[total] == 1 and total.if_empty == 0:
                mapped = _as_matrix_product(total.message)
                if mapped is not None:
                    return replace(total, operands=(mapped, *total.conditions), shape=term.shape)
    return term


def _as_matrix_product(message: Term) -> Term | None:
    """Turn the elementwise product M_ij * x_j, summed over its first axis, into a ``Dot``.

    M_ij must be ``(inputs, outputs)``, and x_j must be ``(inputs, 1)``. Otherwise returns None.
    """
    coefficient, factors = algebra.factors_of(message)
    smallest_first = sorted(factors, key=lambda factor: factor[0].size)
    match smallest_first:
        case [(t.AtEnd() as vector, 1), (matrix, 1)] if matrix.ends_used == {"i", "j"}:
            if len(matrix.shape) == 2 and vector.shape == (matrix.shape[0], 1):
                mapped = algebra.dot(matrix, vector, axes=(0,), joint_shape=matrix.shape)
                return algebra.product([(mapped, 1.0)], coefficient)
    return None
