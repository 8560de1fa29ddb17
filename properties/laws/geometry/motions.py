"""Laws that say: when the inputs are rotated, reflected or shifted, the outputs move with them.

Most outputs have a *fixed kind*, such as scalar or vector, which says just how they move. For any
other, such as spherical features in an unknown basis, one linear map is *fitted* for each motion,
and must then hold on every graph. The laws are required of models of physics. For any other model a
failure is advice.

A *motion* is an orthogonal matrix together with a shift. Start at ``_motion_law``.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import islice

import numpy as np

from gnncheck.generators.choices import rng_for
from gnncheck.generators.placing import random_rotation
from gnncheck.generators.spec.field import Kind
from gnncheck.generators.spec.spatial_kinds import AnyRepresentation, Motion, Point, Spatial
from gnncheck.generators.spec.spec import Spec
from gnncheck.properties.engine.findings import Comparison, Finding, attempt
from gnncheck.properties.engine.judge import first_look
from gnncheck.properties.engine.law import Draws, Law
from gnncheck.properties.engine.model import Model
from gnncheck.properties.engine.outputs import Output, Part, without
from gnncheck.properties.engine.tolerance import STORED_CONSTANTS_GAP, Tolerance, Verdict, magnitude
from gnncheck.properties.laws.evidence import once_for_each_model
from gnncheck.properties.laws.geometry.probes import (
    IMMOVABLE,
    gives_forces,
    once_for_each_copy,
    probes,
    read_graph_values,
    reads_constants,
    responsive_copy,
)
from gnncheck.properties.laws.geometry.representations import (
    LinearMap,
    dimensions,
    fit,
    follow,
    moved,
    observe,
)
from gnncheck.reference.graphs.graph import Graph

#: Draws a motion, given the number of dimensions of the space.
_Draw = Callable[[int, np.random.Generator], Motion]
#: Fitting a linear map takes many calls. If one is needed, the graphs share this many motions.
_FITTED_MOTIONS = 3


def _rotation(num_dimensions: int, rng: np.random.Generator) -> Motion:
    return Motion(random_rotation(num_dimensions, rng), np.zeros(num_dimensions))


def _mirror(num_dimensions: int, rng: np.random.Generator) -> Motion:
    """A flip of one coordinate axis. A slanted mirror would also test rotation, another law."""
    signs = rng.permutation([-1.0] + [1.0] * (num_dimensions - 1))
    return Motion(np.diag(signs), np.zeros(num_dimensions))


def _shift(num_dimensions: int, rng: np.random.Generator) -> Motion:
    return Motion(np.eye(num_dimensions), 2 * rng.standard_normal(num_dimensions))


def _fixed_kinds(spec: Spec) -> dict[str, Kind]:
    """The kind of each output that has a fixed one.

    It is empty if no input is known to be spatial, as when positions are only a guess.
    """
    if not spec.fields_of(Spatial):
        return {}
    kinds = {path: field.kind for path, field in spec.outputs.items()}
    return {path: kind for path, kind in kinds.items() if not isinstance(kind, AnyRepresentation)}


def _key(motion: Motion) -> bytes:
    return motion.matrix.tobytes() + motion.shift.tobytes()


@once_for_each_copy
def _known_maps(model: Model) -> dict[bytes, dict[str, LinearMap]]:
    """The cache of this copy's fitted maps: by the key of the motion, and then by output."""
    return {}


def _maps(model: Model, motions: Sequence[Motion]) -> list[dict[str, LinearMap]]:
    """For each motion, the linear map of each output that has no fixed kind.

    The maps are fitted on separate ordinary graphs, so that every case is held to the same maps.
    """
    known = _known_maps(model)
    fixed = _fixed_kinds(model.spec)
    new = {_key(motion): motion for motion in motions if _key(motion) not in known}
    to_fit = model.spec.outputs.keys() - fixed.keys()
    seen = observe(model, list(new.values()), to_fit)  # The outputs before and after each motion.
    for key, found in zip(new, seen, strict=True):
        known[key] = {path: fit(each) for path, each in found.items() if path not in fixed}
    return [known[_key(motion)] for motion in motions]


def _expected(
    output: Output, motion: Motion, fixed: Mapping[str, Kind], maps: Mapping[str, LinearMap]
) -> dict[str, Part]:
    """What the output should become under the motion."""
    expected = {}
    movable = without(output, IMMOVABLE)  # Less those whose values were sorted for comparing.
    for path, (level, values) in movable.items():
        if path in fixed:
            expected[path] = Part(level, follow(fixed[path], values, motion))
        elif path in maps:
            expected[path] = Part(level, maps[path](values, level))
    return expected


