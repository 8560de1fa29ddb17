"""Reads a sampled block of edges for each layer, as PyG's ``NeighborSampler`` gives them.

A block is ``(edge_index, e_id, (num_sources, num_targets))``. Its targets are the first of its
sources, and the last block's targets are the *seed* nodes, for which the model gives its output.

Made-up calls do not sample. Every block in them spans all the nodes and edges of the graph, except
that the last has only the edges into the seeds.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from gnncheck.generators.spec.batch import WHOLE_CALL
from gnncheck.generators.spec.layouts import Single
from gnncheck.generators.spec.structure_kinds import BlockEdges, Count, Seeds
from gnncheck.inference.example.leaf import Leaf
from gnncheck.inference.example.pair_lists import PairList
from gnncheck.inference.example.watching import Watched

_REASON = "It belongs to a sampled block"


class _Block(NamedTuple):
    """One layer's edges, with its numbers of source nodes and of target nodes.

    ``sources`` and ``targets`` are the integer leaves that hold those two counts. ``ids`` are
    indices that the model never uses, such as ``e_id``.
    """

    edges: PairList
    ids: list[Leaf]
    sources: Leaf
    targets: Leaf


def read_blocks(leaves: Sequence[Leaf], lists: Sequence[PairList], watched: Watched) -> None:
    """Give the blocks' leaves their fields, if each block's targets are the next one's sources.

    ``lists`` are the example's lists of node pairs. The model must also have been seen to take
    ``x[:num_targets]`` for the last block.
    """
    blocks = [block for each in lists if (block := _block_of(each, leaves))]
    form_a_chain = all(a.targets.original == b.sources.original for a, b in pairwise(blocks))
    if len(blocks) < 2 or not form_a_chain:
        return
    first, last = blocks[0], blocks[-1]
    # `watched.prefixes` has (len(x), i) for each x[:i] that the model took.
    if (last.sources.original, last.targets.original) not in watched.prefixes:
        return
    for block in blocks:
        if block is first:  # It is the graph, from which the later blocks are computed.
            block.edges.read_as("edge")
        else:
            block.edges.leaves[0].read_as(WHOLE_CALL, BlockEdges(to_seeds=block is last), _REASON)
        for leaf in block.ids:
            leaf.read_as_constant()
        block.sources.read_as(WHOLE_CALL, Count("node"), _REASON)
        if block is last:
            block.targets.read_as("graph", Seeds(), _REASON, layout=Single())
        else:
            block.targets.read_as(WHOLE_CALL, Count("node"), _REASON)


def _block_of(edges: PairList, leaves: Sequence[Leaf]) -> _Block | None:
    # If the edges are adjs[1][0] or adjs[1].edge_index, the block's paths all start with adjs[1].
    item = edges.leaves[0].path.removesuffix("[0]").removesuffix(f".{edges.leaves[0].name}")
    parts = [leaf for leaf in leaves if leaf.path.startswith(item)]
    sizes = [leaf for leaf in parts if leaf.is_python_int]
    ids = [leaf for leaf in parts if leaf not in sizes and leaf not in edges.leaves]
    is_edge_index = len(edges.leaves) == 1 and not edges.transposed  # One array of [2, E].
    are_unused_ids = all(leaf.holds_integers and not leaf.uses for leaf in ids)
    if is_edge_index and len(sizes) == 2 and are_unused_ids:
        return _Block(edges, ids, *sizes)
    return None
