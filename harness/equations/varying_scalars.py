"""Tells a constant from a number that follows a size, by watching it in calls on other graphs.

The outputs alone cannot tell, since a bound such as ``clamp(max=10 * n)`` may never act. A number
that varies gets a *stand-in*: a term such as 10 |V| if one fits every call, or else an unread term.
"""

from collections.abc import Iterator, Sequence
from math import isclose, isfinite, isnan
from typing import NamedTuple

import numpy as np

from gnncheck.equations.calls import Call
from gnncheck.equations.translating.scalars import ArgumentKey, keyed_arguments, scalar_at
from gnncheck.equations.translating.translator import Translator
from gnncheck.equations.translation import Translation
from gnncheck.equations.tree import graph_algebra
from gnncheck.equations.tree.algebra import ONE, add, apply, divide, multiply, number, power
from gnncheck.equations.tree.evaluating import Evaluator
from gnncheck.equations.tree.terms import Neighbourhood, Number, Reach, Scope, Term, Unread
from gnncheck.instruments.history import StepKey

#: A number that was worked out in float32 is this far off.
_ROUNDING = 1e-6
_EXPONENTS = (1, -1, 0.5, -0.5, 2, -2)


class _Seen(NamedTuple):
    """What a number was in one call."""

    evaluator: Evaluator
    value: float


def misread_numbers(translator: Translator, calls: Sequence[Call]) -> list[ArgumentKey]:
    """The numbers that their terms do not give in every call. ``calls[0]`` is the one read."""
    read = {key: term for key, term in translator.numbers.items() if not isinstance(term, Unread)}
    return [key for key, term in read.items() if not _fits(term, _sightings(key, calls))]


def stand_in(key: ArgumentKey, translator: Translator, calls: Sequence[Call]) -> Term:
    """The plainest formula in one size that gives this number in every call, or an unread term."""
    # Besides sizes, it may follow a single number that left torch, as by ``item()``.
    items = [
        each for each in translator.store.escaped if each.size == 1 and each.scope < Scope.PER_NODE
    ]
    seen = _sightings(key, calls)
    for formula in _formulas([*_sizes(), *items], seen[0]):
        if _fits(formula, seen):
            return formula
    source = calls[0].tape.steps_at[key.step.site][0].source
    cause = f"a number that Python works out for {source}"
    return Unread(
        (), (), Scope.PER_GRAPH, key, cause, has_hidden_inputs=translator.may_branch_on_values
    )


def varying_steps(translation: Translation, calls: Sequence[Call]) -> set[StepKey]:
    """The steps with a setting, such as a slope, or a table of constants that is not constant."""
    varying = set()
    for key, value in translation.translator.settings.items():
        if not _fits(number(value), _sightings(key, calls)):
            varying.add(key.step)
    for key, table in translation.translator.tables.items():
        if table in translation.terms and _table_varies(key, calls):
            varying.add(key.step)
    return varying


def _table_varies(key: ArgumentKey, calls: Sequence[Call]) -> bool:
    steps = [step for call in calls for step in call.tape.steps if step.key == key.step]
    first, *others = (keyed_arguments(step)[key].array for step in steps)
    return any(each.shape == first.shape and not np.array_equal(each, first) for each in others)


def _sightings(key: ArgumentKey, calls: Sequence[Call]) -> list[_Seen]:
    """The number in each call that has it. Empty if it changes within a loop over the graph."""
    by_visit: dict[Call, list[float | None]] = {}
    for call in calls:
        if steps := call.tape.steps_at.get(key.step.site):
            by_visit[call] = [scalar_at(step, key.place) for step in steps]

    visit = key.step.visit
    loops_over_the_graph = len({len(values) for values in by_visit.values()}) > 1
    if loops_over_the_graph:  # Then the turns of two calls do not correspond.
        if any(len(set(values)) > 1 for values in by_visit.values()):
            return []
        visit = 0
    values = {call: each[visit] for call, each in by_visit.items()}
    return [_Seen(call.evaluator, value) for call, value in values.items() if value is not None]


def _fits(term: Term, seen: Sequence[_Seen]) -> bool:
    return all(_is_close(_value_of(term, evaluator), value) for evaluator, value in seen)


def _is_close(first: float, second: float) -> bool:
    return isclose(first, second, rel_tol=_ROUNDING) or (isnan(first) and isnan(second))


def _value_of(term: Term, evaluator: Evaluator) -> float:
    """The one value that the term has for all graphs of a call. NaN if there is none."""
    if isinstance(term, Number):
        return term.value
    try:
        values = np.unique(evaluator.value(term))
    except (KeyError, ValueError):  # It has an unread part, or is too large for this scene.
        return np.nan
    return float(values[0]) if len(values) == 1 else np.nan


def _sizes() -> Iterator[Term]:
    """What code measures of a graph, and then the same of a whole batch."""
    for reach in (Reach.GRAPH, Reach.BATCH):
        nodes, edges = graph_algebra.node_count(reach), graph_algebra.edge_count(reach)
        yield from (nodes, edges, add(edges, nodes), divide(edges, nodes))
        for way in (Reach.IN, Reach.OUT):
            yield graph_algebra.pool("max", graph_algebra.degree(Neighbourhood(way)), reach)
    yield graph_algebra.graph_count()


def _formulas(sizes: Sequence[Term], first: _Seen) -> Iterator[Term]:
    """Guesses that give the number as it was first seen, the plainest first.

    Each has one free constant at most, so that the other calls put it to a test.
    """
    yield number(first.value)
    if not _is_usable(first.value):
        return
    guarded = [apply("max", ONE, size) for size in sizes]
    logarithms = [apply("log", each) for size in sizes for each in (size, add(size, ONE))]
    for size in (*sizes, *guarded, *logarithms):
        measured = _value_of(size, first.evaluator)
        if not _is_usable(measured):
            continue
        has_negative = min(measured, first.value) < 0  # That has no root.
        for exponent in (1, -1) if has_negative else _EXPONENTS:
            factor = _rounded(first.value / measured**exponent)
            yield multiply(factor, power(size, exponent))  # c sizeᵖ
            shift = _rounded(first.value ** (1 / exponent) - measured)
            yield power(add(size, shift), exponent)  # (size + c)ᵖ


def _is_usable(value: float) -> bool:
    """Whether one can divide by it."""
    return value != 0 and isfinite(value)


def _rounded(value: float) -> Term:
    is_whole = isfinite(value) and isclose(value, round(value), rel_tol=_ROUNDING)
    return number(round(value) if is_whole else value)
