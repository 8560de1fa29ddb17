"""Builds and calls one definition, a student's or the teacher's. Only plain data goes in or out."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

import networkx as nx
import numpy as np
import torch
from torch import nn

from gnncheck.reference.graphs.convert import to_array
from gnncheck.reference.graphs.graph import Array
from gnncheck.sandbox.errors import Exhausted as Exhausted
from gnncheck.sandbox.errors import Stopped as Stopped

Shape = tuple[int, ...]
Call = tuple[int, Mapping[str, Any]]
_MAX_OUTPUT_NUMBERS = 100_000


@dataclass(frozen=True)
class Network:
    """Arrives as a networkx graph."""

    nodes: list[int]
    edges: list[tuple[int, int]]
    directed: bool


@dataclass(frozen=True)
class Perceptron:
    """Arrives as Linear, ReLU, Linear, with these weights and biases."""

    layers: list[tuple[Array, Array]]


@dataclass(frozen=True)
class Answer:
    """What one call gave: arrays, or else an error."""

    arrays: tuple[Array, ...] = ()
    error: str | None = None
    changed_inputs: bool = False

    @property
    def shapes(self) -> list[Shape]:
        return [array.shape for array in self.arrays]

    @property
    def finite(self) -> bool:
        return all(np.isfinite(array).all() for array in self.arrays)


class Callee(Protocol):
    """A definition here or in another process. A layer is built once for each setup."""

    def build(self, setup: int, arguments: Mapping[str, Any], first: Mapping[str, Any]) -> None:
        """Construct the layer. A lazy one takes its shapes from a call on ``first``."""

    def parameters(self, setup: int) -> dict[str, Shape]:
        """The layer's own parameters, without those that its constructor was given."""

    def assign(self, setup: int, values: Mapping[str, Array]) -> None:
        """Set these parameters, and put the others back as they were built."""

    def call(self, setup: int, arguments: Mapping[str, Any]) -> Answer: ...

    def call_each(self, calls: Sequence[Call]) -> Iterator[Answer]:
        """Several answers, all of which must be taken before anything else is asked."""
        return (self.call(*call) for call in calls)


class Host(Callee):
    """A :class:`Callee` in this process. Arguments are passed by position, so any names will do."""

    def __init__(
        self,
        definition: Any,
        compare: str,
        describe: Callable[[BaseException], str] = lambda e: f"{type(e).__name__}: {e}",
    ) -> None:
        self._definition, self._compare, self._describe = definition, compare, describe
        self._layers: dict[int, Any] = {}
        self._as_built: dict[int, dict[str, tuple[nn.Parameter, torch.Tensor]]] = {}

    def build(self, setup: int, arguments: Mapping[str, Any], first: Mapping[str, Any]) -> None:
        given = [_live(value) for value in arguments.values()]
        try:
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(setup)  # Built again, it is the same layer.
                layer = self._layers[setup] = self._invoke(self._definition, arguments, given)
            if isinstance(layer, nn.Module):
                layer.eval()
        except BaseException as error:
            raise Stopped(f"it could not be constructed: {self._explain(error)}") from None
        modules = [m for m in [layer, *given] if isinstance(m, nn.Module)]
        lent = [part for module in modules for part in module.modules() if type(part) is _Given]
        for part in lent:
            part.reset_parameters()
        if not isinstance(layer, nn.Module):
            self._as_built[setup] = {}
            return
        if any(map(nn.parameter.is_lazy, layer.parameters())):
            self.call(setup, first)
        not_own = {id(parameter) for part in lent for parameter in part.parameters()}
        self._as_built[setup] = {
            name: (parameter, parameter.detach().clone())
            for name, parameter in layer.named_parameters()
            if id(parameter) not in not_own and not nn.parameter.is_lazy(parameter)
        }

    def parameters(self, setup: int) -> dict[str, Shape]:
        return {name: tuple(built.shape) for name, (_, built) in self._as_built[setup].items()}

    def assign(self, setup: int, values: Mapping[str, Array]) -> None:
        for name, (parameter, built) in self._as_built[setup].items():
            parameter.data.copy_(torch.tensor(values[name]) if name in values else built)

    def call(self, setup: int, arguments: Mapping[str, Any]) -> Answer:
        given = [_live(value) for value in arguments.values()]
        nodes = next((value.nodes for value in arguments.values() if type(value) is Network), [])
        try:
            with torch.no_grad():
                result = self._invoke(self._layers.get(setup, self._definition), arguments, given)
            arrays = [_classes(result, nodes)] if self._compare == "partition" else _arrays(result)
            changed = any(
                not np.array_equal(to_array(now), before)
                for now, before in zip(given, arguments.values(), strict=True)
                if isinstance(before, np.ndarray)
            )
        except _Unusable as problem:
            return Answer(error=str(problem))
        except BaseException as error:
            return Answer(error=self._explain(error))
        return Answer(tuple(arrays), None, changed)

    def _invoke(self, function: Any, arguments: Mapping[str, Any], given: Sequence[Any]) -> Any:
        if not callable(function):  # A plain class with a forward method, and no module.
            function = function.forward
        code = function.__init__ if isinstance(function, type) else function  # type: ignore[misc]
        by_name = _keyword_only(getattr(code, "forward", code))
        pairs = list(zip(arguments, given, strict=True))
        positional = (value for name, value in pairs if name not in by_name)
        return function(*positional, **{name: value for name, value in pairs if name in by_name})

    def _explain(self, error: BaseException) -> str:
        if isinstance(error, MemoryError) or "can't allocate memory" in str(error):
            raise Exhausted("it asked for more memory than the limit allows")
        return self._describe(error)


