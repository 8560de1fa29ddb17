"""The provably powerful graph network, PPGN (Maron et al. 2019), also called the 3-WL GNN."""

from math import sqrt

import torch
from torch import Tensor, nn

from gnncheck.reference.architectures.pair_network import (
    EntrywiseLinear,
    PairNetwork,
    pair_channels,
    standardised,
)
from gnncheck.reference.graphs.convert import to_array, to_tensor
from gnncheck.reference.graphs.graph import Graph
from gnncheck.reference.isomorphism.patterns import as_pattern
from gnncheck.reference.isomorphism.substructures import edge_counts
from gnncheck.reference.limits import MAX_MEMORY
from gnncheck.reference.ops.inputs import check_positive, check_shape
from gnncheck.reference.ops.network import Activation, activation_class, mlp
from gnncheck.reference.ops.stacks import Stack


class PPGNLayer(nn.Module):
    """X' = m₃([X, m₁(X) m₂(X)]), with a matrix product in each channel.

    m₁ and m₂ are MLPs on each entry's channels, and m₃ is linear.

    Args:
        normalize: standardise each channel of the product within its graph. Without that, the
            product grows with n.
        gain: the weights of m₁ and m₂ start with the standard deviation gain/√fan_in.

    Shapes: ``[B, in_channels, n, n]`` to ``[B, out_channels, n, n]``.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        activation: Activation = "tanh",
        normalize: bool = False,
        gain: float = 1.0,
    ) -> None:
        super().__init__()
        check_positive(in_channels=in_channels, out_channels=out_channels)
        self.in_channels, self.normalize = in_channels, normalize
        self.left, self.right = (
            mlp(in_channels, out_channels, out_channels, activation, EntrywiseLinear).append(
                activation_class(activation)()
            )
            for _ in range(2)
        )
        self.mix = EntrywiseLinear(in_channels + out_channels, out_channels)
        for linear in self.modules():
            if isinstance(linear, nn.Linear):
                scale = 1 if linear is self.mix else gain
                nn.init.normal_(linear.weight, std=scale / sqrt(linear.in_features))

    def forward(self, state: Tensor) -> Tensor:
        check_shape("state", state, "graphs", self.in_channels, "n", "n")
        product = self.left(state) @ self.right(state)
        product = standardised(product) if self.normalize else product
        result: Tensor = self.mix(torch.cat([state, product], dim=1))
        return result


class PPGN(PairNetwork):
    """``num_layers`` of :class:`PPGNLayer`. See :class:`PairNetwork` for the shapes.

    Args:
        edge_pattern: a pattern, such as ``"clique4"``. A further input channel then holds
            log(1 + c) for each edge that lies in c copies of it, which goes past ``fwl2``.
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        num_layers: int,
        out_channels: int | None = None,
        *,
        activation: Activation = "tanh",
        normalize: bool = True,
        gain: float = 1.0,
        edge_pattern: str | Graph | None = None,
        max_memory: float = MAX_MEMORY,
    ) -> None:
        super().__init__(
            in_channels, hidden_channels, num_layers, out_channels, activation, max_memory
        )
        self.edge_pattern = None if edge_pattern is None else as_pattern(edge_pattern)
        self.layers = nn.Sequential().extend(
            PPGNLayer(width, hidden_channels, activation=activation, normalize=normalize, gain=gain)
            for width in self.input_widths(in_channels + 2 + (edge_pattern is not None))
        )

    def embed_pairs(self, x: Tensor, stack: Stack) -> Tensor:
        state = pair_channels(x, stack)
        if self.edge_pattern is not None:
            union = Graph(stack.nodes.numel(), to_array(stack.edge_index), directed=True)
            counts = to_tensor(edge_counts(union, self.edge_pattern), device=x.device)
            source, target = stack.edge_index
            channel = stack.matrices(source, target, counts.double().log1p().to(x.dtype))
            state = torch.cat([state, channel.unsqueeze(1)], dim=1)
        result: Tensor = self.layers(state)
        return result
