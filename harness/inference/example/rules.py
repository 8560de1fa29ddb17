"""Applies the rules that propose what each leaf is: structure first, then all that hangs on it.

A leaf is one tensor or integer of the example. Each ``read_...`` rule stores a field in
``leaf.part`` for the leaves that it recognises, and leaves the rest ``unread`` for later rules, so
their order matters. The frame is the nodes, edges and graphs that the leaves describe.
"""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from gnncheck.generators.spec.batch import NODES, Rows
from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.layouts import Sparse
from gnncheck.generators.spec.matrix_kinds import SparseEdges
from gnncheck.generators.spec.structure_kinds import Ends
from gnncheck.inference import names
from gnncheck.inference.example import boundaries, node_axes
from gnncheck.inference.example.blocks import read_blocks
from gnncheck.inference.example.cells import read_cells
from gnncheck.inference.example.compressed import read_adjacency_lists, read_compressed_edges
from gnncheck.inference.example.features import read_derived, read_values
from gnncheck.inference.example.frame import Frame, frame_of, nodes_at_ends
from gnncheck.inference.example.incidence import read_incidences
from gnncheck.inference.example.leaf import Leaf, unread
from gnncheck.inference.example.leaves import Example
from gnncheck.inference.example.matrices import read_matrices
from gnncheck.inference.example.numbers import read_number
from gnncheck.inference.example.pair_lists import PairList, choose_edges, find_pair_lists
from gnncheck.inference.example.pointers import Pointers
from gnncheck.inference.example.references import read_reference, target_of
from gnncheck.inference.example.typed import two_sided_frame, typed_frame
from gnncheck.inference.example.watching import Watched, Watcher
from gnncheck.reference.errors import InputError

#: An example with more integers than this is watched only if one of them has an unknown name.
_MANY_INTEGERS = 100_000


class NodePlaces(NamedTuple):
    """What the symmetries show of the nodes. An array that is not listed is left to the rules.

    Attributes:
        axes: for the path of an array, its axes that count the nodes, which may be none.
        indices: for the path of an index, whether its values are numbers of nodes.
    """

    size: int
    axes: Mapping[str, tuple[int, ...]]
    indices: Mapping[str, bool]


#: Where to look for the nodes: on early axes, on the last ones, on early ones with no axis for
#: graphs, or where the symmetries have shown them.
Nodes = Literal["first", "last", "of one graph"] | NodePlaces


def read_leaves(example: Example, watch: Watcher, nodes: Nodes) -> Frame:
    """Set each leaf's ``part``, and return the frame. ``watch`` runs the model on the call."""
    leaves = list(example.leaves)
    if isinstance(nodes, NodePlaces):
        for leaf in leaves:
            leaf.node_axes = nodes.axes.get(leaf.path)
            leaf.names_nodes = nodes.indices.get(leaf.path)

    # What does the model index with each integer?
    watched = watch() if _is_worth_watching(leaves) else Watched(None, {}, set(), set())
    for leaf in leaves:
        leaf.uses = watched.uses.get(leaf, [])

    # Arrays whose sizes would mislead the general rules.
    read_cells(leaves)
    read_adjacency_lists(leaves)
    pointers = Pointers(leaves, watch)
    read_blocks(leaves, find_pair_lists(leaves, pointers), watched)

    # The nodes, the edges and the graphs. The lists are sought anew whenever the leaves change.
    lists = find_pair_lists(leaves, pointers)
    relations = [each for each in lists if each.relation and each.hint != "queries"]
    frame = typed_frame(leaves, relations) if relations else two_sided_frame(leaves, lists)
    if frame is None:
        leaves = _cut_mixed_tables(leaves, pointers)
        lists = find_pair_lists(leaves, pointers)
        frame = _plain_frame(leaves, lists, nodes)
    if not frame.num_nodes:
        raise InputError("the example has no nodes")
    frame.sizes_vary = any(leaf.varies for leaf in leaves if frame.num_nodes in leaf.shape)

    # What follows from those, or points into them. These rules may add further sets of rows.
    _read_repeated_ends(leaves, frame)
    for each in lists:
        _read_queries(each, frame)
    for leaf in unread(leaves):
        read_derived(leaf, frame)
    read_incidences(leaves, frame, watch)
    for leaf in unread(leaves):
        if not leaf.lines and (target := target_of(leaf, frame, pointers)) is not None:
            read_reference(leaf, target, frame)
    for leaf in unread(leaves):
        boundaries.read_counts(leaf, frame)

    # All that is left is a number, features or a constant.
    for leaf in unread(leaves):
        if leaf.is_number:
            read_number(leaf, frame, watch, watched)
        elif not leaf.lines:
            read_values(leaf, frame)
    _keep_promised_order(example.leaves, frame)
    return frame


