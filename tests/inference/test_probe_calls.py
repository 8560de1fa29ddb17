"""Reading a model repeats no probe needlessly, and no probe meets another's cache."""

from collections import Counter
from types import SimpleNamespace

from torch import nn

from gnncheck.inference.binding import bind


class Weighted(nn.Module):
    calls = Counter()  # noqa: RUF012

    def forward(self, x, edge_index, edge_weight=None):
        Weighted.calls[len(x), edge_weight is not None] += 1
        messages = x[edge_index[0]]
        if edge_weight is not None:
            messages = messages * edge_weight[:, None]
        return x.index_add(0, edge_index[1], messages)


class KeepsItsFirstAnswer(Weighted):
    def __init__(self):
        super().__init__()
        self.cache = SimpleNamespace(answer=None)

    def forward(self, x, edge_index):
        if self.cache.answer is None:
            self.cache.answer = super().forward(x, edge_index)
        return self.cache.answer


def test_each_further_probe_runs_once_in_each_form():
    Weighted.calls.clear()
    bind(Weighted())
    assert [Weighted.calls[size, form] for size in (11, 6) for form in (False, True)] == [1] * 4


def test_a_form_has_one_probe_of_each_size():
    probes = bind(Weighted()).binding.forms["with edge_weight"].probes
    assert [graphs[0].num_nodes for graphs in probes] == [7, 11, 6]


def test_a_cache_inside_another_object_changes_neither_the_reading_nor_the_scales():
    cached, plain = bind(KeepsItsFirstAnswer()), bind(Weighted())
    assert cached.spec.outputs == plain.spec.outputs
    assert cached.traits.scales == plain.traits.scales
