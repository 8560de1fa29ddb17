"""Backward passes that keep a summary of each gradient, and never all the gradients at once."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction

from gnncheck.properties.engine.weights import LARGE
from gnncheck.torch_models.copies import autograd_nodes


def cotangent(output: Tensor) -> Tensor:
    """Uneven weights for the outputs: a plain sum has no gradient after a softmax or a norm."""
    uneven = torch.arange(output.numel(), device=output.device).cos()
    return uneven.to(output.dtype).reshape(output.shape)


def summarised_gradients(
    outputs: Sequence[Tensor],
    sources: Sequence[Tensor],
    summarise: Callable[[int, Tensor], Tensor],
) -> list[Tensor | None]:
    """``summarise(place, gradient)`` for each source, or None for one that gets no gradient."""
    early: dict[int, Tensor] = {}

    def take(place: int, gradient: Tensor | None) -> Tensor | None:
        if gradient is None or gradient.layout != torch.strided:
            return None
        early[place] = summarise(place, gradient)
        return gradient.new_zeros(()).expand_as(gradient)  # It takes no memory.

    large = [place for place, each in enumerate(sources) if each.is_leaf and each.numel() >= LARGE]
    # A hand-written backward may ask autograd for these gradients itself, and needs them whole.
    if large and any(isinstance(node, BackwardCFunction) for node in autograd_nodes(outputs)):
        large = []
    with ExitStack() as hooks:
        for place in large:
            hooks.enter_context(sources[place].register_hook(partial(take, place)))
        found = torch.autograd.grad(
            outputs, sources, list(map(cotangent, outputs)), allow_unused=True
        )
    summaries = dict(early)
    for place, gradient in enumerate(found):
        if gradient is not None and place not in early:
            summaries[place] = summarise(place, gradient.to_dense())
    return list(map(summaries.get, range(len(sources))))


def summarised_by_backward(
    outputs: Sequence[Tensor],
    sources: Sequence[Tensor],
    summarise: Callable[[int, Tensor], Tensor],
) -> list[Tensor | None]:
    """The same for reentrant checkpoints, which allow only a pass that writes into the weights."""
    for source in sources:
        source.grad = None
    torch.autograd.backward(outputs, list(map(cotangent, outputs)))
    return [
        None if source.grad is None else summarise(place, source.grad.to_dense())
        for place, source in enumerate(sources)
    ]


def largest_by_column(gradient: Tensor) -> Tensor:
    """The largest size in each column of a matrix, or in all of any other shape. NaN stays."""
    if not gradient.numel():
        return gradient.flatten()
    table = gradient if gradient.dim() == 2 else gradient.reshape(-1, 1)
    return torch.maximum(table.amax(0), -table.amin(0))
