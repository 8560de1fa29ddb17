"""Compares each set that a model scored, such as its test set, with what it was trained on.

    F.cross_entropy(out[:140], y[:140]).backward()
    (out[100:].argmax(1) == y[100:]).sum().item()      # 40 of these labels were trained on.

An *item* is a label, a node, a graph or a pair of nodes, and is known by an integer id. Ids can
show that items differ only within one array or data set. Items from separate arrays are compared
by their *fingerprints*, which are hashes of their inputs. Each has a *basis*: the item's features,
its edges, or everything. Labels are *lost* if the script makes a new array of them for each batch.
"""

from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property

import numpy as np

from gnncheck.reference.graphs.graph import Array
from gnncheck.reports.wording import counted
from gnncheck.scripts.auditing.evidence.fingerprints import Basis
from gnncheck.scripts.auditing.evidence.id_sets import NO_IDS, TrainedIds, are_in, as_set, union
from gnncheck.scripts.auditing.evidence.pair_batches import (
    chance_of_being_among,
    is_above_chance,
    pair_text,
)
from gnncheck.scripts.auditing.evidence.repeats import Repeats
from gnncheck.scripts.auditing.evidence.scored_sets import ScoredSet
from gnncheck.scripts.auditing.evidence.training_runs import TrainedLabels, TrainingRun
from gnncheck.scripts.auditing.tracking.origins import positions_of, source_numbers_of

#: A set with this share of the training items is taken to include the training set.
_NEARLY_ALL = 0.9
#: Two lists of pairs that were drawn separately may have this share in common by chance.
_CHANCE_SHARE = 0.05
#: Graphs with equal contents are surely the same graphs only if more than this share are shared.
_SURE_SHARE = 0.25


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


@dataclass(eq=False)
class Evaluation:
    """A scored set, with its ``items`` and the ``trained`` items as ids of the same sort.

    Attributes:
        noun: what the ids stand for: "label", "node", "graph" or "pair".
        trained: None if training's items are not known by such ids.
        repeats: if the ids are fingerprints, how many are training's, and how many chance explains.
        basis: if they are, what they are hashes of.
        may_be_other_items: whether equal ids may belong to different items, as the fingerprints of
            two nodes with the same features do. An overlap is then no proof of a leak.
        why_unproven: if the ids differ only because the arrays do, why nothing else could tell.
    """

    scored: ScoredSet
    noun: str
    items: Array
    trained: TrainedIds | None
    repeats: Repeats | None = None
    basis: Basis = Basis.EVERYTHING
    may_be_other_items: bool = False
    why_unproven: str = ""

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
            has_many_others = shared < _NEARLY_ALL * len(self.items)
            # The others among pairs without labels are the negatives of the training set.
            return (
                SetKind.EVERYTHING if has_many_others and self.noun != "pair" else SetKind.TRAINING
            )
        if not len(self.overlap) or self._are_random_pairs(len(trained)):
            return SetKind.HELD_OUT
        return SetKind.PART_OF_TRAINING if shared == len(self.items) else SetKind.MIXED

    def _share_that_counts_as_all(self) -> float:
        """Batches may drop a few training items, and so may a sample of pairs. A mask does not."""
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
        """Such as "140 labels"."""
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
        if self.noun == "graph" or self.repeats is not None or has_several_arrays:
            return ""
        positions = ", ".join(str(each) for each in positions_of(items[:3]))
        return f", such as {'entries' if self.noun == 'label' else 'nodes'} {positions}"


def evaluations_of(run: TrainingRun) -> list[Evaluation]:
    """One for each set. A link predictor is judged by its pairs, not by their ones and zeros."""
    predicts_links = run.trained_pairs.predicts_links
    found = []
    for scored in run.scored_sets.values():
        if scored.pair_batches:
            if predicts_links or not run.trained_labels.sites:
                found.append(_of_pairs(scored, run))
        elif not (scored.label_batches[0].is_of_pairs and predicts_links):
            found.append(_of_labels(scored, run))
    return [each for each in found if not each.is_running_metric]


def pair_evaluations_of(run: TrainingRun) -> list[Evaluation]:
    """One for each set of pairs, even if they are known edges with labels, such as ratings."""
    return [_of_pairs(each, run) for each in run.scored_sets.values() if each.pair_batches]


def _of_pairs(scored: ScoredSet, run: TrainingRun) -> Evaluation:
    trained = run.trained_pairs
    sizes = [each.node_counts for each in scored.pair_batches]
    is_same_graph = all(each is not None and each in trained.node_counts for each in sizes)
    pairs = union([each.pairs for each in scored.pair_batches])
    return Evaluation(scored, "pair", pairs, trained.positives if is_same_graph else None)


