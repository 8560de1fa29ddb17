"""gnncheck check and gnncheck replay."""

import json
import shlex
import sys
from pathlib import Path

import pytest
import torch

import gnncheck
from checks import assert_script_fails
from gnncheck.cli import COMMANDS

FORMAT_1 = Path(__file__).parents[1] / "reports" / "format1"
NETS = """
import os, time
import torch
from torch import nn

LEAK = True

class Net(nn.Module):
    def __init__(self, width=4):
        super().__init__()
        self.lin = nn.Linear(width, 3)

    def forward(self, x, edge_index):
        h = self.lin(x)
        return h.index_add(0, edge_index[1], h[edge_index[0]])

    def leaky(self, x, edge_index):
        return self(x, edge_index) + LEAK * x.mean()

class Constant(Net):
    def forward(self, x, edge_index):
        return 0 * self.lin(x)

class Hangs(Net):
    def forward(self, x, edge_index):
        time.sleep(1000)

class Dies(Net):
    def forward(self, x, edge_index):
        os._exit(7)

class Unbuildable(Net):
    def __init__(self):
        raise OSError("no checkpoint")

class Needy(Net):
    def __init__(self, width): ...

if __name__ == "__main__":
    trained = Net()

def make():
    return Net(5)

def example():
    return torch.randn(3, 5), torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])
"""
LEAKY = "nets.py:Net.leaky"


@pytest.fixture(autouse=True)
def nets(tmp_path):
    (tmp_path / "nets.py").write_text(NETS)


def reports(path="out.json"):
    return json.loads(Path(path).read_text())["reports"]


def test_a_real_model_passes(cli, device):
    done = cli(
        "check", "torch_geometric.nn:GCN(4, 16, 2)", "--device", device, "--json", "out.json"
    )
    assert done.returncode == 0
    assert "13 passed" in done.stdout
    [report] = reports()
    assert report["ok"]
    assert len(report["results"]) == 13


def test_a_real_leak_is_reduced_saved_and_replayed(cli):
    target = 'torch_geometric.nn:GIN(4, 16, 2, norm="layer_norm")'
    done = cli("check", target, "--laws", "batching", "--json", "out.json")
    assert done.returncode == 1
    found = reports()[0]["results"][0]["counterexample"]
    assert [graph["num_nodes"] for graph in found["graphs"]] == [1, 1]
    assert found["culprit"] == "convs.0.nn.norms.0"
    assert found["command"] in done.stdout
    assert cli(*shlex.split(found["command"])[1:]).returncode == 1
    assert_script_fails(gnncheck.Counterexample.from_dict(found))


def test_replay_passes_once_the_fault_is_fixed_and_not_once_the_model_differs(cli):
    assert cli("check", LEAKY, "--laws", "batching", "--json", "out.json").returncode == 1
    assert cli("replay", "out.json").returncode == 1
    assert cli("replay", "out.json", "--target", "nets.py:Net").returncode == 0
    assert cli("replay", "out.json", "--target", "nets.py:Net(5)").returncode == 3


def test_replay_goes_on_past_a_file_that_names_no_model(cli):
    assert cli("check", LEAKY, "--laws", "batching").returncode == 1
    gnncheck.check(lambda x: x.cumsum(0), laws=["permutation"], store=".gnncheck")
    done = cli("replay", ".gnncheck")
    assert done.returncode == 1
    assert "came from Python or from watch" in done.stderr


def test_watch_says_where_a_script_s_options_go(cli):
    done = cli("watch", "train.py", "--epochs", "2")
    assert done.returncode == 2
    assert "Put -- before a script" in done.stderr


