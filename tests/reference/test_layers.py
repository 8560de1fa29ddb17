"""What every reference layer owes its user: gradients, batches, dtypes, devices and errors."""

import copy
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from torch import nn
from torch.func import functional_call
from torch.utils._python_dispatch import TorchDispatchMode

import gnncheck
from gnncheck.generators.families import random_graph
from gnncheck.generators.strategies import graphs
from gnncheck.reference import (
    GIN,
    AggregationReadout,
    DenseReadout,
    GATLayer,
    GINLayer,
    GNNLayer,
    Graph,
    GraphFilter,
    InputError,
    fourier_transform,
    shift_operator,
)
from gnncheck.reference.ops import neighbour_sum
from gnncheck.reference.ops.aggregation import AGGREGATORS
from gnncheck.reference.ops.shift import SHIFTS

NODES = 5
GRAPH = Graph.from_edges(NODES, [(0, 1), (1, 2), (0, 2), (2, 3)])


def gin_layer(**options):
    return GINLayer(nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2)), **options)


ON_EDGES = {
    **{f"filter-{shift}": partial(GraphFilter, 3, 2, shift=shift) for shift in SHIFTS},
    "gnn": partial(GNNLayer, 3, 4),
    "gat": partial(GATLayer, 3, 2),
    "gat-heads": partial(GATLayer, 3, 2, 3, activation=torch.tanh),
    "gat-tied-mean": partial(GATLayer, 3, 2, 2, concat=False, tied=True),
    "gin-layer": partial(gin_layer, eps=0.3),
    "gin-learned": partial(gin_layer, train_eps=True),
    "gin-mean": partial(gin_layer, aggr="mean"),
    "gin-max": partial(gin_layer, aggr="max"),
    "gin": partial(GIN, 3, 8, 2, 2),
}
READOUTS = {f"readout-{aggr}": partial(AggregationReadout, 3, 2, aggr) for aggr in AGGREGATORS}
LAYERS = {**ON_EDGES, **READOUTS, "dense": partial(DenseReadout, NODES, 3, 2)}


def make(name, dtype=torch.float64, device="cpu"):
    torch.manual_seed(0)
    return LAYERS[name]().to(device, dtype)


def arguments(name, graph=GRAPH, dtype=torch.float64, device="cpu"):
    x = np.random.default_rng(0).normal(size=(graph.num_nodes, 3))
    x = torch.tensor(x, dtype=dtype, device=device, requires_grad=True)
    return (x, torch.tensor(graph.edge_index, device=device)) if name in ON_EDGES else (x,)


def output_and_gradients(layer, inputs):
    y = layer(*inputs)
    return [y, *torch.autograd.grad(y.sin().sum(), [inputs[0], *layer.parameters()])]


@pytest.fixture
def large_path(monkeypatch):
    """Call it to send even tiny graphs the way of large ones."""
    return lambda: monkeypatch.setattr(neighbour_sum, "MOST_STORED", 8)


@pytest.mark.parametrize("name", [*ON_EDGES, *READOUTS])
def test_it_passes_the_checker(name):
    report = gnncheck.check(make(name, torch.float32))
    assert report.ok, report


def test_the_dense_readout_fails_permutation_alone():
    results = gnncheck.check(make("dense", torch.float32)).to_dict()["results"]
    assert [r["law"] for r in results if r["status"] not in ("passed", "skipped")] == [
        "permutation"
    ]
    (failure,) = (result for result in results if result["status"] == "failed")
    assert {graph["num_nodes"] for graph in failure["counterexample"]["graphs"]} == {NODES}


@pytest.mark.parametrize("name", LAYERS)
def test_gradcheck(name, device):
    layer, (x, *rest) = make(name, device=device), arguments(name, device=device)
    weights = dict(layer.named_parameters())

    def call(x, *values):
        return functional_call(layer, dict(zip(weights, values, strict=True)), (x, *rest))

    assert torch.autograd.gradcheck(call, (x, *weights.values()), nondet_tol=1e-12)


@pytest.mark.parametrize("name", ON_EDGES)
def test_large_graphs_get_the_same_outputs_and_gradients(name, large_path):
    layer = make(name)
    inputs = arguments(
        name, Graph.from_edges(6, [(4, 0), (0, 1), (0, 1), (2, 2), (3, 1)], directed=True)
    )
    expected = output_and_gradients(layer, inputs)
    large_path()
    torch.testing.assert_close(output_and_gradients(layer, inputs), expected)


def test_large_graphs_have_second_derivatives(large_path):
    large_path()
    layer, (x, edges) = make("gat-heads"), arguments("gat-heads")
    assert torch.autograd.gradgradcheck(lambda x: layer(x, edges), (x,))


@pytest.mark.parametrize("name", ["gat-heads", "gnn", "gin-layer"])
def test_large_graphs_take_vmap_and_forward_derivatives(name, large_path):
    layer, (x, edges) = make(name), arguments(name)

    def transformed():
        call = partial(layer, edge_index=edges)
        return torch.vmap(call)(torch.stack([x, x.cos()])), torch.func.jvp(call, (x,), (x.sin(),))

    expected = transformed()
    large_path()
    torch.testing.assert_close(transformed(), expected)


def test_large_graphs_take_an_activation_in_place(large_path):
    layer, inputs = GATLayer(3, 2, activation=torch.tanh_).double(), arguments("gat")
    expected = output_and_gradients(layer, inputs)
    large_path()
    torch.testing.assert_close(output_and_gradients(layer, inputs), expected)


