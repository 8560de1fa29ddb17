"""Makes positions those of atoms, to be drawn with the spacing and density of the examples."""

from dataclasses import replace
from math import ceil
from typing import Any

import numpy as np

from gnncheck.generators.neighbours import neighbours_within
from gnncheck.generators.placing import ORGANIC_ROOM
from gnncheck.generators.spec.atom_kinds import AtomPositions, Cell
from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.field import Field, Kind
from gnncheck.generators.spec.space import Space
from gnncheck.generators.spec.spec import Batching, Spec
from gnncheck.generators.spec.structure_kinds import Size
from gnncheck.inference import names
from gnncheck.inference.example.fitting import rounded
from gnncheck.inference.geometry.declared import with_kinds
from gnncheck.inference.geometry.measures import (
    guessed,
    measured_graphs,
    space_in,
    species_of,
    word_of,
)
from gnncheck.properties.engine.sizes import MOST_CORPUS_NODES
from gnncheck.reference.graphs.graph import Array

#: Beside a given list, drawn structures have up to twice the user's atoms, within these bounds.
_LEAST_ATOMS, _MOST_ATOMS = 14, 48
#: The density around an atom is measured within so many spacings.
_SHELL = 3
#: So many atoms in the unit cube, in cells higher than this, are at fractions of the cell. Real
#: atoms do not huddle in one corner of a far larger box.
_FEWEST_HUDDLED, _LEAST_HEIGHT = 4, 2
#: The search for each atom's nearest widens by this factor, until no more than this share of the
#: atoms have found none, or it reaches so many times across the structure.
_WIDENING, _SHARE_WITHOUT_NEAREST, _WIDEST_SEARCH = 1.5, 0.25, 4


def with_atoms(spec: Spec, points: Field) -> Spec:
    """The spec with ``points`` drawn as atoms, spaced as in the examples.

    Their kind also says how many atoms to draw at ``most``, and the ``room``, or volume, for each.
    """
    atoms = AtomPositions(fractional=_is_fractional(spec, points), numbers=_atomic_numbers(spec))
    spec = with_kinds(spec, {points.name: atoms})
    if spec.examples:
        largest, spacing = max(graph.num_nodes for graph in spec.examples), _spacing(spec)
        most = int(np.clip(2 * largest, _LEAST_ATOMS, _MOST_ATOMS))
        atoms = replace(atoms, spacing=spacing, most=most, room=_room(spec, spacing))
    if not spec.has_edges:  # It finds its own neighbours, and may keep only so many.
        atoms = replace(atoms, most=MOST_CORPUS_NODES)
    spec = with_kinds(spec, {**_sizes(spec), points.name: atoms})
    spec = spec.with_inputs(_as_input_of_a_potential)
    if spec.fields_of(Cell):  # Loops and repeats come from the periodic images.
        spec = replace(spec, domain=replace(spec.domain, self_loops=False, parallel_edges=False))
    if spec.batching is Batching.JOINED and not spec.has_edges:
        return replace(spec, batches=str(Batching.NONE))  # All atoms of a call can meet.
    return spec


def _atomic_numbers(spec: Spec) -> str | None:
    """The name of the field that holds them, if any does."""
    for field in species_of(spec):
        if not field.row_shape and names.is_atomic_number(word_of(field)):
            return field.name
    return None


def _as_input_of_a_potential(path: str, part: Any) -> Any:
    """An inferred field, marked as a label if it is named like a target such as ``energy``.

    The positions instead get the default of ``differentiable``, which is off for points.
    """
    if not isinstance(part, Field) or part.guess is None:
        return part
    if isinstance(part.kind, AtomPositions):
        return replace(part, differentiable=None)
    return replace(part, label=True) if names.path_says(part.name, names.TARGET_WORDS) else part


def _sizes(spec: Spec) -> dict[str, Kind]:
    """The kind ``Size`` for each value of a graph that counts its atoms or its edges, by name."""
    if not spec.examples:
        return {}
    kinds: dict[str, Kind] = {}
    single_numbers = [each for each in guessed(spec, Level.GRAPH) if each.row_shape in ((), (1,))]
    for field in single_numbers:
        for rows, words in (("node", names.ATOM_COUNT_WORDS), ("edge", names.EDGE_COUNT_WORDS)):
            if not names.path_says(field.name, words):
                continue
            if all(graph.whole[field.name] == graph.size(rows) for graph in spec.examples):
                kinds[field.name] = Size(rows)
    return kinds


def _is_fractional(spec: Spec, points: Field) -> bool:
    """Whether the positions are fractions of the cell: by their name, or else by their values."""
    cells = spec.fields_of(Cell)
    if not cells:
        return False
    if names.path_says(points.name, names.FRACTIONAL_WORDS):
        return True
    cell, graphs = cells[0].kind, measured_graphs(spec)
    assert isinstance(cell, Cell)
    has_enough_atoms = any(graph.num_nodes >= _FEWEST_HUDDLED for graph in graphs)
    if not has_enough_atoms or cell.low <= _LEAST_HEIGHT:
        return False
    values = np.concatenate([graph.node[points.name] for graph in graphs])
    return bool(values.min() >= 0 and values.max() <= 1)


def _spacing(spec: Spec) -> float:
    """The median distance from an atom to the nearest other."""
    space, nearest = space_in(spec), []
    for graph in measured_graphs(spec):
        nearest += _distances_to_nearest(space.positions_of(graph), space.lattice_of(graph))
    return rounded(float(np.median(nearest)), round) if nearest else AtomPositions().spacing


def _distances_to_nearest(positions: Array, lattice: Array) -> list[float]:
    """Each atom's distance to its nearest. Those that lie far from all others are left out."""
    extent = float(max(np.ptp(positions, axis=0).max(), np.abs(lattice).max()))
    radius = extent / len(positions)
    shortest = np.full(len(positions), np.inf)
    while 0 < radius < _WIDEST_SEARCH * extent:
        found = neighbours_within(radius, positions, lattice)
        np.minimum.at(shortest, found.edges[0], found.lengths(positions, lattice))
        if np.isinf(shortest).mean() <= _SHARE_WITHOUT_NEAREST:
            break
        radius *= _WIDENING
    return list(shortest[np.isfinite(shortest) & (shortest > 0)].tolist())


def _room(spec: Spec, spacing: float) -> float | None:
    """The volume for each atom where the examples are densest, unless organic matter is denser."""
    space, most = space_in(spec), 0
    for graph in measured_graphs(spec):
        positions, lattice = space.positions_of(graph), space.lattice_of(graph)
        found = neighbours_within(_SHELL * spacing, positions, lattice)
        most = max(most, int(np.bincount(found.edges[0], minlength=1).max()))
    room = _ball_volume(_SHELL * spacing) / (most + 1)
    return rounded(room, ceil) if room < ORGANIC_ROOM * spacing**3 else None


def with_full_neighbourhoods(spec: Spec) -> Spec:
    """The spec that draws enough atoms to fill the ball of the cutoff around one of them."""
    space = Space.of(spec.fields)
    if space is None or space.atoms is None or space.radius is None or space.points.guess is None:
        return spec
    needed = min(ceil(_ball_volume(space.radius) / space.atoms.volume), MOST_CORPUS_NODES)
    atoms = replace(space.atoms, most=max(space.atoms.most, needed))
    return with_kinds(spec, {space.points.name: atoms})


def _ball_volume(radius: float) -> float:
    return 4 / 3 * np.pi * radius**3
