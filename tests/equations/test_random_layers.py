"""Random layers from a small grammar each equal their equation, and a spoilt reader is caught."""

import random

import numpy as np
import pytest
import torch
from torch import nn

import gnncheck
from gnncheck.equations import verifying
from gnncheck.equations.translating import context, grouping, pointwise
from gnncheck.equations.tree import graph_algebra
from gnncheck.equations.tree.evaluating import Evaluator
from gnncheck.inference.binding import bind
from models.formulas import summed, with_loops

WIDTH = 4
ACTIVATIONS = [torch.tanh, torch.sigmoid, torch.sin, nn.functional.elu, nn.functional.softplus]


class RandomLayer(nn.Module):
    """node := x | f(node) | W node | node + node | node * node | aggregate(edge)

    edge := node at j | node at i - node at j | edge / degree | softmax(score) * edge
    """

    def __init__(self, seed):
        super().__init__()
        self.rng, self.maps = random.Random(seed), nn.ModuleList()
        self.plan = ("aggregate", *self.aggregate(depth=3))

    def node(self, depth):
        rule = self.rng.choice(["apply", "map", "add", "multiply", "aggregate"]) if depth else "x"
        if rule == "apply":
            return rule, self.rng.randrange(len(ACTIVATIONS)), self.node(depth - 1)
        if rule == "map":
            self.maps.append(nn.Linear(WIDTH, WIDTH))
            return rule, len(self.maps) - 1, self.node(depth - 1)
        if rule == "aggregate":
            return rule, *self.aggregate(depth - 1)
        return (rule, self.node(depth - 1), self.node(depth - 1)) if depth else (rule,)

    def aggregate(self, depth):
        choose = self.rng.choice
        how = choose(["sum", "mean", "amax", "dense"])
        scale = choose([None, "degree", "softmax"]), choose([0, 1])
        return how, choose([0, 1]), choose([0, 1]), choose([0, 1]), scale, self.node(depth)

    def forward(self, x, edge_index):
        return self.run(self.plan, x, edge_index)

    def run(self, plan, x, edges):
        match plan:
            case ("x",):
                return x
            case "apply", which, inner:
                return ACTIVATIONS[which](self.run(inner, x, edges))
            case "map", which, inner:
                return self.maps[which](self.run(inner, x, edges))
            case "add", first, second:
                return self.run(first, x, edges) + self.run(second, x, edges)
            case "multiply", first, second:
                return self.run(first, x, edges) * self.run(second, x, edges).tanh()
        _, how, loops, backwards, subtracts, (scale, end), inner = plan
        h, n = self.run(inner, x, edges), len(x)
        edges = edges.flip(0) if backwards else edges
        edges = with_loops(edges, n) if loops else edges
        j, i = edges
        weights = h.new_ones(len(j))
        if scale == "degree":
            weights = summed(weights, edges[end], n)[edges[1 - end]].clamp(min=1).rsqrt()
        elif scale == "softmax":
            powers = (h[i] * h[j]).sum(1).tanh().exp()
            weights = powers / summed(powers, edges[end], n)[edges[end]]
        if how == "dense":
            return h.new_zeros(n, n).index_put((i, j), weights) @ h
        messages = weights[:, None] * (h[j] - 2 * h[i] if subtracts else h[j])
        index = i[:, None].expand_as(messages)
        return torch.zeros_like(h).scatter_reduce(0, index, messages, how, include_self=False)


def equation_equals_layer(seed):
    """On a graph and weights that ``describe`` never saw. None if a part is unread."""
    torch.manual_seed(seed)
    layer = RandomLayer(seed).double()
    verified = verifying.verified_terms(bind(layer, {"features": WIDTH}))
    if not (verified.has_no_unread_part and verified.graph_class.directed):
        return None
    linked = (torch.rand(10, 10) < 0.25).fill_diagonal_(False)  # At (target, source).
    x = torch.randn(10, WIDTH, dtype=torch.float64)
    weights = {name: each.numpy() for name, each in layer.state_dict().items()}
    evaluator = Evaluator(linked.numpy(), np.zeros(10, int), {"x": x.numpy()[:, None]}, weights)
    found = evaluator.value(verified.outputs["output"])[:, 0]
    return np.allclose(found, layer(x, linked.nonzero().T.flip(0)).detach().numpy())


@pytest.mark.parametrize("seed", range(24))
def test_a_random_layer_is_read_whole_and_equals_its_equation(seed):
    assert equation_equals_layer(seed) is True


def reverse_neighbourhoods(monkeypatch):
    aggregate = graph_algebra.aggregate

    def backwards(kind, body, neighbourhood, *more):
        return aggregate(kind, body, neighbourhood.reversed(), *more)

    monkeypatch.setattr(grouping.graph_algebra, "aggregate", backwards)


def mistake_an_activation(monkeypatch):
    for name in ("tanh", "sigmoid", "sin", "exp"):
        monkeypatch.setitem(pointwise._NAMED, name, "cos")


@pytest.mark.parametrize("spoil", [reverse_neighbourhoods, mistake_an_activation])
def test_a_spoilt_reader_is_stopped_by_each_of_two_checks(spoil, monkeypatch, one_other_call):
    spoil(monkeypatch)
    seeds = range(2)
    found = [equation_equals_layer(seed) for seed in seeds]
    assert None in found
    assert False not in found

    # Without the check of each step, that of the outputs still stops it.
    monkeypatch.setattr(context.Context, "agree", lambda *_: True)
    assert False not in [equation_equals_layer(seed) for seed in seeds]

    # Without both, wrong equations come through, and this file's own comparison fails.
    monkeypatch.setattr(verifying.Call, "gives", lambda *_: True)
    assert False in [equation_equals_layer(seed) for seed in seeds]


def test_the_same_seed_gives_the_same_text():
    layer = RandomLayer(0)
    first, second = (str(gnncheck.describe(layer, features=WIDTH)) for _ in range(2))
    assert first == second
