import pickle

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gnncheck import Graph, InputError
from gnncheck.generators import graphs

any_graphs = st.booleans().flatmap(
    lambda directed: graphs(max_nodes=7, features=2, edge_features=1, directed=directed)
)


@given(any_graphs)
def test_it_survives_storage(graph):
    assert Graph.from_dict(graph.to_dict()) == graph
    assert pickle.loads(pickle.dumps(graph)) == graph
    assert eval(repr(graph)).edges() == graph.edges()


@given(graphs(max_nodes=7, features=2, edge_features=1))
def test_it_survives_other_libraries(graph):
    import torch

    assert Graph.from_pyg(graph.to_pyg(torch.float64)) == graph
    assert nx.utils.graphs_equal(
        Graph.from_networkx(graph.to_networkx()).to_networkx(), graph.to_networkx()
    )
    assert (Graph.from_graph6(graph.to_graph6()).adjacency() == graph.adjacency()).all()


@given(any_graphs, st.randoms())
def test_relabelling_and_deleting_agree_with_networkx(graph, random):
    new = random.sample(range(graph.num_nodes), graph.num_nodes)
    relabelled = nx.relabel_nodes(graph.to_networkx(), dict(enumerate(new)))
    assert nx.utils.graphs_equal(graph.relabel(new).to_networkx(), relabelled)
    kept = new[1:]
    induced = nx.relabel_nodes(
        graph.to_networkx().subgraph(kept), {old: i for i, old in enumerate(kept)}
    )
    assert nx.utils.graphs_equal(graph.subgraph(kept).to_networkx(), induced)


def test_pair_arrays_and_queries_travel_with_the_nodes():
    graph = Graph(3, pair={"d": np.arange(9).reshape(3, 3)}, queries=[[0, 1], [2, 2]])
    moved = graph.relabel([2, 0, 1])
    assert moved.pair["d"][2, 1] == graph.pair["d"][0, 2]
    assert moved.queries.tolist() == [[2, 0], [1, 1]]
    assert graph.without_nodes([0]).queries.tolist() == [[0], [1]]


def test_joining_and_deleting_edges():
    path = Graph.from_edges(3, [(0, 1), (1, 2)])
    assert Graph.join([path, Graph(1), path]).edges() == [(0, 1), (1, 2), (4, 5), (5, 6)]
    assert path.without_edges([0]) == Graph.from_edges(3, [(1, 2)])


def test_it_is_immutable():
    x = np.zeros((2, 1))
    graph = Graph(2, node={"x": x})
    x[0] = 1
    assert not graph.x.any()
    with pytest.raises(ValueError, match="read-only"):
        graph.x[0] = 1
    with pytest.raises(AttributeError):
        graph.num_nodes = 3


@pytest.mark.parametrize(
    ("build", "complaint"),
    [
        (lambda: Graph.from_edges(2, [(0, 2)]), "names node 2"),
        (lambda: Graph(2, [[0], [1]]), "both directions"),
        (lambda: Graph(2, node={"x": [1]}), "must start with"),
        (lambda: Graph(2).relabel([0, 0]), "no permutation"),
        (lambda: Graph.from_adjacency([[0, 1], [0, 0]]), "not symmetric"),
    ],
)
def test_bad_input(build, complaint):
    with pytest.raises(InputError, match=complaint):
        build()


def test_a_hash_follows_the_values_of_the_features_and_not_their_dtype():
    def lone(value):
        return Graph(1).with_node(x=[[value]])

    assert len({lone(0), lone(-0.0), lone(float("nan")), lone(float("nan"))}) == 2
    assert hash(lone(1.0)) != hash(lone(2.0))
