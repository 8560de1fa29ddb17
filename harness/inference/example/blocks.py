"""Reads a sampled block of edges for each layer, as PyG's ``NeighborSampler`` gives them.

A block is ``(edge_index, e_id, (sources, targets))``. Its targets are the first of its sources.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from gnncheck.generators.spec.layouts import Single
from gnncheck.generators.spec.structure_kinds import BlockEdges, Count, Seeds
from gnncheck.inference.example.leaf import Leaf
from gnncheck.inference.example.pair_lists import PairList
from gnncheck.inference.example.watching import Watched

_REASON = "It belongs to a sampled block"


class _Block(NamedTuple):
    """One layer's edges, from the first ``sources`` nodes to the first ``targets`` nodes.

    Those two leaves are integers. ``ids`` are indices that the model never uses, such as ``e_id``.
    """

    edges: PairList
    ids: list[Leaf]
    sources: Leaf
    targets: Leaf


def read_blocks(leaves: Sequence[Leaf], lists: Sequence[PairList], watched: Watched) -> None:
    """Read the blocks, if each one's targets are the next one's sources.

    The model must also have been seen to take ``x[:targets]`` for the last block, whose targets are
    the seed nodes. The first block is read as the graph, and later ones as derived from it.
    """
    blocks = [block for each in lists if (block := _block_of(each, leaves))]
    form_a_chain = all(a.targets.original == b.sources.original for a, b in pairwise(blocks))
    if len(blocks) < 2 or not form_a_chain:
        return
    first, last = blocks[0], blocks[-1]
    if (last.sources.original, last.targets.original) not in watched.prefixes:
        return
    first.edges.read_as("edge")
    for block in blocks:
        if block is not first:
            block.edges.leaves[0].read_as("batch", BlockEdges(to_seeds=block is last), _REASON)
        for leaf in block.ids:
            leaf.read_as_constant()
        block.sources.read_as("batch", Count("node"), _REASON)
        block.targets.read_as("batch", Count("node"), _REASON)
    last.targets.read_as("graph", Seeds(), _REASON, layout=Single())


def _block_of(edges: PairList, leaves: Sequence[Leaf]) -> _Block | None:
    # The parts of one item of a list, such as adjs[1][0] or adjs[1].edge_index, start alike.
    item = edges.leaves[0].path.removesuffix("[0]").removesuffix(f".{edges.leaves[0].name}")
    parts = [leaf for leaf in leaves if leaf.path.startswith(item)]
    sizes = [leaf for leaf in parts if leaf.is_python_int]
    ids = [leaf for leaf in parts if leaf not in sizes and leaf not in edges.leaves]
    is_edge_index = len(edges.leaves) == 1 and not edges.transposed  # One array of [2, E].
    are_unused_ids = all(leaf.holds_integers and not leaf.uses for leaf in ids)
    if is_edge_index and len(sizes) == 2 and are_unused_ids:
        return _Block(edges, ids, *sizes)
    return None
