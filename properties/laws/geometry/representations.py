"""Finds out how each output of a model moves when its inputs are rotated, reflected or shifted.

The model runs on ordinary graphs before and after each such *motion*. An output is first compared
with the *fixed kinds*: scalar, point, vector and Cartesian tensor. If none explains it, a linear
map is fitted to it. A *miss* is how far a prediction is from the output, as a share of its size.

The kind that explains an output best, with its misses, is that output's *reading*. A *pseudo*
vector or tensor gains a further sign in a mirror, as a cross product does.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import count, islice
from typing import NamedTuple

import numpy as np

from gnncheck.generators.placing import random_rotation
from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.field import Kind
from gnncheck.generators.spec.spatial_kinds import (
    AnyRepresentation,
    CartesianTensor,
    Motion,
    Point,
    Spatial,
    Vector,
)
from gnncheck.generators.spec.spec import Spec
from gnncheck.generators.spec.value_kinds import Scalar
from gnncheck.properties.engine.findings import is_sound
from gnncheck.properties.engine.model import Model
from gnncheck.properties.engine.outputs import Output, Part, rows
from gnncheck.properties.engine.tolerance import KIND_OF_OUTPUT_GAP, STANDING_STILL_GAP
from gnncheck.properties.laws.geometry.probes import IMMOVABLE, outputs_or_errors, probes
from gnncheck.reference.graphs.graph import Array, Graph

#: No matrix is fitted to more moving columns than this.
_WIDEST_FIT = 1200
#: The angle, in radians, of the rotation that tells the kinds apart. Eight times it is still under
#: π, so representations of up to degree 8 have distinct eigenvalues.
_ANGLE = 0.35


def dimensions(spec: Spec) -> int:
    """How many dimensions the space of the inputs has."""
    for field in spec.fields_of(Spatial):
        if stated := getattr(field.kind, "dimensions", None):
            return int(stated)
    if spec.points:
        return spec.points[0].row_shape[-1]
    return 3


def moved(spec: Spec, graph: Graph, motion: Motion) -> Graph:
    """The graph with every input moved as its kind says."""
    space = spec.schema.space
    kinds = {(field.rows, field.name): field.kind for field in spec.fields_of(Spatial)}
    if not spec.fields_of(Point):  # Then the inputs that are guessed to be points move as such.
        for guessed in spec.points:
            kinds[guessed.rows, guessed.name] = Point(guessed.row_shape[-1])
    if space is not None:  # It moves the positions and the cell together.
        graph = space.moved(graph, motion)
        for field in filter(None, (space.points, space.cell)):
            del kinds[field.rows, field.name]
    for (level, name), kind in kinds.items():
        assert isinstance(kind, Spatial)
        graph = graph.with_arrays(level, {name: kind.moved(graph.arrays(level)[name], motion)})
    return graph


def follow(kind: Kind, values: Array, motion: Motion) -> Array:
    """What an output of a fixed kind should become."""
    return kind.moved(values, motion) if isinstance(kind, Spatial) else values


class BeforeAndAfter(NamedTuple):
    """One output before and after a motion, with the rows of several graphs end to end."""

    motion: Motion
    before: Array
    after: Array

    def miss(self, expected: Array) -> float:
        """How far a prediction is from ``after``, as a share of the output's size."""
        size = np.abs(self.after).max(initial=0) or 1.0
        return float(np.abs(expected - self.after).max(initial=0) / size)

    @property
    def moving(self) -> Array:
        """A mask of the columns that the motion changed."""
        before, after = _flat(self.before), _flat(self.after)
        change = np.abs(after - before).max(axis=0, initial=0)
        return np.asarray(change > STANDING_STILL_GAP * np.abs(before).max(initial=0))

    @property
    def rows_for_a_fit(self) -> int:
        """How many rows a fit needs, or 0 if too many columns move to fit a matrix.

        Some matrix fits any ``width`` rows, so only well over that many can show a real map.
        """
        width = int(self.moving.sum())
        return 0 if width > _WIDEST_FIT else width + width // 2 + 8


def _flat(values: Array) -> Array:
    """``[rows, ...]`` as ``[rows, columns]``."""
    return rows(Part(Level.NODE, values))


def _add_rows(
    seen: dict[str, BeforeAndAfter], motion: Motion, before: Output, after: Output
) -> None:
    """Add the rows of one more graph to what has been seen of each output."""
    for path, (level, old) in before.items():
        # The values of an immovable output were sorted for comparing, so they are no vectors.
        if level in IMMOVABLE or path not in after or old.shape != after[path].values.shape:
            continue
        new = after[path].values
        if level == Level.PAIR:  # [N, N, ...] becomes [N * N, ...].
            old, new = old.reshape(-1, *old.shape[2:]), new.reshape(-1, *old.shape[2:])
        if path not in seen:
            seen[path] = BeforeAndAfter(motion, old, new)
        elif (known := seen[path]).before.shape[1:] == old.shape[1:]:
            old, new = np.concatenate([known.before, old]), np.concatenate([known.after, new])
            seen[path] = BeforeAndAfter(motion, old, new)


