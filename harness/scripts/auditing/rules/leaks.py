"""The rules ``edge_leak`` and ``label_leak``, for one trial, which is the life of one model.

A ``Standing`` is a set that the model scored, with its ``Role``: how it stands to the training set.
Each of the set's *readings* is what one call scored.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations

from gnncheck.properties.engine.search import Status
from gnncheck.reference.errors import listing
from gnncheck.reports.wording import counted
from gnncheck.scripts.auditing.evidence.items import are_in, union
from gnncheck.scripts.auditing.evidence.pairs import PairReading, is_above_chance
from gnncheck.scripts.auditing.evidence.trials import Trial
from gnncheck.scripts.auditing.following.flows import digest
from gnncheck.scripts.auditing.rules.standing import Role, Standing, standing_of_pairs
from gnncheck.scripts.auditing.rules.wording import Outcome, advice, place, places

#: Fewer held-out pairs than this share among the edges may be repeats in the data: advice.
_LEAKED_SHARE = 0.05
#: Two nodes may be joined by another relation than the scored one, but not this often.
_LEAKED_SHARE_OF_FACTS = 0.8
#: One step of training is looked at. It may drop edges, and half of a list may be negatives.
_LEAKED_SHARE_IN_TRAINING = 0.25
#: A set whose edges were trained on more often than this is a sample of the training set.
_TRAINED_SHARE = 0.25
_NO_EDGE_LEAK = Outcome("edge_leak", Status.PASSED, "no held-out pair is an edge of the graph")


def edge_leak(trial: Trial, standings: Sequence[Standing]) -> Iterator[Outcome]:
    """Judge whether held-out pairs were edges that carried messages, in scoring or in training."""

    def outcome(status: Status, text: str) -> Outcome:
        return Outcome("edge_leak", status, text)

    of_pairs = [each for each in standings if each.noun == "pair"]
    if not of_pairs:
        if trial.label_sites and trial.pair_sites and not trial.predicts_links:
            yield from _of_labelled_edges(trial)
        elif trial.label_sites and not trial.predicts_links:
            yield outcome(Status.SKIPPED, "no loss was seen to take pairs of nodes")
        elif standings:
            yield outcome(Status.SKIPPED, "the script scores labels, and no pairs of nodes")
        else:
            yield outcome(Status.INCONCLUSIVE, "no pairs of nodes were seen to be scored")
        return

    candidates = [each for each in of_pairs if len(each.items) and each.role is not Role.TRAINING]
    outcomes = []
    for standing in candidates:
        in_scoring = list(_edge_leak_of_set(trial, standing))
        is_clean = all(each.status is Status.PASSED for each in in_scoring)
        in_training = _edge_leak_in_training(trial, standing) if is_clean else None
        outcomes += [in_training] if in_training else in_scoring
    yield from outcomes or [outcome(Status.INCONCLUSIVE, "the scored pairs were mostly trained on")]


def _edge_leak_in_training(trial: Trial, standing: Standing) -> Outcome | None:
    """A failure if many of these held-out pairs carried messages in training, or else None."""
    first = standing.scored.of_pairs[0]
    messages = trial.messages.get(first.space)
    if messages is None or first.space is None or standing.role is not Role.HELD_OUT:
        return None
    if trial.repeats_pairs or standing.scored.is_doubtful:
        return None
    leaked = standing.items[are_in(standing.items, messages.pairs)]
    density = 2 * len(messages.pairs) / (first.space[0] * first.space[1])
    is_many = len(leaked) >= _LEAKED_SHARE_IN_TRAINING * len(standing.items)
    if not is_many or not is_above_chance(len(leaked), density * len(standing.items)):
        return None
    text = (
        f"{len(leaked)} of {len(standing.items)} held-out pairs scored in "
        f"{place(standing.scored.site)} are edges passed during training in "
        f"{place(messages.site)}{standing.examples(leaked)}"
    )
    return Outcome("edge_leak", Status.FAILED, text)


def _of_labelled_edges(trial: Trial) -> Iterator[Outcome]:
    """The outcomes where all pairs are edges, as with ratings.

    A leak is only advice here, since the held-out edges may be known to exist.
    """
    standings = [standing_of_pairs(each, trial) for each in trial.sets.values() if each.of_pairs]
    for standing in standings:
        if standing.role is Role.HELD_OUT:
            for outcome in _edge_leak_of_set(trial, standing):
                if outcome.status is Status.PASSED:
                    yield outcome
                elif outcome.status is Status.FAILED and not outcome.is_advice:
                    unless = "That is a leak, unless they are known and only their labels are not"
                    yield advice("edge_leak", f"{outcome.text}. {unless}")
    yield Outcome("edge_leak", Status.SKIPPED, "the script predicts labels of known edges")


def _of_rankings(readings: Sequence[PairReading], where: str, passed_in: str) -> Outcome:
    """Judge lists of candidates. Each has one held-out pair, which usually comes first."""
    most = _LEAKED_SHARE_OF_FACTS * len(readings)
    firsts = [each.examples[0] for each in readings if each.begins_with_edge]
    if sum(len(each.on_edges) > 0 for each in readings) < most:
        return _NO_EDGE_LEAK
    if len(firsts) >= max(most, 10):
        text = (
            f"{len(firsts)} of {len(readings)} lists of candidates scored in {where} begin with "
            f"an edge passed in {passed_in}, such as {', '.join(firsts[:3])}"
        )
        return Outcome("edge_leak", Status.FAILED, text)
    text = f"the held-out pairs among the candidates that are ranked in {where} are not known"
    return Outcome("edge_leak", Status.INCONCLUSIVE, text)


def _edge_leak_of_set(trial: Trial, standing: Standing) -> Iterator[Outcome]:
    """Judge whether one set's pairs were edges in the very call that scored them."""
    scored, readings = standing.scored, standing.scored.of_pairs
    where = place(scored.site)
    edges_site = next((each.edges_site for each in readings if each.edges_site is not None), None)
    if edges_site is None:
        text = f"no edges were seen between the kinds of node that are paired in {where}"
        yield Outcome("edge_leak", Status.INCONCLUSIVE, text)
        return

    if all(each.is_ranking for each in readings):
        outcome = _of_rankings(readings, where, place(edges_site))
        if outcome is _NO_EDGE_LEAK or standing.role is Role.HELD_OUT:
            yield outcome
        return

    on_edges = scored.gathered(lambda reading: reading.on_edges)
    # Pairs of training would be edges as they stand, and not only in reverse.
    are_reversed = not any(each.direct for each in readings)
    leaked = on_edges
    if standing.trained is not None and not are_reversed:
        leaked = on_edges[~are_in(on_edges, standing.trained.all())]
    is_of_training = len(on_edges) - len(leaked) > _TRAINED_SHARE * len(on_edges)
    if standing.role is Role.PART_OF_TRAINING:
        return
    if is_of_training and standing.role is Role.MIXED:
        text = (
            f"{len(on_edges)} of {standing.size} scored in {where} are edges passed in "
            f"{place(edges_site)}, but {len(on_edges) - len(leaked)} of those were trained on"
        )
        yield Outcome("edge_leak", Status.INCONCLUSIVE, text)
        return
    # A list without labels may have random pairs in it, some of which are edges by chance.
    chance = float(sum(each.by_chance for each in readings))
    chance *= len(on_edges) / max(1, sum(len(each.on_edges) for each in readings))
    is_labelled = all(each.has_signs for each in readings)
    is_chance = not is_labelled and not is_above_chance(len(leaked), chance)
    is_whole_set = len(leaked) == len(standing.items) > chance
    share = len(leaked) / len(standing.items)
    is_other_relation = readings[0].is_typed and share < _LEAKED_SHARE_OF_FACTS
    if not len(leaked) or is_of_training or is_other_relation or (is_chance and not is_whole_set):
        text = "as few held-out pairs are edges as chance or other relations explain"
        yield Outcome("edge_leak", Status.PASSED, text) if len(leaked) else _NO_EDGE_LEAK
        return

    examples = next(each.examples for each in readings if each.examples)
    text = (
        f"{len(leaked)} of {len(standing.items)} held-out pairs scored in {where} are "
        f"{'the reverses of ' if are_reversed else ''}edges passed in {place(edges_site)}, "
        f"such as {', '.join(examples)}"
    )
    if standing.trained is None:
        doubt = ". They could not be compared with the pairs of training, and may be those"
        yield Outcome("edge_leak", Status.INCONCLUSIVE, text + doubt)
    elif scored.is_doubtful:
        yield Outcome("edge_leak", Status.INCONCLUSIVE, f"{text}. Not all of them may be scored")
    elif share < _LEAKED_SHARE or trial.repeats_pairs:
        yield advice("edge_leak", f"{text}. That is a leak, unless the data repeats pairs")
        yield Outcome("edge_leak", Status.PASSED, "the held-out pairs are not the graph's edges")
    else:
        yield Outcome("edge_leak", Status.FAILED, text)