def test_one_bad_target_costs_only_itself(cli):
    bad = {
        "nets.py:Hangs": "hung for 3 s",
        "nets.py:Dies": "exited with status 7",
        "nets.py:Unbuildable": "OSError: no checkpoint",
        "nets.py:Needy": "It takes (width). Give its arguments",
        "nets.py:trained": "gnncheck watch -- nets.py",
        "nets.py:Nett": "Did you mean Net?",
        "absent.py:Net": "no file absent.py",
        "absent.module:Net": "No module named 'absent'",
        "nets.py:Net(print(1))": "literal arguments",
        "nets.py": "no target",
    }
    options = "--timeout", 3, "--workers", 2, "--laws", "finite", "--json", "out.json"
    done = cli("check", *bad, "nets.py:Net", *options)
    assert done.returncode == 2
    assert "Traceback" not in done.stderr
    *failed, last = reports()
    assert last["ok"]
    for report, (target, complaint) in zip(failed, bad.items(), strict=True):
        assert (report["subject"], report["ok"]) == (target, False)
        assert complaint in report["error"]
        assert complaint in done.stderr


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        (["nets.py:Constant"], 3, "constant"),
        (["nets.py:make", "--example", "nets.py:example"], 0, "node values [5]"),
        (["nets.py:Net", "--domain", "directed", "min_nodes=2", "feature_range=0,1"], 0, "passed"),
        (
            [LEAKY, "--laws", "batching", "--expect-failure", "batching=known"],
            0,
            "expected_failure",
        ),
        (
            ["nets.py:Net", "--laws", "batching", "--expect-failure", "batching=known"],
            1,
            "remove the expected failure",
        ),
        (["nets.py:Net", "--same", LEAKY], 1, "same failed"),
        (["nets.py:Net", "--device", "cuda:99"], 2, "not available"),
        (["nets.py:Net", "--features", "9"], 2, "--features"),
        (["nets.py:Net", "--domain", "round"], 2, "no domain"),
        (["nets.py:Net", "--json", "."], 2, "is a folder"),
        (["nets.py:Net", "--seed", "x"], 2, "--seed"),
        (["nets.py:Net", "--domain", "directed=no"], 2, "must be true or false"),
        (["nets.py:Net", "--laws", "nets.py:make"], 2, "add @gnncheck.law"),
        ([], 2, "name a model"),
    ],
)
def test_exit_status(cli, arguments, status, said):
    done = cli("check", *arguments)
    assert done.returncode == status
    assert said in done.stdout + done.stderr


def test_a_class_in_a_notebook(cli):
    cells = ["!pip install nothing", NETS, "raise SystemExit('training')"]
    code = [
        {"cell_type": "code", "source": c, "metadata": {}, "outputs": [], "execution_count": None}
        for c in cells
    ]
    Path("book.ipynb").write_text(
        json.dumps({"cells": code, "metadata": {}, "nbformat": 4, "nbformat_minor": 0})
    )
    assert cli("check", "book.ipynb:Net(6)", "--laws", "permutation").returncode == 0


class Payload:
    def __reduce__(self):
        return Path("ran").touch, ()


def test_weights_are_loaded_but_never_run(cli):
    torch.save(
        {"epoch": 3, "model": {"lin.weight": torch.zeros(3, 4), "lin.bias": torch.zeros(3)}},
        "zero.pt",
    )
    assert cli("check", "nets.py:Net", "--weights", "zero.pt", "--laws", "finite").returncode == 3
    assert "does not fit" in cli("check", "nets.py:make", "--weights", "zero.pt").stderr
    torch.save(Payload(), "code.pt")
    assert "not a plain state dict" in cli("check", "nets.py:Net", "--weights", "code.pt").stderr
    assert not Path("ran").exists()


