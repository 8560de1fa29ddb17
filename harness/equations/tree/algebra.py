"""Builds terms in a normal form, so that two ways to code one formula give one term.

A *term* is an expression in a model's equation, such as W x_j, with smaller terms as its operands.
Equal terms are one object. A term's ``shape`` is that of its value at one node or edge: ``(4,)``
for node features of shape ``[nodes, 4]``. A term's *scope* says what it has one value for:
``CONSTANT`` (weights and numbers) < ``PER_GRAPH`` < ``PER_NODE`` < ``PER_PAIR``.

For example, ``multiply(number(2), x, x)`` and ``multiply(power(x, 2), number(2))`` both give the
``Product`` 2 x². Every simplification here is exact. The operands of an elementwise operation must
have equally many axes, except that a term of shape ``()`` goes with any other.

A few terms involve the graph. ``AtEnd`` is x_i or x_j, for a receiver i and a sender j.
``IsNeighbour`` is 1 if j is a neighbour of i, and else 0. An ``Aggregate`` reduces over the
neighbours of a node, and a ``Pool`` over the nodes of a graph.
"""

from collections.abc import Iterable, Sequence
from math import inf, isclose, isnan, nan
from typing import Any

import numpy as np

from gnncheck.equations.tree import terms as t
from gnncheck.equations.tree.functions import POINTWISE
from gnncheck.equations.tree.terms import FrozenArray, Reach, Scope, Term
from gnncheck.reference.graphs.graph import Array

#: One factor of a product, as (base, exponent).
Factor = tuple[Term, float]


def number(value: float) -> t.Number:
    # Equal terms are found by comparing their fields, and no NaN equals another. So every NaN
    # becomes the one object ``nan``, which is found by identity.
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
    if len(parts) == 1:
        total = parts[0]
    else:
        total = t.Sum(tuple(parts), _joint_shape(parts), widest_scope(parts))
    return broadcast(total, _joint_shape(operands))  # A broadcast number may have set the shape.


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
    """Split any term into a coefficient and factors: 2 x² / d gives 2 and [(x, 2), (d, -1)]."""
    if isinstance(term, t.Number):
        return term.value, []
    if isinstance(term, t.Product):
        return term.coefficient, list(zip(term.operands, term.powers, strict=True))
    return 1.0, [(term, 1.0)]


def coefficient_of(term: Term) -> float:
    coefficient, _ = factors_of(term)
    return coefficient


def without_coefficient(term: Term) -> Term:
    _, factors = factors_of(term)
    return product(factors)


def product(factors: Iterable[Factor], coefficient: float = 1.0) -> Term:
    """The product of (base, exponent) pairs, flattened and with equal bases merged."""
    # Positive and negative powers of one base are kept apart, since x / x is not 1 at x = 0.
    exponents_by_base: dict[tuple[Term, bool], float] = {}
    for base, exponent in factors:
        # (c aᵖ)ᵉ is cᵉ aᵖᵉ. A fractional e needs nonnegative factors: √(x²) is not x.
        inner_coefficient, inner_factors = factors_of(base)
        is_nonnegative = inner_coefficient >= 0 and all(
            lower_bound(inner_base) >= 0 for inner_base, _ in inner_factors
        )
        if not (float(exponent).is_integer() or is_nonnegative):
            inner_coefficient, inner_factors = 1.0, [(base, 1.0)]
        if exponent == 0:
            continue
        with np.errstate(all="ignore"):
            coefficient *= float(np.float64(inner_coefficient) ** exponent)
        for inner_base, inner_exponent in inner_factors:
            combined = inner_exponent * exponent
            key = inner_base, combined > 0
            exponents_by_base[key] = exponents_by_base.get(key, 0.0) + combined

    if isclose(abs(coefficient), 1, rel_tol=1e-12):  # Two coefficients cancelled, but for rounding.
        coefficient = round(coefficient)
    if not exponents_by_base or coefficient == 0:
        return number(coefficient)
    bases = tuple(base for base, _ in exponents_by_base)
    exponents = tuple(exponents_by_base.values())
    if coefficient == 1 and exponents == (1,):
        return bases[0]
    return t.Product(bases, _joint_shape(bases), widest_scope(bases), coefficient, exponents)


def lower_bound(term: Term) -> float:
    """A number that the term is never below, or -inf if none is known.

    Bounds are needed only for degrees and the like, to drop guards such as max(1, d + 1). So a term
    with features or weights is not analysed, which also keeps this cheap in a deep network.
    """
    if not term.depends_only_on_edges:
        return -inf
    match term:
        case t.Number():
            return term.value
        case t.IsNeighbour():  # 1 or 0.
            return 0.0
        # x_i and x_j have the bound of x. "divisor" only replaces 0 by infinity.
        case t.AtEnd() | t.Apply(function="divisor"):
            return lower_bound(term.operand)
        case t.Aggregate(reduction="sum") if lower_bound(term.operand) >= 0:
            return 0.0
        case t.Pool(reduction="sum") if lower_bound(term.operand) >= 0:  # A graph has a node.
            return lower_bound(term.operand)
        case t.Sum():
            return sum(map(lower_bound, term.operands))
        case t.Apply(function="max"):
            return max(map(lower_bound, term.operands))
        case t.Product() if term.coefficient > 0 and min(map(lower_bound, term.operands)) >= 0:
            return 0.0
    return -inf


