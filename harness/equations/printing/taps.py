"""Finds the parts of a sum that are the taps of a graph filter, to print them as one sum over k.

A *tap* is c W Sᵏ x: a power of one operator S on one signal x, perhaps with a weight W and a
coefficient c. Each expression is a ``Term``, and Sᵏ x is an ``OperatorPower``, whose ``body`` is
the formula of S.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from gnncheck.equations.printing.picks import is_weight
from gnncheck.equations.tree import algebra
from gnncheck.equations.tree import terms as t
from gnncheck.equations.tree.terms import Term, without_reshape

#: Fewer taps than this are clearer written out.
_FEWEST_TAPS = 3


class TapWeights(NamedTuple):
    """The weights of a filter, one for each power from ``first`` on."""

    weights: tuple[Term, ...]
    first: int


class Taps(NamedTuple):
    """The ``parts`` of a sum that have the powers from ``first`` up to that of ``last``."""

    parts: Sequence[Term]
    first: int
    last: t.OperatorPower
    coefficient: float
    weights: TapWeights | None


class _Tap(NamedTuple):
    part: Term
    coefficient: float
    weight: Term | None
    shifted: Term


def taps_in(total: t.Sum, named: Collection[Term]) -> Taps | None:
    """The taps of one filter, if they are all built alike and leave out no power.

    ``named`` are the terms that have a line of their tap_weights. Those cannot be hidden in a sum
    over k.
    """
    taps = [tap for part in total.operands if part not in named and (tap := _as_tap(part))]
    powers = [
        tap.shifted for tap in taps if isinstance(tap.shifted, t.OperatorPower)
    ]  # Each is Sᵏ x.
    if not powers or any(each in named for each in powers):
        return None
    last = max(powers, key=lambda each: each.power)
    by_power = [(k, tap) for tap in taps if (k := _power_of(tap.shifted, last)) is not None]
    by_power.sort(key=lambda each: each[0])
    first, taps = by_power[0][0], [tap for _, tap in by_power]

    has_each_power_once = [k for k, _ in by_power] == list(range(first, last.power + 1))
    coefficients_and_shapes = {(tap.coefficient, tap.weight and tap.weight.shape) for tap in taps}
    weights = tuple(tap.weight for tap in taps if tap.weight)
    shares_a_weight = len(set(weights)) < len(weights)
    is_one_filter = (
        has_each_power_once and len(coefficients_and_shapes) == 1 and not shares_a_weight
    )
    if len(taps) < _FEWEST_TAPS or not is_one_filter:
        return None
    tap_weights = TapWeights(weights, first) if weights else None
    return Taps([tap.part for tap in taps], first, last, taps[0].coefficient, tap_weights)


def _power_of(term: Term, like: t.OperatorPower) -> int | None:
    """k, if the term is Sᵏ x for the operator and the signal of ``like``."""
    if term is like.operand:
        return 0
    if isinstance(term, t.OperatorPower) and (term.body, term.operand) == (like.body, like.operand):
        return term.power
    return None


def _as_tap(part: Term) -> _Tap | None:
    """Split a part that is c W z, c θ z or c z. Whether z is a power Sᵏ x is tested later."""
    coefficient, factors = algebra.factors_of(part)
    # A weight has the narrowest scope, since it is the same at every node.
    weights_first = sorted(factors, key=lambda factor: factor[0].scope)
    match weights_first:
        case [(t.Dot(operands=[matrix, vector]), 1)] if _is_weight_matrix(matrix):
            return _Tap(part, coefficient, matrix, without_reshape(vector))
        case [(scale, 1), (signal, 1)] if is_weight(scale) and not scale.shape:
            return _Tap(part, coefficient, scale, signal)
        case [(signal, 1)]:
            return _Tap(part, coefficient, None, signal)
    return None


def _is_weight_matrix(term: Term) -> bool:
    return is_weight(term) and len(term.shape) == 2
