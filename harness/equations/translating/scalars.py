"""Finds the scalars that a recorded torch operation got from Python, such as the 2 of ``x / 2``.

A scalar need not be a constant: it may be ``len(x)``, or come from ``.item()``. So the same
argument is looked up in several calls of the model. A scalar reaches an operation as a Python
number, or as a tensor that is filled with one number.

A ``Step`` is a recorded torch operation, and a ``Snapshot`` is a recorded tensor.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gnncheck.equations.translating.tape import Snapshot, Step
from gnncheck.instruments.history import StepKey


class ArgumentKey(NamedTuple):
    """Identifies an argument across calls: its step, and its position among the flat arguments."""

    step: StepKey
    position: int


def keyed_arguments(step: Step) -> dict[ArgumentKey, Any]:
    arguments = _flat([*step.args, *step.kwargs.values()])
    return {ArgumentKey(step.key, position): each for position, each in enumerate(arguments)}


def _flat(arguments: Iterable[Any]) -> Iterator[Any]:
    for each in arguments:
        if isinstance(each, list):
            yield from _flat(each)
        else:
            yield each


def scalar_in(argument: Any) -> float | None:
    """The argument if it is a number, or the one number that fills it if it is a tensor."""
    if isinstance(argument, int | float):
        return float(argument)
    if not isinstance(argument, Snapshot) or not argument.tensor.numel():
        return None
    values = argument.array
    is_uniform = (values == values.flat[0]).all() or np.isnan(values).all()
    return float(values.flat[0]) if is_uniform else None


def scalar_at(step: Step, position: int) -> float | None:
    """The scalar in the step's flattened argument ``position``, or None if that is no scalar."""
    return scalar_in(keyed_arguments(step).get(ArgumentKey(step.key, position)))
