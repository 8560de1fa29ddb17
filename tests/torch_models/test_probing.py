"""Which weights of a model are taken for biases, which may cancel without being reported."""

import pytest
import torch
from torch import nn

import gnncheck
from checks import built, neighbour_sum


class Centred(nn.Module):
    """Its one vector has no effect, however ``use(h, vector)`` applies it here."""

    def __init__(self, name, use):
        super().__init__()
        self.lin, self.name, self.use = nn.Linear(4, 6, bias=False), name, use
        self.register_parameter(name, nn.Parameter(torch.ones(6)))

    def forward(self, x, edge_index):
        h = self.use(self.lin(x + neighbour_sum(x, edge_index)), getattr(self, self.name))
        return h - h.mean(0)


def added(h, vector):
    return h + vector


def scales_nothing(h, vector):
    return h + vector * (h - h)


def never_used(h, vector):
    return h


@pytest.mark.parametrize(
    ("name", "use", "unused"),
    [
        ("shift", added, []),
        ("bias", scales_nothing, ["bias"]),
        ("bias", never_used, ["bias"]),
    ],
)
def test_only_a_vector_that_is_added_may_cancel_whatever_its_name(name, use, unused):
    report = gnncheck.check(built(lambda: Centred(name, use)), laws=["finite"])
    assert report.unused == unused
