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
from gnncheck.inference.example.incidence import read_incidences
from gnncheck.inference.example.index_targets import IndexTargets
from gnncheck.inference.example.leaf import Leaf, unread
from gnncheck.inference.example.leaves import Example
from gnncheck.inference.example.matrices import read_matrices
from gnncheck.inference.example.numbers import read_number
from gnncheck.inference.example.pair_lists import PairList, choose_edges, find_pair_lists
from gnncheck.inference.example.references import read_reference, target_of
from gnncheck.inference.example.structure import Structure, nodes_at_ends, structure_of
from gnncheck.inference.example.typed import bipartite_structure, typed_structure
from gnncheck.inference.example.watching import Watched, Watcher
from gnncheck.reference.errors import InputError

#: An example with more integers than this is watched only if one of them has an unknown name.
_MANY_INTEGERS = 100_000


class KnownNodes(NamedTuple):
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
Nodes = Literal["first", "last", "of one graph"] | KnownNodes


def read_leaves(example: Example, watch: Watcher, nodes: Nodes) -> Structure:
    """Set each leaf's ``part``, and return the frame. ``watch`` runs the model on the call."""
    leaves = list(example.leaves)
    if isinstance(nodes, KnownNodes):
        for leaf in leaves:
            leaf.known_node_axes = nodes.axes.get(leaf.path)
            leaf.known_to_index_nodes = nodes.indices.get(leaf.path)

    # What does the model index with each integer?
    watched = watch() if _is_worth_watching(leaves) else Watched(None, {}, set(), set())
    for leaf in leaves:
        leaf.uses = watched.uses.get(leaf, [])

    # Arrays whose sizes would mislead the general rules.
    read_cells(leaves)
    read_adjacency_lists(leaves)
    index_targets = IndexTargets(leaves, watch)
    read_blocks(leaves, find_pair_lists(leaves, index_targets), watched)

    # The nodes, the edges and the graphs. The lists are sought anew whenever the leaves change.
    lists = find_pair_lists(leaves, index_targets)
    relations = [each for each in lists if each.relation and each.suggested_role != "queries"]
    structure = (
        typed_structure(leaves, relations) if relations else bipartite_structure(leaves, lists)
    )
    if structure is None:
        leaves = _cut_mixed_tables(leaves, index_targets)
        lists = find_pair_lists(leaves, index_targets)
        structure = _untyped_structure(leaves, lists, nodes)
    if not structure.num_nodes:
        raise InputError("the example has no nodes")
    structure.sizes_vary = any(
        leaf.varying_axes for leaf in leaves if structure.num_nodes in leaf.shape
    )

    # What follows from those, or points into them. These rules may add further sets of rows.
    _read_repeated_ends(leaves, structure)
    for each in lists:
        _read_queries(each, structure)
    for leaf in unread(leaves):
        read_derived(leaf, structure)
    read_incidences(leaves, structure, watch)
    for leaf in unread(leaves):
        if not leaf.slices and (target := target_of(leaf, structure, index_targets)) is not None:
            read_reference(leaf, target, structure)
    for leaf in unread(leaves):
        boundaries.read_counts(leaf, structure)

    # All that is left is a number, features or a constant.
    for leaf in unread(leaves):
        if leaf.is_python_int:
            read_number(leaf, structure, watch, watched)
        elif not leaf.slices:
            read_values(leaf, structure)
    _keep_promised_order(example.leaves, structure)
    return structure


def _is_worth_watching(leaves: Sequence[Leaf]) -> bool:
    integers = [leaf for leaf in leaves if leaf.holds_integers]
    if sum(leaf.original_tensor.numel() for leaf in integers) < _MANY_INTEGERS:
        return bool(integers)
    return any(leaf.suggested_role is None and not names.is_label(leaf.name) for leaf in integers)


