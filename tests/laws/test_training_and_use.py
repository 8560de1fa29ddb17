"""The laws about training mode, gradients and what is used, and what a report says it left out."""

import inspect
import sys
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch_geometric.nn import GCNConv

import gnncheck
from checks import assert_script_fails, built, neighbour_sum, statuses
from gnncheck.checking.checker import Checker
from gnncheck.checking.origin import Origin
from models.further_reports import AttentionSumsToOne, SoftmaxOfTheMaximum
from models.gradients import CORRECT, Base

NEW_LAWS = ("training", "backward", "uses_graph", "uses_weights", "uses_inputs", "reset")


def results(model, laws=NEW_LAWS, **options):
    """Of these laws alone, without making them required as naming them would."""
    checker = Checker(model, options, Origin())
    return {law.name: checker.result(law) for law in checker.laws if law.name in laws}


def line_of(kind, text):
    lines, first = inspect.getsourcelines(kind)
    return first + next(place for place, line in enumerate(lines) if text in line)


@pytest.mark.parametrize("build", CORRECT, ids=lambda build: build.__name__)
@pytest.mark.usefixtures("verdicts_only")
def test_a_correct_model_gets_advice_at_most(build):
    found = results(built(build))
    assert {result.status for result in found.values()} <= {"passed", "skipped"}, found
    assert [law for law, result in found.items() if result.advice] == CORRECT[build]


class WrongAxisInTraining(Base):
    def middle(self, h, edge_index):
        if self.training:
            edge_index = edge_index[torch.rand(edge_index.size(1)) > 0.1]
        return super().middle(h, edge_index)


class NanInTraining(Base):
    def middle(self, h, edge_index):
        h = super().middle(h, edge_index)
        return h + h.log() if self.training else h


class DropoutInPlace(Base):
    def middle(self, h, edge_index):
        return super().middle(F.dropout(h, 0.5, self.training, inplace=True), edge_index)


class OrderInTraining(Base):
    def middle(self, h, edge_index):
        h = F.dropout(super().middle(h, edge_index), 0.5, self.training)
        return h.cumsum(0) if self.training else h


class DetachedOutput(Base):
    def forward(self, x, edge_index):
        return super().forward(x, edge_index).detach()


class DetachedEncoder(Base):
    def middle(self, h, edge_index):
        return super().middle(h.detach(), edge_index)


class _Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, h):
        ctx.save_for_backward(h)
        return h * h

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.saved_tensors[0]


class HalfTheSlope(Base):
    def middle(self, h, edge_index):
        return super().middle(_Square.apply(h), edge_index)


class WrongSlopeOfInputs(Base):
    def forward(self, x, edge_index):
        return super().forward(_Square.apply(x), edge_index)


class DropsMessages(Base):
    def middle(self, h, edge_index):
        super().middle(h, edge_index)
        return h


