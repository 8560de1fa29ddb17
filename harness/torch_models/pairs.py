"""Joins two models for comparison, so that each takes the same graphs in its own format.

Each comes as a *binding*: the user's model, with the way to call it and what was measured about it.
Graphs are drawn for one of them, the *leader*. The *follower* reads its arguments from those.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.spec import Spec
from gnncheck.reference.errors import InputError
from gnncheck.torch_models.binding import Binding
from gnncheck.torch_models.compiled import has_compiled_code
from gnncheck.torch_models.exported import ExportedModel


def pair_up(first: Binding, second: Binding, *, second_leads: bool = False) -> None:
    """Make ``second`` the model that ``first`` should agree with.

    Both bindings are changed in place. The leader is the one that the user's example fits. Their
    forms are paired too, and ``first`` loses any form that cannot be.

    Raises:
        InputError: if they do not take the same arrays, or do not give as many.
    """
    leader, follower = (second, first) if second_leads else (first, second)
    output_names = _corresponding_outputs(first.caller.spec.outputs, second.caller.spec.outputs)
    array_names = _corresponding_arrays(follower.caller.spec, leader.caller.spec)
    if output_names is None or array_names is None:
        raise InputError(
            f"cannot compare {first.name} with {second.name}: one has {first.describe()}, and the "
            f"other {second.describe()}. Wrap one in a function with the other's signature"
        )
    _follow(follower, leader, array_names)
    first.other, second.output_names = second, output_names
    _keep_to_graphs_that_both_take(first, second)
    for name, form in list(first.forms.items()):
        try:
            pair_up(form, second.forms[name], second_leads=second_leads)
        except (KeyError, InputError):
            del first.forms[name]
            first.not_tried.append(f"calls {name}, which only {first.name} accepts")

    # One model's weights may have been computed from the other's in float32, so agreement can be
    # no closer than that allows.
    for each in (first, second):
        # The search for a map between their weights gives both the very same numbers, so that
        # search may still use float64.
        each.runs_in_float64 = each.precise_epsilon is not None
        each.precise_epsilon = None  # The laws then run the model in its own dtype only.
    first.own_epsilon = max(first.own_epsilon, second.own_epsilon)

    for each in (first, second):
        each.traits = replace(each.traits, is_compiled=_is_compiled(each))
    first.traits = replace(
        first.traits,
        has_other=True,
        rounds_at_random=first.traits.rounds_at_random or second.traits.rounds_at_random,
    )


def _is_compiled(binding: Binding) -> bool:
    """Whether any part of the model is exported, scripted or under ``torch.compile``."""
    model, root = binding.template.model, binding.template.root
    frozen = ExportedModel | torch.jit.ScriptModule
    is_frozen = any(isinstance(each, frozen) for each in (model, *root.modules()))
    return is_frozen or has_compiled_code(model, root)


def _corresponding_outputs(
    first: Mapping[str, Field], second: Mapping[str, Field]
) -> dict[str, str] | None:
    """Map each output path of the second model to the first's, or give None if their counts differ.

    If the paths differ, each of the first's in turn takes the likest one that is left: by level,
    then by the size of a row, then by name. The result is in the order of the first's outputs.
    """
    if first.keys() == second.keys():
        return {path: path for path in first}
    if len(first) != len(second):
        return None

    def likeness(path: str, candidate: str) -> tuple[bool, bool, bool]:
        mine, theirs = first[path], second[candidate]
        same_size = np.prod(mine.shape or ()) == np.prod(theirs.shape or ())
        return mine.rows == theirs.rows, bool(same_size), _last_word(path) == _last_word(candidate)

    names, left = {}, list(second)
    for path in first:
        likenesses = [likeness(path, candidate) for candidate in left]
        likest = left.pop(likenesses.index(max(likenesses)))
        names[likest] = path
    return names


def _last_word(path: str) -> str:
    """``pos`` for both ``output['pos']`` and ``output.pos``."""
    return path.rstrip("']").replace("'", ".").rpartition(".")[2]


def _corresponding_arrays(follower: Spec, leader: Spec) -> dict[str, str] | None:
    """For each array that the follower takes, the leader's name for it.

    Gives None if their types of node differ, or if the leader has no array to match one.
    """
    if set(follower.node_types) != set(leader.node_types):
        return None
    left, names = list(leader.schema.arrays), {}
    known = {each.name for each in left}
    # Those with a name in common go first, and the others in the order of the arguments.
    for array in sorted(follower.schema.arrays, key=lambda each: each.name not in known):
        fitting = [
            each
            for each in left
            if (type(each), each.rows, each.shape) == (type(array), array.rows, array.shape)
        ]
        if not fitting:
            return None
        chosen = next((each for each in fitting if each.name == array.name), fitting[0])
        left = [each for each in left if each is not chosen]
        names[array.name] = chosen.name
    return names


def _follow(follower: Binding, leader: Binding, array_names: Mapping[str, str]) -> None:
    """Make the follower read its arguments from the leader's graphs."""

    def renamed(path: str, leaf: Any) -> Any:
        if isinstance(leaf, Field) and leaf.name in array_names:
            return replace(leaf, name=array_names[leaf.name])
        return leaf

    own, theirs = follower.caller.spec, leader.caller.spec
    has_the_same_graphs = (
        list(own.examples) == list(theirs.examples) and own.domain == theirs.domain
    )
    if has_the_same_graphs and all(old == new for old, new in array_names.items()):
        return
    domain = replace(theirs.domain, min_degree=max(theirs.domain.min_degree, own.domain.min_degree))
    # The extent is the range of sizes and degrees in the examples, so it goes with them.
    spec = replace(
        own.with_inputs(renamed), examples=theirs.examples, domain=domain, extent=theirs.extent
    )
    follower.caller = replace(follower.caller, spec=spec)
    follower.probes = _prefer_unbatched(leader.probes)  # The follower may take no batches.
    follower.traits = replace(follower.traits, probe=leader.traits.probe)


def _prefer_unbatched(probes: Sequence[Sequence[Any]]) -> Sequence[Sequence[Any]]:
    """The probes that are calls on one graph, or all of them if there are none such."""
    return [graphs for graphs in probes if len(graphs) == 1] or probes


def _keep_to_graphs_that_both_take(first: Binding, second: Binding) -> None:
    """Raise the least degree of the first model's graphs to what the second needs.

    A layer that refuses a node without neighbours has a limit, and not a fault.
    """
    spec = first.caller.spec
    least = max(spec.domain.min_degree, second.caller.spec.domain.min_degree)
    if not least:
        return
    # There is nothing to change if the domain is that narrow already, unless the probe was drawn
    # before it was narrowed and lies outside it.
    if least == spec.domain.min_degree and spec.schema.admits(first.traits.probe):
        return
    spec = replace(spec, domain=replace(spec.domain, min_degree=least))
    first.caller = replace(first.caller, spec=spec)
    first.not_tried.append("nodes that no edge arrives at, which one of the two refuses")
