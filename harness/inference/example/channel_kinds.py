"""Decides what one *channel*, an ``[N, N]`` slice of an example's matrix, holds.

The channel is compared with the example's edges, and gets one of three kinds:

    Adjacency    it follows from the edges by a known formula, such as D^-1/2 (A + I) D^-1/2
    OnEdges      it has free values on the edges and perhaps on the diagonal, such as weights
    Scalar       it has free values for other pairs too, such as distances

A channel knows each entry by its *key*, which is ``row * n + column``.
"""

from itertools import product

import numpy as np

from gnncheck.generators.spec.field import Kind
from gnncheck.generators.spec.matrix_kinds import SCALINGS, Adjacency, OnEdges
from gnncheck.generators.spec.value_kinds import Scalar
from gnncheck.inference.example.channels import Channel
from gnncheck.reference.graphs.graph import Array

#: The formulas to try: plain or Laplacian, each way to divide by degrees, and each weight of loops.
KNOWN_ADJACENCIES = [
    Adjacency(loops, scaling, laplacian)
    for laplacian, scaling, loops in product((False, True), SCALINGS, (0, 1, 2))
]
#: Entries agree if they are as near as half precision allows.
_RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE = 2e-3, 1e-6
#: The kind of free values for now. Their range, or their classes, are fitted in a later step.
_FREE_VALUES = Scalar()


def kind_of_channel(channel: Channel, edges: Array) -> Kind:
    """The channel's kind, given the ``edges`` of ``[2, E]``."""
    n = channel.n
    edge_keys, diagonal_keys = edges[0] * n + edges[1], np.arange(n) * (n + 1)
    has_entries_off_the_edges = not np.isin(channel.off_diagonal, edge_keys).all()
    if has_entries_off_the_edges:
        return _FREE_VALUES

    # `absent` is what the channel holds where there is no edge.
    holds_one_hot_classes = isinstance(channel.absent, tuple)  # Such as (1, 0, 0), for "no bond".
    if holds_one_hot_classes:
        return OnEdges(edges=_FREE_VALUES, diagonal=_FREE_VALUES, absent=channel.absent)
    is_attention_mask = channel.absent != 0  # Such as minus infinity, with 0 on the edges.
    if is_attention_mask:
        has_loops = np.isin(diagonal_keys, channel.keys).all()
        return Adjacency(loops=int(has_loops), present=0.0, absent=channel.absent)

    on_edges, on_diagonal = channel.at(edge_keys), channel.at(diagonal_keys)
    if len(edge_keys):
        for known in KNOWN_ADJACENCIES:
            known_on_edges, known_on_diagonal = known.entries(edges, n)
            if _is_close(known_on_edges, on_edges) and _is_close(known_on_diagonal, on_diagonal):
                return known
    elif not on_diagonal.any():  # There are no edges, and the matrix is all zeros.
        return Adjacency()
    return OnEdges(edges=_FREE_VALUES, diagonal=_FREE_VALUES if on_diagonal.any() else None)


def _is_close(expected: Array, found: Array) -> bool:
    return bool(np.allclose(expected, found, rtol=_RELATIVE_TOLERANCE, atol=_ABSOLUTE_TOLERANCE))
