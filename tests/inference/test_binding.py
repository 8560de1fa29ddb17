"""Calling a model from the names of its arguments, and leaving it as it was."""

import copy
import random
import threading
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch_geometric import nn as gnn

import gnncheck
from checks import Plain, built, failures, neighbour_sum, ring, statuses
from gnncheck.inference.binding import bind
from gnncheck.options import Options


def test_the_model_and_global_state_are_untouched():
    model = built(lambda: gnn.GCN(4, 8, 2, norm="batch_norm", cached=True)).train()
    before = copy.deepcopy(model.state_dict())
    states = torch.get_rng_state(), np.random.get_state()[1].copy(), random.getstate()
    gnncheck.check(model, laws=["gradients"], training=True)
    assert model.training
    assert model.convs[0]._cached_edge_index is None
    assert all(weight.grad is None for weight in model.parameters())
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), states[0])
    assert (np.random.get_state()[1] == states[1]).all()
    assert random.getstate() == states[2]
    assert torch.get_default_dtype() == torch.float32


@pytest.mark.usefixtures("without_unused")
def test_modules_that_a_function_uses_are_copied_too():
    conv = built(lambda: gnn.GCNConv(5, 3, cached=True))
    report = gnncheck.check(lambda x, edge_index: conv(x, edge_index), laws=["stateless"])
    assert report["stateless"].counterexample.culprit == "conv"
    assert conv._cached_edge_index is None
    assert conv.lin.weight.dtype == torch.float32


class Awkward(Plain):
    """Holds a lock, an activation, and a lambda that refers to itself."""

    def __init__(self):
        super().__init__()
        self.lock, self.head = threading.Lock(), nn.Linear(6, 2)
        self.after = lambda h, _: self.head(h)

    def forward(self, x, edge_index):
        self.kept = super().forward(x, edge_index)
        return self.kept


def test_a_model_that_deepcopy_refuses_is_checked():
    model = built(Awkward)
    model(torch.randn(7, 4), ring())
    assert gnncheck.check(model).ok


@pytest.mark.parametrize(
    "make",
    [
        lambda: gnn.SAGEConv(-1, 5),
        lambda: gnn.GATConv(3, 5, edge_dim=7),
        lambda: partial(lambda layer, x, edge_index: layer(x, edge_index), Plain(width=9)),
        lambda: Plain().forward,
        lambda: torch.jit.script(gnn.GraphConv(5, 3)),
    ],
    ids=["lazy", "optional edge features", "partial", "method", "scripted"],
)
@pytest.mark.filterwarnings("ignore:.*jit")
def test_it_binds(make, device):
    report = gnncheck.check(built(make), laws=["permutation", "batching"], device=device)
    assert statuses(report, "passed") == {"permutation", "batching"}
    assert report.unused == []


def test_integer_columns_each_get_their_own_range():
    class Atoms(nn.Module):
        def __init__(self):
            super().__init__()
            self.tables = nn.ModuleList(nn.Embedding(size, 4) for size in (9, 2, 5))

        def forward(self, x, edge_index):
            return neighbour_sum(sum(self.tables[i](x[:, i]) for i in range(x.size(1))), edge_index)

    report = gnncheck.check(built(Atoms))
    assert report.ok
    assert report.unused == []


def test_dense_code_gets_the_batch_axis_that_it_was_written_for():
    assert "stacked" not in bind(lambda x, adj: (adj @ x).log_softmax(1)).spec.describe()
    assert "stacked" in bind(lambda x, adj: (adj @ x).mean(1)).spec.describe()


def test_each_guess_can_be_overridden():
    def model(u, v, w):
        return neighbour_sum(u, w).index_add(0, w[0], v[:, :1].expand(-1, u.size(1)))

    roles = {"u": "node:5", "v": "edge:2", "w": "edge_index"}
    binding = bind(model, Options(inputs=roles)).spec.describe()
    assert binding == "u = node values [5]; v = edge values [2]; w = edges; output is per node"
    assert "[9]" in bind(gnn.global_add_pool, Options(features=9)).spec.describe()
    assert "per batch" in bind(gnn.global_add_pool, Options(output="batch")).spec.describe()


def test_a_loss_is_not_held_to_batching():
    report = gnncheck.check(lambda x, batch: gnn.global_add_pool(x, batch).square().mean())
    assert report["batching"].status == "skipped"
    assert report["permutation"].status == "passed"


