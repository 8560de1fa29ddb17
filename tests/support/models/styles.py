"""Small models in the calling styles of research code, each with one real call.

`example()` gives that call's positional arguments. `breaks` names the law that the model breaks,
if any. `laws` lists the laws to ask for, if not the default ones.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import nn
from torch_geometric.data import Batch, Data
from torch_geometric.nn import GraphConv, global_add_pool

N, IN, H = 7, 4, 16
HALF = torch.tensor([[0, 0, 1, 2, 3, 3, 4, 5], [1, 2, 2, 3, 4, 5, 5, 6]])


def edges():
    return torch.cat([HALF, HALF.flip(0)], 1)


def dense(loops=False):
    adj = torch.eye(N) * loops
    adj[tuple(edges())] = 1
    return adj


def add_at(values, index, n):
    return values.new_zeros((n, *values.shape[1:])).index_add(0, index, values)


class SparseProduct(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Linear(IN, H), nn.Linear(H, 3)

    def forward(self, features, support):
        hidden = torch.sparse.mm(support, self.a(features)).tanh()
        return torch.sparse.mm(support, self.b(hidden)).log_softmax(1)


def row_normalised():
    adj = dense(loops=True)
    return torch.randn(N, IN), (adj / adj.sum(1, keepdim=True)).to_sparse()


class DenseAttention(nn.Module):
    """Correct given self-loops. Without them an isolated node attends to everyone."""

    def __init__(self):
        super().__init__()
        self.lin, self.score = nn.Linear(IN, H), nn.Linear(H, 2)

    def forward(self, h, adj):
        h = self.lin(h)
        left, right = self.score(h).tanh().unbind(1)
        return (left[:, None] * right).masked_fill(adj <= 0, -1e15).softmax(1) @ h


class MeanOverPadding(nn.Module):
    def __init__(self):
        super().__init__()
        self.lin = nn.Linear(IN, H)

    def forward(self, nodes, links, present):
        return (self.lin(nodes + links @ nodes).tanh() * present[..., None]).mean(1)


def padded():
    present = torch.arange(N) < torch.tensor([[N], [4]])
    return (
        torch.randn(2, N, IN) * present[..., None],
        dense() * present[:, None] * present[..., None],
        present,
    )


class Molecules(nn.Module):
    """Correct. Each integer column has its own range."""

    sizes = (20, 4, 2)

    def __init__(self):
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(size, H) for size in self.sizes)
        self.conv = GraphConv(H, H)

    def forward(self, mols):
        h = sum(table(column) for table, column in zip(self.tables, mols.x.T, strict=False))
        return global_add_pool(self.conv(h, mols.edge_index).tanh(), mols.batch)


def batch_of(features):
    return (Batch.from_data_list([Data(x=features(), edge_index=edges()) for _ in range(2)]),)


def atoms():
    return torch.stack([torch.randint(size, (N,)) for size in Molecules.sizes], 1)


class PassesTheBatchOn(nn.Module):
    """Correct. Rebinding `batch.x` is a convention, and writes into no tensor."""

    def __init__(self):
        super().__init__()
        self.conv = GraphConv(IN, H)

    def forward(self, batch):
        batch.x = self.conv(batch.x, batch.edge_index).tanh()
        return batch


class MovesTheCallersPoints(nn.Module):
    """Here `x` holds positions, and the edges are a list of two tensors."""

    def __init__(self):
        super().__init__()
        self.lin = nn.Linear(IN + 1, H)

    def forward(self, h, x, pairs):
        row, col = pairs
        offset = x[row] - x[col]
        message = self.lin(torch.cat([h[col], offset.square().sum(1, keepdim=True)], 1)).tanh()
        x.data += add_at(offset * message[:, :1], row, len(x))
        return add_at(message, row, len(x)), x


class ForceField(nn.Module):
    """Differentiates inside `forward`. Any power but 2 makes the distance depend on the axes."""

    def __init__(self, power):
        super().__init__()
        self.power, self.kind = power, nn.Embedding(5, H)

    def forward(self, z, pos, edge_index):
        row, col = edge_index
        with torch.enable_grad():
            pos = pos.detach().requires_grad_()
            reach = (pos[row] - pos[col]).pow(self.power).sum(1, keepdim=True)
            energy = (self.kind(z[row]) * self.kind(z[col]) / (1 + reach)).sum()
            return {
                "energy": energy,
                "forces": -torch.autograd.grad(energy, pos, create_graph=True)[0],
            }


def cluster():
    return torch.randint(5, (N,)), torch.randn(N, 3), edges()


class LayersInAPlainDict(nn.Module):
    def __init__(self):
        super().__init__()
        self.own = nn.Linear(6, H)
        self.relations = {("user", "rates", "film"): nn.Linear(IN, H)}

    def forward(self, x_dict, edge_index_dict):
        out = self.own(x_dict["film"])
        for key, (src, dst) in edge_index_dict.items():
            out = out + add_at(self.relations[key](x_dict[key[0]])[src], dst, len(out))
        return {"film": out}


def ratings():
    links = torch.tensor([[0, 0, 1, 2, 4, 4], [0, 1, 1, 2, 0, 2]])
    return {"user": torch.randn(5, IN), "film": torch.randn(3, 6)}, {
        ("user", "rates", "film"): links
    }


class LinkScores(nn.Module):
    """Correct. It returns one number for each queried pair."""

    def __init__(self):
        super().__init__()
        self.conv = GraphConv(IN, H)

    def forward(self, x, edge_index, edge_label_index):
        return self.conv(x, edge_index).tanh()[edge_label_index].prod(0).sum(1)


class UpperTriangle(nn.Module):
    """Takes [graphs, channels, N, N]. Half of an asymmetric product depends on the numbering."""

    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Conv2d(2, H, 1), nn.Conv2d(2, H, 1)

    def forward(self, pairs):
        return (self.a(pairs).tanh() @ self.b(pairs).tanh()).triu().sum((2, 3))


class Case(NamedTuple):
    name: str
    build: Callable
    example: Callable
    breaks: str = ""
    laws: tuple = ()


CASES = [
    Case("sparse_adjacency", SparseProduct, row_normalised),
    Case("dense_with_loops", DenseAttention, lambda: (torch.randn(N, IN), dense(loops=True))),
    Case("padded", MeanOverPadding, padded, "batching"),
    Case("integer_columns", Molecules, lambda: batch_of(atoms)),
    Case("batch_in_and_out", PassesTheBatchOn, lambda: batch_of(lambda: torch.randn(N, IN))),
    Case(
        "positions",
        MovesTheCallersPoints,
        lambda: (torch.randn(N, IN), torch.randn(N, 3), list(edges())),
        "inputs_unchanged",
    ),
    Case("forces", lambda: ForceField(2), cluster, laws=("permutation", "rotation", "translation")),
    Case("forces_along_axes", lambda: ForceField(4), cluster, "rotation", ("rotation",)),
    Case("typed", LayersInAPlainDict, ratings, "trainable"),
    Case(
        "queries",
        LinkScores,
        lambda: (torch.randn(N, IN), edges(), torch.tensor([[0, 1, 6, 2, 5], [3, 4, 0, 2, 1]])),
    ),
    Case(
        "pair_tensor",
        UpperTriangle,
        lambda: (torch.stack([dense(), torch.randn(N).diag()])[None],),
        "permutation",
    ),
]
