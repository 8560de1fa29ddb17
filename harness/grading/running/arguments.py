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
    """Arrives as a networkx graph."""

    nodes: list[int]
    edges: list[tuple[int, int]]
    directed: bool


@dataclass(frozen=True)
class Perceptron:
    """Arrives as Linear, ReLU, Linear, with these weights and biases."""

    layers: list[tuple[Array, Array]]


@dataclass(frozen=True)
class Pickled:
    """Arrives as a fresh copy of any value.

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
    """A linear layer whose values survive a reset, which PyG's layers do to networks they get."""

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
    """The keyword for each argument that cannot go by position.

    Students may rename parameters, and may keep, drop or add those with defaults.

    Args:
        names: the arguments, by the solution's names.
        solution_parameters: all of the solution's parameters, also those that get no argument.
    """
    # What the solution takes through **kwargs has no position.
    further = [name for name in names if solution_parameters and name not in solution_parameters]
    names = [name for name in names if name not in further]
    positional = _positional_parameters(signature)
    parameter_for = _pair_with_parameters(signature, names, solution_parameters)
    takes_any_keyword = any(p.kind == p.VAR_KEYWORD for p in signature.parameters.values())

    keywords: dict[str, str] = {}
    for place, name in enumerate(names):
        if name in parameter_for:
            is_in_place = place < len(positional) and positional[place] == parameter_for[name]
            if keywords or not is_in_place:  # After one keyword, all the rest need one.
                keywords[name] = parameter_for[name]
            continue
        # No parameter is left for this argument, but **kwargs may take it. It goes there if the
        # solution has an earlier parameter that gets no argument, so that its position is off.
        follows_a_default = name in solution_parameters[place + 1 :]
        if takes_any_keyword and follows_a_default:
            keywords[name] = name
    return keywords | {name: name for name in further}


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
    # A signature as long as the solution's is probably that one with other names. If so, the
    # positions that keep their defaults in the solution should do so here, and are filled last.
    if len(positional) == len(solution_parameters):
        places = zip(positional, solution_parameters, strict=True)
        at_default = [parameter for parameter, name in places if name not in names]
        if optional.issuperset(at_default):
            free = [parameter for parameter in free if parameter not in at_default] + at_default

    unpaired = [name for name in names if name not in by_name]
    return by_name | dict(zip(unpaired, free, strict=False))