def label_leak(trial: Trial, standings: Sequence[Standing]) -> Iterator[Outcome]:
    """Judge whether items that are scored as held out were trained on, or were inputs."""

    def outcome(status: Status, text: str) -> Outcome:
        return Outcome("label_leak", status, text)

    by_role = {role: [each for each in standings if each.role is role] for role in Role}
    held_out, parts = by_role[Role.HELD_OUT], by_role[Role.PART_OF_TRAINING]
    parts = [each for each in parts if not _is_piece_of_training(each, parts)]
    if by_role[Role.TRAINING] and _make_up_training(parts):  # Such as its classes.
        parts = []
    leaks = list(by_role[Role.MIXED])
    if _are_parts_meant_as_held_out(parts, by_role):
        leaks += parts
    else:
        unless = "That is a leak, unless it is a sample of training"
        for part in parts:
            yield advice("label_leak", f"{_trained_on(trial, part)}. {unless}")

    for leak in leaks:
        text = _trained_on(trial, leak)
        if trial.is_doubtful or leak.scored.is_doubtful:
            yield outcome(
                Status.INCONCLUSIVE, f"{text}, unless a step that was not followed drops them"
            )
        elif leak.noun == "pair" and trial.repeats_pairs:
            yield advice("label_leak", f"{text}. That is a leak, unless the data repeats pairs")
        elif leak.noun == "node" and len(trial.label_sites) > 1:
            # Only the nodes were followed, and a further loss may give them other targets.
            unless = "That is a leak, unless their targets there are not their own labels"
            yield advice("label_leak", f"{text}. {unless}")
            yield outcome(Status.INCONCLUSIVE, "the labels of training could not be followed")
        else:
            yield outcome(Status.FAILED, text)

    for standing in held_out:
        fed = union([each.fed for each in standing.scored.of_labels])
        if len(fed):
            examples = standing.examples(fed) if standing.noun == "label" else ""
            text = (
                f"{len(fed)} of {standing.size} scored in {place(standing.scored.site)} are among "
                f"the inputs that they are predicted from{examples}"
            )
            yield outcome(Status.FAILED, text)

    for suspicion in (_repeated_graphs, _labels_in_features, _labels_of_a_copy):
        texts = (suspicion(trial, each) for each in held_out)
        if text := next(filter(None, texts), ""):
            yield advice("label_leak", text)
            if suspicion is _labels_of_a_copy:  # A pass would say that they were never trained on.
                yield outcome(Status.INCONCLUSIVE, "the held-out labels may be a copy of others")

    if held_out:
        noun = "pair" if held_out[0].noun == "pair" else "label"
        yield outcome(Status.PASSED, f"no held-out {noun} reached a backward pass or the inputs")
    elif not leaks:
        yield outcome(Status.INCONCLUSIVE, _why_nothing_is_held_out(trial, by_role))


