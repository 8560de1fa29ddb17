"""Follows the integers of an example through its call, to the operations that index with them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from gnncheck.backends.modes import OperationMode
from gnncheck.containers import leaves as leaves_of
from gnncheck.inference.example.leaves import Example, Leaf
from gnncheck.unimported import EdgeIndex, Index

#: A table's lines are followed one by one along any axis this short.
MAX_LINES = 8
_MOVES = {
    *("index", "index_select", "gather", "masked_select", "clone", "_to_copy", "_unsafe_view"),
    *("flip", "roll", "repeat", "cat", "stack", "unbind", "split", "split_with_sizes"),
}
_SHIFTS = {"add", "add_", "sub", "sub_"}
#: Operations whose arguments start with the indexed tensor, the axis and the index.
_READS = {"index_select", "gather"}
_WRITES = {
    "index_add",
    "index_copy",
    "index_fill",
    "index_reduce",
    "scatter",
    "scatter_add",
    "scatter_reduce",
}
_ESCAPES = {torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.__array__}


class How(Enum):
    GATHERS = auto()  # It picks rows of something that was made in the call.
    SCATTERS = auto()
    LOOKS_UP = auto()  # It picks rows of a weight or a fixed table.
    GROUPS = auto()  # Its entries are compared with each other.
    ENCODES = auto()  # It is made one-hot.
    ESCAPES = auto()  # It goes where it cannot be followed.


class Use(NamedTuple):
    """One thing that the model did with an integer leaf.

    Attributes:
        size: of the axis that was indexed.
        lines: for each short axis of the leaf, the places along it that took part.
        shifted: whether something was added to it first.
    """

    how: How
    size: int = 0
    lines: Mapping[int, set[int]] = {}
    shifted: bool = False


class Watched(NamedTuple):
    """What was seen during one call of the model.

    Attributes:
        result: what the model returned, or None if it raised.
        picks, prefixes: the size of the axis and the ``i`` of each ``x[i]`` and ``x[:i]``.
    """

    result: Any
    uses: Mapping[Leaf, list[Use]]
    picks: set[tuple[int, int]]
    prefixes: set[tuple[int, int]]


class Watcher:
    """Runs the example's call, with some leaves changed if need be."""

    def __init__(self, example: Example, run: Callable[[Mapping[str, Any]], Any]) -> None:
        self._example, self._run = example, run
        self._leaves = list(example.leaves)

    def __call__(self, changes: Mapping[Leaf, Any] | None = None) -> Watched:
        values = {leaf: _own_copy((changes or {}).get(leaf, leaf.value)) for leaf in self._leaves}
        trace, result = _Trace(values), None
        with suppress(Exception, SystemExit), _Functions(trace), _Operations(trace):
            result = self._run(self._example.arguments(values))
        for leaf in trace.unseen + trace.read_as_numbers:
            trace.uses[leaf].append(Use(How.ESCAPES))
        return Watched(result, trace.uses, trace.picks, trace.prefixes)


