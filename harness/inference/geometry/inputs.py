"""Reads atoms, cells, neighbour lists and vectors off the names and values of the inputs.

A field with a ``guess`` was inferred, so its kind may be changed here; one without was declared by
the user. A *cell* is the ``[3, 3]`` box that a crystal repeats, and an edge's *shift* says which
periodic image it reaches. ``Space`` gathers a spec's positions, cell and shifts.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from math import ceil, floor
from typing import Any

import numpy as np

from gnncheck.generators.neighbours import neighbours_within
from gnncheck.generators.placing import ORGANIC_ROOM, heights
from gnncheck.generators.spec.atom_kinds import (
    AtomPositions,
    Cell,
    EdgeLength,
    EdgeVector,
    Periodic,
    Shifts,
)
from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.field import Field, Kind
from gnncheck.generators.spec.nesting import Constant
from gnncheck.generators.spec.space import Space
from gnncheck.generators.spec.spatial_kinds import Point, Spatial, Vector
from gnncheck.generators.spec.spec import Batching, Spec
from gnncheck.generators.spec.structure_kinds import Size
from gnncheck.generators.spec.value_kinds import Drawn, Scalar
from gnncheck.inference import names
from gnncheck.inference.example.fitting import rounded
from gnncheck.inference.geometry.declared import with_cutoff, with_declared_inputs, with_kinds
from gnncheck.options import Options
from gnncheck.properties.engine.sizes import MOST_CORPUS_NODES
from gnncheck.reference.graphs.graph import Array, Graph

#: So many of the user's graphs are measured.
_MEASURED_GRAPHS = 16
#: Beside a given list, drawn structures have up to twice the user's atoms, within these bounds.
_LEAST_ATOMS, _MOST_ATOMS = 14, 48
#: The density around an atom is measured within so many spacings.
_SHELL = 3
#: A drawn cell may be this many times as high as the user's highest.
_LARGER_CELLS = 1.25


def with_geometry(spec: Spec, options: Options, outputs: Sequence[str]) -> Spec:
    """The spec with spatial kinds for its inputs. ``outputs`` are the paths of what it returns."""
    spec, cutoff = with_declared_inputs(spec, options), options.get("cutoff")
    if "spec" not in options and not spec.node_types:
        spec = _with_named_vectors(spec)
        if (points := _positions(spec)) is not None:
            is_declared = isinstance((options.get("inputs") or {}).get(points.name), Field | Kind)
            spec = _with_shifts(_with_cell(spec, points))
            if not is_declared and (cutoff is not None or _is_of_atoms(spec, outputs)):
                spec = _with_atoms(spec, points)
            spec = _with_edge_geometry(_within_one_cell(spec))
    if cutoff is not None:
        spec = with_cutoff(spec, cutoff)
    return spec if "spec" in options else _with_full_neighbourhoods(spec)


def _is_of_atoms(spec: Spec, outputs: Sequence[str]) -> bool:
    if spec.fields_of(Cell) or _species(spec):
        return True
    return any(names.says(names.last_word(path), names.FORCE_WORDS) for path in outputs)


def _word(field: Field) -> str:
    """Its name. In a pair such as ``species_coordinates``, each part has its own word."""
    word = names.last_word(field.name)
    parts = word.split("_")
    for place, part in enumerate(parts):
        is_telling = names.is_species(part) or names.role_of(part) == "positions"
        if is_telling and len(parts) == 2 and field.name.endswith(f"{word}[{place}]"):
            return part
    return word


def _with_full_neighbourhoods(spec: Spec) -> Spec:
    """With enough atoms that one of them has all the neighbours that its list could hold."""
    space = Space.of(spec.fields)
    if space is None or space.atoms is None or space.radius is None or space.points.guess is None:
        return spec
    needed = min(ceil(_ball_volume(space.radius) / space.atoms.volume), MOST_CORPUS_NODES)
    atoms = replace(space.atoms, most=max(space.atoms.most, needed))
    return with_kinds(spec, {space.points.name: atoms})


def _ball_volume(radius: float) -> float:
    return 4 / 3 * np.pi * radius**3


def _guessed(spec: Spec, rows: str) -> list[Field]:
    """The drawn inputs with these rows that the user has said nothing about."""
    return [field for field in spec.fields_of(Drawn, rows) if field.guess is not None]


def _measured_graphs(spec: Spec) -> Sequence[Graph]:
    return spec.examples[:_MEASURED_GRAPHS]


def _with_named_vectors(spec: Spec) -> Spec:
    kinds: dict[str, Kind] = {}
    for field in spec.fields_of(Scalar):
        word = _word(field)
        if field.guess is not None and field.row_shape[-1:] == (3,):
            if field.rows == Level.NODE and names.role_of(word) == "positions":
                kinds[field.name] = Point(3)
            elif names.says(word, names.DIRECTION_WORDS):
                kinds[field.name] = Vector(3)
    return with_kinds(spec, kinds)


def _positions(spec: Spec) -> Field | None:
    """One point in three dimensions for each node."""
    found = [field for field in spec.fields_of(Point, Level.NODE) if field.row_shape == (3,)]
    if not found and any(_is_cell(field) for field in spec.fields):
        named = (f for f in _guessed(spec, Level.NODE) if _says(f, names.FRACTIONAL_WORDS))
        found = [field for field in named if field.row_shape == (3,)]
    return found[0] if found else None


def _says(field: Field, words: tuple[str, ...]) -> bool:
    return names.says(names.last_word(field.name), words)


def _has_role(field: Field, role: str) -> bool:
    return field.guess is not None and names.role_of(names.last_word(field.name)) == role


def _species(spec: Spec) -> list[Field]:
    whole_numbers = (
        field
        for field in spec.fields_of(Drawn, Level.NODE)
        if not isinstance(field.kind, Scalar | Spatial)
    )
    return [field for field in whole_numbers if names.is_species(_word(field))]


def _is_cell(field: Field) -> bool:
    is_named = isinstance(field.kind, Cell) or _has_role(field, "cell")
    return is_named and field.rows == Level.GRAPH and field.row_shape == (3, 3)


def _says_it_does_not_repeat(path: str, part: object) -> bool:
    is_false = isinstance(part, Constant) and part.value is False
    return is_false and names.role_of(names.last_word(path)) == "periodic"


def _with_cell(spec: Spec, points: Field) -> Spec:
    """The spec with a periodic cell of about the examples' size, if some example repeats.

    The box around a molecule merely turns with it, and so is read as vectors.
    """
    cell = next(filter(_is_cell, spec.fields), None)
    if cell is None or not spec.examples:
        return spec
    if any(_says_it_does_not_repeat(path, part) for path, part in spec.walk()):
        return with_kinds(spec, {cell.name: Vector(3)})
    flags = next((f for f in _guessed(spec, Level.GRAPH) if _has_role(f, "periodic")), None)
    is_transposed = isinstance(cell.kind, Cell) and cell.kind.by_columns
    kinds: dict[str, Kind] = {cell.name: Cell(by_columns=is_transposed)}
    if flags is not None and flags.row_shape in ((3,), (1,), ()):
        kinds[flags.name] = Periodic()
    crystal = with_kinds(spec, {**kinds, points.name: Point(3)})
    lattices = map(_space(crystal).lattice_of, _measured_graphs(spec))
    sizes = [size for each in lattices if each.any() for size in heights(each[each.any(axis=1)])]
    if not sizes:
        return with_kinds(spec, {cell.name: Vector(3)})
    low, high = rounded(min(sizes), ceil), rounded(_LARGER_CELLS * max(sizes), floor)
    sized = Cell(low, high, is_transposed)
    if isinstance(cell.kind, Cell) and cell.kind != kinds[cell.name]:
        sized = cell.kind  # The user gave the sizes.
    return with_kinds(crystal, {cell.name: sized})


def _space(spec: Spec) -> Space:
    space = Space.of(spec.fields)
    assert space is not None
    return space


def _with_shifts(spec: Spec) -> Spec:
    """The spec with shifts for the edge values that are whole numbers of cells.

    They count cells, or are Cartesian: those counts times the cell. A molecule's are zeros, and are
    known only by name.
    """
    if not spec.examples or Space.of(spec.fields) is None:
        return spec
    space, kinds = _space(spec), dict[str, Shifts]()
    for field in _guessed(spec, Level.EDGE):
        if field.row_shape != (3,):
            continue
        shown = [(graph.edge[field.name], space.cell_of(graph)) for graph in _measured_graphs(spec)]
        is_named = _says(field, names.SHIFT_WORDS)
        if not any(values.any() for values, _ in shown):
            if is_named:
                kinds[field.name] = Shifts(cartesian=not _says(field, names.WHOLE_CELL_WORDS))
        elif space.cell is None:
            continue
        elif all(_is_whole(values @ np.linalg.pinv(cell)) for values, cell in shown):
            kinds[field.name] = Shifts(cartesian=True)
        elif all(_is_whole(values) for values, _ in shown):
            is_signed = any((values < 0).any() for values, _ in shown)
            if is_named or is_signed:
                kinds[field.name] = Shifts()
    return with_kinds(spec, {name: _signed(spec, name, kind) for name, kind in kinds.items()})


def _signed(spec: Spec, name: str, shifts: Shifts) -> Shifts:
    """With the sign that gives the shorter edges."""
    signed = [replace(shifts, sign=sign) for sign in (1, -1)]
    return min(signed, key=lambda kind: _edge_lengths(with_kinds(spec, {name: kind})).sum())


def _is_whole(values: Array) -> bool:
    return bool(np.allclose(values, np.round(values), rtol=0, atol=1e-3))


def _edge_lengths(spec: Spec) -> Array:
    space = _space(spec)
    lengths = [
        space.neighbours_of(graph).lengths(space.positions_of(graph), space.cell_of(graph))
        for graph in _measured_graphs(spec)
    ]
    return np.concatenate([np.empty(0), *lengths])


def _with_atoms(spec: Spec, points: Field) -> Spec:
    """The spec with ``points`` drawn as atoms, spaced as in the examples."""
    plain = (field for field in _species(spec) if not field.row_shape)
    numbers = (field.name for field in plain if names.is_atomic_number(_word(field)))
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
    return replace(part, label=True) if _says(part, names.TARGET_WORDS) else part


def _sizes(spec: Spec) -> dict[str, Kind]:
    """The values of each graph that count its atoms or its edges."""
    kinds: dict[str, Kind] = {}
    for field in _guessed(spec, Level.GRAPH):
        for rows, words in (("node", names.ATOM_COUNT_WORDS), ("edge", names.EDGE_COUNT_WORDS)):
            if not spec.examples or not _says(field, words) or field.row_shape not in ((), (1,)):
                continue
            if all(graph.whole[field.name] == graph.size(rows) for graph in spec.examples):
                kinds[field.name] = Size(rows)
    return kinds


def _is_fractional(spec: Spec, points: Field) -> bool:
    cells = spec.fields_of(Cell)
    if not cells or _says(points, names.FRACTIONAL_WORDS):
        return bool(cells)
    assert isinstance(cells[0].kind, Cell)
    values = np.concatenate(
        [np.empty((0, 3)), *(g.node[points.name] for g in _measured_graphs(spec))]
    )
    # Four atoms do not huddle in a unit cube at the corner of a far larger cell.
    is_crowded = (
        any(graph.num_nodes > 3 for graph in _measured_graphs(spec)) and cells[0].kind.low > 2
    )
    return bool(is_crowded and values.min() >= 0 and values.max() <= 1)


def _spacing(spec: Spec) -> float:
    """The median distance from an atom to the nearest other."""
    space, nearest = _space(spec), []
    for graph in _measured_graphs(spec):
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
    space, most = _space(spec), 0
    for graph in _measured_graphs(spec):
        positions, lattice = space.positions_of(graph), space.lattice_of(graph)
        found = neighbours_within(_SHELL * spacing, positions, lattice)
        most = max(most, int(np.bincount(found.edges[0], minlength=1).max()))
    room = _ball_volume(_SHELL * spacing) / (most + 1)
    return rounded(room, ceil) if room < ORGANIC_ROOM * spacing**3 else None


def _within_one_cell(spec: Spec) -> Spec:
    """The spec whose examples have lost the edges that cross a cell which is no input.

    Such an edge's vector is not the difference of its ends' positions. The other edges make a
    molecule.
    """
    space = Space.of(spec.fields)
    if space is None or space.atoms is None or space.cell is not None or not spec.examples:
        return spec
    vectors = [field for field in _guessed(spec, Level.EDGE) if field.row_shape == (3,)]
    for field, sign in product(vectors, (1, -1)):
        inside = [_is_inside(g, space, sign * g.edge[field.name]) for g in spec.examples]
        if any(map(np.any, inside)) and not all(map(np.all, inside)):
            pairs = zip(spec.examples, inside, strict=True)
            examples = [graph.take("edge", np.flatnonzero(kept)) for graph, kept in pairs]
            domain = replace(spec.domain, self_loops=False, parallel_edges=False)
            return replace(spec, examples=examples, domain=domain.widened(examples))
    return spec


def _is_inside(graph: Graph, space: Space, vectors: Array) -> Array:
    """For each edge, whether its vector is the difference of its ends' positions."""
    source, target = space.positions_of(graph)[graph.edge_index]
    misses = np.linalg.norm(vectors - (target - source), axis=1)
    return np.asarray(misses < 1e-4 * np.linalg.norm(vectors, axis=1))


