"""Examines what is random in a *definition*: a student's or the teacher's function or layer.

A *draw* is the result of one call. A *statistic* is one number that is worked out from a draw, so
that draws of any shape can be compared. This module also records where dropout is applied.

An *examination* is called in the process where the definition runs, on a ``Subject`` that holds the
definition and one call's arguments.
"""

import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from gnncheck.grading.running.answers import Answer
from gnncheck.grading.running.arguments import unpack_all
from gnncheck.grading.running.executor import Subject
from gnncheck.grading.running.measurements import in_training
from gnncheck.instruments.dropout import DropoutRates
from gnncheck.properties.engine.seeding import seeded
from gnncheck.reference.graphs.graph import Array

#: How many calls are sampled.
DRAWS = 500
#: Waves at these frequencies tell sets of whole numbers apart that have one mean and spread.
_FREQUENCIES = np.array([[0.9], [1.7], [2.6]])
#: What feedback calls each statistic that ignores the order of a draw's numbers.
UNORDERED = (
    "how many numbers it holds",
    "how many of its numbers differ",
    "the mean of its numbers",
    "the spread of its numbers",
    "its smallest number",
    "its median",
    "its largest number",
    *["which numbers it holds"] * len(_FREQUENCIES),
)
#: This many evenly spaced numbers of a draw are statistics themselves.
_PLACES = 16
#: What feedback calls each statistic, in the order in which `_statistics` gives them.
STATISTICS = (
    *UNORDERED,
    "how far each number is from the one before",
    "how often a number is the one before last",
    *["which number stands at which place"] * _PLACES,
)


@dataclass(frozen=True)
class Draws:
    """An examination: ``[DRAWS, statistics]``, for repeated calls on the same arguments."""

    seed: int

    def __call__(self, subject: Subject) -> Array:
        rows = []
        with seeded(self.seed):
            for _ in range(DRAWS):
                result = subject.invoke(subject.instance, unpack_all(subject.request.arguments))
                rows.append(_statistics(Answer.of(result)))
        return np.array(rows, np.float32)


def _statistics(draw: Answer) -> list[float]:
    """A number for each entry of ``STATISTICS``. Strings and Nones count as their hashes."""
    words = [zlib.crc32(ascii(word).encode()) % 1000 for word in draw.words]
    numbers = np.concatenate([draw.numbers, words])
    count = len(numbers)
    if not count:
        return [0.0] * len(STATISTICS)
    rising = np.sort(numbers)
    return [
        count,
        len(np.unique(numbers.astype(np.float32))),
        numbers.mean(),
        numbers.std(),
        *rising[[0, count // 2, -1]],
        *np.cos(_FREQUENCIES * numbers).mean(axis=1),
        np.abs(np.diff(numbers)).sum() / count,
        np.count_nonzero(numbers[2:] == numbers[:-2]) / count,
        *numbers[np.arange(_PLACES) * count // _PLACES],
    ]


def dropout_sites(subject: Subject) -> list[list[float]]:
    """An examination: for each dropout in training mode, its rate and two sums of what it is given.

    Nothing is dropped meanwhile. The sums are over the positive values, so they are the same on
    both sides of a ReLU, and in any layout.
    """
    rates = DropoutRates()
    watcher = _DropoutSites(rates)
    with seeded(0), in_training(subject.instance), rates, watcher:
        subject.invoke(subject.instance, unpack_all(subject.request.arguments))
    return watcher.sites


class _DropoutSites(TorchFunctionMode):
    """Records the rate and the sums of each dropout.

    Enter it inside ``rates``, which switches dropout off and notes the rate of each call.
    """

    def __init__(self, rates: DropoutRates) -> None:
        super().__init__()
        self._rates = rates
        self.sites: list[list[float]] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._rates.rates.clear()
        result = func(*args, **(kwargs or {}))
        for rate in list(self._rates.rates):
            values = result if isinstance(result, torch.Tensor) else result[0]
            positive = values.detach().double().clamp(min=0)
            self.sites.append([rate, float(positive.sum()), float(positive.square().sum())])
        return result
