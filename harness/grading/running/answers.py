"""What one call gave, and how far that is from another answer."""

from collections.abc import Mapping
from dataclasses import dataclass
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
#: Where the solution gives whole numbers, floats may differ from them by 0.00001.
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
        _ = answer.arrays  # Reading them is the test.
        return answer

    def to_json(self) -> list[Any]:
        return [self.plain, self.error, self.changed_inputs]

    @property
    def value(self) -> Any:
        """A fresh copy of the result."""
        return from_plain(self.plain)

    @cached_property
    def _contents(self) -> "_Contents":
        contents = _Contents()
        if not self.error:
            contents.arrays = contents.read(self.value)
        return contents

    @property
    def arrays(self) -> list[Array]:
        """Its numbers. A list of numbers, an array and a tensor are all one."""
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
    def tensor_kinds(self) -> list[str]:
        """NumPy's letter for the dtype of each tensor in it."""
        return self._contents.tensor_kinds

    @cached_property
    def shapes(self) -> list[Shape]:
        return [array.shape for array in self.arrays]

    @cached_property
    def finite(self) -> bool:
        return all(np.isfinite(array).all() for array in self.arrays)

    @property
    def is_sound(self) -> bool:
        """Whether it is a result, and has no NaN or infinity."""
        return not self.error and self.finite

    @cached_property
    def fingerprint(self) -> tuple[Any, ...]:
        """Equal for answers that are exactly equal."""
        contents = [array.tobytes() for array in self.arrays]
        return *self.shapes, *self.words, *contents

    def has_form_of(self, other: "Answer") -> bool:
        """Whether both are results with the same shapes, words and, if both have any, keys."""
        if self.error or other.error or self.shapes != other.shapes:
            return False
        keys, other_keys = self._contents.keys, other._contents.keys
        if keys and other_keys and keys != other_keys:
            return False
        return self.words == other.words


class _Contents:
    """The parts of a result, in an order that does not depend on how it was put together."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self.keys: list[Any] = []
        self.words: list[str | None] = []
        self.tensor_kinds: list[str] = []

    def read(self, value: Any) -> list[Array]:
        """The arrays in a value. Its keys, words and dtypes are noted on the way."""
        if isinstance(value, np.ndarray | int | float):
            return [np.asarray(value)]
        if value is None or isinstance(value, str):
            self.words.append(value)
            return []
        if isinstance(value, list | tuple):
            parts = [array for item in value for array in self.read(item)]
            can_stack = len({part.shape for part in parts}) <= 1
            return [np.array(parts)] if can_stack else parts
        if isinstance(value, Mapping):
            keys = sorted(value, key=lambda key: repr(_without_sets(key)))
            self.keys += keys
            return self.read([value[key] for key in keys])
        if isinstance(value, set | frozenset):
            return self.read(_in_order(value))
        if isinstance(value, nx.Graph):
            edges = [edge if value.is_directed() else _in_order(edge) for edge in value.edges]
            return self.read([_in_order(value), _in_order(edges)])
        if isinstance(value, BaseData):
            return self.read(value.to_dict())
        array = torch.as_tensor(value.to_dense()).numpy()
        self.tensor_kinds.append(array.dtype.kind)
        return [array]


def _in_order(items: Any) -> list[Any]:
    items = list(map(_without_sets, items))
    try:
        return sorted(items)
    except (TypeError, ValueError, RuntimeError):
        return sorted(items, key=repr)


def _without_sets(item: Any) -> Any:
    """With sorted tuples for its sets, which sort by inclusion and print in any order."""
    if isinstance(item, frozenset):
        return tuple(_in_order(item))
    if isinstance(item, tuple):
        return tuple(map(_without_sets, item))
    return item


def arrays_by_path(answer: Answer, is_partition: bool) -> dict[str, Array]:
    """A result as the engine reads it. Of colours, only which nodes share one counts."""
    if is_partition:
        [colours] = answer.arrays
        return {"output": colours[:, None] == colours}  # [nodes, nodes]
    # Several tensors of one shape are one array, but are separate outputs.
    if len(answer.arrays) == 1 and len(answer.tensor_kinds) <= 1:
        return {"output": answer.arrays[0]}
    return {path: each.to_dense().numpy() for path, each in tensors(answer.value, "output")}


def distance(expected: Answer, actual: Answer) -> float:
    """The largest difference, in units of the tolerance. Whole numbers must be equal."""
    if not actual.has_form_of(expected):
        return np.inf
    worst = 0.0
    for wanted, got in zip(expected.arrays, actual.arrays, strict=True):
        tolerance = ROUGHLY if wanted.dtype.kind == "f" else _WHOLE_NUMBERS
        worst = max(worst, tolerance.gap(wanted, got) / tolerance.rounding)
    return worst


def agree(expected: Answer, actual: Answer) -> bool:
    """Whether two answers are equal up to rounding."""
    return distance(expected, actual) <= 1
