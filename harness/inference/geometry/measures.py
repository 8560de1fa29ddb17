"""Small questions about a spec and its examples, for reading its positions, cell and edges.

A ``Space`` gathers the fields of a spec that say where the nodes are: the positions, any cell by
which a crystal repeats, and the shifts that say which periodic image each edge reaches.
"""

from collections.abc import Sequence

import numpy as np

from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.space import Space
from gnncheck.generators.spec.spatial_kinds import Spatial
from gnncheck.generators.spec.spec import Spec
from gnncheck.generators.spec.value_kinds import Drawn, Scalar
from gnncheck.inference import names
from gnncheck.reference.graphs.graph import Array, Graph

#: How many of the user's graphs are measured, at most.
_MEASURED_GRAPHS = 16


def is_inferred(field: Field) -> bool:
    """Whether the field was inferred, and so may be changed. A declared field has no guess."""
    return field.guess is not None


def inferred_fields(spec: Spec, rows: str) -> list[Field]:
    """The drawn inputs with these rows that the user has said nothing about."""
    return [field for field in spec.fields_of(Drawn, rows) if is_inferred(field)]


def measured_graphs(spec: Spec) -> Sequence[Graph]:
    return spec.examples[:_MEASURED_GRAPHS]


def short_name(field: Field) -> str:
    """The last name in the field's path, such as "pos" for ``data.pos``.

    An argument may be a pair that is named after both its items. ``species_coordinates[0]`` then
    gives "species", and ``species_coordinates[1]`` gives "coordinates".
    """
    name = names.last_word(field.name)
    halves = name.split("_")
    if len(halves) != 2:
        return name
    for index, half in enumerate(halves):
        is_that_item = field.name.endswith(f"{name}[{index}]")
        if is_that_item and (names.is_species(half) or names.role_of(half) == "positions"):
            return half
    return name


def species_fields(spec: Spec) -> list[Field]:
    """The fields that say which element each atom is."""
    whole_numbers = (
        field
        for field in spec.fields_of(Drawn, Level.NODE)
        if not isinstance(field.kind, Scalar | Spatial)
    )
    return [field for field in whole_numbers if names.is_species(short_name(field))]


def space_in(spec: Spec) -> Space:
    """The space of a spec that is known to have positions."""
    space = Space.of(spec.fields)
    assert space is not None
    return space


def edge_lengths(spec: Spec) -> Array:
    """The length of each edge in the measured graphs, as one vector."""
    space = space_in(spec)
    lengths = [
        space.neighbours_of(graph).lengths(space.positions_of(graph), space.cell_of(graph))
        for graph in measured_graphs(spec)
    ]
    return np.concatenate([np.empty(0), *lengths])
