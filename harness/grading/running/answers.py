"""What one call gave, and how far that is from another answer."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import networkx as nx
import numpy as np
import torch
from torch_geometric.data.data import BaseData

from gnncheck.grading.running.plain import from_plain, to_plain
from gnncheck.properties.engine.tolerance import Tolerance
from gnncheck.reference.graphs.graph import Array
from gnncheck.sandbox.channel import message_text

Shape = tuple[int, ...]
#: How far float32 code may differ from the solution.
FLOATS = Tolerance(1e-3, least_scale=0.01)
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
        answer = cls(plain, None if error is None else message_text(error), bool(changed))
        _ = answer.arrays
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

    @property
    def tensor_kinds(self) -> list[str]:
        """NumPy's letter for the dtype of each tensor in it."""
        return self._contents.tensor_kinds

    @cached_property
    def shapes(self) -> list[Shape]:
        return [array.shape for array in self.arrays]

    @property
    def finite(self) -> bool:
        return all(np.isfinite(array).all() for array in self.arrays)

    @property
    def fingerprint(self) -> tuple[Any, ...]:
        """Equal for answers that are exactly equal."""
        return *self.shapes, *self._contents.words, *(array.tobytes() for array in self.arrays)

    def has_form_of(self, other: "Answer") -> bool:
        """Whether both are results with the same shapes, words and, if both have any, keys."""
        if self.error or other.error or self.shapes != other.shapes:
            return False
        own, others = self._contents, other._contents
        if own.keys and others.keys and own.keys != others.keys:
            return False
        return own.words == others.words


class _Contents:
    """The parts of a result, in an order that does not depend on how it was put together."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self.keys: list[Any] = []
        self.words: list[str | None] = []
        self.tensor_kinds: list[str] = []

    def read(self, value: Any) -> list[Array]:
        if isinstance(value, np.ndarray | int | float):
            return [np.asarray(value)]
        if value is None or isinstance(value, str):
            self.words.append(value)
            return []
        if isinstance(value, list | tuple):
            parts = [array for item in value for array in self.read(item)]
            return [np.array(parts)] if len({part.shape for part in parts}) <= 1 else parts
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
    return tuple(map(_without_sets, item)) if isinstance(item, tuple) else item


def distance(expected: Answer, actual: Answer) -> float:
    """The largest difference, in units of the tolerance. Whole numbers must be equal."""
    if not actual.has_form_of(expected):
        return np.inf
    worst = 0.0
    for wanted, got in zip(expected.arrays, actual.arrays, strict=True):
        tolerance = FLOATS if wanted.dtype.kind == "f" else _WHOLE_NUMBERS
        worst = max(worst, tolerance.gap(wanted, got) / tolerance.rounding)
    return worst


def agree(expected: Answer, actual: Answer) -> bool:
    """Whether two answers are equal up to rounding."""
    return distance(expected, actual) <= 1
