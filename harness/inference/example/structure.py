"""The structure of an example: the nodes, edges and graphs that its arrays describe together.

The rules *read* a leaf by storing a field in ``leaf.part``. From the leaves that are read so far,
``structure_of`` counts the nodes, gathers the edges, and finds where each graph ends. Later rules
compare the remaining leaves with that.

A *set* is anything that arrays have a row for: the nodes, the edges, or further things such as
faces. A ``Rows`` names a set, or one type within it, such as ``Rows("node", "user")``.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import numpy as np
import torch

from gnncheck.generators.spec.batch import EDGES, NODES, Entries, Level, Rows
from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.layouts import ByTarget, Padded, Single
from gnncheck.generators.spec.matrix_kinds import SparseEdges
from gnncheck.generators.spec.structure_kinds import (
    Count,
    EdgeOffsets,
    Ends,
    KeyMask,
    Mask,
    Members,
    Owner,
    Size,
    Starts,
)
from gnncheck.inference.example.leaf import Leaf
from gnncheck.inference.example.sparse import stored_entries
from gnncheck.reference.graphs.graph import Array
from gnncheck.reference.graphs.libraries import to_array

#: A number up to this, as in heads=4, may equal a count of rows by chance.
LARGEST_BY_CHANCE = 4


@dataclass
class Structure:
    """All the graphs of the example as one disjoint union, in which each type's rows are adjacent.

    Attributes:
        sizes: the number of rows of each set, and of each type.
        graph_of_node: ``[N]``, as in PyG's batch vector.
        edges: ``[2, E]``, with the nodes numbered through the whole union.
        real_nodes: for padded graphs, ``[graphs, most nodes]``, false for padding. Else None.
        has_graph_boundaries: whether the example shows where each graph ends.
        sizes_vary: whether the user gave further graphs, with other numbers of nodes.
        sorted_by: for each set whose rows are sorted, the leaf or the end of the edges that they
            are sorted by.
    """

    sizes: dict[Rows, int]
    graph_of_node: Array
    edges: Array
    real_nodes: Array | None = None
    has_graph_boundaries: bool = False
    node_types: Sequence[Any] = ()
    relations: Sequence[Any] = ()
    sizes_vary: bool = False
    sorted_by: dict[str, Leaf | str] = field(default_factory=dict)

    @property
    def num_nodes(self) -> int:
        return len(self.graph_of_node)

    @property
    def is_padded(self) -> bool:
        """Whether the arrays have a first axis for the graphs, as ``[B, N, F]`` does."""
        return self.real_nodes is not None

    @property
    def num_graphs(self) -> int:
        if self.real_nodes is not None:
            return len(self.real_nodes)
        return int(self.graph_of_node.max(initial=0)) + 1

    @property
    def node_axis_length(self) -> int:
        """The ``N`` of ``[N, F]``, which counts all the nodes, or of a padded ``[B, N, F]``."""
        return self.num_nodes if self.real_nodes is None else int(self.real_nodes.shape[1])

    def has_padded_node_rows(self, leaf: Leaf) -> bool:
        """Whether the graphs are padded, and the leaf is ``[graphs, most nodes, ...]``."""
        return self.real_nodes is not None and leaf.shape[:2] == self.real_nodes.shape

    def padding_in(self, leaf: Leaf) -> Array:
        """The rows that are only padding, in a leaf of ``[graphs, most nodes, ...]``."""
        assert self.real_nodes is not None
        return np.asarray(leaf.array[~self.real_nodes])

    def sets_of_size(self, size: int, prefers_edges: bool = False) -> list[Rows]:
        """The sets and types with this many rows, the likeliest first."""
        ranks = {"edge": 0, "node": 1} if prefers_edges else {"node": 0, "edge": 1}
        found = [rows for rows, count in self.sizes.items() if count == size]
        return sorted(found, key=lambda rows: ranks.get(rows.name, len(ranks)))

    def possible_sets(self, leaf: Leaf, size: int) -> list[Rows]:
        """The sets of this size that the leaf may have a row for, the likeliest by its name first.

        If the leaf is known to have an axis for the nodes, or to have none, only the sets that
        agree with that are given.
        """
        found = self.sets_of_size(size, leaf.suggests_edge_rows)
        if leaf.known_node_axes is None:
            return found
        return [rows for rows in found if (rows.name == Level.NODE) == bool(leaf.known_node_axes)]

    def graphs_of_rows(self) -> dict[Rows, Array]:
        """The graph of each node, and of each edge."""
        return {NODES: self.graph_of_node, EDGES: self.graph_of_node[self.edges[0]]}

    def new_set(self, name: str, size: int) -> Rows:
        """Add a set of this size, with primes after its name if that is taken."""
        while Rows(name) in self.sizes:
            name += "'"
        self.sizes[Rows(name)] = size
        return Rows(name)

    def start_of(self, rows: Rows) -> int:
        """Where the rows of one type start in the union."""
        types = list(self.node_types if rows.name == Level.NODE else self.relations)
        before = types[: types.index(rows.type)] if rows.type in types else []
        return sum(self.sizes[Rows(rows.name, each)] for each in before)


def group_of_each(counts: Sequence[int] | Array) -> Array:
    """For groups of rows that lie end to end, each row's group: [3, 2] gives [0, 0, 0, 1, 1]."""
    return np.repeat(np.arange(len(counts)), counts)


