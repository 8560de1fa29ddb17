"""Says which entries of which array a tensor of data is made of.

*Data* is whatever was not computed from a weight. A *root* is an array that was not moved out of
another, such as all the labels. Each of its entries has a number of its own. A tensor's *lineage*
is a recipe for the numbers of its entries: the moves that made it, repeated on numbers. The recipe
is run only on demand, so following a large table of features costs next to nothing.
"""

import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnncheck.reference.graphs.graph import Array

#: An entry's number is its root's number, shifted by this, plus its place in the root.
ROOT_SHIFT = 36
#: The number of an entry that came from no root, such as a constant.
NOWHERE = -1
#: A longer recipe would keep ever more indices alive, so its result becomes a root.
MOST_MOVES = 24
#: A data set may join an array for each of its graphs. So many of those stand for them all.
_MOST_ROOTS = 64

_root_numbers = count(1)


class Numbered:
    """Something that items are numbered by, for as long as it lives."""

    __slots__ = ("__weakref__", "number")

    def __init__(self) -> None:
        self.number = next(_root_numbers)


class Member(NamedTuple):
    """One graph of a batch. With no ``owner``, its number was worked out from its contents."""

    number: int
    owner: Numbered | None

    @classmethod
    def new(cls) -> "Member":
        owner = Numbered()
        return cls(owner.number << ROOT_SHIFT, owner)


class Root(Numbered):
    """An array that data is moved out of. It lives as long as anything made from it does.

    Attributes:
        array: the tensor itself, while the script has it.
        born: the step of training at which it was first seen.
        family: its dtype and number of axes, which other arrays of the same labels share.
        met_weights: whether it went into something that could be differentiated.
    """

    __slots__ = ("array", "born", "family", "length", "met_weights")

    def __init__(self, tensor: Tensor, born: int) -> None:
        super().__init__()
        self.array = weakref.ref(tensor)
        self.born = born
        self.length = tensor.shape[0] if tensor.dim() else 1
        self.family = (tensor.dtype, tensor.dim())
        self.met_weights = False


class Portion(NamedTuple):
    """Says that a tensor was sliced from ``start`` on, out of an axis of ``total`` items."""

    start: int
    total: int


class Lineage:
    """Where the entries of one tensor came from.

    Attributes:
        parts: the lineages whose entries it holds in full, if it only joins or converts them.
        depth: how many moves lie between it and its roots.
        is_mask: whether it is, or was converted from, a tensor of booleans.
        hides_entries: whether a mask replaced some of its entries by a constant.
        joins_rows: whether the rows of several tensors were put end to end, as in a batch.
        known_members: see :meth:`members`.
    """

    __slots__ = (
        *("_numbers", "_recipe", "_was_asked", "depth", "hides_entries", "is_mask", "joins_rows"),
        *("known_members", "parts", "portion", "roots", "shape"),
    )

    def __init__(
        self, tensor: Tensor, recipe: Callable[[], Tensor], parents: Sequence["Lineage"] = ()
    ) -> None:
        self._recipe = recipe
        self._numbers: Tensor | None = None
        self._was_asked = False
        self.shape = tensor.shape
        self.parts: Sequence[Lineage] = ()
        self.known_members: Sequence[Member] = ()
        self.roots: frozenset[Root] = frozenset()
        self.portion: Portion | None = None
        self.depth: int = 0
        self.joins_rows: bool = False
        self.hides_entries: bool = False
        self.is_mask: bool = tensor.dtype == torch.bool
        if not parents:
            return
        first = parents[0]
        self.roots, self.depth = first.roots, first.depth + 1
        self.joins_rows, self.portion = first.joins_rows, first.portion
        self.hides_entries = first.hides_entries
        self.is_mask = self.is_mask or first.is_mask
        if len(parents) > 1:
            self.roots = _some_of(self.roots.union(*{parent.roots for parent in parents}))
            self.depth = max(parent.depth for parent in parents) + 1

    def numbers(self) -> Tensor:
        """The number of each entry, in the tensor's shape. Do not write into it."""
        if self._numbers is not None:
            return self._numbers
        numbers = self._recipe()
        if self._was_asked:  # Every graph's label may be picked out of this one array.
            self._numbers = numbers
        self._was_asked = True
        return numbers

    def members(self) -> Sequence["Member"]:
        """The graphs that it joins or was computed from. Anything else is one new member."""
        if not self.known_members:
            self.known_members = self.parts[0].members() if self.parts else [Member.new()]
        return self.known_members

    def whole_arrays(self) -> Iterator[Tensor]:
        """The roots' arrays that it holds in full, with nothing picked or hidden."""
        for part in self.parts:
            yield from part.whole_arrays()
        if not self.depth:
            for root in self.roots:
                if (array := root.array()) is not None and array.shape == self.shape:
                    yield array

    def entries_from(self, roots: frozenset[Root]) -> Array:
        """The numbers of its entries, flat. Parts that hold nothing of these roots are left out."""
        if self.roots.isdisjoint(roots):
            return np.empty(0, np.int64)
        if self.parts:
            return np.concatenate([part.entries_from(roots) for part in self.parts])
        return self.numbers().numpy().ravel()


