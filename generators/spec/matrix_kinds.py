"""Kinds of input that are matrices: adjacency in its many forms, values on edges, and incidence.

A *kind* says what an array's values mean, and computes them for the graphs of a call. These give
only a matrix's entries. Whether it is then dense, padded or sparse is up to the array's layout.
"""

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
        """The values on the edges, ``[E]``, and those on the diagonal, ``[n]``."""
        source, target = edges
        loops = np.full(num_nodes, float(self.loops))
        if not (self.scaling or self.laplacian):
            return np.ones(len(source)), loops

        out_degrees = np.bincount(source, minlength=num_nodes) + loops
        in_degrees = np.bincount(target, minlength=num_nodes) + loops
        row_power, column_power = SCALINGS[self.scaling]
        # An isolated node counts as of degree 1, so that nothing is divided by zero.
        row_factors = np.maximum(out_degrees, 1) ** -row_power
        column_factors = np.maximum(in_degrees, 1) ** -column_power
        on_edges = row_factors[source] * column_factors[target]
        diagonal = loops * row_factors * column_factors
        if not self.laplacian:
            return on_edges, diagonal
        if self.scaling:
            return -on_edges, 1 - diagonal  # I - A
        return -on_edges, out_degrees - diagonal  # D - A

    def values(self, field: Field, batch: GraphBatch) -> Array | Entries:
        edges, n = batch.ends(), batch.count(NODES)
        on_edges, diagonal = self.entries(edges, n)
        if field.rows == Level.EDGE:
            return on_edges.reshape(-1, *field.row_shape)
        index, values = _summed(_with_diagonal(edges, n), np.append(on_edges, diagonal), n)
        if self.absent:  # It is an attention mask.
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
                shown = shown_rows(examples, rows, field.name)
                source = kind.source_like(field.row_shape, shown)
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
class SparseEdges(Kind):
    """On edge rows: a sparse matrix with one stored entry for each edge, in place of an edge list.

    A matrix sorts its entries. For other arrays to follow them, give the spec that ``order``.

    Attributes:
        entries: the kind of the stored values, or None for ones.
        transposed: the targets are on its rows, as PyG has them.
    """

    entries: Drawn | None = None
    transposed: bool = True
    shows_edges = True

    def features(self, field: Field, examples: GraphBatch) -> list[Feature]:
        return [] if self.entries is None else self.entries.features(field, examples)

    def values(self, field: Field, batch: GraphBatch) -> Entries:
        [edges] = field.sides
        index = batch.ends(edges)
        types = (None, None) if edges.type is None else (edges.type[0], edges.type[-1])
        sizes = [batch.count(Rows("node", each)) for each in types]
        if self.transposed:
            index, sizes = index[::-1], sizes[::-1]
        values = np.ones(index.shape[1]) if self.entries is None else batch.array(edges, field.name)
        return Entries(index, values, shape=(*sizes, *field.row_shape))

    def describe(self, field: Field) -> str:
        return "edges" if self.entries is None else "edges with values"


@dataclass(frozen=True, repr=False)
class Incidence(Kind):
    """A matrix of nodes by the rows of another set, such as hyperedges, and mostly zero.

    Attributes:
        entries: the kind of the values that are not zero.
        covers: every row has an entry.
        rows: the set of its rows, if not the nodes, as between the edges and faces of a complex.
    """

    columns: str = "hyperedge"
    entries: Drawn = OneOf((1.0,))  # noqa: RUF009
    covers: bool = True
    rows: str = "node"

    @property
    def sides(self) -> Sides:
        return Rows(self.rows), Rows(self.columns)

    def array_names(self, field: Field) -> tuple[str, str, str]:
        """The set that holds its entries, and the arrays with the row and column of each."""
        return f"entry of {field.name}", f"{field.name}.row", f"{field.name}.column"

    def features(self, field: Field, examples: GraphBatch) -> list[Feature | Reference]:
        rows, row, column = self.array_names(field)
        source = self.entries.source_like((), shown_rows(examples, rows, field.name))
        # A hyperedge is made of nodes, and goes when they do. A face need not have a neighbour.
        has_own_columns = self.columns not in (Level.NODE, Level.EDGE, self.rows)
        return [
            Reference(rows, row, self.rows, covers=self.covers),
            Reference(rows, column, self.columns, covers=has_own_columns),
            Feature(rows, field.name, source),
        ]

    def values(self, field: Field, batch: GraphBatch) -> Entries:
        rows, *ends = self.array_names(field)
        index = np.stack([batch.array(Rows(rows), end) for end in ends])
        return Entries(index, batch.array(Rows(rows), field.name))

    def describe(self, field: Field) -> str:
        return f"incidence of {self.rows}s and {self.columns}s"


def _with_diagonal(edges: Array, n: int) -> Array:
    """``[2, E + n]``: the edges, and then a loop at each node."""
    nodes = np.arange(n)
    return np.concatenate([edges, np.stack([nodes, nodes])], axis=1)


def _summed(index: Array, values: Array, n: int) -> tuple[Array, Array]:
    """One entry for each pair, so that parallel edges and loops add up."""
    rows, columns = index
    pairs, pair_of_entry = np.unique(rows * n + columns, return_inverse=True)
    sums = np.bincount(pair_of_entry, weights=values)
    return np.stack([pairs // n, pairs % n]), sums
