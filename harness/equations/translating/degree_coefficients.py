"""Recovers a function of the degree that a model's Python loop computed as a plain number.

A loop over the nodes may scale by ``1 / len(neighbours)``. Only the resulting number is recorded,
so at a node of degree 4 the formula is found as 0.25 Σ_j x_j. The functions here guess (1 / d_i)
Σ_j x_j from that. The caller tests each guess on all nodes.

A formula is a ``Term``: a tree of expressions, each with its ``operands``. ``walk`` lists all
expressions in a term, operands first. A *coefficient* is the number in front of a product.
"""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from gnncheck.equations.translating.by_value import degree_formulas
from gnncheck.equations.translating.context import Context
from gnncheck.equations.tree import algebra, graph_algebra
from gnncheck.equations.tree.algebra import coefficient_of, without_coefficient
from gnncheck.equations.tree.idioms import simplify_idioms
from gnncheck.equations.tree.terms import Product, Scope, Term, walk

#: Many functions of the degree give the same number at one node. Only this many are tried.
_MOST_GUESSES = 4


class TermOfNode(NamedTuple):
    """The term that one pass through the loop gave, and a node that the term was computed for."""

    term: Term
    node: int


def guesses_from_one_node(context: Context, term: Term, node: int) -> Iterator[Term]:
    """Copies of the term, each with one coefficient replaced by a function of the degree."""
    for product in reversed(walk([term])):
        if not isinstance(product, Product) or abs(product.coefficient) == 1:
            continue
        values, nodes = np.array([product.coefficient]), np.array([node])
        formulas = degree_formulas(context, values, nodes, j=None, fit_coefficient=False)
        for formula in islice(formulas, _MOST_GUESSES):
            if product.scope is Scope.PER_PAIR:  # Inside Σ_j, the degree is the receiver i's.
                formula = graph_algebra.at_end(formula, "i")
            yield _replaced(term, product, algebra.multiply(formula, without_coefficient(product)))


def guess_from_all_nodes(context: Context, found: list[TermOfNode]) -> Term | None:
    """The first term, with a function of the degree for each coefficient that varies by node.

    Returns None if some coefficient fits no such function.
    """
    # Terms are compared expression by expression, so only those built like the first can be used.
    template = walk([found[0].term])
    expression_lists, nodes = [], []
    for term, node in found:
        expressions = walk([term])
        if list(map(type, expressions)) == list(map(type, template)):
            expression_lists.append(expressions)
            nodes.append(node)

    new: dict[Term, Term] = {}
    for position, expression in enumerate(template):
        new[expression] = graph_algebra.rebuilt(
            expression, [new[each] for each in expression.operands]
        )
        coefficients = np.array([coefficient_of(each[position]) for each in expression_lists])
        if not np.ptp(coefficients):  # The coefficient is the same at every node.
            continue
        formula = next(degree_formulas(context, coefficients, np.array(nodes), j=None), None)
        # The formula is per node. Unlike ``guesses_from_one_node``, this function does not rewrite
        # it for a per-pair expression, so it gives up on a coefficient inside Σ_j.
        if formula is None or expression.scope is not Scope.PER_NODE:
            return None
        new[expression] = algebra.multiply(formula, without_coefficient(new[expression]))
    return new[found[0].term]


def _replaced(term: Term, old: Term, new: Term) -> Term:
    """The term with ``new`` in place of ``old``, simplified: Σ_j x_j / max(1, d_i) is a mean."""
    changed = {old: new}
    for each in walk([term]):
        operands = [changed.get(operand, operand) for operand in each.operands]
        changed.setdefault(each, graph_algebra.rebuilt(each, operands))
        changed[each] = simplify_idioms(changed[each])
    return changed[term]
