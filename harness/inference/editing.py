"""Edits a spec as the options for its inputs, its widths and its positions ask.

A *part* of a spec is a field or a constant. A *role* is the word by which ``inputs=`` says what an
argument holds, such as "node" for node features, or "edge_index".
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.nesting import Constant, Given
from gnncheck.generators.spec.spatial_kinds import Point, Vector
from gnncheck.generators.spec.spec import Spec
from gnncheck.generators.spec.value_kinds import Drawn, OneOf, Ref, Scalar
from gnncheck.inference.by_name.roles import RoleFields
from gnncheck.options import CallOptions
from gnncheck.reference.errors import InputError


def edited(spec: Spec, options: CallOptions, fields: RoleFields) -> Spec:
    """A spec that the user gave, with their ``inputs``, ``features`` and ``edge_features``."""
    declared = dict(options.get("inputs") or {})
    widths = {"node": options.get("features"), "edge": options.get("edge_features")}
    # The new width of the first float field of the nodes, and of the edges, by the field's id.
    resized = {}
    for rows, width in widths.items():
        if width and (float_fields := spec.fields_of(Scalar, rows)):
            resized[id(float_fields[0])] = width

    def change(path: str, part: Any) -> Any:
        # Entries are removed as they are used, so any that remain name no input.
        role = declared.pop(path, None) or declared.pop(getattr(part, "name", ""), None)
        if role is not None:
            return _in_role(path, part, role, fields)
        return replace(part, shape=(resized[id(part)],)) if id(part) in resized else part

    spec = spec.with_inputs(change)
    if declared:
        raise InputError(f"inputs names {min(declared)}, which the spec does not have")
    return spec


def _in_role(path: str, part: Any, declared: Any, fields: RoleFields) -> Any:
    """The part of a spec, changed to the field or the role that the user declared for it.

    A part that already fits the role is kept, and only loses its ``guess``, which marks it as
    inferred. A role may have a *detail* after a colon, as in ``node:8`` or ``ref:cluster``.
    """
    if isinstance(declared, Field):
        return declared
    role, _, detail = declared.partition(":")
    if role == "ref" and isinstance(part, Field):  # An index into the nodes, or into `detail`.
        into = detail or "node"
        points_there = isinstance(part.kind, Ref) and part.kind.into == into
        return replace(part, kind=part.kind if points_there else Ref(into), guess=None)
    if role == "constant" and isinstance(part, Constant | Given):  # A Given is from the example.
        return replace(part, guess=None)

    candidates = fields.for_role(path, declared, taken_roles=[role])  # The likeliest first.
    if isinstance(part, Field) and not detail and _fits(part, role, candidates):
        return replace(part, guess=None)
    if not candidates:  # Roles such as "constant" stand for no field, and need a value.
        raise InputError(f"the spec has no value for {path}: give it one with gnncheck.Constant")
    return candidates[0]


def _fits(field: Field, role: str, candidates: Sequence[Field]) -> bool:
    """Whether the field already has this role, which stands for these ``candidates``."""
    holds_features = isinstance(field.kind, Drawn)
    if holds_features and role.startswith(field.rows):  # "node" and "node_category" fit node rows.
        return True
    return bool(candidates) and type(field.kind) is type(candidates[0].kind)


def _could_be_positions(part: Any) -> bool:
    if not isinstance(part, Field) or part.rows != Level.NODE:
        return False
    holds_numbers = isinstance(part.kind, Scalar | Point | Vector | OneOf)
    return holds_numbers and part.row_shape[-1:] in ((2,), (3,))


def with_positions(spec: Spec, name: str) -> Spec:
    """The spec in which this field, and no other, holds the positions."""
    spatial = {path: part for path, part in spec.walk() if _could_be_positions(part)}
    chosen = [field for path, field in spatial.items() if name in (path, field.name)]
    if not chosen:
        raise InputError(
            f"positions={name!r} is not an input with 2 or 3 floats for each node. "
            f"Those are: {', '.join(field.name for field in spatial.values()) or 'none'}"
        )

    def change(path: str, part: Any) -> Any:
        if part is chosen[0]:
            kind = part.kind if isinstance(part.kind, Point) else Point(part.row_shape[-1])
            return replace(part, kind=kind, shape=part.row_shape, guess=None)
        if isinstance(part, Field) and isinstance(part.kind, Point):
            # It becomes plain features, whose rows still never coincide.
            return replace(part, kind=Scalar(distinct=True), shape=part.row_shape)
        return part

    return spec.with_inputs(change)
