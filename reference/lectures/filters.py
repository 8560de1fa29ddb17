"""The graph filter, and the GNN layer that is a filter and an activation."""

from collections.abc import Callable
from math import sqrt

import torch
from torch import Tensor, nn

from gnncheck.reference.errors import InputError
from gnncheck.reference.ops.inputs import check_choice, check_features, check_positive, check_shape
from gnncheck.reference.ops.neighbour_sum import neighbour_sum
from gnncheck.reference.ops.shift import SHIFTS, shift_entries


def graph_filter(shift: Tensor, x: Tensor, weight: Tensor) -> Tensor:
    """Y = Σ_{k<K} Sᵏ X H_k, for any square S, dense or sparse.

    Shapes: ``shift`` is ``[n, n]``, ``x`` is ``[n, d_in]``, ``weight`` is ``[K, d_in, d_out]`` and
    the result is ``[n, d_out]``.
    """
    check_features(x)
    check_shape("the shift operator", shift, len(x), len(x))
    check_shape("weight", weight, "taps", x.shape[1], "out_channels")
    if not len(weight):
        raise InputError("a filter needs at least one tap, but weight is empty")
    return _sum_taps(shift.matmul, x, weight)


def _sum_taps(shifted: Callable[[Tensor], Tensor], x: Tensor, weight: Tensor) -> Tensor:
    # Sᵏ fills in as k grows, so it is never formed: each tap shifts the features once more.
    y = x @ weight[0]
    for tap in weight[1:]:
        x = shifted(x)
        y = y + x @ tap
    return y


class GraphFilter(nn.Module):
    """Y = Σ_{k<K} Sᵏ X H_k, with S made from the edge list and never stored as a matrix.

    Args:
        taps: K. The filter sees K - 1 hops.
        shift: which S, as in :func:`~gnncheck.reference.ops.shift.shift_operator`.

    Shapes: ``x`` is ``[n, in_channels]``, ``edge_index`` is ``[2, E]``, ``edge_weight`` is ``[E]``
    and the result is ``[n, out_channels]``.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        taps: int = 3,
        shift: str = "normalized_adjacency",
    ) -> None:
        super().__init__()
        check_positive(in_channels=in_channels, out_channels=out_channels, taps=taps)
        check_choice("shift", shift, SHIFTS)
        self.in_channels, self.out_channels, self.shift = in_channels, out_channels, shift
        self.weight = nn.Parameter(torch.empty(taps, in_channels, out_channels))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=1 / sqrt(len(self.weight) * self.in_channels))

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        check_features(x, self.in_channels)
        entries = shift_entries(edge_index, len(x), self.shift, edge_weight, x.dtype)
        return _sum_taps(lambda features: neighbour_sum(features, *entries), x, self.weight)

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, {len(self.weight)}, {self.shift!r}"


class GNNLayer(GraphFilter):
    """X' = σ(Σ_{k<K} Sᵏ X H_k): a :class:`GraphFilter`, then ``activation`` on every entry."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        taps: int = 3,
        shift: str = "normalized_adjacency",
        activation: Callable[[Tensor], Tensor] = torch.relu,
    ) -> None:
        super().__init__(in_channels, out_channels, taps, shift)
        self.activation = activation

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        return self.activation(super().forward(x, edge_index, edge_weight))
