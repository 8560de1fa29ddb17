"""Rewrites the equation of a layer that joins several aggregations of one message, as PNA does.

Code spells out a variance, takes what depends only on the receiver out of an aggregation, and cuts
one matrix into blocks, all to save work. Each rule here undoes one of those tricks.

A *term* is an expression in the equation, and equal terms are one object. A rule returns an equal
term, or the same term if the rule does not apply. ``uses`` says how often each term is used.
``factors_of`` splits a term into a coefficient and (base, exponent) pairs. d_i is a degree.

- An ``Aggregate`` combines a ``message`` m from each neighbour j of the node i that meets its
  ``conditions``, if it has any. Its value is ``if_empty`` where there is no such neighbour.
- A ``Concat`` is [a ‖ b], a ``Dot`` is a linear map W x, and an ``AtEnd`` is x_i or x_j.
- A ``Pick`` is a slice or a reshape, which is given as ``operand.ravel()[positions]``.
"""

from collections import Counter
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from gnncheck.equations.tree import algebra, graph_algebra
from gnncheck.equations.tree import terms as t
from gnncheck.equations.tree.terms import Scope, Term, without_reshape

#: Code may treat a variance below some tiny bound as 0, to keep the gradient of its root finite. A
#: bound up to this size is taken for such a guard.
_SMALL_VARIANCE = 1e-4


def as_variance(term: Term, uses: Counter[Term]) -> Term:
    """The mean of (m − mean m)², or the mean of m² less (mean m)², is the variance of m."""
    match term:
        case t.Aggregate(reduction="mean", if_empty=0, operands=[t.Product(powers=[2]) as square]):
            if isinstance(square.operand, t.Sum) and square.coefficient == 1:  # mean (m − mean m)²
                message = square.operand.operands[0]
                mean = graph_algebra.at_end(replace(term, operands=(message,)), "i")
                if square.operand is algebra.subtract(message, mean):
                    return replace(term, operands=(message,), reduction="var")
        case t.Sum(operands=[of_squares, t.Product(coefficient=-1, powers=[2], operands=[mean])]):
            if isinstance(mean, t.Aggregate) and mean.reduction == "mean" and mean.if_empty == 0:
                squared = algebra.power(mean.message, 2)
                mean_of_squares = replace(mean, operands=(squared, *mean.conditions))
                if of_squares is mean_of_squares:  # mean m² − (mean m)²
                    return replace(mean, reduction="var")
        case t.Apply(function="ReLU", operands=[t.Aggregate(reduction="var") as variance]):
            return variance  # A variance is never negative.
    return term


def as_deviation(term: Term, uses: Counter[Term]) -> Term:
    """The root of a variance is a standard deviation, even if code sets a tiny result to 0."""
    match term:
        case t.Product(
            coefficient=1, powers=[0.5], operands=[t.Aggregate(reduction="var") as variance]
        ):
            return replace(variance, reduction="std")
        case t.Product(operands=[clamped, _]):  # √clamped × mask
            return _as_cut_deviation(term, clamped) or term
        case t.Apply(operands=[_, _, t.Product(operands=[clamped])]):  # where(test, 0, √clamped)
            return _as_cut_deviation(term, clamped) or term
    return term


def _as_cut_deviation(term: Term, clamped: Term) -> Term | None:
    """Recognise a term that is √max(low, variance), but 0 where the variance is at most ``low``.

    ``clamped`` is the term under the root. The result is cut(std), where the function "cut" sets
    values up to √low to 0. Returns None for any other term.
    """
    match clamped:
        case t.Apply(
            function="max", operands=[t.Number() as low, t.Aggregate(reduction="var") as variance]
        ):
            root, bound = algebra.power(clamped, 0.5), algebra.power(low, 0.5)
        case _:
            return None
    # Build both spellings, and see whether the term is one of them.
    by_mask = algebra.multiply(root, algebra.apply(">", variance, low))
    by_where = algebra.apply("where", algebra.apply("≤", root, bound), algebra.ZERO, root)
    if term not in (by_mask, by_where) or not 0 < low.value <= _SMALL_VARIANCE:
        return None
    return algebra.apply("cut", replace(variance, reduction="std"), settings=(low.value**0.5,))


def receiver_term_into_message(term: Term, uses: Counter[Term]) -> Term:
    """mean_j f_j + (d_i > 0) g_i is mean_j (g_i + f_j), and likewise for a max or a min."""
    if not isinstance(term, t.Sum) or len(term.operands) != 2:
        return term
    for total, masked in (term.operands, term.operands[::-1]):
        match total:
            case t.Aggregate(reduction="mean" | "max" | "min", if_empty=0, operands=[message]):
                coefficient, factors = algebra.factors_of(masked)
                degree = graph_algebra.degree(total.neighbourhood)
                has_neighbours = algebra.apply(">", degree, algebra.ZERO)
                mask_factor = (has_neighbours, 1)  # The base (d_i > 0), with the exponent 1.
                if mask_factor in factors and masked.shape == total.shape:
                    other_factors = [each for each in factors if each != mask_factor]
                    g = algebra.product(other_factors, coefficient)
                    whole_message = algebra.add(graph_algebra.at_end(g, "i"), message)
                    return replace(total, operands=(whole_message,))
    return term


