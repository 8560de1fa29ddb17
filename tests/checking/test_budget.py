"""The budget and the progress line, on a clock that only the model moves."""

import json
import sys

import pytest
import torch

import gnncheck
from gnncheck.checking import progress
from gnncheck.properties.engine import clock
from models import rare


class Time:
    now = 0.0


@pytest.fixture(autouse=True)
def each_call_takes_a_second(monkeypatch):
    forward = rare.Layer.forward

    def slow(self, x, edge_index, batch):
        Time.now += 1
        return forward(self, x, edge_index, batch)

    Time.now = 0.0
    torch.manual_seed(0)
    monkeypatch.setattr(rare.Layer, "forward", slow)
    for module in (clock, progress):
        monkeypatch.setattr(module, "monotonic", lambda: Time.now)


class WritesIntoItsInput(rare.Layer):
    def spoil(self, out, x, edge_index, batch):
        x.data.add_(1)
        return out


@pytest.mark.parametrize("budget", [3, 30, 100, 250, 400])
def test_it_stops_in_time_and_passes_nothing_on_too_few_cases(budget):
    report = gnncheck.check(rare.Layer(), budget=budget)
    assert budget <= Time.now <= budget + 1
    assert not report.ok
    assert not report.having("failed")
    assert all(f"budget of {budget} s ran out" in r.reason for r in report.having("inconclusive"))
    assert report["permutation"].status == "inconclusive"
    assert json.dumps(report.to_dict())
    assert "inconclusive" in report.to_html()


def test_the_time_is_spread_over_the_laws():
    report = gnncheck.check(rare.Layer(), budget=250)
    assert all(result.decisive for result in report), report


def test_a_plain_fault_under_a_late_law_is_found_on_a_tight_budget():
    report = gnncheck.check(WritesIntoItsInput(), budget=250)
    assert report["inputs_unchanged"].counterexample.graphs[0].num_nodes == 1
    assert Time.now <= 250 + 81


@pytest.mark.parametrize("budget", range(110, 260, 15))
def test_a_failure_is_never_a_pass_wherever_the_budget_ends(budget):
    [result] = gnncheck.check(rare.OtherPathForOneGraph(), laws=["batching"], budget=budget)
    assert result.status == "failed" or (budget < 200 and result.status == "inconclusive")
    assert Time.now <= budget + 81


@pytest.mark.parametrize("budget", [1000, 10_000])
def test_a_budget_that_lasts_changes_nothing(budget):
    model = rare.Layer()
    assert str(gnncheck.check(model, budget=budget)) == str(gnncheck.check(model))


@pytest.mark.parametrize("budget", [0, -1, True, "5", float("nan")])
def test_a_budget_is_a_positive_number(budget):
    with pytest.raises(gnncheck.InputError, match="budget must be a positive number"):
        gnncheck.check(rare.Layer(), budget=budget)


def test_the_command_line_takes_a_budget(cli):
    done = cli("check", "torch_geometric.nn:GCN(4, 16, 2)", "--budget", "0.001", "--no-store")
    assert done.returncode == 3
    assert "the budget of 0.001 s ran out" in done.stdout


def test_a_slow_check_writes_lines_to_a_log(capsys):
    gnncheck.check(rare.Layer(), laws=["any_graph"])
    out, err = capsys.readouterr()
    assert not out
    assert err.startswith("gnncheck, 10 s: call 11, reading the model\n")
    assert ", any_graph\n" in err


def test_in_a_notebook_one_line_is_redrawn_and_then_cleared(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "ipykernel", sys)
    gnncheck.check(rare.Layer(), laws=["any_graph"])
    err = capsys.readouterr().err
    assert err.startswith("\rgnncheck, 2 s: call 3, reading the model")
    assert "\n" not in err
    assert not err.split("\r")[-2].strip()


def test_a_quick_check_prints_nothing(capsys):
    assert gnncheck.check(lambda x, adj: adj @ x)
    assert capsys.readouterr() == ("", "")
