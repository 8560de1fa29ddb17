"""No false alarms, and no pass that tested nothing."""

import numpy as np
import pytest
import torch
from torch import nn
from torch_geometric.nn import GraphNorm

import gnncheck
from checks import Plain, built, failures, neighbour_sum, statuses


def test_a_leak_of_one_part_in_a_hundred_million_is_found():
    model = built(lambda: Plain(lambda h, _: h + 1e-8 * h.mean(0)))
    assert failures(model, laws=["batching"]) == {"batching"}


@pytest.mark.usefixtures("verdicts_only")
def test_iterating_to_a_tolerance_is_advice_unless_the_law_is_named():
    def settled(start, edge_index):
        degree = neighbour_sum(torch.ones_like(start), edge_index).clamp(min=1)
        h = start
        while True:
            h, before = 0.8 * start + 0.2 * neighbour_sum(h, edge_index) / degree, h
            if not (h - before).abs().max() > 1e-6:
                return h

    model = built(lambda: Plain(settled))
    report = gnncheck.check(model)
    assert report.ok, report
    assert "batching" in [advice.law for advice in report.advice]
    assert failures(model, laws=["batching"]) == {"batching"}


def test_a_leak_behind_a_zero_weight_is_found_and_explained():
    class Gated(Plain):
        def __init__(self):
            super().__init__()
            self.gate = nn.Parameter(torch.zeros(1))

        def forward(self, x, edge_index):
            h = super().forward(x, edge_index)
            return h + self.gate * h.mean(0)

    result = gnncheck.check(built(Gated), laws=["batching"])["batching"]
    assert result.status == "failed"
    assert "given weights hide it" in str(result)


@pytest.mark.parametrize(
    "after",
    [
        lambda h, e: neighbour_sum(h + 1e9, e) - neighbour_sum(torch.full_like(h, 1e9), e) + h,
        lambda h, e: neighbour_sum(h.float(), e).to(h.dtype) + h,
        lambda h, e: h * 1e-30,
    ],
    ids=["cancellation", "float32 inside", "tiny"],
)
def test_rounding_is_never_a_failure(after):
    assert not failures(built(lambda: Plain(after)))


def test_rounding_amplified_by_a_norm_is_never_a_failure():
    assert not failures(built(lambda: GraphNorm(4)))


def test_half_precision_is_judged_by_its_own_rounding():
    assert gnncheck.check(built(Plain).bfloat16()).ok


@pytest.mark.parametrize("after", [lambda h, _: h * 0, lambda h, _: (h - 100).relu() + 1])
@pytest.mark.usefixtures("verdicts_only")
def test_a_constant_output_passes_nothing(after):
    report = gnncheck.check(built(lambda: Plain(after)))
    assert not report.ok
    assert not report
    assert statuses(report, "passed", "failed") == set()
    assert "constant" in report["permutation"].reason


def test_a_model_that_always_raises_is_an_error():
    with pytest.raises(gnncheck.InputError, match=r"(?s)ZeroDivisionError.*features="):
        gnncheck.check(Plain(lambda h, _: 1 / 0))


@pytest.mark.usefixtures("verdicts_only")
def test_a_model_that_rarely_runs_passes_little():
    def seven_only(h, _):
        if len(h) != 7:  # pytest would print the tensor for each failed assert, which is slow.
            raise ValueError
        return h

    report = gnncheck.check(built(lambda: Plain(seven_only)))
    assert report["any_graph"].status == "failed"
    assert report["permutation"].status == "inconclusive"


def test_laws_that_do_not_apply_are_no_pass():
    report = gnncheck.check(lambda x, adj: adj @ x, laws=["edge_order"])
    assert report["edge_order"].status == "inconclusive"
    assert (
        gnncheck.check(built(Plain), laws=["rotation", "finite"])["rotation"].status
        == "inconclusive"
    )


@pytest.mark.parametrize(
    "noise",
    [torch.randn_like, lambda h: torch.tensor(np.random.default_rng().normal(size=h.shape)).to(h)],
    ids=["seeded", "unseeded"],
)
@pytest.mark.usefixtures("verdicts_only")
def test_randomness_fails_deterministic_alone(noise):
    report = gnncheck.check(built(lambda: Plain(lambda h, _: h + noise(h))))
    assert statuses(report, "failed") == {"deterministic"}
    assert report["permutation"].status == "inconclusive"


