"""The steps, such as a ReLU, that an edit may add to a student's code.

An *edit* is a small change that is tried on wrong code, to see whether that puts it right. Each
step takes a tensor or a NumPy array, and raises on a value that it does not fit.

Feedback normally says only what a value lacks, such as "an activation". It shows the step's own
name, such as ``relu``, only if the teacher lets students see the solution's equation.
"""

from collections.abc import Callable
from functools import wraps
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

#: While an edit is tried, the student's code finds the steps in a variable of this name.
VARIABLE = "_gnncheck_steps"
#: What an edit writes in front of a step's name.
PREFIX = f"{VARIABLE}."


class AddedStep(NamedTuple):
    """A step, and ``lack``: what feedback says of a value that needs it, without naming it."""

    function: Callable[[Tensor], Tensor]
    lack: str


def _on_any_array(step: Callable[[Tensor], Tensor]) -> Callable[[Any], Any]:
    """The step, extended to NumPy arrays and floats."""

    @wraps(step)
    def on_array(values: Any) -> Any:
        if isinstance(values, Tensor):
            return step(values)
        if not isinstance(values, np.ndarray | float):
            raise TypeError("it is no array")
        return step(torch.tensor(np.asarray(values))).numpy()[()]  # `[()]` unwraps a scalar.

    return on_array


def _with_self_loops(edges: Tensor) -> Tensor:
    """An adjacency matrix or a ``[2, edges]`` edge list, with a loop added at each node."""
    if edges.is_floating_point() or len(edges) != 2:
        return edges + torch.eye(len(edges), dtype=edges.dtype)
    return torch.cat([edges, torch.arange(int(edges.max()) + 1).repeat(2, 1)], dim=1)


def _without_self_loops(edges: Tensor) -> Tensor:
    if edges.is_floating_point() or len(edges) != 2:
        return edges - edges.diag().diag()
    return edges[:, edges[0] != edges[1]]


_LACKS_AN_ACTIVATION = "lacks an activation"
_LACKS_A_NORMALISATION = "lacks a normalisation"
_LACKS_A_FUNCTION = "lacks a function that is applied to each entry"
_ON_GRAPHS = {
    "with_self_loops": AddedStep(_with_self_loops, "lacks each node's link to itself"),
    "without_self_loops": AddedStep(_without_self_loops, "should link no node to itself"),
    "transposed": AddedStep(lambda matrix: matrix.mT, "has its rows and columns exchanged"),
}
ON_ARGUMENTS = _ON_GRAPHS | {
    "with_edges_reversed": AddedStep(lambda edges: edges[[1, 0]], "is followed the wrong way"),
}
ON_VALUES = _ON_GRAPHS | {
    "relu": AddedStep(torch.relu, _LACKS_AN_ACTIVATION),
    "leaky_relu": AddedStep(lambda x: functional.leaky_relu(x, 0.2), _LACKS_AN_ACTIVATION),
    "sigmoid": AddedStep(torch.sigmoid, _LACKS_AN_ACTIVATION),
    "tanh": AddedStep(torch.tanh, _LACKS_AN_ACTIVATION),
    "softmax": AddedStep(lambda x: x.softmax(-1), _LACKS_A_NORMALISATION),
    "log_softmax": AddedStep(lambda x: x.log_softmax(-1), _LACKS_A_NORMALISATION),
    "sqrt": AddedStep(torch.sqrt, _LACKS_A_FUNCTION),
    "reciprocal": AddedStep(torch.reciprocal, _LACKS_A_FUNCTION),
    "abs": AddedStep(torch.abs, _LACKS_A_FUNCTION),
    "sum_over_last_axis": AddedStep(
        lambda x: x.sum(-1, keepdim=True), "is not reduced over its last axis"
    ),
    "with_rows_of_length_1": AddedStep(
        lambda x: functional.normalize(x, dim=-1), _LACKS_A_NORMALISATION
    ),
    "with_rows_that_sum_to_1": AddedStep(
        lambda x: x / x.sum(-1, keepdim=True), _LACKS_A_NORMALISATION
    ),
    "divided_by_sqrt_of_width": AddedStep(lambda x: x / x.shape[-1] ** 0.5, "lacks a scaling"),
}
STEPS = SimpleNamespace(
    **{name: _on_any_array(step.function) for name, step in (ON_VALUES | ON_ARGUMENTS).items()}
)
