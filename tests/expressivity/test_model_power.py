import networkx as nx
import numpy as np
import pytest
import torch
from torch_geometric.data import Data, InMemoryDataset
from torch_geometric.nn import GAT, GIN, GCNConv, GINEConv, GraphConv, SignedGCN
from torch_geometric.transforms import AddRandomWalkPE

import power_models as models
from checks import neighbour_sum, ring
from gnncheck import InputError, expressivity
from gnncheck.generators.families import atlas
from gnncheck.generators.hard_pairs import all_wl_tied_pairs, circular_skip_links
from gnncheck.power import observer
from gnncheck.reference.graphs.basic import cycles
from gnncheck.reference.graphs.graph import Graph

WL_TIED = [*all_wl_tied_pairs(6), *all_wl_tied_pairs(7)[:6]]
OF_OTHER_DEGREES = [(cycles(n), circular_skip_links(n, 2)) for n in (5, 6, 7)]
OF_OTHER_DEGREES += [("Ch", "Cs"), ("Bg", "Bw"), ("DhC", "D]o")]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def counts(report):
    return [report.total(verdict) for verdict in ("separated", "tied", "inconclusive")]


def test_gin_stands_on_the_rung_of_wl(device):
    report = expressivity(GIN(4, 16, 2), device=device)
    assert (report.reaches, report.exceeds) == ("wl", "degrees")
    assert report.smallest_unsplit.name == "two triangles, 6-cycle"
    assert not report.total("inconclusive")
    assert "evidence" in str(report)


@pytest.mark.parametrize(
    ("build", "reaches"),
    [
        (lambda: GAT(4, 8, 2), None),
        (lambda: GIN(4, 8, 1), "degrees"),
        (models.ClosedWalks, "local-wl2"),
    ],
)
def test_other_places_on_the_ladder(build, reaches):
    assert expressivity(build(), draws=2).reaches == reaches


@pytest.mark.parametrize("build", [lambda: models.PooledGIN(16), lambda: models.Float32GIN(16)])
def test_rounding_in_a_deep_gin_is_no_power(build):
    assert counts(expressivity(build(), pairs=WL_TIED)) == [0, 10, 0]


@pytest.mark.parametrize("extra", ["random", "index"])
def test_features_that_break_symmetry_are_no_power(extra):
    assert counts(expressivity(models.PooledGIN(extra=extra), pairs=WL_TIED)) == [0, 0, 10]


@pytest.mark.parametrize(
    "build", [models.CountsCalls, models.PlaceInBatch, lambda: models.first_nodes_linked]
)
def test_state_and_position_are_no_power(build):
    assert expressivity(build(), pairs=WL_TIED).total("separated") == 0


def test_rounding_that_survives_relabelling_is_no_power(monkeypatch):
    model = models.AmplifiedRounding()
    assert expressivity(model, pairs=OF_OTHER_DEGREES).total("separated") == 0
    monkeypatch.setattr(observer, "_NUDGE", 0)
    assert expressivity(model, pairs=OF_OTHER_DEGREES).total("separated") > 0


def test_rounding_in_a_float32_part_is_no_power():
    assert expressivity(models.MeanInFloat32(), pairs=OF_OTHER_DEGREES).total("separated") == 0


def test_queried_pairs_add_no_structure():
    twins = [(graph, graph) for graph in atlas(4)]
    assert counts(expressivity(SignedGCN(4, 8, 2), pairs=twins, draws=1)) == [0, 11, 0]


def test_a_noisy_model_is_given_no_place():
    report = expressivity(lambda x, edge_index: torch.rand_like(x), draws=1)
    assert report.findings()[0] == "Whether it reaches degrees is inconclusive."


def test_a_faint_true_gap_counts():
    report = expressivity(models.faint_triangles, pairs=[("EwCW", "EhEG"), ("Ch", "Cs")])
    assert report[0].verdicts == ["separated", "tied"]


def test_power_that_the_given_weights_hide():
    model = models.PooledGIN()
    state = torch.get_rng_state()
    for parameter in model.parameters():
        parameter.data.zero_()
    assert counts(expressivity(model, pairs=[("Ch", "Cs")], draws=1)) == [0, 1, 0]
    assert counts(expressivity(model, pairs=[("Ch", "Cs")])) == [1, 0, 0]
    assert not any(parameter.any() for parameter in model.parameters())
    assert torch.equal(state, torch.get_rng_state())


def test_a_cached_layer_sees_each_graph_afresh():
    assert counts(expressivity(GCNConv(4, 4, cached=True), pairs=[("Ch", "Cs")])) == [1, 0, 0]


@pytest.mark.parametrize("layers", [1, 2])
def test_all_against_all_a_gin_ties_what_as_many_rounds_tie(layers):
    graphs = [*atlas(4), *atlas(6)]
    expected = expressivity("wl", graphs=graphs, rounds=layers).to_dict()["sets"]
    assert expressivity(GIN(4, 16, layers, act="elu"), graphs=graphs).to_dict()["sets"] == expected


