"""The matcher, on sides that are plain functions of their weights."""

import numpy as np
import pytest
import torch

from gnncheck.compare.matching import Differs, Matched, Unmatched, match, quick_match
from gnncheck.compare.optional_weights import without_optional
from gnncheck.compare.side import Run, Weight, by_name, cotangent
from gnncheck.compare.transcript import Transcript
from gnncheck.compare.unknowns import Unknowns


class Formula:
    epsilon = np.finfo(float).eps

    def __init__(self, function, **shapes):
        self.function, self.calls = function, 0
        self.weights = [Weight(name, shape) for name, shape in shapes.items()]

    def run(self, values, call_number, *, gradient):
        self.calls += 1
        rng = np.random.default_rng(call_number % 12)
        x, adj = torch.tensor(rng.normal(size=(7, 4))), torch.tensor(rng.random((7, 7)) < 0.4)
        flat = torch.tensor(values, requires_grad=True)
        outputs = self.function(x, adj.double(), **by_name(self.weights, flat)).flatten()
        [found] = torch.autograd.grad(
            outputs, flat, torch.tensor(cotangent(len(outputs), call_number))
        )
        return Run(outputs.detach().numpy(), found.numpy())


def layer(function, **biases):
    return Formula(function, u=(4, 4), v=(4, 4), **biases)


def sage():
    return layer(lambda x, a, u, v, b: x @ u + a @ x @ v + b, b=(4,))


def mlp(hidden=lambda h: h, width=6):
    def function(x, a, u, b, v):
        return hidden((a @ x @ u + b).relu()) @ v

    return Formula(function, u=(4, width), b=(width,), v=(width, 4))


EQUAL = {
    "fused and transposed": (
        Formula(lambda x, a, b, w: torch.cat([a @ x, x], 1) @ w.T + b, b=(1, 4), w=(4, 8)),
        sage(),
    ),
    "split bias and an unused weight": (
        sage(),
        layer(lambda x, a, u, v, b, c, z: x @ u + b + a @ x @ v + c, b=(4,), c=(4,), z=(3,)),
    ),
    "averaged biases": (
        sage(),
        layer(lambda x, a, u, v, b: x @ u + a @ x @ v + b.mean(0), b=(3, 4)),
    ),
    "a sign": (layer(lambda x, a, u, v, b: x @ u - a @ x @ v + b, b=(4,)), sage()),
    "hidden units": (mlp(), mlp()),
    "heads in another layout": (
        mlp(lambda h: h.view(7, 2, 3).softmax(2).flatten(1)),
        mlp(lambda h: h.view(7, 3, 2).softmax(1).flatten(1)),
    ),
}
DIFFERENT = {
    "direction": (layer(lambda x, a, u, v, b: x @ u + a.T @ x @ v + b, b=(4,)), sage()),
    "no bias": (layer(lambda x, a, u, v: x @ u + a @ x @ v), sage()),
    "hidden by equal weights": (mlp(lambda h: h.mean(1, True) / 2 + h / 2), mlp()),
}


@pytest.mark.parametrize("name", EQUAL)
def test_a_rearrangement_is_found_and_carries_any_weights(name):
    model, reference = EQUAL[name]
    found = match(model, reference)
    assert isinstance(found, Matched)
    theirs = np.random.default_rng(5).normal(size=sum(w.size for w in reference.weights))
    expected = reference.run(theirs, 3, gradient=False).outputs
    assert np.allclose(model.run(found.entry_map(theirs), 3, gradient=False).outputs, expected)


@pytest.mark.parametrize("name", DIFFERENT)
def test_a_difference_comes_with_weights_that_show_it(name):
    model, reference = DIFFERENT[name]
    found = match(model, reference)
    assert isinstance(found, Differs)
    first = model.run(found.evidence.model, found.evidence.call_number, gradient=False)
    second = reference.run(found.evidence.reference, found.evidence.call_number, gradient=False)
    assert not np.allclose(first.outputs, second.outputs)


def test_a_bias_that_another_can_absorb_proves_nothing():
    folded = layer(lambda x, a, u, v, b, c: (x + c) @ u + a @ x @ v + b, b=(4,), c=(4,))
    assert isinstance(match(folded, sage()), Unmatched)


def test_another_width_proves_nothing():
    assert isinstance(match(mlp(width=5), mlp()), Unmatched)


def test_a_wrong_candidate_is_rejected_in_a_call_or_two():
    model, reference = DIFFERENT["direction"]
    mine, theirs = Unknowns.of(model), Unknowns.of(reference)
    model.calls = reference.calls = 0
    assert quick_match(mine, theirs) is None
    assert (model.calls, reference.calls) == (2, 1)


BIASES = ("b", "c")


@pytest.mark.parametrize("name", sorted(EQUAL.keys() - {"a sign"}))
def test_following_a_transcript_carries_any_weights(name):
    model, reference = EQUAL[name]
    transcript = Transcript.of(Unknowns.of(reference), BIASES)
    theirs = np.random.default_rng(5).normal(size=sum(each.size for each in reference.weights))
    expected = reference.run(theirs, 3, gradient=False).outputs
    calls = reference.calls

    unknowns = without_optional(Unknowns.of(model), BIASES)
    entry_map = transcript.entry_map(unknowns, transcript.find_partners(unknowns), BIASES)
    assert np.allclose(model.run(entry_map(theirs), 3, gradient=False).outputs, expected)
    assert reference.calls == calls


@pytest.mark.parametrize(
    ("name", "at_once"), [("direction", True), ("hidden by equal weights", False)]
)
def test_another_formula_leaves_the_transcript(name, at_once):
    model, reference = DIFFERENT[name]
    transcript = Transcript.of(Unknowns.of(reference), BIASES)
    unknowns = without_optional(Unknowns.of(model), BIASES)
    assert transcript.find_partners(unknowns) is None
    assert transcript.differs_at_equal_weights(unknowns) == at_once
