import networkx as nx
import numpy as np
import pytest

from gnncheck.generators.families import atlas
from gnncheck.generators.hard_pairs import chang_graphs
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.basic import cycles
from gnncheck.reference.graphs.graph import Graph
from gnncheck.reference.isomorphism import spectra
from gnncheck.reference.isomorphism.ties import tie_classes


@pytest.mark.parametrize("matrix", spectra.MATRICES)
@pytest.mark.parametrize("nodes", [1, 2, 7, 11, 12, 25])
def test_moments_equal_traces_in_python_integers(matrix, nodes):
    for density, directed in ((0.4, False), (0.4, True), (1, False)):
        graph = nx.gnp_random_graph(nodes, density, seed=nodes, directed=directed)
        a = nx.to_numpy_array(graph, dtype=int)
        d = np.diag(a.sum(axis=0))
        m = {"adjacency": a, "laplacian": d - a, "signless": d + a}[matrix].astype(object)
        power, expected = m, [nodes]
        for _ in range(nodes):
            expected.append(power.trace())
            power = power @ m
        assert spectra.spectral_moments(graph, matrix) == expected


@pytest.mark.parametrize(
    ("matrix", "published"),
    [("adjacency", [0, 2, 10, 110]), ("laplacian", [0, 0, 4, 130]), ("signless", [2, 4, 16, 102])],
)
def test_published_counts_of_cospectral_graphs(matrix, published):
    sizes = [np.bincount(tie_classes(atlas(n), f"{matrix}-spectrum")) for n in range(4, 8)]
    assert [counts[counts > 1].sum() for counts in sizes] == published


@pytest.mark.parametrize("matrix", spectra.MATRICES)
def test_spectra_that_differ_only_in_high_moments(matrix):
    graphs = [cycles(30, 30), cycles(60), cycles(30, 30), *chang_graphs()[:2]]
    assert tie_classes(graphs, f"{matrix}-spectrum").tolist() == [0, 1, 0, 2, 2]
    assert not spectra.spectral_test(*graphs[:2], matrix)
    assert spectra.spectral_test(*graphs[3:], matrix)


def test_polynomial_and_its_filter():
    assert spectra.characteristic_polynomial(nx.path_graph(3)) == [0, 3, -4, 1]
    of_path = spectra.characteristic_polynomial("Ch")
    assert not spectra.polynomial_filter(of_path, "Ch").any()
    assert spectra.polynomial_filter(of_path, "Cs").any()


def test_sizes_and_bad_input():
    assert spectra.spectral_test(Graph(0), Graph(0))
    assert not spectra.spectral_test(Graph(1), Graph(2))
    with pytest.raises(InputError, match="choose from"):
        spectra.spectral_test("Bw", "Bw", "seidel")
    with pytest.raises(InputError, match="GB"):
        spectra.characteristic_polynomial(Graph(100_000))
    with pytest.raises(InputError, match="no rounds"):
        tie_classes(["Bw"], "laplacian-spectrum", rounds=2)
