"""What one model of a script was trained on, and what it scored. A leak is an overlap of the two.

A *training run* lasts from a model's first backward pass until another model is trained, as for the
next fold or seed. A *step* is one backward pass. A *batch* has the ids of the labels, or of the
pairs of nodes, that one call trained on or scored. Its ``key`` is a checksum of those ids, so two
batches of the same items have the same key. Besides its ``labels``, a batch may know its ``nodes``,
which are the predicted rows of the features ``x``. A ``CallSite`` is a line with its callers.

A ``LabelComparison`` is a call such as ``cross_entropy(out, y)``, and a ``Selection`` says which of
its rows went on to the backward pass or the score. ``Entries`` are some entries of the script's
arrays, such as ``y[train_idx]``. Each of those arrays is a *source*, and has a number.
"""

from collections import deque
from dataclasses import dataclass
from typing import Any, NamedTuple

from gnncheck.scripts.auditing.evidence.id_sets import Entries
from gnncheck.scripts.auditing.evidence.label_batches import (
    Batch,
    LabelBatch,
    label_batch,
    labels_among_inputs,
    selected_fingerprints,
)
from gnncheck.scripts.auditing.evidence.label_columns import label_columns
from gnncheck.scripts.auditing.evidence.label_copies import LabelCopies
from gnncheck.scripts.auditing.evidence.repeats import Repeats
from gnncheck.scripts.auditing.evidence.scored_sets import ScoredSet, grouped_into_sets
from gnncheck.scripts.auditing.evidence.selected_pairs import SelectedPairs
from gnncheck.scripts.auditing.evidence.trained_labels import TrainedLabels
from gnncheck.scripts.auditing.evidence.trained_pairs import TrainedPairs
from gnncheck.scripts.auditing.tracking.arrays import checksum
from gnncheck.scripts.auditing.tracking.history import (
    CallSite,
    History,
    LabelComparison,
    Selection,
    TrainModeOp,
)

#: The features are searched for the labels of only this many scored batches.
_MOST_COLUMN_SEARCHES = 12
#: Only the latest this many predictions of scikit-learn's classifiers are kept.
_MOST_CLASSIFIER_SCORES = 64
#: The keys of the batches of this many earlier steps are kept.
_STEPS_REMEMBERED = 2
#: Pairs without labels are taken for edges if their array is older than the step that uses it. That
#: shows only when the pairs come again, so no pairs are skipped until this many steps have passed.
_STEPS_BEFORE_SKIPPING = 3


@dataclass
class ModeCounts:
    """How many backward passes of one line had dropout or batch statistics on, and how many off.

    ``off_after_on`` counts those that had them off though an earlier one had them on.
    """

    on: int = 0
    off: int = 0
    off_after_on: int = 0


class ClassifierScore(NamedTuple):
    """A classifier of scikit-learn's was given rows to predict, of which some may be its own.

    ``is_training_set`` says that they include nearly all of the rows that it was fitted to.
    """

    site: CallSite
    fit_site: CallSite
    repeats: Repeats
    is_training_set: bool


