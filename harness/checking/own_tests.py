"""For users' own Hypothesis tests: a model's spec, and one law on one graph."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Unpack
from weakref import WeakKeyDictionary

import hypothesis
import torch

from gnncheck.checking.checker import Checker
from gnncheck.checking.origin import Origin
from gnncheck.generators.spec.spec import Spec
from gnncheck.inference.binding import bind
from gnncheck.options import CallOptions, Options, options_in, takes, validated
from gnncheck.properties.engine.law import Law
from gnncheck.properties.engine.search import Status
from gnncheck.properties.laws.registry import find_law
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.graph import Graph
from gnncheck.reproduction.bridges import bridge_of
from gnncheck.torch_models.copies import ModelCopy
from gnncheck.torch_models.fingerprint import fingerprint
from gnncheck.torch_models.signature import name_of

#: For each model, or owner of a method: the options that call it as it was last inferred.
_INFERRED: WeakKeyDictionary[Any, dict[str, Options]] = WeakKeyDictionary()
#: For each module: what its last checker was made from, and that checker.
_READ: WeakKeyDictionary[Any, tuple[object, Checker]] = WeakKeyDictionary()


@takes(Options)
def infer(model: Any, **options: Unpack[Options]) -> Spec:
    """Propose what a model's inputs and outputs are. Print the spec to see why, and to edit it."""
    options = validated(options)
    bound = bind(model, options)
    spec, code = bound.spec, {name: options.get(name) for name in ("call", "transform", "device")}
    if bridge_of(bound.binding) is not None:  # Its weights are in the example.
        code["example"] = options.get("example")
    with suppress(TypeError):  # A model that cannot be referred to weakly is inferred each time.
        remembered = _INFERRED.setdefault(getattr(model, "__self__", model), {})
        remembered[name_of(model)] = validated({"spec": spec, **code})
    return spec


@takes(Options)
def assert_law(
    law: str | Law, model: Any, graph: Graph | Sequence[Graph], **options: Unpack[Options]
) -> None:
    """Raise AssertionError, with the report, if the model breaks a law on this graph or these.

    Unless an option says how to call the model, the spec last inferred for it is used. A graph
    that tests nothing, such as one node for ``permutation``, is rejected inside ``@given`` and is
    an AssertionError elsewhere.
    """
    __tracebackhide__ = True
    options, graphs = validated(options), [graph] if isinstance(graph, Graph) else list(graph)
    if not graphs or not all(isinstance(each, Graph) for each in graphs):
        raise InputError("assert_law takes a law, a model, and a Graph or a list of them")
    if not options.keys() & options_in(CallOptions).keys():
        with suppress(TypeError, KeyError):
            options = {**_INFERRED[getattr(model, "__self__", model)][name_of(model)], **options}
    law = find_law(law)
    checker = _checker(model, options, law, graphs)
    in_hypothesis = hypothesis.currently_in_test_context()  # Which does the shrinking itself.
    result = checker.on_graphs(law, graphs, shrinking=not in_hypothesis)
    if result.status is Status.SKIPPED:
        raise InputError(f"{law.name} does not apply: {result.reason}")
    if result.status is Status.INCONCLUSIVE and in_hypothesis:
        hypothesis.event(f"{law.name} was inconclusive: {result.reason}")
        hypothesis.reject()
    if result.status is not Status.PASSED:
        raise AssertionError(str(result))


def _checker(model: Any, options: Options, law: Law, graphs: Sequence[Graph]) -> Checker:
    """Reading a model takes most of the time, so a module that has not changed is read once."""
    origin = Origin(command=lambda name, strict: "")
    is_settled = isinstance(model, torch.nn.Module) and options.keys() <= {"spec", "device", "seed"}
    state = fingerprint(model) if is_settled and "spec" in options else None
    if state is None:  # With no spec, the graphs have a say in the domain.
        return Checker(model, {**options, "laws": [law]}, origin, given=graphs)
    key = state, id(options["spec"]), options.get("device"), options.get("seed")
    if model not in _READ or _READ[model][0] != key:
        copy = ModelCopy.of(model).model  # A checker holds its model, which would then never die.
        _READ[model] = key, Checker(copy, {**options, "laws": [law]}, origin)
    return _READ[model][1]
