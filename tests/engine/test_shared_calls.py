"""Laws share their calls, and lose no fault and no case by it."""

import pytest
import torch
from torch import nn

import gnncheck
from gnncheck.inference.binding import bind
from gnncheck.power.observer import Observer, Piece
from gnncheck.properties.engine.model import Setup
from gnncheck.torch_models import copies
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
@pytest.mark.usefixtures("verdicts_only")
def test_a_fault_that_shows_in_few_calls_is_found(faulty):
    torch.manual_seed(0)
    assert gnncheck.check(faulty(), laws=[faulty.law])[faulty.law].status == "failed"


@pytest.mark.parametrize("edges", [0, 1, 9, 10])
@pytest.mark.usefixtures("verdicts_only")
def test_each_small_count_of_nodes_and_edges_gets_a_call_of_its_own(edges):
    class Raises(rare.Layer):
        def spoil(self, out, x, edge_index, batch):
            assert not rare.is_alone(batch) or (len(x), edge_index.shape[1]) != (5, 2 * edges)
            return out

    assert gnncheck.check(Raises(), laws=["any_graph"])["any_graph"].status == "failed"


def test_five_laws_take_the_calls_of_one():
    one, _ = calls_for(["permutation"])
    five, report = calls_for(INVARIANCES)
    assert five == one < 120
    assert min(result.decisive for result in report) > 60


def test_a_broken_law_leaves_the_others_their_passes():
    torch.manual_seed(0)
    report = gnncheck.check(rare.OrderOfFiveNodes(), laws=INVARIANCES)
    assert [result.law for result in report if result.status != "passed"] == ["permutation"]
    assert min(result.decisive for result in report.having("passed")) > 60


def test_a_change_that_moves_nothing_is_no_case():
    domain = {"max_nodes": 1}
    report = gnncheck.check(rare.Layer(), laws=["permutation", "deterministic"], domain=domain)
    assert (report["permutation"].status, report["permutation"].decisive) == ("inconclusive", 0)
    assert report["deterministic"].status == "passed"


@pytest.mark.parametrize("model", [rare.Layer, rare.LeaksUnderGivenWeights, rare.CachesByTheEdges])
@pytest.mark.usefixtures("verdicts_only")
def test_the_verdicts_are_the_same_with_one_copy_at_a_time(model, monkeypatch):
    def verdicts():
        torch.manual_seed(0)
        return {result.law: result.status for result in gnncheck.check(model())}

    usual = verdicts()
    keep_one_copy(monkeypatch)
    assert verdicts() == usual


def keep_one_copy(monkeypatch):
    monkeypatch.setattr(copies, "_MOST_BYTES", 0)
    monkeypatch.setattr(copies.gc, "collect", lambda: 0)


def test_a_copy_with_loaded_weights_is_never_made_again_without_them(monkeypatch):
    keep_one_copy(monkeypatch)
    [result] = gnncheck.check(rare.Layer(), laws=["reload"])
    assert result.status == "passed"
    assert result.decisive == result.examples


def test_a_copy_with_redrawn_weights_is_never_made_again_without_them(monkeypatch):
    def summary():
        torch.manual_seed(0)
        observer = Observer(rare.Layer(), {}, 0)
        return observer(Piece(draw=1, copy=1, number=0, graphs=[observer.model.traits.probe]))[0]

    usual = summary()
    keep_one_copy(monkeypatch)
    assert (summary() == usual).all()


class Wide(nn.Module):
    """Its middle weight is large enough to have its gradient summarised as it arrives."""

    def __init__(self, use):
        super().__init__()
        self.first, self.middle, self.use = nn.Linear(4, 256), nn.Linear(256, 256, False), use

    def forward(self, x):
        h = self.first(x).tanh()
        return h + self.use(h, self.middle.weight)


class Recomputed(torch.autograd.Function):
    """Its backward asks autograd for the weight's gradient, as adjoint solvers do."""

    @staticmethod
    def forward(ctx, h, w):
        ctx.save_for_backward(h, w)
        return h @ w.T

    @staticmethod
    def backward(ctx, gradient):
        h, w = ctx.saved_tensors
        with torch.enable_grad():
            h = h.detach().requires_grad_()
            return torch.autograd.grad(h @ w.T, (h, w), gradient)


@pytest.mark.parametrize(
    ("use", "failed", "advised"),
    [
        (lambda h, w: h @ w.T, [], []),
        (Recomputed.apply, [], []),
        (lambda h, w: h @ w.detach().T, ["backward"], []),
        (lambda h, w: h @ (w + w.detach()).T, [], ["backward"]),
        (lambda h, w: h[:, :128] @ w[:, :128].T, [], ["uses_weights"]),
        (lambda h, w: h @ (w + (0 * w[0, 0]).sqrt()).T, ["gradients"], []),
    ],
)
@pytest.mark.usefixtures("verdicts_only")
def test_the_gradient_of_a_large_weight_is_judged(use, failed, advised):
    torch.manual_seed(0)
    report = gnncheck.check(Wide(use))
    assert [result.law for result in report.having("failed")] == failed, report
    if not failed:
        assert [advice.law for advice in report.advice] == advised, report


def test_trying_whether_a_large_weight_matters_leaves_it_as_it_was():
    model = bind(Wide(lambda h, w: h @ w.T), {}).copy(Setup(precise=False))
    before = model.own.root.middle.weight.clone()
    assert model.weights_matter([model.traits.probe], ["middle.weight"])
    assert torch.equal(model.own.root.middle.weight, before)
