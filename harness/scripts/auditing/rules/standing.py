"""Says how each scored set stands to what its model was trained on.

A *trial* is the life of one model. Items, such as labels or pairs, are known by integers. For a
label or a node, the bits above ``ROOT_SHIFT`` say which array it is in, and the rest where.
"""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

from gnncheck.reference.graphs.graph import Array
from gnncheck.reports.wording import counted
from gnncheck.scripts.auditing.evidence.items import NO_ITEMS, TrainedItems, are_in, as_set
from gnncheck.scripts.auditing.evidence.pairs import is_above_chance, pair_text
from gnncheck.scripts.auditing.evidence.scored import ScoredSet
from gnncheck.scripts.auditing.evidence.trials import TrainedEntries, Trial
from gnncheck.scripts.auditing.following.lineage import ROOT_SHIFT

#: A set with this share of the training items is taken to hold the training set.
_NEARLY_ALL = 0.9
#: Lists of pairs that were drawn apart may still share up to so many by chance.
_CHANCE_SHARE = 0.05
#: A data set may well have copies of so many of its held-out graphs among those of training.
_REPEATED_SHARE = 0.25


class Role(Enum):
    HELD_OUT = auto()
    TRAINING = auto()
    #: The training set and many other items, which the script may tell apart outside torch.
    EVERYTHING = auto()
    PART_OF_TRAINING = auto()
    #: Some of the training set, and other items.
    MIXED = auto()
    #: Its items cannot be compared with those of training.
    UNKNOWN = auto()


@dataclass(eq=False)
class Standing:
    """A scored set's ``items``, and the ``trained`` items in the same numbering, if known.

    ``noun`` is "label", "node", "graph" or "pair". ``may_repeat`` says that two items of the data
    could count as one, as graphs do that have the same contents.
    """

    scored: ScoredSet
    noun: str
    items: Array
    trained: TrainedItems | None
    may_repeat: bool = False

    @cached_property
    def overlap(self) -> Array:
        """The items that had been trained on when they were scored."""
        if self.trained is None:
            return NO_ITEMS
        # An output that can be differentiated may be scored just before its own backward pass.
        trained = self.trained.before(self.scored.step + self.scored.is_differentiable)
        return self.items[are_in(self.items, trained)]

    @cached_property
    def role(self) -> Role:
        if self.trained is None or not len(self.items):
            return Role.UNKNOWN
        trained = self.trained.all()
        shared = int(are_in(self.items, trained).sum())
        # Batches may drop a few items of the training set. A mask that leaves some out is another.
        is_one_mask = len(self.scored.readings) == 1 and self.trained.came_at_once
        enough = len(trained) * (1 if is_one_mask and self.noun != "pair" else _NEARLY_ALL)
        if shared and shared >= enough:
            is_larger = shared < _NEARLY_ALL * len(self.items)
            return Role.EVERYTHING if is_larger and self.noun != "pair" else Role.TRAINING
        if not len(self.overlap) or self._overlaps_by_chance(len(trained)):
            return Role.HELD_OUT
        return Role.PART_OF_TRAINING if shared == len(self.items) else Role.MIXED

    @property
    def is_batch_of_training(self) -> bool:
        """Whether it is a figure of some steps of training, which a logger may read much later."""
        is_in_batches = self.trained is not None and not self.trained.came_at_once
        return self.role is Role.PART_OF_TRAINING and is_in_batches and self.scored.is_from_training

    def _overlaps_by_chance(self, trained_count: int) -> bool:
        """Whether repeated graphs, or random negatives that are pairs of training, explain it."""
        if self.noun != "pair":
            return self.may_repeat and len(self.overlap) <= _REPEATED_SHARE * len(self.items)
        shared, first = len(self.overlap), self.scored.of_pairs[0]
        if shared <= _CHANCE_SHARE * len(self.items):
            return True
        if first.has_signs or first.space is None or shared == len(self.items):
            return False
        density = 2 * trained_count / (first.space[0] * first.space[1])
        return not is_above_chance(shared, density * len(self.items))

    @property
    def size(self) -> str:
        """Its size in words, such as "140 labels"."""
        count = len(self.items) or sum(each.length for each in self.scored.readings)
        return counted(count, self.noun)

    def examples(self, items: Array) -> str:
        """A few of these items, as ", such as ...", or nothing if they have no plain names."""
        shown = [int(each) for each in items[:3]]
        if self.noun == "pair":
            is_typed = self.scored.of_pairs[0].is_typed
            return "" if is_typed else f", such as {', '.join(map(pair_text, shown))}"
        has_several_arrays = len(as_set(self.items >> ROOT_SHIFT)) > 1
        if self.noun == "graph" or has_several_arrays:
            return ""
        numbers = ", ".join(str(each & ((1 << ROOT_SHIFT) - 1)) for each in shown)
        return f", such as {'entries' if self.noun == 'label' else 'nodes'} {numbers}"


def standings_of(trial: Trial) -> list[Standing]:
    """One for each set. A link predictor is judged by its pairs, not by their ones and zeros."""
    found = []
    for scored in trial.sets.values():
        if scored.of_pairs:
            if trial.predicts_links or not trial.label_sites:
                found.append(standing_of_pairs(scored, trial))
        elif not (scored.of_labels[0].is_of_pairs and trial.predicts_links):
            found.append(_of_labels(scored, trial))
    return [each for each in found if not each.is_batch_of_training]


def standing_of_pairs(scored: ScoredSet, trial: Trial) -> Standing:
    is_comparable = all(each.space and each.space in trial.spaces for each in scored.of_pairs)
    pairs = scored.gathered(lambda reading: reading.pairs)
    return Standing(scored, "pair", pairs, trial.pairs if is_comparable else None)


def _of_labels(scored: ScoredSet, trial: Trial) -> Standing:
    """The standing of scored labels, by the first numbering that training shares with them.

    Those are the labels' own entries, their nodes, a loader's graphs, and graphs' features.
    """
    if _shares_an_array(scored.labels, trial.labels):
        return Standing(scored, "label", scored.labels, trial.labels.items)
    if _shares_an_array(scored.nodes, trial.nodes):
        return Standing(scored, "node", scored.nodes, trial.nodes.items)
    graphs = scored.of_labels[0].graphs
    is_whole_loader = graphs is not None and len(graphs) == sum(e.length for e in scored.readings)
    has_one_loader = trial.loaders == {len(trial.graphs.all())}
    if graphs is not None and trial.labels.is_lost and is_whole_loader and has_one_loader:
        return Standing(scored, "graph", as_set(graphs), trial.graphs)
    if trial.labels.is_lost and trial.knows_samples and len(scored.samples):
        return Standing(scored, "graph", scored.samples, trial.samples.items, may_repeat=True)
    is_known = trial.steps > 0 and not trial.labels.is_lost
    if not trial.label_sites:  # These may have met the model in a loss that was not understood.
        is_known = is_known and not trial.labels_met_weights
    return Standing(scored, "label", scored.labels, trial.labels.items if is_known else None)


def _shares_an_array(items: Array, trained: TrainedEntries) -> bool:
    """Whether some of the items are entries of an array that was trained on."""
    if trained.is_lost:
        return False
    roots = as_set(trained.items.all() >> ROOT_SHIFT)
    return bool(are_in(items >> ROOT_SHIFT, roots).any())
