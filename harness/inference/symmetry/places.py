"""The places in a call that a set of rows could number, and how to renumber them."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from gnncheck.inference.example.sparse import stored_entries, with_entries

#: The arrays of a call, each by the code that reaches it, such as ``data.x`` or ``self.table``.
Arrays = Mapping[str, Tensor]


@dataclass(frozen=True)
class Axis:
    """One axis of an array, dense or sparse. ``x`` of ``[N, F]`` has the nodes on axis 0."""

    path: str
    axis: int


@dataclass(frozen=True)
class Values:
    """The values of an index, or only those in one ``line`` along an ``axis``.

    The sources in an ``edge_index`` of ``[2, E]`` are line 0 along axis 0.
    """

    path: str
    axis: int | None = None
    line: int = 0

    def of(self, index: Tensor) -> Tensor:
        return index if self.axis is None else index.select(self.axis, self.line)


@dataclass(frozen=True)
class Follower:
    """An array with a row for each stored entry of a sparse ``matrix``, as edge features have.

    Renumbering the matrix sorts its entries anew, and these rows go with them.
    """

    path: str
    matrix: str


Place = Axis | Values | Follower


def places_of_size(arrays: Arrays, size: int) -> Iterator[Place]:
    """All that a set of so many rows could number."""
    for path, array in arrays.items():
        axes = [axis for axis, length in enumerate(array.shape) if length == size]
        yield from (Axis(path, axis) for axis in axes)
        if array.layout == torch.strided:
            yield from (place for place in lines_of(path, array) if _fits(place.of(array), size))
        elif axes:
            yield from _followers(arrays, path)


def lines_of(path: str, array: Tensor) -> list[Values]:
    """The parts of an index that may each name rows of another set, as a triple's columns do."""
    is_index = not (array.is_floating_point() or array.is_complex() or array.dtype == torch.bool)
    if not is_index or array.numel() == 0:
        return []
    if array.dim() == 2:
        axis = 0 if array.shape[0] <= array.shape[1] else 1
        is_pairs_or_triples = array.shape[axis] in (2, 3)
        if is_pairs_or_triples:
            return [Values(path, axis, line) for line in range(array.shape[axis])]
    return [Values(path)]


def _fits(index: Tensor, size: int) -> bool:
    """Whether its largest entry names one of so many rows. A negative entry stands for none."""
    return 0 <= int(index.max()) < size


def _followers(arrays: Arrays, matrix: str) -> Iterator[Follower]:
    count = len(stored_entries(arrays[matrix]).values)
    for path, array in arrays.items():
        if array.layout == torch.strided and array.shape[:1] == (count,):
            yield Follower(path, matrix)


def renumbered(arrays: Arrays, places: Collection[Place], order: Tensor) -> dict[str, Tensor]:
    """The arrays that change when row ``i`` of a set becomes what was row ``order[i]``."""
    changed = {place.path: arrays[place.path].clone() for place in places}
    new_numbers = order.argsort()
    for place in places:
        if isinstance(place, Values):
            index = place.of(changed[place.path])
            names_a_row = (index >= 0) & (index < len(order))
            index[names_a_row] = new_numbers[index[names_a_row].long()].to(index.dtype)

    entry_orders = {}
    for path, array in changed.items():
        axes = [place.axis for place in places if isinstance(place, Axis) and place.path == path]
        if array.layout == torch.strided:
            for axis in axes:
                changed[path] = changed[path].index_select(axis, order)
        else:
            changed[path], entry_orders[path] = _renumbered_matrix(array, axes, order)

    for place in places:
        if isinstance(place, Follower) and place.matrix in entry_orders:
            changed[place.path] = changed[place.path][entry_orders[place.matrix]]
    return changed


def _renumbered_matrix(matrix: Tensor, axes: list[int], order: Tensor) -> tuple[Tensor, Tensor]:
    """The new matrix, and for each of its entries the place that it had in the old one."""
    index, values = stored_entries(matrix)  # [2, K] and [K, ...]
    index = index.clone()
    for axis in axes:
        if axis < len(index):
            index[axis] = order.argsort()[index[axis]]
        else:  # An axis of each entry's own features.
            values = values.index_select(1 + axis - len(index), order)
    old_places = stored_entries(with_entries(matrix, index, torch.arange(len(values)))).values
    return with_entries(matrix, index, values), old_places
