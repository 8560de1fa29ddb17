"""Ways in which published code spells a formula, and what ``describe`` makes of them."""

import math

import pytest
import torch
from torch import nn

import gnncheck


def summed(messages, target, like):
    return like.new_zeros(len(like), *messages.shape[1:]).index_add(0, target, messages)


def clamped_mean(most):
    def layer(x, edge_index):
        source, target = edge_index
        degree = torch.bincount(target, minlength=len(x)).to(x.dtype)
        return summed(x[source], target, x) / degree.clamp(1, most(edge_index))[:, None]

    return layer


def test_the_number_of_edges_is_not_printed_as_a_constant():
    equation = gnncheck.describe(clamped_mean(lambda edges: max(edges.shape[1], 1)))
    assert equation.formulas == "y_i = mean_{j∈N(i)} x_j"
    assert "on directed graphs with isolated nodes" in str(equation)


def test_a_true_bound_on_the_degree_is_printed():
    assert "min(max(1, d_i), 100)" in gnncheck.describe(clamped_mean(lambda _: 100)).formulas


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        (torch.zeros_like, "y_i = (Σ_{j∈N(i)} x_j) / (d_i + 1)"),
        (torch.clone, "y_i = (x_i + Σ_{j∈N(i)} x_j) / (d_i + 1)"),
    ],
)
def test_a_mean_that_counts_the_row_it_started_from(start, expected):
    def layer(x, edge_index):
        source, target = edge_index
        places = target[:, None].expand(-1, x.shape[1])
        return start(x).scatter_reduce(0, places, x[source], "mean")

    assert gnncheck.describe(layer).formulas == expected


