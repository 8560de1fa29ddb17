"""Decides which graphs a model separates, from its outputs on relabelled copies of them.

Graphs start in classes. A class splits only across a gap that stands clear of the noise between
copies of the graphs on either side, so two graphs in different classes are always separated.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from gnncheck.properties.engine.tolerance import Tolerance
from gnncheck.properties.power.partition import Partition
from gnncheck.reference.graphs.graph import Array
from gnncheck.reference.graphs.palette import groups_of, number_rows

#: Given a draw of weights, the numbers of some copies, and the positions of some graphs: for each
#: graph a ``[copies, D]`` array of outputs, or None if the model gave no usable output.
Observe: TypeAlias = Callable[[int, range, Array], Sequence[Array | None]]

#: A gap counts when it is this many times the noise of both graphs together.
CLEARANCE = 10
#: A class gets more copies for as long as it seems to split.
_STAGES = (range(1), range(1, 2), range(2, 4), range(4, 16))
#: Four copies settle a gap that is also clear of the worst noise among at least this many graphs.
#: Among few graphs, one pair alone may be noisy, and four copies of it can agree by luck.
_EARLY_COPIES, _WITNESSES = 4, 1000
_COORDINATES_AT_ONCE = 8


def separate(observe: Observe, within: Array, draws: int, epsilon: float) -> Partition:
    """Compare the graphs that share a number in ``within``. ``epsilon`` is that of the floats."""
    classes = groups_of(within)
    clean_ties, unusable = np.zeros(len(within), int), np.zeros(len(within), bool)
    for draw in range(draws):
        outputs = _Outputs(epsilon)
        waiting, classes = classes, []
        for copies in _STAGES:
            if not waiting:
                break
            which = np.concatenate(waiting)
            outputs.add(which, observe(draw, copies, which))
            if draw == 0:  # Or one graph on which the model fails would leave all in doubt.
                unusable[list(outputs.failed)] = True
                waiting = [members[~unusable[members]] for members in waiting]
            undecided = []
            for members in waiting:
                parts = outputs.split(members)
                if len(parts) > 1 and not outputs.settles(members, len(parts), copies.stop):
                    undecided.append(members)
                    continue
                for part in parts:
                    if len(part) > 1:
                        classes.append(part)
                        clean_ties[part] += outputs.agree(part)
            waiting = undecided
    numbers, unsure = np.arange(len(within)), np.zeros(len(within), bool)
    for members in classes:
        numbers[members], unsure[members] = members[0], 2 * clean_ties[members[0]] < draws
    return Partition(number_rows(numbers), unsure, unusable)


class _Outputs:
    """The range of each output over the copies of each graph, under one draw of weights."""

    def __init__(self, epsilon: float) -> None:
        self.failed: set[int] = set()
        self._epsilon = epsilon
        self._ranges: dict[int, Array] = {}
        self._latest = 0
        self._worst_noise = 0.0

    def add(self, which: Array, observed: Sequence[Array | None]) -> None:
        self._latest = len(which)
        for graph, copies in zip(which.tolist(), observed, strict=True):
            known = self._ranges.get(graph, copies)
            if copies is None or known is None or known.shape[1] != copies.shape[1]:
                self.failed.add(graph)
                continue
            both = np.concatenate([known, copies])
            low, high = self._ranges[graph] = np.array([both.min(axis=0), both.max(axis=0)])
            if noise := (high - low).max(initial=0):
                self._worst_noise = max(self._worst_noise, noise / abs(both).max())

    def split(self, members: Array, least_noise: float = 0) -> list[Array]:
        """The parts of a class. ``least_noise`` is a share of each graph's largest output."""
        if self.failed.intersection(members.tolist()):
            return [members]
        parts = []
        widths = np.array([self._ranges[graph].shape[1] for graph in members.tolist()])
        for alike in groups_of(widths):
            centre, noise, scale = self._measure(members[alike])
            radius = CLEARANCE * np.maximum(noise, least_noise * scale)
            radius = np.maximum(radius, Tolerance.of_floats(self._epsilon).rounding / 2 * scale)
            parts += [members[alike[part]] for part in _clusters(centre, radius)]
        return parts

    def settles(self, members: Array, parts: int, copies: int) -> bool:
        """Whether so many copies rule out that the class split by luck."""
        if copies == _EARLY_COPIES and self._latest >= _WITNESSES:
            return len(self.split(members, self._worst_noise)) == parts
        return copies == _STAGES[-1].stop

    def agree(self, members: Array) -> bool:
        """Whether the outputs are equal up to noise, and the noise is no more than rounding."""
        if self.failed.intersection(members.tolist()):
            return False
        centre, noise, scale = self._measure(members)
        allowed = max(2 * noise.max(), Tolerance.of_floats(self._epsilon).rounding * scale.max())
        is_quiet = noise.max() <= self._epsilon**0.5 * scale.max()
        return bool(is_quiet and np.ptp(centre, axis=0).max(initial=0) <= allowed)

    def _measure(self, members: Array) -> tuple[Array, Array, Array]:
        """Each graph's middle output, its noise and its largest output."""
        ranges = np.array([self._ranges[graph] for graph in members.tolist()])
        low, high = ranges[:, 0], ranges[:, 1]
        noise = (high - low).max(axis=1, initial=0)
        return low / 2 + high / 2, noise, abs(ranges).max(axis=(1, 2), initial=0)


def _clusters(centre: Array, radius: Array) -> Iterator[Array]:
    """Cut boxes into groups wherever, along some coordinate, a gap lies between all of them."""
    waiting = [np.arange(len(centre))]
    while waiting:
        group = waiting.pop()
        if len(group) > 1:
            points, reach = centre[group], radius[group, None]
            order = (points - reach).argsort(axis=0)
            low, high = (np.take_along_axis(points + r, order, axis=0) for r in (-reach, reach))
            gaps = low[1:] > np.maximum.accumulate(high, axis=0)[:-1]
            if gaps.any():
                best = gaps.sum(axis=0).argsort()[-_COORDINATES_AT_ONCE:]
                sides = np.zeros((len(group), len(best)), int)
                np.put_along_axis(sides, order[1:, best], gaps[:, best].cumsum(axis=0), axis=0)
                waiting += [group[part] for part in groups_of(number_rows(sides))]
                continue
        yield group
