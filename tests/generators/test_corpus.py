"""The named groups of the corpus hold the graphs that their names promise."""

import numpy as np
import pytest

from gnncheck import Domain, Ends, Field, Scalar, Spec
from gnncheck.generators.corpus import Corpus
from gnncheck.generators.families import random_graph

SPEC = Spec(
    inputs={"x": Field("node", Scalar(), shape=(2,)), "edges": Field("edge", Ends(), axes=(1,))}
)


@pytest.fixture(scope="module")
def corpus():
    return Corpus(SPEC, seed=0)


def sizes(graphs):
    return [graph.num_nodes for graph in graphs]


def test_the_groups_of_small_graphs(corpus):
    assert [(g.num_nodes, len(g.edges())) for g in corpus.tiniest] == [(1, 0), (2, 0), (2, 1)]
    assert sizes(corpus.few_small) == [1, 2, 2, 3, 3, 3, 3, 4]
    assert sizes(corpus.thinned_small) == [1] + [2] * 2 + [3] * 8 + [4] * 32 + [5] * 17
    assert sizes(corpus.unlike_small) == [3, 4, 4, 4, 4]


def test_a_group_does_not_depend_on_those_built_before_it(corpus):
    other = Corpus(SPEC, seed=0)
    assert other.small
    assert other.ordinary == corpus.ordinary
    assert Corpus(SPEC, seed=1).ordinary != corpus.ordinary


def test_each_lookalike_differs_from_the_last_in_one_thing(corpus):
    start, redrawn, rewired, thinned = corpus.lookalikes[:4]
    assert start.edges() == redrawn.edges()
    assert not np.array_equal(start.x, redrawn.x)
    assert rewired.edges() != redrawn.edges()
    assert np.array_equal(rewired.x, redrawn.x)
    assert len(thinned.edges()) == len(rewired.edges()) - 1


def test_repair_brings_random_graphs_within_bounds_on_the_degree():
    domain = Domain(connected=True, min_degree=2, max_degree=4)
    rng = np.random.default_rng(0)
    graphs = [random_graph(12, rng) for _ in range(20)]
    assert not all(domain.admits(graph) for graph in graphs)
    for graph in graphs:
        assert set(domain.repair(graph, rng).degrees().tolist()) <= {2, 3, 4}
