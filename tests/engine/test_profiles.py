"""The three profiles try different numbers of graphs, and a report says which one ran."""

from pathlib import Path

import pytest
from torch import nn

import gnncheck
from checks import Plain, built
from gnncheck import Domain
from gnncheck.generators.features import CORNER_STYLES
from gnncheck.generators.short_corpus import PROFILES, DefaultCorpus
from gnncheck.inference.binding import bind
from gnncheck.torch_models.attributes import Attributes


def default_corpus(seed=0, **domain):
    return DefaultCorpus(bind(Plain(), {"domain": Domain(**domain)}).spec, seed)


def test_each_profile_tries_more_than_the_last_and_is_named_in_its_report():
    tried = []
    for profile in PROFILES:
        report = gnncheck.check(built(Plain), laws=["permutation"], profile=profile)
        assert report.ok
        assert report.to_dict()["profile"] == profile
        assert str(report).endswith(f"(seed 0, cpu, {profile} profile)")
        assert any("quick" in line for line in report.not_tried) == (profile == "quick")
        tried.append(report["permutation"].decisive)
    quick, default, thorough = tried
    assert 10 <= quick < default < thorough / 2


def test_an_unknown_profile_is_refused():
    with pytest.raises(gnncheck.InputError, match="one of quick, default, thorough, got 'fast'"):
        gnncheck.check(Plain(), profile="fast")


def test_the_command_line_outranks_the_profile_in_pyproject(cli):
    Path("pyproject.toml").write_text('[tool.gnncheck]\nprofile = "thorough"\nlaws = ["finite"]')
    target = "torch_geometric.nn:GCNConv(4, 8)"
    assert "thorough profile" in cli("check", target).stdout
    assert "quick profile" in cli("check", target, "--profile", "quick").stdout


def test_the_thorough_profile_has_a_small_graph_in_each_numbering():
    def model(x, edge_index):
        is_the_one = len(x) == 4 and edge_index[:, :3].tolist() == [[0, 1, 2], [3, 3, 3]]
        return x / (not is_the_one)

    assert not gnncheck.check(model, laws=["finite"], profile="thorough").ok


def test_the_default_has_each_count_of_nodes_and_edges_up_to_five_nodes():
    counts = [(graph.num_nodes, len(graph.edges())) for graph in default_corpus().small]
    assert counts == [(n, m) for n in range(1, 6) for m in range(n * (n - 1) // 2 + 1)]


@pytest.mark.parametrize(
    "domain", [{"min_nodes": 9}, {"connected": True}, {"min_degree": 2}, {"self_loops": "all"}]
)
def test_a_narrow_domain_loses_neither_odd_features_nor_the_hub(domain):
    corpus = default_corpus(**domain)
    assert len(corpus.small) > len(CORNER_STYLES)
    assert any(not graph.node["x"].any() for graph in corpus.small)
    assert max(graph.degrees().max() for graph in corpus.varied) >= 140


@pytest.mark.parametrize(
    ("change", "is_seen"),
    [
        (lambda module: module.weight.sum(), False),
        (lambda module: setattr(module, "calls", 1), True),
        (lambda module: module.history.append(1), True),
        (lambda module: module.running_mean.add_(1), True),
    ],
)
def test_a_module_that_changes_itself_is_noticed(change, is_seen):
    norm = nn.BatchNorm1d(2)
    norm.history = []
    before = Attributes(nn.Sequential(norm))
    change(norm)
    assert before.have_changed() == is_seen
