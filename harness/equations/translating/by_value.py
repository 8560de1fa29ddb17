"""Guesses a tensor's term from its numbers, if it came from the edges by steps not followed.

A degree may be counted in many ways, and an adjacency matrix built in as many. What is found here
is a guess from one graph, which other graphs must then bear out.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np

from gnncheck.equations.translating.codes import NO_NODE, RowNodes
from gnncheck.equations.translating.context import Context
from gnncheck.equations.tree import algebra
from gnncheck.equations.tree.algebra import ONE, apply, multiply, number, power
from gnncheck.equations.tree.graph_algebra import at_end, degree, is_neighbour, node_count
from gnncheck.equations.tree.terms import ITSELF, NEIGHBOURHOODS, Neighbourhood, Reach, Scope, Term
from gnncheck.reference.graphs.graph import Array

#: Constants that were worked out in float32 are this far off.
_ROUNDING = 1e-6
#: The powers of a degree or a size that code scales by.
_EXPONENTS = (1, -1, -0.5, 0.5)


@cache
def degree_factors() -> list[Term]:
    """The functions of a node's degree that layers scale by, the plainest first."""
    factors: list[Term] = [ONE]
    for reach in (Reach.IN, Reach.OUT, Reach.EITHER):
        plain, with_own = degree(Neighbourhood(reach)), degree(Neighbourhood(reach, with_self=True))
        for base in (plain, with_own, apply("max", ONE, plain)):
            factors += [power(base, exponent) for exponent in _EXPONENTS]
        factors += [power(apply("divisor", plain), exponent) for exponent in (-1, -0.5)]
        factors.append(apply("log", with_own))
        factors.append(power(apply("log", algebra.add(apply("max", ONE, plain), ONE)), -1))
    return factors


def number_or_size(context: Context, value: float) -> Term:
    """The term for a number: a power of the number of nodes if it equals one, or a constant."""
    evaluator = context.evaluator
    for reach, count in (
        (Reach.GRAPH, np.sum(evaluator.graph_of_node == 0)),
        (Reach.BATCH, evaluator.num_nodes),
    ):
        for exponent in _EXPONENTS:
            if abs(value - float(count) ** exponent) < _ROUNDING * abs(value):
                return power(node_count(reach), exponent)
    return number(value)


def codes_from_values(context: Context, values: Array) -> Array | None:
    """Recognise a table of constants or a simple function of the edges, or else return None.

    Returns the tensor's *codes*, which say of each entry what term it holds, and for which nodes.
    """
    ones = (1,) * values.ndim
    if not values.size:
        return np.zeros(values.shape, np.int64)

    layouts = [
        rows for rows in context.guess_row_nodes(values.shape) if rows.scope > Scope.PER_GRAPH
    ]
    for rows in layouts:
        if found := _function_of_rows(context, values, rows):
            return np.broadcast_to(
                context.numbering.codes(found, ones, rows.i, rows.j), values.shape
            )
    if layouts:  # With an axis of nodes or edges, it cannot be the same in every call.
        return None
    table = algebra.constant(values.astype(float))
    return context.numbering.codes(table, values.shape, NO_NODE, NO_NODE)


def _function_of_rows(context: Context, values: Array, rows: RowNodes) -> Term | None:
    """A term for values that depend only on the node ``i``, or pair ``i, j``, of their row."""
    i, j = np.broadcast_arrays(rows.i, rows.j)
    of_rows = values[tuple(slice(length) for length in i.shape)]
    is_constant_along_rows = (of_rows == values).all()
    if not is_constant_along_rows:
        return None
    of_rows, i, j = of_rows.ravel().astype(float), i.ravel(), j.ravel()
    if rows.scope is Scope.PER_NODE:
        return next(fitting_factors(context, of_rows, i, j=None), None)
    return function_of_pairs(context, of_rows, i, j)


def function_of_pairs(context: Context, values: Array, i: Array, j: Array) -> Term | None:
    """One formula on a neighbourhood, and a number elsewhere. Loops may have their own formula."""
    for neighbourhood in NEIGHBOURHOODS:
        inside = context.evaluator.neighbour_mask(neighbourhood)[i, j]
        outside = np.unique(values[~inside])
        if len(outside) > 1 or not inside.any():
            continue
        found = _on_pairs(context, values[inside], i[inside], j[inside])
        if found is None:
            continue
        if not len(outside):
            return found
        if outside[0] == 0 and found.scope is Scope.CONSTANT:
            return multiply(is_neighbour(neighbourhood), found)
        return apply("where", is_neighbour(neighbourhood), found, number(outside[0]))
    return None


def _on_pairs(context: Context, values: Array, i: Array, j: Array) -> Term | None:
    """One formula for all these pairs, or else one for the loops and one for the rest."""
    if found := next(fitting_factors(context, values, i, j), None):
        return found
    is_loop = i == j
    if is_loop.all() or not is_loop.any():
        return None
    own = next(fitting_factors(context, values[is_loop], i[is_loop], j=None), None)
    others = next(fitting_factors(context, values[~is_loop], i[~is_loop], j[~is_loop]), None)
    if own is None or others is None:
        return None
    return apply("where", is_neighbour(ITSELF), at_end(own, "i"), others)


def fitting_factors(
    context: Context, values: Array, i: Array, j: Array | None, scaled: bool = True
) -> Iterator[Term]:
    """Each c f(i) g(j) that gives these values, or each c f(i). Unless ``scaled``, c is 1.

    f and g are among ``degree_factors``, and c is a number. With ``j`` None there is no g.
    """
    if (values == values[0]).all() and scaled:
        yield number(values[0])
    factors = degree_factors()
    if context.degree_table is None:
        nodes = np.arange(context.evaluator.num_nodes)
        context.degree_table = np.array(
            [context.evaluator.value_at(each, nodes, nodes) for each in factors]
        )
    table = context.degree_table  # [factors, n]
    of_i = table[:, i]
    of_j = np.ones((1, len(i))) if j is None else table[:, j]
    sizes = np.where(np.isfinite(values), np.abs(values), 0)
    largest, smallest = np.argmax(sizes), np.argmin(sizes)
    with np.errstate(all="ignore"):
        scales = values[largest] / np.outer(of_i[:, largest], of_j[:, largest])  # [f, g]
        if not scaled:
            scales = np.ones_like(scales)
        # One more row rules out nearly every pair, and only the rest are tried on all rows.
        at_smallest = scales * np.outer(of_i[:, smallest], of_j[:, smallest])
        pairs = np.argwhere(np.isclose(at_smallest, values[smallest], rtol=_ROUNDING, atol=0))
        f, g = pairs.T
        candidates = scales[f, g, None] * (of_i[f] * of_j[g])  # [pairs, rows]
        fits = np.isclose(candidates, values, rtol=_ROUNDING, atol=0).all(-1)
    for first, second in pairs[fits]:
        scale = scales[first, second]
        scale = round(scale) if abs(scale - round(scale)) < _ROUNDING * abs(scale) else scale
        if j is None:
            yield multiply(number(scale), factors[first])
        else:
            yield multiply(number(scale), at_end(factors[first], "i"), at_end(factors[second], "j"))
