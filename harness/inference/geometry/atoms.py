"""Makes positions those of atoms, to be drawn with the spacing and density of the examples."""

from dataclasses import replace
from math import ceil
from typing import Any

import numpy as np

from gnncheck.generators.neighbours import neighbours_within
from gnncheck.generators.placing import ORGANIC_ROOM
from gnncheck.generators.spec.atom_kinds import (
    AtomPositions,
    Cell,
)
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

#: Beside a given list, drawn structures have up to twice the user's atoms, within these bounds.
_LEAST_ATOMS, _MOST_ATOMS = 14, 48
#: The density around an atom is measured within so many spacings.
_SHELL = 3


def with_atoms(spec: Spec, points: Field) -> Spec:
    """The spec with ``points`` drawn as atoms, spaced as in the examples."""
    plain = (field for field in species_of(spec) if not field.row_shape)
    numbers = (field.name for field in plain if names.is_atomic_number(word_of(field)))
    atoms = AtomPositions(fractional=_is_fractional(spec, points), numbers=next(numbers, None))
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
    """The values of each graph that count its atoms or its edges."""
    kinds: dict[str, Kind] = {}
    for field in guessed(spec, Level.GRAPH):
        for rows, words in (("node", names.ATOM_COUNT_WORDS), ("edge", names.EDGE_COUNT_WORDS)):
            if (
                not spec.examples
                or not names.path_says(field.name, words)
                or field.row_shape not in ((), (1,))
            ):
                continue
            if all(graph.whole[field.name] == graph.size(rows) for graph in spec.examples):
                kinds[field.name] = Size(rows)
    return kinds


def _is_fractional(spec: Spec, points: Field) -> bool:
    cells = spec.fields_of(Cell)
    if not cells or names.path_says(points.name, names.FRACTIONAL_WORDS):
        return bool(cells)
    assert isinstance(cells[0].kind, Cell)
    values = np.concatenate(
        [np.empty((0, 3)), *(g.node[points.name] for g in measured_graphs(spec))]
    )
    # Four atoms do not huddle in a unit cube at the corner of a far larger cell.
    is_crowded = (
        any(graph.num_nodes > 3 for graph in measured_graphs(spec)) and cells[0].kind.low > 2
    )
    return bool(is_crowded and values.min() >= 0 and values.max() <= 1)


def _spacing(spec: Spec) -> float:
    """The median distance from an atom to the nearest other."""
    space, nearest = space_in(spec), []
    for graph in measured_graphs(spec):
        positions, lattice = space.positions_of(graph), space.lattice_of(graph)
        extent = float(max(np.ptp(positions, axis=0).max(), np.abs(lattice).max()))
        radius, shortest = extent / graph.num_nodes, np.full(graph.num_nodes, np.inf)
        while 0 < radius < 4 * extent and np.isinf(shortest).mean() > 0.25:
            found = neighbours_within(radius, positions, lattice)
            np.minimum.at(shortest, found.edges[0], found.lengths(positions, lattice))
            radius *= 1.5
        nearest += shortest[np.isfinite(shortest) & (shortest > 0)].tolist()
    return rounded(float(np.median(nearest)), round) if nearest else AtomPositions().spacing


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
    """With enough atoms that one of them has all the neighbours that its list could hold."""
    space = Space.of(spec.fields)
    if space is None or space.atoms is None or space.radius is None or space.points.guess is None:
        return spec
    needed = min(ceil(_ball_volume(space.radius) / space.atoms.volume), MOST_CORPUS_NODES)
    atoms = replace(space.atoms, most=max(space.atoms.most, needed))
    return with_kinds(spec, {space.points.name: atoms})


def _ball_volume(radius: float) -> float:
    return 4 / 3 * np.pi * radius**3
