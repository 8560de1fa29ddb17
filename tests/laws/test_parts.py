"""Small pieces of the laws whose slips would weaken a check without failing it."""

import networkx as nx
import numpy as np
import pytest

import gnncheck
from gnncheck.properties.laws import locality, symmetry


@pytest.mark.parametrize(("hops", "near"), [(0, [2]), (1, [1, 2, 3]), (2, [0, 1, 2, 3, 4])])
def test_hops_count_along_edges_in_both_directions(hops, near):
    one_way = gnncheck.Graph.from_networkx(nx.path_graph(6, nx.DiGraph))
    assert np.flatnonzero(locality._within_hops(one_way, 2, hops)).tolist() == near


def test_keys_of_one_type_move_together_and_others_come_first():
    keys = [("a", "x"), "b", "flag", ("a", "y"), "c"]
    of_a = [("a", "x"), ("a", "y")]
    assert symmetry._moved_keys(keys, set("abc"), reverse=True) == ["flag", "c", "b", *of_a]
    assert symmetry._moved_keys(keys, set("abc"), reverse=False) == ["flag", "b", "c", *of_a]


def test_an_ordinary_graph_can_be_connected_or_have_edges_from_outside_the_domain():
    schema = gnncheck.infer(lambda x, adj: adj @ x).schema
    rng = np.random.default_rng(0)
    for _ in range(20):
        graph = schema.ordinary_graph(7, rng, connected=True)
        assert schema.admits(graph)
        assert nx.is_connected(graph.to_networkx().to_undirected())

    looped = schema.ordinary_graph(7, rng, edges_as_in=gnncheck.Domain(self_loops="all"))
    assert looped.adjacency().diagonal().all()
