"""Finds how an output moves when its inputs do."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count, islice, product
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
from gnncheck.properties.laws.geometry.probes import IMMOVABLE, answers_to, probes
from gnncheck.reference.graphs.graph import Array, Graph

#: A miss below this share of an output's size counts as none, in telling its kind.
CLOSE = 1e-3
#: No matrix is fitted to more moving columns than this.
_WIDEST_FIT = 1200
_ANGLE = 0.35  # Its multiples stay apart up to degree 8.


def dimensions(spec: Spec) -> int:
    """Those of the space that the inputs are in."""
    kinds = (field.kind for field in spec.fields_of(Spatial))
    stated = [size for kind in kinds if (size := getattr(kind, "dimensions", None))]
    if not stated and spec.points:
        return spec.points[0].row_shape[-1]
    return stated[0] if stated else 3


def moved(spec: Spec, graph: Graph, motion: Motion) -> Graph:
    """The graph with every input moved as its kind says."""
    space = spec.schema.space
    kinds = {(f.rows, f.name): f.kind for f in spec.fields_of(Spatial)}
    if not spec.fields_of(Point):
        kinds.update({(f.rows, f.name): Point(f.row_shape[-1]) for f in spec.points})
    if space is not None:
        graph = space.moved(graph, motion)
        for field in filter(None, (space.points, space.cell)):
            del kinds[field.rows, field.name]
    for (rows_, name), kind in kinds.items():
        assert isinstance(kind, Spatial)
        graph = graph.with_arrays(rows_, {name: kind.moved(graph.arrays(rows_)[name], motion)})
    return graph


def follow(kind: Kind, values: Array, motion: Motion) -> Array:
    """What an output of a fixed kind should become."""
    return kind.moved(values, motion) if isinstance(kind, Spatial) else values


class Seen(NamedTuple):
    """One output before and after a motion, with the rows of several graphs end to end."""

    motion: Motion
    before: Array
    after: Array

    def miss(self, expected: Array) -> float:
        """As a share of the output's size."""
        size = np.abs(self.after).max(initial=0) or 1.0
        return float(np.abs(expected - self.after).max(initial=0) / size)

    @property
    def moving(self) -> Array:
        """Which columns changed."""
        before, after = _flat(self.before), _flat(self.after)
        change = np.abs(after - before).max(axis=0, initial=0)
        return np.asarray(change > 1e-12 * np.abs(before).max(initial=0))

    @property
    def rows_for_a_fit(self) -> int:
        """Enough that a matrix which fits them is no chance."""
        width = int(self.moving.sum())
        return 0 if width > _WIDEST_FIT else width + width // 2 + 8


def _flat(values: Array) -> Array:
    return rows(Part(Level.NODE, values))


def _add_rows(seen: dict[str, Seen], motion: Motion, before: Output, after: Output) -> None:
    for path, (level, old) in before.items():
        if level in IMMOVABLE or path not in after or old.shape != after[path].values.shape:
            continue
        new = after[path].values
        if level == Level.PAIR:
            old, new = old.reshape(-1, *old.shape[2:]), new.reshape(-1, *old.shape[2:])
        if path not in seen:
            seen[path] = Seen(motion, old, new)
        elif (known := seen[path]).before.shape[1:] == old.shape[1:]:
            old, new = np.concatenate([known.before, old]), np.concatenate([known.after, new])
            seen[path] = Seen(motion, old, new)


def observe(
    model: Model, motions: Sequence[Motion], to_fit: Callable[[str], bool] = lambda path: False
) -> list[dict[str, Seen]]:
    """Under each motion, the outputs on two ordinary graphs, or on more for those ``to_fit``."""
    seen: list[dict[str, Seen]] = [{} for _ in motions]
    waiting, supply = list(range(len(motions))), probes(model)

    def lacks_rows(found: dict[str, Seen]) -> bool:
        fitted = (each for path, each in found.items() if to_fit(path))
        return any(len(each.before) < each.rows_for_a_fit for each in fitted)

    while waiting and (pairs := list(product(waiting, islice(supply, 2)))):
        graphs = [moved(model.spec, graph, motions[place]) for place, (graph, _) in pairs]
        for (place, (_, before)), after in zip(pairs, answers_to(model, graphs), strict=True):
            if is_sound(after):
                _add_rows(seen[place], motions[place], before, after)
        waiting = [place for place in waiting if lacks_rows(seen[place])]
    return seen


class LinearMap(NamedTuple):
    """Rows ↦ rows, by a ``matrix`` on the ``moving`` columns and then an ``offset``."""

    moving: Array
    matrix: Array
    offset: Array

    def __call__(self, values: Array, level: str = Level.NODE) -> Array:
        table = rows(Part(level, values)).copy()
        if table.shape[1] != len(self.moving):
            return values
        table[:, self.moving] = table[:, self.moving] @ self.matrix
        return np.asarray(table + self.offset).reshape(values.shape)


