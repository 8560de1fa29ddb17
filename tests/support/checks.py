"""Shared by the tests of the checker."""

import linecache

import pytest
import torch
from torch import nn

import gnncheck


def built(make, seed=0):
    torch.manual_seed(seed)
    return make()


def statuses(report, *wanted):
    return {result.law for result in report if result.status in wanted}


def failures(model, **options):
    return statuses(gnncheck.check(model, **options), "failed")


def run_script(code, **names):
    try:
        exec(code, names)
    finally:
        torch.set_default_dtype(torch.float32)


def assert_script_fails(counterexample, **names):
    """The plain torch reproduction must fail in its last line, or with the model's own error."""
    code = counterexample.reproduction
    assert code, counterexample.notes
    assert "gnncheck" not in code
    said = counterexample.message + str(counterexample.sides)
    with pytest.raises(Exception) as caught:  # noqa: PT011
        run_script(code, **names)
    assert caught.type is AssertionError or caught.type.__name__ in said, code


def line_shown(counterexample):
    file, _, number = counterexample.source.rpartition(":")
    return linecache.getline(file, int(number))


def neighbour_sum(h, edge_index):
    return torch.zeros_like(h).index_add(0, edge_index[1], h[edge_index[0]])


def ring(n=7):
    forwards = torch.stack([torch.arange(n), torch.arange(1, n + 1) % n])
    return torch.cat([forwards, forwards.flip(0)], dim=1)


class Plain(nn.Module):
    """A correct layer. ``after(h, edge_index)`` plants a fault."""

    def __init__(self, after=lambda h, edge_index: h, width=4):
        super().__init__()
        self.own, self.others, self.after = nn.Linear(width, 6), nn.Linear(width, 6), after

    def forward(self, x, edge_index):
        h = torch.tanh(self.own(x) + neighbour_sum(self.others(x), edge_index))
        return self.after(h, edge_index)
