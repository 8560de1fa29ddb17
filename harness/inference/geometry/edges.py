"""Reads what follows from the positions: the edges' lengths and vectors, and a cutoff.

Such arrays must be computed again whenever an atom moves. ``Space`` gathers a spec's positions,
cell and shifts. The *inferred* fields are those whose kind the user did not declare.
"""

from dataclasses import replace
from itertools import product
from math import ceil

import numpy as np

from gnncheck.generators.neighbours import neighbours_within
from gnncheck.generators.spec.atom_kinds import AtomPositions, EdgeLength, EdgeVector, Shifts
from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.field import Field, Kind
from gnncheck.generators.spec.space import Space
from gnncheck.generators.spec.spec import Spec
from gnncheck.inference.example.fitting import rounded
from gnncheck.inference.geometry.kinds import with_input_kinds
from gnncheck.inference.geometry.measures import (
    edge_lengths,
    inferred_fields,
    measured_graphs,
    space_in,
)
from gnncheck.reference.graphs.graph import Array, Graph

#: The user's lengths and vectors were worked out in float32, and are off by up to this share.
_ROUNDING = 1e-4
#: A cutoff this much past the longest edge still takes it in when written with six digits.
_JUST_PAST = 1 + 2e-5


def with_edge_geometry(spec: Spec) -> Spec:
    """The spec with its edges' lengths and vectors marked, and with any cutoff that they show.

    The edges show a cutoff if they are all the pairs of atoms within some distance, the ``reach``.
    """
    lengths = edge_lengths(spec)
    if not lengths.any():
        return spec
    space = space_in(spec)
    derived = {
        field.name: _derived_kind(spec, field) for field in inferred_fields(spec, Level.EDGE)
    }
    kinds = {name: kind for name, kind in derived.items() if kind is not None}
    spec = with_input_kinds(spec, kinds)
    # With a cutoff the edges are listed anew for each case, so they may carry nothing else.
    if not isinstance(space.points.kind, AtomPositions) or not Space.can_rebuild(spec.fields):
        return spec
    # The cutoff was most likely a round number. If not, any that gives the same edges will do.
    just_past_longest = float(f"{lengths.max() * _JUST_PAST:.6g}")
    for reach in (rounded(lengths.max(), ceil), just_past_longest):
        if all(_lists_all_within(reach, space, graph) for graph in measured_graphs(spec)):
            atoms = replace(space.points.kind, reach=reach)
            return with_input_kinds(spec, {space.points.name: atoms})
    return spec


def _lists_all_within(reach: float, space: Space, graph: Graph) -> bool:
    found = neighbours_within(reach, space.positions_of(graph), space.lattice_of(graph))
    return found.equals(space.neighbours_of(graph))


def _derived_kind(spec: Spec, field: Field) -> Kind | None:
    """The kind of an edge field that holds the edges' lengths or vectors, or None."""
    if isinstance(field.kind, Shifts) or field.row_shape not in ((), (1,), (3,)):
        return None
    space = space_in(spec)
    graph = max(measured_graphs(spec), key=lambda graph: graph.num_edges)
    neighbours, cell = space.neighbours_of(graph), space.cell_of(graph)
    vectors = neighbours.vectors(space.positions_of(graph), cell)
    given = graph.edge[field.name]

    kinds: list[EdgeLength | EdgeVector] = [EdgeLength()]
    if field.row_shape == (3,):
        kinds = [EdgeVector(sign, unit) for unit in (False, True) for sign in (1, -1)]
    for kind in kinds:
        expected = kind.of(vectors, neighbours.shifts, cell).reshape(given.shape)
        if np.allclose(given, expected, rtol=0, atol=_ROUNDING * np.abs(expected).max()):
            return kind
    return None


def within_one_cell(spec: Spec) -> Spec:
    """For a crystal that comes with its edges' vectors but no cell: read it as a molecule.

    Without the cell, an edge to a periodic image cannot be drawn again, so the examples lose those
    edges. They are the ones whose vector is not the difference of their ends' positions.
    """
    space = Space.of(spec.fields)
    if space is None or space.atoms is None or space.cell is not None or not spec.examples:
        return spec
    vectors = [field for field in inferred_fields(spec, Level.EDGE) if field.row_shape == (3,)]
    for field, sign in product(vectors, (1, -1)):
        inside = [_is_inside(each, space, sign * each.edge[field.name]) for each in spec.examples]
        some_edges_match = any(map(np.any, inside))
        some_reach_an_image = not all(map(np.all, inside))
        if some_edges_match and some_reach_an_image:
            pairs = zip(spec.examples, inside, strict=True)
            examples = [graph.take("edge", np.flatnonzero(kept)) for graph, kept in pairs]
            domain = replace(spec.domain, self_loops=False, parallel_edges=False)
            return replace(spec, examples=examples, domain=domain.widened(examples))
    return spec


def _is_inside(graph: Graph, space: Space, vectors: Array) -> Array:
    """For each edge, whether its vector is the difference of its ends' positions."""
    source, target = space.positions_of(graph)[graph.edge_index]
    misses = np.linalg.norm(vectors - (target - source), axis=1)
    return np.asarray(misses < _ROUNDING * np.linalg.norm(vectors, axis=1))
