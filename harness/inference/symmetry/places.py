"""Lists the places where a call's arrays may refer to the nodes, and renumbers those places.

An array refers to the nodes in one of three ways, and each way is a class of *place*:

- ``Axis``: an axis has a row for each node, as axis 0 of ``x`` of ``[N, F]`` does.
- ``IndexValues``: an integer array holds node ids, as ``edge_index`` of ``[2, E]`` does.
- ``EntryRows``: an array has a row for each stored entry of a sparse adjacency matrix.

The same classes serve for any other set that can be renumbered, such as the edges.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from gnncheck.inference.example.sparse import stored_entries, with_entries

#: The arrays of a call, each by the code that reaches it, such as ``data.x`` or ``self.table``.
Arrays = Mapping[str, Tensor]


@dataclass(frozen=True)
class Axis:
    """One axis of a dense or sparse array."""

    path: str
    axis: int


@dataclass(frozen=True)
class IndexValues:
    """The values of an integer array: all of them, or the slice at ``position`` along ``axis``.

    The sources in an ``edge_index`` of ``[2, E]`` are the slice at position 0 along axis 0.
    """

    path: str
    axis: int | None = None
    position: int = 0

    def of(self, index: Tensor) -> Tensor:
        """These values as a view into ``index``, which is the array at ``path``."""
        return index if self.axis is None else index.select(self.axis, self.position)


@dataclass(frozen=True)
class EntryRows:
    """An array with a row for each stored entry of a sparse ``matrix``, as edge features have.

    Renumbering the matrix sorts its entries anew, and the rows must be reordered to match.
    """

    path: str
    matrix: str


Place = Axis | IndexValues | EntryRows


def places_of_size(arrays: Arrays, size: int) -> Iterator[Place]:
    """Every place that could refer to a set of ``size`` members, going by shapes and values."""
    for path, array in arrays.items():
        axes = [axis for axis, length in enumerate(array.shape) if length == size]
        for axis in axes:
            yield Axis(path, axis)
        is_dense = array.layout == torch.strided
        if is_dense:
            for place in index_slices(path, array):
                if _could_hold_ids(place.of(array), size):
                    yield place
        elif axes:
            yield from _arrays_with_a_row_for_each_entry(arrays, matrix=path)


def index_slices(path: str, array: Tensor) -> list[IndexValues]:
    """The slices of an integer array that may hold ids. Any other array has none.

    A list of pairs or triples gives two or three slices, since each may refer to a different set,
    as in (user, item) or (head, relation, tail). Any other integer array is a single slice.
    """
    is_integer = not (array.is_floating_point() or array.is_complex() or array.dtype == torch.bool)
    if not is_integer or array.numel() == 0:
        return []
    if array.dim() == 2:
        short_axis = 0 if array.shape[0] <= array.shape[1] else 1
        num_slices = array.shape[short_axis]
        if num_slices in (2, 3):
            return [IndexValues(path, short_axis, position) for position in range(num_slices)]
    return [IndexValues(path)]


def _could_hold_ids(index: Tensor, size: int) -> bool:
    """Whether the largest entry is an id below ``size``. Negative entries are taken for padding."""
    return 0 <= int(index.max()) < size


def _arrays_with_a_row_for_each_entry(arrays: Arrays, matrix: str) -> Iterator[EntryRows]:
    num_entries = len(stored_entries(arrays[matrix]).values)
    for path, array in arrays.items():
        if array.layout == torch.strided and array.shape[:1] == (num_entries,):
            yield EntryRows(path, matrix)


def renumbered(arrays: Arrays, places: Collection[Place], order: Tensor) -> dict[str, Tensor]:
    """New arrays for these places, in which node ``i`` is what was node ``order[i]``."""
    changed = {place.path: arrays[place.path].clone() for place in places}

    # Ids are replaced by their new numbers. Values out of range are padding, and stay.
    new_ids = order.argsort()
    for place in places:
        if isinstance(place, IndexValues):
            index = place.of(changed[place.path])  # A view, so writing to it changes the array.
            is_id = (index >= 0) & (index < len(order))
            index[is_id] = new_ids[index[is_id].long()].to(index.dtype)

    # Axes have their rows reordered.
    entry_orders = {}  # For each sparse matrix, the old position of each of its entries.
    for path, array in changed.items():
        axes = [place.axis for place in places if isinstance(place, Axis) and place.path == path]
        if array.layout == torch.strided:
            for axis in axes:
                changed[path] = changed[path].index_select(axis, order)
        else:
            changed[path], entry_orders[path] = _renumbered_matrix(array, axes, order)

    # Rows that belong to a sparse matrix's entries go where those entries went.
    for place in places:
        if isinstance(place, EntryRows) and place.matrix in entry_orders:
            changed[place.path] = changed[place.path][entry_orders[place.matrix]]
    return changed


def _renumbered_matrix(matrix: Tensor, axes: list[int], order: Tensor) -> tuple[Tensor, Tensor]:
    """The new sparse matrix, and for each of its entries the position that it had in the old."""
    index, values = stored_entries(matrix)  # [2, K] and [K, ...]
    index = index.clone()
    num_sparse_axes = len(index)
    for axis in axes:
        if axis < num_sparse_axes:
            index[axis] = order.argsort()[index[axis]]
        else:  # The axis is one of each entry's own features, which come after K in `values`.
            values = values.index_select(1 + axis - num_sparse_axes, order)
    # Building a matrix sorts its entries. Storing 0, 1, 2, ... in them shows where each one goes.
    numbered = with_entries(matrix, index, torch.arange(len(values)))
    return with_entries(matrix, index, values), stored_entries(numbered).values
