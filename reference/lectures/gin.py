"""The graph isomorphism network, GIN (Xu et al. 2019)."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from gnncheck.reference.errors import InputError
from gnncheck.reference.lectures.aggregation_readout import readout
from gnncheck.reference.ops.aggregation import AGGREGATORS, aggregate
from gnncheck.reference.ops.inputs import check_choice, check_features, checked_edges
from gnncheck.reference.ops.neighbour_sum import neighbour_sum
from gnncheck.reference.ops.network import Network, mlp


class GINLayer(nn.Module):
    """h'_i = MLP((1 + ε) h_i + Σ_{j∈N(i)} h_j), where N(i) holds the sources of the edges into i.

    Args:
        mlp: any module or function on ``[n, d]``, as for PyG's ``GINConv``.
        train_eps: learn ε, starting from ``eps``.
        aggr: ``"mean"`` or ``"max"`` in place of the sum gives the weaker variants. No
            neighbours give 0.

    Shapes: ``x`` is ``[n, d]`` and ``edge_index`` is ``[2, E]``. The result has one row per node.
    """

    def __init__(
        self,
        mlp: Callable[[Tensor], Tensor],
        eps: float = 0.0,
        train_eps: bool = False,
        aggr: str = "sum",
    ) -> None:
        super().__init__()
        if not callable(mlp):
            raise InputError(f"mlp must be a module, such as nn.Linear(4, 8); got {mlp!r}")
        check_choice("aggr", aggr, AGGREGATORS)
        self.mlp, self.aggr = mlp, aggr
        # A fixed ε stays a Python float, so that it loses no digits in any dtype.
        self.eps = nn.Parameter(torch.tensor(float(eps))) if train_eps else float(eps)
        first = mlp[0] if isinstance(mlp, nn.Sequential) and len(mlp) else mlp
        self._width = (first.in_features if isinstance(first, nn.Linear) else 0) or "channels"

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        check_features(x, self._width)
        source, target = checked_edges(edge_index, len(x))
        if self.aggr == "sum":
            neighbours = neighbour_sum(x, source, target)
        else:
            neighbours = aggregate(x.index_select(0, source), target, len(x), self.aggr)
        if isinstance(self.eps, float):  # One pass over the features, in place of two.
            return self.mlp(neighbours.add(x, alpha=1 + self.eps))
        return self.mlp((1 + self.eps) * x + neighbours)


class GIN(Network):
    """``num_layers`` of :class:`GINLayer`, then the readout y = MLP(Σ_i h_i).

    Every MLP is Linear, ``activation``, Linear, and the layers' MLPs end in ``activation`` too.
    ``layer`` may be anything that is built as ``GINLayer`` is.

    Shapes: ``x`` is ``[n, in_channels]``, ``edge_index`` is ``[2, E]`` and ``batch`` is ``[n]``.
    The result is ``[graphs, out_channels]``, which defaults to ``hidden_channels``.
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        num_layers: int,
        out_channels: int | None = None,
        *,
        eps: float = 0.0,
        train_eps: bool = False,
        aggr: str = "sum",
        activation: Callable[[], nn.Module] = nn.ReLU,
        layer: Callable[..., nn.Module] = GINLayer,
    ) -> None:
        super().__init__(in_channels, hidden_channels, num_layers, out_channels)
        hidden = hidden_channels
        self.layers = nn.ModuleList(
            layer(mlp(width, hidden, hidden, activation).append(activation()), eps, train_eps, aggr)
            for width in self.input_widths(in_channels)
        )
        self.head = mlp(hidden, hidden, self.out_channels, activation)

    def embed_nodes(self, x: Tensor, edge_index: Tensor) -> Tensor:
        """The last layer's h, ``[n, hidden_channels]``."""
        for layer in self.layers:
            x = layer(x, edge_index)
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
