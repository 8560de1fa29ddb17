"""Settles by trial what names and values left open: unnamed vectors, and the sense of shifts."""

from functools import partial
from itertools import combinations, islice, product

import numpy as np

from gnncheck.backends.torch_model import TorchModel
from gnncheck.generators.spec.atom_kinds import Shifts
from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.field import Field, Kind
from gnncheck.generators.spec.spatial_kinds import Point, Spatial, Vector
from gnncheck.generators.spec.spec import Spec
from gnncheck.generators.spec.value_kinds import Scalar
from gnncheck.inference.geometry.declared import with_kinds
from gnncheck.properties.engine.findings import attempt, is_sound
from gnncheck.properties.engine.tolerance import Tolerance
from gnncheck.properties.laws.geometry.periodic import with_atom_moved
from gnncheck.properties.laws.geometry.probes import comparable, probes, space_of
from gnncheck.properties.laws.geometry.representations import (
    CLOSE,
    Reading,
    dimensions,
    read_outputs,
)

_MOST_CANDIDATES = 3


def with_settled_shifts(model: TorchModel) -> Spec:
    """If the examples do not show how shifts are meant, the way that the model takes them."""
    spec = model.spec
    fields = [field for field in spec.fields_of(Shifts) if field.guess is not None]
    if not fields or (space := spec.schema.space) is None or space.cell is None:
        return spec
    are_shown = any(graph.edge[f.name].any() for f in fields for graph in spec.examples)
    if are_shown and space.radius is not None:
        return spec
    for sign, *swaps in product((1, -1), *[(False,) if are_shown else (False, True)] * len(fields)):
        kinds: dict[str, Kind] = {}
        for field, swap in zip(fields, swaps, strict=True):
            assert isinstance(field.kind, Shifts)
            kinds[field.name] = Shifts(sign * field.kind.sign, field.kind.cartesian != swap)
        if _ignores_images(model.with_spec(candidate := with_kinds(spec, kinds))):
            return candidate
    return spec


def _ignores_images(model: TorchModel) -> bool:
    agreed = []
    for graph, before in islice(probes(model), 2):
        other = with_atom_moved(space_of(model), graph, 0, np.array([1, 0, 0]))
        [after] = attempt(partial(model, [other]))
        for path, part in comparable(model, graph, before).items():
            tolerance = Tolerance(100 * Tolerance.of_floats(model.epsilon).rounding)
            agreed.append(is_sound(after) and tolerance.agree(part.values, after[path].values))
    return bool(agreed) and all(agreed)


def vector_candidates(spec: Spec) -> list[Field]:
    """Inputs that have the shape of vectors, and no name that says so."""
    size = dimensions(spec)
    shaped = [
        field
        for field in spec.fields_of(Scalar)
        if field.guess is not None and not field.label and size in field.row_shape[-2:]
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
    named = [f.name for f in spec.points if f.guess is not None and f.row_shape[-1] == 3]
    return [f"rotation: if {name} holds coordinates, say positions={name!r}" for name in named]


def _as_vector(field: Field, size: int) -> Vector:
    return Vector(size, axis=-1 if field.row_shape[-1] == size else -2)


def _turns(readings: dict[str, Reading]) -> bool:
    return bool(readings) and all(reading.misses[0] <= CLOSE for reading in readings.values())


def _shifts(readings: dict[str, Reading]) -> bool:
    return all(reading.misses[-1] <= CLOSE for reading in readings.values())


def with_unnamed_vectors(model: TorchModel, known: dict[str, Kind]) -> Spec:
    """The fewest inputs are read as vectors, or as points, that make the model equivariant."""
    spec, size = model.spec, dimensions(model.spec)
    candidates = vector_candidates(spec)
    if not candidates:
        return spec

    def readings(kinds: dict[str, Kind]) -> dict[str, Reading]:
        return read_outputs(model.with_spec(with_kinds(spec, kinds)), known)

    vectors: dict[str, Kind] = {field.name: _as_vector(field, size) for field in candidates}
    if not spec.fields_of(Spatial):
        is_plain = {field.rows for field in candidates} == {Level.NODE, Level.EDGE}
        return with_kinds(spec, vectors) if is_plain or _turns(readings(vectors)) else spec
    for count in range(len(candidates) + 1):
        for chosen in combinations(vectors, count):
            kinds = {name: vectors[name] for name in chosen}
            if not _turns(found := readings(kinds)):
                continue
            for name in chosen:
                point = {name: Point(size, axis=getattr(kinds[name], "axis"))}  # noqa: B009
                if not _shifts(found) and _shifts(as_point := readings({**kinds, **point})):
                    kinds, found = {**kinds, **point}, as_point
            return with_kinds(spec, kinds)
    return spec
