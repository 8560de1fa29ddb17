"""Writes the summary that begins an audit's report: what one model trained on, and what it scored.

    trained for 200 steps, on 140 labels in line 31
    set A: 500 labels, scored 200 times in line 38; none were trained on

An ``Evaluation`` is one such set, and its ``kind`` says whether it was held out or trained on. In
link prediction, its items are pairs of nodes, and *negatives* are pairs that are no edges.
"""

from collections.abc import Iterator, Sequence

from gnncheck.reports.wording import counted
from gnncheck.scripts.auditing.evidence.id_sets import are_in
from gnncheck.scripts.auditing.evidence.trained_labels import TrainedLabels
from gnncheck.scripts.auditing.evidence.training_runs import TrainingRun
from gnncheck.scripts.auditing.rules.evaluations import Evaluation, SetKind
from gnncheck.scripts.auditing.rules.outcomes import place, places

_MOST_SETS = 12


def account(run: TrainingRun, evaluations: Sequence[Evaluation]) -> list[str]:
    sets = list(_describe_sets(_one_for_each_call(evaluations)))
    if len(sets) > _MOST_SETS:
        sets[_MOST_SETS:] = [f"and {len(sets) - _MOST_SETS} more"]
    return [_describe_training(run), *(sets or ["no set was seen to be scored"])]


def _describe_training(run: TrainingRun) -> str:
    labels, pairs, parts = run.trained_labels, run.trained_pairs, []
    if labels.sites:
        parts.append(f"{_count_labels(labels)} in {places(labels.sites)}")
    if pairs.sites:
        count = len(pairs.positives.all())
        parts.append(f"{counted(count, 'pair') if count else 'pairs'} in {places(pairs.sites)}")
    if run.other_losses:
        parts.append(f"a loss with no labels in {places(run.other_losses)}")
    steps = f"trained for {counted(run.steps, 'step')}"
    return f"{steps}, on {' and '.join(parts)}" if parts else steps


def _count_labels(trained: TrainedLabels) -> str:
    """How many labels were trained on. If they could not be followed, count nodes or graphs."""
    for noun, entries in (("label", trained.labels), ("node", trained.nodes)):
        if not entries.is_lost:
            return counted(len(entries.ids.all()), noun)
    if len(trained.loader_sizes) == 1:
        return counted(len(trained.graphs.all()), "graph")
    return "labels that come in new arrays"


def _one_for_each_call(evaluations: Sequence[Evaluation]) -> list[Evaluation]:
    """Drop the repeats where one place in the script scores one set by several torch functions."""
    kept: list[Evaluation] = []
    for evaluation in evaluations:
        site, function = evaluation.scored.site, evaluation.scored.batches[0].function
        is_repeat = any(
            each.has_same_items(evaluation)
            and each.scored.site == site
            and each.scored.batches[0].function != function
            for each in kept
        )
        if not is_repeat:
            kept.append(evaluation)
    return kept


def _describe_sets(evaluations: Sequence[Evaluation]) -> Iterator[str]:
    """A sentence for each set. Sets of the same items share a letter."""
    lettered: list[Evaluation] = []
    for evaluation in evaluations:
        scored = evaluation.scored
        times = "once" if scored.times == 1 else f"{scored.times} times"
        where = f"scored {times} in {place(scored.site)}"
        negatives = sum(len(each.negatives) for each in scored.pair_batches)
        same = next((each for each in lettered if each.has_same_items(evaluation)), None)
        if negatives and not len(evaluation.items):
            yield f"{counted(negatives, 'negative')}, {where}"
        elif same is not None:
            yield f"set {_letter(lettered.index(same))} again, {where}"
        else:
            size = evaluation.size_in_words
            if negatives:
                size += f" and {counted(negatives, 'negative')}"
            overlaps = "; ".join(_overlaps(evaluation, lettered))
            yield f"set {_letter(len(lettered))}: {size}, {where}; {overlaps}"
            lettered.append(evaluation)


def _overlaps(evaluation: Evaluation, earlier: Sequence[Evaluation]) -> Iterator[str]:
    """What a set has in common with training, with the earlier sets, and with the graph's edges."""
    may_be_a_copy = bool(evaluation.why_unproven)  # Nothing shows that its items are new.
    if evaluation.kind is SetKind.UNKNOWN or may_be_a_copy:
        yield "they could not be compared with training"
    elif evaluation.kind is SetKind.TRAINING:
        yield "the training set"
    elif evaluation.look_alikes is not None:
        yield "some may be rescaled copies of items of training"
    elif evaluation.is_by_fingerprints:  # The items are known only by hashes of their inputs.
        count = len(evaluation.overlap) or "none"
        yield f"{count} have the same {evaluation.basis_in_words} as an item of training"
    else:
        yield f"{len(evaluation.overlap) or 'none'} were trained on"
    for number, other in enumerate(earlier):
        was_told_above = SetKind.TRAINING in (other.kind, evaluation.kind)
        if was_told_above or other.noun != evaluation.noun:
            continue
        if shared := int(are_in(evaluation.items, other.items).sum()):
            yield f"{shared} are in set {_letter(number)}"
    if on_edges := len(evaluation.scored.pairs_on_edges):
        yield f"{on_edges} are edges"


def _letter(number: int) -> str:
    return chr(ord("A") + number) if number < 26 else str(number + 1)
