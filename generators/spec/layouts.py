"""Layouts: how the graphs of a batch share one array, such as end to end or padded.

A layout works both ways. ``arrange`` builds a model's argument from the rows of all the graphs, and
``split`` cuts a model's output into the rows of each. In both, the axes that count graphs and rows
come first. A model that has them elsewhere says so in its field's ``axes``.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from gnncheck.generators.notation import Notated
from gnncheck.generators.spec.batch import NODES, Entries, GraphBatch, Rows
from gnncheck.reference.graphs.graph import Array

#: What an array's leading axes count: the nodes for ``[N, F]``, and the nodes twice for ``[N, N]``.
Sides = tuple[Rows, ...]


class SparseArray(NamedTuple):
    """A sparse matrix: ``index`` is ``[2, K]``, and ``values`` is ``[K, ...]``."""

    index: Array  # type: ignore[assignment]
    values: Array
    shape: tuple[int, ...]


class Layout(Notated):
    """The base of all layouts."""

    def leading(self, batch: GraphBatch, sides: Sides) -> tuple[int, ...]:
        """The sizes of the axes that count graphs and rows."""
        return tuple(map(batch.count, sides))

    def arrange(self, values: Array | Entries, batch: GraphBatch, sides: Sides) -> Any:
        """What the model takes, from the rows of all graphs end to end, or a matrix's entries."""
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
        slices = []  # For each axis, a slice for each graph.
        for side in sides:
            slices.append([slice(start, end) for start, end in pairwise(batch.starts(side))])
        return [values[block] for block in zip(*slices, strict=True)]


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
        if isinstance(values, Entries):
            return self._matrices(values, batch, sides)
        shape = (*self.leading(batch, sides), *values.shape[1:])  # [graphs, most rows, ...]
        padded = np.full(shape, self.fill, values.dtype)
        padded[batch.owner(sides[0]), batch.within_graph(sides[0])] = values
        return padded

    def _matrices(self, entries: Entries, batch: GraphBatch, sides: Sides) -> Array:
        """``[graphs, most rows, most columns, ...]``."""
        shape = (*self.leading(batch, sides), *entries.values.shape[1:])
        padded = np.full(shape, self.fill, entries.values.dtype)
        if self.diagonal is not None:
            places = np.arange(shape[1])
            padded[:, places, places] = self.diagonal
        for real_part in self.split(padded, batch, sides):  # These are views into `padded`.
            real_part[...] = entries.absent

        row_set, column_set = sides
        rows, columns = entries.index  # These count across the whole batch.
        owners = batch.owner(row_set)[rows]
        local_rows = batch.within_graph(row_set)[rows]
        local_columns = batch.within_graph(column_set)[columns]
        padded[owners, local_rows, local_columns] = entries.values
        return padded

    def split(self, values: Array, batch: GraphBatch, sides: Sides) -> list[Array]:
        sizes_by_axis = [batch.sizes(side) for side in sides]
        sizes_by_graph = zip(*sizes_by_axis, strict=True)
        parts = []
        for padded, sizes in zip(values, sizes_by_graph, strict=True):
            real_part = tuple(slice(size) for size in sizes)
            parts.append(padded[real_part])
        return parts


@dataclass(frozen=True, repr=False)
class Sparse(Layout):
    """Joined, as a sparse matrix in the ``coo``, ``csr`` or ``csc`` format."""

    format: str = "coo"

    def arrange(self, values: Array | Entries, batch: GraphBatch, sides: Sides) -> SparseArray:
        if not isinstance(values, Entries):
            return SparseArray(np.array(values.nonzero()), values[values != 0], values.shape)
        if values.shape is not None:  # Each entry is an edge, and is stored even if it is zero.
            return SparseArray(values.index, values.values, values.shape)
        kept = values.values != 0
        return SparseArray(values.index[:, kept], values.values[kept], self.leading(batch, sides))


@dataclass(frozen=True, repr=False)
class Listed(Layout):
    """A list with an array for each graph. Indices in it count across the whole call.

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
        by_target = values[np.argsort(targets, kind="stable")]
        return np.split(by_target, np.cumsum(degrees)[:-1])


@dataclass(frozen=True, repr=False)
class Pooled(Layout):
    """An output whose rows are the nodes of smaller graphs. The output ``owner`` says whose."""

    owner: str
