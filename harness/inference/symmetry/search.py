"""Finds the groups of places that a model lets be renumbered together.

A place is an axis of an array, or the values of an index. For a GCN, axis 0 of ``x`` and the values
of ``edge_index`` form such a group: permuting them alike only permutes the output.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnncheck.inference.example.sparse import stored_entries, with_entries
from gnncheck.inference.symmetry.calls import ExampleCall, Outputs, comparable
from gnncheck.inference.symmetry.places import Axis, Follower, Place, places_of_size, renumbered
from gnncheck.properties.engine.tolerance import ROUGHLY
from gnncheck.reference.graphs.graph import Array

#: One search tries at most this many groups, and most of them take one call.
_MOST_GROUPS = 64
#: An array has ties if at most this share of its values are distinct.
_MOST_DISTINCT = 0.25
#: Ties are broken by scaling each value by a factor from this range.
_UNTYING_FACTORS = (0.6, 1.0)


class Symmetry(NamedTuple):
    """Places that number one set of ``size`` rows."""

    size: int
    places: frozenset[Place]


class _Baseline(NamedTuple):
    """The arrays that are changed to break ties, and what the call then gives."""

    untied: dict[str, Tensor]
    outputs: Outputs | None


class SymmetrySearch:
    """Runs one call again and again, with different places renumbered.

    Repeated floats are first made distinct, since such ties make wrong groups seem to hold.
    """

    def __init__(self, call: ExampleCall) -> None:
        self._call = call
        self._is_read: dict[str, bool] = {}
        self._respected: dict[Symmetry, bool] = {}

    @cached_property
    def _baseline(self) -> _Baseline:
        """The call with its ties broken, or as given if it then raises or is not finite."""
        tied = {path: array for path, array in self._call.arrays.items() if _has_ties(array)}
        untied = {path: _without_ties(array) for path, array in tied.items()}
        outputs = self._call.outputs(untied)
        if outputs and all(np.isfinite(values).all() for values in outputs.values()):
            return _Baseline(untied, outputs)
        return _Baseline({}, self._call.outputs({}))

    @property
    def arrays(self) -> dict[str, Tensor]:
        return self._call.arrays | self._baseline.untied

    def nearest(
        self, size: int, required: Collection[Place], proposed: Collection[Place] = ()
    ) -> Symmetry | None:
        """The smallest symmetry that moves the ``required`` places, if one is found.

        The groups that differ least from the ``proposed`` one are tried first.
        """
        if size < 2 or not self._baseline.outputs or not self.telling(required, size):
            return None
        others = [place for place in places_of_size(self.arrays, size) if place not in required]
        optional = self.telling(others, size)
        start = frozenset(required) | {place for place in optional if place in proposed}
        for toggled in islice(_subsets(optional), _MOST_GROUPS):
            group = Symmetry(size, start ^ toggled)  # Each is added if absent, and else dropped.
            if self.respects(group):
                droppable = [place for place in optional if place in group.places]
                return self._smallest_in(group, droppable)
        return None

    def _smallest_in(self, whole: Symmetry, optional: Sequence[Place]) -> Symmetry:
        """The smallest symmetry that is left when some ``optional`` places are dropped.

        Two sets of one size, such as 4 nodes and 4 edges, can be renumbered as one too.
        """
        smallest = whole
        for dropped in islice(_subsets(optional), _MOST_GROUPS):
            part = Symmetry(whole.size, whole.places - dropped)
            if len(part.places) < len(smallest.places) and self.respects(part):
                smallest = part
        return smallest

    def respects(self, group: Symmetry) -> bool:
        """Whether renumbering these places leaves each output as it was, or renumbers it."""
        if group not in self._respected:
            orders = self._orders(group.size)
            is_kept = (self._follows(group.places, order) for order in orders)
            self._respected[group] = bool(orders) and all(is_kept)
        return self._respected[group]

    def _follows(self, places: Collection[Place], order: Tensor) -> bool:
        untied, before = self._baseline
        after = self._call.outputs(untied | renumbered(self.arrays, places, order))
        if not before or not after or before.keys() != after.keys():
            return False
        return all(_is_renumbered(before[path], after[path], order.numpy()) for path in before)

    def telling(self, places: Collection[Place], size: int) -> list[Place]:
        """The places that matter: renumbering changes their array, and the model reads it."""
        return [each for each in places if self._changes(each, size) and self.is_read(each.path)]

    def _changes(self, place: Place, size: int) -> bool:
        array = self.arrays[place.path]
        if isinstance(place, Follower):
            return bool((array != array[:1]).any())
        moved = (renumbered(self.arrays, [place], order) for order in self._orders(size))
        return array.layout != torch.strided or any(
            not torch.equal(array, each[place.path]) for each in moved
        )

    def is_read(self, path: str) -> bool:
        """Whether the outputs depend on this array, as they do not on a graph's labels."""
        if path not in self._is_read:
            untied, before = self._baseline
            after = self._call.outputs(untied | {path: torch.zeros_like(self.arrays[path])})
            self._is_read[path] = not outputs_agree(before, after)
        return self._is_read[path]

    def has_output_axis(self, size: int) -> bool:
        return any(size in values.shape for values in (self._baseline.outputs or {}).values())

    def keeps_apart(self, place: Axis) -> bool:
        """Whether each row along an axis reaches only its own row of the outputs, as samples do."""
        untied, before = self._baseline
        array = self.arrays[place.path].to_dense()
        size = array.shape[place.axis]
        for changed, copied in ((0, size - 1), (size - 1, 0)):
            other = array.clone()
            other.select(place.axis, changed).copy_(array.select(place.axis, copied))
            after = self._call.outputs(untied | {place.path: other})
            if not before or not after or before.keys() != after.keys():
                return False
            if not all(_differs_only_in(before[p], after[p], changed, size) for p in before):
                return False
        return True

    def _orders(self, size: int) -> list[Tensor]:
        """A rotation and a shuffle, each within the graphs that the example seems to mark off."""
        blocks = np.split(np.arange(size), _boundaries(self._call.arrays.values(), size))
        rng = np.random.default_rng(size)
        rotated = np.concatenate([np.roll(block, 1) for block in blocks])
        shuffled = np.concatenate([rng.permutation(block) for block in blocks])
        moving = [order for order in (rotated, shuffled) if (order != np.arange(size)).any()]
        return [torch.from_numpy(order) for order in moving]


