"""The frame of every network that appends an encoding to each node's features and runs GIN."""

import torch
from torch import Tensor

from gnncheck.reference.lectures.gin import GIN
from gnncheck.reference.ops.inputs import check_features
from gnncheck.reference.ops.network import Activation, Network, activation_class


class EncodedGIN(Network):
    """GIN on [x ‖ encode(x, edge_index, batch)]. The shapes are those of GIN."""

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        num_layers: int,
        out_channels: int | None,
        encoding_channels: int,
        activation: Activation,
    ) -> None:
        super().__init__(in_channels, hidden_channels, num_layers, out_channels)
        self.gin = GIN(
            in_channels + encoding_channels,
            hidden_channels,
            num_layers,
            out_channels,
            eps=0.5,
            train_eps=True,
            activation=activation_class(activation),
        )

    def encode(self, x: Tensor, edge_index: Tensor, batch: Tensor | None) -> Tensor:
        """A row for each node."""
        raise NotImplementedError

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor,
        batch: Tensor | None = None,
        batch_size: int | None = None,
    ) -> Tensor:
        check_features(x, self.in_channels)
        x = torch.cat([x, self.encode(x, edge_index, batch).to(x)], dim=1)
        y: Tensor = self.gin(x, edge_index, batch, batch_size)
        return y
