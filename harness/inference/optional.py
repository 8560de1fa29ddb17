"""Finds other forms of a model's call: with an optional argument that it lacks, or without one.

``forward(x, edge_index, edge_weight=None)`` may be right without weights and wrong with them, so
the laws try both. A ``TrialCall`` is a call of the model that ran, with its graphs and outputs.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.field import Field, Guess
from gnncheck.generators.spec.nesting import Attribute, Constant
from gnncheck.generators.spec.spec import Batching, Spec
from gnncheck.generators.spec.structure_kinds import Ends
from gnncheck.generators.spec.value_kinds import Ref
from gnncheck.inference.by_name.roles import RoleFields
from gnncheck.inference.names import role_of
from gnncheck.inference.outputs.learning import with_outputs
from gnncheck.inference.symmetry.same_outputs import outputs_agree
from gnncheck.inference.trials import TrialCall, Trials
from gnncheck.properties.engine.model import ModelError, OutsideDomain
from gnncheck.reference.graphs.graph import Graph
from gnncheck.torch_models.signature import parameters

#: What a toggled argument may hold. Without node features or edges, it would be another model.
_ROLES = ("edge_weight", "edge", "edge_category", "node_category", "positions", "batch")
_WIDTHS_TRIED = 6


class Form(NamedTuple):
    """A spec that differs in one argument, with the calls that ran under it."""

    argument: str
    is_passed: bool
    spec: Spec
    calls: Sequence[TrialCall]

    @property
    def name(self) -> str:
        return f"{'with' if self.is_passed else 'without'} {self.argument}"


def optional_roles(model: Any) -> dict[str, str]:
    """The arguments that default to None and whose names say what they hold."""
    roles = {p.name: role_of(p.name) or "" for p in parameters(model) if p.default is None}
    return {name: role for name, role in roles.items() if role in _ROLES}


def is_passed(spec: Spec, argument: str) -> bool:
    return bool(spec.inputs.get(argument, Constant(None)) != Constant(None))


def other_forms(
    trials: Trials, spec: Spec, call: TrialCall, keep_ignored: bool, not_tried: list[str]
) -> Iterator[Form]:
    """The forms that run and change the outputs of ``call``. With ``keep_ignored``, all that run.

    Each that raises adds a line to ``not_tried``. The value was made up, so that is no failure.
    """
    user_fixed_the_call = bool(trials.options.keys() & {"spec", "call"})
    runs_only_on_batches = len(call.graphs) > 1
    if user_fixed_the_call or runs_only_on_batches or spec.node_types:
        return  # In a typed graph, no name shows which types an argument would need.
    declared = trials.options.get("inputs") or {}
    for argument, role in optional_roles(trials.template.model).items():
        candidates = [] if argument in declared else _candidates(trials, spec, argument, role)
        if not candidates:
            continue
        is_added = not is_passed(spec, argument)
        try:
            toggled, toggled_call = _first_that_runs(trials, candidates, call.graphs[0])
        except (ModelError, OutsideDomain) as error:
            change = "with" if is_added else "without"
            not_tried.append(f"calls {change} {argument}: on a first trial {error}")
            continue
        # On one graph a batch vector changes nothing. But if the example has none, only this form
        # can show whether the model keeps the graphs of a batch apart.
        is_needed_for_batching = role == "batch" and spec.is_of_one_unbatched_graph
        if keep_ignored or is_needed_for_batching or _changes_outputs(role, call, toggled_call):
            calls = trials.single_graph_calls(toggled, toggled_call)
            yield Form(argument, is_added, *with_outputs(trials, toggled, calls))


def _first_that_runs(trials: Trials, specs: Sequence[Spec], graph: Graph) -> tuple[Spec, TrialCall]:
    """The first spec that runs on the graph, and its call. Else it raises the first error."""
    errors = []
    for spec in specs:
        adapted = spec.schema.adapt(graph, np.random.default_rng(0))
        try:
            return spec, trials.run(spec, [adapted])
        except (ModelError, OutsideDomain) as error:
            errors.append(error)
    raise errors[0]


def _candidates(trials: Trials, spec: Spec, argument: str, role: str) -> list[Spec]:
    """Specs to try with the argument toggled: left out if it is passed, and else made up."""
    blank = replace(spec, outputs={})
    if is_passed(spec, argument):
        part = spec.inputs[argument]
        if not isinstance(part, Field | Attribute):
            return []
        # Without it, the graphs would lose a set that it indexes, or the order of their rows.
        is_index = isinstance(part, Field) and isinstance(part.kind, Ref)
        is_sort_key = part.name in spec.order.values()
        if is_index or is_sort_key:
            return []
        without = replace(blank, inputs={**spec.inputs, argument: Constant(None)})
        if role == "batch":  # Without the batch vector, graphs cannot share a call.
            return [replace(without, batches=str(Batching.NONE))]
        return [without]
    lacks_edges = role.startswith("edge") and not spec.fields_of(Ends, Level.EDGE)
    # Arguments that come from a PyG Data may have been through a transform that adds or drops rows.
    # A made-up argument would then not match them.
    comes_from_pyg_data = spec.data is not None
    if lacks_edges or comes_from_pyg_data:
        return []
    fields = RoleFields(trials.template, trials.options, spec.domain)
    guess = Guess("By its name")
    # The spec already has its node features and its edges, so this argument is neither.
    likeliest = fields.for_role(argument, role, taken_roles=["node", "edge_index"])[:_WIDTHS_TRIED]
    return [
        replace(blank, inputs={**spec.inputs, argument: replace(field, guess=guess)})
        for field in likeliest
    ]


def _changes_outputs(role: str, first: TrialCall, second: TrialCall) -> bool:
    if role == "batch":  # Without it, other code often runs, which rounds differently.
        return not outputs_agree(dict(first.arrays), dict(second.arrays))
    if first.arrays.keys() != second.arrays.keys():
        return True
    return not all(np.array_equal(first.arrays[path], second.arrays[path]) for path in first.arrays)
