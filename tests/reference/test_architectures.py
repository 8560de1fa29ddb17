"""What every network must do: keep the laws, batch, learn, and refuse what it cannot hold."""

from functools import partial

import pytest
import torch
from torch_geometric.data import Batch

import gnncheck
from checks import built, ring, statuses
from gnncheck import reference as real
from gnncheck.generators.hard_pairs import decalin_and_bicyclopentyl, rook_and_shrikhande
from gnncheck.reference import Graph, InputError
from gnncheck.reference.graphs.basic import cycles

INVARIANT = {
    "PNA": real.PNA,
    "IGN": real.IGN,
    "PPGN": real.PPGN,
    "PPGN with counts": partial(real.PPGN, edge_pattern="triangle"),
    "RingGNN": real.RingGNN,
    "SparseWLGNN": real.SparseWLGNN,
    "LRGA": real.LRGA,
    "GSN": real.GSN,
    "RelationalPooling": real.RelationalPooling,
    "SMP": real.SMP,
    "projectors": partial(real.LaplacianGNN, invariant=True),
}
REPEATABLE = INVARIANT | {"OneHotIdGNN": real.OneHotIdGNN, "LaplacianGNN": real.LaplacianGNN}
LINKS = {"LinkPredictor": real.LinkPredictor, "MarkedLinkPredictor": real.MarkedLinkPredictor}
ALL = REPEATABLE | LINKS | {"RandomIdGNN": real.RandomIdGNN, "DeepSets": real.DeepSets}
PREDICTED = {
    "OneHotIdGNN": {"permutation"},
    "LaplacianGNN": {"permutation"},
    "RandomIdGNN": {"deterministic"},
}
PAIR_NETWORKS = ["IGN", "PPGN", "RingGNN", "SparseWLGNN", "SMP"]


def small(name, **options):
    return built(lambda: ALL[name](3, 6, 2, **options))


def batch_of(graphs, dtype=torch.float64):
    data = [graph.to_pyg() for graph in graphs]
    for one in data:
        one.x = torch.randn(one.num_nodes, 3, dtype=dtype)
    return Batch.from_data_list(data)


def mixed_batch():
    path = Graph.from_edges(3, [(0, 1), (1, 2)])
    torch.manual_seed(1)
    return batch_of([cycles(3, 3), Graph(1), path, cycles(6), Graph(2), cycles(3), cycles(5)])


@pytest.mark.parametrize("name", ALL)
def test_it_fails_only_the_laws_that_the_claims_predict(name):
    report = gnncheck.check(small(name))
    assert statuses(report, "failed") == PREDICTED.get(name, set())
    if name != "RandomIdGNN":  # Its noise leaves some other laws undecided.
        assert not statuses(report, "inconclusive")


@pytest.mark.parametrize("name", REPEATABLE)
def test_batch_mates_and_empty_graphs_change_no_answer(name, device):
    model, batch = small(name).double().eval(), mixed_batch()
    alone = torch.cat([model(one.x, one.edge_index) for one in batch.to_data_list()])
    # Every other graph has no nodes, and the graphs' nodes are interleaved.
    order = (torch.arange(batch.num_nodes) - batch.ptr[batch.batch]).argsort(stable=True)
    inputs = batch.x[order], order.argsort()[batch.edge_index], 2 * batch.batch[order]
    padded = model.to(device)(*(tensor.to(device) for tensor in inputs), 2 * len(alone))
    torch.testing.assert_close(padded[::2].cpu(), alone, rtol=1e-9, atol=1e-9)
    assert padded.isfinite().all()


@pytest.mark.parametrize("name", ALL)
def test_every_weight_learns(name):
    model, batch = small(name).double(), mixed_batch()
    inputs = [batch.x, batch.edge_index, batch.edge_index if name in LINKS else batch.batch]
    model(*(inputs[::2] if name == "DeepSets" else inputs)).square().sum().backward()
    assert [key for key, weight in model.named_parameters() if not weight.grad.any()] == []


@pytest.mark.parametrize("name", sorted(set(INVARIANT) - {"PNA", "IGN", "LRGA"}))
def test_it_separates_a_pair_that_colour_refinement_ties(name):
    # A projector's diagonal is constant where all nodes are alike, as in cycles.
    pair = decalin_and_bicyclopentyl() if name == "projectors" else (cycles(6), cycles(3, 3))
    report = gnncheck.expressivity(small(name), pairs=[pair], draws=1)
    assert report[0].verdicts == ["separated"]


@pytest.mark.parametrize(("pattern", "verdict"), [(None, "tied"), ("clique4", "separated")])
def test_cliques_on_edges_take_ppgn_past_fwl2(pattern, verdict):
    model = small("PPGN", edge_pattern=pattern)
    assert gnncheck.expressivity(model, pairs=[rook_and_shrikhande()])[0].verdicts == [verdict]


@pytest.mark.parametrize("name", [*PAIR_NETWORKS, "LaplacianGNN"])
def test_a_graph_too_large_is_refused_before_any_matrix_is_made(name):
    model, x, edges = small(name, max_memory=0.001), torch.ones(500, 3), ring(500)
    with (
        torch.profiler.profile(profile_memory=True) as profile,
        pytest.raises(InputError, match=r"500 nodes.*0\.001 GB.*max_memory"),
    ):
        model(x, edges)
    assert max(event.cpu_memory_usage for event in profile.events()) < 500**2


def test_relational_pooling_refuses_what_it_cannot_enumerate():
    x, edges = torch.ones(7, 3), ring(7)
    with pytest.raises(InputError, match="max_nodes=6, but got a graph with 7"):
        small("RelationalPooling")(x, edges)
    with pytest.raises(InputError, match="max_memory"):
        small("RelationalPooling", max_nodes=7, max_memory=0.001)(x, edges)
    with pytest.raises(InputError, match="give samples"):
        small("RelationalPooling", max_nodes=20)


def test_sampled_pooling_nears_the_full_average():
    full = small("RelationalPooling").double()
    sampled = small("RelationalPooling", samples=4000).double()
    single = small("RelationalPooling", samples=1).double()
    x, edges = torch.randn(5, 3).double(), ring(5)
    exact = full(x, edges)
    assert 0 < (sampled(x, edges) - exact).norm() < (single(x, edges) - exact).norm() / 10


def test_too_many_marked_queries_are_refused():
    with pytest.raises(InputError, match="fewer queries"):
        small("MarkedLinkPredictor", max_memory=0.001)(torch.ones(500, 3), ring(500), ring(500))


@pytest.mark.parametrize("name", LINKS)
def test_a_query_outside_the_graph_is_named(name):
    with pytest.raises(InputError, match="edge_label_index names node 7"):
        small(name)(torch.ones(7, 3), ring(7), torch.tensor([[0], [7]]))


@pytest.mark.parametrize("name", REPEATABLE)
def test_bad_input_names_its_cause(name):
    with pytest.raises(InputError, match=r"x must have shape \[nodes, 3\]"):
        small(name)(torch.ones(5, 4), ring(5))
    with pytest.raises(InputError, match="edge_index names node 4"):
        small(name)(torch.ones(4, 3), ring(5))
    with pytest.raises(InputError, match="activation must be one of"):
        small(name, activation="swish")
    with pytest.raises(InputError, match="num_layers"):
        ALL[name](3, 6, 0)


def test_an_edge_between_two_graphs_is_refused():
    with pytest.raises(InputError, match="joins two graphs"):
        small("PPGN")(torch.ones(4, 3), ring(4), torch.tensor([0, 0, 1, 1]))
