"""What every example shows is kept, and advice is given only where a user would act on it."""

import numpy as np
import pytest
import torch
from torch import nn
from torch_geometric.data import Data
from torch_geometric.nn import GCNConv, GraphNorm

import gnncheck
from gnncheck.generators.edge_orders import EDGE_ORDERS
from models.fixed_graphs import ring

IN_HALVES = ring(9)
BY_SOURCE = IN_HALVES[:, IN_HALVES[0].argsort(stable=True)]
IN_PAIRS = IN_HALVES.view(2, 2, -1).transpose(1, 2).reshape(2, -1)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def laws_with(status, report):
    return [result.law for result in report.results if result.status == status]


def advice_of(model, law, **options):
    """The message of a law that is usually only advice, or None."""
    [result] = gnncheck.check(model, laws=[law], **options).results
    return result.counterexample and result.counterexample.message


def by_counts(x, edge_index):
    owner = torch.arange(len(x)).repeat_interleave(torch.bincount(edge_index[0], minlength=len(x)))
    return x.index_add(0, owner, x[edge_index[1]].tanh())


def by_halves(x, edge_index):
    sent, half = x[edge_index[0]], edge_index.size(1) // 2
    return x.index_add(0, edge_index[1], torch.cat([sent[:half], sent[half:].tanh()]))


def by_pairs(x, edge_index):
    sent = x[edge_index[0]]
    return x.index_add(0, edge_index[1], sent * sent[torch.arange(len(sent)) ^ 1].tanh())


def first_neighbour(x, edge_index):
    h = x.clone()
    for source, target in reversed(edge_index.T.tolist()):
        h[target] = x[source]
    return h


@pytest.mark.parametrize("order", EDGE_ORDERS.values(), ids=EDGE_ORDERS)
def test_edges_can_be_put_in_each_order_and_shuffled_within_it(order):
    rng = np.random.default_rng(0)
    graph = gnncheck.Graph(9, IN_HALVES).reorder_edges(rng.permutation(22))
    arranged = order.arranged(graph)
    assert not order.holds(graph)
    for each in (arranged, order.shuffled(arranged, rng)):
        assert order.holds(each)
        assert sorted(each.edges()) == sorted(graph.edges())


@pytest.mark.parametrize(
    ("model", "edges"), [(by_counts, BY_SOURCE), (by_halves, IN_HALVES), (by_pairs, IN_PAIRS)]
)
def test_relying_on_the_examples_order_is_advice_once(model, edges):
    example = torch.randn(9, 4), edges
    report = gnncheck.check(model, example=example)
    assert report.ok
    assert [advice.law for advice in report.advice] == ["edge_order"]
    named = gnncheck.check(model, example=example, laws=["edge_order"])
    assert laws_with("failed", named) == ["edge_order"]


@pytest.mark.parametrize(
    ("model", "edges"),
    [(first_neighbour, BY_SOURCE), (first_neighbour, IN_HALVES), (by_counts, IN_HALVES)],
)
@pytest.mark.usefixtures("verdicts_only")
def test_an_order_that_does_not_explain_the_failure_is_no_excuse(model, edges):
    report = gnncheck.check(model, example=(torch.randn(9, 4), edges))
    assert "edge_order" in laws_with("failed", report)


def centred(x, edge_index):
    h = x.index_add(0, edge_index[1], x[edge_index[0]])
    return h - h.mean(0)


def test_batching_is_advice_only_for_an_example_of_one_graph():
    report = gnncheck.check(centred, example=(torch.randn(9, 4), IN_HALVES))
    assert report.ok
    assert [advice.law for advice in report.advice] == ["batching"]
    graphs = [Data(torch.randn(n, 4), ring(n)) for n in (8, 9)]
    assert laws_with("failed", gnncheck.check(centred, data=graphs)) == ["batching"]


def test_a_batch_vector_that_is_ignored_is_a_fault_even_if_the_example_leaves_it_out():
    def ignores_batch(x, edge_index, batch=None):
        return centred(x, edge_index)

    report = gnncheck.check(ignores_batch, example=(torch.randn(9, 4), IN_HALVES))
    assert laws_with("failed", report) == ["batching"]


def test_a_batch_vector_that_is_heeded_leaves_no_advice():
    report = gnncheck.check(GraphNorm(4), example=(torch.randn(9, 4),))
    assert report["batching"].reason == "when called with batch"
    assert report.ok
    assert not report.advice


class Elements(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = GCNConv(40, 3)

    def forward(self, z, edge_index):
        return self.conv(nn.functional.one_hot(z, 40).to(self.conv.bias), edge_index)


def test_columns_that_the_examples_lack_are_not_dead():
    common = torch.arange(9) % 3
    codes = torch.cat([nn.functional.one_hot(common, n) for n in (40, 8)], 1).float()
    assert not advice_of(GCNConv(48, 3), "uses_weights", example=(codes, IN_HALVES))
    assert not advice_of(Elements(), "uses_weights", example=(common, IN_HALVES))


class OneColumnShort(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = GCNConv(788, 3)

    def forward(self, x, edge_index):
        return self.conv(nn.functional.pad(x[:, :787], (0, 1)), edge_index)


def test_one_dead_column_among_many_is_named():
    options = {"example": (torch.randn(9, 788), IN_HALVES)}
    assert "conv.lin.weight[:, 787]" in advice_of(OneColumnShort(), "uses_weights", **options)
    assert "x[:, 787]" in advice_of(OneColumnShort(), "uses_inputs", **options)


class OneUnitOff(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.out = GCNConv(4, 32), nn.Linear(32, 2)
        self.conv.bias.data[5] = -1000

    def forward(self, x, edge_index):
        return self.out(self.conv(x, edge_index).relu())


def test_a_unit_that_a_relu_switches_off_is_not():
    assert not advice_of(OneUnitOff(), "uses_weights")


def test_a_failure_that_needs_ties_says_so_first():
    def best_node(x, edge_index):
        return x[x[:, 0].argmax()]

    def first_node(x, edge_index):
        return x[0]

    assert advice_of(best_node, "permutation").startswith("only with tied values in x")
    assert "tied" not in advice_of(first_node, "permutation")
