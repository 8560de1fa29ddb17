"""Recognises the idioms by which code spells out a mean, a softmax or a safe division.

Code has no word for a mean over neighbours or for their softmax. It divides one sum by another, or
overwrites infinities. Here those become what a paper would write. For example, (Σ_j x_j) / max(1,
d_i) becomes mean_j x_j, where d_i is the degree of the receiver i, and j is a sender.

A *term* is an expression in a model's equation. Equal terms are one object. ``factors_of`` splits
any term into a coefficient and (base, exponent) pairs. These terms occur below:

- An ``Aggregate`` reduces a ``message`` over the neighbours j of each node i. If it has
  ``conditions``, such as "the edge's type is 2", only the neighbours that meet them count.
- A ``Pool`` reduces over the nodes of a graph.
- An ``AtEnd`` is a per-node term x at one end of an edge: x_i or x_j.
- An ``Apply`` is an elementwise function. The function "divisor" turns 0 into infinity, so that
  dividing by its result gives 0.

Each ``_as_...`` function returns None if the term is not its idiom.
"""

from dataclasses import replace
from math import inf, isfinite
from typing import NamedTuple

from gnncheck.equations.tree import algebra, graph_algebra
from gnncheck.equations.tree import terms as t
from gnncheck.equations.tree.algebra import ONE, ZERO, apply, factors_of, product
from gnncheck.equations.tree.graph_algebra import aggregate, at_end, degree
from gnncheck.equations.tree.terms import Neighbourhood, Term

#: A number up to this size is added to a softmax's denominator only to keep it from being 0.
_NEGLIGIBLE = 1e-12


def simplify_idioms(term: Term) -> Term:
    """The term as a mean, a softmax or a guarded division, if it spells one out."""
    if isinstance(term, t.Product):
        return _as_softmax(term) or _as_mean(term) or _as_normalised_sum(term) or term
    if isinstance(term, t.Apply) and term.function == "where":
        condition, then, otherwise = term.operands
        if isinstance(condition, t.Apply) and condition.function == "not":
            return simplify_idioms(apply("where", condition.operand, otherwise, then))
        return _as_guard(condition, then, otherwise) or term
    return term


def _as_mean(term: t.Product) -> Term | None:
    """A sum that is divided by its own count, with a guard against 0, as a mean."""
    coefficient, factors = factors_of(term)
    for total, exponent in factors:
        if exponent != 1 or not isinstance(total, t.Aggregate | t.Pool) or total.reduction != "sum":
            continue
        if total.operand is ONE:  # d / max(1, d) is clearer as it is than as a mean of ones.
            continue
        for divisor in graph_algebra.guarded_divisors(_count_of(total)):
            if (divisor, -1) in factors:
                rest = [each for each in factors if each not in ((divisor, -1), (total, 1))]
                return product([*rest, (replace(total, reduction="mean"), 1.0)], coefficient)
    return None


def _count_of(total: t.Aggregate | t.Pool) -> Term:
    """How many values the sum adds up."""
    if isinstance(total, t.Pool):
        return graph_algebra.node_count(total.reach)
    if total.conditions:
        return replace(total, operands=(ONE, *total.conditions), shape=())
    return degree(total.neighbourhood)


def _as_normalised_sum(term: t.Product) -> Term | None:
    """Move the receiver's scale inside: s_i Σ_j s_j x_j becomes Σ_j s_i s_j x_j.

    Code for D^-½ A D^-½ x scales by the receiver's degree either inside the sum or after it. This
    gives both the same term.
    """
    coefficient, factors = factors_of(term)
    scales = [(base, exponent) for base, exponent in factors if base.depends_only_on_edges]
    match [factor for factor in factors if factor not in scales]:
        case [(t.Aggregate(reduction="sum", operands=[message]) as total, 1)] if scales:
            pass
        case _:
            return None

    scale = product(scales)
    if scale.shape:  # A scale must be one number for each node.
        return None
    # Outside the sum, an infinite scale at a node with no neighbours gives NaN. Inside, it gives 0.
    is_finite = all(exponent > 0 or _is_never_zero(base) for base, exponent in scales)
    if not is_finite:
        return None

    _, message_factors = factors_of(message)
    inner_scales = [base for base, _ in message_factors if base.depends_only_on_edges]
    if not inner_scales:  # s_i Σ_j x_j has only one scale, and is already as a paper writes it.
        return None
    # After a first layer y_i = Σ_j s_i s_j x_j, code computes s_i y_i for the second layer to send.
    # That further s_i belongs in the second layer's sum, and must not move into the first layer's.
    has_receiver_scale = any(base.ends_used == {"i"} for base in inner_scales)
    if has_receiver_scale:
        return None
    scaled_message = algebra.multiply(at_end(scale, "i"), message)
    return product([(aggregate("sum", scaled_message, total.neighbourhood), 1.0)], coefficient)


def _is_never_zero(term: Term) -> bool:
    """Whether the term is known never to be 0."""
    term = term.operand if isinstance(term, t.AtEnd) else term
    is_guarded = isinstance(term, t.Apply) and term.function == "divisor"
    return algebra.lower_bound(term) > 0 or is_guarded


class _ExpectedSoftmax(NamedTuple):
    """The exp(s) of a softmax, the pairs that it covers, and whether its sum is over "i" or "j"."""

    numerator: Term
    neighbourhood: Neighbourhood
    over: str


