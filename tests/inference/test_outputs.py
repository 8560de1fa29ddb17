"""Every output is judged, each by its own scale."""

import pytest
import torch
from torch import nn

import gnncheck
from checks import Plain, assert_script_fails, built, failures, neighbour_sum, statuses

LAWS = ["permutation", "batching"]


def in_float32(after):
    return lambda: Plain(lambda h, edge_index: after(h.float(), edge_index))


@pytest.mark.parametrize(
    "after",
    [
        lambda h, e: (1e6 * neighbour_sum(h, e), h + 0.1 * h.mean(0)),
        lambda h, e: 1e4 + h + 0.1 * h.mean(0),
        lambda h, e: (h, h.softmax(0).argmax(1)),
        lambda h, e: (h, h > h.mean(0) + 0.01),
    ],
    ids=["beside a large one", "under an offset", "integer", "boolean"],
)
@pytest.mark.usefixtures("named_laws_only")
def test_a_leak_is_not_hidden(after):
    result = gnncheck.check(built(in_float32(after)), laws=["batching"])["batching"]
    assert result.status == "failed"
    assert_script_fails(result.counterexample, model=built(in_float32(after)))


def net_flow(h, edge_index):
    flow = h[edge_index[0]] - h[edge_index[1]]
    return h, torch.zeros_like(h) + flow.sum(0)


def components(h, edge_index):
    label = torch.arange(len(h))
    for _ in range(min(len(h), 12)):
        label = label.scatter_reduce(0, edge_index[1], label[edge_index[0]], "amin")
    return h, label.unique(return_inverse=True)[1]


@pytest.mark.parametrize(
    "after",
    [
        lambda h, e: 1e4 + neighbour_sum(h, e),
        net_flow,
        components,
        lambda h, e: (h, h[:, 0].argsort()),
        lambda h, e: (h, h[:, 0].argsort().argsort()),
        lambda h, e: (h, torch.bincount(e[1], minlength=len(h)).unique(return_inverse=True)[1]),
        lambda h, e: (h, e),
        lambda h, e: (h, h.argmax(1)),
    ],
    ids=["offset", "zero", "clusters", "nodes", "ranks", "colours", "edges", "classes"],
)
def test_no_false_alarm(after):
    report = gnncheck.check(built(in_float32(after)), laws=LAWS)
    assert report.ok, report


@pytest.mark.parametrize(
    "arrange", [lambda h: h.reshape(-1, 2), lambda h: torch.cat(h.chunk(3, dim=1))]
)
def test_several_rows_for_each_node_are_compared_in_either_order(arrange):
    report = gnncheck.check(built(lambda: Plain(lambda h, _: arrange(h))), laws=LAWS)
    assert statuses(report, "passed") == set(LAWS)
    assert gnncheck.Spec.from_dict(report.spec.to_dict()) == report.spec
    leaky = built(lambda: Plain(lambda h, _: arrange(h - h.mean(0))))
    assert failures(leaky, laws=LAWS) == {"batching"}


def test_a_reshape_that_mixes_nodes_into_several_rows_fails():
    model = built(lambda: Plain(lambda h, _: h.T.reshape(-1, 2)))
    assert failures(model, laws=["permutation"]) == {"permutation"}


@pytest.mark.parametrize(("leak", "status"), [(0, "passed"), (1, "failed")])
def test_an_intended_infinity_leaves_the_other_laws_decidable(leak, status):
    def masked(h, _):
        return (h + leak * h.mean(0)).masked_fill(torch.arange(6) == 5, -torch.inf)

    options = {"laws": ["finite", "batching"], "expected_failures": {"finite": "illegal moves"}}
    report = gnncheck.check(built(lambda: Plain(masked)), **options)
    assert report["finite"].status == "expected_failure"
    assert report["batching"].status == status


def test_a_lazy_norm_is_checked_and_left_lazy():
    model = nn.Sequential(nn.LazyLinear(5), nn.LazyBatchNorm1d())
    assert gnncheck.check(model, laws=LAWS).ok
    assert nn.parameter.is_lazy(model[1].running_mean)
