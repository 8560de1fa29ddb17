"""The laws about what a model tells apart. benchmarks/theory.py runs the whole table."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from torch import nn
from torch_geometric import nn as pyg
from torch_geometric.utils import add_self_loops, scatter, softmax

import gnncheck
from gnncheck import Graph, reference
from gnncheck.inference.binding import bind
from gnncheck.properties.engine.model import Setup
from gnncheck.properties.engine.tolerance import Verdict
from gnncheck.properties.laws.power import separation
from predictions import LAWS, PREDICTIONS

pytestmark = pytest.mark.usefixtures("without_unused")


@pytest.fixture(autouse=True)
def without_remedies(monkeypatch):
    """These models are neither random nor stateful, which every check would first find out."""
    monkeypatch.setattr("gnncheck.checking.checker.known_laws", list)


def check(build, *laws, **options):
    torch.manual_seed(0)
    return gnncheck.check(build(), laws=laws or LAWS, **options)


def statuses(report):
    return {result.law: result.status for result in report}


def sizes(result):
    return [(graph.num_nodes, len(graph.edges())) for graph in result.counterexample.graphs]


class Pooled(nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, x, edge_index, batch):
        return pyg.global_add_pool(self.network(x, edge_index), batch)


class Attention(nn.Module):
    """With ``end=0`` it normalises over the edges that leave a node, as in PyG's issue 224."""

    def __init__(self, end):
        super().__init__()
        self.end, self.lin, self.score = end, nn.Linear(4, 8), nn.Linear(16, 1)

    def forward(self, x, edge_index):
        source, target = ends = add_self_loops(edge_index, num_nodes=len(x))[0]
        h = self.lin(x)
        scores = self.score(torch.cat([h[source], h[target]], 1))
        alpha = softmax(scores, ends[self.end], num_nodes=len(x))
        return scatter(alpha * h[source], target, dim_size=len(x))


def mean_with(divisor):
    def mean(x, edge_index):
        total = scatter(x[edge_index[0]], edge_index[1], dim_size=len(x))
        return total / divisor(edge_index[1].bincount(minlength=len(x)).to(x)[:, None])

    return lambda: mean


@pytest.mark.parametrize(
    "name", ["SumAggregation", "MaxAggregation", "StdAggregation", "GINConv", "GCNConv"]
)
@pytest.mark.usefixtures("verdicts_only")
def test_verdicts_are_those_that_theory_predicts(name):
    assert statuses(check(PREDICTIONS[name].build)) == PREDICTIONS[name].statuses()


@pytest.mark.parametrize("name", ["SumAggregation", "MeanAggregation"])
@pytest.mark.usefixtures("verdicts_only")
def test_an_aggregation_shown_with_an_unsorted_index_and_rows_like_points(name):
    rows = torch.randn(7, 3, generator=torch.Generator().manual_seed(0))
    report = check(PREDICTIONS[name].build, example=(rows, torch.tensor([2, 0, 1, 0, 1, 2, 0])))
    assert statuses(report) == PREDICTIONS[name].statuses()


def test_the_manual_has_the_table(pytestconfig):
    manual = (pytestconfig.rootpath / "docs" / "own-code.md").read_text("utf-8")
    for name, prediction in PREDICTIONS.items():
        cells = ["yes" if status == "passed" else "no" for status in prediction.statuses().values()]
        assert f"| {' | '.join([name, *cells])} |" in manual


def test_a_tie_is_proof_only_without_weights():
    bare = check(pyg.MeanAggregation, "injective")["injective"]
    assert "{a} and {a, a}" in bare.counterexample.message
    assert "is proof" in bare.counterexample.message
    layer = check(lambda: pyg.SAGEConv(4, 8), "reaches_wl")["reaches_wl"]
    assert sizes(layer) == [(3, 2), (3, 3)]
    assert "32 draws of weights, which is evidence" in layer.counterexample.message


@pytest.mark.usefixtures("verdicts_only")
def test_weights_that_tie_everything_are_not_blamed():
    def dead():
        layer = PREDICTIONS["GINConv"].build()
        nn.init.zeros_(layer.nn[0].weight)
        return layer

    assert check(dead, "injective")["injective"].status in ("passed", "inconclusive")


def test_a_network_whose_signal_fades_is_not_blamed():
    torch.manual_seed(0)
    model = bind(pyg.GIN(4, 8, 7, act="sigmoid")).copy(Setup(precise=True))
    pair = next(iter(separation.INJECTIVE.own_cases(model, np.random.default_rng(0), [])))
    assert "hardly changes" in separation.INJECTIVE.check(model, pair)[1].message


def test_attention_must_be_normalised_over_the_receiver():
    assert check(lambda: Attention(end=1), "mean_like").ok
    result = check(lambda: Attention(end=0), "mean_like")["mean_like"]
    assert sizes(result) == [(2, 1), (3, 2)]
    with pytest.raises(AssertionError):
        exec(result.counterexample.reproduction, {"model": Attention(end=0)})
    exec(result.counterexample.reproduction, {"model": Attention(end=1)})
    assert not gnncheck.replay(result.counterexample, Attention(end=0), laws=["mean_like"]).ok


