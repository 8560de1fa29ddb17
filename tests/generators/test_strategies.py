from collections import Counter
from random import Random

import networkx as nx
import numpy as np
import pytest
from hypothesis import find, given, settings
from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument

from gnncheck.generators import batches, graphs, multisets, permutations, relabelled_pairs
from gnncheck.reference import Graph, InputError


def sample(strategy, count=100):
    drawn = []

    @settings(max_examples=count)
    @given(strategy)
    def collect(value):
        drawn.append(value)

    collect()
    return drawn


def smallest(strategy, condition, seed=0):
    return find(strategy, condition, random=Random(seed), settings=settings(max_examples=1000))


def undirected(graph):
    return graph.to_networkx().to_undirected()


KINDS = [
    {},
    {"min_nodes": 0, "max_nodes": 0, "features": 2, "edge_features": 1},
    {"min_nodes": 0, "max_nodes": 3, "directed": True, "self_loops": True},
    {"min_nodes": 40},
    {"min_nodes": 100, "edge_features": 1},
    {"self_loops": True, "connected": True, "edge_features": 2},
    {"directed": True, "connected": True, "features": 3, "edge_features": 2},
    {"tree": True, "min_nodes": 0},
    {"tree": True, "directed": True, "min_nodes": 5},
    {"bipartite": True},
    {"bipartite": True, "connected": True, "directed": True},
    {"regular": True, "min_nodes": 0, "features": 1},
    {"regular": True, "connected": True},
    {"regular": True, "connected": True, "bipartite": True},
    {"degree": 3, "max_nodes": 20, "edge_features": 1},
]


@pytest.mark.parametrize("options", KINDS, ids=str)
def test_every_graph_is_of_the_kind_asked_for(options):
    asked = Counter({"min_nodes": 1, **options})
    for graph in sample(graphs(**options), 60):
        n, linked = graph.num_nodes, graph.adjacency()
        assert asked["min_nodes"] <= n <= options.get("max_nodes", max(12, asked["min_nodes"]))
        assert graph.directed == asked["directed"]
        assert Graph.from_dict(graph.to_dict()) == graph
        assert linked.max(initial=0) <= 1
        assert asked["self_loops"] or not linked.trace()
        assert not asked["connected"] or nx.is_connected(undirected(graph))
        assert not asked["tree"] or nx.is_tree(graph.to_networkx())
        assert not asked["bipartite"] or nx.is_bipartite(undirected(graph))
        assert not asked["regular"] or len(set(graph.degrees())) <= 1
        assert not asked["degree"] or set(graph.degrees()) == {asked["degree"]}
        assert graph.x is None if not asked["features"] else graph.x.shape == (n, asked["features"])
        if asked["edge_features"]:
            rows = graph.edge_attr
            assert rows.shape == (graph.num_edges, asked["edge_features"])
            assert graph.directed or (rows == rows[graph.reverse_edges()]).all()


@pytest.mark.parametrize("kind", ["connected", "tree", "bipartite"])
def test_a_kind_survives_shrinking(kind):
    holds = {"connected": nx.is_connected, "tree": nx.is_tree, "bipartite": nx.is_bipartite}[kind]

    def has_a_fork(graph):
        assert holds(graph.to_networkx())
        assert graph.num_nodes >= 2
        return graph.degrees().max() >= 3

    star = smallest(graphs(min_nodes=2, **{kind: True}), has_a_fork)
    assert sorted(star.degrees()) == [1, 1, 1, 3]


@pytest.mark.parametrize(
    ("condition", "nodes", "edges"),
    [
        (lambda g: any(nx.triangles(g.to_networkx()).values()), 3, 3),
        (lambda g: (g.degrees() == 0).any(), 1, 0),
        (lambda g: (g.degrees() == 3).any(), 4, 3),
        (lambda g: not nx.is_connected(g.to_networkx()), 2, 0),
        (lambda g: g.num_nodes >= 7, 7, 0),
    ],
    ids=["triangle", "isolated", "degree 3", "disconnected", "seven nodes"],
)
def test_graphs_shrink_to_the_minimum(condition, nodes, edges):
    graph = smallest(graphs(max_nodes=20), condition)
    assert (graph.num_nodes, len(graph.edges())) == (nodes, edges)


def test_features_shrink_to_one_entry():
    graph = smallest(graphs(features=4), lambda g: (g.x < 0).any())
    assert sorted(graph.x.ravel()) == [-1, 0, 0, 0]
    graph = smallest(graphs(edge_features=2), lambda g: (g.edge_attr > 0).any())
    assert graph.num_nodes == 2
    assert sorted(graph.edge_attr[0]) == [0, 1]


@pytest.mark.parametrize("seed", range(3))
def test_features_stay_with_their_nodes_and_edges_while_shrinking(seed):
    def joins_unlike_signs(graph):
        return (graph.x[graph.edge_index, 0].prod(axis=0) < 0).any()

    def has_a_heavy_edge(graph):
        return (graph.edge_attr > 2.5).any()

    assert smallest(graphs(max_nodes=20, features=4), joins_unlike_signs, seed).num_nodes == 2
    assert smallest(graphs(max_nodes=20, edge_features=2), has_a_heavy_edge, seed).num_nodes == 2


