"""Finds which outputs are the energy, the forces and the stress, and how the others move.

Forces are minus the *slope* of the energy as an atom moves, and the stress is its slope as the cell
is strained. Slopes are measured by finite differences. A *probe* is a small graph that the model
runs on.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice
from math import prod
from typing import NamedTuple

import numpy as np

from gnncheck.generators.spec.atom_kinds import Energy, Forces, Stress
from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.field import Field, Guess, Kind
from gnncheck.generators.spec.spatial_kinds import AnyRepresentation, Spatial, Vector
from gnncheck.generators.spec.spec import Spec
from gnncheck.generators.spec.value_kinds import Scalar
from gnncheck.inference import names
from gnncheck.inference.geometry.declared import declared_outputs
from gnncheck.inference.geometry.extras import with_extras_as_labels
from gnncheck.inference.geometry.trying import (
    vector_candidates,
    with_thresholds_passed,
    with_tried_batches,
    with_tried_cell,
    with_tried_shifts,
    with_unnamed_vectors,
)
from gnncheck.options import Options
from gnncheck.properties.engine.model import ModelError, OutsideDomain
from gnncheck.properties.laws.geometry.forces import first_step, push, slopes, strain
from gnncheck.properties.laws.geometry.probes import outputs_of, probes, responsive, space_of
from gnncheck.properties.laws.geometry.representations import dimensions, read_outputs
from gnncheck.torch_models.calculators import extras_of, is_calculator_function
from gnncheck.torch_models.torch_model import TorchModel

#: Forces that are within this share of the slope are taken to be derived from it.
_MATCHING = 0.03
#: On how many probes the slopes are measured.
_PROBES_OF_FORCES, _PROBES_OF_STRESS = 2, 3
#: A stress is a matrix, or its six distinct entries in Voigt's order.
_FULL, _VOIGT = (3, 3), (6,)
_TRIALS = (with_tried_shifts, with_tried_cell, with_tried_batches, with_thresholds_passed)


def with_spatial_outputs(given: TorchModel, options: Options) -> Spec:
    """The model's spec, with a kind for each output if any input is in space.

    An output's kind is as declared, or else as its name says, or else as it moves when the input is
    turned. Energy, forces and stress are then told by their slopes. Unless the user gave a spec,
    trials may also correct the inputs.
    """
    spec, stated = given.spec, options.get("spec")
    declared = declared_outputs(spec, options)
    spec = replace(spec, outputs={**spec.outputs, **declared})
    if stated is not None and stated.outputs:
        return spec
    may_be_spatial = spec.fields_of(Spatial) or (stated is None and vector_candidates(spec))
    if not may_be_spatial:
        return spec
    # With noise on the weights, since fresh ones may leave an output at zero.
    model = responsive(given.with_spec(spec))
    by_name = {path: _named_kind(path, field, spec) for path, field in spec.outputs.items()}
    kinds = {path: kind for path, kind in by_name.items() if kind is not None}
    kinds.update({path: field.kind for path, field in declared.items()})
    if stated is None:
        model = _with_tried_inputs(model, kinds)
    if not model.spec.fields_of(Spatial):
        return spec
    readings = read_outputs(model, kinds)
    for path in spec.outputs.keys() - kinds.keys():
        kinds[path] = readings[path].kind if path in readings else AnyRepresentation()
    model = _with_kinds(model, kinds)
    if model.spec.schema.space is None:
        return model.spec
    try:
        model = _with_energy_and_forces(model, set(declared))
        return _with_stress(model, set(declared)).spec
    except (ModelError, OutsideDomain):
        return model.spec


def _with_tried_inputs(model: TorchModel, kinds: dict[str, Kind]) -> TorchModel:
    """The model, with its inferred spec corrected by trial calls."""
    for trial in _TRIALS:
        model = _with_spec(model, trial(model))
    model = _with_spec(model, with_unnamed_vectors(model, kinds))
    # Only now, since a label is never tried as a vector.
    extras = extras_of(model.binding.template.model)
    return _with_spec(model, with_extras_as_labels(model.spec, extras))


def _with_spec(model: TorchModel, spec: Spec) -> TorchModel:
    """The model under this spec. If that is unchanged, it keeps the answers that it remembers."""
    return model if spec is model.spec else model.with_spec(spec)


def _with_kinds(model: TorchModel, kinds: Mapping[str, Kind]) -> TorchModel:
    fields = model.spec.outputs
    outputs = {path: replace(f, kind=kinds.get(path, f.kind)) for path, f in fields.items()}
    return model.with_spec(replace(model.spec, outputs=outputs))


def _could_be_energy(field: Field) -> bool:
    return field.rows in (Level.GRAPH, Level.NODE, Level.BATCH) and prod(field.row_shape) == 1


def _named_kind(path: str, field: Field, spec: Spec) -> Kind | None:
    """A vector for an output that is called forces, a scalar for an energy, and else None."""
    vector = Vector(dimensions(spec))
    if names.is_spread(path):
        return None
    if names.path_says(path, names.FORCE_WORDS) and vector.fits(field.row_shape):
        return vector
    if names.path_says(path, names.ENERGY_WORDS) and _could_be_energy(field):
        return Scalar()
    return None


class _Pair(NamedTuple):
    """The paths of a possible energy and forces, and how well they match.

    ``miss`` is how far the forces are from the energy's slope, with the better sign, as a share of
    their size. ``is_uphill`` says that they follow the slope, where true forces oppose it.
    """

    miss: float
    is_uphill: bool
    energy: str
    kind: Energy
    forces: str

    @property
    def matches(self) -> bool:
        return self.miss <= _MATCHING


def _candidate_pairs(model: TorchModel, forces: Sequence[str], declared: set[str]) -> list[_Pair]:
    """Each output that could be the energy, as a total or per atom, against these forces."""
    spec = model.spec
    scalars = [p for p, f in spec.outputs.items() if _could_be_energy(f) and p not in declared]
    scalars.sort(key=lambda path: spec.outputs[path].rows == Level.NODE)  # Those of nodes last.
    named = list(outputs_of(spec, Energy))
    named = named or _best_named(scalars, names.ENERGY_NAMES, names.ENERGY_WORDS)
    totals = averages = scalars
    if named:
        # What is called just the energy is the total, or forces n times too large would pass.
        totals = named
        averages = [path for path in named if names.path_says(path, names.PER_ATOM_WORDS)]
    readings = [(path, Energy()) for path in totals]
    readings += [(path, Energy(per_atom=True)) for path in averages]
    return [_compared(model, path, kind, each) for path, kind in readings for each in forces]


def _with_energy_and_forces(model: TorchModel, declared: set[str]) -> TorchModel:
    """Mark the outputs that are the energy and the forces, if any. Declared ones stay.

    Names narrow down the candidates, and the pair whose forces best match the energy's slope wins.
    A pair that does not match is still marked if the forces are named so, or if a model that
    differentiates returns nothing else.
    """
    spec, space = model.spec, space_of(model)
    shaped = [
        path
        for path, field in spec.outputs.items()
        if field.rows == Level.NODE
        and field.row_shape == space.points.row_shape
        and path not in declared
    ]
    named = list(outputs_of(spec, Forces))
    named = named or _best_named(shaped, names.FORCE_NAMES, names.FORCE_WORDS)
    may_be_a_potential = named or model.binding.differentiates or space.atoms
    if not may_be_a_potential:
        return model

    forces = named[:1] or shaped
    pairs = _candidate_pairs(model, forces, declared)
    if not pairs:  # With no energy, forces are predicted directly.
        direct = Forces(space.points.row_shape[-1], direct=True)
        return _with_kinds(model, dict.fromkeys(named[:1], direct))
    # All matching pairs tie, so that the first of them wins.
    best = min(pairs, key=lambda pair: max(pair.miss, _MATCHING))
    if not (named or best.matches or _is_plain_pair(model, forces)):
        return model

    model = _with_kinds(model, _kinds_of(best, model))
    if best.matches and best.is_uphill and not named:
        return _with_doubt_about_sign(model, best.forces)
    return model


def _kinds_of(pair: _Pair, model: TorchModel) -> dict[str, Kind]:
    """The kinds of its two outputs, but for one that the spec has already."""
    kinds: dict[str, Kind] = {}
    if not outputs_of(model.spec, Forces):
        is_derived = pair.matches or model.binding.differentiates or not model.traits.has_weights
        is_gradient = names.path_says(pair.forces, names.GRADIENT_WORDS)
        is_named_uphill = is_gradient and not names.path_says(pair.forces, names.NEGATIVE_WORDS)
        size = space_of(model).points.row_shape[-1]
        kinds[pair.forces] = Forces(size, direct=not is_derived, uphill=is_named_uphill)
    if not outputs_of(model.spec, Energy):
        kinds[pair.energy] = pair.kind if pair.matches else Energy()
    return kinds


def _with_doubt_about_sign(model: TorchModel, forces: str) -> TorchModel:
    """Record that these unnamed forces equal the energy's slope, where true ones are minus it."""
    doubt = (
        f"{forces} was read as forces, but may be meant as the gradient. If it is forces, "
        f"say outputs={{{forces!r}: 'forces'}}, and if not 'vector'."
    )
    field = replace(model.spec.outputs[forces], guess=Guess("It is the slope", doubt))
    return model.with_spec(replace(model.spec, outputs={**model.spec.outputs, forces: field}))


