from itertools import combinations

import networkx as nx
import numpy as np
import pytest
from hypothesis import find, given, settings
from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument

import wl_definitions
from gnncheck.generators import hard_pairs
from gnncheck.generators.pairs import (
    cfi_pairs,
    cospectral_pairs,
    skip_link_pairs,
    strongly_regular_pairs,
    wl_tied_pairs,
)
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.basic import cycles
from gnncheck.reference.graphs.graph import Graph
from gnncheck.reference.isomorphism.refinement import wl_test

MATRICES = ["adjacency", "laplacian", "signless"]


def simple_networkx(pair):
    graphs = [graph.to_networkx() for graph in pair]
    assert all(type(graph) is nx.Graph and not nx.number_of_selfloops(graph) for graph in graphs)
    return graphs


def eigenvalues(graph, matrix):
    a = nx.to_numpy_array(graph)
    d = np.diag(a.sum(axis=0))
    return np.linalg.eigvalsh({"adjacency": a, "laplacian": d - a, "signless": d + a}[matrix])


def clique_counts(graph):
    return sorted(map(len, nx.find_cliques(graph)))


@pytest.mark.parametrize(
    "pairs", [wl_tied_pairs(max_nodes=13), skip_link_pairs(max_nodes=16), cfi_pairs(max_nodes=14)]
)
@given(st.data())
def test_tied_by_wl_and_not_isomorphic(pairs, data):
    g, h = simple_networkx(data.draw(pairs))
    assert wl_definitions.tied("wl", g, h)
    assert not nx.is_isomorphic(g, h)


@pytest.mark.parametrize("matrix", MATRICES)
@given(st.data())
def test_cospectral_and_not_isomorphic(matrix, data):
    g, h = simple_networkx(data.draw(cospectral_pairs(matrix, max_nodes=12)))
    assert eigenvalues(g, matrix) == pytest.approx(eigenvalues(h, matrix), abs=1e-9)
    assert not nx.is_isomorphic(g, h)


@pytest.mark.parametrize(
    ("pairs", "smallest"),
    [
        (wl_tied_pairs(), ["EwCW", "EhEG"]),
        (cfi_pairs(), ["EwCW", "EhEG"]),
        (cospectral_pairs(), ["EYOw", "ERUO"]),
        (cospectral_pairs("adjacency"), ["Ds_", "Dl?"]),
        (cospectral_pairs("signless"), ["Cs", "Cw"]),
    ],
)
def test_shrinks_to_the_smallest_pair(pairs, smallest):
    drawn = []

    def fails_from_the_tenth(pair):  # So that there is something to shrink.
        drawn.append(pair)
        return len(drawn) >= 10

    found = simple_networkx(find(pairs, fails_from_the_tenth))
    for text in smallest:
        assert any(nx.is_isomorphic(nx.from_graph6_bytes(text.encode()), g) for g in found)


def test_large_ties_are_regular_or_not():
    pairs = wl_tied_pairs(min_nodes=11, max_nodes=11, features=3)
    for regular in (True, False):
        g, h = find(pairs, lambda p, r=regular: r == (len({*p[0].degrees()}) == 1))
        assert g.x.tolist() == h.x.tolist() == [[1, 1, 1]] * 11


def test_small_pairs_are_listed_in_full():
    assert [len(hard_pairs.all_wl_tied_pairs(n)) for n in (5, 6, 7)] == [0, 4, 22]
    published = {
        "adjacency": [0, 2, 10, 110],
        "laplacian": [0, 0, 4, 130],
        "signless": [2, 4, 16, 102],
    }
    for matrix, counts in published.items():
        pairs = [hard_pairs.all_cospectral_pairs(n, matrix) for n in range(4, 8)]
        assert [len({g for pair in listed for g in pair}) for listed in pairs] == counts


def test_skip_links_on_41_nodes_are_the_ten_classes_of_the_csl_data_set():
    assert hard_pairs.distinct_skips(41) == [2, 3, 4, 5, 6, 9, 11, 12, 13, 16]


@pytest.mark.parametrize(
    ("graphs", "parameters"),
    [(hard_pairs.rook_and_shrikhande(), (6, 2, 2)), (hard_pairs.chang_graphs(), (12, 6, 4))],
)
def test_strongly_regular_and_not_isomorphic(graphs, parameters):
    for graph in graphs:
        a, (degree, if_linked, if_not) = graph.adjacency(), parameters
        expected = np.where(np.eye(len(a)), degree, np.where(a, if_linked, if_not))
        assert (a @ a == expected).all()
    for g, h in combinations(simple_networkx(graphs), 2):
        assert clique_counts(g) != clique_counts(h)


@settings(max_examples=10)
@given(strongly_regular_pairs() | cfi_pairs(tied_by="fwl2", max_nodes=20))
def test_pairs_that_only_fwl3_splits(pair):
    assert wl_definitions.tied("fwl2", *simple_networkx(pair))
    assert not wl_test(*pair, test="fwl3")


@pytest.mark.parametrize(("nodes", "tied"), [(3, ["wl"]), (5, ["wl", "fwl2", "fwl3"])])
def test_cfi_pairs_get_harder_with_treewidth(nodes, tied):
    g, h = hard_pairs.cfi_pair(Graph.from_networkx(nx.complete_graph(nodes)))
    assert [test for test in ("wl", "fwl2", "fwl3") if wl_test(g, h, test=test)] == tied
    assert [max(clique_counts(one)) for one in simple_networkx((g, h))] == [nodes, nodes - 1]


@pytest.mark.parametrize(
    "make",
    [
        lambda: wl_tied_pairs(max_nodes=5),
        lambda: wl_tied_pairs(min_nodes=9, max_nodes=8),
        lambda: wl_tied_pairs(features=0),
        lambda: cospectral_pairs("seidel"),
        lambda: cospectral_pairs(max_nodes=5),
        lambda: strongly_regular_pairs(max_nodes=15),
        lambda: cfi_pairs(tied_by="fwl2", max_nodes=15),
        lambda: cfi_pairs(tied_by="3-wl"),
    ],
)
def test_impossible_strategies_are_refused_at_once(make):
    with pytest.raises(InvalidArgument):
        make()


@pytest.mark.parametrize(
    "make",
    [
        lambda: hard_pairs.cfi_pair(cycles(3, 3)),
        lambda: hard_pairs.circular_skip_links(8, 4),
        lambda: hard_pairs.regular_pair(5, np.random.default_rng(0)),
        lambda: hard_pairs.switched_pair(9, np.random.default_rng(0)),
        lambda: hard_pairs.all_wl_tied_pairs(8),
    ],
)
def test_impossible_pairs_are_refused(make):
    with pytest.raises(InputError):
        make()
