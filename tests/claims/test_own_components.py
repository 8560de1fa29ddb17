"""The claims on a user's own component: from Python, the command line and pytest."""

import json

import pytest
from torch_geometric.nn import GIN, GATConv, GCNConv, GINConv, TransformerConv

import gnncheck
import own_components as own
from gnncheck.properties.claims import find_claim, run_claim
from gnncheck.properties.claims.components import COMPONENTS
from gnncheck.reference import wl_test

VARIANTS = {"gin.mean_reaches_wl", "gin.max_reaches_wl"}


def run(*names, **components):
    return gnncheck.run_claims(*names, components=components, profile="quick")


def surprises(report):
    return {result.id for result in report.results if not result.ok}


@pytest.mark.parametrize(
    ("layer", "left_out"),
    [(GINConv, set()), (own.OtherNames, set()), (own.StoredEpsilon, VARIANTS)],
)
def test_a_correct_gin_layer_gets_every_expected_verdict(layer, left_out):
    report = run(GINLayer=layer)
    assert report, str(report)
    assert set(report.left_out) == left_out
    assert len(report.results) == 10 - len(left_out)


def test_a_mean_shows_two_graphs_that_wl_separates(cli, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from torch_geometric.nn import GINConv\n"
        "def mean_gin(net, e=0.0):\n"
        "    print('building')\n"
        "    return GINConv(net, e, aggr='mean')\n"
    )
    chosen = "gin.reaches_wl", "gin.max_reaches_wl", "wl"
    done = cli("claims", "--with", "GINLayer=mine.py:mean_gin", *chosen, "--json", "out.json")
    assert done.returncode == 1
    assert "--with GINLayer=mine.py:mean_gin" in done.stdout
    stored = json.loads((tmp_path / "out.json").read_text())
    assert list(stored["left_out"]) == ["gin.max_reaches_wl"]
    (claim,) = stored["claims"]
    path, triangle = map(gnncheck.Graph.from_dict, claim["counterexample"]["graphs"])
    assert (len(path.edges()), triangle.to_graph6()) == (2, "Bw")
    assert not wl_test(path, triangle)


def test_keywords_in_a_target_are_passed_on():
    report = run("gin.matches_pyg", GINLayer="torch_geometric.nn:GINConv(aggr='mean')")
    assert surprises(report) == {"gin.matches_pyg"}


def test_a_layer_that_ignores_epsilon_does_not_pass():
    assert surprises(run("gin", GINLayer=own.IgnoresEpsilon)) == {"gin.reaches_wl"}


def test_attention_layers():
    assert run("gat", GATLayer=GATConv)
    assert surprises(run("gat", GATLayer=TransformerConv)) == {"gat.is_shift_by_attention"}
    no_attention = run("gat.is_convolution", GATLayer=GCNConv)
    assert "return_attention_weights" in no_attention.left_out["gat.is_convolution"]
    assert not no_attention, "nothing was tested"


def test_a_network_that_stays_within_wl_is_no_ppgn():
    assert run(GIN=own.Pooled)
    assert surprises(run("ppgn.bounded_by_wl", PPGN=own.Pooled)) == {"ppgn.bounded_by_wl"}


@pytest.mark.parametrize(
    ("names", "components", "message"),
    [
        ((), {"GINLayers": GINConv}, "Did you mean GINLayer"),
        (("wl",), {"GINLayer": GINConv}, "none of these claims uses GINLayer"),
        ((), {"GINLayer": GCNConv}, r"as GINLayer\(mlp\)\(x, edge_index\)"),
        ((), {"GATLayer": GATConv(3, 2)}, "already built"),
        ((), {"GATLayer": "torch_geometric.nn:GATConv(3, 2)"}, "keyword arguments at most"),
        ((), {"GIN": GIN}, r"one row per graph.*shape \[5, 4\]"),
    ],
)
def test_what_cannot_be_run_is_refused(names, components, message):
    with pytest.raises(gnncheck.InputError, match=message):
        run(*names, **components)


def test_a_claim_that_does_not_use_the_component_does_not_pass():
    result = run_claim(find_claim("degrees.invariant"), components={"GINLayer": GINConv})
    assert (result.observed, result.ok) == ("left out", False)


@pytest.mark.parametrize("name", [name for name in COMPONENTS if name != "GINLayer"])
def test_the_reference_can_stand_in_for_itself(name):
    report = run(**{name: COMPONENTS[name].reference})
    assert report, str(report)
    assert not report.left_out


FAILS_ON_LARGE_GRAPHS = """
import gnncheck
from torch_geometric.nn import GINConv

class Mine(GINConv):
    def forward(self, x, edge_index):
        y = super().forward(x, edge_index)
        return y.cumsum(0) if len(x) > 6 else y

test_mine = gnncheck.claim_tests("gin.equivariant", components={"GINLayer": Mine})
test_pygs = gnncheck.claim_tests("gin.equivariant")
"""


def test_under_pytest_the_profile_and_the_database_of_hypothesis_apply(python, tmp_path):
    (tmp_path / "test_own.py").write_text(FAILS_ON_LARGE_GRAPHS)
    (tmp_path / "conftest.py").write_text(
        "from hypothesis import settings\n"
        "from hypothesis.database import DirectoryBasedExampleDatabase as Folder\n"
        "settings.register_profile('few', settings.get_profile('default'), max_examples=37,\n"
        "    database=Folder('kept'), derandomize=False)\n"
    )
    options = ["--hypothesis-profile=few", "--hypothesis-show-statistics", "--gnncheck-device=cpu"]
    options += ["--gnncheck-with", "GINLayer=torch_geometric.nn:GINConv"]
    said = python("-m", "pytest", *options).stdout
    assert "1 failed, 1 passed" in said
    assert "n = 7, no edges" in said
    assert "max_examples=37" in said
    assert any(path.is_file() for path in (tmp_path / "kept").rglob("*"))
