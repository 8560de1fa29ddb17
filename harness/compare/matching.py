"""Decides whether one model's weights are a rearrangement of another's.

Nothing is fitted, since a fit can absorb a real fault. A match holds on the inputs that the sides
were run on, so whoever asks for one should go on to compare the two on other inputs.

``Unknowns`` are the numbers that a side really depends on, and its other entries are *idle*. They
are *tied* when all have one value. A *convention* rescales some, as by reversing a sign.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np

from gnncheck.compare import conventions
from gnncheck.compare.refinement import (
    Choosing,
    Refined,
    Refinement,
    Witness,
    differ_when_tied,
    gradients_agree_when_tied,
    outputs_differ,
)
from gnncheck.compare.side import AGREEMENT, CannotRun, Side, cotangent, gap_between
from gnncheck.compare.transfer import Transfer
from gnncheck.compare.unknowns import IDLE, Leaning, Unknowns, random_entries
from gnncheck.properties.engine.tolerance import step_size
from gnncheck.reference.graphs.graph import Array

#: Of each kind of convention, for each side.
_MOST_CONVENTIONS = 48
_MOST_REFINED_CONVENTIONS = 2
#: Showing that a further weight adds something takes a call for each weight that might absorb it.
_MOST_ABSORBERS = 400
#: In a thorough match, so many random calls in a row must find no further entry that matters.
_PATIENT_PROBES = 12
#: The weights on which a pairing is confirmed, and those on which idle entries are moved.
_TO_CONFIRM = (Leaning.CENTRED, Leaning.SLIGHT, Leaning.OWN_SCALES, Leaning.OWN_SCALES)
_TO_WAKE = (Leaning.CENTRED, Leaning.SLIGHT, Leaning.OWN_SCALES, Leaning.ALL_POSITIVE)
#: Slopes are measured along so many directions, of which one may cross a kink.
_DIRECTIONS = 3
#: All weights move at once, so each takes this share of the usual step.
_SHARE_OF_A_STEP = 0.1
#: A central difference is far less exact than two runs of one formula.
_SLOPE_GAP = 100 * AGREEMENT.rounding
#: A further weight is absorbed if a fit with so many spare equations misses by less than this.
_SPARE_EQUATIONS, _ABSORBED_MISS = 16, 1e-3


@dataclass(frozen=True)
class Matched:
    """With the weights that ``transfer`` gives it, the model agreed with the reference."""

    transfer: Transfer


@dataclass(frozen=True)
class Differs:
    """No rearrangement makes them agree, as ``witness`` shows.

    Attributes:
        nearest: the pairing that had been reached, if the two have equally many unknowns.
    """

    reason: str
    witness: Witness
    nearest: Transfer | None = None


@dataclass(frozen=True)
class Unmatched:
    """No rearrangement was found, which shows nothing about the two formulas."""

    reason: str


Match = Matched | Differs | Unmatched


def quick_match(model: Unknowns, reference: Unknowns) -> Matched | None:
    """A match with the unknowns as they are given, and no reason if there is none.

    It suits trying one side against many, since most wrong ones are refused within three calls.
    """
    if len(model) != len(reference) or differ_when_tied(model, reference) is not None:
        return None
    for choosing in (Choosing.IN_ORDER, Choosing.CAREFULLY):
        refined = Refinement(model, reference, choosing).run()
        if refined.is_complete:
            return _confirmed(model, reference, refined.partners)
    return None


def match(model: Side | Unknowns, reference: Side | Unknowns) -> Match:
    """A rearrangement of the weights, or a proof that there is none, or else neither."""
    try:
        mine = model if isinstance(model, Unknowns) else Unknowns.of(model)
        theirs = reference if isinstance(reference, Unknowns) else Unknowns.of(reference)
        return quick_match(mine, theirs) or _thorough_match(mine, theirs)
    except CannotRun as error:
        return Unmatched(f"one of them does not run on other weights: {error}")


def _thorough_match(model: Unknowns, reference: Unknowns) -> Match:
    """After a quick match has failed: tries other conventions, and then looks for the cause."""
    # Which entries matter is an estimate, so look harder before anything rests on it.
    model = Unknowns.of(model.side, _PATIENT_PROBES)
    reference = Unknowns.of(reference.side, _PATIENT_PROBES)
    for mine, theirs in _under_each_convention(model, reference):
        if found := quick_match(mine, theirs):
            return found

    for name, unknowns in (("model", model), ("reference", reference)):
        if _idle_entries_matter(unknowns):
            return Unmatched(f"the {name} has weights that matter and get no gradient")
    if len(model) != len(reference):
        return _with_unequal_counts(model, reference)
    return _with_equal_counts(model, reference)


def _with_equal_counts(model: Unknowns, reference: Unknowns) -> Match:
    """Judges two sides with equally many unknowns, by tying them and then by one refinement."""
    if witness := differ_when_tied(model, reference):
        return Differs("they differ even where all their weights are equal", witness)

    refined = Refinement(model, reference, Choosing.AT_RANDOM).run()
    if refined.is_complete:
        found = _confirmed(model, reference, refined.partners)
        return found or Unmatched("a pairing was found, but it did not hold for all weights")
    return _after_refining(model, reference, refined)


def _under_each_convention(
    model: Unknowns, reference: Unknowns
) -> Iterator[tuple[Unknowns, Unknowns]]:
    """The two as they are, and then under those conventions that are worth a refinement."""
    yield model, reference
    have_as_many_entries = len(model.group) == len(reference.group)
    if have_as_many_entries and len(model) < len(model.group):  # Some may be wrongly held idle.
        yield Unknowns.every_entry(model.side), Unknowns.every_entry(reference.side)
    if len(model) != len(reference):
        return
    for convention in (conventions.averaged, conventions.with_signs_reversed):
        pairs = chain(
            ((mine, reference) for mine in islice(convention(model), _MOST_CONVENTIONS)),
            ((model, theirs) for theirs in islice(convention(reference), _MOST_CONVENTIONS)),
        )
        likely = (pair for pair in pairs if gradients_agree_when_tied(*pair))
        yield from islice(likely, _MOST_REFINED_CONVENTIONS)


def _confirmed(model: Unknowns, reference: Unknowns, partners: Array) -> Matched | None:
    """Tries the pairing with a value in every entry, also in those that were set aside."""
    transfer = Transfer.between(model, reference, partners)
    rng = np.random.default_rng(0)
    for trial, leaning in enumerate(_TO_CONFIRM):
        theirs = random_entries(reference.side, rng, leaning)
        at = Witness(transfer(theirs), theirs, trial)
        if _shows_difference(model, reference, at):
            return None
    return Matched(transfer)


def _shows_difference(model: Unknowns, reference: Unknowns, at: Witness) -> bool:
    try:
        first = model.side.run(at.model, at.trial, gradient=False)
        second = reference.side.run(at.reference, at.trial, gradient=False)
        return bool(outputs_differ(model, at, first, second))
    except CannotRun:
        return False


def _idle_entries_matter(unknowns: Unknowns) -> bool:
    """Whether entries with no gradient change the outputs, as behind a step through NumPy."""
    is_idle = unknowns.group == IDLE
    if not is_idle.any():
        return False
    rng = np.random.default_rng(0)
    for trial, leaning in enumerate(_TO_WAKE):
        entries = random_entries(unknowns.side, rng, leaning)
        at = Witness(entries, np.where(is_idle, random_entries(unknowns.side, rng), entries), trial)
        if _shows_difference(unknowns, unknowns, at):
            return True
    return False


def _after_refining(model: Unknowns, reference: Unknowns, refined: Refined) -> Match:
    """Judges a refinement that stopped before all unknowns were paired.

    A difference that it met is a proof only if neither a choice of partners nor a false gradient
    led to it.
    """
    if refined.witness is None:
        return Unmatched(refined.obstacle)
    # If the reference matches itself whichever partners are chosen, the choices are symmetries.
    choices_are_free = Refinement(reference, reference, Choosing.AT_RANDOM).run().is_complete
    if not (choices_are_free and _gradients_are_slopes(model) and _gradients_are_slopes(reference)):
        return Unmatched("each pairing that was tried led to other outputs")
    nearest = Transfer.between(model, reference, refined.partners)
    return Differs("they differ once their weights are told apart", refined.witness, nearest)


def _gradients_are_slopes(unknowns: Unknowns) -> bool:
    """Whether autograd agrees with central differences, along a few random directions."""
    side, rng = unknowns.side, np.random.default_rng(0)
    agreeing = 0
    for trial in range(_DIRECTIONS):
        entries = random_entries(side, rng, Leaning.SLIGHT)
        step = _SHARE_OF_A_STEP * step_size(side.epsilon) * random_entries(side, rng)
        gradient = side.run(entries, trial, gradient=True).gradient
        assert gradient is not None
        ahead = side.run(entries + step, trial, gradient=False).outputs
        behind = side.run(entries - step, trial, gradient=False).outputs
        rise = cotangent(len(ahead), trial) @ (ahead - behind) / 2
        gap = gap_between(np.array([gradient @ step]), np.array([rise]))
        agreeing += gap is not None and gap <= _SLOPE_GAP
    return agreeing >= _DIRECTIONS - 1


def _with_unequal_counts(model: Unknowns, reference: Unknowns) -> Match:
    """Judges two sides of which one may be the other with a further term, such as a bias."""
    counts = f"the model has {len(model)} weights that matter, and the reference {len(reference)}"
    model_is_larger = len(model) > len(reference)
    larger, smaller = (model, reference) if model_is_larger else (reference, model)
    for names in conventions.weight_sets(larger):
        further = conventions.led_by(larger, names)
        if further.sum() != len(larger) - len(smaller):
            continue
        found = quick_match(larger.without(further), smaller)
        if found is None:
            continue
        owner = "model" if model_is_larger else "reference"
        reason = f"they agree where the {owner}'s {', '.join(names)} is zero"
        witness = differ_when_tied(model, reference)
        if witness is not None and _cannot_be_absorbed(larger, further):
            return Differs(f"{reason}, and no other weight can stand in for that", witness)
        return Unmatched(f"{counts}: {reason}")
    if len(model.group) == len(reference.group):
        # They hold equally many numbers, and a fault changes which of them matter.
        entries = [Unknowns.every_entry(each.side) for each in (model, reference)]
        if isinstance(compared := _with_equal_counts(*entries), Differs):
            return compared
    return Unmatched(counts)


def _cannot_be_absorbed(unknowns: Unknowns, further: Array) -> bool:
    """Whether these unknowns move the outputs in a direction that the others cannot.

    A bias before a linear layer is absorbed, since that layer's own bias can do the same.
    """
    others = ~further
    is_vector = unknowns.fans == 1
    has_tables = not unknowns.reached.all()  # A row that is looked up can absorb a bias too.
    if others.sum() > _MOST_ABSORBERS and is_vector[further].all() and not has_tables:
        others &= is_vector
    if others.sum() > _MOST_ABSORBERS:
        return False

    rng = np.random.default_rng(0)
    entries = random_entries(unknowns.side, rng, Leaning.SLIGHT)
    direction = rng.standard_normal(further.sum())
    rows, wanted = [], []
    # Fit the gradient along that direction by the others' gradients, with equations to spare.
    for trial in range(others.sum() + _SPARE_EQUATIONS):
        of_entries = unknowns.side.run(entries, trial, gradient=True).gradient
        assert of_entries is not None
        gradient = unknowns.gradient(of_entries)
        rows.append(gradient[others])
        wanted.append(gradient[further] @ direction)
    matrix, target = np.array(rows), np.array(wanted)  # [trials, others], [trials]
    if not (np.isfinite(matrix).all() and np.isfinite(target).all()):
        return False
    rest = target - matrix @ np.linalg.lstsq(matrix, target, rcond=None)[0]
    return bool(np.linalg.norm(rest) > _ABSORBED_MISS * np.linalg.norm(target))
