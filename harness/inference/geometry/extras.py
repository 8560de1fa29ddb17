"""Makes inputs for an ASE calculator out of the *extras* that the user's structures carry.

Beside its elements, positions and cell, an ASE ``Atoms`` has further ``arrays`` with a row for each
atom, such as charges and magnetic moments, and a dict ``info`` of values for the whole structure.
"""

import re
from collections.abc import Container, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.field import Field, Guess, Kind
from gnncheck.generators.spec.spatial_kinds import CartesianTensor, Vector
from gnncheck.generators.spec.spec import Spec
from gnncheck.generators.spec.value_kinds import OneOf, Scalar
from gnncheck.inference import names
from gnncheck.reference.graphs.graph import Array
from gnncheck.torch_models.calculators import Extras

#: The arrays that ASE itself takes for zeros where a structure lacks them.
_ZERO_BY_DEFAULT = ("initial_charges", "initial_magmoms", "momenta", "tags")
#: A value in ``info`` of one of these shapes is drawn. Any other stays as it was given.
_DRAWN_SHAPES = ((), (3,), (3, 3))
#: Charges in a file are rounded, so they add up to zero only this nearly.
_NEUTRAL = 1e-3
#: Words that name a pseudovector, which gains a further sign in a mirror.
_AXIAL_WORDS = ("magmom", "magnetic", "spin")


class ExtraInputs(NamedTuple):
    """The further arguments of a calculator's function.

    Attributes:
        extras: where in an ASE ``Atoms`` each argument belongs.
        fields: what each argument is.
        values: for each argument, its rows in each structure.
    """

    extras: Extras
    fields: dict[str, Field]
    values: dict[str, list[Array]]


def extra_inputs(structures: Sequence[Any]) -> ExtraInputs:
    is_neutral = all(abs(atoms.get_initial_charges().sum()) < _NEUTRAL for atoms in structures)
    inputs = ExtraInputs(Extras(neutral=is_neutral), {}, {})
    for key in dict.fromkeys(key for atoms in structures for key in atoms.arrays):
        if key not in ("numbers", "positions"):
            _add_array(inputs, key, structures)
    for key in dict.fromkeys(key for atoms in structures for key in atoms.info):
        _add_info(inputs, key, structures)
    return inputs


def with_extras_as_labels(spec: Spec, extras: Extras) -> Spec:
    """The spec with all extras but charges and moments marked as labels, which may go unread.

    Files carry targets and notes that a calculator has no need of.
    """
    physical = ("initial_charges", "initial_magmoms")
    labels = {argument for argument, key in extras.arrays.items() if key not in physical}
    labels.update(extras.info)

    def marked(path: str, part: Any) -> Any:
        is_label = isinstance(part, Field) and part.name in labels
        return replace(part, label=True) if is_label else part

    return spec.with_inputs(marked) if labels else spec


def _add_array(inputs: ExtraInputs, key: str, structures: Sequence[Any]) -> None:
    """Add an argument for one of ``atoms.arrays``. Text becomes indices into its words."""
    argument = _argument_name("arrays", key, inputs.fields)
    values = _array_of_each(key, structures)
    if not all(map(_is_numeric, values)):
        values = [each.astype(str) for each in values]
        words = np.unique(np.concatenate(values))
        inputs.extras.words[argument] = words.tolist()
        values = [np.searchsorted(words, each) for each in values]
    inputs.extras.arrays[argument] = key
    _add_field(inputs, argument, Level.NODE, values)


def _array_of_each(key: str, structures: Sequence[Any]) -> list[Array]:
    """Each structure's array of this key.

    Where a structure lacks it, that is ASE's default, or else rows from a structure that has it.
    """
    given = [atoms.arrays[key] for atoms in structures if key in atoms.arrays]
    fullest = max(given, key=np.ndim)
    values = []
    for atoms in structures:
        own = atoms.arrays.get(key)
        shape = (len(atoms), *fullest.shape[1:])
        if own is not None and own.shape == shape:
            values.append(own)
        elif own is not None and key == "initial_magmoms":
            values.append(np.outer(own, [0, 0, 1]))  # Collinear moments among vectors.
        elif key in _ZERO_BY_DEFAULT:
            values.append(np.zeros(shape, fullest.dtype))
        elif key == "masses":
            values.append(atoms.get_masses())
        else:
            values.append(np.resize(fullest, shape))
    return values


def _add_info(inputs: ExtraInputs, key: Any, structures: Sequence[Any]) -> None:
    """Add an argument for one entry of ``atoms.info``, or a constant if it cannot be drawn."""
    given = [atoms.info[key] for atoms in structures if key in atoms.info]
    first = given[0]
    can_be_drawn = all(map(_can_be_drawn, given)) and len(set(map(np.shape, given))) == 1
    if not can_be_drawn:
        inputs.extras.constants[key] = first
        return
    argument = _argument_name("info", key, inputs.fields)
    inputs.extras.info[argument] = key
    values = [np.array([atoms.info.get(key, first)]) for atoms in structures]
    _add_field(inputs, argument, Level.GRAPH, values)


def _is_numeric(values: Array) -> bool:
    return values.dtype.kind in "biuf"


def _can_be_drawn(value: Any) -> bool:
    try:
        values = np.asarray(value)
    except ValueError:  # A ragged list.
        return False
    return _is_numeric(values) and values.shape in _DRAWN_SHAPES and bool(np.isfinite(values).all())


def _argument_name(holder: str, key: Any, taken: Container[str]) -> str:
    """An unused identifier for a key, which may be any text, such as ``mol-id``."""
    name = re.sub(r"\W", "_", f"{holder}_{key}", flags=re.ASCII)
    while name in taken:
        name += "_"
    return name


def _add_field(inputs: ExtraInputs, argument: str, rows: str, values: list[Array]) -> None:
    all_rows = np.concatenate(values)  # [rows of all structures, ...]
    shape = all_rows.shape[1:]
    guess = None
    if all_rows.dtype.kind == "f":
        dtype, kind = "float64", _kind_of_floats(argument, shape)
        if isinstance(kind, Scalar) and shape[-1:] == (3,):
            # A field with a guess is later tried as a vector, by rotating it.
            guess = Guess("It may hold vectors")
    else:
        dtype = "bool" if all_rows.dtype.kind == "b" else "int64"
        kind = OneOf(tuple(np.unique(all_rows, axis=0).ravel().tolist()))
    inputs.values[argument] = [each.astype(dtype) for each in values]
    inputs.fields[argument] = Field(
        rows,
        kind,
        shape=shape,
        dtype=None if dtype == "float64" else dtype,
        differentiable=False,
        guess=guess,
    )


def _kind_of_floats(argument: str, shape: tuple[int, ...]) -> Kind:
    if shape == (3, 3):
        return CartesianTensor(3)
    if shape != (3,):
        return Scalar()
    if names.says(argument, _AXIAL_WORDS):
        return Vector(3, pseudo=True)
    if names.says(argument, ("momenta", "dipole", *names.DIRECTION_WORDS)):
        return Vector(3)
    return Scalar()
