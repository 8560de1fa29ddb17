"""What one call of a student's or the teacher's code gave, and how far two such answers differ.

Answers are compared by content and not by type: a list of numbers, an array and a tensor with the
same values are equal. So each is taken apart into its arrays, its dict keys, and its *words*, which
are the strings and Nones in it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import networkx as nx
import numpy as np
import torch
from torch_geometric.data.data import BaseData

from gnncheck.containers import tensors
from gnncheck.grading.running.plain import from_plain, to_plain
from gnncheck.properties.engine.tolerance import ROUGHLY, Tolerance
from gnncheck.reference.graphs.graph import Array
from gnncheck.sandbox.channel import message_text

Shape = tuple[int, ...]
#: For where the solution gives integers, and the student may give floats. A tolerance is a share
#: of the largest expected value, which here counts as at least 1e7. So the difference allowed is
#: 1e-12 * 1e7 = 0.00001 for values up to 1e7, and grows in proportion for larger ones.
_WHOLE_NUMBERS = Tolerance(1e-12, least_scale=1e7)


@dataclass(frozen=True, eq=False)
class Answer:
    """What one call gave: a result in the form of :func:`to_plain`, or else an error."""

    plain: Any = None
    error: str | None = None
    changed_inputs: bool = False

    @classmethod
    def of(cls, value: Any) -> "Answer":
        return cls(to_plain(value))

    @classmethod
    def from_json(cls, stored: Any) -> "Answer":
        """Raises at once on anything that :meth:`to_json` cannot have given."""
        plain, error, changed = stored
        if error is not None:
            error = message_text(error)
        answer = cls(plain, error, bool(changed))
        _ = answer.arrays  # This raises now, and not later, if `plain` is malformed.
        return answer

    def to_json(self) -> list[Any]:
        return [self.plain, self.error, self.changed_inputs]

    @property
    def value(self) -> Any:
        """A fresh copy of the result."""
        return from_plain(self.plain)

    @property
    def as_returned(self) -> Any:
        """As ``value``, but SciPy's sparse matrices are still sparse."""
        return from_plain(self.plain, keeps_scipy=True)

    @cached_property
    def _contents(self) -> "_Contents":
        return _Contents() if self.error else _contents_of(self.value)

    @property
    def arrays(self) -> list[Array]:
        """The numbers in the result, as arrays, whether they came as lists, arrays or tensors."""
        return self._contents.arrays

    @cached_property
    def numbers(self) -> Array:
        """All of its numbers, in one vector of floats."""
        return np.concatenate([np.zeros(0), *(array.ravel() for array in self.arrays)])

    @property
    def words(self) -> list[str | None]:
        """Each string and each None in it."""
        return self._contents.words

    @property
    def strings(self) -> list[str]:
        return [word for word in self.words if word is not None]

    @property
    def tensor_kinds(self) -> list[str]:
        """NumPy's letter for the dtype of each tensor in it."""
        return self._contents.tensor_kinds

    @property
    def num_tensors(self) -> int:
        return len(self.tensor_kinds)

    @cached_property
    def shapes(self) -> list[Shape]:
        return [array.shape for array in self.arrays]

    @cached_property
    def finite(self) -> bool:
        return all(np.isfinite(array).all() for array in self.arrays)

    @property
    def is_finite_result(self) -> bool:
        """Whether it is a result, and has no NaN or infinity."""
        return not self.error and self.finite

    @cached_property
    def fingerprint(self) -> tuple[Any, ...]:
        """Equal for answers that are exactly equal."""
        contents = [array.tobytes() for array in self.arrays]
        return *self.shapes, *self.words, *contents

    def has_structure_of(self, other: "Answer") -> bool:
        """Whether both are results with the same shapes, words and, if both have any, keys."""
        if self.error or other.error or self.shapes != other.shapes:
            return False
        keys, other_keys = self._contents.keys, other._contents.keys
        if keys and other_keys and keys != other_keys:
            return False
        return self.words == other.words


