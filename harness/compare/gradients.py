"""The gradients of two compared models, laid out so that they can be compared."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from gnncheck.compare.shared_weights import Mapped
from gnncheck.compare.state import state_of
from gnncheck.generators.spec.batch import Level
from gnncheck.properties.engine.outputs import Output, Part
from gnncheck.reference.graphs.graph import Graph
from gnncheck.reference.graphs.libraries import to_array
from gnncheck.torch_models.torch_model import TorchModel

#: Without it the loss would be odd, and its gradient blind to the sign of the outputs.
_OFFSET = 0.3


def loss_of(*outputs: Tensor) -> Tensor:
    """A loss that no layout changes. It is curved: a plain sum has no gradient after a softmax."""
    return torch.stack([(out[out.isfinite()] + _OFFSET).asinh().sum() for out in outputs]).sum()


class _Backward:
    """One backward pass. It keeps the gradients of the inputs, and of the weights by name."""

    def __init__(self, model: TorchModel, graphs: Sequence[Graph]) -> None:
        copy = model.copy_for_a_call()
        self.state = state_of(copy)
        outputs, inputs = model.differentiable_call(copy, graphs)
        try:
            if outputs:
                with torch.enable_grad():
                    loss_of(*outputs).backward()
        except Exception as error:
            raise model.caller.blame(error, graphs, in_backward=True) from error
        self.of_inputs = {name: _taken_gradient(tensor) for name, tensor in inputs}
        # Tied weights have several names, and are taken once, under the last.
        trained = {
            id(each): (name, each) for name, each in self.state.items() if each.requires_grad
        }
        self.of_weights = {name: _taken_gradient(tensor) for name, tensor in trained.values()}


def _taken_gradient(tensor: Tensor) -> Tensor:
    """The tensor's gradient, or zeros if it has none. This clears ``tensor.grad``."""
    gradient, tensor.grad = tensor.grad, None
    return torch.zeros_like(tensor).cpu() if gradient is None else gradient.to_dense().cpu()


def gradients_of_both(
    model: TorchModel, other: TorchModel, graphs: Sequence[Graph]
) -> tuple[Output, Output]:
    """Each model's gradients: of the inputs that both take, and of the weights if they are mapped.

    Those of the weights go by the other's names.
    """
    mine, theirs = _Backward(model, graphs), _Backward(other, graphs)
    pairs = {}
    for name, gradient in mine.of_inputs.items():
        if name in theirs.of_inputs and gradient.numel() == theirs.of_inputs[name].numel():
            # Sorted, since the two may lay one input out in different ways.
            both = gradient, theirs.of_inputs[name]
            pairs[name] = [each.flatten().sort().values for each in both]
    shared = model.binding.shared_weights
    if isinstance(shared, Mapped):
        with suppress(RuntimeError):  # The user's own map may not be differentiable.
            for name, gradient in _pulled_back(mine, theirs, shared).items():
                pairs[name] = [gradient, theirs.of_weights[name]]

    def side(place: int) -> Output:
        return {
            f"the gradient of {name}": Part(Level.GRAPH, _as_row(both[place]))
            for name, both in pairs.items()
        }

    return side(0), side(1)


def _as_row(tensor: Tensor) -> np.ndarray:
    return to_array(tensor).astype(float).reshape(1, -1)


def _pulled_back(mine: _Backward, theirs: _Backward, shared: Mapped) -> dict[str, Tensor]:
    """The model's gradients for the other's weights, by the chain rule through the map.

    The map computes my weights from theirs. If it sets ``mine = 2 * theirs``, the result is twice
    my gradient. A weight of theirs that feeds a statistic or a frozen weight of mine is left out,
    as a part of its gradient is lost.
    """
    state = {name: each.detach().cpu() for name, each in theirs.state.items()}
    sources = {name: state[name].requires_grad_() for name in theirs.of_weights}
    if not sources:
        return {}
    with torch.enable_grad():
        mapped = {n: each for n, each in shared.weight_map(state).items() if each.requires_grad}
        trained = {id(mine.state[name]) for name in mine.of_weights}
        untrained = [each.sum() for n, each in mapped.items() if id(mine.state[n]) not in trained]
        terms = [(mapped[n] * each).sum() for n, each in mine.of_weights.items() if n in mapped]
        if not terms:
            return {}
        their_weights = list(sources.values())
        found = torch.autograd.grad(terms, their_weights, allow_unused=True, retain_graph=True)
        feeding_untrained = _names_feeding(untrained, sources)
    return {
        name: gradient
        for name, gradient in zip(sources, found, strict=True)
        if gradient is not None and name not in feeding_untrained
    }


def _names_feeding(scalars: Sequence[Tensor], sources: dict[str, Tensor]) -> set[str]:
    """The names of the sources from which any of the scalars was computed."""
    if not scalars:
        return set()
    gradients = torch.autograd.grad(scalars, list(sources.values()), allow_unused=True)
    return {name for name, each in zip(sources, gradients, strict=True) if each is not None}
