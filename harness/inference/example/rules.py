"""Decides what each leaf of an example holds, by applying the rules in order.

Each ``read_...`` rule stores a field in ``leaf.part`` for the leaves that it recognises, and leaves
the rest ``unread`` for later rules. The first rules find the *structure*: the nodes, the edges, and
where each graph ends. The later ones compare the remaining leaves with that.

The result is only a proposal. ``symmetry/`` tests it by renumbering the example, and may then have
the rules run again with ``KnownNodes``.
"""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from gnncheck.generators.spec.batch import NODES, QUERIES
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

#: Watching a call with more integers than this is slow, and is skipped if their names are known.
_MANY_INTEGERS = 100_000


class KnownNodes(NamedTuple):
    """Where renumbering the example has shown its ``size`` nodes to be.

    An array that is not listed is left to the rules.

    Attributes:
        axes: for the path of an array, its axes that count the nodes, which may be none.
        indices: for the path of an integer array, whether its values are numbers of nodes.
    """

    size: int
    axes: Mapping[str, tuple[int, ...]]
    indices: Mapping[str, bool]


#: Where to look for the nodes:
#:   "first"         as in [N, F] or [B, N, F]
#:   "last"          as in [F, N] or [B, F, N]
#:   "of one graph"  like "first", but [K, N, N] is K matrices of one graph, and not K graphs
Nodes = Literal["first", "last", "of one graph"] | KnownNodes


def read_leaves(example: Example, watch: Watcher, nodes: Nodes) -> Structure:
    """Set each leaf's ``part``, and return the structure. ``watch`` runs the model on the call."""
    leaves = list(example.leaves)
    if isinstance(nodes, KnownNodes):
        for leaf in leaves:
            leaf.known_node_axes = nodes.axes.get(leaf.path)
            leaf.known_to_index_nodes = nodes.indices.get(leaf.path)

    # Run the model, to see what it indexes with each array of integers.
    watched = watch() if _is_worth_watching(leaves) else Watched()
    for leaf in leaves:
        leaf.uses = watched.uses.get(leaf, [])

    # First take out the special arrays whose sizes would mislead the general rules.
    read_cells(leaves)
    read_adjacency_lists(leaves)
    index_targets = IndexTargets(leaves, watch)
    read_blocks(leaves, find_pair_lists(leaves, index_targets), watched)

    # Find the structure. `lists` are the lists of node pairs among the leaves that are left.
    lists = find_pair_lists(leaves, index_targets)
    relations = [each for each in lists if each.relation and each.suggested_role != "queries"]
    structure: Structure | None
    if relations:
        structure = typed_structure(leaves, relations)
    else:
        structure = bipartite_structure(leaves, lists)
    if structure is None:
        leaves = _cut_mixed_tables(leaves, index_targets)
        lists = find_pair_lists(leaves, index_targets)
        structure = _untyped_structure(leaves, lists, nodes)
    if not structure.num_nodes:
        raise InputError("the example has no nodes")
    structure.sizes_vary = any(
        leaf.varying_axes for leaf in leaves if structure.num_nodes in leaf.shape
    )

    # Read what follows from the structure or indexes it. These rules may find further sets of
    # rows, such as clusters. A table that was cut into `slices` is read only through those.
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
    """The leaves, with each table such as (head, relation, tail) replaced by its columns."""
    apart = []
    for leaf in leaves:
        may_be_cut = leaf.holds_integers and leaf.part is None and not leaf.is_declared
        axis = index_targets.axis_of_unlike_slices(leaf) if may_be_cut else None
        if axis is None:
            apart.append(leaf)
            continue
        for place, column in enumerate(leaf.cut(axis)):
            uses_of_column = [use for use in leaf.uses if place in use.slices[axis]]
            column.uses = [use._replace(slices={}) for use in uses_of_column]
            apart.append(column)
    return apart


