"""Backward passes that keep a small summary of each gradient.

All the gradients of a large model would take as much memory again as its weights. So each is
handed to a function that summarises it, and is then dropped. The *sources* are the tensors that
are differentiated with respect to.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction

from gnncheck.properties.engine.weights import LARGE
from gnncheck.torch_models.copies import autograd_nodes

#: Takes a source's index, or *place*, and its gradient, and gives what is to be kept of that.
Summarise = Callable[[int, Tensor], Tensor]
#: Takes the outputs, the sources and the way to summarise, as both passes below do.
Differentiate = Callable[[Sequence[Tensor], Sequence[Tensor], Summarise], list[Tensor | None]]


def cotangent(output: Tensor) -> Tensor:
    """The weights with which an output's entries are summed, before that sum is differentiated.

    They are uneven, since a plain sum has no gradient after a softmax or a norm.
    """
    uneven = torch.arange(output.numel(), device=output.device).cos()
    return uneven.to(output.dtype).reshape(output.shape)


def uneven_sums(outputs: Sequence[Tensor]) -> list[Tensor]:
    """Each output's sum under its ``cotangent``, from which a backward pass can start.

    Handing autograd the cotangents instead would make it import SymPy, which takes longer than
    the whole check of a small model.
    """
    with torch.enable_grad():
        return [(each.to_dense() * cotangent(each)).sum().real for each in outputs]


def summarised_gradients(
    outputs: Sequence[Tensor], sources: Sequence[Tensor], summarise: Summarise
) -> list[Tensor | None]:
    """The summary for each source, or None for one that gets no gradient."""
    summaries: dict[int, Tensor] = {}

    def summarise_and_drop(place: int, gradient: Tensor | None) -> Tensor | None:
        """A hook. Autograd keeps what it returns, which is one zero viewed in the full shape."""
        if gradient is None or gradient.layout != torch.strided:
            return None
        summaries[place] = summarise(place, gradient)
        return gradient.new_zeros(()).expand_as(gradient)

    with ExitStack() as hooks:
        for place in _places_to_drop_early(outputs, sources):
            hook = sources[place].register_hook(partial(summarise_and_drop, place))
            hooks.enter_context(hook)
        gradients = torch.autograd.grad(uneven_sums(outputs), sources, allow_unused=True)

    for place, gradient in enumerate(gradients):
        if gradient is not None and place not in summaries:
            summaries[place] = summarise(place, gradient.to_dense())
    return [summaries.get(place) for place in range(len(sources))]


def _places_to_drop_early(outputs: Sequence[Tensor], sources: Sequence[Tensor]) -> list[int]:
    """The large weights, whose gradients are summarised while the pass is still running."""
    large = [place for place, each in enumerate(sources) if each.is_leaf and each.numel() >= LARGE]
    # A hand-written backward may ask autograd for these gradients itself, and needs them whole.
    # BackwardCFunction is the type of its node in autograd's graph.
    if large and any(isinstance(node, BackwardCFunction) for node in autograd_nodes(outputs)):
        return []
    return large


def summarised_by_backward(
    outputs: Sequence[Tensor], sources: Sequence[Tensor], summarise: Summarise
) -> list[Tensor | None]:
    """The same summaries through ``.grad``, which is all that reentrant checkpoints allow."""
    for source in sources:
        source.grad = None
    torch.autograd.backward(uneven_sums(outputs))
    return [
        None if source.grad is None else summarise(place, source.grad.to_dense())
        for place, source in enumerate(sources)
    ]


def largest_by_column(gradient: Tensor) -> Tensor:
    """The largest size in each column of a matrix, or in all of any other shape. NaN stays."""
    if not gradient.numel():
        return gradient.flatten()
    table = gradient if gradient.dim() == 2 else gradient.reshape(-1, 1)
    # This is table.abs().amax(0), without a copy of the table.
    return torch.maximum(table.amax(0), -table.amin(0))
