"""Rewrites the equation of a layer that joins several aggregations of one message, as PNA does.

Code spells out a variance, takes what depends only on the receiver out of an aggregation, and cuts
one matrix into blocks, all to save work. Each rule here undoes one of those tricks.

A *term* is an expression in the equation, and equal terms are one object. A rule returns an equal
term, or the same term if the rule does not apply. ``uses`` says how often each term is used. An
``Aggregate`` combines a *message* m from each neighbour j of the node i, and is ``if_empty`` where
there is no neighbour. ``[a ‖ b]`` joins vectors, and d_i is a degree.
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
                mean_of_squares = replace(mean, operands=_squared(mean.operands))
                if of_squares is mean_of_squares:  # mean m² − (mean m)²
                    return replace(mean, reduction="var")
        case t.Apply(function="ReLU", operands=[t.Aggregate(reduction="var") as variance]):
            return variance  # A variance is never negative.
    return term


def _squared(operands: tuple[Term, ...]) -> tuple[Term, ...]:
    """An aggregate's operands, with its message squared."""
    message, *conditions = operands
    return algebra.power(message, 2), *conditions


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
                mask = (
                    algebra.apply(">", graph_algebra.degree(total.neighbourhood), algebra.ZERO),
                    1,
                )
                if mask in factors and masked.shape == total.shape:
                    g = algebra.product([each for each in factors if each != mask], coefficient)
                    whole_message = algebra.add(graph_algebra.at_end(g, "i"), message)
                    return replace(total, operands=(whole_message,))
    return term


def deviation_of_whole_message(term: Term, uses: Counter[Term]) -> Term:
    """Rewrite std_j f_j as std_j (g_i + f_j), if it is joined to an aggregation of g_i + f_j.

    Adding g_i changes no variance over j. All the aggregations then share one message, which is
    printed once.
    """
    if not isinstance(term, t.Concat):
        return term
    parts = [without_reshape(each) for each in term.operands]
    messages = [each.operand for each in parts if isinstance(each, t.Aggregate)]
    for part in parts:
        deviation = part.operand if isinstance(part, t.Apply) else part  # A std may have been cut.
        if not isinstance(deviation, t.Aggregate) or deviation.reduction not in ("var", "std"):
            continue
        message = next(
            (each for each in messages if _adds_receiver_term(each, deviation.operand)), None
        )
        if message is None:
            continue
        if message.shape != deviation.shape:
            return term
        whole = replace(deviation, operands=(message, *deviation.operands[1:]))
        return graph_algebra.replaced(term, deviation, whole)
    return term


def _adds_receiver_term(message: Term, sent: Term) -> bool:
    """Whether the message is ``sent`` plus terms that do not depend on the sender j."""
    from_senders = [each for each in message.operands if "j" in each.ends_used]
    return isinstance(message, t.Sum) and from_senders == [sent]


def blocks_as_one_matrix(term: Term, uses: Counter[Term]) -> Term:
    """W[:, :k] a + s W[:, k:] b is W [a ‖ s b], if the blocks make up one whole weight."""
    if not isinstance(term, t.Sum):
        return term
    blocks = [block for part in dict.fromkeys(term.operands) if (block := _as_block(part))]
    for weight in dict.fromkeys(block.matrix.operand for block in blocks):
        of_weight = [block for block in blocks if block.matrix.operand is weight]
        of_weight.sort(key=lambda block: block.matrix.positions.values.min())
        parts = [block.part for block in of_weight]
        can_be_merged = all(uses[part] <= 1 and part.shape == term.shape for part in parts)
        if len(of_weight) > 1 and can_be_merged and (mapped := _as_one_map(weight, of_weight)):
            return algebra.add(mapped, *(each for each in term.operands if each not in parts))
    return term


class _Block(NamedTuple):
    """One ``part`` of a sum that has the form s W x, for a number s and a slice W of a weight.

    ``matrix`` is W, and ``scaled_vector`` is s x.
    """

    part: Term
    matrix: t.Pick
    scaled_vector: Term


def _as_one_map(weight: Term, blocks: list[_Block]) -> Term | None:
    """W [a ‖ s b], or None if the blocks do not hold each entry of the weight once."""
    positions = np.hstack([block.matrix.positions.values for block in blocks])
    if not np.array_equal(np.sort(positions, axis=None), np.arange(weight.size)):
        return None
    vectors = [block.scaled_vector for block in blocks]
    # A per-pair vector, such as x_j, can be joined only to other per-pair vectors.
    is_per_pair = [each.scope is Scope.PER_PAIR for each in vectors]
    if any(is_per_pair) and not all(is_per_pair):
        return None
    joined = algebra.reshape(algebra.concat(vectors, 0), (1, positions.shape[1]))
    return t.Dot((algebra.pick(weight, positions), joined), blocks[0].part.shape, joined.scope)


def _as_block(part: Term) -> _Block | None:
    coefficient, factors = algebra.factors_of(part)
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
    return _Block(part, matrix, algebra.product([*scales, (vector, 1.0)], coefficient))


def scalers_times_vector(term: Term, uses: Counter[Term]) -> Term:
    """[a ‖ s a ‖ t a] is [1 ‖ s ‖ t] ⊗ a, where the scalers s and t follow from the graph."""
    if not isinstance(term, t.Concat):
        return term
    is_end_to_end = all(size == 1 for size in term.shape[: term.axis])
    if not is_end_to_end:
        return term
    parts: list[Term] = []
    for vector, group in groupby(term.operands, key=lambda each: _as_scaled(each).vector):
        run = list(group)  # Neighbouring operands that scale the same vector.
        scalers = algebra.concat(
            [algebra.reshape(_as_scaled(each).scaler, (1,)) for each in run], 0
        )
        if len(run) > 1 and scalers.scope is vector.scope is Scope.PER_NODE:
            parts.append(t.Outer((scalers, vector), (len(run) * vector.size,), Scope.PER_NODE))
        else:
            parts += [algebra.reshape(each, (each.size,)) for each in run]
    if len(parts) == len(term.operands):  # No run was merged.
        return term
    return algebra.reshape(algebra.concat(parts, 0), term.shape)


class _Scaled(NamedTuple):
    scaler: Term
    vector: Term


def _as_scaled(part: Term) -> _Scaled:
    """Split a part into a number that follows from the graph, and the vector that it scales."""
    coefficient, factors = algebra.factors_of(without_reshape(part))
    scalers = [
        (base, exponent)
        for base, exponent in factors
        if not base.shape and base.depends_only_on_edges
    ]
    vector = algebra.product([factor for factor in factors if factor not in scalers])
    if vector.size != part.size:
        return _Scaled(algebra.ONE, part)
    return _Scaled(algebra.product(scalers, coefficient), algebra.reshape(vector, (vector.size,)))
