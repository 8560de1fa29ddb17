"""Decides whether one model's weights are a rearrangement of another model's.

The answer is ``Matched``, ``Differs`` or ``Unmatched``. No weights are fitted, since a fit could
hide a real fault. A match holds on the graphs that the two sides were run on, so the caller should
go on to compare the two models on other graphs.

An *entry* is one number of a weight. A side's *unknowns* are the numbers that its function depends
on: unused entries are left out, and entries that are only added together count as one unknown. A
``Refinement`` pairs the unknowns of two sides. It starts with one value in all of them, and tells
them apart by their gradients, round by round. Where gradients cannot tell some unknowns apart, as
among hidden units, it pairs those arbitrarily.

Two equal models may also store a weight at different scales. So if the pairing fails, two sorts of
*rescaling* are tried, each of which multiplies some unknowns of one side by a constant:

- Reversed signs: one model computes ``w * (x_i - x_j)``, and the other ``-w * (x_j - x_i)``.
- A sum read as a mean: one model adds the biases of two heads, and the other averages them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np

from gnncheck.compare import rescaling
from gnncheck.compare.entry_map import EntryMap
from gnncheck.compare.equal_weights import (
    difference_at_equal_weights,
    gradients_agree_at_equal_weights,
)
from gnncheck.compare.paired_call import PairedCall, shows_difference
from gnncheck.compare.random_weights import Distribution, random_weights
from gnncheck.compare.refinement import ArbitraryPairing, Refined, Refinement
from gnncheck.compare.safeguards import (
    adds_something_new,
    autograd_is_right,
    unused_entries_have_an_effect,
)
from gnncheck.compare.side import CannotRun, Side
from gnncheck.compare.unknowns import Unknowns
from gnncheck.reference.graphs.graph import Array

#: For each side, at most this many rescalings of each sort get a cheap first test.
_MOST_RESCALINGS_TESTED = 48
#: Of the rescalings that pass the cheap test, at most this many get a whole refinement.
_MOST_RESCALINGS_REFINED = 2
#: In a thorough match, this many calls in a row must show no further entry to be used.
_THOROUGH_PATIENCE = 12
#: A match is confirmed on one draw of random weights from each of these.
_CONFIRMING_DISTRIBUTIONS = (
    Distribution.CENTRED,
    Distribution.SLIGHTLY_POSITIVE,
    Distribution.OWN_SCALES,
    Distribution.OWN_SCALES,
)


@dataclass(frozen=True)
class Matched:
    """The two sides agree when the model gets the reference's weights through ``entry_map``."""

    entry_map: EntryMap


@dataclass(frozen=True)
class Differs:
    """No rearrangement of the weights makes the two sides agree.

    Attributes:
        evidence: weights under which equal models would agree, and these two do not.
        best_guess: the pairing that a refinement had reached when it met the difference, if any.
    """

    reason: str
    evidence: PairedCall
    best_guess: EntryMap | None = None


@dataclass(frozen=True)
class Unmatched:
    """No rearrangement was found, but the two sides may still compute the same function."""

    reason: str


Match = Matched | Differs | Unmatched


def match(model: Side | Unknowns, reference: Side | Unknowns) -> Match:
    """Find a rearrangement of the weights, or evidence that there is none, or else give up."""
    try:
        mine = model if isinstance(model, Unknowns) else Unknowns.of(model)
        theirs = reference if isinstance(reference, Unknowns) else Unknowns.of(reference)
        return quick_match(mine, theirs) or _thorough_match(mine.side, theirs.side)
    except CannotRun as error:
        return Unmatched(f"one of them does not run on other weights: {error}")


def quick_match(model: Unknowns, reference: Unknowns) -> Matched | None:
    """Match the unknowns without rescaling any. On failure, return None and seek no reason.

    This suits trying one side against many, since most wrong ones are refused within three calls.
    """
    if len(model) != len(reference) or difference_at_equal_weights(model, reference) is not None:
        return None
    # Where gradients cannot tell some unknowns apart, first pair all those unknowns at once, which
    # is quick. Units that come in groups, as in attention heads, must be paired one at a time.
    for pairing in (ArbitraryPairing.ALL_IN_ORDER, ArbitraryPairing.ONE_IN_ORDER):
        refined = Refinement(model, reference, pairing).run()
        if refined.is_complete:
            return _confirmed(model, reference, refined.partners)
    return None


def _confirmed(model: Unknowns, reference: Unknowns, partners: Array) -> Matched | None:
    """The match, if it holds with random values in all entries, even those that seemed unused.

    ``partners`` has the reference's unknown for each of the model's unknowns.
    """
    entry_map = EntryMap.between(model, reference, partners)
    rng = np.random.default_rng(0)
    for call_number, distribution in enumerate(_CONFIRMING_DISTRIBUTIONS):
        theirs = random_weights(reference.side.weights, rng, distribution)
        call = PairedCall(entry_map(theirs), theirs, call_number)
        if shows_difference(model.side, reference.side, call):
            return None
    return Matched(entry_map)


