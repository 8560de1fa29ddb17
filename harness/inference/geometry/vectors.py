"""Finds the inputs that hold vectors though their names do not say so, by rotating them.

An input of ``[N, 3]`` may be velocities, or just three features. If it is velocities, then an
equivariant model's outputs follow a rotation only when that input is rotated with the positions.

A ``Spatial`` kind is one that moves in space, such as a ``Point`` or a ``Vector``. ``read_outputs``
moves the spatial inputs, and gives a ``Reading`` for each output. Its ``misses`` say how far the
output is from equivariant: first under a rotation, and last under a translation.
"""

from collections.abc import Mapping
from itertools import combinations

from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.field import Field, Kind
from gnncheck.generators.spec.spatial_kinds import Point, Spatial, Vector
from gnncheck.generators.spec.spec import Spec
from gnncheck.generators.spec.value_kinds import Scalar
from gnncheck.inference.geometry.kinds import with_input_kinds
from gnncheck.inference.geometry.measures import is_inferred
from gnncheck.properties.engine.tolerance import KIND_OF_OUTPUT_GAP
from gnncheck.properties.laws.geometry.representations import Reading, dimensions, read_outputs
from gnncheck.torch_models.torch_model import TorchModel

#: Every subset of the candidates is tried, so no more than this many are considered.
_MOST_CANDIDATES = 3


def vector_candidates(spec: Spec) -> list[Field]:
    """The inputs that were taken for plain numbers, and have the shape of vectors."""
    num_dimensions = dimensions(spec)
    # A field with `label` set is a training target, which the model need not read at all.
    shaped_like_vectors = [
        field
        for field in spec.fields_of(Scalar)
        if is_inferred(field) and not field.label and num_dimensions in field.row_shape[-2:]
    ]
    if spec.fields_of(Spatial):
        return shaped_like_vectors[:_MOST_CANDIDATES]
    # If nothing else is spatial, [N, 3] is most likely three ordinary features. Only [N, C, 3] or
    # [E, C, 3] then suggests vectors: C of them for each node or edge, as a GVP layer takes.
    return [
        field
        for field in shaped_like_vectors
        if field.row_shape[1:] == (3,) and field.rows in (Level.NODE, Level.EDGE)
    ]


def with_unnamed_vectors(model: TorchModel, output_kinds: Mapping[str, Kind]) -> Spec:
    """The spec with the fewest further vectors or points that make the model equivariant.

    ``output_kinds`` has the kinds of the outputs that are settled already.
    """
    spec, num_dimensions = model.spec, dimensions(model.spec)
    candidates = vector_candidates(spec)
    if not candidates:
        return spec
    vectors = {field.name: _as_vector(field, num_dimensions) for field in candidates}

    def readings_with(input_kinds: Mapping[str, Kind]) -> dict[str, Reading]:
        return read_outputs(model.with_spec(with_input_kinds(spec, input_kinds)), output_kinds)

    def with_one_as_point(chosen: Mapping[str, Vector]) -> Mapping[str, Kind]:
        """The chosen vectors, with one as a point if the model then follows a translation."""
        for name, vector in chosen.items():
            kinds = {**chosen, name: Point(num_dimensions, axis=vector.axis)}
            if _follows_translation(readings_with(kinds)):
                return kinds
        return chosen

    if not spec.fields_of(Spatial):
        # [N, C, 3] together with [E, C, 3] is proof enough of vectors. To demand a successful trial
        # as well would let a model escape the laws by the very fault of not being equivariant.
        on_nodes_and_edges = {field.rows for field in candidates} == {Level.NODE, Level.EDGE}
        are_vectors = on_nodes_and_edges or _follows_rotation(readings_with(vectors))
        return with_input_kinds(spec, vectors) if are_vectors else spec

    for count in range(len(vectors) + 1):
        for subset in combinations(vectors, count):
            chosen = {name: vectors[name] for name in subset}
            readings = readings_with(chosen)
            if not _follows_rotation(readings):
                continue
            # A point turns just as a vector does. Only a translation tells the two apart.
            if _follows_translation(readings):
                return with_input_kinds(spec, chosen)
            return with_input_kinds(spec, with_one_as_point(chosen))
    return spec


def _as_vector(field: Field, num_dimensions: int) -> Vector:
    """The kind for rows of ``[..., 3]``, or else for rows of ``[..., 3, C]``."""
    return Vector(num_dimensions, axis=-1 if field.row_shape[-1] == num_dimensions else -2)


def _follows_rotation(readings: dict[str, Reading]) -> bool:
    misses = [reading.misses[0] for reading in readings.values()]
    return bool(misses) and all(miss <= KIND_OF_OUTPUT_GAP for miss in misses)


def _follows_translation(readings: dict[str, Reading]) -> bool:
    return all(reading.misses[-1] <= KIND_OF_OUTPUT_GAP for reading in readings.values())


def untried_motions(spec: Spec) -> list[str]:
    """A hint for the report, if rotations were not tried though some input could be spatial."""
    if spec.fields_of(Spatial):
        return []
    if candidates := vector_candidates(spec):
        name = candidates[0].name
        return [f"rotation: if {name} holds vectors, say inputs={{{name!r}: 'vector'}}"]
    # No field is known to hold positions. `spec.points` then falls back on a node field with the
    # shape of coordinates, if there is exactly one.
    return [
        f"rotation: if {field.name} holds coordinates, say positions={field.name!r}"
        for field in spec.points
        if is_inferred(field) and field.row_shape[-1] == 3
    ]
