"""Decides what each leaf of an example is. Structure comes first, then all that hangs on it."""

from collections.abc import Sequence

import numpy as np

from gnncheck.generators.spec.batch import NODES, Rows
from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.structure_kinds import Ends
from gnncheck.inference import names
from gnncheck.inference.example.blocks import read_blocks
from gnncheck.inference.example.boundaries import (
    read_counts,
    read_key_masks,
    read_masks,
    read_owners,
)
from gnncheck.inference.example.cells import read_cells
from gnncheck.inference.example.compressed import read_adjacency_lists, read_compressed_edges
from gnncheck.inference.example.features import read_derived, read_values
from gnncheck.inference.example.frame import Frame, frame_of
from gnncheck.inference.example.incidence import read_incidence
from gnncheck.inference.example.leaves import Example, Leaf
from gnncheck.inference.example.matrices import read_matrices
from gnncheck.inference.example.numbers import read_number
from gnncheck.inference.example.pair_lists import PairList, choose_edges, find_pair_lists
from gnncheck.inference.example.pointers import Pointers
from gnncheck.inference.example.references import read_reference, target_of
from gnncheck.inference.example.sizes import (
    bring_nodes_forward,
    joined_size,
    stack_shape,
    unread,
)
from gnncheck.inference.example.typed import two_sided_frame, typed_frame
from gnncheck.inference.example.watching import Watched, Watcher
from gnncheck.reference.errors import InputError

#: An example with more integers than this is watched only if one of them has an unknown name.
_MANY_INTEGERS = 100_000


def read_leaves(example: Example, watch: Watcher, nodes_last: bool) -> Frame:
    leaves = list(example.leaves)
    watched = watch() if _is_worth_watching(leaves) else Watched(None, {}, set(), set())
    for leaf in leaves:
        leaf.uses = watched.uses.get(leaf, [])
    read_cells(leaves)
    read_adjacency_lists(leaves)
    pointers = Pointers(leaves, watch)
    read_blocks(leaves, find_pair_lists(leaves, pointers), watched)
    lists = find_pair_lists(leaves, pointers)
    if relations := [each for each in lists if each.relation and each.hint != "queries"]:
        frame = typed_frame(leaves, relations)
    elif (two_sided := two_sided_frame(leaves, choose_edges(lists, leaves))) is not None:
        frame = two_sided
    else:
        leaves = _with_unlike_lines_apart(leaves, pointers)
        lists = find_pair_lists(leaves, pointers)
        sorted_by = None if lists else read_compressed_edges(leaves)
        frame = _plain_frame(leaves, choose_edges(lists, leaves), pointers, nodes_last)
        if sorted_by:
            frame.order["edge"] = sorted_by
    if not frame.num_nodes:
        raise InputError("the example has no nodes")
    frame.sizes_vary = any(leaf.varies for leaf in leaves if frame.num_nodes in leaf.shape)
    if any(leaf.hint == "positions" for leaf in leaves):
        _read_repeated_ends(leaves, frame)
    for each in lists:
        _read_queries(each, frame)
    for leaf in unread(leaves):
        read_derived(leaf, frame)
    for leaf in unread(leaves):
        if not leaf.lines and not leaf.is_index:
            read_incidence(leaf, frame, watch)
    for leaf in unread(leaves):
        if (target := target_of(leaf, frame, pointers)) is not None and not leaf.lines:
            read_reference(leaf, target, frame)
    for leaf in unread(leaves):
        read_counts(leaf, frame)
    for leaf in unread(leaves):
        if leaf.is_number:
            read_number(leaf, frame, watch, watched)
        elif not leaf.lines:
            read_values(leaf, frame, leaves)
    _keep_sorted_edges(leaves, frame)
    return frame


def _is_worth_watching(leaves: Sequence[Leaf]) -> bool:
    integers = [leaf for leaf in leaves if leaf.is_index]
    if sum(leaf.given.numel() for leaf in integers) < _MANY_INTEGERS:
        return bool(integers)
    return any(leaf.hint is None and not names.is_label(leaf.name) for leaf in integers)


def _with_unlike_lines_apart(leaves: Sequence[Leaf], pointers: Pointers) -> list[Leaf]:
    """A table such as (head, relation, tail) is read column by column."""
    apart = []
    for leaf in leaves:
        axis = pointers.axis_of_unlike_lines(leaf) if leaf.is_index and leaf.part is None else None
        if axis is None or leaf.declared:
            apart.append(leaf)
            continue
        for place, line in enumerate(leaf.cut(axis)):
            line.uses = [use._replace(lines={}) for use in leaf.uses if place in use.lines[axis]]
            apart.append(line)
    return apart


def _plain_frame(
    leaves: Sequence[Leaf], edges: PairList | None, pointers: Pointers, nodes_last: bool
) -> Frame:
    """One type of node: joined, or stacked and padded."""
    bring_nodes_forward(leaves, edges, nodes_last)
    if edges is not None:
        edges.read_as("edge")
    pairs = frame_of(leaves, known={NODES: 0}).edges
    has_edge_list = any(
        isinstance(leaf.part, Field) and isinstance(leaf.part.kind, Ends) for leaf in leaves
    )
    stack = None
    if not has_edge_list:
        stack = read_key_masks(leaves) or stack_shape(unread(leaves))
    if stack is None:
        n = joined_size(unread(leaves), edges, pointers)
        read_owners(leaves, n, pairs)
        frame = frame_of(leaves, known={NODES: n})
    else:
        read_masks(leaves, *stack)
        frame = frame_of(leaves, stack=stack)
    if frame.num_nodes:
        read_matrices(leaves, frame, has_edge_list)
    return frame


def _read_repeated_ends(leaves: Sequence[Leaf], frame: Frame) -> None:
    """A collated list of neighbours may be there twice, numbered in the call and in each graph."""
    for leaf in unread(leaves):
        for end, nodes in enumerate(frame.edges):
            is_same = leaf.is_index and len(nodes) > 1 and np.array_equal(leaf.array, nodes)
            if is_same and leaf.part is None and not leaf.declared:
                leaf.read_as("edge", Ends(end), "It repeats the edges")


def _read_queries(pairs: PairList, frame: Frame) -> None:
    """A second list of node pairs is what a link predictor is asked about, or else more edges."""
    if pairs.leaves[0].part is not None or Rows("query") in frame.sizes or frame.mask is not None:
        return
    if pairs.hint != "queries" and pairs.carries_messages and not frame.relations:
        return
    choices = list(frame.relations) or [None]
    if pairs.relation and {pairs.relation[0], pairs.relation[-1]} <= set(frame.node_types):
        choices = [pairs.relation]
    for relation in choices:
        ends = [relation[0], relation[-1]] if relation else [None, None]
        sizes = [frame.sizes[Rows("node", end)] for end in ends]
        is_seen_elsewhere = any(
            seen not in (None, n) for seen, n in zip(pairs.sizes, sizes, strict=True)
        )
        if (pairs.pairs.max(axis=1, initial=0) < np.array(sizes)).all() and not is_seen_elsewhere:
            frame.sizes[Rows("query")] = pairs.pairs.shape[1]
            pairs.read_as("query", relation)
            return


def _keep_sorted_edges(leaves: Sequence[Leaf], frame: Frame) -> None:
    """PyG's ``EdgeIndex`` may promise an order, on which the model can rely."""
    for leaf in leaves:
        if leaf.form == "EdgeIndex" and leaf.value.sort_order and not frame.node_types:
            frame.order["edge"] = {"row": "source", "col": "target"}[leaf.value.sort_order]
