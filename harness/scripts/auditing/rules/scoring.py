"""The rule ``scoring``, which only gives advice."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from gnncheck.properties.engine.search import Status
from gnncheck.scripts.auditing.evidence.items import are_in, union
from gnncheck.scripts.auditing.evidence.readings import READ_OUT
from gnncheck.scripts.auditing.rules.standing import Role, Standing
from gnncheck.scripts.auditing.rules.wording import Outcome, advice, place

#: Two lists of pairs, or a list of negatives and the edges, may share so much by chance.
_CHANCE_SHARE = 0.05


def scoring(standings: Sequence[Standing], is_cut_short: bool) -> Iterator[Outcome]:
    held_out = [each for each in standings if each.role is Role.HELD_OUT]
    for first, second in combinations(held_out, 2):
        if first.noun == second.noun and (text := _shared(first, second, standings)):
            yield advice("scoring", text)
    for standing in held_out:
        shortfall = standing.scored.shortfall()
        if shortfall is not None and standing.scored.step and not is_cut_short:
            scored, offered = shortfall
            text = (
                f"{offered - scored} of {offered} held-out items are never scored in "
                f"{place(standing.scored.site)}: its batches stop after {scored}"
            )
            yield advice("scoring", text)
    for standing in standings:
        if standing.noun == "pair" and (text := _false_negatives(standing)):
            yield advice("scoring", text)
    for standing in standings:
        if standing.role is Role.EVERYTHING and _is_more_than_training(standing):
            text = (
                f"the {standing.size} scored together in {place(standing.scored.site)} include "
                f"the {len(standing.overlap)} of training"
            )
            yield advice("scoring", text)
    if held_out:
        yield Outcome("scoring", Status.PASSED, "no held-out set repeats another, or stops short")
    else:
        yield Outcome("scoring", Status.INCONCLUSIVE, "no held-out items were seen to be scored")


def _is_more_than_training(standing: Standing) -> bool:
    """It is not if sampling has yet to reach all of the training set, or NumPy splits it later."""
    reading = standing.scored.of_labels[0]
    is_training_known = standing.trained is not None and standing.trained.came_at_once
    if reading.is_whole:
        return reading.how != READ_OUT
    return is_training_known


def _shared(first: Standing, second: Standing, standings: Sequence[Standing]) -> str:
    """What to say of two held-out sets that have items in common."""
    shared = first.items[are_in(first.items, second.items)]
    smaller, larger = sorted((len(first.items), len(second.items)))
    where = f"in {place(first.scored.site)} and in {place(second.scored.site)}"
    if first.scored.site == second.scored.site:
        where = f"twice in {place(first.scored.site)}"
    if len(shared) == larger and _are_two_evaluations(first, second, standings):
        return f"the same {first.size} are scored {where}{first.examples(shared)}"
    if any(each.is_ranking for each in first.scored.of_pairs):  # Candidates are for all to use.
        return ""
    tolerated = _CHANCE_SHARE * smaller if first.noun == "pair" else 0
    if tolerated < len(shared) < smaller and _are_scored_alike(first, second):
        return f"two sets that are scored {where} share {len(shared)} items{first.examples(shared)}"
    return ""


def _are_scored_alike(first: Standing, second: Standing) -> bool:
    """Whether they get one kind of score, and not a loss and an accuracy."""
    one, other = first.scored.readings[0], second.scored.readings[0]
    # Values that are read out of torch, or masks that are joined, may go to any metric.
    return one.how == other.how and (one.site[:1] == other.site[:1] or one.how in ("eq", "pairs"))


def _are_two_evaluations(first: Standing, second: Standing, standings: Sequence[Standing]) -> bool:
    """Whether two sets of the same items look like a validation set and a test set."""
    if not _are_scored_alike(first, second):
        return False
    others = [each for each in standings if not np.array_equal(each.items, first.items)]
    site = first.scored.site
    if site == second.scored.site and not any(each.scored.site == site for each in others):
        return False  # It loops over metrics, and not over sets.
    others = [each for each in others if each.role is Role.HELD_OUT and len(each.items)]
    if first.noun == "pair":  # Lists of negatives do not make up for a test set.
        others = [each for each in others if each.scored.of_pairs[0].has_signs]
    if others:
        return False
    one, other = first.scored, second.scored
    has_same_weights = one.readings[0].weights_version == other.readings[0].weights_version
    return has_same_weights and one.times == other.times


def _false_negatives(standing: Standing) -> str:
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
