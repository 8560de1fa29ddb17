"""Decides which graphs a model tells apart, or *separates*, from its outputs on copies of them.

A *copy* of a graph has other node numbers, so any gap between two copies is *noise*. Graphs start
in classes. Under each draw of weights, a class splits only across a gap that stands clear of the
noise on either side. So two graphs in different classes are always separated. Graphs that stay
together are tied if their outputs agreed under at least half of the draws, and are otherwise
unsure.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from gnncheck.properties.engine.tolerance import Tolerance, half_the_digits
from gnncheck.properties.power.partition import Partition
from gnncheck.reference.graphs.graph import Array
from gnncheck.reference.graphs.palette import groups_of, number_rows

#: Given a draw of weights, the numbers of some copies, and the positions of some graphs: for each
#: graph a ``[copies, D]`` array of outputs, or None if the model gave no usable output.
Observe: TypeAlias = Callable[[int, range, Array], Sequence[Array | None]]

#: A gap counts when it is this many times the noise of both graphs together.
CLEARANCE = 10
#: The copies that each stage adds. A class goes on to the next stage only while it seems to split.
_STAGES = (range(1), range(1, 2), range(2, 4), range(4, 16))
#: A split normally needs all the stages, since a few copies of a noisy graph can agree by luck.
#: But a stage of at least ``_MANY_GRAPHS`` graphs shows how large the noise can get. A gap that is
#: clear of that worst noise is then accepted after only ``_EARLY_COPIES`` copies.
_EARLY_COPIES = 4
_MANY_GRAPHS = 1000
#: A group is cut along so many coordinates in one step: those that have the most gaps.
_COORDINATES_AT_ONCE = 8


def separate(observe: Observe, within: Array, draws: int, epsilon: float) -> Partition:
    """Sort graphs into the classes that the model tells apart.

    Args:
        observe: runs the model on copies of some of the graphs.
        within: the number of each graph's starting class. Only classmates are compared.
        draws: how many draws of weights to try.
        epsilon: the machine epsilon of the floats that the model computes in.
    """
    num_graphs = len(within)
    classes = groups_of(within)  # Each is an array of the positions of its members.
    draws_tied = np.zeros(num_graphs, int)
    unusable = np.zeros(num_graphs, bool)

    for draw in range(draws):
        ranges = _OutputRanges(epsilon)
        waiting = classes
        classes = []
        for copy_numbers in _STAGES:
            if not waiting:
                break
            which = np.concatenate(waiting)
            ranges.add(which, observe(draw, copy_numbers, which))
            if draw == 0:
                # Drop the graphs on which the model fails, or their classes could never split.
                unusable[list(ranges.failed)] = True
                waiting = [members[~unusable[members]] for members in waiting]

            decided, waiting = _split_where_certain(ranges, waiting, num_copies=copy_numbers.stop)
            for members in decided:
                if len(members) > 1:  # A graph that is alone needs no further draws.
                    classes.append(members)
                    draws_tied[members] += ranges.agree(members)

    # Each graph takes the position of the first in its class as its number.
    numbers = np.arange(num_graphs)
    unsure = np.zeros(num_graphs, bool)
    for members in classes:
        first = members[0]
        numbers[members] = first
        unsure[members] = 2 * draws_tied[first] < draws
    return Partition(number_rows(numbers), unsure, unusable)


def _split_where_certain(
    ranges: "_OutputRanges", classes: Sequence[Array], num_copies: int
) -> tuple[list[Array], list[Array]]:
    """Split each class for which this many copies are enough.

    Returns the resulting classes, and the classes that need more copies first.
    """
    decided = []
    undecided = []
    for members in classes:
        parts = ranges.split(members)
        if len(parts) > 1 and not ranges.is_split_certain(members, len(parts), num_copies):
            undecided.append(members)
        else:
            decided += parts
    return decided, undecided


class _OutputRanges:
    """The range of each output over the copies of each graph, under one draw of weights."""

    def __init__(self, epsilon: float) -> None:
        self.failed: set[int] = set()
        self._epsilon = epsilon
        self._ranges: dict[int, Array] = {}  # For each graph [2, D]: the lowest, and the highest.
        self._graphs_in_last_stage = 0
        self._worst_noise = 0.0  # Of any graph, as a share of its largest output.

    def add(self, which: Array, observed: Sequence[Array | None]) -> None:
        """Widen the ranges of these graphs by their outputs on more copies."""
        self._graphs_in_last_stage = len(which)
        for graph, outputs in zip(which.tolist(), observed, strict=True):  # Each is [copies, D].
            if outputs is None:
                self.failed.add(graph)
                continue
            known = self._ranges.get(graph, outputs)
            if known.shape[1] != outputs.shape[1]:  # The output changed its size.
                self.failed.add(graph)
                continue

            both = np.concatenate([known, outputs])
            low = both.min(axis=0)  # [D]
            high = both.max(axis=0)
            self._ranges[graph] = np.array([low, high])
            noise = (high - low).max(initial=0)
            if noise:
                self._worst_noise = max(self._worst_noise, noise / abs(both).max())

    def split(self, members: Array, least_noise: float = 0) -> list[Array]:
        """The parts into which a class falls, on the copies so far.

        Each graph's noise counts as at least ``least_noise`` times its largest output.
        """
        if self.failed.intersection(members.tolist()):
            return [members]
        parts = []
        # Outputs of different sizes are separated from the start.
        widths = np.array([self._ranges[graph].shape[1] for graph in members.tolist()])
        for alike in groups_of(widths):
            centre, noise, scale = self._measure(members[alike])
            # Each graph is a box, which reaches well past its noise and at least past rounding.
            radius = CLEARANCE * np.maximum(noise, least_noise * scale)
            radius = np.maximum(radius, Tolerance.of_floats(self._epsilon).rounding / 2 * scale)
            parts += [members[alike[part]] for part in _clusters(centre, radius)]
        return parts

    def is_split_certain(self, members: Array, parts: int, num_copies: int) -> bool:
        """Whether this many copies rule out that the class split by luck."""
        if num_copies == _EARLY_COPIES and self._graphs_in_last_stage >= _MANY_GRAPHS:
            return len(self.split(members, self._worst_noise)) == parts
        return num_copies == _STAGES[-1].stop

    def agree(self, members: Array) -> bool:
        """Whether the outputs are equal up to noise, and the noise is no more than rounding."""
        if self.failed.intersection(members.tolist()):
            return False
        centre, noise, scale = self._measure(members)
        allowed = max(2 * noise.max(), Tolerance.of_floats(self._epsilon).rounding * scale.max())
        is_quiet = noise.max() <= half_the_digits(self._epsilon) * scale.max()
        return bool(is_quiet and np.ptp(centre, axis=0).max(initial=0) <= allowed)

    def _measure(self, members: Array) -> tuple[Array, Array, Array]:
        """For each graph: the midpoint of its outputs' range, its noise and its largest output."""
        ranges = np.array([self._ranges[graph] for graph in members.tolist()])  # [graphs, 2, D]
        low, high = ranges[:, 0], ranges[:, 1]
        centre = low / 2 + high / 2  # [graphs, D]. Halving first cannot overflow.
        noise = (high - low).max(axis=1, initial=0)  # [graphs]
        scale = abs(ranges).max(axis=(1, 2), initial=0)  # [graphs]
        return centre, noise, scale


