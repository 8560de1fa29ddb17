"""RingGNN (Chen et al. 2019): the equivariant linear maps, with matrix products between them."""

import torch
from torch import Tensor, nn

from gnncheck.reference.architectures.ign import IGNLayer
from gnncheck.reference.architectures.pair_network import PairNetwork, pair_channels, standardised
from gnncheck.reference.limits import MAX_MEMORY
from gnncheck.reference.ops.network import Activation, activation_class
from gnncheck.reference.ops.stacks import Stack


class RingLayer(nn.Module):
    """X' = σ(k₁ L₁(X) + k₂ L₂(X) L₃(X)), each L an :class:`IGNLayer`, with k₁ and k₂ learned.

    Args:
        normalize: standardise each channel of the product within its graph. Without that, the
            product grows with n.

    Shapes: ``[B, in_channels, n, n]`` to ``[B, out_channels, n, n]``.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        activation: Activation = "tanh",
        normalize: bool = False,
    ) -> None:
        super().__init__()
        self.maps = IGNLayer(in_channels, 3 * out_channels)  # L₁, L₂ and L₃, side by side.
        self.k = nn.Parameter(torch.tensor([1.0, 0.5]))
        self.activation, self.normalize = activation_class(activation)(), normalize

    def forward(self, state: Tensor) -> Tensor:
        linear, left, right = self.maps(state).chunk(3, dim=1)
        product = standardised(left @ right) if self.normalize else left @ right
        result: Tensor = self.activation(self.k[0] * linear + self.k[1] * product)
        return result


class RingGNN(PairNetwork):
    """``num_layers`` of :class:`RingLayer`. See :class:`PairNetwork` for the shapes."""

    states_a_layer = 16

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        num_layers: int,
        out_channels: int | None = None,
        *,
        activation: Activation = "tanh",
        normalize: bool = True,
        max_memory: float = MAX_MEMORY,
    ) -> None:
        super().__init__(
            in_channels, hidden_channels, num_layers, out_channels, activation, max_memory
        )
        self.layers = nn.Sequential().extend(
            RingLayer(width, hidden_channels, activation=activation, normalize=normalize)
            for width in self.input_widths(in_channels + 2)
        )

    def embed_pairs(self, x: Tensor, stack: Stack) -> Tensor:
        state: Tensor = self.layers(pair_channels(x, stack))
        return state
