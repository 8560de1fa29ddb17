"""Fifteen silent faults from public bug reports, each rebuilt as a small model of our own.

``Model(faulty=False)`` is the repaired twin. They were chosen before any was tried.
"""

import torch
from torch import nn
from torch.nn import functional as F
from torch_geometric.nn import GCNConv, global_add_pool, global_mean_pool
from torch_geometric.utils import add_self_loops, degree, scatter, softmax

IN, H, N = 4, 8, 7
HALF = torch.tensor([[0, 0, 1, 2, 3, 3, 4, 5], [1, 2, 2, 3, 4, 5, 5, 6]])
EDGES = torch.cat([HALF, HALF.flip(0)], 1)


def add_at(values, index, n):
    return scatter(values, index, 0, n)


class Reported(nn.Module):
    source = ""

    def __init__(self, faulty=True):
        super().__init__()
        self.faulty, self.embed = faulty, nn.Linear(IN, H)
        self.build()

    def build(self):
        pass

    @staticmethod
    def example():
        return torch.randn(N, IN), EDGES


class OnGraphs(Reported):
    @staticmethod
    def example():
        edges = torch.cat([EDGES, EDGES + N], 1)
        return torch.randn(2 * N, IN), edges, torch.arange(2).repeat_interleave(N)


class WithEdgeFeatures(Reported):
    @staticmethod
    def example():
        return torch.randn(N, IN), EDGES, torch.randn(8, 3).repeat(2, 1)


class TableOffsetByWidth(Reported):
    """Each graph's neighbour table is shifted by the number of channels, and not of nodes."""

    source = "nitika-verma/FeaStNet#7"

    @staticmethod
    def example():
        table = (torch.arange(N)[:, None] + torch.tensor([1, 2, 4])) % N
        return torch.randn(2, N, IN), torch.stack([table, table.flip(0)])

    def forward(self, x, neighbours):
        stride = IN if self.faulty else x.size(1)
        rows = neighbours + stride * torch.arange(len(x))[:, None, None]
        h = self.embed(x)
        return h + h.flatten(0, 1)[rows].mean(2)


class UnsetWithoutEdges(Reported):
    """With no edges the result is memory that was never written."""

    source = "pyg-team/pytorch_geometric#1129"

    def forward(self, x, edge_index):
        h = self.embed(x)
        if self.faulty and not edge_index.numel():
            return h.new_empty(h.shape)
        return scatter(h[edge_index[0]] - h[edge_index[1]], edge_index[1], 0, len(x), "max")


class ReturnsTheContext(OnGraphs):
    """Attention pooling returns its context, and not the weighted sum."""

    source = "pulkit1joshi/SimGNN#2"

    def build(self):
        self.conv, self.attend = GCNConv(H, H), nn.Linear(H, H, bias=False)

    def forward(self, x, edge_index, batch):
        h = self.conv(self.embed(x), edge_index)
        context = self.attend(global_mean_pool(h, batch)).tanh()
        pooled = global_add_pool((h * context[batch]).sum(1, keepdim=True).sigmoid() * h, batch)
        return context if self.faulty else pooled


class SoftmaxOfTheMaximum(Reported):
    """The softmax takes each group's maximum in place of the scores less that maximum."""

    source = "pyg-team/pytorch_geometric#1354"

    def build(self):
        self.score = nn.Linear(2 * H, 1, bias=False)

    def forward(self, x, edge_index):
        source, target = add_self_loops(edge_index, num_nodes=len(x))[0]
        h = self.embed(x)
        scores = F.leaky_relu(self.score(torch.cat([h[source], h[target]], 1)), 0.2)
        top = scatter(scores, target, 0, len(x), "max")[target]
        weights = (top if self.faulty else scores - top).exp()
        weights = weights / (add_at(weights, target, len(x))[target] + 1e-16)
        return add_at(weights * h[source], target, len(x))


class AttentionSumsToOne(Reported):
    """A softmax is summed along its own axis, so the gate is always one."""

    source = "hlzhu09/Hierarchical-Human-Parsing#13"

    def build(self):
        self.query, self.key = nn.Linear(H, H), nn.Linear(H, H)

    def forward(self, x, edge_index):
        source, target = edge_index
        h = self.embed(x)
        energy = self.query(h)[target, :, None] * self.key(h)[source, None]
        gate = energy.softmax(-1).sum(-1 if self.faulty else -2)
        return h + add_at(gate * h[source], target, len(x))


class EdgeFeaturesUnsorted(WithEdgeFeatures):
    """The edges are read back from a matrix, in its order, and their features are not."""

    source = "danielegrattarola/spektral#199"

    def build(self):
        self.edge = nn.Linear(3, H)

    def forward(self, x, edge_index, edge_attr):
        order = (edge_index[0] * len(x) + edge_index[1]).argsort()
        source, target = edge_index[:, order]
        h, e = self.embed(x), self.edge(edge_attr if self.faulty else edge_attr[order])
        return h + add_at(h[source] * e, target, len(x))


class FeaturesOnlyWithWeights(WithEdgeFeatures):
    """The edge features are handed on only if edge weights were given too."""

    source = "pyg-team/pytorch_geometric#3111"

    def build(self):
        self.edge = nn.Linear(3, H)

    def forward(self, x, edge_index, edge_attr=None, edge_weight=None):
        h = self.embed(x)
        messages = h[edge_index[0]]
        if edge_attr is not None and (edge_weight is not None or not self.faulty):
            messages = (messages + self.edge(edge_attr)).relu()
        if edge_weight is not None:
            messages = messages * edge_weight[:, None]
        return h + add_at(messages, edge_index[1], len(x))


