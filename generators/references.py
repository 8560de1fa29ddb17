"""Arrays of indices, such as the corners of each face or the parent of each node.

This file draws such an array at random, checks that one keeps its rules, and repairs it after rows
that it named were deleted. A *set* is anything that has rows: the nodes, the edges, or a further
one such as faces. The index ``NO_ROW`` names nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from gnncheck.reference.graphs.graph import NO_ROW, Array, Graph

#: The sets that every graph has, or whose rows are drawn in a way of their own.
OWN_SETS = ("node", "edge", "pair", "graph", "query")
#: A table with more rows times choices than this is drawn without shuffling for each row.
_MOST_SHUFFLED = 100_000


@dataclass(frozen=True)
class Reference:
    """One array of indices. It has a row for each member of ``rows``, and points into ``into``.

    Attributes:
        shape: the shape of one row.
        optional: an entry may name nothing.
        itself: a row may name itself.
        repeats: a row may name another twice. For single indices: two rows may name the same.
        covers: every member of ``into`` must be named.
        cycles: following the indices may lead round in a circle.
    """

    rows: str
    name: str
    into: str
    shape: tuple[int, ...] = ()
    optional: bool = False
    itself: bool = True
    repeats: bool = True
    covers: bool = False
    cycles: bool = True

    @property
    def _may_not_name_itself(self) -> bool:
        return self.rows == self.into and not self.itself

    def table(self, graph: Graph) -> Array:
        """Its values as a matrix, ``[rows, indices in a row]``."""
        values = graph.arrays(self.rows)[self.name]
        return values.reshape(graph.size(self.rows), prod(self.shape))

    def put(self, graph: Graph, table: Array) -> Graph:
        """The graph with this table stored in it, and marked as pointing into ``into``."""
        leading = () if self.rows == "graph" else (len(table),)
        values = table.reshape((*leading, *self.shape))
        return graph.with_arrays(self.rows, {self.name: values}).with_refs({self.name: self.into})

    def unnamed(self, graph: Graph) -> Array:
        """The rows of ``into`` that nothing here names."""
        return np.setdiff1d(np.arange(graph.size(self.into)), self.table(graph))

    def admits(self, graph: Graph) -> bool:
        """Whether the graph's array keeps all the rules."""
        table = self.table(graph)
        if not self.optional and (table == NO_ROW).any():
            return False
        if self._may_not_name_itself and names_itself(table):
            return False
        if not self.repeats and has_repeats(table):
            return False
        if not self.cycles and has_cycle(table):
            return False
        return not (self.covers and len(self.unnamed(graph)))

    def draw(self, graph: Graph, rng: np.random.Generator) -> Graph:
        """The graph with random indices. ``admits`` tells whether they could keep the rules."""
        count, width = graph.size(self.rows), prod(self.shape)
        size = graph.size(self.into)
        row_numbers = np.arange(count)[:, None]  # [count, 1]
        table = _distinct_within_rows(count, width, size, rng)  # [count, width]
        if not self.repeats and width == 1:
            # Each index is used once, and the rows that are left over name nothing.
            indices = np.append(rng.permutation(size), [NO_ROW] * count)
            table = indices[:count, None].astype(int)
        if not self.cycles:
            # Put the rows in a random order, and let each name only earlier ones.
            order = rng.permutation(count)
            earlier = (rng.random(table.shape) * row_numbers).astype(int)
            table[order] = order[earlier]
        if self._may_not_name_itself:
            table[table == row_numbers] = NO_ROW
        if self.optional:
            table[rng.random(table.shape) < 0.2] = NO_ROW
        return self.put(graph, table)

    def refill(self, graph: Graph) -> Graph:
        """Give each entry whose row was deleted the next row that it may name, if there is one."""
        table = self.table(graph).copy()
        is_gap = table == NO_ROW
        if not is_gap.any():
            return graph
        if self.optional:  # Gaps are allowed, but as padding they belong at the end of a row.
            gaps_last = np.argsort(is_gap, axis=1, kind="stable")
            return self.put(graph, np.take_along_axis(table, gaps_last, axis=1))
        size = graph.size(self.into)
        for row, column in np.argwhere(is_gap).tolist():
            forbidden = self._forbidden_in(table, row)
            candidates = ((row + step) % size for step in range(size))
            allowed = (each for each in candidates if each not in forbidden)
            table[row, column] = next(allowed, NO_ROW)
        return self.put(graph, table)

    def _forbidden_in(self, table: Array, row: int) -> set[int]:
        """The indices that a further entry of this row may not take."""
        forbidden = set()
        if not self.repeats:
            has_single_indices = table.shape[1] == 1
            taken = table[:, 0] if has_single_indices else table[row]
            forbidden.update(taken.tolist())
        if self._may_not_name_itself:
            forbidden.add(row)
        return forbidden


def _distinct_within_rows(count: int, width: int, size: int, rng: np.random.Generator) -> Array:
    """``[count, width]`` indices below ``size``. A row repeats one only if there are too few."""
    if size == 0:
        return np.full((count, width), NO_ROW)
    if count * size > _MOST_SHUFFLED and size >= width:
        # Steps that add up to less than the set's size never come back to a row.
        steps = rng.integers(1, size // width + 1, (count, width))
        starts = rng.integers(size, size=(count, 1))
        return np.asarray((starts + steps.cumsum(axis=1)) % size)
    shuffles = rng.random((count, size)).argsort(axis=1)  # Each row is a permutation.
    return shuffles[:, np.arange(width) % size]


def names_itself(table: Array) -> bool:
    """Whether some row holds its own number."""
    return bool((table == np.arange(len(table))[:, None]).any())


def has_cycle(table: Array) -> bool:
    """Whether following a set's references into itself can lead round through another row."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    row, column = np.nonzero(table != NO_ROW)
    size = len(table)
    links = coo_array((np.ones(len(row)), (row, table[row, column])), shape=(size, size))
    # With no cycle, each row is a strongly connected component of its own.
    num_components, _ = connected_components(links, connection="strong")
    return bool(num_components < size)


def has_repeats(table: Array) -> bool:
    """Whether a row holds an index twice. A table of one column counts as a single row."""
    rows = table if table.shape[1] > 1 else table.T
    ordered = np.sort(rows, axis=1)
    before, after = ordered[:, :-1], ordered[:, 1:]
    return bool(((before == after) & (after != NO_ROW)).any())


def repair(graph: Graph, references: Sequence[Reference]) -> Graph:
    """After a deletion: refill the gaps, and delete the rows that must be named and are not."""
    while True:
        for reference in references:
            graph = reference.refill(graph)
        incomplete = [each for each in references if each.covers and len(each.unnamed(graph))]
        if not incomplete:
            return graph
        # This deletion may open new gaps, so go round again.
        first = incomplete[0]
        named = np.delete(np.arange(graph.size(first.into)), first.unnamed(graph))
        graph = graph.take(first.into, named)
