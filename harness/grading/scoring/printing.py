"""A case as code that a student can paste, and a result in words."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import networkx as nx
import numpy as np
import torch

from gnncheck.containers import tensors
from gnncheck.encode.literals import IMPORTS, literal
from gnncheck.grading.key.cases import TaskCase
from gnncheck.grading.key.key import Key
from gnncheck.grading.running.answers import Answer
from gnncheck.grading.running.arguments import Perceptron, live
from gnncheck.grading.running.shims import sparse_tensor_class
from gnncheck.reference.graphs.graph import Array
from gnncheck.text import printable

_IMPORTS = {**IMPORTS, "SparseTensor.": "from torch_sparse import SparseTensor"}
_SHOWN_NUMBERS, _SHOWN_CHARACTERS = 400, 4000


def as_code(key: Key, case: TaskCase, values: Mapping[str, Array]) -> tuple[str, str]:
    """The code of the call, and the part of that code which sets weights."""
    name, arguments = key.task.defines, key.cases.arguments(case)
    setup = key.cases.setups[case.setup] if key.is_layer else {}
    networks = {n: v for n, v in (setup | arguments).items() if isinstance(v, Perceptron)}
    lines = [f"{n} = {_perceptron(network)}" for n, network in networks.items()]
    weights = [_loading(n, live(network).state_dict()) for n, network in networks.items()]
    if key.is_layer:
        shown = {n: n if n in networks else _literal(live(value)) for n, value in setup.items()}
        lines.append(f"layer = {name}({_listed(shown, key.rules.constructor)}).eval()")
        name = "layer"
        if values:
            weights.append(_loading(name, {n: torch.tensor(v) for n, v in values.items()}))
    lines += weights
    for argument, value in arguments.items():
        if argument not in networks:
            lines += _definition(argument, live(value))
    lines.append(f"{name}({_listed({n: n for n in arguments}, key.rules.call)})")
    imports = [line for use, line in _IMPORTS.items() if any(use in each for each in lines)]
    return "\n".join([*imports, *lines]), "\n".join(weights)


def run(code: str, definitions: Mapping[str, Any]) -> Any:
    """The value of the last line of printed code, after the imports that a starter has."""
    setup, _, call = code.rpartition("\n")
    namespace = {"torch": torch, "nn": torch.nn, "nx": nx, "np": np, **definitions}
    exec(setup, namespace)
    return eval(call, namespace)


def _listed(arguments: Mapping[str, str], parameters: Sequence[str]) -> str:
    """By position, until a parameter is left at its default."""
    parts: list[str] = []
    for place, (name, code) in enumerate(arguments.items()):
        parts.append(f"{name}={code}" if name in parameters[place + 1 :] else code)
    return ", ".join(parts)


def _perceptron(network: Perceptron) -> str:
    first, second = (f"nn.Linear{weight.T.shape}" for weight, _ in network.layers)
    return f"nn.Sequential({first}, nn.ReLU(), {second})"


def _loading(module: str, weights: Mapping[str, Any]) -> str:
    return f"{module}.load_state_dict({literal(weights)}, strict=False)"


def _definition(name: str, value: Any) -> Iterator[str]:
    if not isinstance(value, nx.Graph):
        yield f"{name} = {_literal(value)}"
        return
    directed = ", nx.DiGraph" if value.is_directed() else ""
    yield f"{name} = nx.empty_graph({list(value)}{directed})"
    if noted := [(node, data) for node, data in value.nodes(data=True) if data]:
        yield f"{name}.add_nodes_from({literal(noted)})"
    if edges := [(u, v, data) if data else (u, v) for u, v, data in value.edges(data=True)]:
        yield f"{name}.add_edges_from({edges})"


def _literal(value: Any) -> str:
    if isinstance(value, sparse_tensor_class()):
        return f"SparseTensor.from_dense({literal(value.to_dense())})"
    if isinstance(value, list | tuple) and not any(tensors(value, "")):
        return repr(value)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_literal(item)}" for key, item in value.items()) + "}"
    return literal(value)


def as_text(key: Key, case: TaskCase, answer: Answer) -> str:
    """A result with its keys and shapes, or the error."""
    if answer.error:
        return answer.error
    if key.task.compare == "partition":
        arguments = map(live, key.cases.arguments(case).values())
        nodes = next(list(value) for value in arguments if isinstance(value, nx.Graph))
        if answer.shapes == [(len(nodes),)]:
            classes: dict[Any, list[int]] = {}
            for node, colour in zip(nodes, answer.arrays[0].tolist(), strict=True):
                classes.setdefault(colour, []).append(node)
            return f"the colour classes {list(classes.values())}"
    value = answer.value
    text = printable(_shown(value))[:_SHOWN_CHARACTERS]
    if isinstance(value, torch.Tensor | np.ndarray) and value.ndim:
        return f"{text}, of shape {list(value.shape)}"
    return text


def form_of(answer: Answer) -> str:
    """A result without its values, or the error."""
    shapes = " and ".join(str(list(shape)) for shape in answer.shapes)
    return answer.error or f"a result of shape {shapes}"


def _shown(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key!r}: {_shown(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple | set | frozenset):
        items = ", ".join(map(_shown, value))
        return f"({items})" if isinstance(value, tuple) else f"[{items}]"
    if isinstance(value, nx.Graph):
        return f"a graph with the nodes {list(value)} and the edges {list(value.edges)}"
    if hasattr(value, "to_dict"):
        return _shown(value.to_dict())
    if value is None or isinstance(value, str):
        return repr(value)
    (array,) = Answer.of(value).arrays
    if array.size > _SHOWN_NUMBERS:
        return "an array"
    if array.dtype.kind == "f":
        with np.errstate(all="ignore"):
            array = array.astype(float).round(4) + 0
    return str(array.tolist())
