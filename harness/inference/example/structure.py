"""The *frame* of an example: the nodes, edges and graphs that its arrays describe.

A leaf is one tensor of the example. Once it is *read*, ``leaf.part`` is its field, whose ``kind``
says what it holds. ``leaf.original`` is as the user gave it, ``given`` the same as a tensor, and
``array`` in NumPy. A ``Rows`` names a *set*, such as the nodes, one type of them, or the faces. A
field's ``sides`` are the sets along its leading axes: one for features, and two for a matrix.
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
    """All the graphs as one union, in which nodes and edges of one type are numbered together.

    Attributes:
        sizes: the number of rows of each set, and of each type.
        owner: the graph of each node.
        mask: ``[graphs, widest]``, true for real nodes, if the tensors have an axis for graphs.
        marked: whether the example says where each graph ends.
        sizes_vary: whether the user gave other graphs, with other numbers of nodes.
        order: for each set whose rows are sorted, what they are sorted by.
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
        return self.real_nodes is not None

    @property
    def num_graphs(self) -> int:
        return (
            len(self.real_nodes)
            if self.real_nodes is not None
            else int(self.graph_of_node.max(initial=0)) + 1
        )

    @property
    def node_axis_length(self) -> int:
        """The length of an axis for nodes."""
        return self.num_nodes if self.real_nodes is None else int(self.real_nodes.shape[1])

    def sets_of_size(self, size: int, prefers_edges: bool = False) -> list[Rows]:
        """The sets and types with so many rows, the likeliest first."""
        ranks = {"edge": 0, "node": 1} if prefers_edges else {"node": 0, "edge": 1}
        found = [rows for rows, count in self.sizes.items() if count == size]
        return sorted(found, key=lambda rows: ranks.get(rows.name, len(ranks)))

    def possible_sets(self, leaf: Leaf, size: int) -> list[Rows]:
        """The sets of this size that a leaf's rows may be, the likeliest by its name first.

        Where trials have shown whether the leaf has an axis for the nodes, only those that agree.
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


def rows_of(leaf: Leaf, mask: Array | None = None) -> Array:
    """The values of a leaf that is read, with one row for each real row of the union."""
    if isinstance(leaf.part.kind, SparseEdges):
        return to_array(stored_entries(leaf.original_tensor).values)
    values = leaf.part.rows_first(to_array(leaf.original_tensor.to_dense()))
    if isinstance(leaf.part.layout, Padded) and mask is not None:
        return np.asarray(values[mask])
    return values[None] if leaf.part.layout == Single() else np.atleast_1d(values)


def entries_of(matrix: torch.Tensor, mask: Array | None, absent: Any = 0.0) -> Entries:
    """What is not ``absent`` in a matrix whose node axes come first, numbered as in the union."""
    if matrix.layout != torch.strided:
        index, values = map(to_array, stored_entries(matrix.to_sparse_coo()))
        return Entries(index[:, values != 0], values[values != 0], absent)
    stack = to_array(matrix) if mask is not None else to_array(matrix)[None]
    present = (stack != np.asarray(absent)).any(axis=tuple(range(3, stack.ndim)))
    if mask is None:
        return Entries(np.array(present[0].nonzero()), stack[present], absent)
    present &= mask[:, :, None] & mask[:, None]
    graph, row, column = present.nonzero()
    number = np.cumsum(mask).reshape(mask.shape) - 1
    return Entries(np.stack([number[graph, row], number[graph, column]]), stack[present], absent)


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
    """The frame that the leaves read so far describe.

    They may not show the ``known`` sizes yet, nor the graphs and the padded size in ``stack``.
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

    mask = _mask(read, stack)
    if mask is None:
        owner = _owner(read, node_sets, sizes)
    else:
        owner = mask.nonzero()[0]
        sizes[Rows("node")] = len(owner)
    marked = mask is not None or any(leaf.part.kind.marks_graphs for leaf in read)
    return Structure(sizes, owner, edges, mask, marked, node_types, relations)


