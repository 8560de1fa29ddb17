"""The smallest input on which work is wrong, written as code that a student can paste."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gnncheck.grading.attempt import Attempt
from gnncheck.grading.cases import Case
from gnncheck.grading.host import Answer, Network, Perceptron
from gnncheck.grading.key import Key
from gnncheck.grading.marks import Example
from gnncheck.grading.structures import RENAMED
from gnncheck.properties.engine.reduce import graph_steps, reduce
from gnncheck.reference.graphs.graph import Array, Graph

_REDUCTION_ATTEMPTS = 120
_SHOWN_NUMBERS = 400
_SHOWN_ARRAYS = 6


def reduced(attempt: Attempt, case: Case) -> tuple[Case, Answer]:
    """A smaller case that goes wrong in the same way: by an error, or by its values."""
    key, best = attempt.key, (case, attempt.answers[case])

    def still_fails(graphs: tuple[Graph, ...]) -> bool:
        nonlocal best
        smaller = replace(case, graphs=graphs)
        if not key.cases.allows(graphs):
            return False
        expected = key.expected(smaller)
        if expected.error or not expected.finite:
            return False
        answer = attempt.ask(smaller)
        if bool(answer.error) != bool(best[1].error) or key.accepts(smaller, answer):
            return False
        best = smaller, answer
        return True

    reduce(case.graphs, still_fails, graph_steps(_rounded), attempts=_REDUCTION_ATTEMPTS)
    return best


def example(attempt: Attempt, case: Case, answer: Answer | None = None) -> Example:
    key = attempt.key
    results = [as_text(key, case, a) for a in (key.expected(case), answer)] if answer else []
    bare = (Graph(g.num_nodes, g.edge_index, directed=g.directed) for g in case.graphs)
    drawn = [graph.to_dict() for graph in bare if key.signature.has_edges and case.group != RENAMED]
    return Example(drawn, as_code(key, case, attempt.values.get(case.setup)), *results)


def _rounded(graph: Graph) -> Iterator[Graph]:
    if graph.x is not None:
        yield graph.with_node(x=graph.x.round() + 0)


def as_code(key: Key, case: Case, parameters: Mapping[str, Array] | None = None) -> str:
    name = key.task.defines
    lines: list[str] = []
    if key.is_layer:
        given = key.cases.setups[case.setup]
        lines += _definitions({k: v for k, v in given.items() if isinstance(v, Perceptron)})
        shown = (k if isinstance(v, Perceptron) else repr(v) for k, v in given.items())
        lines.append(f"layer = {name}({', '.join(shown)}).eval()")
        for parameter, values in (parameters or {}).items():
            lines.append(f"layer.get_parameter({parameter!r}).data = {_tensor(values)}")
    arguments = key.cases.arguments(case)
    lines += _definitions(arguments)
    lines.append(f"{'layer' if key.is_layer else name}({', '.join(arguments)})")
    return "\n".join(lines)


def _definitions(arguments: Mapping[str, Any]) -> Iterator[str]:
    for name, value in arguments.items():
        if isinstance(value, Network):
            yield f"{name} = nx.empty_graph({value.nodes}{', nx.DiGraph' * value.directed})"
            if value.edges:
                yield f"{name}.add_edges_from({value.edges})"
        elif isinstance(value, Perceptron):
            first, second = (f"nn.Linear{weight.T.shape}" for weight, _ in value.layers)
            yield f"{name} = nn.Sequential({first}, nn.ReLU(), {second})"
            for place, (weight, bias) in zip((0, 2), value.layers, strict=True):
                yield f"{name}[{place}].weight.data = {_tensor(weight)}"
                yield f"{name}[{place}].bias.data = {_tensor(bias)}"
        else:
            yield f"{name} = {_tensor(value) if isinstance(value, np.ndarray) else repr(value)}"


def _tensor(array: Array) -> str:
    dtype = ", dtype=torch.long" if array.dtype.kind == "i" and not array.size else ""
    return f"torch.tensor({_rounded_list(array)}{dtype})"


def _rounded_list(array: Array) -> Any:
    with np.errstate(all="ignore"):
        return (array.astype(float).round(4) + 0 if array.dtype.kind == "f" else array).tolist()


def as_text(key: Key, case: Case, answer: Answer) -> str:
    if answer.error:
        return answer.error
    if key.task.compare == "partition":
        arguments = key.cases.arguments(case).values()
        nodes = next(value.nodes for value in arguments if isinstance(value, Network))
        if answer.shapes == [(len(nodes),)]:
            classes: dict[Any, list[int]] = {}
            for node, colour in zip(nodes, answer.arrays[0].tolist(), strict=True):
                classes.setdefault(colour, []).append(node)
            return f"the colour classes {list(classes.values())}"
    return " and ".join(map(_shown, answer.arrays[:_SHOWN_ARRAYS]))


def _shown(array: Array) -> str:
    if not array.ndim:
        return str(_rounded_list(array))
    fits = 0 < array.size <= _SHOWN_NUMBERS
    return f"{_rounded_list(array) if fits else 'an array'}, of shape {list(array.shape)}"
