"""Finds the edges of a model's one graph, and the arrays that lose an entry when one is dropped."""

from typing import NamedTuple

import torch
from torch import Tensor

from gnncheck.inference.example.sparse import stored_entries
from gnncheck.inference.fixed.calls import Matrix
from gnncheck.inference.fixed.holdings import HELD
from gnncheck.inference.fixed.nodes import is_dense_graph, is_sparse_matrix
from gnncheck.inference.fixed.reading import FixedReading
from gnncheck.inference.symmetry.places import Axis, Place
from gnncheck.inference.symmetry.search import SymmetrySearch


class Edges(NamedTuple):
    """The edges of a graph, and where they are stored.

    Attributes:
        ends: ``[2, E]``.
        axes: if they come from an edge list, the axes that have an entry for each edge.
        matrices: otherwise, the adjacency matrices that they come from.
        are_held: whether the model holds them, and is not given them in the call.
    """

    ends: Tensor
    axes: tuple[Axis, ...] = ()
    matrices: tuple[Matrix, ...] = ()
    are_held: bool = False


NO_EDGES = Edges(torch.empty(2, 0, dtype=torch.int64))


def find_edges(reading: FixedReading) -> Edges:
    """The edges in the call or held by the model, with all the nodes numbered as one set.

    A graph's sides, such as users and items, may each count from 0. So ``starts`` has the first
    node for each place (an axis, or the values of an index) that numbers nodes.
    """
    if reading.nodes.copies > 1:  # The call is a batch of copies of the graph.
        return NO_EDGES
    starts = {place: block.start for block in reading.numbering.blocks for place in block.places}
    return _of_list(reading, starts) if reading.nodes.ends else _of_matrices(reading, starts)


def _of_list(reading: FixedReading, starts: dict[Place, int]) -> Edges:
    """The edges of an edge list, and the axes that have an entry for each edge.

    Axes of that length are proposed. If the model lets some be permuted along with the list, only
    those are kept, together with any whose order cannot affect the outputs.
    """
    arrays = reading.example.arrays
    # Each vector has one end of every edge, as a row of ``edge_index`` does.
    vectors = [each for each in reading.nodes.ends if each in starts]
    if len(vectors) < 2:
        return NO_EDGES
    vectors = [vectors[0], vectors[-1]]
    ends = torch.stack([each.of(arrays[each.path]).long() + starts[each] for each in vectors])
    count = ends.shape[1]

    # A row of a matrix runs along axis 1, and a column or a plain vector along axis 0.
    of_list = {Axis(each.path, 0 if each.axis is None else 1 - each.axis) for each in vectors}
    # Values on the edges are [E, ...], and a second list of their ends is [2, E].
    proposed = of_list | {
        Axis(path, axis)
        for path, array in arrays.items()
        for axis, length in enumerate(array.shape)
        if length == count and array.layout == torch.strided and Axis(path, axis) not in starts
        if axis == 0 or array.shape == ends.shape
    }
    search = SymmetrySearch(reading.example)
    found = search.nearest(count, of_list, proposed) if len(proposed) > len(of_list) else None
    if found is not None:
        without_effect = proposed - set(search.telling(proposed, count))
        permuted_with_list = {place for place in found.places if isinstance(place, Axis)}
        proposed = without_effect | permuted_with_list
    return Edges(ends, tuple(sorted(proposed, key=repr)), are_held=reading.nodes.has_held_list)


def _of_matrices(reading: FixedReading, starts: dict[Place, int]) -> Edges:
    """The edges of all the adjacency matrices together, without self-loops or repeats."""
    matrices, entries = [], []
    for path, array in reading.example.arrays.items():
        axes = [Axis(path, array.dim() - 2), Axis(path, array.dim() - 1)]
        if path in reading.example.weights or not all(axis in starts for axis in axes):
            continue
        if is_sparse_matrix(array):
            indices = stored_entries(array).indices
        elif is_dense_graph(array):
            indices = array.nonzero().T
        else:
            continue
        first = [starts[axis] for axis in axes]
        matrices.append(Matrix(path, *first))
        entries.append(indices[-2:] + torch.tensor(first)[:, None])
    if not matrices:
        return NO_EDGES

    count = reading.nodes.count
    sources, targets = torch.cat(entries, dim=1)
    keys = (sources * count + targets)[sources != targets].unique()  # One number for each pair.
    ends = torch.stack([keys // count, keys % count])
    return Edges(ends, matrices=tuple(matrices), are_held=matrices[0].path.startswith(HELD))
