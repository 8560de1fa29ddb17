"""Finds the edges of a model's one graph, and the arrays that lose an entry when one is dropped."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from gnncheck.inference.example.sparse import stored_entries
from gnncheck.inference.fixed.calls import Matrix
from gnncheck.inference.fixed.example import HeldExample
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
    """The edges of the edge list, with the axes that have an entry for each of them."""
    # A line is a row or a column of an index. Of a triple's three, the relation counts no nodes.
    lines = [line for line in reading.nodes.ends if line in starts]
    if len(lines) < 2:
        return NO_EDGES
    arrays, lines = reading.example.arrays, [lines[0], lines[-1]]
    ends = torch.stack([line.of(arrays[line.path]).long() + starts[line] for line in lines])

    # A row of [2, E] runs along axis 1, and a column or a plain vector along axis 0.
    along_list = {Axis(line.path, 1 if line.axis == 0 else 0) for line in lines}
    as_long = _axes_as_long_as(ends, arrays) - starts.keys()
    axes = _moving_with(along_list, as_long, reading.example, num_edges=ends.shape[1])
    return Edges(ends, tuple(sorted(axes, key=repr)), are_held=reading.nodes.has_held_list)


def _axes_as_long_as(ends: Tensor, arrays: Mapping[str, Tensor]) -> set[Axis]:
    """Of values on the edges, ``[E, ...]``, and of a second list of their ends, ``[2, E]``."""
    dense = {path: array for path, array in arrays.items() if array.layout == torch.strided}
    of_values = {Axis(path, 0) for path, array in dense.items() if len(array) == ends.shape[1]}
    return of_values | {Axis(path, 1) for path, array in dense.items() if array.shape == ends.shape}


def _moving_with(
    along_list: set[Axis], as_long: set[Axis], example: HeldExample, num_edges: int
) -> set[Axis]:
    """The list's own axes, and those of the same length that must be reordered with them."""
    candidates = along_list | as_long
    if candidates == along_list:
        return along_list
    search = SymmetrySearch(example)
    found = search.find_symmetry(num_edges, along_list, candidates)
    if found is None:  # The model relies on the order of its edges, so the lengths must decide.
        return candidates
    with_effect = search.places_that_matter(candidates, num_edges)
    return {axis for axis in candidates if axis in found.places or axis not in with_effect}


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
