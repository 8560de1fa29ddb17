"""Rewrites an equation so that it has its concatenations where a paper would have them.

To save work, code may compute W [a ‖ b] as ``W[:, :k] @ a + W[:, k:] @ b``, for example.

A *term* is an expression in the equation, and equal terms are one object. Each public function is a
rule: it returns an equal term, or the same term if the rule does not apply. ``uses`` says how often
each term is used. A term's ``shape`` is that of its value at one node or edge, and its ``scope``
says whether the term is a weight (``CONSTANT``), or has a value for each node or pair of nodes.

- A ``Concat`` is [a ‖ b], and a ``Dot`` is a linear map W x.
- An ``AtEnd`` is x_i or x_j: a per-node term at the ``end`` "i" or "j" of a pair.
- A ``Pick`` is a slice or a reshape, whose value is ``operand.ravel()[positions]``.
"""

from collections import Counter
from itertools import groupby
from typing import NamedTuple

import numpy as np

from gnncheck.equations.tree import algebra, graph_algebra
from gnncheck.equations.tree import terms as t
from gnncheck.equations.tree.scaled_arrays import as_scaled_array
from gnncheck.equations.tree.terms import Scope, Term, without_reshape


def sum_of_concatenations(term: Term, uses: Counter[Term]) -> Term:
    """Rewrite [a ‖ b] + [c ‖ d] as [a + c ‖ b + d]."""
    if not isinstance(term, t.Sum) or len(term.operands) != 2:
        return term
    first, second = term.operands
    if not isinstance(first, t.Concat) or not isinstance(second, t.Concat):
        return term
    first_shapes = [each.shape for each in first.operands]
    second_shapes = [each.shape for each in second.operands]
    if first_shapes != second_shapes or not uses[first] == uses[second] == 1:
        return term
    sums = []
    for a, c in zip(first.operands, second.operands, strict=True):
        # ``stack`` reshapes each piece, as from (4,) to (1, 4). Add the pieces without that axis,
        # to get the one term reshape(a + c), and not reshape(a) + reshape(c).
        total = algebra.add(algebra.squeeze(a), algebra.squeeze(c))
        sums.append(algebra.reshape(total, a.shape))
    return algebra.concat(sums, first.axis)


class _Block(NamedTuple):
    """One ``addend`` of a sum that is s W x, for a number s and a slice W of a weight.

    ``matrix`` is W, and ``scaled_vector`` is s x.
    """

    addend: Term
    matrix: t.Pick
    scaled_vector: Term


def blocks_as_one_matrix(term: Term, uses: Counter[Term]) -> Term:
    """Rewrite W[:, :k] a + s W[:, k:] b as W [a ‖ s b], if the blocks make up one whole weight."""
    if not isinstance(term, t.Sum):
        return term
    blocks = [block for addend in dict.fromkeys(term.operands) if (block := _as_block(addend))]
    sliced_weights = dict.fromkeys(block.matrix.operand for block in blocks)
    for weight in sliced_weights:
        of_weight = [block for block in blocks if block.matrix.operand is weight]
        # Put the blocks in the order in which they lie in the weight.
        of_weight.sort(key=lambda block: block.matrix.positions.array.min())
        addends = [block.addend for block in of_weight]
        # A block that is also used elsewhere will be printed anyway, and must not be repeated.
        can_be_merged = all(uses[addend] <= 1 and addend.shape == term.shape for addend in addends)
        if len(of_weight) > 1 and can_be_merged and (mapped := _as_one_map(weight, of_weight)):
            return algebra.add(mapped, *(each for each in term.operands if each not in addends))
    return term