@pytest.mark.usefixtures("verdicts_only")
def test_dropout_does_not_hide_another_fault():
    model = built(lambda: Plain(lambda h, _: nn.functional.dropout(h, 0.3) + h[:1]))
    assert failures(model, laws=["permutation", "edge_order"]) == {"permutation"}


@pytest.mark.usefixtures("verdicts_only")
def test_state_outside_the_model_fails_stateless_alone():
    class Remembers(Plain):
        last = 0.0

        def forward(self, x, edge_index):
            before, Remembers.last = Remembers.last, float(len(x))
            return super().forward(x, edge_index) + before

    assert failures(built(Remembers), laws=["stateless", "permutation", "batching"]) == {
        "stateless"
    }


def test_a_failure_that_needs_large_features_says_so():
    def softplus(x):
        return torch.log(1 + x.exp())

    result = gnncheck.check(softplus)["finite"]
    assert result.status == "failed"
    assert "far outside the ordinary range" in str(result)


def test_a_true_overflow_on_large_features_is_no_fault():
    assert gnncheck.check(lambda x: x.exp(), laws=["finite", "gradients"]).ok


def test_ignored_inputs_and_weights_are_named():
    class Deaf(Plain):
        def forward(self, x, edge_index, edge_attr):
            return self.own(x) + self.others.bias.detach()

    report = gnncheck.check(built(Deaf))
    assert report.unused == ["the edges", "edge_attr", "others.weight"]
    assert report["backward"].counterexample.message.endswith("gets no gradient: others.bias")
    assert gnncheck.check(built(Plain)).unused == []


def test_the_same_seed_gives_the_same_report_whichever_laws_run():
    model = built(lambda: Plain(lambda h, _: h.cumsum(0)))
    first, again, other = (gnncheck.check(model, seed=seed) for seed in (3, 3, 4))
    assert first.to_dict() == again.to_dict()
    assert first.to_dict()["results"] != other.to_dict()["results"]
    alone = gnncheck.check(model, seed=3, laws=["permutation"])
    assert alone["permutation"].to_dict() == first["permutation"].to_dict()


class TwoTargets(nn.Module):
    """Its second column is ten million times smaller than its first."""

    def __init__(self, second, dtype):
        super().__init__()
        self.linear, self.second, self.dtype = nn.Linear(4, 2), second, dtype

    def forward(self, x, edge_index):
        h = self.linear(x + neighbour_sum(x, edge_index)).to(self.dtype or x.dtype)
        return torch.stack([1e4 * h[:, 0], 1e-3 * self.second(h, edge_index)], dim=1)


@pytest.mark.parametrize("dtype", [torch.float32, None])
def test_a_large_column_does_not_hide_a_fault_in_a_small_one(dtype):
    report = gnncheck.check(built(lambda: TwoTargets(lambda h, _: h[:, 1].cumsum(0), dtype)))
    found = report["permutation"].counterexample
    assert found.graphs[0].num_nodes == 2
    before, after = (side.strip("[]").split(", ") for side in found.sides.values())
    assert before[1] != after[1]


def unfed_rounding(h, edge_index):
    share = 1 / (3 + edge_index[0].bincount(minlength=len(h)).to(h))
    return neighbour_sum(share, edge_index) - neighbour_sum(share, edge_index.flip(1))


@pytest.mark.parametrize(
    "second",
    [
        lambda h, _: h[:, 1],
        lambda h, e: neighbour_sum(h[:, 1], e) - neighbour_sum(h[:, 1], e.flip(1)),
        unfed_rounding,
    ],
    ids=["right", "rounding", "rounding that no weight feeds"],
)
def test_a_small_column_is_no_fault(second):
    report = gnncheck.check(built(lambda: TwoTargets(second, torch.float32)))
    assert report.ok, report


@pytest.mark.usefixtures("verdicts_only")
def test_an_output_that_is_mostly_nan_is_not_called_constant():
    report = gnncheck.check(lambda x, adj: adj @ x.log1p())
    assert report["finite"].status == "failed"
    assert "an output was not finite" in report["permutation"].reason
    assert "constant" not in str(report)