def rows_of(leaf: Leaf, real_nodes: Array | None = None) -> Array:
    """A read leaf's values as ``[rows, ...]``: dense, with its rows first and no padding.

    ``real_nodes`` says which nodes of padded graphs are real.
    """
    if isinstance(leaf.part.kind, SparseEdges):
        return to_array(stored_entries(leaf.original_tensor).values)
    values = leaf.part.rows_first(to_array(leaf.original_tensor.to_dense()))
    if isinstance(leaf.part.layout, Padded) and real_nodes is not None:
        return np.asarray(values[real_nodes])
    return values[None] if leaf.part.layout == Single() else np.atleast_1d(values)


def entries_of(matrix: torch.Tensor, real_nodes: Array | None, absent: Any = 0.0) -> Entries:
    """The entries that differ from ``absent``, with their rows and columns as nodes of the union.

    The matrix is ``[N, N, ...]``. With ``real_nodes`` it is ``[graphs, N, N, ...]``, and the
    entries of the padding are left out.
    """
    if matrix.layout != torch.strided:
        index, values = map(to_array, stored_entries(matrix.to_sparse_coo()))
        return Entries(index[:, values != 0], values[values != 0], absent)
    stack = to_array(matrix) if real_nodes is not None else to_array(matrix)[None]
    feature_axes = tuple(range(3, stack.ndim))
    present = (stack != np.asarray(absent)).any(axis=feature_axes)  # [graphs, N, N]
    if real_nodes is None:
        return Entries(np.array(present[0].nonzero()), stack[present], absent)
    present &= real_nodes[:, :, None] & real_nodes[:, None]
    graph, row, column = present.nonzero()
    node_in_union = np.cumsum(real_nodes).reshape(real_nodes.shape) - 1  # [graphs, N]
    index = np.stack([node_in_union[graph, row], node_in_union[graph, column]])
    return Entries(index, stack[present], absent)


def places_among(sorted_keys: Array, wanted: Array) -> Array:
    """Where each wanted key is, or -1 if it is not there."""
    found = np.searchsorted(sorted_keys, wanted)
    return np.where(np.append(sorted_keys, -1)[found] == wanted, found, -1)


