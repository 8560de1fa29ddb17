"""Sparse matrices in place of an edge list, and between the cells of a complex."""

import pytest
import torch
from torch_geometric import nn as gnn
from torch_geometric.utils import to_edge_index

import gnncheck
from checks import assert_script_fails, built, failures, ring

pytestmark = [
    pytest.mark.filterwarnings("ignore:Sparse"),
    pytest.mark.usefixtures("without_unused"),
]
LAWS = ["permutation", "any_graph"]
LAYOUTS = [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc]
ADJACENCY = torch.zeros(7, 7).index_put(tuple(ring()), torch.ones(14))


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def along_entries(p, q, r=None):
    (target, source), values = to_edge_index(q)
    return p.index_add(0, target, p[source] * (values if r is None else r))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.usefixtures("verdicts_only", "named_laws_only")
def test_edge_features_follow_the_entries(layout):
    example = torch.randn(7, 3), ADJACENCY.to_sparse(layout=layout), torch.randn(14, 3)
    report = gnncheck.check(along_entries, example=example, laws=LAWS)
    assert report.ok
    assert gnncheck.Spec.from_dict(report.spec.to_dict()) == report.spec

    def misaligned(p, q, r):
        return along_entries(p, q, r.roll(1, 0))

    assert failures(misaligned, example=example, laws=LAWS) == {"permutation"}


def test_entries_may_hold_features():
    def ordered(p, q):
        return along_entries(p, q).cumsum(0)

    example = torch.randn(7, 3), (ADJACENCY[..., None] * torch.randn(7, 7, 3)).to_sparse(2)
    assert gnncheck.check(along_entries, example=example, laws=LAWS).ok
    report = gnncheck.check(ordered, example=example, laws=LAWS)
    assert_script_fails(report["permutation"].counterexample, model=ordered)


@pytest.mark.parametrize(("loops", "broken"), [(False, set()), (True, {"permutation"})])
@pytest.mark.usefixtures("verdicts_only", "named_laws_only")
def test_two_sides_with_as_many_edges_as_sources(loops, broken):
    conv = built(lambda: gnn.GATConv((3, 5), 2, add_self_loops=loops))
    matrix = torch.tensor([[1.0, 1, 0, 0], [0, 0, 1, 1]]).to_sparse_csr()
    example = (torch.randn(4, 3), torch.randn(2, 5)), matrix
    assert failures(conv, example=example, laws=["permutation"]) == broken


def test_a_matrix_for_each_relation():
    relation = ("user", "buys", "item")
    conv = built(lambda: gnn.HeteroConv({relation: gnn.SAGEConv((3, 5), 2)}))
    features = {"user": torch.randn(4, 3), "item": torch.randn(2, 5)}
    matrix = torch.tensor([[1.0, 1, 0, 1], [0, 0, 1, 1]]).to_sparse_csr()
    assert gnncheck.check(conv, example=(features, {relation: matrix}), laws=LAWS).ok


def test_an_empty_group():
    example = {"x": torch.randn(6, 8), "index": torch.tensor([0, 0, 1, 1, 1, 3]), "dim_size": 4}
    assert gnncheck.check(gnn.aggr.MaxAggregation(), example=example, laws=LAWS).ok


@pytest.mark.parametrize("form", [torch.Tensor.to_sparse, torch.clone], ids=["sparse", "dense"])
@pytest.mark.usefixtures("verdicts_only", "named_laws_only")
def test_a_complex_of_nodes_edges_and_faces(form):
    edges = [(0, 1), (0, 2), (1, 2), (1, 3), (2, 3), (3, 4), (4, 5)]
    lower = torch.tensor([[float(node in edge) for edge in edges] for node in range(6)])
    upper = torch.tensor([[1.0, 1, 1, 0, 0, 0, 0], [0, 0, 1, 1, 1, 0, 0]]).T

    def model(p, q, r, lower, upper):
        return p + lower @ (q + upper @ r.tanh()).tanh()

    def ordered(p, q, r, lower, upper):
        return model(p, q, r.cumsum(0), lower, upper)

    example = torch.randn(6, 4), torch.randn(7, 4), torch.randn(2, 4), form(lower), form(upper)
    assert gnncheck.check(model, example=example, laws=LAWS).ok
    assert failures(ordered, example=example, laws=LAWS) == {"permutation"}
