"""Finds out whether a list of training pairs repeats some, as a list of events in time does.

    for batch in loader:
        src, dst = train_edges[:, batch]

A small batch seldom has both copies of a pair, and each epoch brings every pair again. So what
counts is whether two different *entries* of ``train_edges`` hold the same pair, in any batches.
"""

from gnncheck.scripts.auditing.evidence.id_sets import NO_IDS, TrainedIds, are_in, as_set
from gnncheck.scripts.auditing.evidence.selected_pairs import ListedPairs
from gnncheck.scripts.auditing.tracking.origins import NO_ID, source_numbers_of

#: A list in which fewer than this share of the pairs are distinct repeats them on purpose.
_DISTINCT_SHARE = 0.9


class PairList:
    """The list that one line takes its training pairs from, which is that of its first batch.

    A list that is made later is left out, since it may be a shuffled copy of the first.
    """

    def __init__(self, first: ListedPairs) -> None:
        self._has_repeats_in_first_batch = len(as_set(first.ids)) < _DISTINCT_SHARE * len(first.ids)
        entries = NO_IDS if first.entries is None else first.entries[first.entries != NO_ID]
        self._source_numbers = as_set(source_numbers_of(entries))
        self._pairs, self._entries = TrainedIds(), TrainedIds()

    def add(self, batch: ListedPairs, step: int) -> None:
        if batch.entries is not None:
            is_of_this_list = are_in(source_numbers_of(batch.entries), self._source_numbers)
            self._pairs.add(batch.ids[is_of_this_list], step)
            self._entries.add(batch.entries[is_of_this_list], step)

    @property
    def has_repeats(self) -> bool:
        if self._has_repeats_in_first_batch:  # This shows even if the entries are unknown.
            return True
        return len(self._pairs.all()) < _DISTINCT_SHARE * len(self._entries.all())
