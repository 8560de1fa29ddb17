"""Builds terms in a normal form, so that two ways to code one formula give one term.

Operands that meet entry by entry have equally many axes, or none. Every rule here is exact.
"""

from collections.abc import Iterable, Sequence
from math import inf, isclose, isnan, nan
from typing import Any

import numpy as np

from gnncheck.equations.tree import terms as t
from gnncheck.equations.tree.functions import POINTWISE
from gnncheck.equations.tree.terms import FrozenArray, Reach, Scope, Term
from gnncheck.reference.graphs.graph import Array

Factor = tuple[Term, float]


def number(value: float) -> t.Number:
    # No NaN equals another, but a tuple finds the very same object equal to itself.
    # Adding 0.0 turns -0.0 into 0.0.
    return t.Number((), (), Scope.CONSTANT, nan if isnan(value) else float(value) + 0.0)


ZERO, ONE = number(0), number(1)


def widest_scope(operands: Iterable[Term]) -> Scope:
    return max(each.scope for each in operands)


def _joint_shape(operands: Iterable[Term]) -> tuple[int, ...]:
    return np.broadcast_shapes(*(each.shape for each in operands))


def add(*operands: Term) -> Term:
    """The sum, with its numbers added up and placed last.

    An inner sum is flattened only if it is of weights and constants, or depends on the edges alone.
    A sum of features stays whole, since it may be a layer's output.
    """
    parts: list[Term] = []
    for each in map(_without_broadcast, operands):
        may_flatten = each.depends_only_on_edges or each.scope is Scope.CONSTANT
        parts += each.operands if isinstance(each, t.Sum) and may_flatten else [each]
    constant = sum(each.value for each in parts if isinstance(each, t.Number))
    parts = [each for each in parts if not isinstance(each, t.Number)]
    if constant or not parts:
        parts.append(number(constant))
    total = (
        parts[0]
        if len(parts) == 1
        else t.Sum(tuple(parts), _joint_shape(parts), widest_scope(parts))
    )
    return broadcast(total, _joint_shape(operands))


def _without_broadcast(term: Term) -> Term:
    """The number itself, if the term is a broadcast number. Otherwise the term."""
    return term.operand if isinstance(term, t.Pick) and isinstance(term.operand, t.Number) else term


def subtract(first: Term, second: Term) -> Term:
    return add(first, multiply(number(-1), second))


def multiply(*operands: Term) -> Term:
    return product([(each, 1.0) for each in operands])


def divide(first: Term, second: Term) -> Term:
    return product([(first, 1.0), (second, -1.0)])


def power(base: Term, exponent: float) -> Term:
    return product([(base, exponent)])


def factors_of(term: Term) -> tuple[float, list[Factor]]:
    """Any term as a coefficient and factors."""
    if isinstance(term, t.Number):
        return term.value, []
    if isinstance(term, t.Product):
        return term.coefficient, list(zip(term.operands, term.powers, strict=True))
    return 1.0, [(term, 1.0)]


def product(factors: Iterable[Factor], coefficient: float = 1.0) -> Term:
    """The product of (base, exponent) pairs, flattened and with equal bases merged."""
    # Keyed by sign too, since x / x is not 1 at 0.
    powers: dict[tuple[Term, bool], float] = {}
    for base, exponent in factors:
        scale, inner = factors_of(base)
        is_unsigned = scale >= 0 and all(lower_bound(each) >= 0 for each, _ in inner)
        if not (float(exponent).is_integer() or is_unsigned):  # √(x²) is not x.
            scale, inner = 1.0, [(base, 1.0)]
        with np.errstate(all="ignore"):
            coefficient *= float(np.float64(scale) ** exponent)
        for each, own in inner if exponent else ():
            key = each, own * exponent > 0
            powers[key] = powers.get(key, 0.0) + own * exponent

    if isclose(abs(coefficient), 1, rel_tol=1e-12):
        coefficient = round(coefficient)
    if not powers or coefficient == 0:
        return number(coefficient)
    bases = tuple(base for base, _ in powers)
    exponents = tuple(powers.values())
    if coefficient == 1 and exponents == (1,):
        return bases[0]
    return t.Product(bases, _joint_shape(bases), widest_scope(bases), coefficient, exponents)


