"""NumPy functions, and backends of the user's own."""

import networkx as nx
import numpy as np
import pytest

import gnncheck
from checks import assert_script_fails, statuses
from gnncheck.frameworks import registry

X = np.random.default_rng(0).normal(size=(4, 4))
ADJ = nx.to_numpy_array(nx.path_graph(4))


def test_numpy_weights_are_no_features_and_gradients_are_not_tried():
    report = gnncheck.check(lambda x, adj, W: np.tanh(adj @ x @ W), example=(X, ADJ, X + 1))
    assert report.ok
    assert [field.name for field in report.spec.fields] == ["x", "adj"]
    for law in ("gradients", "backward", "training"):
        assert report[law].status == "skipped"
        assert law in " ".join(report.not_tried)


def test_the_role_weights_names_what_a_name_does_not():
    spec = gnncheck.infer(
        lambda x, adj, m: adj @ x @ m, example=(X, ADJ, X + 1), inputs={"m": "weights"}
    )
    assert [field.name for field in spec.fields] == ["x", "adj"]


def with_loops(x, adj):
    adj += np.eye(len(adj))
    return adj @ x


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("model", "law"),
    [
        (lambda x, adj: adj @ x / adj.sum(1, keepdims=True), "finite"),
        (lambda x, adj: adj @ x.cumsum(0), "permutation"),
        (with_loops, "inputs_unchanged"),
    ],
)
def test_numpy_faults_are_reproduced(model, law):
    report = gnncheck.check(model, example=(X, ADJ), laws=[law])
    assert_script_fails(report[law].counterexample, model=model)


class Boxed:
    """The array of a made-up framework."""

    def __init__(self, values):
        self.values = values


class Boxes(gnncheck.Backend):
    name, array_type = "boxes", Boxed

    def to_numpy(self, array):
        return array.values

    def from_numpy(self, values):
        return Boxed(values)


class BoxesWithGradients(Boxes):
    def gradients(self, function, arrays, cotangents):
        return [np.full_like(each, np.nan) for each in arrays if each.dtype.kind == "f"]


@pytest.mark.parametrize(
    ("backend", "status"), [(Boxes, "skipped"), (BoxesWithGradients, "failed")]
)
def test_a_backend_for_arrays(backend, status, monkeypatch):
    monkeypatch.setitem(registry.BACKENDS, "boxes", None)
    gnncheck.register_backend(backend())

    def model(x, adj):
        return Boxed(adj.values @ x.values)

    report = gnncheck.check(model, example=(Boxed(X), Boxed(ADJ)))
    assert statuses(report, "passed") >= {"permutation", "finite"}
    assert report["gradients"].status == status


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"name": "jax"}, "built-in"),
        ({"name": "sets"}, "built-in"),
        ({"name": "EdgeIndex"}, "built-in"),
        ({"name": "csr_matrix"}, "built-in"),
        ({"array_type": ()}, "needs a graph_type or an array_type"),
        ({"roles": {"x": "nodes"}}, "'nodes' is no role"),
    ],
)
def test_a_backend_that_cannot_be_right_is_refused(settings, message):
    with pytest.raises(gnncheck.InputError, match=message):
        gnncheck.register_backend(type("Wrong", (Boxes,), settings)())
