"""The symmetries of an example correct a misreading, and let no fault escape."""

import pytest
import torch
from torch import nn

import gnncheck
from checks import built, failures, neighbour_sum, ring, statuses
from gnncheck.inference.example import rules

LAWS = ["permutation", "any_graph"]
FIVE_EDGES = torch.tensor([[0, 1, 2, 3, 3], [1, 2, 0, 0, 4]])


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def forecast(p):  # [samples, steps, N, F]
    h = p.cumsum(1).tanh().mean(1)
    return (h @ h.mT).softmax(-1) @ h


class StepsThenNodes(nn.Module):
    def __init__(self):
        super().__init__()
        self.steps = nn.GRU(1, 3, batch_first=True)

    def forward(self, p):  # [samples, steps, N]
        h = self.steps(p.mT.reshape(-1, p.shape[1], 1))[1].view(len(p), -1, 3)
        return h - h.mean(1, keepdim=True)


@pytest.mark.parametrize(
    ("make", "shape"), [(lambda: forecast, (3, 6, 7, 2)), (StepsThenNodes, (3, 6, 7))]
)
def test_time_before_the_nodes(make, shape):
    report = gnncheck.check(built(make), example=torch.randn(shape), laws=LAWS)
    assert report.ok
    assert report.spec.inputs["p"].axes == (0, 2)


def test_nodes_before_samples():
    def attend(p):  # [N, samples, F], as torch's attention has it.
        return torch.einsum("isf,jsf->sij", p, p).softmax(-1).bmm(p.transpose(0, 1)).transpose(0, 1)

    assert gnncheck.infer(attend, example=torch.randn(7, 3, 4)).inputs["p"].shape == (3, 4)


@pytest.mark.parametrize("samples", [2, 3])
def test_several_matrices_of_one_graph(samples):
    def filtered(p, q):
        return q[0] @ p + 2 * q[1] @ p + 3 * q[2] @ p

    matrices = torch.stack([torch.eye(7).roll(step, 0) for step in (1, 2, 3)])
    report = gnncheck.check(filtered, example=(torch.randn(samples, 7, 4), matrices), laws=LAWS)
    assert report.ok
    assert report.spec.inputs["p"].shape == (samples, 4)


def test_as_many_edges_as_nodes():
    def model(p, q, r):
        return p.index_add(0, q[1], p[q[0]] * r)

    spec = gnncheck.infer(model, example=(torch.randn(5, 3), FIVE_EDGES, torch.randn(5, 1)))
    assert (spec.inputs["p"].rows, spec.inputs["r"].rows, spec.doubts) == ("node", "edge", [])


def test_as_many_samples_as_nodes():
    def model(p, q):
        return p.index_add(1, q[1], p[:, q[0]]).cumsum(0)

    assert gnncheck.infer(model, example=(torch.randn(7, 7, 3), ring())).inputs["p"].axes == (1,)


def test_square_features_are_no_second_graph():
    adjacency = torch.zeros(7, 7).index_put(tuple(ring()), torch.ones(14))
    weights = torch.randn(7, 2)
    spec = gnncheck.infer(lambda p, q: q @ p @ weights, example=(torch.eye(7), adjacency))
    assert (spec.inputs["p"].rows, spec.inputs["q"].rows) == ("node", "pair")


@pytest.mark.parametrize("heads", [[0, 0, 0], [0, 0, 1], [0, 1, 1]])
def test_a_choice_among_the_models_heads_is_no_cluster(heads):
    def model(p, q, r):
        scores = torch.stack([p.sum(1), p.amax(1)], 1)
        return scores[torch.arange(len(p)), r[q]]

    example = torch.randn(9, 4), torch.tensor([0, 0, 0, 0, 1, 1, 2, 2, 2]), torch.tensor(heads)
    report = gnncheck.check(model, example=example, inputs={"q": "batch"}, laws=LAWS)
    assert report.ok
    assert report.spec.inputs["r"].rows == "graph"


ESCAPES = {
    "by its samples": (lambda p: p.cumsum(1), (3, 7, 4)),
    "by its channels": (lambda p: p.cumsum(1).softmax(2), (3, 7, 4)),
    "by the samples in its loss": (lambda p: p.cumsum(1).square().mean(), (3, 7, 4)),
    "by its pooled neighbours": (lambda p: p.amax(2).cumsum(1), (3, 7, 5, 4)),
}


@pytest.mark.parametrize("way", ESCAPES)
def test_a_faulty_model_does_not_escape(way):
    model, shape = ESCAPES[way]
    assert failures(model, example=torch.randn(shape), laws=LAWS) == {"permutation"}


@pytest.mark.usefixtures("verdicts_only", "named_laws_only")
def test_a_faulty_model_does_not_escape_by_its_edges_alone():
    def model(p, q):
        return p.cumsum(0).sum(0) + neighbour_sum(torch.ones_like(p), q).square().sum(0)

    assert failures(model, example=(torch.randn(7, 4), ring()), laws=LAWS) == {"permutation"}


