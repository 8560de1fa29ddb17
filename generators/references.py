"""Arrays that name rows of a set, and how they are drawn and mended after a deletion."""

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
    """An array with these ``rows``, whose entries count in the set ``into``. See ``Ref``."""

    rows: str
    name: str
    into: str
    shape: tuple[int, ...] = ()
    optional: bool = False
    itself: bool = True
    repeats: bool = True
    covers: bool = False
    cycles: bool = True

    def table(self, graph: Graph) -> Array:
        """Its values, with one line for each row."""
        return graph.arrays(self.rows)[self.name].reshape(graph.size(self.rows), prod(self.shape))

    def put(self, graph: Graph, table: Array) -> Graph:
        leading = () if self.rows == "graph" else (len(table),)
        values = table.reshape((*leading, *self.shape))
        return graph.with_arrays(self.rows, {self.name: values}).with_refs({self.name: self.into})

    def unnamed(self, graph: Graph) -> Array:
        """The rows of ``into`` that nothing here names."""
        return np.setdiff1d(np.arange(graph.size(self.into)), self.table(graph))

    def admits(self, graph: Graph) -> bool:
        table = self.table(graph)
        if not self.optional and (table == NO_ROW).any():
            return False
        if not self.itself and self.rows == self.into and names_itself(table):
            return False
        if not self.repeats and has_repeats(table):
            return False
        if not self.cycles and has_cycle(table):
            return False
        return not (self.covers and len(self.unnamed(graph)))

    def draw(self, graph: Graph, rng: np.random.Generator) -> Graph:
        """Random rows. Where there are enough, one row names different ones."""
        count, width, size = graph.size(self.rows), prod(self.shape), graph.size(self.into)
        table = np.full((count, width), NO_ROW)
        if count * size > _MOST_SHUFFLED and size >= width:
            # Steps that add up to less than the set's size never come back to a row.
            steps = rng.integers(1, size // width + 1, (count, width)).cumsum(axis=1)
            table = (rng.integers(size, size=(count, 1)) + steps) % size
        elif size:
            table = rng.random((count, size)).argsort(axis=1)[:, np.arange(width) % size]
        if not self.repeats and width == 1:
            table = np.append(rng.permutation(size), [NO_ROW] * count)[:count, None].astype(int)
        if not self.cycles:  # Each row names earlier ones, in a random order of the rows.
            order, earlier = (
                rng.permutation(count),
                rng.random(table.shape) * np.arange(count)[:, None],
            )
            table[order] = order[earlier.astype(int)]
        if not self.itself and self.rows == self.into:
            table[table == np.arange(count)[:, None]] = NO_ROW
        if self.optional:
            table[rng.random(table.shape) < 0.2] = NO_ROW
        return self.put(graph, table)

    def refill(self, graph: Graph) -> Graph:
        """Give each entry whose row was deleted the next row that it may name, if there is one."""
        table, size = self.table(graph).copy(), graph.size(self.into)
        if not (table == NO_ROW).any():
            return graph
        if self.optional:  # Padding stays at the end of a row.
            last = np.argsort(table == NO_ROW, axis=1, kind="stable")
            return self.put(graph, np.take_along_axis(table, last, axis=1))
        for row, column in np.argwhere(table == NO_ROW).tolist():
            taken = set()
            if not self.repeats:
                taken = set((table[row] if table.shape[1] > 1 else table[:, 0]).tolist())
            if not self.itself and self.rows == self.into:
                taken.add(row)
            candidates = ((row + step) % size for step in range(size))
            table[row, column] = next((each for each in candidates if each not in taken), NO_ROW)
        return self.put(graph, table)


def names_itself(table: Array) -> bool:
    return bool((table == np.arange(len(table))[:, None]).any())


def has_cycle(table: Array) -> bool:
    """Whether following a set's references into itself can lead round through another row."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    row, column = np.nonzero(table != NO_ROW)
    links = coo_array((np.ones(len(row)), (row, table[row, column])), (len(table),) * 2)
    return bool(connected_components(links, connection="strong")[0] < len(table))


def has_repeats(table: Array) -> bool:
    """Whether a line names a row twice. Single numbers count as one line."""
    ordered = np.sort(table if table.shape[1] > 1 else table.T, axis=1)
    return bool(((ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] != NO_ROW)).any())


def repair(graph: Graph, references: Sequence[Reference]) -> Graph:
    """After a deletion: refill the gaps, and delete the rows that must be named and are not."""
    while True:
        for reference in references:
            graph = reference.refill(graph)
        lost = [each for each in references if each.covers and len(each.unnamed(graph))]
        if not lost:
            return graph
        rows = np.delete(np.arange(graph.size(lost[0].into)), lost[0].unnamed(graph))
        graph = graph.take(lost[0].into, rows)
