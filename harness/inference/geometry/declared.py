"""Applies the kinds that a user declares with ``inputs=``, ``outputs=`` and ``cutoff=``.

A *kind*, such as "vector", says how an array's values move when the input is rotated or shifted. A
role, such as "node", says what the array's rows are. ``inputs=`` takes either for each argument.
"""

from dataclasses import replace
from typing import Any

from gnncheck.generators.spec.atom_kinds import Cell, Energy, Forces, Stress
from gnncheck.generators.spec.field import Field, Kind, as_kind
from gnncheck.generators.spec.spatial_kinds import CartesianTensor, Irreps, Point, Spatial, Vector
from gnncheck.generators.spec.spec import Spec, output_path
from gnncheck.generators.spec.value_kinds import Scalar
from gnncheck.inference import names
from gnncheck.inference.geometry.kinds import with_input_kinds
from gnncheck.options import KIND_WORDS, Options
from gnncheck.reference.errors import InputError, listing


def is_kind(declared: Any) -> bool:
    """Whether the user declared a kind, and so left the rows to be inferred."""
    if isinstance(declared, str):
        return declared.partition(":")[0] in KIND_WORDS
    return as_kind(declared) is not None


def kind_for(declared: Any, shape: tuple[int, ...]) -> Kind:
    """The kind that was declared. A word such as "vector" takes its size from a row's ``shape``."""
    if (kind := as_kind(declared)) is not None:
        return kind
    word, _, detail = declared.partition(":")
    if word == "irreps":
        return Irreps(detail)
    size = 2 if shape[-1:] == (2,) else 3
    return {
        "scalar": Scalar(),
        "point": Point(size),
        "vector": Vector(size),
        "pseudovector": Vector(size, pseudo=True),
        "tensor": CartesianTensor(size),
        "cell": Cell(),
        "energy": Energy(),
        "forces": Forces(size),
        "stress": Stress(voigt=shape == (6,)),
    }[word]


def roles_only(options: Options) -> Options:
    """The options for the steps that find each input's rows, which know nothing of kinds.

    A declared role stays. A declared kind is dropped if an example, data or a spec shows the rows.
    Otherwise the kind becomes a field with guessed rows. "cell" is kept, since it is a role too.
    """
    shows_shapes = bool(options.keys() & {"example", "data", "spec"})
    roles: dict[str, Any] = {}
    for name, declared in (options.get("inputs") or {}).items():
        if not is_kind(declared):
            roles[name] = declared
            continue
        kind = kind_for(declared, shape=())
        if isinstance(kind, Cell) and "spec" not in options:
            roles[name] = "cell" if shows_shapes else Field("graph", kind)
        elif not shows_shapes:
            rows = "edge" if names.says(name, names.EDGE_WORDS) else "node"
            roles[name] = Field(rows, kind)
    return {**options, "inputs": roles} if "inputs" in options else options


def _as_declared(path: str, field: Field, declared: Any) -> Field:
    if isinstance(declared, Field):
        return declared
    kind = kind_for(declared, field.row_shape)
    if isinstance(kind, Spatial) and not kind.fits(field.row_shape):
        raise InputError(
            f"{path} has rows of shape {list(field.row_shape)}, which cannot hold {kind!r}"
        )
    return replace(field, kind=kind, shape=field.row_shape, guess=None)


def with_declared_inputs(spec: Spec, options: Options) -> Spec:
    """The spec with the kinds that ``inputs=`` declares, by path, by name or by last word."""
    inputs = options.get("inputs") or {}
    kinds = {name: declared for name, declared in inputs.items() if is_kind(declared)}
    unused = set(kinds)

    def change(path: str, part: Any) -> Any:
        if not isinstance(part, Field):
            return part
        for name in (path, part.name, names.last_word(part.name)):
            if name in kinds:
                unused.discard(name)
                return _as_declared(path, part, kinds[name])
        return part

    spec = spec.with_inputs(change) if kinds else spec
    if unused:
        known = listing([field.name for field in spec.fields], 12)
        raise InputError(f"inputs names {min(unused)}, but the arrays are {known}")
    return spec


def declared_outputs(spec: Spec, options: Options) -> dict[str, Field]:
    """The field of each output that ``outputs=`` declares, by path."""
    fields = {}
    for name, declared in (options.get("outputs") or {}).items():
        path = output_path(name)
        if path not in spec.outputs:
            known = listing(list(spec.outputs), 12)
            raise InputError(f"outputs names {name}, but the outputs are {known}")
        fields[path] = _as_declared(path, spec.outputs[path], declared)
    return fields


def with_cutoff(spec: Spec, cutoff: float) -> Spec:
    """The spec whose edges are exactly the pairs of atoms within the cutoff."""
    space = spec.schema.space
    if space is None or space.atoms is None:
        raise InputError("cutoff= needs positions in three dimensions: name them with positions=")
    # The cutoff replaces any `reach`, which is a radius that was only inferred from the examples.
    atoms = replace(space.atoms, cutoff=float(cutoff), reach=None)
    return with_input_kinds(spec, {space.points.name: atoms})
