"""An ``Evaluation`` is a set that one model scored, such as its test set, beside its training set.

    F.cross_entropy(out[:140], y[:140]).backward()
    (out[100:].argmax(1) == y[100:]).sum().item()      # 40 of these labels were trained on.

An *item* is a label, a node, a graph or a pair of nodes, and is known by an integer id. Usually the
id says where the item lies in an array of the script's. Items from separate arrays are known by a
*fingerprint* instead, which is a hash of their inputs. A *step* is one backward pass.
"""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gnncheck.reference.graphs.graph import Array
from gnncheck.reports.wording import counted
from gnncheck.scripts.auditing.evidence.fingerprints import Basis
from gnncheck.scripts.auditing.evidence.id_sets import NO_IDS, TrainedIds, are_in, as_set
from gnncheck.scripts.auditing.evidence.pair_ids import (
    chance_of_being_among,
    is_above_chance,
    pair_text,
)
from gnncheck.scripts.auditing.evidence.repeats import Repeats
from gnncheck.scripts.auditing.evidence.scored_sets import ScoredSet
from gnncheck.scripts.auditing.tracking.origins import positions_of, source_numbers_of

#: A set with this share of the training items is taken to include the training set.
_NEARLY_ALL = 0.9
#: Two lists of pairs that were drawn separately may have this share in common by chance.
_CHANCE_SHARE = 0.05


class SetKind(Enum):
    """How a scored set relates to the training set."""

    #: None of its items were trained on, or no more than chance explains.
    HELD_OUT = auto()
    #: It is the training set.
    TRAINING = auto()
    #: The training set and many other items, which the script may tell apart outside torch.
    EVERYTHING = auto()
    #: All of its items were trained on, but so were many others.
    PART_OF_TRAINING = auto()
    #: Some of its items were trained on, and some were not.
    MIXED = auto()
    #: Its items cannot be compared with those of training.
    UNKNOWN = auto()


class LookAlikes(NamedTuple):
    """Says that many scored items may be trained items, though their features are not equal.

    ``shared_trait`` says what they have in common, such as "the same edges".
    """

    repeats: Repeats
    shared_trait: str


@dataclass(eq=False)
class Evaluation:
    """A scored set, and the training set to compare it with.

    Attributes:
        noun: what the ids stand for: "label", "node", "graph" or "pair".
        items: the ids of the scored items.
        trained: the ids of the trained items, or None if those have no ids of the same sort.
        why_unproven: usually "". If the scored labels are in an array of their own, then their ids
            are new even if they are copies. This says why their inputs could not show whether the
            set is really held out.

    These attributes matter only if the ids are fingerprints:
        repeats: counts the scored items that have the fingerprint of a trained item.
        basis: what the fingerprints are hashes of, such as the features or the edges.
        may_be_other_items: whether different items may have equal fingerprints, as two nodes with
            the same features do. An overlap is then no proof of a leak.
        may_be_duplicates: whether the size of the training set is unknown, and with it the rate of
            duplicates in the data. An overlap is then not even a sign of a leak.
        look_alikes: the scored items that have new fingerprints, but may be rescaled copies.
    """

    scored: ScoredSet
    noun: str
    items: Array
    trained: TrainedIds | None
    repeats: Repeats | None = None
    basis: Basis = Basis.EVERYTHING
    may_be_other_items: bool = False
    may_be_duplicates: bool = False
    look_alikes: LookAlikes | None = None
    why_unproven: str = ""

    @property
    def is_by_fingerprints(self) -> bool:
        """Whether the items are known only by hashes of their inputs."""
        return self.repeats is not None

    @cached_property
    def overlap(self) -> Array:
        """The items that had been trained on when they were scored."""
        if self.trained is None:
            return NO_IDS
        # An output with gradients on may have been scored just before its own backward pass.
        end = self.scored.step + 1 if self.scored.had_gradients_on else self.scored.step
        return self.items[are_in(self.items, self.trained.before(end))]

    @cached_property
    def kind(self) -> SetKind:
        if self.trained is None or not len(self.items):
            return SetKind.UNKNOWN
        if self.repeats is not None and self.repeats.are_few:
            return SetKind.HELD_OUT
        trained = self.trained.all()
        shared = int(are_in(self.items, trained).sum())
        if shared and shared >= self._share_that_counts_as_all() * len(trained):
            if self.noun == "pair":  # Any further pairs are the training set's random negatives.
                return SetKind.TRAINING
            has_many_others = shared < _NEARLY_ALL * len(self.items)
            return SetKind.EVERYTHING if has_many_others else SetKind.TRAINING
        if not len(self.overlap) or self._are_random_pairs(len(trained)):
            return SetKind.HELD_OUT
        return SetKind.PART_OF_TRAINING if shared == len(self.items) else SetKind.MIXED

    def _share_that_counts_as_all(self) -> float:
        """The share of the training items that a set needs to count as the training set.

        Batches may drop a few training items, and so may a sample of pairs. A mask does not.
        """
        is_full_batch = self.trained is not None and self.trained.is_full_batch
        is_one_mask = is_full_batch and len(self.scored.batches) == 1 and self.noun != "pair"
        return 1 if is_one_mask else _NEARLY_ALL

    def _are_random_pairs(self, trained_count: int) -> bool:
        """Whether the overlap is no larger than random negatives among these pairs would give."""
        if self.noun != "pair":
            return False
        shared, first = len(self.overlap), self.scored.pair_batches[0]
        if shared <= _CHANCE_SHARE * len(self.items):
            return True
        # Where labels were seen, the items are the positives alone.
        if first.has_labels or first.node_counts is None or shared == len(self.items):
            return False
        by_chance = chance_of_being_among(trained_count, first.node_counts) * len(self.items)
        return not is_above_chance(shared, by_chance)

    @property
    def is_running_metric(self) -> bool:
        """Whether it is a metric of some training batches, which a logger may read much later."""
        is_in_batches = self.trained is not None and not self.trained.is_full_batch
        is_part = self.kind is SetKind.PART_OF_TRAINING
        return is_part and is_in_batches and self.scored.is_from_training_output

    @property
    def is_of_unlabelled_pairs(self) -> bool:
        """Whether it is a list of pairs that may be either positives or negatives."""
        return self.noun == "pair" and not self.scored.pair_batches[0].has_labels

    @property
    def size_in_words(self) -> str:
        """Such as "140 labels". If the items' ids are unknown, the scored rows are counted."""
        return counted(len(self.items) or self.scored.row_count, self.noun)

    @property
    def basis_in_words(self) -> str:
        return "inputs" if self.basis is Basis.EVERYTHING else self.basis.name.lower()

    def has_same_items(self, other: "Evaluation") -> bool:
        is_comparable = self.noun == other.noun and len(self.items) > 0
        return is_comparable and np.array_equal(self.items, other.items)

    def examples(self, items: Array) -> str:
        """A few of these items, as ", such as ...", or nothing if they have no plain names."""
        if self.noun == "pair":
            if self.scored.pair_batches[0].has_relations:
                return ""
            return f", such as {', '.join(pair_text(int(each)) for each in items[:3])}"
        has_several_arrays = len(as_set(source_numbers_of(self.items))) > 1
        if self.noun == "graph" or self.is_by_fingerprints or has_several_arrays:
            return ""
        positions = ", ".join(str(each) for each in positions_of(items[:3]))
        return f", such as {'entries' if self.noun == 'label' else 'nodes'} {positions}"
