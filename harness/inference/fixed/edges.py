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
    """``ends`` is ``[2, E]``. They come from a list with these ``axes``, or from ``matrices``."""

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
    if reading.nodes.copies > 1:
        return NO_EDGES
    starts = {place: block.start for block in reading.numbering.blocks for place in block.places}
    return _of_list(reading, starts) if reading.nodes.ends else _of_matrices(reading, starts)


def _of_list(reading: FixedReading, starts: dict[Place, int]) -> Edges:
    """The edges of an edge list, and the axes that have an entry for each edge.

    Axes of that length are proposed. If the model lets some be permuted along with the list, only
    those are kept, together with any whose order cannot affect the outputs.
    """
    arrays = reading.example.arrays
    lines = [line for line in reading.nodes.ends if line in starts]
    if len(lines) < 2:
        return NO_EDGES
    lines = [lines[0], lines[-1]]
    ends = torch.stack([line.of(arrays[line.path]).long() + starts[line] for line in lines])
    count = ends.shape[1]

    own = {Axis(line.path, 0 if line.axis is None else 1 - line.axis) for line in lines}
    # Values on the edges are [E, ...], and a second list of their ends is [2, E].
    proposed = own | {
        Axis(path, axis)
        for path, array in arrays.items()
        for axis, length in enumerate(array.shape)
        if length == count and array.layout == torch.strided and Axis(path, axis) not in starts
        if axis == 0 or array.shape == ends.shape
    }
    search = SymmetrySearch(reading.example)
    found = search.nearest(count, own, proposed) if len(proposed) > len(own) else None
    if found is not None:
        idle = proposed - set(search.telling(proposed, count))
        proposed = idle | {place for place in found.places if isinstance(place, Axis)}
    return Edges(ends, tuple(sorted(proposed, key=repr)), are_held=reading.nodes.has_held_list)


def _of_matrices(reading: FixedReading, starts: dict[Place, int]) -> Edges:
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
