"""The rule ``scoring``, which only gives advice.

A ``Standing`` is a set that one model scored, with its role, such as held out. Each function that
looks for a slip returns the advice, or "" if there is none.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from gnncheck.properties.engine.search import Status
from gnncheck.scripts.auditing.evidence.items import are_in, union
from gnncheck.scripts.auditing.evidence.readings import READ_OUT
from gnncheck.scripts.auditing.evidence.trials import Trial
from gnncheck.scripts.auditing.following.flows import Site
from gnncheck.scripts.auditing.rules.standing import Role, Standing
from gnncheck.scripts.auditing.rules.wording import Outcome, advice, place

#: Two lists of pairs, or a list of negatives and the edges, may share so much by chance.
_CHANCE_SHARE = 0.05
#: Training often draws its negatives at random without looking, and a small graph is dense.
_CHANCE_SHARE_IN_TRAINING = 0.3


def scoring(trial: Trial, standings: Sequence[Standing], is_cut_short: bool) -> Iterator[Outcome]:
    held_out = [each for each in standings if each.role is Role.HELD_OUT]
    training = [each for each in standings if each.role is Role.TRAINING]
    # Several metrics may each show the same slip, so only the first of each kind is told.
    kinds = [
        (_shared(first, second, standings) for first, second in combinations(held_out, 2)),
        (_false_negatives(each) for each in standings if each.noun == "pair"),
        (_false_negatives_of_training(trial, site) for site in trial.negatives),
        (_with_training_items(each) for each in standings),
    ]
    if not is_cut_short:  # Or else the test set may have been yet to come.
        kinds.append(_shortfall(each, held_out) for each in held_out)
        if text := _training_for_test(training, held_out, standings):
            yield advice("scoring", text)
    for findings in kinds:
        if text := next(filter(None, findings), ""):
            yield advice("scoring", text)
    if held_out:
        yield Outcome("scoring", Status.PASSED, "no held-out set repeats another, or stops short")
    else:
        yield Outcome("scoring", Status.INCONCLUSIVE, "no held-out items were seen to be scored")


def scoring_untrained(site: Site | None) -> Iterator[Outcome]:
    """Advice if the script ended by scoring an untrained model, at ``site``."""
    if site is not None:
        text = f"the model that is scored last, in {place(site)}, was neither trained nor loaded"
        yield advice("scoring", text)


def _shortfall(standing: Standing, held_out: Sequence[Standing]) -> str:
    """What to say if a held-out set's batches stop before its end."""
    shortfall = standing.scored.shortfall()
    if shortfall is None or not standing.scored.step:
        return ""
    scored, offered = shortfall
    loader = standing.scored.readings[0].loader
    of_loader = [each for each in held_out if loader and each.scored.readings[0].loader is loader]
    if any(each.scored.shortfall() is None for each in of_loader):  # Another metric had them all.
        return ""
    return (
        f"{offered - scored} of {offered} held-out items are never scored in "
        f"{place(standing.scored.site)}: its batches cover only {scored}"
    )


def _with_training_items(standing: Standing) -> str:
    """What to say if one score covers the training set and other items too."""
    if standing.role is not Role.EVERYTHING or not _is_more_than_training(standing):
        return ""
    return (
        f"the {standing.size} scored together in {place(standing.scored.site)} include "
        f"the {len(standing.overlap)} of training"
    )


def _training_for_test(
    training: Sequence[Standing], held_out: Sequence[Standing], standings: Sequence[Standing]
) -> str:
    """What to say if the training set is scored where a held-out set would be expected."""
    for first, second in combinations(training, 2):
        one, other = first.scored, second.scored
        is_one_function = one.site[:1] == other.site[:1] and _are_scored_alike(first, second)
        is_twice = _are_scored_together(first, second) and not _loops_over_metrics(first, standings)
        if is_one_function and is_twice:
            return f"the {first.size} of training are scored {_places(first, second)}"

    final = [each for each in standings if each.scored.times == 1]
    was_validated = any(each.scored.times > 1 for each in held_out)
    if was_validated and final and all(each.role is Role.TRAINING for each in final):
        last = max(final, key=lambda each: each.scored.step)
        if all(each.scored.step <= last.scored.step for each in held_out):
            return (
                f"the final evaluation, in {place(last.scored.site)}, scores the {last.size} of "
                "training, and no held-out set"
            )

    evaluations = [each for each in training if each.scored.is_evaluation]
    if evaluations and len(training) == len(standings):
        return (
            f"no held-out item was seen to be scored: the {evaluations[-1].size} in "
            f"{place(evaluations[-1].scored.site)} are those of training"
        )
    return ""


