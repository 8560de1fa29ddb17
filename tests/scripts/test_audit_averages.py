"""An audit of scripts that score a moving average of the weights that they train."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from audits import audited


def add_in_place(average, weight):
    average.data.mul_(0.9).add_(weight.data, alpha=0.1)


def assign_data(average, weight):
    average.data = 0.9 * average.data + 0.1 * weight.data


def copy_blend(average, weight):
    average.copy_(0.9 * average + 0.1 * weight)


def lerp_lists(average, weight):
    torch._foreach_lerp_([average], [weight], 0.1)


def experiment(blend, test):
    model, x, y = nn.Linear(3, 2), torch.randn(60, 3), torch.randint(2, (60,))
    averaged, optimiser = copy.deepcopy(model), torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(2):
        for batch in torch.arange(40).split(10):
            optimiser.zero_grad()
            F.cross_entropy(model(x[batch]), y[batch]).backward()
            optimiser.step()
            with torch.no_grad():
                for average, weight in zip(averaged.parameters(), model.parameters(), strict=True):
                    blend(average, weight)
        with torch.no_grad():
            (averaged(x[test]).argmax(1) == y[test]).sum().item()


@pytest.mark.parametrize("blend", [add_in_place, assign_data, copy_blend, lerp_lists])
def test_a_moving_average_is_the_same_trained_model(blend):
    report = audited(experiment, blend, torch.arange(40, 60))
    assert report.ok, report
    assert not report.advice, report
    assert report.account[0].startswith("trained for 8 steps")
    assert audited(experiment, blend, torch.arange(30, 60))["label_leak"].status == "failed"
