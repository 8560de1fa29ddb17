"""Laws share their calls, and lose no fault and no case by it."""

import pytest
import torch
from torch import nn

import gnncheck
from gnncheck.backends import loans
from models import rare

INVARIANCES = ["permutation", "edge_order", "batching", "deterministic", "stateless"]


class Counted(rare.Layer):
    calls = 0

    def forward(self, x, edge_index, batch):
        Counted.calls += 1
        return super().forward(x, edge_index, batch)


def calls_for(laws):
    Counted.calls = 0
    report = gnncheck.check(Counted(), laws=laws)
    assert report.ok, report
    return Counted.calls, report


@pytest.mark.parametrize("faulty", rare.FAULTY, ids=lambda faulty: faulty.__name__)
def test_a_fault_that_shows_in_few_calls_is_found(faulty):
    torch.manual_seed(0)
    assert gnncheck.check(faulty(), laws=[faulty.law])[faulty.law].status == "failed"


def test_five_laws_take_the_calls_of_one():
    one, _ = calls_for(["permutation"])
    five, report = calls_for(INVARIANCES)
    assert five == one < 300
    assert min(result.decisive for result in report) > 150


def test_a_broken_law_leaves_the_others_their_passes():
    torch.manual_seed(0)
    report = gnncheck.check(rare.OrderOfFiveNodes(), laws=INVARIANCES)
    assert [result.law for result in report if result.status != "passed"] == ["permutation"]
    assert min(result.decisive for result in report.having("passed")) > 150


def test_a_change_that_moves_nothing_is_no_case():
    domain = {"max_nodes": 1}
    report = gnncheck.check(rare.Layer(), laws=["permutation", "deterministic"], domain=domain)
    assert (report["permutation"].status, report["permutation"].decisive) == ("inconclusive", 0)
    assert report["deterministic"].status == "passed"


@pytest.mark.parametrize("model", [rare.Layer, rare.LeaksUnderGivenWeights, rare.CachesByTheEdges])
def test_the_verdicts_are_the_same_with_one_copy_at_a_time(model, monkeypatch):
    def verdicts():
        torch.manual_seed(0)
        return {result.law: result.status for result in gnncheck.check(model())}

    usual = verdicts()
    monkeypatch.setattr(loans, "_MOST_BYTES", 0)
    monkeypatch.setattr(loans.gc, "collect", lambda: 0)
    assert verdicts() == usual


class Wide(nn.Module):
    """Its middle weight is large enough to have its gradient summarised as it arrives."""

    def __init__(self, use):
        super().__init__()
        self.first, self.middle, self.use = nn.Linear(4, 256), nn.Linear(256, 256, False), use

    def forward(self, x):
        h = self.first(x).tanh()
        return h + self.use(h, self.middle.weight)


@pytest.mark.parametrize(
    ("use", "failed", "advised"),
    [
        (lambda h, w: h @ w.T, [], []),
        (lambda h, w: h @ w.detach().T, ["backward"], []),
        (lambda h, w: h @ (w + w.detach()).T, [], ["backward"]),
        (lambda h, w: h[:, :128] @ w[:, :128].T, [], ["uses_weights"]),
        (lambda h, w: h @ (w + (0 * w[0, 0]).sqrt()).T, ["gradients"], []),
    ],
)
def test_the_gradient_of_a_large_weight_is_judged(use, failed, advised):
    torch.manual_seed(0)
    report = gnncheck.check(Wide(use))
    assert [result.law for result in report.having("failed")] == failed, report
    if not failed:
        assert [advice.law for advice in report.advice] == advised, report