def _clusters(centre: Array, radius: Array) -> Iterator[Array]:
    """Cut boxes into groups wherever, along some coordinate, a gap lies between all of them.

    ``centre`` is ``[boxes, D]`` and ``radius`` is ``[boxes]``. A part may have gaps that the whole
    did not have, so each is cut again.
    """
    waiting = [np.arange(len(centre))]
    while waiting:
        group = waiting.pop()
        counts = _count_gaps_below(centre[group], radius[group]) if len(group) > 1 else None
        if counts is None:
            yield group
        else:
            waiting += [group[part] for part in groups_of(number_rows(counts))]


def _count_gaps_below(centre: Array, radius: Array) -> Array | None:
    """How many gaps lie below each box, along each of a few coordinates. None if there are none."""
    low = centre - radius[:, None]  # [boxes, D]
    high = centre + radius[:, None]

    # Along each coordinate, sort the boxes by where they start. A gap lies before a box that
    # starts after all the earlier ones have ended.
    order = low.argsort(axis=0)
    starts = np.take_along_axis(low, order, axis=0)
    furthest_end = np.maximum.accumulate(np.take_along_axis(high, order, axis=0), axis=0)
    gaps = starts[1:] > furthest_end[:-1]  # [boxes - 1, D]
    if not gaps.any():
        return None

    coordinates = gaps.sum(axis=0).argsort()[-_COORDINATES_AT_ONCE:]
    gaps_below = gaps[:, coordinates].cumsum(axis=0)  # In sorted order, from the second box on.
    counts = np.zeros((len(centre), len(coordinates)), int)
    np.put_along_axis(counts, order[1:, coordinates], gaps_below, axis=0)
    return counts
