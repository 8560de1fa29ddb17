"""Finds the numbers that a model's function really depends on.

Two models with one formula may still hold different counts of numbers. One may keep a weight that
it never uses, or two biases that are only ever added together. Gradients show both: the first is
always zero, and the other two are always equal. What is left after dropping the first kind and
merging the second are the *unknowns*.

A *side* is one of the two models. An *entry* is one number of its weights, laid end to end. A batch
norm's running mean and variance count among the weights.
"""

from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property

import numpy as np

from gnncheck.compare.side import CannotRun, Role, Side, Weight, for_each_entry
from gnncheck.reference.graphs.graph import Array

#: In ``Unknowns.group``, an entry that has no effect.
IDLE = -1
_MOST_CALLS = 64
#: The scale of a weight that is zero, as a new bias is.
_LEAST_SCALE = 0.03
#: Drawn at their own scales, weights are this much larger.
_OWN_SCALE_GAIN = 1.5
_LEAST_VARIANCE = 0.5
#: A gradient is rounding if it is below so many epsilons of the largest, and below this share.
_ROUNDING_EPSILONS, _MOST_ROUNDING = 1e4, 1e-6
#: Two gradients are equal if they differ by less than so many epsilons, and less than this share.
_EQUAL_EPSILONS, _MOST_EQUAL = 1e6, 1e-5


class Leaning(Enum):
    """How random weights lean to positive values, which wake units that a ReLU has switched off."""

    CENTRED = auto()
    SLIGHT = auto()
    STRONG = auto()
    ALL_POSITIVE = auto()
    OWN_SCALES = auto()  # Centred, with each weight at the scale of its own values.


#: What the weights that a unit sums add up to, on average.
_MEAN_SUMS = {Leaning.CENTRED: 0.0, Leaning.SLIGHT: 1.0, Leaning.STRONG: 2.0}
#: Of each call in turn.
_LEANINGS = (
    Leaning.CENTRED,
    Leaning.STRONG,
    Leaning.OWN_SCALES,
    Leaning.ALL_POSITIVE,
    Leaning.OWN_SCALES,
    Leaning.SLIGHT,
    Leaning.OWN_SCALES,
)


@dataclass(frozen=True)
class Unknowns:
    """The free numbers of one side. Each is the sum of a group of entries, most often of one.

    Attributes:
        group: [entries], the unknown that each entry adds to, or ``IDLE``.
        leaders: [unknowns], the entry of each group that carries its value. The others are zero.
        factors: [unknowns], what a group sums to if its unknown is 1. With -1 its sign is reversed.
        reached: [entries], whether it ever had a gradient, if only one as small as rounding.
    """

    side: Side
    group: Array
    leaders: Array
    factors: Array
    reached: Array

    @classmethod
    def of(cls, side: Side, patience: int = 4) -> "Unknowns":
        """Calls at random weights until so many calls in a row find no further entry that matters.

        Keep the result to match one side against many.

        Raises:
            CannotRun: if no call gave finite gradients.
        """
        gradients = _Gradients(side)
        if len(gradients.matters):
            gradients.collect(patience)
        group, leaders = gradients.groups()
        return cls(side, group, leaders, np.ones(len(leaders)), gradients.reached)

    @classmethod
    def every_entry(cls, side: Side) -> "Unknowns":
        """With nothing set aside or merged."""
        entries = np.arange(sum(weight.size for weight in side.weights))
        return cls(side, entries, entries, np.ones(len(entries)), np.ones(len(entries), bool))

    def __len__(self) -> int:
        return len(self.leaders)

    @cached_property
    def fans(self) -> Array:
        """[unknowns], about how many terms a product with its weight sums."""
        return fans_of(self.side)[self.leaders]

    @cached_property
    def scales(self) -> Array:
        return scales_of(self.side)[self.leaders]

    @cached_property
    def is_variance(self) -> Array:
        return has_role(self.side, Role.VARIANCE)[self.leaders]

    @cached_property
    def group_sizes(self) -> Array:
        return np.bincount(self.group[self.group != IDLE], minlength=len(self))

    @cached_property
    def _leader_factors(self) -> Array:
        return np.asarray(self.factors * signs_of(self.side)[self.leaders])

    def entries(self, values: Array) -> Array:
        """The side's flat weights, given a value for each unknown."""
        entries = has_role(self.side, Role.VARIANCE).astype(float)  # An idle variance is 1.
        entries[self.leaders] = values * self._leader_factors
        return entries

    def gradient(self, of_entries: Array) -> Array:
        """[unknowns], from the gradient of the side's flat weights."""
        return np.asarray(of_entries[self.leaders] * self._leader_factors)

    def scaled(self, factors: Array) -> "Unknowns":
        return replace(self, factors=self.factors * factors)

    def without(self, dropped: Array) -> "Unknowns":
        """With these unknowns, given as a mask, held at zero."""
        renumbered = np.where(dropped, IDLE, np.cumsum(~dropped) - 1)
        group = np.where(self.group == IDLE, IDLE, renumbered[self.group])
        kept = ~dropped
        return replace(self, group=group, leaders=self.leaders[kept], factors=self.factors[kept])


def has_role(side: Side, role: Role) -> Array:
    return for_each_entry(side.weights, [each.role is role for each in side.weights], bool)


def signs_of(side: Side) -> Array:
    """[entries]. With its sign reversed, a running mean is one more bias."""
    signs = [-1 if each.role is Role.MEAN else 1 for each in side.weights]
    return for_each_entry(side.weights, signs, np.int8)


def fans_of(side: Side) -> Array:
    return for_each_entry(side.weights, [_fan(each) for each in side.weights], np.float32)


