"""The rule ``edge_leak``: a link predictor must not pass messages along the edges it is tested on.

    z = model(x, all_edges)                                # The test edges are among these,
    score = (z[test_edges[0]] * z[test_edges[1]]).sum(1)   # so the model has seen its answers.

An ``Evaluation`` is a set of items that one model scored, and its ``kind`` says whether they were
held out, or were all or partly trained on. Each of the set's *batches* is what one call scored.
An evaluation's ``trained`` are the pairs of training, or None if those cannot be compared with it,
as when they are of another graph. A *ranking* is a batch that pairs one node with many candidates.
A set ``is_uncertain`` if the script may have dropped some of its pairs in a way that was not seen.

The rule yields several outcomes. Advice is shown apart. Of the others, the first status in this
order becomes the rule's result: failed, inconclusive, passed, skipped.
"""

from collections.abc import Iterator, Sequence

from gnncheck.properties.engine.search import Status
from gnncheck.reference.graphs.graph import Array
from gnncheck.scripts.auditing.evidence.id_sets import are_in
from gnncheck.scripts.auditing.evidence.pair_batches import PairBatch
from gnncheck.scripts.auditing.evidence.pair_ids import chance_of_being_among, is_above_chance
from gnncheck.scripts.auditing.evidence.training_runs import TrainingRun
from gnncheck.scripts.auditing.rules.comparing import pair_evaluations_of
from gnncheck.scripts.auditing.rules.evaluations import Evaluation, SetKind
from gnncheck.scripts.auditing.rules.outcomes import Outcome, advice, advice_and_no_pass, place

#: The share of held-out pairs that must be edges for a failure. Fewer may be repeats in the data.
_LEAKED_SHARE = 0.05
#: The same for a knowledge graph, where two nodes may be joined by another relation than the scored
#: one, and for lists of candidates, where some wrong candidates are edges.
_LEAKED_SHARE_WITH_OTHER_CAUSES = 0.8
#: The same for the edges of one step of training, which may have dropped some at random.
_LEAKED_SHARE_IN_TRAINING = 0.25
#: If more than this share of a set's edges were trained on, it may be a sample of the training set.
_TRAINED_SHARE = 0.25
#: Fewer lists of candidates than this may all begin with an edge by chance.
_FEWEST_RANKINGS = 10


def _outcome(status: Status, text: str) -> Outcome:
    return Outcome("edge_leak", status, text)


_NO_LEAK = _outcome(Status.PASSED, "no held-out pair is an edge of the graph")


def edge_leak(run: TrainingRun, evaluations: Sequence[Evaluation]) -> Iterator[Outcome]:
    """Judge whether held-out pairs were edges that carried messages, in scoring or in training."""
    of_pairs = [each for each in evaluations if each.noun == "pair"]
    if not of_pairs:
        yield from _without_link_prediction(run, has_evaluations=bool(evaluations))
        return
    outcomes = []
    for evaluation in of_pairs:
        if len(evaluation.items) and evaluation.kind is not SetKind.TRAINING:
            in_scoring = list(_leak_in_scoring(run, evaluation))
            is_clean = all(each.status is Status.PASSED for each in in_scoring)
            in_training = _leak_in_training(run, evaluation) if is_clean else []
            outcomes += in_training or in_scoring
    yield from outcomes or [
        _outcome(Status.INCONCLUSIVE, "the scored pairs were mostly trained on")
    ]


def _without_link_prediction(run: TrainingRun, has_evaluations: bool) -> Iterator[Outcome]:
    """The rule is skipped if the script plainly does something else, and is else inconclusive."""
    learns_labels = run.trained_labels.sites and not run.trained_pairs.predicts_links
    if learns_labels and run.trained_pairs.sites:
        yield from _of_labelled_edges(run)
    elif learns_labels:
        yield _outcome(Status.SKIPPED, "no loss was seen to take pairs of nodes")
    elif has_evaluations:  # As after pretraining on links.
        yield _outcome(Status.SKIPPED, "the script scores labels, and no pairs of nodes")
    else:
        yield _outcome(Status.INCONCLUSIVE, "no pairs of nodes were seen to be scored")


