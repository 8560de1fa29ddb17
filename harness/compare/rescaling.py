"""Proposes ways to rescale one model's weights, so that they may match another model's.

Two models can have one formula and still store some numbers differently. A layer that computes
``W (x_i - x_j)`` needs ``-W`` to equal a layer that computes ``W (x_j - x_i)``. No reordering of
the numbers finds that, so the functions here list the likely factors, for the caller to try.

An *entry* is one number of a weight. A model's *unknowns* are the numbers that get paired. An
unknown is usually one entry, but entries that matter only through their sum are a single unknown.
Its value is stored in one of those entries, the *lead entry*, and the other entries are zero.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from gnncheck.compare.side import by_name
from gnncheck.compare.unknowns import Unknowns
from gnncheck.reference.graphs.graph import Array


class _Half(NamedTuple):
    """Half of a matrix, such as the columns that multiply ``b`` in ``W @ cat([a, b])``."""

    axis: int
    which: int  # 0 for the first half, and 1 for the second.


#: The likeliest half comes first: in torch's [outputs, inputs], the columns of the second input.
_HALVES = [_Half(axis, which) for axis in (1, 0) for which in (1, 0)]


def likely_weight_sets(unknowns: Unknowns) -> list[list[str]]:
    """Sets of weights, by name, in which one model may differ from another.

    Weights that recur in every layer come first, such as ``convs.0.bias`` with ``convs.1.bias``.
    Then comes each weight alone.
    """
    by_pattern = defaultdict(list)
    for weight in unknowns.side.weights:
        without_layer_number = re.sub(r"\d+", "", weight.name, count=1)
        by_pattern[without_layer_number].append(weight.name)
    recurring = [names for names in by_pattern.values() if len(names) > 1]
    alone = [[weight.name] for weight in unknowns.side.weights]
    return recurring + alone


def stored_in(unknowns: Unknowns, names: list[str], half: _Half | None = None) -> Array:
    """[unknowns], whether each is stored in the named weights, or in that half of them."""
    is_selected = np.zeros(unknowns.num_entries, bool)
    views = by_name(unknowns.side.weights, is_selected)  # Writing a view writes `is_selected`.
    for name in names:
        view = views[name]
        if half is None:
            view[...] = True
        elif view.ndim == 2 and view.shape[half.axis] % 2 == 0:
            halves = np.split(view, 2, half.axis)
            halves[half.which][...] = True
    return np.asarray(is_selected[unknowns.lead_entries])


def with_sums_as_means(unknowns: Unknowns) -> Iterator[Unknowns]:
    """Rescalings for a model that averages several entries, where the other model has one entry.

    Take a bias for each of three heads that are then averaged: ``(b1 + b2 + b3) / 3``. These are
    one unknown, stored in ``b1``. To act as a single bias ``b``, the model needs ``b1 = 3 * b``.
    So an unknown is multiplied by its number of entries: first every unknown, and then only some.
    """
    is_sum = unknowns.entry_counts > 1
    if not is_sum.any():
        return
    yield unknowns.rescaled(unknowns.entry_counts)
    for names in likely_weight_sets(unknowns):
        is_chosen = is_sum & stored_in(unknowns, names)
        is_some_but_not_all = is_chosen.any() and (is_chosen != is_sum).any()
        if is_some_but_not_all:
            yield unknowns.rescaled(np.where(is_chosen, unknowns.entry_counts, 1))


def with_signs_reversed(unknowns: Unknowns) -> Iterator[Unknowns]:
    """Rescalings that negate some weights, a whole layer, or half of a matrix.

    They suit ``x_i - x_j`` in place of ``x_j - x_i``, or a gate ``z`` in place of ``1 - z``.
    """
    weight_sets = likely_weight_sets(unknowns)
    by_layer = defaultdict(list)
    for weight in unknowns.side.weights:
        layer, _, _ = weight.name.rpartition(".")
        by_layer[layer].append(weight.name)
    whole_layers = [names for names in by_layer.values() if len(names) > 1]

    wholes = (stored_in(unknowns, names) for names in weight_sets + whole_layers)
    halves = (stored_in(unknowns, names, half) for names in weight_sets for half in _HALVES)
    for is_selected in chain(wholes, halves):
        is_negated = is_selected & ~unknowns.is_variance  # A running variance must stay positive.
        if is_negated.any():
            yield unknowns.rescaled(np.where(is_negated, -1, 1))