def apply(function: str, *operands: Term, settings: tuple[Any, ...] = ()) -> Term:
    """An elementwise function, such as "ReLU" or "max", simplified where the result is known.

    ``settings`` are the function's options, such as a slope. One function is gnncheck's own:
    "divisor" turns 0 into infinity, so that dividing by its result gives 0 where x is 0.
    """
    numbers = [each.value for each in operands if isinstance(each, t.Number)]
    if len(numbers) == len(operands) and function != "dropout":  # Dropout of a number is random.
        with np.errstate(all="ignore"):
            return number(float(POINTWISE[function](*map(np.float64, numbers), *settings)))
    if function == "where" and isinstance(operands[0], t.Number):
        return operands[1] if operands[0].value else operands[2]
    if function == "divisor" and lower_bound(operands[0]) > 0:  # There is no 0 to replace.
        return operands[0]
    if function == "min" and all(_is_node_count(each) for each in operands):
        # min(nodes in the graph, nodes in the batch) is the number of nodes in the graph.
        first, second = operands
        return second if isinstance(first, t.Pool) and first.reach is Reach.BATCH else first
    if function == "max" and numbers:
        [bound] = numbers
        [other] = [each for each in operands if not isinstance(each, t.Number)]
        if lower_bound(other) >= bound:
            return other
        if bound == 0:
            return apply("ReLU", other)
        operands = number(bound), other  # In the normal form, the number comes first.
    return t.Apply(operands, _joint_shape(operands), widest_scope(operands), function, settings)


def _is_node_count(term: Term) -> bool:
    """Whether the term is the number of nodes of a graph or of a batch: a pooled sum of ones."""
    return isinstance(term, t.Pool) and term.reduction == "sum" and term.operand is ONE


def along(function: str, axis: int, *operands: Term, settings: tuple[Any, ...] = ()) -> Term:
    """A function of whole vectors, such as "softmax", along an axis of the terms' own shape."""
    return t.AlongAxis(
        operands, _joint_shape(operands), widest_scope(operands), function, axis, settings
    )


def positions_in(term: Term) -> Array:
    """The flat position of each entry, in the term's shape: 0, 1, 2 and so on."""
    return np.arange(term.size).reshape(term.shape)


def pick(term: Term, positions: Array) -> Term:
    """The entries at these flat positions, in the shape of ``positions``.

    A ``Pick`` term stands for every reshape, slice, transpose and broadcast.
    """
    positions = np.asarray(positions)
    if positions.shape == term.shape and np.array_equal(positions, positions_in(term)):
        return term
    match term:
        case t.Pick():
            return pick(term.operand, term.positions.array.ravel()[positions])
        case t.AtEnd():
            return t.AtEnd((pick(term.operand, positions),), positions.shape, term.scope, term.end)
        case t.Constant():
            return constant(term.values.array.ravel()[positions])
        case t.Product() if term.coefficient != 1 and term.shape and term.powers == (1,):
            # Move the coefficient of c x outside, where it can merge with other coefficients. A
            # product of several factors stays whole, since each would need its own pick.
            return product([(pick(term.operand, positions), 1.0)], term.coefficient)
        case t.Concat():
            if part := _picked_from_one_operand(term, positions):
                return part
    return t.Pick((term,), positions.shape, term.scope, FrozenArray(positions))


def _picked_from_one_operand(term: t.Concat, positions: Array) -> Term | None:
    """Simplify a pick from [a ‖ b] that lies wholly within a, or within b. Otherwise None."""
    operand_numbers = [np.full(each.shape, index) for index, each in enumerate(term.operands)]
    touched = np.unique(np.concatenate(operand_numbers, term.axis).ravel()[positions])
    if len(touched) > 1:
        return None
    operand = term.operands[touched[0]]
    # A pick must keep its scope. A bias that was joined to node features is no per-node term.
    if operand.scope is not term.scope:
        return None
    within_operand = np.concatenate([positions_in(each) for each in term.operands], term.axis)
    return pick(operand, within_operand.ravel()[positions])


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
    """Split a term that is a vector x broadcast along the axis into [x, x, ...].

    Stacking x on x gives such a term. Splitting it makes [x ‖ x ‖ y] the same term, however the
    code put it together. A single number that is broadcast stays one block.
    """
    if not isinstance(term, t.Pick) or isinstance(term.operand, t.Number):
        return [term]
    first_slice = term.positions.array.take([0], axis)
    is_broadcast = (term.positions.array == first_slice).all()
    if first_slice.size == 1 or not is_broadcast:
        return [term]
    return [pick(term.operand, first_slice)] * term.shape[axis]


