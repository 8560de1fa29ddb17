"""Layouts: how the rows of several graphs share one argument, or one output.

A layout puts the axes that count rows first. The field then moves them where the model has them.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from gnncheck.generators.notation import Notated
from gnncheck.generators.spec.batch import NODES, Entries, GraphBatch, Rows
from gnncheck.reference.graphs.graph import Array

#: What the rows of an array count: one set, or two for a matrix.
Sides = tuple[Rows, ...]


class SparseArray(NamedTuple):
    index: Array  # type: ignore[assignment]
    values: Array
    shape: tuple[int, ...]


class Layout(Notated):
    """The base of all layouts."""

    def leading(self, batch: GraphBatch, sides: Sides) -> tuple[int, ...]:
        """The sizes of the axes that count graphs and rows."""
        return tuple(map(batch.count, sides))

    def arrange(self, values: Array | Entries, batch: GraphBatch, sides: Sides) -> Any:
        """From the rows of the union, or the entries of its matrix, to what the model takes."""
        if not isinstance(values, Entries):
            return values
        shape = *map(batch.count, sides), *values.values.shape[1:]
        matrix = np.full(shape, values.absent, values.values.dtype)
        matrix[tuple(values.index)] = values.values
        return matrix

    def split(self, values: Array, batch: GraphBatch, sides: Sides) -> list[Array]:
        """From what the model gave to the rows of each graph."""
        if len(batch.graphs) == 1:
            return [values]
        spans = [[slice(*span) for span in pairwise(batch.starts(side))] for side in sides]
        return [values[block] for block in zip(*spans, strict=True)]


@dataclass(frozen=True, repr=False)
class Joined(Layout):
    """The graphs end to end, as in PyG. A matrix is block diagonal.

    Attributes:
        flat: the first axis of the field's shape is merged with the rows, as in ``[3 * n]``.
        blocks: a flat array has a block of all the rows for each entry of that axis, as
            ``torch.cat`` of three heads has. If not, each row's entries are side by side.
    """

    flat: bool = False
    blocks: bool = False


@dataclass(frozen=True, repr=False)
class Single(Layout):
    """A value of one graph, with no axis for graphs. Such a model cannot take a batch."""

    def leading(self, batch: GraphBatch, sides: Sides) -> tuple[int, ...]:
        return ()

    def arrange(self, values: Any, batch: GraphBatch, sides: Sides) -> Any:
        return np.asarray(values[0])

    def split(self, values: Array, batch: GraphBatch, sides: Sides) -> list[Array]:
        return [values[None]] * len(batch.graphs)


@dataclass(frozen=True, repr=False)
class Padded(Layout):
    """An axis for the graphs, each filled up to the size of the largest.

    Attributes:
        fill: what the padding holds: a number, or one row.
        diagonal: what the padding holds on the diagonal of a matrix, if something else.
    """

    fill: Any = 0.0
    diagonal: float | None = None

    def leading(self, batch: GraphBatch, sides: Sides) -> tuple[int, ...]:
        return len(batch.graphs), *(max(batch.sizes(side)) for side in sides)

    def arrange(self, values: Array | Entries, batch: GraphBatch, sides: Sides) -> Array:
        leading = self.leading(batch, sides)
        if not isinstance(values, Entries):
            padded = np.full((*leading, *values.shape[1:]), self.fill, values.dtype)
            padded[batch.owner(sides[0]), batch.within_graph(sides[0])] = values
            return padded
        padded = np.full((*leading, *values.values.shape[1:]), self.fill, values.values.dtype)
        if self.diagonal is not None:
            padded[:, np.arange(leading[1]), np.arange(leading[1])] = self.diagonal
        for block in self.split(padded, batch, sides):
            block[...] = values.absent
        row, column = (batch.within_graph(s)[i] for s, i in zip(sides, values.index, strict=True))
        padded[batch.owner(sides[0])[values.index[0]], row, column] = values.values
        return padded

    def split(self, values: Array, batch: GraphBatch, sides: Sides) -> list[Array]:
        sizes = zip(*map(batch.sizes, sides), strict=True)
        return [one[tuple(map(slice, size))] for one, size in zip(values, sizes, strict=True)]


@dataclass(frozen=True, repr=False)
class Sparse(Layout):
    """Joined, as a sparse matrix in the ``coo``, ``csr`` or ``csc`` format."""

    format: str = "coo"

    def arrange(self, values: Array | Entries, batch: GraphBatch, sides: Sides) -> SparseArray:
        if not isinstance(values, Entries):
            return SparseArray(np.array(values.nonzero()), values[values != 0], values.shape)
        kept = values.values != 0
        return SparseArray(values.index[:, kept], values.values[kept], self.leading(batch, sides))


@dataclass(frozen=True, repr=False)
class Listed(Layout):
    """A list with an array for each graph. References count across the whole call.

    For an output, ``[*]`` in its path stands for the graph's place in the list.
    """

    def arrange(self, values: Array | Entries, batch: GraphBatch, sides: Sides) -> list[Array]:
        return self.split(super().arrange(values, batch, sides), batch, sides)


@dataclass(frozen=True, repr=False)
class ByTarget(Layout):
    """The rows of the edges, in a list with an array for each node that they arrive at.

    With the kind ``Ends(0)``, that is an adjacency list.
    """

    def arrange(self, values: Any, batch: GraphBatch, sides: Sides) -> list[Array]:
        targets = batch.ends()[1]
        degrees = np.bincount(targets, minlength=batch.count(NODES))
        return np.split(values[np.argsort(targets, kind="stable")], np.cumsum(degrees)[:-1])


@dataclass(frozen=True, repr=False)
class Pooled(Layout):
    """An output whose rows are the nodes of smaller graphs. The output ``owner`` says whose."""

    owner: str
