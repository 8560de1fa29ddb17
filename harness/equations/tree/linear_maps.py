"""Rewrites the linear maps in an equation, undoing what code does to them for speed.

A *term* is an expression in the equation. Each public function is a rule: it returns an equal term,
or the same term if the rule does not apply. ``uses`` says how often each term is used.

A linear map W x is a ``Dot``, which multiplies two operands and sums over their last axis. So W has
the shape ``(outputs, inputs)``, and x has ``(1, inputs)``. Shapes leave out the axes of nodes. A
weight's scope is ``CONSTANT``. A ``Pick`` is a slice, reshape or transpose, which is given as
``operand.ravel()[positions]``. An ``Aggregate`` reduces a ``message`` over the neighbours j of each
node i that meet its ``conditions``, if it has any. The nodes i and j are the *ends* of an edge: an
``AtEnd`` is x_i or x_j, and a term's ``ends_used`` says which of "i" and "j" the term depends on.
"""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gnncheck.equations.tree import algebra, graph_algebra
from gnncheck.equations.tree import terms as t
from gnncheck.equations.tree.scaled_arrays import as_scaled_array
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


class _Factor(NamedTuple):
    """One of the two factors of a matrix M that code computed as a product of weights.

    Each entry of M is a sum over ``hidden`` products. ``entries[h, k]`` lists which numbers of the
    factor went into ``M[h, k]``, as indices into the flattened factor.
    """

    term: Term
    entries: Array  # (heads, inputs, hidden)


def one_map_at_a_time(term: Term, uses: Counter[Term]) -> Term:
    """Rewrite (aᵀ W) x as aᵀ (W x). Code multiplies the two weights first only to save work.

    The shapes in the comments are for GAT's scores. There a is ``(heads, hidden)`` and W is
    ``(heads, hidden, inputs)``, so the matrix M = aᵀ W is ``(heads, inputs)``.
    """
    if not _maps_one_vector(term):
        return term
    matrix, vector = term.operands
    factors = _factors_of_matrix(matrix)
    if factors is None:
        return term

    # Either factor may be a. Since a has no axis of inputs, every column of M uses the same numbers
    # of a. That is not true of W.
    first, second = factors
    for a, w in ((first, second), (second, first)):
        in_first_column = a.entries[..., :1, :]  # (heads, 1, hidden)
        if (a.entries == in_first_column).all():
            a_vectors = algebra.pick(a.term, in_first_column.squeeze(-2))  # (heads, hidden)
            w_matrix = algebra.pick(w.term, w.entries.swapaxes(-1, -2))  # (heads, hidden, inputs)
            x = algebra.reshape(vector, (1, *vector.shape))  # (1, 1, inputs)
            w_x = t.Dot((w_matrix, x), w_matrix.shape[:-1], vector.scope)  # (heads, hidden)
            return replace(term, operands=(a_vectors, w_x))
    return term


def _factors_of_matrix(matrix: Term) -> list[_Factor] | None:
    """The two factors of a matrix M that is a product aᵀ W. None for any other matrix."""
    # Code may reshape or transpose the product, so M is ``product.ravel()[order]``.
    if isinstance(matrix, t.Pick):
        product, order = matrix.operand, matrix.positions.array  # ``order`` is (heads, inputs).
    else:
        product, order = matrix, algebra.positions_in(matrix)
    if not isinstance(product, t.Dot):
        return None

    factors = []
    for factor in product.operands:
        hidden = factor.shape[-1]
        indices = algebra.positions_in(factor)  # 0, 1, 2, … in the factor's shape.
        # Broadcast the indices as the product broadcasts the factor, and put them in M's order.
        indices = np.broadcast_to(indices, (*product.shape, hidden))
        indices = indices.reshape(product.size, hidden)  # (heads * inputs, hidden)
        factors.append(_Factor(factor, entries=indices[order]))  # (heads, inputs, hidden)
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
    has_other_addends = len(maps) + len(biases) < len(addends)
    if len(maps) != 1 or has_other_addends:
        return term
    matrix, vector = maps[0].operands
    all_rows = algebra.positions_in(matrix).reshape(-1, vector.size)  # (outputs, inputs)
    chosen_rows = algebra.pick(matrix, all_rows[rows])  # (len(rows), inputs)
    x = algebra.reshape(vector, (1, vector.size))
    mapped = t.Dot((chosen_rows, x), rows.shape, term.scope)
    total = algebra.add(mapped, *(algebra.pick(bias, rows) for bias in biases))
    return algebra.reshape(total, term.shape)