def test_an_array_that_may_be_a_constant_is_a_doubt_until_it_is_declared():
    def model(p, q, r):
        return neighbour_sum(p, q) + r[0]

    options = {"example": (torch.randn(7, 4), ring(), torch.randn(7, 4)), "laws": ["permutation"]}
    report = gnncheck.check(model, **options)
    assert "does respect another renumbering" in report["permutation"].reason
    assert "In doubt" in repr(report.spec)
    assert gnncheck.check(model, inputs={"r": "constant"}, **options).ok
    assert failures(model, inputs={"r": "node"}, **options) == {"permutation"}


@pytest.mark.usefixtures("verdicts_only", "named_laws_only")
def test_an_error_on_an_ordinary_made_up_input_is_a_doubt():
    def model(p, q, r):
        assert torch.allclose(r, p[q[0]] - p[q[1]])
        return p.index_add(0, q[1], r)

    p, q = torch.randn(7, 4), ring()
    report = gnncheck.check(model, example=(p, q, p[q[0]] - p[q[1]]), laws=["any_graph"])
    assert statuses(report, "inconclusive") == {"any_graph"}
    assert "made up like your example" in report["any_graph"].reason


@pytest.mark.usefixtures("verdicts_only", "named_laws_only")
def test_an_error_on_a_corner_alone_is_a_failure():
    def model(p, q):
        return neighbour_sum(p, q) / q.max().clamp(max=1)

    assert "any_graph" in failures(model, example=(torch.randn(7, 4), ring()), laws=["any_graph"])


def only_the_first_sample_has_edges(p, q):
    return neighbour_sum(p.flatten(0, 1), q).view_as(p) + p


def with_time_encoding(p, q):
    return p.index_add(1, q[1], p[:, q[0]]) + torch.arange(len(p))[:, None, None]


@pytest.mark.parametrize(
    ("model", "status"),
    [
        (lambda p, q: p.index_add(1, q[1], p[:, q[0]]), "passed"),
        (only_the_first_sample_has_edges, "failed"),
        (with_time_encoding, "inconclusive"),
        (lambda p, q: only_the_first_sample_has_edges(p, q).cumsum(0), "inconclusive"),
    ],
)
@pytest.mark.usefixtures("verdicts_only", "named_laws_only")
def test_samples_are_told_from_steps_in_time(model, status):
    report = gnncheck.check(model, example=(torch.randn(3, 7, 4), ring()), laws=["sample_order"])
    assert report["sample_order"].status == status


def test_a_bug_in_reading_says_what_was_read_and_how_to_go_on(monkeypatch):
    monkeypatch.setattr(rules, "read_values", lambda leaf, structure: 1 / 0)
    with pytest.raises(gnncheck.InputError) as raised:
        gnncheck.check(neighbour_sum, example=(torch.randn(7, 4), ring()))
    assert "ZeroDivisionError" in str(raised.value)
    assert "Read so far: edge_index = edges" in str(raised.value)
    assert "inputs={'h': ROLE}" in str(raised.value)


ROLES = {"kind": "node"}
SORTED_TYPES = torch.tensor([0, 0, 0, 1, 1, 1, 1])


def scaled_by_type(x, kind):
    first = int((kind == 0).sum())
    return torch.cat([x[:first] * 2, x[first:].tanh()])


def test_nodes_stay_sorted_by_a_category_if_the_model_needs_no_more():
    example = (torch.randn(7, 3), SORTED_TYPES)
    report = gnncheck.check(scaled_by_type, example=example, inputs=ROLES, laws=["permutation"])
    assert report["permutation"].status == "passed"
    assert "nodes that are not sorted by kind" in str(report)


@pytest.mark.usefixtures("verdicts_only", "named_laws_only")
def test_sorted_categories_excuse_no_other_reading_of_the_order():
    def running(x, kind):
        return scaled_by_type(x, kind).cumsum(0)

    example = (torch.randn(7, 3), SORTED_TYPES)
    report = gnncheck.check(running, example=example, inputs=ROLES, laws=["permutation"])
    assert report["permutation"].status == "failed"


@pytest.mark.usefixtures("verdicts_only", "named_laws_only")
def test_an_error_on_other_degrees_than_the_examples_one_is_a_doubt():
    def four_neighbours(x, edge_index):
        messages = x[edge_index[0]].view(-1, 4, 3).cumsum(1).view(-1, 3)
        return x.index_add(0, edge_index[1], messages)

    targets = torch.arange(7).repeat_interleave(4)
    sources = (targets + torch.tensor([1, 2, -1, -2]).repeat(7)) % 7
    example = (torch.randn(7, 3), torch.stack([sources, targets]))
    report = gnncheck.check(four_neighbours, example=example, laws=["edge_order", "any_graph"])
    assert report["edge_order"].status == report["any_graph"].status == "inconclusive"