def _untyped_structure(
    leaves: Sequence[Leaf], lists: Sequence[PairList], nodes: Nodes
) -> Structure:
    """Read the edges, the graphs' boundaries and the matrices of an example with one node type."""
    sorted_by = None if lists else read_compressed_edges(leaves)
    edges = choose_edges(lists, leaves)
    if edges is not None:
        edges.read_as("edge")
    parts = [leaf.part for leaf in leaves if isinstance(leaf.part, Field)]
    has_edge_list = any(part.kind.shows_edges for part in parts)

    # The rules expect [N, ...] or [B, N, ...], so each leaf's node axis is moved there first. That
    # may already show the number of nodes, `n`, or the (B, N) of padded graphs, `stack`.
    stack, n = None, None
    if isinstance(nodes, KnownNodes):
        n = nodes.size
        stack = node_axes.move_known_node_axes(leaves, n, has_edge_list)
    elif nodes == "last":
        node_axes.move_last_axes(leaves)
    elif edges is not None:
        node_axes.move_node_axes_by_edges(leaves, edges)
    else:
        n = node_axes.nodes_of_unstacked_graph(unread(leaves), one_graph=nodes == "of one graph")
        node_axes.move_node_axes_by_matrices(leaves, n)
    if n is None and not has_edge_list:
        stack = boundaries.read_attention_masks(leaves) or node_axes.proposed_stack(unread(leaves))

    if stack is None:  # The graphs lie end to end, as in PyG.
        n = n or node_axes.count_joined_nodes(unread(leaves), edges)
        edge_index = structure_of(leaves, known={NODES: 0}).edges  # Its nodes are of no interest.
        boundaries.read_joined_boundaries(leaves, n, edge_index)
        structure = structure_of(leaves, known={NODES: n})
    else:
        boundaries.read_padding_masks(leaves, stack)
        structure = structure_of(leaves, stack=stack)
    if structure.num_nodes:
        read_matrices(leaves, structure, has_edge_list)
    if sorted_by:
        structure.sorted_by["edge"] = sorted_by
    return structure


def _read_repeated_ends(leaves: Sequence[Leaf], structure: Structure) -> None:
    """Read each copy of the edges' sources or targets as that end again.

    Models of atoms often take their neighbour list twice, numbered through the batch and within
    each molecule. With one molecule the two are equal. Other models do not, so the rule asks for
    positions.
    """
    has_positions = any(leaf.suggested_role == "positions" for leaf in leaves)
    if not has_positions or structure.edges.shape[1] < 2:
        return
    for end, nodes in enumerate(structure.edges):
        for leaf in unread(leaves):
            if leaf.holds_integers and not leaf.is_declared and np.array_equal(leaf.array, nodes):
                leaf.read_as("edge", Ends(end), "It repeats the edges")


def _read_queries(pairs: PairList, structure: Structure) -> None:
    """Read a further list of node pairs as the *queries* that a link predictor scores."""
    first = pairs.leaves[0]
    is_unread = first.part is None and first.is_dense
    if not is_unread or QUERIES in structure.sizes or structure.is_padded:
        return
    is_named_as_queries = pairs.suggested_role == "queries"
    are_more_edges = pairs.carries_messages and not is_named_as_queries and not structure.relations
    if are_more_edges:
        return

    # In a typed graph, the pairs run along the relation of their own key, or the first that fits.
    relations = list(structure.relations) or [None]
    if pairs.relation and {pairs.relation[0], pairs.relation[-1]} <= set(structure.node_types):
        relations = [pairs.relation]
    for relation in relations:
        sources, targets = nodes_at_ends(relation)
        if pairs.fits(structure.sizes[sources], structure.sizes[targets]):
            structure.sizes[QUERIES] = pairs.length
            pairs.read_as("query", relation)
            return


def _keep_promised_order(leaves: Sequence[Leaf], structure: Structure) -> None:
    """Note that the edges are sorted, if the type of their array promises it.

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
