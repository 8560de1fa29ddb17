"""The rule ``label_leak``: what a script scores as held out must not be trained on, or be an input.

    F.cross_entropy(out, y).backward()                        # The mask was forgotten here,
    (out.argmax(1) == y)[test_mask].float().mean().item()     # so this is no test score.

An ``Evaluation`` is a set of items that one model scored. Its ``kind`` says how the set relates to
the training set: it may be ``HELD_OUT``, the ``TRAINING`` set itself, ``EVERYTHING`` together, a
``PART_OF_TRAINING``, ``MIXED`` of trained and other items, or ``UNKNOWN``. A script may score its
training set, so the rule must also work out which sets are *meant* to be held out.

An evaluation's ``noun`` says what its items are known as. They are known as "label" if their places
in an array of labels were followed, and else as "node", "graph" or "pair". In a set that was loaded
separately, they may be known only by *fingerprints*, which are hashes of their inputs.
"""

from collections.abc import Iterator, Sequence

from gnncheck.properties.engine.search import Status
from gnncheck.reference.errors import listing
from gnncheck.reports.wording import counted
from gnncheck.scripts.auditing.evidence.id_sets import are_in, union
from gnncheck.scripts.auditing.evidence.label_batches import OUTSIDE_TORCH
from gnncheck.scripts.auditing.evidence.training_runs import TrainingRun
from gnncheck.scripts.auditing.rules.comparing import pair_evaluations_of
from gnncheck.scripts.auditing.rules.evaluations import Evaluation, SetKind
from gnncheck.scripts.auditing.rules.outcomes import Outcome, advice_and_no_pass, place, places
from gnncheck.scripts.auditing.rules.training_subsets import (
    ByKind,
    are_meant_as_held_out,
    is_shown_to_be_a_sample,
    unexplained_subsets,
)


def _outcome(status: Status, text: str) -> Outcome:
    return Outcome("label_leak", status, text)


def _no_pass(text: str) -> Outcome:
    """An inconclusive outcome that no other set's or model's pass makes up for."""
    return Outcome("label_leak", Status.INCONCLUSIVE, text, overrides_passes=True)


def _advice_and_no_pass(leak: str, unless: str) -> list[Outcome]:
    return advice_and_no_pass("label_leak", leak, unless)


def label_leak(run: TrainingRun, evaluations: Sequence[Evaluation]) -> Iterator[Outcome]:
    """Judge whether items that are scored as held out were trained on, or were inputs."""
    by_kind = {kind: [each for each in evaluations if each.kind is kind] for kind in SetKind}
    held_out, leaks, samples = by_kind[SetKind.HELD_OUT], list(by_kind[SetKind.MIXED]), []
    subsets = unexplained_subsets(by_kind)
    if are_meant_as_held_out(subsets, by_kind):
        leaks += subsets
    else:
        samples = subsets

    for leak in leaks:
        yield from _of_overlap(run, leak)
    for sample in samples:
        yield from _of_possible_sample(run, sample)
    for evaluation in held_out:
        yield from _labels_among_inputs(evaluation)
    # Several metrics may each show the same thing, so only the first of each sort is told.
    searches = (
        _labels_in_features,
        _labels_of_a_copy,
        _rescaled_copies,
        _labels_of_trained_pairs,
        _unproven,
    )
    for search in searches:
        for evaluation in held_out:
            if outcomes := search(run, evaluation):
                yield from outcomes
                break
    yield from _of_classifiers(run)

    if any(not _may_go_to_unseen_classifier(run, each) for each in held_out):
        # Outcomes are merged later, and any failure or doubt above then outranks this pass.
        yield _outcome(Status.PASSED, _pass_in_words(by_kind, samples))
    elif not leaks:
        yield _outcome(Status.INCONCLUSIVE, _why_nothing_is_held_out(run, by_kind))