def test_a_width_may_be_a_numpy_integer():
    assert GATLayer(np.int64(3), np.int64(2)).weight.shape == (1, 3, 2)


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
def test_cpu_and_cuda_agree(name):
    here = make(name)
    there = copy.deepcopy(here).cuda()
    sizes = {"min_nodes": NODES, "max_nodes": NODES} if name == "dense" else {"max_nodes": 40}

    @settings(max_examples=30)
    @given(graphs(directed=True, self_loops=True, **sizes))
    def agree(graph):
        expected = output_and_gradients(here, arguments(name, graph))
        found = output_and_gradients(there, arguments(name, graph, device="cuda"))
        torch.testing.assert_close(found, expected, check_device=False)

    agree()


class Results(TorchDispatchMode):
    """Records the device and size of every tensor that an operation makes."""

    def __init__(self):
        super().__init__()
        self.devices, self.largest = set(), 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and result.ndim:
            self.devices.add(result.device.type)
            self.largest = max(self.largest, result.numel())
        return result


@pytest.mark.parametrize("name", LAYERS)
def test_no_tensor_is_made_on_a_fixed_device(name):
    layer, inputs = make(name, device="meta"), arguments(name, device="meta")
    with Results() as results:
        output_and_gradients(layer, inputs)
    assert results.devices == {"meta"}


@pytest.mark.parametrize("name", ON_EDGES)
def test_no_square_matrix_is_built(name):
    n = 2000
    ring = Graph.from_edges(n, [(v, (v + 1) % n) for v in range(n)])
    layer, inputs = make(name), arguments(name, ring)
    with Results() as results:
        output_and_gradients(layer, inputs)
    assert n <= results.largest <= 20 * n


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_every_dtype_gives_about_the_float64_answer(dtype, large, large_path):
    if large:
        large_path()
    for name in LAYERS:
        found = output_and_gradients(make(name, dtype), arguments(name, dtype=dtype))
        assert {tensor.dtype for tensor in found} == {dtype}
        exact = make(name)(*arguments(name))
        assert (found[0] - exact).abs().max() < 10 * torch.finfo(dtype).eps * exact.abs().max()


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("name", ["gat-heads", "gnn", "gin"])
def test_autocast(name, large, large_path):
    if large:
        large_path()
    layer, inputs = make(name, torch.float32), arguments(name, dtype=torch.float32)
    with torch.autocast("cpu"):
        y = layer(*inputs)
    y.sum().backward()
    torch.testing.assert_close(y.float(), layer(*inputs), atol=0.05, rtol=0.05)


@pytest.mark.parametrize("nodes", [0, 1, 3])
def test_edgeless_graphs_are_ordinary(nodes):
    for name in [*ON_EDGES, *READOUTS]:
        results = output_and_gradients(make(name), arguments(name, Graph(nodes)))
        assert all(tensor.isfinite().all() for tensor in results), name


@pytest.mark.parametrize("name", [*READOUTS, "dense"])
def test_a_readout_takes_an_unsorted_batch(name):
    layer, (x,) = make(name), arguments(name, random_graph(2 * NODES, np.random.default_rng(0)))
    batch = torch.tensor([1, 0] * NODES)
    torch.testing.assert_close(layer(x, batch), torch.cat([layer(x[1::2]), layer(x[::2])]))


@pytest.mark.parametrize(
    ("x", "edges", "message"),
    [
        (torch.ones(3), [[0], [1]], r"x must have shape \[nodes, 3\], got \[3\]"),
        (torch.ones(3, 7), [[0], [1]], r"x must have shape \[nodes, 3\], got \[3, 7\]"),
        (np.ones((3, 3)), [[0], [1]], "x must be a tensor, got ndarray"),
        (torch.ones(3, 3).long(), [[0], [1]], "x must hold floats"),
        (torch.ones(3, 3), [[0, 1]], r"edge_index must have shape \[2, edges\], got \[1, 2\]"),
        (torch.ones(3, 3), [[0], [3]], "edge_index names node 3, but there are 3 nodes"),
        (torch.ones(3, 3), [[-1], [0]], "edge_index names node -1"),
        (torch.ones(3, 3), [[0.0], [1.0]], "edge_index must hold integers"),
    ],
)
def test_bad_input_is_named(x, edges, message):
    for name in ON_EDGES:
        with pytest.raises(InputError, match=message):
            make(name, torch.float32)(x, torch.tensor(edges))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: DenseReadout(4, 3, 2)(torch.ones(5, 3)), "n = 4, but got a graph with 5 nodes"),
        (lambda: DenseReadout(2, 1, 1)(torch.ones(4, 1), torch.tensor([0, 1, 1, 1])), "with 1 "),
        (lambda: AggregationReadout(1, 1)(torch.ones(2, 1), torch.tensor([0])), "batch must have"),
        (lambda: AggregationReadout(1, 1)(torch.ones(1, 1), torch.tensor([-1])), "graph -1"),
        (lambda: AggregationReadout(1, 1, "avg"), "aggr must be one of sum, mean"),
        (lambda: GraphFilter(1, 1, shift="A"), "shift must be one of adjacency"),
        (lambda: GraphFilter(1, 1, taps=0), "taps must be a positive integer"),
        (lambda: GATLayer(1, 1, heads=0), "heads must be a positive integer"),
        (lambda: GINLayer(4, 8), "mlp must be a module"),
        (lambda: shift_operator(torch.zeros(2, 0), -1), "num_nodes must not be negative"),
        (lambda: shift_operator(torch.zeros(2, 0, device="meta"), 20_001), "pass sparse=True"),
        (lambda: fourier_transform(torch.eye(3), torch.ones(4)), r"x must have shape \[3\]"),
    ],
)
def test_bad_options_and_batches_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