def _repeated_graphs(trial: Trial, standing: Standing) -> str:
    """Advice if held-out graphs have the same contents as graphs of training, or else ""."""
    if not standing.may_repeat or not len(standing.overlap):
        return ""
    return f"{_trained_on(trial, standing)}. That is a leak, unless the data repeats graphs"


def _labels_in_features(trial: Trial, standing: Standing) -> str:
    """Advice if columns of the features give the scored labels away, or else ""."""
    columns = trial.telltales.get(standing.scored.readings[0].key)
    if not columns:
        return ""
    return (
        f"the {standing.size} scored in {place(standing.scored.site)} can be read off the nodes' "
        f"own features, in column {listing([str(each) for each in columns], 3)}"
    )


def _labels_of_a_copy(trial: Trial, standing: Standing) -> str:
    """Advice if the scored labels were trained on in another array of equal values, or else ""."""
    if standing.noun != "label" or standing.trained is None:
        return ""
    originals = trial.twins.as_originals(standing.items)
    shared = int(are_in(originals, standing.trained.before(standing.scored.step)).sum())
    if not shared:
        return ""
    return (
        f"{shared} of {standing.size} scored in {place(standing.scored.site)} were trained on in "
        "another array with the same values. That is a leak, if one data set was loaded twice"
    )


