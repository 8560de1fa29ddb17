"""One formula in several styles, and whole networks as authors write them, for ``describe``."""

import math

import torch
from torch import nn
from torch.nn import functional as F


def summed(messages, target, n):
    return messages.new_zeros(n, *messages.shape[1:]).index_add(0, target, messages)


def with_loops(edge_index, n):
    return torch.cat([edge_index, torch.arange(n).repeat(2, 1)], 1)


class EdgeListGCN(nn.Module):
    """With ``end=0`` it takes the degree of the wrong end."""

    def __init__(self, end=1):
        super().__init__()
        self.lin, self.end = nn.Linear(4, 6, bias=False), end

    def forward(self, x, edge_index):
        edges = with_loops(edge_index, len(x))
        scale = torch.bincount(edges[self.end]).to(x.dtype).rsqrt()
        j, i = edges
        return summed((scale[i] * scale[j])[:, None] * self.lin(x)[j], i, len(x))


class DenseGCN(EdgeListGCN):
    def forward(self, x, adj):
        a = adj + torch.eye(len(x))
        d = torch.diag(a.sum(1) ** -0.5)
        return self.lin(d @ a @ d @ x)


class SparseGCN(EdgeListGCN):
    def forward(self, x, edge_index):
        j, i = with_loops(edge_index, len(x))
        degree = summed(x.new_ones(len(i)), i, len(x))
        values = 1 / (degree[i] * degree[j]).sqrt()
        matrix = torch.sparse_coo_tensor(torch.stack([i, j]), values, check_invariants=True)
        return torch.sparse.mm(matrix, self.lin(x))


class LoopGCN(EdgeListGCN):
    def forward(self, x, edge_index):
        edges = edge_index.T.tolist()
        near = [[j for j, k in edges if k == i] + [i] for i in range(len(x))]
        rows = [
            sum(self.lin(x[j]) / math.sqrt(len(near[i]) * len(near[j])) for j in near[i])
            for i in range(len(x))
        ]
        return torch.stack(rows)


class DenseGAT(nn.Module):
    """With ``axis=0`` its softmax runs over the wrong end."""

    def __init__(self, axis=1):
        super().__init__()
        self.lin, self.axis = nn.Linear(4, 6, bias=False), axis
        self.a = nn.Parameter(torch.randn(2, 6))

    def forward(self, x, adj):
        h = self.lin(x)
        scores = F.leaky_relu((h @ self.a[0])[:, None] + h @ self.a[1], 0.2)
        scores = scores.masked_fill(adj + torch.eye(len(x)) == 0, -math.inf)
        return scores.softmax(self.axis) @ h


class GatedLayer(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.A, self.B, self.C, self.D, self.E = (nn.Linear(width, width) for _ in range(5))
        self.node_norm, self.edge_norm = nn.BatchNorm1d(width), nn.BatchNorm1d(width)

    def forward(self, h, e, edge_index):
        j, i = edge_index
        scores = self.D(h)[i] + self.E(h)[j] + self.C(e)
        gates = scores.sigmoid()
        mixed = summed(gates * self.B(h)[j], i, len(h)) / (summed(gates, i, len(h)) + 1e-6)
        return h + self.node_norm(self.A(h) + mixed).relu(), e + self.edge_norm(scores).relu()


class GatedGCN(nn.Module):
    def __init__(self, width=16, depth=6):
        super().__init__()
        self.nodes, self.edges = nn.Linear(4, width), nn.Linear(3, width)
        self.layers = nn.ModuleList(GatedLayer(width) for _ in range(depth))
        self.head = nn.Sequential(nn.Linear(width, 8), nn.ReLU(), nn.Linear(8, 2))

    def forward(self, x, edge_index, edge_attr, batch):
        h, e = self.nodes(x), self.edges(edge_attr)
        for layer in self.layers:
            h, e = layer(h, e, edge_index)
        graphs = int(batch.max()) + 1
        return self.head(summed(h, batch, graphs) / torch.bincount(batch)[:, None])


class Deep(nn.Module):
    """Layer number ``backwards``, if there is one, sends its messages the wrong way."""

    def __init__(self, backwards=None):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(4, 4) for _ in range(9))
        self.backwards = backwards

    def forward(self, x, edge_index):
        for number, layer in enumerate(self.layers):
            j, i = edge_index.flip(0) if number == self.backwards else edge_index
            x = layer(x + summed(x[j], i, len(x))).tanh()
        return x
