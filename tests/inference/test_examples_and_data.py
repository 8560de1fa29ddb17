"""example=, data=, call= and transform=."""

import numpy as np
import pytest
import torch
from torch import nn
from torch_geometric import EdgeIndex
from torch_geometric import nn as gnn
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.transforms import AddLaplacianEigenvectorPE, AddRandomWalkPE
from torch_geometric.utils import to_dense_adj, to_dense_batch

import gnncheck
from checks import Plain, assert_script_fails, built, failures, neighbour_sum, ring, statuses

QUICK = ["permutation", "batching", "any_graph"]


def rings(count=6):
    torch.manual_seed(0)
    return [
        Data(x=torch.randn(n, 4), edge_index=ring(n), y=torch.ones(1)) for n in range(5, 5 + count)
    ]


def adjacency():
    return to_dense_adj(torch.cat([ring(), torch.tensor([[0, 3], [3, 0]])], dim=1))[0]


def symmetric(a):
    return a / (a.sum(0) * a.sum(1, keepdim=True)).sqrt()


@pytest.mark.parametrize(
    ("form", "seen"),
    [
        (
            lambda a: symmetric(a + torch.eye(7)).to_sparse_csr(),
            "sparse symmetric-normalised adjacency with loops",
        ),
        (lambda a: a.sum(0).diag() - a, "Laplacian"),
        (lambda a: a * (torch.arange(7.0) + torch.arange(7.0)[:, None]), "values on edges"),
    ],
)
@pytest.mark.filterwarnings("ignore:Sparse")
def test_the_form_of_a_matrix_is_kept(form, seen):
    example = torch.randn(7, 4), form(adjacency())
    report = gnncheck.check(lambda p, q: q @ p, example=example, laws=QUICK)
    assert seen in report.binding
    assert statuses(report, "passed") == set(QUICK)


def test_an_attention_mask_stays_a_mask():
    bias = torch.where(adjacency() + torch.eye(7) > 0, 0, -torch.inf)
    assert gnncheck.check(
        lambda p, q: (p @ p.T + q).softmax(1) @ p, example=(torch.randn(7, 4), bias)
    ).ok


def test_nested_containers_counts_and_keywords():
    def model(*, graph, n, heads):
        source, target = graph["ends"]
        total = torch.zeros(n, 4, dtype=graph["h"].dtype).index_add(0, target, graph["h"][source])
        return {"deep": [(total * heads, graph["h"][source])]}

    example = {"graph": {"h": torch.randn(7, 4), "ends": tuple(ring())}, "n": 7, "heads": 7}
    report = gnncheck.check(model, example=example)
    assert report.ok
    assert "n = number of nodes; heads = as given" in report.binding
    assert "[0][0] is per node" in report.binding
    assert "[0][1] is per edge" in report.binding


def test_reverse_edge_indices_are_made_again():
    def model(x, edge_index, back):
        assert torch.equal(edge_index[:, back], edge_index.flip(0))
        return neighbour_sum(x, edge_index)

    assert gnncheck.check(model, example=(torch.randn(7, 4), ring(), torch.arange(14).roll(7))).ok


def test_a_model_built_for_one_size_gets_that_size():
    weights = torch.randn(7, 7)
    report = gnncheck.check(
        lambda x, adj: (weights * adj) @ x, example=(torch.randn(7, 4), adjacency())
    )
    assert statuses(report, "failed", "inconclusive") == {"permutation"}


@pytest.mark.usefixtures("verdicts_only")
def test_a_refusal_beyond_the_data_is_a_note_but_a_wrong_answer_is_a_failure():
    def by_degree(h, edge_index):
        return h * torch.arange(1, 4)[torch.bincount(edge_index[1], minlength=len(h))][:, None]

    report = gnncheck.check(built(lambda: Plain(by_degree)), data=rings())
    assert report.ok
    assert "unlike yours" in report.notes[0]
    truncates = built(lambda: Plain(lambda h, _: h * (torch.arange(len(h)) < 24)[:, None]))
    assert "permutation" in failures(truncates, data=rings(), laws=["permutation"])


def shop():
    data = HeteroData()
    data["user"].x, data["item"].x = torch.randn(5, 4), torch.randn(3, 6)
    data["user", "buys", "item"].edge_index = torch.tensor([[0, 1, 2, 4], [0, 0, 1, 2]])
    data["item", "sold", "user"].edge_index = data["user", "buys", "item"].edge_index.flip(0)
    return data


