"""Matches a model's weights with those of a reference whose code is no longer at hand.

An *entry* is one number of a weight. The *unknowns* of a model are the numbers that get paired:
its entries that have an effect. Entries that are only added together count as one unknown, whose
value is stored in its *lead* entry.

A ``Refinement`` pairs the unknowns of two models in rounds. It starts with one value in all
unknowns. After each round, unknowns whose gradients differed get different values, until every
unknown has a value of its own.

Equal models have equal gradients, so they go through the same rounds. The reference can therefore
be refined alone, once. A ``Transcript`` keeps the values, outputs and gradients of those rounds.
Later a model repeats the rounds, and its unknowns are paired with those that had the same gradient.
This is how a student's layer is matched with a solution that the student may not see.

Some weights may be declared *optional*, as biases are. They stay at zero during the rounds, and are
paired afterwards, so the two models need not have equally many optional entries.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gnncheck.compare.entry_map import EntryMap
from gnncheck.compare.optional_weights import entries_of, links_by_gradient, without_optional
from gnncheck.compare.paired_call import outputs_differ
from gnncheck.compare.random_weights import Distribution, random_weights
from gnncheck.compare.refinement import ArbitraryPairing, Refinement
from gnncheck.compare.side import CannotRun, Run, run_with_gradient
from gnncheck.compare.unknowns import Unknowns
from gnncheck.properties.engine.tolerance import ROUGHLY
from gnncheck.reference.graphs.graph import Array

#: Optional weights are paired on one round with random values from each of these distributions.
#: Each round draws anew and has another call number, so a distribution may be listed twice.
_DISTRIBUTIONS_FOR_OPTIONAL = (
    Distribution.CENTRED,
    Distribution.ALL_POSITIVE,
    Distribution.SLIGHTLY_POSITIVE,
    Distribution.CENTRED,
)


class Round(NamedTuple):
    """One call of the reference."""

    call_number: int  # Selects the input graph.
    values: Array  # [unknowns]
    outputs: Array  # All the outputs, as one vector.
    gradient: Array  # [entries]


@dataclass(frozen=True)
class Transcript:
    """All that is kept of a reference.

    Attributes:
        unknowns: the reference's unknowns, which leave out the optional weights.
        optional: the names of the reference's optional weights.
        rounds: the rounds that pair the unknowns. In the first, all unknowns have one value.
        rounds_for_optional: the rounds that pair the optional weights, if there are any.
    """

    unknowns: Unknowns
    optional: Collection[str]
    rounds: Sequence[Round]
    rounds_for_optional: Sequence[Round]

    @classmethod
    def of(cls, reference: Unknowns, optional: Collection[str] = ()) -> "Transcript":
        """Run the reference. Raises ``CannotRun`` if its unknowns cannot be told apart."""
        unknowns = without_optional(reference, optional)
        rounds = _refining_rounds(unknowns) if len(unknowns) else []
        return cls(unknowns, optional, rounds, _random_rounds(unknowns) if optional else [])

    def find_partners(self, model: Unknowns) -> Array | None:
        """The reference's unknown for each of the model's, or None if their outputs differ."""
        partners = np.arange(len(model))  # Any pairing will do while all values are equal.
        for recorded in self.rounds:
            values = recorded.values[partners]
            weights = model.flat_weights(values)
            outputs, gradient = run_with_gradient(model.side, weights, recorded.call_number)
            if _differs_from(recorded, model, weights, outputs):
                return None
            # Sort each side's unknowns by value, and then by gradient. Partners get the same rank.
            mine = np.lexsort((model.gradient_from(gradient), values))
            theirs = np.lexsort((self.unknowns.gradient_from(recorded.gradient), recorded.values))
            partners[mine] = theirs
        return partners

    def differs_at_equal_weights(self, model: Unknowns) -> bool:
        """Whether the model differs in the first round, where its weights' order cannot matter."""
        if not self.rounds:
            return False
        first = self.rounds[0]
        weights = model.flat_weights(first.values)
        outputs = model.side.run(weights, first.call_number, gradient=False).outputs
        return _differs_from(first, model, weights, outputs)

    def entry_map(self, model: Unknowns, partners: Array, optional: Collection[str]) -> EntryMap:
        """The map from the reference's weights to the model's, given what ``find_partners`` found.

        ``optional`` names the model's optional weights. Any that finds no partner is left at zero.
        """
        entry_map = EntryMap.between(model, self.unknowns, partners)
        my_entries = entries_of(model.side, optional)
        their_entries = entries_of(self.unknowns.side, self.optional)
        if not (len(my_entries) and len(their_entries) and self.rounds_for_optional):
            return entry_map

        my_gradients, their_gradients = [], []  # Each becomes [rounds, optional entries].
        for recorded in self.rounds_for_optional:
            weights = model.flat_weights(recorded.values[partners])
            _, gradient = run_with_gradient(model.side, weights, recorded.call_number)
            largest = np.abs(recorded.gradient).max()
            my_gradients.append(gradient[my_entries] / largest)
            their_gradients.append(recorded.gradient[their_entries] / largest)
        links = links_by_gradient(np.transpose(my_gradients), np.transpose(their_gradients))
        return entry_map.with_links(
            targets=my_entries[[link.target for link in links]],
            sources=their_entries[[link.source for link in links]],
            factors=np.array([link.factor for link in links], float),
        )


