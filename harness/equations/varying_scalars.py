"""Tests whether the Python numbers in a model's operations are constants, and finds their formulas.

A *scalar* is a Python number that is an operand of a recorded torch operation, such as the 70 in
``x.clamp(max=70)``. One call cannot show whether the code said ``70`` or ``10 * len(x)``. Nor can
the outputs of other calls, since the bound may never act. So the same argument is looked up in
calls on other graphs. If it varies, it gets a formula such as 10 |V| that fits every call.

A formula is a ``Term``, which a call's ``Evaluator`` computes on that call's graphs. An ``Unread``
term is an unknown function, which stands for code whose formula was not found. In each list of
``calls``, the first is the call that the equation was derived from.
"""

from collections.abc import Iterator, Sequence
from math import isclose, isfinite, isnan
from typing import NamedTuple

import numpy as np

from gnncheck.equations.calls import Call
from gnncheck.equations.translating.scalars import ArgumentKey, keyed_arguments, scalar_at
from gnncheck.equations.translation import Translation
from gnncheck.equations.tree import graph_algebra
from gnncheck.equations.tree.algebra import ONE, add, apply, divide, multiply, number, power
from gnncheck.equations.tree.evaluating import Evaluator
from gnncheck.equations.tree.terms import Neighbourhood, Number, Reach, Scope, Term, Unread
from gnncheck.instruments.history import StepKey

#: The relative error of a number that was computed in float32.
_ROUNDING = 1e-6
#: The powers of a graph's size that are tried, the likeliest first.
_EXPONENTS = (1, -1, 0.5, -0.5, 2, -2)


class _Sighting(NamedTuple):
    """The value that a scalar had in one call, and that call's evaluator."""

    evaluator: Evaluator
    value: float


def wrong_scalars(translation: Translation, calls: Sequence[Call]) -> list[ArgumentKey]:
    """The scalars whose term in the candidate equation does not give their value in every call."""
    return [
        key
        for key, term in translation.translator.assumed.scalars.items()
        if not isinstance(term, Unread) and not _fits(term, _sightings(key, calls))
    ]


def formula_for_scalar(key: ArgumentKey, translation: Translation, calls: Sequence[Call]) -> Term:
    """The simplest formula that gives a wrong scalar in every call, or else an unread term."""
    translator = translation.translator
    # Besides a size, the scalar may follow a single number that the code took out with ``item()``.
    items = [
        term
        for term in translator.store.escaped
        if term.size == 1 and term.scope in (Scope.CONSTANT, Scope.PER_GRAPH)
    ]
    sightings = _sightings(key, calls)  # Not empty, since some sighting showed the scalar wrong.
    for formula in _formulas([*_graph_sizes(), *items], fitted_to=sightings[0]):
        if _fits(formula, sightings):
            return formula

    source_line = calls[0].tape.steps_at[key.step.site][0].source
    return Unread(
        operands=(),
        shape=(),
        scope=Scope.PER_GRAPH,
        key=key,
        cause=f"a number that Python works out for {source_line}",
        # If features or weights reached Python, the scalar may depend on more than the graph.
        has_hidden_inputs=translator.branches.may_depend_on_data,
    )


def steps_with_varying_options(translation: Translation, calls: Sequence[Call]) -> set[StepKey]:
    """The steps in which an option, such as a slope, or a constant array differs between calls.

    Unlike a scalar operand, an option or an array cannot be replaced by a formula.
    """
    assumed = translation.translator.assumed
    varying = set()
    for key, value in assumed.options.items():
        if not _fits(number(value), _sightings(key, calls)):
            varying.add(key.step)
    for key, table in assumed.tables.items():
        if table in translation.terms and _array_varies(key, calls):
            varying.add(key.step)
    return varying


def _array_varies(key: ArgumentKey, calls: Sequence[Call]) -> bool:
    """Whether the array has other values in some call. Only arrays of one shape are compared.

    An array whose shape follows the graph is left to the comparison of the model's outputs.
    """
    steps = [step for call in calls for step in call.tape.steps if step.key == key.step]
    first, *others = (keyed_arguments(step)[key].array for step in steps)
    return any(each.shape == first.shape and not np.array_equal(each, first) for each in others)


