"""JAX functions, with jraph's graphs or plain pytrees."""

import json
from functools import partial

import networkx as nx
import numpy as np
import pytest
import torch

import gnncheck
from checks import statuses

jax = pytest.importorskip("jax")
jraph = pytest.importorskip("jraph")
linen = pytest.importorskip("flax.linen")
jnp = jax.numpy
pytestmark = pytest.mark.usefixtures("without_unused")


def graphs_tuple(n=7):
    rng = np.random.default_rng(n)
    ends = np.array(nx.connected_watts_strogatz_graph(n, 4, 0.4, seed=n).to_directed().edges).T
    return jraph.GraphsTuple(
        nodes=rng.normal(size=(n, 4)),
        edges=rng.normal(size=(ends.shape[1], 2)),
        senders=ends[0],
        receivers=ends[1],
        globals=None,
        n_node=np.array([n]),
        n_edge=np.array([ends.shape[1]]),
    )


GRAPH, BATCH = graphs_tuple(), jraph.batch_np([graphs_tuple(6), graphs_tuple(9)])
PARAMS = {"w": np.random.default_rng(0).normal(size=(4, 3)), "b": np.zeros(3)}
ARRAYS = GRAPH.nodes, GRAPH.senders, GRAPH.receivers
#: JAX traces each new shape, so a test that needs no particular graph takes few.
quick_check = partial(gnncheck.check, profile="quick")


def layer(params, x, senders, receivers):
    heard = jax.ops.segment_sum(x[senders], receivers, len(x))
    return jnp.tanh((x + heard) @ params["w"] + params["b"])


def gcn(params, graph, aggregate=jraph.segment_sum):
    convolution = jraph.GraphConvolution(lambda x: x @ params["w"] + params["b"], aggregate)
    return convolution(graph)


class Pooled(linen.Module):
    centred: bool = False

    @linen.compact
    def __call__(self, graph):
        h = linen.Dense(3)(graph.nodes)
        h = linen.relu(h + jraph.segment_sum(h[graph.senders], graph.receivers, len(h)))
        owner = jnp.repeat(jnp.arange(len(graph.n_node)), graph.n_node, total_repeat_length=len(h))
        return jraph.segment_sum(h - h.mean(0) if self.centred else h, owner, len(graph.n_node))


VARIABLES = {"params": {"Dense_0": {"kernel": PARAMS["w"], "bias": PARAMS["b"]}}}


def in_jax(*example):
    """Made in each test, since JAX starts its threads with its first array."""
    return jax.device_put(example)


def assert_reproduces(report, law, model, mended, natively):
    script = report[law].counterexample.reproduction
    assert ("gnncheck" not in script) == natively
    try:
        with pytest.raises(AssertionError):
            exec(script, {"model": jax.jit(model)})
        exec(script, {"model": jax.jit(mended)})
    finally:
        torch.set_default_dtype(torch.float32)


def test_a_jraph_network_passes():
    report = gnncheck.check(gcn, example=in_jax(PARAMS, GRAPH))
    assert report.ok
    assert statuses(report, "passed") >= {"permutation", "batching", "gradients", "backward"}
    assert list(report.spec.outputs) == ["output.nodes"]  # The edges are only handed back.
    for law in ("inputs_unchanged", "trainable", "training"):
        assert report[law].status == "skipped"
        assert law in " ".join(report.not_tried)
    assert not jax.config.jax_enable_x64
    # The larger corpus is for a model that changes itself, and is slow to trace.
    assert report["stateless"].examples < 100


@pytest.mark.usefixtures("named_laws_only")
def test_a_jraph_network_fails_with_a_planted_fault():
    faulty = partial(gcn, aggregate=jraph.segment_max)  # Minus infinity, for a node with no edge.
    report = quick_check(faulty, example=in_jax(PARAMS, GRAPH), laws=["finite"])
    assert report["finite"].status == "failed"
    assert_reproduces(report, "finite", faulty, gcn, natively=True)


def test_a_flax_network_passes_on_padded_batches():
    def masked(params, graph):
        return Pooled().apply(params, graph) * jraph.get_graph_padding_mask(graph)[:, None]

    report = quick_check(masked, example=in_jax(VARIABLES, jraph.pad_with_graphs(BATCH, 20, 70, 4)))
    assert report.ok
    assert statuses(report, "passed") >= {"permutation", "batching", "gradients"}
    assert [graph.num_nodes for graph in report.spec.examples] == [6, 9]


@pytest.mark.usefixtures("named_laws_only")
def test_a_flax_network_fails_with_a_planted_fault():
    model = jax.jit(Pooled(centred=True).apply)
    report = quick_check(model, example=in_jax(VARIABLES, BATCH), laws=["batching"])
    found = report["batching"].counterexample
    assert "test_jax.py" in found.source
    assert_reproduces(report, "batching", model, Pooled().apply, natively=True)
    assert not gnncheck.replay(found, model, example=in_jax(VARIABLES, BATCH), profile="quick").ok


def length(params, *arrays):
    return jnp.sqrt(jnp.square(layer(params, *arrays) * 0).sum(1))


