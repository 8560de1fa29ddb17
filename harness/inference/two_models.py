"""Binds two models so that they read the same graphs.

The options that say how to call a model need fit only one of the two. That one is the *leader*. The
other, the *follower*, is then tried on the leader's inputs, written in other formats.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import torch

from gnncheck.generators.spec.spec import Spec
from gnncheck.inference.names import role_of
from gnncheck.inference.one_model import bind_one
from gnncheck.inference.translating import as_array_examples, as_dgl_examples
from gnncheck.options import Options
from gnncheck.properties.engine.devices import quietly, silenced
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.graph import Graph
from gnncheck.torch_models.binding import Binding
from gnncheck.torch_models.copies import ModelCopy
from gnncheck.torch_models.exported import ExportedModel
from gnncheck.torch_models.measuring import run_compiled
from gnncheck.torch_models.pairs import pair_up
from gnncheck.torch_models.signature import name_of, parameters

_HOW_TO_CALL = {"example", "data", "call", "transform", "spec", "inputs", "outputs", "positions"}


class _Unbound(NamedTuple):
    """One of the two models, with the graphs that its domain must admit."""

    model: Any
    name: str
    given: Sequence[Graph]

    def bind(self, options: Any, like: Spec | None = None) -> Binding:
        return bind_one(self.model, options, self.name, self.given, like=like, is_compared=True)

    def bindings(self, alternatives: Iterable[Any]) -> Iterator[Binding]:
        """One for each of these sets of options under which it runs."""
        for options in alternatives:
            with suppress(InputError):
                yield self.bind(options)


def bind_pair(
    model: Any, other: Any, options: Options, name: str, given: Sequence[Graph]
) -> Binding:
    """The binding of ``model``. Pairing stores the binding of ``other`` inside it."""
    first, second = _paired(
        _Unbound(model, name, given), _Unbound(other, name_of(other), given), options
    )
    # If the two differ on a normalised matrix, the comparison tries the plain edges on the one that
    # asks for `edge_index`, since that one may normalise them itself.
    first.asks_for_edges = _asks_for_edges(model)
    second.asks_for_edges = _asks_for_edges(other)
    # Trial calls bypass torch.compile, but what is compared must be the compiled code.
    with quietly(seed=0, device=first.caller.device), silenced("stderr"):
        run_compiled(first)
        run_compiled(second)
    return first


def _asks_for_edges(model: Any) -> bool:
    return any(role_of(each.name) == "edge_index" for each in parameters(model))


def _paired(first: _Unbound, second: _Unbound, options: Options) -> tuple[Binding, Binding]:
    """The two bindings in that order, paired up. The first leads if the options fit it.

    If nothing works, the error is that of the first try.
    """
    try:
        leader = first.bind(options)
    except InputError:
        for leader in second.bindings([options]):
            for follower in first.bindings(_in_other_formats(leader, options)):
                if _can_pair(follower, leader, second_leads=True):
                    return follower, leader
        raise
    return leader, _follower_of(leader, second, options)


def _follower_of(leader: Binding, second: _Unbound, options: Options) -> Binding:
    """The second model, paired with the leader."""
    is_read_by_names = not options.keys() & _HOW_TO_CALL
    if is_read_by_names and (taking_dgl := _on_a_dgl_graph(leader, second, options)):
        return taking_dgl
    try:
        follower = _with_the_same_arguments(leader, second, options)
        pair_up(leader, follower)
    except InputError:
        for follower in second.bindings(_in_other_formats(leader, options)):
            if _can_pair(leader, follower):
                return follower
        raise
    return follower


def _on_a_dgl_graph(leader: Binding, second: _Unbound, options: Options) -> Binding | None:
    """The second model, paired with the leader, if it reads the edges of a DGL graph.

    This is a shortcut. That argument may have any name, and reading such a model by its names
    tries hundreds of guesses before it gives up.
    """
    examples = as_dgl_examples(leader.caller.spec)
    for follower in second.bindings({**options, "example": each} for each in examples):
        if follower.caller.spec.has_edges and _can_pair(leader, follower):
            return follower
    return None


def _can_pair(first: Binding, second: Binding, second_leads: bool = False) -> bool:
    """Pairs them up, if they can read the same graphs."""
    try:
        pair_up(first, second, second_leads=second_leads)
    except InputError:
        return False
    return True


def _in_other_formats(leader: Binding, options: Options) -> Iterator[dict[str, Any]]:
    """Options that may hand the leader's graphs to a model of another signature."""
    spec = leader.caller.spec
    shared = {key: value for key, value in options.items() if key not in _HOW_TO_CALL}
    for example in as_dgl_examples(spec):
        yield {**shared, "example": example}
    yield {**_widths(spec), **shared}  # With no example, it is read by its arguments' names.
    for example in as_array_examples(spec):
        yield {**shared, "example": example}


def _widths(spec: Spec) -> dict[str, int]:
    """The options ``features`` and ``edge_features``, as the spec has them."""
    widths = {}
    for option, rows in (("features", "node"), ("edge_features", "edge")):
        shapes = [each.shape for each in spec.schema.features if each.rows == rows and each.shape]
        if shapes:
            widths[option] = shapes[0][-1]
    return widths


def _with_the_same_arguments(leader: Binding, second: _Unbound, options: Options) -> Binding:
    """Binds the second model, with the leader's inputs as the first guess."""
    if isinstance(second.model, ExportedModel | torch.jit.ScriptModule):
        return _exported_with_the_same_arguments(leader, second, options)
    return _bound_like(leader, second, options)


def _bound_like(leader: Binding, second: _Unbound, options: Options) -> Binding:
    without_spec = {key: value for key, value in options.items() if key != "spec"}
    return second.bind(without_spec, like=replace(leader.caller.spec, outputs={}, batches=None))


def _exported_with_the_same_arguments(
    leader: Binding, second: _Unbound, options: Options
) -> Binding:
    """An export may rename the arguments, drop optional ones, and fix the sizes."""
    names, inputs = [each.name for each in parameters(second.model)], leader.caller.spec.inputs
    takes_fewer = 0 < len(names) < len(inputs)
    if takes_fewer and inputs.keys().isdisjoint(names):
        return _called_by_position(leader, second, len(names))
    try:
        return _bound_like(leader, second, options)
    except InputError:
        if not 0 < len(names) <= len(inputs):
            raise
        # It may refuse the probes' sizes. Bind it untried, so that the law reports that error.
        return _called_by_position(leader, second, len(names))


def _called_by_position(leader: Binding, second: _Unbound, count: int) -> Binding:
    """A binding that passes the leader's first ``count`` inputs, with no trial call."""
    inputs = dict(islice(leader.caller.spec.inputs.items(), count))
    spec = replace(leader.caller.spec, inputs=inputs, positional=count)
    return replace(
        leader,
        name=second.name,
        template=ModelCopy.of(second.model),
        caller=replace(leader.caller, spec=spec),
        forms={},
        output_shapes={},
    )
