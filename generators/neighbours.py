"""Neighbour lists: the pairs of atoms that lie within some distance of each other.

A crystal repeats by the three vectors of its cell. So an edge may end at an *image* of its target:
the same atom, a whole number of cells away.
"""

from typing import NamedTuple

import numpy as np

from gnncheck.reference.graphs.graph import Array


class Neighbours(NamedTuple):
    """``edges`` is ``[2, E]``. ``shifts`` is ``[E, 3]``: how many cells away each image is."""

    edges: Array
    shifts: Array

    def in_order(self) -> "Neighbours":
        """The same list, sorted by source, then by target, then by shift."""
        source, target = self.edges
        order = np.lexsort((*self.shifts.T, target, source))  # The last key counts most.
        return Neighbours(self.edges[:, order], self.shifts[order])

    def equals(self, other: "Neighbours") -> bool:
        """Whether both list the same pairs, in any order."""
        if self.edges.shape != other.edges.shape:
            return False
        if all(map(np.array_equal, self, other)):  # Most lists are in order, and sorting is slow.
            return True
        return all(map(np.array_equal, self.in_order(), other.in_order()))

    def vectors(self, points: Array, cell: Array) -> Array:
        """``[E, 3]``: from each source to the image of its target."""
        source, target = self.edges
        vectors: Array = points[target] - points[source]
        if self.shifts.any():
            vectors = vectors + self.shifts @ cell
        return vectors

    def lengths(self, points: Array, cell: Array) -> Array:
        return np.asarray(np.linalg.norm(self.vectors(points, cell), axis=1))


def neighbours_within(radius: float, points: Array, lattice: Array) -> Neighbours:
    """Every pair, in both directions. ``lattice`` is zero along axes that do not repeat."""
    import vesin

    finder = vesin.NeighborList(cutoff=radius, full_list=True, n_threads=1)
    is_periodic = lattice.any(axis=1).tolist()
    pairs, shifts = finder.compute(points, lattice, is_periodic, "PS")  # P: pairs, S: shifts.
    return Neighbours(pairs.T.astype(np.int64), shifts.astype(np.int64)).in_order()