def _is_more_than_training(standing: Standing) -> bool:
    """Whether a set that includes the training items is surely scored with others.

    It is not if sampling has yet to reach all of the training set, or NumPy splits it later.
    """
    reading = standing.scored.of_labels[0]
    is_training_known = standing.trained is not None and standing.trained.came_at_once
    if reading.is_whole:
        return reading.how != READ_OUT
    return is_training_known


def _shared(first: Standing, second: Standing, standings: Sequence[Standing]) -> str:
    """What to say of two held-out sets that have items in common."""
    if first.noun != second.noun:
        return ""
    shared = first.items[are_in(first.items, second.items)]
    smaller, larger = sorted((len(first.items), len(second.items)))
    where = _places(first, second)
    if len(shared) == larger and _are_two_evaluations(first, second, standings):
        return f"the same {first.size} are scored {where}{first.examples(shared)}"
    if any(each.is_ranking for each in first.scored.of_pairs):  # Candidates are for all to use.
        return ""
    if first.scored.is_from_training:  # Sampled subgraphs share nodes.
        return ""
    tolerated = _CHANCE_SHARE * smaller if first.noun == "pair" else 0
    if tolerated < len(shared) < smaller and _are_scored_alike(first, second):
        return f"two sets that are scored {where} share {len(shared)} items{first.examples(shared)}"
    return ""


def _places(first: Standing, second: Standing) -> str:
    if first.scored.site == second.scored.site:
        return f"twice in {place(first.scored.site)}"
    return f"in {place(first.scored.site)} and in {place(second.scored.site)}"


def _are_scored_alike(first: Standing, second: Standing) -> bool:
    """Whether they get one kind of score, and not a loss and an accuracy."""
    one, other = first.scored.readings[0], second.scored.readings[0]
    # Values that are read out of torch, or masks that are joined, may go to any metric.
    is_one_kind = (one.how, one.metric) == (other.how, other.metric)
    return is_one_kind and (one.site[:1] == other.site[:1] or one.how in ("eq", "pairs"))


def _are_scored_together(first: Standing, second: Standing) -> bool:
    """Whether they are scored in the same rounds, and with the same weights."""
    one, other = first.scored, second.scored
    has_same_weights = one.readings[0].weights_version == other.readings[0].weights_version
    return has_same_weights and one.times == other.times


def _loops_over_metrics(standing: Standing, standings: Sequence[Standing]) -> bool:
    """Whether its line scores this set several times, and no other."""
    of_line = [each for each in standings if each.scored.site == standing.scored.site]
    return len(of_line) > 1 and all(np.array_equal(e.items, standing.items) for e in of_line)


def _are_two_evaluations(first: Standing, second: Standing, standings: Sequence[Standing]) -> bool:
    """Whether two sets of the same items look like a validation set and a test set."""
    if not _are_scored_alike(first, second):
        return False
    if first.scored.site == second.scored.site and _loops_over_metrics(first, standings):
        return False
    others = [
        each
        for each in standings
        if each.role is Role.HELD_OUT and not np.array_equal(each.items, first.items)
    ]
    # Lists of pairs without labels may be the negatives of these very evaluations.
    if any(each.noun != "pair" or each.scored.of_pairs[0].has_signs for each in others):
        return False
    if _are_scored_together(first, second):
        return True
    earlier, later = sorted((first.scored, second.scored), key=lambda e: (e.step, -e.times))
    is_final_test = later.times == 1 and earlier.step > 0
    callers = {first.scored.site[1:], second.scored.site[1:]}
    has_one_list = all(np.array_equal(each.items, others[0].items) for each in others)
    return is_final_test and has_one_list and all(e.scored.site[1:] in callers for e in others)


def _false_negatives(standing: Standing) -> str:
    """What to say if more scored negatives are known to be edges than chance explains."""
    scored = standing.scored
    negatives = scored.gathered(lambda reading: reading.negatives)
    known = [scored.gathered(lambda reading: reading.false_negatives), standing.items]
    if standing.trained is not None:
        known.append(standing.trained.all())
    wrong = negatives[are_in(negatives, union(known))]
    if standing.role is Role.TRAINING or len(wrong) <= _CHANCE_SHARE * len(negatives) / 5:
        return ""
    return (
        f"{len(wrong)} of {len(negatives)} negatives scored in {place(scored.site)} are known "
        f"positives{standing.examples(wrong)}"
    )


def _false_negatives_of_training(trial: Trial, site: Site) -> str:
    """What to say if many of one line's negatives are also trained on as edges."""
    negatives = trial.negatives[site]
    wrong = int(are_in(negatives, trial.pairs.all()).sum())
    if trial.repeats_pairs or wrong <= _CHANCE_SHARE_IN_TRAINING * len(negatives):
        return ""
    return (
        f"{wrong} of {len(negatives)} negatives trained on in {place(site)} are also trained on as "
        "positives"
    )
