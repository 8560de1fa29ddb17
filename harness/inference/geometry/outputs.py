"""Gives each output of a geometric model its kind, which says how the output moves in space.

A ``Scalar`` stays the same when the input is rotated, and a ``Vector`` turns with the input. Kinds
of the class ``Spatial`` are all those that move. An output's kind is what the user declared, or
else what its name says, or else how it is seen to move. After that, the energy, the forces and the
stress are recognised among the outputs.

Trial calls also correct the kinds of the inputs here, since that needs a model that runs.
"""

from collections.abc import Mapping
from dataclasses import replace

from gnncheck.generators.spec.field import Field, Kind
from gnncheck.generators.spec.spatial_kinds import AnyRepresentation, Spatial, Vector
from gnncheck.generators.spec.spec import Spec
from gnncheck.generators.spec.value_kinds import Scalar
from gnncheck.inference import names
from gnncheck.inference.geometry.declared import declared_outputs
from gnncheck.inference.geometry.extras import with_extras_as_labels
from gnncheck.inference.geometry.forces import could_be_energy, with_energy_and_forces
from gnncheck.inference.geometry.kinds import with_output_kinds
from gnncheck.inference.geometry.stress import with_stress
from gnncheck.inference.geometry.trying import (
    with_atoms_past_any_limit,
    with_tried_batches,
    with_tried_cell,
    with_tried_shifts,
)
from gnncheck.inference.geometry.vectors import vector_candidates, with_unnamed_vectors
from gnncheck.options import Options
from gnncheck.properties.engine.model import ModelError, OutsideDomain
from gnncheck.properties.laws.geometry.probes import responsive
from gnncheck.properties.laws.geometry.representations import dimensions, read_outputs
from gnncheck.torch_models.calculators import extras_of
from gnncheck.torch_models.torch_model import TorchModel


def with_spatial_outputs(given: TorchModel, options: Options) -> Spec:
    """The model's spec, with a kind for each output if any input moves in space."""
    declared = declared_outputs(given.spec, options)
    plain_spec = replace(given.spec, outputs={**given.spec.outputs, **declared})
    users_spec = options.get("spec")
    if users_spec is not None and users_spec.outputs:  # The user has said everything.
        return plain_spec
    inputs_are_inferred = users_spec is None
    may_have_vectors = inputs_are_inferred and vector_candidates(plain_spec)
    if not plain_spec.fields_of(Spatial) and not may_have_vectors:
        return plain_spec

    # From here on, the spec is built up as `model.spec`. The model is a copy with noise on its
    # weights, since fresh weights may leave an output at zero.
    model = responsive(given.with_spec(plain_spec))
    known_kinds = _kinds_by_name(plain_spec) | {path: each.kind for path, each in declared.items()}
    if inputs_are_inferred:
        model = _with_corrected_inputs(model, known_kinds)
    if not model.spec.fields_of(Spatial):  # No input turned out to hold vectors.
        return plain_spec
    model = _with_observed_kinds(model, known_kinds)
    return _with_outputs_of_a_potential(model, declared_paths=set(declared)).spec


def _kinds_by_name(spec: Spec) -> dict[str, Kind]:
    """A vector for each output that is called forces, and a scalar for each called an energy."""
    kinds = {}
    for path, field in spec.outputs.items():
        if (kind := _kind_by_name(path, field, spec)) is not None:
            kinds[path] = kind
    return kinds


def _kind_by_name(path: str, field: Field, spec: Spec) -> Kind | None:
    if names.is_spread(path):  # An uncertainty, such as forces_std, does not turn as forces do.
        return None
    vector = Vector(dimensions(spec))
    if names.path_says(path, names.FORCE_WORDS) and vector.fits(field.row_shape):
        return vector
    if names.path_says(path, names.ENERGY_WORDS) and could_be_energy(field):
        return Scalar()
    return None


def _with_corrected_inputs(model: TorchModel, output_kinds: Mapping[str, Kind]) -> TorchModel:
    """The model, with the inferred inputs of its spec corrected by trial calls."""
    model = _under(with_tried_shifts(model), model)
    model = _under(with_tried_cell(model), model)
    model = _under(with_tried_batches(model), model)
    # Draw enough atoms to exceed any limit in the model's code, such as `max_atoms = 50`.
    model = _under(with_atoms_past_any_limit(model), model)
    model = _under(with_unnamed_vectors(model, output_kinds), model)
    # An ASE calculator's extras are the further arrays that its structures carry. Most are targets
    # or notes, and become *labels*: inputs that the model need not read. That comes last, since a
    # label would not be tried as a vector.
    extras = extras_of(model.binding.template.model)
    return _under(with_extras_as_labels(model.spec, extras), model)


def _under(spec: Spec, model: TorchModel) -> TorchModel:
    """The model under this spec. If the spec is unchanged, the model keeps its cached outputs."""
    return model if spec is model.spec else model.with_spec(spec)


def _with_observed_kinds(model: TorchModel, known_kinds: Mapping[str, Kind]) -> TorchModel:
    """The model with the known kinds, and for each other output the kind that it shows."""
    observed = read_outputs(model, known_kinds)  # This rotates, reflects and shifts the inputs.
    kinds = dict(known_kinds)
    for path in model.spec.outputs.keys() - known_kinds.keys():
        # An output that could not be observed gets the kind that allows any linear behaviour.
        kinds[path] = observed[path].kind if path in observed else AnyRepresentation()
    return with_output_kinds(model, kinds)


def _with_outputs_of_a_potential(model: TorchModel, declared_paths: set[str]) -> TorchModel:
    """The model with any energy, forces and stress marked, as far as the trial calls run."""
    has_positions = model.spec.schema.space is not None
    if not has_positions:
        return model
    try:
        model = with_energy_and_forces(model, declared_paths)
        return with_stress(model, declared_paths)
    except (ModelError, OutsideDomain):
        return model
