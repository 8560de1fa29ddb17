"""Pairs the unknowns of two sides by colour refinement on their gradients.

At first all have one colour, and so one value. Transposing, fusing and reordering then have no
effect: the outputs must agree, and so must the gradients of partners. Each round splits the colours
by gradient, and draws a new value for each. Where nothing splits, as among hidden units, members
are paired by choice.

The *unknowns* of a model are the numbers that its function depends on: see ``unknowns.py``.
"""

from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from gnncheck.compare.side import AGREEMENT, CannotRun, Run, gap_between
from gnncheck.compare.unknowns import Unknowns
from gnncheck.reference.graphs.graph import Array

_MOST_ROUNDS = 1500
_CONFIRMING_ROUNDS = 5
#: After so many rounds in a row that could not be read, or that split nothing, it stops waiting.
_PATIENCE = 20
#: A colour must keep together for so many rounds before its members are paired by choice.
_ROUNDS_IF_HASTY, _ROUNDS_IF_CAREFUL = 2, 4
#: Colours differ in value by a factor from this range.
_VALUE_FACTORS = (0.5, 1.5)

#: Two runs differ if their gap is so many times what shaking the weights causes. A shake is so
#: many epsilons, and at most this share.
_TIMES_A_SHAKE, _SHAKE_EPSILONS, _LARGEST_SHAKE = 30, 1e3, 1e-6
#: Partners' gradients agree to within this share of their size.
_GRADIENT_GAP = 10 * AGREEMENT.rounding
#: Any gradient may be off by so many epsilons of the largest, and tells only if far above that.
_GRADIENT_EPSILONS, _TIMES_ROUNDING = 500, 1e3
#: A step splits a colour if it is so many times the gap between the sides, and at least this share.
_TIMES_THE_NOISE, _LEAST_STEP = 20, 1e-11


class _Draw(NamedTuple):
    """How a round draws its values. Small ones come first, since large ones saturate.

    Attributes:
        gain: their size, where 1 keeps a layer's outputs about as large as its inputs.
        keeps_scales: they follow the size of the weights' own values, and not the layers' widths.
    """

    gain: float
    share_negative: float
    keeps_scales: bool = False


_DRAWS = (
    _Draw(gain=1, share_negative=0),
    _Draw(gain=1.5, share_negative=0.4),
    _Draw(gain=1.5, share_negative=0.45, keeps_scales=True),
    _Draw(gain=2, share_negative=0.15),
    _Draw(gain=1.6, share_negative=0),
)
#: For the calls in which all unknowns have one value: to compare outputs, and gradients.
_TIED_GAINS, _TIED_GAIN_OF_GRADIENTS = (0.7, 2.1, -1.4), 1.5


class Choosing(Enum):
    """How to pair the members of a colour that does not split."""

    IN_ORDER = auto()  # All at once. Right for hidden units, and gives the plainest map.
    CAREFULLY = auto()  # One pair first, which may split the rest, as it does attention heads.
    AT_RANDOM = auto()  # As carefully, but with any partner.


class Witness(NamedTuple):
    """Flat weights for each side, which ought to give equal outputs in a trial, and do not."""

    model: Array
    reference: Array
    trial: int


class Refined(NamedTuple):
    """How a refinement ended.

    Attributes:
        partners: [unknowns], the reference's unknown for each of the model's. It is a guess unless
            ``is_complete``.
        obstacle: why it stopped with neither a full pairing nor a witness.
    """

    partners: Array
    is_complete: bool = False
    witness: Witness | None = None
    obstacle: str = ""


def differ_when_tied(model: Unknowns, reference: Unknowns) -> Witness | None:
    """A witness if they differ with one value in every unknown, which no rearrangement explains."""
    fan = _largest_fan(model, reference)
    for trial, gain in enumerate(_TIED_GAINS):
        value = float(f"{gain / fan:.2g}")  # Short, since a script may show it.
        entries = [
            side.entries(np.where(side.is_variance, abs(value), value))
            for side in (model, reference)
        ]
        try:
            first = model.side.run(entries[0], trial, gradient=False)
            second = reference.side.run(entries[1], trial, gradient=False)
            witness = Witness(entries[0], entries[1], trial)
            if outputs_differ(model, witness, first, second):
                return witness
        except CannotRun:
            continue
    return None


def gradients_agree_when_tied(model: Unknowns, reference: Unknowns) -> bool:
    """Whether the sorted gradients agree with one value in every unknown. True if it cannot tell.

    It is a sharper first test than that of the outputs, which a final softmax makes all alike.
    """
    value = _TIED_GAIN_OF_GRADIENTS / _largest_fan(model, reference)
    gradients = []
    for unknowns in (model, reference):
        entries = unknowns.entries(np.full(len(unknowns), value))
        try:
            gradient = unknowns.side.run(entries, trial=0, gradient=True).gradient
        except CannotRun:
            return True
        assert gradient is not None
        gradients.append(np.sort(unknowns.gradient(gradient)))
    return (gap_between(*gradients) or 0) <= _GRADIENT_GAP


