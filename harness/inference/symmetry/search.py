"""Finds which arrays of a call must be renumbered together for the model's outputs to stay.

A *place* is a spot where an array may refer to the nodes, or to another set such as the edges:

- an ``Axis`` with a row for each node;
- the ``IndexValues`` of an integer array that holds node ids;
- ``EntryRows``, an array with a row for each stored entry of a sparse adjacency matrix.

A model *respects* a group of places if renumbering them all alike at most reorders its outputs.
A group that the model respects is a *symmetry*. For a GCN, axis 0 of ``x`` and the values of
``edge_index`` together are a symmetry, and neither is a symmetry alone.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property, partial
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnncheck.inference.symmetry.calls import ExampleCall
from gnncheck.inference.symmetry.distinct_values import is_mostly_repeats, with_distinct_values
from gnncheck.inference.symmetry.orders import trial_orders
from gnncheck.inference.symmetry.places import (
    Arrays,
    Axis,
    EntryRows,
    Place,
    places_of_size,
    renumbered,
)
from gnncheck.inference.symmetry.same_outputs import (
    Outputs,
    differs_only_in_row,
    is_same_or_reordered,
    outputs_agree,
)
from gnncheck.reference.graphs.graph import Array

#: The most groups to try in one pass over the candidates. Most groups fail after a single call.
_MOST_GROUPS = 64


class PlaceGroup(NamedTuple):
    """Places that are renumbered together, as referring to one set of ``size`` members."""

    size: int
    places: frozenset[Place]


class _Baseline(NamedTuple):
    """The call that all others are compared with: the example, with some arrays ``replaced``."""

    replaced: dict[str, Tensor]
    outputs: Outputs | None  # None if the model raised.


class SymmetrySearch:
    """Runs one call again and again, with different places renumbered."""

    def __init__(self, call: ExampleCall) -> None:
        self._call = call
        # These two remember answers that took calls of the model.
        self._affects_outputs: dict[str, bool] = {}
        self._is_respected: dict[PlaceGroup, bool] = {}

    @cached_property
    def _baseline(self) -> _Baseline:
        """The example with its repeated floats made distinct, if the model runs well on that.

        Among equal values, such as edge weights that are all 1, a wrong group seems respected.
        """
        replaced = {
            path: with_distinct_values(array)
            for path, array in self._call.arrays.items()
            if is_mostly_repeats(array)
        }
        outputs = self._call.outputs(replaced)
        if outputs and all(np.isfinite(values).all() for values in outputs.values()):
            return _Baseline(replaced, outputs)
        return _Baseline({}, self._call.outputs({}))

    @property
    def arrays(self) -> dict[str, Tensor]:
        """The arrays of the baseline call, by path."""
        return self._call.arrays | self._baseline.replaced

    def find_symmetry(
        self, size: int, required: Collection[Place], proposed: Collection[Place] = ()
    ) -> PlaceGroup | None:
        """A smallest symmetry that includes the ``required`` places, or None if none is found.

        The groups that differ least from the ``proposed`` places are tried first.
        """
        if size < 2 or not self._baseline.outputs or not self.places_that_matter(required, size):
            return None
        others = [place for place in places_of_size(self.arrays, size) if place not in required]
        optional = self.places_that_matter(others, size)
        first_guess = frozenset(required) | {place for place in optional if place in proposed}
        for toggled in islice(_subsets(optional), _MOST_GROUPS):
            # A toggled place is added to the first guess if it is absent, and else dropped.
            group = PlaceGroup(size, first_guess ^ toggled)
            if self.respects(group):
                droppable = [place for place in optional if place in group.places]
                return self._smallest_within(group, droppable)
        return None

    def _smallest_within(self, symmetry: PlaceGroup, droppable: Sequence[Place]) -> PlaceGroup:
        """The smallest symmetry that is left when some of the ``droppable`` places are dropped.

        The symmetry that was found may be the union of two. In a graph with 4 nodes and 4 edges,
        renumbering both the nodes and the edges by one permutation keeps the outputs too.
        """
        smallest = symmetry
        for dropped in islice(_subsets(droppable), _MOST_GROUPS):
            rest = PlaceGroup(symmetry.size, symmetry.places - dropped)
            if len(rest.places) < len(smallest.places) and self.respects(rest):
                smallest = rest
        return smallest

    def respects(self, group: PlaceGroup) -> bool:
        """Whether renumbering these places leaves each output as it was, or only reorders it."""
        if group not in self._is_respected:
            orders = self._orders(group.size)
            keeps_outputs = (self._keeps_outputs(group.places, order) for order in orders)
            self._is_respected[group] = bool(orders) and all(keeps_outputs)
        return self._is_respected[group]

    def _keeps_outputs(self, places: Collection[Place], order: Tensor) -> bool:
        changes = renumbered(self.arrays, places, order)
        return self._each_output_passes(changes, partial(is_same_or_reordered, order=order.numpy()))

    def places_that_matter(self, places: Collection[Place], size: int) -> list[Place]:
        """The places whose renumbering changes an array that the model's outputs depend on."""
        return [
            place
            for place in places
            if self._renumbering_changes(place, size) and self.affects_outputs(place.path)
        ]

    def _renumbering_changes(self, place: Place, size: int) -> bool:
        """Whether renumbering this place changes its array. A constant vector stays the same."""
        array = self.arrays[place.path]
        if isinstance(place, EntryRows):
            # These rows move only with their matrix, so ask whether any two of them differ.
            return bool((array != array[:1]).any())
        if array.layout != torch.strided:
            return True  # torch.equal takes no sparse arrays, and a graph nearly always changes.
        for order in self._orders(size):
            if not torch.equal(array, renumbered(self.arrays, [place], order)[place.path]):
                return True
        return False

    def affects_outputs(self, path: str) -> bool:
        """Whether the outputs change when this array is zeroed. A graph's labels do not."""
        if path not in self._affects_outputs:
            after = self._outputs_with({path: torch.zeros_like(self.arrays[path])})
            self._affects_outputs[path] = not outputs_agree(self._baseline.outputs, after)
        return self._affects_outputs[path]

    def has_output_axis(self, length: int) -> bool:
        """Whether some output has an axis of this length."""
        outputs = self._baseline.outputs or {}
        return any(length in values.shape for values in outputs.values())

    def rows_are_independent(self, place: Axis) -> bool:
        """Whether each row along an axis affects only its own row of the outputs, as samples do.

        The first row is overwritten with the last, and in a second call the last with the first.
        """
        array = self.arrays[place.path].to_dense()
        num_rows = array.shape[place.axis]
        first, last = 0, num_rows - 1
        for overwritten, copied in ((first, last), (last, first)):
            changed = array.clone()
            changed.select(place.axis, overwritten).copy_(array.select(place.axis, copied))
            keeps_other_rows = partial(differs_only_in_row, row=overwritten, num_rows=num_rows)
            if not self._each_output_passes({place.path: changed}, keeps_other_rows):
                return False
        return True

    def _each_output_passes(self, changes: Arrays, test: Callable[[Array, Array], bool]) -> bool:
        """Whether the model runs with these changes, and each output passes the test."""
        before, after = self._baseline.outputs, self._outputs_with(changes)
        if not before or not after or before.keys() != after.keys():
            return False
        return all(test(before[path], after[path]) for path in before)

    def _outputs_with(self, changes: Arrays) -> Outputs | None:
        return self._call.outputs({**self._baseline.replaced, **changes})

    def _orders(self, size: int) -> list[Tensor]:
        """The permutations of ``[size]`` with which a renumbering is tried."""
        return trial_orders(self._call.arrays.values(), size)


def _subsets(places: Sequence[Place]) -> Iterator[frozenset[Place]]:
    """All subsets of the places, the smallest first."""
    for count in range(len(places) + 1):
        yield from map(frozenset, combinations(places, count))