def _best_named(paths: list[str], exact: tuple[str, ...], words: tuple[str, ...]) -> list[str]:
    """The paths that have one of the ``words``, those with one of the ``exact`` names first."""
    found = [path for path in paths if names.path_says(path, words) and not names.is_spread(path)]
    return sorted(found, key=lambda path: names.last_word(path).lower() not in exact)


def _is_plain_pair(model: TorchModel, vectors: Sequence[str]) -> bool:
    """Whether it differentiates inside, and returns one number and one vector for each node."""
    return model.binding.differentiates and len(vectors) == 1 and len(model.spec.outputs) == 2


def _compared(model: TorchModel, energy: str, kind: Energy, forces: str) -> _Pair:
    """Compare the largest force entry on two probes with the energy's finite difference."""
    others = dict.fromkeys(outputs_of(model.spec, Energy), Scalar())
    model = _with_kinds(model, {**others, energy: kind, forces: Vector(dimensions(model.spec))})
    given, moves = [], []
    for graph, output in islice(probes(model), _PROBES_OF_FORCES):
        values = output[forces].values
        node, *place = map(int, np.unravel_index(np.abs(values).argmax(), values.shape))
        moves.append(push(model, graph, forces, node, tuple(place)))
        given.append(values[moves[-1].place])
    size = np.abs(given).max(initial=0)
    if not size:
        return _Pair(miss=np.inf, is_uphill=False, energy=energy, kind=kind, forces=forces)
    measured = slopes(model, moves, first_step(model))
    down, up = (np.abs(np.subtract(given, sign * measured)).max() for sign in (1, -1))
    return _Pair(float(min(down, up) / size), bool(up < down), energy, kind, forces)


