"""Gives a spec a first axis for the graphs, which dense code often needs and no name shows.

A field's ``layout`` says how several graphs share its array. ``Joined`` lays them end to end, as in
``x`` of ``[N, F]`` and ``adj`` of ``[N, N]``. ``Padded`` *stacks* them, as in ``[B, N, F]`` and
``[B, N, N]``.
"""

from dataclasses import replace
from typing import Any

from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.layouts import Joined, Padded
from gnncheck.generators.spec.nesting import PygData
from gnncheck.generators.spec.spec import Spec
from gnncheck.generators.spec.value_kinds import Drawn


def might_be_stacked(spec: Spec) -> bool:
    """Whether the spec is also worth trying stacked, as code for matrices or for sets may be."""
    takes_pyg_data = any(isinstance(part, PygData) for _, part in spec.walk())
    if spec.marks_graphs or takes_pyg_data:  # A batch vector or a Data means joined graphs.
        return False
    if any(field.layout != Joined() for field in spec.fields):
        return False
    has_only_node_features = len(spec.fields_of(Drawn, Level.NODE)) == len(spec.fields)
    has_a_matrix = any(field.rows == Level.PAIR for field in spec.fields)
    return has_only_node_features or has_a_matrix


def stacked(spec: Spec) -> Spec:
    """The same spec, with its node features and its matrices stacked."""

    def stack(path: str, part: Any) -> Any:
        if not isinstance(part, Field) or part.layout != Joined() or part.axes is not None:
            return part
        is_node_features = part.rows == Level.NODE and isinstance(part.kind, Drawn)
        is_matrix = part.rows == Level.PAIR
        if is_node_features or is_matrix:
            return replace(part, layout=Padded())
        return part

    return spec.with_inputs(stack)
