"""Kinds of fault that users have reported in public, each rebuilt as a small model of our own.

The cases have the form of those in `styles.py`. Every model here is faulty.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import nn

N, IN, H = 7, 4, 16
HALF = torch.tensor([[0, 0, 1, 2, 3, 3, 4, 5], [1, 2, 2, 3, 4, 5, 5, 6]])


def graph():
    return torch.randn(N, IN), torch.cat([HALF, HALF.flip(0)], 1)


def add_at(values, index, n):
    return values.new_zeros((n, *values.shape[1:])).index_add(0, index, values)


def degree(x, edge_index):
    return add_at(x.new_ones(edge_index.size(1), 1), edge_index[1], len(x))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.lin = nn.Linear(IN, H)

    def spread(self, x, edge_index):
        return add_at(self.lin(x)[edge_index[0]], edge_index[1], len(x))


class OneSoftmaxForAllGraphs(Net):
    def forward(self, x, edge_index, batch):
        h = self.spread(x, edge_index).tanh()
        return add_at(h * h[:, :1].softmax(0), batch, int(batch.max()) + 1)


class DividesByLogDegree(Net):
    def forward(self, x, edge_index):
        return self.spread(x, edge_index) / degree(x, edge_index).log1p()


class KeepsTheFirstDegrees(Net):
    scale = None

    def forward(self, x, edge_index):
        if self.scale is None or len(self.scale) != len(x):
            self.scale = (1 + degree(x, edge_index)).rsqrt()
        return self.spread(x, edge_index) * self.scale


class StacksTypesAsGiven(Net):
    """Stacks the types in the caller's order, and indexes them as if users came first."""

    def forward(self, x_dict, edge_index_dict):
        stacked = self.lin(torch.cat(list(x_dict.values())))
        src, dst = edge_index_dict["user", "rates", "film"]
        return {"film": add_at(stacked[src], dst, len(x_dict["film"]))}


def ratings():
    links = torch.tensor([[0, 0, 1, 2, 4, 4], [0, 1, 1, 2, 0, 2]])
    return {"user": torch.randn(5, IN), "film": torch.randn(3, IN)}, {
        ("user", "rates", "film"): links
    }


class TwoSelfWeights(Net):
    def forward(self, x, edge_index):
        if edge_index.layout == torch.strided:
            return 2 * self.lin(x) + self.spread(x, edge_index)
        return self.lin(x) + edge_index.to(x.dtype) @ self.lin(x)


class StatisticOutsideTheCheckpoint(Net):
    mean_degree = 1.0

    def fit(self, x, edge_index):
        self.mean_degree = float(degree(x, edge_index).mean())
        return self

    def forward(self, x, edge_index):
        return self.spread(x, edge_index) / self.mean_degree


class Case(NamedTuple):
    name: str
    build: Callable
    example: Callable
    breaks: str = ""
    laws: tuple = ()


CASES = [
    Case(
        "softmax_over_the_batch",
        OneSoftmaxForAllGraphs,
        lambda: (*graph(), torch.zeros(N, dtype=torch.long)),
        "batching",
    ),
    Case("isolated_nodes", DividesByLogDegree, graph, "finite"),
    Case("cached_normalisation", KeepsTheFirstDegrees, graph, "stateless"),
    Case("order_of_types", StacksTypesAsGiven, ratings, "key_order"),
    Case("sparse_differs", TwoSelfWeights, graph, "sparse_format", ("sparse_format",)),
    # A fresh instance is the class called with no arguments.
    Case(
        "not_saved",
        lambda: StatisticOutsideTheCheckpoint().fit(*graph()),
        graph,
        "reload",
        ("reload",),
    ),
]