def nodes_at_ends(relation: Any) -> tuple[Rows, Rows]:
    """The sets that a relation's sources and targets are in. None is an untyped graph's."""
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


def _mask(read: Sequence[Leaf], stack: tuple[int, ...] | None) -> Array | None:
    """``[graphs, side]``, true for real nodes. None if the arrays have no axis for graphs."""
    for leaf in read:
        if isinstance(leaf.part.layout, Padded):
            stack = leaf.part.rows_first(to_array(leaf.original_tensor)).shape[:2]
    if stack is None:
        return None
    graphs, side = stack
    for leaf in read:
        kind = leaf.part.kind
        if isinstance(kind, Mask) and leaf.part.rows == Level.NODE:
            return np.asarray(
                (to_array(leaf.original_tensor).reshape(graphs, side) != 0) ^ kind.inverted
            )
        if isinstance(kind, KeyMask):
            keys = leaf.array.reshape(graphs, -1, kind.tokens + side)[:, 0, kind.tokens :]
            return np.asarray(keys == kind.real)
        if kind == Size():
            return np.asarray(np.arange(side) < to_array(leaf.original_tensor).reshape(graphs, 1))
    return np.ones((graphs, side), dtype=bool)


def _sizes(read: Sequence[Leaf]) -> dict[Rows, int]:
    """The number of rows of each set, as far as these leaves show it."""
    sizes: dict[Rows, int] = {}
    for leaf in read:
        part = leaf.part
        if isinstance(part.kind, Count) and part.kind.of != Level.GRAPH:  # num_nodes=7
            sizes.setdefault(Rows(part.kind.of, part.kind.type), int(leaf.original_tensor))
        elif isinstance(part.kind, EdgeOffsets):  # CSR's [N + 1] offsets.
            sizes[Rows("node")] = leaf.shape[0] - 1
        elif isinstance(part.kind, SparseEdges):
            sizes[part.sides[0]] = len(stored_entries(leaf.original_tensor).values)
            height, width = leaf.shape[:2]
            lengths = (width, height) if part.kind.transposed else (height, width)
            sizes.update(zip(nodes_at_ends(part.type), lengths, strict=True))
        elif isinstance(part.layout, ByTarget):  # A list of neighbours for each node.
            sizes[Rows("node")], sizes[Rows("edge")] = len(leaf.original), leaf.shape[0]
        elif (
            leaf.original_tensor.dim()
            and part.rows != Level.GRAPH
            and not isinstance(part.layout, Padded)
        ):
            counts = [
                leaf.original_tensor.shape[axis] for axis in part.axes or range(len(part.sides))
            ]
            if part.is_flat:  # [N * F]
                counts[0] //= part.row_shape[0]
            sizes.update(zip(part.sides, counts, strict=True))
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


def _owner(read: Sequence[Leaf], node_sets: Sequence[Rows], sizes: dict[Rows, int]) -> Array:
    """The graph of each node. All are in graph 0, unless the types agree on the last graph."""
    owners = []
    for nodes in node_sets:
        found = owner_of_rows(read, nodes)
        owners.append(np.zeros(sizes[nodes], np.int64) if found is None else found)
    last_graphs = {int(owner.max(initial=0)) for owner in owners}
    joined = np.concatenate(owners)
    return joined if len(last_graphs) == 1 else np.zeros_like(joined)


def owner_of_rows(read: Sequence[Leaf], rows: Rows) -> Array | None:
    """The graph of each row of a set, if some leaf says so."""
    for leaf in read:
        kind = leaf.part.kind
        if isinstance(kind, Owner) and leaf.part.sides == (rows,):
            return to_array(leaf.original_tensor).astype(np.int64)
        if isinstance(kind, Members) and leaf.part.sides == (rows,):
            return group_of_each(list(map(len, leaf.original)))
        if isinstance(kind, Starts) and Rows(kind.of) == rows:
            return group_of_each(np.diff(to_array(leaf.original_tensor).ravel()))
        if isinstance(kind, Size) and Rows(kind.of) == rows:
            return group_of_each(to_array(leaf.original_tensor).ravel())
    return None
