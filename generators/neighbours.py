"""Neighbour lists, with or without a periodic cell."""

from typing import NamedTuple

import numpy as np

from gnncheck.reference.graphs.graph import Array


class Neighbours(NamedTuple):
    """``edges`` is ``[2, E]``. Each ends at an image of its target, ``shifts`` cells away."""

    edges: Array
    shifts: Array

    def in_order(self) -> "Neighbours":
        order = np.lexsort((*self.shifts.T, *self.edges[::-1]))
        return Neighbours(self.edges[:, order], self.shifts[order])

    def equals(self, other: "Neighbours") -> bool:
        """Whether both list the same pairs, in any order."""
        if self.edges.shape != other.edges.shape:
            return False
        return all(map(np.array_equal, self.in_order(), other.in_order()))

    def vectors(self, points: Array, cell: Array) -> Array:
        vectors: Array = points[self.edges[1]] - points[self.edges[0]]
        return vectors + self.shifts @ cell if self.shifts.any() else vectors

    def lengths(self, points: Array, cell: Array) -> Array:
        return np.asarray(np.linalg.norm(self.vectors(points, cell), axis=1))


def neighbours_within(radius: float, points: Array, lattice: Array) -> Neighbours:
    """Every pair, in both directions. ``lattice`` is zero along axes that do not repeat."""
    import vesin

    finder = vesin.NeighborList(cutoff=radius, full_list=True, n_threads=1)
    pairs, shifts = finder.compute(points, lattice, lattice.any(axis=1).tolist(), "PS")
    return Neighbours(pairs.T.astype(np.int64), shifts.astype(np.int64)).in_order()
