"""Says which entries of the script's arrays a tensor was taken from, to tell labels apart.

    y = torch.load("labels.pt")      # A source array. Each of its entries gets an id.
    batch = y[train_idx].float()     # Its `Origin` gives the ids of the labels that it holds.

A *source array* is any tensor that was not made by indexing, reshaping or joining others. To find
the ids of a tensor's entries, the same indexing is replayed on the ids of its source arrays. That
is done only on demand, so following a large table of features costs next to nothing.
"""

import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnncheck.reference.graphs.graph import Array

#: An id has its entry's position in the low bits, and the number of its source array above them.
_POSITION_BITS = 36
#: Stands for an entry that came from no source array, such as a constant.
NO_ID = -1
#: A data set may join one array for each of its graphs. An origin lists at most this many.
_MOST_SOURCES = 64
#: An index with at most this many entries is copied, so that it can be replayed later.
_LARGEST_COPIED_INDEX = 100_000

_source_numbers = count(1)


def source_numbers_of(ids: Array) -> Array:
    """For each id, the ``number`` of the source array that its entry is in."""
    return ids >> _POSITION_BITS


def positions_of(ids: Array) -> Array:
    """For each id, the position of its entry in its source array."""
    return ids & ((1 << _POSITION_BITS) - 1)


def ids_at(source_number: int, positions: Any) -> Any:
    """The ids of the entries at these positions of a source array."""
    return (source_number << _POSITION_BITS) + positions


class SourceArray:
    """An array that the script takes data from. This object lives as long as any of that data.

    Attributes:
        tensor: a weak reference to the array itself.
        first_step: how many backward passes had run when it was first seen.
        may_be_in_a_loss: whether it went into a computation with weights, while gradients were on.
        last_trained_run: the number of the latest training run whose loss used its entries.
    """

    __slots__ = (
        *("__weakref__", "axes", "dtype", "first_step", "last_trained_run", "length"),
        *("may_be_in_a_loss", "number", "tensor"),
    )

    def __init__(self, tensor: Tensor, first_step: int) -> None:
        self.number = next(_source_numbers)
        self.tensor = weakref.ref(tensor)
        self.first_step = first_step
        self.length = tensor.shape[0] if tensor.dim() else 1
        self.dtype, self.axes = tensor.dtype, tensor.dim()
        self.may_be_in_a_loss = False
        self.last_trained_run: int | None = None


class BatchSlice(NamedTuple):
    """Says that a tensor is ``items[start:stop]``, out of ``total`` items."""

    start: int
    total: int


class Origin:
    """Where the entries of one tensor came from.

    Args:
        replay: computes the id of each entry, in the tensor's shape.
        parents: the origins of the tensors that it was made from.

    Attributes:
        sources: the source arrays that its entries are from.
        depth: how many operations lie between those arrays and it.
        whole_parents: the parents, if it holds all their entries, as after a copy or a ``cat``.
        is_mask: whether it is, or was converted from, a tensor of booleans.
        hides_entries: whether a mask replaced some of its entries by a constant.
        joins_rows: whether the rows of several tensors were put end to end, as in a batch.
        graph_sizes: if it is from such a batch, how many rows each of those tensors had.
    """

    __slots__ = (
        *("_ids", "_replay", "_was_replayed", "batch_slice", "depth", "graph_sizes"),
        *("hides_entries", "is_mask", "joins_rows", "shape", "sources", "whole_parents"),
    )

    def __init__(
        self, tensor: Tensor, replay: Callable[[], Tensor], parents: Sequence["Origin"] = ()
    ) -> None:
        self._replay = replay
        self._ids: Tensor | None = None
        self._was_replayed = False
        self.shape = tensor.shape
        self.sources: frozenset[SourceArray] = frozenset()
        self.depth: int = 0
        self.whole_parents: Sequence[Origin] = ()
        self.is_mask: bool = tensor.dtype == torch.bool
        self.hides_entries: bool = False
        self.joins_rows: bool = False
        self.graph_sizes: Sequence[int] = ()
        self.batch_slice: BatchSlice | None = None
        if not parents:
            return
        first = parents[0]
        self.sources, self.depth = first.sources, first.depth + 1
        self.is_mask = self.is_mask or first.is_mask
        self.hides_entries = first.hides_entries
        self.joins_rows, self.graph_sizes = first.joins_rows, first.graph_sizes
        self.batch_slice = first.batch_slice
        if len(parents) > 1:
            self.sources = _oldest(self.sources.union(*{parent.sources for parent in parents}))
            self.depth = max(parent.depth for parent in parents) + 1

    def ids(self) -> Tensor:
        """The id of each entry, in the tensor's shape. Do not write into it."""
        if self._ids is not None:
            return self._ids
        ids = self._replay()
        # Most origins are asked once, and a cache would only take memory. One that is asked twice
        # is likely to be asked often, such as the array from which each graph's label is picked.
        if self._was_replayed:
            self._ids = ids
        self._was_replayed = True
        return ids

    def whole_sources(self) -> Iterator[Tensor]:
        """The source arrays that the tensor holds in full, with nothing left out or hidden."""
        for parent in self.whole_parents:
            yield from parent.whole_sources()
        if not self.depth:
            for source in self.sources:
                tensor = source.tensor()
                if tensor is not None and tensor.shape == self.shape:
                    yield tensor

    def ids_from(self, sources: frozenset[SourceArray]) -> Array:
        """Its ids as a flat array, skipping any parent that holds nothing of these sources."""
        if self.sources.isdisjoint(sources):
            return np.empty(0, np.int64)
        if self.whole_parents:
            return np.concatenate([parent.ids_from(sources) for parent in self.whole_parents])
        return self.ids().numpy().ravel()


