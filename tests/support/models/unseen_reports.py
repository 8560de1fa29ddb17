"""Twenty silent faults from public bug reports that were found after the laws were written.

Each is rebuilt as a small model of our own, and ``Model(faulty=False)`` is its repaired twin.
docs/performance.md says how they were chosen.
"""

import math

import torch
from torch import nn
from torch.nn import functional as F
from torch_geometric.nn import (
    DenseGCNConv,
    GATConv,
    GCNConv,
    GINConv,
    RGCNConv,
    global_mean_pool,
)
from torch_geometric.utils import degree, scatter, to_dense_adj

from models.further_reports import EDGES, HALF, IN, H, N, OnGraphs, Reported, add_at


def nearest(points, k=3):
    return torch.cdist(points, points).topk(min(k, points.size(1)), largest=False).indices


class OnMatrices(Reported):
    @staticmethod
    def example():
        adj = to_dense_adj(EDGES)[0]
        return torch.randn(2, N, IN), torch.stack([adj, adj.flip(0, 1)])


class OnPoints(Reported):
    @staticmethod
    def example():
        return torch.randn(N, IN), torch.randn(N, 3), EDGES


class NeighbourNotRelative(Reported):
    """An edge convolution takes the neighbour, and not its difference from the centre."""

    source = "WangYueFt/dcp#9"

    @staticmethod
    def example():
        return (torch.randn(2, N, 3),)

    def build(self):
        self.embed = nn.Linear(6, H)

    def forward(self, points):
        others = points[torch.arange(len(points))[:, None, None], nearest(points)]
        centres = points[:, :, None].expand_as(others)
        pairs = torch.cat([others if self.faulty else others - centres, centres], -1)
        return self.embed(pairs).relu().amax(2)


class OtherActivation(Reported):
    """A residual block has ReLU where the paper has GELU."""

    source = "ZhenrongWang/HOI-TG#4"

    def build(self):
        self.conv, self.norm = GCNConv(H, H), nn.LayerNorm(H)

    def forward(self, x, edge_index):
        h = self.embed(x)
        activation = F.relu if self.faulty else F.gelu
        return h + activation(self.norm(self.conv(h, edge_index)))


class PoolsTheChannels(OnMatrices):
    """The readout takes its maximum over the channels, and not over the nodes."""

    source = "flyingdoog/PGExplainer#6"

    def build(self):
        self.conv, self.head = DenseGCNConv(H, H), nn.Linear(N if self.faulty else H, 2)

    def forward(self, x, adj):
        h = self.conv(self.embed(x), adj).relu()
        return self.head(h.amax(-1 if self.faulty else 1))


class GraphFeaturesLeftOut(Reported):
    """The features of each graph never reach the head."""

    source = "Ramprasad-Group/polygnn#14"

    @staticmethod
    def example():
        return *OnGraphs.example(), torch.randn(2, 3)

    def build(self):
        self.conv, self.head = GCNConv(H, H), nn.Linear(H if self.faulty else H + 3, 1)

    def forward(self, x, edge_index, batch, graph_feats):
        h = global_mean_pool(self.conv(self.embed(x), edge_index).relu(), batch)
        return self.head(h if self.faulty else torch.cat([h, graph_feats], 1))


class EncodesTheFullGraph(Reported):
    """The positional encoding is computed after the graph was made complete."""

    source = "graphdeeplearning/graphtransformer#2"

    def build(self):
        self.place, self.attend = nn.Linear(2, H), nn.MultiheadAttention(H, 2)

    def forward(self, x, edge_index):
        adj = to_dense_adj(edge_index, max_num_nodes=len(x))[0].to(x.dtype)
        if self.faulty:
            adj = 1 - torch.eye(len(x), dtype=x.dtype)
        # Return probabilities stand for the eigenvectors, whose signs are arbitrary.
        walk = adj / adj.sum(1, keepdim=True).clamp(min=1)
        returns = torch.stack([walk.matrix_power(k).diagonal() for k in (2, 3)], 1)
        h = self.embed(x) + self.place(returns)
        return h + self.attend(h, h, h)[0]


class LatestEventLost(Reported):
    """The search for a node's earlier events stops one short."""

    source = "StatsDLMathsRecomSys/Inductive-representation-learning-on-temporal-graphs#8"

    @staticmethod
    def example():
        return torch.randn(N, IN), EDGES, torch.arange(1.0, 9.0).repeat(2), 7.5

    def forward(self, x, edge_index, edge_time, cut_time):
        source, target = edge_index
        earlier = edge_time < cut_time
        if self.faulty:
            latest = scatter(edge_time[earlier], target[earlier], 0, len(x), "max")
            earlier = earlier & (edge_time < latest[target])
        h = self.embed(x)
        messages = h[source] * (cut_time - edge_time).cos()[:, None]
        return h + scatter(messages[earlier], target[earlier], 0, len(x), "mean")


