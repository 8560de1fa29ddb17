"""Pairs whose two sides are written as different libraries would write them."""

from pathlib import Path

import pytest
import torch
from torch import nn
from torch_geometric import nn as pyg
from torch_geometric.utils import scatter, softmax

import gnncheck
from checks import built

pytestmark = pytest.mark.usefixtures("named_laws_only")
ONE_WAY = torch.tensor([[0, 1, 2, 3, 0, 5, 6, 4, 2], [1, 2, 3, 4, 2, 6, 4, 0, 5]])
EDGES = torch.cat([ONE_WAY, ONE_WAY.flip(0)], 1)
X = torch.randn(7, 4, generator=torch.Generator().manual_seed(0))


def failure(model, reference, **options):
    result = gnncheck.equivalent(model, reference, **options)["equivalent"]
    assert result.status == "failed"
    return result.counterexample


def blamed_line(found):
    return Path(__file__).read_text().splitlines()[int(found.source.rpartition(":")[2]) - 1]


class TakesNormalised(nn.Module):
    def __init__(self, scale=1):
        super().__init__()
        self.scale, self.weight = scale, nn.Parameter(torch.randn(4, 3))

    def forward(self, x, adj):
        return torch.spmm(adj, x @ self.weight) * self.scale


def normalised():
    adjacency = torch.eye(7).index_put(tuple(EDGES), torch.tensor(1.0))
    scale = adjacency.sum(1) ** -0.5
    return (scale[:, None] * adjacency * scale).to_sparse()


@pytest.mark.parametrize("normalises", [True, False])
def test_a_layer_that_asks_for_edges_does_not_normalise_the_example_twice(normalises):
    model = built(TakesNormalised)
    reference = built(lambda: pyg.GCNConv(4, 3, bias=False, normalize=normalises))
    weight_map = gnncheck.match_weights(model, reference, example=(X, normalised()))
    model.load_state_dict(weight_map(reference.state_dict()))
    expected = reference(X, EDGES if normalises else normalised())
    torch.testing.assert_close(model(X, normalised()), expected)


def test_plain_edges_excuse_no_fault():
    reference = pyg.GCNConv(4, 3, bias=False)
    failure(TakesNormalised(scale=2), reference, example=(X, normalised()))


class Gated(nn.Module):
    def __init__(self, normalises):
        super().__init__()
        self.normalises, self.gate = normalises, nn.Linear(4, 1)

    def forward(self, x, edge_index):
        j, i = edge_index
        scores = self.gate(x)[j]
        shares = softmax(scores, i, num_nodes=len(x)) if self.normalises else scores.sigmoid()
        return scatter(shares * x[j], i, 0, len(x))


def test_a_fault_that_makes_an_idle_weight_matter_fails():
    failure(Gated(normalises=False), Gated(normalises=True), example=(X, EDGES))


class Summed(nn.Module):
    def __init__(self, rectifies):
        super().__init__()
        self.rectifies, self.lin = rectifies, nn.Linear(4, 3)

    def forward(self, x, edge_index):
        hidden = x * x.sum(1, keepdim=True)
        if self.rectifies:
            hidden = hidden.relu()
        return scatter(self.lin(hidden)[edge_index[0]], edge_index[1], 0, len(x))


def test_a_step_that_only_drops_numbers_is_placed():
    found = failure(Summed(rectifies=True), Summed(rectifies=False), example=(X, EDGES))
    assert "relu" in blamed_line(found)


def test_a_step_that_drops_every_number_is_placed():
    def rectified(x, edge_index):
        scores = (-x.exp()).relu()
        return scores.log_softmax(1)

    def plain(x, edge_index):
        return (-x.exp()).log_softmax(1)

    assert "relu" in blamed_line(failure(rectified, plain, example=(X, EDGES)))


def test_a_slip_is_followed_back_through_the_kernels_of_dgl():
    dgl = pytest.importorskip("dgl")

    def in_dgl(graph, x):
        messages = x.sin()
        summed = dgl.ops.copy_u_sum(graph, messages)
        return summed.tanh()

    def in_torch(x, edge_index):
        return scatter(x.cos()[edge_index[0]], edge_index[1], 0, len(x)).tanh()

    found = failure(in_dgl, in_torch, example=(dgl.graph(tuple(EDGES)), X))
    assert "x.sin()" in blamed_line(found)
