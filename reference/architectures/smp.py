"""Structural message passing, SMP (Vignac et al. 2020): one-hot ids, handled equivariantly."""

import torch
from torch import Tensor, nn

from gnncheck.reference.architectures.pair_network import PairNetwork
from gnncheck.reference.limits import MAX_MEMORY
from gnncheck.reference.ops.aggregation import group_sizes
from gnncheck.reference.ops.inputs import check_positive, check_shape, checked_edges
from gnncheck.reference.ops.neighbour_sum import neighbour_sum
from gnncheck.reference.ops.network import Activation, activation_class
from gnncheck.reference.ops.stacks import Stack, by_node


class SMPLayer(nn.Module):
    """U_i' = (Û_i + M_i + Û_i W₄ ⊙ M_i W₅)/d̄, where M_i = Σ_{j∈N(i)} Û_j.

    Node i holds the n × c matrix U_i, with a row for each node. With m the mean of its rows,
    Û_i = U_i W₁ + 1(m W₂) + e_i(m W₃), each term with a bias. d̄ is the graph's mean degree, or 1
    if that is more.

    Shapes: ``u`` is ``[B, n, n, in_channels]``, with U_i at ``u[b, i]``, and in ``edge_index``
    node v of graph b is b·n + v. The result is ``[B, n, n, out_channels]``.
    """

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        check_positive(in_channels=in_channels, out_channels=out_channels)
        self.in_channels = in_channels
        self.each_row, self.all_rows, self.own_row = (
            nn.Linear(in_channels, out_channels) for _ in range(3)
        )
        self.own_factor, self.message_factor = (
            nn.Linear(out_channels, out_channels, bias=False) for _ in range(2)
        )

    def forward(self, u: Tensor, edge_index: Tensor) -> Tensor:
        check_shape("u", u, "graphs", "n", "n", self.in_channels)
        count, n = u.shape[:2]
        source, target = checked_edges(edge_index, count * n)
        mean = u.mean(2)
        own = self.each_row(u) + self.all_rows(mean).unsqueeze(2)
        own.diagonal(dim1=1, dim2=2).add_(self.own_row(mean).mT)
        messages = neighbour_sum(own.flatten(2).flatten(0, 1), source, target).view(own.shape)
        total: Tensor = own + messages + self.own_factor(own) * self.message_factor(messages)
        degree = (group_sizes(target // n, count).double() / n).clamp(min=1)
        return total / degree.to(total.dtype).view(count, 1, 1, 1)


class SMP(PairNetwork):
    """``num_layers`` of :class:`SMPLayer`, each followed by the activation.

    U_i starts as zero but for row i, which is [1, x_i]. See :class:`PairNetwork` for the shapes.
    """

    states_a_layer = 9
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
        self.activation = activation_class(activation)()
        self.layers = nn.ModuleList(
            SMPLayer(width, hidden_channels) for width in self.input_widths(in_channels + 1)
        )

    def embed_pairs(self, x: Tensor, stack: Stack) -> Tensor:
        own_rows = torch.cat([torch.ones_like(x[..., :1]), x], dim=-1)
        u = own_rows.mT.diag_embed(dim1=1, dim2=2)
        for layer in self.layers:
            u = self.activation(layer(u, stack.edge_index))
        return u.movedim(-1, 1)

    def embed_nodes(self, x: Tensor, edge_index: Tensor, batch: Tensor | None = None) -> Tensor:
        """Each node's own row beside its row mean, ``[n, 2 · hidden_channels]``."""
        stacks, _ = self.stacks(x, edge_index, batch)
        states = (self.embed_pairs(x[stack.nodes], stack) for stack in stacks)
        rows = [torch.cat([u.diagonal(dim1=2, dim2=3), u.mean(3)], dim=1).mT for u in states]
        return by_node(stacks, rows, x.new_zeros(len(x), 2 * self.hidden_channels))
