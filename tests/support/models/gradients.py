"""Correct models that the laws about training, gradients and use could blame."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
from torch_geometric.nn import APPNP, ChebConv, GCNConv, Sequential, global_mean_pool
from torch_geometric.utils import dropout_edge

from checks import neighbour_sum


class Base(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(4, 8), nn.Linear(8, 8)

    def middle(self, h, edge_index):
        return h + neighbour_sum(h, edge_index)

    def forward(self, x, edge_index):
        return self.last(self.middle(self.first(x).tanh(), edge_index))


class StopsOneBranch(Base):
    def middle(self, h, edge_index):
        return h + neighbour_sum(h.detach(), edge_index)


class StraightThrough(Base):
    def middle(self, h, edge_index):
        return super().middle(h + (h.sign() - h).detach(), edge_index)


class _Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, h):
        return h.view_as(h)

    @staticmethod
    def backward(ctx, gradient):
        return -0.5 * gradient


class Reversed(Base):
    def middle(self, h, edge_index):
        return _Reverse.apply(super().middle(h, edge_index))


class _Spike(torch.autograd.Function):
    @staticmethod
    def forward(ctx, h):
        ctx.save_for_backward(h)
        return (h > 0).to(h.dtype)

    @staticmethod
    def backward(ctx, gradient):
        return gradient / (1 + ctx.saved_tensors[0].abs()) ** 2


class Spiking(Base):
    def middle(self, h, edge_index):
        return super().middle(_Spike.apply(h), edge_index)


class _Clamp(torch.autograd.Function):
    @staticmethod
    def forward(ctx, h):
        return h.clamp(-0.5, 0.5)

    @staticmethod
    def backward(ctx, gradient):
        return gradient


class ClampedThrough(Base):
    def middle(self, h, edge_index):
        return super().middle(_Clamp.apply(h), edge_index)


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(h, edge_index):
        return neighbour_sum(h, edge_index)

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(inputs[1])

    @staticmethod
    def backward(ctx, gradient):
        return neighbour_sum(gradient, ctx.saved_tensors[0].flip(0)), None


class RightCustomBackward(Base):
    def middle(self, h, edge_index):
        return h + _Sum.apply(h, edge_index)


class Codebook(Base):
    """Its codes are trained by a loss that is worked out elsewhere."""

    def __init__(self):
        super().__init__()
        self.codes = nn.Parameter(torch.randn(16, 8))

    def middle(self, h, edge_index):
        nearest = self.codes[(h[:, None] - self.codes).square().sum(-1).argmin(1)]
        return super().middle(h + (nearest - h).detach(), edge_index)


class Checkpointed(Base):
    def middle(self, h, edge_index):
        return checkpoint(super().middle, h, edge_index, use_reentrant=True)


class DetachedInEvalMode(Base):
    def forward(self, x, edge_index):
        out = super().forward(x, edge_index)
        return out if self.training else out.detach()


class FrozenEncoder(Base):
    def __init__(self):
        super().__init__()
        self.first.requires_grad_(False)

    def middle(self, h, edge_index):
        with torch.no_grad():
            return super().middle(h, edge_index)


class ThroughNumpy(Base):
    def forward(self, x, edge_index):
        spread = x.detach().numpy().copy()
        np.add.at(spread, edge_index[1].numpy(), x.detach().numpy()[edge_index[0].numpy()])
        return self.last(self.first(torch.from_numpy(spread)).tanh())


class Thresholded(Base):
    def forward(self, x, edge_index):
        return (super().forward(x, edge_index) > 0).float()


class DropEdge(Base):
    def middle(self, h, edge_index):
        edge_index, _ = dropout_edge(edge_index, 0.05, training=self.training)
        return F.dropout(super().middle(h, edge_index), 0.5, self.training)


class BatchNormed(Base):
    def __init__(self):
        super().__init__()
        self.nodes, self.graphs = nn.BatchNorm1d(8), nn.BatchNorm1d(8)

    def forward(self, x, edge_index, batch):
        h = self.nodes(self.middle(self.first(x).tanh(), edge_index)).relu()
        return self.last(self.graphs(global_mean_pool(h, batch)))


class HandWrittenNorm(Base):
    def middle(self, h, edge_index):
        h = super().middle(h, edge_index)
        return (h - h.mean(0)) / (h.var(0) + 1e-5).sqrt() if self.training else h


class Variational(Base):
    def middle(self, h, edge_index):
        h = super().middle(h, edge_index)
        return h + torch.randn_like(h) * h.exp() if self.training else h


class FaintBesideOffset(Base):
    def forward(self, x, edge_index):
        h = self.last(self.first(x.float()))
        return 1e4 + h + 1e-3 * neighbour_sum(h, edge_index).tanh()


class LossInTraining(Base):
    def forward(self, x, edge_index):
        out = super().forward(x, edge_index)
        return {"logits": out, "loss": out.square().mean()} if self.training else out


class TargetsInTraining(Base):
    def forward(self, x, edge_index, targets=None):
        out = super().forward(x, edge_index)
        return F.cross_entropy(out, targets) if self.training else out


class InferenceOnly(Base):
    def forward(self, x, edge_index):
        assert not self.training
        return super().forward(x, edge_index)


class IgnoresEdges(Base):
    def middle(self, h, edge_index):
        return h


class ZeroGate(Base):
    def __init__(self):
        super().__init__()
        self.gate = nn.Parameter(torch.zeros(1))

    def middle(self, h, edge_index):
        return h + self.gate * neighbour_sum(h, edge_index)


class DegreesOnly(Base):
    def middle(self, h, edge_index):
        return h * (1 + neighbour_sum(torch.ones_like(h), edge_index))


def lazy_norm():
    return Sequential(
        "x, edge_index", [(GCNConv(4, 8), "x, edge_index -> x"), nn.LazyBatchNorm1d()]
    )


def no_hops():
    """It normalises the edges, and then has no use for them."""
    return ChebConv(4, 8, K=1)


def always_teleports():
    """Its messages are computed, and a setting gives them no weight."""
    return APPNP(K=2, alpha=1.0)


#: Each with the laws that give it advice.
CORRECT = {
    StopsOneBranch: ["backward"],
    StraightThrough: ["backward"],
    Reversed: ["backward"],
    Spiking: ["backward"],
    ClampedThrough: ["backward"],
    RightCustomBackward: [],
    Codebook: ["backward"],
    Checkpointed: [],
    DetachedInEvalMode: [],
    FrozenEncoder: [],
    ThroughNumpy: [],
    Thresholded: [],
    DropEdge: [],
    BatchNormed: [],
    HandWrittenNorm: [],
    Variational: [],
    FaintBesideOffset: ["uses_graph"],
    LossInTraining: [],
    TargetsInTraining: [],
    InferenceOnly: [],
    IgnoresEdges: ["uses_graph"],
    ZeroGate: [],
    DegreesOnly: ["uses_graph"],
    lazy_norm: [],
    no_hops: ["uses_graph"],
    always_teleports: ["uses_graph"],
}
