"""Builds the terms that involve the graph, such as a degree or a sum over neighbours.

A *term* is an expression in a model's equation, with smaller terms as its operands. Equal terms are
one object. Node i receives a message, and node j sends it. A *per-node* term, such as x, has a
value for each i. A *per-pair* term, such as x_j − x_i, has a value for each (i, j).

A ``Neighbourhood`` gives each i a set of nodes j. Its ``reach`` says which others those are, such
as the senders of i's edges, and ``with_self`` adds i itself. The builders simplify as they go:
``aggregate("sum", x_j / d_i, ...)`` gives mean_j x_j, for example.

Every term's constructor takes ``(operands, shape, scope, ...)``. The shape is that of the value at
one node or pair, and the scope says whether there is a value for each graph, node or pair.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from gnncheck.equations.tree import algebra
from gnncheck.equations.tree import terms as t
from gnncheck.equations.tree.algebra import ONE, add, apply, factors_of, number, product
from gnncheck.equations.tree.evaluating import Evaluator
from gnncheck.equations.tree.terms import ALONG_EDGES, ITSELF, Neighbourhood, Reach, Scope, Term


def rebuilt(term: Term, operands: Sequence[Term]) -> Term:
    """The same operation on other operands, simplified again."""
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
            changed = algebra.pick(operands[0], term.positions.array)
        case t.AtEnd():
            changed = at_end(operands[0], term.end)
        case (
            t.Aggregate() | t.Pool() | t.Softmax() | t.Unread() | t.Diagonal() | t.FlattenedNodes()
        ):
            # These have a fixed scope, which does not follow from their operands'.
            changed = replace(term, operands=tuple(operands))
        case _:
            changed = replace(term, operands=tuple(operands), scope=algebra.widest_scope(operands))
    return algebra.broadcast(changed, term.shape)


def replaced(term: Term, old: Term, new: Term) -> Term:
    """The term with ``new`` in place of its part ``old``."""
    done = {old: new}

    def visit(each: Term) -> Term:
        # Only a deeper expression can contain ``old``.
        if each.depth > old.depth and each not in done:
            done[each] = rebuilt(each, [visit(inner) for inner in each.operands])
        return done.get(each, each)

    return visit(term)


def is_neighbour(neighbourhood: Neighbourhood) -> Term:
    return t.IsNeighbour((), (), Scope.PER_PAIR, neighbourhood)


def at_end(term: Term, end: str) -> Term:
    """A per-node term at one end of a pair: x becomes x_i or x_j. Any other term stays as it is."""
    if term.scope is not Scope.PER_NODE:
        return term
    if isinstance(term, t.Product):
        return rebuilt(term, [at_end(each, end) for each in term.operands])
    return t.AtEnd((term,), term.shape, Scope.PER_PAIR, end)


def _rewritten(term: Term, rule: Callable[[Term], Term | None]) -> Term:
    """Apply a rule to the outermost per-pair terms for which the rule gives a result."""
    done: dict[Term, Term] = {}

    def visit(each: Term) -> Term:
        if each.scope is Scope.PER_PAIR and each not in done:
            done[each] = rule(each) or rebuilt(each, [visit(inner) for inner in each.operands])
        return done.get(each, each)

    return visit(term)


def swapped(term: Term) -> Term:
    """The term with i and j exchanged."""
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
            case t.Input() | t.Unread():  # These have no formula in which to exchange i and j.
                return t.Swapped((each,), each.shape, Scope.PER_PAIR)
        return None

    return _rewritten(term, rule)


def diagonal(term: Term) -> Term:
    """A per-pair term at j = i, which is a per-node term. Any other term stays as it is."""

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
    """Whether the term is built only from numbers and tests such as "j is a neighbour of i"."""
    if isinstance(term, t.IsNeighbour | t.Number):
        return True
    is_pointwise = isinstance(term, t.Sum | t.Product | t.Apply)
    return is_pointwise and term.depends_only_on_edges and all(map(_is_indicator, term.operands))


def _every_kind_of_pair() -> Evaluator:
    """Four nodes: 0 and 1 are linked both ways, 1 and 2 one way, and 3 is in another graph."""
    edges = np.zeros((4, 4), bool)
    edges[[0, 1, 2], [1, 0, 1]] = True
    return Evaluator(edges, graph_of_node=np.array([0, 0, 0, 1]))


def restricted(term: Term, neighbourhood: Neighbourhood) -> Term:
    """Simplify a term for use on the pairs of one neighbourhood.

    For example, the mask in A_ij x_j is 1 for every neighbour j, so over the neighbours the term is
    x_j. A mask is known to be constant if it is so on an example of every sort of pair.
    """
    evaluator = _every_kind_of_pair()
    pairs = np.nonzero(evaluator.neighbour_mask(neighbourhood))

    def rule(each: Term) -> Term | None:
        if _is_indicator(each):
            values = np.unique(evaluator.value_at(each, *pairs))
            return number(values[0]) if len(values) == 1 else None
        # Do not look inside these: their operands are used at other pairs than (i, j).
        return each if isinstance(each, t.AtEnd | t.Softmax | t.Unread | t.Swapped) else None

    return _rewritten(term, rule)


def degree(neighbourhood: Neighbourhood) -> Term:
    """How many nodes the neighbourhood of i has."""
    reach, with_self = neighbourhood
    if reach is Reach.NONE:  # The node alone.
        return ONE
    if reach not in ALONG_EDGES:  # A whole graph or batch.
        return add(node_count(reach), number(0 if with_self else -1))
    others = t.Aggregate((ONE,), (), Scope.PER_NODE, "sum", Neighbourhood(reach))
    return add(others, number(1 if with_self else 0))


def node_count(reach: Reach) -> Term:
    """How many nodes the graph or the batch has."""
    return t.Pool((ONE,), (), Scope.PER_GRAPH, "sum", reach)


def edge_count(reach: Reach) -> Term:
    """How many edges the graph or the batch has. Each direction counts, and no self-loop does."""
    return pool("sum", degree(Neighbourhood(Reach.IN)), reach)


def graph_count() -> Term:
    """How many graphs the batch has. Summing 1 / (size of i's graph) gives 1 for each graph."""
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
    # Equal aggregations must have equal fields, to be one object. So an ``if_empty`` that is never
    # used is set to 0, and ``number`` gives every NaN and every zero a single spelling.
    is_never_empty = neighbourhood.with_self and condition is None
    if_empty = 0.0 if is_never_empty else number(if_empty).value
    if condition is not None:
        return t.Aggregate(
            (body, condition), body.shape, Scope.PER_NODE, reduction, neighbourhood, if_empty
        )
    if neighbourhood == ITSELF:
        return diagonal(body)
    is_everyone = neighbourhood.with_self and neighbourhood.reach not in ALONG_EDGES
    if is_everyone and body.ends_used == {"j"}:
        # Every i of the graph gets the same result, so this is a pooling.
        return pool(reduction, diagonal(body), neighbourhood.reach)
    if reduction == "sum" and (simpler := _simpler_sum(body, neighbourhood)):
        return simpler
    return t.Aggregate((body,), body.shape, Scope.PER_NODE, reduction, neighbourhood, if_empty)


def _simpler_sum(body: Term, neighbourhood: Neighbourhood) -> Term | None:
    """A simpler term for Σ_j body, or None if none of these rewrites applies.

    - Σ_j 2 is 2 d_i.
    - A special case for j = i moves outside the sum.
    - Σ_j 2 m_j is 2 Σ_j m_j.
    - Σ_j m_j / d_i is mean_j m_j.
    """
    if isinstance(body, t.Number):
        return algebra.multiply(body, degree(neighbourhood))

    # If leaving i out simplifies the body, the body has a special case for j = i, which then goes
    # outside the sum. But Σ_j exp(s) must stay one sum, to be recognised as a softmax's divisor.
    others = neighbourhood._replace(with_self=False)
    has_case_for_self = neighbourhood.with_self and restricted(body, others) is not body
    if has_case_for_self and exponent_of(body) is None:
        return add(diagonal(body), aggregate("sum", body, others))

    coefficient, factors = factors_of(body)
    if coefficient != 1:
        return product([(aggregate("sum", product(factors), neighbourhood), 1.0)], coefficient)
    # Σ_j m_j / d_i is a mean. Inside the sum d_i is never 0, so it need not be guarded.
    for divisor in (degree(neighbourhood), *guarded_divisors(degree(neighbourhood))):
        division = (at_end(divisor, "i"), -1)
        if division in factors:
            factors.remove(division)
            return aggregate("mean", product(factors), neighbourhood)
    return None


def guarded_divisors(count: Term) -> list[Term]:
    """The two ways to keep a count from being 0: max(1, count), or infinity in place of 0."""
    return [apply("max", ONE, count), apply("divisor", count)]


def softmax(scores: Term, neighbourhood: Neighbourhood, over: str = "j") -> Term:
    """A softmax over the node ``over``, which is "i" or "j".

    Code subtracts the largest score for stability. That changes no result, and is left out.
    """
    scope = Scope.PER_NODE if scores.scope is Scope.PER_NODE else Scope.PER_PAIR
    scores = restricted(scores, neighbourhood)

    def is_stabiliser(addend: Term) -> bool:
        """Whether the addend is subtracted, and is the same for all the competing scores."""
        varies = addend.scope is Scope.PER_NODE or over in addend.ends_used
        return algebra.coefficient_of(addend) == -1 and not varies

    if isinstance(scores, t.Sum):
        kept = add(*(addend for addend in scores.operands if not is_stabiliser(addend)))
        if kept.scope is scores.scope:  # The scores must stay per node, or per pair.
            scores = algebra.broadcast(kept, scores.shape)
    return t.Softmax((scores,), scores.shape, scope, neighbourhood, over)


def exponent_of(term: Term) -> Term | None:
    """s, if the term is exp(s)."""
    match term:
        case t.Apply(function="exp"):
            return term.operand
        case t.AtEnd(operands=[t.Apply(function="exp") as inner]):
            return at_end(inner.operand, term.end)
    return None
