"""Finds edges that come in compressed form: a row pointer beside a list of neighbours."""

from collections.abc import Sequence
from itertools import permutations

import numpy as np

from gnncheck.generators.spec.structure_kinds import EdgeOffsets, Ends
from gnncheck.inference.example.leaves import Leaf
from gnncheck.inference.example.pointers import is_category
from gnncheck.inference.example.sizes import unsettled
from gnncheck.inference.example.watching import How


def settle_compressed_edges(leaves: Sequence[Leaf]) -> str | None:
    """The end that the edges are sorted by, if there is such a pair."""
    node_counts = {leaf.shape[0] for leaf in leaves if leaf.shape}
    vectors = [
        leaf
        for leaf in unsettled(leaves)
        if leaf.is_index and len(leaf.shape) == 1 and leaf.shape[0] and not leaf.declared
    ]
    for offsets, neighbours in permutations(vectors, 2):
        n = offsets.shape[0] - 1
        if n in node_counts and _marks_off(offsets, neighbours) and _names_nodes(neighbours, n):
            is_sent_to = all(use.how is How.SCATTERS for use in neighbours.uses)
            sorted_end = 0 if neighbours.uses and is_sent_to else 1
            offsets.settle("batch", EdgeOffsets(sorted_end), "It marks off each node's neighbours")
            neighbours.settle("edge", Ends(1 - sorted_end), f"{offsets.path} marks it off by node")
            return ("source", "target")[sorted_end]
    return None


def _marks_off(offsets: Leaf, listed: Leaf) -> bool:
    values = offsets.array
    return bool(values[0] == 0 and values[-1] == listed.shape[0] and (np.diff(values) >= 0).all())


def _names_nodes(leaf: Leaf, n: int) -> bool:
    """A batch vector beside PyG's ``ptr`` would pass for this, but that it is sorted."""
    in_range = leaf.array.min() >= 0 and leaf.array.max() < n
    return bool(in_range and not is_category(leaf) and (np.diff(leaf.array) < 0).any())
