"""``equivalent``, ``match_weights`` and ``same``, as users call them."""

import copy
from functools import partial
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch_geometric import nn as pyg
from torch_geometric.utils import scatter

import gnncheck
from checks import assert_script_fails, built, run_script
from gnncheck.checking import api

EDGES = torch.tensor([[0, 1, 2, 3, 0, 5, 6, 4, 2, 6], [1, 2, 3, 4, 2, 6, 4, 0, 5, 1]])
EXAMPLE = torch.randn(7, 4, generator=torch.Generator().manual_seed(0)), EDGES


def sage():
    return built(lambda: pyg.SAGEConv(4, 6))


class Fused(nn.Module):
    """SAGEConv, with one matrix."""

    def __init__(self, slip=""):
        super().__init__()
        self.slip, self.lin = slip, nn.Linear(8, 6)

    def forward(self, x, edge_index):
        j, i = edge_index
        degree = scatter(x.new_ones(len(i)), j if self.slip == "end" else i, 0, len(x))
        degree = degree.clamp(1, 10 if self.slip == "cap" else None)
        mean = scatter(x[j], i, 0, len(x)) / degree[:, None]
        return self.lin(torch.cat([x * 2 if self.slip == "scale" else x, mean], 1))


class Dense(nn.Module):
    def __init__(self, transposed):
        super().__init__()
        self.transposed, self.lin = transposed, nn.Linear(8, 6)

    def forward(self, h, adj):
        adj = adj.T if self.transposed else adj
        mean = adj @ h / adj.sum(1, keepdim=True).clamp(min=1)
        return {"h": self.lin(torch.cat([mean, h], 1))}


def test_one_formula_passes_and_neither_model_changes():
    model, reference = built(Fused), sage()
    before = copy.deepcopy([model.state_dict(), reference.state_dict()])
    assert gnncheck.equivalent(model, reference, example=EXAMPLE)["equivalent"].status == "passed"
    torch.testing.assert_close([model.state_dict(), reference.state_dict()], before)


@pytest.mark.usefixtures("named_laws_only")
def test_a_slip_is_placed_on_both_sides_and_its_script_fails_until_it_is_repaired():
    report = gnncheck.equivalent(Fused("end"), sage(), example=EXAMPLE)
    found = report["equivalent"].counterexample
    assert "they agree on undirected graphs" in found.notes
    line = int(found.source.rpartition(":")[2])
    assert "mean = scatter" in Path(__file__).read_text().splitlines()[line - 1]
    assert "sage_conv.py" in found.other_source
    assert_script_fails(found, model=Fused("end"), other=sage())
    run_script(found.reproduction, model=Fused(), other=sage())
    assert not gnncheck.replay(report, Fused("end"), sage(), example=EXAMPLE).ok
    assert gnncheck.replay(report, Fused(), sage(), example=EXAMPLE).ok


@pytest.mark.usefixtures("named_laws_only")
def test_the_search_finds_what_matching_passes_over():
    found = gnncheck.equivalent(Fused("cap"), sage())["equivalent"].counterexample
    assert found.graphs[0].degrees().max() == 11
    assert_script_fails(found, model=Fused("cap"), other=sage())


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.usefixtures("named_laws_only")
def test_a_matrix_and_a_dict_of_outputs_need_no_example_of_their_own(transposed):
    assert gnncheck.equivalent(Dense(transposed), sage(), example=EXAMPLE).ok


@pytest.mark.usefixtures("named_laws_only")
def test_a_change_of_variables_needs_the_users_map():
    def halved(state):
        weight = torch.cat([state["lin_r.weight"] / 2, state["lin_l.weight"]], 1)
        return {"lin.weight": weight, "lin.bias": state["lin_l.bias"]}

    assert "weight_map=" in str(gnncheck.equivalent(Fused("scale"), sage()))
    assert gnncheck.equivalent(Fused("scale"), sage(), weight_map=halved).ok
    assert not gnncheck.equivalent(Fused(), sage(), weight_map=halved).ok
    with pytest.raises(gnncheck.InputError, match="the model has no lin_l"):
        gnncheck.equivalent(Fused(), sage(), weight_map=dict)


@pytest.mark.usefixtures("named_laws_only")
def test_what_cannot_be_matched_is_inconclusive():
    result = gnncheck.equivalent(pyg.GCN(4, 5, 2, 4), pyg.GCN(4, 6, 2, 4))["equivalent"]
    assert result.status == "inconclusive"
    assert "weight_map=" in result.reason


def test_outputs_of_another_shape_are_refused():
    with pytest.raises(gnncheck.InputError, match=r"shape \[6\] per node, and the other's \[5\]"):
        gnncheck.equivalent(Fused(), pyg.SAGEConv(4, 5))