def _sightings(key: ArgumentKey, calls: Sequence[Call]) -> list[_Sighting]:
    """The scalar's value in each call that ran the same line of code."""
    # A line may run several times in one call, as for each layer. Each time is a *visit*.
    values_by_visit: dict[Call, list[float | None]] = {}
    for call in calls:
        if steps := call.tape.steps_at.get(key.step.site):
            values_by_visit[call] = [scalar_at(step, key.position) for step in steps]

    visit = key.step.visit
    # If the number of visits depends on the graph, the line is in a loop over nodes or edges. The
    # visits of two calls then do not correspond.
    is_in_loop_over_graph = len({len(values) for values in values_by_visit.values()}) > 1
    if is_in_loop_over_graph:
        if any(len(set(values)) > 1 for values in values_by_visit.values()):
            # The scalar differs from node to node, like 1 / degree, and is not judged here. The
            # translation of the loop fits a function of the degree to such a scalar, and comparing
            # the model's outputs tests that function.
            return []
        visit = 0
    values = {call: each[visit] for call, each in values_by_visit.items()}
    return [_Sighting(call.evaluator, value) for call, value in values.items() if value is not None]


def _fits(term: Term, sightings: Sequence[_Sighting]) -> bool:
    return all(_is_close(_value_of(term, evaluator), value) for evaluator, value in sightings)


def _is_close(first: float, second: float) -> bool:
    return isclose(first, second, rel_tol=_ROUNDING) or (isnan(first) and isnan(second))


def _value_of(term: Term, evaluator: Evaluator) -> float:
    """The one value that the term has for all graphs of a call. NaN if there is none."""
    if isinstance(term, Number):
        return term.value
    try:
        values = np.unique(evaluator.value(term))
    except (KeyError, ValueError):  # The term has an unread part, or needs all pairs of nodes.
        return np.nan
    return float(values[0]) if len(values) == 1 else np.nan


def _graph_sizes() -> Iterator[Term]:
    """What code measures of a graph, and then the same of a whole batch."""
    for reach in (Reach.GRAPH, Reach.BATCH):
        nodes, edges = graph_algebra.node_count(reach), graph_algebra.edge_count(reach)
        yield from (nodes, edges, add(edges, nodes), divide(edges, nodes))
        for direction in (Reach.IN, Reach.OUT):  # The largest in-degree and out-degree.
            yield graph_algebra.pool("max", graph_algebra.degree(Neighbourhood(direction)), reach)
    yield graph_algebra.graph_count()


def _formulas(sizes: Sequence[Term], fitted_to: _Sighting) -> Iterator[Term]:
    """Formulas that give the scalar's value in one call, the simplest first.

    Each has at most one fitted constant c, so that the other calls put it to a real test.
    """
    evaluator, value = fitted_to
    yield number(value)
    if not _can_divide_by(value):
        return
    at_least_one = [apply("max", ONE, size) for size in sizes]
    logarithms = [apply("log", each) for size in sizes for each in (size, add(size, ONE))]
    for size in (*sizes, *at_least_one, *logarithms):
        measured = _value_of(size, evaluator)
        if not _can_divide_by(measured):
            continue
        has_negative = min(measured, value) < 0  # A negative number has no square root.
        for exponent in (1, -1) if has_negative else _EXPONENTS:
            factor = _rounded(value / measured**exponent)
            yield multiply(factor, power(size, exponent))  # c sizeᵖ
            shift = _rounded(value ** (1 / exponent) - measured)
            yield power(add(size, shift), exponent)  # (size + c)ᵖ


def _can_divide_by(value: float) -> bool:
    return value != 0 and isfinite(value)


def _rounded(value: float) -> Term:
    is_whole = isfinite(value) and isclose(value, round(value), rel_tol=_ROUNDING)
    return number(round(value) if is_whole else value)