def test_typed_graphs_from_dictionaries_and_from_data(device):
    relations = shop().edge_types
    model = built(lambda: gnn.HeteroConv({each: gnn.SAGEConv((-1, -1), 8) for each in relations}))
    for options in ({"example": (shop().x_dict, shop().edge_index_dict)}, {"data": [shop()] * 3}):
        report = gnncheck.check(model, device=device, laws=["key_order", "batching"], **options)
        assert statuses(report, "passed") == {"key_order", "batching"}


def test_typed_data_reaches_arguments_with_plain_names():
    model = built(lambda: gnn.to_hetero(gnn.GraphSAGE(-1, 8, 2), shop().metadata()))
    assert gnncheck.check(model, data=[shop()], laws=["permutation"]).ok


def test_pygs_typed_transformer_reads_the_order_of_its_keys():
    model = built(lambda: gnn.HGTConv({"user": 4, "item": 6}, 8, shop().metadata()))
    report = gnncheck.check(model, example=(shop().x_dict, shop().edge_index_dict))
    assert statuses(report, "failed") == {"key_order"}
    assert "user" in str(report["key_order"]).partition("types")[2].partition(";")[0]
    assert_script_fails(report["key_order"].counterexample, model=model)


@pytest.mark.usefixtures("verdicts_only")
def test_key_order_reaches_inside_a_hetero_data():
    def model(data):
        return next(iter(data.x_dict.values()))[:, :4].sum(0)

    assert "key_order" in failures(model, example=shop())


class Encoded(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = Plain(width=6)

    def forward(self, x, edge_index, pe):
        return self.layer(torch.cat([x, pe], dim=1), edge_index)


@pytest.mark.usefixtures("named_laws_only")
def test_derived_inputs_are_made_again_by_the_transform():
    walks, vectors = AddRandomWalkPE(2, "pe"), AddLaplacianEigenvectorPE(2, "pe", True)
    assert not failures(built(Encoded), data=rings(), transform=walks, laws=QUICK)
    assert gnncheck.check(built(Encoded), transform=walks, features=4, laws=["permutation"]).ok
    report = gnncheck.check(built(Encoded), data=rings(), transform=vectors, laws=QUICK)
    assert statuses(report, "failed") == {"permutation"}
    assert_script_fails(report["permutation"].counterexample, model=built(Encoded))


@pytest.mark.usefixtures("verdicts_only")
def test_a_random_transform_is_not_the_models_fault():
    def unseeded(data):
        data.pe = torch.tensor(np.random.default_rng().normal(size=(data.num_nodes, 2))).float()
        return data

    laws = ["deterministic", "stateless"]
    assert gnncheck.check(built(Encoded), data=rings(), transform=unseeded, laws=laws).ok


@pytest.mark.parametrize(("pool", "broken"), [(torch.sum, set()), (torch.mean, {"batching"})])
@pytest.mark.usefixtures("verdicts_only")
def test_call_builds_the_arguments(pool, broken):
    def call(model, graphs):
        batch = Batch.from_data_list(graphs)
        return model(to_dense_batch(batch.x, batch.batch)[0])

    assert failures(lambda padded: pool(padded, 1), data=rings(), call=call, laws=QUICK) == broken


def test_only_a_sample_of_a_huge_data_set_is_read():
    class Million:
        read = 0

        def __len__(self):
            return 1_000_000

        def __getitem__(self, place):
            self.read += 1
            return Data(x=torch.randn(5, 4), edge_index=ring(5))

    data = Million()
    assert gnncheck.check(built(Plain), data=data, laws=["permutation"]).ok
    assert data.read <= 256


@pytest.mark.usefixtures("named_laws_only")
def test_a_huge_graph_that_costs_too_much_is_met_in_pieces():
    def attends_to_all(h, _):
        return (h @ h.T).softmax(1) @ h

    example = torch.randn(100_000, 4), ring(100_000)
    report = gnncheck.check(built(lambda: Plain(attends_to_all)), example=example, laws=["finite"])
    assert report.ok
    assert "1 of your graphs whole, with up to 100,000 nodes" in report.not_tried[0]


def deep():
    nested = torch.ones(3, 4)
    for _ in range(100):
        nested = [nested]
    return nested, ring()


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"example": (object(), ring())}, r"cannot understand x .*call="),
        ({"example": (torch.randn(3, 4), ring())}, "edge_index names node 6"),
        ({"example": (torch.randn(7, 5), ring())}, "cannot call Plain"),
        ({"example": (1, 2)}, "no tensor"),
        ({"example": deep()}, "nested more than"),
        ({"data": []}, "no graph"),
        ({"data": [1, 2]}, "sequence of PyG Data"),
        ({"data": rings(), "transform": lambda data: 1 / 0}, "the transform raised"),
        ({"data": rings(), "example": (1,)}, "stands alone"),
    ],
)
def test_what_cannot_be_understood_is_named(options, complaint):
    with pytest.raises(gnncheck.InputError, match=complaint):
        gnncheck.check(Plain(), **options)


