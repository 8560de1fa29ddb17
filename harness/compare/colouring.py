"""Sorts the numbers in two models' weights into classes, and splits the classes by gradient.

The numbers to be paired are called *unknowns*, and both models have equally many. A *colour* is a
class of unknowns that nothing has told apart yet. Every colour has as many *members* from the model
as from the reference. Once a colour has just one member from each, those two are *partners*.

Say that one colour holds the model's ``a, b, c`` and the reference's ``x, y, z``, with gradients::

    a: 0.5    b: 0.2    c: 0.5        x: 0.2    y: 0.5    z: 0.5

A *cluster* is a set of members with equal gradients. Here the clusters are ``{b, x}`` and
``{a, c, y, z}``, and each becomes a colour. So ``b`` and ``x`` are partners.

Gradients that should be equal differ slightly, by rounding. So the members are sorted by gradient,
and a new cluster starts only at a large *step* from one gradient to the next, as from 0.2 to 0.5.
To learn what is large, the two models' sorted gradients are compared. Were those [0.2, 0.5, 0.5]
and [0.2, 0.5, 0.500001], their *mismatch* would be 1e-6, and a step must be far larger than that.

Some colours never split, since their members are interchangeable, as hidden units are. The caller
recognises such a colour by its count in ``rounds_intact``, and pairs its members with ``pair_off``.
"""

from typing import NamedTuple

import numpy as np

from gnncheck.compare.side import AGREEMENT
from gnncheck.reference.graphs.graph import Array

#: The gradients of two partners differ by at most this share of their size.
GRADIENT_GAP = 10 * AGREEMENT.rounding
#: Rounding may change any gradient by this many machine epsilons of the largest gradient.
_ROUNDING_EPSILONS = 500
#: Tiny gradients look equal whatever their members are. So a round counts towards `rounds_intact`
#: only if the colour's gradients are this many times larger than rounding.
_TIMES_THE_ROUNDING = 1e3
#: A step between gradients splits a colour only if it is this many times the two sides' mismatch.
_TIMES_THE_MISMATCH = 20
#: A step must also be at least this share of the colour's largest gradient.
_LEAST_STEP = 1e-11


class _SortedMembers(NamedTuple):
    """The members of some colours, listed colour by colour, and by rising gradient within each."""

    members: Array  # [members], as indices into `Colouring.colour_of`.
    gradients: Array  # [members]
    is_of_model: Array  # [members]
    colours: Array  # [listed colours]
    starts: Array  # [listed colours], where in the list each colour begins.