def _subsets(places: Sequence[Place]) -> Iterator[frozenset[Place]]:
    """All subsets of the places, the smallest first."""
    for count in range(len(places) + 1):
        yield from map(frozenset, combinations(places, count))


def _boundaries(arrays: Collection[Tensor], size: int) -> list[int]:
    """Where a graph may end. A model may rely on a sorted batch vector, or on padding last."""
    dense = [array for array in arrays if array.layout == torch.strided]
    return sorted({place for array in dense for place in _boundaries_in(array, size)})


def _boundaries_in(array: Tensor, size: int) -> list[int]:
    if array.dtype == torch.bool and array.shape[1:] == (size,):  # A mask: [graphs, size].
        changes = _changes_along_rows(array)
        is_padding = len(changes) <= len(array)  # Each graph's nodes end once at most.
        return changes if is_padding else []

    is_index_vector = array.dim() == 1 and len(array) > 1 and not array.is_floating_point()
    if not is_index_vector or (array[1:] < array[:-1]).any():
        return []
    if int(array[0]) == 0 and int(array[-1]) == size:  # Where each graph starts: [0, 3, 7].
        return list(array.tolist())
    is_batch_vector = len(array) == size and len(array.unique()) < size  # [0, 0, 1, 1, 1]
    return _changes_along_rows(array) if is_batch_vector else []


def _changes_along_rows(array: Tensor) -> list[int]:
    """The place along the last axis of each entry that differs from the one before it."""
    differs = array[..., 1:] != array[..., :-1]
    return list((differs.nonzero()[:, -1] + 1).tolist())


def _has_ties(array: Tensor) -> bool:
    """Whether it holds floats that are mostly repeats, as weights of one and one-hot rows are."""
    if not array.is_floating_point():
        return False
    values = array if array.layout == torch.strided else stored_entries(array).values
    present = values[values != 0]
    return len(present) > 0 and len(present.unique()) <= _MOST_DISTINCT * len(present)


def _without_ties(array: Tensor) -> Tensor:
    """Each value a little smaller. Zeros stay, and so does a matrix's symmetry."""
    if array.layout != torch.strided:
        indices, values = stored_entries(array)
        return with_entries(array, indices, _without_ties(values))
    factors = torch.from_numpy(
        np.random.default_rng(0).uniform(*_UNTYING_FACTORS, tuple(array.shape))
    )
    if array.dim() > 1 and torch.equal(array, array.mT):
        factors = (factors + factors.mT) / 2
    return array * factors.to(array.dtype)


def outputs_agree(before: Outputs | None, after: Outputs | None) -> bool:
    """Whether two calls gave the same outputs. None stands for a call that raised."""
    if before is None or after is None or before.keys() != after.keys():
        return False
    return all(ROUGHLY.agree(before[path], after[path]) for path in before)


def _is_renumbered(before: Array, after: Array, order: Array) -> bool:
    """Whether ``after`` is ``before`` with any of its axes, or none, put in this order."""
    axes = [axis for axis, size in enumerate(before.shape) if size == len(order)]
    if not axes:  # Its rows may be flattened, pooled, or the entries of a sparse matrix.
        return holds_same_values(before, after)
    for count in range(len(axes) + 1):
        for moved in combinations(axes, count):
            expected = before
            for axis in moved:
                expected = expected.take(order, axis)
            if ROUGHLY.agree(expected, after):
                return True
    return False


def holds_same_values(before: Array, after: Array) -> bool:
    """Whether two arrays hold roughly the same values, in any order."""
    return ROUGHLY.agree(np.sort(before, axis=None), np.sort(after, axis=None))


def keeps_values(before: Mapping[str, Array], after: Mapping[str, Array]) -> bool:
    """Whether each output of one call comes back from another, with its values in any order."""
    outputs = comparable(dict(before))
    return all(path in after and holds_same_values(outputs[path], after[path]) for path in outputs)


def _differs_only_in(before: Array, after: Array, row: int, size: int) -> bool:
    """Whether they agree outside this row, along some axis of length ``size``."""
    axes = [axis for axis, length in enumerate(before.shape) if length == size]
    return before.shape == after.shape and any(
        ROUGHLY.agree(np.delete(before, row, axis), np.delete(after, row, axis)) for axis in axes
    )
