"""Ways of writing a model that public code has, each beside a fault that must still show."""

import pytest
import torch
from torch import nn

import gnncheck
from checks import ring

pytestmark = [pytest.mark.filterwarnings("ignore:Sparse"), pytest.mark.usefixtures("verdicts_only")]


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def status(model, example, law="permutation"):
    return gnncheck.check(model, example=example, laws=[law])[law].status


def hyperedges():
    """11 nodes in 6 hyperedges."""
    members = torch.zeros(11, 6)
    members[torch.arange(11), torch.arange(11) % 6] = 1
    members[torch.arange(1, 7), torch.arange(6)] = 1
    return members.to_sparse()


@pytest.mark.parametrize(("shift", "expected"), [(0, "passed"), (1, "failed")])
def test_an_output_may_have_a_row_for_each_hyperedge(shift, expected):
    def model(x, incidence):
        of_hyperedges = incidence.T @ x
        return incidence @ of_hyperedges.tanh(), of_hyperedges.roll(shift, 0)

    assert status(model, (torch.randn(11, 4), hyperedges())) == expected


class TwoCategories(nn.Module):
    def __init__(self):
        super().__init__()
        self.element, self.charge = nn.Embedding(5, 4), nn.Embedding(3, 4)

    def forward(self, columns, edge_index):
        h = self.element(columns[0]) + self.charge(columns[1])
        return h.index_add(0, edge_index[1], h[edge_index[0]])


def test_two_lists_of_categories_are_no_pairs_of_nodes():
    example = [torch.randint(5, (7,)), torch.randint(3, (7,))], ring()
    assert status(TwoCategories(), example) == "passed"


class HeldNeighbours(nn.Module):
    """Scores the nodes that it is asked about, from a table of sampled neighbours."""

    def __init__(self, slope):
        super().__init__()
        self.rows, self.slope = nn.Embedding(13, 4), slope
        self.neighbours = torch.stack([torch.arange(13).roll(1), torch.randperm(13)], dim=1)

    def forward(self, asked):
        h = self.rows(asked) * self.rows(self.neighbours[asked]).mean(1)
        return h.sum(1) + self.slope * asked


@pytest.mark.parametrize(("slope", "expected"), [(0, "passed"), (0.1, "failed")])
def test_a_model_with_one_possible_input_is_not_called_constant(slope, expected):
    assert status(HeldNeighbours(slope), (torch.tensor([3, 1, 7, 4, 9, 12]),)) == expected


class OnOneSkeleton(nn.Module):
    """Takes ``[samples, 7, 3]``. Its fault lets each joint see the one numbered before it."""

    def __init__(self, shift):
        super().__init__()
        self.shift = shift
        self.register_buffer("bones", torch.eye(7).index_put(tuple(ring()), torch.ones(14)))

    def forward(self, x):
        h = self.encode(x)
        return self.bones @ (h * h.roll(self.shift, 1))


class NormOfJointsAndChannels(OnOneSkeleton):
    def __init__(self, shift):
        super().__init__(shift)
        self.norm = nn.BatchNorm1d(7 * 3)

    def encode(self, x):
        return self.norm(x.flatten(1)).view(x.shape)


@pytest.mark.parametrize(("shift", "expected"), [(0, "passed"), (1, "failed")])
def test_flattened_weights_follow_the_nodes(shift, expected):
    assert status(NormOfJointsAndChannels(shift), (torch.randn(4, 7, 3),)) == expected
