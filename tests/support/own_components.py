"""Components as users write them: with their own names, options and habits."""

import torch
from torch import nn
from torch_geometric.nn import GIN, GINConv, MessagePassing, global_add_pool


class MeanGIN(GINConv):
    def __init__(self, nn, eps=0.0, train_eps=False, **options):
        super().__init__(nn, eps, train_eps, aggr="mean", **options)


class OtherNames(MessagePassing):
    def __init__(self, net, epsilon, learn=False, how="sum"):
        super().__init__(aggr=how)
        self.net, self.epsilon = net, epsilon

    def forward(self, h, edges):
        return self.net((1 + self.epsilon) * h + self.propagate(edges, x=h))


class StoredEpsilon(nn.Module):
    """Its second argument is no ε, and it makes a tensor of the default dtype."""

    def __init__(self, f, dropout=0.1):
        super().__init__()
        self.f, self.drop, self.gamma = f, nn.Dropout(dropout), nn.Parameter(torch.zeros(1))

    def forward(self, x, edge_index):
        total = torch.zeros(x.shape).index_add(0, edge_index[1], x[edge_index[0]])
        return self.drop(self.f((1 + self.gamma) * x + total))


class IgnoresEpsilon(OtherNames):
    def __init__(self, mlp, eps=0.0):
        super().__init__(mlp, 0.0)


class Pooled(nn.Module):
    def __init__(self, width, hidden, depth):
        super().__init__()
        self.gin = GIN(width, hidden, depth)

    def forward(self, x, edge_index, batch):
        return global_add_pool(self.gin(x, edge_index), batch)
