"""``gnncheck.infer`` and ``gnncheck.assert_law``, from which users write their own tests.

``infer`` gives a model's spec, which says what it takes and gives, and can draw graphs for it.
``assert_law`` checks one law on such a graph. Hypothesis calls it many times, so what is learnt
about a model is remembered for as long as the model lives.
"""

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

#: For each model that infer() has seen, the options that call it. The keys are the model (or a
#: method's instance), and then its name.
_INFERRED: WeakKeyDictionary[Any, dict[str, Options]] = WeakKeyDictionary()
#: For each module: the state and options that its last checker was made from, and that checker.
_CHECKERS: WeakKeyDictionary[Any, tuple[object, Checker]] = WeakKeyDictionary()


@takes(Options)
def infer(model: Any, **options: Unpack[Options]) -> Spec:
    """Propose what a model's inputs and outputs are. Print the spec to see why, and to edit it."""
    options = validated(options)
    bound = bind(model, options)

    # assert_law needs the spec, and the options that a spec cannot hold.
    to_remember = {name: options.get(name) for name in ("call", "transform", "device")}
    is_of_another_framework = bridge_of(bound.binding) is not None
    if is_of_another_framework:  # A JAX function's weights are in the example.
        to_remember["example"] = options.get("example")
    with suppress(TypeError):  # A model that cannot be referred to weakly is inferred each time.
        by_name = _INFERRED.setdefault(_owner(model), {})
        by_name[name_of(model)] = validated({"spec": bound.spec, **to_remember})
    return bound.spec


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
    options = validated(options)
    graphs = [graph] if isinstance(graph, Graph) else list(graph)
    if not graphs or not all(isinstance(each, Graph) for each in graphs):
        raise InputError("assert_law takes a law, a model, and a Graph or a list of them")
    says_how_to_call = any(name in options_in(CallOptions) for name in options)
    if not says_how_to_call:
        options = {**_last_inferred(model), **options}

    law = find_law(law)
    checker = _checker(model, options, law, graphs)
    # Hypothesis makes a failing graph smaller by itself.
    in_hypothesis = hypothesis.currently_in_test_context()
    result = checker.on_graphs(law, graphs, shrinking=not in_hypothesis)
    if result.status is Status.SKIPPED:
        raise InputError(f"{law.name} does not apply: {result.reason}")
    if result.status is Status.INCONCLUSIVE and in_hypothesis:
        hypothesis.event(f"{law.name} was inconclusive: {result.reason}")
        hypothesis.reject()
    if result.status is not Status.PASSED:
        raise AssertionError(str(result))


def _owner(model: Any) -> Any:
    """The model, or a method's instance: ``net.encode`` is a new object each time it is written."""
    return getattr(model, "__self__", model)


def _last_inferred(model: Any) -> Options:
    try:
        return _INFERRED[_owner(model)][name_of(model)]
    except (KeyError, TypeError):  # It was never inferred, or cannot be referred to weakly.
        return {}


def _checker(model: Any, options: Options, law: Law, graphs: Sequence[Graph]) -> Checker:
    """A checker for the model. Making one is slow, so an unchanged module's checker is reused."""
    origin = Origin(command=lambda name, strict: "")  # The user's own test repeats the failure.

    # Only a checker that has a spec and little else can be reused. Without a spec, the domain
    # depends on the graphs, and other options may hold code that has changed since.
    has_only_a_spec = "spec" in options and options.keys() <= {"spec", "device", "seed"}
    state = None
    if isinstance(model, torch.nn.Module) and has_only_a_spec:
        state = fingerprint(model)
    if state is None:
        return Checker(model, {**options, "laws": [law]}, origin, given=graphs)

    # The law is not part of the key, since `on_graphs` is told which law to check.
    made_from = (state, id(options["spec"]), options.get("device"), options.get("seed"))
    if model in _CHECKERS:
        last_made_from, checker = _CHECKERS[model]
        if last_made_from == made_from:
            return checker
    # A checker holds its model. Given the original, it would keep its own weak key alive for ever.
    copy = ModelCopy.of(model).model
    checker = Checker(copy, {**options, "laws": [law]}, origin)
    _CHECKERS[model] = (made_from, checker)
    return checker
