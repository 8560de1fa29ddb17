"""Treats a field of positions as atoms, so that molecules and crystals like the user's are drawn.

Random points may nearly coincide, which no interatomic potential is meant for. So the field gets
the kind ``AtomPositions``, with a spacing and a density that are measured on the user's examples.

A field that has a ``guess`` was inferred, and may be changed here. Any other was declared.
"""

from dataclasses import replace
from math import ceil
from typing import Any

import numpy as np

from gnncheck.generators.spec.atom_kinds import AtomPositions, Cell
from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.field import Field, Kind
from gnncheck.generators.spec.space import Space
from gnncheck.generators.spec.spec import Batching, Spec
from gnncheck.generators.spec.structure_kinds import Size
from gnncheck.inference import names
from gnncheck.inference.geometry.kinds import with_input_kinds
from gnncheck.inference.geometry.measures import (
    inferred_fields,
    measured_graphs,
    short_name,
    species_fields,
)
from gnncheck.inference.geometry.spacing import ball_volume, median_spacing, volume_per_atom
from gnncheck.properties.engine.sizes import MOST_CORPUS_NODES

#: The largest structure that is drawn has twice the atoms of the user's largest, within this range.
_RANGE_OF_LARGEST = (14, 48)
#: Coordinates that all lie in [0, 1] are taken for fractions of the cell only if some example has
#: at least this many atoms. Fewer might lie there by chance.
_FEWEST_ATOMS_TO_TELL = 4
#: The cell must also be higher than this, since in a smaller cell real coordinates lie there too.
_SMALL_CELL_HEIGHT = 2


def with_atoms(spec: Spec, positions: Field) -> Spec:
    """The spec in which this field of positions holds atoms, packed as in the examples."""
    atoms = AtomPositions(fractional=_is_fractional(spec, positions), numbers=_atomic_numbers(spec))
    spec = with_input_kinds(spec, {positions.name: atoms})  # Measuring needs `fractional`.

    if spec.examples:
        largest = max(graph.num_nodes for graph in spec.examples)
        most_atoms = int(np.clip(2 * largest, *_RANGE_OF_LARGEST))
        spacing = median_spacing(spec)
        room = volume_per_atom(spec, spacing)
        atoms = replace(atoms, spacing=spacing, most=most_atoms, room=room)
    if not spec.has_edges:
        # The model finds the neighbours itself, and may cap their number. Such a cap shows only on
        # large structures, so draw the largest that are allowed.
        atoms = replace(atoms, most=MOST_CORPUS_NODES)
    spec = with_input_kinds(spec, {**_counts_of_atoms_and_edges(spec), positions.name: atoms})
    spec = spec.with_inputs(_with_relaxed_demands)

    # A crystal's self-loops and parallel edges lead to periodic images. None are added at random.
    if spec.fields_of(Cell):
        spec = replace(spec, domain=replace(spec.domain, self_loops=False, parallel_edges=False))
    # JOINED passes several graphs as one. With no edges to keep them apart, their atoms would meet.
    if spec.batching is Batching.JOINED and not spec.has_edges:
        spec = replace(spec, batches=str(Batching.NONE))  # `batches` overrides `spec.batching`.
    return spec


def _is_fractional(spec: Spec, positions: Field) -> bool:
    """Whether the positions are fractions of the cell: by their name, or else by their values."""
    cells = spec.fields_of(Cell)
    if not cells:
        return False
    if names.path_says(positions.name, names.FRACTIONAL_WORDS):
        return True

    # Real atoms do not all huddle in the unit cube at one corner of a far larger cell.
    cell, graphs = cells[0].kind, measured_graphs(spec)
    assert isinstance(cell, Cell)
    least_height = cell.low  # The least distance between opposite faces of the cell.
    has_enough_atoms = any(graph.num_nodes >= _FEWEST_ATOMS_TO_TELL for graph in graphs)
    if not has_enough_atoms or least_height <= _SMALL_CELL_HEIGHT:
        return False
    coordinates = np.concatenate([graph.node[positions.name] for graph in graphs])
    return bool(coordinates.min() >= 0 and coordinates.max() <= 1)


def _atomic_numbers(spec: Spec) -> str | None:
    """The name of the field that holds the atomic numbers, if any does."""
    for field in species_fields(spec):
        if not field.row_shape and names.is_atomic_number(short_name(field)):
            return field.name
    return None


def _counts_of_atoms_and_edges(spec: Spec) -> dict[str, Kind]:
    """The kind ``Size`` for each input, such as ``natoms``, that counts the atoms or the edges."""
    if not spec.examples:
        return {}
    kinds: dict[str, Kind] = {}
    for field in inferred_fields(spec, Level.GRAPH):
        is_one_number = field.row_shape in ((), (1,))
        for rows, words in (("node", names.ATOM_COUNT_WORDS), ("edge", names.EDGE_COUNT_WORDS)):
            if not is_one_number or not names.path_says(field.name, words):
                continue
            if all(graph.whole[field.name] == graph.size(rows) for graph in spec.examples):
                kinds[field.name] = Size(rows)
    return kinds


def _with_relaxed_demands(path: str, part: Any) -> Any:
    """Relax two demands on an inferred input, which a potential may rightly fail to meet.

    Positions need no gradient, and targets such as ``energy`` need not be read.
    """
    if not isinstance(part, Field) or part.guess is None:
        return part
    if isinstance(part.kind, AtomPositions):
        # Positions that were recognised by their name have `differentiable=True`. But a potential
        # often detaches its positions to compute forces. So put back the default, None, under
        # which the gradient of an [N, 3] is not checked.
        return replace(part, differentiable=None)
    # An input named like a target, such as `energy`, is a label, which the model need not read.
    return replace(part, label=True) if names.path_says(part.name, names.TARGET_WORDS) else part


def with_full_neighbourhoods(spec: Spec) -> Spec:
    """The spec that draws enough atoms to fill the whole cutoff radius around one atom."""
    space = Space.of(spec.fields)  # The spec's positions, with all that follows from them.
    if space is None or space.atoms is None or space.radius is None or space.points.guess is None:
        return spec
    room = space.atoms.volume  # The volume of one atom: as measured above, or else a default.
    needed = min(ceil(ball_volume(space.radius) / room), MOST_CORPUS_NODES)
    atoms = replace(space.atoms, most=max(space.atoms.most, needed))
    return with_input_kinds(spec, {space.points.name: atoms})
