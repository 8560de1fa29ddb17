"""Work that a check leaves out because it would repeat other work, and what must still be seen."""

from typing import NamedTuple

import pytest
import torch
from torch import nn

import gnncheck
from gnncheck.inference.binding import bind
from gnncheck.torch_models.copies import ModelCopy
from gnncheck.torch_models.slopes import slope


class Pair(NamedTuple):
    first: object
    second: object


class Linear(nn.Module):
    calls = 0

    def __init__(self, prepare=lambda x: x):
        super().__init__()
        self.layer, self.prepare = nn.Linear(4, 3), prepare

    def forward(self, x):
        Linear.calls += 1
        return self.layer(self.prepare(x)).relu()


@pytest.mark.parametrize(
    ("function", "runs", "disagrees"), [(torch.sin, 2, False), (lambda x: x * x.detach(), 4, True)]
)
def test_only_a_slope_that_disagrees_takes_further_steps(function, runs, disagrees):
    made = []

    def run(steps):
        x = torch.linspace(1, 2, 5, dtype=torch.float64).requires_grad_()
        for step in steps:
            step.move(x)
        made.append(x)
        return [function(x)], [x]

    assert slope(run, torch.finfo(torch.float64).eps).disagrees == disagrees
    assert len(made) == runs


def test_a_backward_pass_is_remembered_unless_its_rectifiers_were_changed():
    layer = Linear()
    nn.init.constant_(layer.layer.bias, -100)  # Every ReLU is off.
    model = bind(layer, {})
    graphs = [model.traits.probe]
    assert not model.gradients(graphs)["layer.weight"].any()
    assert model.gradients_past_rectifiers(graphs)["layer.weight"].all()

    before = Linear.calls
    assert not model.gradients(graphs)["layer.weight"].any()
    assert Linear.calls == before


def test_copies_share_a_named_tuple_only_if_nothing_in_it_can_change():
    module = nn.Module()
    module.fixed, module.growing = Pair(1, Pair("a", None)), Pair(1, Pair([], None))
    template = ModelCopy.of(module)
    first, second = template.copy().model, template.copy().model
    assert first.fixed is second.fixed
    first.growing.second.first.append(0)
    assert second.growing.second.first == []


@pytest.mark.parametrize(
    ("prepare", "unused"),
    [
        (lambda x: x, []),
        (lambda x: torch.cat([x[:, :3], x[:, :1]], dim=1), ["x[:, 3]"]),
        (lambda x: torch.cat([x[:, :3], 1e-30 * x[:, 3:]], dim=1), ["x[:, 3]"]),
    ],
)
def test_a_gradient_as_small_as_rounding_does_not_show_that_an_input_is_used(prepare, unused):
    torch.manual_seed(0)
    assert list(gnncheck.check(Linear(prepare), laws=["finite"]).unused) == unused
