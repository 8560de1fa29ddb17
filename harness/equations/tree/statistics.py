"""Tidying rules for layers that join several aggregates of one message, and scale them by degree.

Code spells out a variance, takes what depends on i alone out of an aggregate, and cuts one matrix
into blocks, all to save work. Each rule undoes one of these, and returns an equal term. It is the
same one if the rule does not apply. ``uses`` says how often each term is used.

An aggregate combines a *message* m from each neighbour j of the node i. ``[a ‖ b]`` joins vectors.
"""

from collections import Counter
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from gnncheck.equations.tree import algebra, graph_algebra
from gnncheck.equations.tree import terms as t
from gnncheck.equations.tree.terms import Scope, Term, without_reshape

#: Code takes a variance up to so small a bound as 0, only to keep the slope of its root finite.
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
            return variance  # It is never negative.
    return term


def _squared(operands: tuple[Term, ...]) -> tuple[Term, ...]:
    """An aggregate's operands, with its message squared."""
    message, *conditions = operands
    return algebra.power(message, 2), *conditions


def as_deviation(term: Term, uses: Counter[Term]) -> Term:
    """The root of a variance is a standard deviation, also where a tiny one is set to 0."""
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
    """For the root of ``clamped`` = max(low, variance), which is then set to 0 at that bound."""
    match clamped:
        case t.Apply(
            function="max", operands=[t.Number() as low, t.Aggregate(reduction="var") as var]
        ):
            root, bound = algebra.power(clamped, 0.5), algebra.power(low, 0.5)
        case _:
            return None
    by_mask = algebra.multiply(root, algebra.apply(">", var, low))
    by_choice = algebra.apply("where", algebra.apply("≤", root, bound), algebra.ZERO, root)
    if term not in (by_mask, by_choice) or not 0 < low.value <= _SMALL_VARIANCE:
        return None
    return algebra.apply("cut", replace(var, reduction="std"), settings=(low.value**0.5,))


def own_part_into_message(term: Term, uses: Counter[Term]) -> Term:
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
                    own = algebra.product([each for each in factors if each != mask], coefficient)
                    return replace(
                        total, operands=(algebra.add(graph_algebra.at_end(own, "i"), message),)
                    )
    return term


def spread_of_whole_message(term: Term, uses: Counter[Term]) -> Term:
    """g_i does not change the spread of f_j. So beside mean_j (g_i + f_j), that gets g_i too."""
    if not isinstance(term, t.Concat):
        return term
    parts = [without_reshape(each) for each in term.operands]
    messages = [each.operand for each in parts if isinstance(each, t.Aggregate)]
    for part in parts:
        spread = part.operand if isinstance(part, t.Apply) else part  # A std may have been cut.
        if not isinstance(spread, t.Aggregate) or spread.reduction not in ("var", "std"):
            continue
        message = next((each for each in messages if _adds_own_part(each, spread.operand)), None)
        if message is None:
            continue
        if message.shape != spread.shape:
            return term
        whole = replace(spread, operands=(message, *spread.operands[1:]))
        return graph_algebra.replaced(term, spread, whole)
    return term


def _adds_own_part(message: Term, sent: Term) -> bool:
    """Whether the message is ``sent`` plus terms that do not depend on the sender j."""
    from_senders = [each for each in message.operands if "j" in each.ends_used]
    return isinstance(message, t.Sum) and from_senders == [sent]


def blocks_as_one_matrix(term: Term, uses: Counter[Term]) -> Term:
    """W[:, :k] a + s W[:, k:] b is W [a ‖ s b], if the blocks make up one whole weight."""
    if not isinstance(term, t.Sum):
        return term
    blocks = [block for part in dict.fromkeys(term.operands) if (block := _as_block(part))]
    for weight in dict.fromkeys(block.matrix.operand for block in blocks):
        own = [block for block in blocks if block.matrix.operand is weight]
        own.sort(key=lambda block: block.matrix.positions.values.min())
        parts = [block.part for block in own]
        can_be_merged = all(uses[part] <= 1 and part.shape == term.shape for part in parts)
        if len(own) > 1 and can_be_merged and (mapped := _as_one_map(weight, own)):
            return algebra.add(mapped, *(each for each in term.operands if each not in parts))
    return term


class _Block(NamedTuple):
    """A ``part`` of a sum that is s W x. The ``matrix`` W is part of a weight, and s a number."""

    part: Term
    matrix: t.Pick
    scaled_vector: Term


def _as_one_map(weight: Term, blocks: list[_Block]) -> Term | None:
    """W [a ‖ s b], or None if the blocks do not hold each entry of the weight once."""
    positions = np.hstack([block.matrix.positions.values for block in blocks])
    if not np.array_equal(np.sort(positions, axis=None), np.arange(weight.size)):
        return None
    vectors = [block.scaled_vector for block in blocks]
    if algebra.widest_scope(vectors) is Scope.PER_PAIR and not all(
        each.ends_used for each in vectors
    ):
        return None
    joined = algebra.reshape(algebra.concat(vectors, 0), (1, positions.shape[1]))
    return t.Dot((algebra.pick(weight, positions), joined), blocks[0].part.shape, joined.scope)


def _as_block(part: Term) -> _Block | None:
    coefficient, factors = algebra.factors_of(part)
    scales = [(base, power) for base, power in factors if not base.shape]
    match [(base, power) for base, power in factors if base.shape]:
        case [(factor, 1)]:
            mapped = factor.operand if isinstance(factor, t.AtEnd) else factor
        case _:
            return None
    if not isinstance(mapped, t.Dot):
        return None

    matrix, vector = mapped.operands
    if not isinstance(matrix, t.Pick) or not isinstance(matrix.operand, t.Weight):
        return None
    is_part_of_a_matrix = len(matrix.shape) == len(matrix.operand.shape) == 2
    is_one_vector = vector.shape[0] == 1 and vector.scope is not Scope.CONSTANT
    if not (is_part_of_a_matrix and is_one_vector):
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
    for vector, group in groupby(term.operands, key=lambda each: _scaler_and_vector(each)[1]):
        run = list(group)
        scalers = [algebra.reshape(_scaler_and_vector(each)[0], (1,)) for each in run]
        joined = algebra.concat(scalers, 0)
        if len(run) > 1 and joined.scope is vector.scope is Scope.PER_NODE:
            size = len(run) * vector.size
            parts.append(t.Outer((joined, vector), (size,), Scope.PER_NODE))
        else:
            parts += [algebra.reshape(each, (each.size,)) for each in run]
    if len(parts) == len(term.operands):
        return term
    return algebra.reshape(algebra.concat(parts, 0), term.shape)


def _scaler_and_vector(part: Term) -> tuple[Term, Term]:
    """Split a part into a number that follows from the graph, and the vector that it scales."""
    coefficient, factors = algebra.factors_of(without_reshape(part))
    scalers = [each for each in factors if not each[0].shape and each[0].depends_only_on_edges]
    vector = algebra.product([each for each in factors if each not in scalers])
    if vector.size != part.size:
        return algebra.ONE, part
    return algebra.product(scalers, coefficient), algebra.reshape(vector, (vector.size,))
