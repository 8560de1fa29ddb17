"""Reads a crystal's cell, and the shifts of its edges.

A *cell* is the ``[3, 3]`` box that a crystal repeats, and an edge's *shift* says which periodic
image it reaches. ``Space`` gathers a spec's positions, cell and shifts.
"""

from dataclasses import replace
from math import ceil, floor

import numpy as np

from gnncheck.generators.placing import heights
from gnncheck.generators.spec.atom_kinds import (
    Cell,
    Periodic,
    Shifts,
)
from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.field import Field, Kind
from gnncheck.generators.spec.nesting import Constant
from gnncheck.generators.spec.space import Space
from gnncheck.generators.spec.spatial_kinds import Point, Vector
from gnncheck.generators.spec.spec import Spec
from gnncheck.inference import names
from gnncheck.inference.example.fitting import rounded
from gnncheck.inference.geometry.declared import with_kinds
from gnncheck.inference.geometry.measures import edge_lengths, guessed, measured_graphs, space_in
from gnncheck.reference.graphs.graph import Array

#: A drawn cell may be this many times as high as the user's highest.
_LARGER_CELLS = 1.25


def with_cell(spec: Spec, points: Field) -> Spec:
    """The spec with a periodic cell of about the examples' size, if some example repeats.

    The box around a molecule merely turns with it, and so is read as vectors.
    """
    cell = next(filter(is_cell, spec.fields), None)
    if cell is None or not spec.examples:
        return spec
    if any(_says_it_does_not_repeat(path, part) for path, part in spec.walk()):
        return with_kinds(spec, {cell.name: Vector(3)})
    flags = next((f for f in guessed(spec, Level.GRAPH) if _has_role(f, "periodic")), None)
    is_transposed = isinstance(cell.kind, Cell) and cell.kind.by_columns
    kinds: dict[str, Kind] = {cell.name: Cell(by_columns=is_transposed)}
    if flags is not None and flags.row_shape in ((3,), (1,), ()):
        kinds[flags.name] = Periodic()
    crystal = with_kinds(spec, {**kinds, points.name: Point(3)})
    lattices = map(space_in(crystal).lattice_of, measured_graphs(spec))
    sizes = [size for each in lattices if each.any() for size in heights(each[each.any(axis=1)])]
    if not sizes:
        return with_kinds(spec, {cell.name: Vector(3)})
    low, high = rounded(min(sizes), ceil), rounded(_LARGER_CELLS * max(sizes), floor)
    sized = Cell(low, high, is_transposed)
    if isinstance(cell.kind, Cell) and cell.kind != kinds[cell.name]:
        sized = cell.kind  # The user gave the sizes.
    return with_kinds(crystal, {cell.name: sized})


def is_cell(field: Field) -> bool:
    is_named = isinstance(field.kind, Cell) or _has_role(field, "cell")
    return is_named and field.rows == Level.GRAPH and field.row_shape == (3, 3)


def _has_role(field: Field, role: str) -> bool:
    return field.guess is not None and names.role_of(names.last_word(field.name)) == role


def _says_it_does_not_repeat(path: str, part: object) -> bool:
    is_false = isinstance(part, Constant) and part.value is False
    return is_false and names.role_of(names.last_word(path)) == "periodic"


def with_shifts(spec: Spec) -> Spec:
    """The spec with shifts for the edge values that are whole numbers of cells.

    They count cells, or are Cartesian: those counts times the cell. A molecule's are zeros, and are
    known only by name.
    """
    if not spec.examples or Space.of(spec.fields) is None:
        return spec
    space, kinds = space_in(spec), dict[str, Shifts]()
    for field in guessed(spec, Level.EDGE):
        if field.row_shape != (3,):
            continue
        shown = [(graph.edge[field.name], space.cell_of(graph)) for graph in measured_graphs(spec)]
        is_named = names.path_says(field.name, names.SHIFT_WORDS)
        if not any(values.any() for values, _ in shown):
            if is_named:
                kinds[field.name] = Shifts(
                    cartesian=not names.path_says(field.name, names.WHOLE_CELL_WORDS)
                )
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
    return min(signed, key=lambda kind: edge_lengths(with_kinds(spec, {name: kind})).sum())


def _is_whole(values: Array) -> bool:
    return bool(np.allclose(values, np.round(values), rtol=0, atol=1e-3))
