"""Tells a leak from the duplicates that many data sets have, when items are known only by a hash.

Two equal hashes may be one item that was loaded twice, or two items that are alike. A training set
shows how often the latter happens: if a tenth of it repeats, about a tenth of any fresh sample from
the same data will be found in it.
"""

from typing import NamedTuple

from gnncheck.reference.graphs.graph import Array
from gnncheck.scripts.auditing.evidence.id_sets import are_in, as_set
from gnncheck.scripts.auditing.evidence.pair_ids import is_above_chance

#: Up to this share of a test set may be duplicates of training items in any data set.
_USUAL_SHARE = 0.05
#: From this share on, duplicates are so many that they could hide a leak.
_HIDING_SHARE = 0.2


class Repeats(NamedTuple):
    """Says that ``shared`` of ``scored`` items have the hash of an item of training.

    ``by_chance`` is how many would have one if they were other items of the same data.
    """

    scored: int
    shared: int
    by_chance: float

    @classmethod
    def of(cls, hashes: Array, trained: Array, training_size: int) -> "Repeats":
        """``trained`` has the distinct hashes of the ``training_size`` items of training."""
        rate_in_training = 1 - len(trained) / training_size
        rate_in_scoring = 1 - len(as_set(hashes)) / len(hashes)
        by_chance = len(hashes) * max(rate_in_training, rate_in_scoring)
        return cls(len(hashes), int(are_in(hashes, trained).sum()), by_chance)

    @property
    def are_too_many(self) -> bool:
        """Whether there are more than duplicates in the data explain."""
        is_usual = self.shared <= _USUAL_SHARE * self.scored
        return not is_usual and is_above_chance(self.shared, self.by_chance)

    @property
    def are_few(self) -> bool:
        """Whether they show the scored items to be other items than the trained ones."""
        return not self.are_too_many and self.shared < _HIDING_SHARE * self.scored
