"""``equivalent`` through pytest, the settings file and the command line, and in other formats."""

import pytest
import torch
from torch import nn
from torch_geometric.nn import GraphConv
from torch_geometric.utils import scatter

import gnncheck

# pytester unloads whatever a test was first to import, and torch does not survive that.
import gnncheck.checking.pytest_items
from checks import assert_script_fails, built

LAYERS = """
import torch

class Scaled(torch.nn.Module):
    def __init__(self, factor=1):
        super().__init__()
        self.factor, self.weight = factor, torch.nn.Parameter(torch.randn(4, 3))

    def forward(self, x, adj):
        return self.factor * adj @ x @ self.weight

def halved(state):
    return {"weight": state["weight"] / 2}
"""
SETTINGS = """
[tool.gnncheck.models.Scaled]
features = 4
equivalent = "scaled.py:Scaled(1)"
weight-map = "scaled.py:halved"
"""
SUITE = """
import gnncheck
from scaled import Scaled

@gnncheck.parametrize(Scaled(2), "scaled.py:Scaled(3)")
def test_by_the_file(case):
    case.run()

@gnncheck.parametrize("scaled.py:Scaled(3)", equivalent=Scaled(3))
def test_by_an_option(case):
    case.run()
"""


def test_pytest_takes_the_files_reference_and_map_unless_it_is_given_another(pytester):
    pytester.makepyfile(scaled=LAYERS, test_suite=SUITE)
    pytester.makepyprojecttoml(SETTINGS)
    result = pytester.runpytest_inprocess("-v")
    result.assert_outcomes(passed=2, failed=1)
    result.stdout.fnmatch_lines(["*test_by_the_file?Scaled2-equivalent? FAILED*"])


def test_the_command_line_takes_a_map_from_a_flag_or_from_the_file(cli, tmp_path, monkeypatch):
    (tmp_path / "scaled.py").write_text(LAYERS)
    flags = "--features", 4, "--equivalent", "scaled.py:Scaled", "--weight-map", "scaled.py:halved"
    assert cli("check", "scaled.py:Scaled(3)", *flags).returncode == 1
    [saved] = tmp_path.glob(".gnncheck/*-equivalent.json")
    # The file's size must change: within one second, Python would reuse its old bytecode.
    (tmp_path / "scaled.py").write_text(LAYERS.replace("/ 2", "/ 3.0"))
    assert cli("replay", saved).returncode == 0

    (tmp_path / "pyproject.toml").write_text(SETTINGS)
    (tmp_path / "below").mkdir()
    monkeypatch.chdir(tmp_path / "below")
    result = cli("check", "../scaled.py:Scaled(3)")
    assert result.returncode == 0
    assert "equivalent" in result.stdout


class WithMatrix(nn.Module):
    """GraphConv, if the rows of the matrix receive."""

    def __init__(self, product):
        super().__init__()
        self.product, self.lin = product, nn.Linear(8, 6)

    def forward(self, x, adj):
        return self.lin(torch.cat([x, self.product(adj, x)], 1))


class WithEdgeList(nn.Module):
    """Unlike GraphConv, it takes no sparse matrix."""

    def __init__(self, reduce):
        super().__init__()
        self.reduce, self.own, self.lin = reduce, nn.Linear(4, 6, bias=False), nn.Linear(4, 6)

    def forward(self, x, edge_index):
        source, target = edge_index
        return self.own(x) + self.lin(scatter(x[source], target, 0, len(x), self.reduce))


@pytest.mark.usefixtures("named_laws_only")
def test_a_sparse_matrix_is_compared_with_an_edge_list():
    def sparse_product(adj, x):
        return torch.sparse.mm(adj.coalesce(), x)

    model = built(lambda: WithMatrix(sparse_product))
    right, wrong = built(lambda: WithEdgeList("sum")), built(lambda: WithEdgeList("mean"))
    assert gnncheck.equivalent(model, right, features=4).ok
    found = gnncheck.equivalent(model, wrong, features=4)["equivalent"].counterexample
    assert_script_fails(found, model=model, other=wrong)


@pytest.mark.parametrize("product", [lambda adj, x: adj @ x, lambda adj, x: adj.T @ x])
@pytest.mark.usefixtures("named_laws_only")
def test_a_matrix_goes_the_way_round_that_agrees_under_the_users_map(product):
    def joined(state):
        weight = torch.cat([state["lin_root.weight"], state["lin_rel.weight"]], 1)
        return {"lin.weight": weight, "lin.bias": state["lin_rel.bias"]}

    model, reference = built(lambda: WithMatrix(product)), built(lambda: GraphConv(4, 6))
    options = {"features": 4, "domain": {"directed": True}}
    assert gnncheck.equivalent(model, reference, weight_map=joined, **options).ok


class Gated(nn.Module):
    def __init__(self, power):
        super().__init__()
        self.power, self.gate = power, nn.Parameter(torch.zeros(()))

    def forward(self, x, edge_index, edge_weight=None):
        source, target = edge_index
        messages = x[source]
        if edge_weight is not None and self.power:
            messages = messages * (1 + self.gate * edge_weight[:, None] ** self.power)
        return x.index_add(0, target, messages) * (1 + self.gate)


@pytest.mark.usefixtures("named_laws_only")
def test_an_optional_argument_is_compared_even_if_only_other_weights_heed_it():
    result = gnncheck.equivalent(Gated(power=0), Gated(power=1), features=2)["equivalent"]
    assert "edge_weight" in str(result.advice[0])
