"""Models of known power, and models that tempt a careless measure to give false credit."""

import torch
from torch import nn
from torch_geometric.nn import GIN, InstanceNorm, SimpleConv, global_add_pool
from torch_geometric.utils import degree, to_dense_adj


class PooledGIN(nn.Module):
    """``extra`` appends to the features a random number or the node's index."""

    def __init__(self, layers=3, extra=None, in_channels=4):
        super().__init__()
        self.in_channels, self.extra = in_channels, extra
        self.gin = GIN(in_channels + bool(extra), 16, layers, act="elu")

    def forward(self, x, edge_index, batch):
        if self.extra == "random":
            x = torch.cat([x, torch.randn(len(x), 1)], dim=1)
        elif self.extra == "index":
            x = torch.cat([x, torch.arange(len(x), dtype=x.dtype)[:, None]], dim=1)
        return global_add_pool(self.gin(x, edge_index), batch)


class Float32GIN(PooledGIN):
    """Cannot be run in float64."""

    def forward(self, x, edge_index, batch):
        return super().forward(x.float(), edge_index, batch)


class ClosedWalks(nn.Module):
    """Reads the diagonals of powers of the adjacency matrix."""

    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(5, 8)

    def forward(self, x, edge_index):
        a = to_dense_adj(edge_index, max_num_nodes=len(x))[0].to(x.dtype)
        walks = torch.stack([a.matrix_power(k).diagonal() for k in range(2, 7)], dim=1)
        return self.mix(walks.log1p()).sin().sum(dim=0)


class AmplifiedRounding(nn.Module):
    """Constant on constant features, but for rounding that no relabelling changes."""

    def __init__(self):
        super().__init__()
        self.in_channels = 4
        self.first, self.mean, self.norm = nn.Linear(4, 8), SimpleConv("mean"), InstanceNorm(8)

    def forward(self, x, edge_index, batch):
        x = self.first(x)
        loops = torch.arange(len(x), device=x.device).repeat(2, 1)
        x = self.mean(x, torch.cat([edge_index, loops], dim=1))
        for _ in range(4):
            x = self.norm(x, batch)
        return global_add_pool(x.abs(), batch)


class MeanInFloat32(nn.Module):
    """Zero on constant features, but for the error in float32's 1/3, which no weight moves."""

    def __init__(self):
        super().__init__()
        self.first = nn.Linear(4, 8)

    def forward(self, x, edge_index):
        x, (source, target) = self.first(x), edge_index
        share = 1 / degree(target, len(x)).float()
        return x.index_add(0, target, -x[source] * share[target, None])


class CountsCalls(nn.Module):
    """Its answer drifts from call to call."""

    calls = 0

    def forward(self, x, edge_index):
        self.calls += 1
        return x.mean(dim=0) * self.calls


class PlaceInBatch(nn.Module):
    def forward(self, x, edge_index, batch):
        return global_add_pool(x * (1 + batch[:, None]), batch)


def first_nodes_linked(x, edge_index):
    """Takes two values only, so a few copies often agree by luck."""
    linked = ((edge_index[0] == 0) & (edge_index[1] == len(x) - 1)).any()
    return linked.to(x.dtype).reshape(1)


def inverse_degrees(x, edge_index):
    """Not finite on a graph with an isolated node."""
    return x / degree(edge_index[1], len(x), x.dtype)[:, None]


def faint_triangles(x, edge_index):
    a = to_dense_adj(edge_index, max_num_nodes=len(x))[0].to(x.dtype)
    return 1 + 1e-9 * a.matrix_power(3).trace().reshape(1)
