"""The dense, or fully connected, readout."""

from collections.abc import Callable
from math import sqrt

import torch
from torch import Tensor, nn

from gnncheck.reference.errors import InputError
from gnncheck.reference.ops.aggregation import group_sizes
from gnncheck.reference.ops.inputs import check_features, check_positive, checked_batch


class DenseReadout(nn.Module):
    """y = ρ(C vec(X)), where vec lists the features node by node.

    C has one block for each node. So the layer fits graphs of ``num_nodes`` nodes only, and its
    answer depends on their numbering: it is here as the contrast to the aggregation readout.

    Args:
        activation: ρ, or None for the identity.

    Shapes: ``x`` is ``[graphs * num_nodes, in_channels]``, ``batch`` gives each row's graph, C is
    ``[out_channels, num_nodes * in_channels]`` and the result is ``[graphs, out_channels]``.
    """

    def __init__(
        self,
        num_nodes: int,
        in_channels: int,
        out_channels: int,
        activation: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__()
        check_positive(num_nodes=num_nodes, in_channels=in_channels, out_channels=out_channels)
        self.num_nodes, self.in_channels, self.out_channels = num_nodes, in_channels, out_channels
        self.activation = activation
        self.gnncheck_domain = {"min_nodes": num_nodes, "max_nodes": num_nodes}
        self.weight = nn.Parameter(torch.empty(out_channels, num_nodes * in_channels))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=1 / sqrt(self.weight.shape[1]))

    def forward(
        self, x: Tensor, batch: Tensor | None = None, batch_size: int | None = None
    ) -> Tensor:
        check_features(x, self.in_channels)
        batch, graphs = checked_batch(batch, x, batch_size)
        for size in () if batch.is_meta else group_sizes(batch, graphs).tolist():
            if size != self.num_nodes:
                raise InputError(
                    f"this dense readout has weights for n = {self.num_nodes}, but got a graph "
                    f"with {size} nodes: AggregationReadout takes any size"
                )
        stacked = x[batch.argsort(stable=True)].reshape(graphs, self.weight.shape[1])
        y = stacked @ self.weight.T
        return y if self.activation is None else self.activation(y)

    def extra_repr(self) -> str:
        return f"{self.num_nodes}, {self.in_channels}, {self.out_channels}"
