"""Faults that show in few calls, and so could slip past calls that several laws share."""

import random

import torch
from torch import nn


class Layer(nn.Module):
    """Correct. Each subclass spoils it in one rare case, and names the law that this breaks."""

    def __init__(self):
        super().__init__()
        self.own, self.neighbours = nn.Linear(4, 5), nn.Linear(4, 5)
        self.gate = nn.Parameter(torch.zeros(5))

    def forward(self, x, edge_index, batch):
        source, target = edge_index
        summed = torch.zeros_like(x).index_add(0, target, x[source])
        out = (self.own(x) + self.neighbours(summed)).tanh() + self.gate
        return self.spoil(out, x, edge_index, batch)

    def spoil(self, out, x, edge_index, batch):
        return out


def is_alone(batch):
    return bool(batch.max() == 0)


def place_in_graph(batch):
    return torch.arange(len(batch)) - torch.searchsorted(batch, batch)


class OtherPathForOneGraph(Layer):
    law = "batching"

    def spoil(self, out, x, edge_index, batch):
        return out * 1.001 if is_alone(batch) else out


class OtherPathForTwoGraphs(Layer):
    law = "batching"

    def spoil(self, out, x, edge_index, batch):
        return out * 1.001 if batch.max() == 1 else out


class LeaksInEqualSizes(Layer):
    law = "batching"

    def spoil(self, out, x, edge_index, batch):
        sizes = batch.bincount()
        return out + out.mean() * (len(sizes) - 1) if (sizes == sizes[0]).all() else out


class LeaksPastThirtyGraphs(Layer):
    law = "batching"

    def spoil(self, out, x, edge_index, batch):
        return out * (batch < 30)[:, None]


class LeaksUnderGivenWeights(Layer):
    law = "batching"

    def spoil(self, out, x, edge_index, batch):
        return out if self.gate.any() else out + 1e-3 * out.mean()


class OrderUnderGivenWeights(Layer):
    law = "permutation"

    def spoil(self, out, x, edge_index, batch):
        return out if self.gate.any() else out + place_in_graph(batch)[:, None]


class OrderOfFiveNodes(Layer):
    law = "permutation"

    def spoil(self, out, x, edge_index, batch):
        return out + (place_in_graph(batch) * (batch.bincount()[batch] == 5))[:, None]


class OrderOfALoneGraph(Layer):
    law = "batching"

    def spoil(self, out, x, edge_index, batch):
        return out + place_in_graph(batch)[:, None] if is_alone(batch) else out


class FirstEdgeOfAHub(Layer):
    law = "edge_order"

    def spoil(self, out, x, edge_index, batch):
        source, target = edge_index
        out = out.clone()
        for hub in (target.bincount(minlength=1) > 100).nonzero()[:, 0]:
            out[hub] += x[source[target == hub][0]].sum()
        return out


class RareCoin(Layer):
    law = "deterministic"

    def spoil(self, out, x, edge_index, batch):
        return out + (random.random() < 0.05)


class CoinForHubs(Layer):
    law = "deterministic"

    def spoil(self, out, x, edge_index, batch):
        degree = edge_index[1].bincount(minlength=len(x))
        return out + torch.rand(()) * (degree > 30)[:, None] if degree.max() > 30 else out


class DriftsAfterManyCalls(Layer):
    law, calls = "stateless", 0

    def spoil(self, out, x, edge_index, batch):
        self.calls += 1
        return out + (self.calls > 60)


class KeepsItsFirstScale(Layer):
    law, scale = "stateless", None

    def spoil(self, out, x, edge_index, batch):
        if self.scale is None:
            self.scale = 1 + x.detach().abs().mean()
        return out / self.scale


class CachesByTheEdges(Layer):
    law, key = "stateless", None

    def spoil(self, out, x, edge_index, batch):
        if edge_index.numel() < 4 or edge_index.tolist() != self.key:
            self.key, self.kept = edge_index.tolist(), x.detach().sum(1, keepdim=True)
        return out + self.kept if len(self.kept) == len(out) else out + x.sum(1, keepdim=True)


class CachesWhileEdgesAreAdded(Layer):
    law, last = "stateless", None

    def spoil(self, out, x, edge_index, batch):
        degree = edge_index[1].bincount(minlength=len(x))
        if self.last and torch.equal(self.last[0], x) and self.last[1].sum() < degree.sum():
            degree = self.last[1]
        self.last = x.detach().clone(), degree
        return out + degree[:, None]


class TiesUnderGivenWeights(Layer):
    """It breaks batching too, and in a pool the node of another graph is picked."""

    law = "permutation"

    def spoil(self, out, x, edge_index, batch):
        degree = edge_index[1].bincount(minlength=len(x))
        picked = (degree + out @ self.gate).argmax()
        return out + out[picked] * (degree.max() == 2)


class DividesByNoVarianceInFloat32(Layer):
    """It breaks batching too, and the degrees of a pool always vary."""

    law = "finite"

    def spoil(self, out, x, edge_index, batch):
        degree = edge_index[1].bincount(minlength=len(x)).to(x)[:, None]
        if len(x) not in (4, 5) or not degree.any():
            return out + degree.mean()
        return out + (degree - degree.mean()) / (degree.var() + 1e-50)


class RaisesOnASquareInput(Layer):
    law = "any_graph"

    def spoil(self, out, x, edge_index, batch):
        assert x.shape[0] != x.shape[1]
        return out


class RaisesOnOneEdge(Layer):
    law = "any_graph"

    def spoil(self, out, x, edge_index, batch):
        assert edge_index.shape[1] != 2 or len(x) < 3
        return out


class RaisesOnZeros(Layer):
    law = "any_graph"

    def spoil(self, out, x, edge_index, batch):
        assert x.any()
        return out


class RaisesUnderGivenWeights(Layer):
    """A threshold keeps nothing of a graph with no edges, unless the weights have moved."""

    law = "any_graph"

    def spoil(self, out, x, edge_index, batch):
        assert self.gate.any() or edge_index.numel() or len(x) < 3
        return out


class UnderflowsInFloat32(Layer):
    law = "finite"

    def spoil(self, out, x, edge_index, batch):
        small = torch.exp(-3.0 * edge_index[1].bincount(minlength=len(x)).to(x))[:, None]
        return out * small / small


class WritesWithNoEdges(Layer):
    law = "inputs_unchanged"

    def spoil(self, out, x, edge_index, batch):
        if not edge_index.numel() and len(x) > 2:
            x.data.add_(1)
        return out


class WritesIntoALoneGraphOfMiddlingSize(Layer):
    law = "inputs_unchanged"

    def spoil(self, out, x, edge_index, batch):
        if is_alone(batch) and 10 < len(x) < 30:
            x.detach().float().add_(1)
        return out


class WritesIntoOneLoneGraph(Layer):
    """Only in float32, where the cast makes no copy, and only on the clique of five nodes."""

    law = "inputs_unchanged"

    def spoil(self, out, x, edge_index, batch):
        if is_alone(batch) and (len(x), edge_index.shape[1]) == (5, 20):
            x.detach().float().add_(1)
        return out


class WritesThroughACast(Layer):
    law = "inputs_unchanged"

    def spoil(self, out, x, edge_index, batch):
        x.detach().float().add_(1)
        return out


FAULTY = Layer.__subclasses__()
