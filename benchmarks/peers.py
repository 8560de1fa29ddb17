"""The tests that people write by hand, for gnncheck to be measured against."""

import networkx as nx
import torch
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from hypothesis_networkx import graph_builder


def networkx_graphs(max_nodes=30):
    return graph_builder(graph_type=nx.Graph, min_nodes=1, max_nodes=max_nodes)


def edge_index_of(graph):
    edges = torch.tensor(list(graph.edges), dtype=torch.long).reshape(-1, 2).T
    return torch.cat([edges, edges.flip(0)], dim=1)


def permutation_test(model, features=4, examples=100, max_nodes=30, number=0):
    """One law, on hypothesis-networkx's graphs."""

    @seed(number)
    @settings(
        max_examples=examples,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(networkx_graphs(max_nodes), st.data())
    def test(graph, data):
        n, edge_index = len(graph), edge_index_of(graph)
        order = torch.tensor(data.draw(st.permutations(range(n))))
        x = torch.randn(n, features)
        with torch.no_grad():
            before = model(x, edge_index)
            after = model(x[order], order.argsort()[edge_index])
        assert torch.allclose(after, before[order], atol=1e-4)

    test()
