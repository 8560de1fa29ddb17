"""Decides what each leaf of an example holds, by applying the rules in order.

Each ``read_...`` rule stores a field in ``leaf.part`` for the leaves that it recognises. The other
leaves stay ``unassigned``, for later rules. The first rules find the *structure*: the nodes, the
edges, and where each graph ends. The later rules compare the remaining leaves with the structure.
So in ``model(x, edge_index, w)``, the edges of ``[2, 12]`` are read first, and show that ``w`` of
``[12]`` has a row for each edge.

The result is only a proposal. ``symmetry/`` tests it, by repeating the example's call with its
nodes renumbered. If that finds the nodes elsewhere, the rules run again with ``KnownNodes``.
"""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from gnncheck.generators.spec.batch import NODES
from gnncheck.generators.spec.field import Field
from gnncheck.inference import names
from gnncheck.inference.example import boundaries, node_axes
from gnncheck.inference.example.blocks import read_blocks
from gnncheck.inference.example.cells import read_cells
from gnncheck.inference.example.compressed import read_adjacency_lists, read_compressed_edges
from gnncheck.inference.example.derived import read_derived
from gnncheck.inference.example.edge_extras import (
    note_sorted_edges,
    read_queries,
    read_repeated_ends,
)
from gnncheck.inference.example.edge_lists import choose_edges, find_pair_lists
from gnncheck.inference.example.features import read_values
from gnncheck.inference.example.incidence import read_incidences
from gnncheck.inference.example.index_targets import IndexTargets
from gnncheck.inference.example.leaf import Leaf, unassigned
from gnncheck.inference.example.leaves import Example
from gnncheck.inference.example.matrices import read_matrices
from gnncheck.inference.example.node_counts import count_joined_nodes, nodes_of_unstacked_graph
from gnncheck.inference.example.numbers import read_number
from gnncheck.inference.example.pair_lists import PairList
from gnncheck.inference.example.references import read_reference, target_of
from gnncheck.inference.example.stacks import StackShape, proposed_stack
from gnncheck.inference.example.structure import (
    Structure,
    structure_of,
    untyped_edges,
)
from gnncheck.inference.example.typed import bipartite_structure, typed_structure
from gnncheck.inference.example.watching import Watched, Watcher
from gnncheck.reference.errors import InputError

#: Watching a call with more integers than this is slow, and is skipped if their names are known.
_MANY_INTEGERS = 100_000