class VarianceNotSpread(Reported):
    """A Gaussian layer returns the variance from before it was spread over the graph."""

    source = "DSE-MSU/DeepRobust#31"

    @staticmethod
    def example():
        adj = to_dense_adj(EDGES)[0] + torch.eye(N)
        return torch.randn(N, IN), adj

    def build(self):
        self.variance = nn.Linear(IN, H)

    def forward(self, x, adj):
        count = adj.sum(1).clamp(min=1)
        scale = (count[:, None] * count).rsqrt()
        mean, variance = F.elu(self.embed(x)), self.variance(x).relu()
        attention = (-variance).exp()
        spread = (adj * scale**2) @ (variance * attention**2)
        return (adj * scale) @ (mean * attention), variance if self.faulty else spread


class EdgesOfTheFirstGraph(Reported):
    """A batch is flattened, and only its first graph is given edges."""

    source = "ai4co/rl4co#227"

    @staticmethod
    def example():
        return (torch.randn(2, N, IN),)

    def build(self):
        self.conv = GCNConv(H, H)

    def forward(self, x):
        graphs, n = x.shape[:2]
        edges = (1 - torch.eye(n)).nonzero().T
        if not self.faulty:
            edges = torch.cat([edges + n * graph for graph in range(graphs)], 1)
        h = self.embed(x)
        return h + self.conv(h.flatten(0, 1), edges).view_as(h)


class LastLayerTooWide(Reported):
    """The last layer has the hidden width, and not one output for each class."""

    source = "facebookresearch/mowst-gnn#3"

    def build(self):
        self.first = GINConv(self.embed)
        self.last = GINConv(nn.Linear(H, H if self.faulty else 3))

    def forward(self, x, edge_index):
        return self.last(self.first(x, edge_index).relu(), edge_index).log_softmax(1)


class FirstLayerTwice(Reported):
    """The first convolution is applied twice in succession."""

    source = "JinheonBaek/RGCN#5"

    @staticmethod
    def example():
        return torch.randn(N, IN), EDGES, torch.arange(16) % 3

    def build(self):
        self.first, self.second = RGCNConv(H, H, 3), RGCNConv(H, H, 3)

    def forward(self, x, edge_index, edge_type):
        h = self.embed(x)
        if self.faulty:
            h = self.first(h, edge_index, edge_type)
        return self.second(self.first(h, edge_index, edge_type).relu(), edge_index, edge_type)


class LooksUpTheReceiver(Reported):
    """With no features, a message is the receiver's row of weights, and not the sender's."""

    source = "pyg-team/pytorch_geometric#3689"

    @staticmethod
    def example():
        return EDGES, torch.arange(16) % 3

    def build(self):
        self.embed, self.weight = nn.Embedding(N, H), nn.Parameter(torch.randn(3, N, H))

    def forward(self, edge_index, edge_type):
        source, target = edge_index
        messages = self.weight[edge_type, target if self.faulty else source]
        return self.embed.weight + add_at(messages, target, N)


class SoftplusNotShifted(OnPoints):
    """A continuous filter has softplus, without the shift that takes zero to zero."""

    source = "chainer/chainer-chemistry#394"

    def build(self):
        self.filter, self.update = nn.Linear(5, H), nn.Linear(H, H)

    def forward(self, x, pos, edge_index):
        source, target = edge_index
        shift = 0.0 if self.faulty else math.log(2)
        distance = (pos[source] - pos[target]).norm(dim=1, keepdim=True)
        weights = F.softplus(self.filter((-((distance - torch.arange(5)) ** 2)).exp())) - shift
        h = self.embed(x)
        return h + F.softplus(self.update(add_at(h[source] * weights, target, len(x)))) - shift


class DistanceToItself(OnPoints):
    """An equivariant layer subtracts each sender's position from itself."""

    source = "pineappleK/ED2Mol#4"

    def build(self):
        self.message, self.move = nn.Linear(2 * H + 1, H), nn.Linear(H, 1)

    def forward(self, x, pos, edge_index):
        source, target = edge_index
        h, offset = self.embed(x), pos[source] - pos[source if self.faulty else target]
        distance = offset.norm(dim=1, keepdim=True)
        messages = F.silu(self.message(torch.cat([h[source], h[target], distance], 1)))
        moves = add_at(offset * self.move(messages), target, len(x))
        return h + add_at(messages, target, len(x)), pos + moves


class NodeNumberedAsItsGraph(OnGraphs):
    """The readout's gates look up a node by the number of its graph."""

    source = "gcorso/DiffDock#34"

    def build(self):
        self.conv, self.gate = GCNConv(H, H), nn.Linear(H, H)

    def forward(self, x, edge_index, batch):
        h = self.conv(self.embed(x), edge_index)
        to_centre = torch.stack([batch, torch.arange(len(x))])
        gates = self.gate(h[to_centre[0 if self.faulty else 1]])
        return global_mean_pool(gates * h, batch)