@dataclass
class _Contents:
    """The parts of a result, in an order that does not depend on how it was put together."""

    arrays: list[Array] = field(default_factory=list)
    keys: list[Any] = field(default_factory=list)
    words: list[str | None] = field(default_factory=list)
    tensor_kinds: list[str] = field(default_factory=list)


def _contents_of(value: Any) -> _Contents:
    """Take a result apart. ``{"b": 2, "a": 1}`` has the keys "a" and "b", and the array [1, 2]."""
    if isinstance(value, np.ndarray | int | float):
        return _Contents(arrays=[np.asarray(value)])
    if value is None or isinstance(value, str):
        return _Contents(words=[value])
    if isinstance(value, list | tuple):
        return _contents_of_sequence(value)
    if isinstance(value, Mapping):
        keys = sorted(value, key=lambda key: repr(_without_sets(key)))
        of_values = _contents_of_sequence([value[key] for key in keys])
        return replace(of_values, keys=keys + of_values.keys)
    if isinstance(value, set | frozenset):
        return _contents_of_sequence(_in_order(value))
    if isinstance(value, nx.Graph):
        edges = [edge if value.is_directed() else _in_order(edge) for edge in value.edges]
        return _contents_of_sequence([_in_order(value), _in_order(edges)])
    if isinstance(value, BaseData):
        return _contents_of(value.to_dict())
    array = torch.as_tensor(value.to_dense()).numpy()  # Only dense and sparse tensors are left.
    return _Contents(arrays=[array], tensor_kinds=[array.dtype.kind])


def _contents_of_sequence(items: Sequence[Any]) -> _Contents:
    """The contents of all the items. Their arrays are stacked into one if they have one shape."""
    joined = _Contents()
    for item in items:
        contents = _contents_of(item)
        joined.arrays += contents.arrays
        joined.keys += contents.keys
        joined.words += contents.words
        joined.tensor_kinds += contents.tensor_kinds
    can_stack = len({array.shape for array in joined.arrays}) <= 1
    if can_stack:
        joined.arrays = [np.array(joined.arrays)]
    return joined


def _in_order(items: Any) -> list[Any]:
    items = list(map(_without_sets, items))
    try:
        return sorted(items)
    except (TypeError, ValueError, RuntimeError):
        return sorted(items, key=repr)


def _without_sets(item: Any) -> Any:
    """The item with each frozenset in it replaced by a sorted tuple.

    Sets give no stable order: ``<`` compares them by inclusion, and their ``repr`` varies.
    """
    if isinstance(item, frozenset):
        return tuple(_in_order(item))
    if isinstance(item, tuple):
        return tuple(map(_without_sets, item))
    return item


def arrays_by_path(answer: Answer, returns_colouring: bool) -> dict[str, Array]:
    """A result's arrays by their paths, such as ``output[0]``, which is how laws read outputs.

    Some tasks, such as colour refinement, ask for a colour for each node, and any names for the
    colours will do. With ``returns_colouring``, the result becomes a matrix of which nodes share
    one.
    """
    if returns_colouring:
        [colours] = answer.arrays
        return {"output": colours[:, None] == colours}  # [nodes, nodes]
    # `arrays` stacks several tensors of one shape into one, but laws need them as separate outputs.
    if len(answer.arrays) == 1 and answer.num_tensors <= 1:
        return {"output": answer.arrays[0]}
    return {path: each.to_dense().numpy() for path, each in tensors(answer.value, "output")}


def distance(expected: Answer, actual: Answer) -> float:
    """The largest difference, in units of the tolerance. Whole numbers must be equal."""
    if not actual.has_structure_of(expected):
        return np.inf
    worst = 0.0
    for wanted, got in zip(expected.arrays, actual.arrays, strict=True):
        tolerance = ROUGHLY if wanted.dtype.kind == "f" else _WHOLE_NUMBERS
        worst = max(worst, tolerance.gap(wanted, got) / tolerance.rounding)
    return worst


def agree(expected: Answer, actual: Answer) -> bool:
    """Whether two answers are equal up to rounding."""
    return distance(expected, actual) <= 1
