"""What every example shows is kept, and what it leaves open is a doubt."""

import pytest
import torch
from torch_geometric.data import HeteroData

import gnncheck
from checks import failures, neighbour_sum, ring
from gnncheck import Category, Ends, Field, Scalar, Spec

X = torch.randn(7, 4, generator=torch.Generator().manual_seed(0))
SOME_EDGES = torch.arange(14) % 7 < 2
TWO_PAIRS = torch.tensor([[0, 3], [5, 1]])
FIVE_PAIRS = torch.tensor([[0, 3, 2, 6, 1], [4, 6, 5, 2, 4]])


def mean_over_edges(x, edge_index, m):
    return (x[edge_index[0]] * m[:, None]).sum(0) / m.sum()


def mean_over_nodes(x, edge_index, m):
    return (neighbour_sum(x, edge_index) * m[:, None]).sum(0) / m.sum()


def mean_over_other_edges(x, edge_index, m):
    return mean_over_edges(x, edge_index, ~m)


@pytest.mark.parametrize(
    ("model", "m", "value"),
    [
        (mean_over_edges, SOME_EDGES, 0),
        (mean_over_edges, SOME_EDGES * 0.3, 0),
        (mean_over_other_edges, SOME_EDGES, 1),
        (mean_over_nodes, torch.tensor([0, 0.5, 0, 0, 0.5, 0, 0]), 0),
        (mean_over_nodes, torch.tensor([0, 2, 0, 0, 3, 0, 1]), 0),
    ],
)
def test_what_a_model_divides_by_never_sums_to_zero(model, m, value):
    report = gnncheck.check(model, example=(X, ring(), m), laws=["finite"])
    assert report["finite"].status == "passed"
    assert any(f"m is {value} throughout" in line for line in report.not_tried)
    assert Spec.from_dict(report.spec.to_dict()).inputs["m"].never_all == (value,)


@pytest.mark.parametrize("as_matrix", [True, False])
def test_a_mask_of_pairs_is_never_empty(as_matrix):
    def model(x, edges, m):
        h = edges @ x if as_matrix else neighbour_sum(x, edges)
        return (m.to(x.dtype) @ h).sum(0) / m.sum()

    adjacency = torch.zeros(7, 7).index_put(tuple(ring()), torch.ones(14))
    chosen = ring()[:, SOME_EDGES] if as_matrix else FIVE_PAIRS
    mask = torch.zeros(7, 7, dtype=torch.bool).index_put(tuple(chosen), torch.tensor(True))
    example = X, adjacency if as_matrix else ring(), mask
    assert gnncheck.check(model, example=example, laws=["finite"])["finite"].status == "passed"


def test_no_split_of_a_mask_with_several_is_empty():
    def model(x, edge_index, train_mask):
        return mean_over_nodes(x, edge_index, train_mask[:, 2])

    splits = torch.arange(7)[:, None] % 3 == torch.arange(3)
    report = gnncheck.check(model, example=(X, ring(), splits), laws=["finite"])
    assert report["finite"].status == "passed"


def test_labels_of_edges_are_never_all_missing():
    def model(x, edge_index, edge_label):
        return mean_over_edges(x, edge_index, edge_label >= 0)

    example = X, ring(), torch.tensor([-1, -1, 0, -1, 2, -1, 1] * 2)
    assert gnncheck.check(model, example=example, laws=["finite"])["finite"].status == "passed"


def test_a_mask_of_one_node_type_is_never_empty():
    def model(data):
        users, items = data["user", "buys", "item"].edge_index
        bought = torch.zeros_like(data["user"].x).index_add(0, users, data["item"].x[items])
        return bought[data["user"].train_mask].mean(0)

    data = HeteroData()
    data["user"].x, data["item"].x = X, X[:5] + 1
    data["user"].train_mask = torch.arange(7) == 3
    data["user", "buys", "item"].edge_index = torch.tensor([[0, 1, 2, 3, 5, 6], [0, 1, 2, 3, 4, 0]])
    assert gnncheck.check(model, example=data, laws=["finite"])["finite"].status == "passed"


def test_a_model_that_takes_an_empty_mask_is_still_tried_without_edges():
    def model(x, edge_index, m):
        return neighbour_sum(x, edge_index[:, m]) / len(m)

    assert failures(model, example=(X, ring(), SOME_EDGES), laws=["finite"]) == {"finite"}


def test_a_mask_that_is_never_empty_hides_no_division_by_a_degree():
    def model(x, edge_index, m):
        return mean_over_edges(x, edge_index, m) / neighbour_sum(torch.ones_like(x), edge_index)

    assert failures(model, example=(X, ring(), SOME_EDGES), laws=["finite"]) == {"finite"}


def test_never_all_is_refused_where_it_could_not_be_kept():
    with pytest.raises(gnncheck.InputError, match="cannot have never_all"):
        Field("graph", Category(2), never_all=(0,))


def scores(x, edge_index, p, q):
    h = neighbour_sum(x, edge_index)
    return [(h[pairs[0]] * h[pairs[1]]).sum(1) for pairs in (p, q)]


@pytest.mark.parametrize(
    ("model", "negatives"),
    [
        (scores, FIVE_PAIRS),
        (scores, FIVE_PAIRS[:, :2]),
        (lambda x, edge_index, p, q: scores(x, edge_index, p.T, q.T), FIVE_PAIRS.T),
    ],
)
def test_two_queries_are_read_by_how_the_model_takes_them_apart(model, negatives):
    report = gnncheck.check(model, example=(X, ring(), TWO_PAIRS, negatives), laws=["any_graph"])
    assert report["any_graph"].status == "passed"
    assert report.spec.outputs["output[0]"].rows == "query"
    assert not report.spec.doubts


def test_two_queries_whose_layout_nothing_shows_are_a_doubt():
    def model(x, edge_index, p, q):
        h = neighbour_sum(x, edge_index)
        ends = h[q]
        return h[p].prod(0).sum(1), (ends[0] * ends[1]).sum(1)

    report = gnncheck.check(model, example=(X, ring(), TWO_PAIRS, FIVE_PAIRS), laws=["any_graph"])
    assert report["any_graph"].status == "inconclusive"
    assert "the two ends of each pair" in report["any_graph"].reason


def test_a_refusal_names_the_guess_that_is_in_doubt():
    def model(x, edge_index, p, q):
        sources, targets = neighbour_sum(x, edge_index)[q]
        return x[p].prod(0).sum(1), (sources * targets).sum(1)

    with pytest.raises(gnncheck.InputError, match="the two ends of each pair"):
        gnncheck.infer(model, example=(X, ring(), TWO_PAIRS, FIVE_PAIRS))


DECLARED = {
    "x": Field("node", Scalar(), shape=(4,)),
    "edge_index": Field("edge", Ends(), axes=(1,)),
}


def test_a_spec_with_no_guessed_field_keeps_a_doubt():
    spec = Spec(inputs=DECLARED).doubted("It may be a tree.")
    assert Spec.from_dict(spec.to_dict()).doubts == ["It may be a tree."]
    assert "# In doubt: It may be a tree." in repr(spec)


@pytest.mark.parametrize("options", [{"spec": Spec(inputs=DECLARED)}, {"inputs": DECLARED}])
def test_a_placeholder_is_varied_within_the_range_that_was_declared(options):
    def model(x, edge_index):
        return neighbour_sum(x.flip(0), edge_index)

    example = torch.ones(7, 4), ring()
    assert failures(model, example=example, laws=["permutation"], **options) == {"permutation"}
