"""Finds the numbers that a recorded operation got from Python, such as the 2 of ``x / 2``.

Such a number need not be a constant: it may be ``len(x)``, or come from ``.item()``. It reaches the
operation as it is, or as a tensor that is filled with it.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gnncheck.equations.translating.tape import Snapshot, Step
from gnncheck.instruments.history import StepKey


class ArgumentKey(NamedTuple):
    """Identifies a number across calls: its step, and its place among the step's arguments."""

    step: StepKey
    place: int


def keyed_arguments(step: Step) -> dict[ArgumentKey, Any]:
    arguments = _flat([*step.args, *step.kwargs.values()])
    return {ArgumentKey(step.key, place): each for place, each in enumerate(arguments)}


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


def scalar_at(step: Step, place: int) -> float | None:
    return scalar_in(keyed_arguments(step).get(ArgumentKey(step.key, place)))
