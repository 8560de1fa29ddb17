"""Compares a scored set with the training set by their inputs, when they were loaded separately.

Each item, which is a node or a graph, has several *fingerprints*. Each is a hash of one *basis*:
the item's features, the edges around it, both, or where its features are zero. A basis is *stable*
unless training changes it at random, as by adding noise.

``Repeats`` counts the scored items that have a trained item's fingerprint. The repeats are *few*
if they show the sets to differ, and *too many* if the data's own duplicates cannot explain them.
They are neither if so many items are alike that a leak would not show.

The *rate of duplicates* in the data is ``1 - distinct fingerprints / training_size``. If 100
trained items have 90 distinct fingerprints, then a tenth of any fresh items will repeat by chance.
If ``training_size`` is only a lower bound, so is that rate. It can then show repeats to be few, but
not to be too many.
"""

from dataclasses import replace

import numpy as np

from gnncheck.scripts.auditing.evidence.fingerprints import Basis, Fingerprints
from gnncheck.scripts.auditing.evidence.id_sets import TrainedIds
from gnncheck.scripts.auditing.evidence.repeats import Repeats
from gnncheck.scripts.auditing.evidence.rescaling import repeats_after_rescaling
from gnncheck.scripts.auditing.evidence.scored_sets import ScoredSet
from gnncheck.scripts.auditing.evidence.trained_fingerprints import FingerprintSets
from gnncheck.scripts.auditing.evidence.trained_labels import TrainedLabels
from gnncheck.scripts.auditing.rules.evaluations import Evaluation, LookAlikes

#: Graphs with equal contents are surely the same graphs only if more than this share are shared.
_SURE_SHARE = 0.25
#: The bases that a new scale of the features leaves alone, and how a report words a match in each.
_SCALE_FREE_BASES = {Basis.EDGES: "the same edges", Basis.ZEROS: "the same zero features"}


def by_fingerprints(scored: ScoredSet, trained: TrainedLabels) -> Evaluation | None:
    """Compare the items' inputs with those of training, or return None if that cannot tell."""
    fingerprints = scored.fingerprints
    if fingerprints is None or not fingerprints.length:
        return None
    sets = trained.fingerprints.sets_for(fingerprints)
    # Labels are lost if their array is made anew for each batch, and then cannot be counted.
    label_count = 0 if trained.labels.is_lost else len(trained.labels.ids.all())
    training_size = sets.training_set_size(label_count)
    stable = trained.fingerprints.stable_sets(fingerprints, training_size)
    noun = "graph" if fingerprints.are_graphs else "label"

    # An overlap that may be of other items. A later basis may yet prove it to be a leak.
    possible_overlap = None
    # The first basis with few repeats decides. Features come first, since sampling or dropping
    # edges leaves them alone. Edges alone come last, since different items often have the same.
    for basis in (Basis.FEATURES, Basis.EVERYTHING, Basis.EDGES):
        if basis not in stable:
            continue
        hashes = np.sort(fingerprints.hashes[basis])
        repeats = Repeats.of(hashes, stable[basis].all(), training_size)
        evaluation = Evaluation(scored, noun, hashes, stable[basis], repeats, basis)
        if repeats.are_few:
            if basis is Basis.FEATURES:  # A second loading may only have scaled them differently.
                evaluation.look_alikes = _look_alikes(fingerprints, sets, stable, training_size)
            return possible_overlap or evaluation
        # If it is unknown which graphs of a batch were scored, all of them are hashed, and the
        # fingerprints are not exact. Their repeats may then be of graphs that were never scored.
        if repeats.are_too_many and fingerprints.are_exact:
            if not sets.is_training_set_size_known(label_count, basis):
                return possible_overlap or replace(evaluation, may_be_duplicates=True)
            is_same_in_everything = fingerprints.are_graphs and basis is Basis.EVERYTHING
            if is_same_in_everything and _prove_a_leak(repeats, stable[basis], training_size):
                return evaluation
            possible_overlap = possible_overlap or replace(evaluation, may_be_other_items=True)
    return possible_overlap


def _prove_a_leak(repeats: Repeats, trained: TrainedIds, training_size: int) -> bool:
    """Whether these repeats of whole graphs are surely more than duplicates in the data.

    Repeats of nodes never are, since a node may come again in a later snapshot with a new label.
    """
    is_large_share = repeats.shared > _SURE_SHARE * repeats.scored
    return is_large_share and _is_rate_of_duplicates_known(trained, training_size)


def _is_rate_of_duplicates_known(trained: TrainedIds, training_size: int) -> bool:
    """False if there are more fingerprints than items, as if items vary or were undercounted."""
    return len(trained.all()) <= training_size


def _look_alikes(
    scored: Fingerprints, sets: FingerprintSets, stable: dict[Basis, TrainedIds], training_size: int
) -> LookAlikes | None:
    """Look for an overlap in all that rescaling the features leaves alone."""
    # Take 50 snapshots of one graph, whose features differ and whose edges are the same. Counting
    # each distinct set of features as an item makes `training_size` 50 times as large. That raises
    # the rate of duplicates among the edges, so that a later snapshot's equal edges are no leak.
    training_size = max(training_size, len(stable[Basis.FEATURES].all()))
    for basis, shared_trait in _SCALE_FREE_BASES.items():
        if basis in stable and _is_rate_of_duplicates_known(stable[basis], training_size):
            repeats = Repeats.of(scored.hashes[basis], stable[basis].all(), training_size)
            if repeats.are_too_many:
                return LookAlikes(repeats, shared_trait)
    rescaled = repeats_after_rescaling(sets.columns(), scored.columns, training_size)
    return (
        None if rescaled is None else LookAlikes(rescaled, "the same features, on another scale,")
    )