class GatedHeads(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.key, self.out = (nn.Linear(6, 6, bias=False) for _ in range(3))

    def forward(self, x, edge_index):
        source, target = edge_index
        query, key = self.query(x).view(-1, 2, 3), self.key(x).view(-1, 2, 3)
        gates = (query[target] * key[source]).sum(-1, keepdim=True).sigmoid()
        return self.out(summed(gates * key[source], target, x).flatten(1))


def test_heads_show_where_there_is_no_softmax():
    equation = gnncheck.describe(GatedHeads())
    assert "‖_heads" in equation.formulas
    assert "split into heads" in str(equation)


def test_a_domain_without_isolated_nodes_still_gets_directed_graphs():
    def scaled_by_sender(x, edge_index):
        source, target = edge_index
        return summed(x[source] / torch.bincount(source)[source, None], target, x)

    equation = gnncheck.describe(scaled_by_sender, domain=gnncheck.Domain(min_degree=1))
    assert equation.formulas == "y_i = Σ_{j∈N(i)} x_j / d_j^out"
    assert "on directed graphs without isolated nodes" in str(equation)


def test_a_domain_that_leaves_no_directed_graph_is_not_said_to_have_had_one():
    equation = gnncheck.describe(clamped_mean(lambda _: 100), domain=gnncheck.Domain(min_degree=4))
    assert "on undirected graphs without isolated nodes" in str(equation)


def test_each_hop_keeps_its_own_normalisation():
    def two_hops(x, edge_index):
        source, target = edge_index
        scale = torch.bincount(target, minlength=len(x)).to(x.dtype).clamp(min=1).rsqrt()[:, None]
        for _ in range(2):
            x = summed((x * scale)[source], target, x) * scale
        return x

    assert "mean" not in gnncheck.describe(two_hops).formulas


class Schedule(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(4, 4, bias=False) for _ in range(4))

    def forward(self, x, edge_index):
        source, target = edge_index
        for depth, layer in enumerate(self.layers):
            total = x + summed(x[source], target, x)
            x = (total + 0.9 ** (depth + 1) * layer(total)).tanh()
        return x.log_softmax(1)


def test_the_last_layer_of_a_schedule_is_folded_with_the_others():
    assert gnncheck.describe(Schedule()).formulas.endswith("y_i = logsoftmax(h_i^(4))")


class EdgeMatrices(nn.Module):
    def __init__(self):
        super().__init__()
        self.network = nn.Sequential(nn.Linear(2, 5), nn.Tanh(), nn.Linear(5, 12))

    def forward(self, x, edge_index, edge_attr):
        source, target = edge_index
        products = x[source, :, None] * self.network(edge_attr).view(-1, 4, 3)
        return summed(products, target, x).sum(1)


def test_a_matrix_for_each_edge_is_a_product_inside_the_sum():
    edges = torch.tensor([[0, 1, 1, 2, 3, 2], [1, 0, 2, 1, 2, 3]])
    example = torch.randn(5, 4), edges, torch.randn(6, 2)
    equation = gnncheck.describe(EdgeMatrices(), example=example)
    assert equation.formulas.splitlines()[0] == "y_i = Σ_{j∈N(i)} MLP(e_ij) x_j"


def test_flattening_for_the_adjacency_does_not_show():
    def over_time(x, adj):
        return torch.einsum("ij,jct->ict", adj, x).tanh()

    adjacency = torch.eye(7).roll(1, 0) + torch.eye(7).roll(-1, 0)
    equation = gnncheck.describe(over_time, example=(torch.randn(7, 4, 3), adjacency))
    assert "groups" not in str(equation)


def test_a_reshape_around_an_activation_does_not_show():
    equation = gnncheck.describe(lambda x: x.view(-1, 2, 2).tanh().flatten(1), features=4)
    assert equation.formulas == "y_i = tanh(x_i)"


class Bucketed(nn.Module):
    """It takes all nodes of one degree at once, as DGL does for a reduce function."""

    def __init__(self, reduce):
        super().__init__()
        self.score, self.reduce = nn.Linear(4, 1, bias=False), reduce

    def forward(self, x, edge_index):
        source, target = edge_index
        scores = self.score((x[source] - x[target]).tanh())
        degrees = torch.bincount(target, minlength=len(x))
        y = torch.zeros_like(x)
        for degree in degrees[degrees > 0].unique():
            nodes = (degrees == degree).nonzero()[:, 0]
            edges = torch.stack([(target == node).nonzero()[:, 0] for node in nodes])
            y[nodes] = self.reduce(x[source][edges], scores[edges])
        return y.tanh()


@pytest.mark.parametrize(
    ("reduce", "expected"),
    [
        (lambda messages, scores: messages.amax(1), "max_{j∈N(i)} x_j"),
        (lambda messages, scores: (scores.softmax(1) * messages).sum(1), "Σ_{j∈N(i)} α_ij x_j"),
    ],
)
def test_nodes_that_are_bucketed_by_degree_are_read(reduce, expected):
    equation = gnncheck.describe(Bucketed(reduce))
    assert equation.formulas.endswith(f"y_i = tanh({expected})")
    assert "on directed graphs" in str(equation)


def test_scalers_that_python_works_out_for_each_bucket_are_read():
    def scaled(messages, scores):
        largest, scaler = messages.amax(1), math.log(messages.shape[1] + 1) / 2
        return torch.cat([largest[:, :2] * scaler, largest[:, 2:] / scaler], dim=1)

    equation = gnncheck.describe(Bucketed(scaled))
    assert not equation.unread
    assert "log(d_i + 1)" in equation.formulas


class HeldAdjacency(nn.Module):
    def __init__(self):
        super().__init__()
        ring = torch.eye(13).roll(1, 0) + torch.eye(13).roll(3, 0)
        self.register_buffer("adj", (ring + ring.T) / 4)

    def forward(self, x):
        return self.adj @ x


def test_an_adjacency_that_the_model_holds_is_an_input():
    equation = gnncheck.describe(HeldAdjacency(), example=(torch.randn(13, 4),))
    assert equation.formulas == "y_i = Σ_{j∈N(i)} Â_ij x_j"


def test_a_part_that_is_joined_twice_is_written_twice():
    def layer(x, edge_index):
        source, target = edge_index
        hops = [summed(x[source], target, x) for _ in range(2)]
        return torch.cat([x, *hops], dim=1)

    formulas = gnncheck.describe(layer).formulas
    assert formulas == "y_i = [x_i ‖ Σ_{j∈N(i)} x_j ‖ Σ_{j∈N(i)} x_j]"
