"""Builds the terms that involve the graph, and knows the idioms by which code spells them.

Code has no word for a mean over neighbours or for their softmax. It divides one sum by another,
masks a dense matrix, or overwrites infinities. Here those become what a paper would write.

A term *of nodes* has a value for each i, and one *of pairs* for each (i, j). It
``depends_only_on_edges`` if
it depends on the edges alone. The function "divisor" turns 0 into infinity, so dividing by it gives
0. Each ``_as_...`` function returns None if the term is not its idiom.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import inf, isfinite

import numpy as np

from gnncheck.equations.tree import algebra
from gnncheck.equations.tree import terms as t
from gnncheck.equations.tree.algebra import ONE, ZERO, add, apply, factors_of, number, product
from gnncheck.equations.tree.evaluating import Evaluator
from gnncheck.equations.tree.terms import ITSELF, Neighbourhood, Reach, Scope, Term

#: Code adds so little to the denominator of a softmax only to keep it from being 0.
_NEGLIGIBLE = 1e-12
_ALONG_EDGES = (Reach.IN, Reach.OUT, Reach.EITHER)


def rebuilt(term: Term, operands: Sequence[Term]) -> Term:
    """The same operation on other operands."""
    if tuple(operands) == term.operands:
        return term
    changed: Term
    match term:
        case t.Sum():
            changed = add(*operands)
        case t.Product():
            changed = product(zip(operands, term.powers, strict=True), term.coefficient)
        case t.Apply():
            changed = apply(term.function, *operands, settings=term.settings)
        case t.Pick():
            changed = algebra.pick(operands[0], term.positions.values)
        case t.AtEnd():
            changed = at_end(operands[0], term.end)
        case (
            t.Aggregate() | t.Pool() | t.Softmax() | t.Unread() | t.Diagonal() | t.FlattenedNodes()
        ):
            changed = replace(term, operands=tuple(operands))
        case _:
            changed = replace(term, operands=tuple(operands), scope=algebra.widest_scope(operands))
    return algebra.broadcast(changed, term.shape)


def replaced(term: Term, old: Term, new: Term) -> Term:
    """The term with ``new`` in place of its part ``old``."""
    done = {old: new}

    def visit(each: Term) -> Term:
        if each.depth > old.depth and each not in done:  # No other can contain it.
            done[each] = rebuilt(each, [visit(inner) for inner in each.operands])
        return done.get(each, each)

    return visit(term)


def is_neighbour(neighbourhood: Neighbourhood) -> Term:
    return t.IsNeighbour((), (), Scope.PER_PAIR, neighbourhood)


def at_end(term: Term, end: str) -> Term:
    """A term of nodes at one end of a pair: x becomes x_i or x_j. Any other stays as it is."""
    if term.scope is not Scope.PER_NODE:
        return term
    if isinstance(term, t.Product):
        return rebuilt(term, [at_end(each, end) for each in term.operands])
    return t.AtEnd((term,), term.shape, Scope.PER_PAIR, end)


def _rewritten(term: Term, rule: Callable[[Term], Term | None]) -> Term:
    """Apply a rule to the outermost terms of pairs for which it gives a result."""
    done: dict[Term, Term] = {}

    def visit(each: Term) -> Term:
        if each.scope is Scope.PER_PAIR and each not in done:
            done[each] = rule(each) or rebuilt(each, [visit(inner) for inner in each.operands])
        return done.get(each, each)

    return visit(term)


def swapped(term: Term) -> Term:
    """With i and j exchanged."""
    other = {"i": "j", "j": "i"}

    def rule(each: Term) -> Term | None:
        match each:
            case t.AtEnd():
                return replace(each, end=other[each.end])
            case t.Swapped():
                return each.operand
            case t.IsNeighbour():
                return is_neighbour(each.neighbourhood.reversed())
            case t.Softmax():
                scores = swapped(each.operand)
                return softmax(scores, each.neighbourhood.reversed(), other[each.over])
            case t.Input() | t.Unread():
                return t.Swapped((each,), each.shape, Scope.PER_PAIR)
        return None

    return _rewritten(term, rule)


def diagonal(term: Term) -> Term:
    """A term of pairs at j = i, which is one of nodes."""

    def rule(each: Term) -> Term | None:
        match each:
            case t.AtEnd():
                return each.operand
            case t.IsNeighbour():
                return number(each.neighbourhood.with_self)
            case t.Input() | t.Unread() | t.Softmax() | t.Swapped():
                return t.Diagonal((each,), each.shape, Scope.PER_NODE)
        return None

    return _rewritten(term, rule)


def _is_indicator(term: Term) -> bool:
    """Whether it says only how i and j are linked."""
    if isinstance(term, t.IsNeighbour | t.Number):
        return True
    is_pointwise = isinstance(term, t.Sum | t.Product | t.Apply)
    return is_pointwise and term.depends_only_on_edges and all(map(_is_indicator, term.operands))


def _every_kind_of_pair() -> Evaluator:
    """0 and 1 are linked both ways, 1 and 2 one way, and 3 is in another graph."""
    edges = np.zeros((4, 4), bool)
    edges[[0, 1, 2], [1, 0, 1]] = True
    return Evaluator(edges, graph_of_node=np.array([0, 0, 0, 1]))


def restricted(term: Term, neighbourhood: Neighbourhood) -> Term:
    """Simplify a term for the pairs of a neighbourhood: a mask constant there becomes a number."""
    evaluator = _every_kind_of_pair()
    pairs = np.nonzero(evaluator.neighbour_mask(neighbourhood))

    def rule(each: Term) -> Term | None:
        if _is_indicator(each):
            values = np.unique(evaluator.value_at(each, *pairs))
            return number(values[0]) if len(values) == 1 else None
        return each if isinstance(each, t.AtEnd | t.Softmax | t.Unread | t.Swapped) else None

    return _rewritten(term, rule)


def degree(neighbourhood: Neighbourhood) -> Term:
    """How many nodes the neighbourhood of i has."""
    if neighbourhood.reach is Reach.NONE:
        return ONE
    if neighbourhood.reach not in _ALONG_EDGES:
        return add(node_count(neighbourhood.reach), number(neighbourhood.with_self - 1))
    others = t.Aggregate((ONE,), (), Scope.PER_NODE, "sum", neighbourhood._replace(with_self=False))
    return add(others, number(neighbourhood.with_self))


def node_count(reach: Reach) -> Term:
    """How many nodes the graph or the call has."""
    return t.Pool((ONE,), (), Scope.PER_GRAPH, "sum", reach)


def edge_count(reach: Reach) -> Term:
    """How many edges the graph or the call has. Each direction counts, and no loop does."""
    return pool("sum", degree(Neighbourhood(Reach.IN)), reach)


def graph_count() -> Term:
    """How many graphs the call has: the nodes of each one add up to 1."""
    return pool("sum", algebra.power(node_count(Reach.GRAPH), -1), Reach.BATCH)


def pool(reduction: str, body: Term, reach: Reach) -> Term:
    if reduction == "sum" and isinstance(body, t.Number):
        return algebra.multiply(body, node_count(reach))
    return t.Pool((body,), body.shape, Scope.PER_GRAPH, reduction, reach)


def aggregate(
    reduction: str,
    body: Term,
    neighbourhood: Neighbourhood,
    condition: Term | None = None,
    if_empty: float = 0.0,
) -> Term:
    """The sum, mean, max or min of ``body`` over the j in a neighbourhood, simplified.

    Only the j that meet ``condition`` count. ``if_empty`` is the result where there are none.
    """
    body = restricted(body, neighbourhood)
    if_empty = 0.0 if neighbourhood.with_self and condition is None else number(if_empty).value
    if condition is not None:
        return t.Aggregate(
            (body, condition), body.shape, Scope.PER_NODE, reduction, neighbourhood, if_empty
        )
    if neighbourhood == ITSELF:
        return diagonal(body)
    is_everyone = neighbourhood.with_self and neighbourhood.reach not in _ALONG_EDGES
    if is_everyone and body.ends_used == {"j"}:
        return pool(reduction, diagonal(body), neighbourhood.reach)
    if reduction == "sum" and (simpler := _simpler_sum(body, neighbourhood)):
        return simpler
    return t.Aggregate((body,), body.shape, Scope.PER_NODE, reduction, neighbourhood, if_empty)


def _simpler_sum(body: Term, neighbourhood: Neighbourhood) -> Term | None:
    """Σ_j body as a degree, a mean, or with i's own term or a coefficient outside. Else None."""
    if isinstance(body, t.Number):
        return algebra.multiply(body, degree(neighbourhood))
    others = neighbourhood._replace(with_self=False)
    treats_itself_apart = neighbourhood.with_self and restricted(body, others) is not body
    if treats_itself_apart and _exponent_of(body) is None:  # That of a softmax must stay whole.
        return add(diagonal(body), aggregate("sum", body, others))

    coefficient, factors = factors_of(body)
    if coefficient != 1:
        return product([(aggregate("sum", product(factors), neighbourhood), 1.0)], coefficient)
    # Inside the sum, i has a neighbour, so no guard against a degree of 0 is needed.
    for count in (degree(neighbourhood), *_guarded(degree(neighbourhood))):
        if (at_end(count, "i"), -1) in factors:
            factors.remove((at_end(count, "i"), -1))
            return aggregate("mean", product(factors, coefficient), neighbourhood)
    return None


