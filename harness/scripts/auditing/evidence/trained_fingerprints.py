"""Keeps the fingerprints of the items that one model was trained on.

A *fingerprint* is a hash of the inputs of one item, which is a node or a graph. An item has one
fingerprint for each ``Basis``, such as its features or its edges. If a test item's fingerprint is
not among those kept here, the item was not trained on.

That holds only if fingerprints are *stable*: an item has the same one in every epoch. Noise in the
features breaks this, and shows in the counts. Ten epochs on 100 graphs then give 1,000 distinct
fingerprints, and not 100. Each time that an item is trained on is a *visit*: here there are 1,000.
"""

from collections import Counter

import numpy as np

from gnncheck.reference.graphs.graph import Array
from gnncheck.scripts.auditing.evidence.fingerprints import Basis, Fingerprints
from gnncheck.scripts.auditing.evidence.id_sets import TrainedIds

#: Noise in the inputs makes new fingerprints for ever, so no more than about this many are kept.
_MOST_FINGERPRINTS = 1_000_000
#: A few columns of the features themselves are kept for about this many of the first items.
_MOST_ITEMS_WITH_COLUMNS = 20_000
#: With at most this many distinct fingerprints for each visit, they came again in later epochs.
_DISTINCT_SHARE = 0.75
#: If more than this share of the trained items have no fingerprint, the rest prove nothing.
_MISSING_SHARE = 0.1
#: Two epochs show whether a batch's fingerprints come again. After that the batch is skipped.
_TIMES_TO_HASH = 2
#: Shuffled batches never come again, so the count of each is dropped once there are this many.
_MOST_COUNTED_BATCHES = 1024


class FingerprintSets:
    """For each basis, the set of the fingerprints that training has met.

    Attributes:
        visits: how many items were recorded. An item that comes in two epochs counts twice.
    """

    def __init__(self) -> None:
        self.by_basis = {basis: TrainedIds() for basis in Basis}
        self.visits = 0
        self._label_visits = 0
        self._largest_batch = self._largest_loader = 0
        self._columns: list[Array] = []

    def add(self, batch: Fingerprints, step: int, label_count: int, loader_size: int) -> None:
        """Record a batch with ``label_count`` labels. ``loader_size`` is 0 if it had no loader."""
        room = _MOST_ITEMS_WITH_COLUMNS - self.visits
        is_first_epoch = not loader_size or self.visits < loader_size
        if room > 0 and is_first_epoch:
            self._columns.append(batch.columns[:room].copy())
        self.visits += batch.length
        self._label_visits += label_count
        self._largest_batch = max(self._largest_batch, batch.length)
        self._largest_loader = max(self._largest_loader, loader_size)
        for basis, fingerprints in self.by_basis.items():
            if fingerprints.size_at_least <= _MOST_FINGERPRINTS:
                fingerprints.add(batch.hashes[basis].copy(), step)

    def columns(self) -> Array:
        """A few columns of the features of the first items, of shape ``[items, columns]``."""
        return np.concatenate(self._columns)

    def training_set_size(self, trained_label_count: int) -> int:
        """A lower bound on the number of items in the training set.

        One bound is the size of the largest batch or loader. The other comes from the labels: if
        1,200 different entries of ``y`` were trained on, and an item has 12, there are 100 items.
        ``trained_label_count`` is that number of entries, or 0 if it is unknown.
        """
        size_by_labels = round(trained_label_count * self.visits / max(1, self._label_visits))
        size = max(size_by_labels, self._largest_batch, self._largest_loader)
        return min(size, self.visits)  # The first epoch may not be over.

    def is_training_set_size_known(self, trained_label_count: int, basis: Basis) -> bool:
        """Whether ``training_set_size`` counts the whole training set, and not only one batch."""
        # A loader of graphs does not count their nodes, of which one batch may have more.
        loader_counts_items = self._largest_loader >= self._largest_batch
        return trained_label_count > 0 or loader_counts_items or self.by_basis[basis].is_full_batch


class TrainedFingerprints:
    """The fingerprints of one model's training set.

    A graph's fingerprint is *pooled*: it is a sum over the graph's nodes. A pooled fingerprint can
    never equal that of a single row of features, so each of the two sorts has sets of its own.
    """

    def __init__(self) -> None:
        self._pooled, self._of_single_rows = FingerprintSets(), FingerprintSets()
        self._missing = 0
        self._times_hashed: Counter[tuple[int, ...]] = Counter()

    @property
    def is_empty(self) -> bool:
        return not self._pooled.visits and not self._of_single_rows.visits

    def sets_for(self, batch: Fingerprints) -> FingerprintSets:
        """The sets that this batch belongs in, or is compared with."""
        return self._pooled if batch.are_pooled else self._of_single_rows

    def needs(self, key: tuple[int, ...]) -> bool:
        """Whether a batch should be hashed. Batches of the same items have the same ``key``."""
        if len(self._times_hashed) > _MOST_COUNTED_BATCHES:
            self._times_hashed.clear()
        self._times_hashed[key] += 1
        return self._times_hashed[key] <= _TIMES_TO_HASH

    def add_missing(self, count: int) -> None:
        """Note that ``count`` items were trained on whose fingerprints are unknown."""
        self._missing += count

    def stable_sets(self, scored: Fingerprints, training_size: int) -> dict[Basis, TrainedIds]:
        """The sets to compare scored items with: those in which a trained item would be found."""
        sets = self.sets_for(scored)
        if self._missing > _MISSING_SHARE * sets.visits:
            return {}
        stable = {}
        for basis, fingerprints in sets.by_basis.items():
            distinct = len(fingerprints.all())
            came_again = distinct <= _DISTINCT_SHARE * sets.visits
            is_one_for_each_item = distinct <= training_size
            if 0 < distinct <= _MOST_FINGERPRINTS and (came_again or is_one_for_each_item):
                stable[basis] = fingerprints
        return stable