def _cut_mixed_tables(leaves: Sequence[Leaf], index_targets: IndexTargets) -> list[Leaf]:
    """The leaves, with each table such as (head, relation, tail) cut into its columns."""
    apart = []
    for leaf in leaves:
        is_open = leaf.holds_integers and leaf.part is None and not leaf.declaration
        axis = index_targets.axis_of_unlike_slices(leaf) if is_open else None
        if axis is None:
            apart.append(leaf)
            continue
        for place, line in enumerate(leaf.cut(axis)):
            line.uses = [use._replace(slices={}) for use in leaf.uses if place in use.slices[axis]]
            apart.append(line)
    return apart


def _untyped_structure(
    leaves: Sequence[Leaf], lists: Sequence[PairList], nodes: Nodes
) -> Structure:
    """The frame for one type of node, whose graphs are joined, or else stacked and padded."""
    sorted_by = None if lists else read_compressed_edges(leaves)
    edges = choose_edges(lists, leaves)
    if edges is not None:
        edges.read_as("edge")
    parts = [leaf.part for leaf in leaves if isinstance(leaf.part, Field)]
    has_edge_list = any(part.kind.shows_edges for part in parts)

    # Put the node axes in order. That may show a stack, or ``n`` nodes that are not stacked.
    stack, n = None, None
    if isinstance(nodes, KnownNodes):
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
        boundaries.read_owners(leaves, n, structure_of(leaves, known={NODES: 0}).edges)
        structure = structure_of(leaves, known={NODES: n})
    else:
        boundaries.read_masks(leaves, stack)
        structure = structure_of(leaves, stack=stack)
    if structure.num_nodes:
        read_matrices(leaves, structure, has_edge_list)
    if sorted_by:
        structure.sorted_by["edge"] = sorted_by
    return structure


def _read_repeated_ends(leaves: Sequence[Leaf], structure: Structure) -> None:
    """Read each copy of the edges' sources or targets as that end again.

    A list of near atoms may be there twice: numbered in the call, and in each molecule.
    """
    if (
        not any(leaf.suggested_role == "positions" for leaf in leaves)
        or structure.edges.shape[1] < 2
    ):
        return
    for end, nodes in enumerate(structure.edges):
        for leaf in unread(leaves):
            if leaf.holds_integers and not leaf.declaration and np.array_equal(leaf.array, nodes):
                leaf.read_as("edge", Ends(end), "It repeats the edges")


def _read_queries(pairs: PairList, structure: Structure) -> None:
    """Read a second list of node pairs as what a link predictor is asked about, if it may be."""
    first = pairs.leaves[0]
    is_unread = first.part is None and first.is_dense
    has_queries, is_padded = Rows("query") in structure.sizes, structure.is_padded
    if not is_unread or has_queries or is_padded:
        return
    are_more_edges = (
        pairs.suggested_role != "queries" and pairs.carries_messages and not structure.relations
    )
    if are_more_edges:
        return
    relations = list(structure.relations) or [None]
    if pairs.relation and {pairs.relation[0], pairs.relation[-1]} <= set(structure.node_types):
        relations = [pairs.relation]
    for relation in relations:
        sources, targets = nodes_at_ends(relation)
        if pairs.fits(structure.sizes[sources], structure.sizes[targets]):
            structure.sizes[Rows("query")] = pairs.length
            pairs.read_as("query", relation)
            return


def _keep_promised_order(leaves: Sequence[Leaf], structure: Structure) -> None:
    """Set the order of the edges in the frame, if the type of their array promises one.

    A sparse matrix sorts its entries, and PyG's ``EdgeIndex`` may say that it is sorted.
    """
    for leaf in leaves:
        if leaf.form == "EdgeIndex" and leaf.original.sort_order:
            structure.sorted_by["edge"] = {"row": "source", "col": "target"}[
                leaf.original.sort_order
            ]
        elif isinstance(leaf.part, Field) and isinstance(leaf.part.kind, SparseEdges):
            is_by_column = leaf.part.layout == Sparse("csc")
            is_by_target = leaf.part.kind.transposed != is_by_column
            structure.sorted_by["edge"] = "target, source" if is_by_target else "source, target"