@pytest.mark.usefixtures("verdicts_only")
def test_a_readout_that_ignores_its_batch_vector_fails_batching():
    assert failures(lambda x, batch: x.sum(0, keepdim=True)) == {"batching"}


@pytest.mark.usefixtures("verdicts_only")
def test_a_bare_squeeze_fails_any_graph_alone():
    assert failures(built(lambda: Plain(lambda h, _: h.squeeze()))) == {"any_graph"}


@pytest.mark.usefixtures("verdicts_only")
def test_a_freed_argument_is_reported_and_not_read():
    model = built(lambda: gnn.models.GroupAddRev(gnn.GCNConv(2, 2), num_groups=2))
    assert failures(model, features=4, laws=["inputs_unchanged"]) == {"inputs_unchanged"}


def mean_of_neighbours(x, edge_index):
    return neighbour_sum(x, edge_index) / neighbour_sum(torch.ones_like(x), edge_index)


def test_a_declared_domain_keeps_other_graphs_away():
    assert failures(mean_of_neighbours, laws=["finite"]) == {"finite"}
    assert gnncheck.check(mean_of_neighbours, domain=gnncheck.Domain(min_degree=1)).ok
    assert gnncheck.check(lambda x: x.log(), domain={"feature_range": (0.5, 2)}).ok


def test_a_module_may_declare_its_own_domain():
    class FiveNodes(nn.Linear):
        gnncheck_domain = gnncheck.Domain(min_nodes=5, max_nodes=5)

        def forward(self, x):
            return super().forward(x.flatten())

    report = gnncheck.check(built(lambda: FiveNodes(20, 5)), features=4)
    assert statuses(report, "failed", "inconclusive") == {"permutation"}
    assert report["permutation"].counterexample.graphs[0].num_nodes == 5


@pytest.mark.parametrize(
    ("field", "is_odd"),
    [
        ("directed", lambda adjacency: adjacency != adjacency.T),
        ("self_loops", torch.diagonal),
        ("parallel_edges", lambda adjacency: adjacency > 1),
    ],
)
@pytest.mark.usefixtures("verdicts_only", "named_laws_only")
def test_a_wider_domain_brings_its_graphs(field, is_odd):
    def model(x, adj):
        if is_odd(adj).any():  # pytest would print the tensor for a failed assert, which is slow.
            raise ValueError
        return adj @ x

    assert not failures(model, laws=["any_graph"])
    assert failures(model, laws=["any_graph"], domain={field: True}) == {"any_graph"}


@pytest.mark.parametrize(
    ("model", "options", "complaint"),
    [
        (Plain, {}, "is a class"),
        (nn.Module(), {}, "no forward"),
        (3, {}, "module or a function"),
        (Plain(), {"features": 5}, "--features"),
        (Plain(), {"laws": ["permutaton"]}, "Did you mean permutation"),
        (Plain(), {"laws": []}, "nothing would be checked"),
        (Plain(), {"feature": 4}, "unknown option feature"),
        (Plain(), {"device": "cuda:99"}, "not available"),
        (Plain(), {"inputs": {"y": "node"}}, "the arguments are x, edge_index"),
        (Plain(), {"inputs": {"x": "nodes"}}, "no role"),
        (Plain(), {"domain": {"min_nodes": 4, "max_nodes": 2}}, "below min_nodes"),
        (Plain(), {"expected_failures": {"batching": ""}}, "needs a reason"),
        (lambda x_dict, edge_index_dict: x_dict, {}, "example="),
        (lambda x: None, {}, "no tensor"),
    ],
)
def test_bad_input_names_its_cause(model, options, complaint):
    with pytest.raises(gnncheck.InputError, match=complaint):
        gnncheck.check(model, **options)


@pytest.mark.usefixtures("verdicts_only", "named_laws_only")
def test_a_squeezed_column_of_categories_is_not_taken_for_a_vector():
    class Squeezes(nn.Module):
        def __init__(self, *axis):
            super().__init__()
            self.axis, self.atoms = axis, nn.Embedding(10, 4)

        def forward(self, x, edge_index):
            return neighbour_sum(self.atoms(x.squeeze(*self.axis)), edge_index)

    assert gnncheck.check(Squeezes(-1), laws=["any_graph"]).ok
    assert not gnncheck.check(Squeezes(), laws=["any_graph"]).ok
