"""What the manual promises of every check."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch_geometric.data import Data
from torch_geometric.nn import GCN

import gnncheck
from checks import Plain, built, failures, neighbour_sum, ring
from gnncheck.properties.laws.registry import LAWS


@pytest.mark.parametrize("held_by", ["keyword default", "closure with a lock"])
def test_the_users_model_is_untouched(held_by):
    norm = nn.BatchNorm1d(4)

    def by_default(x, edge_index, *, net=norm):
        return net(x)

    def by_closure(x, edge_index):
        return norm(x)

    if held_by != "keyword default":
        norm.lock = threading.Lock()
    report = gnncheck.check(
        by_default if held_by == "keyword default" else by_closure, laws=["batching"], features=4
    )
    assert norm.num_batches_tracked == 0
    assert report.ok


def test_a_saved_counterexample_does_not_outlive_its_domain(tmp_path):
    def undirected_only(x, edge_index):
        leaving, arriving = (torch.bincount(row, minlength=len(x)) for row in edge_index)
        return neighbour_sum(x, edge_index) / (leaving == arriving)[:, None]

    options = {"laws": ["finite"], "store": tmp_path}
    assert not gnncheck.check(undirected_only, domain=gnncheck.Domain(directed=True), **options).ok
    assert gnncheck.check(undirected_only, **options).ok


def test_a_missing_label_can_be_saved(tmp_path):
    data = [Data(torch.randn(n, 4), ring(n), y=torch.tensor([[1, torch.nan]])) for n in (8, 9)]
    report = gnncheck.check(
        lambda data: data.x / (len(data.x) != 8), data=data, laws=["finite"], store=tmp_path
    )
    assert report["finite"].status == "failed"


def test_a_users_law_may_compare_with_zero(monkeypatch):
    monkeypatch.setitem(LAWS, "no_net_force", None)

    @gnncheck.law
    def no_net_force(model, graph):
        """The forces sum to zero."""
        return model(graph).sum(0), np.zeros(3)

    def springs(pos, edge_index):
        gap = pos[edge_index[0]] - pos[edge_index[1]]
        return torch.zeros_like(pos).index_add(
            0, edge_index[1], gap * gap.norm(dim=1, keepdim=True)
        )

    assert gnncheck.check(springs, laws=[no_net_force]).ok


def test_checks_in_threads_leave_the_process_as_it_was():
    before = sys.stdout, torch.get_default_dtype()
    with ThreadPoolExecutor(2) as pool:
        assert all(pool.map(lambda model: gnncheck.check(model).ok, [GCN(4, 8, 2), GCN(4, 8, 3)]))
    assert (sys.stdout, torch.get_default_dtype()) == before


def test_true_is_no_seed(cli):
    with pytest.raises(gnncheck.InputError, match="seed must be a whole number"):
        gnncheck.check(Plain(), seed=True)
    Path("pyproject.toml").write_text("[tool.gnncheck]\nseed = true")
    assert "seed is True" in cli("check", "torch_geometric.nn:GCNConv(4, 8)").stderr


def test_a_module_may_work_out_a_buffer_as_it_changes_mode():
    class Flushes(Plain):
        def train(self, mode=True):
            self.register_buffer("memory", 2 * self.own.bias)
            return super().train(mode)

    assert gnncheck.check(built(Flushes), laws=["permutation"]).ok


def test_a_call_may_prepare_each_graph_with_a_submodule():
    class Centres(nn.Module):
        def __init__(self):
            super().__init__()
            self.prepare = nn.Linear(4, 4)

        def forward(self, parts):
            return torch.cat(parts) - torch.cat(parts).mean(0)

    def call(model, graphs):
        return model([model.prepare(graph.x) for graph in graphs])

    assert failures(built(Centres), features=4, call=call, laws=["batching"]) == {"batching"}