def weights_out_of_sums(term: Term, uses: Counter[Term]) -> Term:
    """Rewrite Σ_j c_ij W x_j as W Σ_j c_ij x_j, for a plain number c_ij such as 1 / √(d_i d_j).

    Code does either, and both should print alike. The two are also equal if c_ij is an attention
    weight, but papers on attention write W inside the sum, so there W stays.
    """
    if not isinstance(term, t.Aggregate) or term.reduction not in ("sum", "mean"):
        return term
    if term.if_empty != 0:  # W would then be applied to the value for a node with no neighbours.
        return term
    scaled = as_scaled_array(term.message)  # Separates c_ij from the array (W x)_j.
    if scaled is None or any(_is_like_attention(base) for base, _ in scaled.scales):
        return term
    is_sent_by_j = isinstance(scaled.array, t.AtEnd) and scaled.array.end == "j"
    if not is_sent_by_j or not _is_matrix_times_vector(scaled.array.operand):
        return term
    w_x = scaled.array.operand
    if uses[w_x] > 1:  # W x is needed elsewhere too, so W would be printed twice.
        return term

    matrix, vector = w_x.operands
    message = scaled.with_array(graph_algebra.at_end(algebra.squeeze(vector), "j"))
    total = replace(term, operands=(message, *term.conditions), shape=message.shape)
    return replace(w_x, operands=(matrix, algebra.reshape(total, (1, total.size))))


def _is_like_attention(scale: Term) -> bool:
    """Whether a number on an edge is learnt, or combines the features of many nodes.

    A softmax of ⟨x_i, x_j⟩ over the neighbours has no weights, but ``mixes_nodes``. A degree does
    not mix nodes, since it uses no features.
    """
    has_weights = any(isinstance(each, t.Weight) for each in walk([scale]))
    return has_weights or scale.mixes_nodes


def matrix_of_each_edge(term: Term, uses: Counter[Term]) -> Term:
    """Recognise Σ_j M_ij x_j, where code sums over neighbours first and over features after.

    A sum over an axis of features is a ``Reduce`` term.
    """
    sums_first_axis = isinstance(term, t.Reduce) and term.reduction == "sum" and term.axes == (0,)
    if not sums_first_axis or not isinstance(term.operand, t.Aggregate):
        return term
    total = term.operand
    if total.reduction not in ("sum", "mean") or total.if_empty != 0 or uses[total] != 1:
        return term
    mapped = _as_matrix_product(total.message)
    if mapped is None:
        return term
    return replace(total, operands=(mapped, *total.conditions), shape=term.shape)


def _as_matrix_product(message: Term) -> Term | None:
    """Turn the elementwise product M_ij * x_j, summed over its first axis, into a ``Dot``.

    M_ij must be ``(inputs, outputs)``, and x_j must be ``(inputs, 1)``. Otherwise returns None.
    """
    coefficient, factors = algebra.factors_of(message)
    exponents = [exponent for _, exponent in factors]
    if exponents != [1, 1]:
        return None
    vector, matrix = sorted((base for base, _ in factors), key=lambda base: base.size)
    is_matrix_of_edge = len(matrix.shape) == 2 and matrix.ends_used == {"i", "j"}
    if not is_matrix_of_edge or not isinstance(vector, t.AtEnd):
        return None
    if vector.shape != (matrix.shape[0], 1):
        return None
    mapped = algebra.dot(matrix, vector, axes=(0,), joint_shape=matrix.shape)
    return algebra.product([(mapped, 1.0)], coefficient)