def _guarded(count: Term) -> list[Term]:
    """The ways to divide by a count that give 0 for a sum of nothing."""
    return [apply("max", ONE, count), apply("divisor", count)]


def softmax(scores: Term, neighbourhood: Neighbourhood, over: str = "j") -> Term:
    """A softmax over the end ``over``. A shift that all competing scores share is left out."""
    scope = Scope.PER_NODE if scores.scope is Scope.PER_NODE else Scope.PER_PAIR
    scores = restricted(scores, neighbourhood)
    if isinstance(scores, t.Sum):

        def is_shift(part: Term) -> bool:
            varies = part.scope is Scope.PER_NODE or over in part.ends_used
            return factors_of(part)[0] == -1 and not varies

        kept = add(*(part for part in scores.operands if not is_shift(part)))
        if kept.scope is scores.scope:
            scores = algebra.broadcast(kept, scores.shape)
    return t.Softmax((scores,), scores.shape, scope, neighbourhood, over)


def simplify_idioms(term: Term) -> Term:
    """The term as a mean, a softmax or a guarded division, if it spells one out."""
    if isinstance(term, t.Product):
        return _as_softmax(term) or _as_mean(term) or _as_scaled_sum(term) or term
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
        if isinstance(total, t.Pool):
            count = node_count(total.reach)
        elif len(total.operands) == 1:
            count = degree(total.neighbourhood)
        else:
            count = replace(total, operands=(ONE, total.operands[1]), shape=())
        for divisor in _guarded(count):
            if (divisor, -1) in factors and total.operand is not ONE:
                rest = [each for each in factors if each not in ((divisor, -1), (total, 1))]
                return product([*rest, (replace(total, reduction="mean"), 1.0)], coefficient)
    return None


