"""Each layer against its equation, written out plainly on dense matrices."""

import networkx as nx
import numpy as np
import pytest
import torch
from torch_geometric.transforms import AddLaplacianEigenvectorPE

from checks import built, ring
from gnncheck import reference as real
from gnncheck.reference import Graph, InputError
from gnncheck.reference.graphs.basic import cycles

N = 7
GRAPH = Graph.from_networkx(nx.gnp_random_graph(N, 0.4, seed=3, directed=True))
EDGES = torch.tensor(GRAPH.edge_index)
#: Row i holds the nodes with an edge to i.
A = torch.tensor(GRAPH.adjacency().T).double()
close = torch.testing.assert_close


def layer(kind, *sizes, **options):
    return built(lambda: kind(*sizes, **options)).double()


def normal(*shape):
    return torch.randn(*shape, dtype=torch.float64)


def test_the_ign_maps_come_in_the_documented_order():
    ign, x, ones = layer(real.IGNLayer, 1, 1), normal(N, N), torch.ones(N, N).double()
    vectors, scalars = [x.diag(), x.mean(1), x.mean(0)], [x.diag().mean(), x.mean()]
    maps = [x, x.T, *(v[:, None] * ones for v in vectors), *(v * ones for v in vectors)]
    maps += [v.diag() for v in vectors] + [s * m for m in (ones, torch.eye(N)) for s in scalars]
    expected = sum(w * m for w, m in zip(ign.weight.flatten(), maps, strict=True))
    close(ign(x[None, None])[0, 0], expected + ign.bias[0] + ign.bias[1] * torch.eye(N).double())


def test_ppgn():
    ppgn, x = layer(real.PPGNLayer, 3, 2), normal(N, N, 3)

    def linear(module, h):
        return h @ module.weight.T + module.bias

    left, right = (linear(m[2], linear(m[0], x).tanh()).tanh() for m in (ppgn.left, ppgn.right))
    expected = linear(ppgn.mix, torch.cat([x, torch.einsum("uwc,wvc->uvc", left, right)], -1))
    close(ppgn(x.movedim(-1, 0)[None])[0].movedim(0, -1), expected)


def test_ring():
    ring_layer, x = layer(real.RingLayer, 3, 1), normal(1, 3, N, N)
    (k1, k2), (first, second, third) = ring_layer.k, ring_layer.maps(x)[0]
    close(ring_layer(x)[0, 0], (k1 * first + k2 * second @ third).tanh())


def test_sparse_wl():
    sparse, h = layer(real.SparseWLLayer, 3, 2), normal(N, N, 3)
    first = sparse.first(1.5 * h + torch.einsum("uw,wvc->uvc", A, h))
    second = sparse.second(1.5 * h + torch.einsum("vw,uwc->uvc", A, h))
    close(sparse(h[None], EDGES)[0], sparse.merge(torch.cat([first, second], -1)))


@pytest.mark.parametrize("edges", [EDGES, EDGES[:, :2]], ids=["dense", "mean degree below 1"])
def test_smp(edges):
    smp, u = layer(real.SMPLayer, 3, 2), normal(N, N, 3)
    own = [
        smp.each_row(rows) + smp.all_rows(rows.mean(0)) + unit[:, None] * smp.own_row(rows.mean(0))
        for rows, unit in zip(u, torch.eye(N), strict=True)
    ]
    for i, row in enumerate(smp(u[None], edges)[0]):
        heard = sum((own[j] for j in edges[0, edges[1] == i]), torch.zeros(N, 2).double())
        total = own[i] + heard + smp.own_factor(own[i]) * smp.message_factor(heard)
        close(row, total / max(edges.shape[1] / N, 1))


def test_the_equivariant_set_layer_sums_within_each_set():
    sets, x = layer(real.EquivariantSetLayer, 3, 2), normal(5, 3)
    batch = torch.tensor([1, 0, 1, 1, 0])
    together = (batch[:, None] == batch).double()
    close(sets(x, batch), sets.own(x) + sets.total(together @ x))