class OverwritesMessages(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.own = GCNConv(4, 8), nn.Linear(4, 8)

    def forward(self, x, edge_index):
        out = self.conv(x, edge_index).relu()
        out = self.own(x)
        return out.tanh()


class ReturnsToSender(Base):
    def middle(self, h, edge_index):
        return h.index_add(0, edge_index[0], h[edge_index[0]])


class DropsDenseMessages(Base):
    def forward(self, x, adj):
        h = self.first(x)
        h.add(adj @ h)  # Not in place.
        return self.last(h)


FAULTS = [
    (WrongAxisInTraining, "training", (WrongAxisInTraining, "edge_index = ")),
    (NanInTraining, "training", (NanInTraining, "h.log()")),
    (DropoutInPlace, "training", None),
    (OrderInTraining, "training", None),
    (DetachedOutput, "backward", (DetachedOutput, "detach()")),
    (DetachedEncoder, "backward", (DetachedEncoder, "detach()")),
    (HalfTheSlope, "backward", (_Square, "return gradient")),
    (WrongSlopeOfInputs, "backward", (_Square, "return gradient")),
    (DropsMessages, "uses_graph", None),
    (OverwritesMessages, "uses_graph", (OverwritesMessages, "out = self.conv")),
    (ReturnsToSender, "uses_graph", (ReturnsToSender, "index_add")),
    (DropsDenseMessages, "uses_graph", None),
]


@pytest.mark.parametrize(("build", "law", "line"), FAULTS, ids=[f[0].__name__ for f in FAULTS])
@pytest.mark.usefixtures("named_laws_only")
def test_a_fault_fails_by_default(build, law, line):
    result = results(built(build), [law])[law]
    assert (result.status, result.required) == ("failed", True)
    assert_script_fails(result.counterexample, model=built(build))
    if line is not None:
        assert result.counterexample.source.endswith(f":{line_of(*line)}")
    assert not gnncheck.replay(result.counterexample, built(build))


@pytest.mark.usefixtures("named_laws_only")
def test_a_reproduction_passes_once_the_fault_is_mended():
    for build, law in [(HalfTheSlope, "backward"), (DropsMessages, "uses_graph")]:
        script = results(built(build), [law])[law].counterexample.reproduction
        try:
            exec(script, {"model": built(Base)})
        finally:
            torch.set_default_dtype(torch.float32)


def test_a_fault_of_eval_mode_does_not_fail_training_too():
    class Ordered(Base):
        def middle(self, h, edge_index):
            return super().middle(h, edge_index).cumsum(0)

    report = gnncheck.check(built(Ordered), laws=["permutation", "training"])
    assert statuses(report, "failed") == {"permutation"}


def test_a_call_that_detaches_is_only_advice():
    def call(model, graphs):
        return torch.cat([model(each.x, each.edge_index).detach() for each in graphs])

    result = results(built(Base), ["backward"], call=call, features=4)["backward"]
    assert (result.status, len(result.advice)) == ("passed", 1)


@pytest.mark.parametrize("kind", [SoftmaxOfTheMaximum, AttentionSumsToOne])
def test_attention_that_cancels_is_advice(kind):
    for faulty in (True, False):
        model = built(partial(kind, faulty))
        assert bool(results(model, ["uses_weights"])["uses_weights"].advice) == faulty


class Wasteful(Base):
    def __init__(self):
        super().__init__()
        self.spare, self.last = nn.Linear(8, 8, bias=False), nn.Linear(16, 8)

    def reset_parameters(self):
        self.first.reset_parameters()
        self.last.reset_parameters()

    def forward(self, x, edge_index, edge_attr, extras=None):
        h = self.first(F.pad(x[:, :3], (0, 1))).tanh()
        if extras is not None:
            h = h + extras
        return self.last(torch.cat([self.middle(h, edge_index), 0 * h], 1))


def test_advice_about_use_fails_when_its_law_is_named():
    laws = {"uses_weights", "uses_inputs", "reset"}
    assert statuses(gnncheck.check(built(Wasteful), laws=sorted(laws)), "failed") == laws


def test_what_does_nothing_is_advice():
    report = gnncheck.check(built(Wasteful))
    assert report.ok
    assert [each.law for each in report.advice] == ["uses_weights", "uses_inputs", "reset"]
    weights = ["last.weight[:, 8:16]", "spare.weight", "first.weight[:, 3]"]
    assert report.unused == ["x[:, 3]", "edge_attr", *weights]
    assert report.advice[2].counterexample.message.endswith("old values of: spare.weight")
    for advice in report.advice:
        assert_script_fails(advice.counterexample, model=built(Wasteful))
    assert report.not_tried[0] == "the arguments extras, which were left out"
    if sys.gettrace() is None:
        assert report.not_tried[-1].endswith(f".py:{line_of(Wasteful, 'h + extras')}")


def test_a_silent_nan_just_outside_the_domain_is_advice():
    def by_out_degree(x, edge_index):
        count = neighbour_sum(torch.ones_like(x), edge_index.flip(0))
        return x.index_add(0, edge_index[1], x[edge_index[0]] / count[edge_index[1]])

    report = gnncheck.check(by_out_degree, laws=["finite"])
    assert report.ok
    assert "one-way edges" in report.advice[0].brief
    assert not gnncheck.replay(report.advice[0].counterexample, by_out_degree)["finite"].reason
    assert not gnncheck.check(by_out_degree, laws=["finite"], domain={"directed": True})


def test_a_backward_pass_that_needs_float32_is_checked_in_it():
    class Doubled(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return 2 * x

        @staticmethod
        def backward(ctx, gradient):
            return gradient @ (2 * torch.eye(3, dtype=torch.float32))

    class Model(torch.nn.Linear):
        def forward(self, x):
            return Doubled.apply(super().forward(x))

    torch.manual_seed(0)
    report = gnncheck.check(Model(4, 3), example=(torch.randn(7, 4),), laws=["backward"])
    assert report["backward"].status == "passed"


def test_a_matrix_whose_values_are_ignored_is_not_called_unused():
    def unweighted(x, adj):
        return (adj != 0).to(x.dtype) @ x

    torch.manual_seed(0)
    weights = torch.rand(7, 7) * torch.eye(7).roll(1, 0)
    report = gnncheck.check(unweighted, example=(torch.randn(7, 4), weights + weights.T))
    assert report.unused == ["the values in adj"]


def test_a_model_that_is_itself_lazy_gets_no_advice_on_its_reset():
    class Lazy(nn.LazyLinear):
        cls_to_become = None

        def reset_parameters(self):
            super().reset_parameters()

        def initialize_parameters(self, x, adj):
            super().initialize_parameters(x)

        def forward(self, x, adj):
            return adj @ super().forward(x)

    assert not gnncheck.check(Lazy(3), features=4, profile="quick").advice
