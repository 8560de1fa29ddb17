"""Finds the node axis of tensors that keep time, channels or samples in front of it."""

from collections.abc import Sequence

from gnncheck.binding.example.frame import count_nodes, unsettled
from gnncheck.binding.example.leaves import Leaf
from gnncheck.binding.example.pair_lists import PairList


def bring_nodes_forward(leaves: Sequence[Leaf], edges: PairList | None, nodes_last: bool) -> None:
    """Make the nodes the first axis, or the second where there is one for graphs."""
    others = [leaf for leaf in unsettled(leaves) if edges is None or leaf not in edges.leaves]
    movable = [leaf for leaf in others if leaf.is_dense and not leaf.in_data]
    if nodes_last:
        for leaf in movable:
            if len(leaf.shape) > 1:
                leaf.move_axis(len(leaf.shape) - 1, int(len(leaf.shape) > 2))
        return
    n, place = _count_and_place(others, edges)
    leading = (n,) if edges is None else (n, edges.pairs.shape[1])
    # A matrix whose width is the number of nodes is more likely chance, if there are other rows.
    least_rank = 2 + any(leaf.shape[:1] == (n,) and leaf.shape != (n, n) for leaf in others)
    for leaf in movable:
        later = leaf.shape[place + 1 :]
        if (
            len(leaf.shape) >= least_rank
            and later.count(n) == 1
            and leaf.shape[place] not in leading
        ):
            leaf.move_axis(place + 1 + later.index(n), place)


def _count_and_place(leaves: Sequence[Leaf], edges: PairList | None) -> tuple[int, int]:
    """How many nodes the structure shows, or -1, and the axis on which they belong."""
    if edges is not None:
        least = int(edges.pairs.max(initial=0)) + 1
        deep = any(len(leaf.shape) > 2 and least in leaf.shape[1:-1] for leaf in leaves)
        if deep and not any(leaf.shape[:1] == (least,) for leaf in leaves):
            return least, 0
        return count_nodes(leaves, least, edges.pairs.shape[1]), 0
    flat = [leaf.shape[0] for leaf in leaves if leaf.is_square(rank=2)]
    stacks = [leaf.shape for leaf in leaves if leaf.is_square(rank=3)]
    if flat and not any(shape[0] == flat[0] for shape in stacks):
        return flat[0], 0
    return (stacks[0][1], 1) if stacks else (-1, 0)
