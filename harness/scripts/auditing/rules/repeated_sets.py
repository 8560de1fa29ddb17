"""Looks for a set that a script scores twice, where it seems to have meant two different sets.

    val_acc, test_acc = evaluate(val_mask), evaluate(val_mask)      # The test set is never scored.

Scoring one set twice is often right, as for a loss and an accuracy, so most of this file rules such
cases out. Each public function returns its advice, or "" if there is none.

An ``Evaluation`` is a set of items that one model scored, and its ``kind`` says whether they were
held out or trained on. Its ``scored`` says in which ``batches`` the set was scored, how many
``times``, and at which ``step`` of training last. Its ``site`` is the line that scored the set,
which is ``innermost``, followed by that line's ``callers``.
"""

from collections.abc import Sequence
from itertools import combinations

from gnncheck.scripts.auditing.evidence.id_sets import are_in
from gnncheck.scripts.auditing.rules.evaluations import Evaluation, SetKind
from gnncheck.scripts.auditing.rules.outcomes import place

#: Two lists of pairs may have this share in common by chance.
_SHARED_BY_CHANCE = 0.05


def training_set_twice(evaluations: Sequence[Evaluation]) -> str:
    """The training set is scored twice, as in ``evaluate(train_mask), evaluate(train_mask)``."""
    training = [each for each in evaluations if each.kind is SetKind.TRAINING]
    for first, second in combinations(training, 2):
        is_one_line = first.scored.site.innermost == second.scored.site.innermost
        is_twice = _have_same_metric(first, second) and _are_scored_together(first, second)
        if is_one_line and is_twice and not _loops_over_metrics(first, evaluations):
            return f"the {first.size_in_words} of training are scored {_places(first, second)}"
    return ""


def shared_items(first: Evaluation, second: Evaluation, evaluations: Sequence[Evaluation]) -> str:
    """Two held-out sets are the same, or have some items in common."""
    if first.noun != second.noun:
        return ""
    shared, where = first.items[are_in(first.items, second.items)], _places(first, second)
    if first.has_same_items(second) and _look_like_val_and_test(first, second, evaluations):
        return f"the same {first.size_in_words} are scored {where}{first.examples(shared)}"

    rank_same_candidates = any(each.is_ranking for each in first.scored.pair_batches)
    # Outputs that were also trained on may be of sampled subgraphs, which share nodes anyway.
    may_be_subgraphs = first.scored.is_from_training_output
    # Items that are known only by hashes of their inputs may be duplicates in the data.
    may_be_duplicates = first.is_by_fingerprints
    if rank_same_candidates or may_be_subgraphs or may_be_duplicates:
        return ""
    smaller = min(len(first.items), len(second.items))
    by_chance = _SHARED_BY_CHANCE * smaller if first.noun == "pair" else 0
    if by_chance < len(shared) < smaller and _have_same_metric(first, second):
        return f"two sets that are scored {where} share {len(shared)} items{first.examples(shared)}"
    return ""


def _look_like_val_and_test(
    first: Evaluation, second: Evaluation, evaluations: Sequence[Evaluation]
) -> bool:
    """Whether two evaluations of the same items seem meant as a validation set and a test set."""
    if not _have_same_metric(first, second):
        return False
    if first.scored.site == second.scored.site and _loops_over_metrics(first, evaluations):
        return False
    held_out = [each for each in evaluations if each.kind is SetKind.HELD_OUT]
    others = [each for each in held_out if not each.has_same_items(first)]
    # If another held-out set exists, that is the test set, and nothing is wrong. Lists of pairs
    # without labels are an exception, since they may be the negatives that go with this set.
    if not all(each.is_of_unlabelled_pairs for each in others):
        return False
    if _are_scored_together(first, second):
        return True
    return _is_validation_then_test(first, second) and _are_negatives_of(others, first, second)


def _is_validation_then_test(first: Evaluation, second: Evaluation) -> bool:
    """Whether one was scored during training, and the other just once, no earlier."""
    # If both were last scored at the same step, the one that was scored more often comes first.
    earlier, later = sorted(
        (first.scored, second.scored), key=lambda each: (each.step, -each.times)
    )
    return earlier.step > 0 and later.times == 1


def _are_negatives_of(lists: Sequence[Evaluation], first: Evaluation, second: Evaluation) -> bool:
    """Whether these lists of pairs, if there are any, are one list that is scored with the two.

    If lines 40 and 50 each call ``evaluate(positives, negatives)``, then the negatives are the same
    pairs both times, and are scored from those same two lines.
    """
    are_one_list = all(each.has_same_items(lists[0]) for each in lists)
    callers = {first.scored.site.callers, second.scored.site.callers}
    return are_one_list and all(each.scored.site.callers in callers for each in lists)


def _places(first: Evaluation, second: Evaluation) -> str:
    if first.scored.site == second.scored.site:
        return f"twice in {place(first.scored.site)}"
    return f"in {place(first.scored.site)} and in {place(second.scored.site)}"


def _have_same_metric(first: Evaluation, second: Evaluation) -> bool:
    """Whether the two sets get one kind of score, and not, say, a loss and an accuracy."""
    one, other = first.scored.batches[0], second.scored.batches[0]
    if (one.function, one.metric) != (other.function, other.metric):
        return False
    # `==` means accuracy wherever it stands, and pairs are scored in only one way. Anything else,
    # such as `.numpy()`, may feed any metric, so it must be on the same line.
    return one.function in ("eq", "pairs") or one.site.innermost == other.site.innermost


def _are_scored_together(first: Evaluation, second: Evaluation) -> bool:
    """Whether they are scored equally often, and last with the same weights."""
    one, other = first.scored, second.scored
    has_same_weights = one.batches[0].weights_version == other.batches[0].weights_version
    return has_same_weights and one.times == other.times


def _loops_over_metrics(evaluation: Evaluation, evaluations: Sequence[Evaluation]) -> bool:
    """Whether its line scores this set several times, and no other set."""
    of_line = [each for each in evaluations if each.scored.site == evaluation.scored.site]
    return len(of_line) > 1 and all(each.has_same_items(evaluation) for each in of_line)
