"""Reads the structure of an example with one type of node: joined, or stacked and padded."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch

from gnncheck.binding import slots
from gnncheck.binding.example.dense import channel_axis, read_matrices
from gnncheck.binding.example.frame import Frame, count_nodes, unsettled
from gnncheck.binding.example.leaves import Leaf
from gnncheck.binding.example.observed import Observed
from gnncheck.binding.example.pair_lists import PairList
from gnncheck.binding.pack import Pack
from gnncheck.binding.slots import Derived
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.graph import Array


def plain_frame(leaves: Sequence[Leaf], edges: PairList | None) -> Frame:
    pairs = np.empty((2, 0), np.int64) if edges is None else edges.pairs.astype(np.int64)
    if edges is not None:
        edges.assign("edge_index")
    stack = _stack_shape(unsettled(leaves)) if edges is None else None
    if stack is None:
        mask, owner = None, _find_owner(leaves, _flat_size(unsettled(leaves), edges), pairs)
    else:
        mask = _find_mask(leaves, *stack)
        owner = np.nonzero(mask)[0]
    observed = Observed(owner, pairs)
    others = len(unsettled(leaves)) > 1 or edges is not None
    side = len(owner) if stack is None else stack[1]
    matrices = [leaf for leaf in unsettled(leaves) if _is_matrix(leaf, side, bool(stack), others)]
    if len(owner):
        read_matrices(matrices, observed, mask, edges is not None)
    marked = bool(stack) or any(isinstance(leaf.slot, Derived) for leaf in leaves)
    counts = [] if edges is None else [pairs.shape[1]]
    bare = edges is None and not matrices
    return Frame(observed, [len(owner)], counts, mask=mask, marked=marked, bare=bare)


def _flat_size(leaves: Sequence[Leaf], edges: PairList | None) -> int:
    for leaf in leaves:
        if leaf.shape and not leaf.is_dense and leaf.shape[0] == leaf.shape[-1]:
            return leaf.shape[0]
    # [channels, N, N] does not start with the nodes.
    rows = [leaf for leaf in leaves if len(leaf.shape) != 3 or len(set(leaf.shape[1:])) > 1]
    if edges is None:
        return count_nodes(rows or leaves, 1)
    least, count = int(edges.pairs.max(initial=0)) + 1, edges.pairs.shape[1]
    n = count_nodes(rows, least, count)
    shapes = [leaf.shape for leaf in leaves if leaf.shape]
    if n < least or (shapes and not any(n in shape or count in shape for shape in shapes)):
        path = edges.leaves[0].path
        raise InputError(f"{path} names node {least - 1}, but no other argument has so many rows")
    return n


def _stack_shape(leaves: Sequence[Leaf]) -> tuple[int, int] | None:
    """The number of graphs and the padded size, if the tensors have an axis for graphs."""
    deep = [leaf.shape for leaf in leaves if len(leaf.shape) > 2]
    joined = any(leaf.hint == "batch" or (leaf.shape and not leaf.is_dense) for leaf in leaves)
    masks = [leaf.shape for leaf in leaves if leaf.hint == "mask" and len(leaf.shape) == 2]
    if not deep and masks and 1 < masks[0][1] != masks[0][0]:
        deep = [*masks]  # One padded category for each node.
    if not deep or joined:
        return None
    count = deep[0][0]
    if any(leaf.is_square(rank=2) and leaf.hint == "adjacency" for leaf in leaves):
        return None  # One graph, with several signals on it.
    sides = [b for shape in deep for a, b in pairwise(shape[1:]) if a == b]
    shared = [size for size in sides if any(shape[1] == size for shape in deep)]
    side = [*shared, *sides, deep[0][1]][0]
    for leaf in leaves:
        if len(leaf.shape) == 2 and leaf.value.is_floating_point():
            # Node features beside [channels, N, N] or [N, N, channels], or an [N, N] matrix.
            rows = leaf.shape[0]
            if rows == side != count or leaf.shape == (count, count) or deep[0][:2] == (rows, rows):
                return None
    return count, side


def _find_mask(leaves: Sequence[Leaf], count: int, side: int) -> Array:
    real = np.ones((count, side), dtype=bool)
    mask_shapes = ((count, side), (count, side, 1), (count, 1, side), (count, 1, 1, side))
    for leaf in unsettled(leaves):
        if leaf.declared not in ("", "mask") or not leaf.is_dense:
            continue
        values, dtype = leaf.array, leaf.value.dtype
        if leaf.shape in mask_shapes and np.isin(values, (0, 1)).all():
            flags = values.reshape(count, side) != 0
            inverted = not flags[:, 0].any()
            flags ^= inverted
            named = leaf.hint == "mask" or "mask" in leaf.name or "pad" in leaf.name
            padded_at_the_end = flags[:, 0].all() and (flags[:, 1:] <= flags[:, :-1]).all()
            if padded_at_the_end and (named or dtype == torch.bool or not flags.all()):
                real, leaf.slot = flags, _mask_slot(leaf.shape, inverted, dtype)
        elif leaf.shape == (count,) and leaf.is_index and np.isin(values, range(1, side + 1)).all():
            named = any(word in leaf.name for word in ("len", "size", "num", "count"))
            if named or values.max() == side:
                real, leaf.slot = np.arange(side) < values[:, None], slots.graph_sizes(dtype)
    both = real[:, :, None] & real[:, None]
    for leaf in unsettled(leaves) if not real.all() else ():
        if leaf.is_dense and np.array_equal(leaf.array, both):
            leaf.slot = Derived("mask of real pairs", _pair_mask, leaf.value.dtype)
    return real


def _pair_mask(pack: Pack) -> Array:
    return np.asarray(pack.mask[:, :, None] & pack.mask[:, None])


def _mask_slot(shape: tuple[int, ...], inverted: bool, dtype: torch.dtype) -> Derived:
    extra = tuple(axis for axis in range(1, len(shape)) if shape[axis] == 1)[: len(shape) - 2]
    description = "mask of padding" if inverted else "mask of real nodes"
    return Derived(description, lambda pack: np.expand_dims(pack.mask ^ inverted, extra), dtype)


def _find_owner(leaves: Sequence[Leaf], n: int, edges: Array) -> Array:
    """The graph of each node, from a batch vector, a list of boundaries or a list of sizes."""
    owner = None
    vectors = [leaf for leaf in unsettled(leaves) if leaf.is_index and len(leaf.shape) == 1]
    for leaf in sorted(vectors, key=lambda leaf: leaf.hint != "batch"):
        values, dtype = leaf.array, leaf.value.dtype
        unrelated = leaf.in_data and leaf.name not in ("batch", "ptr")
        if unrelated or leaf.declared not in ("", "batch") or not len(values):
            continue
        steps = np.diff(values)
        if len(values) == n and values[0] == 0 and np.isin(steps, (0, 1)).all():
            if leaf.hint != "batch" and (owner is not None or steps.all() or leaf.hint):
                continue
            found, slot = values.astype(np.int64), slots.batch_vector(dtype=dtype)
        elif values[0] == 0 and values[-1] == n and (steps > 0).all():
            found, slot = np.repeat(np.arange(len(steps)), steps), slots.boundaries(dtype)
        elif values.sum() == n > len(values) and values.min() > 0:
            found, slot = np.repeat(np.arange(len(values)), values), slots.graph_sizes(dtype)
        else:
            continue
        edges_stay_inside = (found[edges[0]] == found[edges[1]]).all()
        if edges_stay_inside and (owner is None or np.array_equal(owner, found)):
            owner, leaf.slot = found, slot
    for leaf in unsettled(vectors):
        if leaf.hint == "batch" and leaf.shape == (n,) and not (leaf.declared or leaf.in_data):
            raise InputError(
                f"{leaf.path} is named as a batch vector, but does not count up from 0 with each "
                f"edge inside one graph. If it holds features, say inputs={{{leaf.path!r}: 'node'}}"
            )
    return np.zeros(n, np.int64) if owner is None else owner


def _is_matrix(leaf: Leaf, side: int, stacked: bool, has_company: bool) -> bool:
    try:
        has_channels = channel_axis(leaf.shape, side, stacked) is not None
    except LookupError:
        return False
    if leaf.declared:
        return leaf.declared.endswith("adjacency")
    if not leaf.is_dense or leaf.hint == "adjacency" or has_channels:
        return True
    # Node features can be as wide as the graph is large.
    if leaf.hint in ("node", "positions") and has_company:
        return False
    return bool((leaf.array == 0).any()) or np.allclose(leaf.array, leaf.array.swapaxes(-1, -2))