def lower_bound(term: Term) -> float:
    """A bound that the term is never below."""
    if not term.depends_only_on_edges:
        return -inf
    match term:
        case t.Number():
            return term.value
        case t.IsNeighbour():
            return 0.0
        case t.AtEnd() | t.Apply(function="divisor"):
            return lower_bound(term.operand)
        case t.Aggregate(reduction="sum") if lower_bound(term.operand) >= 0:
            return 0.0
        case t.Pool(reduction="sum") if lower_bound(term.operand) >= 0:
            return lower_bound(term.operand)
        case t.Sum():
            return sum(map(lower_bound, term.operands))
        case t.Apply(function="max"):
            return max(map(lower_bound, term.operands))
        case t.Product() if term.coefficient > 0 and min(map(lower_bound, term.operands)) >= 0:
            return 0.0
    return -inf


def apply(function: str, *operands: Term, settings: tuple[Any, ...] = ()) -> Term:
    """A function of ``POINTWISE`` on these operands, simplified where the result is known."""
    numbers = [each.value for each in operands if isinstance(each, t.Number)]
    if len(numbers) == len(operands) and function != "dropout":
        with np.errstate(all="ignore"):
            return number(float(POINTWISE[function](*map(np.float64, numbers), *settings)))
    if function == "where" and isinstance(operands[0], t.Number):
        return operands[1] if operands[0].value else operands[2]
    if function == "divisor" and lower_bound(operands[0]) > 0:
        return operands[0]
    if function == "min" and all(_is_size(each) for each in operands):
        # A graph has no more nodes than its batch.
        return min(
            operands, key=lambda each: isinstance(each, t.Pool) and each.reach is Reach.BATCH
        )
    if function == "max" and numbers:
        [other] = [each for each in operands if not isinstance(each, t.Number)]
        if lower_bound(other) >= numbers[0]:
            return other
        if numbers[0] == 0:
            return apply("ReLU", other)
        operands = number(numbers[0]), other
    return t.Apply(operands, _joint_shape(operands), widest_scope(operands), function, settings)


def _is_size(term: Term) -> bool:
    """Whether it is the number of nodes of a graph or of a batch."""
    return isinstance(term, t.Pool) and term.reduction == "sum" and term.operand is ONE


def along(function: str, axis: int, *operands: Term, settings: tuple[Any, ...] = ()) -> Term:
    return t.AlongAxis(
        operands, _joint_shape(operands), widest_scope(operands), function, axis, settings
    )


def positions_in(term: Term) -> Array:
    return np.arange(term.size).reshape(term.shape)


def pick(term: Term, positions: Array) -> Term:
    """The entries at these flat positions, in the shape of ``positions``."""
    positions = np.asarray(positions)
    if positions.shape == term.shape and np.array_equal(positions, positions_in(term)):
        return term
    match term:
        case t.Pick():
            return pick(term.operand, term.positions.values.ravel()[positions])
        case t.AtEnd():
            return t.AtEnd((pick(term.operand, positions),), positions.shape, term.scope, term.end)
        case t.Constant():
            return constant(term.values.values.ravel()[positions])
        case t.Product() if term.coefficient != 1 and term.shape and term.powers == (1,):
            return product([(pick(term.operand, positions), 1.0)], term.coefficient)
        case t.Concat():
            if part := _part_picked(term, positions):
                return part
    return t.Pick((term,), positions.shape, term.scope, FrozenArray(positions))


def _part_picked(term: t.Concat, positions: Array) -> Term | None:
    """What is picked, if it all lies in one of the parts."""
    owners = [np.full(each.shape, place) for place, each in enumerate(term.operands)]
    picked = np.unique(np.concatenate(owners, term.axis).ravel()[positions])
    if len(picked) > 1:
        return None
    part = term.operands[picked[0]]
    if part.scope is not term.scope:
        return None
    within = np.concatenate([positions_in(each) for each in term.operands], term.axis)
    return pick(part, within.ravel()[positions])


def constant(values: Array) -> Term:
    if (values == values.flat[0]).all():
        return broadcast(number(values.flat[0]), values.shape)
    return t.Constant((), values.shape, Scope.CONSTANT, FrozenArray(np.array(values, float)))


def reshape(term: Term, shape: Sequence[int]) -> Term:
    return pick(term, np.arange(term.size).reshape(shape))


def broadcast(term: Term, shape: Sequence[int]) -> Term:
    return pick(term, np.broadcast_to(positions_in(term), shape))


def squeeze(term: Term) -> Term:
    return reshape(term, [size for size in term.shape if size > 1])