def test_settings_come_from_pyproject_and_yield_to_options(cli):
    settings = f"""\ufeff[tool.gnncheck]\r
seed = 5\r
laws = ["batching"]\r
[tool.gnncheck.models."{LEAKY}"]\r
expected-failures = {{ batching = "mean over the batch" }}\r
"""
    Path("pyproject.toml").write_text(settings)
    assert cli("check", "--json", "out.json").returncode == 0
    assert (reports()[0]["seed"], reports()[0]["results"][0]["status"]) == (5, "expected_failure")
    assert cli("check", "nets.py:Net", "--seed", 6, "--json", "out.json").returncode == 0
    assert reports()[0]["seed"] == 6
    Path("pyproject.toml").write_text("[tool.gnncheck]\nsed = 5")
    assert "Did you mean seed?" in cli("check", "nets.py:Net").stderr


def test_workers_do_not_change_the_json(cli):
    for workers in (1, 2):
        cli("check", LEAKY, "nets.py:Net", "--workers", workers, "--json", f"{workers}.json")
    assert reports("1.json") == reports("2.json")
    assert [report["ok"] for report in reports("1.json")] == [False, True]


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda found: {**found, "format": 2}, "format 2"),
        (lambda found: {**found, "graphs": [{"num_nodes": 10**9}]}, "nodes"),
        (lambda found: {**found, "request": None}, "--target"),
        (lambda found: {**found, "request": {"target": "os:mkdir('ran')"}}, "--trust"),
        (lambda found: {**found, "request": {"target": "nets.py:os.mkdir('ran')"}}, "--trust"),
        (lambda found: [found], "cannot read"),
        (lambda found: {}, "no counterexample"),
    ],
)
def test_a_bad_saved_file_is_refused(cli, change, complaint):
    found = json.loads((FORMAT_1 / "counterexample.json").read_text())
    Path("saved.json").write_text(json.dumps(change(found)))
    done = cli("replay", "saved.json")
    assert done.returncode == 2
    assert complaint in done.stderr
    assert not Path("ran").exists()


@pytest.mark.parametrize("name", ["counterexample.json", "report.json"])
def test_files_of_format_1_still_replay(cli, name):
    done = cli("replay", FORMAT_1 / name)
    assert done.returncode == 1
    assert "batching failed" in done.stdout


def test_the_page_draws_the_graphs_and_keeps_names_as_text(cli, open_page, tmp_path):
    odd = "<img src=x onerror=alert(1)>"
    Path(f"{odd}.py").write_text(NETS)
    cli("check", f"{odd}.py:Net.leaky", "absent.py:Net", "--laws", "batching", "--html", "out.html")
    page = open_page(tmp_path / "out.html")
    assert page.locator("h2").first.inner_text().startswith(odd)
    assert page.locator("img").count() == 0
    assert page.locator("svg.graph").count() == 2
    assert page.locator("circle.marked").first.is_visible()
    reproduction = page.locator("details", has_text="Reproduce it")
    reproduction.locator("summary").click()
    assert "import torch" in reproduction.locator("pre").inner_text()
    assert "no file absent.py" in page.inner_text("body")


def test_a_folder_is_replayed_from_anywhere_and_a_target_matches_in_any_spelling(cli, monkeypatch):
    assert cli("check", LEAKY, "--laws", "batching").returncode == 1
    Path("pyproject.toml").write_text(
        '[tool.gnncheck.models."nets:Net( 4 ).leaky"]\nexpected_failures.batching = "known"'
    )
    assert (
        cli("check", "./nets.py:Net(4).leaky", "--laws", "batching", "--no-store").returncode == 0
    )
    Path("below").mkdir()
    monkeypatch.chdir("below")
    assert cli("replay", "../.gnncheck").returncode == 1


def test_a_terminal_shows_progress(cli, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "0/1" in cli("check", "nets.py:Net", "--laws", "finite").stderr


def test_the_help_says_what_each_command_does_without_importing_torch(cli, python):
    code = "import sys; from gnncheck.cli import run; run(['--help']); print(sorted(sys.modules))"
    listed = python("-c", code).stdout
    assert "'torch'" not in listed
    for name, summary in COMMANDS.items():
        assert summary[:40] in listed
        assert summary in " ".join(cli(name, "--help").stdout.split())
