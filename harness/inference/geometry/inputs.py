"""Reads atoms, cells, neighbour lists and vectors off the names and values of the inputs.

A field with a ``guess`` was inferred, so its kind may be changed here; one without was declared by
the user.
"""

from collections.abc import Sequence

from gnncheck.generators.spec.atom_kinds import Cell
from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.field import Field, Kind
from gnncheck.generators.spec.spatial_kinds import Point, Vector
from gnncheck.generators.spec.spec import Spec
from gnncheck.generators.spec.value_kinds import Scalar
from gnncheck.inference import names
from gnncheck.inference.geometry.atoms import with_atoms, with_full_neighbourhoods
from gnncheck.inference.geometry.crystals import is_cell, with_cell, with_shifts
from gnncheck.inference.geometry.declared import with_cutoff, with_declared_inputs
from gnncheck.inference.geometry.edges import with_edge_geometry, within_one_cell
from gnncheck.inference.geometry.kinds import with_input_kinds
from gnncheck.inference.geometry.measures import inferred_fields, short_name, species_fields
from gnncheck.options import Options


def with_geometry(spec: Spec, options: Options, outputs: Sequence[str]) -> Spec:
    """The spec with spatial kinds for its inputs. ``outputs`` are the paths of what it returns."""
    spec = with_declared_inputs(spec, options)
    is_inferred = "spec" not in options
    if is_inferred and not spec.node_types:
        spec = _around_positions(_with_named_vectors(spec), options, outputs)
    if (cutoff := options.get("cutoff")) is not None:
        spec = with_cutoff(spec, cutoff)
    return with_full_neighbourhoods(spec) if is_inferred else spec


def _around_positions(spec: Spec, options: Options, outputs: Sequence[str]) -> Spec:
    """If the spec has positions, the spec with its cell, shifts, atoms and edge vectors read."""
    points = _positions(spec)
    if points is None:
        return spec
    spec = with_shifts(with_cell(spec, points))
    has_own_kind = isinstance((options.get("inputs") or {}).get(points.name), Field | Kind)
    are_atoms = options.get("cutoff") is not None or _is_of_atoms(spec, outputs)
    if are_atoms and not has_own_kind:
        spec = with_atoms(spec, points)
    return with_edge_geometry(within_one_cell(spec))


def _is_of_atoms(spec: Spec, outputs: Sequence[str]) -> bool:
    """Whether the points are atoms: the model takes a cell or elements, or returns forces."""
    if spec.fields_of(Cell) or species_fields(spec):
        return True
    return any(names.path_says(path, names.FORCE_WORDS) for path in outputs)


def _with_named_vectors(spec: Spec) -> Spec:
    """The spec with points and vectors for inputs that are named so, as ``pos`` and ``vel`` are."""
    kinds: dict[str, Kind] = {}
    for field in spec.fields_of(Scalar):
        if field.guess is None or field.row_shape[-1:] != (3,):
            continue
        word = short_name(field)
        if field.rows == Level.NODE and names.role_of(word) == "positions":
            kinds[field.name] = Point(3)
        elif names.says(word, names.DIRECTION_WORDS):
            kinds[field.name] = Vector(3)
    return with_input_kinds(spec, kinds)


def _positions(spec: Spec) -> Field | None:
    """The field with one point in three dimensions for each node, if there is such a field.

    If the spec has a cell, a field that is named as fractional coordinates counts too.
    """
    candidates = list(spec.fields_of(Point, Level.NODE))
    if any(map(is_cell, spec.fields)):
        for field in inferred_fields(spec, Level.NODE):
            if names.path_says(field.name, names.FRACTIONAL_WORDS):
                candidates.append(field)
    return next((field for field in candidates if field.row_shape == (3,)), None)
