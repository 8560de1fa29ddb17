"""Repeats a periodic graph along one vector of its cell, with all that points into it."""

from math import prod
from typing import NamedTuple

import numpy as np

from gnncheck.generators.choices import RANK, ranked_sets
from gnncheck.generators.neighbours import Neighbours
from gnncheck.generators.spec.space import Space, with_neighbours
from gnncheck.reference.graphs.graph import NO_ROW, Array, Graph


class _End(NamedTuple):
    """For each row of a set: a node that it touches, and how many cells along that image is."""

    nodes: Array
    cells: Array


def doubled(space: Space, graph: Graph, axis: int) -> Graph | None:
    """Two cells side by side, or None if the graph does not show how its references repeat.

    The rows of the second cell follow those of the first, in every set.
    """
    if graph.pair or graph.queries is not None or graph.refs.keys() & graph.whole.keys():
        return None
    (source, target), shifts = space.neighbours_of(graph)
    n, cell, positions = graph.num_nodes, space.cell_of(graph), space.positions_of(graph)
    crossed, copy = shifts[:, axis], np.repeat([0, 1], graph.num_edges)
    shifts = np.concatenate([shifts, shifts])
    shifts[:, axis], target_copy = np.divmod(shifts[:, axis] + copy, 2)
    edges = np.stack([np.tile(source, 2) + n * copy, np.tile(target, 2) + n * target_copy])
    union = Graph.join([graph, graph]).with_whole(**graph.whole)
    union = with_neighbours(union, Neighbours(edges, shifts), **union.edge)
    for rows in ranked_sets(graph):
        if (references := _repeated_references(graph, rows, crossed)) is None:
            return None
        union = union.with_arrays(rows, {**references, RANK: np.arange(union.size(rows))})
    larger = cell * (1 + np.eye(3)[axis])[:, None]
    return space.placed(union, np.concatenate([positions, positions + cell[axis]]), larger)


def _ends(graph: Graph, into: str, named: Array, crossed: Array) -> list[_End]:
    """Of these nodes or edges. An edge belongs to the cell of its source."""
    here = np.zeros_like(named)
    if into == "node":
        return [_End(named, here)]
    source, target = graph.edge_index[:, named]
    return [_End(source, here), _End(target, crossed[named])]


def _columns(values: Array) -> Array:
    return values.reshape(len(values), prod(values.shape[1:])).T


def _repeated_references(graph: Graph, rows: str, crossed: Array) -> dict[str, Array] | None:
    """A row names copies that hang together, as a triplet's two edges do at their shared atom."""
    arrays, placed, repeated = graph.arrays(rows), list[_End](), {}
    if rows not in graph.sets:
        placed = _ends(graph, rows, np.arange(graph.size(rows)), crossed)
    names = [name for name in arrays if name in graph.refs]
    # Edges say where the nodes are, so they come first.
    for name in sorted(names, key=lambda name: graph.refs[name] != "edge"):
        into, values, columns = graph.refs[name], arrays[name], []
        if into in graph.sets or NO_ROW in values:
            return None
        for named in _columns(values):
            ends = _ends(graph, into, named, crossed)
            cells = _cells_of(ends, placed) if placed else np.zeros_like(named)
            if cells is None:
                return None
            placed += [_End(end.nodes, end.cells + cells) for end in ends]
            copies = np.concatenate([cells, cells + 1]) % 2
            columns.append(np.tile(named, 2) + graph.size(into) * copies)
        repeated[name] = np.column_stack(columns).reshape(2 * len(values), *values.shape[1:])
    return repeated


def _cells_of(ends: list[_End], placed: list[_End]) -> Array | None:
    """The cell in which these rows meet those already placed, if there is just one answer."""
    options: list[Array] = [
        (known.cells - end.cells) % 2
        for end in ends
        for known in placed
        if np.array_equal(end.nodes, known.nodes)
    ]
    if options and all(np.array_equal(option, options[0]) for option in options):
        return options[0]
    return None
