from collections import Counter

import networkx as nx
import numpy as np
import pytest
from scipy import sparse

import wl_definitions
from gnncheck.generators import hard_pairs
from gnncheck.generators.families import atlas
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.collection import Collection
from gnncheck.reference.graphs.graph import Graph
from gnncheck.reference.graphs.palette import combine, number_rows
from gnncheck.reference.isomorphism import colourings, refinement, ties
from gnncheck.reference.isomorphism.refinement import color_refinement, refine, wl_test
from gnncheck.reference.isomorphism.ties import tie_classes

TESTS = list(colourings.RULES)
KINDS = [nx.Graph, nx.DiGraph, nx.MultiGraph, nx.MultiDiGraph]


def messy_graph(rng, nodes, kind, labels):
    """With loops, isolated nodes, and whatever else its kind allows."""
    graph = kind()
    graph.add_nodes_from((v, {"label": f"L{rng.integers(labels)}"}) for v in range(nodes))
    graph.add_edges_from(rng.integers(nodes, size=(rng.integers(2 * nodes), 2)).tolist())
    return graph


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("test", TESTS)
def test_every_round_gives_the_partition_of_the_definition(test, kind):
    rng = np.random.default_rng(0)
    for nodes in (1, 3, 5):
        graphs = [messy_graph(rng, nodes, kind, labels=1 + k % 2) for k in range(8)]
        ours = refine(colourings.RULES[test], Collection.of(graphs), None)
        for (codes, _), expected in zip(ours, wl_definitions.refine(test, graphs), strict=False):
            assert number_rows(codes.ravel()).tolist() == [c for g in expected for c in g.values()]


@pytest.mark.parametrize("rounds", [0, 1, 2, 4, None])
@pytest.mark.parametrize("test", TESTS)
def test_classes_of_a_collection_are_those_of_the_definition(test, rounds, monkeypatch):
    monkeypatch.setattr(ties, "_BATCH_BYTES", 5000)  # Ties must be found across batches.
    rng = np.random.default_rng(1)
    graphs = [g for pair in hard_pairs.all_wl_tied_pairs(6) for g in pair]
    graphs += [*atlas(0), *atlas(3), *atlas(4), *atlas(5)[10:20]]
    graphs += [g.relabel(rng.permutation(g.num_nodes)) for g in graphs[::3]]
    graphs = [graphs[place] for place in rng.permutation(len(graphs))]
    expected = wl_definitions.classes(test, [g.to_networkx() for g in graphs], rounds)
    assert tie_classes(graphs, test, rounds=rounds).tolist() == expected


@pytest.mark.parametrize(
    ("pair", "first_to_split"),
    [
        (("Ch", "Cs"), "wl"),
        (("EwCW", "EhEG"), "distance-wl"),
        (("IhEGGC@_G", "Ihe?GC@@G"), "distance-wl"),
        (("E{Sw", "EFz_"), "local-wl2"),
        (hard_pairs.rook_and_shrikhande(), "fwl3"),
    ],
)
def test_known_pairs(pair, first_to_split):
    expected = [place < TESTS.index(first_to_split) for place in range(len(TESTS))]
    assert [wl_test(*pair, test=test) for test in TESTS] == expected
    assert [tie_classes(pair, test)[1] == 0 for test in TESTS] == expected


@pytest.mark.parametrize("rounds", [0, 1, 2, None])
@pytest.mark.parametrize("bits", [1, 3, 6])
def test_wl_ties_nothing_through_a_collision_of_codes(rounds, bits, monkeypatch):
    rng = np.random.default_rng(bits)
    graphs = [messy_graph(rng, 3 + k % 2, nx.MultiDiGraph, labels=1 + k % 3) for k in range(150)]
    graphs += graphs[::5]
    expected = wl_definitions.classes("wl", graphs, rounds)
    monkeypatch.setattr(refinement, "combine", lambda *codes: combine(*codes) >> (64 - bits))
    monkeypatch.setattr(ties, "_PROVED_AT_ONCE", 7)
    assert tie_classes(graphs, rounds=rounds).tolist() == expected
    if rounds != 0:
        monkeypatch.setattr(ties, "proves_ties", lambda *_: True)
        assert tie_classes(graphs, rounds=rounds).tolist() != expected


@pytest.mark.parametrize("rounds", [0, 1, 2, 50, None])
def test_true_ties_are_proved_without_the_slow_definition(rounds, monkeypatch):
    monkeypatch.delattr(ties, "wl_classes")
    graphs = [g for pair in hard_pairs.all_wl_tied_pairs(6) for g in pair]
    graphs += [Graph(0), Graph(0), nx.path_graph(30), nx.path_graph(30)]
    classes = tie_classes(graphs, rounds=rounds)
    assert (classes[::2] == classes[1::2]).all()


