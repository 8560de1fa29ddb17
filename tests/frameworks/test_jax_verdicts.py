"""A verdict on a JAX model is about the model that JAX itself would run."""

import re
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch

import gnncheck

jax = pytest.importorskip("jax")
jraph = pytest.importorskip("jraph")
nnx = pytest.importorskip("flax.nnx")
jnp = jax.numpy

from gnncheck.frameworks import jax_backend, jax_kernels  # noqa: E402
from gnncheck.frameworks.jax_backend import Jax  # noqa: E402
from gnncheck.torch_models.bridge import Bridge  # noqa: E402
from gnncheck.torch_models.flat_calls import Held  # noqa: E402

pytestmark = pytest.mark.usefixtures("named_laws_only")
ENDS = np.array([[0, 1, 1, 2, 2, 3, 3, 0, 3, 4], [1, 0, 2, 1, 3, 2, 0, 3, 4, 3]])


def example(dtype="int32", width=4):
    x = np.random.default_rng(0).normal(size=(5, width))
    return jax.device_put((x, *ENDS.astype(dtype)))


def total(x, senders, receivers):
    return jax.ops.segment_sum(x[senders], receivers, len(x))


def degree(x, receivers):
    return jnp.bincount(receivers, length=len(x))[:, None]


def result_of(law, model, example, profile="quick", **options):
    """JAX traces each new shape, so the profile with fewest graphs saves most of the time."""
    return gnncheck.check(model, example=example, laws=[law], profile=profile, **options)[law]


def test_a_subnormal_constant_does_not_guard_a_division():
    def mean(x, senders, receivers):
        return total(x, senders, receivers) / (degree(x, receivers) + 1e-38)

    assert result_of("finite", mean, example()).status == "failed"


def test_nan_is_cast_to_zero():
    def bucket(x, senders, receivers):
        share = total((x[:, :1] > 0) * 1.0, senders, receivers) / degree(x, receivers)
        return x + jnp.take(jnp.arange(10.0), (share * 9).astype("int32"))

    assert result_of("finite", bucket, example()).status == "passed"


def test_a_failure_that_xla_does_not_show_is_not_reported(monkeypatch):
    def mean(x, senders, receivers):
        return total(x, senders, receivers) / jnp.maximum(degree(x, receivers), 1)

    # It is wrong only for a node with no neighbour, which the first call does not have.
    monkeypatch.setitem(jax_kernels.KERNELS, "max", lambda left, right, **_: left)
    result = result_of("finite", mean, example())
    assert result.status == "inconclusive"
    assert "own framework" in result.reason


@pytest.mark.parametrize("is_traceable", [True, False])
def test_narrow_floats_inside_are_seen(is_traceable):
    def coarse(x):
        scale = 1 if is_traceable else float(x[0, 0])
        return (x * scale).astype("bfloat16").astype("float32")

    bridge = Bridge(coarse, Jax().for_one_model(), {})
    bridge(torch.ones(2, 2))
    assert bridge.epsilon == torch.finfo(torch.bfloat16).eps


class Differences(nnx.Module):
    def __init__(self, sharing):
        self.source = nnx.Linear(3, 3, rngs=nnx.Rngs(0))
        self.target = self.source if sharing == "layer" else nnx.Linear(3, 3, rngs=nnx.Rngs(0))
        if sharing == "kernel":
            self.target.kernel = self.source.kernel

    def __call__(self, pos, senders, receivers):
        messages = jnp.tanh(self.source(pos[senders]) - self.target(pos[receivers]))
        return jax.ops.segment_sum(messages, receivers, len(pos))


@pytest.mark.parametrize(
    ("sharing", "status"), [("layer", "passed"), ("kernel", "passed"), ("nothing", "failed")]
)
def test_shared_layers_stay_shared(sharing, status):
    model, outputs = Differences(sharing), {"output": "scalar"}
    assert result_of("translation", model, example(width=3), outputs=outputs).status == status


def test_one_array_at_two_places_of_a_dict_is_two_weights():
    zeros = jnp.zeros(3)
    bridge = Bridge(lambda params: params, Jax(), {"params": {"u": zeros, "v": zeros}})
    assert len(list(bridge.parameters())) == 2


def test_an_output_of_uint32_is_no_key():
    def with_hashes(x, senders, receivers):
        hashes = degree(x, receivers)[:, 0].astype("uint32")
        return total(x, senders, receivers), total(hashes, senders, receivers)

    assert result_of("any_graph", with_hashes, example()).status == "passed"


@pytest.mark.parametrize("new_key", [jax.random.key, jax.random.PRNGKey])
def test_keys_are_told_from_other_integers_by_their_use(new_key):
    def model(key, primes, x):
        key, drawing = jax.random.split(key)
        return jax.random.normal(drawing, x.shape), primes * 2, key

    held = {"key": new_key(0), "primes": jnp.array([3, 5], "uint32")}
    bridge = Bridge(model, Jax().for_one_model(), held)
    results = []
    for seed in (0, 1):
        torch.manual_seed(seed)
        results.append(bridge(Held.ARGUMENT, Held.ARGUMENT, torch.ones(3)))
    noise, doubled, keys = zip(*results, strict=True)
    assert not torch.equal(*noise)
    assert [each.tolist() for each in doubled] == [[6, 10], [6, 10]]
    assert keys == (None, None)


@pytest.mark.parametrize("dtype", ["uint32", "uint16", "uint8", "int16", "int8"])
def test_edges_may_have_any_integer_dtype(dtype):
    spec = gnncheck.infer(total, example=example(dtype))
    usual = gnncheck.infer(total, example=example())
    assert [each.kind for each in spec.fields] == [each.kind for each in usual.fields]


@pytest.mark.parametrize("dtype", ["uint32", "int8"])
def test_narrow_edges_get_only_graphs_that_they_can_number(dtype):
    assert result_of("permutation", total, example(dtype), "default").status == "passed"


def test_a_padded_graph_may_have_unsigned_edges():
    x, senders, receivers = example("uint32")
    counts = np.array([[5], [10]], "uint32")
    graph = jraph.GraphsTuple(x, None, receivers, senders, None, *counts)
    padded = jraph.pad_with_graphs(graph, 8, 12)
    unsigned = {name: getattr(padded, name).astype("uint32") for name in ("senders", "receivers")}
    padded = jax.device_put(padded._replace(n_node=padded.n_node.astype("uint32"), **unsigned))

    def model(graph):
        return total(graph.nodes, graph.senders, graph.receivers)

    assert result_of("batching", model, (padded,)).status == "passed"


def test_a_newer_jax_is_left_to_xla_with_a_note(monkeypatch):
    monkeypatch.setattr(jax, "__version_info__", (*jax_backend.FIRST_UNKNOWN_VERSION, 0))
    backend = Jax().for_one_model()
    assert not backend.takes_shortcuts
    assert "newer than gnncheck knows" in backend.notes[0]


def test_the_extra_has_the_same_cap():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    cap = re.search(r"<(\d+)\.(\d+)", project["optional-dependencies"]["jax"][0])
    assert tuple(map(int, cap.groups())) == jax_backend.FIRST_UNKNOWN_VERSION
