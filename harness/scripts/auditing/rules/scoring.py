"""The rule ``scoring``, which looks for slips in how a training script computes its scores.

    val_acc, test_acc = evaluate(val_mask), evaluate(val_mask)      # The test set is never scored.

Any of these slips may be meant, so the rule only gives advice. Each function that looks for a slip
returns the advice, or "" if there is none.

An ``Evaluation`` is a set of items that one model scored, beside the items that it ``trained`` on.
Its ``kind`` says whether the set is ``HELD_OUT``, is the ``TRAINING`` set, or is ``EVERYTHING``:
the training set and many other items. Its ``scored`` says on which line the set was scored, how
many ``times``, in which ``batches``, and at which ``step``, which counts backward passes.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations

from gnncheck.properties.engine.search import Status
from gnncheck.scripts.auditing.evidence.id_sets import are_in, union
from gnncheck.scripts.auditing.evidence.label_batches import OUTSIDE_TORCH
from gnncheck.scripts.auditing.evidence.training_runs import TrainingRun
from gnncheck.scripts.auditing.rules.evaluations import Evaluation, SetKind
from gnncheck.scripts.auditing.rules.outcomes import Outcome, advice, place
from gnncheck.scripts.auditing.rules.repeated_sets import shared_items, training_set_twice
from gnncheck.scripts.auditing.tracking.history import CallSite

#: This share of a test set's negatives may be edges by chance.
_FALSE_NEGATIVES_BY_CHANCE = 0.01
#: Training often draws its negatives without looking at the edges, and a small graph is dense.
_FALSE_NEGATIVES_BY_CHANCE_IN_TRAINING = 0.3


def scoring(
    run: TrainingRun, evaluations: Sequence[Evaluation], is_cut_short: bool
) -> Iterator[Outcome]:
    held_out = [each for each in evaluations if each.kind is SetKind.HELD_OUT]
    searches = [
        (shared_items(first, second, evaluations) for first, second in combinations(held_out, 2)),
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
    is_before_training = evaluation.scored.step == 0  # A sanity check may take only a few batches.
    if shortfall is None or is_before_training:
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
    # With no loader, nothing shows where one list of graphs ends and the next begins. So
    # batches of the training set and of the test set may have been taken for one set by mistake.
    if batch.loader is None and len(evaluation.scored.batches) > 1:
        return ""
    # A batch is the whole output unless a mask or an index picked its rows.
    if batch.is_whole_output and batch.function == OUTSIDE_TORCH:  # NumPy may yet split it up.
        return ""
    trains_in_mini_batches = not evaluation.trained.is_full_batch
    if not batch.is_whole_output and trains_in_mini_batches:
        return ""  # It may be the training set, of which sampling has so far reached only a part.
    return (
        f"the {evaluation.size_in_words} scored together in {place(evaluation.scored.site)} "
        f"include the {len(evaluation.overlap)} of training"
    )


def _training_set_in_place_of_test(evaluations: Sequence[Evaluation]) -> str:
    """The training set is scored where a held-out set would be expected."""
    training = [each for each in evaluations if each.kind is SetKind.TRAINING]
    held_out = [each for each in evaluations if each.kind is SetKind.HELD_OUT]

    if text := training_set_twice(evaluations):
        return text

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

    # Nothing else is scored. A score in each epoch with gradients on only tracks training.
    tests = [
        each for each in training if not each.scored.had_gradients_on or each.scored.times == 1
    ]
    if tests and len(training) == len(evaluations):
        return (
            f"no held-out item was seen to be scored: the {tests[-1].size_in_words} in "
            f"{place(tests[-1].scored.site)} are those of training"
        )
    return ""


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
