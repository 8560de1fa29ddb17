"""Finds how many nodes an example has, and on which axis of each tensor."""

from collections.abc import Sequence
from itertools import pairwise

from gnncheck.inference.example.leaves import WAY_OUT, Leaf
from gnncheck.inference.example.pair_lists import PairList
from gnncheck.inference.example.pointers import Pointers, is_category
from gnncheck.reference.errors import InputError


def unread(leaves: Sequence[Leaf]) -> list[Leaf]:
    return [leaf for leaf in leaves if leaf.part is None]


def count_nodes(leaves: Sequence[Leaf], least: int, edges: int | None = None) -> int:
    """The length of the likeliest tensor with a row for each node."""
    for leaf in leaves:
        if leaf.hint == "num_nodes" and not leaf.shape and len(leaf.name) > 1:
            if leaf.value < least:
                problem = f"{leaf.path} is {leaf.value}, but the edges name node {least - 1}"
                raise InputError(f"{problem}. {WAY_OUT}")
            return int(leaf.value)

    def doubt(leaf: Leaf) -> tuple[bool, ...]:
        unnamed = leaf.hint not in ("node", "batch", "positions")
        return unnamed, leaf.shape[0] == edges, leaf.is_index and bool(leaf.uses)

    fitting = [each for each in leaves if each.shape[:1] >= (least,) and not each.hints_at_edges]
    return min(fitting, key=doubt).shape[0] if fitting else least


def joined_size(leaves: Sequence[Leaf], edges: PairList | None, pointers: Pointers) -> int:
    """The number of nodes, if the tensors have no axis for graphs."""
    for leaf in leaves:
        if leaf.shape and not leaf.is_dense and leaf.shape[0] == leaf.shape[-1]:
            return leaf.shape[0]
        if leaf.role == "incidence":
            return leaf.shape[0]
    # [channels, N, N] does not start with the nodes.
    rows = [leaf for leaf in leaves if len(leaf.shape) != 3 or len(set(leaf.shape[1:])) > 1]
    if edges is None:
        return count_nodes(rows or leaves, 1)
    least, count = int(edges.pairs.max(initial=0)) + 1, edges.pairs.shape[1]
    if any(leaf.hint == "num_nodes" and leaf.is_number and len(leaf.name) > 1 for leaf in leaves):
        return count_nodes(leaves, least)
    if seen := [size for size in edges.sizes if size is not None and size >= least]:
        return seen[0]
    n = count_nodes(
        [leaf for leaf in rows if not _has_rows_of_its_own(leaf, pointers)], least, count
    )
    shapes = [leaf.shape for leaf in leaves if leaf.shape]
    if n < least or (shapes and not any(n in shape or count in shape for shape in shapes)):
        path = edges.leaves[0].path
        raise InputError(f"{path} names node {least - 1}, but no other argument has so many rows")
    return n


def _has_rows_of_its_own(leaf: Leaf, pointers: Pointers) -> bool:
    target = pointers.target(leaf) if leaf.is_index and leaf.shape else None
    return target is not None and target.size < leaf.shape[0] and leaf.hint is None


def stack_shape(leaves: Sequence[Leaf]) -> tuple[int, int] | None:
    """The number of graphs and the padded size, if the tensors have an axis for graphs."""
    deep = [leaf.shape for leaf in leaves if len(leaf.shape) > 2]
    joined = any(
        (leaf.hint == "batch" and len(leaf.shape) == 1) or (leaf.shape and not leaf.is_dense)
        for leaf in leaves
    )
    masks = [leaf.shape for leaf in leaves if _is_padding_mask(leaf)]
    if not deep and masks and 1 < masks[0][1] != masks[0][0]:
        deep = [*masks]  # One padded category for each node.
    if not deep or joined:
        return None
    count = deep[0][0]
    if any(shape[:2] in masks and shape[0] != shape[1] for shape in deep):
        return next((s[0], s[1]) for s in deep if s[:2] in masks)
    sides = [b for shape in deep for a, b in pairwise(shape[1:]) if a == b]
    shared = [size for size in sides if any(shape[1] == size for shape in deep)]
    side = [*shared, *sides, deep[0][1]][0]
    has_matrices = any(shape[:3] == (count, side, side) for shape in deep) and len(deep) > 1
    if has_matrices and count != side and all(leaf.shape[:1] in ((), (count,)) for leaf in leaves):
        return count, side
    if any(leaf.is_square(rank=2) and leaf.hint == "adjacency" for leaf in leaves):
        return None  # One graph, with several signals on it.
    for leaf in leaves:
        if len(leaf.shape) == 2 and leaf.given.is_floating_point():
            # Node features beside [channels, N, N] or [N, N, channels], or an [N, N] matrix.
            rows = leaf.shape[0]
            if rows == side != count or leaf.shape == (count, count) or deep[0][:2] == (rows, rows):
                return None
    # A table that indexes the first axis shows that to be the nodes'.
    indexed = {use.size for leaf in leaves if len(leaf.shape) < 3 for use in leaf.uses}
    return None if count in indexed and side not in indexed and count > 2 else (count, side)


