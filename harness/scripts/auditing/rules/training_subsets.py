"""Decides whether a scored subset of the training set is an honest sample, or a leaked test set.

    train(all_nodes); score(val_nodes); score(test_nodes)    # Both are meant as held out.
    train(train_nodes); score(train_nodes[:100]); score(test_nodes)    # The 100 are a sample.

An ``Evaluation`` is a set of items that one model scored. Its ``kind`` says how the set relates to
the training set. Here a *subset* is a set of the kind ``PART_OF_TRAINING``: all its items were
trained on, and so were many others. An evaluation's ``items`` and ``trained`` are integer ids. Its
``scored`` says on which line, how many ``times`` and at which ``step`` of training it was scored.
"""

from collections.abc import Sequence
from itertools import combinations

from gnncheck.reference.graphs.graph import Array
from gnncheck.scripts.auditing.evidence.id_sets import are_in, union
from gnncheck.scripts.auditing.evidence.pair_ids import is_above_chance
from gnncheck.scripts.auditing.evidence.scored_sets import ScoredSet
from gnncheck.scripts.auditing.rules.evaluations import Evaluation, SetKind
from gnncheck.scripts.auditing.tracking.arrays import checksum

#: All the evaluations of one model, by their kinds.
ByKind = dict[SetKind, list[Evaluation]]


def unexplained_subsets(by_kind: ByKind) -> list[Evaluation]:
    """The scored subsets of the training set, except those that together are the whole of it."""
    subsets = by_kind[SetKind.PART_OF_TRAINING]
    subsets = [each for each in subsets if not _is_batch_of_training_set(each, subsets)]
    # A script may score its training set as a whole, and then class by class.
    if by_kind[SetKind.TRAINING] and _make_up_training_set(subsets):
        return []
    return subsets


def _is_batch_of_training_set(subset: Evaluation, subsets: Sequence[Evaluation]) -> bool:
    """Whether its line scores the whole training set, in batches that were mistaken for sets."""
    of_line = [each for each in subsets if each.scored.site == subset.scored.site]
    have_one_size = len(of_line) > 1 and len(of_line[0].items) == len(of_line[1].items)
    # Batches of pairs differ in size, since each counts only its positives.
    return (have_one_size or subset.noun == "pair") and _make_up_training_set(of_line)


def _make_up_training_set(subsets: Sequence[Evaluation]) -> bool:
    if not subsets or subsets[0].trained is None:
        return False
    return len(union([each.items for each in subsets])) == len(subsets[0].trained.all())


def are_meant_as_held_out(subsets: list[Evaluation], by_kind: ByKind) -> bool:
    """Whether scored subsets of the training set seem to serve as validation or test sets.

    A script may score one sample of its training set, beside a test set.
    """
    if not subsets:
        return False
    held_out = by_kind[SetKind.HELD_OUT]
    may_have_unseen_test_set = by_kind[SetKind.UNKNOWN] or by_kind[SetKind.EVERYTHING]
    if not _has_test_set(held_out, subsets) and not may_have_unseen_test_set:
        # Nothing else can be the script's test set.
        return True
    has_val_and_test = len({checksum(each.items) for each in held_out}) > 1
    if has_val_and_test and by_kind[SetKind.TRAINING]:  # All three splits are accounted for.
        return False
    # The one held-out set serves for validation, and a subset is scored last, as a test set is.
    if not has_val_and_test and any(_is_final_test(each, held_out) for each in subsets):
        return True
    # A script that trains on all its labels in each step has all their outputs anyway, and so has
    # no need to score only a sample.
    labelled = [each for each in subsets if each.noun != "pair"]
    if any(each.trained and each.trained.is_full_batch for each in labelled):
        return True
    # Two subsets with no item in common look like two splits, and not like samples.
    return any(not are_in(a.items, b.items).any() for a, b in combinations(subsets, 2))


def is_shown_to_be_a_sample(subset: Evaluation) -> bool:
    """Whether the run shows that a subset was taken from the training set as a whole.

    A fixed subset shows nothing: a test set that was trained on looks just the same.
    """
    if subset.trained is None:
        return False
    trained, shortfall = subset.trained.all(), subset.scored.shortfall()
    is_start_of_training_loader = shortfall is not None and shortfall.offered == len(trained)
    return is_start_of_training_loader or _is_drawn_afresh(subset, trained)


def _is_drawn_afresh(subset: Evaluation, trained: Array) -> bool:
    """Whether two rounds scored items that are as different as two draws from the training set."""
    other_round = ScoredSet(subset.scored.batches_of_other_round, subset.scored.step)
    if subset.noun == "pair":
        others = union([each.pairs for each in other_round.pair_batches])
    else:
        others = other_round.node_ids if subset.noun == "node" else other_round.label_ids
    others = others[are_in(others, trained)]
    if not len(others) or subset.is_by_fingerprints:
        return False
    shared = int(are_in(subset.items, others).sum())
    by_chance = len(subset.items) * len(others) / len(trained)
    # A shuffled test set that drops its last batch changes too, but keeps most of its items.
    if_fixed = min(len(subset.items), len(others))
    is_nearer_to_chance = shared - by_chance < if_fixed - shared
    return is_nearer_to_chance and not is_above_chance(shared, by_chance)


def _has_test_set(held_out: Sequence[Evaluation], subsets: Sequence[Evaluation]) -> bool:
    """Whether any of the held-out sets is more than a list of random negatives.

    Each subset may be a list of positive pairs that is scored beside its own list of negatives.
    Negatives have no labels and were never trained on, so they look held out. So one such list is
    set aside for each subset.
    """
    unlabelled = [each for each in held_out if each.is_of_unlabelled_pairs]
    return len(held_out) > len(unlabelled) or len(unlabelled) > len(subsets)


def _is_final_test(subset: Evaluation, held_out: Sequence[Evaluation]) -> bool:
    """Whether it is scored once and in full, after a validation set was scored all along."""
    scored = subset.scored
    is_last = all(each.scored.times > 1 and each.scored.step <= scored.step for each in held_out)
    if not held_out or not is_last or scored.times != 1:
        return False
    stopped_before_last_batch = scored.shortfall() is not None
    return not stopped_before_last_batch