def _largest_fan(model: Unknowns, reference: Unknowns) -> Any:
    """The most terms that any layer of the two sums."""
    return max(model.fans.max(initial=1), reference.fans.max(initial=1))


def outputs_differ(model: Unknowns, at: Witness, first: Run, second: Run) -> bool | None:
    """Whether two runs differ by far more than a tiny change of the model's weights explains.

    None if there is no telling: equal weights can make a norm divide rounding by rounding.
    """
    gap = gap_between(first.outputs, second.outputs)
    if gap is None:
        return None
    if gap <= AGREEMENT.rounding:
        return False
    noise = np.random.default_rng(0).standard_normal(len(at.model))
    shaken = at.model * (1 + min(_SHAKE_EPSILONS * model.side.epsilon, _LARGEST_SHAKE) * noise)
    moved = gap_between(model.side.run(shaken, at.trial, gradient=False).outputs, first.outputs)
    is_clear = moved is not None and moved < gap / _TIMES_A_SHAKE
    return True if is_clear else None


class Refinement:
    """One attempt to pair two equal counts of unknowns."""

    def __init__(self, model: Unknowns, reference: Unknowns, choosing: Choosing) -> None:
        self._model, self._reference, self._choosing = model, reference, choosing
        self._rng = np.random.default_rng(choosing.value)
        self._epsilon = max(model.side.epsilon, reference.side.epsilon)
        self._count = len(model)
        #: The model's unknowns, and then the reference's. Each colour has as many of both.
        self._colours = np.zeros(2 * self._count, dtype=np.int64)
        self._fans = np.concatenate([model.fans, reference.fans])
        self._scales = np.concatenate([model.scales, reference.scales])
        self._variances = np.flatnonzero(np.concatenate([model.is_variance, reference.is_variance]))
        #: For each colour: its members on one side, and the rounds in which they kept together.
        self._sizes = np.array([self._count])
        self._rounds_together = np.zeros(1, dtype=np.int32)
        #: The colour from which one pair was last taken, and the size that this left it.
        self._tried: tuple[int, int] | None = None

    def run(self) -> Refined:
        """Splits colours until each has one member a side, or until the outputs differ."""
        unreadable = stalled = confirmed = 0
        obstacle = "the outputs were not finite, or were lost in rounding"
        for trial in range(_MOST_ROUNDS):
            is_paired = self._sizes.max() <= 1
            try:
                at, first, second = self._call_both(trial, gradient=not is_paired)
                differ = outputs_differ(self._model, at, first, second)
            except CannotRun as error:
                differ, obstacle = None, str(error)
            if differ:
                return Refined(self._partners(), witness=at)
            if differ is None:
                unreadable += 1
                if unreadable > _PATIENCE:
                    return Refined(self._partners(), obstacle=obstacle)
                continue
            unreadable = 0

            if is_paired:
                confirmed += 1
                if confirmed == _CONFIRMING_ROUNDS:
                    return Refined(self._partners(), is_complete=True)
            elif self._split(first, second):
                stalled = 0
            else:
                stalled += 1
                if self._choose(stalled):
                    stalled = 0
        return Refined(self._partners(), obstacle=f"{_MOST_ROUNDS} rounds did not pair them all")

    def _call_both(self, trial: int, gradient: bool) -> tuple[Witness, Run, Run]:
        values = self._draw(_DRAWS[trial % len(_DRAWS)])[self._colours]
        at = Witness(
            self._model.entries(values[: self._count]),
            self._reference.entries(values[self._count :]),
            trial,
        )
        first = self._model.side.run(at.model, trial, gradient=gradient)
        second = self._reference.side.run(at.reference, trial, gradient=gradient)
        return at, first, second

    def _draw(self, draw: _Draw) -> Array:
        """A value for each colour."""
        colours = len(self._sizes)
        fans = np.ones(colours, dtype=np.float32)
        np.maximum.at(fans, self._colours, self._fans)
        # A sum of terms of one sign grows with their number, and of random signs with its root.
        alike = np.clip(self._sizes, 1, fans) if draw.share_negative else fans
        scales = fans**-0.5
        if draw.keeps_scales:
            scales = np.full(colours, np.inf, dtype=np.float32)
            np.minimum.at(scales, self._colours, self._scales)
        values = self._rng.uniform(*_VALUE_FACTORS, colours) * draw.gain * scales / np.sqrt(alike)
        is_negative = self._rng.random(colours) < draw.share_negative
        is_negative[self._colours[self._variances]] = False
        return np.where(is_negative, -values, values)

    def _split(self, first: Run, second: Run) -> bool:
        """Gives a new colour to each cluster of equal gradients, and says whether any got one.

        Only an *open* colour, with several members a side, can split. Only a *balanced* cluster,
        with as many members on one side as on the other, gets a colour.
        """
        assert first.gradient is not None
        assert second.gradient is not None
        gradients = np.concatenate(
            [self._model.gradient(first.gradient), self._reference.gradient(second.gradient)]
        )
        if not np.isfinite(gradients).all():
            return False
        rounding = _GRADIENT_EPSILONS * self._epsilon * np.abs(gradients).max()

        members = self._open_members(sorted_by=gradients)
        colours, gradients = self._colours[members], gradients[members]
        of_model = members < self._count
        opens_colour = np.diff(colours, prepend=-1) != 0
        starts = np.flatnonzero(opens_colour)
        open_colours, sizes = colours[starts], self._sizes[colours[starts]]

        allowed, is_telling = _tolerances(gradients, of_model, starts, rounding)
        is_step = np.diff(gradients, prepend=0) > np.repeat(allowed, 2 * sizes)
        clusters = np.cumsum(opens_colour | is_step) - 1
        cluster_sizes = np.bincount(clusters[of_model], minlength=clusters[-1] + 1)
        is_balanced = 2 * cluster_sizes == np.bincount(clusters)
        first_clusters = clusters[starts]
        is_new = _gets_new_colour(is_balanced, first_clusters)

        is_whole = cluster_sizes[first_clusters] == sizes
        self._rounds_together[open_colours[is_whole & is_telling]] += 1
        self._rounds_together[open_colours[~is_whole]] = 0
        moved = is_new[clusters]
        self._recolour(members[moved], (np.cumsum(is_new) - 1)[clusters[moved]])
        return bool(moved.any())

    def _open_members(self, sorted_by: Array) -> Array:
        """The members of the open colours, by colour and within each by ``sorted_by``."""
        members = np.flatnonzero(self._sizes[self._colours] > 1)
        members = members[np.argsort(sorted_by[members])]
        return members[_by_colour(self._colours[members])]

    def _recolour(self, members: Array, new_numbers: Array) -> None:
        """Moves these members to new colours, which ``new_numbers`` count from 0."""
        self._colours[members] = len(self._sizes) + new_numbers
        self._sizes = np.bincount(self._colours[: self._count], minlength=len(self._sizes))
        added = len(self._sizes) - len(self._rounds_together)
        self._rounds_together = np.pad(self._rounds_together, (0, added))

    def _choose(self, stalled: int) -> bool:
        """Pairs members of the smallest colour that has kept together for long enough, if any.

        ``stalled`` counts the rounds since anything split. Gives whether it paired any.
        """
        is_hasty = self._choosing is Choosing.IN_ORDER
        needed = _ROUNDS_IF_HASTY if is_hasty else _ROUNDS_IF_CAREFUL
        is_ready = self._sizes > 1
        if stalled < _PATIENCE:
            is_ready &= self._rounds_together >= needed
        if stalled < needed or not is_ready.any():
            return False
        ready = np.flatnonzero(is_ready)
        colour = int(ready[np.argmin(self._sizes[ready])])
        # If taking one pair left the rest together, they can be exchanged at will.
        is_interchangeable = False
        if self._tried is not None:
            tried_colour, size_then = self._tried
            if self._sizes[tried_colour] == size_then:
                colour, is_interchangeable = tried_colour, True

        mine, theirs = np.split(np.flatnonzero(self._colours == colour), 2)
        if self._choosing is Choosing.AT_RANDOM:
            theirs = self._rng.permutation(theirs)
        pairs = len(mine) - 1 if is_hasty or is_interchangeable else 1
        self._recolour(np.concatenate([mine[:pairs], theirs[:pairs]]), np.tile(np.arange(pairs), 2))
        left = len(mine) - pairs
        self._tried = (colour, left) if left > 1 else None
        return True

    def _partners(self) -> Array:
        """The reference's unknown for each of the model's. Within a colour they pair in order."""
        mine = _by_colour(self._colours[: self._count])
        theirs = _by_colour(self._colours[self._count :])
        partners = np.empty_like(mine)
        partners[mine] = theirs
        return partners


