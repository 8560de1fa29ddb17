"""A field describes one array that a model takes or gives, in three independent ways.

Its *rows* say what there is one row for, such as nodes. Its *kind* says what the values mean, such
as real numbers or the ends of edges. Its *layout* says how the graphs of a batch share the array,
such as end to end or padded. From these, a field builds its array for any graphs.

A *set* is anything that arrays have a row for: the nodes, the edges, or further things such as
faces.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from math import prod
from typing import Any, ClassVar

import numpy as np

from gnncheck.generators.features import Feature
from gnncheck.generators.notation import SAVED, Notated
from gnncheck.generators.references import Reference
from gnncheck.generators.spec.batch import NODES, Entries, GraphBatch, Level, Rows
from gnncheck.generators.spec.layouts import (
    ByTarget,
    Joined,
    Layout,
    Listed,
    Padded,
    Sides,
    Single,
    SparseArray,
)
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.graph import Array

#: The most numbers that one row may hold.
MAX_WIDTH = 100_000
#: How a description of a field starts. Any other layout goes by its own name.
_LAYOUT_WORDS = {Joined: "", Single: "", Listed: "list of ", ByTarget: "each node's "}


class Kind(Notated):
    """The base of all kinds. A kind says what a field's values mean, and how to make them."""

    #: Whether its only use is to say where each graph of a batch ends.
    marks_graphs: ClassVar[bool] = False
    #: Whether it tells the model which nodes are neighbours.
    shows_edges: ClassVar[bool] = False

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one row, for a field that states none."""
        return ()

    @property
    def sides(self) -> Sides:
        """For a field of pairs, the sets that its rows and columns count."""
        return NODES, NODES

    def features(self, field: Field, examples: GraphBatch) -> Sequence[Feature | Reference]:
        """The arrays that a graph must carry for it. Empty, if it follows from the structure."""
        return []

    def values(self, field: Field, batch: GraphBatch) -> Array | Entries:
        """The rows of all the graphs, end to end, or the entries of a matrix."""
        raise NotImplementedError

    def describe(self, field: Field) -> str:
        """A few words for the report's "called with" line."""
        return type(self).__name__

    @property
    def behaviour(self) -> str:
        """For the same line: what an output of this kind is, if not plain numbers."""
        return ""

    @classmethod
    def standing_for(cls, value: Any) -> Kind | None:
        """The kind for another library's object, if it is one that this class understands."""
        return None


def as_kind(value: Any) -> Kind | None:
    """A kind as it is, or the one for an object such as e3nn's ``Irreps``."""
    if isinstance(value, Kind):
        return value
    for candidate in Notated.classes.values():
        if issubclass(candidate, Kind) and (kind := candidate.standing_for(value)):
            return kind
    return None


@dataclass(frozen=True, repr=False)
class Guess(Notated):
    """Why inference read a field as it did.

    Attributes:
        doubt: another reading that it could not rule out, with the option that settles it.
    """

    reason: str
    doubt: str = ""


