"""A bias is known by what a call does with it."""

import pytest
import torch
import torch.nn.functional as F

from gnncheck.instruments.biases import biases

X = torch.arange(6.0).view(2, 3)
MATRIX = torch.ones(3, 3)


def written_into_rows(x, v):
    out = torch.zeros(2, 3)
    out[:] = v
    return out.index_add_(0, torch.tensor([1, 0]), x)


@pytest.mark.parametrize(
    "use",
    [
        lambda x, v: x + v,
        lambda x, v: (x * 2).sub_(v[None]).tanh(),
        lambda x, v: F.linear(x, MATRIX, v),
        lambda x, v: F.linear(x[None], MATRIX, v),
        lambda x, v: F.layer_norm(x, [3], None, v),
        lambda x, v: F.batch_norm(x, torch.zeros(3), torch.ones(3), None, v),
        lambda x, v: x.double() + v.double().repeat(2, 1),
        lambda x, v: x + v + v.new_zeros(3).exp(),
        written_into_rows,
    ],
)
def test_a_vector_that_is_only_added_is_a_bias(use):
    vector = torch.nn.Parameter(torch.ones(3))
    assert biases(lambda: use(X, vector), {"gain": vector}, [X]) == ["gain"]


@pytest.mark.parametrize(
    "use",
    [
        lambda x, v: x * v,
        lambda x, v: x @ v,
        lambda x, v: (1 + v) * x,
        lambda x, v: x * v + v,
        lambda x, v: x + v.exp(),
        lambda x, v: F.layer_norm(x, [3], v),
        lambda x, v: x,
    ],
)
def test_any_other_vector_is_none_whatever_its_name(use):
    vector = torch.nn.Parameter(torch.ones(3))
    assert biases(lambda: use(X, vector), {"bias": vector}, [X]) == []


def test_a_matrix_is_no_bias():
    matrix = torch.nn.Parameter(torch.ones(2, 3))
    assert biases(lambda: X + matrix, {"bias": matrix}, [X]) == []


@pytest.mark.parametrize(
    ("use", "found"),
    [
        (lambda stack: X + stack[0, 1], ["stack"]),
        (lambda stack: X.expand(2, 2, 3) + stack[1], ["stack"]),
        (lambda stack: X * stack[0, 1] + stack[0, 0], []),
    ],
)
def test_a_stack_of_biases_is_one_too(use, found):
    stack = torch.nn.Parameter(torch.ones(2, 2, 1, 3))  # [layers, heads, 1, channels]
    assert biases(lambda: use(stack), {"stack": stack}, [X]) == found


def test_a_bias_may_be_added_to_features_that_are_learnt():
    layer, table = torch.nn.Linear(3, 3), torch.nn.Parameter(torch.ones(3, 3))
    parameters = {"table": table, **dict(layer.named_parameters())}
    assert biases(lambda: X @ layer(table), parameters, [X]) == ["bias"]


@pytest.mark.parametrize("recurrent", [torch.nn.LSTM, torch.nn.GRU])
def test_a_recurrent_layers_biases_are_seen_from_a_state_of_zeros(recurrent):
    layer = recurrent(3, 2)
    found = biases(lambda: layer(X), dict(layer.named_parameters()), [X])
    assert found == ["bias_ih_l0", "bias_hh_l0"]


def test_a_layer_that_makes_its_own_tensors_has_biases_too():
    layer = torch.nn.Linear(3, 3)
    parameters = dict(layer.named_parameters())
    assert biases(lambda: layer(torch.from_numpy(X.numpy())), parameters, []) == ["bias"]