def _by_colour(colours: Array) -> Array:
    """The stable argsort. Sorting (colour, place) as one number is several times faster."""
    count = max(len(colours), 1)
    keys = colours * count + np.arange(len(colours))
    return np.asarray(np.sort(keys) % count)


def _tolerances(
    gradients: Array, of_model: Array, starts: Array, rounding: float
) -> tuple[Array, Array]:
    """For each colour: the largest step within a cluster, and whether its gradients tell anything.

    They tell if the two sides agree on them, and they are far above rounding. ``gradients`` lists
    the colours end to end at ``starts``, each sorted. Half of each colour is ``of_model``.
    """
    largest = np.maximum.reduceat(np.abs(gradients), starts)
    deviations = np.abs(gradients[of_model] - gradients[~of_model])
    noise = np.maximum.reduceat(deviations, starts // 2)
    sides_agree = noise <= _GRADIENT_GAP * largest + rounding
    allowed = rounding + _LEAST_STEP * largest + np.where(sides_agree, _TIMES_THE_NOISE * noise, 0)
    return allowed, sides_agree & (largest > _TIMES_ROUNDING * rounding)


def _gets_new_colour(is_balanced: Array, first_clusters: Array) -> Array:
    """For each cluster, whether it leaves its colour. ``first_clusters`` has each colour's first.

    Unbalanced clusters keep the old colour. If a colour has none, its first cluster keeps it.
    """
    has_unbalanced = np.logical_or.reduceat(~is_balanced, first_clusters)
    is_new = is_balanced.copy()
    is_new[first_clusters[~has_unbalanced]] = False
    return is_new
