"""Reads code that visits one node at a time, and adds up its neighbours one by one.

Each turn of such a loop is read by itself. It is enough that one turn shows the whole formula:
``patchwork`` then finds that it also gives the rows of the others.
"""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from gnncheck.equations.translating.by_value import fitting_factors
from gnncheck.equations.translating.codes import NO_NODE
from gnncheck.equations.translating.context import Context
from gnncheck.equations.tree import algebra, graph_algebra
from gnncheck.equations.tree.terms import (
    NEIGHBOURHOODS,
    Neighbourhood,
    Product,
    Reach,
    Scope,
    Term,
    walk,
)
from gnncheck.reference.graphs.graph import Array

_MOST_GUESSES = 4


class Addend(NamedTuple):
    """One row of a running total: a term at the nodes i and j, each of which may be NO_NODE."""

    term: Term
    i: int
    j: int


def total_of(context: Context, addends: list[Addend]) -> Addend | None:
    """The total, if some of the addends are one term at each neighbour of one node."""
    by_core: dict[Term, list[Addend]] = {}
    for each in addends:
        if each.term.scope >= Scope.PER_NODE:
            by_core.setdefault(_without_coefficient(each.term), []).append(each)

    for core, alike in sorted(by_core.items(), key=lambda item: -len(item[1])):
        if len(alike) < 2:
            break
        receivers = {each.i for each in alike}
        if core.scope is Scope.PER_PAIR and len(receivers) > 1:  # Then try j as the receiver.
            core = graph_algebra.swapped(core)
            turned = [Addend(graph_algebra.swapped(term), j, i) for term, i, j in alike]
            addends = [each for each in addends if each not in alike] + turned
            alike = turned
        if found := _summed_over_neighbours(context, core, alike, addends):
            return found
    return None


def _without_coefficient(term: Term) -> Term:
    return algebra.product(algebra.factors_of(term)[1])


def _summed_over_neighbours(
    context: Context, core: Term, alike: list[Addend], addends: list[Addend]
) -> Addend | None:
    """The total as Σ_j plus the other addends, if ``alike`` covers one node's neighbourhood.

    ``alike`` are those of ``addends`` that are the term ``core`` times some number.
    """
    is_of_pairs = core.scope is Scope.PER_PAIR
    rest = [each for each in addends if each not in alike]
    senders = [each.j if is_of_pairs else each.i for each in alike]
    receiver = alike[0].i  # Only a term of pairs names the receiver.
    if is_of_pairs:
        # The turn for j = i gives a term of one node, which is the diagonal of the others' term.
        for each in list(rest):
            is_loop = each.j == NO_NODE and each.i == receiver
            if is_loop and _without_coefficient(each.term) is graph_algebra.diagonal(core):
                alike, senders = [*alike, each], [*senders, receiver]
                rest.remove(each)

    # The coefficients need not be equal, as where a pair is linked both ways.
    coefficients = np.array([algebra.factors_of(each.term)[0] for each in alike])
    for neighbourhood, node in _neighbourhoods_of_exactly(context, senders):
        if is_of_pairs and node != receiver:
            continue
        rest_is_at_node = all(each.j == NO_NODE and each.i in (node, NO_NODE) for each in rest)
        if not rest_is_at_node:
            continue
        scale = _as_factor(context, coefficients, node, senders)
        if scale is None:
            continue
        body = algebra.multiply(scale, graph_algebra.at_end(core, "j"))
        total = graph_algebra.aggregate("sum", body, neighbourhood)
        return Addend(algebra.add(*(each.term for each in rest), total), node, NO_NODE)
    return None


def _neighbourhoods_of_exactly(
    context: Context, senders: list[int]
) -> Iterator[tuple[Neighbourhood, int]]:
    """Each kind of neighbourhood within a graph, with each node for which it is the senders."""
    for neighbourhood in NEIGHBOURHOODS:
        if neighbourhood.reach is Reach.BATCH:
            break
        for node in context.nodes_with_neighbours(neighbourhood, np.array(senders)):
            yield neighbourhood, int(node)


def _as_factor(context: Context, coefficients: Array, node: int, senders: list[int]) -> Term | None:
    """A term that gives each sender's coefficient: a number if they are all equal. None if none."""
    if not np.ptp(coefficients):
        return algebra.number(coefficients[0])
    i, j = np.full(len(senders), node), np.array(senders)
    return next(fitting_factors(context, coefficients, i, j, scaled=False), None)


def with_degrees(context: Context, term: Term, node: int) -> Iterator[Term]:
    """Guesses at the term, with one coefficient replaced by a function of the node's degree.

    A loop may compute ``1 / len(neighbours)`` in Python, and then only the number is recorded.
    """
    for scaled in reversed(walk([term])):
        if not isinstance(scaled, Product) or abs(scaled.coefficient) == 1:
            continue
        value, nodes = np.array([scaled.coefficient]), np.array([node])
        factors = fitting_factors(context, value, nodes, j=None, scaled=False)
        for factor in islice(factors, _MOST_GUESSES):
            factor = graph_algebra.at_end(factor, "i") if scaled.scope is Scope.PER_PAIR else factor
            yield _replaced(term, scaled, algebra.multiply(factor, _without_coefficient(scaled)))


def with_scalers(context: Context, turns: list[tuple[Term, int]]) -> Term | None:
    """The first of these terms, with a function of the degree for each coefficient that varies.

    ``turns`` has the term of each turn of a loop, with one of its nodes. Only the terms that have
    the form of the first are compared.
    """
    walks = [(walk([term]), node) for term, node in turns]
    first, _ = walks[0]
    alike = [each for each in walks if list(map(type, each[0])) == list(map(type, first))]
    nodes = np.array([node for _, node in alike])
    changed: dict[Term, Term] = {}
    for place, term in enumerate(first):
        changed[term] = graph_algebra.rebuilt(term, [changed[each] for each in term.operands])
        coefficients = np.array([algebra.factors_of(terms[place])[0] for terms, _ in alike])
        if not np.ptp(coefficients):
            continue
        scaler = next(fitting_factors(context, coefficients, nodes, j=None), None)
        if scaler is None or term.scope is not Scope.PER_NODE:
            return None
        changed[term] = algebra.multiply(scaler, _without_coefficient(changed[term]))
    return changed[first[-1]]


def _replaced(term: Term, old: Term, new: Term) -> Term:
    """``term`` rebuilt from its leaves up, with ``new`` in place of its part ``old``."""
    changed = {old: new}
    for each in walk([term]):
        operands = [changed.get(inner, inner) for inner in each.operands]
        changed.setdefault(each, graph_algebra.rebuilt(each, operands))
        changed[each] = graph_algebra.simplify_idioms(changed[each])
    return changed[term]