class TrainingRun:
    """The evidence about one model.

    Attributes:
        other_losses: the lines of backward passes in which no labels or pairs were found.
        mode_counts: for each line of a backward pass, how often dropout was on and off.
        scored_sets: the sets that it scored, each as of its latest scoring.
        new_batches: what it has scored since the last backward pass, not yet grouped into sets.
        scored_training_batches: whether it scored the very batches that it was training on.
        classifier_scores: what classifiers that were fitted to its embeddings were asked.
        outputs_in_train_mode: the lines that took an output out of torch, with gradients off and
            dropout or batch statistics on.
        label_columns: by the key of a scored batch, the features' columns that equal its labels.
        label_copies: knows which arrays of labels have the same values as another.
        scored_labels_may_be_in_a_loss: whether scored labels went into any arithmetic with
            gradients on. A hand-written loss may then have trained on them, unrecognised.
    """

    def __init__(self, number: int) -> None:
        self.number = number
        self.steps = 0
        self.trained_labels = TrainedLabels()
        self.trained_pairs = TrainedPairs()
        self.other_losses: dict[CallSite, None] = {}
        self.mode_counts: dict[CallSite, ModeCounts] = {}
        self.scored_sets: dict[Any, ScoredSet] = {}
        self.new_batches: list[Batch] = []
        self.scored_training_batches = False
        self.classifier_scores: deque[ClassifierScore] = deque(maxlen=_MOST_CLASSIFIER_SCORES)
        self.outputs_in_train_mode: dict[CallSite, TrainModeOp] = {}
        self.label_columns: dict[tuple[int, ...], list[int]] = {}
        self.label_copies = LabelCopies()
        self.scored_labels_may_be_in_a_loss = False
        #: The keys of the batches that this step trained on, and that the steps before it did.
        self._keys: set[tuple[int, ...]] = set()
        self._earlier_keys: deque[set[tuple[int, ...]]] = deque(maxlen=_STEPS_REMEMBERED)

    def train_on_labels(self, selection: Selection, comparison: LabelComparison, step: int) -> None:
        batch = label_batch(selection, comparison)
        self._keys.add(batch.key)
        # If these items are scored against labels in NumPy, that batch is keyed by its nodes.
        if batch.nodes is not None:
            self._keys.add(checksum(batch.nodes.ids))
        if comparison.is_of_pairs and self.trained_pairs.predicts_links:
            return  # The labels are only the ones and zeros of pairs, which are recorded as such.
        self.label_copies.add_arrays_of(comparison)
        self.trained_labels.add(batch, selection, comparison, step)
        if not comparison.has_artificial_labels:
            self._mark_arrays_as_trained(batch.labels)
            self._mark_arrays_as_trained(batch.nodes)

    def _mark_arrays_as_trained(self, entries: Entries | None) -> None:
        if entries is None:
            return
        used = entries.source_numbers()
        for source in entries.live_sources():
            if source.number in used:
                source.last_trained_run = self.number

    def train_on_pairs(self, pairs: SelectedPairs, site: CallSite, step: int) -> None:
        # Skip the pairs of the step before, to save time.
        is_repeat = self.steps >= _STEPS_BEFORE_SKIPPING and pairs.key in self._earlier_keys[0]
        self._keys.add(pairs.key)
        if not is_repeat:
            self.trained_pairs.add(pairs, site, step)

    def scored_label_batch(self, selection: Selection, comparison: LabelComparison) -> LabelBatch:
        """The batch of some scored labels, with all that may show them to have leaked."""
        batch, labels = label_batch(selection, comparison), comparison.labels
        if labels is not None and batch.labels is not None:
            inputs = comparison.history.inputs
            batch.among_inputs = labels_among_inputs(batch.labels.ids, labels, inputs)
            self.scored_labels_may_be_in_a_loss |= any(
                each.may_be_in_a_loss for each in labels.sources
            )
        self.label_copies.add_arrays_of(comparison)
        may_search = len(self.label_columns) < _MOST_COLUMN_SEARCHES
        if batch.nodes is not None and may_search and batch.key not in self.label_columns:
            self.label_columns[batch.key] = label_columns(batch.nodes, selection, comparison)

        # Hashing the items' inputs is slow, and is needed only if they are from other arrays than
        # those of training. Within one array, ids tell the items apart.
        has_known_ids = any(self._is_of_trained_array(each) for each in (batch.labels, batch.nodes))
        if not has_known_ids:
            batch.fingerprints = selected_fingerprints(selection, comparison)
        if batch.fingerprints is not None and batch.labels is None and batch.nodes is None:
            batch.key = checksum(batch.fingerprints.hashes)  # It has no ids to make a key of.
        return batch

    def _is_of_trained_array(self, entries: Entries | None) -> bool:
        if entries is None:
            return False
        sources = entries.live_sources()
        trained = {each.number for each in sources if each.last_trained_run == self.number}
        return bool(trained) and entries.source_numbers() <= trained

    def note_loss_without_items(self, site: CallSite) -> None:
        self.other_losses[site] = None  # The dict serves as a set that keeps its order.

    def count_train_or_eval_mode(self, loss: History, site: CallSite) -> None:
        """Count whether this loss was computed with dropout or batch statistics on, or off."""
        counts = self.mode_counts.setdefault(site, ModeCounts())
        if loss.train_mode_op is not None:
            counts.on += 1
        elif loss.has_eval_mode_op:
            counts.off += 1
            if counts.on:
                counts.off_after_on += 1

    def group_new_batches(
        self, step: int, is_last: bool = False, is_cut_short: bool = False
    ) -> None:
        """Group what was scored since the last backward pass into sets."""
        batches, self.new_batches = self.new_batches, []
        # An array that has been freed by now was made for one call, so its ids identify nothing,
        # and are dropped. The exception is the end of the run, when the script may free any array.
        if not is_last:
            for batch in batches:
                if isinstance(batch, LabelBatch):
                    batch.labels, batch.nodes = _if_lasting(batch.labels), _if_lasting(batch.nodes)
        for key, scored in grouped_into_sets(batches, step):
            if len(scored.batches) == 1 and self._is_training_mini_batch(scored.batches[0]):
                self.scored_training_batches = True
                continue
            earlier = self.scored_sets.get(key)
            if earlier is None:
                self.scored_sets[key] = scored
                continue
            # Keep the latest scoring of a set, unless it is unfinished or an earlier leaked more.
            # `leak_count` is how many scored items the model was given, as edges or input labels.
            kept = earlier if is_cut_short or earlier.leak_count > scored.leak_count else scored
            kept.times = earlier.times + 1
            if kept is scored:
                kept.batches_of_other_round = earlier.batches
            elif not is_cut_short:
                kept.batches_of_other_round = scored.batches
            kept.train_mode_op = earlier.train_mode_op or scored.train_mode_op
            self.scored_sets[key] = kept

    def _is_training_mini_batch(self, batch: Batch) -> bool:
        """Whether it was just trained on, as for a running accuracy of training.

        A batch that every step trains on is the whole training set, and does not count.
        """
        recent_steps = [keys for keys in (self._keys, *self._earlier_keys) if keys]
        # A batch may be scored before its backward pass or after it, so two steps are searched.
        was_just_trained_on = any(batch.key in keys for keys in recent_steps[:2])
        is_in_every_step = all(batch.key in keys for keys in recent_steps)
        return was_just_trained_on and not is_in_every_step

    def end_step(self, step: int) -> None:
        self.group_new_batches(step)
        self._earlier_keys.appendleft(self._keys)
        self._keys = set()
        self.steps += 1

    def finish(self, step: int, is_cut_short: bool = False) -> None:
        self.group_new_batches(step, is_last=True, is_cut_short=is_cut_short)
        if self.steps:  # What was scored only before any training says nothing of a leak.
            first_step = step - self.steps
            sets = self.scored_sets.items()
            self.scored_sets = {key: each for key, each in sets if each.step > first_step}
        self.trained_labels.labels.finish()
        self.trained_labels.nodes.finish()


def _if_lasting(entries: Entries | None) -> Entries | None:
    """The entries whose arrays still exist. An array that was made for one call identifies none."""
    if entries is None:
        return None
    lasting = entries.lasting_ids()
    return Entries(lasting, []) if len(lasting) else None