def _with_stress(model: TorchModel, declared: set[str]) -> TorchModel:
    """Mark the outputs that are a stress, each with the convention that it follows."""
    if not outputs_of(model.spec, Energy):
        return model
    # ASE fixes the order, the sign and the unit, so a fit would only hide a calculator's fault.
    has_cell = space_of(model).cell is not None
    follows_ase = has_cell and is_calculator_function(model.binding.template.model)
    found: dict[str, Kind] = {}
    for path, field in model.spec.outputs.items():
        is_named = names.path_says(path, names.STRESS_WORDS) and path not in declared
        may_be_stress = field.kind in (Stress(), Stress(voigt=True)) or is_named
        has_shape = field.rows == Level.GRAPH and field.row_shape in (_FULL, _VOIGT)
        if not (may_be_stress and has_shape):
            continue
        is_in_other_order = field.row_shape == _VOIGT and isinstance(field.kind, AnyRepresentation)
        if follows_ase:
            found[path] = Stress(voigt=True)
        elif not is_in_other_order:
            found[path] = _stress_convention(model, path) or _without_slope(field.kind)
    return _with_kinds(model, found)


def _without_slope(kind: Kind) -> Kind:
    """The kind for a supposed stress that could not be matched to the energy's slope."""
    return AnyRepresentation() if isinstance(kind, Stress) else kind


def _stress_convention(model: TorchModel, path: str) -> Stress | None:
    """The kind of a stress output, with its sign and unit. None if those cannot be measured.

    The output is divided by the energy's slope on a few crystals. It is per volume if that ratio
    varies less once it is multiplied by the volume.
    """
    space = space_of(model)
    voigt = model.spec.outputs[path].row_shape == _VOIGT
    plain = Stress(voigt=voigt, per_volume=False)
    ratios, volumes = [], []  # For each probe: its largest stress over the slope, and its volume.
    for graph, output in islice(probes(model), _PROBES_OF_STRESS):
        diagonal = np.diagonal(plain.in_full(output[path].values)[0])
        axis = int(np.abs(diagonal).argmax())
        move = strain(model, graph, path, plain, axis, axis)
        if diagonal[axis] and (slope := slopes(model, [move], first_step(model))[0]):
            ratios.append(diagonal[axis] / slope)
            volumes.append(abs(np.linalg.det(space.cell_of(graph))))
    if len(ratios) < 2:
        return None
    as_virial, as_stress = np.array(ratios), np.multiply(ratios, volumes)
    per_volume = all(volumes) and _variation(as_stress) < _variation(as_virial)
    if not per_volume and space.cell is None and _variation(as_virial) > _MATCHING:
        return None  # It is per the volume of a box, which is not drawn.
    median = float(np.median(as_stress if per_volume else as_virial))
    is_only_a_sign = abs(abs(median) - 1) < _MATCHING
    factor = float(np.sign(median) if is_only_a_sign else f"{median:.7g}")
    return Stress(voigt=voigt, factor=factor, per_volume=per_volume)


def _variation(values: np.ndarray) -> float:
    return float(np.ptp(values) / np.abs(values).max())