def test_a_difference_that_takes_many_rounds():
    path = nx.path_graph(400)
    other = nx.disjoint_union(nx.path_graph(397), nx.cycle_graph(3))
    assert wl_test(path, other, rounds=190)
    assert not wl_test(path, other)
    assert tie_classes([path, other, path]).tolist() == [0, 1, 0]
    assert tie_classes([path, other], rounds=190).tolist() == [0, 0]


def test_the_paths_for_large_graphs_agree_with_the_definition(monkeypatch):
    monkeypatch.setattr(colourings, "_WORTH_IMPORTING_SCIPY", 0)
    monkeypatch.setattr(colourings, "_EXACT_TERMS", 3)
    rng = np.random.default_rng(2)
    for test, nodes in (("wl", 30), ("distance-wl", 70), ("fwl2", 8)):
        graphs = [messy_graph(rng, nodes, nx.MultiDiGraph, labels=1) for _ in range(2)]
        *_, (codes, _) = refine(colourings.RULES[test], Collection.of(graphs), 1)
        *_, expected = wl_definitions.refine(test, graphs, 1)
        assert number_rows(codes.ravel()).tolist() == [c for g in expected for c in g.values()]


def test_products_of_the_largest_limbs_do_not_round():
    terms, largest = 3 * colourings._EXACT_TERMS + 1, 2**colourings._LIMB_BITS - 1
    row = np.full((1, terms), float(largest))
    assert int(colourings._exact_product(row, row.T)[0, 0]) == terms * largest**2


def test_history_of_the_three_node_path():
    result = color_refinement(nx.path_graph(3))
    assert [one[0].tolist() for one in result.history] == [[0, 0, 0], [0, 1, 0], [0, 1, 0]]
    assert (result.rounds, result.stable) == (2, True)
    assert result.histograms() == result.histograms(50) == [Counter({0: 2, 1: 1})]
    cut_short = color_refinement(nx.path_graph(9), rounds=1)
    assert (cut_short.rounds, cut_short.stable) == (1, False)
    with pytest.raises(InputError, match="stopped after 1"):
        cut_short.after(2)


def test_one_palette_serves_all_graphs():
    first, second = color_refinement(nx.complete_graph(4), nx.cycle_graph(4)).histograms()
    assert not first.keys() & second.keys()


def labelled_edge(*labels):
    return Graph.from_edges(2, [(0, 1)]).with_node(x=np.array(labels))


@pytest.mark.parametrize(
    ("one", "other", "tied"),
    [
        ([1, 2], [2, 1], True),
        ([1, 2], [2.0, 1.0], True),
        ([1, 2], ["1", "2"], False),
        ([0.0, np.nan], [-np.nan, -0.0], True),
        ([1.0, 1.0], [1.0, 1 + 1e-15], False),
        ([2**60, 0], [float(2**60), 0.0], True),
        ([2**60 + 1, 0], [float(2**60), 0.0], False),
        (["C", "Cl"], ["Cl", "C"], True),
        ([[1, 0], [0, 1]], [[1, 1], [0, 0]], False),
    ],
)
def test_labels_are_compared_exactly(one, other, tied):
    assert wl_test(labelled_edge(*one), labelled_edge(*other)) == tied
    assert wl_test(labelled_edge(*one), labelled_edge(*other), labels=False)


def test_which_attribute_is_the_label():
    g, h = nx.path_graph("abc"), nx.path_graph([(0, 1), "x", 7])
    g.nodes["a"]["atom"] = h.nodes["x"]["atom"] = "O"
    assert wl_test(g, h)
    assert not wl_test(g, h, labels="atom")
    with pytest.raises(InputError, match="no attribute 'element'"):
        wl_test(g, h, labels="element")
    with pytest.raises(InputError, match="only some"):
        wl_test(labelled_edge(1, 2), nx.path_graph(2))


def test_every_form_of_a_graph_gives_one_result():
    graph = nx.gnp_random_graph(12, 0.2, seed=3, directed=True)
    expected = color_refinement(Graph.from_networkx(graph)).colours[0].tolist()
    backwards = nx.relabel_nodes(graph, {v: 11 - v for v in graph})
    renamed = nx.relabel_nodes(graph, str)
    matrix = nx.to_scipy_sparse_array(graph).T
    for form in (
        graph,
        backwards,
        renamed,
        graph.subgraph(graph),
        matrix,
        sparse.coo_array(matrix),
    ):
        assert color_refinement(form).colours[0].tolist() == expected


def test_a_graph_too_large_is_refused_with_the_memory_it_needs():
    big = nx.path_graph(2000)
    for call in (lambda: wl_test(big, big, test="fwl3"), lambda: tie_classes([big], "fwl3")):
        with pytest.raises(InputError, match=r"2,000 nodes would need about \d+\.\d GB"):
            call()


@pytest.mark.parametrize("options", [{"test": "3-wl"}, {"rounds": -1}, {"rounds": 1.5}])
def test_bad_options(options):
    for call in (wl_test, lambda *pair, **rest: tie_classes(pair, **rest)):
        with pytest.raises(InputError):
            call("Bw", "Bg", **options)