def _of_labelled_edges(run: TrainingRun) -> Iterator[Outcome]:
    """With labels on edges, such as ratings, a leak is advice: the edges may be known to exist."""
    for evaluation in pair_evaluations_of(run):
        if evaluation.kind is SetKind.HELD_OUT:
            for outcome in _leak_in_scoring(run, evaluation):
                if outcome.status is Status.PASSED or outcome.is_advice or outcome.overrides_passes:
                    yield outcome
                elif outcome.status is Status.FAILED:
                    unless = "only the labels of known edges are held out"
                    yield from advice_and_no_pass("edge_leak", outcome.text, unless)
    # This becomes the result only if no set was judged above.
    yield _outcome(Status.SKIPPED, "the script predicts labels of known edges")


def _leak_in_training(run: TrainingRun, evaluation: Evaluation) -> list[Outcome]:
    """A leak if many of these held-out pairs carried messages in training, or else nothing."""
    node_counts, pairs = evaluation.scored.pair_batches[0].node_counts, evaluation.items
    edges = run.trained_pairs.message_edges.get(node_counts)
    if edges is None or node_counts is None or evaluation.kind is not SetKind.HELD_OUT:
        return []
    if evaluation.scored.is_uncertain:
        return []
    leaked = pairs[are_in(pairs, edges.ids)]
    by_chance = chance_of_being_among(len(edges.ids), node_counts) * len(pairs)
    is_many = len(leaked) >= _LEAKED_SHARE_IN_TRAINING * len(pairs)
    if not is_many or not is_above_chance(len(leaked), by_chance):
        return []
    text = (
        f"{len(leaked)} of {len(pairs)} held-out pairs scored in {place(evaluation.scored.site)} "
        f"are edges passed during training in {place(edges.site)}{evaluation.examples(leaked)}"
    )
    return list(_as_sure_as_it_is(run, evaluation, text, share=len(leaked) / len(pairs)))


def _leak_in_scoring(run: TrainingRun, evaluation: Evaluation) -> Iterator[Outcome]:
    """Judge whether one set's pairs were edges in the very call that scored them."""
    batches, where = evaluation.scored.pair_batches, place(evaluation.scored.site)
    edges_site = next((each.edges_site for each in batches if each.edges_site is not None), None)
    if edges_site is None:
        text = f"no edges were seen between the kinds of node that are paired in {where}"
        yield _outcome(Status.INCONCLUSIVE, text)
    elif all(each.is_ranking for each in batches):
        outcome = _of_rankings(batches, where, place(edges_site))
        # If some of the pairs were trained on, then edges among them are no sign of a leak.
        if outcome is _NO_LEAK or evaluation.kind is SetKind.HELD_OUT:
            yield outcome
    elif evaluation.kind is not SetKind.PART_OF_TRAINING:  # Pairs of training may well be edges.
        yield from _of_list_of_pairs(run, evaluation, where, place(edges_site))


def _of_rankings(batches: Sequence[PairBatch], where: str, passed_in: str) -> Outcome:
    """Judge lists of candidates. Each has one held-out pair, which usually comes first."""
    lists_needed_for_leak = _LEAKED_SHARE_WITH_OTHER_CAUSES * len(batches)
    lists_with_an_edge = sum(len(each.on_edges) > 0 for each in batches)
    if lists_with_an_edge < lists_needed_for_leak:
        return _NO_LEAK
    firsts = [each.examples[0] for each in batches if each.begins_with_edge]
    if len(firsts) >= max(lists_needed_for_leak, _FEWEST_RANKINGS):
        text = (
            f"{len(firsts)} of {len(batches)} lists of candidates scored in {where} begin with "
            f"an edge passed in {passed_in}, such as {', '.join(firsts[:3])}"
        )
        return _outcome(Status.FAILED, text)
    text = f"the held-out pairs among the candidates that are ranked in {where} are not known"
    return _outcome(Status.INCONCLUSIVE, text)