def _differs_from(recorded: Round, model: Unknowns, weights: Array, outputs: Array) -> bool:
    """Whether ``outputs``, which the model gave with these weights, are clearly not the round's."""
    if ROUGHLY.agree(recorded.outputs, outputs):
        return False
    if outputs.shape != recorded.outputs.shape:
        return True
    # Even a large gap can be rounding, as when a norm divides by a spread of nearly zero.
    # `outputs_differ` rules that out by running the model again with jittered weights.
    verdict = outputs_differ(model.side, weights, recorded.call_number, outputs, recorded.outputs)
    return verdict is True


def _refining_rounds(unknowns: Unknowns) -> list[Round]:
    """Refine the reference against itself. Keep the first round, and those that made progress."""
    log = _LoggingSide(unknowns)
    logged = replace(unknowns, side=log)
    # Unknowns that gradients cannot tell apart, as among hidden units, are separated one at a time.
    refined = Refinement(logged, logged, ArbitraryPairing.ONE_IN_ORDER).run()
    if not refined.is_complete:
        raise CannotRun(refined.obstacle)

    # A round made progress if the next round has more distinct values.
    distinct_before = [len(np.unique(each.values)) for each in log.rounds]
    distinct_after = [*distinct_before[1:], len(unknowns)]
    return [
        each
        for index, each in enumerate(log.rounds)
        if index == 0 or distinct_after[index] > distinct_before[index]
    ]


def _random_rounds(unknowns: Unknowns) -> list[Round]:
    """Rounds with a random value in every unknown. Those without a usable gradient are left out."""
    rng = np.random.default_rng(0)
    rounds = []
    for call_number, distribution in enumerate(_DISTRIBUTIONS_FOR_OPTIONAL):
        values = random_weights(unknowns.side.weights, rng, distribution)[unknowns.lead_entries]
        with suppress(CannotRun):
            weights = unknowns.flat_weights(values)
            outputs, gradient = run_with_gradient(unknowns.side, weights, call_number)
            if np.isfinite(gradient).all() and gradient.any():
                rounds.append(Round(call_number, values, outputs, gradient))
    return rounds


class _LoggingSide:
    """Plays both sides of a refinement. It runs the reference once a round, and keeps the round."""

    def __init__(self, unknowns: Unknowns) -> None:
        self._unknowns = unknowns
        self.weights = unknowns.side.weights
        self.epsilon = unknowns.side.epsilon
        self.rounds: list[Round] = []

    def run(self, flat_weights: Array, call_number: int, *, gradient: bool) -> Run:
        if not gradient:
            # Such a round only checks that the outputs agree, as a side's own outputs always do.
            return Run(outputs=np.zeros(0))
        is_new_round = not self.rounds or self.rounds[-1].call_number != call_number
        if is_new_round:
            values = flat_weights[self._unknowns.lead_entries]
            results = run_with_gradient(self._unknowns.side, flat_weights, call_number)
            self.rounds.append(Round(call_number, values, *results))
        return Run(self.rounds[-1].outputs, self.rounds[-1].gradient)