def _as_softmax(term: t.Product) -> Term | None:
    """exp(s) / Σ exp(s) as a softmax of s."""
    coefficient, factors = factors_of(term)
    for divisor, exponent in factors:
        expected = _softmax_with_divisor(divisor) if exponent == -1 else None
        if expected is None:
            continue
        scores = graph_algebra.exponent_of(expected.numerator)
        if scores is not None and (expected.numerator, 1) in factors:
            quotient = [(expected.numerator, 1), (divisor, -1)]
            rest = [each for each in factors if each not in quotient]
            softmax = graph_algebra.softmax(scores, expected.neighbourhood, expected.over)
            return product([*rest, (softmax, 1.0)], coefficient)
    return None


def _softmax_with_divisor(divisor: Term) -> _ExpectedSoftmax | None:
    """The softmax that would have this divisor. None if the divisor is no suitable sum."""
    total = _without_negligible(divisor.operand if isinstance(divisor, t.AtEnd) else divisor)
    if not isinstance(total, t.Aggregate | t.Pool) or total.reduction != "sum":
        return None
    if isinstance(total, t.Pool):  # e_i / Σ_j e_j, over all nodes j of a graph or batch.
        return _ExpectedSoftmax(total.operand, Neighbourhood(total.reach, with_self=True), over="j")

    # A sum over neighbours is per node, so it must be taken at i or j to divide an edge's score.
    if not isinstance(divisor, t.AtEnd) or total.conditions:
        return None
    if divisor.end == "i":  # e_ij / Z_i, where Z_i = Σ_j e_ij is over the edges that enter i.
        return _ExpectedSoftmax(total.message, total.neighbourhood, over="j")
    # e_ij / Z_j, where Z_j = Σ_i e_ij is over the edges that leave j. Every ``Aggregate`` calls its
    # own node i, so Z is stored as Z_i = Σ_j e_ji. Exchanging i and j gives back e_ij.
    numerator = graph_algebra.swapped(total.message)
    return _ExpectedSoftmax(numerator, total.neighbourhood.reversed(), over="i")


def _without_negligible(term: Term) -> Term:
    match term:
        case t.Sum(operands=[total, t.Number() as small]) if abs(small.value) <= _NEGLIGIBLE:
            return total
    return term


def _as_guard(condition: Term, then: Term, otherwise: Term) -> Term | None:
    """A ``where`` that only deals with a count of 0, rewritten without the ``where``."""
    tested: Term
    match condition:
        case t.Apply(function="isinf" | "isnan", operands=[tested]):
            return _made_finite(tested, instead=then) if tested is otherwise else None
        case t.Apply(function="=", operands=[tested, t.Number(value=value)]) if abs(value) == inf:
            return _made_finite(tested, instead=then) if tested is otherwise else None
        case t.Apply(function="=", operands=[tested, t.Number(value=0)]):
            return _unless_zero(tested, usual=otherwise, instead=then)
        case t.Apply(function="≠", operands=[tested, t.Number(value=0)]):
            return _unless_zero(tested, usual=then, instead=otherwise)
        case t.Apply(function=">", operands=[tested, t.Number(value=0)]):
            if algebra.lower_bound(tested) >= 0:  # Then "> 0" means "≠ 0".
                return _unless_zero(tested, usual=then, instead=otherwise)
    return None


def _is_always_finite(term: Term) -> bool:
    """Whether the term is known to be finite on every graph."""
    match term:
        case t.Number():
            return isfinite(term.value)
        case t.Product():
            _, factors = factors_of(term)
            return all(
                _is_always_finite(base) if exponent > 0 else _is_never_zero(base)
                for base, exponent in factors
            )
        case (
            t.IsNeighbour()
            | t.AtEnd()
            | t.Sum()
            | t.Aggregate(reduction="sum")
            | t.Apply(function="where")
        ):
            return all(map(_is_always_finite, term.operands))
    return False


def _made_finite(term: Term, instead: Term) -> Term | None:
    """``where(term is not finite, instead, term)`` without the ``where``, or else None."""
    # `_is_always_finite` assumes that a divisor is finite, which features and weights may not be.
    if term.depends_only_on_edges and _is_always_finite(term):
        return term
    if isinstance(term, t.Aggregate) and not isfinite(term.if_empty):  # As a max over no nodes is.
        return replace(term, if_empty=instead.value) if isinstance(instead, t.Number) else None
    coefficient, factors = factors_of(term)
    match factors:
        case [(base, exponent)] if exponent < 0 and instead is ZERO:  # Such as 1 / √d, or 0.
            return product([(apply("divisor", base), exponent)], coefficient)
    return None


def _unless_zero(count: Term, usual: Term, instead: Term) -> Term | None:
    """``where(count == 0, instead, usual)`` without the ``where``, or else None."""
    if algebra.lower_bound(count) > 0:
        return usual
    is_degree = isinstance(count, t.Aggregate) and count.message is ONE
    if usual is count and instead is ONE and is_degree:
        return apply("max", ONE, count)
    if isinstance(usual, t.Aggregate) and isinstance(instead, t.Number):
        counts_its_neighbours = not usual.conditions and count is degree(usual.neighbourhood)
        return replace(usual, if_empty=instead.value) if counts_its_neighbours else None
    _, factors = factors_of(usual)
    is_power_of_count = [base for base, _ in factors] == [count]
    return _made_finite(usual, instead) if is_power_of_count else None
