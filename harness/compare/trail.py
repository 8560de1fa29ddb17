"""One side's half of a refinement, kept as numbers, which another side can follow later.

*Refinement* pairs two models' weights. It gives them all one value, splits them into classes by
their gradients, draws a value for each class, and repeats. An *entry* is one number of a weight. An
*unknown* is an entry that matters, or several that are only summed, of which the *leader* holds the
value. A *trial* is the number of the input that a round runs on.

The values that a refinement draws depend only on the gradients, and equal models have equal
gradients. So the reference can be refined alone, once. A model then needs one call for each round
that told weights apart, and most wrong ones are refused by the first. The reference's code is not
needed again.

Some weights may be *optional*, as biases are. They are zero while the others are paired, and then
find their partners by their gradients alone. So the two sides need not have equally many.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gnncheck.compare.refinement import Choosing, Refinement, Witness, outputs_differ
from gnncheck.compare.side import CannotRun, Run, Side, Weight, for_each_entry
from gnncheck.compare.transfer import Transfer
from gnncheck.compare.unknowns import Leaning, Unknowns, random_entries
from gnncheck.properties.engine.tolerance import ROUGHLY
from gnncheck.reference.graphs.graph import Array

#: For the rounds that tell optional weights apart.
_LEANINGS = (Leaning.CENTRED, Leaning.ALL_POSITIVE, Leaning.SLIGHT, Leaning.CENTRED)
#: A gradient below this share of the largest is none.
_NO_EFFECT = 1e-6
#: An optional weight may have the other sign, or belong to one of several heads that are averaged.
_FACTORS = (1, -1, *range(2, 9), *(1 / heads for heads in range(2, 9)))
_MOST_ENTRIES_TO_PAIR = 300


class Round(NamedTuple):
    """One call of the reference: a value for each unknown, and what it gave."""

    trial: int
    values: Array
    outputs: Array
    gradient: Array  # [entries]


@dataclass(frozen=True)
class Trail:
    """What is kept of a reference.

    Attributes:
        unknowns: without the optional weights.
        rounds: in the first, all unknowns have one value. Each later one has more distinct values.
        last_rounds: with all unknowns told apart. There are none without optional weights.
    """

    unknowns: Unknowns
    optional: Collection[str]
    rounds: Sequence[Round]
    last_rounds: Sequence[Round]

    @classmethod
    def of(cls, reference: Unknowns, optional: Collection[str] = ()) -> "Trail":
        """Raises ``CannotRun`` if the reference's weights cannot be told apart."""
        unknowns = required(reference, optional)
        log = _LoggedSide(unknowns)
        logged = replace(unknowns, side=log)
        if len(unknowns):
            refined = Refinement(logged, logged, Choosing.CAREFULLY).run()
            if not refined.is_complete:
                raise CannotRun(refined.obstacle)

        # Keep the first round, and those after which more values were distinct.
        counts = [len(np.unique(each.values)) for each in log.rounds] + [len(unknowns)]
        rounds: list[Round] = []
        for each, (before, after) in zip(log.rounds, pairwise(counts), strict=True):
            if after > before or not rounds:
                rounds.append(each)
        return cls(unknowns, optional, rounds, _last_rounds(unknowns) if optional else [])

    def follow(self, model: Unknowns) -> Array | None:
        """The reference's unknown for each of the model's, or None if their outputs differ."""
        partners = np.arange(len(model))
        for each in self.rounds:
            values = each.values[partners]
            run = model.side.run(model.entries(values), each.trial, gradient=True)
            if _differs(model, values, each, run):
                return None
            assert run.gradient is not None
            # Among unknowns that share a value, partners have the same rank by gradient.
            mine = np.lexsort((model.gradient(run.gradient), values))
            theirs = np.lexsort((self.unknowns.gradient(each.gradient), each.values))
            partners[mine] = theirs
        return partners

    def differs_when_tied(self, model: Unknowns) -> bool:
        """Whether they differ with one value in all unknowns, which no rearrangement explains."""
        if not self.rounds:
            return False
        first = self.rounds[0]
        run = model.side.run(model.entries(first.values), first.trial, gradient=False)
        return _differs(model, first.values, first, run)

    def transfer(self, model: Unknowns, partners: Array, optional: Collection[str]) -> Transfer:
        """With the model's ``optional`` weights too. One that finds no partner is left out."""
        transfer = Transfer.between(model, self.unknowns, partners)
        mine = np.flatnonzero(_entries_in(model.side, optional))
        theirs = np.flatnonzero(_entries_in(self.unknowns.side, self.optional))
        if not (len(mine) and len(theirs)):
            return transfer

        offered, wanted = [], []
        for each in self.last_rounds:
            run = model.side.run(model.entries(each.values[partners]), each.trial, gradient=True)
            assert run.gradient is not None
            scale = np.abs(each.gradient).max()
            offered.append(run.gradient[mine] / scale)
            wanted.append(each.gradient[theirs] / scale)
        if not wanted:
            return transfer

        targets, sources = list(transfer.targets), list(transfer.sources)
        factors = list(transfer.factors)
        offers = np.transpose(offered)  # [entries, rounds]
        for source, gradients in zip(theirs, np.transpose(wanted), strict=True):
            for place, factor in _stand_ins(gradients, offers):
                targets.append(mine[place])
                sources.append(source)
                factors.append(factor)
        return replace(
            transfer,
            targets=np.array(targets, int),
            sources=np.array(sources, int),
            factors=np.array(factors, float),
        )


