"""Finds the edges of a model's one graph, and the arrays that change when an edge is dropped.

The edges are in an edge list or in adjacency matrices, which the model stores or is given.

By now it is known where the arrays refer to the nodes. Each such *place* is an ``Axis`` with a row
for each node, or a row or column of an index that holds node ids. A place may cover only a *block*
of the nodes, as item ids do: with 3 users before the items, item 0 is node 3. The edges that are
found here always number all the nodes as one range.
"""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from gnncheck.inference.example.sparse import stored_entries
from gnncheck.inference.fixed.adjacency import Adjacency
from gnncheck.inference.fixed.array_types import is_dense_adjacency, is_sparse_matrix
from gnncheck.inference.fixed.example import HeldExample
from gnncheck.inference.fixed.holdings import is_held
from gnncheck.inference.fixed.reading import FixedReading
from gnncheck.inference.symmetry.places import Axis, Place
from gnncheck.inference.symmetry.search import SymmetrySearch

#: For each place that refers to nodes, the node that its row 0 or its id 0 stands for.
_FirstNodes = Mapping[Place, int]


class Edges(NamedTuple):
    """The edges of a graph, and where they are stored.

    Attributes:
        edge_index: ``[2, E]``.
        axes: if the edges come from an edge list, every axis that has an entry for each edge.
        matrices: otherwise, the adjacency matrices that they come from.
        are_held: whether the model stores the edges, and is not given them in the call.
    """

    edge_index: Tensor
    axes: tuple[Axis, ...] = ()
    matrices: tuple[Adjacency, ...] = ()
    are_held: bool = False


#: Stands for a graph none of whose edges can be dropped.
NO_EDGES = Edges(torch.empty(2, 0, dtype=torch.int64))


def find_edges(reading: FixedReading) -> Edges:
    """The edges that the model is given or stores, or else ``NO_EDGES``."""
    if reading.nodes.copies > 1:  # The arrays hold several copies of the graph, as a batch does.
        return NO_EDGES
    blocks = reading.numbering.blocks
    first_nodes = {place: block.start for block in blocks for place in block.places}
    if reading.nodes.edge_list:
        return _from_edge_list(reading, first_nodes)
    return _from_matrices(reading, first_nodes)


def _from_edge_list(reading: FixedReading, first_nodes: _FirstNodes) -> Edges:
    arrays = reading.example.arrays
    # In triples of (head, relation, tail), the column of relations holds no node ids.
    with_node_ids = [place for place in reading.nodes.edge_list if place in first_nodes]
    if len(with_node_ids) < 2:
        return NO_EDGES
    ends = [with_node_ids[0], with_node_ids[-1]]  # The sources and the targets.
    edge_index = torch.stack([end.of(arrays[end.path]).long() + first_nodes[end] for end in ends])

    # An end is a row of [2, E] if its `axis` is 0, and the edges then run along axis 1. Otherwise
    # it is a column of [E, 2] or a plain vector, and the edges run along axis 0.
    own_axes = {Axis(end.path, 1 if end.axis == 0 else 0) for end in ends}
    # An axis that is known to be the nodes' is not the edges', though it may be as long.
    other_axes = _axes_as_long_as(edge_index, arrays) - first_nodes.keys()
    axes = _axes_of_edges(own_axes, other_axes, reading.example, num_edges=edge_index.shape[1])
    in_order = tuple(sorted(axes, key=repr))
    return Edges(edge_index, axes=in_order, are_held=reading.nodes.edge_list_is_held)


def _axes_as_long_as(edge_index: Tensor, arrays: Mapping[str, Tensor]) -> set[Axis]:
    """The axes of length E in arrays of ``[E, ...]``, as edge features are, or of ``[2, E]``."""
    axes = set()
    for path, array in arrays.items():
        if array.layout != torch.strided:
            continue
        if len(array) == edge_index.shape[1]:
            axes.add(Axis(path, 0))
        if array.shape == edge_index.shape:
            axes.add(Axis(path, 1))
    return axes


def _axes_of_edges(
    own_axes: set[Axis], other_axes: set[Axis], example: HeldExample, num_edges: int
) -> set[Axis]:
    """The edge list's own axes, and those of the other axes that really have a row for each edge.

    An axis may have that length by chance. So the edge list is shuffled, and a search finds which
    other axes must be shuffled with it for the model's outputs to stay the same.
    """
    candidates = own_axes | other_axes
    if candidates == own_axes:
        return own_axes
    search = SymmetrySearch(example)
    shuffled_together = search.find_symmetry(num_edges, required=own_axes, proposed=candidates)
    if shuffled_together is None:  # The model relies on the order of its edges, so go by length.
        return candidates
    # The search says nothing of an array that is constant or unread, such as weights that are all
    # 1. That array is kept, since the model may raise if it stays longer than the edge list.
    tested = search.places_that_matter(candidates, num_edges)
    return {axis for axis in candidates if axis in shuffled_together.places or axis not in tested}


def _from_matrices(reading: FixedReading, first_nodes: _FirstNodes) -> Edges:
    """The edges of all the untrained adjacency matrices together, without self-loops or repeats."""
    matrices, edges_of_each = [], []
    for path, array in reading.example.arrays.items():
        rows, columns = Axis(path, array.dim() - 2), Axis(path, array.dim() - 1)
        has_nodes_on_both = rows in first_nodes and columns in first_nodes
        if path in reading.example.weights or not has_nodes_on_both:
            continue
        if is_sparse_matrix(array):
            indices = stored_entries(array).indices  # [array.dim(), entries]
        elif is_dense_adjacency(array):
            indices = array.nonzero().T
        else:
            continue
        matrix = Adjacency(path, first_nodes[rows], first_nodes[columns])
        matrices.append(matrix)
        offsets = torch.tensor([[matrix.first_row], [matrix.first_column]])  # [2, 1]
        edges_of_each.append(indices[-2:] + offsets)
    if not matrices:
        return NO_EDGES

    # Writing each edge as a single number lets `unique` drop the repeats.
    num_nodes = reading.nodes.count
    sources, targets = torch.cat(edges_of_each, dim=1)
    keys = (sources * num_nodes + targets)[sources != targets].unique()
    edge_index = torch.stack([keys // num_nodes, keys % num_nodes])
    return Edges(edge_index, matrices=tuple(matrices), are_held=is_held(matrices[0].path))
