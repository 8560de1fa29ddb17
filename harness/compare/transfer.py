"""Says for each entry of the model's weights which of the reference's it is made of."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from gnncheck.compare.side import Role, Weight, by_name, for_each_entry, starts_of
from gnncheck.compare.unknowns import IDLE, Unknowns, signs_of
from gnncheck.reference.graphs.graph import Array


@dataclass(frozen=True)
class Transfer:
    """A sparse linear map, from the reference's flat weights to the model's.

    Entry ``targets[k]`` gets ``factors[k]`` times entry ``sources[k]``. One that is named several
    times gets the sum, and one that is never named has no effect.
    """

    model: Sequence[Weight]
    reference: Sequence[Weight]
    targets: Array
    sources: Array
    factors: Array

    @classmethod
    def between(cls, model: Unknowns, reference: Unknowns, partners: Array) -> "Transfer":
        """From ``partners``, which has the reference's unknown for each of the model's.

        An unknown is the sum of a group of entries. If the two partners' groups are of one size,
        they go over entry by entry. Otherwise the first entry of the model's gets the sum.
        """
        model_entries, model_starts = _entries_by_group(model)
        sources, reference_starts = _entries_by_group(reference)
        inverse_partners = np.empty_like(partners)
        inverse_partners[partners] = np.arange(len(partners))

        # Each array from here on has one item for each of the sources.
        source_group = reference.group[sources]
        target_group = inverse_partners[source_group]
        place_in_group = np.arange(len(sources)) - reference_starts[source_group]
        is_same_size = model.group_sizes[target_group] == reference.group_sizes[source_group]
        place_in_target_group = np.where(is_same_size, place_in_group, 0)
        targets = model_entries[model_starts[target_group] + place_in_target_group]
        factors = model.factors[target_group] / reference.factors[source_group]
        factors *= signs_of(model.side)[targets] * signs_of(reference.side)[sources]
        transfer = cls(model.side.weights, reference.side.weights, targets, sources, factors)
        return transfer._with_unseen_rows(model.group == IDLE, reference.group == IDLE)

    def __call__(self, reference_values: Array) -> Array:
        """The model's flat weights. An entry that is never named is 0, or 1 for a variance."""
        is_variance = [weight.role is Role.VARIANCE for weight in self.model]
        values = for_each_entry(self.model, is_variance, float)
        values[self.targets] = 0
        np.add.at(values, self.targets, self.factors * reference_values[self.sources])
        return values

    def _with_unseen_rows(self, idle_targets: Array, idle_sources: Array) -> "Transfer":
        """Also carries the rows of a table that no input looked up, by the pattern of the rest."""
        if not (idle_targets.any() and idle_sources.any()):
            return self
        source_of = np.full(len(idle_targets), IDLE)
        source_of[self.targets] = self.sources
        factor_of = np.ones(len(idle_targets))
        factor_of[self.targets] = self.factors
        known = by_name(self.model, source_of)
        added = [(self.targets, self.sources, self.factors)]
        for weight, start in zip(self.model, starts_of(self.model), strict=False):
            entries = start + np.arange(weight.size)
            is_hole = idle_targets[entries]
            if is_hole.all() or not is_hole.any():
                continue
            known_factors = factor_of[entries[~is_hole]]
            if np.ptp(known_factors):  # They differ, so none can be chosen for the holes.
                continue
            sources = self._whole_pattern(known[weight.name])
            if sources is not None and idle_sources[sources[is_hole]].all():
                factors = np.full(is_hole.sum(), known_factors[0])
                added.append((entries[is_hole], sources[is_hole], factors))
        targets, sources, factors = map(np.concatenate, zip(*added, strict=True))
        return Transfer(self.model, self.reference, targets, sources, factors)

    def _whole_pattern(self, known: Array) -> Array | None:
        """Flat sources for all of a weight, if the known ones step evenly along each axis.

        ``[[4, 5], [IDLE, IDLE], [8, 9]]`` gives ``[4, 5, 6, 7, 8, 9]``. All must lie in one weight.
        """
        is_known = known != IDLE
        places = np.argwhere(is_known)  # [known, axes]
        sources = known[is_known]
        steps = [_step_along(known, axis) for axis in range(known.ndim)]
        first = sources[0] - places[0] @ steps
        whole = first + np.tensordot(steps, np.indices(known.shape), 1)
        owners = np.searchsorted(starts_of(self.reference), [whole.min(), whole.max()], "right")
        if owners[0] != owners[1] or not np.array_equal(whole[is_known], sources):
            return None
        return np.asarray(whole.ravel())


def _step_along(known: Array, axis: int) -> Any:
    """How far apart the sources of neighbouring entries are, on the best known line of an axis."""
    lines = np.moveaxis(known, axis, -1).reshape(-1, known.shape[axis])
    line = lines[np.argmax((lines != IDLE).sum(axis=1))]
    along = np.flatnonzero(line != IDLE)
    if len(along) > 1:
        return (line[along[1]] - line[along[0]]) // (along[1] - along[0])
    # One row was seen, so suppose that the rows lie alike on both sides.
    return prod(known.shape[axis + 1 :])


def _entries_by_group(unknowns: Unknowns) -> tuple[Array, Array]:
    """The entries that matter, group by group with each leader first, and where each starts."""
    entries = np.flatnonzero(unknowns.group != IDLE)
    groups = unknowns.group[entries]
    follows = unknowns.leaders[groups] != entries
    order = np.argsort(2 * groups + follows, kind="stable")
    return entries[order], np.cumsum(unknowns.group_sizes) - unknowns.group_sizes