def observe(
    model: Model, motions: Sequence[Motion], to_fit: Collection[str] = ()
) -> list[dict[str, BeforeAndAfter]]:
    """For each motion, every output before and after it, on two ordinary graphs.

    More graphs are added, two at a time, until the outputs ``to_fit`` have enough rows for a fit.
    """
    seen: list[dict[str, BeforeAndAfter]] = [{} for _ in motions]
    supply = probes(model)

    def lacks_rows(found: dict[str, BeforeAndAfter]) -> bool:
        fitted = (each for path, each in found.items() if path in to_fit)
        return any(len(each.before) < each.rows_for_a_fit for each in fitted)

    waiting = list(range(len(motions)))
    while waiting:
        next_probes = list(islice(supply, 2))
        if not next_probes:
            break
        # Each motion that still needs rows, by its place in ``motions``, is tried on both probes.
        trials = [(place, graph, before) for place in waiting for graph, before in next_probes]
        graphs = [moved(model.spec, graph, motions[place]) for place, graph, _ in trials]
        afters = outputs_or_errors(model, graphs)
        for (place, _, before), after in zip(trials, afters, strict=True):
            if is_sound(after):
                _add_rows(seen[place], motions[place], before, after)
        waiting = [place for place in waiting if lacks_rows(seen[place])]
    return seen


class LinearMap(NamedTuple):
    """Multiplies the ``moving`` columns of each row by ``matrix``, and then adds ``offset``."""

    moving: Array
    matrix: Array
    offset: Array

    def __call__(self, values: Array, level: str = Level.NODE) -> Array:
        table = rows(Part(level, values)).copy()
        if table.shape[1] != len(self.moving):
            return values
        table[:, self.moving] = table[:, self.moving] @ self.matrix
        return np.asarray(table + self.offset).reshape(values.shape)


def fit(seen: BeforeAndAfter) -> LinearMap:
    """The map that best takes ``seen.before`` to ``seen.after``.

    For a shift, or where no matrix can be fitted, the map only adds an offset. Otherwise it is a
    least-squares matrix on the columns that move.
    """
    before, after = _flat(seen.before), _flat(seen.after)  # [rows, columns]
    moving = seen.moving
    can_fit_matrix = 0 < seen.rows_for_a_fit <= len(before)
    if seen.motion.shift.any() or not can_fit_matrix:
        # Each column stays, or shifts along one axis: whichever is nearest to its mean change.
        options = np.append(0, seen.motion.shift)
        mean_change = (after - before).sum(axis=0) / max(len(before), 1)  # [columns]
        nearest = np.abs(mean_change[:, None] - options).argmin(axis=1)
        return LinearMap(np.zeros_like(moving), np.empty((0, 0)), offset=options[nearest])

    old, new = before[:, moving], after[:, moving]
    # Columns of equal size keep the fit as exact for small outputs as for large ones.
    sizes = np.maximum(np.abs(old).max(axis=0), np.abs(new).max(axis=0))  # [moving]
    # Fitting the change from the identity leaves alone any direction that the data do not span.
    change = np.linalg.lstsq(old / sizes, (new - old) / sizes, rcond=1e-13)[0]  # [moving, moving]
    matrix = np.eye(len(sizes)) + change * sizes / sizes[:, None]
    return LinearMap(moving, matrix, offset=np.zeros(len(moving)))


def telling_motions(num_dims: int) -> tuple[Motion, Motion, Motion]:
    """A rotation, a reflection and a shift that tell the kinds apart.

    Each is at a slant to the coordinate axes, so that it changes every coordinate.
    """
    frame = random_rotation(num_dims, np.random.default_rng(0))
    turn = np.eye(num_dims)
    if num_dims > 1:
        turn[:2, :2] = [[np.cos(_ANGLE), -np.sin(_ANGLE)], [np.sin(_ANGLE), np.cos(_ANGLE)]]
    mirror = np.diag([-1.0] + [1.0] * (num_dims - 1))
    still = np.zeros(num_dims)
    shift = np.resize([1.3, -0.7, 2.1], num_dims)
    return (
        Motion(frame @ turn @ frame.T, still),
        Motion(frame @ mirror @ frame.T, still),
        Motion(np.eye(num_dims), shift),
    )


