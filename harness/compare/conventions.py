"""Conventions under which two sides hold the same numbers, but for a sign or a count of heads.

Each gives candidates: one side's ``Unknowns`` with some of them rescaled, for the matcher to try.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from gnncheck.compare.side import by_name
from gnncheck.compare.unknowns import Unknowns
from gnncheck.reference.graphs.graph import Array


class _Half(NamedTuple):
    """Of a matrix that takes two inputs side by side: the first or the second along an axis."""

    axis: int
    place: int


#: The likeliest first: in torch's ``[outputs, inputs]``, the columns of the second input.
_HALVES = [_Half(axis, place) for axis in (1, 0) for place in (1, 0)]


def weight_sets(unknowns: Unknowns) -> list[list[str]]:
    """Sets of names to try: such as all ``convs.N.bias`` together, and then each weight alone."""
    recurring = defaultdict(list)
    for weight in unknowns.side.weights:
        recurring[re.sub(r"\d+", "", weight.name, count=1)].append(weight.name)
    together = [names for names in recurring.values() if len(names) > 1]
    return [*together, *([weight.name] for weight in unknowns.side.weights)]


def led_by(unknowns: Unknowns, names: list[str], half: _Half | None = None) -> Array:
    """A mask of the unknowns in these weights, or only in that half of each that is a matrix."""
    marked = np.zeros(len(unknowns.group), bool)
    views = by_name(unknowns.side.weights, marked)
    for name in names:
        view = views[name]
        if half is None:
            view[...] = True
        elif view.ndim == 2 and view.shape[half.axis] % 2 == 0:
            np.split(view, 2, half.axis)[half.place][...] = True
    return np.asarray(marked[unknowns.leaders])


def averaged(unknowns: Unknowns) -> Iterator[Unknowns]:
    """Candidates in which an unknown is the mean of its entries, and not their sum.

    That suits a bias for each head, where the heads are averaged.
    """
    is_shared = unknowns.group_sizes > 1
    if not is_shared.any():
        return
    yield unknowns.scaled(unknowns.group_sizes)
    for names in weight_sets(unknowns):
        chosen = is_shared & led_by(unknowns, names)
        if chosen.any() and (chosen != is_shared).any():
            yield unknowns.scaled(np.where(chosen, unknowns.group_sizes, 1))


def with_signs_reversed(unknowns: Unknowns) -> Iterator[Unknowns]:
    """Candidates with some weights, a whole layer or half of a matrix negated.

    They suit ``x_i - x_j`` in place of ``x_j - x_i``, or a gate ``z`` in place of ``1 - z``.
    """
    sets = weight_sets(unknowns)
    layers = defaultdict(list)
    for weight in unknowns.side.weights:
        layers[weight.name.rpartition(".")[0]].append(weight.name)
    whole_layers = [names for names in layers.values() if len(names) > 1]

    wholes = (led_by(unknowns, names) for names in (*sets, *whole_layers))
    halves = (led_by(unknowns, names, half) for names in sets for half in _HALVES)
    for candidate in chain(wholes, halves):
        chosen = candidate & ~unknowns.is_variance
        if chosen.any():
            yield unknowns.scaled(np.where(chosen, -1, 1))
