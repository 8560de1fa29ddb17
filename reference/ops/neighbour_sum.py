"""The weighted sum over neighbours, on which graph filters, attention and GIN are all built."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnncheck.reference.ops.aggregation import aggregate, group_sizes

#: On a CPU, messages of more numbers than this in all are never stored at once.
MOST_STORED = 2**20


def neighbour_sum(
    x: Tensor, source: Tensor, target: Tensor, weight: Tensor | None = None
) -> Tensor:
    """y_i = Σ weight_e x_j, over the edges e = j → i.

    Shapes: ``source`` and ``target`` are ``[E]``. Either ``x`` is ``[n, d]`` and ``weight`` is
    ``[E]``, or ``x`` is ``[n, heads, d]`` and ``weight`` is ``[E, heads]``. The result is like x.
    """
    if x.is_cpu and len(source) * prod(x.shape[1:]) > MOST_STORED:
        if x.ndim == 3:
            return _sum_without_messages(x, source, target, weight)
        column = None if weight is None else weight.unsqueeze(1)
        return _sum_without_messages(x.unsqueeze(1), source, target, column).squeeze(1)
    messages = x.index_select(0, source)
    if weight is not None:
        messages = messages * weight.unsqueeze(-1)
    return aggregate(messages, target, len(x))


class _WithoutMessages(torch.autograd.Function):
    """The same sum for large graphs, where writing out the messages would be most of the cost."""

    @staticmethod
    def forward(x: Tensor, source: Tensor, target: Tensor, weight: Tensor | None) -> Tensor:
        # The edges by target. Sorting packed keys is up to ten times faster than an argsort.
        # A key has the target in its high 32 bits, and the edge's number in its low ones.
        keys = np.sort((target.numpy() << 32) | np.arange(len(target)))
        order = torch.from_numpy(keys & (2**32 - 1))
        senders = source.index_select(0, order)  # [E]
        degrees = group_sizes(target, len(x))
        starts = degrees.cumsum(0) - degrees  # [n]: where each target's edges start.
        if weight is not None:
            weight = weight.detach().index_select(0, order).to(x.dtype)  # [E, heads]
            weight = weight.T.flatten()
        # One bag for each head and target, which sums rows of x seen as [n * heads, d].
        n, heads, _ = x.shape
        head = torch.arange(heads, device=x.device).unsqueeze(1)
        rows = head.add(senders, alpha=heads)  # [heads, E]: head + heads * sender
        bag_starts = starts.add(head, alpha=len(senders))  # [heads, n]: start + E * head
        sums = torch.nn.functional.embedding_bag(
            rows.flatten(),
            x.detach().flatten(0, 1).contiguous(),
            bag_starts.flatten(),
            mode="sum",
            per_sample_weights=weight,
        )
        # Detached, since a view made in here could not be changed in place later.
        return sums.view(heads, n, -1).transpose(0, 1).contiguous().detach()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs)
        ctx.save_for_forward(*inputs)

    @staticmethod
    def jvp(ctx: Any, *changes: Tensor) -> Tensor:
        x, source, target, weight = ctx.saved_tensors
        change = neighbour_sum(changes[0], source, target, weight)
        return change if weight is None else change + neighbour_sum(x, source, target, changes[3])

    @staticmethod
    def vmap(info: Any, in_dims: tuple[int | None, ...], *inputs: Tensor) -> tuple[Tensor, int]:
        columns = [
            [tensor] * info.batch_size if axis is None else tensor.unbind(axis)
            for tensor, axis in zip(inputs, in_dims, strict=True)
        ]
        return torch.stack(list(map(neighbour_sum, *columns))), 0

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, source, target, weight = ctx.saved_tensors
        grad_x = grad_weight = None
        grad = grad.contiguous()
        if ctx.needs_input_grad[0]:
            grad_x = neighbour_sum(grad, target, source, weight)  # The edges, reversed.
        if ctx.needs_input_grad[3]:
            step = max(MOST_STORED // 8 // prod(x.shape[1:]), 1)  # Edges that fit in the cache.
            parts = []
            for sources, targets in zip(source.split(step), target.split(step), strict=True):
                products = x.index_select(0, sources) * grad.index_select(0, targets)
                parts.append(products.sum(-1))  # [edges, heads]
            grad_weight = torch.cat(parts)
        return grad_x, None, None, grad_weight


_sum_without_messages: Callable[..., Tensor] = _WithoutMessages.apply