def _is_padding_mask(leaf: Leaf) -> bool:
    if len(leaf.shape) != 2 or not leaf.is_dense:
        return False
    if leaf.hint == "mask":
        return True
    flags = leaf.array
    return flags.dtype == bool and bool(flags[:, 0].all() and (flags[:, 1:] <= flags[:, :-1]).all())


def bring_nodes_forward(leaves: Sequence[Leaf], edges: PairList | None, nodes_last: bool) -> None:
    """Make the nodes the first axis, or the second where there is one for graphs."""
    others = [leaf for leaf in unread(leaves) if edges is None or leaf not in edges.leaves]
    movable = [leaf for leaf in others if leaf.is_dense and not leaf.in_data]
    if nodes_last:
        _move_last_axes(movable)
        return
    n, place = _count_and_place(others, edges)
    leading = (n,) if edges is None else (n, edges.pairs.shape[1])
    # A matrix whose width is the number of nodes is more likely chance, if there are other rows.
    least_rank = 2 + any(leaf.shape[:1] == (n,) and leaf.shape != (n, n) for leaf in others)
    for leaf in movable:
        later = leaf.shape[place + 1 :]
        is_later = later.count(n) == 1 and leaf.shape[place] not in leading
        if len(leaf.shape) >= least_rank and is_later:
            leaf.move_axis(place + 1 + later.index(n), place)


def _move_last_axes(leaves: Sequence[Leaf]) -> None:
    """For ``[C, N]`` and ``[B, C, N]``. A table of neighbours may still be ``[B, N, k]``."""
    widths = {leaf.shape[-1] for leaf in leaves if len(leaf.shape) > 1 and not leaf.is_index}
    indexed = {use.size for leaf in leaves for use in leaf.uses}
    for leaf in leaves:
        if len(leaf.shape) < 2:
            continue
        place = int(len(leaf.shape) > 2)
        known = widths if leaf.is_index else indexed
        if leaf.shape[place] not in known or leaf.shape[-1] in known:
            leaf.move_axis(len(leaf.shape) - 1, place)


def _count_and_place(leaves: Sequence[Leaf], edges: PairList | None) -> tuple[int, int]:
    """How many nodes the structure shows, or -1, and the axis on which they belong."""
    if edges is not None:
        least = int(edges.pairs.max(initial=0)) + 1
        if seen := [size for size in edges.sizes if size is not None and size >= least]:
            return seen[0], 0
        deep = any(len(leaf.shape) > 2 and least in leaf.shape[1:-1] for leaf in leaves)
        if deep and not any(leaf.shape[:1] == (least,) for leaf in leaves):
            return least, 0
        return count_nodes(leaves, least, edges.pairs.shape[1]), 0
    flat = [leaf.shape[0] for leaf in leaves if leaf.is_square(rank=2)]
    stacks = [leaf.shape for leaf in leaves if leaf.is_square(rank=3)]
    all_stacked = all(leaf.shape[:1] in ((), tuple(flat[:1])) for leaf in leaves)
    has_batch_axis = all_stacked and any(len(leaf.shape) > 2 for leaf in leaves)
    if flat and not has_batch_axis:
        return flat[0], 0
    stacks += [leaf.shape for leaf in leaves if _is_stack_of_tables(leaf)]
    return (stacks[0][1], 1) if stacks else (-1, 0)


def _is_stack_of_tables(leaf: Leaf) -> bool:
    """Whether it is ``[B, N, k]``, and was seen to pick among ``N`` or ``B * N`` rows."""
    if len(leaf.shape) != 3 or is_category(leaf):
        return False
    graphs, nodes, _ = leaf.shape
    return any(use.size in (nodes, graphs * nodes) for use in leaf.uses)
