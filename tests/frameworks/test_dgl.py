"""Models that take DGL's graphs."""

import networkx as nx
import pytest
import torch
from torch import nn

import gnncheck
from checks import assert_script_fails, built, statuses
from gnncheck.frameworks.dgl_backend import Dgl

dgl = pytest.importorskip("dgl")


def graph(n=8):
    return dgl.from_networkx(nx.connected_watts_strogatz_graph(n, 4, 0.4, seed=n))


def features(n=8):
    return built(lambda: torch.randn(n, 4))


def test_gat_passes_though_it_refuses_isolated_nodes():
    gat = built(lambda: dgl.nn.GATConv(4, 3, num_heads=2))
    report = gnncheck.check(gat, example=(graph(), features()))
    assert statuses(report, "passed") == {result.law for result in report}
    assert report.spec.domain.min_degree == 1


@pytest.mark.usefixtures("named_laws_only")
def test_gat_fails_with_a_planted_fault():
    class Centred(dgl.nn.GATConv):
        def forward(self, graph, feat):
            return super().forward(graph, feat - feat.mean(0))

    gat, example = built(lambda: Centred(4, 3, 2)), (dgl.add_self_loop(graph()), features())
    report = gnncheck.check(gat, example=example, laws=["batching"])
    assert_script_fails(report["batching"].counterexample, model=gat)


class Readout(nn.Module):
    def __init__(self, pool):
        super().__init__()
        self.pool = pool

    def forward(self, g):
        g.update_all(dgl.function.u_mul_e("x", "w", "m"), dgl.function.sum("m", "h"))
        return self.pool(g)


def carrying(*sizes):
    g = dgl.batch(list(map(graph, sizes)))
    g.ndata["x"], g.edata["w"] = features(sum(sizes)), built(lambda: torch.rand(g.num_edges(), 1))
    return g


@pytest.mark.parametrize(
    ("pool", "sizes", "status"),
    [
        (lambda g: dgl.mean_nodes(g, "h"), (6, 9), "passed"),
        (lambda g: dgl.sum_nodes(g, "h") / g.num_nodes(), (6, 9), "failed"),
        (lambda g: g.ndata["h"].mean(0), (8,), "inconclusive"),  # It is made for one graph.
    ],
)
@pytest.mark.usefixtures("verdicts_only")
def test_batches_with_ndata_and_edata(pool, sizes, status):
    report = gnncheck.check(Readout(pool), example=carrying(*sizes), laws=["batching"])
    assert report["batching"].status == status


@pytest.mark.usefixtures("named_laws_only")
def test_a_returned_graph_is_read():
    def cumulative(g):
        g.ndata["h"] = g.ndata["h"].cumsum(0)
        return g

    model = Readout(cumulative)
    report = gnncheck.check(model, example=carrying(8), laws=["permutation"])
    assert_script_fails(report["permutation"].counterexample, model=model)


@pytest.mark.usefixtures("named_laws_only")
def test_typed_graphs():
    buys = torch.arange(9) % 6, torch.arange(9) % 4
    g = dgl.heterograph({("user", "buys", "item"): buys, ("item", "sold", "user"): buys[::-1]})
    convs = built(lambda: {name: dgl.nn.SAGEConv(4, 3, "mean") for name in g.etypes})
    right, example = dgl.nn.HeteroGraphConv(convs), (g, {"user": features(6), "item": features(4)})

    def wrong(g, inputs):
        return right(g, {**inputs, "item": inputs["item"].cumsum(0)})

    assert gnncheck.check(right, example=example, laws=["permutation"]).ok
    report = gnncheck.check(wrong, example=example, laws=["permutation"])
    assert_script_fails(report["permutation"].counterexample, model=wrong)


@pytest.mark.usefixtures("named_laws_only")
def test_a_typed_layer_may_refuse_isolated_nodes():
    g = dgl.heterograph({("paper", "cites", "paper"): graph().edges()})
    conv = built(lambda: dgl.nn.GraphConv(4, 3))
    report = gnncheck.check(conv, example=(g, features()), laws=["any_graph"])
    assert report["any_graph"].status == "passed"


