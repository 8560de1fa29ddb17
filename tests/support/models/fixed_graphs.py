"""Models of one fixed graph, as recommenders, knowledge graphs and forecasters are written.

Each takes ``faulty``, which makes it read a node's number, and has an ``example``.
"""

import torch
from torch import nn
from torch_geometric.nn import GCNConv

USERS, ITEMS, SENSORS, ENTITIES, RELATIONS = 6, 9, 11, 13, 3


def ring(n):
    one_way = torch.tensor([(i, (i + 1) % n) for i in range(n)] + [(0, 3), (2, 6)]).T
    return torch.cat([one_way, one_way.flip(0)], 1)


def purchases(users=USERS, items=ITEMS):
    """Users by items. Each has at least one entry."""
    user, item = torch.arange(users)[:, None], torch.arange(items)
    return (
        ((user * 2 + item * item) % 5 == 0)
        .logical_or((item - user) % min(users, items) == 0)
        .float()
    )


def joined(bought):
    users, items = bought.shape
    matrix = torch.zeros(users + items, users + items)
    matrix[:users, users:] = bought
    matrix = matrix + matrix.T
    scale = matrix.sum(1).rsqrt()
    return scale[:, None] * matrix * scale


def roads():
    lengths = torch.zeros(SENSORS, SENSORS)
    source, target = ring(SENSORS)[:, 2:]
    lengths[source, target] = 0.2 + (source + 2 * target) % 5 / 5
    return lengths


def walks():
    return [each / each.sum(1, keepdim=True) for each in (roads(), roads().T)]


def triples():
    users = torch.tensor([0, 5, 2, 3, 2])
    return users, torch.tensor([8, 1, 4, 0, 7]), torch.tensor([2, 3, 6, 5, 0])


class Twin(nn.Module):
    def __init__(self, faulty=False, **settings):
        super().__init__()
        self.faulty = faulty
        self.build(**settings)

    def spoilt(self, rows, axis=0):
        """With the fault, the last row is left out, as by a range that stops short."""
        if not self.faulty:
            return rows
        kept = rows.narrow(axis, 0, rows.shape[axis] - 1)
        return torch.cat([kept, 0 * rows.narrow(axis, 0, 1)], axis)


class SensorRows(Twin):
    def build(self, width=6):
        self.lin, self.conv = nn.Linear(4, width), GCNConv(width, 2)
        self.sensor = nn.Parameter(torch.randn(SENSORS, width))

    def forward(self, x, edge_index):
        return self.conv(self.spoilt(self.lin(x) + self.sensor), edge_index)

    def example(self):
        return torch.randn(SENSORS, 4), ring(SENSORS)


class TwoTables(Twin):
    """LightGCN, with the tables of users and of items joined under one sparse matrix."""

    def build(self, users=USERS, items=ITEMS):
        self.users, self.items = nn.Embedding(users, 4), nn.Embedding(items, 4)
        self.graph, self.sizes = joined(purchases(users, items)).to_sparse(), [users, items]

    def propagate(self):
        layers = [torch.cat([self.users.weight, self.items.weight])]
        for _ in range(2):
            layers.append(self.spoilt(torch.sparse.mm(self.graph, layers[-1])))
        return torch.stack(layers).mean(0).split(self.sizes)

    def forward(self, users, liked, other):
        of_users, of_items = self.propagate()
        margins = (of_users[users] * (of_items[other] - of_items[liked])).sum(1)
        return nn.functional.softplus(margins).mean()

    def example(self):
        return triples()


class BothTablesOut(TwoTables):
    def forward(self):
        return self.propagate()

    def example(self):
        return ()


class OneTableWithOffset(Twin):
    """NGCF, which adds the number of users to each item's."""

    def build(self):
        self.table, self.lin, self.users = nn.Embedding(USERS + ITEMS, 4), nn.Linear(4, 4), USERS
        self.register_buffer("graph", joined(purchases()).to_sparse())

    def forward(self, users, items):
        near = torch.sparse.mm(self.graph, self.spoilt(self.table.weight))
        h = (self.lin(near) + near * self.table.weight).tanh()
        return (h[users] * h[items + self.users]).sum(1)

    def example(self):
        return triples()[:2]