def scales_of(side: Side) -> Array:
    """[entries], the size of each weight's own values, with a floor for those that are zero.

    A weight whose size the side does not know gets that of a usual initialisation.
    """
    scales = [
        _fan(each) ** -0.5 if each.scale is None else max(each.scale, _LEAST_SCALE / _fan(each))
        for each in side.weights
    ]
    return for_each_entry(side.weights, scales, np.float32)


def _fan(weight: Weight) -> int:
    """The longest axis, since it is not known which one is summed over. A vector has 1."""
    long_axes = [size for size in weight.shape if size > 1]
    return max(long_axes) if len(long_axes) > 1 else 1


def random_entries(
    side: Side, rng: np.random.Generator, leaning: Leaning = Leaning.CENTRED
) -> Array:
    """Flat weights of a size that keeps each layer's outputs about as large as its inputs."""
    fans = fans_of(side)
    noise = rng.standard_normal(len(fans))
    if leaning is Leaning.OWN_SCALES:
        entries = _OWN_SCALE_GAIN * noise * scales_of(side)
    elif leaning is Leaning.ALL_POSITIVE:
        entries = np.abs(noise) / fans * signs_of(side)
    else:
        entries = noise / np.sqrt(fans) + _MEAN_SUMS[leaning] / fans * signs_of(side)
    is_variance = has_role(side, Role.VARIANCE)
    entries[is_variance] = _LEAST_VARIANCE + np.abs(entries[is_variance])
    return np.asarray(entries)


class _Gradients:
    """A summary of the gradients at many random weights, in memory that does not grow with them."""

    def __init__(self, side: Side) -> None:
        self._side = side
        self._rng = np.random.default_rng(0)
        size = sum(weight.size for weight in side.weights)
        self.reached = np.zeros(size, bool)
        #: Whether each entry ever had a gradient above rounding, where ``reached`` counts any.
        self.matters = np.zeros(size, bool)
        #: Two random sums of each entry's gradients. Among millions of entries, a single sum
        #: would agree for some by chance.
        self._fingerprints = np.zeros((2, size))
        #: The sum of each entry's absolute gradients, each as a share of its call's largest.
        self._magnitudes = np.zeros(size)
        self._rounding = min(_ROUNDING_EPSILONS * side.epsilon, _MOST_ROUNDING)

    def collect(self, patience: int) -> None:
        """Add gradients until ``patience`` in a row show no further entry that matters."""
        usable, in_vain = 0, 0
        obstacle = "its gradients are not finite"
        for trial in range(_MOST_CALLS):
            entries = random_entries(self._side, self._rng, _LEANINGS[trial % len(_LEANINGS)])
            try:
                gradient = self._side.run(entries, trial, gradient=True).gradient
            except CannotRun as error:
                obstacle = str(error)
                continue
            assert gradient is not None
            if not np.isfinite(gradient).all():
                continue
            known = self.matters.sum()
            self._add(gradient * signs_of(self._side))
            usable += 1
            in_vain = in_vain + 1 if self.matters.sum() == known else 0
            # A whole weight may wait for an input that uses it, so an idle entry earns more calls.
            if in_vain >= (patience if self.matters.all() else 2 * patience):
                return
        if not usable:
            raise CannotRun(obstacle)

    def _add(self, gradient: Array) -> None:
        sizes = np.abs(gradient)
        if not (largest := sizes.max()):
            return
        self.reached |= sizes > 0
        self.matters |= sizes > self._rounding * largest
        self._magnitudes += sizes / largest
        for fingerprint in self._fingerprints:
            fingerprint += gradient * (self._rng.uniform(-1, 1) / largest)

    def groups(self) -> tuple[Array, Array]:
        """The group of each entry, and the leader of each group.

        Entries whose fingerprints are equal always had equal gradients, and so form a group. Its
        leader is its first running mean, so that its value is stored in one, or its first entry.
        """
        group = np.full(len(self.matters), IDLE)
        entries = np.flatnonzero(self.matters)
        if not len(entries):
            return group, entries
        entries = entries[np.argsort(self._fingerprints[0, entries])]
        starts_group = self._differs_from_previous(entries)
        leaders = self._leaders(entries, starts=np.flatnonzero(starts_group))

        # Unknowns are numbered in the order of their leaders, which keeps a weight's rows in order.
        # So if entries 5 and 2 form one group and entry 0 another, the first group is unknown 1.
        sorted_leaders, numbers = np.unique(leaders, return_inverse=True)
        place_in_leaders = np.cumsum(starts_group) - 1
        group[entries] = numbers[place_in_leaders]
        return group, sorted_leaders

    def _differs_from_previous(self, entries: Array) -> Array:
        """For each of these entries, whether a fingerprint tells it from the one before."""
        share = min(_EQUAL_EPSILONS * self._side.epsilon, _MOST_EQUAL)
        allowed = share * self._magnitudes[entries[1:]]
        differs = np.zeros(len(entries), bool)
        differs[0] = True
        for fingerprint in self._fingerprints:
            differs[1:] |= np.abs(np.diff(fingerprint[entries])) > allowed
        return differs

    def _leaders(self, entries: Array, starts: Array) -> Array:
        """The leader of each group, where ``entries`` lists the groups end to end at ``starts``."""
        shift = len(self.matters)  # Less this, a running mean is below zero and so comes first.
        is_mean = has_role(self._side, Role.MEAN)[entries]
        firsts = np.minimum.reduceat(np.where(is_mean, entries - shift, entries), starts)
        return np.where(firsts < 0, firsts + shift, firsts)