def test_graphs_without_a_usable_output_are_inconclusive():
    report = expressivity(models.inverse_degrees, graphs=["Ch", "Cs", "Cw", "Ch"])
    assert counts(report) == [2, 1, 3]
    assert "not finite" in report.notes[0]
    model = GIN(4, 8, 1)
    model.gnncheck_domain = {"max_nodes": 3}
    report = expressivity(model, pairs=[("Bg", "Bw"), ("Ch", "Cs")])
    assert report[0].verdicts == ["separated", "inconclusive"]
    with pytest.raises(InputError, match=r"none of the graphs.*domain"):
        expressivity(model, pairs=[("Ch", "Cs")])


def marked_path(place, width=3):
    x = torch.eye(3)[place][:, None].repeat(1, width)
    return Data(x=x, edge_index=torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]]), y=torch.tensor([place]))


def test_a_data_set_brings_its_features_and_classes():
    dataset = InMemoryDataset()
    dataset.data, dataset.slices = dataset.collate([marked_path(place) for place in range(3)])
    for target in ("wl", GIN(3, 8, 1), GIN(-1, 8, 1)):
        report = expressivity(target, graphs=dataset)
        assert (counts(report), report[0].best_accuracy) == ([2, 1, 0], 2 / 3)
        assert expressivity(target, graphs=dataset, labels=False)[0].best_accuracy == 1 / 3
    with pytest.raises(InputError, match=r"3 values a node.*takes 4"):
        expressivity(GIN(4, 8, 1), graphs=dataset)


@pytest.mark.parametrize("name", ["adj_t", "adj"])
def test_edges_held_as_a_matrix_are_not_taken_for_none(name):
    data = Data(x=torch.ones(2, 1), **{name: 1 - torch.eye(2)})
    with pytest.raises(InputError, match="give it an edge_index"):
        expressivity("wl", graphs=[data, data])


@pytest.mark.parametrize(("name", "values"), [("label", "OC"), ("atom", "OC"), ("atom", (8, 6))])
def test_labels_of_networkx_graphs_reach_a_model(name, values):
    graphs = [nx.path_graph(3) for _ in range(3)]
    for place, graph in enumerate(graphs):
        nx.set_node_attributes(graph, {v: values[v != place] for v in graph}, name)
    labels = True if name == "label" else name
    assert counts(expressivity(GIN(4, 8, 1), graphs=graphs, labels=labels)) == [2, 1, 0]


def test_edge_features_reach_a_model_and_not_a_test():
    edge = Graph.from_edges(2, [(0, 1)])
    pair = [edge.with_edge(edge_attr=np.full((2, 2), value)) for value in (1.0, 2.0)]
    model = GINEConv(torch.nn.Linear(4, 4), edge_dim=2)
    assert counts(expressivity(model, pairs=[pair])) == [1, 0, 0]
    report = expressivity("wl", pairs=[pair])
    assert counts(report) == [0, 1, 0]
    assert "edge features" in report.notes[0]


def test_an_encoding_is_made_again_for_each_copy():
    def reads_the_encoding(data):
        return data.random_walk_pe

    report = expressivity(
        reads_the_encoding, pairs=[("EwCW", "EhEG")], transform=AddRandomWalkPE(3)
    )
    assert counts(report) == [1, 0, 0]


def test_options_that_cannot_apply():
    for options, problem in (
        ({"rounds": 2}, "colour tests only"),
        ({"draws": 0}, "at least 1"),
        ({"device": "tpu"}, "not a device"),
        ({"workers": 2}, "cannot be sent"),
    ):
        with pytest.raises(InputError, match=problem):
            expressivity(lambda x, edge_index: x, pairs=[("Ch", "Cs")], **options)


def test_edge_weights_that_the_graphs_carry_are_passed():
    light, heavy = (
        Data(torch.ones(3, 4), ring(3), edge_weight=k * torch.ones(6)) for k in (1.0, 5.0)
    )
    model, pairs = GraphConv(4, 8), [(light, heavy)]
    assert expressivity(model, pairs=pairs)[0].verdicts == ["separated"]
    assert expressivity(model, pairs=pairs, labels=False)[0].verdicts == ["tied"]


def test_rounding_done_in_numpy_earns_nothing():
    def mean(x, edge_index):
        count = np.bincount(edge_index[1].numpy(), minlength=len(x)).astype(np.float32) + 1
        share = x.new_tensor((1 / count).astype(float))
        return (x + neighbour_sum(x, edge_index)) * share[:, None]

    assert not any(part["separated"] for part in expressivity(mean).to_dict()["sets"])


@pytest.mark.parametrize("separator", [",", ";", "\t", " "])
def test_a_class_file_with_a_column_of_names_is_refused(separator, tmp_path):
    (tmp_path / "c.csv").write_text("".join(f"g{i}{separator}{c}\n" for i, c in enumerate("AAB")))
    with pytest.raises(InputError, match="several columns"):
        expressivity("wl", graphs=["EwCW", "EhEG", "EFz_"], classes=tmp_path / "c.csv")