def stopped(params, *arrays):
    return layer({**params, "w": jax.lax.stop_gradient(params["w"])}, *arrays)


def by_number(params, x, *edges):
    return layer(params, x, *edges) + params["b"] * jnp.arange(len(x))[:, None]


def faint(params, x, *edges):
    return layer(params, x, *edges) + 1e-6 * x[0, 0]


@pytest.mark.parametrize(
    ("model", "law"),
    [
        (length, "gradients"),
        (stopped, "backward"),
        (by_number, "permutation"),
        (faint, "permutation"),
    ],
)
@pytest.mark.usefixtures("named_laws_only")
def test_faults_that_need_gradients_other_weights_or_float64(model, law):
    report = quick_check(model, example=in_jax(PARAMS, *ARRAYS), laws=[law])
    assert report[law].status == "failed"
    assert_reproduces(report, law, model, layer, natively=False)


@pytest.mark.usefixtures("verdicts_only")
def test_a_key_changes_between_calls():
    def dropping(params, key, x, senders, receivers):
        return layer(params, x, senders, receivers) * jax.random.bernoulli(key, 0.5, (3,))

    example = PARAMS, jax.random.key(0), *ARRAYS
    report = quick_check(dropping, example=example, laws=["deterministic"])
    assert report["deterministic"].status == "failed"


def test_a_fixed_number_of_segments_is_a_model_for_one_size():
    def fixed(x, senders, receivers):
        return jax.ops.segment_sum(jnp.tanh(x)[senders], receivers, 7)

    spec = gnncheck.infer(fixed, example=ARRAYS)
    assert (spec.domain.min_nodes, spec.domain.max_nodes) == (7, 7)
    assert spec.outputs["output"].rows == "node"


def test_a_fixed_number_of_graphs_leaves_batching_untried():
    def pooled(x, batch):
        return jax.ops.segment_sum(jnp.tanh(x), batch, 2)

    example = in_jax(BATCH.nodes, np.repeat([0, 1], BATCH.n_node))
    report = quick_check(pooled, example=example, laws=["batching", "any_graph"])
    assert statuses(report, "passed") == {"any_graph"}
    assert report["batching"].status == "skipped"
    assert report.not_tried[0].startswith("batching")


@pytest.mark.usefixtures("named_laws_only")
def test_haiku_and_its_apply():
    haiku = pytest.importorskip("haiku")
    net = haiku.transform(lambda graph: jraph.GraphConvolution(haiku.Linear(3))(graph).nodes)
    example = in_jax({"linear": PARAMS}, None, GRAPH)
    report = quick_check(net.apply, example=example, laws=["backward"])
    assert report["backward"].status == "passed"
    with pytest.raises(gnncheck.InputError, match="check its apply"):
        gnncheck.check(net, example=example)


def test_a_function_that_cannot_be_traced_is_run_on_values():
    def unsized(x, senders, receivers):
        return x + jax.ops.segment_sum(x[senders], receivers)

    spec = gnncheck.infer(unsized, example=in_jax(*ARRAYS))
    path = gnncheck.Graph.from_networkx(nx.path_graph(3))
    gnncheck.assert_law("any_graph", unsized, path, spec=spec)
    with pytest.raises(AssertionError, match="any_graph failed"):
        gnncheck.assert_law("any_graph", unsized, path.without_edges(range(4)), spec=spec)


def test_modules_that_hold_their_weights_run_in_eval_mode():
    from flax import nnx

    class Net(nnx.Module):
        def __init__(self):
            self.linear = nnx.Linear(4, 3, rngs=nnx.Rngs(0))
            self.dropout = nnx.Dropout(0.5, rngs=nnx.Rngs(0))

        def __call__(self, x, senders, receivers):
            return self.dropout(self.linear(x)).at[receivers].add(x[senders, :3])

    net = Net()
    report = quick_check(net, example=in_jax(*ARRAYS), laws=["deterministic", "backward"])
    assert statuses(report, "passed") == {"deterministic", "backward"}
    assert not net.dropout.deterministic


@pytest.mark.usefixtures("named_laws_only")
def test_same_compares_across_frameworks():
    def in_torch(x, adj):
        return torch.tanh(adj @ x)

    example = torch.ones(3, 2).cumsum(0), 1 - torch.eye(3)
    assert gnncheck.same(in_torch, lambda x, adj: jnp.tanh(adj @ x), example=example).ok
    assert not gnncheck.same(in_torch, lambda x, adj: jnp.sin(adj @ x), example=example).ok


def test_a_spec_needs_the_example_for_its_weights():
    stored = json.dumps(gnncheck.infer(gcn, example=in_jax(PARAMS, GRAPH)).to_dict())
    spec = gnncheck.Spec.from_dict(json.loads(stored))
    assert gnncheck.infer(gcn, spec=spec, example=in_jax(PARAMS, GRAPH)) == spec
    with pytest.raises(gnncheck.InputError, match="give example= too"):
        gnncheck.infer(gcn, spec=spec)
