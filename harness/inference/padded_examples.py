"""Takes jraph's padding off the user's example, so that only its real graphs are read.

JAX compiles a function anew for each shape. So jraph users pad a ``GraphsTuple`` with dummy graphs,
up to round numbers of nodes, edges and graphs: two graphs with 11 nodes may become three with 16. A
``Padding`` holds those three numbers. The bridge, which is the torch module that runs the JAX
function, then pads each graph that gnncheck makes up.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import torch

from gnncheck.containers import leaves
from gnncheck.frameworks.jraph_padding import Padding, without_padding
from gnncheck.frameworks.registry import BACKENDS
from gnncheck.reference.errors import InputError
from gnncheck.torch_models.bridge import Bridge
from gnncheck.torch_models.caller import invoke
from gnncheck.torch_models.copies import ModelCopy


def unpadded(bridge: Bridge, calls: list[dict[str, Any]], positional: int) -> list[dict[str, Any]]:
    """The example's calls without their padding. If they had any, this sets ``bridge.padding``.

    Each call has its arguments by name, of which the first ``positional`` are passed by position.
    """
    first_call, graph_type = calls[0], BACKENDS["jax"].graph_type
    graph_names = [name for name, value in first_call.items() if isinstance(value, graph_type)]
    if len(graph_names) != 1:
        return calls
    [name] = graph_names
    is_padded = without_padding(first_call[name]) is not None
    if not is_padded:
        return calls

    padding = Padding.of(first_call[name])
    padded_lengths = {padding.nodes, padding.edges, padding.graphs}
    for other, value in first_call.items():
        if other != name and _lengths(value) & padded_lengths:
            raise InputError(
                f"{name} is padded, and {other} seems to be too: give an example without padding"
            )
    calls = [{**call, name: without_padding(call[name]) or call[name]} for call in calls]

    # Most models take any padding, and each batch then gets as much as it needs. A model with a
    # constant `num_segments` runs only on the example's padded sizes, so those sizes are fixed.
    larger = Padding(padding.nodes + 1, padding.edges + 1, padding.graphs + 1)
    shapes = _output_shapes(bridge, calls[0], positional, padding)
    shapes_with_larger = _output_shapes(bridge, calls[0], positional, larger)
    takes_any_padding = shapes is not None and shapes == shapes_with_larger
    bridge.padding = padding if takes_any_padding else padding.fixed()
    return calls


def _lengths(value: Any) -> set[int]:
    """The length of the first axis of each tensor inside an argument."""
    return {len(x) for _, x in leaves(value, "") if isinstance(x, torch.Tensor) and x.dim()}


def _output_shapes(
    bridge: Bridge, call: Mapping[str, Any], positional: int, padding: Padding
) -> list[Any] | None:
    """The outputs' shapes when the call is padded to these sizes. None if the model raises."""
    bridge.padding = padding.fixed()
    with suppress(Exception), torch.no_grad():
        result = invoke(ModelCopy(bridge).model, call, positional, None)
        return [getattr(leaf, "shape", None) for _, leaf in leaves(result, "")]
    return None
