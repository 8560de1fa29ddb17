"""The sparse WL-GNN, δ-2-LWL (Morris et al. 2020): GIN on ordered pairs of nodes."""

import torch
from torch import Tensor, nn

from gnncheck.reference.architectures.pair_network import PairNetwork
from gnncheck.reference.lectures.gin import GINLayer
from gnncheck.reference.limits import MAX_MEMORY
from gnncheck.reference.ops.inputs import check_positive, check_shape
from gnncheck.reference.ops.network import Activation, activation_class, mlp
from gnncheck.reference.ops.stacks import Stack


class SparseWLLayer(nn.Module):
    """h' = MLP([GIN₁(h), GIN₂(h)]), where GIN_p sums over the moves of position p to a neighbour.

    So GIN₁ adds h(w, v) over w ∈ N(u) to the pair (u, v), and GIN₂ adds h(u, w) over w ∈ N(v).

    Shapes: ``h`` is ``[B, n, n, in_channels]``, and in ``edge_index`` node v of graph b is
    b·n + v. The result is ``[B, n, n, out_channels]``.
    """

    def __init__(
        self, in_channels: int, out_channels: int, *, activation: Activation = "tanh"
    ) -> None:
        super().__init__()
        check_positive(in_channels=in_channels, out_channels=out_channels)
        self.in_channels = in_channels

        def block(width: int) -> nn.Sequential:
            layers = mlp(width, out_channels, out_channels, activation)
            return layers.append(activation_class(activation)())

        # The MLPs stand apart because a sum takes a whole row of pairs as one node's features.
        self.sums = nn.ModuleList(GINLayer(nn.Identity(), 0.5, train_eps=True) for _ in range(2))
        self.first, self.second = block(in_channels), block(in_channels)
        self.merge = block(2 * out_channels)

    def forward(self, h: Tensor, edge_index: Tensor) -> Tensor:
        check_shape("h", h, "graphs", "n", "n", self.in_channels)
        first, second = (
            gin(pairs.flatten(2).flatten(0, 1), edge_index).view(h.shape)
            for gin, pairs in zip(self.sums, (h, h.transpose(1, 2)), strict=True)
        )
        both = torch.cat([self.first(first), self.second(second).transpose(1, 2)], dim=-1)
        result: Tensor = self.merge(both)
        return result


class SparseWLGNN(PairNetwork):
    """``num_layers`` of :class:`SparseWLLayer`. See :class:`PairNetwork` for the shapes.

    The pair (u, v) starts from x_u, x_v, and whether u and v are equal or adjacent.
    """

    states_at_start = 14
    sends_rows = True

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        num_layers: int,
        out_channels: int | None = None,
        *,
        activation: Activation = "tanh",
        max_memory: float = MAX_MEMORY,
    ) -> None:
        super().__init__(
            in_channels, hidden_channels, num_layers, out_channels, activation, max_memory
        )
        self.layers = nn.ModuleList(
            SparseWLLayer(width, hidden_channels, activation=activation)
            for width in self.input_widths(2 * in_channels + 2)
        )

    def embed_pairs(self, x: Tensor, stack: Stack) -> Tensor:
        adjacent = stack.adjacency(x.dtype).unsqueeze(-1)
        equal = torch.ones_like(x[..., 0]).diag_embed().unsqueeze(-1)
        h = torch.cat([*torch.broadcast_tensors(x[:, :, None], x[:, None]), equal, adjacent], -1)
        for layer in self.layers:
            h = layer(h, stack.edge_index)
        return h.movedim(-1, 1)
