"""Builds and calls one definition, a student's or the teacher's. Only plain data goes in or out."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from typing import Any, Protocol

import networkx as nx
import numpy as np
import torch
from torch import nn

from gnncheck.containers import tensors
from gnncheck.grading.running import instruments
from gnncheck.grading.running.answers import Answer, Shape
from gnncheck.grading.running.arguments import LentLinear, Pickled, keywords_for, live
from gnncheck.grading.running.libraries import Watcher
from gnncheck.grading.running.plain import Unusable, to_plain
from gnncheck.properties.engine.weights import randomise
from gnncheck.reference.graphs.convert import to_array
from gnncheck.reference.graphs.graph import Array
from gnncheck.sandbox.channel import TOO_LARGE
from gnncheck.sandbox.errors import Exhausted, Stopped

OTHER_ARGUMENTS = "It does not take the task's arguments. A teacher should look at it."
MANY_DRAWS = 256


class Mode(Enum):
    """How a call is run, and so what its answer holds."""

    EVAL = auto()
    EVAL_WITHOUT_DROPOUT = auto()
    TRAINING_WITHOUT_DROPOUT = auto()  # Two draws, which differ if something else is random.
    TRAINING = auto()  # Two draws.
    TRAINING_OFTEN = auto()  # MANY_DRAWS of them.
    GRADIENTS = auto()
    WEIGHT_INPUTS = auto()
    LIBRARIES = auto()


Call = tuple[int, Mapping[str, Any], Mode]


@dataclass(frozen=True)
class Rules:
    """What a callee must know of its task.

    Attributes:
        constructor, call: all of the solution's parameters, also those that keep their defaults.
        forbid: the code to watch for.
    """

    constructor: Sequence[str] = ()
    call: Sequence[str] = ()
    forbid: Sequence[str] = ()


class Callee(Protocol):
    """A definition here or in another process. A layer is built once for each setup."""

    def follow(self, rules: Rules) -> None:
        """Take note of the task's rules, before anything is built or called."""

    def build(self, setup: int, arguments: Mapping[str, Any], first: Mapping[str, Any]) -> None:
        """Construct the layer. A lazy one takes its shapes from a call on ``first``."""

    def parameters(self, setup: int) -> dict[str, Shape]:
        """The layer's own parameters, without those that its constructor was given."""

    def assign(self, setup: int, values: Mapping[str, Array]) -> None:
        """Set these parameters, and put the others back as they were built."""

    def copy_layer(self, setup: int, number: int, perturbation_seed: int) -> None:
        """Build a setup's layer again under a new number. With a seed, add noise to its weights."""

    def call(self, setup: int, arguments: Mapping[str, Any], mode: Mode = Mode.EVAL) -> Answer:
        """Call the layer, or the function. An exception is an answer too."""

    def call_each(self, calls: Sequence[Call]) -> Iterator[Answer]:
        """Several answers, all of which must be taken before anything else is asked."""
        return (self.call(*call) for call in calls)

    def doubts(self) -> list[str]:
        """Why lost marks may be no fault of the work, from what has happened so far."""
        return []


