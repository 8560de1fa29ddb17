"""Arguments on their way to a definition, and which of its parameters each one goes to."""

import inspect
import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import networkx as nx
import numpy as np
import torch
from torch import nn

from gnncheck.reference.graphs.graph import Array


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
class Pickled:
    """Arrives as a fresh copy of any value.

    Attributes:
        label: stands for it in a practice file, since equal values may be pickled differently.
    """

    content: bytes
    label: str = ""

    @classmethod
    def of(cls, value: Any, label: str = "") -> "Pickled":
        return cls(pickle.dumps(value), label)


class LentLinear(nn.Linear):
    """Keeps its values through a reset, which PyG's layers do to the networks that they get."""

    def __init__(self, weight: Array, bias: Array) -> None:
        self.values = weight, bias
        super().__init__(weight.shape[1], weight.shape[0])

    def reset_parameters(self) -> None:
        self.weight.data, self.bias.data = (torch.tensor(v).to(self.weight) for v in self.values)


def live(value: Any) -> Any:
    """What a definition gets for an argument. It may change that freely."""
    if isinstance(value, np.ndarray):
        return torch.from_numpy(value.copy())
    if isinstance(value, Network):
        graph: nx.Graph[int] = nx.DiGraph() if value.directed else nx.Graph()
        graph.add_nodes_from(value.nodes)
        graph.add_edges_from(value.edges)
        return graph
    if isinstance(value, Perceptron):
        first, second = (LentLinear(*layer) for layer in value.layers)
        return nn.Sequential(first, nn.ReLU(), second)
    if isinstance(value, Pickled):
        return pickle.loads(value.content)
    return value


def keywords_for(
    signature: inspect.Signature, names: Sequence[str], in_solution: Sequence[str]
) -> dict[str, str]:
    """The keyword for each argument that cannot go by position.

    Students may rename parameters, and may keep, drop or add those with defaults.
    ``in_solution`` has all of the solution's parameters, also those that get no argument.
    """
    parameters = signature.parameters
    slots = [p.name for p in parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    optional = {p.name for p in parameters.values() if p.default is not p.empty}
    keyword_only = {p.name for p in parameters.values() if p.kind == p.KEYWORD_ONLY}
    chosen = {name: name for name in names if name in optional | keyword_only}
    left_out = [slot for slot, name in zip(slots, in_solution, strict=False) if name not in names]
    is_renamed_copy = len(slots) == len(in_solution) and optional.issuperset(left_out)
    free = [slot for slot in slots if slot not in chosen]
    if is_renamed_copy:
        free = [slot for slot in free if slot not in left_out] + left_out
    chosen |= zip([name for name in names if name not in chosen], free, strict=False)

    takes_any_keyword = any(p.kind == p.VAR_KEYWORD for p in parameters.values())
    keywords: dict[str, str] = {}
    for place, name in enumerate(names):
        if name in chosen:
            if keywords or slots[place : place + 1] != [chosen[name]]:
                keywords[name] = chosen[name]
        elif takes_any_keyword and name in in_solution[place + 1 :]:
            keywords[name] = name
    return keywords
