"""The kinds of matrix: adjacency in its many forms, values on edges, and incidence."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gnncheck.generators.features import Feature
from gnncheck.generators.references import Reference
from gnncheck.generators.spec.batch import EDGES, NODES, Entries, GraphBatch, Level, Rows
from gnncheck.generators.spec.field import Field, Kind
from gnncheck.generators.spec.layouts import Sides
from gnncheck.generators.spec.value_kinds import Drawn, OneOf, shown_rows
from gnncheck.reference.graphs.graph import Array

#: The powers of the degrees that each scaling divides a matrix's rows and columns by.
SCALINGS = {"": (0, 0), "symmetric": (0.5, 0.5), "row": (1, 0), "column": (0, 1)}


@dataclass(frozen=True, repr=False)
class Adjacency(Kind):
    """An adjacency matrix, plain or normalised. On edge rows: its entries, as edge weights.

    Attributes:
        loops: the weight of a loop that is added to each node.
        scaling: ``"symmetric"``, ``"row"`` or ``"column"``, to divide by the degrees.
        present, absent: for an attention mask, what it holds on the edges and off them.
    """

    loops: int = 0
    scaling: str = ""
    laplacian: bool = False
    present: float = 1.0
    absent: float = 0.0
    shows_edges = True

    def entries(self, edges: Array, num_nodes: int) -> tuple[Array, Array]:
        """The values on the edges, and those on the diagonal."""
        source, target = edges
        on_edges, diagonal = np.ones(len(source)), np.full(num_nodes, float(self.loops))
        if not (self.scaling or self.laplacian):
            return on_edges, diagonal
        out, into = (np.bincount(ends, minlength=num_nodes) + diagonal for ends in edges)
        left, right = SCALINGS[self.scaling]
        rows, columns = np.maximum(out, 1) ** -left, np.maximum(into, 1) ** -right
        on_edges, diagonal = rows[source] * columns[target], diagonal * rows * columns
        if self.laplacian:
            return -on_edges, (1 if self.scaling else out) - diagonal
        return on_edges, diagonal

    def values(self, field: Field, batch: GraphBatch) -> Array | Entries:
        edges, n = batch.ends(), batch.count(NODES)
        on_edges, diagonal = self.entries(edges, n)
        if field.rows == Level.EDGE:
            return on_edges.reshape(-1, *field.row_shape)
        index, values = _summed(_with_diagonal(edges, n), np.append(on_edges, diagonal), n)
        if self.absent:
            values = np.where(values != 0, self.present, self.absent)
        return Entries(index, values.reshape(-1, *field.row_shape), self.absent)

    def describe(self, field: Field) -> str:
        words = ["entries of the"] if field.rows == Level.EDGE else []
        if self.scaling:
            words.append(f"{self.scaling}-normalised")
        if self.laplacian:
            words.append("Laplacian")
        else:
            words.append("attention mask" if self.absent else "adjacency")
        if self.loops:
            words.append("with loops")
        return " ".join(words)


@dataclass(frozen=True, repr=False)
class OnEdges(Kind):
    """A matrix with drawn values on the edges, and perhaps on the diagonal.

    Attributes:
        absent: what all other pairs hold: a number, or one row such as the class "no edge".
    """

    edges: Drawn
    diagonal: Drawn | None = None
    absent: Any = 0.0
    shows_edges = True

    def features(self, field: Field, examples: GraphBatch) -> list[Feature]:
        features = []
        for rows, kind in (("node", self.diagonal), ("edge", self.edges)):
            if kind is not None:
                source = kind.source_like(field.row_shape, shown_rows(examples, rows, field.name))
                features.append(Feature(rows, field.name, source, field.mirrored))
        return features

    def values(self, field: Field, batch: GraphBatch) -> Entries:
        edges, on_edges = batch.ends(), batch.array(EDGES, field.name)
        if self.diagonal is None:
            return Entries(edges, on_edges, self.absent)
        diagonal = batch.array(NODES, field.name)
        index = _with_diagonal(edges, len(diagonal))
        return Entries(index, np.concatenate([on_edges, diagonal]), self.absent)

    def describe(self, field: Field) -> str:
        return "values on edges" if self.diagonal is None else "values on edges and diagonal"


@dataclass(frozen=True, repr=False)
class Incidence(Kind):
    """A matrix of nodes by the rows of another set, such as hyperedges, and mostly zero.

    Attributes:
        entries: the kind of the values that are not zero.
        covers: every node has an entry.
    """

    columns: str = "hyperedge"
    entries: Drawn = OneOf((1.0,))  # noqa: RUF009
    covers: bool = True

    @property
    def sides(self) -> Sides:
        return NODES, Rows(self.columns)

    def array_names(self, field: Field) -> tuple[str, str, str]:
        """The set that holds its entries, and the arrays with the row and column of each."""
        return f"entry of {field.name}", f"{field.name}.row", f"{field.name}.column"

    def features(self, field: Field, examples: GraphBatch) -> list[Feature | Reference]:
        rows, row, column = self.array_names(field)
        source = self.entries.source_like((), shown_rows(examples, rows, field.name))
        return [
            Reference(rows, row, "node", covers=self.covers),
            Reference(rows, column, self.columns, covers=self.columns != Level.EDGE),
            Feature(rows, field.name, source),
        ]

    def values(self, field: Field, batch: GraphBatch) -> Entries:
        rows, *ends = self.array_names(field)
        index = np.stack([batch.array(Rows(rows), end) for end in ends])
        return Entries(index, batch.array(Rows(rows), field.name))

    def describe(self, field: Field) -> str:
        return f"incidence of nodes and {self.columns}s"


def _with_diagonal(edges: Array, n: int) -> Array:
    return np.concatenate([edges, np.arange(n)[None].repeat(2, axis=0)], axis=1)


def _summed(index: Array, values: Array, n: int) -> tuple[Array, Array]:
    """One entry for each pair, so that parallel edges and loops add up."""
    keys, place = np.unique(index[0] * n + index[1], return_inverse=True)
    return np.stack([keys // n, keys % n]), np.bincount(place, values)