class Host(Callee):
    """A :class:`Callee` in this process.

    Args:
        compare: the task's key of that name.
        describe: puts an exception into words.
        doubts: a list to add to, which others may add to as well.
    """

    def __init__(
        self,
        definition: Any,
        compare: str,
        describe: Callable[[BaseException], str] = lambda e: f"{type(e).__name__}: {e}",
        doubts: list[str] | None = None,
    ) -> None:
        self._definition, self._compare, self._describe = definition, compare, describe
        self._layers: dict[int, Any] = {}
        self._as_built: dict[int, dict[str, tuple[nn.Parameter, torch.Tensor]]] = {}
        self._recipes: dict[int, tuple[Mapping[str, Any], Mapping[str, Any]]] = {}
        self._keywords: dict[tuple[Any, ...], dict[str, str]] = {}
        self._doubts = [] if doubts is None else doubts
        self._uses_autograd = False
        self.follow(Rules())

    def follow(self, rules: Rules) -> None:
        self._rules, self._watcher = rules, Watcher(rules.forbid)
        self._keywords.clear()

    def doubts(self) -> list[str]:
        return list(dict.fromkeys(self._doubts))

    def build(self, setup: int, arguments: Mapping[str, Any], first: Mapping[str, Any]) -> None:
        self._recipes[setup] = arguments, first
        self._build(setup, setup)

    def copy_layer(self, setup: int, number: int, perturbation_seed: int) -> None:
        self._build(setup, number)
        if perturbation_seed:
            weights = (weight for weight, _ in self._as_built[number].values())
            randomise([weight for weight in weights if weight.requires_grad], perturbation_seed)

    def _build(self, setup: int, number: int) -> None:
        arguments, first = self._recipes[setup]
        try:
            given = {name: live(value) for name, value in arguments.items()}
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(setup)  # Built again, it is the same layer.
                layer = self._invoke(self._definition, given, self._rules.constructor)
            if isinstance(layer, nn.Module):
                layer.eval()
        except BaseException as error:
            raise Stopped(f"it could not be constructed: {self._explain(error)}") from None
        self._layers[number], self._as_built[number] = layer, {}
        lent = [
            part
            for module in [layer, *given.values()]
            if isinstance(module, nn.Module)
            for part in module.modules()
            if type(part) is LentLinear
        ]
        for part in lent:
            part.reset_parameters()
        if not isinstance(layer, nn.Module):
            return
        if any(map(nn.parameter.is_lazy, layer.parameters())):
            with instruments.seeded(setup):
                self.call(number, first)
        not_own = {id(parameter) for part in lent for parameter in part.parameters()}
        self._as_built[number] = {
            name: (parameter, parameter.detach().clone())
            for name, parameter in layer.named_parameters()
            if id(parameter) not in not_own and not nn.parameter.is_lazy(parameter)
        }

    def parameters(self, setup: int) -> dict[str, Shape]:
        return {name: tuple(built.shape) for name, (_, built) in self._as_built[setup].items()}

    def assign(self, setup: int, values: Mapping[str, Array]) -> None:
        for name, (parameter, built) in self._as_built[setup].items():
            parameter.data.copy_(torch.tensor(values[name]) if name in values else built)

    def call(self, setup: int, arguments: Mapping[str, Any], mode: Mode = Mode.EVAL) -> Answer:
        try:
            given = {name: live(value) for name, value in arguments.items()}
            with torch.set_grad_enabled(self._uses_autograd):
                if mode not in (Mode.EVAL, Mode.EVAL_WITHOUT_DROPOUT):
                    with instruments.seeded(0):
                        return Answer.of(self._measure(setup, given, mode))
                result = self._result(setup, given, mode)
            changed = any(_has_changed(given[name], value) for name, value in arguments.items())
            return Answer(to_plain(result), None, changed)
        except Unusable as problem:
            return Answer(error=f"it returned {problem}")
        except BaseException as error:
            # Forces are a gradient. Other code runs without autograd, which lets it call .numpy().
            if not self._uses_autograd and _wants_autograd(error):
                self._uses_autograd = True
                return self.call(setup, arguments, mode)
            return Answer(error=self._explain(error))

    def _result(self, setup: int, given: Mapping[str, Any], mode: Mode) -> Any:
        call = partial(self._invoke, self._layers.get(setup, self._definition), given)
        # Taken before the call, which may change the graph.
        nodes = next((list(value) for value in given.values() if isinstance(value, nx.Graph)), [])
        if mode is Mode.EVAL:
            result = call(self._rules.call)
        else:
            with instruments.WithoutDropout():
                result = call(self._rules.call)
        if self._compare == "partition":
            return _classes(result, nodes)
        if result is None and self._compare == "values":
            raise Unusable("None, which holds no real numbers")
        return result

    def _measure(self, setup: int, given: Mapping[str, Any], mode: Mode) -> Any:
        layer = self._layers.get(setup, self._definition)
        call = partial(self._invoke, layer, given, self._rules.call)
        if mode is Mode.LIBRARIES:
            return self._watcher.watch(partial(self._ignoring_errors, call))
        if mode is Mode.WEIGHT_INPUTS:
            own = {name: parameter for name, (parameter, _) in self._as_built[setup].items()}
            with instruments.WeightInputs(own) as recorder:
                call()
            return recorder.uses
        with instruments.in_training(layer):
            if mode in (Mode.TRAINING, Mode.TRAINING_OFTEN):
                return instruments.draws(call, 2 if mode is Mode.TRAINING else MANY_DRAWS)
            with instruments.WithoutDropout():
                if mode is Mode.TRAINING_WITHOUT_DROPOUT:
                    return instruments.draws(call, 2)
                return instruments.gradients(call, list(given.values()), layer)

    @staticmethod
    def _ignoring_errors(call: Callable[[], Any]) -> None:
        with suppress(Exception):
            call()

    def _invoke(self, function: Any, given: Mapping[str, Any], in_solution: Sequence[str]) -> Any:
        if not callable(function):  # A plain class with a forward method, and no module.
            function = function.forward
        plan = (function is self._definition, *given)
        if plan not in self._keywords:
            self._keywords[plan] = self._plan(function, list(given), in_solution)
        keywords = self._keywords[plan]
        positional = [value for name, value in given.items() if name not in keywords]
        return function(*positional, **{keyword: given[name] for name, keyword in keywords.items()})

    def _plan(self, function: Any, names: list[str], in_solution: Sequence[str]) -> dict[str, str]:
        if isinstance(function, nn.Module):
            function = function.forward
        try:
            signature = inspect.signature(function)
        except (TypeError, ValueError):  # Compiled code need not have one.
            return {}
        keywords = keywords_for(signature, names, in_solution)
        try:
            signature.bind(*names[len(keywords) :], **dict.fromkeys(keywords.values()))
        except TypeError:
            self._doubts.append(OTHER_ARGUMENTS)
        return keywords

    def _explain(self, error: BaseException) -> str:
        if isinstance(error, MemoryError) or "can't allocate memory" in str(error):
            raise Exhausted(TOO_LARGE)
        return self._describe(error)


