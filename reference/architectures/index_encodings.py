"""Node ids as features, and relational pooling over them (Murphy et al. 2019)."""

from functools import cache
from itertools import permutations
from math import factorial

import numpy as np
import torch
from torch import Tensor, nn

from gnncheck.reference.architectures.encoded_gin import EncodedGIN
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.graph import Array
from gnncheck.reference.limits import MAX_MEMORY
from gnncheck.reference.ops.inputs import check_features, check_positive
from gnncheck.reference.ops.network import Activation
from gnncheck.reference.ops.stacks import Stack, by_graph, by_node, require_room, split_by_size


class RandomIdGNN(EncodedGIN):
    """GIN, with fresh standard normal ids in each call. So no two calls agree."""

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        num_layers: int,
        out_channels: int | None = None,
        *,
        id_channels: int = 8,
        activation: Activation = "silu",
    ) -> None:
        check_positive(id_channels=id_channels)
        super().__init__(
            in_channels, hidden_channels, num_layers, out_channels, id_channels, activation
        )
        self.id_channels = id_channels

    def encode(self, x: Tensor, edge_index: Tensor, batch: Tensor | None) -> Tensor:
        return torch.randn(len(x), self.id_channels, dtype=x.dtype, device=x.device)


class OneHotIdGNN(EncodedGIN):
    """GIN, with each node's place in its graph as a one-hot id. So the numbering matters.

    A graph of more than ``max_nodes`` nodes is refused.
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        num_layers: int,
        out_channels: int | None = None,
        *,
        max_nodes: int = 64,
        activation: Activation = "silu",
    ) -> None:
        check_positive(max_nodes=max_nodes)
        super().__init__(
            in_channels, hidden_channels, num_layers, out_channels, max_nodes, activation
        )
        self.max_nodes = max_nodes
        self.gnncheck_domain = {"max_nodes": max_nodes}

    def _check_sizes(self, stacks: list[Stack]) -> None:
        if (n := max((stack.nodes.shape[1] for stack in stacks), default=0)) > self.max_nodes:
            raise InputError(
                f"{type(self).__name__} has ids for max_nodes={self.max_nodes}, "
                f"but got a graph with {n} nodes"
            )

    def encode(self, x: Tensor, edge_index: Tensor, batch: Tensor | None) -> Tensor:
        stacks, _ = split_by_size(x, None, batch)
        self._check_sizes(stacks)
        ids = [
            torch.eye(n, self.max_nodes, device=x.device).expand(count, -1, -1)
            for count, n in (stack.nodes.shape for stack in stacks)
        ]
        return by_node(stacks, ids, x.new_zeros(len(x), self.max_nodes))


class RelationalPooling(OneHotIdGNN):
    """The mean of :class:`OneHotIdGNN` over all n! ways to hand out the ids, which is invariant.

    Args:
        samples: average over so many random ways instead. That is affordable on large graphs, and
            invariant only in expectation.
        max_memory: gigabytes. A batch that needs more is refused.
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        num_layers: int,
        out_channels: int | None = None,
        *,
        max_nodes: int = 6,
        samples: int | None = None,
        activation: Activation = "silu",
        max_memory: float = MAX_MEMORY,
    ) -> None:
        super().__init__(
            in_channels,
            hidden_channels,
            num_layers,
            out_channels,
            max_nodes=max_nodes,
            activation=activation,
        )
        if samples is not None:
            check_positive(samples=samples)
        elif max_nodes > 12:
            raise InputError(f"no memory holds {max_nodes}! copies of a graph: give samples")
        self.samples, self.max_memory = samples, max_memory

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor,
        batch: Tensor | None = None,
        batch_size: int | None = None,
    ) -> Tensor:
        check_features(x, self.in_channels)
        stacks, count = split_by_size(x, edge_index, batch, batch_size)
        self._check_sizes(stacks)
        needed = sum(self._bytes_for(stack, x.element_size()) for stack in stacks)
        require_room("relational pooling", stacks, needed, self.max_memory)
        means = [self._mean(x, stack) for stack in stacks]
        return by_graph(stacks, means, x.new_zeros(count, self.out_channels))

    def _bytes_for(self, stack: Stack, float_size: int) -> int:
        kept_layers = self.num_layers if torch.is_grad_enabled() else 1
        width = 6 * kept_layers * self.hidden_channels + 4 * self.gin.in_channels
        one_copy = stack.nodes.numel() * width * float_size + 32 * stack.edge_index.numel()
        return one_copy * (self.samples or factorial(stack.nodes.shape[1]))

    def _mean(self, x: Tensor, stack: Stack) -> Tensor:
        count, n = stack.nodes.shape
        if self.samples is None:
            orders = torch.tensor(_all_orders(n), device=x.device)[:, None].expand(-1, count, n)
        else:
            orders = torch.rand(self.samples, count, n, device=x.device).argsort(-1)
        copies = len(orders)
        ids = nn.functional.one_hot(orders, self.max_nodes).to(x.dtype)
        features = torch.cat([x[stack.nodes].expand(copies, -1, -1, -1), ids], dim=-1)
        starts = torch.arange(copies, device=x.device) * (count * n)
        edges = (stack.edge_index.unsqueeze(1) + starts.unsqueeze(1)).flatten(1)
        owner = torch.arange(copies * count * n, device=x.device) // n
        y: Tensor = self.gin(features.flatten(0, 2), edges, owner, copies * count)
        return y.view(copies, count, -1).mean(0)


@cache
def _all_orders(n: int) -> Array:
    return np.fromiter(permutations(range(n)), np.dtype((np.int64, (n,))), factorial(n))