def _of_list_of_pairs(
    run: TrainingRun, evaluation: Evaluation, where: str, passed_in: str
) -> Iterator[Outcome]:
    scored, total = evaluation.scored, len(evaluation.items)
    on_edges = scored.pairs_on_edges
    # A scored pair that was also trained on is rightly an edge, and is excused. But ids may ignore
    # direction, so a test pair (b, a) has the id of a trained (a, b), and would be excused wrongly.
    # That is the case if no scored pair is an edge in its own direction. Then none is excused.
    are_only_reverses = not any(each.forward_count for each in scored.pair_batches)
    leaked = on_edges
    if evaluation.trained is not None and not are_only_reverses:
        leaked = on_edges[~are_in(on_edges, evaluation.trained.all())]
    trained_count = len(on_edges) - len(leaked)
    may_be_training_sample = trained_count > _TRAINED_SHARE * len(on_edges)

    if may_be_training_sample and evaluation.kind is SetKind.MIXED:
        text = (
            f"{len(on_edges)} of {evaluation.size_in_words} scored in {where} are edges passed in "
            f"{passed_in}, but {trained_count} of those were trained on"
        )
        if len(leaked) >= _LEAKED_SHARE * total and not _have_another_cause(evaluation, leaked):
            unless = f"the other {len(leaked)} belong to the training set too"
            yield from advice_and_no_pass("edge_leak", text, unless)
        else:
            yield _outcome(Status.INCONCLUSIVE, text)
    elif not len(leaked):
        yield _NO_LEAK
    elif may_be_training_sample or _have_another_cause(evaluation, leaked):
        # A set that is held out has trained pairs only by chance, as random negatives do. If those
        # are a large share of its edges, then its other edges are put down to chance too.
        text = "as few held-out pairs are edges as chance or other relations explain"
        yield _outcome(Status.PASSED, text)
    else:
        examples = next(each.examples for each in scored.pair_batches if each.examples)
        text = (
            f"{len(leaked)} of {total} held-out pairs scored in {where} are "
            f"{'the reverses of ' if are_only_reverses else ''}edges passed in {passed_in}, "
            f"such as {', '.join(examples)}"
        )
        yield from _as_sure_as_it_is(run, evaluation, text, share=len(leaked) / total)


def _have_another_cause(evaluation: Evaluation, leaked: Array) -> bool:
    """Whether these pairs are edges by another relation, or as random negatives may be."""
    batches, total = evaluation.scored.pair_batches, len(evaluation.items)
    if batches[0].has_relations and len(leaked) < _LEAKED_SHARE_WITH_OTHER_CAUSES * total:
        return True
    if all(each.has_labels for each in batches):  # All are positives, so chance explains none.
        return False
    # The batches count a pair each time that it comes, and the set counts it once.
    with_repeats = sum(len(each.on_edges) for each in batches)
    distinct_share = len(evaluation.scored.pairs_on_edges) / with_repeats
    by_chance = distinct_share * sum(each.count_by_chance for each in batches)
    # A short list is never far above chance, but it is no accident if every pair is an edge.
    are_all_edges = len(leaked) == total and total > by_chance
    return not are_all_edges and not is_above_chance(len(leaked), by_chance)


def _as_sure_as_it_is(
    run: TrainingRun, evaluation: Evaluation, leak: str, share: float
) -> Iterator[Outcome]:
    """Report a leak of this share of the pairs as a failure, unless it may be innocent."""
    if evaluation.trained is None:
        caveat = "They could not be compared with the pairs of training, and may be those"
        yield _outcome(Status.INCONCLUSIVE, f"{leak}. {caveat}")
    elif evaluation.scored.is_uncertain:
        yield _outcome(Status.INCONCLUSIVE, f"{leak}. Not all of them may be scored")
    elif share < _LEAKED_SHARE:
        yield advice("edge_leak", f"{leak}. That is a leak, unless the data repeats pairs")
        text = "held-out pairs are edges only as far as repeats in the data may explain"
        yield _outcome(Status.PASSED, text)
    elif run.trained_pairs.has_repeats:
        yield from advice_and_no_pass("edge_leak", leak, unless="the data repeats pairs")
    else:
        yield _outcome(Status.FAILED, leak)
