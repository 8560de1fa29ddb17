from math import comb

import networkx as nx
import numpy as np
import pytest

from gnncheck.generators import hard_pairs
from gnncheck.properties.claims.beyond.gsn import connected_patterns, networkx_orbit_counts
from gnncheck.reference import Graph, InputError, edge_counts, orbit_counts
from gnncheck.reference.graphs.basic import cycles
from gnncheck.reference.isomorphism import substructures, walks

HOST = Graph.from_networkx(nx.gnp_random_graph(8, 0.55, seed=1))


@pytest.mark.parametrize("induced", [False, True])
def test_all_73_orbits_on_up_to_five_nodes_match_networkx(induced):
    patterns = connected_patterns(5)
    expected = np.hstack([networkx_orbit_counts(HOST, pattern, induced) for pattern in patterns])
    assert expected.shape == (8, 73)
    assert np.array_equal(orbit_counts(HOST, patterns, induced=induced), expected)


def test_the_search_in_large_graphs_gives_the_same(monkeypatch):
    patterns = ["cycle5", "triangle", "path5", "triangle"]
    expected = np.hstack([orbit_counts(HOST, pattern, induced=True) for pattern in patterns])
    monkeypatch.setattr(substructures, "_PIECE", 3)
    monkeypatch.setattr(substructures, "_MOST_TABLE", 0)
    assert np.array_equal(orbit_counts(HOST, patterns, induced=True), expected)


@pytest.mark.parametrize("induced", [False, True])
@pytest.mark.parametrize("limits", [{}, {"_MOST_DENSE": 0, "_PIECE": 5, "_MOST_KEPT": 9}])
def test_walks_give_the_counts_that_a_search_finds(induced, limits, monkeypatch):
    rng, patterns = np.random.default_rng(0), connected_patterns(4)
    hosts = [
        Graph.from_edges(n, rng.integers(n, size=(edges, 2)), directed=True)
        for n, edges in [(1, 2), (4, 0), (5, 6), (12, 70), (30, 60), (140, 900)]
    ]
    with monkeypatch.context() as patch:
        patch.setattr(substructures, "_MOST_BY_WALKS", 0)
        expected = [orbit_counts(host, patterns, induced=induced) for host in hosts]
    for name, value in limits.items():
        monkeypatch.setattr(walks, name, value)
    for host, counts in zip(hosts, expected, strict=True):
        assert np.array_equal(orbit_counts(host, patterns, induced=induced), counts)
        assert np.array_equal(orbit_counts(host, patterns[:3], induced=induced), counts[:, :4])


@pytest.mark.parametrize("n", [128, 140])
def test_the_largest_counts_are_exact(n):
    counts = orbit_counts(nx.complete_graph(n), ["clique4", "cycle4", "star4"])
    assert (counts == comb(n - 1, 3) * np.array([1, 3, 1, 3])).all()


def test_a_hub_has_too_many_stars_to_list():
    star = Graph.from_edges(10**5 + 1, [(0, leaf + 1) for leaf in range(10**5)])
    assert orbit_counts(star, "star4")[:2].tolist() == [[comb(10**5, 3), 0], [0, comb(99_999, 2)]]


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
        (cycles(3, 3), "connected"),
        (Graph.from_edges(2, [(0, 1)], directed=True), "undirected"),
    ],
)
def test_a_bad_pattern_is_refused(pattern, cause):
    with pytest.raises(InputError, match=cause):
        orbit_counts(HOST, pattern)
