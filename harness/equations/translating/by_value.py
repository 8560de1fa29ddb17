"""Guesses the formula of a tensor from its values, for a tensor that depends only on the edges.

Code counts a degree or builds an adjacency matrix in too many ways to translate them step by step.
So such a tensor is compared with the usual formulas, evaluated on the graph that the model was run
on. For example, a vector that holds 0.5 at each node of degree 4, and 1 at each node of degree 1,
is guessed to be 1 / √d_i. The guess is later tested on other graphs.

A formula is a ``Term``. Node i receives a message, and node j sends it. The ``Context`` has the
graph, and an ``evaluator`` of terms on that graph. A tensor has a *row* of features for each node
i, or for each pair (i, j). ``RowNodes`` says which nodes those are, and is guessed from the shape.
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

#: The relative error of a number that was computed in float32.
_ROUNDING = 1e-6
#: The powers of a degree or a size that code scales by.
_EXPONENTS = (1, -1, -0.5, 0.5)


@cache
def degree_factors() -> list[Term]:
    """The functions of a node's degree d that layers scale by, the simplest first."""
    factors: list[Term] = [ONE]
    for reach in (Reach.IN, Reach.OUT, Reach.EITHER):
        d = degree(Neighbourhood(reach))
        d_plus_one = degree(Neighbourhood(reach, with_self=True))
        d_at_least_one = apply("max", ONE, d)
        for base in (d, d_plus_one, d_at_least_one):
            factors += [power(base, exponent) for exponent in _EXPONENTS]
        # "divisor" turns 0 into infinity, so these are 1 / d and 1 / √d, with 0 where d is 0.
        factors += [power(apply("divisor", d), exponent) for exponent in (-1, -0.5)]
        # The amplification and attenuation of Principal Neighbourhood Aggregation.
        factors.append(apply("log", d_plus_one))
        factors.append(power(apply("log", algebra.add(d_at_least_one, ONE)), -1))
    return factors


def number_or_size(context: Context, value: float) -> Term:
    """The term for a number: a power of the number of nodes if it equals one, or a constant."""
    evaluator = context.evaluator
    nodes_in_first_graph = np.sum(evaluator.graph_of_node == 0)
    for reach, count in ((Reach.GRAPH, nodes_in_first_graph), (Reach.BATCH, evaluator.num_nodes)):
        for exponent in _EXPONENTS:
            if abs(value - float(count) ** exponent) < _ROUNDING * abs(value):
                return power(node_count(reach), exponent)
    return number(value)


def codes_from_values(context: Context, values: Array) -> Array | None:
    """Recognise a simple function of the edges or a table of constants, or else return None.

    Returns the tensor's *codes*: for each entry, an integer that names its term and its nodes.
    """
    if not values.size:
        return np.zeros(values.shape, np.int64)  # An empty tensor has empty codes.

    guesses = context.guess_row_nodes(values.shape)
    node_or_pair_rows = [rows for rows in guesses if rows.scope in (Scope.PER_NODE, Scope.PER_PAIR)]
    for rows in node_or_pair_rows:
        if term := _function_of_rows(context, values, rows):
            one_row_shape = (1,) * values.ndim  # The term is a single number for each row.
            codes = context.numbering.codes(term, one_row_shape, rows.i, rows.j)
            return np.broadcast_to(codes, values.shape)
    if node_or_pair_rows:  # A tensor with an axis of nodes or edges cannot be a constant.
        return None
    table = algebra.constant(values.astype(float))
    return context.numbering.codes(table, values.shape, NO_NODE, NO_NODE)


def _function_of_rows(context: Context, values: Array, rows: RowNodes) -> Term | None:
    """A term for values that depend only on the node i, or on the pair (i, j), of their row."""
    i, j = np.broadcast_arrays(rows.i, rows.j)  # Each has size 1 on the axes of features.
    # Cut the values down to the shape of i. For [nodes, 4], that is values[:nodes, :1].
    first_feature = values[tuple(slice(length) for length in i.shape)]
    if not (first_feature == values).all():  # The features of some row differ.
        return None
    row_values, i, j = first_feature.ravel().astype(float), i.ravel(), j.ravel()
    if rows.scope is Scope.PER_NODE:
        return next(degree_formulas(context, row_values, i, j=None), None)
    return _function_of_pairs(context, row_values, i, j)


