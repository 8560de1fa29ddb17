"""Tests that must pass before two models whose weights did not match are said to differ.

Weights are matched by their gradients. So two equal models can fail to match if autograd misses a
weight or gives a wrong gradient, or if one model has a redundant weight. Each public function here
rules out one of those causes.

An *entry* is one number of a weight. A side's *unknowns* are the numbers that get paired: the
entries that have a gradient, where entries that are only added together count as one unknown.
"""

import numpy as np

from gnncheck.compare.paired_call import PairedCall, shows_difference
from gnncheck.compare.random_weights import Distribution, random_weights
from gnncheck.compare.side import AGREEMENT, Side, cotangent, gap_between, run_with_gradient
from gnncheck.compare.unknowns import UNUSED, Unknowns
from gnncheck.properties.engine.tolerance import step_size
from gnncheck.reference.graphs.graph import Array

#: Entries without a gradient are changed under one draw of weights from each of these.
_DISTRIBUTIONS = (
    Distribution.CENTRED,
    Distribution.SLIGHTLY_POSITIVE,
    Distribution.OWN_SCALES,
    Distribution.ALL_POSITIVE,
)

#: Autograd is compared with a central difference along this many random directions.
_DIRECTIONS = 3
#: All weights move at once, so each takes only this share of the usual step.
_SHARE_OF_A_STEP = 0.1
#: The gap allowed for a central difference, which is far less exact than two runs of one formula.
_SLOPE_GAP = 100 * AGREEMENT.rounding

#: The fit in ``adds_something_new`` takes a call for each unknown in it, so it has this limit.
_MOST_FITTED = 400
#: The fit has this many more equations than unknowns, so that it cannot succeed by chance.
_SPARE_EQUATIONS = 16
#: The fit has failed if its residual is more than this share of its target.
_LARGEST_RESIDUAL = 1e-3


def unused_entries_have_an_effect(unknowns: Unknowns) -> bool:
    """Whether entries without a gradient change the outputs, as they do behind a step in NumPy."""
    side = unknowns.side
    is_unused = unknowns.unknown_of_entry == UNUSED
    if not is_unused.any():
        return False
    rng = np.random.default_rng(0)
    for call_number, distribution in enumerate(_DISTRIBUTIONS):
        before = random_weights(side.weights, rng, distribution)
        after = np.where(is_unused, random_weights(side.weights, rng), before)
        if shows_difference(side, side, PairedCall(before, after, call_number)):
            return True
    return False


def autograd_is_right(side: Side) -> bool:
    """Whether the side's gradients agree with central differences."""
    rng = np.random.default_rng(0)
    agreeing = 0
    for call_number in range(_DIRECTIONS):
        weights = random_weights(side.weights, rng, Distribution.SLIGHTLY_POSITIVE)
        step = _SHARE_OF_A_STEP * step_size(side.epsilon) * random_weights(side.weights, rng)
        _, gradient = run_with_gradient(side, weights, call_number)
        ahead = side.run(weights + step, call_number, gradient=False).outputs
        behind = side.run(weights - step, call_number, gradient=False).outputs
        # A side's gradient is that of its outputs summed with the cotangent as factors.
        measured_rise = cotangent(len(ahead), call_number) @ (ahead - behind) / 2
        predicted_rise = gradient @ step
        gap = gap_between(np.array([predicted_rise]), np.array([measured_rise]))
        if gap is not None and gap <= _SLOPE_GAP:
            agreeing += 1
    return agreeing >= _DIRECTIONS - 1  # One step may cross a kink, such as a ReLU's.


def adds_something_new(unknowns: Unknowns, is_extra: Array) -> bool:
    """Whether the extra unknowns change the outputs in a way that the other unknowns cannot.

    The mask ``is_extra`` marks the unknowns that this side has and the other model lacks.

    In ``(x + c) @ w + b`` the bias ``c`` adds nothing new, since ``b`` can do the same. That shows
    in the gradients: on every input, the gradient of ``c`` is the same linear combination of the
    gradients of ``b``. So this function tries to fit such a combination. It returns False if the
    fit succeeds, and also if the fit cannot be made.
    """
    is_fitted = _possible_stand_ins(unknowns, is_extra)  # [unknowns]
    if is_fitted.sum() > _MOST_FITTED:
        return False

    rng = np.random.default_rng(0)
    weights = random_weights(unknowns.side.weights, rng, Distribution.SLIGHTLY_POSITIVE)
    direction = rng.standard_normal(is_extra.sum())  # One random mix stands for all the extras.
    rows, targets = [], []
    for call_number in range(is_fitted.sum() + _SPARE_EQUATIONS):
        _, flat_gradient = run_with_gradient(unknowns.side, weights, call_number)
        gradient = unknowns.gradient_from(flat_gradient)
        rows.append(gradient[is_fitted])
        targets.append(gradient[is_extra] @ direction)
    matrix, target = np.array(rows), np.array(targets)  # [calls, fitted unknowns], [calls]
    if not (np.isfinite(matrix).all() and np.isfinite(target).all()):
        return False
    coefficients, *_ = np.linalg.lstsq(matrix, target, rcond=None)
    residual = target - matrix @ coefficients
    return bool(np.linalg.norm(residual) > _LARGEST_RESIDUAL * np.linalg.norm(target))


def _possible_stand_ins(unknowns: Unknowns, is_extra: Array) -> Array:
    """[unknowns], a mask of those that might do the work of the extra unknowns."""
    is_other = ~is_extra
    if is_other.sum() <= _MOST_FITTED:
        return is_other
    # There are too many to fit. But a bias adds the same amount whatever the input is, and a matrix
    # that multiplies the input cannot do that. So only vectors can stand in for a bias. The
    # exception is an embedding table, which is recognised by its rows that no input looked up.
    is_in_vector = unknowns.fan_ins == 1
    may_have_tables = not unknowns.had_gradient.all()
    if is_in_vector[is_extra].all() and not may_have_tables:
        return np.asarray(is_other & is_in_vector)
    return is_other
