"""Autograd beside finite differences, on functions small enough to differentiate by hand."""

import pytest
import torch

from gnncheck.torch_models.custom_backwards import custom_backwards
from gnncheck.torch_models.slopes import slope

EPSILON = torch.finfo(torch.float64).eps


def leaf():
    return torch.linspace(0.3, 1.7, 6, dtype=torch.float64).requires_grad_()


def slope_of(function):
    def run(steps):
        x = leaf()
        for step in steps:
            step.move(x)
        return [function(x)], [x]

    return slope(run, EPSILON)


def test_the_two_slopes_of_a_smooth_function_agree():
    found = slope_of(torch.sin)
    assert found.moves
    assert found.measured == pytest.approx(found.autograd)


def test_a_detached_factor_makes_them_disagree():
    assert slope_of(lambda x: x * x.detach()).disagrees


@pytest.mark.parametrize(("factor", "is_wrong"), [(2, False), (3, True)])
def test_a_hand_written_backward_is_tried_alone(factor, is_wrong):
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, gradient):
            return factor * ctx.saved_tensors[0] * gradient

    [found] = custom_backwards(lambda: [Square.apply(leaf()).sum()], EPSILON)
    assert found.name == "Square"
    assert [each.disagrees for each in found.slopes] == [is_wrong]