def _as_one_map(weight: Term, blocks: list[_Block]) -> Term | None:
    """W [a ‖ s b], or None if the blocks do not hold each entry of the weight once."""
    # [outputs, all inputs]: where each entry of the blocks, side by side, lies in the flat weight.
    positions = np.hstack([block.matrix.positions.array for block in blocks])
    if not np.array_equal(np.sort(positions, axis=None), np.arange(weight.size)):
        return None
    vectors = [block.scaled_vector for block in blocks]
    # A per-pair vector, such as x_j, can be joined only to other per-pair vectors.
    is_per_pair = [each.scope is Scope.PER_PAIR for each in vectors]
    if any(is_per_pair) and not all(is_per_pair):
        return None
    joined = algebra.reshape(algebra.concat(vectors, 0), (1, positions.shape[1]))
    return t.Dot((algebra.pick(weight, positions), joined), blocks[0].addend.shape, joined.scope)


def _as_block(addend: Term) -> _Block | None:
    """The addend as s W x, for a number s and a slice W of a weight. None for any other addend."""
    scaled = as_scaled_array(addend)  # Separates s from the array W x.
    if scaled is None:
        return None
    # Code may map all nodes first, and then take the result at one end: (W x)_j.
    end = scaled.array.end if isinstance(scaled.array, t.AtEnd) else None
    mapped = scaled.array if end is None else scaled.array.operand
    if not isinstance(mapped, t.Dot):
        return None

    matrix, vector = mapped.operands  # [outputs, inputs] and [1, inputs]
    if not isinstance(matrix, t.Pick) or not isinstance(matrix.operand, t.Weight):
        return None
    is_slice_of_a_matrix = len(matrix.shape) == len(matrix.operand.shape) == 2
    is_one_vector = vector.shape[0] == 1 and vector.scope is not Scope.CONSTANT
    if not (is_slice_of_a_matrix and is_one_vector):
        return None
    vector = algebra.reshape(vector, (vector.size,))
    if end is not None:
        vector = graph_algebra.at_end(vector, end)
    return _Block(addend, matrix, scaled.with_array(vector))


def scalers_times_vector(term: Term, uses: Counter[Term]) -> Term:
    """Rewrite [a ‖ s₁ a ‖ s₂ a] as [1 ‖ s₁ ‖ s₂] ⊗ a, as PNA's paper does.

    A *scaler* s is one number for each node that follows from the edges, such as log(degree + 1).
    """
    if not isinstance(term, t.Concat):
        return term
    # The outer product ⊗ lays its copies of a end to end. Joining (heads, 4) arrays along their
    # last axis would interleave them instead. So each axis before the joined axis must have size 1.
    is_end_to_end = all(size == 1 for size in term.shape[: term.axis])
    if not is_end_to_end:
        return term
    pieces: list[Term] = []
    for vector, group in groupby(term.operands, key=lambda each: _split_off_scaler(each).vector):
        run = list(group)  # Neighbouring operands that scale the same vector.
        scalers = algebra.concat(
            [algebra.reshape(_split_off_scaler(each).scaler, (1,)) for each in run], 0
        )
        if len(run) > 1 and scalers.scope is vector.scope is Scope.PER_NODE:
            pieces.append(t.Outer((scalers, vector), (len(run) * vector.size,), Scope.PER_NODE))
        else:
            pieces += [algebra.reshape(each, (each.size,)) for each in run]
    if len(pieces) == len(term.operands):  # No run was merged.
        return term
    return algebra.reshape(algebra.concat(pieces, 0), term.shape)


class _Scaled(NamedTuple):
    scaler: Term
    vector: Term


def _split_off_scaler(piece: Term) -> _Scaled:
    """Split a piece of a concatenation into its scaler, which may be 1, and a flat vector."""
    coefficient, factors = algebra.factors_of(without_reshape(piece))
    scalers = [
        (base, exponent)
        for base, exponent in factors
        if not base.shape and base.depends_only_on_edges
    ]
    vector = algebra.product([factor for factor in factors if factor not in scalers])
    return _Scaled(algebra.product(scalers, coefficient), algebra.reshape(vector, (vector.size,)))