def _wants_autograd(error: BaseException) -> bool:
    return type(error) is RuntimeError and "does not require grad" in str(error)


def _has_changed(now: Any, argument: Any) -> bool:
    """Whether a call has changed the numbers in an argument."""
    if isinstance(argument, np.ndarray):
        return not np.array_equal(to_array(now), argument)
    if not isinstance(argument, Pickled):
        return False
    after = dict(tensors(now, ""))
    return any(
        not np.array_equal(to_array(after[path].to_dense()), to_array(before.to_dense()), True)
        for path, before in tensors(live(argument), "")
        if path in after
    )


def _classes(result: Any, nodes: Sequence[int]) -> Array:
    if not isinstance(result, Mapping):
        raise Unusable(f"a {type(result).__name__}, and no dict from node to colour")
    if set(result) != set(nodes):
        raise Unusable("a dict whose keys are not the graph's nodes")
    return numbered([result[node] for node in nodes])


def numbered(colours: Sequence[Any]) -> Array:
    """Colours of any kind as numbers, in order of first appearance."""
    palette: dict[Any, int] = {}
    return np.array([palette.setdefault(_hashable(colour), len(palette)) for colour in colours])


def _hashable(colour: Any) -> Any:
    if isinstance(colour, torch.Tensor | np.ndarray):
        return repr(colour.tolist())
    return repr(colour) if isinstance(colour, list | set | dict) else colour