def _copies_in(term: Term, axis: int) -> list[Term]:
    """Split a term that is broadcast along the axis into its copies.

    Two equal parts that were stacked side by side look like such a term.
    """
    if not isinstance(term, t.Pick) or isinstance(term.operand, t.Number):
        return [term]
    first = term.positions.values.take([0], axis)
    if first.size == 1 or not (term.positions.values == first).all():
        return [term]
    return [pick(term.operand, first)] * term.shape[axis]


def concat(operands: Sequence[Term], axis: int) -> Term:
    if len(operands) == 1:
        return operands[0]
    operands = [part for each in operands for part in _copies_in(each, axis)]
    shape = list(operands[0].shape)
    shape[axis] = sum(each.shape[axis] for each in operands)
    return t.Concat(tuple(operands), tuple(shape), widest_scope(operands), axis)


def dot(first: Term, second: Term, axes: Sequence[int], sizes: Sequence[int]) -> Term:
    """The sum of the product over these axes. ``sizes`` is the shape that both spread to."""
    if not axes:
        return multiply(first, second)
    # A matrix stands before the vector that it acts on, and weights before features.
    second_leads = second.scope is Scope.CONSTANT or second.size > first.size
    if first.scope is not Scope.CONSTANT and second_leads:
        first, second = second, first
    coefficient = 1.0
    if first.scope is not Scope.CONSTANT:  # Attention may scale the query, the key, or both.
        (scale, factors), (other_scale, others) = factors_of(first), factors_of(second)
        if factors and others:
            first, second, coefficient = product(factors), product(others), scale * other_scale
    operands = tuple(_summed_axes_last(each, axes, sizes) for each in (first, second))
    if first.scope is Scope.CONSTANT:
        operands = _with_order_in_weights(*operands)
    summed = t.Dot(operands, _joint_shape(operands)[:-1], widest_scope(operands))
    return product([(summed, 1.0)], coefficient)


def _with_order_in_weights(weights: Term, vector: Term) -> tuple[Term, Term]:
    """Rewrite W shuffle([a ‖ b]) as W' [a ‖ b], by reordering the columns of W."""
    if not isinstance(vector, t.Pick) or not isinstance(vector.operand, t.Concat):
        return weights, vector
    order = vector.positions.values.ravel()
    takes_each_entry_once = len(order) == len(np.unique(order)) == vector.operand.size
    if not takes_each_entry_once or vector.shape[-1] != len(order):
        return weights, vector
    columns = positions_in(weights)[..., np.argsort(order)]
    return pick(weights, columns), reshape(vector.operand, vector.shape)


def _summed_axes_last(term: Term, axes: Sequence[int], sizes: Sequence[int]) -> Term:
    """The term, broadcast to ``sizes`` along ``axes``, which are then merged into one last axis."""
    own = term.shape or (1,) * len(sizes)
    spread = [sizes[axis] if axis in axes else size for axis, size in enumerate(own)]
    positions = np.broadcast_to(positions_in(term), spread)
    moved = np.moveaxis(positions, axes, range(-len(axes), 0))
    return pick(term, moved.reshape(*moved.shape[: -len(axes)], -1))


def reduce(reduction: str, term: Term, axes: Sequence[int], sizes: Sequence[int]) -> Term:
    """Combine the entries along these axes of ``sizes``, the shape that the term spreads to."""
    if not axes:
        return term
    coefficient, factors = factors_of(term)
    if reduction == "sum":  # The sum of a product of arrays, or of a square, becomes a dot product.
        varying = [each for each in factors if each[0].shape == tuple(sizes)]
        rest = [each for each in factors if each not in varying]
        if [exponent for _, exponent in varying] == [2]:
            varying = [(varying[0][0], 1.0)] * 2
        if len(varying) >= 2 and not any(base.shape for base, _ in rest):
            summed = dot(product(varying[:1]), product(varying[1:]), axes, sizes)
            return product([*rest, (summed, 1.0)], coefficient)
    own = term.shape or (1,) * len(sizes)
    spread = [sizes[axis] if axis in axes else size for axis, size in enumerate(own)]
    shape = tuple(size for axis, size in enumerate(own) if axis not in axes)
    return t.Reduce((broadcast(term, spread),), shape, term.scope, reduction, tuple(axes))


def one_hot(index: Term, count: int) -> Term:
    return lookup(t.Constant((), (count, count), Scope.CONSTANT, FrozenArray(np.eye(count))), index)


def lookup(table: Term, row: Term) -> Term:
    return t.Lookup((table, row), row.shape + table.shape[1:], row.scope)