def _of_labels(scored: ScoredSet, run: TrainingRun) -> Evaluation:
    """Compare scored labels with training by the best evidence that there is."""
    trained = run.trained_labels
    if trained.labels.shares_an_array_with(scored.label_ids):
        return Evaluation(scored, "label", scored.label_ids, trained.labels.ids)
    if trained.nodes.shares_an_array_with(scored.node_ids):
        return Evaluation(scored, "node", scored.node_ids, trained.nodes.ids)

    by_ids = _by_loaders(scored, trained)
    if by_ids is not None:
        loader = scored.batches[0].loader
        is_one_dataset = loader is not None and loader.dataset_id in trained.dataset_ids
        # Ids can show an overlap anywhere, but they rule one out only within one data set.
        if is_one_dataset or by_ids.kind is not SetKind.HELD_OUT:
            return by_ids
    else:
        by_ids = _by_separate_arrays(scored, run)
    if not trained.has_real_labels:  # No label was trained on, so none can have leaked.
        return by_ids

    by_fingerprints = _by_fingerprints(scored, trained)
    if by_fingerprints is not None:
        return by_fingerprints
    if by_ids.kind is not SetKind.HELD_OUT or _are_labels_of_new_pairs(scored, run):
        return by_ids
    return replace(by_ids, why_unproven=_why_fingerprints_fail(scored, trained))


def _by_loaders(scored: ScoredSet, trained: TrainedLabels) -> Evaluation | None:
    """Compare the graphs of two loaders, if the labels in their batches could not be followed."""
    graphs = scored.label_batches[0].loaders_graphs
    if graphs is None or not trained.labels.is_lost:
        return None
    scores_whole_loader = len(graphs) == scored.row_count
    has_one_training_loader = trained.loader_sizes == {len(trained.graphs.all())}
    if scores_whole_loader and has_one_training_loader:
        return Evaluation(scored, "graph", as_set(graphs), trained.graphs)
    return None


def _by_separate_arrays(scored: ScoredSet, run: TrainingRun) -> Evaluation:
    """The evaluation of labels whose arrays were never seen to be trained on."""
    trained = run.trained_labels
    is_training_known = run.steps > 0 and not trained.labels.is_lost
    if not trained.sites and run.scored_labels_met_weights:
        is_training_known = False  # They may have been in a loss that was not recognised as one.
    ids = trained.labels.ids if is_training_known else None
    return Evaluation(scored, "label", scored.label_ids, ids)


def _by_fingerprints(scored: ScoredSet, trained: TrainedLabels) -> Evaluation | None:
    """Compare the items' inputs with those of training, or return None if that cannot tell.

    The bases are tried in turn, features first. One that training changes at random is skipped, and
    so is one by which too many items are alike. The first that shows few or too many repeats
    decides, except that a later one may prove an overlap to be of the very same graphs.
    """
    fingerprints = scored.fingerprints
    if fingerprints is None or not fingerprints.length:
        return None
    label_count = 0 if trained.labels.is_lost else len(trained.labels.ids.all())
    set_size = trained.fingerprints.training_set_size(fingerprints.are_pooled, label_count)
    noun = "graph" if fingerprints.are_graphs else "label"
    first_overlap = None
    for basis in Basis:
        known = trained.fingerprints.if_stable(fingerprints.are_pooled, basis, set_size)
        if known is None:
            continue
        hashes = np.sort(fingerprints.hashes[basis])
        repeats = Repeats.of(hashes, known.all(), set_size)
        evaluation = Evaluation(scored, noun, hashes, known, repeats, basis)
        if repeats.are_few:
            return first_overlap or evaluation
        # Fingerprints that cover more graphs than were scored can rule an overlap out, but not in.
        if repeats.are_too_many and fingerprints.are_exact:
            if _are_surely_the_same_graphs(evaluation, set_size):
                return evaluation
            first_overlap = first_overlap or replace(evaluation, may_be_other_items=True)
    return first_overlap


def _are_surely_the_same_graphs(evaluation: Evaluation, training_set_size: int) -> bool:
    """Whether an overlap of fingerprints proves a leak.

    One of nodes never does, since a node may come again in a later snapshot with a new label.
    """
    repeats, trained = evaluation.repeats, evaluation.trained
    assert repeats is not None
    assert trained is not None
    if evaluation.noun != "graph" or evaluation.basis is not Basis.EVERYTHING:
        return False
    # If the size is an underestimate, then so is the number of the data's own duplicates.
    is_size_known = len(trained.all()) <= training_set_size
    return is_size_known and repeats.shared > _SURE_SHARE * repeats.scored


def _are_labels_of_new_pairs(scored: ScoredSet, run: TrainingRun) -> bool:
    """Whether they are labels such as ratings, and the pairs of nodes show no overlap."""
    if not scored.label_batches[0].is_of_pairs:
        return False
    kinds = {each.kind for each in pair_evaluations_of(run) if not each.is_running_metric}
    return kinds - {SetKind.TRAINING} == {SetKind.HELD_OUT}


def _why_fingerprints_fail(scored: ScoredSet, trained: TrainedLabels) -> str:
    if scored.fingerprints is None or trained.fingerprints.is_empty:
        return "the inputs of each could not be followed"
    return "their inputs cannot tell: too many are alike, or training changes them at random"