def test_marking_a_neighbourhood_equals_marking_the_whole_graph():
    model, x, edges = layer(real.MarkedLinkPredictor, 3, 4, 2), normal(20, 3), ring(20)
    queries = torch.tensor([[0, 3, 5, 19], [2, 13, 5, 0]])
    for (u, v), score in zip(queries.T, model(x, edges, queries), strict=True):
        marks = (torch.arange(20) == u) | (torch.arange(20) == v)
        h = torch.cat([x, marks[:, None]], dim=1)
        for gin in model.layers:
            h = gin(h, edges)
        close(score, model.decoder(torch.cat([h[u] + h[v], h[u] * h[v]])))


def test_low_rank_attention_takes_memory_linear_in_the_nodes():
    attention, x = real.LowRankAttention(4, 2), torch.randn(3000, 4)
    with torch.profiler.profile(profile_memory=True) as profile:
        attention(x).sum().backward()
    assert max(event.self_cpu_memory_usage for event in profile.events()) <= 64 * len(x)


def encode(graph, k, **options):
    edges = torch.tensor(graph.edge_index)
    return real.laplacian_encoding(edges, graph.num_nodes, k, dtype=torch.float64, **options)


def test_laplacian_encodings_equal_pygs_up_to_sign():
    path = Graph.from_networkx(nx.path_graph(9))
    theirs = AddLaplacianEigenvectorPE(3, is_undirected=True)(path.to_pyg())
    overlaps = encode(path, 3).T.float() @ theirs.laplacian_eigenvector_pe
    close(overlaps.abs(), torch.eye(3), atol=1e-4, rtol=0)


@pytest.mark.parametrize("graph", [cycles(6), cycles(3, 4), Graph(3), Graph(1), Graph(0)], ids=str)
def test_encodings_are_orthonormal_eigenvectors_then_zeros(graph):
    n, vectors = graph.num_nodes, encode(graph, 8)
    found, padding = vectors.tensor_split([max(n - 1, 0)], dim=1)
    edges = torch.tensor(graph.edge_index)
    laplacian = real.shift_operator(edges, n, "normalized_laplacian", dtype=torch.float64)
    close(laplacian @ found, found * torch.linalg.eigvalsh(laplacian)[1:])
    close(found.T @ found, torch.eye(found.shape[1]).double())
    assert vectors.shape == (n, 8)
    assert not padding.any()


def test_projectors_cover_whole_eigenspaces_alone_and_in_a_batch():
    alone = real.eigenspace_projectors(ring(6), 6, 3, dtype=torch.float64)
    close(alone @ alone, alone)
    close(alone.diagonal(dim1=1, dim2=2).sum(1), torch.tensor([2.0, 2, 2]).double())
    edges, batch = torch.cat([ring(3), 3 + ring(6)], dim=1), torch.tensor([0] * 3 + [1] * 6)
    triangle, hexagon = real.eigenspace_projectors(edges, 9, 3, batch, dtype=torch.float64)
    close(hexagon, alone)
    expected = torch.zeros_like(alone)
    expected[:2, :3, :3] = torch.eye(3).double() - 1 / 3
    close(triangle, expected)
    with pytest.raises(InputError, match="max_memory"):
        real.eigenspace_projectors(ring(100), 100, 50, max_memory=0.001)


def test_signs_flip_by_graph_and_column_and_only_in_training():
    torch.manual_seed(0)
    signs = real.flip_signs(torch.ones(4, 50), torch.tensor([0, 0, 1, 1]))
    assert np.unique(signs).tolist() == [-1, 1]
    assert signs[0].equal(signs[1])
    assert not signs[0].equal(signs[2])
    model, x = layer(real.LaplacianGNN, 3, 4, 1), normal(7, 3)
    for training in True, False:
        answers = {model.train(training)(x, ring()).sum().item() for _ in range(8)}
        assert (len(answers) > 1) == training
