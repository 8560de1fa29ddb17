"""Laws that say: when the inputs move in space, each output moves as its kind says."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from weakref import WeakKeyDictionary

import numpy as np

from gnncheck.generators.choices import rng_for
from gnncheck.generators.placing import random_rotation
from gnncheck.generators.spec.field import Kind
from gnncheck.generators.spec.spatial_kinds import AnyRepresentation, Motion, Point, Spatial
from gnncheck.generators.spec.spec import Spec
from gnncheck.properties.engine.findings import Answer, Comparison, Finding, attempt, is_sound
from gnncheck.properties.engine.judge import first_look
from gnncheck.properties.engine.law import Draws, Law
from gnncheck.properties.engine.model import Model
from gnncheck.properties.engine.outputs import Output, Part, without
from gnncheck.properties.engine.tolerance import Tolerance, Verdict, magnitude
from gnncheck.properties.laws.geometry.probes import (
    gives_forces,
    lively,
    probes,
    reads_graph_values,
)
from gnncheck.properties.laws.geometry.representations import (
    IMMOVABLE,
    LinearMap,
    dimensions,
    fit,
    follow,
    moved,
    observe,
)
from gnncheck.reference.graphs.graph import Graph

_Draw = Callable[[int, np.random.Generator], Motion]
#: Clebsch-Gordan coefficients that were stored in float32 are this far off, even in float64.
_STORED_CONSTANTS = 1e-5
#: Where a matrix must be fitted for each motion, there are only so many motions.
_FITTED_MOTIONS = 3
#: For each copy of a model, the maps that its outputs follow under a motion.
_MAPS: WeakKeyDictionary[Model, dict[bytes, dict[str, LinearMap]]] = WeakKeyDictionary()


def _rotation(size: int, rng: np.random.Generator) -> Motion:
    return Motion(random_rotation(size, rng), np.zeros(size))


def _mirror(size: int, rng: np.random.Generator) -> Motion:
    """A flip of one axis, which unlike a general mirror hides no rotation."""
    return Motion(np.diag(rng.permutation([-1.0] + [1.0] * (size - 1))), np.zeros(size))


def _shift(size: int, rng: np.random.Generator) -> Motion:
    return Motion(np.eye(size), 2 * rng.standard_normal(size))


def _kind_of(spec: Spec, path: str) -> Kind:
    """Nothing is known of a submodule's tensors, nor of outputs if the points are a guess."""
    if path in spec.outputs and spec.fields_of(Spatial):
        return spec.outputs[path].kind
    return AnyRepresentation()


def _maps(model: Model, motion: Motion) -> dict[str, LinearMap]:
    """Fitted on ordinary graphs of their own, so that all graphs are held to the same ones."""
    known, key = _MAPS.setdefault(model, {}), motion.matrix.tobytes() + motion.shift.tobytes()
    if key not in known:

        def is_open(path: str) -> bool:
            return isinstance(_kind_of(model.spec, path), AnyRepresentation)

        seen = observe(model, motion, lambda path: path in model.spec.outputs and is_open(path))
        known[key] = {path: fit(each) for path, each in seen.items() if is_open(path)}
    return known[key]


def _expected(model: Model, output: Output, motion: Motion) -> Output:
    expected = {}
    for path, (level, values) in without(output, IMMOVABLE).items():
        kind = _kind_of(model.spec, path)
        if not isinstance(kind, AnyRepresentation):
            expected[path] = Part(level, follow(kind, values, motion))
        elif path in (maps := _maps(model, motion)):
            expected[path] = Part(level, maps[path](values, level))
    return expected


def _forgiving(expected: Output, actual: Answer, typical: Output) -> Output:
    """Each part that differs only as stored constants would explain is taken to agree."""
    if not is_sound(actual):
        return expected
    forgiven = dict(expected)
    for path, part in expected.items():
        if path in actual and path in typical:
            allowed = Tolerance(_STORED_CONSTANTS, least_scale=magnitude(typical[path].values))
            if allowed.agree(part.values, actual[path].values):
                forgiven[path] = actual[path]
    return forgiven


def _motion_law(draw: _Draw, model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    spec, size = model.spec, dimensions(model.spec)
    rngs = [rng_for(graph) for graph in graphs]
    is_fitted = any(isinstance(_kind_of(spec, path), AnyRepresentation) for path in spec.outputs)
    if is_fitted and draw is not _mirror:  # There are few mirrors in any case.
        rngs = [np.random.default_rng(rng.integers(_FITTED_MOTIONS)) for rng in rngs]
    motions = [draw(size, rng) for rng in rngs]
    after_motion = list(map(partial(moved, spec), graphs, motions))
    [typical] = model([model.traits.probe])
    before, after = model(graphs), attempt(lambda: model(after_motion), len(graphs))
    findings: list[Finding] = []
    for old, new, motion in zip(before, after, motions, strict=True):
        expected = _expected(model, old, motion)
        if not motion.shift.any():
            expected = _forgiving(expected, new, typical)
        findings.append(Comparison(expected, new, motion.describe))
    return findings


def _is_physical(model: Model) -> bool:
    """Whether it is a model of atoms or of forces, in a space with no favoured direction."""
    space = model.spec.schema.space
    if not gives_forces(model) and (space is None or space.atoms is None):
        return False
    # Three numbers for a whole graph may be a field, or the sides of a box, which do not turn.
    return not reads_graph_values(lively(model), lambda shape: shape[-1:] == (3,))


def _ignores_handedness(model: Model) -> bool:
    if not _is_physical(model):
        return False
    copy = lively(model)
    for graph, _ in islice(probes(copy), 3):
        [finding] = _motion_law(_mirror, copy, [graph])
        if first_look(finding, copy).verdict is Verdict.BROKEN:
            return False
    return True


def _can_turn(model: Model) -> bool:
    return bool(model.spec.fields_of(Spatial))


def _can_shift(model: Model) -> bool:
    return bool(model.spec.fields_of(Point))


def _needs(applies: Callable[[Model], bool], model: Model) -> str | None:
    if applies(model) or model.spec.points:
        return None
    return "no input is known to hold coordinates: name it with positions="


def _about_space(
    name: str,
    draw: _Draw,
    cause: str,
    applies: Callable[[Model], bool],
    required: Callable[[Model], bool],
) -> Law:
    return Law(
        name=name,
        statement=f"Under a {name}, each output stays as it is or moves with the positions.",
        check=partial(_motion_law, draw),
        cause=cause,
        labels=("expected", "after the move"),
        draws=Draws.POOL,
        needs=(partial(_needs, applies),),
        default=applies,
        cases=50,
        required=required,
    )


ROTATION = _about_space(
    "rotation",
    _rotation,
    "coordinates fed to a layer or activation one by one",
    _can_turn,
    _is_physical,
)
REFLECTION = _about_space(
    "reflection", _mirror, "a cross product, or a signed angle", _can_turn, _ignores_handedness
)
TRANSLATION = _about_space(
    "translation",
    _shift,
    "positions used in place of their differences",
    _can_shift,
    _is_physical,
)