@dataclass(frozen=True, repr=False)
class Field(Notated):
    """One array that a model takes or gives.

    Attributes:
        rows: ``"node"``, ``"edge"``, ``"pair"``, ``"graph"``, ``"query"``, or any other name for
            a further set. An output may also have ``"pooled"``, ``"batch"`` or ``"unknown"``.
        kind: what the values mean.
        shape: of one row. By default the kind's own, and for an output any.
        layout: how several graphs share the array.
        axes: where the axes for graphs and rows are, if not first. ``[2, E]`` has ``(1,)``.
        type: the node type or relation whose rows it has, in a typed graph.
        dtype: such as ``"int32"``. By default the model's floats, or ``int64``.
        array: ``"torch"``, ``"numpy"``, ``"python"``, ``"tuples"``, ``"sets"``,
            ``"EdgeIndex"``, ``"Index"``, or the name of a sparse class of SciPy.
        mirrored: both directions of an undirected edge or pair get the same values.
        never_all: values that never fill a graph's whole column. With ``(0,)``, a mask always
            picks some row, and weights are never all zero.
        placeholder: the example's values only show a shape, so new ones are not drawn like them.
        requires_grad: the model needs it to require a gradient.
        differentiable: its gradient is checked. By default that of features, and not of points.
        label: it is a target or a split, which the model has no need to read.
        samples: the first axis of its ``shape`` counts samples that share the graph.
        guess: None if the user declared it.
        name: of its array in a ``Graph``. The spec fills it in.
    """

    rows: str
    kind: Kind
    _: KW_ONLY
    shape: tuple[int, ...] | None = None
    layout: Layout = Joined()  # noqa: RUF009
    axes: tuple[int, ...] | None = None
    type: Any = None
    dtype: str | None = None
    array: str = "torch"
    mirrored: bool = True
    never_all: tuple[int, ...] = ()
    placeholder: bool = False
    requires_grad: bool = False
    differentiable: bool | None = None
    label: bool = False
    samples: bool = False
    guess: Guess | None = dataclasses.field(default=None, compare=False, metadata=SAVED)
    name: str = dataclasses.field(default="", compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "kind", as_kind(self.kind))
        if not isinstance(self.rows, str) or not isinstance(self.kind, Kind):
            raise InputError('a Field takes its rows and a kind, as in Field("node", Scalar())')
        if not isinstance(self.layout, Layout):
            raise InputError(f"layout must be such as Padded(), got {self.layout!r}")
        object.__setattr__(self, "rows", str(self.rows))
        if not isinstance(self.never_all, tuple):
            raise InputError(f"never_all is a tuple such as (0,), got {self.never_all!r}")
        if self.never_all and self.rows == Level.GRAPH:
            raise InputError("a field with one row for each graph cannot have never_all")
        if self.shape is not None:
            object.__setattr__(self, "shape", tuple(self.shape))
            if not all(type(size) is int and size >= 0 for size in self.shape):
                raise InputError(f"a shape holds whole numbers, got {self.shape}")

    @cached_property
    def row_shape(self) -> tuple[int, ...]:
        """The shape of one row: the field's own, or else its kind's."""
        return self.kind.shape if self.shape is None else self.shape

    @cached_property
    def sides(self) -> Sides:
        """The sets that its leading axes count: two for a matrix, and otherwise one or none."""
        if self.rows == Level.PAIR:
            return self.kind.sides
        if self.rows in (Level.BATCH, Level.UNKNOWN, Level.POOLED):
            return ()
        if self.rows == Level.QUERY:  # The type of a query names its two ends, and picks no rows.
            return (Rows(self.rows),)
        return (Rows(self.rows, self.type),)

    @property
    def row_set(self) -> Rows:
        """The set that it has a row for, such as the nodes of one type."""
        return self.sides[0]

    @property
    def is_flat(self) -> bool:
        """Whether the rows are merged with the next axis, as in ``[3 * n]`` for ``[n, 3]``."""
        return isinstance(self.layout, Joined) and self.layout.flat

    @property
    def is_blocked(self) -> bool:
        """Whether it is flat with all first entries first: x, x, y, y in place of x, y, x, y."""
        return isinstance(self.layout, Joined) and self.layout.flat and self.layout.blocks

    @property
    def is_discrete(self) -> bool:
        """Whether its dtype says that it holds integers or booleans."""
        return self.dtype is not None and self.dtype.startswith(("int", "uint", "bool"))

    @property
    def could_be_spatial(self) -> bool:
        """Whether a row has the shape of a point in the plane or in space."""
        return self.row_shape in ((2,), (3,), (1, 2), (1, 3))

    @property
    def is_differentiable(self) -> bool:
        if self.differentiable is not None:
            return self.differentiable
        # Positions are often raw data, whose own gradient nobody takes.
        return self.rows != Level.PAIR and prod(self.row_shape) > 3

    def describe(self) -> str:
        """A few words for the report's "called with" line."""
        layout = type(self.layout)
        if isinstance(self.layout, Padded) and self.rows == Level.PAIR:
            prefix = "stacked "
        else:
            prefix = _LAYOUT_WORDS.get(layout, f"{layout.__name__.lower()} ")
        return prefix + self.kind.describe(self)

    def encode(self, batch: GraphBatch) -> Array | SparseArray | list[Array]:
        """The array that the model takes for these graphs."""
        values = self.kind.values(self, batch)
        arranged = self.layout.arrange(values, batch, self.sides)
        if isinstance(arranged, list):
            return arranged
        if isinstance(arranged, SparseArray):
            is_transposed = self.axes == (1, 0)
            if is_transposed:
                return SparseArray(arranged.index[::-1], arranged.values, arranged.shape[::-1])
            return arranged
        if self.is_blocked:
            arranged = arranged.swapaxes(0, 1)  # [n, k, ...] to [k, n, ...]
        if self.is_flat:
            arranged = arranged.reshape(prod(arranged.shape[:2]), *arranged.shape[2:])
        if self.axes is not None:
            arranged = np.moveaxis(arranged, range(len(self.axes)), self.axes)
        return np.asarray(arranged)

    def rows_first(self, values: Array) -> Array:
        """Undoes ``axes`` and a flat layout."""
        if self.axes is not None:
            values = np.moveaxis(values, self.axes, range(len(self.axes)))
        if self.is_blocked:
            blocks = values.reshape(self.row_shape[0], -1, *self.row_shape[1:])  # [k, n, ...]
            return blocks.swapaxes(0, 1)
        if self.is_flat:
            return values.reshape(-1, *self.row_shape)
        return values

    def full_shape(self, batch: GraphBatch) -> tuple[int, ...]:
        """The shape of the whole array for these graphs."""
        leading = self.layout.leading(batch, self.sides)
        row_shape = self.row_shape
        if self.is_flat:
            leading = (leading[0] * row_shape[0],)
            row_shape = row_shape[1:]
        if self.axes is None:
            return *leading, *row_shape
        shape = list(row_shape)
        for axis, size in sorted(zip(self.axes, leading, strict=True)):
            shape.insert(axis, size)
        return tuple(shape)
