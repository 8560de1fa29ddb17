"""Runs the example's call, and watches what the model indexes with each of its integer arrays.

That tells what the integers mean. In ``x[knn]`` they are numbers of nodes, and in ``embedding(z)``
they are categories. A *slice* of a leaf is one of its rows or columns, such as ``edge_index[0]``,
which the model may use apart from the others.
"""

from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import suppress
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor
from torch.nn.functional import one_hot

from gnncheck.inference.example.leaf import Leaf
from gnncheck.inference.example.leaves import Example
from gnncheck.instruments.entries import EntryOrigins, Origins
from gnncheck.instruments.recorder import EXITS, OUTSIDE, Operation, Recorder

#: Along an axis of at most this length, we note which of a leaf's slices each use took.
MAX_SLICES = 8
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
#: The recorder's marks for the example's tensors, and for constants in the model's code.
_EXAMPLE, _LITERAL = "example", "literal"


class How(Enum):
    """The ways in which a model can use an array of integers."""

    GATHERS = auto()  # x[index], where x is an input or is computed from one.
    SCATTERS = auto()  # out.index_add(0, index, messages)
    LOOKS_UP = auto()  # weight[index], where the model holds the indexed tensor.
    GROUPS = auto()  # index[:, None] == index
    IS_MADE_ONE_HOT = auto()
    ESCAPES = auto()  # index.tolist(), or anything else after which we cannot see its uses.


class Use(NamedTuple):
    """One thing that the model did with an integer leaf.

    Attributes:
        axis_length: the length of the axis that was indexed, such as N in ``x[index]``.
        slices: for each short axis of the leaf, the places along it that took part. For
            ``x[edge_index[1]]``, that is ``{0: {1}}``.
        shifted: whether something was added to the integers first, such as each graph's offset.
    """

    how: How
    axis_length: int = 0
    slices: Mapping[int, set[int]] = {}
    shifted: bool = False


class Watched(NamedTuple):
    """What was seen during one call of the model. ``Watched()`` is a call that was not watched.

    Attributes:
        result: what the model returned, or None if it raised.
        picks: ``(len(x), i)`` for each ``x[i]`` with a plain number, along any axis.
        prefixes: ``(len(x), i)`` for each ``x[:i]``.
    """

    result: Any = None
    uses: Mapping[Leaf, list[Use]] = {}
    picks: Set[tuple[int, int]] = frozenset()
    prefixes: Set[tuple[int, int]] = frozenset()


class Watcher:
    """``watch()`` runs the example's call. ``watch({leaf: value})`` runs it with a leaf changed."""

    def __init__(self, example: Example, run: Callable[[Mapping[str, Any]], Any]) -> None:
        self._example, self._run = example, run
        self._leaves = list(example.leaves)

    def __call__(self, changes: Mapping[Leaf, Any] | None = None) -> Watched:
        values = {leaf: own_copy((changes or {}).get(leaf, leaf.original)) for leaf in self._leaves}
        seen, result = _IndexUses(values), None
        with suppress(Exception, SystemExit), seen.recorder:
            result = self._run(self._example.arguments(values))
        outside_torch = [leaf for leaf, value in values.items() if not isinstance(value, Tensor)]
        for leaf in outside_torch + seen.read_as_numbers:
            seen.uses[leaf].append(Use(How.ESCAPES))
        return Watched(result, seen.uses, seen.picks, seen.prefixes)


def own_copy(value: Any) -> Any:
    """A copy on the CPU that the model may write into, without harm to the user's example."""
    if isinstance(value, Tensor):
        return value.detach().cpu().clone().requires_grad_(value.requires_grad)
    return value.copy() if hasattr(value, "copy") else value


