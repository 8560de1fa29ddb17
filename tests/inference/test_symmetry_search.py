"""The search for places that a model lets be renumbered together."""

from functools import partial

import pytest
import torch
from torch import nn

from checks import built, neighbour_sum
from gnncheck.inference.example.leaves import Example
from gnncheck.inference.example.sparse import stored_entries
from gnncheck.inference.fixed.example import HeldExample
from gnncheck.inference.symmetry.calls import ExampleCall
from gnncheck.inference.symmetry.places import Axis, EntryRows, IndexValues
from gnncheck.inference.symmetry.search import SymmetrySearch
from gnncheck.inference.trials import Trials
from gnncheck.torch_models.copies import ModelCopy

EDGES = torch.tensor([[0, 1, 2, 3, 3], [1, 2, 0, 0, 4]])  # As many edges as nodes.
ENDS = {IndexValues("e", 0, 0), IndexValues("e", 0, 1)}


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def search(model, **arguments):
    trials = Trials(ModelCopy.of(model), {}, torch.device("cpu"))
    run = partial(trials.run_raw, positional=0)
    return SymmetrySearch(ExampleCall(Example(arguments, {}), run))


def weighted(x, e, w):
    return x.index_add(0, e[1], x[e[0]] * w)


@pytest.mark.parametrize("w", [torch.arange(5.0)[:, None], torch.ones(5, 1)], ids=["any", "equal"])
def test_two_sets_of_one_size_are_told_apart(w):
    found = search(weighted, x=torch.randn(5, 3), e=EDGES, w=w)
    everything = {Axis("x", 0), Axis("w", 0), Axis("e", 1)}
    assert found.find_symmetry(5, ENDS, everything).places == {*ENDS, Axis("x", 0)}
    assert found.find_symmetry(5, {Axis("e", 1)}).places == {Axis("e", 1), Axis("w", 0)}


def test_a_model_that_reads_the_order_has_no_symmetry():
    found = search(lambda x, e: neighbour_sum(x, e).cumsum(0), x=torch.randn(5, 3), e=EDGES)
    assert found.find_symmetry(5, ENDS) is None


def test_an_array_that_is_not_read_supports_no_symmetry():
    found = search(lambda x, e: x.cumsum(0), x=torch.randn(5, 3), e=EDGES)
    assert found.find_symmetry(5, ENDS) is None


@pytest.mark.filterwarnings("ignore:Sparse CS")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc])
def test_an_array_follows_the_entries_of_a_sparse_matrix(layout):
    def model(x, a, w):
        return weighted(x, stored_entries(a).indices, w)

    matrix = torch.zeros(6, 6).index_put(tuple(EDGES), torch.ones(5)).to_sparse(layout=layout)
    found = search(model, x=torch.randn(6, 3), a=matrix, w=torch.randn(5, 3))
    both_axes = {Axis("a", 0), Axis("a", 1)}
    assert found.find_symmetry(6, both_axes).places == {
        *both_axes,
        Axis("x", 0),
        EntryRows("w", "a"),
    }


def test_weights_and_arrays_that_the_model_holds_are_places():
    class OneGraph(nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.e = nn.Parameter(torch.randn(5, 3)), EDGES.clone()

        def forward(self, x):
            return neighbour_sum(x * self.table, self.e)

    template, arguments = ModelCopy.of(built(OneGraph)), {"x": torch.randn(5, 3)}
    found = SymmetrySearch(HeldExample(template, arguments, positional=0, own_call=None))
    ends = {IndexValues("self.e", 0, 0), IndexValues("self.e", 0, 1)}
    assert found.find_symmetry(5, ends).places == {*ends, Axis("x", 0), Axis("self.table", 0)}


def test_rows_stay_in_their_graphs():
    def model(x, b):
        return torch.stack([part.sum(0) for part in x.split(b.bincount().tolist())])

    found = search(model, x=torch.randn(7, 3), b=torch.tensor([0, 0, 0, 1, 1, 1, 1]))
    assert found.find_symmetry(7, {Axis("x", 0)}).places == {Axis("x", 0)}


def test_samples_are_kept_apart_and_steps_are_not():
    found = search(lambda x: x.cumsum(1), x=torch.randn(3, 6, 2))
    assert found.rows_are_independent(Axis("x", 0))
    assert not found.rows_are_independent(Axis("x", 1))