def _forgiven(expected: Output, actual: Output, usual_sizes: Mapping[str, float]) -> Output:
    """The parts of the actual output whose small difference is no fault.

    Equivariant layers often store constants in float32. Those keep their rounding in a float64
    copy of the model, and leave a difference of up to ``STORED_CONSTANTS_GAP``.
    """
    forgiven = {}
    for path in expected.keys() & actual.keys() & usual_sizes.keys():
        wanted, found = expected[path].values, actual[path].values
        if wanted.shape != found.shape:
            continue
        # The first test is the quick one, and decides nearly all.
        is_close = np.abs(found - wanted).max(initial=0) <= STORED_CONSTANTS_GAP * usual_sizes[path]
        if is_close or Tolerance(STORED_CONSTANTS_GAP).agree(wanted, found):
            forgiven[path] = actual[path]
    return forgiven


def _motions_for(draw: _Draw, spec: Spec, graphs: Sequence[Graph]) -> list[Motion]:
    """One motion for each graph. Where each needs a fit, the graphs share a few between them."""
    needs_fits = bool(spec.outputs.keys() - _fixed_kinds(spec).keys())
    num_dimensions = dimensions(spec)
    motions = []
    for graph in graphs:
        rng = rng_for(graph)
        if needs_fits and draw is not _mirror:  # Mirrors are few in any case.
            shared_seed = rng.integers(_FITTED_MOTIONS)
            rng = np.random.default_rng(shared_seed)
        motions.append(draw(num_dimensions, rng))
    return motions


def _motion_law(draw: _Draw, model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    """Move each graph, and compare its output with what the unmoved graph's output predicts."""
    motions = _motions_for(draw, model.spec, graphs)
    after_motion = list(map(partial(moved, model.spec), graphs, motions))
    [typical] = model([model.traits.probe])
    usual_sizes = {path: magnitude(part.values) for path, part in typical.items()}
    before = model(graphs)
    after = attempt(lambda: model(after_motion), len(graphs))

    fixed = _fixed_kinds(model.spec)
    needs_fits = bool(without(before[0], IMMOVABLE).keys() - fixed.keys())
    maps = _maps(model, motions) if needs_fits else [{}] * len(graphs)

    findings: list[Finding] = []
    for old, new, motion, fitted in zip(before, after, motions, maps, strict=True):
        expected = _expected(old, motion, fixed, fitted)
        is_shift = motion.shift.any()  # Stored constants play no part in a shift.
        if not is_shift and not isinstance(new, Exception):
            # A forgiven part is compared with itself, and so passes.
            expected.update(_forgiven(expected, new, usual_sizes))
        findings.append(Comparison(expected, new, motion.describe))
    return findings


@once_for_each_model
def _is_physical(model: Model) -> bool:
    """Whether it is a model of atoms or of forces, in a space with no favoured direction."""
    space = model.spec.schema.space
    has_atoms = space is not None and space.atoms is not None
    if not gives_forces(model) and not has_atoms:
        return False
    # An input of three numbers for a whole graph may be an external field, or the sides of a box.
    # We do not rotate such an input, so a model that reads one has a favoured direction.
    copy = responsive_copy(model)
    return not read_graph_values(copy, _is_triple) and not reads_constants(copy, _is_triple)


def _is_triple(shape: tuple[int, ...]) -> bool:
    return shape[-1:] == (3,)


def _turns_freely(model: Model) -> bool:
    """Whether rotation is required: it is physical, and needs no cell in triangular form."""
    space = model.spec.schema.space
    return _is_physical(model) and (space is None or not space.is_triangular)


def _ignores_handedness(model: Model) -> bool:
    """Whether reflection is required. A model may be chiral, so a few probes decide."""
    if not _turns_freely(model):
        return False
    copy = responsive_copy(model)
    for graph, _ in islice(probes(copy), 3):
        [finding] = _motion_law(_mirror, copy, [graph])
        if first_look(finding, copy).verdict is Verdict.BROKEN:
            return False
    return True


def _can_turn(model: Model) -> bool:
    return bool(model.spec.fields_of(Spatial))


def _can_shift(model: Model) -> bool:
    return bool(model.spec.fields_of(Point))


def _reason_to_skip(applies: Callable[[Model], bool], model: Model) -> str | None:
    """The reason to skip a law, or None. Positions that are only a guess are enough to run it."""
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
    """The law for one sort of motion.

    Args:
        cause: the usual reason for a failure, for the report.
        applies: whether the law is checked without being asked for.
        required: whether a failure is a fault, and not advice.
    """
    return Law(
        name=name,
        statement=f"Under a {name}, each output stays as it is or moves with the positions.",
        check=partial(_motion_law, draw),
        cause=cause,
        labels=("expected", "after the move"),
        draws=Draws.POOL,
        needs=(partial(_reason_to_skip, applies),),
        default=applies,
        required=required,
    )


ROTATION = _about_space(
    "rotation",
    _rotation,
    cause="coordinates fed to a layer or activation one by one",
    applies=_can_turn,
    required=_turns_freely,
)
REFLECTION = _about_space(
    "reflection",
    _mirror,
    cause="a cross product, or a signed angle",
    applies=_can_turn,
    required=_ignores_handedness,
)
TRANSLATION = _about_space(
    "translation",
    _shift,
    cause="positions used in place of their differences",
    applies=_can_shift,
    required=_is_physical,
)