class _Unusable(Exception):
    """A result of the wrong kind."""


class _Given(nn.Linear):
    """Keeps its values through a reset, which PyG's layers do to the networks that they get."""

    def __init__(self, weight: Array, bias: Array) -> None:
        self.values = weight, bias
        super().__init__(weight.shape[1], weight.shape[0])

    def reset_parameters(self) -> None:
        self.weight.data, self.bias.data = (torch.tensor(v).to(self.weight) for v in self.values)


def _keyword_only(function: Any) -> Sequence[str]:
    code = getattr(function, "__code__", None)
    return code.co_varnames[code.co_argcount :][: code.co_kwonlyargcount] if code else ()


def _live(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return torch.from_numpy(value.copy())
    if isinstance(value, Network):
        graph: nx.Graph[int] = nx.DiGraph() if value.directed else nx.Graph()
        graph.add_nodes_from(value.nodes)
        graph.add_edges_from(value.edges)
        return graph
    if isinstance(value, Perceptron):
        first, second = (_Given(*layer) for layer in value.layers)
        return nn.Sequential(first, nn.ReLU(), second)
    return value


def _arrays(result: Any) -> list[Array]:
    if isinstance(result, Mapping):
        return _arrays([result[key] for key in sorted(result, key=repr)])
    if isinstance(result, list | tuple):
        parts = [array for part in result for array in _arrays(part)]
        return [np.array(parts)] if len({part.shape for part in parts}) <= 1 else parts
    if isinstance(result, torch.Tensor):
        result = to_array(result.to_dense())
    array = np.array(result)
    if array.dtype == object and result is not None:  # Exact numbers, such as fractions.
        with suppress(TypeError, ValueError):
            array = array.astype(float)
    if array.dtype.kind not in "biuf":
        what = "None" if result is None else f"a {type(result).__name__}"
        raise _Unusable(f"it returned {what}, which holds no real numbers")
    if array.size > _MAX_OUTPUT_NUMBERS:
        raise _Unusable(f"it returned an array of shape {list(array.shape)}, which is too large")
    return [array]


def _classes(result: Any, nodes: Sequence[int]) -> Array:
    if not isinstance(result, Mapping):
        raise _Unusable(f"it returned a {type(result).__name__}, and no dict from node to colour")
    if set(result) != set(nodes):
        raise _Unusable("the keys of the dict that it returned are not the graph's nodes")
    return numbered([result[node] for node in nodes])


def numbered(colours: Sequence[Any]) -> Array:
    """Colours of any kind as numbers, in order of first appearance."""
    palette: dict[Any, int] = {}
    return np.array([palette.setdefault(_hashable(colour), len(palette)) for colour in colours])


def _hashable(colour: Any) -> Any:
    if isinstance(colour, torch.Tensor | np.ndarray):
        return repr(colour.tolist())
    return repr(colour) if isinstance(colour, list | set | dict) else colour