def fit(seen: Seen) -> LinearMap:
    """The map that best explains what was seen. Under a shift, a column stays or shifts along."""
    before, after, moving = _flat(seen.before), _flat(seen.after), seen.moving
    if seen.motion.shift.any() or len(before) < seen.rows_for_a_fit or not seen.rows_for_a_fit:
        options = np.append(0, seen.motion.shift)
        change = (after - before).sum(axis=0) / max(len(before), 1)
        offset = options[np.abs(change[:, None] - options).argmin(axis=1)]
        return LinearMap(np.zeros_like(moving), np.empty((0, 0)), offset)
    old, new = before[:, moving], after[:, moving]
    # Columns of equal size keep the fit as exact for small outputs as for large ones.
    sizes = np.maximum(np.abs(old).max(axis=0), np.abs(new).max(axis=0))
    change = np.linalg.lstsq(old / sizes, (new - old) / sizes, rcond=1e-13)[0]
    matrix = np.eye(len(sizes)) + change * sizes / sizes[:, None]
    return LinearMap(moving, matrix, np.zeros(len(moving)))


def telling_motions(size: int) -> tuple[Motion, Motion, Motion]:
    """A rotation, a reflection and a shift, none of which leaves an axis alone."""
    frame, turn = random_rotation(size, np.random.default_rng(0)), np.eye(size)
    if size > 1:
        turn[:2, :2] = [[np.cos(_ANGLE), -np.sin(_ANGLE)], [np.sin(_ANGLE), np.cos(_ANGLE)]]
    mirror = np.diag([-1.0] + [1.0] * (size - 1))
    still, shift = np.zeros(size), np.resize([1.3, -0.7, 2.1], size)
    return (
        Motion(frame @ turn @ frame.T, still),
        Motion(frame @ mirror @ frame.T, still),
        Motion(np.eye(size), shift),
    )


def _fixed_kinds(shape: tuple[int, ...], size: int) -> Iterator[Kind]:
    """The kinds that rows of this shape could be, the plainest first."""
    yield Scalar()
    kinds: list[Spatial] = [Point(size, axis=-axis) for axis in range(1, len(shape) + 1)]
    for pseudo in (False, True):
        kinds += [Vector(size, -axis, pseudo) for axis in range(1, len(shape) + 1)]
        kinds += [CartesianTensor(size, rank, pseudo) for rank in range(2, len(shape) + 1)]
        if size == 3:
            kinds.append(CartesianTensor(3, pseudo=pseudo, voigt=True))
    yield from (kind for kind in kinds if kind.fits(shape))
    yield CartesianTensor(size, 0, pseudo=True)


class Reading(NamedTuple):
    """The kind that explains an output best, and its miss under each of the telling motions."""

    kind: Kind
    misses: Sequence[float]


def read_outputs(model: Model, known: Mapping[str, Kind]) -> dict[str, Reading]:
    """A reading of each output that can be moved. Those that are ``known`` are only measured."""
    motions = telling_motions(dimensions(model.spec))
    seen = observe(model, motions)
    readings, unexplained = {}, set()
    for path in seen[0]:
        under = [each[path] for each in seen if path in each]
        shape = under[0].before.shape[1:]
        kinds = [known[path]] if path in known else list(_fixed_kinds(shape, len(motions[0].shift)))
        kind = min(kinds, key=lambda kind: sum(max(m, CLOSE) for m in _misses(kind, under)))
        misses = _misses(kind, under)
        readings[path] = Reading(kind, misses)
        if path in known:
            continue
        if not under[0].before.any():
            readings[path] = Reading(AnyRepresentation(), misses)
        elif max(misses) > CLOSE and under[0].before[0].size > 1:
            unexplained.add(path)
    if not unexplained:
        return readings
    seen = observe(model, motions, lambda path: path in unexplained)
    for path in unexplained:
        under = [each[path] for each in seen if path in each]
        misses = [each.miss(fit(each)(each.before)) for each in under]
        fixed = _misses(readings[path].kind, under)
        if misses[0] <= CLOSE and any(a <= CLOSE < b for a, b in zip(misses, fixed, strict=True)):
            readings[path] = Reading(AnyRepresentation(_degrees(under[0])), misses)
    return readings


def _misses(kind: Kind, under: Sequence[Seen]) -> list[float]:
    return [each.miss(follow(kind, each.before, each.motion)) for each in under]


def _degrees(seen: Seen) -> str:
    """In a rotation by θ, degree l has the eigenvalues exp(imθ) for m from -l to l."""
    matrix = fit(seen).matrix
    orders = np.round(np.angle(np.linalg.eigvals(matrix)) / _ANGLE)
    width, found = len(seen.moving), []
    for degree in count(1):
        if not (orders >= degree).any():
            break
        copies = int((orders == degree).sum())
        if len(seen.motion.shift) == 3:
            copies -= int((orders == degree + 1).sum())
        if copies > 0:
            found.append(f"{copies} of degree {degree}")
            width -= copies * (2 * degree + 1 if len(seen.motion.shift) == 3 else 2)
    if width > 0:
        found.append(f"{width} other columns" if width > 1 else "1 other column")
    return ", ".join(found)