def deviation_of_whole_message(term: Term, uses: Counter[Term]) -> Term:
    """Rewrite std_j f_j as std_j (g_i + f_j), if it is joined to an aggregation of g_i + f_j.

    Adding g_i changes no variance over j. All the aggregations then share one message, which is
    printed once. A layer normally has one such deviation, so only the first is looked at.
    """
    if not isinstance(term, t.Concat):
        return term
    found = _deviation_and_whole_message([without_reshape(each) for each in term.operands])
    if found is None:
        return term
    deviation, whole_message = found
    if whole_message.shape != deviation.shape:  # Adding g_i would change the deviation's width.
        return term
    rewritten = replace(deviation, operands=(whole_message, *deviation.conditions))
    return graph_algebra.replaced(term, deviation, rewritten)


def _deviation_and_whole_message(joined: list[Term]) -> tuple[t.Aggregate, Term] | None:
    """Find a std_j f_j or var_j f_j among the joined terms, and another's message g_i + f_j."""
    messages = [each.message for each in joined if isinstance(each, t.Aggregate)]
    for each in joined:
        deviation = each.operand if isinstance(each, t.Apply) else each  # Look inside cut(std).
        if isinstance(deviation, t.Aggregate) and deviation.reduction in ("var", "std"):
            for message in messages:
                if _adds_receiver_term(message, deviation.message):
                    return deviation, message
    return None


def _adds_receiver_term(message: Term, sent: Term) -> bool:
    """Whether the message is ``sent`` plus terms that do not depend on the sender j."""
    # ``ends_used`` says which of the nodes "i" and "j" a term depends on.
    from_senders = [each for each in message.operands if "j" in each.ends_used]
    return isinstance(message, t.Sum) and from_senders == [sent]


def blocks_as_one_matrix(term: Term, uses: Counter[Term]) -> Term:
    """W[:, :k] a + s W[:, k:] b is W [a ‖ s b], if the blocks make up one whole weight."""
    if not isinstance(term, t.Sum):
        return term
    blocks = [block for addend in dict.fromkeys(term.operands) if (block := _as_block(addend))]
    for weight in dict.fromkeys(block.matrix.operand for block in blocks):
        of_weight = [block for block in blocks if block.matrix.operand is weight]
        # Put the blocks in the order in which they lie in the weight.
        of_weight.sort(key=lambda block: block.matrix.positions.array.min())
        addends = [block.addend for block in of_weight]
        # A block that is also used elsewhere will be printed anyway, and must not be repeated.
        can_be_merged = all(uses[addend] <= 1 and addend.shape == term.shape for addend in addends)
        if len(of_weight) > 1 and can_be_merged and (mapped := _as_one_map(weight, of_weight)):
            return algebra.add(mapped, *(each for each in term.operands if each not in addends))
    return term


class _Block(NamedTuple):
    """One ``addend`` of a sum that is s W x, for a number s and a slice W of a weight.

    ``matrix`` is W, and ``scaled_vector`` is s x.
    """

    addend: Term
    matrix: t.Pick
    scaled_vector: Term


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
    coefficient, factors = algebra.factors_of(addend)
    scales = [(base, exponent) for base, exponent in factors if not base.shape]
    match [factor for factor in factors if factor not in scales]:
        case [(factor, 1)]:
            # Code may map all nodes first, and then take the result at one end: (W x)_j.
            mapped = factor.operand if isinstance(factor, t.AtEnd) else factor
        case _:
            return None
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
    if isinstance(factor, t.AtEnd):
        vector = graph_algebra.at_end(vector, factor.end)
    return _Block(addend, matrix, algebra.product([*scales, (vector, 1.0)], coefficient))


def scalers_times_vector(term: Term, uses: Counter[Term]) -> Term:
    """[a ‖ s₁ a ‖ s₂ a] is [1 ‖ s₁ ‖ s₂] ⊗ a, where each scaler s follows from the graph."""
    if not isinstance(term, t.Concat):
        return term
    # The outer product ⊗ lays its copies of a end to end. Joining (heads, 4) arrays along their
    # last axis would interleave them instead. So each axis before the joined axis must have size 1.
    is_end_to_end = all(size == 1 for size in term.shape[: term.axis])
    if not is_end_to_end:
        return term
    pieces: list[Term] = []
    for vector, group in groupby(term.operands, key=lambda each: _as_scaled(each).vector):
        run = list(group)  # Neighbouring operands that scale the same vector.
        scalers = algebra.concat(
            [algebra.reshape(_as_scaled(each).scaler, (1,)) for each in run], 0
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


def _as_scaled(piece: Term) -> _Scaled:
    """Split a piece into a number that follows from the graph, and the vector that it scales."""
    coefficient, factors = algebra.factors_of(without_reshape(piece))
    scalers = [
        (base, exponent)
        for base, exponent in factors
        if not base.shape and base.depends_only_on_edges
    ]
    vector = algebra.product([factor for factor in factors if factor not in scalers])
    if vector.size != piece.size:
        return _Scaled(algebra.ONE, piece)
    return _Scaled(algebra.product(scalers, coefficient), algebra.reshape(vector, (vector.size,)))
