"""``EntryMap``: says how each number in a model's weights is made from a reference model's weights.

A model's weights are laid end to end in one vector, the *flat weights*, and an *entry* is one
number of that vector. The reference's entries are the *sources*, and the model's the *targets*.

The map is built from a pairing of *unknowns*. An unknown is usually one entry. But entries that
matter only through their sum, as ``b[0]`` and ``c[0]`` do in ``x @ w + b + c``, are one unknown.
If the model has a single bias in their place, its first entry gets ``b[0] + c[0]``.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import NamedTuple

import numpy as np

from gnncheck.compare.side import Weight, by_name, entry_signs, variance_mask, weight_holding
from gnncheck.compare.unknowns import UNUSED, Unknowns
from gnncheck.reference.graphs.graph import Array

#: Stands for the source of a target that has none.
NO_SOURCE = -1


@dataclass(frozen=True)
class EntryMap:
    """A sparse linear map from the reference's flat weights to the model's.

    It is a list of *links*. Link ``k`` adds ``factors[k]`` times the reference's entry
    ``sources[k]`` to the model's entry ``targets[k]``.
    """

    model: Sequence[Weight]
    reference: Sequence[Weight]
    targets: Array
    sources: Array
    factors: Array

    @classmethod
    def between(cls, model: Unknowns, reference: Unknowns, partners: Array) -> "EntryMap":
        """The map for ``partners``, which has the reference's unknown for each of the model's."""
        mine, theirs = _entries_by_unknown(model), _entries_by_unknown(reference)
        partner_in_model = np.empty_like(partners)
        partner_in_model[partners] = np.arange(len(partners))

        # Every used entry of the reference gives one link. Each array from here on is [links].
        sources = theirs.entries
        source_unknown = reference.unknown_of_entry[sources]
        target_unknown = partner_in_model[source_unknown]
        # Partners with equally many entries are copied entry by entry. Otherwise the first entry
        # of the model's unknown gets the whole sum.
        is_same_size = model.entry_counts[target_unknown] == reference.entry_counts[source_unknown]
        index_in_source_unknown = np.arange(len(sources)) - theirs.starts[source_unknown]
        index_in_target_unknown = np.where(is_same_size, index_in_source_unknown, 0)
        targets = mine.entries[mine.starts[target_unknown] + index_in_target_unknown]

        # Each side stores an unknown's value times its own factor, such as -1 for a negated weight.
        factors = model.factors[target_unknown] / reference.factors[source_unknown]
        # In x + b - mean, a bias and a batch norm's running mean are one unknown, with opposite
        # signs. `entry_signs` is -1 for a mean and 1 for any other entry.
        factors *= entry_signs(model.side.weights)[targets]
        factors *= entry_signs(reference.side.weights)[sources]

        entry_map = cls(model.side.weights, reference.side.weights, targets, sources, factors)
        return entry_map._with_unseen_rows(
            is_unused_target=model.unknown_of_entry == UNUSED,
            is_unused_source=reference.unknown_of_entry == UNUSED,
        )

    def __call__(self, reference_weights: Array) -> Array:
        """The model's flat weights. A target with no link is 0, or 1 in a batch norm's variance."""
        flat = variance_mask(self.model).astype(float)
        flat[self.targets] = 0
        np.add.at(flat, self.targets, self.factors * reference_weights[self.sources])
        return flat

    def with_links(self, targets: Array, sources: Array, factors: Array) -> "EntryMap":
        """This map with further links."""
        return replace(
            self,
            targets=np.concatenate([self.targets, targets]),
            sources=np.concatenate([self.sources, sources]),
            factors=np.concatenate([self.factors, factors]),
        )

    def _with_unseen_rows(self, is_unused_target: Array, is_unused_source: Array) -> "EntryMap":
        """Add links for the rows of an embedding table that no input happened to look up.

        Those rows had no gradient, and so look unused. They follow the pattern of the other rows.
        """
        if not (is_unused_target.any() and is_unused_source.any()):
            return self
        count = len(is_unused_target)
        source_of = np.full(count, NO_SOURCE)
        source_of[self.targets] = self.sources
        factor_of = np.ones(count)
        factor_of[self.targets] = self.factors

        extended = self
        for targets in by_name(self.model, np.arange(count)).values():
            # These arrays have the shape of one weight of the model.
            is_unseen = is_unused_target[targets]
            if is_unseen.all() or not is_unseen.any():
                continue
            seen_factors = np.unique(factor_of[targets[~is_unseen]])
            if len(seen_factors) > 1:  # No single factor can be chosen for the unseen rows.
                continue
            sources = self._completed_pattern(source_of[targets])
            if sources is not None and is_unused_source[sources[is_unseen]].all():
                factors = np.full(is_unseen.sum(), seen_factors[0])
                extended = extended.with_links(targets[is_unseen], sources[is_unseen], factors)
        return extended

    def _completed_pattern(self, sources: Array) -> Array | None:
        """Fill in the missing sources of one weight, if the known ones step evenly along each axis.

        ``[[4, 5], [NO_SOURCE, NO_SOURCE], [8, 9]]`` gives ``[[4, 5], [6, 7], [8, 9]]``. The result
        is None if there is no such pattern, or if the pattern spans two weights of the reference.
        """
        is_known = sources != NO_SOURCE
        strides = [_stride_along(sources, axis) for axis in range(sources.ndim)]
        first_known = np.argwhere(is_known)[0]  # [axes]
        origin = sources[tuple(first_known)] - first_known @ strides
        pattern = origin + np.tensordot(strides, np.indices(sources.shape), 1)

        lowest, highest = weight_holding(self.reference, np.array([pattern.min(), pattern.max()]))
        if lowest != highest or not np.array_equal(pattern[is_known], sources[is_known]):
            return None
        return np.asarray(pattern)


def _stride_along(sources: Array, axis: int) -> int:
    """How far apart the sources of two neighbours along this axis are."""
    lines = np.moveaxis(sources, axis, -1).reshape(-1, sources.shape[axis])
    best_known_line = lines[np.argmax((lines != NO_SOURCE).sum(axis=1))]
    known = np.flatnonzero(best_known_line != NO_SOURCE)
    if len(known) < 2:
        # One row shows no stride. Assume that the reference's table has the model's layout.
        return prod(sources.shape[axis + 1 :])
    first, second = known[:2]
    return int((best_known_line[second] - best_known_line[first]) // (second - first))


class _EntriesByUnknown(NamedTuple):
    entries: Array  # [used entries], listed unknown by unknown.
    starts: Array  # [unknowns], where in that list each unknown begins.


def _entries_by_unknown(unknowns: Unknowns) -> _EntriesByUnknown:
    """Each unknown's list starts with its lead entry, which is the one that stores its value."""
    entries = np.flatnonzero(unknowns.unknown_of_entry != UNUSED)
    unknown_of_each = unknowns.unknown_of_entry[entries]
    comes_after_lead = unknowns.lead_entries[unknown_of_each] != entries
    order = np.lexsort((comes_after_lead, unknown_of_each))  # The last key is the primary one.
    starts = np.cumsum(unknowns.entry_counts) - unknowns.entry_counts
    return _EntriesByUnknown(entries[order], starts)
