"""Learns from a model's gradients which numbers in its weights are used, and which are only summed.

The weights are laid end to end in one vector, and an *entry* is one number of that vector. The
model is called at several random weights, and the number of each call picks its graph. An entry is
*used* if its gradient is ever more than rounding. Entries whose gradients are always equal form a
*group*: they matter only through their sum, as ``b[0]`` and ``c[0]`` do in ``x @ w + b + c``.

Keeping every gradient would take too much memory. So each entry keeps a *fingerprint*, which is a
sum of its gradients with a random factor for each call. Equal fingerprints mean equal gradients.
"""

import numpy as np

from gnncheck.compare.random_weights import Distribution, random_weights
from gnncheck.compare.side import (
    CannotRun,
    Side,
    WeightType,
    entry_signs,
    num_entries,
    repeat_per_entry,
    run_with_gradient,
)
from gnncheck.reference.graphs.graph import Array

_MOST_CALLS = 64
#: Successive calls draw their weights from these distributions in turn. They are mixed because a
#: unit behind a ReLU may get a gradient only under positive weights, or only under centred ones.
_DISTRIBUTIONS = (
    Distribution.CENTRED,
    Distribution.MORE_POSITIVE,
    Distribution.OWN_SCALES,
    Distribution.ALL_POSITIVE,
    Distribution.OWN_SCALES,
    Distribution.SLIGHTLY_POSITIVE,
    Distribution.OWN_SCALES,
)


#: Rounding stays below this many machine epsilons of a call's largest gradient.
_ROUNDING_EPSILONS = 1e4
#: Rounding is never taken to exceed this share of the largest gradient. In float32, the number of
#: epsilons above would hide real gradients.
_LARGEST_ROUNDING_SHARE = 1e-6
#: A fingerprint sums the rounding of many calls, so equal ones may differ by this many epsilons.
_EQUALITY_EPSILONS = 1e6
#: Equal fingerprints never differ by more than this share of the gradients in them. In float32, the
#: number of epsilons above would merge different entries.
_LARGEST_EQUALITY_SHARE = 1e-5


def _rounding_share(epsilon: float) -> float:
    """A gradient below this share of its call's largest gradient is only rounding."""
    return min(_ROUNDING_EPSILONS * epsilon, _LARGEST_ROUNDING_SHARE)


def _equality_share(epsilon: float) -> float:
    """Two fingerprints are equal if they differ by at most this share of the gradients in them."""
    return min(_EQUALITY_EPSILONS * epsilon, _LARGEST_EQUALITY_SHARE)


class GradientSummary:
    """What the gradients of one side have shown so far.

    Attributes:
        had_gradient: [entries], whether each entry ever had a nonzero gradient, however small.
    """

    def __init__(self, side: Side) -> None:
        self._side = side
        self._rng = np.random.default_rng(0)
        count = num_entries(side.weights)
        self.had_gradient = np.zeros(count, bool)
        self._is_used = np.zeros(count, bool)
        #: Two fingerprints for each entry. Among millions, single ones would agree by chance.
        self._fingerprints = np.zeros((2, count))
        #: The sum of each entry's absolute gradients, each as a share of its call's largest.
        self._magnitudes = np.zeros(count)

    @classmethod
    def collect(cls, side: Side, patience: int) -> "GradientSummary":
        """Call the side until ``patience`` calls in a row show no further entry to be used.

        Raises:
            CannotRun: if no call gave finite gradients.
        """
        summary = cls(side)
        if num_entries(side.weights):
            summary._add_calls(patience)
        return summary

    def _add_calls(self, patience: int) -> None:
        weights = self._side.weights
        has_finite_gradient = False
        obstacle = "its gradients are not finite"
        calls_without_news = 0
        for call_number in range(_MOST_CALLS):
            distribution = _DISTRIBUTIONS[call_number % len(_DISTRIBUTIONS)]
            flat_weights = random_weights(weights, self._rng, distribution)
            try:
                _, gradient = run_with_gradient(self._side, flat_weights, call_number)
            except CannotRun as error:
                obstacle = str(error)
                continue
            if not np.isfinite(gradient).all():
                continue
            has_finite_gradient = True

            used_before = self._is_used.sum()
            # A batch norm after a bias computes x + b - mean, so b and the mean have opposite
            # gradients. `entry_signs` is -1 for a mean, which puts the two into one group.
            self._add(gradient * entry_signs(weights))
            has_news = self._is_used.sum() > used_before
            calls_without_news = 0 if has_news else calls_without_news + 1
            # An entry that seems unused may only need another graph, so it earns more calls.
            enough = patience if self._is_used.all() else 2 * patience
            if calls_without_news >= enough:
                return
        if not has_finite_gradient:
            raise CannotRun(obstacle)

    def _add(self, gradient: Array) -> None:
        sizes = np.abs(gradient)
        largest = sizes.max()
        if largest == 0:
            return
        self.had_gradient |= sizes > 0
        self._is_used |= sizes > _rounding_share(self._side.epsilon) * largest
        self._magnitudes += sizes / largest
        for fingerprint in self._fingerprints:
            fingerprint += gradient * (self._rng.uniform(-1, 1) / largest)

    def used_entries_and_their_leads(self) -> tuple[Array, Array]:
        """The used entries, and for each the *lead*: the one entry that represents its group."""
        entries = np.flatnonzero(self._is_used)
        if not len(entries):
            return entries, entries
        # Sorting by fingerprint puts the entries of each group side by side.
        entries = entries[np.argsort(self._fingerprints[0, entries])]
        starts_group = self._differs_from_previous(entries)  # [used entries]
        leads = self._leads(entries, group_starts=np.flatnonzero(starts_group))  # [groups]
        group_of_each = np.cumsum(starts_group) - 1  # [used entries]
        return entries, leads[group_of_each]

    def _differs_from_previous(self, entries: Array) -> Array:
        """For each of these entries, whether a fingerprint tells it from the entry before it."""
        allowed = _equality_share(self._side.epsilon) * self._magnitudes[entries[1:]]
        differs = np.zeros(len(entries), bool)
        differs[0] = True
        for fingerprint in self._fingerprints:
            differs[1:] |= np.abs(np.diff(fingerprint[entries])) > allowed
        return differs

    def _leads(self, entries: Array, group_starts: Array) -> Array:
        """[groups], the first running mean of each group, or its first entry if it has no mean.

        Callers store a group's whole value in its lead, and zero in its other entries. Take a model
        with ``x + b - mean``, matched with another model that has only ``x - mean``. The other's
        mean should be copied into this model's mean, and not into ``b``. So a mean is preferred.
        """
        weights = self._side.weights
        mean_weights = [weight.type is WeightType.RUNNING_MEAN for weight in weights]
        is_mean = repeat_per_entry(weights, mean_weights, bool)[entries]
        no_mean = num_entries(weights)  # This is beyond every entry, so any real mean is lower.
        first_entries = np.minimum.reduceat(entries, group_starts)
        first_means = np.minimum.reduceat(np.where(is_mean, entries, no_mean), group_starts)
        return np.where(first_means == no_mean, first_entries, first_means)