def structure_of(
    leaves: Sequence[Leaf],
    node_types: Sequence[Any] = (),
    relations: Sequence[Any] = (),
    known: dict[Rows, int] | None = None,
    stack: tuple[int, int] | None = None,
) -> Structure:
    """The structure that the leaves read so far describe.

    ``known`` and ``stack`` supply what those leaves may not show yet: the sizes of some sets, and
    for padded arrays the number of graphs and their padded size.
    """
    read = [leaf for leaf in leaves if isinstance(leaf.part, Field)]
    sizes = {**(known or {}), **_sizes(read)}
    # A graph without types has one relation and one node type, both None.
    node_sets = [Rows("node", each) for each in node_types or [None]]
    edges_by_relation = {relation: _ends(read, relation) for relation in relations or [None]}

    # If no array counts the nodes of a type, the edges do.
    for relation, pairs in edges_by_relation.items():
        for nodes, numbers in zip(nodes_at_ends(relation), pairs, strict=True):
            sizes.setdefault(nodes, int(numbers.max(initial=0)) + 1)
    edges = _in_one_numbering(edges_by_relation, {each: sizes[each] for each in node_sets})

    real_nodes = _real_nodes(read, stack)
    if real_nodes is None:
        graph_of_node = _graph_of_each_node(read, node_sets, sizes)
        has_boundaries = any(leaf.part.kind.marks_graphs for leaf in read)
    else:
        graph_of_node, _ = real_nodes.nonzero()
        sizes[NODES] = len(graph_of_node)
        has_boundaries = True
    return Structure(sizes, graph_of_node, edges, real_nodes, has_boundaries, node_types, relations)


def untyped_edges(leaves: Sequence[Leaf]) -> Array:
    """``[2, E]``: the edges that the leaves read so far show, in an example without types."""
    return _ends([leaf for leaf in leaves if isinstance(leaf.part, Field)], relation=None)


def nodes_at_ends(relation: Any) -> tuple[Rows, Rows]:
    """The nodes at which a relation starts and ends. An untyped graph's relation is None."""
    if relation is None:
        return Rows("node"), Rows("node")
    return Rows("node", relation[0]), Rows("node", relation[-1])


def _in_one_numbering(edges_by_relation: dict[Any, Array], counts: dict[Rows, int]) -> Array:
    """``[2, E]``, where each type's nodes are numbered on from the last of the type before."""
    starts = dict(zip(counts, accumulate(counts.values(), initial=0), strict=False))
    edges = []
    for relation, pairs in edges_by_relation.items():
        sources, targets = nodes_at_ends(relation)
        edges.append(pairs + np.array([[starts[sources]], [starts[targets]]]))
    return np.hstack(edges)


def _real_nodes(read: Sequence[Leaf], stack: tuple[int, ...] | None) -> Array | None:
    """``[graphs, most nodes]``, true for real nodes. None if the arrays have no axis for graphs."""
    for leaf in read:
        if isinstance(leaf.part.layout, Padded):
            stack = leaf.part.rows_first(to_array(leaf.original_tensor)).shape[:2]
    if stack is None:
        return None
    graphs, most_nodes = stack
    for leaf in read:
        kind = leaf.part.kind
        if isinstance(kind, Mask) and leaf.part.rows == Level.NODE:
            flags = to_array(leaf.original_tensor).reshape(graphs, most_nodes) != 0
            return np.asarray(flags ^ kind.inverted)
        if isinstance(kind, KeyMask):
            # An attention mask. Each of its rows has an entry for each token that the model adds,
            # such as CLS, and then for each node. A graph's rows are equal, so the first will do.
            keys = leaf.array.reshape(graphs, -1, kind.tokens + most_nodes)[:, 0]
            return np.asarray(keys[:, kind.tokens :] == kind.real)
        if kind == Size():  # The number of nodes in each graph.
            sizes = to_array(leaf.original_tensor).reshape(graphs, 1)
            return np.asarray(np.arange(most_nodes) < sizes)
    return np.ones((graphs, most_nodes), dtype=bool)


