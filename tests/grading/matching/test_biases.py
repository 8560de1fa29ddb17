"""A bias may be left out, and is known by what it does."""

import pytest

from coursework import changed
from setting import OneTask

LAYER = """
class f(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.a = nn.Parameter(torch.ones(in_channels, out_channels))
        self.b = nn.Parameter(torch.ones(in_channels, out_channels))
        self.bias = nn.Parameter(torch.ones(out_channels))
        self.offset = nn.Parameter(torch.ones(out_channels))

    def forward(self, x, edge_index):
        total = scatter(x[edge_index[0]], edge_index[1], 0, len(x))
        own = x @ self.a
        return own + total @ self.b + self.bias * own.tanh() + self.offset
"""


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    return OneTask(tmp_path_factory.mktemp("biases"), LAYER)


def without(name, term):
    """The layer without one parameter and its term."""
    lines = changed(LAYER, term, "").splitlines()
    return "\n".join(line for line in lines if f"self.{name} =" not in line)


def test_a_vector_that_is_only_added_may_be_left_out(task):
    for mark in task, task.practice:
        result = mark(without("offset", " + self.offset"))
        assert (result.score, result.review) == (10, [])


@pytest.mark.parametrize(
    ("name", "term"), [("b", " + total @ self.b"), ("bias", " + self.bias * own.tanh()")]
)
def test_a_weight_that_is_only_named_like_a_bias_may_not(task, name, term):
    for mark in task, task.practice:
        assert mark(without(name, term)).score < 5