@pytest.mark.usefixtures("named_laws_only")
def test_blocks_are_read_as_a_whole_graph():
    inner = dgl.to_block(dgl.in_subgraph(graph(20), [0]), [0])
    targets = inner.srcdata[dgl.NID]
    outer = dgl.to_block(dgl.in_subgraph(graph(20), targets), targets)
    conv = built(lambda: dgl.nn.GraphConv(4, 4))

    def model(blocks, x):
        return conv(blocks[1], conv(blocks[0], x.cumsum(0)))

    example = [outer, inner], features(outer.num_src_nodes())
    report = gnncheck.check(model, example=example, laws=["permutation"])
    assert_script_fails(report["permutation"].counterexample, model=model)
    assert any(line.startswith("sampling") for line in report.not_tried)


@pytest.mark.parametrize("sources_have_one_too", [False, True])
@pytest.mark.usefixtures("named_laws_only")
def test_a_block_keeps_the_data_of_its_destinations(sources_have_one_too):
    def scaled_sum(block):
        block.update_all(dgl.function.copy_u("x", "m"), dgl.function.sum("m", "h"))
        return block.dstdata["h"] * block.dstdata["norm"]

    def by_number(block):
        return scaled_sum(block).cumsum(0)

    block = dgl.to_block(dgl.in_subgraph(graph(20), [0, 1]), [0, 1])
    block.srcdata["x"] = features(block.num_src_nodes())
    block.dstdata["norm"] = torch.tensor([[0.5], [0.25]])
    if sources_have_one_too:
        block.srcdata["norm"] = torch.ones(block.num_src_nodes(), 3)
    assert gnncheck.check(scaled_sum, example=(block,), laws=["permutation"]).ok
    report = gnncheck.check(by_number, example=(block,), laws=["permutation"])
    assert_script_fails(report["permutation"].counterexample, model=by_number)


def test_other_errors_of_dgl_are_no_refusal_of_isolated_nodes():
    lone = dgl.add_nodes(graph(), 1)
    conv = dgl.nn.GraphConv(4, 3)
    with pytest.raises(dgl.DGLError) as refusal:
        conv(lone, features(9))
    with pytest.raises(dgl.DGLError) as second_weight:
        conv(dgl.add_self_loop(lone), features(9), weight=torch.ones(4, 3))
    with pytest.raises(dgl.DGLError) as outside_a_layer:
        lone.ndata["x"] = features(2)
    errors = [each.value for each in (refusal, second_weight, outside_a_layer)]
    assert list(map(Dgl().needs_neighbours, errors)) == [True, False, False]


def test_a_graph_and_its_features_are_known_by_name():
    spec = gnncheck.infer(dgl.nn.GraphConv(5, 3))
    assert spec.inputs["feat"].shape == (5,)
    assert spec.domain.min_degree == 1
    report = gnncheck.check(lambda g, h: dgl.ops.copy_u_sum(g, h).cumsum(0), laws=["permutation"])
    assert "dgl_graph(" in report["permutation"].counterexample.reproduction


@pytest.mark.usefixtures("named_laws_only")
def test_embeddings_of_a_typed_graph_are_not_blamed():
    class Recommender(nn.Module):
        def __init__(self):
            super().__init__()
            self.users, self.items = nn.Embedding(6, 4), nn.Embedding(9, 4)

        def forward(self, g):
            users, items = g.edges()
            own = self.items.weight * g.in_degrees()[:, None]
            return own.index_add(0, items, self.users.weight[users])

    users, items = torch.arange(18) % 6, torch.arange(18) // 2
    example = (dgl.heterograph({("user", "buys", "item"): (users, items)}),)
    report = gnncheck.check(built(Recommender), example=example, laws=["permutation", "any_graph"])
    assert not statuses(report, "failed")
    assert "made for one graph" in report["any_graph"].reason
