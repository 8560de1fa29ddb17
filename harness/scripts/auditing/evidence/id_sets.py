"""Sets of ids. An id is an integer that stands for one label, node, graph or pair of nodes.

A set is a sorted array without repeats. A *step* is one backward pass of training. The id of a
label says which of the script's arrays it is in, its ``SourceArray``, and where in that array.
"""

import weakref
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from gnncheck.reference.graphs.graph import Array
from gnncheck.scripts.auditing.tracking.arrays import checksum
from gnncheck.scripts.auditing.tracking.history import CallSite
from gnncheck.scripts.auditing.tracking.origins import NO_ID, SourceArray, source_numbers_of

NO_IDS: Array = np.empty(0, np.int64)
#: A set remembers this many of the arrays that it was given, to skip them when they come again.
_MOST_CHECKSUMS = 256
#: Sorting is slow, so new ids wait until there are at least this many.
_FEWEST_TO_SORT = 20_000
#: A waiting array takes about as much memory as this many ids, besides its own.
_OVERHEAD_OF_AN_ARRAY = 50
#: An array that still exists this many steps after its use belongs to the data set.
_STEPS_TO_LAST = 3
#: The labels of a batch are *lost* if their array is gone by then. A loss's labels count as lost
#: as a whole if it has more than this many lost batches for each batch that is kept.
_LOST_PER_KEPT = 0.1


def as_set(ids: Array) -> Array:
    """The ids in order, each once."""
    ordered = np.sort(ids)
    return ordered[_is_first(ordered)]


def union(sets: Sequence[Array]) -> Array:
    return as_set(np.concatenate([NO_IDS, *sets]))


def _is_first(ordered: Array) -> Array:
    is_first = np.ones(len(ordered), bool)
    is_first[1:] = ordered[1:] != ordered[:-1]
    return is_first


def are_in(ids: Array, ordered: Array) -> Array:
    """Whether each id is in a set."""
    if not len(ordered):
        return np.zeros(len(ids), bool)
    places = np.searchsorted(ordered, ids).clip(max=len(ordered) - 1)
    found: Array = ordered[places] == ids
    return found


class TrainedIds:
    """A growing set that remembers the step at which each id first came."""

    def __init__(self) -> None:
        self._ids, self._steps = NO_IDS, np.empty(0, np.int32)
        self._waiting: list[tuple[Array, int]] = []
        self._waiting_size = 0
        self._checksums: set[tuple[int, ...]] = set()

    def add(self, ids: Array, step: int) -> None:
        key = checksum(ids)
        if key in self._checksums or not len(ids):
            return
        if len(self._checksums) >= _MOST_CHECKSUMS:
            self._checksums.clear()
        self._checksums.add(key)
        self._waiting.append((ids, step))
        self._waiting_size += len(ids) + _OVERHEAD_OF_AN_ARRAY
        if self._waiting_size > max(len(self._ids), _FEWEST_TO_SORT):
            self._sort_in()

    def all(self) -> Array:
        self._sort_in()
        return self._ids

    def before(self, step: int) -> Array:
        """The ids that first came before this step."""
        ids = self.all()
        return ids[self._steps < step]

    @property
    def size_at_least(self) -> int:
        """A lower bound on its size, which takes no sorting."""
        return len(self._ids)

    @property
    def is_full_batch(self) -> bool:
        """Whether all ids came in one step, as when each step trains on the whole training set."""
        return len(self.all()) > 0 and bool((self._steps == self._steps[0]).all())

    def _sort_in(self) -> None:
        """Merge the waiting ids into the set."""
        if not self._waiting:
            return
        ids = np.concatenate([self._ids, *(each for each, _ in self._waiting)])
        steps = [np.full(len(each), step, np.int32) for each, step in self._waiting]
        order = np.argsort(ids, kind="stable")  # Of equal ids, the earliest comes first.
        firsts = order[_is_first(ids[order])]
        self._ids, self._steps = ids[firsts], np.concatenate([self._steps, *steps])[firsts]
        self._waiting, self._waiting_size = [], 0


class Entries(NamedTuple):
    """The ids of some entries of the script's arrays, and weak references to those arrays."""

    ids: Array
    sources: list[weakref.ref[SourceArray]]

    @classmethod
    def of(cls, ids: Array, sources: Iterable[SourceArray]) -> "Entries":
        """The entries with these ids, without those that came from no array."""
        return cls(ids[ids != NO_ID], [weakref.ref(source) for source in sources])

    def live_sources(self) -> list[SourceArray]:
        return [source for reference in self.sources if (source := reference())]

    def source_numbers(self) -> set[int]:
        """The numbers of the arrays that the entries are in. ``sources`` may list others too."""
        if len(self.sources) == 1:  # A fast path.
            return set(source_numbers_of(self.ids[:1]).tolist())
        return set(source_numbers_of(self.ids).tolist())

    def lasting_ids(self) -> Array:
        """The ids of the entries whose array still exists."""
        alive = [source.number for source in self.live_sources()]
        if len(alive) == len(self.sources):
            return self.ids
        return self.ids[np.isin(source_numbers_of(self.ids), alive)]


class TrainedEntries:
    """The entries of the data set that were trained on, such as its labels.

    ``torch.tensor(labels[batch])`` makes a new array in each step, whose ids say nothing of which
    labels they are. So entries wait for a few steps. If their array is gone by then, they are not
    added to ``ids``, and count as *lost* at the line of their loss.
    """

    def __init__(self) -> None:
        self.ids = TrainedIds()
        self._waiting: deque[tuple[Entries, int, CallSite | None]] = deque()
        self._kept: Counter[CallSite] = Counter()
        self._lost: Counter[CallSite] = Counter()

    @property
    def is_lost(self) -> bool:
        """Whether there are losses with labels, and the entries of every one were lost."""
        sites = self._kept.keys() | self._lost.keys()
        return bool(sites) and all(map(self._is_lost_at, sites))

    def add(self, entries: Entries | None, step: int, site: CallSite | None) -> None:
        """Take the entries of one loss, or None if they are unknown, and settle older ones.

        Labels that a contrastive loss makes up come with no site, and never count as lost.
        """
        if entries is not None:
            self._waiting.append((entries, step, site))
        elif site is not None:
            self._lost[site] += 1
        while self._waiting and self._waiting[0][1] <= step - _STEPS_TO_LAST:
            oldest, its_step, its_site = self._waiting.popleft()
            lasting = oldest.lasting_ids()
            self.ids.add(lasting, its_step)
            if its_site is not None and len(oldest.ids):
                (self._kept if len(lasting) else self._lost)[its_site] += 1

    def finish(self) -> None:
        """Settle the waiting entries, whose arrays may be gone only because the script ended."""
        while self._waiting:
            entries, step, site = self._waiting.popleft()
            would_have_lasted = site is not None and not self._is_lost_at(site)
            self.ids.add(entries.ids if would_have_lasted else entries.lasting_ids(), step)

    def shares_an_array_with(self, ids: Array) -> bool:
        """Whether some of these ids are of an array that was trained on."""
        if self.is_lost:
            return False
        trained_sources = as_set(source_numbers_of(self.ids.all()))
        return bool(are_in(source_numbers_of(ids), trained_sources).any())

    def _is_lost_at(self, site: CallSite) -> bool:
        return self._lost[site] > _LOST_PER_KEPT * self._kept[site]
