"""Principal neighbourhood aggregation, PNA (Corso et al. 2020)."""

import torch
from torch import Tensor, nn

from gnncheck.reference.errors import InputError
from gnncheck.reference.lectures.aggregation_readout import readout
from gnncheck.reference.ops.aggregation import aggregate, group_sizes
from gnncheck.reference.ops.inputs import check_features, check_positive, checked_edges
from gnncheck.reference.ops.network import Activation, Network, activation_class, mlp

#: As in PyG, a variance up to this counts as none. The root's slope is unbounded near zero.
_NO_VARIANCE = 1e-5


def pna_aggregates(values: Tensor, group: Tensor, num_groups: int) -> Tensor:
    """``[num_groups, 4, d]``: the mean, std, min and max of each group's rows, or zeros."""
    mean = aggregate(values, group, num_groups, "mean")
    # Centred first: E[v²] - E[v]² would lose every digit to a large mean.
    wide = torch.promote_types(values.dtype, torch.float32)
    squares = (values - mean.index_select(0, group)).to(wide).square()
    variance = aggregate(squares, group, num_groups, "mean")
    std = variance.clamp(min=_NO_VARIANCE).sqrt() * (variance > _NO_VARIANCE)
    extremes = [aggregate(values, group, num_groups, aggr) for aggr in ("min", "max")]
    return torch.stack([mean, std.to(mean.dtype), *extremes], dim=1)


class PNALayer(nn.Module):
    """x'_i = Linear([x_i, a_i, s a_i, a_i/s]), where s = log(d_i + 1)/δ.

    a_i holds the mean, std, min and max of the messages Linear([x_i ‖ x_j]) over j ∈ N(i), or
    zeros where there are none. The std is the population's. In 1/s a degree of 0 counts as 1.

    Args:
        delta: δ, usually the mean of log(d + 1) over the training set's nodes.

    Shapes: ``x`` is ``[n, in_channels]`` and ``edge_index`` is ``[2, E]``. The result is
    ``[n, out_channels]``.
    """

    def __init__(self, in_channels: int, out_channels: int, delta: float = 1.0) -> None:
        super().__init__()
        check_positive(in_channels=in_channels, out_channels=out_channels)
        if not delta > 0:
            raise InputError(f"delta must be positive, got {delta!r}")
        self.in_channels, self.out_channels, self.delta = in_channels, out_channels, float(delta)
        self.message = nn.Linear(2 * in_channels, in_channels)
        self.update = nn.Linear(13 * in_channels, out_channels)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        check_features(x, self.in_channels)
        source, target = checked_edges(edge_index, len(x))
        linear = nn.functional.linear
        degree = group_sizes(target, len(x)).unsqueeze(1)

        # A message is a term of i plus a term of j. So the linear map runs on nodes, not edges,
        # and i's term only shifts the mean, the min and the max.
        of_target, of_source = self.message.weight.chunk(2, dim=1)
        shift = linear(x, of_target, self.message.bias) * (degree > 0)
        pooled = pna_aggregates(linear(x, of_source).index_select(0, source), target, len(x))
        pooled = pooled + torch.stack([shift, torch.zeros_like(shift), shift, shift], dim=1)

        # Scaling commutes with the linear map, so the twelve are never written out.
        own, *blocks = self.update.weight.split([self.in_channels, *[4 * self.in_channels] * 3], 1)
        plain, amplified, attenuated = (linear(pooled.flatten(1), block) for block in blocks)
        s = (degree.clamp(min=1).double().log1p() / self.delta).to(plain.dtype)
        return linear(x, own, self.update.bias) + plain + amplified * s + attenuated / s

    def extra_repr(self) -> str:
        return f"delta={self.delta:g}"


class PNA(Network):
    """``num_layers`` of :class:`PNALayer`, each followed by the activation, then MLP(Σ_i h_i).

    Shapes: as in :class:`~gnncheck.reference.lectures.gin.GIN`.
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        num_layers: int,
        out_channels: int | None = None,
        *,
        delta: float = 1.0,
        activation: Activation = "silu",
    ) -> None:
        super().__init__(in_channels, hidden_channels, num_layers, out_channels)
        self.activation = activation_class(activation)()
        self.layers = nn.ModuleList(
            PNALayer(width, hidden_channels, delta) for width in self.input_widths(in_channels)
        )
        self.head = mlp(hidden_channels, hidden_channels, self.out_channels, activation)

    def embed_nodes(self, x: Tensor, edge_index: Tensor) -> Tensor:
        """The last layer's h, ``[n, hidden_channels]``."""
        for layer in self.layers:
            x = self.activation(layer(x, edge_index))
        return x

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor,
        batch: Tensor | None = None,
        batch_size: int | None = None,
    ) -> Tensor:
        y: Tensor = self.head(readout(self.embed_nodes(x, edge_index), batch, "sum", batch_size))
        return y