class Network(nn.Module):
    """With a table, a norm and a split bias. ``ported`` is another implementation."""

    def __init__(self, ported):
        super().__init__()
        self.table = nn.Embedding(300, 4)
        self.conv = Fused() if ported else pyg.SAGEConv(4, 6)
        self.shift = None if ported else nn.Parameter(torch.zeros(6))
        self.norm, self.out = nn.BatchNorm1d(6), nn.Linear(6, 3)
        if ported:
            self.out = nn.utils.parametrizations.weight_norm(self.out)

    def forward(self, z, edge_index):
        h = self.conv(self.table(z), edge_index)
        h = h if self.shift is None else h + self.shift
        return self.out(self.norm(h.tanh()))


@pytest.mark.parametrize("ported", [False, True])
@pytest.mark.usefixtures("named_laws_only")
def test_a_checkpoint_is_ported_whole_by_the_printed_code(ported):
    model, reference = built(lambda: Network(ported)), built(lambda: Network(not ported), 1)
    example = torch.tensor([3, 1, 4, 1, 5, 2, 6]), EDGES
    weight_map = gnncheck.match_weights(model, reference, example=example)
    reference.train()(*example)  # It moves the running statistics.
    for weight in reference.parameters():
        weight.data += 0.1

    variables = {"torch": torch}
    exec(str(weight_map), variables)
    model.load_state_dict(variables["weight_map"](reference.state_dict()))
    unseen = torch.arange(293, 300), EDGES
    torch.testing.assert_close(model.eval()(*unseen), reference.eval()(*unseen))
    assert model.norm.num_batches_tracked == 1
    assert len(str(weight_map)) < 1300


@pytest.mark.usefixtures("named_laws_only")
def test_no_map_is_given_for_models_that_differ():
    with pytest.raises(gnncheck.InputError, match="differ"):
        gnncheck.match_weights(Fused("scale"), sage())
    with pytest.raises(gnncheck.InputError, match="differ"):
        gnncheck.match_weights(Fused("cap"), sage())


def test_no_map_is_given_without_a_confirmation(monkeypatch):
    monkeypatch.setattr(api, "equivalent", partial(api.equivalent, budget=1e-9))
    with pytest.raises(gnncheck.InputError, match="could not be confirmed"):
        gnncheck.match_weights(Fused(), sage())


def test_a_dgl_layer_gets_the_graph_in_its_own_format():
    dgl_nn = pytest.importorskip("dgl.nn")
    model = pyg.GATConv(4, 3, heads=2, add_self_loops=False)
    assert gnncheck.equivalent(model, dgl_nn.GATConv(4, 3, 2)).ok


class Classifier(nn.Module):
    def __init__(self, slip=""):
        super().__init__()
        self.slip, self.norm = slip, pyg.GraphNorm(4)
        self.first, self.second = pyg.GraphConv(4, 4), pyg.GraphConv(4, 4)

    def forward(self, x, edge_index, batch):
        h = self.norm(self.first(x, edge_index), None if self.slip == "batch" else batch).tanh()
        h = functional.dropout(h, 0.9 if self.slip == "dropout" else 0.1, self.training)
        h = 2 * h if self.slip == "training" and self.training else h
        skip = h.detach() if self.slip == "detach" else h
        return pyg.global_mean_pool(self.second(h, edge_index) + skip, batch)


@pytest.mark.parametrize("slip", ["batch", "dropout", "training", "detach"])
@pytest.mark.usefixtures("named_laws_only")
def test_same_compares_batches_training_and_gradients(slip):
    def faulty():
        return built(lambda: Classifier(slip))

    found = gnncheck.same(faulty(), built(Classifier))["same"].counterexample
    assert_script_fails(found, model=faulty(), other=built(Classifier))
    run_script(found.reproduction, model=built(Classifier), other=built(Classifier))


@pytest.mark.usefixtures("named_laws_only")
def test_same_says_when_only_the_weights_differ():
    found = gnncheck.same(built(Fused), sage())["same"].counterexample
    assert any("only in their weights" in note for note in found.notes)


@pytest.mark.usefixtures("named_laws_only")
def test_a_difference_outside_the_domain_is_advice():
    report = gnncheck.equivalent(Fused("end"), sage())
    assert report.ok
    assert "one-way edges" in report.advice[0].brief


def test_the_command_line_saves_a_failure_that_replays(cli, tmp_path):
    model, reference = "layers.py:total", "layers.py:with_own"
    (tmp_path / "layers.py").write_text(
        "def total(x, adj): return adj @ x\ndef with_own(x, adj): return adj @ x + x\n"
    )
    assert cli("check", model, "--equivalent", reference).returncode == 1
    [saved] = tmp_path.glob(".gnncheck/*-equivalent.json")
    assert cli("replay", saved).returncode == 1
    assert cli("check", model, "--equivalent", reference, "--same", reference).returncode == 2


class NeedsAnEdge(Fused):
    def forward(self, x, edge_index):
        assert edge_index.numel(), "no edges"
        return super().forward(x, edge_index)


@pytest.mark.usefixtures("named_laws_only")
def test_an_error_of_the_model_alone_is_shown_on_the_models_side():
    report = gnncheck.equivalent(built(NeedsAnEdge), sage())
    sides = report["equivalent"].counterexample.sides
    assert "no edges" in sides["model"]
    assert sides["reference"] == "it ran"
