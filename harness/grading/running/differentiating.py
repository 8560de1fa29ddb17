"""Gives a layer's outputs under given weights, and their gradient with respect to those weights.

Comparing such gradients shows which of a student's weights stands for which of the solution's.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnncheck.compare.side import cotangent
from gnncheck.grading.running.measurements import flat_outputs
from gnncheck.reference.graphs.graph import Array


def outputs_and_gradient(
    call: Callable[[], Any], weights: Mapping[str, Tensor], gradient_seed: int | None
) -> dict[str, Array]:
    """A call's outputs, and their gradient with respect to the weights, each as a flat vector.

    ``gradient_seed`` picks the random factors (the cotangent) that the outputs are summed with.
    If it is None, the gradient is empty.
    """
    if gradient_seed is None:
        return {"outputs": flat_outputs(call()).detach().numpy(), "gradient": np.zeros(0)}

    tensors = [weight.requires_grad_() for weight in weights.values()]
    with torch.enable_grad():
        outputs = flat_outputs(call())
    factors = torch.from_numpy(cotangent(len(outputs), gradient_seed))
    parts = torch.autograd.grad(outputs, tensors, factors, allow_unused=True)
    gradient = []
    for tensor, part in zip(tensors, parts, strict=True):
        dense = torch.zeros_like(tensor) if part is None else part.to_dense()
        gradient.append(dense.flatten().double())
    return {"outputs": outputs.detach().numpy(), "gradient": torch.cat(gradient).numpy()}


def in_float64(value: Any) -> Any:
    """An argument, with its floats widened if it is a tensor."""
    if isinstance(value, Tensor) and value.is_floating_point():
        return value.double()
    return value
