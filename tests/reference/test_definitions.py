"""The components against their definitions, other libraries, and the lectures' worked examples."""

from fractions import Fraction

import networkx as nx
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from torch_geometric.nn import TAGConv, aggr
from torch_geometric.utils import get_laplacian, to_dense_adj

from gnncheck.generators.strategies import graphs
from gnncheck.properties.claims.inputs import atlas_pairs
from gnncheck.properties.claims.lectures.isomorphism import spectrum_key
from gnncheck.reference import (
    DenseReadout,
    GATLayer,
    Graph,
    GraphFilter,
    InputError,
    color_refinement,
    degree_sequence,
    degree_test,
    fourier_basis,
    fourier_transform,
    graph_filter,
    inverse_fourier_transform,
    is_isomorphism,
    readout,
    shift_operator,
)
from gnncheck.reference.isomorphism.spectra import (
    characteristic_polynomial,
    polynomial_filter,
    spectral_test,
)
from gnncheck.reference.lectures.gat import ratio_attention
from gnncheck.reference.ops.aggregation import AGGREGATORS
from gnncheck.reference.ops.shift import SHIFTS

few = settings(max_examples=20)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@few
@given(graphs(min_nodes=3))
def test_shift_operators_agree_with_networkx_and_pyg(graph):
    n, edges = graph.num_nodes, torch.tensor(graph.edge_index)
    shift = {kind: shift_operator(edges, n, kind) for kind in SHIFTS}
    assert shift["adjacency"].tolist() == nx.to_numpy_array(graph.to_networkx()).tolist()
    assert (
        shift["laplacian"].tolist() == nx.laplacian_matrix(graph.to_networkx()).toarray().tolist()
    )
    index, weight = get_laplacian(edges, normalization="sym", num_nodes=n)
    torch.testing.assert_close(shift["normalized_laplacian"], to_dense_adj(index, None, weight)[0])
    assert torch.equal(shift["normalized_laplacian"], torch.eye(n) - shift["normalized_adjacency"])


@few
@given(graphs(min_nodes=3, directed=True, self_loops=True, features=2))
def test_the_filter_is_its_polynomial_for_dense_and_sparse_shifts(graph):
    x, edges = torch.tensor(graph.x), torch.tensor(graph.edge_index)
    weights = torch.rand(graph.num_edges, dtype=x.dtype)
    for kind in SHIFTS:
        layer = GraphFilter(2, 3, 3, kind).double()
        dense, sparse = (
            shift_operator(edges, len(x), kind, edge_weight=weights, sparse=sparse)
            for sparse in (False, True)
        )
        expected = sum(dense.matrix_power(k) @ x @ tap for k, tap in enumerate(layer.weight))
        torch.testing.assert_close(graph_filter(dense, x, layer.weight), expected)
        torch.testing.assert_close(graph_filter(sparse, x, layer.weight), expected)
        torch.testing.assert_close(layer(x, edges, weights), expected)


@few
@given(graphs(min_nodes=3, features=2))
def test_the_default_filter_is_pygs_tagconv(graph):
    x, edges = torch.tensor(graph.x), torch.tensor(graph.edge_index)
    theirs = TAGConv(2, 3, K=2, bias=False).double()
    ours = GraphFilter(2, 3).double()
    ours.weight.data = torch.stack([linear.weight.T for linear in theirs.lins])
    torch.testing.assert_close(ours(x, edges), theirs(x, edges))


def test_a_shift_gathers_along_the_edges_direction():
    assert shift_operator(torch.tensor([[0], [1]]), 2).tolist() == [[0, 0], [1, 0]]


def test_the_fourier_transform_inverts_and_needs_symmetry():
    path = torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])
    values, basis = fourier_basis(shift_operator(path, 3, "laplacian", sparse=True))
    torch.testing.assert_close(values, torch.tensor([0.0, 1, 3]))
    x = torch.randn(3)
    torch.testing.assert_close(inverse_fourier_transform(basis, fourier_transform(basis, x)), x)
    with pytest.raises(InputError, match="symmetric"):
        fourier_basis(shift_operator(path[:, :1], 3))
    with pytest.raises(InputError, match=r"the shift operator must have shape \[3, 3\]"):
        graph_filter(torch.eye(2), torch.ones(3, 1), torch.ones(1, 1, 1))


@pytest.mark.parametrize("dtype", [torch.long, torch.bfloat16])
def test_the_fourier_basis_takes_integers_and_half_precision(dtype):
    values, _ = fourier_basis(torch.tensor([[1, -1], [-1, 1]], dtype=dtype))
    assert values.tolist() == pytest.approx([0, 2], abs=1e-6)


@few
@given(graphs(min_nodes=3, max_nodes=6, directed=True, self_loops=True, features=3))
def test_untied_attention_follows_its_equation_node_by_node(graph):
    x, layer = torch.tensor(graph.x), GATLayer(3, 2, heads=2).double()
    y = layer(x, torch.tensor(graph.edge_index)).view(-1, 2, 2)
    for head, i in np.ndindex(2, len(x)):
        heard = x[[u for u, v in graph.edges() if v == i]]
        both = torch.stack([x[i].expand_as(heard), heard], dim=1) @ layer.score_weight[head]
        alpha = torch.nn.functional.leaky_relu(both.flatten(1) @ layer.att[head], 0.2).softmax(0)
        torch.testing.assert_close(y[i, head], alpha @ heard @ layer.weight[head])