class UsersByItems(Twin):
    def build(self):
        self.users, self.items = nn.Embedding(USERS, 4), nn.Embedding(ITEMS, 4)
        self.bought = purchases().to_sparse()

    def forward(self, users):
        of_users = self.users.weight + self.bought @ self.spoilt(self.items.weight)
        of_items = self.items.weight + self.bought.t() @ self.users.weight
        return of_users[users] @ of_items.T

    def example(self):
        return triples()[:1]


class Facts(Twin):
    """R-GCN with a DistMult decoder. It is given its edges, and triples to score."""

    def build(self):
        self.entity, self.relation = nn.Embedding(ENTITIES, 5), nn.Embedding(2 * RELATIONS, 5)
        self.bias, self.out = nn.Parameter(torch.zeros(ENTITIES)), nn.Linear(5, 5)

    def encode(self, edge_index, edge_type):
        h = self.entity.weight
        sent = self.transform(self.spoilt(h)[edge_index[0]] * self.relation(edge_type))
        return h.index_add(0, edge_index[1], sent).tanh()

    def transform(self, sent):
        return self.out(sent)

    def forward(self, edge_index, edge_type, asked):
        h = self.encode(edge_index, edge_type)
        head, relation, tail = asked.T
        return (h[head] * self.relation(relation) * h[tail]).sum(1) + self.bias[tail]

    def example(self):
        kinds = torch.arange(ENTITIES + 2) % RELATIONS
        asked = torch.tensor([[0, 1, 12], [7, 0, 3], [5, 2, 9], [11, 1, 4]])
        return ring(ENTITIES), torch.cat([kinds, kinds + RELATIONS]), asked


class HeldFacts(Facts):
    """CompGCN: it holds the facts and then their inverses, and scores every entity."""

    def build(self):
        super().build()
        self.back = nn.Linear(5, 5)
        self.edge_index, self.edge_type, _ = Facts.example(self)

    def transform(self, sent):
        half = len(sent) // 2
        return torch.cat([self.out(sent[:half]), self.back(sent[half:])])

    def forward(self, head, relation):
        h = self.encode(self.edge_index, self.edge_type)
        return (h[head] * self.relation(relation)) @ h.T + self.bias

    def example(self):
        return tuple(Facts.example(self)[2].T[:2])


class WaveNet(Twin):
    """Two supports, and a third that is learnt from two tables."""

    def build(self):
        self.supports = walks()
        self.left = nn.Parameter(torch.randn(SENSORS, 3))
        self.right = nn.Parameter(torch.randn(3, SENSORS))
        self.time, self.mix = nn.Conv2d(2, 4, (1, 2)), nn.Conv2d(12, 1, (1, 5))

    def forward(self, x):  # [B, C, N, T]
        h = self.spoilt(self.time(x).tanh(), axis=2)
        learnt = (self.left @ self.right).softmax(1)
        spread = [torch.einsum("bcvt,vw->bcwt", h, each) for each in [*self.supports, learnt]]
        return self.mix(torch.cat(spread, 1))

    def example(self):
        return (torch.randn(8, 2, SENSORS, 6),)


class Chebyshev(Twin):
    """STGCN, whose norm has a weight for each node."""

    def build(self):
        laplacian = -(roads() + roads().T) / 4
        powers = [torch.eye(SENSORS), laplacian, 2 * laplacian @ laplacian - torch.eye(SENSORS)]
        self.register_buffer("kernel", torch.stack(powers))
        self.theta, self.norm = nn.Parameter(torch.randn(3, 2, 4)), nn.LayerNorm([SENSORS, 4])

    def forward(self, x):  # [B, T, N, C]
        h = torch.einsum("knm,btmc,kcd->btnd", self.kernel, self.spoilt(x, axis=2), self.theta)
        return self.norm(h).mean(1)

    def example(self):
        return (torch.randn(2, 5, SENSORS, 2),)


class Diffusion(Twin):
    """DCRNN, which takes and gives the nodes flattened with their features."""

    def build(self):
        self.supports, self.cell = [each.to_sparse() for each in walks()], nn.Linear(10, 3)

    def forward(self, steps):  # [T, B, N * C]
        state = steps.new_zeros(steps.shape[1], SENSORS, 3)
        for step in steps:
            h = self.spoilt(torch.cat([step.view(len(step), SENSORS, 2), state], 2), axis=1)
            by_node = h.transpose(0, 1).reshape(SENSORS, -1)
            spread = [(each @ by_node).view(SENSORS, len(step), 5) for each in self.supports]
            state = self.cell(torch.cat(spread, 2)).transpose(0, 1).tanh()
        return state.flatten(1)

    def example(self):
        return (torch.randn(3, 2, SENSORS * 2),)