def _some_of(roots: frozenset[Root]) -> frozenset[Root]:
    """The oldest ``_MOST_ROOTS`` of them."""
    if len(roots) <= _MOST_ROOTS:
        return roots
    return frozenset(sorted(roots, key=lambda root: root.number)[:_MOST_ROOTS])


def rooted(tensor: Tensor, root: Root) -> Lineage:
    """The lineage of a tensor that lies in a root's own memory."""
    first = (root.number << ROOT_SHIFT) + int(tensor.storage_offset())
    shape, strides = tensor.shape, tensor.stride()

    def recipe() -> Tensor:
        if shape.numel() == 1:  # Most often the label of one graph.
            return torch.full(shape, first, device="cpu")
        numbers = np.array(first)
        for size, stride in zip(shape, strides, strict=True):
            numbers = numbers[..., None] + np.arange(size) * stride
        return torch.from_numpy(numbers)

    lineage = Lineage(tensor, recipe)
    lineage.roots = frozenset([root])
    return lineage


def reshaped(parent: Lineage, result: Tensor) -> Lineage:
    """For a copy, a new shape or dtype, or a function of each entry alone."""
    shape = result.shape
    lineage = Lineage(result, lambda: parent.numbers().reshape(shape), [parent])
    lineage.parts = [parent]
    return lineage


def one_hot(parent: Lineage, result: Tensor) -> Lineage:
    """Each entry of a one-hot row stands for the label that the row encodes."""
    shape = result.shape
    lineage = Lineage(
        result, lambda: parent.numbers().reshape(*shape[:-1], 1).expand(shape), [parent]
    )
    lineage.parts = [parent]
    return lineage


def masked(parent: Lineage, keep: Tensor, result: Tensor) -> Lineage:
    """For a tensor whose entries were replaced by a constant wherever ``keep`` is zero."""
    shape, is_kept = result.shape, keep.detach().cpu() != 0
    lineage = Lineage(
        result, lambda: torch.where(is_kept, parent.numbers(), NOWHERE).expand(shape), [parent]
    )
    lineage.hides_entries = True
    return lineage


def joined(parents: Sequence[Lineage], axis: int, result: Tensor, is_stacked: bool) -> Lineage:
    """For ``cat``, or for ``stack``."""
    join = torch.stack if is_stacked else torch.cat
    lineage = Lineage(result, lambda: join([each.numbers() for each in parents], axis), parents)
    lineage.parts = parents
    lineage.joins_rows |= axis == 0 and len(parents) > 1
    if axis == 0:
        members = (member for each in parents for member in each.members())
        lineage.known_members = list(dict.fromkeys(members))
    return lineage


def moved(
    parent: Lineage,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    result: Tensor,
    place: int | None = None,
) -> Lineage:
    """For ``function(parent, *args, **kwargs)``, or for the result at a ``place`` among several."""
    kept_args = kept(tuple(args)) if args else ()
    kept_kwargs = {name: kept(value) for name, value in kwargs.items() if name != "out"}

    def recipe() -> Tensor:
        keywords = {name: restored(value) for name, value in kept_kwargs.items()}
        numbers = function(parent.numbers(), *restored(kept_args), **keywords)
        found: Tensor = numbers if place is None else numbers[place]
        return found

    return Lineage(result, recipe, [parent])


def written(target: Lineage, index: Any, source: Lineage | None, result: Tensor) -> Lineage:
    """For ``target[index] = source``. No source stands for a constant."""
    kept_index = kept(index)

    def recipe() -> Tensor:
        numbers = target.numbers().clone()
        numbers[restored(kept_index)] = NOWHERE if source is None else source.numbers()
        return numbers

    return Lineage(result, recipe, [target] if source is None else [target, source])


class _KeptTensor(NamedTuple):
    """A copy of an index, or a large index itself with the count of the writes into it so far."""

    tensor: Tensor
    version: int  # It is -1 for a copy, which the script cannot write into.


#: An index of at most so many entries is copied.
_SMALL = 100_000


def kept(index: Any) -> Any:
    """An index in a form that the script cannot change unseen, as by shuffling it in place."""
    if isinstance(index, Tensor):
        if index.numel() <= _SMALL or index.is_inference():
            return _KeptTensor(index.detach().clone(), -1)
        return _KeptTensor(index, index._version)
    if isinstance(index, tuple):
        return tuple(kept(each) for each in index)
    if isinstance(index, list | np.ndarray):
        return index.copy()
    return index


def restored(index: Any) -> Any:
    """Undoes :func:`kept`, onto the CPU."""
    if isinstance(index, _KeptTensor):
        if index.version >= 0 and index.tensor._version != index.version:
            raise LookupError("an index was changed after its use")
        return index.tensor.cpu()
    if isinstance(index, tuple):
        return tuple(restored(each) for each in index)
    return index
