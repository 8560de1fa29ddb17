"""Follows single entries of integer tensors, as operations pick, reorder and join them.

Each entry (element) of a tensor such as an edge list gets a unique number. Every operation that
moves the entries is then repeated on a tensor of their numbers. If ``edge_index`` is numbered
``[[0, 1, 2], [3, 4, 5]]``, for example, ``edge_index[1]`` has the numbers ``[3, 4, 5]``. So when a
model indexes with a tensor, that tensor's numbers tell which original entries it is made of.
"""

from math import prod
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from gnncheck.instruments.memory import Value, unwrapped
from gnncheck.instruments.recorder import Operation, tensors_in

#: Operations that are no views, and only move the entries of their first argument.
_MOVES = {
    *("index", "index_select", "gather", "masked_select", "clone", "_to_copy", "_unsafe_view"),
    *("flip", "roll", "repeat", "cat", "stack", "unbind", "split", "split_with_sizes"),
}
#: Operations that are not pointwise, but whose entries are taken to come from the same places.
#: That is not exact for a sort, whose result still has all the entries, if in another order.
_LIKE_POINTWISE = {"sort", "masked_fill", "masked_fill_"}
_RESHAPES = {"view", "_unsafe_view"}
_SHIFTS = {"add", "add_", "sub", "sub_"}


class Origins(NamedTuple):
    """Where the entries of a tensor came from.

    Attributes:
        numbers: in the tensor's shape, the number of the entry that each came from, or -1.
        shifted: whether anything was added to or subtracted from the entries on the way.
    """

    numbers: Tensor
    shifted: bool = False

    def without_copies(self) -> Tensor:
        """The numbers with each expanded axis cut to length 1.

        An index is often expanded to the width of the features, so that its columns are all equal.
        """
        kept = [slice(None) if stride else slice(1) for stride in self.numbers.stride()]
        return self.numbers[tuple(kept)]


class EntryOrigins:
    """Call ``number`` on the tensors to follow, then ``follow`` on each recorded operation."""

    def __init__(self) -> None:
        self._origins: WeakKeyDictionary[Value, Origins] = WeakKeyDictionary()
        self._count = 0

    def number(self, value: Value, shape: torch.Size) -> range:
        """Give each entry of a tensor a number of its own, in the order of ``flatten``."""
        numbers = range(self._count, self._count + prod(shape))
        self._count = numbers.stop
        self._origins[value] = Origins(torch.arange(numbers.start, numbers.stop).view(shape))
        return numbers

    def of(self, value: Value | None) -> Origins | None:
        """Where a tensor's entries came from, or None if no numbered entry is behind it."""
        if value is None:
            return None
        origins = self._origins.get(value)
        if origins is None or not origins.numbers.numel():
            return None
        return origins

    def follow(self, operation: Operation) -> None:
        """Work out where the entries of an operation's integer results came from, and note it."""
        known = [origins for _, value in operation.inputs if (origins := self.of(value))]
        if not known or not operation.outputs or not _holds_indices(operation.outputs[0].tensor):
            return
        shifted = operation.name in _SHIFTS or any(origins.shifted for origins in known)
        results = self._numbers_of_results(operation, known[0])
        for (tensor, value), numbers in zip(operation.outputs, results, strict=False):
            # Expanded numbers keep their strides of 0, by which `without_copies` knows them.
            is_expanded = 0 in unwrapped(tensor).stride()
            if not is_expanded:
                numbers = numbers.contiguous()
            self._origins[value] = Origins(numbers, shifted)

    def _numbers_of_results(self, operation: Operation, first_known: Origins) -> list[Tensor]:
        """The numbers for each result, or an empty list if the operation cannot be followed."""
        is_view = getattr(operation.function, "is_view", False)
        if is_view or operation.name in _MOVES:
            return self._moved(operation)
        is_pointwise = torch.Tag.pointwise in getattr(operation.function, "tags", ())
        if is_pointwise or operation.name in _LIKE_POINTWISE:
            return [first_known.numbers.expand(operation.outputs[0].tensor.shape)]
        return []

    def _moved(self, operation: Operation) -> list[Tensor]:
        """Run the operation again, on the numbers of its first argument's entries."""
        moved, *other_args = operation.args
        if not any(self.of(operation.value_of(tensor)) for tensor in tensors_in([moved])):
            return []

        def numbers_of(argument: Any) -> Any:
            if isinstance(argument, list | tuple):
                return list(map(numbers_of, argument))
            origins = self.of(operation.value_of(argument))
            return torch.full(argument.shape, -1) if origins is None else origins.numbers

        if operation.name in _RESHAPES:
            # The numbers may have other strides than the entries, so `view` could fail on them.
            shape = operation.outputs[0].tensor.shape
            keeps_entries = prod(shape) == moved.numel()  # Not so in a view as another dtype.
            return [numbers_of(moved).reshape(shape)] if keeps_entries else []

        kwargs = {name: value for name, value in operation.kwargs.items() if name != "dtype"}
        return tensors_in([operation.function(numbers_of(moved), *other_args, **kwargs)])


def _holds_indices(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and tensor.dtype in (torch.int64, torch.int32)
