"""Laws on request, users' own laws, and the submodule at fault."""

import copy

import pytest
import torch
from torch import nn
from torch_geometric import nn as gnn

import gnncheck
from checks import Plain, assert_script_fails, built, failures, neighbour_sum, statuses
from gnncheck.properties.laws.registry import LAWS

SPACE = ["rotation", "reflection", "translation"]


def offsets(pos, edge_index):
    offset = pos[edge_index[0]] - pos[edge_index[1]]
    return torch.zeros_like(pos).index_add(
        0, edge_index[1], offset * offset.norm(dim=1, keepdim=True)
    )


def handed(pos, edge_index):
    first = offsets(pos, edge_index)
    return torch.linalg.cross(first, neighbour_sum(first, edge_index)) + first


def fixed_on_some_graphs(pos, edge_index):
    return (
        offsets(pos, edge_index).norm(dim=1, keepdim=True).expand(-1, 3)
        if len(pos) == 3
        else offsets(pos, edge_index)
    )


@pytest.mark.parametrize(
    ("model", "broken"),
    [
        (lambda pos, edge_index: pos + offsets(pos, edge_index), set()),
        (lambda x, pos, edge_index: torch.cat([x, pos + offsets(pos, edge_index)], 1), set()),
        (lambda pos, edge_index: offsets(pos, edge_index).tanh(), {"rotation"}),
        (handed, {"reflection"}),
        (lambda pos: pos.norm(dim=1), {"translation"}),
        (fixed_on_some_graphs, {"rotation", "reflection"}),
    ],
)
@pytest.mark.usefixtures("verdicts_only")
def test_laws_about_space(model, broken, device):
    report = gnncheck.check(model, laws=SPACE, device=device)
    assert statuses(report, "failed") == broken
    assert statuses(report, "passed") == set(SPACE) - broken


@pytest.mark.parametrize(("hops", "status"), [(2, "failed"), (3, "passed"), (None, "inconclusive")])
@pytest.mark.usefixtures("named_laws_only")
def test_locality(hops, status):
    report = gnncheck.check(
        built(lambda: gnn.GCN(4, 8, 3, act="tanh")), laws=["locality"], hops=hops
    )
    assert report["locality"].status == status
    if status == "failed":
        assert report["locality"].counterexample.graphs[0].num_nodes == 4


@pytest.mark.parametrize(
    ("network", "layers", "hops", "status"),
    [
        (gnn.GraphSAGE, 2, 2, "passed"),
        (gnn.GraphSAGE, 2, 1, "failed"),
        (gnn.GCN, 2, 2, "failed"),  # It is local, but counts the degrees of the outermost nodes.
        (gnn.GCN, 2, 3, "passed"),
        (gnn.GraphSAGE, 6, 6, "passed"),
    ],
)
@pytest.mark.usefixtures("verdicts_only", "named_laws_only")
def test_subgraph(network, layers, hops, status):
    model = built(lambda: network(4, 8, layers, act="tanh"))
    assert gnncheck.check(model, laws=["subgraph"], hops=hops)["subgraph"].status == status


@pytest.mark.usefixtures("named_laws_only")
def test_subgraph_is_inconclusive_where_no_subgraph_is_an_input():
    domain = gnncheck.Domain(min_nodes=6, max_nodes=6)
    report = gnncheck.check(lambda x, adj: adj @ x, laws=["subgraph"], hops=1, domain=domain)
    assert report["subgraph"].status == "inconclusive"


def test_sparse_format_holds_or_cannot_be_tried():
    assert gnncheck.check(built(lambda: gnn.SAGEConv(4, 3)), laws=["sparse_format"]).ok
    report = gnncheck.check(built(Plain), laws=["sparse_format"])
    assert report["sparse_format"].status == "inconclusive"


def test_reload_needs_a_way_to_build_the_model():
    def make():
        return gnn.GINConv(gnn.MLP([4, 8, 8]), train_eps=True)

    assert "fresh=" in gnncheck.check(built(make), laws=["reload"])["reload"].reason
    assert gnncheck.check(built(make), laws=["reload"], fresh=make).ok


def test_same(device):
    model = built(Plain)

    def dense(x, adj):
        return torch.tanh(model.own(x) + adj @ model.others(x))

    assert gnncheck.same(model, dense).ok
    assert gnncheck.same(model, copy.deepcopy(model).to(device)).ok
    other = copy.deepcopy(model)
    other.after = lambda h, edge_index: h * (1.01 if edge_index.size(1) > 4 else 1)
    report = gnncheck.same(model, other)
    assert [(result.law, result.status) for result in report] == [("same", "failed")]
    assert_script_fails(report["same"].counterexample, model=model, other=other)