def _sizes(read: Sequence[Leaf]) -> dict[Rows, int]:
    """The number of rows of each set, as far as these leaves show it."""
    sizes: dict[Rows, int] = {}
    for leaf in read:
        part, tensor = leaf.part, leaf.original_tensor
        if isinstance(part.kind, Count) and part.kind.of != Level.GRAPH:  # num_nodes=7
            sizes.setdefault(Rows(part.kind.of, part.kind.type), int(tensor))
        elif isinstance(part.kind, EdgeOffsets):  # CSR's [N + 1] offsets.
            sizes[NODES] = leaf.shape[0] - 1
        elif isinstance(part.kind, SparseEdges):  # A sparse matrix with an entry for each edge.
            sizes[part.row_set] = len(stored_entries(tensor).values)
            height, width = leaf.shape[:2]
            lengths = (width, height) if part.kind.transposed else (height, width)
            sizes.update(zip(nodes_at_ends(part.type), lengths, strict=True))
        elif isinstance(part.layout, ByTarget):  # A list of neighbours for each node.
            sizes[NODES], sizes[EDGES] = len(leaf.original), leaf.shape[0]
        elif tensor.dim() and part.rows != Level.GRAPH and not isinstance(part.layout, Padded):
            # A plain array, such as [N, F] or [N, hyperedges]. Padded arrays and those with a row
            # for each graph are left out, since their lengths are not the sizes of these sets.
            counted_sets = part.sides  # The set of each leading axis: one, or two for a matrix.
            counts = [tensor.shape[axis] for axis in part.axes or range(len(counted_sets))]
            if part.is_flat:  # [N * F]
                counts[0] //= part.row_shape[0]
            sizes.update(zip(counted_sets, counts, strict=True))
    return sizes


def _ends(read: Sequence[Leaf], relation: Any) -> Array:
    """``[2, E]``: the edges of one relation, with each type of node numbered from zero."""
    ends = [np.empty(0, np.int64)] * 2
    for leaf in read:
        part = leaf.part
        if isinstance(part.layout, ByTarget):
            return listed_edges(leaf)
        if isinstance(part.kind, SparseEdges) and part.type == relation:
            indices = to_array(stored_entries(leaf.original_tensor).indices)
            return indices[::-1] if part.kind.transposed else indices
        if isinstance(part.kind, Ends) and (part.rows, part.type) == (Level.EDGE, relation):
            if part.kind.end is None:
                return rows_of(leaf).T.astype(np.int64)
            ends[part.kind.end] = rows_of(leaf).astype(np.int64)
        elif isinstance(part.kind, EdgeOffsets):
            ends[part.kind.end] = group_of_each(np.diff(leaf.array))
    return np.stack(ends)


def listed_edges(leaf: Leaf) -> Array:
    """``[2, E]``, from lists with the neighbours of each node. The neighbours are the sources."""
    degrees = list(map(len, leaf.original))
    return np.stack([leaf.array, group_of_each(degrees)])


def _graph_of_each_node(
    read: Sequence[Leaf], node_sets: Sequence[Rows], sizes: dict[Rows, int]
) -> Array:
    """The batch vectors of all node types, end to end. A type that has none is all in graph 0.

    If they show different numbers of graphs, the example cannot be cut apart and counts as one.
    """
    by_type = []
    for nodes in node_sets:
        found = graph_of_each_row(read, nodes)
        by_type.append(np.zeros(sizes[nodes], np.int64) if found is None else found)
    joined = np.concatenate(by_type)
    types_agree = len({int(each.max(initial=0)) for each in by_type}) == 1
    return joined if types_agree else np.zeros_like(joined)


def graph_of_each_row(read: Sequence[Leaf], rows: Rows) -> Array | None:
    """The graph of each row of a set, if some leaf shows it."""
    for leaf in read:
        kind = leaf.part.kind
        if isinstance(kind, Owner) and leaf.part.sides == (rows,):  # [0, 0, 0, 1, 1]
            return to_array(leaf.original_tensor).astype(np.int64)
        if isinstance(kind, Members) and leaf.part.sides == (rows,):  # [[0, 1, 2], [3, 4]]
            return group_of_each(list(map(len, leaf.original)))
        if isinstance(kind, Starts) and Rows(kind.of) == rows:  # [0, 3, 5]
            return group_of_each(np.diff(to_array(leaf.original_tensor).ravel()))
        if isinstance(kind, Size) and Rows(kind.of) == rows:  # [3, 2]
            return group_of_each(to_array(leaf.original_tensor).ravel())
    return None
