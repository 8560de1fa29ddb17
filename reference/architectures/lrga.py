"""Low-rank global attention, LRGA (Puny et al. 2020)."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from gnncheck.reference.lectures.aggregation_readout import readout
from gnncheck.reference.lectures.gin import GINLayer
from gnncheck.reference.ops.inputs import check_features, check_positive
from gnncheck.reference.ops.network import Activation, Network, activation_class, mlp
from gnncheck.reference.ops.stacks import by_node, split_by_size


class LowRankAttention(nn.Module):
    """[U(VᵀZ)/η, T] within each graph, in memory linear in n: UVᵀ is never formed.

    U, V, Z and T are each ReLU(XW + b) with ``rank`` columns, and η = (1ᵀU)(Vᵀ1)/n + 1e-6.

    Shapes: ``x`` is ``[n, in_channels]`` and ``batch`` is ``[n]``. The result is ``[n, 2 · rank]``.
    """

    def __init__(self, in_channels: int, rank: int) -> None:
        super().__init__()
        check_positive(in_channels=in_channels, rank=rank)
        self.in_channels, self.rank = in_channels, rank
        self.factors = nn.Linear(in_channels, 4 * rank)

    def forward(self, x: Tensor, batch: Tensor | None = None) -> Tensor:
        check_features(x, self.in_channels)
        factors, t = self.factors(x).relu().split([3 * self.rank, self.rank], dim=1)
        stacks, _ = split_by_size(x, None, batch)
        # Sums over a whole graph would overflow in half precision.
        factors = factors.to(torch.promote_types(factors.dtype, torch.float32))
        attended = []
        for stack in stacks:
            u, v, z = factors[stack.nodes].chunk(3, dim=-1)
            eta = (u.mean(1) * v.sum(1)).sum(-1) + 1e-6
            attended.append(u @ (v.mT @ z / eta.view(-1, 1, 1)))
        return torch.cat([by_node(stacks, attended, torch.zeros_like(t)), t], dim=1)


class LRGALayer(nn.Module):
    """X' = Linear([X, U(VᵀZ)/η, T, GNN(X)]). See :class:`LowRankAttention`.

    Args:
        gnn: takes ``x`` and ``edge_index``, and gives ``out_channels``. By default a GIN layer.

    Shapes: ``x`` is ``[n, in_channels]``, ``edge_index`` is ``[2, E]`` and ``batch`` is ``[n]``.
    The result is ``[n, out_channels]``.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        rank: int = 8,
        gnn: Callable[[Tensor, Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__()
        check_positive(out_channels=out_channels)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.attention = LowRankAttention(in_channels, rank)
        if gnn is None:
            gnn = GINLayer(mlp(in_channels, out_channels, out_channels, "silu"))
        self.gnn = gnn
        self.mix = nn.Linear(in_channels + 2 * rank + out_channels, out_channels)

    def forward(self, x: Tensor, edge_index: Tensor, batch: Tensor | None = None) -> Tensor:
        parts = [x, self.attention(x, batch), self.gnn(x, edge_index)]
        result: Tensor = self.mix(torch.cat(parts, dim=1))
        return result


class LRGA(Network):
    """``num_layers`` of :class:`LRGALayer`, each followed by the activation, then MLP(Σ_i h_i).

    Shapes: as in :class:`~gnncheck.reference.lectures.gin.GIN`.
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        num_layers: int,
        out_channels: int | None = None,
        *,
        rank: int = 8,
        activation: Activation = "silu",
    ) -> None:
        super().__init__(in_channels, hidden_channels, num_layers, out_channels)
        self.activation = activation_class(activation)()
        self.layers = nn.ModuleList(
            LRGALayer(width, hidden_channels, rank) for width in self.input_widths(in_channels)
        )
        self.head = mlp(hidden_channels, hidden_channels, self.out_channels, activation)

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor,
        batch: Tensor | None = None,
        batch_size: int | None = None,
    ) -> Tensor:
        for layer in self.layers:
            x = self.activation(layer(x, edge_index, batch))
        y: Tensor = self.head(readout(x, batch, "sum", batch_size))
        return y
