"""Models of one fixed graph: what they hold is renumbered, and their faults still show."""

import pytest
import torch
from torch import nn
from torch_geometric.data import Data
from torch_geometric.nn import GCNConv, LightGCN, RGCNConv

import gnncheck
from models import fixed_graphs as fixed


def built(kind, faulty=False):
    torch.manual_seed(0)
    return kind(faulty)


def check(model, **options):
    return gnncheck.check(model, example=model.example(), **options)


def failed(report):
    return [result.law for result in report.results if result.status == "failed"]


def is_read_as_fixed(model, example):
    return bool(gnncheck.infer(model, example=example).fields_of(gnncheck.OwnNodes))


@pytest.mark.parametrize("kind", fixed.MODELS)
def test_a_model_of_one_graph_passes_and_its_faulty_twin_fails(kind):
    assert check(built(kind), laws=["permutation"]).ok
    assert failed(check(built(kind, faulty=True), laws=["permutation"])) == ["permutation"]


@pytest.mark.parametrize("kind", [fixed.TwoTables, fixed.WaveNet, fixed.Cached])
def test_it_keeps_every_default_law(kind):
    report = check(built(kind))
    assert report.ok
    assert not report.advice


@pytest.mark.parametrize("kind", [fixed.TwoTables, fixed.Facts])
def test_a_counterexample_is_replayed_and_reproduced(kind, tmp_path):
    [result] = check(built(kind, faulty=True), laws=["permutation"], store=tmp_path).results
    script = result.counterexample.reproduction
    with pytest.raises(AssertionError):
        exec(script, {"model": built(kind, faulty=True)})
    exec(script, {"model": built(kind)})

    [path] = tmp_path.rglob("*.json")
    for faulty in (True, False):
        model = built(kind, faulty)
        assert gnncheck.replay(path, model, example=model.example()).ok is not faulty


def test_its_inferred_spec_can_be_given_back():
    model = built(fixed.SensorRows)
    spec = gnncheck.infer(model, example=model.example())
    assert check(model, spec=gnncheck.Spec.from_dict(spec.to_dict()), laws=["permutation"]).ok
    with pytest.raises(gnncheck.InputError, match="example="):
        gnncheck.check(model, spec=spec)


def test_it_needs_no_example_if_its_data_or_its_one_size_shows_the_nodes():
    model = built(fixed.SensorRows)
    assert gnncheck.check(model, laws=["permutation"]).ok
    assert gnncheck.check(model, data=Data(*model.example()), laws=["permutation"]).ok
    assert gnncheck.check(built(fixed.BothTablesOut), laws=["permutation"]).ok


def test_pygs_own_tables_are_inputs():
    edges = fixed.ring(13)
    featureless = RGCNConv(13, 4, num_relations=6, num_bases=2)
    kinds = torch.arange(30) % 6
    assert gnncheck.check(featureless, example=(None, edges, kinds), laws=["permutation"]).ok
    assert gnncheck.check(
        LightGCN(13, 4, 2), example=(edges, edges[:, :5]), laws=["permutation"]
    ).ok


class Readout(nn.Module):
    """Each of these sums a weight over the nodes."""

    def __init__(self, how):
        super().__init__()
        self.how, self.conv = how, GCNConv(4, 22)
        self.weight = nn.Parameter(torch.randn(11, 11) if how == "square" else torch.randn(1, 11))

    def forward(self, x, edge_index):
        h = self.conv(x, edge_index)
        if self.how == "scaled":
            return (self.weight.T * h).sum(0)
        return nn.functional.linear(h.T, self.weight).T


@pytest.mark.parametrize("how", ["linear", "scaled", "square"])
def test_a_dense_readout_goes_on_failing(how):
    example = torch.randn(11, 4), fixed.ring(11)
    report = gnncheck.check(Readout(how), example=example, laws=["permutation"])
    assert failed(report) == ["permutation"]


def test_a_width_that_equals_the_number_of_nodes_fixes_no_graph():
    assert not is_read_as_fixed(GCNConv(4, 11), (torch.randn(11, 4), fixed.ring(11)))
    assert not is_read_as_fixed(GCNConv(11, 11), (torch.randn(11, 11), fixed.ring(11)))


def test_a_table_of_categories_is_no_table_of_nodes():
    class Bonds(nn.Module):
        def __init__(self):
            super().__init__()
            self.atom, self.bond = nn.Embedding(20, 4), nn.Embedding(5, 4)

        def forward(self, z, bonds, edge_index):
            h = self.atom(z)
            return h.index_add(0, edge_index[1], h[edge_index[0]] * self.bond(bonds).sum(1))

    bonds = torch.arange(26 * 3).view(26, 3) % 5
    assert not is_read_as_fixed(Bonds(), (torch.arange(11) % 6, bonds, fixed.ring(11)))


class MeanOfNeighbours(fixed.SensorRows):
    def forward(self, x, edge_index):
        source, target = edge_index
        h = self.lin(x) + self.sensor
        degrees = torch.bincount(target, minlength=len(x))
        return torch.zeros_like(h).index_add(0, target, h[source]) / degrees[:, None]


class MeanOfHeldNeighbours(MeanOfNeighbours):
    def build(self):
        super().build()
        self.edge_index = fixed.ring(fixed.SENSORS)

    def forward(self, x):
        return super().forward(x, self.edge_index)

    def example(self):
        return super().example()[:1]


def test_only_a_graph_that_is_an_argument_gets_isolated_nodes():
    assert failed(check(built(MeanOfNeighbours), laws=["finite"])) == ["finite"]
    assert check(built(MeanOfHeldNeighbours), laws=["finite"]).ok


class ShiftsItsItems(fixed.OneTableWithOffset):
    def forward(self, users, items):
        items += self.users
        return super().forward(users, items - self.users)


class AddsLoopsAgain(fixed.WaveNet):
    def forward(self, x):
        self.supports = [each + torch.eye(fixed.SENSORS) for each in self.supports]
        return super().forward(x)


class LosesMessages(fixed.Cached):
    def forward(self, x):
        super().forward(x)
        return self.conv.lin(x)


class CentresTheBatch(fixed.WaveNet):
    def forward(self, x):
        return super().forward(x - x.mean(0))


@pytest.mark.parametrize(
    ("kind", "law"),
    [
        (ShiftsItsItems, "inputs_unchanged"),
        (AddsLoopsAgain, "stateless"),
        (LosesMessages, "uses_graph"),
        (CentresTheBatch, "batching"),
    ],
)
def test_other_laws_reach_it(kind, law):
    [result] = check(built(kind), laws=[law]).results
    assert result.status == "failed"
    assert result.counterexample.reproduction


def test_a_graph_in_a_global_variable_is_a_doubt():
    roads = fixed.roads()

    class ReadsAGlobal(fixed.SensorRows):
        def forward(self, x, edge_index):
            return roads.to(x) @ super().forward(x, edge_index)

    [result] = check(built(ReadsAGlobal), laws=["permutation"]).results
    assert result.status == "inconclusive"
    assert "Make it an attribute" in result.reason
