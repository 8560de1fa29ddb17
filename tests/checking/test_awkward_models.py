"""Correct models that look faulty, and faulty ones that look correct."""

import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch_geometric import nn as gnn
from torch_geometric.data import Data

import gnncheck
from checks import Plain, assert_script_fails, built, failures, neighbour_sum, ring, statuses
from gnncheck.inference.binding import bind
from gnncheck.properties.engine.model import ModelError, Setup


def test_rounding_in_a_decomposition_of_the_structure_is_no_failure():
    def root_of_laplacian(x, adj):
        values, vectors = torch.linalg.eigh(adj.sum(1).diag() - adj)
        return x + (vectors * values.clamp(min=0).sqrt()) @ vectors.T @ x

    def raw_eigenvector(x, adj):
        return x + torch.linalg.eigh(adj.sum(1).diag() - adj)[1][:, -1:]

    assert gnncheck.check(root_of_laplacian, laws=["permutation", "batching"]).ok
    assert failures(raw_eigenvector, laws=["permutation"])


def test_a_mask_does_not_dwarf_a_leak():
    def masked(h, _):
        return (h - 0.01 * h.mean(0)).index_fill(1, torch.tensor([0]), -1e12)

    assert failures(built(lambda: Plain(masked)), laws=["batching"])


def test_a_reentrant_checkpoint_has_gradients():
    model = built(lambda: Plain(lambda h, _: checkpoint(torch.tanh, h, use_reentrant=True)))
    report = gnncheck.check(model, laws=["gradients"])
    assert report.ok
    assert not report.notes


@pytest.mark.filterwarnings("ignore:.*jit")
def test_a_scripted_module_owns_its_weights():
    model = built(lambda: torch.jit.script(gnn.GraphConv(4, 3)))
    assert gnncheck.check(model, laws=["trainable", "gradients"]).ok
    assert all(weight.grad is None for weight in model.parameters())


class Padded(nn.Module):
    """Sums over padding too, which is sound only if the padding row stays zero."""

    def __init__(self):
        super().__init__()
        self.table, self.gate = nn.Embedding(5, 3, padding_idx=0), nn.Parameter(torch.zeros(()))

    def forward(self, z, mask, leak=0):
        sums = self.table(z).sum(1)
        return sums + leak * self.gate * sums.mean(0)


def test_noise_spares_the_padding_row():
    z = torch.tensor([[1, 2, 3, 4, 1, 2, 2], [4, 4, 1, 3, 0, 0, 0]])
    assert gnncheck.check(built(Padded), example=(z, z > 0), laws=["batching"]).ok
    report = gnncheck.check(built(Padded), example=(z, z > 0, 1.0), laws=["batching"])
    assert_script_fails(report["batching"].counterexample, model=built(Padded))


@pytest.mark.parametrize("key", ["x", "edge_index"])
def test_a_cache_with_half_a_key_is_found(key):
    class Cached(nn.Module):
        seen = None

        def forward(self, x, edge_index):
            given = {"x": x, "edge_index": edge_index}[key]
            if self.seen is None or not self.seen.equal(given) or len(self.answer) != len(x):
                self.seen, self.answer = given.clone(), x + neighbour_sum(x, edge_index)
            return self.answer

    assert failures(Cached(), laws=["stateless"])


def test_a_rare_coin_is_found():
    model = built(lambda: Plain(lambda h, _: h * (torch.rand(()) > 0.03)))
    assert failures(model, laws=["deterministic"])


def test_weights_kept_anywhere_else_are_found():
    outside = torch.ones(6, requires_grad=True)

    class Elsewhere(Plain):
        def forward(self, x, edge_index):
            return super().forward(x, edge_index) * outside

    scaled = built(lambda: Plain(lambda h, _: h * scaled.gain))
    scaled.gain = 0.1 * torch.ones(6, requires_grad=True)
    assert failures(built(Elsewhere), laws=["trainable"])
    assert "gain" in gnncheck.check(scaled, laws=["trainable"])["trainable"].counterexample.message


def test_a_model_that_needs_two_graphs_fails_any_graph():
    def squeezed(x, batch):
        return gnn.global_add_pool(x, batch).squeeze().log_softmax(1)

    assert failures(squeezed, laws=["any_graph"])


