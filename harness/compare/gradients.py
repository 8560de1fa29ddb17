"""Computes the gradients of two compared models, in a shape in which they can be compared.

Both models take one backward pass from the same loss. The gradients of their inputs can be compared
directly. The gradients of their weights can be compared only if a *weight map* is known: a function
that computes the model's weights from the other model's. The chain rule through that function turns
the model's gradients into gradients for the other's weights.
"""

from collections.abc import Sequence
from contextlib import suppress

import torch
from torch import Tensor

from gnncheck.compare.shared_weights import MapFunction, Mapped
from gnncheck.compare.state import state_of
from gnncheck.generators.spec.batch import Level
from gnncheck.properties.engine.outputs import Output, Part
from gnncheck.reference.graphs.graph import Graph
from gnncheck.reference.graphs.libraries import to_array
from gnncheck.torch_models.torch_model import TorchModel

#: The slope of asinh is the same at y and at -y. Without this offset, the gradient of the loss
#: would not depend on the sign of an output.
_OFFSET = 0.3


def loss_of(*outputs: Tensor) -> Tensor:
    """A loss that ignores the outputs' order.

    A plain sum would be constant after a softmax, so each output first passes through asinh. That
    function is curved, and yet neither overflows nor goes flat on large outputs.
    """
    return torch.stack([(out[out.isfinite()] + _OFFSET).asinh().sum() for out in outputs]).sum()


def gradients_of_both(
    model: TorchModel, other: TorchModel, graphs: Sequence[Graph]
) -> tuple[Output, Output]:
    """The model's gradients and the other's, under the same keys, such as "the gradient of x".

    They cover the inputs that both models take. If there is a weight map, they also cover the
    other's weights.
    """
    mine, theirs = _BackwardPass(model, graphs), _BackwardPass(other, graphs)
    my_gradients, their_gradients = {}, {}
    for name, my_gradient in mine.of_inputs.items():
        their_gradient = theirs.of_inputs.get(name)
        if their_gradient is not None and their_gradient.numel() == my_gradient.numel():
            # Sort them, since the two models may take one input in different layouts.
            my_gradients[name] = my_gradient.flatten().sort().values
            their_gradients[name] = their_gradient.flatten().sort().values

    sharing = model.binding.shared_weights
    if isinstance(sharing, Mapped):
        with suppress(RuntimeError):  # A map that the user wrote may not be differentiable.
            for name, gradient in _through_the_map(mine, theirs, sharing.weight_map).items():
                my_gradients[name] = gradient
                their_gradients[name] = theirs.of_weights[name]
    return _as_output(my_gradients), _as_output(their_gradients)


def _as_output(gradients: dict[str, Tensor]) -> Output:
    """Each gradient as a single row, like an output for a whole graph."""
    return {
        f"the gradient of {name}": Part(Level.GRAPH, to_array(each).astype(float).reshape(1, -1))
        for name, each in gradients.items()
    }


class _BackwardPass:
    """One call of a model, followed by a backward pass.

    Attributes:
        state: the tensors of the copy that was called, by name.
        of_inputs, of_weights: the gradients of the inputs and of the trainable weights, by name.
    """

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
        self.of_inputs = {name: _take_gradient(tensor) for name, tensor in inputs}
        # A weight that layers share has several names, and must count once. Any name will do.
        last_names = {id(each): name for name, each in self.state.items() if each.requires_grad}
        self.of_weights = {name: _take_gradient(self.state[name]) for name in last_names.values()}


def _take_gradient(tensor: Tensor) -> Tensor:
    """The tensor's gradient, or zeros if it has none. This clears ``tensor.grad``."""
    gradient, tensor.grad = tensor.grad, None
    return torch.zeros_like(tensor).cpu() if gradient is None else gradient.to_dense().cpu()


def _through_the_map(
    mine: _BackwardPass, theirs: _BackwardPass, weight_map: MapFunction
) -> dict[str, Tensor]:
    """The gradient of the model's loss with respect to the other's weights.

    If the map sets ``mine = 2 * theirs``, the result is twice the gradient of the model's weight.
    """
    their_state = {name: tensor.detach().cpu() for name, tensor in theirs.state.items()}
    their_weights = {name: their_state[name].requires_grad_() for name in theirs.of_weights}
    if not their_weights:
        return {}
    trainable = {id(mine.state[name]) for name in mine.of_weights}
    with torch.enable_grad():
        mapped = {
            name: each for name, each in weight_map(their_state).items() if each.requires_grad
        }
        # Differentiating the sum of weight times gradient is a vector-Jacobian product.
        products = [
            (mapped[name] * gradient).sum()
            for name, gradient in mine.of_weights.items()
            if name in mapped
        ]
        gradients = _gradients_of_sum(products, their_weights)

        # The map may also fill a frozen weight or a running mean, which gets no gradient. Any of
        # the other's weights that goes there would lack a share of its gradient, so is left out.
        # Differentiating those tensors' sums shows which of the other's weights they came from.
        untrainable = [
            tensor.sum() for name, tensor in mapped.items() if id(mine.state[name]) not in trainable
        ]
        incomplete = _gradients_of_sum(untrainable, their_weights)
    return {name: gradient for name, gradient in gradients.items() if name not in incomplete}


def _gradients_of_sum(scalars: Sequence[Tensor], weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """The gradient of the scalars' sum, for each of the weights that they were computed from."""
    if not scalars:
        return {}
    found = torch.autograd.grad(
        scalars, list(weights.values()), allow_unused=True, retain_graph=True
    )
    return {name: each for name, each in zip(weights, found, strict=True) if each is not None}
