"""Sets of items, such as labels or pairs of nodes, each of which is one integer.

A set is a sorted array without repeats. A *step* is one backward pass of training.
"""

import weakref
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from gnncheck.reference.graphs.graph import Array
from gnncheck.scripts.auditing.following.flows import digest
from gnncheck.scripts.auditing.following.lineage import NOWHERE, ROOT_SHIFT, Numbered

NO_ITEMS: Array = np.empty(0, np.int64)
#: A set remembers so many of the arrays that it was given, to skip them when they come again.
_MOST_DIGESTS = 256
#: New items wait until they are as many as the set's own, or as this, and are then sorted in.
_FEWEST_TO_SORT = 20_000


def as_set(items: Array) -> Array:
    """The items in order, each once."""
    ordered = np.sort(items)
    return ordered[_is_first(ordered)]


def union(sets: Sequence[Array]) -> Array:
    return as_set(np.concatenate([NO_ITEMS, *sets]))


def _is_first(ordered: Array) -> Array:
    is_first = np.ones(len(ordered), bool)
    is_first[1:] = ordered[1:] != ordered[:-1]
    return is_first


def are_in(items: Array, ordered: Array) -> Array:
    """Whether each item is in a set."""
    if not len(ordered):
        return np.zeros(len(items), bool)
    places = np.searchsorted(ordered, items).clip(max=len(ordered) - 1)
    found: Array = ordered[places] == items
    return found


class Entries(NamedTuple):
    """Entries of the script's arrays by their numbers, and weak references to those arrays.

    Each array is a *root*. An entry's number has its root's number above ``ROOT_SHIFT`` bits.
    """

    numbers: Array
    roots: list[weakref.ref[Numbered]]

    @classmethod
    def of(cls, numbers: Array, roots: Iterable[Numbered]) -> "Entries":
        """The entries with these numbers, without those that came from no array."""
        return cls(numbers[numbers != NOWHERE], [weakref.ref(root) for root in roots])

    def lasting(self) -> Array:
        """The numbers of the entries whose array still exists.

        An array that was made for one step identifies nothing.
        """
        alive = [root.number for each in self.roots if (root := each())]
        if len(alive) == len(self.roots):
            return self.numbers
        return self.numbers[np.isin(self.numbers >> ROOT_SHIFT, alive)]


class TrainedItems:
    """A growing set that remembers the step at which each item first came."""

    def __init__(self) -> None:
        self._items, self._steps = NO_ITEMS, np.empty(0, np.int32)
        self._waiting: list[tuple[Array, int]] = []
        self._waiting_count = 0
        self._digests: set[tuple[int, ...]] = set()

    def add(self, items: Array, step: int) -> None:
        key = digest(items)
        if key in self._digests or not len(items):
            return
        if len(self._digests) >= _MOST_DIGESTS:
            self._digests.clear()
        self._digests.add(key)
        self._waiting.append((items, step))
        self._waiting_count += len(items) + 50  # An array costs about as much as 50 items.
        if self._waiting_count > max(len(self._items), _FEWEST_TO_SORT):
            self._sort_in()

    def all(self) -> Array:
        self._sort_in()
        return self._items

    def before(self, step: int) -> Array:
        """The items that first came before this step."""
        items = self.all()
        return items[self._steps < step]

    @property
    def came_at_once(self) -> bool:
        """Whether all came in one step, as when each step trains on the whole training set."""
        return len(self.all()) > 0 and bool((self._steps == self._steps[0]).all())

    def _sort_in(self) -> None:
        """Merge the waiting items into the set."""
        if not self._waiting:
            return
        items = np.concatenate([self._items, *(each for each, _ in self._waiting)])
        steps = [np.full(len(each), step, np.int32) for each, step in self._waiting]
        order = np.argsort(items, kind="stable")  # Of equal items, the earliest comes first.
        firsts = order[_is_first(items[order])]
        self._items, self._steps = items[firsts], np.concatenate([self._steps, *steps])[firsts]
        self._waiting, self._waiting_count = [], 0
