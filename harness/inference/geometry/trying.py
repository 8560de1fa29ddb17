"""Decides by trial what names and values left open: unnamed vectors, and the sense of shifts.

A field with a ``guess`` was inferred, and so may be changed here. A *shift* says which periodic
image an edge reaches. An output's ``Reading`` has its *misses*: how far it is from equivariant
under each of several motions, from a rotation, the first, to a translation, the last.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import combinations, islice, product

import numpy as np

from gnncheck.generators.spec.atom_kinds import Cell, Shifts
from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.field import Field, Kind
from gnncheck.generators.spec.spatial_kinds import Point, Spatial, Vector
from gnncheck.generators.spec.spec import Batching, Spec
from gnncheck.generators.spec.value_kinds import Scalar
from gnncheck.inference.geometry.declared import with_kinds
from gnncheck.properties.engine.findings import attempt, is_sound
from gnncheck.properties.engine.outputs import without
from gnncheck.properties.engine.sharing import cannot_batch
from gnncheck.properties.engine.tolerance import KIND_OF_OUTPUT_GAP
from gnncheck.properties.laws.geometry.periodic import with_atom_moved
from gnncheck.properties.laws.geometry.probes import (
    IMMOVABLE,
    agree,
    comparable,
    outputs_or_errors,
    probes,
    space_of,
)
from gnncheck.properties.laws.geometry.representations import (
    Reading,
    dimensions,
    read_outputs,
)
from gnncheck.reference.graphs.graph import Graph
from gnncheck.torch_models.torch_model import TorchModel

#: Every subset of the inputs that may be vectors is tried, so only this many are.
_MOST_CANDIDATES = 3
_PROBES_OF_IMAGES = 3
#: By how many cells, along each cell vector, an atom is moved to another of its images.
_FAR_IMAGE = np.array([1, -1, 1])


def _is_guessed(field: Field) -> bool:
    """Whether the field was inferred, and not declared by the user."""
    return field.guess is not None


def with_tried_shifts(model: TorchModel) -> Spec:
    """The spec with the shifts' sign and unit under which the model ignores periodic images.

    They are tried only if the examples do not show them.
    """
    spec = model.spec
    fields = [field for field in spec.fields_of(Shifts) if _is_guessed(field)]
    if not fields or (space := spec.schema.space) is None or space.cell is None:
        return spec
    are_shown = any(graph.edge[f.name].any() for f in fields for graph in spec.examples)
    if are_shown and space.radius is not None:
        return spec
    # A swap reads whole cells as cartesian shifts, or the other way round.
    swap_options = (False,) if are_shown else (False, True)
    for sign, swaps in product((1, -1), product(swap_options, repeat=len(fields))):
        kinds: dict[str, Kind] = {}
        for field, swap in zip(fields, swaps, strict=True):
            assert isinstance(field.kind, Shifts)
            kinds[field.name] = Shifts(sign * field.kind.sign, field.kind.cartesian != swap)
        if _ignores_images(model.with_spec(candidate := with_kinds(spec, kinds))):
            return candidate
    return spec


def with_tried_cell(model: TorchModel) -> Spec:
    """The spec with triangular cells, if the examples' are and only those work in the model.

    Codes for molecular dynamics take only such cells, and say so in their manuals.
    """
    spec, space = model.spec, model.spec.schema.space
    if space is None or space.cell is None or not _is_guessed(space.cell) or not spec.examples:
        return spec
    if any(np.triu(space.cell_of(graph), 1).any() for graph in spec.examples):
        return spec
    assert isinstance(space.cell.kind, Cell)
    narrower = with_kinds(spec, {space.cell.name: replace(space.cell.kind, triangular=True)})
    if _ignores_images(model) or not _ignores_images(model.with_spec(narrower)):
        return spec
    return narrower


def with_tried_batches(model: TorchModel) -> Spec:
    """The spec without batches, if the model is right only when a call's graphs share a cell.

    One example with a 3 × 3 cell does not show whether they must.
    """
    spec, space = model.spec, model.spec.schema.space
    if space is None or space.cell is None or not space.cell.is_flat or len(spec.examples) != 1:
        return spec
    graphs = [graph for graph, _ in islice(probes(model), 2)]
    if cannot_batch(model) or len(graphs) < 2:
        return spec

    def is_as_alone(batch: list[Graph]) -> bool:
        """Whether the last graph gets the same outputs in this batch as on its own."""
        [alone], together = attempt(partial(model, batch[-1:])), attempt(partial(model, batch))
        return is_sound(alone) and agree(model, without(alone, IMMOVABLE), together[-1])

    first, second = graphs
    in_first_cell = space.placed(second, space.positions_of(second), space.cell_of(first))
    # One atom is a cell away, so that the answer depends on the cell.
    own_cell = with_atom_moved(space, second, 0, _FAR_IMAGE)
    shared_cell = with_atom_moved(space, in_first_cell, 0, _FAR_IMAGE)
    if is_as_alone([first, own_cell]) or not is_as_alone([first, shared_cell]):
        return spec
    return replace(spec, batches=str(Batching.NONE))


def _ignores_images(model: TorchModel) -> bool:
    """Whether the outputs stay the same when an atom moves by whole cells, as they should."""
    space, found = space_of(model), list(islice(probes(model), _PROBES_OF_IMAGES))
    others = [with_atom_moved(space, graph, 0, _FAR_IMAGE) for graph, _ in found]
    return bool(found) and all(
        agree(model, comparable(model, graph, before), after)
        for (graph, before), after in zip(found, outputs_or_errors(model, others), strict=True)
    )


def with_thresholds_passed(model: TorchModel) -> Spec:
    """The spec that draws up to twice as many atoms as the largest of the model's thresholds.

    Those are integers in its code or attributes, any of which may be a limit on atoms.
    """
    spec, space = model.spec, model.spec.schema.space
    if space is None or space.atoms is None or not _is_guessed(space.points):
        return spec
    past = 2 * max(model.traits.thresholds, default=0)
    if past <= space.atoms.most:
        return spec
    return with_kinds(spec, {space.points.name: replace(space.atoms, most=past)})


def vector_candidates(spec: Spec) -> list[Field]:
    """Inputs that have the shape of vectors, and no name that says so."""
    size = dimensions(spec)
    shaped = [
        field
        for field in spec.fields_of(Scalar)
        if _is_guessed(field) and not field.label and size in field.row_shape[-2:]
    ]
    if spec.fields_of(Spatial):
        return shaped[:_MOST_CANDIDATES]
    # With nothing else in space, only channels of vectors are worth the trial.
    channels = [field for field in shaped if field.row_shape[1:] == (3,)]
    return [field for field in channels if field.rows in (Level.NODE, Level.EDGE)]


def untried_motions(spec: Spec) -> list[str]:
    """A line for the report, if an input could be in space and none is known to be."""
    if spec.fields_of(Spatial):
        return []
    if channels := vector_candidates(spec):
        name = channels[0].name
        return [f"rotation: if {name} holds vectors, say inputs={{{name!r}: 'vector'}}"]
    named = [f.name for f in spec.points if _is_guessed(f) and f.row_shape[-1] == 3]
    return [f"rotation: if {name} holds coordinates, say positions={name!r}" for name in named]


def _as_vector(field: Field, size: int) -> Vector:
    return Vector(size, axis=-1 if field.row_shape[-1] == size else -2)


def _follows_rotation(readings: dict[str, Reading]) -> bool:
    return bool(readings) and all(
        reading.misses[0] <= KIND_OF_OUTPUT_GAP for reading in readings.values()
    )


def _follows_translation(readings: dict[str, Reading]) -> bool:
    return all(reading.misses[-1] <= KIND_OF_OUTPUT_GAP for reading in readings.values())


def with_unnamed_vectors(model: TorchModel, known: dict[str, Kind]) -> Spec:
    """The spec with the fewest further vectors or points that make the model equivariant.

    ``known`` has the kinds of the outputs that are settled already.
    """
    spec, size = model.spec, dimensions(model.spec)
    candidates = vector_candidates(spec)
    if not candidates:
        return spec

    def readings(kinds: Mapping[str, Kind]) -> dict[str, Reading]:
        return read_outputs(model.with_spec(with_kinds(spec, kinds)), known)

    def with_points(vectors: dict[str, Vector], found: dict[str, Reading]) -> Mapping[str, Kind]:
        """The vectors, with one as a point if the model then follows a translation too.

        A point turns as a vector does, so a rotation cannot tell the two apart.
        """
        if not _follows_translation(found):
            for name, vector in vectors.items():
                kinds = {**vectors, name: Point(size, axis=vector.axis)}
                if _follows_translation(readings(kinds)):
                    return kinds
        return vectors

    vectors = {field.name: _as_vector(field, size) for field in candidates}
    if not spec.fields_of(Spatial):
        on_nodes_and_edges = {field.rows for field in candidates} == {Level.NODE, Level.EDGE}
        are_vectors = on_nodes_and_edges or _follows_rotation(readings(vectors))
        return with_kinds(spec, vectors) if are_vectors else spec
    for count in range(len(candidates) + 1):
        for subset in combinations(vectors, count):
            chosen = {name: vectors[name] for name in subset}
            found = readings(chosen)
            if _follows_rotation(found):
                return with_kinds(spec, with_points(chosen, found))
    return spec
