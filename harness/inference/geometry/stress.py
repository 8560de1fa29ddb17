"""Finds which outputs of an interatomic potential are its stress, and by what convention.

The stress is the *slope* of the energy as the structure is strained. Codes differ in its sign and
unit, and in whether they divide it by the cell's volume. Undivided, it is called the *virial*. The
convention is measured here by finite differences, so that a law can check the output against it.
"""

from itertools import islice

import numpy as np

from gnncheck.generators.spec.atom_kinds import Energy, Stress
from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.field import Kind
from gnncheck.generators.spec.spatial_kinds import AnyRepresentation
from gnncheck.inference import names
from gnncheck.inference.geometry.forces import SLOPE_TOLERANCE
from gnncheck.inference.geometry.kinds import with_output_kinds
from gnncheck.properties.laws.geometry.forces import first_step, slopes, strain
from gnncheck.properties.laws.geometry.probes import outputs_of, probes, space_of
from gnncheck.reference.graphs.graph import Array
from gnncheck.torch_models.calculators import is_calculator_function
from gnncheck.torch_models.torch_model import TorchModel

#: The shape of a stress that is given as a full matrix.
_MATRIX = (3, 3)
#: The shape of a stress in Voigt's notation, which lists xx, yy, zz, yz, xz and xy.
_VOIGT = (6,)
#: On how many structures the slope is measured.
_NUM_PROBES = 3


def with_stress(model: TorchModel, declared: set[str]) -> TorchModel:
    """The model, with each output that is a stress marked with the convention that it follows.

    ``declared`` holds the paths of the outputs whose kinds the user gave. By now each other output
    has the kind that it was seen to have under rotations. ``AnyRepresentation`` is the kind of an
    output that moved as no known kind does.
    """
    if not outputs_of(model.spec, Energy):
        return model
    has_cell = space_of(model).cell is not None
    is_ase_calculator = is_calculator_function(model.binding.template.model)
    kinds: dict[str, Kind] = {}
    for path, field in model.spec.outputs.items():
        # The word "stress" in outputs= gives a Stress with the default convention, to be measured.
        is_declared_stress = field.kind in (Stress(), Stress(voigt=True))
        is_named_stress = names.path_says(path, names.STRESS_WORDS) and path not in declared
        has_shape_of_stress = field.rows == Level.GRAPH and field.row_shape in (_MATRIX, _VOIGT)
        if not ((is_declared_stress or is_named_stress) and has_shape_of_stress):
            continue

        # ASE lays down the order, the sign and the unit, so to measure them would hide a fault.
        if has_cell and is_ase_calculator:
            kinds[path] = Stress(voigt=True)
            continue
        # Six numbers that did not turn as a matrix in Voigt's notation does may be in some other
        # order. It is then unknown which of them to compare with which slope.
        if field.row_shape == _VOIGT and isinstance(field.kind, AnyRepresentation):
            continue
        if (convention := _measured_convention(model, path)) is not None:
            kinds[path] = convention
        elif isinstance(field.kind, Stress):  # With no convention, the values cannot be checked.
            kinds[path] = AnyRepresentation()
    return with_output_kinds(model, kinds)


def _measured_convention(model: TorchModel, path: str) -> Stress | None:
    """The kind of a stress output, with its sign and unit. None if those cannot be measured."""
    is_voigt = model.spec.outputs[path].row_shape == _VOIGT
    ratios, volumes = _ratios_to_the_slope(model, path, is_voigt)
    if len(ratios) < 2:
        return None

    # The sign and unit make one factor, which is the same for every structure. For a virial that
    # factor is the ratio itself. For a stress per volume, it is the ratio times the volume.
    factors_if_virial = np.array(ratios)
    factors_if_per_volume = np.multiply(ratios, volumes)
    per_volume = all(volumes) and _variation(factors_if_per_volume) < _variation(factors_if_virial)
    has_cell = space_of(model).cell is not None
    if not has_cell and not per_volume and _variation(factors_if_virial) > SLOPE_TOLERANCE:
        return None  # The model divides by some volume, and with no cell that volume is unknown.

    factor = float(np.median(factors_if_per_volume if per_volume else factors_if_virial))
    is_only_a_sign = abs(abs(factor) - 1) < SLOPE_TOLERANCE
    factor = float(np.sign(factor)) if is_only_a_sign else float(f"{factor:.7g}")
    return Stress(voigt=is_voigt, factor=factor, per_volume=per_volume)


def _ratios_to_the_slope(
    model: TorchModel, path: str, is_voigt: bool
) -> tuple[list[float], list[float]]:
    """For a few structures: the largest diagonal entry over the slope, and the cell's volume."""
    space = space_of(model)
    # This kind has the factor 1 and is not divided by the volume, so the slope comes back raw.
    unscaled_kind = Stress(voigt=is_voigt, per_volume=False)
    ratios, volumes = [], []
    for graph, output in islice(probes(model), _NUM_PROBES):
        # `in_full` unpacks Voigt's six numbers, if the output has that form.
        matrix = unscaled_kind.in_full(output[path].values)[0]  # [3, 3], of the only graph.
        diagonal = np.diagonal(matrix)
        axis = int(np.abs(diagonal).argmax())
        if not diagonal[axis]:
            continue
        stretch = strain(model, graph, path, unscaled_kind, row=axis, column=axis)
        [slope] = slopes(model, [stretch], first_step(model))
        if slope:
            ratios.append(diagonal[axis] / slope)
            volumes.append(abs(np.linalg.det(space.cell_of(graph))))
    return ratios, volumes


def _variation(values: Array) -> float:
    """The range of the values, as a share of the largest."""
    return float(np.ptp(values) / np.abs(values).max())
