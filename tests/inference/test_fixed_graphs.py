"""Models of one fixed graph: what they hold is renumbered, and their faults still show."""

from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch_geometric.data import Batch, Data
from torch_geometric.nn import GCNConv, LightGCN, RGCNConv
from torch_geometric.transforms import AddSelfLoops

import gnncheck
from gnncheck.inference.binding import bind
from gnncheck.properties.engine.model import Setup
from gnncheck.properties.engine.outputs import in_order_of
from gnncheck.properties.engine.tolerance import ROUGHLY
from gnncheck.properties.laws.symmetry import renumbered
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


def respects_its_numbering(model, **options):
    """The verdict of `permutation` on a few graphs. The model must be read with no doubt."""
    bound = bind(model, options)
    [order] = bound.spec.fields_of(gnncheck.OwnNodes)
    assert not order.guess.doubt
    bound = bound.copy(Setup(perturbation_seed=1))
    for [graph] in bound.binding.probes:
        moved = bound.spec.schema.repair(renumbered(graph))
        [before], [after] = bound([graph]), bound([moved])
        after = in_order_of(graph, moved, after)
        if not all(ROUGHLY.agree(part.values, after[path].values) for path, part in before.items()):
            return False
    return True


@pytest.mark.parametrize("kind", fixed.MODELS)
def test_a_model_of_one_graph_is_renumbered_and_its_faulty_twin_shows(kind):
    model, twin = built(kind), built(kind, faulty=True)
    assert respects_its_numbering(model, example=model.example())
    assert not respects_its_numbering(twin, example=twin.example())


@pytest.mark.parametrize("kind", [fixed.TwoTables, fixed.WaveNet, fixed.Cached])
def test_it_keeps_every_default_law(kind):
    report = check(built(kind))
    assert report.ok
    assert not report.advice


@pytest.mark.parametrize("kind", [fixed.TwoTables, fixed.Facts])
@pytest.mark.usefixtures("named_laws_only")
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


@pytest.mark.usefixtures("without_unused")
def test_its_inferred_spec_can_be_given_back():
    model = built(fixed.SensorRows)
    spec = gnncheck.infer(model, example=model.example())
    assert check(model, spec=gnncheck.Spec.from_dict(spec.to_dict()), laws=["permutation"]).ok
    with pytest.raises(gnncheck.InputError, match="example="):
        gnncheck.check(model, spec=spec)


@pytest.mark.usefixtures("without_unused")
def test_it_needs_no_example_if_its_data_or_its_one_size_shows_the_nodes():
    model = built(fixed.SensorRows)
    assert gnncheck.check(model, laws=["permutation"]).ok
    assert gnncheck.check(model, data=Data(*model.example()), laws=["permutation"]).ok
    assert gnncheck.check(built(fixed.BothTablesOut), laws=["permutation"]).ok


def as_closure(model):
    x, edge_index = model.example()
    return (lambda x: model(x, edge_index)), {"example": (x,)}


def as_defaults_and_partial(model):
    x, edge_index = model.example()

    def encode(net, x, edges=edge_index):
        return net(x, edges)

    return partial(encode, model), {"example": (x,)}


def as_global_tensors(model):
    scope = {"roads": fixed.roads(), "rows": torch.randn(fixed.SENSORS, 4), "spoilt": model.spoilt}
    function = eval("lambda x: roads @ spoilt(x + rows)", scope)
    return function, {"example": model.example()[:1]}


def as_method_of_a_trainer(model):
    class Trainer:
        def __init__(self):
            self.model, self.data = model, Data(*model.example())

        def predict(self):
            return self.model(self.data.x, self.data.edge_index)

    return Trainer().predict, {}


def with_call_and_example(model):
    x, edge_index = model.example()
    return model, {"example": (x,), "call": lambda net, x: net(x, edge_index)}


def call_on_data(net, graphs):
    batch = Batch.from_data_list(graphs)
    return net(batch.x, batch.edge_index)