def _of_overlap(run: TrainingRun, leak: Evaluation) -> list[Outcome]:
    """A failure for a held-out set that was partly trained on, unless it may be innocent."""
    if leak.may_be_duplicates:
        return _of_possible_duplicates(run, leak)
    text = _overlap_in_words(run, leak)
    # Items are uncertain if an operation that was not followed may have dropped some of them.
    if run.trained_labels.is_uncertain or leak.scored.is_uncertain:
        return [_no_pass(f"{text}, unless a step that was not followed drops them")]
    if leak.noun == "pair" and run.trained_pairs.has_repeats:  # As events in time do, by design.
        return _advice_and_no_pass(text, unless="the data repeats pairs")
    if leak.may_be_other_items:
        return _advice_and_no_pass(text, unless="they are other items that only look the same")
    # A node's row and a fingerprint show that an item's inputs were trained on, but not its label.
    only_inputs_were_followed = leak.noun == "node" or leak.is_by_fingerprints
    if only_inputs_were_followed and len(run.trained_labels.sites) > 1:
        # A further loss may give held-out items other targets, such as pseudo-labels.
        return _advice_and_no_pass(text, unless="their targets there are not their own labels")
    return [_outcome(Status.FAILED, text)]


def _of_possible_sample(run: TrainingRun, subset: Evaluation) -> list[Outcome]:
    """No pass for a scored part of the training set, unless the run shows it to be a sample."""
    if is_shown_to_be_a_sample(subset):
        return []
    if subset.may_be_duplicates:
        return _of_possible_duplicates(run, subset)
    return _advice_and_no_pass(_overlap_in_words(run, subset), unless="it is a sample of training")


def _of_possible_duplicates(run: TrainingRun, evaluation: Evaluation) -> list[Outcome]:
    doubt = "The size of the training set was not seen, so duplicates in the data may explain that"
    return [_no_pass(f"{_overlap_in_words(run, evaluation)}. {doubt}")]


def _overlap_in_words(run: TrainingRun, evaluation: Evaluation) -> str:
    is_of_pairs = evaluation.noun == "pair"
    losses = places(run.trained_pairs.sites if is_of_pairs else run.trained_labels.sites)
    were = "were"
    if evaluation.is_by_fingerprints:
        were = f"have the same {evaluation.basis_in_words} as items that were"
    return (
        f"{len(evaluation.overlap)} of {_where_scored(evaluation)} {were} trained on in "
        f"{losses}{evaluation.examples(evaluation.overlap)}"
    )


def _where_scored(evaluation: Evaluation) -> str:
    return f"{evaluation.size_in_words} scored in {place(evaluation.scored.site)}"


def _labels_among_inputs(evaluation: Evaluation) -> list[Outcome]:
    """A failure if torch's own calls took the scored labels into the model that predicts them."""
    given = union([each.among_inputs for each in evaluation.scored.label_batches])
    if not len(given):
        return []
    examples = evaluation.examples(given) if evaluation.noun == "label" else ""
    text = (
        f"{len(given)} of {_where_scored(evaluation)} are among the inputs that they are "
        f"predicted from{examples}"
    )
    return [_outcome(Status.FAILED, text)]


def _labels_in_features(run: TrainingRun, evaluation: Evaluation) -> list[Outcome]:
    """Advice if columns of the features have the values of the scored labels."""
    columns = run.label_columns.get(evaluation.scored.batches[0].key)
    if not columns:
        return []
    text = (
        f"the {_where_scored(evaluation)} can be read off the nodes' own features, in column "
        f"{listing([str(each) for each in columns], 3)}"
    )
    return _advice_and_no_pass(text, unless="the features are meant to give the labels away")


def _labels_of_a_copy(run: TrainingRun, evaluation: Evaluation) -> list[Outcome]:
    """Advice if the scored labels were trained on in another array with the same values."""
    trained = run.trained_labels.labels.ids.before(evaluation.scored.step)
    originals = run.label_copies.as_originals(evaluation.scored.label_ids)
    shared = int(are_in(originals, trained).sum())
    if not shared:
        return []
    text = (
        f"{shared} of {_where_scored(evaluation)} were trained on in another array with the same "
        "values, as when a data set is loaded twice"
    )
    return _advice_and_no_pass(text, unless="the two arrays label other items")


def _rescaled_copies(run: TrainingRun, evaluation: Evaluation) -> list[Outcome]:
    """Advice if the scored items match trained items in what rescaling features leaves alone."""
    if evaluation.look_alikes is None:
        return []
    repeats, shared_trait = evaluation.look_alikes
    text = (
        f"{repeats.shared} of {counted(repeats.scored, evaluation.noun)} checked in "
        f"{place(evaluation.scored.site)} have {shared_trait} as items that were trained on, as "
        "when a data set is loaded twice and scaled in two ways"
    )
    return _advice_and_no_pass(text, unless="they are other items that only look the same")


