"""Finds which outputs of a model are its energy and its forces.

Forces are minus the *slope* of the energy as an atom moves. So each output that could be the energy
is differentiated by finite differences, and compared with each output that could be the forces.
Outputs with telling names are the only candidates, if there are any. A faulty model's forces match
no slope, and they are still marked as forces where that is plain, so that a law reports the fault.

Throughout, ``declared`` holds the paths of the outputs whose kinds the user gave. Those stay.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from math import prod
from typing import NamedTuple

import numpy as np

from gnncheck.generators.spec.atom_kinds import Energy, Forces
from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.field import Field, Guess, Kind
from gnncheck.generators.spec.spatial_kinds import Vector
from gnncheck.generators.spec.spec import Spec
from gnncheck.generators.spec.value_kinds import Scalar
from gnncheck.inference import names
from gnncheck.inference.geometry.kinds import with_output_kinds
from gnncheck.properties.laws.geometry.forces import first_step, push, slopes
from gnncheck.properties.laws.geometry.probes import outputs_of, probes, space_of
from gnncheck.properties.laws.geometry.representations import dimensions
from gnncheck.torch_models.torch_model import TorchModel

#: An output matches a slope of the energy if the two differ by at most this share.
SLOPE_TOLERANCE = 0.03
#: On how many graphs the slope is measured.
_NUM_PROBES = 2


class _Candidate(NamedTuple):
    """Two outputs that may be the energy and the forces, and how well they match.

    Attributes:
        energy_kind: says whether the energy was taken as a total or as a mean over the atoms.
        error: how far the forces are from the slope or from minus the slope, whichever is nearer,
            as a share of their size.
        is_uphill: whether the supposed forces are nearer to the slope than to minus the slope.
    """

    energy_path: str
    energy_kind: Energy
    forces_path: str
    error: float
    is_uphill: bool

    @property
    def matches(self) -> bool:
        return self.error <= SLOPE_TOLERANCE


def with_energy_and_forces(model: TorchModel, declared: set[str]) -> TorchModel:
    """The model, with the outputs that are the energy and the forces marked, if it has any."""
    spec, space = model.spec, space_of(model)
    position_shape = space.points.row_shape  # The shape of one node's position, usually (3,).
    node_vectors = [
        path
        for path, field in spec.outputs.items()
        if field.rows == Level.NODE and field.row_shape == position_shape and path not in declared
    ]
    named_forces = list(outputs_of(spec, Forces))  # The user declared these.
    named_forces = named_forces or _named(node_vectors, names.FORCE_WORDS, names.FORCE_NAMES)
    calls_autograd = model.binding.differentiates  # It does so in its forward pass.
    takes_atoms = space.atoms is not None
    may_be_a_potential = named_forces or calls_autograd or takes_atoms
    if not may_be_a_potential:
        return model

    possible_forces = named_forces[:1] or node_vectors
    candidates = [
        _compared(model, energy_path, energy_kind, forces_path)
        for energy_path, energy_kind in _possible_energies(spec, declared)
        for forces_path in possible_forces
    ]
    if not candidates:  # With no energy to derive them from, any forces are predicted directly.
        direct = Forces(position_shape[-1], direct=True)
        return with_output_kinds(model, dict.fromkeys(named_forces[:1], direct))
    # All errors within the tolerance count as equal, so that the first matching candidate wins.
    best = min(candidates, key=lambda candidate: max(candidate.error, SLOPE_TOLERANCE))

    # A model that calls autograd, and returns only a scalar and one vector for each node, means
    # those as its energy and its forces even if they do not match.
    has_no_other_meaning = calls_autograd and len(possible_forces) == 1 and len(spec.outputs) == 2
    if not (named_forces or best.matches or has_no_other_meaning):
        return model
    model = with_output_kinds(model, _kinds_for(best, model))
    if best.matches and best.is_uphill and not named_forces:
        return _with_doubt_about_sign(model, best.forces_path)
    return model


def could_be_energy(field: Field) -> bool:
    """Whether an output has one number for each graph, for each node, or for the whole call."""
    return field.rows in (Level.GRAPH, Level.NODE, Level.BATCH) and prod(field.row_shape) == 1


def _possible_energies(spec: Spec, declared: set[str]) -> list[tuple[str, Energy]]:
    """The path of each output that may be the energy, as a total and as a mean over the atoms."""
    outputs = spec.outputs
    scalars = [path for path in outputs if could_be_energy(outputs[path]) and path not in declared]
    scalars.sort(key=lambda path: outputs[path].rows == Level.NODE)  # Those of nodes come last.
    named = list(outputs_of(spec, Energy))  # The user declared these.
    named = named or _named(scalars, names.ENERGY_WORDS, names.ENERGY_NAMES)
    totals, means = scalars, scalars
    if named:
        totals = named
        # A named energy is tried as a mean only if its name says so, as energy_per_atom does.
        # Otherwise that reading would excuse forces that are N times too large.
        means = [path for path in named if names.path_says(path, names.PER_ATOM_WORDS)]
    return [(path, Energy()) for path in totals] + [(path, Energy(per_atom=True)) for path in means]


def _named(paths: Sequence[str], words: tuple[str, ...], best_names: tuple[str, ...]) -> list[str]:
    """The paths whose names contain one of the ``words``. Exact ``best_names`` come first."""
    # A spread is an uncertainty or a weight, such as energy_std.
    found = [path for path in paths if names.path_says(path, words) and not names.is_spread(path)]
    return sorted(found, key=lambda path: names.last_word(path).lower() not in best_names)


def _compared(model: TorchModel, energy_path: str, kind: Energy, forces_path: str) -> _Candidate:
    """Compare the largest entry of the forces on each probe with the energy's finite difference."""
    # `slopes` differentiates the output of the kind Energy, so only this output may have that kind.
    kinds: dict[str, Kind] = dict.fromkeys(outputs_of(model.spec, Energy), Scalar())
    kinds[energy_path] = kind
    kinds[forces_path] = Vector(dimensions(model.spec))
    model = with_output_kinds(model, kinds)

    returned, moves = [], []  # For each probe: that entry, and the move of that one coordinate.
    for graph, output in islice(probes(model), _NUM_PROBES):
        forces = output[forces_path].values  # [N, 3]
        node, *coordinate = map(int, np.unravel_index(np.abs(forces).argmax(), forces.shape))
        returned.append(forces[(node, *coordinate)])
        moves.append(push(model, graph, forces_path, node, tuple(coordinate)))
    size = np.abs(returned).max(initial=0)
    if not size:  # The forces are all zero, or no probe ran.
        return _Candidate(energy_path, kind, forces_path, error=np.inf, is_uphill=False)

    # A move from `push` carries the minus sign of F = -dE/dx, so these are the expected forces.
    expected = slopes(model, moves, first_step(model))
    error_as_forces = np.abs(np.subtract(returned, expected)).max()
    error_as_slope = np.abs(np.subtract(returned, -expected)).max()
    error = float(min(error_as_forces, error_as_slope) / size)
    is_uphill = bool(error_as_slope < error_as_forces)
    return _Candidate(energy_path, kind, forces_path, error, is_uphill)


