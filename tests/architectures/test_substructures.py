import networkx as nx
import numpy as np
import pytest

from gnncheck.generators import hard_pairs
from gnncheck.properties.claims.beyond.gsn import connected_patterns, networkx_orbit_counts
from gnncheck.reference import Graph, InputError, edge_counts, orbit_counts
from gnncheck.reference.isomorphism import substructures

HOST = Graph.from_networkx(nx.gnp_random_graph(8, 0.55, seed=1))


@pytest.mark.parametrize("induced", [False, True])
def test_all_73_orbits_on_up_to_five_nodes_match_networkx(induced):
    patterns = connected_patterns(5)
    expected = np.hstack([networkx_orbit_counts(HOST, pattern, induced) for pattern in patterns])
    assert expected.shape == (8, 73)
    assert np.array_equal(orbit_counts(HOST, patterns, induced=induced), expected)


def test_the_ways_of_counting_large_graphs_give_the_same(monkeypatch):
    expected = orbit_counts(HOST, connected_patterns(4), induced=True)
    monkeypatch.setattr(substructures, "_PIECE", 3)
    monkeypatch.setattr(substructures, "_MOST_TABLE", 0)
    assert np.array_equal(orbit_counts(HOST, connected_patterns(4), induced=True), expected)


@pytest.mark.parametrize("pattern", ["triangle", "cycle4", "clique4", "path4", "star4"])
def test_an_edge_lies_in_the_copies_that_go_when_it_does(pattern):
    def copies(graph):
        return orbit_counts(graph, pattern).sum() // (3 if pattern == "triangle" else 4)

    lost = [copies(HOST) - copies(HOST.without_edges([e])) for e in range(HOST.num_edges)]
    assert edge_counts(HOST, pattern).tolist() == lost
    assert any(lost)


def test_rook_and_shrikhande_differ_in_cliques_of_four_only():
    totals = [
        orbit_counts(g, ["triangle", "clique4"]).sum(0) for g in hard_pairs.rook_and_shrikhande()
    ]
    assert (np.array(totals) // [3, 4]).tolist() == [[32, 8], [32, 0]]


def test_directions_loops_and_repeats_are_ignored():
    graph = Graph.from_edges(4, [(0, 1), (0, 1), (1, 2), (0, 2), (2, 2)], directed=True)
    assert orbit_counts(graph, "triangle").ravel().tolist() == [1, 1, 1, 0]
    assert edge_counts(graph, "triangle").tolist() == [1, 1, 1, 1, 0]


@pytest.mark.parametrize("n", [0, 1, 5])
def test_a_graph_with_no_edges_has_no_copies(n):
    assert np.array_equal(orbit_counts(Graph(n), "path3"), np.zeros((n, 2)))
    assert edge_counts(Graph(n), "path3").shape == (0,)


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("square", "not a pattern"),
        ("cycle2", "not a pattern"),
        ("clique9", "2 to 8 nodes"),
        ([], "at least one"),
        (hard_pairs.cycles(3, 3), "connected"),
        (Graph.from_edges(2, [(0, 1)], directed=True), "undirected"),
    ],
)
def test_a_bad_pattern_is_refused(pattern, cause):
    with pytest.raises(InputError, match=cause):
        orbit_counts(HOST, pattern)
