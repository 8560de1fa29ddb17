"""The weighted sum over neighbours, on which graph filters, attention and GIN are all built."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gnncheck.reference.aggregation import aggregate, group_sizes

#: Up to this many numbers, all messages fit in a processor's cache at once.
CACHED_NUMBERS = 2**18


def neighbour_sum(
    x: Tensor, source: Tensor, target: Tensor, weight: Tensor | None = None
) -> Tensor:
    """y_i = Σ weight_e x_j, over the edges e = j → i.

    Shapes: ``x`` and the result are ``[n, d]``; ``source``, ``target`` and ``weight`` are ``[E]``.
    """
    if len(source) * x.shape[1] > CACHED_NUMBERS and x.is_cpu:
        return _sum_without_messages(x, source, target, weight)
    messages = x.index_select(0, source)
    if weight is not None:
        messages = messages * weight.unsqueeze(1)
    return aggregate(messages, target, len(x))


class _WithoutMessages(torch.autograd.Function):
    """The same sum for large graphs, where storing the ``[E, d]`` messages is most of the cost."""

    @staticmethod
    def forward(x: Tensor, source: Tensor, target: Tensor, weight: Tensor | None) -> Tensor:
        order = target.int().argsort(stable=True)
        degrees = group_sizes(target, len(x))
        return torch.nn.functional.embedding_bag(
            source.index_select(0, order),
            x.detach().contiguous(),
            offsets=degrees.cumsum(0) - degrees,
            mode="sum",
            per_sample_weights=None if weight is None else weight.detach()[order].to(x.dtype),
        )

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, source, target, weight = ctx.saved_tensors
        grad_x = grad_weight = None
        if ctx.needs_input_grad[0]:
            grad_x = neighbour_sum(grad, target, source, weight)  # The edges, reversed.
        if ctx.needs_input_grad[3]:
            step = max(CACHED_NUMBERS // x.shape[1], 1)
            grad_weight = torch.cat(
                [
                    (x.index_select(0, sources) * grad.index_select(0, targets)).sum(1)
                    for sources, targets in zip(source.split(step), target.split(step), strict=True)
                ]
            )
        return grad_x, None, None, grad_weight


_sum_without_messages: Callable[..., Tensor] = _WithoutMessages.apply