@pytest.mark.usefixtures("verdicts_only")
def test_a_guard_in_the_divisor_leaves_a_mean_a_mean():
    report = check(mean_with(lambda count: count + 1e-6), "injective", "mean_like")
    assert statuses(report) == {"injective": "failed", "mean_like": "passed"}


def test_a_fault_that_needs_many_neighbours_is_found():
    result = check(mean_with(lambda count: count.clamp(1, 10)), "mean_like")["mean_like"]
    assert result.counterexample.graphs[1].degrees().max() > 10


@pytest.mark.usefixtures("verdicts_only")
def test_whole_networks():
    gin = check(lambda: Pooled(pyg.GIN(4, 16, 3)), "reaches_wl")["reaches_wl"]
    assert gin.status == "passed"
    assert "up to round 2" in gin.reason
    report = check(lambda: Pooled(pyg.GraphSAGE(4, 8, 2)), "injective", "mean_like", "max_like")
    assert list(statuses(report).values()) == ["failed", "passed", "failed"]


def test_a_declared_depth_is_held_to():
    result = check(PREDICTIONS["GINConv"].build, "reaches_wl", hops=2)["reaches_wl"]
    assert "in round 2" in result.counterexample.message


@pytest.mark.parametrize(
    ("build", "verdict"),
    [
        (lambda: pyg.GIN(4, 8, 4), Verdict.HOLDS),
        (lambda: pyg.GIN(4, 8, 3), Verdict.BROKEN),
        (lambda: pyg.GIN(4, 8, 4, act=lambda x: 1 + 1e-2 * x.tanh()), Verdict.UNSURE),
    ],
    ids=["deep enough", "too shallow", "fading"],
)
def test_a_declared_depth_past_three_rounds_is_tried_on_paths(build, verdict, monkeypatch):
    monkeypatch.setattr(separation, "_MANY_DRAWS", 8)
    torch.manual_seed(0)
    model = bind(build(), {"hops": 4}).copy(Setup(precise=True))
    cases = separation.REACHES_WL.own_cases(model, np.random.default_rng(0), [])
    paths = next(pair for pair in cases if pair[0].num_nodes == 16)
    assert separation.REACHES_WL.check(model, paths)[1].verdict is verdict


@pytest.mark.parametrize(
    ("build", "law"),
    [
        (lambda aggr: pyg.aggr.MultiAggregation([aggr]), "injective"),
        (lambda aggr: pyg.DenseGraphConv(4, 8, aggr), "injective"),
        (lambda aggr: pyg.GraphConv(4, 8, aggr), "reaches_wl"),
        (lambda aggr: Pooled(pyg.GraphConv(4, 8, aggr)), "injective"),
    ],
    ids=["rows", "one node", "all nodes", "graph"],
)
def test_a_tie_is_reproduced_until_it_is_mended(build, law):
    script = check(lambda: build("mean"), law)[law].counterexample.reproduction
    with pytest.raises(AssertionError):
        exec(script, {"model": build("mean")})
    exec(script, {"model": build("add")})


def test_a_matrix_product_passes_wl():
    result = check(lambda: reference.PPGN(3, 8, 2), "bounded_by_wl")["bounded_by_wl"]
    g, h = result.counterexample.graphs
    assert g.num_nodes == 6
    assert reference.wl_test(g, h)


def test_a_split_by_the_numbering_proves_nothing():
    def numbered(x, batch):
        return pyg.global_mean_pool(x * torch.arange(1, len(x) + 1)[:, None] ** 2, batch)

    assert check(lambda: numbered, "injective")["injective"].status == "inconclusive"


@pytest.mark.usefixtures("verdicts_only")
def test_a_domain_with_a_loop_on_every_node():
    def bare():
        return pyg.GATConv(4, 8, add_self_loops=False)

    report = check(bare, "mean_like", "max_like", domain=gnncheck.Domain(self_loops="all"))
    assert statuses(report) == {"mean_like": "passed", "max_like": "failed"}


@pytest.mark.usefixtures("verdicts_only")
def test_the_laws_in_a_hypothesis_test_of_ones_own():
    gin, sage = PREDICTIONS["GINConv"].build(), pyg.SAGEConv(4, 8, "max")

    @settings(max_examples=5)
    @given(gnncheck.infer(gin).strategy().filter(lambda graph: graph.num_edges))
    def keeps(graph):
        for law in "injective", "reaches_wl", "bounded_by_wl":
            gnncheck.assert_law(law, gin, graph)
        for law in "mean_like", "max_like":
            gnncheck.assert_law(law, sage, graph)

    keeps()
    path = Graph.from_edges(3, [(0, 1), (1, 2)])
    for law, model in ("injective", sage), ("reaches_wl", sage), ("max_like", gin):
        with pytest.raises(AssertionError, match=f"{law} failed"):
            gnncheck.assert_law(law, model, path)