def _thorough_match(model_side: Side, reference_side: Side) -> Match:
    """After a quick match has failed, try further ways to match, and then look for the cause."""
    # A few calls may miss an entry that is rarely used, so find the unknowns again with more calls.
    model = Unknowns.of(model_side, _THOROUGH_PATIENCE)
    reference = Unknowns.of(reference_side, _THOROUGH_PATIENCE)
    for mine, theirs in _candidates(model, reference):
        if matched := quick_match(mine, theirs):
            return matched

    for name, unknowns in (("model", model), ("reference", reference)):
        if unused_entries_have_an_effect(unknowns):
            return Unmatched(f"the {name} has weights that matter and get no gradient")
    if len(model) != len(reference):
        return _judge_unequal_counts(model, reference)
    return _judge_equal_counts(model, reference)


def _candidates(model: Unknowns, reference: Unknowns) -> Iterator[tuple[Unknowns, Unknowns]]:
    """The two sides' unknowns as they are, and then changed in ways that might make them match."""
    yield model, reference
    if model.num_entries == reference.num_entries and len(model) < model.num_entries:
        # Some of the model's entries may have been wrongly left out or merged. Only the model is
        # tested for that, but both sides get all their entries, so that their counts are equal.
        yield Unknowns.every_entry(model.side), Unknowns.every_entry(reference.side)
    if len(model) != len(reference):
        return
    for rescalings_of in (rescaling.with_sums_as_means, rescaling.with_signs_reversed):
        of_model = islice(rescalings_of(model), _MOST_RESCALINGS_TESTED)
        of_reference = islice(rescalings_of(reference), _MOST_RESCALINGS_TESTED)
        pairs = chain(
            ((mine, reference) for mine in of_model), ((model, theirs) for theirs in of_reference)
        )
        promising = (pair for pair in pairs if gradients_agree_at_equal_weights(*pair))
        yield from islice(promising, _MOST_RESCALINGS_REFINED)


def _judge_equal_counts(model: Unknowns, reference: Unknowns) -> Match:
    """The verdict on two sides with equally many unknowns."""
    if evidence := difference_at_equal_weights(model, reference):
        return Differs("they differ even where all their weights are equal", evidence)

    # Pairing look-alike unknowns in their stored order has already failed. Now choose at random.
    refined = Refinement(model, reference, ArbitraryPairing.ONE_AT_RANDOM).run()
    if refined.is_complete:
        matched = _confirmed(model, reference, refined.partners)
        return matched or Unmatched("a pairing was found, but it did not hold for all weights")
    return _judge_incomplete(model, reference, refined)


def _judge_incomplete(model: Unknowns, reference: Unknowns, refined: Refined) -> Match:
    """The verdict after a refinement that stopped before all unknowns were paired.

    A difference that the refinement met is evidence only if no wrong pairing can have caused it.
    A wrong pairing could come from an unlucky arbitrary choice, or from a wrong gradient.
    """
    if refined.difference is None:
        return Unmatched(refined.obstacle)
    # If the reference matches itself under random choices, then no choice is unlucky.
    with_itself = Refinement(reference, reference, ArbitraryPairing.ONE_AT_RANDOM).run()
    is_pairing_sound = (
        with_itself.is_complete
        and autograd_is_right(model.side)
        and autograd_is_right(reference.side)
    )
    if not is_pairing_sound:
        return Unmatched("each pairing that was tried led to other outputs")
    best_guess = EntryMap.between(model, reference, refined.partners)
    return Differs("they differ once their weights are told apart", refined.difference, best_guess)


def _judge_unequal_counts(model: Unknowns, reference: Unknowns) -> Match:
    """The verdict where one side has more unknowns, perhaps for an extra term such as a bias."""
    counts = f"the model has {len(model)} weights that matter, and the reference {len(reference)}"
    if len(model) > len(reference):
        larger, smaller, larger_name = model, reference, "model"
    else:
        larger, smaller, larger_name = reference, model, "reference"

    # Guess which weights make up the extra term: the bias of every layer, say, or a single weight.
    # A guess is right if the two sides match once those weights are held at zero.
    for names in rescaling.likely_weight_sets(larger):
        is_extra = rescaling.stored_in(larger, names)  # [unknowns of the larger side]
        if is_extra.sum() != len(larger) - len(smaller):
            continue
        if quick_match(larger.without(is_extra), smaller) is None:
            continue
        reason = f"they agree where the {larger_name}'s {', '.join(names)} is zero"
        evidence = difference_at_equal_weights(model, reference)
        if evidence is not None and adds_something_new(larger, is_extra):
            return Differs(f"{reason}, and no other weight can stand in for that", evidence)
        return Unmatched(f"{counts}: {reason}")

    if model.num_entries == reference.num_entries:
        # Both store equally many numbers, so a fault may have left some of them unused.
        verdict = _judge_equal_counts(
            Unknowns.every_entry(model.side), Unknowns.every_entry(reference.side)
        )
        if isinstance(verdict, Differs):
            return verdict
    return Unmatched(counts)