def concat(operands: Sequence[Term], axis: int) -> Term:
    if len(operands) == 1:
        return operands[0]
    operands = [part for each in operands for part in _copies_in(each, axis)]
    shape = list(operands[0].shape)
    shape[axis] = sum(each.shape[axis] for each in operands)
    return t.Concat(tuple(operands), tuple(shape), widest_scope(operands), axis)


def dot(first: Term, second: Term, axes: Sequence[int], joint_shape: Sequence[int]) -> Term:
    """``(first * second).sum(axes)``, where both terms broadcast to ``joint_shape``."""
    if not axes:
        return multiply(first, second)
    first, second = _matrix_first(first, second)
    first_is_weight = first.scope is Scope.CONSTANT

    coefficient = 1.0
    if not first_is_weight:
        # Attention may scale the query, the key or both. Taking the numbers out of the product
        # makes all of those one term: ⟨a q, b k⟩ is a b ⟨q, k⟩.
        first_coefficient, first_factors = factors_of(first)
        second_coefficient, second_factors = factors_of(second)
        if first_factors and second_factors:  # Neither term is only a number.
            first, second = product(first_factors), product(second_factors)
            coefficient = first_coefficient * second_coefficient

    # A ``Dot`` term sums over the last axis.
    operands = tuple(_summed_axes_last(each, axes, joint_shape) for each in (first, second))
    if first_is_weight:
        operands = _with_order_in_weights(*operands)
    summed = t.Dot(operands, _joint_shape(operands)[:-1], widest_scope(operands))
    return product([(summed, 1.0)], coefficient)


def _matrix_first(first: Term, second: Term) -> tuple[Term, Term]:
    """Put weights before features, and otherwise a matrix before the vector that it acts on."""
    if first.scope is Scope.CONSTANT:
        return first, second
    if second.scope is Scope.CONSTANT or second.size > first.size:
        return second, first
    return first, second


def _with_order_in_weights(weights: Term, vector: Term) -> tuple[Term, Term]:
    """Rewrite W shuffle([a ‖ b]) as W' [a ‖ b], by reordering the columns of W."""
    if not isinstance(vector, t.Pick) or not isinstance(vector.operand, t.Concat):
        return weights, vector
    order = vector.positions.array.ravel()
    takes_each_entry_once = len(order) == len(np.unique(order)) == vector.operand.size
    if not takes_each_entry_once or vector.shape[-1] != len(order):
        return weights, vector
    columns = positions_in(weights)[..., np.argsort(order)]
    return pick(weights, columns), reshape(vector.operand, vector.shape)


def _broadcast_along(term: Term, axes: Sequence[int], joint_shape: Sequence[int]) -> list[int]:
    """The term's shape, with the sizes of ``joint_shape`` on these axes."""
    shape = term.shape or (1,) * len(joint_shape)
    return [joint_shape[axis] if axis in axes else size for axis, size in enumerate(shape)]


def _summed_axes_last(term: Term, axes: Sequence[int], joint_shape: Sequence[int]) -> Term:
    """The term, broadcast along ``axes``, which are then merged into one last axis."""
    positions = np.broadcast_to(positions_in(term), _broadcast_along(term, axes, joint_shape))
    moved = np.moveaxis(positions, axes, range(-len(axes), 0))
    return pick(term, moved.reshape(*moved.shape[: -len(axes)], -1))


def reduce(reduction: str, term: Term, axes: Sequence[int], joint_shape: Sequence[int]) -> Term:
    """Apply a reduction, such as "sum", along these axes.

    The term broadcasts to ``joint_shape``.
    """
    if not axes:
        return term
    if reduction == "sum" and (as_dot := _sum_as_dot(term, axes, joint_shape)):
        return as_dot
    full_shape = _broadcast_along(term, axes, joint_shape)
    shape = tuple(size for axis, size in enumerate(full_shape) if axis not in axes)
    return t.Reduce((broadcast(term, full_shape),), shape, term.scope, reduction, tuple(axes))


def _sum_as_dot(term: Term, axes: Sequence[int], joint_shape: Sequence[int]) -> Term | None:
    """The sum of s (a ⊙ b) as s ⟨a, b⟩, or of a² as ⟨a, a⟩, where s is one number. Else None."""
    coefficient, factors = factors_of(term)
    arrays = [(base, exponent) for base, exponent in factors if base.shape == tuple(joint_shape)]
    scales = [factor for factor in factors if factor not in arrays]
    match arrays:
        case [(squared, 2)]:
            arrays = [(squared, 1.0), (squared, 1.0)]
    if len(arrays) < 2 or any(base.shape for base, _ in scales):
        return None
    summed = dot(product(arrays[:1]), product(arrays[1:]), axes, joint_shape)
    return product([*scales, (summed, 1.0)], coefficient)


def one_hot(index: Term, count: int) -> Term:
    """A one-hot vector is a row of the identity matrix."""
    return lookup(t.Constant((), (count, count), Scope.CONSTANT, FrozenArray(np.eye(count))), index)


def lookup(table: Term, row: Term) -> Term:
    return t.Lookup((table, row), row.shape + table.shape[1:], row.scope)