def _as_scaled_sum(term: t.Product) -> Term | None:
    """D^-½ A D^-½ x may scale by i's degree inside the sum or after it. Both read as the first."""
    coefficient, factors = factors_of(term)
    scales = [each for each in factors if each[0].depends_only_on_edges]
    sums = [each for each in factors if not each[0].depends_only_on_edges]
    match sums:
        case [(t.Aggregate(reduction="sum", operands=[body]) as total, 1)] if scales:
            scale = product(scales)
            is_finite = all(_is_safe_divisor(base) or exponent > 0 for base, exponent in scales)
            inner = [base for base, _ in factors_of(body)[1] if base.depends_only_on_edges]
            # Once the sum is scaled at i, a further scale belongs to the next hop.
            lacks_own_scale = bool(inner) and all(base.ends_used != {"i"} for base in inner)
            if is_finite and lacks_own_scale and not scale.shape:
                inside = algebra.multiply(at_end(scale, "i"), body)
                return product([(aggregate("sum", inside, total.neighbourhood), 1.0)], coefficient)
    return None


def _is_safe_divisor(term: Term) -> bool:
    """Whether it is plainly never 0."""
    term = term.operand if isinstance(term, t.AtEnd) else term
    return algebra.lower_bound(term) > 0 or (
        isinstance(term, t.Apply) and term.function == "divisor"
    )


