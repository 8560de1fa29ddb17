"""Keeps the fingerprints of the items that one model was trained on.

A *fingerprint* is a hash of the inputs of one node or graph. Each item has one for each ``Basis``:
its features, its edges, and both. If a test item's is not among those kept here, it was not trained
on. That holds only if an item has the same fingerprint each time, which random augmentation breaks.
So the number of distinct fingerprints is checked against the size of the training set.
"""

from collections import Counter

from gnncheck.scripts.auditing.evidence.fingerprints import Basis, Fingerprints
from gnncheck.scripts.auditing.evidence.id_sets import TrainedIds

#: Noise in the inputs makes new fingerprints for ever, so no more than about this many are kept.
_MOST_KEPT = 1_000_000
#: If at most this share of all fingerprints met are distinct, then they came again in each epoch.
_DISTINCT_SHARE = 0.75
#: If more than this share of the trained items have no fingerprint, the rest prove nothing.
_MISSING_SHARE = 0.1
#: Two epochs show whether a batch's fingerprints come again. After that it is skipped.
_TIMES_TO_HASH = 2
#: Shuffled batches never come again, so the count of each is dropped once there are this many.
_MOST_COUNTED_BATCHES = 1024


class _Totals:
    """The fingerprints that training has met. The counts include every repeat of an item."""

    def __init__(self) -> None:
        self.by_basis = {basis: TrainedIds() for basis in Basis}
        self.item_count = 0
        self.label_count = 0
        self.largest_batch_or_loader = 0


class TrainedFingerprints:
    """Fingerprints that are pooled over a graph's nodes cannot match others, and are kept apart."""

    def __init__(self) -> None:
        self._totals = {are_pooled: _Totals() for are_pooled in (False, True)}
        self._missing = 0
        self._times_hashed: Counter[tuple[int, ...]] = Counter()

    @property
    def is_empty(self) -> bool:
        return not any(totals.item_count for totals in self._totals.values())

    def needs(self, key: tuple[int, ...]) -> bool:
        """Whether a batch should be hashed. Batches of the same items have the same ``key``."""
        if len(self._times_hashed) > _MOST_COUNTED_BATCHES:
            self._times_hashed.clear()
        self._times_hashed[key] += 1
        return self._times_hashed[key] <= _TIMES_TO_HASH

    def add(self, batch: Fingerprints, step: int, label_count: int, loader_size: int) -> None:
        """Record a batch with ``label_count`` labels. ``loader_size`` is 0 if it had no loader."""
        totals = self._totals[batch.are_pooled]
        totals.item_count += batch.length
        totals.label_count += label_count
        largest = max(totals.largest_batch_or_loader, batch.length, loader_size)
        totals.largest_batch_or_loader = largest
        for basis, trained in totals.by_basis.items():
            if trained.sorted_count <= _MOST_KEPT:
                trained.add(batch.hashes[basis].copy(), step)

    def add_missing(self, count: int) -> None:
        """Note that ``count`` items were trained on whose fingerprints are unknown."""
        self._missing += count

    def training_set_size(self, are_pooled: bool, distinct_labels: int) -> int:
        """At least how many items were trained on. ``distinct_labels`` is 0 if it is unknown."""
        totals = self._totals[are_pooled]
        items_per_label = totals.item_count / max(1, totals.label_count)  # An item may have many.
        size = max(round(distinct_labels * items_per_label), totals.largest_batch_or_loader)
        return min(size, totals.item_count)  # The first epoch may not be over.

    def if_stable(self, are_pooled: bool, basis: Basis, set_size: int) -> TrainedIds | None:
        """The fingerprints of training, or None if a trained item might not be found among them."""
        totals = self._totals[are_pooled]
        trained = totals.by_basis[basis]
        distinct = len(trained.all())
        if not 0 < distinct <= _MOST_KEPT or self._missing > _MISSING_SHARE * totals.item_count:
            return None
        came_again = distinct <= _DISTINCT_SHARE * totals.item_count
        return trained if came_again or distinct <= set_size else None
