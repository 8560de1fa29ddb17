"""The tests that people write by hand, for gnncheck to be measured against."""

import copy
import inspect
import time
from contextlib import suppress

import networkx as nx
import torch
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from hypothesis_networkx import graph_builder
from torch_geometric.data import Batch, Data
from torch_geometric.utils import to_dense_adj, to_dense_batch

QUIET = settings(deadline=None, database=None, suppress_health_check=list(HealthCheck))


def networkx_graphs(max_nodes=30):
    return graph_builder(graph_type=nx.Graph, min_nodes=1, max_nodes=max_nodes)


def edge_index_of(graph):
    edges = torch.tensor(list(graph.edges), dtype=torch.long).reshape(-1, 2).T
    return torch.cat([edges, edges.flip(0)], dim=1)


def permutation_test(model, features=4, examples=100, max_nodes=30, number=0):
    """One law, on hypothesis-networkx's graphs."""

    @seed(number)
    @settings(QUIET, max_examples=examples, phases=[Phase.generate])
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


def with_features(graph):
    edges = graph.number_of_edges()
    return Data(
        x=torch.randn(len(graph), 4),
        edge_index=edge_index_of(graph),
        edge_attr=torch.randn(edges, 3).repeat(2, 1),
        edge_weight=(torch.rand(edges) + 0.1).repeat(2),
    )


def call(model, level, *graphs):
    """The adapter that the author of these tests would write."""
    data = Batch.from_data_list([graph.clone() for graph in graphs])
    names = inspect.signature(model.forward).parameters
    known = {**data.to_dict(), "data": data}
    if "mask" in names:
        known["x"], known["mask"] = to_dense_batch(data.x, data.batch)
        known["adj"] = to_dense_adj(data.edge_index, data.batch)
    elif "adj" in names:
        known["adj"] = to_dense_adj(data.edge_index, max_num_nodes=data.num_nodes)[0]
    tensors = [value for value in known.values() if isinstance(value, torch.Tensor)]
    before = [tensor.clone() for tensor in tensors]
    output = model(**{name: known[name] for name in names})
    assert all(map(torch.equal, tensors, before))
    return output[known["mask"]] if "mask" in names and level == "node" else output


def assert_laws(model, level, structure, mate):
    """Nine of the default laws, with ``allclose`` in the model's own dtype."""

    def close(a, b):
        assert a.shape == b.shape
        assert torch.allclose(a, b, atol=1e-5)

    graph, mate, unused = with_features(structure), with_features(mate), copy.deepcopy(model)
    output = call(model, level, graph)
    assert len(output) == (graph.num_nodes if level == "node" else 1)
    assert output.isfinite().all()
    gradients = torch.autograd.grad(output.sum(), list(model.parameters()), allow_unused=True)
    assert all(each is None or each.isfinite().all() for each in gradients)
    close(call(model, level, graph), output)
    close(call(model, level, mate), call(unused, level, mate))
    order = torch.randperm(graph.num_nodes)
    close(call(model, level, graph.subgraph(order)), output[order] if level == "node" else output)
    close(call(model, level, graph.edge_subgraph(torch.randperm(graph.num_edges))), output)
    close(call(model, level, graph, mate)[: len(output)], output)


def one_random_graph(model, level, number):
    """The nodes in the counterexample, or None if all laws held."""
    torch.manual_seed(number)
    graph, mate = (nx.gnp_random_graph(n, 0.3, seed=number) for n in (12, 9))
    try:
        assert_laws(copy.deepcopy(model), level, graph, mate)
    except Exception:
        return len(graph) + len(mate)
    return None


class OutOfTime(BaseException):
    """Not an Exception, which Hypothesis would take for a failure."""


def hypothesis_networkx(model, level, number, seconds):
    """The nodes in the smallest counterexample found in the time given, or None."""
    sizes, deadline = [], time.process_time() + seconds

    @seed(number)
    @settings(QUIET, max_examples=10**6, report_multiple_bugs=False)
    @given(networkx_graphs(), networkx_graphs())
    def test(graph, mate):
        if time.process_time() > deadline:
            raise OutOfTime
        torch.manual_seed(number)
        try:
            assert_laws(copy.deepcopy(model), level, graph, mate)
        except Exception:
            sizes.append(len(graph) + len(mate))
            raise

    with suppress(Exception, OutOfTime):
        test()
    return min(sizes, default=None)