def _as_softmax(term: t.Product) -> Term | None:
    """exp(s) / Σ exp(s) as a softmax of s."""
    coefficient, factors = factors_of(term)
    for divisor, exponent in factors:
        total = divisor.operand if isinstance(divisor, t.AtEnd) else divisor
        total = _without_negligible(total)
        if (
            exponent != -1
            or not isinstance(total, t.Aggregate | t.Pool)
            or total.reduction != "sum"
        ):
            continue
        powers = total.operand
        if isinstance(total, t.Pool):
            neighbourhood, over = Neighbourhood(total.reach, with_self=True), "j"
        elif not isinstance(divisor, t.AtEnd) or len(total.operands) > 1:
            continue
        elif divisor.end == "i":
            neighbourhood, over = total.neighbourhood, "j"
        else:
            neighbourhood, over, powers = total.neighbourhood.reversed(), "i", swapped(powers)
        scores = _exponent_of(powers)
        if scores is not None and (powers, 1) in factors:
            rest = [each for each in factors if each not in ((divisor, -1), (powers, 1))]
            return product([*rest, (softmax(scores, neighbourhood, over), 1.0)], coefficient)
    return None


def _exponent_of(term: Term) -> Term | None:
    """s, if the term is exp(s)."""
    match term:
        case t.Apply(function="exp"):
            return term.operand
        case t.AtEnd(operands=[t.Apply(function="exp") as inner]):
            return at_end(inner.operand, term.end)
    return None


def _without_negligible(term: Term) -> Term:
    match term:
        case t.Sum(operands=[total, t.Number() as small]) if abs(small.value) <= _NEGLIGIBLE:
            return total
    return term


def _as_guard(condition: Term, then: Term, otherwise: Term) -> Term | None:
    """A ``where`` that only guards against a count of 0, rewritten without the choice."""
    tested: Term
    match condition:
        case t.Apply(function="isinf" | "isnan", operands=[tested]):
            return _finite(tested, then) if tested is otherwise else None
        case t.Apply(function="=", operands=[tested, t.Number(value=value)]) if abs(value) == inf:
            return _finite(tested, then) if tested is otherwise else None
        case t.Apply(function="=", operands=[tested, t.Number(value=0)]):
            return _unless_zero(tested, otherwise, then)
        case t.Apply(function="≠", operands=[tested, t.Number(value=0)]):
            return _unless_zero(tested, then, otherwise)
        case t.Apply(function=">", operands=[tested, t.Number(value=0)]):
            return (
                _unless_zero(tested, then, otherwise) if algebra.lower_bound(tested) >= 0 else None
            )
    return None


def _is_bounded(term: Term) -> bool:
    """Whether it is plainly finite on every graph."""
    match term:
        case t.Number():
            return isfinite(term.value)
        case t.Product():
            return all(
                _is_bounded(base) if exponent > 0 else _is_safe_divisor(base)
                for base, exponent in factors_of(term)[1]
            )
        case (
            t.IsNeighbour()
            | t.AtEnd()
            | t.Sum()
            | t.Aggregate(reduction="sum")
            | t.Apply(function="where")
        ):
            return all(map(_is_bounded, term.operands))
    return False


def _finite(term: Term, instead: Term) -> Term | None:
    """``where(term is not finite, instead, term)`` without the choice, or None if it is needed."""
    if term.depends_only_on_edges and _is_bounded(term):
        return term
    if isinstance(term, t.Aggregate) and not isfinite(term.if_empty):
        return replace(term, if_empty=instead.value) if isinstance(instead, t.Number) else None
    coefficient, factors = factors_of(term)
    if instead is ZERO and len(factors) == 1 and factors[0][1] < 0:
        [(base, exponent)] = factors
        return product([(apply("divisor", base), exponent)], coefficient)
    return None


def _unless_zero(count: Term, usual: Term, instead: Term) -> Term | None:
    """``where(count == 0, instead, usual)`` without the choice, or None if it is needed."""
    if algebra.lower_bound(count) > 0:
        return usual
    is_degree = isinstance(count, t.Aggregate) and count.operand is ONE
    if usual is count and instead is ONE and is_degree:
        return apply("max", ONE, count)
    if isinstance(usual, t.Aggregate) and isinstance(instead, t.Number):
        is_its_count = len(usual.operands) == 1 and count is degree(usual.neighbourhood)
        return replace(usual, if_empty=instead.value) if is_its_count else None
    factors = factors_of(usual)[1]
    return _finite(usual, instead) if [base for base, _ in factors] == [count] else None
