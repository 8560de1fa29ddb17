"""Writes a failing case as code that a student can paste, and puts a result into words.

A case is one call of the task's function or layer. The *key* holds the task's cases and solution.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import networkx as nx
import numpy as np
import torch

from gnncheck.encode.literals import imports_for, literal
from gnncheck.grading.key.cases import TaskCase
from gnncheck.grading.key.key import Key
from gnncheck.grading.key.structures import RENAMED
from gnncheck.grading.records.marks import FailingInput
from gnncheck.grading.running.answers import Answer, Shape
from gnncheck.grading.running.arguments import Perceptron, unpack, unpack_all
from gnncheck.grading.running.torch_sparse_shim import sparse_tensor_class
from gnncheck.reference.graphs.graph import Array, Graph
from gnncheck.text import printable

#: Of an array with more numbers than this, only the corners are shown.
_SHOWN_NUMBERS = 400
#: The text of a result is cut off after this many characters.
_SHOWN_CHARACTERS = 4000
#: The text that lists a dict's keys is cut off after this many characters.
_SHOWN_KEY_CHARACTERS = 400
#: At most this many keys or shapes are listed.
_SHOWN_KEYS = 6
#: The memory address at the end of an object's default repr.
_ADDRESS = re.compile(r" at 0x[0-9a-f]+>")
#: In an array of more numbers than this, the largest difference is pointed out.
_COMPARED_BY_EYE = 20


def shown_input(key: Key, case: TaskCase, weights: Mapping[str, Array]) -> FailingInput:
    """The input of a case, as code and as drawings. ``weights`` are those of the layer."""
    constructor = key.cases.variants[case.variant] if key.is_layer else {}
    arguments = key.cases.arguments(case)
    networks = {
        name: value
        for name, value in (constructor | arguments).items()
        if isinstance(value, Perceptron)
    }

    building = [f"{name} = {_perceptron(network)}" for name, network in networks.items()]
    loading = [_loading(name, unpack(network).state_dict()) for name, network in networks.items()]
    called = key.task.defines
    if key.is_layer:
        shown = {
            name: name if name in networks else _literal(unpack(value))
            for name, value in constructor.items()
        }
        building.append(
            f"layer = {called}({_argument_list(shown, key.rules.constructor_parameters)}).eval()"
        )
        called = "layer"
        if weights:
            state = {name: torch.tensor(values) for name, values in weights.items()}
            loading.append(_loading("layer", state))

    calling: list[str] = []
    for name, value in arguments.items():
        if name not in networks:
            calling += _assignment(name, unpack(value))
    variables = {name: name for name in arguments}
    calling.append(f"{called}({_argument_list(variables, key.rules.call_parameters)})")

    body = "\n".join([*building, *loading, *calling])
    code = "\n".join([*_imports(body), body])
    return FailingInput(_drawings(key, case), code, weights="\n".join(loading))


def _imports(code: str) -> list[str]:
    """The import lines that the code needs, beyond those in a starter file."""
    imports = imports_for(code)
    if "SparseTensor." in code:
        imports.append("from torch_sparse import SparseTensor")
    return imports


def _drawings(key: Key, case: TaskCase) -> list[dict[str, Any]]:
    """The graphs to draw. A drawing numbers nodes from 0, so graphs with other names get none."""
    graphs = []
    has_edges = case.spec.has_edges if case.spec else key.signature.has_edges
    if has_edges and case.group != RENAMED:
        for graph in case.graphs:
            graphs.append(Graph(graph.num_nodes, graph.edge_index, directed=graph.directed))
    for value in unpack_all(case.values).values():  # Graphs in cases that the teacher wrote.
        if not isinstance(value, nx.Graph) or not len(value):
            continue
        if list(value) == list(range(len(value))):
            edges = list(value.edges())
            graphs.append(Graph.from_edges(len(value), edges, directed=value.is_directed()))
    return [graph.to_dict() for graph in graphs]


def run(code: str, definitions: Mapping[str, Any]) -> Any:
    """The value of the last line of printed code, after the imports that a starter has."""
    earlier_lines, _, call = code.rpartition("\n")
    namespace = {"torch": torch, "nn": torch.nn, "nx": nx, "np": np, **definitions}
    exec(earlier_lines, namespace)
    return eval(call, namespace)


def _argument_list(arguments: Mapping[str, str], parameters: Sequence[str]) -> str:
    """The arguments as code: by position, and by keyword after a parameter that is skipped."""
    parts = []
    for place, (name, code) in enumerate(arguments.items()):
        is_later_in_signature = name in parameters[place + 1 :]  # A parameter has been skipped.
        has_no_position = bool(parameters) and name not in parameters
        parts.append(f"{name}={code}" if is_later_in_signature or has_no_position else code)
    return ", ".join(parts)


def _perceptron(network: Perceptron) -> str:
    linears = []
    for weight, _ in network.layers:
        outputs, inputs = weight.shape
        linears.append(f"nn.Linear({inputs}, {outputs})")
    return f"nn.Sequential({', nn.ReLU(), '.join(linears)})"


def _loading(module: str, weights: Mapping[str, Any]) -> str:
    return f"{module}.load_state_dict({literal(weights)}, strict=False)"


def _assignment(name: str, value: Any) -> Iterator[str]:
    """The lines that give a variable its value."""
    if not isinstance(value, nx.Graph):
        yield f"{name} = {_literal(value)}"
        return
    directed = ", nx.DiGraph" if value.is_directed() else ""
    yield f"{name} = nx.empty_graph({_literal(list(value))}{directed})"
    nodes_with_data = [(node, data) for node, data in value.nodes(data=True) if data]
    if nodes_with_data:
        yield f"{name}.add_nodes_from({_literal(nodes_with_data)})"
    edges = [(u, v, data) if data else (u, v) for u, v, data in value.edges(data=True)]
    if edges:
        yield f"{name}.add_edges_from({_literal(edges)})"


def _literal(value: Any) -> str:
    code = literal(value, special=_special_literal)
    # Where no code builds a value, its repr would show an address, which tells a student nothing.
    return _ADDRESS.sub(">", code)


def _special_literal(value: Any) -> str | None:
    """Code for a value that only coursework is called with. None for any other."""
    if isinstance(value, sparse_tensor_class()):
        return f"SparseTensor.from_dense({literal(value.to_dense())})"
    if isinstance(value, nx.Graph):  # One inside a container, where it gets no lines of its own.
        return f"nx.{type(value).__name__}({_literal(nx.to_dict_of_dicts(value))})"
    if isinstance(value, np.generic):
        return repr(value.item())
    return None


def as_text(key: Key, case: TaskCase, answer: Answer) -> str:
    """A result with its keys and shapes, or the error."""
    if answer.error:
        return answer.error
    if key.task.returns_colouring:
        arguments = unpack_all(key.cases.arguments(case)).values()
        nodes = next(list(value) for value in arguments if isinstance(value, nx.Graph))
        if answer.shapes == [(len(nodes),)]:
            return f"the colour classes {_colour_classes(nodes, answer.arrays[0])}"
    value = answer.value
    text = printable(_shown(value))[:_SHOWN_CHARACTERS]
    if isinstance(value, torch.Tensor | np.ndarray) and value.ndim:
        return f"{text}, of shape {list(value.shape)}"
    return text


def _colour_classes(nodes: Sequence[Any], colours: Array) -> list[list[Any]]:
    classes: dict[Any, list[Any]] = {}
    for node, colour in zip(nodes, colours.tolist(), strict=True):
        classes.setdefault(colour, []).append(node)
    return list(classes.values())


def structure_in_words(answer: Answer) -> str:
    """A result without its values, or the error."""
    if answer.error:
        return answer.error
    value = answer.value
    if value is None:
        return "None"
    if isinstance(value, dict):
        keys = ", ".join(map(repr, list(value)[:_SHOWN_KEYS]))
        more = ", ..." if len(value) > _SHOWN_KEYS else ""
        return printable(f"a dict with the {len(value)} keys {keys}{more}")[:_SHOWN_KEY_CHARACTERS]
    if isinstance(value, tuple) and len(value) <= _SHOWN_KEYS:
        shapes = [shape for item in value for shape in Answer.of(item).shapes]
        return f"{len(value)} results, of {_shapes(shapes)}"
    return f"a result of {_shapes(answer.shapes)}"


def _shapes(shapes: Sequence[Shape]) -> str:
    listed = " and ".join(str(list(shape)) for shape in shapes[:_SHOWN_KEYS])
    return f"shape {listed}" if shapes else "no numbers"


def largest_difference(expected: Answer, actual: Answer) -> str:
    """For one array that is too long to compare by eye, where it is furthest off. Else ""."""
    if not actual.has_structure_of(expected) or len(expected.arrays) != 1:
        return ""
    wanted, got = expected.arrays[0].astype(float), actual.arrays[0].astype(float)
    if wanted.size <= _COMPARED_BY_EYE:
        return ""
    gaps = np.nan_to_num(np.abs(wanted - got), nan=np.inf)
    place = np.unravel_index(gaps.argmax(), gaps.shape)
    entry = [int(each) for each in place]
    return f". Its entry {entry} is {got[place]:.5g}, and should be {wanted[place]:.5g}"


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
    [array] = Answer.of(value).arrays
    if array.dtype.kind == "f":
        with np.errstate(all="ignore"):
            array = array.astype(float).round(4) + 0  # Adding 0 turns -0.0 into 0.0.
    if array.size > _SHOWN_NUMBERS:  # Only its corners.
        return " ".join(np.array2string(array, separator=", ", threshold=0).split())
    return str(array.tolist())