def with_call_and_data(model):
    return model, {"data": [Data(*model.example())], "call": call_on_data}


def with_transform(model):
    return model, {"data": [Data(*model.example())], "transform": AddSelfLoops()}


def with_call_and_transform(model):
    return model, with_transform(model)[1] | {"call": call_on_data}


@pytest.mark.parametrize(
    "given",
    [
        as_closure,
        as_defaults_and_partial,
        as_global_tensors,
        as_method_of_a_trainer,
        with_call_and_example,
        with_call_and_data,
        with_transform,
        with_call_and_transform,
    ],
)
def test_it_may_be_given_in_any_way(given):
    model, options = given(built(fixed.SensorRows))
    assert respects_its_numbering(model, **options)
    model, options = given(built(fixed.SensorRows, faulty=True))
    assert not respects_its_numbering(model, **options)


@pytest.mark.parametrize("given", [as_closure, with_call_and_data])
@pytest.mark.usefixtures("named_laws_only")
def test_a_function_or_a_call_is_reproduced(given):
    model, options = given(built(fixed.SensorRows, faulty=True))
    [result] = gnncheck.check(model, laws=["permutation"], **options).results
    script = result.counterexample.reproduction
    with pytest.raises(AssertionError):
        exec(script, {"model": model, "call": call_on_data})
    exec(script, {"model": given(built(fixed.SensorRows))[0], "call": call_on_data})


def test_data_too_large_to_be_tried_whole_is_one_graph_too():
    model = built(fixed.SensorRows)
    model.sensor = nn.Parameter(torch.randn(210, 6))
    data = [Data(torch.randn(210, 4), fixed.ring(210))]
    schema = gnncheck.infer(model, data=data, transform=AddSelfLoops()).schema
    drawn = schema.ordinary_graph(5, np.random.default_rng(0))
    assert drawn.num_nodes == 210
    assert schema.admits(drawn)  # It has kept its loops.


@pytest.mark.usefixtures("without_unused")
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
@pytest.mark.usefixtures("verdicts_only", "named_laws_only")
def test_a_dense_readout_goes_on_failing(how):
    example = torch.randn(11, 4), fixed.ring(11)
    report = gnncheck.check(Readout(how), example=example, laws=["permutation"])
    assert failed(report) == ["permutation"]


def test_a_dense_readout_is_no_fixed_graph_as_a_function_either():
    shares = torch.randn(11)
    example = torch.randn(11, 4), fixed.roads()
    assert not is_read_as_fixed(lambda x, adj: shares @ (adj @ x), example)


def test_samples_beside_a_table_are_not_read_as_nodes():
    """AGCRN's cell, which is given the table that its graph is learnt from."""

    def cell(x, table):  # [B, N, C] and [N, D]
        return (table @ table.T).softmax(1) @ x

    spec = gnncheck.infer(cell, example=(torch.randn(3, 11, 2), torch.randn(11, 4)))
    assert spec.examples[0].num_nodes == 11


def test_a_graph_that_is_learnt_with_noise_shows_the_nodes():
    model = built(fixed.ChosenRows)  # No renumbering keeps its outputs.
    assert gnncheck.infer(model, example=model.example()).examples[0].num_nodes == fixed.SENSORS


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


@pytest.mark.usefixtures("verdicts_only", "named_laws_only")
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
@pytest.mark.usefixtures("without_unused")
def test_other_laws_reach_it(kind, law):
    [result] = check(built(kind), laws=[law]).results
    assert result.status == "failed"
    assert result.counterexample.reproduction


@pytest.mark.usefixtures("verdicts_only", "named_laws_only")
def test_a_graph_in_a_global_variable_is_a_doubt():
    roads = fixed.roads()

    class ReadsAGlobal(fixed.SensorRows):
        def forward(self, x, edge_index):
            return roads.to(x) @ super().forward(x, edge_index)

    [result] = check(built(ReadsAGlobal), laws=["permutation"]).results
    assert result.status == "inconclusive"
    assert "Make it an attribute" in result.reason