def _labels_of_trained_pairs(run: TrainingRun, evaluation: Evaluation) -> list[Outcome]:
    """Advice if scored ratings are in a separate array, but some of their pairs were trained on."""
    may_be_a_copy = bool(evaluation.why_unproven)  # Neither ids nor inputs show that it is new.
    if may_be_a_copy and evaluation.scored.label_batches[0].is_of_pairs:
        for pairs in pair_evaluations_of(run):
            if pairs.kind is SetKind.MIXED:
                return _advice_and_no_pass(
                    _overlap_in_words(run, pairs), unless="the data repeats pairs"
                )
    return []


def _unproven(run: TrainingRun, evaluation: Evaluation) -> list[Outcome]:
    """No pass if nothing shows that the set is not a copy of items of training."""
    if not evaluation.why_unproven:
        return []
    text = (
        f"the {_where_scored(evaluation)} are from other arrays than those of training, but may "
        f"be copies: {evaluation.why_unproven}"
    )
    return [_no_pass(text)]


def _of_classifiers(run: TrainingRun) -> list[Outcome]:
    """Judge the classifiers of scikit-learn's that were fitted to the model's embeddings."""
    tests = [each for each in run.classifier_scores if not each.is_training_set]
    if run.classifier_scores and not tests:
        fit = place(run.classifier_scores[0].fit_site)
        return [
            _no_pass(f"the classifier of {fit} was only given rows that include its training set")
        ]
    for test in tests:
        text = (
            f"{test.repeats.shared} of {test.repeats.scored} embeddings classified in "
            f"{place(test.site)} are among those that it was fitted to in {place(test.fit_site)}"
        )
        if test.repeats.are_too_many:
            return _advice_and_no_pass(text, unless="they are other items with the same embeddings")
        if not test.repeats.are_few:
            return [
                _no_pass(f"{text}, and so many embeddings are alike that a leak would not show")
            ]
    return []


def _may_go_to_unseen_classifier(run: TrainingRun, evaluation: Evaluation) -> bool:
    """Whether its labels left torch with the outputs of a model that learned from no labels.

    Those may be embeddings. Any training on labels then happens outside torch.
    """
    trained = run.trained_labels
    if trained.has_real_labels or trained.labels.shares_an_array_with(evaluation.scored.label_ids):
        return False
    return evaluation.scored.batches[0].function == OUTSIDE_TORCH and not run.classifier_scores


def _pass_in_words(by_kind: ByKind, samples: Sequence[Evaluation]) -> str:
    """The reason for a pass, with anything that it does not cover."""
    held_out = by_kind[SetKind.HELD_OUT]
    noun = "pair" if held_out[0].noun == "pair" else "label"
    sentences = [f"no held-out {noun} reached a backward pass or the inputs"]
    with_duplicates = [each for each in held_out if each.is_by_fingerprints and len(each.overlap)]
    for each in with_duplicates[:1]:
        sentences.append(
            f"But {len(each.overlap)} of {_where_scored(each)} have the same {each.basis_in_words} "
            "as items of training, which is few enough to be duplicates in the data"
        )
    for each in samples[:1]:
        sentences.append(f"The {_where_scored(each)} are a sample of the training set")
    for each in by_kind[SetKind.UNKNOWN][:1]:
        sentences.append(f"The {_where_scored(each)} could not be compared with training")
    return ". ".join(sentences)


def _why_nothing_is_held_out(run: TrainingRun, by_kind: ByKind) -> str:
    if not run.steps:
        return "no backward pass was seen"
    if outputs := by_kind[SetKind.HELD_OUT]:  # Each may go to an unseen classifier.
        return (
            f"no label was trained on in torch, and the {_where_scored(outputs[0])} left it: "
            "they may go to a classifier that was not followed"
        )
    if unknown := by_kind[SetKind.UNKNOWN]:
        return (
            f"lost track of the items scored in {place(unknown[0].scored.site)}, or of those of "
            "training: they may be made anew for each batch, or in other processes"
        )
    if everything := by_kind[SetKind.EVERYTHING]:
        return (
            f"the {_where_scored(everything[0])} include the {len(everything[0].overlap)} of "
            "training, and no set was seen to be scored without those"
        )
    scored_training = by_kind[SetKind.TRAINING] or by_kind[SetKind.PART_OF_TRAINING]
    if scored_training or run.scored_training_batches:
        return "only items of the training set were scored"
    return f"no evaluation was seen in {counted(run.steps, 'step')} of training"
