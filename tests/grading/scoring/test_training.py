import numpy as np
import pytest

from coursework import changed
from gnncheck.grading.running.answers import Answer
from gnncheck.grading.scoring.distributions import distributions_differ
from gnncheck.grading.scoring.dropouts import Dropouts

ATTENTION = """
class f(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.project = nn.Linear(in_channels, out_channels, bias=False)

    def forward(self, x, adj):
        h = self.project(x)
        near = adj + torch.eye(len(x)) > 0
        return F.scaled_dot_product_attention(h, h, h, near)
"""


def dropped(rate, seed):
    kept = np.random.default_rng(seed).random((256, 20)) >= rate
    return Answer.of(kept / (1 - rate))


@pytest.mark.parametrize(("rate", "differ"), [(0.5, False), (0.1, True), (0.9, True)])
def test_dropout_is_compared_by_its_distribution(rate, differ):
    assert distributions_differ(dropped(0.5, seed=0), dropped(rate, seed=1)) == differ


def test_dropout_left_on_inside_attention_costs_what_any_other_does(set_task):
    task = set_task(ATTENTION)
    inside = task(changed(ATTENTION, "near)", "near, dropout_p=0.1)"))
    outside = task(changed(ATTENTION, "self.project(x)", "F.dropout(self.project(x), 0.1)"))
    assert (inside.broken_laws, inside.review) == (["deterministic"], [])
    assert 7 < inside.score == outside.score


FIRST, SECOND = [0.5, 3.0, 4.0], [0.5, 7.0, 9.0]


@pytest.mark.parametrize(
    ("sites", "words"),
    [
        ([SECOND, FIRST, FIRST], None),
        ([FIRST, [0.5, 10.0, 13.0]], None),  # It joins two tensors, and drops them at once.
        ([FIRST, SECOND], "mask is used several times"),
        ([FIRST, FIRST], "not at every step"),
        ([FIRST, FIRST, [0.45, 7.0, 9.0]], "another rate than the task asks for: 0.45"),
    ],
)
def test_the_sites_of_dropout_show_what_a_distribution_may_not(sites, words):
    dropouts = Dropouts.of(Answer.of([FIRST, FIRST, SECOND]), Answer.of(sites))
    assert not dropouts.only_adds_some
    assert dropouts.fault is None if words is None else words in dropouts.fault
