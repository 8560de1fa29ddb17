"""Ways in which published code spells a formula, and what ``describe`` makes of them."""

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