def _fixed_kinds(shape: tuple[int, ...], num_dims: int) -> Iterator[Kind]:
    """The kinds that rows of this shape could be, the plainest first."""
    yield Scalar()
    kinds: list[Spatial] = [Point(num_dims, axis=-axis) for axis in range(1, len(shape) + 1)]
    for pseudo in (False, True):
        kinds += [Vector(num_dims, -axis, pseudo) for axis in range(1, len(shape) + 1)]
        kinds += [CartesianTensor(num_dims, rank, pseudo) for rank in range(2, len(shape) + 1)]
        if num_dims == 3:  # Voigt notation holds a symmetric 3 × 3 matrix as six numbers.
            kinds.append(CartesianTensor(3, pseudo=pseudo, voigt=True))
    yield from (kind for kind in kinds if kind.fits(shape))
    yield CartesianTensor(num_dims, rank=0, pseudo=True)  # A pseudoscalar.


class Reading(NamedTuple):
    """The kind that explains an output best, and its miss under each of the telling motions."""

    kind: Kind
    misses: Sequence[float]


def read_outputs(model: Model, known: Mapping[str, Kind]) -> dict[str, Reading]:
    """For each output that can be moved, the kind that explains it best.

    An output whose kind is ``known`` keeps that kind, and only its misses are measured.
    """
    num_dims = dimensions(model.spec)
    motions = telling_motions(num_dims)
    seen = observe(model, motions)  # One entry for each motion. The first is the rotation.
    readings = {}
    unexplained = set()
    for path in seen[0]:
        under_motions = [each[path] for each in seen if path in each]
        if path in known:
            readings[path] = Reading(known[path], _misses(known[path], under_motions))
            continue
        before = under_motions[0].before
        reading = _best_fixed_reading(under_motions, num_dims)
        if not before.any():  # An output of zeros could be of any kind.
            reading = reading._replace(kind=AnyRepresentation())
        elif max(reading.misses) > KIND_OF_OUTPUT_GAP and before[0].size > 1:
            unexplained.add(path)
        readings[path] = reading
    if not unexplained:
        return readings

    # No fixed kind explains these outputs, so see whether a fitted linear map does better.
    seen = observe(model, motions, to_fit=unexplained)
    for path in unexplained:
        under_motions = [each[path] for each in seen if path in each]
        readings[path] = _fitted_if_better(readings[path], under_motions)
    return readings


def _fitted_if_better(fixed_reading: Reading, under_motions: Sequence[BeforeAndAfter]) -> Reading:
    """A fitted reading, if it explains the rotation and some motion that the fixed one misses."""
    fitted_misses = [each.miss(fit(each)(each.before)) for each in under_motions]
    fixed_misses = _misses(fixed_reading.kind, under_motions)
    explains_rotation = fitted_misses[0] <= KIND_OF_OUTPUT_GAP
    explains_more = any(
        fitted <= KIND_OF_OUTPUT_GAP < fixed
        for fitted, fixed in zip(fitted_misses, fixed_misses, strict=True)
    )
    if explains_rotation and explains_more:
        return Reading(AnyRepresentation(_degrees(under_motions[0])), fitted_misses)
    return fixed_reading


def _best_fixed_reading(under_motions: Sequence[BeforeAndAfter], num_dims: int) -> Reading:
    shape = under_motions[0].before.shape[1:]
    readings = [
        Reading(kind, _misses(kind, under_motions)) for kind in _fixed_kinds(shape, num_dims)
    ]
    # All negligible misses count alike, so that the plainest kind which fits is chosen.
    return min(
        readings, key=lambda reading: sum(max(miss, KIND_OF_OUTPUT_GAP) for miss in reading.misses)
    )


def _misses(kind: Kind, under: Sequence[BeforeAndAfter]) -> list[float]:
    return [each.miss(follow(kind, each.before, each.motion)) for each in under]


def _degrees(seen: BeforeAndAfter) -> str:
    """Says in words how many irreducible representations of each degree an output holds.

    In a rotation by θ, degree l has the eigenvalues exp(imθ). In three dimensions the *order* m
    runs from -l to l, and in two it is just -l and l.
    """
    eigenvalues = np.linalg.eigvals(fit(seen).matrix)
    orders = np.round(np.angle(eigenvalues) / _ANGLE)
    is_3d = len(seen.motion.shift) == 3
    columns_left = len(seen.moving)
    found = []
    for degree in count(1):
        if not (orders >= degree).any():
            break
        copies = int((orders == degree).sum())
        if is_3d:  # Each copy of a higher degree has this order too.
            copies -= int((orders == degree + 1).sum())
        if copies > 0:
            found.append(f"{copies} of degree {degree}")
            columns_left -= copies * (2 * degree + 1 if is_3d else 2)
    if columns_left > 0:
        found.append(f"{columns_left} other columns" if columns_left > 1 else "1 other column")
    return ", ".join(found)
