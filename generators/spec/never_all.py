"""Keeps one value from filling a whole array, as a field's ``never_all`` asks.

A model may divide by the sum of a mask over the edges. On a made-up graph whose mask is all zeros
it would then give NaN, through no fault of its own.
"""

from typing import NamedTuple

import numpy as np

from gnncheck.generators.features import ORDINARY, Feature
from gnncheck.generators.node_types import TYPE
from gnncheck.generators.spec.field import Field
from gnncheck.reference.graphs.graph import Array, Graph

#: So many rows are drawn in search of another value.
_DRAWS = 64


def rows_that_count(field: Field) -> str:
    """The rows that the rule is about. For a matrix with values on the edges, those edges."""
    return "edge" if field.kind.shows_edges else field.rows


def columns_full_of(rows: Array, value: int) -> Array:
    """For each column, whether it holds nothing but ``value``. With no rows, every column does."""
    return np.asarray((rows == value).all(axis=0))


class NeverAll(NamedTuple):
    """The rule that in every graph, some row of ``feature`` differs from ``value``.

    It holds for each column by itself, since a mask of ``[nodes, splits]`` is used a column at a
    time.

    In a typed graph, only the rows of the node type or relation with the number ``type`` count.
    """

    feature: Feature
    value: int
    type: int | None = None

    def admits(self, graph: Graph) -> bool:
        """A graph with no rows breaks the rule too, since its mask picks nothing."""
        return not self._full_columns(graph).any()

    def mended(self, graph: Graph, rng: np.random.Generator) -> Graph:
        """The graph with one random row changed, if it breaks the rule and has a row to change."""
        rows = self._rows(graph)
        # Among all pairs of nodes, only a tiny graph breaks it, and that one is left out.
        if self.admits(graph) or not len(rows) or self.feature.rows == "pair":
            return graph
        row, values = rng.choice(rows), self.feature.of(graph).copy()
        values[row] = np.where(self._full_columns(graph), self._other_value(rng), values[row])
        if self.feature.rows == "edge" and self.feature.mirrored and not graph.directed:
            values[graph.reverse_edges()[row]] = values[row]
        return self.feature.put(graph, values)

    def _full_columns(self, graph: Graph) -> Array:
        values = self.feature.of(graph)
        if self.feature.rows == "pair":  # Each pair is a row, and the matrix is one mask.
            return columns_full_of(values.ravel(), self.value)
        return columns_full_of(values[self._rows(graph)], self.value)

    def _rows(self, graph: Graph) -> Array:
        if self.type is None:
            return np.arange(len(self.feature.of(graph)))
        return np.flatnonzero(graph.arrays(self.feature.rows)[TYPE] == self.type)

    def _other_value(self, rng: np.random.Generator) -> float:
        drawn = self.feature.source.draw(_DRAWS, rng, ORDINARY)
        others = drawn[drawn != self.value]
        if len(others):
            return others[0].item()  # type: ignore[no-any-return]
        return 1 if self.value == 0 else 0  # A mask may pick so few rows that no draw has one.
