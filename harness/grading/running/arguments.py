"""Unpacks the arguments that are sent to a definition, and pairs them with its parameters.

A *definition* is the function or layer that a task asks for: a student's, or the teacher's
*solution*. Arguments travel to a sandbox as NumPy arrays, plain values, or the small records below.
``unpack`` builds a fresh tensor, graph or network from them for each call.
"""

import inspect
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import networkx as nx
import numpy as np
import torch
from torch import nn

from gnncheck.containers import tensors
from gnncheck.reference.graphs.convert import to_array
from gnncheck.reference.graphs.graph import Array


@dataclass(frozen=True)
class NetworkxGraph:
    """An argument that is unpacked into a networkx graph."""

    nodes: list[int]
    edges: list[tuple[int, int]]
    directed: bool


@dataclass(frozen=True)
class Perceptron:
    """An argument that is unpacked into Linear, ReLU, Linear, with these weights and biases."""

    layers: list[tuple[Array, Array]]


@dataclass(frozen=True)
class Pickled:
    """An argument of any type, which is unpacked into a fresh copy.

    Attributes:
        label: identifies the value in a practice file, which holds the solution's recorded answers.
            The bytes cannot, since equal values may be pickled differently.
    """

    content: bytes
    label: str = ""

    @classmethod
    def of(cls, value: Any, label: str = "") -> "Pickled":
        return cls(pickle.dumps(value), label)


class GivenLinear(nn.Linear):
    """A linear layer whose ``reset_parameters`` restores the given values, and draws no new ones.

    PyG's layers reset the networks that are passed to them, which must not lose the weights.
    """

    def __init__(self, weight: Array, bias: Array) -> None:
        self.values = weight, bias
        super().__init__(weight.shape[1], weight.shape[0])

    def reset_parameters(self) -> None:
        weight, bias = self.values
        self.weight.data = torch.tensor(weight).to(self.weight)
        self.bias.data = torch.tensor(bias).to(self.weight)


def unpack(value: Any) -> Any:
    """The value to pass for an argument. It is a fresh copy, which the definition may change."""
    if isinstance(value, np.ndarray):
        return torch.from_numpy(value.copy())
    if isinstance(value, NetworkxGraph):
        graph: nx.Graph[int] = nx.DiGraph() if value.directed else nx.Graph()
        graph.add_nodes_from(value.nodes)
        graph.add_edges_from(value.edges)
        return graph
    if isinstance(value, Perceptron):
        first, second = value.layers
        return nn.Sequential(GivenLinear(*first), nn.ReLU(), GivenLinear(*second))
    if isinstance(value, Pickled):
        return pickle.loads(value.content)
    return value


def unpack_all(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {name: unpack(value) for name, value in arguments.items()}


def in_default_dtype(given: Mapping[str, Any]) -> dict[str, Any]:
    """Unpacked arguments, with each tensor of floats in torch's default dtype."""
    converted = dict(given)
    for name, value in given.items():
        if isinstance(value, torch.Tensor) and value.is_floating_point():
            converted[name] = value.to(torch.get_default_dtype())
    return converted


def has_changed(argument: Any, unpacked: Any) -> bool:
    """Whether a call has changed the numbers in what it got for an argument."""
    if isinstance(argument, np.ndarray):
        return not np.array_equal(to_array(unpacked), argument)
    if not isinstance(argument, Pickled):
        return False
    after = dict(tensors(unpacked, root=""))
    for path, before in tensors(unpack(argument), root=""):
        if path in after:
            old, new = to_array(before.to_dense()), to_array(after[path].to_dense())
            if not np.array_equal(old, new, equal_nan=True):
                return True
    return False


def keywords_for(
    signature: inspect.Signature, names: Sequence[str], solution_parameters: Sequence[str]
) -> dict[str, str]:
    """Maps each argument that cannot be passed by position to the keyword under which to pass it.

    Students may rename parameters, and may keep, drop or add those with defaults. Suppose that the
    solution takes ``(x, edge_index, size=None, edge_weight=None)``, and that the task passes all
    of these but ``size``. Then x and edge_index go by position, and:

        the student's signature             edge_weight is passed
        (h, edges, w)                       by position
        (h, edges, shape=None, w=None)      as w=...
        (h, edges, **options)               as edge_weight=...

    Args:
        signature: that of the student's function.
        names: the arguments that are passed, by the solution's names for them.
        solution_parameters: all of the solution's parameters, also those that get no argument.
            It is empty if they are unknown.
    """
    # An argument that the solution takes through **kwargs has no position, and keeps its name.
    through_kwargs = []
    if solution_parameters:
        through_kwargs = [name for name in names if name not in solution_parameters]
    with_position = [name for name in names if name not in through_kwargs]

    positional = _positional_parameters(signature)
    parameter_for = _pair_with_parameters(signature, with_position, solution_parameters)
    takes_any_keyword = any(each.kind == each.VAR_KEYWORD for each in signature.parameters.values())

    keywords: dict[str, str] = {}
    for place, name in enumerate(with_position):
        if name in parameter_for:
            is_in_place = place < len(positional) and positional[place] == parameter_for[name]
            if keywords or not is_in_place:  # After one keyword, all the rest need one.
                keywords[name] = parameter_for[name]
            continue
        # No parameter is left for this argument, as for edge_weight in (h, edges, **options). If
        # the solution has a skipped parameter before it, such as `size`, its callers pass it by
        # name, so do that here too. Any other such argument goes by position.
        is_later_in_solution = name in solution_parameters[place + 1 :]
        if takes_any_keyword and is_later_in_solution:
            keywords[name] = name
    return keywords | {name: name for name in through_kwargs}


def _positional_parameters(signature: inspect.Signature) -> list[str]:
    kinds = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD
    return [name for name, parameter in signature.parameters.items() if parameter.kind in kinds]


def _pair_with_parameters(
    signature: inspect.Signature, names: Sequence[str], solution_parameters: Sequence[str]
) -> dict[str, str]:
    """Maps each argument's name to the parameter of ``signature`` that gets it.

    That is an optional or keyword-only parameter of the same name, or else the next free positional
    one. An argument for which no parameter is left is omitted.
    """
    parameters = signature.parameters.values()
    optional = {each.name for each in parameters if each.default is not each.empty}
    keyword_only = {each.name for each in parameters if each.kind == each.KEYWORD_ONLY}
    by_name = {name: name for name in names if name in optional | keyword_only}

    positional = _positional_parameters(signature)
    free = [parameter for parameter in positional if parameter not in by_name]
    # A signature as long as the solution's is probably the solution's with other names. In
    # (h, edges, shape=None, w=None), `shape` stands where the solution has `size`, which gets no
    # argument. So `shape` moves to the end of the queue, and edge_weight goes to `w`.
    if len(positional) == len(solution_parameters):
        counterparts = zip(positional, solution_parameters, strict=True)
        skipped = [parameter for parameter, name in counterparts if name not in names]
        if optional.issuperset(skipped):
            free = [parameter for parameter in free if parameter not in skipped] + skipped

    unpaired = [name for name in names if name not in by_name]
    return by_name | dict(zip(unpaired, free, strict=False))