def required(unknowns: Unknowns, optional: Collection[str]) -> Unknowns:
    """With the optional weights held at zero."""
    return unknowns.without(_entries_in(unknowns.side, optional)[unknowns.leaders])


def _entries_in(side: Side, names: Collection[str]) -> Array:
    return for_each_entry(side.weights, [each.name in names for each in side.weights], bool)


def _differs(model: Unknowns, values: Array, reference: Round, run: Run) -> bool:
    """Whether the model's run at these values clearly gave other outputs than the round."""
    if ROUGHLY.agree(reference.outputs, run.outputs):
        return False
    if run.outputs.shape != reference.outputs.shape:
        return True
    at = Witness(model.entries(values), reference.values, reference.trial)
    return bool(outputs_differ(model, at, run, Run(reference.outputs)))


def _last_rounds(unknowns: Unknowns) -> list[Round]:
    """Calls with a value of its own in each unknown, whose gradients pair the optional weights."""
    rng = np.random.default_rng(0)
    rounds = []
    for trial, leaning in enumerate(_LEANINGS):
        values = random_entries(unknowns.side, rng, leaning)[unknowns.leaders]
        with suppress(CannotRun):
            outputs, gradient = unknowns.side.run(unknowns.entries(values), trial, gradient=True)
            assert gradient is not None
            if np.isfinite(gradient).all() and gradient.any():
                rounds.append(Round(trial, values, outputs, gradient))
    return rounds


def _stand_ins(wanted: Array, offers: Array) -> list[tuple[int, float]]:
    """Rows of ``offers``, each with a factor, that add up to the ``wanted`` gradients."""
    size = np.abs(wanted).max()
    if size < _NO_EFFECT:
        return []
    allowed = ROUGHLY.rounding * size + _NO_EFFECT
    for factor in _FACTORS:
        gaps = np.abs(factor * offers - wanted).max(axis=1)
        if gaps.min() <= allowed:
            return [(int(gaps.argmin()), factor)]
    # One bias that is used in two places may have been given a copy for each.
    if len(offers) <= _MOST_ENTRIES_TO_PAIR:
        gaps = np.abs(offers[:, None] + offers - wanted).max(axis=2)  # [entries, entries]
        if gaps.min() <= allowed:
            return [(place, 1) for place in divmod(int(gaps.argmin()), len(offers))]
    return []


class _LoggedSide:
    """Stands on both sides of a refinement. It makes each call once, and keeps it as a round."""

    def __init__(self, unknowns: Unknowns) -> None:
        self._unknowns = unknowns
        self.rounds: list[Round] = []

    @property
    def weights(self) -> Sequence[Weight]:
        return self._unknowns.side.weights

    @property
    def epsilon(self) -> float:
        return self._unknowns.side.epsilon

    def run(self, values: Array, trial: int, *, gradient: bool) -> Run:
        if not gradient:  # The rounds that confirm a pairing. A side agrees with itself.
            return Run(np.zeros(0))
        if not self.rounds or self.rounds[-1].trial != trial:
            outputs, found = self._unknowns.side.run(values, trial, gradient=True)
            assert found is not None
            self.rounds.append(Round(trial, values[self._unknowns.leaders], outputs, found))
        return Run(self.rounds[-1].outputs, self.rounds[-1].gradient)
