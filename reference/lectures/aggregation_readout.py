"""The aggregation readout: one answer for a graph, whatever its size and numbering."""

from math import sqrt

import torch
from torch import Tensor, nn

from gnncheck.reference.ops.aggregation import AGGREGATORS, aggregate
from gnncheck.reference.ops.inputs import (
    check_choice,
    check_features,
    check_positive,
    checked_batch,
)


def readout(
    x: Tensor, batch: Tensor | None = None, aggr: str = "sum", batch_size: int | None = None
) -> Tensor:
    """The sum, mean, max, min or median of each graph's rows of ``x``, column by column.

    The median of an even count is the lower middle value, as in torch and PyG.

    Shapes: ``x`` is ``[n, d]``, ``batch`` is ``[n]`` and the result is ``[graphs, d]``. Give
    ``batch_size`` if the last graphs may have no nodes; such a graph gets zeros.
    """
    check_choice("aggr", aggr, AGGREGATORS)
    check_features(x)
    return aggregate(x, *checked_batch(batch, x, batch_size), aggr)


class AggregationReadout(nn.Module):
    """y = aggr(XC), with C of shape ``[in_channels, out_channels]``. See :func:`readout`."""

    def __init__(self, in_channels: int, out_channels: int, aggr: str = "sum") -> None:
        super().__init__()
        check_positive(in_channels=in_channels, out_channels=out_channels)
        check_choice("aggr", aggr, AGGREGATORS)
        self.in_channels, self.out_channels, self.aggr = in_channels, out_channels, aggr
        self.weight = nn.Parameter(torch.empty(in_channels, out_channels))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=1 / sqrt(self.in_channels))

    def forward(
        self, x: Tensor, batch: Tensor | None = None, batch_size: int | None = None
    ) -> Tensor:
        check_features(x, self.in_channels)
        return readout(x @ self.weight, batch, self.aggr, batch_size)

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, {self.aggr!r}"
