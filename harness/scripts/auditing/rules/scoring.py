"""The rule ``scoring``, which looks for slips in how a training script computes its scores.

    val_acc, test_acc = evaluate(val_mask), evaluate(val_mask)      # The test set is never scored.

Any of these slips may be meant, so the rule only gives advice. An ``Evaluation`` is a set of items
that one model scored, and its ``kind`` says whether they were held out or trained on. It knows on
which line it was scored, how many ``times``, at which ``step`` of training last, and in which
``batches``. Each function that looks for a slip returns the advice, or "" if there is none.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations

from gnncheck.properties.engine.search import Status
from gnncheck.scripts.auditing.evidence.id_sets import are_in, union
from gnncheck.scripts.auditing.evidence.label_batches import OUTSIDE_TORCH
from gnncheck.scripts.auditing.evidence.training_runs import TrainingRun
from gnncheck.scripts.auditing.rules.evaluations import Evaluation, SetKind
from gnncheck.scripts.auditing.rules.outcomes import Outcome, advice, place
from gnncheck.scripts.auditing.tracking.history import CallSite

#: Two lists of pairs may have this share in common by chance.
_SHARED_BY_CHANCE = 0.05
#: This share of a test set's negatives may be edges by chance.
_FALSE_NEGATIVES_BY_CHANCE = 0.01
#: Training often draws its negatives without looking at the edges, and a small graph is dense.
_FALSE_NEGATIVES_BY_CHANCE_IN_TRAINING = 0.3


def scoring(
    run: TrainingRun, evaluations: Sequence[Evaluation], is_cut_short: bool
) -> Iterator[Outcome]:
    held_out = [each for each in evaluations if each.kind is SetKind.HELD_OUT]
    searches = [
        (_shared_items(first, second, evaluations) for first, second in combinations(held_out, 2)),
        (_false_negatives(each) for each in evaluations if each.noun == "pair"),
        (_false_negatives_of_training(run, site) for site in run.trained_pairs.negatives),
        (_scored_with_training_items(each) for each in evaluations),
    ]
    if not is_cut_short:  # If the script was stopped, its test may have been yet to come.
        searches.append(_unscored_items(each, held_out) for each in held_out)
        if text := _training_set_in_place_of_test(evaluations):
            yield advice("scoring", text)
    for findings in searches:
        # Several metrics may each show the same slip, so only the first of each sort is told.
        if text := next(filter(None, findings), ""):
            yield advice("scoring", text)
    if held_out:
        yield Outcome("scoring", Status.PASSED, "no held-out set repeats another, or stops short")
    else:
        yield Outcome("scoring", Status.INCONCLUSIVE, "no held-out items were seen to be scored")


def scoring_untrained(site: CallSite | None) -> Iterator[Outcome]:
    """Advice if the script ended by scoring an untrained model, at ``site``."""
    if site is not None:
        text = f"the model that is scored last, in {place(site)}, was neither trained nor loaded"
        yield advice("scoring", text)


def _unscored_items(evaluation: Evaluation, held_out: Sequence[Evaluation]) -> str:
    """The batches of a held-out set stop before its end."""
    shortfall = evaluation.scored.shortfall()
    if shortfall is None or not evaluation.scored.step:
        return ""
    loader = evaluation.scored.batches[0].loader
    of_loader = [each for each in held_out if loader and each.scored.batches[0].loader is loader]
    if any(each.scored.shortfall() is None for each in of_loader):  # Another metric had them all.
        return ""
    scored, offered = shortfall
    return (
        f"{offered - scored} of {offered} held-out items are never scored in "
        f"{place(evaluation.scored.site)}: its batches cover only {scored}"
    )


def _scored_with_training_items(evaluation: Evaluation) -> str:
    """One score covers the training set and other items too."""
    if evaluation.kind is not SetKind.EVERYTHING or evaluation.trained is None:
        return ""
    batch = evaluation.scored.label_batches[0]
    if batch.is_whole_output and batch.function == OUTSIDE_TORCH:  # NumPy may yet split it up.
        return ""
    if not batch.is_whole_output and not evaluation.trained.is_full_batch:
        return ""  # It may be the training set, of which sampling has so far reached only a part.
    return (
        f"the {evaluation.size_in_words} scored together in {place(evaluation.scored.site)} "
        f"include the {len(evaluation.overlap)} of training"
    )


def _training_set_in_place_of_test(evaluations: Sequence[Evaluation]) -> str:
    """The training set is scored where a held-out set would be expected."""
    training = [each for each in evaluations if each.kind is SetKind.TRAINING]
    held_out = [each for each in evaluations if each.kind is SetKind.HELD_OUT]

    # As in `evaluate(train_mask), evaluate(train_mask)`.
    for first, second in combinations(training, 2):
        is_one_line = first.scored.site.innermost == second.scored.site.innermost
        is_twice = _get_same_metric(first, second) and _are_scored_together(first, second)
        if is_one_line and is_twice and not _loops_over_metrics(first, evaluations):
            return f"the {first.size_in_words} of training are scored {_places(first, second)}"

    # A validation set is scored in each epoch, and after the last comes only the training set.
    scored_once = [each for each in evaluations if each.scored.times == 1]
    was_validated = any(each.scored.times > 1 for each in held_out)
    if was_validated and scored_once and all(each in training for each in scored_once):
        last = max(scored_once, key=lambda each: each.scored.step)
        if all(each.scored.step <= last.scored.step for each in held_out):
            return (
                f"the final evaluation, in {place(last.scored.site)}, scores the "
                f"{last.size_in_words} of training, and no held-out set"
            )

    # Nothing else is scored. A score in each epoch with gradients on is only a log of training.
    tests = [e for e in training if not e.scored.had_gradients_on or e.scored.times == 1]
    if tests and len(training) == len(evaluations):
        return (
            f"no held-out item was seen to be scored: the {tests[-1].size_in_words} in "
            f"{place(tests[-1].scored.site)} are those of training"
        )
    return ""


def _shared_items(first: Evaluation, second: Evaluation, evaluations: Sequence[Evaluation]) -> str:
    """Two held-out sets are the same, or have some items in common."""
    if first.noun != second.noun:
        return ""
    shared, where = first.items[are_in(first.items, second.items)], _places(first, second)
    if first.has_same_items(second) and _look_like_val_and_test(first, second, evaluations):
        return f"the same {first.size_in_words} are scored {where}{first.examples(shared)}"

    rank_same_candidates = any(each.is_ranking for each in first.scored.pair_batches)
    are_sampled_subgraphs = first.scored.is_from_training_output  # Those share nodes anyway.
    may_be_duplicates = first.repeats is not None  # Their items are known only by their inputs.
    if rank_same_candidates or are_sampled_subgraphs or may_be_duplicates:
        return ""
    smaller = min(len(first.items), len(second.items))
    by_chance = _SHARED_BY_CHANCE * smaller if first.noun == "pair" else 0
    if by_chance < len(shared) < smaller and _get_same_metric(first, second):
        return f"two sets that are scored {where} share {len(shared)} items{first.examples(shared)}"
    return ""


def _look_like_val_and_test(
    first: Evaluation, second: Evaluation, evaluations: Sequence[Evaluation]
) -> bool:
    """Whether two evaluations of the same items seem meant as a validation set and a test set."""
    if not _get_same_metric(first, second):
        return False
    if first.scored.site == second.scored.site and _loops_over_metrics(first, evaluations):
        return False
    held_out = [each for each in evaluations if each.kind is SetKind.HELD_OUT]
    others = [each for each in held_out if not each.has_same_items(first)]
    # Any other held-out set is the test set, unless it may be the negatives that go with these.
    if not all(each.is_of_unlabelled_pairs for each in others):
        return False
    if _are_scored_together(first, second):
        return True
    # The later one may be a final test. It must be scored once, after the other was scored during
    # training, and any negatives must be one list that the same two callers score.
    earlier, later = sorted((first.scored, second.scored), key=lambda e: (e.step, -e.times))
    is_final_test = later.times == 1 and earlier.step > 0
    has_one_list = all(each.has_same_items(others[0]) for each in others)
    callers = {first.scored.site.callers, second.scored.site.callers}
    has_same_callers = all(each.scored.site.callers in callers for each in others)
    return is_final_test and has_one_list and has_same_callers


def _places(first: Evaluation, second: Evaluation) -> str:
    if first.scored.site == second.scored.site:
        return f"twice in {place(first.scored.site)}"
    return f"in {place(first.scored.site)} and in {place(second.scored.site)}"


def _get_same_metric(first: Evaluation, second: Evaluation) -> bool:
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


def _false_negatives(evaluation: Evaluation) -> str:
    """More of a link predictor's scored negatives are known to be edges than chance explains."""
    batches = evaluation.scored.pair_batches
    negatives = union([each.negatives for each in batches])
    positives = [evaluation.items, *(each.false_negatives for each in batches)]
    if evaluation.trained is not None:
        positives.append(evaluation.trained.all())
    wrong = negatives[are_in(negatives, union(positives))]
    is_chance = len(wrong) <= _FALSE_NEGATIVES_BY_CHANCE * len(negatives)
    if is_chance or evaluation.kind is SetKind.TRAINING:
        return ""
    return (
        f"{len(wrong)} of {len(negatives)} negatives scored in {place(evaluation.scored.site)} are "
        f"known positives{evaluation.examples(wrong)}"
    )


def _false_negatives_of_training(run: TrainingRun, site: CallSite) -> str:
    """Many of the negatives that one line trains on are also trained on as edges."""
    trained = run.trained_pairs
    if trained.has_repeats:  # With events in time, a pair is an edge at one time and not another.
        return ""
    negatives = trained.negatives[site]
    wrong = int(are_in(negatives, trained.positives.all()).sum())
    if wrong <= _FALSE_NEGATIVES_BY_CHANCE_IN_TRAINING * len(negatives):
        return ""
    return (
        f"{wrong} of {len(negatives)} negatives trained on in {place(site)} are also trained on as "
        "positives"
    )