class Colouring:
    """The colours of ``count`` unknowns on each side. At first they all have one colour.

    Attributes:
        colour_of: [2 * count], the colour of each of the model's unknowns, and then of each of the
            reference's.
        sizes: [colours], how many members each colour has on one side.
        rounds_intact: [colours], in how many calls of ``split`` all members of a colour had one
            gradient that was clearly not zero. The count starts again when the colour splits.
    """

    def __init__(self, count: int, epsilon: float) -> None:
        self._count = count
        self._epsilon = epsilon
        self.colour_of = np.zeros(2 * count, dtype=np.int64)
        self.sizes = np.array([count])
        self.rounds_intact = np.zeros(1, dtype=np.int32)

    @property
    def is_all_paired(self) -> bool:
        return bool(self.sizes.max() <= 1)

    def partners(self) -> Array:
        """[count], the reference's unknown for each of the model's.

        The members of a colour that is still larger than one pair are paired in their order.
        """
        of_model = _stable_argsort(self.colour_of[: self._count])
        of_reference = _stable_argsort(self.colour_of[self._count :])
        partners = np.empty_like(of_model)
        partners[of_model] = of_reference
        return partners

    def members(self, colour: int) -> tuple[Array, Array]:
        """The model's members of a colour, and the reference's, as indices into ``colour_of``."""
        of_model, of_reference = np.split(np.flatnonzero(self.colour_of == colour), 2)
        return of_model, of_reference

    def pair_off(self, of_model: Array, of_reference: Array) -> None:
        """Make ``of_model[i]`` and ``of_reference[i]`` partners, in a new colour for each ``i``."""
        pair_numbers = np.arange(len(of_model))
        self._recolour(np.concatenate([of_model, of_reference]), np.tile(pair_numbers, 2))

    def split(self, gradients: Array) -> bool:
        """Split the colours by these [2 * count] gradients. Returns whether any colour split."""
        if not np.isfinite(gradients).all():
            return False
        rounding = _ROUNDING_EPSILONS * self._epsilon * np.abs(gradients).max()

        # Sorting is the costly step, and most large colours have one gradient in most rounds. The
        # range of a colour's gradients shows that without a sort. All these arrays are [colours].
        lowest, highest = self._ranges(gradients)
        largest = np.maximum(-lowest, highest)
        has_one_gradient = highest - lowest <= _least_step(largest, rounding)
        is_unpaired = self.sizes > 1
        self.rounds_intact[is_unpaired & has_one_gradient & _is_clear(largest, rounding)] += 1

        may_split = is_unpaired & ~has_one_gradient
        if not may_split.any():
            return False
        return self._split_into_clusters(self._sorted_members(may_split, gradients), rounding)

    def _ranges(self, gradients: Array) -> tuple[Array, Array]:
        """The lowest and the highest gradient of each colour."""
        lowest, highest = np.full(len(self.sizes), np.inf), np.full(len(self.sizes), -np.inf)
        np.minimum.at(lowest, self.colour_of, gradients)
        np.maximum.at(highest, self.colour_of, gradients)
        return lowest, highest

    def _sorted_members(self, is_listed: Array, gradients: Array) -> _SortedMembers:
        """The members of those colours that the [colours] mask ``is_listed`` selects."""
        members = np.flatnonzero(is_listed[self.colour_of])
        members = members[np.argsort(gradients[members])]
        colours = np.flatnonzero(is_listed)
        if len(colours) > 1:
            members = members[_stable_argsort(self.colour_of[members])]
        lengths = 2 * self.sizes[colours]
        starts = np.cumsum(lengths) - lengths
        return _SortedMembers(members, gradients[members], members < self._count, colours, starts)

    def _split_into_clusters(self, listed: _SortedMembers, rounding: float) -> bool:
        """Give the clusters among these members their own colours. Returns whether any got one."""
        sizes = self.sizes[listed.colours]
        largest_step, is_reliable = _tolerances(listed, rounding)  # Both are [listed colours].

        # A cluster starts where a colour does, and wherever the sorted gradients jump.
        steps = np.diff(listed.gradients, prepend=0)  # [members]
        starts_cluster = steps > np.repeat(largest_step, 2 * sizes)
        starts_cluster[listed.starts] = True
        cluster_of = np.cumsum(starts_cluster) - 1  # [members]
        first_clusters = cluster_of[listed.starts]  # [listed colours]
        from_both = np.bincount(cluster_of)  # [clusters], how many members each has.
        from_model = np.bincount(cluster_of[listed.is_of_model], minlength=len(from_both))

        # A colour is intact if all of the model's members are in one cluster. If the reference's
        # members then lie elsewhere, no cluster has as many from both sides, so nothing splits.
        is_intact = from_model[first_clusters] == sizes  # [listed colours]
        self.rounds_intact[listed.colours[is_intact & is_reliable]] += 1
        self.rounds_intact[listed.colours[~is_intact]] = 0

        is_balanced = 2 * from_model == from_both  # [clusters]
        gets_colour = _gets_new_colour(is_balanced, first_clusters)  # [clusters]
        new_colour_numbers = np.cumsum(gets_colour) - 1  # [clusters]
        moves = gets_colour[cluster_of]  # [members]
        self._recolour(listed.members[moves], new_colour_numbers[cluster_of[moves]])
        return bool(moves.any())

    def _recolour(self, members: Array, new_colour_numbers: Array) -> None:
        """Move these members to new colours. The number 0 means the first colour not yet in use."""
        old_count = len(self.sizes)
        self.colour_of[members] = old_count + new_colour_numbers
        self.sizes = np.bincount(self.colour_of[: self._count], minlength=old_count)
        self.rounds_intact = np.pad(self.rounds_intact, (0, len(self.sizes) - old_count))


def _tolerances(listed: _SortedMembers, rounding: float) -> tuple[Array, Array]:
    """Two [listed colours] arrays, which say how far each colour's gradients can be trusted.

    The first has the largest step between two gradients that still counts as equal. The second says
    whether the gradients are reliable: both sides agree on them, and they are far above rounding.
    """
    largest = np.maximum.reduceat(np.abs(listed.gradients), listed.starts)
    # Within a colour, equal models have equal sorted gradients, so any mismatch measures noise.
    # Each side has half of the list, and so its colours begin at `starts // 2`.
    of_model = listed.gradients[listed.is_of_model]
    of_reference = listed.gradients[~listed.is_of_model]
    mismatch = np.maximum.reduceat(np.abs(of_model - of_reference), listed.starts // 2)
    sides_agree = mismatch <= GRADIENT_GAP * largest + rounding

    # Where the sides disagree, the mismatch is a real difference, and does not measure noise.
    for_noise = np.where(sides_agree, _TIMES_THE_MISMATCH * mismatch, 0)
    return _least_step(largest, rounding) + for_noise, sides_agree & _is_clear(largest, rounding)


def _least_step(largest: Array, rounding: float) -> Array:
    """For colours with these largest absolute gradients, a step too small ever to split them."""
    return rounding + _LEAST_STEP * largest


def _is_clear(largest: Array, rounding: float) -> Array:
    """For colours with these largest absolute gradients, whether those are far above rounding."""
    return largest > _TIMES_THE_ROUNDING * rounding


def _gets_new_colour(is_balanced: Array, first_clusters: Array) -> Array:
    """[clusters], whether each cluster leaves its colour for a new one.

    A cluster is *balanced* if it has equally many members from both sides. Only then can it be a
    colour, so unbalanced clusters stay together in the old colour. If all the clusters of a colour
    are balanced, the first cluster stays, so that the old colour is not left empty.
    """
    has_unbalanced = np.logical_or.reduceat(~is_balanced, first_clusters)  # [listed colours]
    gets_colour = is_balanced.copy()
    gets_colour[first_clusters[~has_unbalanced]] = False
    return gets_colour


def _stable_argsort(colours: Array) -> Array:
    """The same as ``np.argsort(colours, kind="stable")``, and several times faster."""
    count = max(len(colours), 1)
    keys = colours * count + np.arange(len(colours))  # One number holds the colour and the index.
    return np.asarray(np.sort(keys) % count)