def _own_copy(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.detach().cpu().clone().requires_grad_(value.requires_grad)
    return value.copy() if hasattr(value, "copy") else value


class _Shadow(NamedTuple):
    """For each entry of a tensor, the entry of the example that it came from, or -1."""

    origin: torch.Tensor
    shifted: bool
    owner: torch.Tensor  # Kept so that no other tensor takes its address.


def _plain(tensor: torch.Tensor) -> torch.Tensor:
    return tensor._data if isinstance(tensor, EdgeIndex | Index) else tensor


def _place(tensor: torch.Tensor) -> Any:
    tensor = _plain(tensor)
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype


def _storage(tensor: torch.Tensor) -> int:
    return _plain(tensor).untyped_storage().data_ptr()


def _without_copies(origin: torch.Tensor) -> torch.Tensor:
    """An index is often expanded to the width of the features, and one column says it all."""
    return origin[tuple(slice(None if stride else 1) for stride in origin.stride())]


def _dense_tensors(value: Any) -> list[torch.Tensor]:
    found = (each for _, each in leaves_of(value, "") if isinstance(each, torch.Tensor))
    return [each for each in found if each.layout == torch.strided]


class _Trace:
    def __init__(self, values: Mapping[Leaf, Any]) -> None:
        self.uses: dict[Leaf, list[Use]] = {leaf: [] for leaf in values}
        self.picks: set[tuple[int, int]] = set()
        self.prefixes: set[tuple[int, int]] = set()
        self.unseen = [
            leaf for leaf, value in values.items() if not isinstance(value, torch.Tensor)
        ]
        self.read_as_numbers: list[Leaf] = []
        self.paused = False
        self._shadows: dict[Any, _Shadow] = {}
        self._starts: dict[Leaf, int] = {}
        #: For each storage that the call made: whether it comes from weights, and from the example.
        self._sources: dict[int, tuple[bool, bool]] = {}
        self._last_number: tuple[torch.Tensor, int] | None = None
        start = 0
        for leaf, value in values.items():
            if isinstance(value, torch.Tensor) and leaf.is_dense:
                self._sources[_storage(value)] = False, True
                if leaf.is_index:
                    origin = torch.arange(start, start + value.numel()).view(value.shape)
                    self._shadows[_place(value)] = _Shadow(origin, False, value)
                    self._starts[leaf], start = start, start + value.numel()

    @contextmanager
    def pause(self) -> Iterator[None]:
        was_paused, self.paused = self.paused, True
        try:
            yield
        finally:
            self.paused = was_paused

    def shadow(self, value: Any) -> _Shadow | None:
        if (
            not isinstance(value, torch.Tensor)
            or value.layout != torch.strided
            or not value.numel()
        ):
            return None
        return self._shadows.get(_place(value))

    def _origins(self, index: Any) -> Iterator[tuple[Leaf, np.ndarray]]:
        """Each leaf that the index comes from, and which of its entries do."""
        if (shadow := self.shadow(index)) is None:
            return
        origins = _without_copies(shadow.origin).numpy()
        for leaf, start in self._starts.items():
            own = origins[(start <= origins) & (origins < start + leaf.given.numel())] - start
            if len(own):
                yield leaf, own

    def note(self, index: Any, how: How, size: int = 0) -> None:
        for leaf, entries in self._origins(index):
            shape = tuple(leaf.given.shape)
            places = np.unravel_index(entries, shape or (1,))
            lines = {
                axis: set(np.flatnonzero(np.bincount(places[axis])).tolist())
                for axis, length in enumerate(shape)
                if length <= MAX_LINES
            }
            self.uses[leaf].append(Use(how, size, lines, self._shadows[_place(index)].shifted))

    def _note_read(self, index: Any, table: torch.Tensor, axis: int) -> None:
        from_weights, from_example = self._sources.get(_storage(table), (True, False))
        how = How.LOOKS_UP if from_weights and not from_example else How.GATHERS
        self.note(index, how, table.shape[axis] if table.dim() else 1)

    def indexing(self, name: str, args: Sequence[Any], result: Any) -> None:
        """Note each index that an operation takes."""
        name = name.strip("_")
        if name in _READS:
            self._note_read(args[2], args[0], args[1])
        elif name in _WRITES:
            self.note(args[2], How.SCATTERS, args[0].shape[args[1]])
        elif name in ("embedding", "embedding_bag", "embedding_bag_forward_only"):
            self._note_read(args[1], args[0], 0)
        elif name in ("index", "index_put", "index_put_impl"):
            for axis, index in enumerate(args[1]):
                if name == "index":
                    self._note_read(index, args[0], axis)
                else:
                    self.note(index, How.SCATTERS, args[0].shape[axis])
        elif name == "bincount":
            self.note(args[0], How.SCATTERS, len(result))
        elif name == "sparse_coo_tensor_with_dims_and_tensors" and (seen := self.shadow(args[3])):
            for axis, line in enumerate(args[3]):
                self._shadows[_place(line)] = seen._replace(origin=seen.origin[axis], owner=line)
                self.note(line, How.SCATTERS, args[2][axis])
        elif name in ("eq", "ne") and isinstance(args[1], torch.Tensor) and args[1].dim():
            mine, theirs = ({leaf for leaf, _ in self._origins(each)} for each in args[:2])
            for each in args[:2]:
                if not (mine and theirs) or (mine == theirs and args[0].shape != args[1].shape):
                    self.note(each, How.GROUPS if mine == theirs else How.ESCAPES)
        elif name.startswith(("unique", "searchsorted", "isin")):
            self.note(args[0], How.ESCAPES)
        else:
            self._single_numbers(name, args, result)

    def _single_numbers(self, name: str, args: Sequence[Any], result: Any) -> None:
        if name == "local_scalar_dense" and self.shadow(args[0]):
            self._last_number = args[0], result
            self.read_as_numbers += [leaf for leaf, _ in self._origins(args[0])]
        elif name == "select":
            self.picks.add((args[0].shape[args[1]], args[2]))
            if self._last_number is not None and self._last_number[1] == args[2]:
                self._note_read(self._last_number[0], args[0], args[1])
            self._last_number = None
        elif name == "slice" and len(args) > 3 and not args[2]:
            self.prefixes.add((args[0].shape[args[1]], args[3]))

    def derives(self, made: torch.Tensor, source: torch.Tensor) -> None:
        """For a function whose operations were not followed."""
        self._sources[_storage(made)] = self._sources.get(_storage(source), (True, False))

    def follow(self, operation: Any, args: Sequence[Any], kwargs: Any, result: Any) -> None:
        """Pass on to an operation's results where its arguments came from."""
        inputs, outputs = _dense_tensors(list(args)), _dense_tensors(result)
        sources = [self._sources.get(_storage(each), (True, False)) for each in inputs]
        made = any(weights for weights, _ in sources), any(example for _, example in sources)
        self._sources.update({_storage(each): made for each in outputs})
        shadows = [shadow for shadow in map(self.shadow, inputs) if shadow is not None]
        if not shadows or not outputs or outputs[0].dtype not in (torch.int64, torch.int32):
            return
        name = operation.overloadpacket.__name__
        shifted = name in _SHIFTS or any(shadow.shifted for shadow in shadows)
        if operation.is_view or name in _MOVES:
            if not any(map(self.shadow, _dense_tensors(args[0]))):
                return
            kept = {key: value for key, value in kwargs.items() if key != "dtype"}
            origins = _dense_tensors(operation(self._origin_of(args[0]), *args[1:], **kept))
        elif torch.Tag.pointwise in operation.tags or name in (
            "sort",
            "masked_fill",
            "masked_fill_",
        ):
            origins = [shadows[0].origin.expand(outputs[0].shape)]
        else:
            return
        for output, origin in zip(outputs, origins, strict=False):
            # It must allow each view that the output does.
            is_expanded = 0 in _plain(output).stride()
            kept_origin = origin if is_expanded else origin.contiguous()
            self._shadows[_place(output)] = _Shadow(kept_origin, shifted, output)

    def _origin_of(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(map(self._origin_of, value))
        shadow = self.shadow(value)
        return torch.full(value.shape, -1) if shadow is None else shadow.origin


class _Operations(OperationMode):
    def __init__(self, trace: _Trace) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._trace = trace

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if not self._trace.paused:
            # An operation that we cannot follow must not stop the call.
            with self._trace.pause(), suppress(RuntimeError, IndexError, TypeError, AttributeError):
                self._trace.indexing(func.overloadpacket.__name__, args, result)
                self._trace.follow(func, args, kwargs or {}, result)
        return result


class _Functions(TorchFunctionMode):
    """Sees what is no operation of its own: leaving torch, and one-hot encoding."""

    def __init__(self, trace: _Trace) -> None:
        super().__init__()
        self._trace = trace

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        trace = self._trace
        if trace.paused or not (func in _ESCAPES or func is torch.nn.functional.one_hot):
            return func(*args, **(kwargs or {}))
        with trace.pause():
            result = func(*args, **(kwargs or {}))
            if func in _ESCAPES:
                trace.note(args[0], How.ESCAPES)
            else:
                trace.note(args[0], How.ENCODES, result.shape[-1])
                trace.derives(result, args[0])
        return result
