"""Reads a crystal's cell, and the shifts of its edges.

A *cell* is the ``[3, 3]`` box that a crystal repeats, and an edge's *shift* says which periodic
image it reaches. ``Space`` gathers a spec's positions, cell and shifts. Only *inferred* fields are
guessed at here, which are those whose kind the user did not declare.
"""

from dataclasses import replace
from math import ceil, floor

import numpy as np

from gnncheck.generators.placing import heights
from gnncheck.generators.spec.atom_kinds import Cell, Periodic, Shifts
from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.field import Field, Kind
from gnncheck.generators.spec.nesting import Constant
from gnncheck.generators.spec.space import Space
from gnncheck.generators.spec.spatial_kinds import Point, Vector
from gnncheck.generators.spec.spec import Spec
from gnncheck.inference import names
from gnncheck.inference.example.fitting import rounded
from gnncheck.inference.geometry.kinds import with_input_kinds
from gnncheck.inference.geometry.measures import (
    edge_lengths,
    inferred_fields,
    is_inferred,
    measured_graphs,
    space_in,
)
from gnncheck.reference.graphs.graph import Array

#: A drawn cell may be this many times as high as the user's highest. A cell's *heights* are the
#: distances between its opposite faces.
_LARGER_CELLS = 1.25
#: A count of cells that was worked out from a Cartesian shift is whole only this nearly.
_NEARLY_WHOLE = 1e-3


def with_cell(spec: Spec, points: Field) -> Spec:
    """The spec with a periodic cell of about the examples' size, if any example is periodic.

    If none is, the cell is only a box around a molecule. That box turns with the molecule, and so
    it is read as three vectors.
    """
    cell = next(filter(is_cell, spec.fields), None)
    if cell is None or not spec.examples:
        return spec
    molecule = with_input_kinds(spec, {cell.name: Vector(3)})
    if any(_says_it_does_not_repeat(path, part) for path, part in spec.walk()):
        return molecule

    by_columns = isinstance(cell.kind, Cell) and cell.kind.by_columns
    unsized = Cell(by_columns=by_columns)
    kinds = {cell.name: unsized, points.name: Point(3), **_periodic_flags(spec)}
    crystal = with_input_kinds(spec, kinds)
    found = _heights_of_cells(crystal)
    if not found:
        return molecule
    was_sized_by_the_user = isinstance(cell.kind, Cell) and cell.kind != unsized
    if was_sized_by_the_user:
        return with_input_kinds(crystal, {cell.name: cell.kind})
    low, high = rounded(min(found), ceil), rounded(_LARGER_CELLS * max(found), floor)
    return with_input_kinds(crystal, {cell.name: Cell(low, high, by_columns)})


def _periodic_flags(spec: Spec) -> dict[str, Kind]:
    """The field that says whether the cell repeats, for each axis or for all. It may be absent."""
    named = [field for field in inferred_fields(spec, Level.GRAPH) if _has_role(field, "periodic")]
    if named and named[0].row_shape in ((3,), (1,), ()):
        return {named[0].name: Periodic()}
    return {}


def _heights_of_cells(crystal: Spec) -> list[float]:
    """The height of each example's cell, along each axis on which it repeats."""
    found: list[float] = []
    for graph in measured_graphs(crystal):
        lattice = space_in(crystal).lattice_of(graph)  # [3, 3], with zeros for the other axes.
        if lattice.any():
            found.extend(heights(lattice[lattice.any(axis=1)]))
    return found


def is_cell(field: Field) -> bool:
    is_named = isinstance(field.kind, Cell) or _has_role(field, "cell")
    return is_named and field.rows == Level.GRAPH and field.row_shape == (3, 3)


def _has_role(field: Field, role: str) -> bool:
    return is_inferred(field) and names.role_of(names.last_word(field.name)) == role


def _says_it_does_not_repeat(path: str, part: object) -> bool:
    is_false = isinstance(part, Constant) and part.value is False
    return is_false and names.role_of(names.last_word(path)) == "periodic"


def with_shifts(spec: Spec) -> Spec:
    """The spec in which each edge field that holds shifts has the kind ``Shifts``.

    A shift is three whole numbers of cells, or is Cartesian: those numbers multiplied by the cell.
    A molecule's shifts are all zero, and so are recognised only by their name.
    """
    if not spec.examples or Space.of(spec.fields) is None:
        return spec
    kinds = {}
    for field in inferred_fields(spec, Level.EDGE):
        if field.row_shape == (3,) and (shifts := _as_shifts(spec, field)) is not None:
            kinds[field.name] = _signed(spec, field.name, shifts)
    return with_input_kinds(spec, kinds)


def _as_shifts(spec: Spec, field: Field) -> Shifts | None:
    """The kind of shifts that an edge field of three columns holds, or None if it holds none."""
    space, graphs = space_in(spec), measured_graphs(spec)
    shown = [graph.edge[field.name] for graph in graphs]
    is_named = names.path_says(field.name, names.SHIFT_WORDS)
    if not any(values.any() for values in shown):
        counts_cells = names.path_says(field.name, names.WHOLE_CELL_WORDS)
        return Shifts(cartesian=not counts_cells) if is_named else None
    if space.cell is None:
        return None

    in_cells = (graph.edge[field.name] @ np.linalg.pinv(space.cell_of(graph)) for graph in graphs)
    if all(map(_is_whole, in_cells)):
        return Shifts(cartesian=True)
    may_be_categories = not is_named and not any((values < 0).any() for values in shown)
    if all(map(_is_whole, shown)) and not may_be_categories:
        return Shifts()
    return None


def _signed(spec: Spec, name: str, shifts: Shifts) -> Shifts:
    """The shifts with the sign that gives the shorter edges."""
    signed = [replace(shifts, sign=sign) for sign in (1, -1)]
    return min(signed, key=lambda kind: edge_lengths(with_input_kinds(spec, {name: kind})).sum())


def _is_whole(values: Array) -> bool:
    return bool(np.allclose(values, np.round(values), rtol=0, atol=_NEARLY_WHOLE))