@pytest.mark.parametrize(("mixing", "failed"), [(0, set()), (1, {"permutation"})])
@pytest.mark.usefixtures("verdicts_only")
def test_a_matrix_of_weights_with_as_many_rows_as_nodes_is_no_node_input(mixing, failed):
    def project(x, adj, basis):
        return (adj @ x + mixing * x.cumsum(0)) @ basis

    torch.manual_seed(0)
    links = torch.eye(7).roll(1, 0) + torch.eye(7).roll(-1, 0)
    report = gnncheck.check(project, example=(torch.randn(7, 7), links, torch.randn(7, 5)))
    assert "basis = as given" in report.binding
    assert {result.law for result in report.having("failed", "inconclusive")} == failed


@pytest.mark.parametrize("fill", [torch.zeros, torch.ones])
@pytest.mark.usefixtures("verdicts_only")
def test_placeholder_features_hide_no_mix_up_of_the_nodes(fill):
    def right(x, edge_index):
        return neighbour_sum(x.sqrt(), edge_index)

    def mixed_up(x, edge_index):
        return neighbour_sum(x.flip(0), edge_index)

    options = {"example": (fill(7, 4), ring(7)), "laws": ["permutation", "finite"]}
    assert gnncheck.check(right, **options).ok
    assert statuses(gnncheck.check(mixed_up, **options), "failed") == {"permutation"}


def test_a_single_column_of_ones_stays_as_it_is():
    def featureless(x, edge_index):
        assert (x == 1).all()
        return neighbour_sum(x, edge_index)

    report = gnncheck.check(featureless, example=(torch.ones(7, 1), ring(7)), laws=QUICK)
    assert report.ok
    assert "other values of x: all your nodes have the same" in report.not_tried


@pytest.mark.usefixtures("verdicts_only")
def test_edge_weights_of_one_hide_no_mix_up_of_the_edges():
    def misaligned(x, edge_index, edge_weight):
        source, target = edge_index
        return torch.zeros_like(x).index_add(0, target, x[source] * edge_weight.flip(0)[:, None])

    example = torch.randn(7, 4), ring(7), torch.ones(14)
    assert not gnncheck.check(misaligned, example=example, laws=["edge_order"]).ok


@pytest.mark.parametrize("values", [[0.0, 1.0], [0, 1], [-1, 0, 2]])
@pytest.mark.usefixtures("named_laws_only")
def test_numbers_that_choose_nodes_choose_at_least_one(values):
    def mean_of_the_chosen(x, edge_index, y):
        return neighbour_sum(x, edge_index)[y > min(values)].mean(0)

    example = torch.randn(7, 4), ring(7), torch.tensor(values * 4)[:7]
    assert gnncheck.check(mean_of_the_chosen, example=example, laws=["finite"]).ok


@pytest.mark.usefixtures("verdicts_only")
def test_a_mask_that_every_example_fills_is_never_empty():
    def contrast(x, edge_index, ligand):
        h = neighbour_sum(x, edge_index)
        return h[ligand].mean(0) - h[~ligand].mean(0)

    graphs = [Data(**data.to_dict(), ligand=torch.arange(len(data.x)) % 3 == 1) for data in rings()]
    assert gnncheck.check(contrast, data=graphs, laws=["finite"]).ok
    graphs[0].ligand[:] = False
    assert not gnncheck.check(contrast, data=graphs, laws=["finite"]).ok


@pytest.mark.usefixtures("named_laws_only")
def test_a_reproduction_keeps_an_edge_index_object():
    def only_with_the_object(x, edge_index):
        return neighbour_sum(x, edge_index) / (len(x) - isinstance(edge_index, EdgeIndex))

    example = torch.randn(7, 4), EdgeIndex(ring(7), sparse_size=(7, 7))
    found = gnncheck.check(only_with_the_object, example=example, laws=["finite"])["finite"]
    assert_script_fails(found.counterexample, model=only_with_the_object)


def test_a_mask_of_one_root_stays_one():
    def from_the_root(x, edge_index, root):
        h = neighbour_sum(x, edge_index)
        return h - h[root]

    example = torch.randn(7, 4), ring(7), torch.arange(7) == 4
    assert gnncheck.check(from_the_root, example=example, laws=["permutation", "any_graph"]).ok
