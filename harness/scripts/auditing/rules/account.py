"""Tells what one model (a *trial*) trained on, what it scored and where, and what overlaps.

A ``Standing`` is a scored set, with how it stands to the training set.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from gnncheck.reports.wording import counted
from gnncheck.scripts.auditing.evidence.items import are_in
from gnncheck.scripts.auditing.evidence.trials import Trial
from gnncheck.scripts.auditing.rules.standing import Role, Standing
from gnncheck.scripts.auditing.rules.wording import place, places

_MOST_SETS = 12


def account(trial: Trial, standings: Sequence[Standing]) -> list[str]:
    lines = [f"trained for {counted(trial.steps, 'step')}{_training(trial)}"]
    sets = list(_sets(_without_repeats(standings)))
    if len(sets) > _MOST_SETS:
        sets[_MOST_SETS:] = [f"and {len(sets) - _MOST_SETS} more"]
    return [*lines, *(sets or ["no set was seen to be scored"])]


def _training(trial: Trial) -> str:
    """The words ", on ... in line ...", for each kind of thing that was trained on."""
    parts = []
    if trial.label_sites:
        parts.append(f"{_labelled(trial)} in {places(trial.label_sites)}")
    if trial.pair_sites:
        count = len(trial.pairs.all())
        parts.append(
            f"{counted(count, 'pair') if count else 'pairs'} in {places(trial.pair_sites)}"
        )
    if trial.other_losses:
        parts.append(f"a loss with no labels in {places(trial.other_losses)}")
    return f", on {' and '.join(parts)}" if parts else ""


def _labelled(trial: Trial) -> str:
    """A count of what was trained on, as labels, nodes or graphs: the first that is known."""
    for noun, entries in (("label", trial.labels), ("node", trial.nodes)):
        if not entries.is_lost:
            return counted(len(entries.items.all()), noun)
    if len(trial.loaders) == 1:
        return counted(len(trial.graphs.all()), "graph")
    if trial.knows_samples:
        return counted(len(trial.samples.items.all()), "graph")
    return "labels that could not be followed"


def _sets(standings: Sequence[Standing]) -> Iterator[str]:
    """A line for each set. Sets of the same items share a letter."""
    lettered: list[Standing] = []
    for standing in standings:
        scored = standing.scored
        times = "once" if scored.times == 1 else f"{scored.times} times"
        where = f"scored {times} in {place(scored.site)}"
        negatives = sum(len(each.negatives) for each in scored.of_pairs)
        if negatives and not len(standing.items):
            yield f"{counted(negatives, 'negative')}, {where}"
            continue
        twin = next((each for each in lettered if _have_same_items(each, standing)), None)
        if twin is not None:
            yield f"set {_letter(lettered.index(twin))} again, {where}"
            continue
        facts = [_role(standing)]
        for number, other in enumerate(lettered):
            is_training = Role.TRAINING in (other.role, standing.role)  # `_role` tells of that.
            is_comparable = other.noun == standing.noun and not is_training
            if is_comparable and (shared := int(are_in(standing.items, other.items).sum())):
                facts.append(f"{shared} are in set {_letter(number)}")
        on_edges = len(scored.gathered(lambda each: each.on_edges)) if scored.of_pairs else 0
        if on_edges:
            facts.append(f"{on_edges} are edges")
        size = standing.size + (f" and {counted(negatives, 'negative')}" if negatives else "")
        yield f"set {_letter(len(lettered))}: {size}, {where}; {'; '.join(facts)}"
        lettered.append(standing)


def _without_repeats(standings: Sequence[Standing]) -> list[Standing]:
    """Each set once, where one line scores it by several functions."""
    kept: list[Standing] = []
    for standing in standings:
        reading = standing.scored.readings[0]
        is_repeat = any(
            _have_same_items(each, standing)
            and each.scored.site == reading.site
            and each.scored.readings[0].how != reading.how
            for each in kept
        )
        if not is_repeat:
            kept.append(standing)
    return kept


def _have_same_items(first: Standing, second: Standing) -> bool:
    is_comparable = first.noun == second.noun and len(first.items) > 0
    return is_comparable and np.array_equal(first.items, second.items)


def _letter(number: int) -> str:
    return chr(ord("A") + number) if number < 26 else str(number + 1)


def _role(standing: Standing) -> str:
    if standing.role is Role.UNKNOWN:
        return "they could not be compared with training"
    if standing.role is Role.TRAINING:
        return "the training set"
    return f"{len(standing.overlap) or 'none'} were trained on"
