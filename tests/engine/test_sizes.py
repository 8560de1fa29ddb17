"""Faults that need a large graph, and models that cannot afford one."""

import numpy as np
import pytest
import torch
from torch import nn
from torch_geometric.data import Data

import gnncheck
from checks import Plain, built, neighbour_sum, ring
from gnncheck.generators.corpus import Corpus
from gnncheck.generators.pieces import piece
from gnncheck.inference.binding import bind
from gnncheck.options import Options

CHUNK = 5000


def degrees(h, edge_index):
    return torch.bincount(edge_index[1], minlength=len(h))[:, None]


def counterexample(model, law, **options):
    result = gnncheck.check(model, laws=[law], **options)[law]
    assert result.status == "failed"
    return result.counterexample.graphs


def test_a_limit_on_nodes_is_passed_and_reduced_to():
    def first_rows(x, edge_index):
        return x * (torch.arange(len(x)) // 32 < 64)[:, None]  # No integer here shows the limit.

    [graph] = counterexample(first_rows, "permutation")
    assert (graph.num_nodes, graph.num_edges) == (2049, 0)


def test_a_degree_that_overflows_a_byte_is_reached():
    def mean(h, edge_index):
        return h / (degrees(h, edge_index).to(torch.uint8) < degrees(h, edge_index)).logical_not()

    [graph] = counterexample(built(lambda: Plain(mean)), "finite")
    assert graph.num_nodes == 257


def test_sizes_pass_an_integer_in_the_code():
    def first_chunk(x, edge_index):
        return x * (torch.arange(len(x)) < CHUNK)[:, None]

    [graph] = counterexample(first_chunk, "permutation")
    assert graph.num_nodes == CHUNK + 1


@pytest.mark.parametrize("domain", [{}, {"max_degree": 4}, {"min_degree": 5, "connected": True}])
def test_the_large_graph_is_past_the_usual_limits_and_in_the_domain(domain):
    spec = bind(built(Plain), Options(domain=gnncheck.Domain(**domain))).spec
    graph = Corpus(spec, seed=0).large(2160, 269)
    assert graph.num_nodes > 2048
    if "max_degree" not in domain:
        assert graph.num_edges > 8192
        assert graph.degrees().max() > 256


def test_the_users_own_graph_runs_whole():
    def raises_on_201(h, _):
        assert len(h) != 201
        return h

    data = [Data(torch.randn(n, 4), ring(n)) for n in (*range(5, 40), 201, 230)]
    [graph] = counterexample(built(lambda: Plain(raises_on_201)), "any_graph", data=data)
    assert graph.num_nodes == 201


@pytest.mark.usefixtures("verdicts_only", "named_laws_only")
def test_the_largest_graph_of_a_long_data_set_is_among_those_read():
    def small_only(h, _):
        assert len(h) < 200
        return h

    data = [Data(torch.randn(n, 4), ring(n)) for n in [7, 8, 9] * 700 + [201]]
    report = gnncheck.check(built(lambda: Plain(small_only)), data=data, laws=["any_graph"])
    assert report["any_graph"].status == "failed"
    assert any("of the 2,101 graphs in data=" in line for line in report.not_tried)


@pytest.mark.parametrize("library", [torch, np])
def test_a_cubic_model_is_not_run_to_death(library):
    def paths(x, adj):
        Cubic.largest = max(Cubic.largest, len(x))
        a = adj if library is torch else adj.numpy()
        return torch.as_tensor(a @ a @ a) @ x

    class Cubic:
        largest = 0

    report = gnncheck.check(paths, laws=["permutation"])
    assert report.ok
    assert 141 < Cubic.largest < 600
    assert any("too much work" in line for line in report.not_tried)


def test_a_table_that_ends_is_a_limit_unless_the_domain_promises_more():
    class ByDegree(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Embedding(256, 4)

        def forward(self, x, edge_index):
            return neighbour_sum(x, edge_index) + self.table(degrees(x, edge_index)[:, 0])

    report = gnncheck.check(built(ByDegree), laws=["any_graph"])
    assert report.ok
    assert any("IndexError" in line for line in report.not_tried)
    promised = gnncheck.Domain(max_nodes=500)
    assert not gnncheck.check(built(ByDegree), laws=["any_graph"], domain=promised).ok


@pytest.mark.parametrize("size", [300, 1200])
def test_a_large_piece_holds_the_hub_and_its_surroundings(size):
    path = gnncheck.Graph.from_edges(1000, [(i, i + 1) for i in range(999)] + [(500, 0), (500, 9)])
    graph = gnncheck.Graph.join([gnncheck.Graph.from_edges(2, [(0, 1)])] * 500 + [path])
    cut = piece(graph, size, np.random.default_rng(0))
    assert (cut.num_nodes, cut.degrees().max()) == (size, 4)
    assert cut.degrees().min() > 0
