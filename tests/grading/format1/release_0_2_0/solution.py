import torch
from torch import nn


class Sum(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.lin = nn.Linear(in_channels, out_channels)
        self.offset = nn.Parameter(torch.zeros(in_channels))

    def forward(self, x, edge_index):
        total = torch.zeros_like(x).index_add(0, edge_index[1], x[edge_index[0]])
        return self.lin(x + total + self.offset)


class TwoMatrices(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.a = nn.Parameter(torch.ones(in_channels, out_channels))
        self.b = nn.Parameter(torch.ones(in_channels, out_channels))

    def forward(self, x, edge_index):
        total = torch.zeros_like(x).index_add(0, edge_index[1], x[edge_index[0]])
        return x @ self.a + total @ self.b


def distances(pos):
    return (pos[:, None] - pos).square().sum(2).sum(1)


def accuracy(pred, label):
    return ((pred > 0.5) == label).float().mean().item()


CASES = [{"pred": torch.rand(7), "label": torch.arange(7) % 2} for _ in range(4)]