def _is_worth_watching(leaves: Sequence[Leaf]) -> bool:
    integers = [leaf for leaf in leaves if leaf.is_index]
    if sum(leaf.given.numel() for leaf in integers) < _MANY_INTEGERS:
        return bool(integers)
    return any(leaf.hint is None and not names.is_label(leaf.name) for leaf in integers)


def _cut_mixed_tables(leaves: Sequence[Leaf], pointers: Pointers) -> list[Leaf]:
    """The leaves, with each table such as (head, relation, tail) cut into its columns."""
    apart = []
    for leaf in leaves:
        is_open = leaf.is_index and leaf.part is None and not leaf.declared
        axis = pointers.axis_of_unlike_lines(leaf) if is_open else None
        if axis is None:
            apart.append(leaf)
            continue
        for place, line in enumerate(leaf.cut(axis)):
            line.uses = [use._replace(lines={}) for use in leaf.uses if place in use.lines[axis]]
            apart.append(line)
    return apart


def _plain_frame(leaves: Sequence[Leaf], lists: Sequence[PairList], nodes: Nodes) -> Frame:
    """The frame for one type of node, whose graphs are joined, or else stacked and padded."""
    sorted_by = None if lists else read_compressed_edges(leaves)
    edges = choose_edges(lists, leaves)
    if edges is not None:
        edges.read_as("edge")
    parts = [leaf.part for leaf in leaves if isinstance(leaf.part, Field)]
    has_edge_list = any(part.kind.shows_edges for part in parts)

    # Put the node axes in order. That may show a stack, or ``n`` nodes that are not stacked.
    stack, n = None, None
    if isinstance(nodes, NodePlaces):
        n = nodes.size
        stack = node_axes.bring_known_axes_forward(leaves, n, has_edge_list)
    elif nodes == "last":
        node_axes.bring_last_axes_forward(leaves)
    elif edges is not None:
        node_axes.bring_ends_of_edges_forward(leaves, edges)
    else:
        n = node_axes.bring_nodes_forward(leaves, one_graph=nodes == "of one graph")
    if n is None and not has_edge_list:
        stack = boundaries.read_key_masks(leaves) or node_axes.proposed_stack(unread(leaves))

    if stack is None:
        n = n or node_axes.joined_size(unread(leaves), edges)
        # Only the edges are needed of this first frame, so its count of nodes is a placeholder.
        boundaries.read_owners(leaves, n, frame_of(leaves, known={NODES: 0}).edges)
        frame = frame_of(leaves, known={NODES: n})
    else:
        boundaries.read_masks(leaves, stack)
        frame = frame_of(leaves, stack=stack)
    if frame.num_nodes:
        read_matrices(leaves, frame, has_edge_list)
    if sorted_by:
        frame.order["edge"] = sorted_by
    return frame


def _read_repeated_ends(leaves: Sequence[Leaf], frame: Frame) -> None:
    """Read each copy of the edges' sources or targets as that end again.

    A list of near atoms may be there twice: numbered in the call, and in each molecule.
    """
    if not any(leaf.hint == "positions" for leaf in leaves) or frame.edges.shape[1] < 2:
        return
    for end, nodes in enumerate(frame.edges):
        for leaf in unread(leaves):
            if leaf.is_index and not leaf.declared and np.array_equal(leaf.array, nodes):
                leaf.read_as("edge", Ends(end), "It repeats the edges")


def _read_queries(pairs: PairList, frame: Frame) -> None:
    """Read a second list of node pairs as what a link predictor is asked about, if it may be."""
    first = pairs.leaves[0]
    is_unread = first.part is None and first.is_dense
    has_queries, is_padded = Rows("query") in frame.sizes, frame.mask is not None
    if not is_unread or has_queries or is_padded:
        return
    are_more_edges = pairs.hint != "queries" and pairs.carries_messages and not frame.relations
    if are_more_edges:
        return
    relations = list(frame.relations) or [None]
    if pairs.relation and {pairs.relation[0], pairs.relation[-1]} <= set(frame.node_types):
        relations = [pairs.relation]
    for relation in relations:
        sources, targets = nodes_at_ends(relation)
        if pairs.fits(frame.sizes[sources], frame.sizes[targets]):
            frame.sizes[Rows("query")] = pairs.length
            pairs.read_as("query", relation)
            return


def _keep_promised_order(leaves: Sequence[Leaf], frame: Frame) -> None:
    """Set the order of the edges in the frame, if the type of their array promises one.

    A sparse matrix sorts its entries, and PyG's ``EdgeIndex`` may say that it is sorted.
    """
    for leaf in leaves:
        if leaf.form == "EdgeIndex" and leaf.value.sort_order:
            frame.order["edge"] = {"row": "source", "col": "target"}[leaf.value.sort_order]
        elif isinstance(leaf.part, Field) and isinstance(leaf.part.kind, SparseEdges):
            is_by_column = leaf.part.layout == Sparse("csc")
            is_by_target = leaf.part.kind.transposed != is_by_column
            frame.order["edge"] = "target, source" if is_by_target else "source, target"