def test_code_for_sets_gets_a_batch_axis_if_that_keeps_sets_apart():
    attention = built(lambda: nn.TransformerEncoderLayer(4, 2, 8, batch_first=True))
    assert gnncheck.check(lambda x: attention(x), laws=["permutation", "batching"]).ok
    assert failures(lambda x: x.cumsum(0), laws=["permutation"])


def test_a_need_for_k_neighbours_is_a_limit_of_the_example():
    def nearest(x, edge_index):
        return x + (x @ x.T).topk(5).values.sum(1, keepdim=True)

    report = gnncheck.check(nearest, example=(torch.randn(9, 4), ring(9)), laws=["any_graph"])
    assert report.ok
    assert "unlike yours" in report.notes[0]


def test_the_line_that_makes_a_nan_is_named():
    def mean(x, adj):
        degrees = adj.sum(-1, keepdim=True)
        return adj @ x / degrees

    source = gnncheck.check(mean, laws=["finite"])["finite"].counterexample.source
    assert source.endswith(f":{mean.__code__.co_firstlineno + 2}")


@pytest.mark.parametrize(
    "make",
    [
        lambda: gnn.DNAConv(4, heads=2),
        lambda: gnn.GPSConv(4, gnn.GINEConv(nn.Linear(4, 4))),
        lambda: gnn.JumpingKnowledge("max"),
    ],
    ids=["a third axis", "edge features by keyword", "a list of features"],
)
def test_rarer_arguments_bind_by_name(make):
    assert statuses(gnncheck.check(built(make), laws=["permutation"]), "passed")


def test_each_model_runs_its_own_compiled_code():
    def sequential(*more):
        first = (gnn.GCNConv(4, 8), "x, edge_index -> x")
        return gnn.Sequential("x, edge_index", [first, *more])

    sound, leaky = sequential(), sequential(gnn.LayerNorm(8))
    assert [bool(failures(model, laws=["batching"])) for model in (sound, leaky)] == [False, True]
    random.seed(0)  # As a user's script might, after a check under the same seed.
    assert sequential(nn.Linear(8, 2))(torch.randn(7, 4), ring()).shape == (7, 2)


def test_a_call_that_loops_over_the_graphs_shows_nothing_of_batching():
    def call(model, graphs):
        return torch.cat([model(each.x, each.edge_index) for each in graphs])

    for model in (built(Plain), neighbour_sum):
        report = gnncheck.check(model, call=call, laws=["batching", "finite"])
        assert report["batching"].status == "skipped"


def test_missing_labels_are_no_change_to_an_input():
    data = Data(x=torch.randn(7, 4), edge_index=ring(), y=torch.tensor([[1, torch.nan, 0]]))
    model = built(Plain)
    options = {"example": data, "laws": ["inputs_unchanged"]}
    assert gnncheck.check(lambda data: model(data.x, data.edge_index), **options).ok


def test_what_was_hardly_tested_is_named():
    notes = gnncheck.check(lambda x: (0 * x, x.flatten()[1:], x), laws=["permutation"]).notes
    assert "not really tested: output[0]" in notes[0]
    assert "the rows of output[1] match no count" in notes[1]


def test_same_is_symmetric_and_is_never_left_out():
    def mean(x, adj, least=0):
        return adj @ x / adj.sum(-1, keepdim=True).clamp(min=least)

    def guarded(x, adj):
        return mean(x, adj, 1)

    for pair in ((mean, guarded), (guarded, mean)):
        assert gnncheck.same(*pair, laws=["permutation"])["same"].status == "failed"


def test_an_expected_failure_must_match_a_law_that_runs():
    with pytest.raises(gnncheck.InputError, match="is not checked"):
        gnncheck.check(Plain(), expected_failures={"rotation": "known"})


def test_a_call_that_raises_on_the_cpu_goes_no_further():
    sizes = []

    class Table(Plain):
        def forward(self, x, edge_index):
            sizes.append(len(x))
            return super().forward(x, edge_index) * torch.ones(30, 1)[torch.arange(len(x))]

    bound, rng = bind(built(Table), {"domain": {"max_nodes": 40}}), np.random.default_rng(0)
    bound.binding.tries_cpu_first = True
    model, schema = bound.copy(Setup(isolated=True)), bound.spec.schema
    sizes.clear()
    model([schema.make_input(gnncheck.Graph(3), rng)])
    with pytest.raises(ModelError, match="IndexError"):
        model([schema.make_input(gnncheck.Graph(31), rng)])
    assert sizes == [3, 3, 31]