def _kinds_for(best: _Candidate, model: TorchModel) -> dict[str, Kind]:
    """The kinds for the candidate's two outputs, except for a kind that the user has declared."""
    kinds: dict[str, Kind] = {}
    if not outputs_of(model.spec, Forces):
        # Forces that match no slope may be predicted by a head of their own, which is no fault.
        # That is ruled out if the model calls autograd, or has no weights to predict with.
        is_derived = best.matches or model.binding.differentiates or not model.traits.has_weights
        # An output called "gradient" is meant to be the slope itself, and "neg_gradient" is not.
        says_gradient = names.path_says(best.forces_path, names.GRADIENT_WORDS)
        says_negative = names.path_says(best.forces_path, names.NEGATIVE_WORDS)
        num_dimensions = space_of(model).points.row_shape[-1]
        kinds[best.forces_path] = Forces(
            num_dimensions, direct=not is_derived, uphill=says_gradient and not says_negative
        )
    if not outputs_of(model.spec, Energy):
        kinds[best.energy_path] = best.energy_kind if best.matches else Energy()
    return kinds


def _with_doubt_about_sign(model: TorchModel, path: str) -> TorchModel:
    """Note that unnamed forces equal the slope itself, so that a failure is only inconclusive."""
    doubt = (
        f"{path} was read as forces, but may be meant as the gradient. If it is forces, "
        f"say outputs={{{path!r}: 'forces'}}, and if not 'vector'."
    )
    field = replace(model.spec.outputs[path], guess=Guess("It is the slope", doubt))
    return model.with_spec(replace(model.spec, outputs={**model.spec.outputs, path: field}))