class StrideOfTheBatchSize(OnMatrices):
    """Attention finds a flattened node by the number of graphs, and not of nodes."""

    source = "phlippe/uvadlc_notebooks#5"

    @staticmethod
    def example():
        x, adj = OnMatrices.example()
        return x, adj + torch.eye(N)

    def build(self):
        self.score = nn.Linear(2 * H, 1, bias=False)

    def forward(self, x, adj):
        h = self.embed(x)
        graph, row, column = adj.nonzero().T
        start, flat = graph * (len(x) if self.faulty else x.size(1)), h.flatten(0, 1)
        scores = self.score(torch.cat([flat[start + row], flat[start + column]], 1))
        logits = h.new_full(adj.shape, -9e15)
        logits[graph, row, column] = F.leaky_relu(scores[:, 0], 0.2)
        return logits.softmax(2) @ h


class ScalersCompound(Reported):
    """Each degree scaler is applied to the result of the one before."""

    source = "pyg-team/pytorch_geometric#5515"

    def build(self):
        self.mix = nn.Linear(3 * H, H)

    def forward(self, x, edge_index):
        source, target = edge_index
        mean = scatter(self.embed(x)[source], target, 0, len(x), "mean")
        amplify = degree(target, len(x), x.dtype).clamp(min=1).log1p()[:, None] / 1.2
        amplified = mean * amplify
        attenuated = (amplified if self.faulty else mean) / amplify
        return self.mix(torch.cat([mean, amplified, attenuated], 1))


class GathersItself(Reported):
    """The features are repeated along the wrong axis, so every neighbour is the point itself."""

    source = "prs-eth/OverlapPredator#14"

    @staticmethod
    def example():
        return torch.randn(2, 3, N), torch.randn(2, IN, N)

    def build(self):
        self.embed = nn.Conv2d(2 * IN, H, 1)

    def forward(self, coords, feats):
        n = feats.size(2)
        table = nearest(coords.transpose(1, 2))[:, None].expand(-1, IN, -1, -1)
        others = feats.unsqueeze(3 if self.faulty else 2).expand(-1, -1, n, n).gather(3, table)
        centres = feats[..., None].expand_as(others)
        return F.leaky_relu(self.embed(torch.cat([centres, others - centres], 1)), 0.2).amax(3)


class OffsetAlwaysZero(OnPoints):
    """The edge features hold a position less itself, so the learnt shift is lost too."""

    source = "datong-new/Point-GNN.pytorch#1"

    @staticmethod
    def example():
        x, pos, edge_index = OnPoints.example()
        return x, pos, edge_index.T

    def build(self):
        self.shift, self.message = nn.Linear(H, 3), nn.Linear(H + 3, H)

    def forward(self, x, pos, edges):
        source, target = edges[:, 0], edges[:, 1]
        h = self.embed(x)
        centres = (pos + self.shift(h))[target]
        offset = pos[target] - pos[target] if self.faulty else pos[source] - centres
        messages = self.message(torch.cat([h[source], offset], 1)).relu()
        return h + scatter(messages, target, 0, len(x), "max")


class LayersNotChained(Reported):
    """Every layer reads the input, so only the last one counts."""

    source = "aimat-lab/gcnn_keras#80"

    def build(self):
        self.convs = nn.ModuleList(GATConv(IN if self.faulty else H, H) for _ in range(3))

    def forward(self, x, edge_index):
        h = self.embed(x)
        for conv in self.convs:
            h = F.elu(conv(x if self.faulty else h, edge_index))
        return h


class BothWalksForward(Reported):
    """Diffusion against the edges goes along them, as the other half does."""

    source = "benedekrozemberczki/pytorch_geometric_temporal#58"

    @staticmethod
    def example():
        return torch.randn(N, IN), HALF

    def build(self):
        self.along, self.against = nn.Linear(IN, H), nn.Linear(IN, H)

    def forward(self, x, edge_index):
        def walk(source, target):
            return add_at(x[source] / degree(source, len(x), x.dtype)[source, None], target, len(x))

        reverse = edge_index if self.faulty else edge_index.flip(0)
        return self.embed(x) + self.along(walk(*edge_index)) + self.against(walk(*reverse))


MODELS = [
    NeighbourNotRelative,
    OtherActivation,
    PoolsTheChannels,
    GraphFeaturesLeftOut,
    EncodesTheFullGraph,
    LatestEventLost,
    VarianceNotSpread,
    EdgesOfTheFirstGraph,
    LastLayerTooWide,
    FirstLayerTwice,
    LooksUpTheReceiver,
    SoftplusNotShifted,
    DistanceToItself,
    NodeNumberedAsItsGraph,
    StrideOfTheBatchSize,
    ScalersCompound,
    GathersItself,
    OffsetAlwaysZero,
    LayersNotChained,
    BothWalksForward,
]