class _IndexUses:
    """Listens to one call, and notes each operation that takes entries of an integer leaf.

    Each entry of those leaves gets a serial number, which ``EntryOrigins`` carries through the
    operations. An index's ``Origins`` are the serial numbers that its entries came from.
    """

    def __init__(self, values: Mapping[Leaf, Any]) -> None:
        # `whole` has one_hot recorded as one operation, and not as the steps inside it.
        self.recorder = Recorder(self._see, whole=[one_hot])
        self.uses: dict[Leaf, list[Use]] = {leaf: [] for leaf in values}
        self.picks: set[tuple[int, int]] = set()
        self.prefixes: set[tuple[int, int]] = set()
        #: The leaves of which some entry became a Python number, as in ``int(index[0])``.
        self.read_as_numbers: list[Leaf] = []
        self._entries = EntryOrigins()
        #: The serial numbers that the entries of each integer leaf were given.
        self._serials: dict[Leaf, range] = {}
        #: The entry that last became a Python number, as in ``x[int(i)]``, and that number.
        self._last_number: tuple[Origins, int] | None = None
        for leaf, tensor in values.items():
            if isinstance(tensor, Tensor):
                value = self.recorder.mark(tensor, _EXAMPLE)
                if leaf.holds_integers:
                    self._serials[leaf] = self._entries.number(value, tensor.shape)

    def _see(self, operation: Operation) -> None:
        if operation.name == "lift_fresh" and not operation.result.dim():
            # A literal, such as the False in ``seen[i] = False``. Unmarked, it would count as held
            # by the model, and ``seen[index]`` would then look like an embedding.
            self.recorder.mark(operation.result, _LITERAL)
        # An operation that we cannot follow must not stop the call.
        with suppress(RuntimeError, IndexError, TypeError, AttributeError):
            self._note_indexing(operation)
            self._entries.follow(operation)

    def _note_indexing(self, operation: Operation) -> None:
        name, args = operation.name.strip("_"), operation.args

        def origins(index: Any) -> Origins | None:
            return self._entries.of(operation.value_of(index))

        if operation.function in EXITS or name.startswith(("unique", "searchsorted", "isin")):
            self._note(origins(args[0]), How.ESCAPES)
        elif operation.function is one_hot:
            self._note(origins(args[0]), How.IS_MADE_ONE_HOT, operation.result.shape[-1])
        elif name in _READS:
            _, axis, index = args[:3]
            self._note_read(operation, origins(index), axis)
        elif name in _WRITES:
            target, axis, index = args[:3]
            self._note(origins(index), How.SCATTERS, target.shape[axis])
        elif name in ("embedding", "embedding_bag", "embedding_bag_forward_only"):
            self._note_read(operation, origins(args[1]), axis=0)
        elif name == "index":
            for axis, index in enumerate(args[1]):
                self._note_read(operation, origins(index), axis)
        elif name in ("index_put", "index_put_impl"):
            for axis, index in enumerate(args[1]):
                self._note(origins(index), How.SCATTERS, args[0].shape[axis])
        elif name == "bincount":
            self._note(origins(args[0]), How.SCATTERS, len(operation.result))
        elif name == "sparse_coo_tensor_with_dims_and_tensors":
            self._note_sparse(origins(args[3]), shape=args[2])
        elif name in ("eq", "ne") and isinstance(args[1], Tensor) and args[1].dim():
            is_outer = args[0].shape != args[1].shape  # As in batch[:, None] == batch.
            self._note_comparison(origins(args[0]), origins(args[1]), is_outer)
        elif name == "local_scalar_dense" and (entry := origins(args[0])) is not None:
            self._last_number = entry, operation.result
            self.read_as_numbers += self._leaves_in(entry)
        elif name == "select":
            self._note_pick(operation, axis=args[1], number=args[2])
        elif name == "slice" and len(args) >= 4:  # With fewer, it has no end.
            tensor, axis, start, stop = args[:4]
            if not start:
                self.prefixes.add((tensor.shape[axis], stop))

    def _note_read(self, operation: Operation, index: Origins | None, axis: int) -> None:
        indexed, value = operation.inputs[0]
        is_held_by_the_model = OUTSIDE in value.sources and _EXAMPLE not in value.sources
        how = How.LOOKS_UP if is_held_by_the_model else How.GATHERS
        self._note(index, how, indexed.shape[axis] if indexed.dim() else 1)

    def _note_sparse(self, indices: Origins | None, shape: list[int]) -> None:
        """Building a sparse tensor scatters with each row of its indices, along that row's axis."""
        if indices is not None:
            for axis, row in enumerate(indices.numbers):
                self._note(indices._replace(numbers=row), How.SCATTERS, shape[axis])

    def _note_comparison(self, left: Origins | None, right: Origins | None, is_outer: bool) -> None:
        """Note a leaf that is compared with itself in all pairs, or with values of no leaf.

        The second is like ``index == arange(n)``. It gives a mask whose uses we cannot follow.
        """
        on_the_left, on_the_right = self._leaves_in(left), self._leaves_in(right)
        if on_the_left == on_the_right and is_outer:
            how = How.GROUPS
        elif not on_the_left or not on_the_right:
            how = How.ESCAPES
        else:
            return
        self._note(left, how)
        self._note(right, how)

    def _note_pick(self, operation: Operation, axis: int, number: int) -> None:
        """Record ``x[number]``, and count it as indexing if the number just came out of a leaf."""
        self.picks.add((operation.args[0].shape[axis], number))
        if self._last_number is not None:
            entry, last_number = self._last_number
            if last_number == number:
                self._note_read(operation, entry, axis)
        self._last_number = None

    def _note(self, index: Origins | None, how: How, size: int = 0) -> None:
        """Add a use to each leaf that the index comes from."""
        if index is None:
            return
        for leaf, entries in self._entries_by_leaf(index):
            shape = tuple(leaf.original_tensor.shape)
            places = np.unravel_index(entries, shape or (1,))
            slices = {
                axis: set(np.flatnonzero(np.bincount(places[axis])).tolist())
                for axis, length in enumerate(shape)
                if length <= MAX_SLICES
            }
            self.uses[leaf].append(Use(how, size, slices, index.shifted))

    def _leaves_in(self, index: Origins | None) -> list[Leaf]:
        return [] if index is None else [leaf for leaf, _ in self._entries_by_leaf(index)]

    def _entries_by_leaf(self, index: Origins) -> Iterator[tuple[Leaf, np.ndarray]]:
        """Each leaf that an index comes from, and which of its entries, flattened, do."""
        serials = index.without_copies().numpy()
        for leaf, own in self._serials.items():
            entries = serials[(own.start <= serials) & (serials < own.stop)] - own.start
            if len(entries):
                yield leaf, entries
