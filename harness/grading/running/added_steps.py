"""The steps that an edit may add to a student's code, under the names that feedback shows.

Each takes a tensor or a NumPy array, and raises on what it does not fit.
"""

from collections.abc import Callable
from functools import wraps
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

#: While an edit is tried, the student's code finds the steps in a variable of this name.
VARIABLE = "_gnncheck_steps"
PREFIX = f"{VARIABLE}."


def _on_any_array(step: Callable[[Tensor], Tensor]) -> Callable[[Any], Any]:
    @wraps(step)
    def on_array(values: Any) -> Any:
        if isinstance(values, Tensor):
            return step(values)
        if not isinstance(values, np.ndarray | float):
            raise TypeError("it is no array")
        return step(torch.tensor(np.asarray(values))).numpy()[()]

    return on_array


def _with_self_loops(edges: Tensor) -> Tensor:
    """For an edge list or an adjacency matrix."""
    if edges.is_floating_point() or len(edges) != 2:
        return edges + torch.eye(len(edges), dtype=edges.dtype)
    return torch.cat([edges, torch.arange(int(edges.max()) + 1).repeat(2, 1)], dim=1)


def _without_self_loops(edges: Tensor) -> Tensor:
    if edges.is_floating_point() or len(edges) != 2:
        return edges - edges.diag().diag()
    return edges[:, edges[0] != edges[1]]


_ON_GRAPHS: dict[str, Callable[[Tensor], Tensor]] = {
    "with_self_loops": _with_self_loops,
    "without_self_loops": _without_self_loops,
    "transposed": lambda matrix: matrix.mT,
}
ON_ARGUMENTS = _ON_GRAPHS | {"with_edges_reversed": lambda edges: edges[[1, 0]]}
ON_VALUES = _ON_GRAPHS | {
    "relu": torch.relu,
    "leaky_relu": lambda values: functional.leaky_relu(values, 0.2),
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "softmax": lambda values: values.softmax(-1),
    "log_softmax": lambda values: values.log_softmax(-1),
    "sqrt": torch.sqrt,
    "reciprocal": torch.reciprocal,
    "abs": torch.abs,
    "sum_over_last_axis": lambda values: values.sum(-1, keepdim=True),
    "with_rows_of_length_1": lambda values: functional.normalize(values, dim=-1),
    "with_rows_that_sum_to_1": lambda values: values / values.sum(-1, keepdim=True),
    "divided_by_sqrt_of_width": lambda values: values / values.shape[-1] ** 0.5,
}
STEPS = SimpleNamespace(
    **{name: _on_any_array(step) for name, step in (ON_VALUES | ON_ARGUMENTS).items()}
)
