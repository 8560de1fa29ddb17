"""Finds the best way to compare each set that a model scored with the model's training set.

The result is an ``Evaluation``, which has the scored items and the trained items as integer ids.
Its ``kind`` is ``HELD_OUT`` if the two do not overlap. Pairs of nodes are known by their nodes'
numbers. Labelled items are known by the first of these that works:

1. The label's entry in ``y``, if training and scoring take their labels from one array.
2. The node's row in ``x``, if they use one array of features.
3. The graph's place in a data set, if their loaders split one data set.
4. A *fingerprint*, which is a hash of the item's inputs.

Labels are *lost* if the script makes a new array of them for each batch, as from NumPy. Their
entries then say nothing of which labels they are.
"""

from dataclasses import replace

from gnncheck.scripts.auditing.evidence.id_sets import as_set, union
from gnncheck.scripts.auditing.evidence.scored_sets import ScoredSet
from gnncheck.scripts.auditing.evidence.trained_labels import TrainedLabels
from gnncheck.scripts.auditing.evidence.training_runs import TrainingRun
from gnncheck.scripts.auditing.rules.comparing_inputs import by_fingerprints
from gnncheck.scripts.auditing.rules.evaluations import Evaluation, SetKind


def evaluations_of(run: TrainingRun) -> list[Evaluation]:
    """One for each set. A link predictor is judged by its pairs, and not by their 0/1 labels."""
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

    by_loaders = _by_loaders(scored, trained)
    if by_loaders is None:
        return _checked_for_copies(_by_separate_arrays(scored, run), run)
    loader = scored.batches[0].loader
    is_one_dataset = loader is not None and loader.dataset_id in trained.dataset_ids
    shows_overlap = by_loaders.kind is not SetKind.HELD_OUT
    # Within one data set the ids can be trusted, and an overlap needs no further proof.
    if is_one_dataset or shows_overlap:
        return by_loaders
    return _checked_for_copies(by_loaders, run)


def _checked_for_copies(by_ids: Evaluation, run: TrainingRun) -> Evaluation:
    """Compare the inputs of a set that has arrays of its own, since it may be a second loading."""
    scored, trained = by_ids.scored, run.trained_labels
    if not trained.has_real_labels:  # No label was trained on, so none can have leaked.
        return by_ids
    by_inputs = by_fingerprints(scored, trained)
    if by_inputs is not None:
        return by_inputs
    would_pass = by_ids.kind is SetKind.HELD_OUT
    if would_pass and not _are_labels_of_new_pairs(scored, run):
        return replace(by_ids, why_unproven=_why_fingerprints_fail(scored, trained))
    return by_ids


def _by_loaders(scored: ScoredSet, trained: TrainedLabels) -> Evaluation | None:
    """Compare the graphs of two loaders, if the labels in their batches could not be followed."""
    graphs = scored.label_batches[0].graph_ids_of_loader
    if graphs is None or not trained.labels.is_lost:
        return None
    scores_whole_loader = len(graphs) == scored.row_count
    # Each loader of training offered all the trained graphs, so in effect there was only one.
    has_one_training_loader = trained.loader_sizes == {len(trained.graphs.all())}
    if scores_whole_loader and has_one_training_loader:
        return Evaluation(scored, "graph", as_set(graphs), trained.graphs)
    return None


def _by_separate_arrays(scored: ScoredSet, run: TrainingRun) -> Evaluation:
    """The evaluation of labels whose arrays were never seen to be trained on."""
    trained = run.trained_labels
    is_training_known = run.steps > 0 and not trained.labels.is_lost
    # If no loss was seen to take labels, a hand-written one may have been missed.
    if not trained.sites and run.scored_labels_may_be_in_a_loss:
        is_training_known = False
    ids = trained.labels.ids if is_training_known else None
    return Evaluation(scored, "label", scored.label_ids, ids)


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