def test_the_notes_ratio_divides_by_zero_only_when_scores_cancel():
    target = torch.tensor([0, 0, 1, 1])
    alpha = ratio_attention(torch.tensor([1.0, -5, 1, 3]), target, 2)
    assert alpha[:2].isnan().all()
    torch.testing.assert_close(alpha[2:], torch.tensor([0.25, 0.75]).softmax(0))


@pytest.mark.parametrize("kind", AGGREGATORS)
def test_readouts_agree_with_pyg_even_on_empty_graphs(kind):
    x, batch = torch.randn(9, 3) - 2, torch.tensor([0, 0, 0, 0, 2, 3, 3, 3, 3])
    theirs = getattr(aggr, f"{kind.title()}Aggregation")()
    torch.testing.assert_close(readout(x, batch, kind, 5), theirs(x, batch, dim_size=5))


def test_the_median_of_an_even_count_is_the_lower_middle_value():
    assert readout(torch.tensor([[4.0], [1], [3], [2]]), aggr="median").item() == 2


def test_a_maximum_of_zero_gets_its_whole_gradient():
    x = torch.tensor([[0.0], [-1]], requires_grad=True)
    readout(x, aggr="max").backward()
    assert x.grad.tolist() == [[1], [0]]


def test_a_half_precision_mean_of_many_nodes_does_not_overflow():
    assert readout(torch.full((5000, 1), 100, dtype=torch.half), aggr="mean").item() == 100


def test_the_dense_readout_lists_features_node_by_node():
    layer = DenseReadout(2, 2, 1, activation=torch.neg)
    layer.weight.data = torch.tensor([[1000.0, 100, 10, 1]])
    assert layer(torch.tensor([[1.0, 2], [3, 4]])).item() == -1234


def test_the_isomorphism_checker_takes_names_directions_and_multiplicities():
    letters, numbers = nx.path_graph("abc"), nx.path_graph(3)
    assert is_isomorphism(letters, numbers, {"a": 2, "b": 1, "c": 0})
    assert not is_isomorphism(letters, numbers, {"a": 1, "b": 0, "c": 2})
    assert not is_isomorphism(Graph(2), Graph(2), [0, 0])
    assert not is_isomorphism(Graph(1), Graph(2), [0])
    arc = Graph.from_edges(2, [(0, 1)], directed=True)
    assert not is_isomorphism(arc, arc, torch.tensor([1, 0]))
    assert not is_isomorphism(arc, Graph.from_edges(2, [(0, 1)] * 2, directed=True), [0, 1])


@pytest.mark.parametrize(
    ("mapping", "message"),
    [([0], "1 entries, but the graph has 2"), ([0, 2], "names node 2"), ({0: 0, 5: 1}, "no entry")],
)
def test_a_malformed_mapping_is_named(mapping, message):
    with pytest.raises(InputError, match=message):
        is_isomorphism(Graph(2), Graph(2), mapping)


def test_worked_example_the_path():
    refinement = color_refinement(nx.path_graph(3))
    assert [colours.tolist() for (colours,) in refinement.history] == [[0, 0, 0], *[[0, 1, 0]] * 2]


def test_worked_example_two_numberings_of_a_molecule():
    bonds = [(0, 1), (1, 2), (2, 3), (1, 4), (1, 5), (2, 6), (2, 7)]
    molecule = Graph.from_edges(8, bonds).with_node(label=list("FCCOHHHH"))
    refinement = color_refinement(molecule, molecule.relabel([5, 7, 0, 2, 6, 1, 4, 3]))
    histograms = [refinement.histograms(t) for t in range(refinement.rounds + 1)]
    assert [len(first) for first, _ in histograms] == [4, 5, 6, 6]
    assert all(first == second for first, second in histograms)


def test_worked_example_the_cospectral_pair():
    assert spectral_test("EYOw", "ERUO")
    assert not degree_test("EYOw", "ERUO")
    assert degree_sequence("EYOw") == (1, 2, 2, 3, 3, 3)
    assert degree_sequence("ERUO") == (2, 2, 2, 2, 2, 4)


def test_degrees_split_both_cospectral_pairs_on_6_nodes_and_miss_38_on_7():
    pairs = [(g.num_nodes, degree_test(g, h)) for g, h in atlas_pairs(7, sharing=spectrum_key)]
    assert [tied for n, tied in pairs if n <= 6] == [False, False]
    assert pairs.count((7, True)) == 38


def test_adjacency_spectra_first_tie_on_5_nodes():
    pairs = atlas_pairs(5, sharing=lambda g: tuple(characteristic_polynomial(g, "adjacency")))
    assert [g.num_nodes for g, _ in pairs] == [5]


def test_the_filter_is_blind_to_multiplicities():
    assert not polynomial_filter(characteristic_polynomial("CC"), "CQ").any()
    assert not polynomial_filter(characteristic_polynomial("CQ"), "CC").any()
    assert not spectral_test("CC", "CQ")


def test_half_is_no_injective_epsilon_for_power_codes():
    def update(own, neighbours):
        return Fraction(3, 2) * Fraction(1, 4) ** own + sum(Fraction(1, 4) ** c for c in neighbours)

    assert update(0, [2, 2]) == update(1, [0, 1]) == Fraction(13, 8)