class KnownNodes(NamedTuple):
    """Where the example's nodes are, as calls with renumbered nodes have shown.

    An array that is not listed is left to the rules.

    Attributes:
        size: the number of nodes.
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
    read_cells(leaves)  # A crystal's [3, 3].
    read_adjacency_lists(leaves)  # [[1, 2], [0], [0]]
    index_targets = IndexTargets(leaves, watch)
    read_blocks(leaves, find_pair_lists(leaves, index_targets), watched)  # A sampler's blocks.

    # Find the structure. `lists` are the lists of node pairs among the leaves that are left. They
    # are looked for again here, since reading the blocks may have taken some.
    lists = find_pair_lists(leaves, index_targets)
    relations = [each for each in lists if each.relation and each.suggested_role != "queries"]
    structure: Structure | None
    if relations:
        structure = typed_structure(leaves, relations)
    else:
        structure = bipartite_structure(leaves, lists)
    if structure is None:  # The graph is an ordinary one, with a single set of nodes.
        leaves = _cut_mixed_tables(leaves, index_targets)
        lists = find_pair_lists(leaves, index_targets)  # Two of the new columns may form a list.
        structure = _untyped_structure(leaves, lists, nodes)
    if not structure.num_nodes:
        raise InputError("the example has no nodes")
    # If the user gave several graphs, note whether they differ in their numbers of nodes.
    structure.sizes_vary = any(
        leaf.varying_axes for leaf in leaves if structure.num_nodes in leaf.shape
    )

    # Read what follows from the structure or indexes it. These rules may find further sets of
    # rows, such as clusters. A table that was cut into `slices` is read only through those.
    read_repeated_ends(leaves, structure)
    for each in lists:
        read_queries(each, structure)
    for leaf in unassigned(leaves):
        read_derived(leaf, structure)
    read_incidences(leaves, structure, watch)
    for leaf in unassigned(leaves):
        if not leaf.slices and (target := target_of(leaf, structure, index_targets)) is not None:
            read_reference(leaf, target, structure)
    for leaf in unassigned(leaves):
        boundaries.read_counts(leaf, structure)

    # All that is left is a number, features or a constant.
    for leaf in unassigned(leaves):
        if leaf.is_python_int:
            read_number(leaf, structure, watch, watched)
        elif not leaf.slices:
            read_values(leaf, structure)
    note_sorted_edges(example.leaves, structure)
    return structure


def _is_worth_watching(leaves: Sequence[Leaf]) -> bool:
    """Whether the example has integers, unless they are many and their names say what they are."""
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
            # `use.slices[axis]` has the columns with which the model indexed, in that use.
            uses_of_column = [use for use in leaf.uses if place in use.slices[axis]]
            column.uses = [use._replace(slices={}) for use in uses_of_column]
            apart.append(column)
    return apart


def _untyped_structure(
    leaves: Sequence[Leaf], lists: Sequence[PairList], nodes: Nodes
) -> Structure:
    """Read the edges, the graphs' boundaries and the matrices of an example with one node type."""
    # With no list of pairs, the edges may be in CSR format, which sorts them by one end.
    sorted_by = None if lists else read_compressed_edges(leaves)
    edges = choose_edges(lists, leaves)
    if edges is not None:
        edges.read_as("edge")
    parts = [leaf.part for leaf in leaves if isinstance(leaf.part, Field)]
    has_edge_list = any(part.kind.shows_edges for part in parts)

    num_nodes, stack = _find_node_axes(leaves, edges, nodes, has_edge_list)
    if stack is None:  # The graphs lie end to end, as in PyG.
        num_nodes = num_nodes or count_joined_nodes(unassigned(leaves), edges)
        boundaries.read_joined_boundaries(leaves, num_nodes, untyped_edges(leaves))
        structure = structure_of(leaves, known={NODES: num_nodes})
    else:
        boundaries.read_padding_masks(leaves, stack)
        structure = structure_of(leaves, stack=stack)
    if structure.num_nodes:
        read_matrices(leaves, structure, has_edge_list)
    if sorted_by:
        structure.sorted_by["edge"] = sorted_by
    return structure


class _Sizes(NamedTuple):
    """What the search for the node axes has shown.

    Attributes:
        num_nodes: the N of ``[N, ...]``, or None if the nodes have still to be counted.
        stack: the (B, N) of padded graphs, or None if the graphs lie end to end.
    """

    num_nodes: int | None = None
    stack: StackShape | None = None


def _find_node_axes(
    leaves: Sequence[Leaf], edges: PairList | None, nodes: Nodes, has_edge_list: bool
) -> _Sizes:
    """Have each leaf seen as ``[N, ...]`` or ``[B, N, ...]``, which the later rules expect."""
    if isinstance(nodes, KnownNodes):
        return _Sizes(nodes.size, node_axes.move_known_node_axes(leaves, nodes.size, has_edge_list))

    if nodes == "last":
        node_axes.move_last_axes(leaves)
    elif edges is not None:
        node_axes.move_node_axes_by_edges(leaves, edges)
    else:
        num_nodes = nodes_of_unstacked_graph(unassigned(leaves), one_graph=nodes == "of one graph")
        if num_nodes is not None:  # Such as [N, N] beside [N, F], which cannot be a stack.
            node_axes.move_node_axes_first(leaves, num_nodes)
            return _Sizes(num_nodes=num_nodes)
        node_axes.move_node_axes_second(leaves)

    if has_edge_list:  # Graphs that come as an edge list are never padded.
        return _Sizes()
    return _Sizes(
        stack=boundaries.read_attention_masks(leaves) or proposed_stack(unassigned(leaves))
    )
