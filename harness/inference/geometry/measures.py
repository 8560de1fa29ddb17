"""What the rules for positions, cells and edges all ask of a spec and its examples."""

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

#: So many of the user's graphs are measured.
_MEASURED_GRAPHS = 16


def guessed(spec: Spec, rows: str) -> list[Field]:
    """The drawn inputs with these rows that the user has said nothing about."""
    return [field for field in spec.fields_of(Drawn, rows) if field.guess is not None]


def measured_graphs(spec: Spec) -> Sequence[Graph]:
    return spec.examples[:_MEASURED_GRAPHS]


def word_of(field: Field) -> str:
    """The last word of its name. Item 0 of a pair such as ``species_coordinates`` is "species"."""
    word = names.last_word(field.name)
    parts = word.split("_")
    if len(parts) != 2:
        return word
    for place, part in enumerate(parts):
        is_that_item = field.name.endswith(f"{word}[{place}]")
        if is_that_item and (names.is_species(part) or names.role_of(part) == "positions"):
            return part
    return word


def species_of(spec: Spec) -> list[Field]:
    """The fields that say which element each atom is."""
    whole_numbers = (
        field
        for field in spec.fields_of(Drawn, Level.NODE)
        if not isinstance(field.kind, Scalar | Spatial)
    )
    return [field for field in whole_numbers if names.is_species(word_of(field))]


def space_in(spec: Spec) -> Space:
    space = Space.of(spec.fields)
    assert space is not None
    return space


def edge_lengths(spec: Spec) -> Array:
    space = space_in(spec)
    lengths = [
        space.neighbours_of(graph).lengths(space.positions_of(graph), space.cell_of(graph))
        for graph in measured_graphs(spec)
    ]
    return np.concatenate([np.empty(0), *lengths])
