"""Finds a simple relation between a student's wrong answers and the solution's, such as a factor.

A relation counts only if it holds on every pair of answers, so what is said of it is true. Each
test of a relation takes such pairs as arrays, with the solution's first, and gives a phrase if the
relation holds, or else None.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gnncheck.grading.running.answers import Answer, agree
from gnncheck.properties.engine.tolerance import ROUGHLY
from gnncheck.reference.graphs.graph import Array

Pairs = Sequence[tuple[Array, Array]]

#: A relation on fewer distinct numbers than this may hold by chance.
_TELLING_NUMBERS = 4


def _log_softmax(values: Array, axis: int = -1) -> Array:
    shifted = values - values.max(axis, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis, keepdims=True)))


class _LastStep(NamedTuple):
    """A step that is often left out at the end, or added there.

    ``kind`` hints at the step without giving it away.
    """

    name: str
    kind: str
    function: Callable[[Array], Array]


def _of_length_1(values: Array) -> Array:
    return np.asarray(values / np.linalg.norm(values, axis=-1, keepdims=True).clip(1e-12))


_ACTIVATION = "an activation"
_NORMALISATION = "a normalisation"
_FUNCTION = "a function that is applied to each entry"
_LAST_STEPS = [
    _LastStep("a ReLU", _ACTIVATION, lambda x: np.maximum(x, 0)),
    _LastStep("a log-softmax", _NORMALISATION, _log_softmax),
    _LastStep("a logarithm", _FUNCTION, np.log),
    _LastStep("a softmax", _NORMALISATION, lambda x: np.exp(_log_softmax(x))),
    _LastStep("a sigmoid", _ACTIVATION, lambda x: 1 / (1 + np.exp(-x))),
    _LastStep("a tanh", _ACTIVATION, np.tanh),
    _LastStep("an ELU", _ACTIVATION, lambda x: np.where(x > 0, x, np.expm1(x))),
    _LastStep("a square root", _FUNCTION, np.sqrt),
    _LastStep("an absolute value", _FUNCTION, np.abs),
    _LastStep("a division by its sum", _NORMALISATION, lambda x: x / x.sum()),
    _LastStep(
        "a division of each row by its sum", _NORMALISATION, lambda x: x / x.sum(-1, keepdims=True)
    ),
    _LastStep("a scaling of each row to length 1", _NORMALISATION, _of_length_1),
]


def relation(answers: Sequence[tuple[Answer, Answer]], shows_solution: bool = False) -> str | None:
    """How the work's answers follow from the solution's, as a phrase such as "is transposed".

    A step that only the solution takes is named if ``shows_solution``. Otherwise its kind is.
    """
    if not answers or not all(map(_is_one_array, (each for pair in answers for each in pair))):
        return None
    if all(agree(*pair) for pair in answers):
        return None  # The values are right. The teacher's own `compare` function wants more.
    pairs = [(_array(expected), _array(actual)) for expected, actual in answers]
    for side in zip(*pairs, strict=True):
        if len(np.unique(np.concatenate([each.ravel() for each in side]))) < _TELLING_NUMBERS:
            return None

    with np.errstate(all="ignore"):
        if any(wanted.shape != got.shape for wanted, got in pairs):
            return _other_shape(pairs)
        return (
            _other_shape(pairs)
            or _factor(pairs)
            or _offset(pairs)
            or _last_step(pairs, shows_solution)
            or _diagonal(pairs)
            or _scaled_rows(pairs)
        )


def _is_one_array(answer: Answer) -> bool:
    return answer.is_finite_result and len(answer.arrays) == 1 and answer.numbers.size > 0


def _array(answer: Answer) -> Array:
    return answer.arrays[0].astype(float)


def _holds(pairs: Pairs, from_expected: Callable[[Array], Array]) -> bool:
    """Whether this function turns each of the solution's arrays into the student's."""
    return all(ROUGHLY.agree(got, from_expected(wanted)) for wanted, got in pairs)


def _other_shape(pairs: Pairs) -> str | None:
    wanted, got = max(pairs, key=lambda pair: pair[0].size)
    if _holds(pairs, np.transpose):
        return "is transposed"
    if all(ROUGHLY.agree(first.ravel(), second.ravel()) for first, second in pairs):
        if wanted.shape == got.shape:
            return None
        return f"has the right numbers, in the shape {list(got.shape)} and not {list(wanted.shape)}"
    return None


def _factor(pairs: Pairs) -> str | None:
    # The pair with the largest values shows a factor most exactly.
    wanted, got = max(pairs, key=lambda pair: np.abs(pair[0]).max())
    factor = (wanted * got).sum() / np.square(wanted).sum()  # By least squares.
    if _holds(pairs, np.negative):
        return "has the other sign"
    if _holds(pairs, lambda values: factor * values):
        return f"is {factor:.4g} times what it should be"
    if wanted.ndim and _holds(pairs, lambda values: values * len(values)):
        return "is too large by a factor of its length, as a sum is where a mean is meant"
    if wanted.ndim and _holds(pairs, lambda values: values / len(values)):
        return "is too small by a factor of its length"
    return None


def _offset(pairs: Pairs) -> str | None:
    # The pair with the smallest values loses the fewest digits of an offset to rounding.
    wanted, got = min(pairs, key=lambda pair: np.abs(pair[0]).max())
    offset = (got - wanted).mean()
    if _holds(pairs, lambda values: values + offset):
        return f"is too {'large' if offset > 0 else 'small'} by {abs(offset):.4g}"
    if _holds(pairs, lambda values: 1 - values):
        return "is 1 minus what it should be"
    return None


def _last_step(pairs: Pairs, shows_solution: bool) -> str | None:
    pairs = [(np.atleast_1d(wanted), np.atleast_1d(got)) for wanted, got in pairs]
    turned = [(got, wanted) for wanted, got in pairs]
    for step in _LAST_STEPS:
        if _holds(turned, step.function):
            return f"lacks only a last step: {step.name if shows_solution else step.kind}"
        if _holds(pairs, step.function):
            return f"is what {step.name} makes of the right one"
    return None


def _diagonal(pairs: Pairs) -> str | None:
    for wanted, got in pairs:
        if wanted.ndim != 2 or len(wanted) != wanted.shape[1]:
            return None
        off_diagonal = ~np.eye(len(wanted), dtype=bool)
        if not ROUGHLY.agree(wanted[off_diagonal], got[off_diagonal]):
            return None
    return "is wrong only on its diagonal"


def _scaled_rows(pairs: Pairs) -> str | None:
    """Whether each row is a multiple of the right one, as after a wrong normalisation."""
    has_long_rows = False  # Rows with very few nonzero entries may be multiples by chance.
    for wanted, got in pairs:
        rows = np.atleast_1d(wanted)
        factors = (rows * got).sum(-1, keepdims=True) / np.square(rows).sum(-1, keepdims=True)
        if not ROUGHLY.agree(np.atleast_1d(got), np.nan_to_num(factors) * rows):
            return None
        has_long_rows |= bool(np.count_nonzero(rows, axis=-1).max() > 2)
    if not has_long_rows:
        return None
    where = " in each row" if pairs[0][0].ndim > 1 else ""
    return f"is right but for a factor{where}, as after a wrong or missing normalisation"