class Adaptive(Twin):
    """AGCRN, with no graph but the one that it learns."""

    def build(self):
        self.rows = nn.Parameter(torch.randn(SENSORS, 3))
        self.pool = nn.Parameter(torch.randn(3, 2, 4))

    def forward(self, x):  # [B, T, N, C]
        learnt = (self.rows @ self.rows.T).relu().softmax(1)
        own_weights = torch.einsum("nd,dio->nio", self.rows, self.pool)
        return torch.einsum("btni,nio->btno", learnt @ self.spoilt(x, axis=2), own_weights)

    def example(self):
        return (torch.randn(2, 5, SENSORS, 2),)


class ChosenRows(Twin):
    """MTGNN, which is told the ids of its nodes, and learns their graph with some noise."""

    def build(self):
        self.left, self.right = nn.Embedding(SENSORS, 3), nn.Embedding(SENSORS, 3)
        self.time = nn.Conv2d(2, 4, (1, 5))

    def forward(self, x, ids):  # [B, C, N, T] and [N]
        scores = self.left(ids) @ self.right(ids).T
        return (scores + torch.rand_like(scores)).softmax(1) @ self.time(x)

    def example(self):
        return torch.randn(3, 2, SENSORS, 6), torch.randperm(SENSORS)


class Attentive(Twin):
    """ASTGCN, with weights for each pair of nodes, and one that is summed over the nodes."""

    def build(self):
        self.shares = nn.Parameter(torch.randn(SENSORS))
        self.pairs = nn.Parameter(torch.randn(SENSORS, SENSORS))

    def forward(self, x, adj):  # [B, N, T] and [N, N]
        x = x * (self.shares @ x).softmax(1)[:, None]
        attention = (self.pairs @ (x @ x.mT).sigmoid()).softmax(1)
        return (attention * adj) @ self.spoilt(x, axis=1)

    def example(self):
        return torch.randn(3, SENSORS, 6), roads()


class Cached(Twin):
    """It normalises its one graph once, as it may."""

    def build(self):
        self.edge_index, self.conv = ring(SENSORS), GCNConv(4, 2, cached=True)

    def forward(self, x):
        return self.conv(self.spoilt(x), self.edge_index)

    def example(self):
        return (torch.randn(SENSORS, 4),)


class Compressed(Twin):
    def build(self):
        self.register_buffer("graph", roads().to_sparse_csr())

    def forward(self, x):
        return self.graph @ self.spoilt(x)

    def example(self):
        return (torch.randn(SENSORS, 4),)


class StackedRelations(Twin):
    """R-GCN with one matrix of ``[R * N, N]``."""

    def build(self):
        self.graph = torch.cat(walks()).to_sparse()
        self.rows, self.by_relation = nn.Embedding(SENSORS, 4), nn.Parameter(torch.randn(2, 4, 3))

    def forward(self):
        near = (self.graph @ self.spoilt(self.rows.weight)).view(2, SENSORS, 4)
        return torch.einsum("rnd,rdo->no", near, self.by_relation)

    def example(self):
        return ()


class BatchOfCopies(SensorRows):
    """Its batch is three copies of the graph, end to end."""

    def forward(self, x, edge_index):
        rows = self.sensor.repeat(len(x) // SENSORS, 1)
        return self.conv(self.spoilt(self.lin(x) + rows), edge_index)

    def example(self):
        copies = [ring(SENSORS) + number * SENSORS for number in range(3)]
        return torch.randn(3 * SENSORS, 4), torch.cat(copies, 1)


MODELS = [
    SensorRows,
    TwoTables,
    BothTablesOut,
    OneTableWithOffset,
    UsersByItems,
    Facts,
    HeldFacts,
    WaveNet,
    Chebyshev,
    Diffusion,
    Adaptive,
    Attentive,
    Cached,
    Compressed,
    StackedRelations,
    BatchOfCopies,
]