def _function_of_pairs(context: Context, values: Array, i: Array, j: Array) -> Term | None:
    """A term that is a formula in the degrees where j is a neighbour of i, and else one number."""
    for neighbourhood in NEIGHBOURHOODS:
        inside = context.evaluator.neighbour_mask(neighbourhood)[i, j]
        values_outside = np.unique(values[~inside])
        if len(values_outside) > 1 or not inside.any():
            continue
        formula = _formula_for_pairs(context, values[inside], i[inside], j[inside])
        if formula is None:
            continue
        if not len(values_outside):
            return formula
        [elsewhere] = values_outside
        # A product is simpler than a choice, but is safe only for a number. Outside the
        # neighbourhood a formula such as 1 / d may be infinite, and 0 × ∞ is NaN.
        if elsewhere == 0 and formula.scope is Scope.CONSTANT:
            return multiply(is_neighbour(neighbourhood), formula)
        return apply("where", is_neighbour(neighbourhood), formula, number(elsewhere))
    return None


def _formula_for_pairs(context: Context, values: Array, i: Array, j: Array) -> Term | None:
    """One formula for all these pairs, or else one for the self-loops and one for the rest."""
    if found := next(degree_formulas(context, values, i, j), None):
        return found
    is_self_loop = i == j
    if is_self_loop.all() or not is_self_loop.any():
        return None
    on_self_loops = next(
        degree_formulas(context, values[is_self_loop], i[is_self_loop], j=None), None
    )
    elsewhere = next(
        degree_formulas(context, values[~is_self_loop], i[~is_self_loop], j[~is_self_loop]), None
    )
    if on_self_loops is None or elsewhere is None:
        return None
    return apply("where", is_neighbour(ITSELF), at_end(on_self_loops, "i"), elsewhere)


def degree_formulas(
    context: Context, values: Array, i: Array, j: Array | None, fit_coefficient: bool = True
) -> Iterator[Term]:
    """Yield each formula c f(i) g(j) that gives the values. All three arrays are ``[rows]``.

    f and g are among ``degree_factors``. If ``j`` is None, there is no g. The number c is fitted to
    the values, or is 1 if ``fit_coefficient`` is false.
    """
    if fit_coefficient and (values == values[0]).all():
        yield number(values[0])
    factors, table = degree_factors(), _degree_table(context)
    f_values = table[:, i]  # [choices of f, rows]
    g_values = np.ones((1, len(i))) if j is None else table[:, j]  # [choices of g, rows]

    magnitudes = np.where(np.isfinite(values), np.abs(values), 0)
    largest, smallest = np.argmax(magnitudes), np.argmin(magnitudes)
    with np.errstate(all="ignore"):
        # For each choice of f and g, the row with the largest value fixes c.
        c = values[largest] / np.outer(f_values[:, largest], g_values[:, largest])  # [f, g]
        if not fit_coefficient:
            c = np.ones_like(c)
        # The row with the smallest value then rules out nearly every choice, at little cost.
        at_smallest = c * np.outer(f_values[:, smallest], g_values[:, smallest])
        f_left, g_left = np.nonzero(_is_close(at_smallest, values[smallest]))
        # The choices that are left are tried on all rows.
        predicted = c[f_left, g_left, None] * (f_values[f_left] * g_values[g_left])
        fits = _is_close(predicted, values).all(axis=-1)

    for f, g in zip(f_left[fits], g_left[fits], strict=True):
        coefficient = c[f, g]
        if abs(coefficient - round(coefficient)) < _ROUNDING * abs(coefficient):
            coefficient = round(coefficient)
        if j is None:
            yield multiply(number(coefficient), factors[f])
        else:
            yield multiply(number(coefficient), at_end(factors[f], "i"), at_end(factors[g], "j"))


def _degree_table(context: Context) -> Array:
    """``[factors, nodes]``: the value of each of ``degree_factors`` at each node."""
    if context.degree_table is None:
        nodes = np.arange(context.evaluator.num_nodes)
        rows = [context.evaluator.value_at(factor, nodes, nodes) for factor in degree_factors()]
        context.degree_table = np.array(rows)
    return context.degree_table


def _is_close(predicted: Array, values: Array) -> Array:
    return np.isclose(predicted, values, rtol=_ROUNDING, atol=0)