def _is_piece_of_training(part: Standing, parts: Sequence[Standing]) -> bool:
    """Whether its line scores the whole training set, in pieces that were taken for sets."""
    pieces = [each for each in parts if each.scored.site == part.scored.site]
    sizes = [len(each.items) for each in pieces]
    is_in_batches = part.noun == "pair" or (len(sizes) > 1 and sizes[0] == sizes[1])
    return is_in_batches and _make_up_training(pieces)


def _make_up_training(parts: Sequence[Standing]) -> bool:
    """Whether these parts of the training set together are all of it."""
    if not parts or parts[0].trained is None:
        return False
    return len(union([each.items for each in parts])) == len(parts[0].trained.all())


def _are_parts_meant_as_held_out(
    parts: list[Standing], by_role: dict[Role, list[Standing]]
) -> bool:
    """Whether scored parts of the training set seem to serve as validation or test sets.

    A script may score a sample of its training set, but not instead of a test set, nor two.
    """
    if not parts:
        return False
    # Pairs without labels come with a list of negatives each, which is held out in any case.
    held_out = by_role[Role.HELD_OUT]
    unlabelled = [e for e in held_out if e.noun == "pair" and not e.scored.of_pairs[0].has_signs]
    has_test_set = len(held_out) > len(unlabelled) or len(unlabelled) > len(parts)
    if not has_test_set and not by_role[Role.UNKNOWN] and not by_role[Role.EVERYTHING]:
        return True
    has_val_and_test = len({digest(each.items) for each in held_out}) > 1
    if has_val_and_test and by_role[Role.TRAINING]:  # So a part is extra, such as one class.
        return False
    if not has_val_and_test and any(_is_final_test(each, held_out) for each in parts):
        return True
    # Whoever trains on all labels in each step has no need to score only a sample of them.
    if any(each.noun != "pair" and each.trained and each.trained.came_at_once for each in parts):
        return True
    return any(not are_in(a.items, b.items).any() for a, b in combinations(parts, 2))


def _is_final_test(part: Standing, held_out: Sequence[Standing]) -> bool:
    """Whether it is scored once and in full, after a held-out set was scored all along."""
    scored = part.scored
    is_last = all(e.scored.times > 1 and e.scored.step <= scored.step for e in held_out)
    return bool(held_out) and is_last and scored.times == 1 and scored.shortfall() is None


def _trained_on(trial: Trial, standing: Standing) -> str:
    sites = trial.pair_sites if standing.noun == "pair" else trial.label_sites
    return (
        f"{len(standing.overlap)} of {standing.size} scored in {place(standing.scored.site)} "
        f"were trained on in {places(sites)}{standing.examples(standing.overlap)}"
    )


def _why_nothing_is_held_out(trial: Trial, by_role: dict[Role, list[Standing]]) -> str:
    if not trial.steps:
        return "no backward pass was seen"
    if unknown := by_role[Role.UNKNOWN]:
        return (
            f"lost track of the items scored in {place(unknown[0].scored.site)}, or of those of "
            "training: they may be made anew for each batch, or in other processes"
        )
    if everything := by_role[Role.EVERYTHING]:
        first = everything[0]
        return (
            f"the {first.size} scored in {place(first.scored.site)} include the "
            f"{len(first.overlap)} of training, and no set was seen to be scored without those"
        )
    if by_role[Role.TRAINING] or by_role[Role.PART_OF_TRAINING] or trial.batch_scores:
        return "only items of the training set were scored"
    return f"no evaluation was seen in {counted(trial.steps, 'step')} of training"
