"""Doubles a crystal: the same matter, described by a cell that is twice as long along one vector.

Every atom, edge and further row, such as a triplet, then exists in two copies, numbered 0 and 1.
The work lies in the indices. An edge that left the old cell now ends in the other copy, and a
triplet must name those copies of its two edges that really meet at an atom.
"""

from math import prod
from typing import NamedTuple

import numpy as np

from gnncheck.generators.choices import RANK, ranked_sets
from gnncheck.generators.neighbours import Neighbours
from gnncheck.generators.spec.space import Space, with_neighbours
from gnncheck.reference.graphs.graph import NO_ROW, Array, Graph


class _End(NamedTuple):
    """An atom that each row touches, and how many cells along the doubled vector it lies."""

    nodes: Array
    cells: Array


def doubled(space: Space, graph: Graph, axis: int) -> Graph | None:
    """Two cells side by side, or None if the graph does not show how its indices repeat.

    The rows of the second cell follow those of the first, in every set.
    """
    graph_names_a_row = any(name in graph.refs for name in graph.whole)
    if graph.pair or graph.queries is not None or graph_names_a_row:
        return None
    neighbours = space.neighbours_of(graph)
    union = Graph.join([graph, graph]).with_whole(**graph.whole)
    doubled_edges = _doubled_neighbours(neighbours, graph.num_nodes, axis)
    union = with_neighbours(union, doubled_edges, **union.edge)

    crossed = neighbours.shifts[:, axis]  # [E]: how many old cells each edge crosses.
    for rows in ranked_sets(graph):
        references = _repeated_references(graph, rows, crossed)
        if references is None:
            return None
        union = union.with_arrays(rows, {**references, RANK: np.arange(union.size(rows))})

    cell, positions = space.cell_of(graph), space.positions_of(graph)
    longer_cell = cell.copy()
    longer_cell[axis] *= 2
    return space.placed(union, np.concatenate([positions, positions + cell[axis]]), longer_cell)


def _doubled_neighbours(neighbours: Neighbours, num_nodes: int, axis: int) -> Neighbours:
    """Each edge twice: first from copy 0 of its source, and then from copy 1."""
    source, target = np.tile(neighbours.edges, 2)  # Each is [2 * E].
    source_copy = np.repeat([0, 1], len(neighbours.shifts))
    shifts = np.concatenate([neighbours.shifts, neighbours.shifts])
    # Two old cells make a new one, and the remainder says which copy the edge arrives at.
    old_cells_along = source_copy + shifts[:, axis]
    shifts[:, axis], target_copy = np.divmod(old_cells_along, 2)
    edges = np.stack([source + num_nodes * source_copy, target + num_nodes * target_copy])
    return Neighbours(edges, shifts)


def _ends(graph: Graph, into: str, named: Array, crossed: Array) -> list[_End]:
    """The atoms that the ``named`` nodes or edges touch. An edge lies in its source's cell."""
    here = np.zeros_like(named)
    if into == "node":
        return [_End(named, here)]
    source, target = graph.edge_index[:, named]
    return [_End(source, here), _End(target, crossed[named])]


def _columns(values: Array) -> Array:
    return values.reshape(len(values), prod(values.shape[1:])).T


def _repeated_references(graph: Graph, rows: str, crossed: Array) -> dict[str, Array] | None:
    """The index arrays of one set for both copies of its rows, or None if that is ambiguous.

    A row names copies that hang together, as a triplet's two edges do at their shared atom. So
    its indices are placed one by one, each in the cell where it meets those before it.
    """
    arrays = graph.arrays(rows)
    placed: list[_End] = []
    if rows not in graph.sets:  # A node or an edge already lies somewhere itself.
        placed = _ends(graph, rows, np.arange(graph.size(rows)), crossed)
    names = [name for name in arrays if name in graph.refs]
    repeated = {}
    # Edges say where the nodes are, so they come first.
    for name in sorted(names, key=lambda name: graph.refs[name] != "edge"):
        into, values = graph.refs[name], arrays[name]
        if into in graph.sets or NO_ROW in values:
            return None
        columns = []
        for named in _columns(values):
            ends = _ends(graph, into, named, crossed)
            cells = _cells_of(ends, placed) if placed else np.zeros_like(named)
            if cells is None:
                return None
            placed += [_End(end.nodes, end.cells + cells) for end in ends]
            # The row's second copy lies one cell further on, and so names the other copy.
            named_copy = np.concatenate([cells, cells + 1]) % 2
            columns.append(np.tile(named, 2) + graph.size(into) * named_copy)
        repeated[name] = np.column_stack(columns).reshape(2 * len(values), *values.shape[1:])
    return repeated


def _cells_of(ends: list[_End], placed: list[_End]) -> Array | None:
    """The cell in which these rows meet those already placed, if there is just one answer."""
    answers: list[Array] = []
    for end in ends:
        for known in placed:
            is_shared_atom = np.array_equal(end.nodes, known.nodes)
            if is_shared_atom:
                answers.append((known.cells - end.cells) % 2)
    if answers and all(np.array_equal(answer, answers[0]) for answer in answers):
        return answers[0]
    return None
