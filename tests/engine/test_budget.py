"""The budget and the progress line, on a clock that only the model moves."""

import json
import sys

import pytest
import torch

import gnncheck
from gnncheck.checking import progress
from gnncheck.properties.engine import clock
from gnncheck.torch_models.copies import ModelCopy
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


@pytest.mark.parametrize("budget", [3, 30, 100, 200])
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


class ForgetsAfterManyGraphs(rare.Layer):
    """Only a long history shows it, and looking at that again takes many calls."""

    calls = 0

    def spoil(self, out, x, edge_index, batch):
        self.calls += 1
        return out + (self.calls > 100)


def test_a_failure_on_many_graphs_stands_if_the_budget_ends_while_it_is_shrunk():
    [result] = gnncheck.check(ForgetsAfterManyGraphs(), laws=["stateless"], budget=4500)
    assert result.status == "failed"
    assert len(result.counterexample.graphs) > 40


def test_what_the_first_look_finds_is_not_lost_to_a_full_search_that_passes():
    class LeaksInSomeBatches(rare.Layer):
        met, faulty = set(), set()

        def spoil(self, out, x, edge_index, batch):
            sizes = tuple(batch.bincount().tolist())
            self.met.add(sizes)
            return out + (len(sizes) > 2 and sizes in self.faulty)

    model = LeaksInSomeBatches()
    gnncheck.check(model, laws=["batching"])
    in_the_full_search = set(model.met)
    gnncheck.check(model, laws=["batching"], budget=2000)
    model.faulty.update(model.met - in_the_full_search)
    assert gnncheck.check(model, laws=["batching"]).ok
    [result] = gnncheck.check(model, laws=["batching"], budget=2000)
    assert result.status == "failed"


def test_a_first_look_in_the_store_does_not_stand_in_for_a_full_shrink(tmp_path):
    class ReadsOrderPastTwentyNodes(rare.Layer):
        def spoil(self, out, x, edge_index, batch):
            return out + (rare.place_in_graph(batch) >= 20)[:, None]

    model, options = ReadsOrderPastTwentyNodes(), {"laws": ["permutation"], "budget": 2900}
    [stored] = gnncheck.check(model, store=tmp_path, **options)
    [plain] = gnncheck.check(model, **options)
    assert stored.counterexample.graphs == plain.counterexample.graphs


def test_no_copy_is_made_once_the_budget_is_spent(monkeypatch):
    times, copy = [], ModelCopy.copy
    monkeypatch.setattr(ModelCopy, "copy", lambda self: times.append(Time.now) or copy(self))
    gnncheck.check(rare.Layer(), budget=100)
    assert max(times) <= 100


def test_the_items_of_one_model_share_a_budget_that_ends_while_it_is_read():
    cases = gnncheck.parametrize(rare.Layer(), laws=["finite", "batching"], budget=3).args[1]
    for case in cases:
        with pytest.raises(pytest.fail.Exception, match="budget of 3 s ran out"):
            case.run()
    assert Time.now == 4


@pytest.mark.parametrize("budget", [1000, 10_000])
def test_a_budget_that_lasts_changes_nothing(budget):
    model = rare.Layer()
    assert str(gnncheck.check(model, budget=budget)) == str(gnncheck.check(model))


@pytest.mark.parametrize("budget", [0, -1, True, "5", float("nan")])
def test_a_budget_is_a_positive_number(budget):
    with pytest.raises(gnncheck.InputError, match="budget must be a positive number"):
        gnncheck.check(rare.Layer(), budget=budget)


def test_the_command_line_takes_a_budget(cli, tmp_path):
    (tmp_path / "net.py").write_text("def model(x, adj):\n    return adj @ x\n")
    done = cli("check", "net.py:model", "--budget", "0.001", "--no-store")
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


def test_the_line_fits_a_narrow_terminal(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "ipykernel", sys)
    monkeypatch.setenv("COLUMNS", "30")
    gnncheck.check(rare.Layer(), laws=["any_graph"])
    assert max(map(len, capsys.readouterr().err.split("\r"))) == 29


def test_time_between_two_parts_of_a_check_is_not_counted(capsys):
    line = progress.ProgressLine()
    for _ in range(2):
        with line.shown():
            line("a call")
        Time.now += 100
    assert not capsys.readouterr().err


def test_a_quick_check_prints_nothing(capsys):
    assert gnncheck.check(lambda x, adj: adj @ x)
    assert capsys.readouterr() == ("", "")
