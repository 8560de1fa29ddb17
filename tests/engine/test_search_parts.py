"""The shrinker, the domain and the corpus, on their own."""

import networkx as nx
import numpy as np
import pytest

from gnncheck import Domain, Graph
from gnncheck.generators.corpus import Corpus
from gnncheck.generators.families import atlas, labelled_graphs, random_graph
from gnncheck.inference.binding import bind
from gnncheck.options import Options
from gnncheck.properties.engine.shrinking import graph_steps, shrink


def has_triangle(graphs):
    return any(sum(nx.triangles(graph.to_networkx()).values()) for graph in graphs)


@pytest.mark.parametrize("seed", range(5))
def test_the_shrinker_reaches_the_minimum(seed):
    graphs = [Graph.from_networkx(nx.gnp_random_graph(n, 0.4, seed)) for n in (3, 25, 12)]
    [smallest] = shrink(tuple(graphs), has_triangle, graph_steps())
    assert (smallest.num_nodes, len(smallest.edges())) == (3, 3)


def test_the_shrinker_stops_after_its_attempts():
    tried = []
    graph = Graph.from_networkx(nx.complete_graph(30))
    assert shrink((graph,), tried.append, graph_steps(), attempts=20) == (graph,)
    assert len(tried) < 20


def test_the_small_graphs_are_all_there():
    assert [len(set(labelled_graphs(n))) for n in range(1, 5)] == [1, 2, 8, 64]
    assert [len(atlas(n)) for n in range(1, 7)] == [1, 2, 4, 11, 34, 156]


def test_families_give_simple_graphs_of_many_kinds():
    rng = np.random.default_rng(0)
    graphs = [random_graph(12, rng).to_networkx() for _ in range(100)]
    assert all(type(g) is nx.Graph and not nx.number_of_selfloops(g) for g in graphs)
    for is_kind in (nx.is_tree, nx.is_regular, nx.is_connected, nx.number_of_isolates):
        assert 5 <= sum(bool(is_kind(graph)) for graph in graphs) <= 90


@pytest.mark.parametrize(
    ("domain", "holds"),
    [
        (
            Domain(connected=True, max_degree=3),
            lambda g: nx.is_connected(g) and max(dict(g.degree).values()) <= 3,
        ),
        (Domain(min_degree=3), lambda g: min(dict(g.degree).values()) >= 3),
        (Domain(min_nodes=40, max_nodes=42), lambda g: 40 <= len(g) <= 42),
        (Domain(self_loops="all"), lambda g: nx.number_of_selfloops(g) == len(g)),
    ],
)
def test_the_corpus_fills_a_narrow_domain(domain, holds):
    corpus = Corpus(bind(lambda x, adj: adj @ x, Options(domain=domain)).spec, seed=0)
    graphs = [*corpus.small, *corpus.varied]
    assert len(graphs) >= 100
    assert all(holds(graph.to_networkx()) for graph in graphs)