class EdgeFeaturesOverwritten(Reported):
    """The distances replace the edge features, where they should join them."""

    source = "lucidrains/egnn-pytorch#6"

    @staticmethod
    def example():
        return torch.randn(N, IN), torch.randn(N, 3), EDGES, torch.randn(8, 3).repeat(2, 1)

    def build(self):
        self.message = nn.Linear(2 * H + (1 if self.faulty else 4), H)

    def forward(self, x, pos, edge_index, edge_attr):
        source, target = edge_index
        h, distance = self.embed(x), (pos[source] - pos[target]).square().sum(1, keepdim=True)
        edge_attr = distance if self.faulty else torch.cat([edge_attr, distance], 1)
        messages = self.message(torch.cat([h[source], h[target], edge_attr], 1)).tanh()
        return h + add_at(messages, target, len(x))


class DropoutMadeInForward(Reported):
    """A new Dropout module is in training mode, whatever the model is in."""

    source = "RUCAIBox/RecBole#1946"

    def build(self):
        self.conv, self.drop = GCNConv(H, H), nn.Dropout(0.1)

    def forward(self, x, edge_index):
        drop = nn.Dropout(0.1) if self.faulty else self.drop
        return drop(F.leaky_relu(self.conv(self.embed(x), edge_index)))


class AttentionDropoutStaysOn(Reported):
    """The fused attention has no training flag, and is always given the rate."""

    source = "coleygroup/ms-pred#38"

    def forward(self, x, edge_index):
        h, linked = self.embed(x)[None], torch.eye(len(x), dtype=torch.bool)
        linked[edge_index[1], edge_index[0]] = True
        rate = 0.1 if self.faulty or self.training else 0.0
        return F.scaled_dot_product_attention(h, h, h, linked, dropout_p=rate)[0]


class ScaledAfterSoftmax(Reported):
    """The division by the root of the width comes after the softmax."""

    source = "dmlc/dgl#3267"

    def forward(self, x, edge_index):
        source, target = add_self_loops(edge_index, num_nodes=len(x))[0]
        h = self.embed(x)
        scores = (h[source] * h[target]).sum(1, keepdim=True)
        if self.faulty:
            weights = softmax(scores, target, num_nodes=len(x)) / H**0.5
        else:
            weights = softmax(scores / H**0.5, target, num_nodes=len(x))
        return add_at(weights * h[source], target, len(x))


class NormOfTheInput(Reported):
    """A residual block normalises its input, and so drops the convolution."""

    source = "pyg-team/pytorch_geometric#1561"

    def build(self):
        self.conv, self.norm = GCNConv(H, H), nn.LayerNorm(H)

    def forward(self, x, edge_index):
        x = self.embed(x)
        h = self.conv(x, edge_index)
        h = self.norm(x if self.faulty else h)
        return x + h.relu()


class DiffusionTimesDegree(Reported):
    """Diffusion multiplies by the degree, and takes one slice of the weights twice."""

    source = "JuliaGraphs/GraphNeuralNetworks.jl#693"

    def build(self):
        self.weights = nn.Parameter(0.3 * torch.randn(3, H, H))

    def forward(self, x, edge_index):
        source, target = edge_index
        count = degree(source, len(x), x.dtype).clamp(min=1)[source, None]
        h = self.embed(x)
        total = h @ self.weights[0]
        for step in (1, 1, 2) if self.faulty else (1, 2):
            h = add_at(h[source] * (count if self.faulty else 1 / count), target, len(x))
            total = total + h @ self.weights[step]
        return total


class LearntAdjacencyDetached(Reported):
    """The learnt adjacency is detached, so the two maps that make it never train."""

    source = "queenie88/A-GCN#4"

    def build(self):
        self.left, self.right = nn.Linear(H, H), nn.Linear(H, H)

    def forward(self, x, edge_index):
        source, target = edge_index
        h = self.embed(x)
        weights = (self.left(h)[source] * self.right(h)[target]).sum(1, keepdim=True).sigmoid()
        weights = weights.detach() if self.faulty else weights
        return h + add_at(weights * h[source], target, len(x))


class ScorerMadeInForward(Reported):
    """The layer that scores nodes is built anew in each call, so it never trains."""

    source = "pyg-team/pytorch_geometric#1394"

    def build(self):
        if not self.faulty:
            self.score = nn.Linear(H, 1)

    def forward(self, x, edge_index):
        h = self.embed(x)
        h = h + add_at(h[edge_index[0]], edge_index[1], len(x))
        score = nn.Linear(H, 1) if self.faulty else self.score
        return h * score(h).tanh()


MODELS = [
    TableOffsetByWidth,
    UnsetWithoutEdges,
    ReturnsTheContext,
    SoftmaxOfTheMaximum,
    AttentionSumsToOne,
    EdgeFeaturesUnsorted,
    FeaturesOnlyWithWeights,
    EdgeFeaturesOverwritten,
    DropoutMadeInForward,
    AttentionDropoutStaysOn,
    ScaledAfterSoftmax,
    NormOfTheInput,
    DiffusionTimesDegree,
    LearntAdjacencyDetached,
    ScorerMadeInForward,
]
