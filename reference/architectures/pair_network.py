"""The frame of every network that keeps a vector for each ordered pair of nodes.

Such a state has the shape ``[B, channels, n, n]``, for a stack of B graphs on n nodes.
"""

import torch
from torch import Tensor, nn

from gnncheck.reference.ops.inputs import check_features
from gnncheck.reference.ops.network import Activation, Network, mlp
from gnncheck.reference.ops.stacks import Stack, by_graph, count_pairs, require_room, split_by_size


class PairNetwork(Network):
    """Runs ``embed_pairs`` on each stack, then y = MLP([mean of the diagonal, mean of the rest]).

    Shapes: ``x`` is ``[n, in_channels]``, ``edge_index`` is ``[2, E]`` and ``batch`` is ``[n]``.
    The result is ``[graphs, out_channels]``, which defaults to ``hidden_channels``. A batch that
    needs more than ``max_memory`` gigabytes is refused.
    """

    #: About how many tensors of the state's size one layer holds, as measured.
    states_a_layer = 12
    #: And how many of the input's size it takes to start.
    states_at_start = 4
    #: Whether whole rows of pairs move along the edges.
    sends_rows = False

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        num_layers: int,
        out_channels: int | None,
        activation: Activation,
        max_memory: float,
    ) -> None:
        super().__init__(in_channels, hidden_channels, num_layers, out_channels)
        self.max_memory = max_memory
        self.head = mlp(2 * hidden_channels, hidden_channels, self.out_channels, activation)

    def embed_pairs(self, x: Tensor, stack: Stack) -> Tensor:
        """The last state, from the stack's features ``[B, n, in_channels]``."""
        raise NotImplementedError

    def stacks(
        self, x: Tensor, edge_index: Tensor, batch: Tensor | None, batch_size: int | None = None
    ) -> tuple[list[Stack], int]:
        """The batch by size, once it is known to fit."""
        check_features(x, self.in_channels)
        stacks, count = split_by_size(x, edge_index, batch, batch_size)
        kept_layers = self.num_layers if torch.is_grad_enabled() else 1
        width = kept_layers * self.states_a_layer * self.hidden_channels
        floats = count_pairs(stacks) * (width + self.states_at_start * (self.in_channels + 1))
        if self.sends_rows and not x.is_cpu:  # Only the CPU sums messages without storing them.
            messages = sum(stack.edge_index.shape[1] * stack.nodes.shape[1] for stack in stacks)
            floats += messages * max(self.hidden_channels, 2 * self.in_channels + 2)
        require_room(type(self).__name__, stacks, floats * x.element_size(), self.max_memory)
        return stacks, count

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor,
        batch: Tensor | None = None,
        batch_size: int | None = None,
    ) -> Tensor:
        stacks, count = self.stacks(x, edge_index, batch, batch_size)
        pooled = [pool_pairs(self.embed_pairs(x[stack.nodes], stack)) for stack in stacks]
        y: Tensor = self.head(
            by_graph(stacks, pooled, x.new_zeros(count, 2 * self.hidden_channels))
        )
        return y


class EntrywiseLinear(nn.Linear):
    """One linear map on the channels of every entry of a state."""

    def forward(self, state: Tensor) -> Tensor:
        weight = self.weight.expand(len(state), -1, -1)
        flat = torch.baddbmm(self.bias.unsqueeze(1), weight, state.flatten(2))
        return flat.view(*flat.shape[:2], *state.shape[2:])


def pair_channels(x: Tensor, stack: Stack) -> Tensor:
    """The state with the channels A and I, then one for each feature, on the diagonal."""
    diagonals = torch.cat([torch.ones_like(x[..., :1]), x], dim=-1).mT
    return torch.cat([stack.adjacency(x.dtype).unsqueeze(1), diagonals.diag_embed()], dim=1)


def pool_pairs(state: Tensor) -> Tensor:
    """``[B, 2 · channels]``: the mean of the diagonal, then that of the other entries, or 0."""
    n = state.shape[-1]
    diagonal = state.diagonal(dim1=-2, dim2=-1).mean(-1)
    others = (n * state.mean((-2, -1)) - diagonal) / max(n - 1, 1)
    return torch.cat([diagonal, others], dim=1)


def standardised(state: Tensor) -> Tensor:
    """Each channel of each graph with mean 0 and variance 1, unless it is nearly constant."""
    return nn.functional.layer_norm(state, state.shape[-2:])