def _with_edge_geometry(spec: Spec) -> Spec:
    """Lengths and vectors of edges, and whether the edges are all the pairs within a distance."""
    lengths = _edge_lengths(spec)
    if not lengths.any():
        return spec
    space = _space(spec)
    derived = {field.name: _derived_kind(spec, field) for field in _guessed(spec, Level.EDGE)}
    spec = with_kinds(spec, {name: kind for name, kind in derived.items() if kind is not None})
    if not isinstance(space.points.kind, AtomPositions) or not Space.can_rebuild(spec.fields):
        return spec
    just_past_longest = float(f"{lengths.max() * (1 + 2e-5):.6g}")
    for reach in (rounded(lengths.max(), ceil), just_past_longest):
        if all(_lists_all_within(reach, space, graph) for graph in _measured_graphs(spec)):
            return with_kinds(spec, {space.points.name: replace(space.points.kind, reach=reach)})
    return spec


def _lists_all_within(reach: float, space: Space, graph: Graph) -> bool:
    found = neighbours_within(reach, space.positions_of(graph), space.lattice_of(graph))
    return found.equals(space.neighbours_of(graph))


def _derived_kind(spec: Spec, field: Field) -> Kind | None:
    """The kind of an edge field that holds the edges' lengths or vectors, or None."""
    if isinstance(field.kind, Shifts) or field.row_shape not in ((), (1,), (3,)):
        return None
    space, graph = _space(spec), max(_measured_graphs(spec), key=lambda graph: graph.num_edges)
    neighbours, cell = space.neighbours_of(graph), space.cell_of(graph)
    vectors, shown = neighbours.vectors(space.positions_of(graph), cell), graph.edge[field.name]
    directed = [EdgeVector(sign, unit) for unit in (False, True) for sign in (1, -1)]
    for kind in directed if field.row_shape == (3,) else [EdgeLength()]:
        expected = kind.of(vectors, neighbours.shifts, cell).reshape(shown.shape)
        if np.allclose(shown, expected, rtol=0, atol=1e-4 * np.abs(expected).max()):
            return kind
    return None