@pytest.mark.usefixtures("verdicts_only")
def test_training_mode_shows_what_eval_mode_hides():
    model = built(lambda: gnn.GCN(4, 8, 2, norm="batch_norm", dropout=0.5))
    report = gnncheck.check(model, training=True)
    assert statuses(report, "failed") == {"batching", "any_graph"}
    assert statuses(report, "skipped") == {"deterministic", "stateless", "training"}
    assert report["permutation"].status == "passed"


def test_a_law_of_the_users(monkeypatch):
    monkeypatch.setitem(LAWS, "scale_free", None)

    @gnncheck.law(cause="a bias", default=True)
    def scale_free(model, graph):
        """Doubling the features doubles the output."""
        return 2 * model(graph), model(graph.with_node(x=2 * graph.x))

    assert gnncheck.check(
        built(lambda: nn.Linear(4, 2, bias=False)), inputs={"input": "node"}, laws=["finite"]
    ).ok
    assert (
        gnncheck.check(lambda x, edge_index: neighbour_sum(x, edge_index) + x)["scale_free"].status
        == "passed"
    )
    result = gnncheck.check(built(Plain), laws=[scale_free])["scale_free"]
    assert result.counterexample.graphs[0].num_nodes == 1
    assert "Doubling the features" in str(result)
    assert "a bias" in str(result)


def test_a_law_that_passes_over_every_graph_is_inconclusive(monkeypatch):
    monkeypatch.setitem(LAWS, "<lambda>", None)
    idle = gnncheck.law(lambda model, graph: None)
    assert "return True" in gnncheck.check(built(Plain), laws=[idle])["<lambda>"].reason
    constant = gnncheck.law(lambda model, graph: (abs(model(graph)).max() <= 1, 1.0))
    assert gnncheck.check(built(Plain), laws=[constant]).ok


def test_built_in_laws_cannot_be_replaced():
    def finite(model, graph):
        return True

    with pytest.raises(gnncheck.InputError, match="built-in"):
        gnncheck.law(finite)


class Step(nn.Module):
    def __init__(self, change):
        super().__init__()
        self.change = change

    def forward(self, h):
        return self.change(h)


class Wrapped(Plain):
    def __init__(self, change, first=False):
        super().__init__()
        self.first = first
        self.block = nn.Sequential(nn.Identity(), Step(change), nn.Tanh())

    def forward(self, x, edge_index):
        if self.first:
            return super().forward(self.block(x), edge_index)
        return self.block(super().forward(x, edge_index))


def second_row(h):
    return h + 0 * h[1:].max(0).values


@pytest.mark.parametrize(
    ("law", "change"),
    [
        ("permutation", lambda h: h.cumsum(0)),
        ("batching", lambda h: h - h.mean(0)),
        ("deterministic", lambda h: h + torch.rand_like(h)),
        ("finite", lambda h: h / h.std(0, keepdim=True)),
        ("gradients", lambda h: h + (h - h).sqrt()),
        ("inputs_unchanged", torch.relu_),
        ("any_graph", second_row),
    ],
)
def test_the_innermost_submodule_at_fault_is_named(law, change):
    model = built(lambda: Wrapped(change, first=law == "inputs_unchanged"))
    found = gnncheck.check(model, laws=[law])[law].counterexample
    assert found.culprit == "block.1"
    at_fault = Step.forward if change is torch.relu_ else change
    line = at_fault.__code__.co_firstlineno + (at_fault.__name__ != "<lambda>")
    assert found.source.endswith(f"test_further_laws.py:{line}")


def test_a_weight_cast_after_it_was_made_a_parameter_is_not_trainable():
    model = built(Plain)
    model.gain = nn.Parameter(torch.ones(6, dtype=torch.float64)).float()
    model.after = lambda h, _: h * model.gain
    assert failures(model) == {"trainable"}


def test_a_nan_in_a_late_column_is_quoted():
    def padded(x, edge_index):
        return torch.cat([x, x, x / x], dim=1)

    message = gnncheck.check(padded, features=4, laws=["finite"])["finite"].counterexample.message
    assert "from column 3" in message
    assert "nan" in message
