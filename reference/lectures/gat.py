"""Graph attention (Veličković et al. 2018)."""

from collections.abc import Callable
from math import sqrt

import torch
from torch import Tensor, nn

from gnncheck.reference.ops.activation import leaky_relu
from gnncheck.reference.ops.aggregation import aggregate, group_softmax
from gnncheck.reference.ops.inputs import check_features, check_positive, checked_edges
from gnncheck.reference.ops.neighbour_sum import neighbour_sum


class GATLayer(nn.Module):
    """x'_i = σ(Σ_{j∈N(i)} α_ij x_j H), with α_i = softmax over N(i) of ρ(a·[x_i H' ‖ x_j H']).

    N(i) holds the sources of the edges into i, and ρ is the leaky ReLU. No self-loops are added,
    so a node without neighbours gets σ(0).

    Args:
        heads: how many copies, each with its own H, H' and a, run side by side.
        concat: join the heads' outputs, or else average them.
        tied: use H as H', as PyG's ``GATConv`` does.
        activation: σ, or None for the identity.

    Attributes:
        weight: H, ``[heads, in_channels, out_channels]``.
        score_weight: H', of the same shape. None when tied.
        att: a, ``[heads, 2 * out_channels]``. Its first half meets x_i, the receiver.

    Shapes: ``x`` is ``[n, in_channels]`` and ``edge_index`` is ``[2, E]``. The result is
    ``[n, heads * out_channels]``, or ``[n, out_channels]`` without ``concat``.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        heads: int = 1,
        *,
        concat: bool = True,
        negative_slope: float = 0.2,
        tied: bool = False,
        activation: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__()
        check_positive(in_channels=in_channels, out_channels=out_channels, heads=heads)
        self.in_channels, self.out_channels, self.heads = in_channels, out_channels, heads
        self.concat, self.negative_slope, self.activation = concat, negative_slope, activation
        self.weight = nn.Parameter(torch.empty(heads, in_channels, out_channels))
        self.score_weight = None if tied else nn.Parameter(torch.empty_like(self.weight))
        self.att = nn.Parameter(torch.empty(heads, 2 * out_channels))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for parameter in self.parameters():
            nn.init.normal_(parameter, std=1 / sqrt(parameter.shape[1]))

    def forward(
        self, x: Tensor, edge_index: Tensor, return_attention_weights: bool = False
    ) -> Tensor | tuple[Tensor, tuple[Tensor, Tensor]]:
        """The new features, and on request ``(edge_index, α)`` with α of shape ``[E, heads]``."""
        check_features(x, self.in_channels)
        source, target = checked_edges(edge_index, len(x))
        # a·[x_i H' ‖ x_j H'] = x_i (H' a₁) + x_j (H' a₂): two numbers a node, and one sum an edge.
        score_weight = self.weight if self.score_weight is None else self.score_weight
        scorers = torch.bmm(self.att.view(self.heads, 2, -1), score_weight.mT)
        receiving, sending = (scorers.flatten(0, 1) @ x.T).view(self.heads, 2, len(x)).unbind(1)
        scores = receiving.index_select(1, target).add_(sending.index_select(1, source))
        scores = nn.functional.leaky_relu(scores.T.contiguous(), self.negative_slope)
        alpha = group_softmax(scores, target, len(x))

        values = x @ self.weight.transpose(0, 1).flatten(1)
        y = neighbour_sum(values.unflatten(1, (self.heads, -1)), source, target, alpha)
        y = y.flatten(1) if self.concat else y.mean(dim=1)
        if self.activation is not None:
            y = self.activation(y)
        return (y, (edge_index, alpha)) if return_attention_weights else y

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, heads={self.heads}"


def ratio_attention(
    scores: Tensor, target: Tensor, num_nodes: int, negative_slope: float = 0.2
) -> Tensor:
    """Attention as the lecture notes print it: each ρ(score) is first divided by its group's sum.

    Do not use it. That sum can be zero, which the claim ``gat.ratio_scores_defined`` shows.
    """
    rectified = leaky_relu(scores, negative_slope)
    ratios = rectified / aggregate(rectified, target, num_nodes)[target]
    return group_softmax(ratios, target, num_nodes)
