"""Builds and calls a *definition* in this process: a student's or the teacher's function or class.

Only plain data goes in or out, so that the same calls can be sent to a sandbox. ``unpack_all``
turns the arguments into fresh tensors, graphs and modules. An ``Answer`` holds a call's result or
its error. Each layer that is built from a class is kept under an id.

There are three ways to run the definition. ``call`` gives its result, or measures something about
it. ``examine`` hands it to a function that looks into it. ``run`` gives a layer's outputs and their
gradient under given weights, for the search for weights that make it equal the solution.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any

import networkx as nx
import numpy as np
import torch
from torch import Tensor, nn

from gnncheck.containers import tensors
from gnncheck.grading.running import differentiating, measurements
from gnncheck.grading.running.answers import Answer, Shape
from gnncheck.grading.running.arguments import (
    GivenLinear,
    has_changed,
    in_default_dtype,
    keywords_for,
    unpack_all,
)
from gnncheck.grading.running.executor import (
    CallRequest,
    Examination,
    Executor,
    Mode,
    Rules,
    Subject,
)
from gnncheck.grading.running.libraries import LibraryWatcher
from gnncheck.grading.running.plain import Unusable, to_plain
from gnncheck.instruments.biases import biases
from gnncheck.instruments.dropout import WithoutDropout
from gnncheck.properties.engine.seeding import seeded
from gnncheck.properties.engine.weights import perturb
from gnncheck.reference.graphs.graph import Array
from gnncheck.sandbox.channel import TOO_LARGE
from gnncheck.sandbox.errors import Exhausted, Stopped
from gnncheck.torch_models.default_dtype import float64_in_the_process

OTHER_ARGUMENTS = "It does not take the task's arguments. A teacher should look at it."
#: How many calls in training mode show the distribution of a random result.
_MANY_DRAWS = 256
#: Gives each executor in this process its own number.
_EXECUTOR_NUMBERS = count()


def describe_error(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


@dataclass
class _Layer:
    """What a constructor gave, which need not be a module.

    Attributes:
        parameters: the layer's own, without those of a network that was passed to it.
        as_built: their first values.
        is_float64: whether it runs in float64, or None if that has not been tried.
    """

    instance: Any
    parameters: dict[str, Tensor] = field(default_factory=dict)
    as_built: dict[str, Tensor] = field(default_factory=dict)
    is_float64: bool | None = None


class LocalExecutor(Executor):
    """An :class:`Executor` in this process.

    Args:
        compare: how the task compares results. With "partition", the result is a dict from node to
            colour, and its colours are renumbered. With "values", a result of None is an error.
        describe: puts an exception into words.
        doubts: a shared list, to which it adds reasons why lost marks may be undeserved.
    """

    def __init__(
        self,
        definition: Any,
        compare: str,
        describe: Callable[[BaseException], str] = describe_error,
        doubts: list[str] | None = None,
    ) -> None:
        self.definition = definition
        # PyG generates code for each layer class, and caches that code under a name that it draws
        # from `random`. With equal seeds, a student's class would get the solution's code. So each
        # executor has its own seed for `random`, which applies while it builds a layer.
        self._unique_seed = f"definition {next(_EXECUTOR_NUMBERS)}"
        self._compare = compare
        self._describe = describe
        self._doubts = [] if doubts is None else doubts
        self._layers: dict[int, _Layer] = {}
        #: For each layer, the arguments of its constructor and of its first call.
        self._built_from: dict[int, tuple[Mapping[str, Any], Mapping[str, Any]]] = {}
        #: Caches ``_choose_keywords``, by whether a layer is called and by the arguments' names.
        self._keywords: dict[tuple[Any, ...], dict[str, str]] = {}
        self._uses_autograd = False
        self._needs_default_dtype = False
        self.set_rules(Rules())

    def set_rules(self, rules: Rules) -> None:
        self._rules = rules
        self._libraries = LibraryWatcher(rules.forbid)
        self._keywords.clear()

    def doubts(self) -> list[str]:
        return list(dict.fromkeys(self._doubts))

    def build(
        self, layer_id: int, arguments: Mapping[str, Any], first_call: Mapping[str, Any]
    ) -> None:
        """Construct a layer. A lazy one takes its shapes from the arguments in ``first_call``."""
        self._built_from[layer_id] = arguments, first_call
        self.build_again(layer_id, new_id=layer_id, perturbation_seed=0)

    def build_again(self, layer_id: int, new_id: int, perturbation_seed: int) -> None:
        """Construct the same layer under a new id. A nonzero seed adds noise to its weights."""
        arguments, first_call = self._built_from[layer_id]
        # Seeding by `layer_id` gives the layer the same initial weights each time.
        with seeded(layer_id, building=self._unique_seed):
            instance, given_parameters = self._construct(arguments)
            built = self._layers[new_id] = _Layer(instance)
            if not isinstance(instance, nn.Module):
                return
            if any(map(nn.parameter.is_lazy, instance.parameters())):
                self.call(new_id, first_call)

        for name, parameter in instance.named_parameters():
            if id(parameter) not in given_parameters and not nn.parameter.is_lazy(parameter):
                built.parameters[name] = parameter
                built.as_built[name] = parameter.detach().clone()
        if perturbation_seed:
            perturb(built.parameters.values(), perturbation_seed, instance.modules())

    def _construct(self, arguments: Mapping[str, Any]) -> tuple[Any, set[int]]:
        """A layer in eval mode, and the ids of the parameters that it was given."""
        try:
            given = unpack_all(arguments)
            instance = self.invoke(self.definition, given, self._rules.constructor_parameters)
            if isinstance(instance, nn.Module):
                instance.eval()
        except BaseException as error:
            raise Stopped(f"it could not be constructed: {self._explain(error)}") from None

        given_parameters: set[int] = set()
        for module in [instance, *given.values()]:
            if not isinstance(module, nn.Module):
                continue
            for part in module.modules():
                if type(part) is GivenLinear:  # Part of a network that was an argument.
                    # The constructor may have drawn new values for it. GivenLinear overrides this
                    # method to restore the values that it was given.
                    part.reset_parameters()
                    given_parameters.update(map(id, part.parameters()))
        return instance, given_parameters

    def parameters(self, layer_id: int) -> dict[str, Shape]:
        as_built = self._layers[layer_id].as_built
        return {name: tuple(values.shape) for name, values in as_built.items()}

    def assign(self, layer_id: int, values: Mapping[str, Array]) -> None:
        """Set these parameters, and put the others back as they were built."""
        built = self._layers[layer_id]
        for name, parameter in built.parameters.items():
            if name in values:
                parameter.data.copy_(torch.tensor(values[name]))
            else:
                parameter.data.copy_(built.as_built[name])

    def call(self, layer_id: int, arguments: Mapping[str, Any], mode: Mode = Mode.EVAL) -> Answer:
        """The result in eval mode, or what another ``mode`` measures. An error is an answer too."""
        built = self._layers.get(layer_id) or _Layer(self.definition)  # A function is never built.
        try:
            with torch.set_grad_enabled(self._uses_autograd):
                if mode in (Mode.EVAL, Mode.EVAL_WITHOUT_DROPOUT):
                    return self._evaluate(built.instance, arguments, mode)
                with seeded(0):
                    return Answer.of(self._measure(built, unpack_all(arguments), mode))
        except Unusable as problem:
            return Answer(error=f"it returned {problem}")
        except BaseException as error:
            # Calls run without autograd, so that code may use .numpy(). Code that takes gradients
            # itself, as for forces, fails on that once, and gets autograd from then on.
            if _needs_autograd(error) and not self._uses_autograd:
                self._uses_autograd = True
                return self.call(layer_id, arguments, mode)
            return Answer(error=self._explain(error))

    def examine(self, request: CallRequest, examination: Examination) -> Answer:
        """What the function ``examination`` returns for the layer and arguments in ``request``."""
        built = self._layers.get(request.layer_id) or _Layer(self.definition)
        invoke = partial(self.invoke, solution_parameters=self._rules.call_parameters)
        subject = Subject(self, request, self.definition, built.instance, invoke)
        try:
            with torch.set_grad_enabled(self._uses_autograd):
                return Answer.of(examination(subject))
        except Exhausted:
            raise
        except BaseException as error:
            return Answer(error=self._explain(error))

    def run(
        self, request: CallRequest, values: Mapping[str, Array], gradient_seed: int | None
    ) -> Answer:
        """A layer's outputs with ``values`` for its weights, in float64 if its code allows that.

        Given a ``gradient_seed``, the answer also has the gradient of the outputs' weighted sum
        with respect to the weights. The seed picks the random factors of that sum.
        """
        built = self._layers[request.layer_id]
        if built.is_float64 is None:  # The first run tries float64, and falls back on float32.
            built.is_float64 = True
            built.instance.double()
            answer = self._run(request, values, gradient_seed)
            if not answer.error:
                return answer
            # Its code may need float32, and may have kept a tensor from this call.
            self.build_again(request.layer_id, new_id=request.layer_id, perturbation_seed=0)
            self._layers[request.layer_id].is_float64 = False
        return self._run(request, values, gradient_seed)

    def _run(
        self, request: CallRequest, values: Mapping[str, Array], gradient_seed: int | None
    ) -> Answer:
        built = self._layers[request.layer_id]
        given = unpack_all(request.arguments)
        try:
            with ExitStack() as stack:
                stack.enter_context(torch.set_grad_enabled(self._uses_autograd))
                if built.is_float64:
                    stack.enter_context(float64_in_the_process())
                    given = {name: differentiating.in_float64(given[name]) for name in given}
                self.assign(request.layer_id, values)
                if request.mode is Mode.EVAL_WITHOUT_DROPOUT:
                    stack.enter_context(WithoutDropout())
                call = partial(self.invoke, built.instance, given, self._rules.call_parameters)
                weights = {name: built.parameters[name] for name in values}
                return Answer.of(differentiating.outputs_and_gradient(call, weights, gradient_seed))
        except BaseException as error:
            return Answer(error=self._explain(error))

    def _evaluate(self, function: Any, arguments: Mapping[str, Any], mode: Mode) -> Answer:
        given = unpack_all(arguments)
        nodes = _nodes_of_first_graph(given)  # Before the call, which may change the graph.
        if mode is Mode.EVAL:
            result = self.invoke(function, given, self._rules.call_parameters)
        else:
            with WithoutDropout():
                result = self.invoke(function, given, self._rules.call_parameters)

        if self._compare == "partition":
            result = _colour_numbers(result, nodes)
        elif self._compare == "values" and result is None:
            raise Unusable("None, which holds no real numbers")
        changed = any(has_changed(arguments[name], given[name]) for name in arguments)
        return Answer(to_plain(result), changed_inputs=changed)

    def _measure(self, layer: _Layer, given: Mapping[str, Any], mode: Mode) -> Any:
        """What the call shows in one of the modes other than eval."""
        call = partial(self.invoke, layer.instance, given, self._rules.call_parameters)
        inputs = [tensor for _, tensor in tensors(list(given.values()), root="")]
        match mode:
            case Mode.WATCH_LIBRARIES:
                return self._libraries.watch(call)
            case Mode.LIST_BIASES:
                return biases(call, layer.parameters, inputs)
            case Mode.TRANSFORMS_WEIGHTS:  # Whether it uses, say, tanh(w) in place of a weight w.
                return measurements.transforms_weights(call, layer.parameters)
            case Mode.TRAINING:
                with measurements.in_training(layer.instance):
                    return measurements.draws(call, count=2)
            case Mode.TRAINING_MANY_DRAWS:
                with measurements.in_training(layer.instance):
                    return measurements.draws(call, count=_MANY_DRAWS)
            case Mode.TRAINING_WITHOUT_DROPOUT:
                with measurements.in_training(layer.instance), WithoutDropout():
                    return measurements.draws(call, count=2)
            case Mode.GRADIENTS:
                with measurements.in_training(layer.instance), WithoutDropout():
                    return measurements.gradients(call, layer.instance, inputs)

    def invoke(
        self, function: Any, given: Mapping[str, Any], solution_parameters: Sequence[str]
    ) -> Any:
        """Call a constructor, a layer or a function, whatever it names its parameters.

        ``given`` has the arguments under the solution's names for them. ``solution_parameters``
        names all of the solution's parameters, also those that get no argument.

        Code that works only in its own default dtype gets its floats in that dtype.
        """
        if self._needs_default_dtype:
            return self._pass(function, in_default_dtype(given), solution_parameters)
        try:
            return self._pass(function, given, solution_parameters)
        except RuntimeError:
            converted = in_default_dtype(given)
            if any(converted[name] is not given[name] for name in given):
                with suppress(Exception):  # If that is no cure, the first error is the true one.
                    result = self._pass(function, converted, solution_parameters)
                    self._needs_default_dtype = True
                    return result
            raise

    def _pass(
        self, function: Any, given: Mapping[str, Any], solution_parameters: Sequence[str]
    ) -> Any:
        """Call the function, with each argument by position or by the keyword that it needs."""
        if not callable(function):  # A plain class with a forward method, and no module.
            function = function.forward
        # The function is the definition itself, or else a layer built from it. All those layers
        # have one signature, and so can share an entry of the cache.
        is_definition = function is self.definition
        kind_of_call = (is_definition, *given)
        if kind_of_call not in self._keywords:
            self._keywords[kind_of_call] = self._choose_keywords(
                function, list(given), solution_parameters
            )
        keywords = self._keywords[kind_of_call]

        by_position = [value for name, value in given.items() if name not in keywords]
        by_keyword = {keyword: given[name] for name, keyword in keywords.items()}
        return function(*by_position, **by_keyword)

    def _choose_keywords(
        self, function: Any, names: list[str], solution_parameters: Sequence[str]
    ) -> dict[str, str]:
        """The function's keyword for each of ``names`` that cannot be passed by position.

        If the arguments do not fit its signature even so, this adds a doubt for the teacher.
        """
        if isinstance(function, nn.Module):
            function = function.forward
        try:
            signature = inspect.signature(function)
        except (TypeError, ValueError):  # Compiled code need not have one.
            return {}
        keywords = keywords_for(signature, names, solution_parameters)
        by_position = [name for name in names if name not in keywords]
        try:
            signature.bind(*by_position, **dict.fromkeys(keywords.values()))
        except TypeError:
            self._doubts.append(OTHER_ARGUMENTS)
        return keywords

    def _explain(self, error: BaseException) -> str:
        """The error in words. Raises Exhausted if the error is a lack of memory."""
        if isinstance(error, MemoryError) or "can't allocate memory" in str(error):
            raise Exhausted(TOO_LARGE)
        return self._describe(error)


def _needs_autograd(error: BaseException) -> bool:
    return type(error) is RuntimeError and "does not require grad" in str(error)


def _nodes_of_first_graph(given: Mapping[str, Any]) -> list[Any]:
    for value in given.values():
        if isinstance(value, nx.Graph):
            return list(value)
    return []


def _colour_numbers(colours: Any, nodes: Sequence[Any]) -> Array:
    """A dict from node to any kind of colour, as numbers in order of first appearance."""
    if not isinstance(colours, Mapping):
        raise Unusable(f"a {type(colours).__name__}, and no dict from node to colour")
    if set(colours) != set(nodes):
        raise Unusable("a dict whose keys are not the graph's nodes")
    palette: dict[Any, int] = {}
    return np.array([palette.setdefault(_hashable(colours[node]), len(palette)) for node in nodes])


def _hashable(colour: Any) -> Any:
    if isinstance(colour, Tensor | np.ndarray):
        return repr(colour.tolist())
    if isinstance(colour, list | set | dict):
        return repr(colour)
    return colour
