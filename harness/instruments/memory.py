"""Knows what each tensor holds, even after a write through another view of its memory.

After ``out[0] = row``, torch has written into the view ``out[0]``, and ``out`` has changed too. So
writes are listed by storage, each with the bytes that it covered, and a tensor is made up of the
writes that overlap it. Time here is a count of the writes so far.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field
from math import prod
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided
from torch import Tensor
from torch.utils._python_dispatch import is_traceable_wrapper_subclass
from torch.utils.weak import WeakIdKeyDictionary

#: To ask NumPy whether two regions overlap, each is made a strided view that starts from this
#: array. The views reach far past its one byte, which is safe because they are never read.
_ANY_BYTE = np.zeros(1, dtype=np.uint8)


class Region(NamedTuple):
    """The bytes of a storage that a tensor covers. The last axis is that of one entry's bytes."""

    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def of(cls, tensor: Tensor) -> "Region":
        size = tensor.element_size()
        strides = [stride * size for stride in tensor.stride()]
        return cls(int(tensor.storage_offset()) * size, (*tensor.shape, size), (*strides, 1))

    def overlaps(self, other: "Region") -> bool:
        return bool(np.shares_memory(self._as_array(), other._as_array()))

    def _as_array(self) -> Any:
        from_offset = as_strided(_ANY_BYTE, (self.offset + 1,), (1,))[self.offset :]
        return as_strided(from_offset, self.shape, self.strides)


#: Stands for all of a tensor that has no storage of its own, such as a sparse one.
_WHOLE = Region(0, (1,), (1,))


@dataclass(frozen=True, eq=False)
class Value:
    """What one tensor held at one time. A write into the tensor gives it a new value.

    A value does not point to those that it was made from, so a long run holds no history.

    Attributes:
        sources: the marks of all the tensors that it was computed from. A *mark* is a label that
            the caller gave to a tensor that it wants to follow, such as a parameter's name.
        region: where in its storage it lay.
    """

    sources: frozenset[Hashable]
    region: Region


@dataclass
class _Storage:
    """The writes into one storage that may still show, oldest first, each with its time."""

    size: int
    writes: list[tuple[int, Value]] = field(default_factory=list)

    def written_since(self, time: int, region: Region) -> list[Value]:
        """The values written after ``time`` that are still visible in a region, oldest first."""
        found: list[Value] = []
        for written_at, value in reversed(self.writes):
            if written_at <= time:
                break
            if value.region == region:
                return [value, *reversed(found)]  # It hides all that was there before.
            if value.region.overlaps(region):
                found.append(value)
        return found[::-1]


class _Sighting(NamedTuple):
    """The value that a tensor had when it was last seen."""

    value: Value
    storage: _Storage
    time: int


class Parts(NamedTuple):
    """The values that make up the tensor in a region, oldest first. Later ones cover earlier."""

    values: list[Value]
    region: Region

    @property
    def is_one_value(self) -> bool:
        """Whether a single value covers just the tensor's bytes, in the same order."""
        return len(self.values) == 1 and self.values[0].region == self.region


class Memory:
    """Tracks tensors' values. Its references are weak, so it keeps no tensor alive."""

    def __init__(self) -> None:
        self._storages = WeakIdKeyDictionary()
        self._sightings = WeakIdKeyDictionary()
        self._time = 0

    def parts(self, tensor: Tensor) -> Parts:
        """The values that make up a tensor now."""
        storage, region = self._locate(tensor)
        last: _Sighting | None = self._sightings.get(tensor)
        # A tensor can move to another storage or region, as by `t_()`.
        if last is None or last.storage is not storage or last.value.region != region:
            return Parts(storage.written_since(0, region), region)

        later = storage.written_since(last.time, region)
        is_overwritten = bool(later) and later[0].region == region
        if is_overwritten:
            return Parts(later, region)
        return Parts([last.value, *later], region)

    def view(self, tensor: Tensor, sources: frozenset[Hashable]) -> Value:
        """Give a new value to a tensor whose memory was not changed."""
        storage, region = self._locate(tensor)
        value = Value(sources, region)
        if not storage.writes:  # It is no view after all, but the first in a new storage.
            self._add_write(storage, value)
        self._sightings[tensor] = _Sighting(value, storage, self._time)
        return value

    def write(self, tensor: Tensor, sources: frozenset[Hashable]) -> Value:
        """Give a new value to a tensor, and so to every other view of the same bytes."""
        storage, region = self._locate(tensor)
        value = Value(sources, region)
        self._add_write(storage, value)
        self._sightings[tensor] = _Sighting(value, storage, self._time)
        return value

    def _add_write(self, storage: _Storage, value: Value) -> None:
        self._time += 1
        covers_storage = prod(value.region.shape) == storage.size
        if covers_storage:
            storage.writes.clear()
        storage.writes.append((self._time, value))

    def _locate(self, tensor: Tensor) -> tuple[_Storage, Region]:
        """The record of the tensor's storage, made on first sight, and its region in there."""
        tensor = unwrapped(tensor)
        owner: Any = tensor
        size, region = 1, _WHOLE
        if tensor.layout == torch.strided and not tensor.is_nested:
            owner = tensor.untyped_storage()
            size, region = owner.nbytes(), Region.of(tensor)
        storage: _Storage | None = self._storages.get(owner)
        if storage is None:
            storage = self._storages[owner] = _Storage(size)
        return storage, region


def unwrapped(tensor: Tensor) -> Tensor:
    """The plain tensor inside a subclass that only wraps one, as PyG's ``EdgeIndex`` does."""
    if type(tensor) is Tensor or not is_traceable_wrapper_subclass(tensor):
        return tensor
    names, _ = tensor.__tensor_flatten__()
    inner: Tensor = getattr(tensor, names[0])
    return unwrapped(inner)


def is_freed(tensor: Tensor) -> bool:
    """Whether a tensor's storage was resized to nothing, as reversible layers do to their input.

    Reading such a tensor crashes the process.
    """
    is_plain = type(tensor) in (Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    return is_plain and tensor.numel() > 0 and not tensor.untyped_storage().nbytes()