def test_sizes_densities_and_corners_are_covered():
    drawn = sample(graphs(max_nodes=20, features=1), 400)
    sizes = Counter(graph.num_nodes for graph in drawn)
    assert len(sizes) == 20
    assert max(sizes.values()) < 50
    large = [graph for graph in drawn if graph.num_nodes >= 6]
    fifths = Counter(min(int(5 * nx.density(graph.to_networkx())), 4) for graph in large)
    assert min(fifths[fifth] for fifth in range(5)) >= 10
    assert 0.1 < np.mean([(graph.degrees() == 0).any() for graph in large]) < 0.5
    assert 0.3 < np.mean([nx.is_connected(graph.to_networkx()) for graph in large]) < 0.8
    assert any(len(np.unique(graph.x)) < graph.num_nodes / 2 for graph in large)


def test_every_small_graph_is_drawn():
    drawn = sample(graphs(min_nodes=4, max_nodes=4), 300)
    assert len({tuple(sorted(graph.degrees())) for graph in drawn}) == 11


def test_loops_and_one_way_edges_are_common():
    drawn = [graph.adjacency() for graph in sample(graphs(directed=True, self_loops=True))]
    assert sum(linked.trace() > 0 for linked in drawn) > 30
    assert sum((linked != linked.T).any() for linked in drawn) > 30


def test_permutations_are_varied_and_never_the_identity():
    drawn = {tuple(order) for order in sample(permutations(4), 200)}
    assert all(sorted(order) == [0, 1, 2, 3] for order in drawn)
    assert len(drawn) == 23
    assert (0, 1, 2, 3) not in drawn
    assert smallest(permutations(5), lambda order: True) == [1, 0, 2, 3, 4]
    assert sample(permutations(0)) == [[]]


def test_relabelled_pairs_are_isomorphic_but_not_equal():
    for g, h in sample(relabelled_pairs(min_nodes=2, max_nodes=7, features=2), 50):
        match = nx.isomorphism.categorical_node_match("x", None)
        assert nx.is_isomorphic(g.to_networkx(), h.to_networkx(), match)
    pairs = sample(relabelled_pairs(min_nodes=5))
    assert sum(not np.array_equal(g.adjacency(), h.adjacency()) for g, h in pairs) > 80
    g, _ = smallest(relabelled_pairs(), lambda pair: pair[0].degrees()[0] != pair[1].degrees()[0])
    assert (g.num_nodes, len(g.edges())) == (3, 1)


def test_batches_mix_sizes_and_shrink():
    drawn = sample(batches(min_size=2, max_size=3, features=2))
    assert {len(batch) for batch in drawn} == {2, 3}
    assert all(Graph.join(batch).x.shape[1] == 2 for batch in drawn)
    mixed = smallest(batches(graphs()), lambda batch: len({g.num_nodes for g in batch}) > 1)
    assert sorted(graph.num_nodes for graph in mixed) == [1, 2]


@pytest.mark.parametrize("elements", [None, st.floats(0, 1)])
def test_multisets_repeat_their_elements(elements):
    drawn = sample(multisets(elements, min_size=2, max_size=6))
    assert all(2 <= len(items) <= 6 for items in drawn)
    assert sum(len(set(items)) < len(items) for items in drawn) > 30


def test_a_failing_example_is_printed_as_code():
    @given(graphs())
    def has_no_edges(graph):
        assert not graph.num_edges

    with pytest.raises(AssertionError) as caught:
        has_no_edges()
    assert "graph=Graph(2, [[0, 1], [1, 0]])" in "".join(caught.value.__notes__)


@pytest.mark.parametrize(
    ("strategy", "options", "message"),
    [
        (graphs, {"min_nodes": 5, "max_nodes": 4}, "min_nodes=5 is more"),
        (graphs, {"min_nodes": -1}, "min_nodes must"),
        (graphs, {"max_nodes": 2.5}, "max_nodes must"),
        (graphs, {"max_nodes": 10**6}, "at most 2000"),
        (graphs, {"features": True}, "features must"),
        (graphs, {"tree": True, "self_loops": True}, "self_loops"),
        (graphs, {"connected": True, "min_nodes": 0, "max_nodes": 0}, "needs a node"),
        (graphs, {"degree": 3, "min_nodes": 5, "max_nodes": 5}, "no 3-regular graph"),
        (graphs, {"degree": 1, "connected": True, "min_nodes": 3}, "no connected 1-regular"),
        (graphs, {"regular": True, "directed": True}, "cannot be combined"),
        (relabelled_pairs, {"max_nodes": 0}, "min_nodes=1 is more"),
        (permutations, {"num_nodes": -1}, "num_nodes must"),
        (batches, {"min_size": 3, "max_size": 2}, "min_size=3 is more"),
        (batches, {"members": graphs(), "features": 2}, "give features"),
        (multisets, {"elements": [1, 2]}, "must be a Hypothesis strategy"),
    ],
)
def test_impossible_options_are_refused_at_once(strategy, options, message):
    with pytest.raises(InvalidArgument, match=message) as caught:
        strategy(**options)
    assert isinstance(caught.value, InputError)


def test_drawing_imports_no_torch(python):
    code = (
        "import sys, hypothesis; from gnncheck.generators import graphs\n"
        "hypothesis.given(graphs(features=2))(lambda graph: None)()\n"
        "assert 'torch' not in sys.modules"
    )
    result = python("-c", code)
    assert result.returncode == 0, result.stderr
