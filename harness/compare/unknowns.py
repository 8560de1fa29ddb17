"""Finds the *unknowns* of a model: the single numbers that its function really depends on.

A model's weights are laid end to end in one vector, the *flat weights*. An *entry* is one number of
that vector. Two models with the same formula may have different numbers of entries, for two
reasons:

- An entry may be unused. Its gradient is always zero, and it belongs to no unknown.
- Several entries may matter only through their sum. Their gradients are always equal, and together
  they are one unknown.

So ``x @ w + b + c``, with ``w`` of shape [4, 3] and ``b`` and ``c`` of shape [3], has 18 entries
and 15 unknowns. Weights are matched by pairing the unknowns of two models one to one.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gnncheck.compare.gradient_summary import GradientSummary
from gnncheck.compare.random_weights import entry_fan_ins, entry_scales
from gnncheck.compare.side import Side, entry_signs, num_entries, variance_mask
from gnncheck.reference.graphs.graph import Array

#: Stands in ``Unknowns.unknown_of_entry`` for an entry that belongs to no unknown.
UNUSED = -1


@dataclass(frozen=True)
class Unknowns:
    """The unknowns of one side. Most of them are a single entry.

    Attributes:
        unknown_of_entry: [entries], the unknown that each entry belongs to, or ``UNUSED``.
        lead_entries: [unknowns], the entry in which each unknown's value is stored. Any other
            entries of that unknown are set to zero.
        factors: [unknowns], what each value is multiplied by as it is stored. The factors are 1,
            except where ``rescaled`` has changed them.
        had_gradient: [entries], whether each entry ever had a nonzero gradient, however small.
    """

    side: Side
    unknown_of_entry: Array
    lead_entries: Array
    factors: Array
    had_gradient: Array

    @classmethod
    def of(cls, side: Side, patience: int = 4) -> "Unknowns":
        """Find the unknowns from the side's gradients at random weights.

        The calls stop once ``patience`` calls in a row have shown no further entry to be used.

        Raises:
            CannotRun: if no call gave finite gradients.
        """
        summary = GradientSummary.collect(side, patience)
        entries, lead_of_each = summary.used_entries_and_their_leads()  # Both are [used entries].

        # Unknowns are numbered in the order of their lead entries, so a matrix keeps its order.
        is_lead = np.zeros(num_entries(side.weights), bool)
        is_lead[lead_of_each] = True
        lead_entries = np.flatnonzero(is_lead)
        unknown_of_entry = np.full(len(is_lead), UNUSED)
        unknown_of_entry[lead_entries] = np.arange(len(lead_entries))
        unknown_of_entry[entries] = unknown_of_entry[lead_of_each]
        factors = np.ones(len(lead_entries))
        return cls(side, unknown_of_entry, lead_entries, factors, summary.had_gradient)

    @classmethod
    def every_entry(cls, side: Side) -> "Unknowns":
        """One unknown for each entry. This does not run the side."""
        count = num_entries(side.weights)
        entries = np.arange(count)
        return cls(side, entries, entries, np.ones(count), had_gradient=np.ones(count, bool))

    def __len__(self) -> int:
        return len(self.lead_entries)

    @property
    def num_entries(self) -> int:
        return len(self.unknown_of_entry)

    @cached_property
    def fan_ins(self) -> Array:
        """[unknowns], the fan-in of the weight that holds each unknown. A vector has 1."""
        return np.asarray(entry_fan_ins(self.side.weights)[self.lead_entries])

    @cached_property
    def scales(self) -> Array:
        """[unknowns], the typical size of the values in the weight that holds each unknown."""
        return np.asarray(entry_scales(self.side.weights)[self.lead_entries])

    @cached_property
    def is_variance(self) -> Array:
        """[unknowns], whether each is a running variance, and so must stay positive."""
        return np.asarray(variance_mask(self.side.weights)[self.lead_entries])

    @cached_property
    def entry_counts(self) -> Array:
        """[unknowns], how many entries each unknown is the sum of."""
        is_used = self.unknown_of_entry != UNUSED
        return np.bincount(self.unknown_of_entry[is_used], minlength=len(self))

    @cached_property
    def _signed_factors(self) -> Array:
        """[unknowns], the factors, negated where the lead entry is a batch norm's running mean.

        In ``x + b - mean``, a mean of -v acts as a bias of v does. With this sign, a mean and a
        bias that get the same value have the same effect, and so can be partners.
        """
        return np.asarray(self.factors * entry_signs(self.side.weights)[self.lead_entries])

    def flat_weights(self, values: Array) -> Array:
        """[entries], from ``values``, which is [unknowns]."""
        # Entries that hold no value are 0, except that a running variance must be positive.
        flat = variance_mask(self.side.weights).astype(float)
        flat[self.lead_entries] = values * self._signed_factors
        return flat

    def gradient_from(self, flat_gradient: Array) -> Array:
        """[unknowns], the gradient of the unknowns, from the gradient of the flat weights."""
        return np.asarray(flat_gradient[self.lead_entries] * self._signed_factors)

    def rescaled(self, factors: Array) -> "Unknowns":
        """The same unknowns, with each value multiplied by its factor as it is stored."""
        return replace(self, factors=self.factors * factors)

    def without(self, is_dropped: Array) -> "Unknowns":
        """Fewer unknowns: the entries of those that the mask selects now count as unused."""
        is_kept = ~is_dropped
        new_number = np.where(is_kept, np.cumsum(is_kept) - 1, UNUSED)  # [old unknowns]
        was_unused = self.unknown_of_entry == UNUSED
        return replace(
            self,
            unknown_of_entry=np.where(was_unused, UNUSED, new_number[self.unknown_of_entry]),
            lead_entries=self.lead_entries[is_kept],
            factors=self.factors[is_kept],
        )