def _oldest(sources: frozenset[SourceArray]) -> frozenset[SourceArray]:
    if len(sources) <= _MOST_SOURCES:
        return sources
    return frozenset(sorted(sources, key=lambda source: source.number)[:_MOST_SOURCES])


def view_of(source: SourceArray, tensor: Tensor) -> Origin:
    """The origin of a source array itself, or of a view of its memory."""
    first_id = ids_at(source.number, int(tensor.storage_offset()))
    shape, strides = tensor.shape, tensor.stride()

    def replay() -> Tensor:
        if shape.numel() == 1:  # A fast path for the label of one graph.
            return torch.full(shape, first_id, device="cpu")
        ids = np.array(first_id)
        for size, stride in zip(shape, strides, strict=True):
            ids = ids[..., None] + np.arange(size) * stride
        return torch.from_numpy(ids)

    origin = Origin(tensor, replay)
    origin.sources = frozenset([source])
    return origin


def reshaped(parent: Origin, result: Tensor) -> Origin:
    """The origin of a copy, of a new shape or dtype, or of a function of each entry alone."""
    shape = result.shape
    origin = Origin(result, lambda: parent.ids().reshape(shape), [parent])
    origin.whole_parents = [parent]
    return origin


def one_hot(parent: Origin, result: Tensor) -> Origin:
    """The origin of a one-hot code. Each entry of a row has the id of the label that it encodes."""
    shape = result.shape
    origin = Origin(result, lambda: parent.ids().reshape(*shape[:-1], 1).expand(shape), [parent])
    origin.whole_parents = [parent]
    return origin


def masked(parent: Origin, keep: Tensor, result: Tensor) -> Origin:
    """The origin of a tensor whose entries became a constant wherever ``keep`` is zero."""
    shape, is_kept = result.shape, keep.detach().cpu() != 0
    origin = Origin(
        result, lambda: torch.where(is_kept, parent.ids(), NO_ID).expand(shape), [parent]
    )
    origin.hides_entries = True
    return origin


def joined(parents: Sequence[Origin], axis: int, result: Tensor, is_stacked: bool) -> Origin:
    """The origin of the result of ``cat``, or of ``stack``."""
    join = torch.stack if is_stacked else torch.cat
    origin = Origin(result, lambda: join([each.ids() for each in parents], axis), parents)
    origin.whole_parents = parents
    if axis == 0:
        origin.joins_rows |= len(parents) > 1
        origin.graph_sizes = [1 if is_stacked else each.shape[0] for each in parents]
    return origin


def indexed(
    parent: Origin,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    result: Tensor,
    part: int | None = None,
) -> Origin:
    """The origin of ``function(parent, *args, **kwargs)``, which picks or reorders entries.

    If the function returns several tensors, as ``split`` does, ``part`` says which is meant.
    """
    saved_args = _saved(tuple(args)) if args else ()
    saved_kwargs = {name: _saved(value) for name, value in kwargs.items() if name != "out"}

    def replay() -> Tensor:
        keywords = {name: _restored(value) for name, value in saved_kwargs.items()}
        returned = function(parent.ids(), *_restored(saved_args), **keywords)
        ids: Tensor = returned if part is None else returned[part]
        return ids

    return Origin(result, replay, [parent])


def written(target: Origin, index: Any, value: Origin | None, result: Tensor) -> Origin:
    """The origin of the target after ``target[index] = value``. None stands for a constant."""
    saved_index = _saved(index)

    def replay() -> Tensor:
        ids = target.ids().clone()
        ids[_restored(saved_index)] = NO_ID if value is None else value.ids()
        return ids

    return Origin(result, replay, [target] if value is None else [target, value])


class _SavedTensor(NamedTuple):
    """A copy of an index, or a large index itself with torch's count of the writes into it."""

    tensor: Tensor
    version: int | None


def _saved(index: Any) -> Any:
    """An index in a form that the script cannot change unnoticed, as by shuffling it in place."""
    if isinstance(index, Tensor):
        if index.numel() <= _LARGEST_COPIED_INDEX or index.is_inference():
            return _SavedTensor(index.detach().clone(), version=None)
        return _SavedTensor(index, index._version)
    if isinstance(index, tuple):
        return tuple(_saved(each) for each in index)
    if isinstance(index, list | np.ndarray):
        return index.copy()
    return index


def _restored(index: Any) -> Any:
    """The index that :func:`_saved` was given, on the CPU."""
    if isinstance(index, _SavedTensor):
        if index.version is not None and index.tensor._version != index.version:
            raise LookupError("an index was changed after its use")
        return index.tensor.cpu()
    if isinstance(index, tuple):
        return tuple(_restored(each) for each in index)
    return index
