"""What each named function of an equation means, in NumPy."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gnncheck.reference.graphs.graph import Array

#: The two constants in the definition of SELU.
_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def _sigmoid(x: Array) -> Any:
    return np.exp(-np.logaddexp(0, -x))


def _erf(x: Array) -> Any:
    from scipy.special import erf

    return erf(x)


def _elu(x: Array, alpha: float = 1.0) -> Any:
    return np.where(x > 0, x, alpha * np.expm1(x))


def _softplus(x: Array, beta: float = 1.0) -> Any:
    return np.logaddexp(0, beta * x) / beta


def _tanh_gelu(x: Array) -> Any:
    return x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2


def _batch_norm(x: Array, mean: Array, var: Array, scale: Array, shift: Array, eps: float) -> Any:
    return (x - mean) / np.sqrt(var + eps) * scale + shift


#: Each takes the operands of a ``terms.Apply``, and then its settings, such as a slope.
POINTWISE: dict[str, Callable[..., Any]] = {
    "ReLU": lambda x: np.maximum(x, 0),
    "LeakyReLU": lambda x, slope: np.where(x > 0, x, slope * x),
    "PReLU": lambda x, slope: np.where(x > 0, x, slope * x),
    "ELU": _elu,
    "CELU": lambda x, alpha=1.0: alpha * _elu(x / alpha),
    "SELU": lambda x: _SELU_SCALE * _elu(x, _SELU_ALPHA),
    "GELU": lambda x: x * (1 + _erf(x / np.sqrt(2))) / 2,
    "tanhGELU": _tanh_gelu,
    "SiLU": lambda x: x * _sigmoid(x),
    "Mish": lambda x: x * np.tanh(_softplus(x)),
    "softplus": _softplus,
    "sigmoid": _sigmoid,
    "logsigmoid": lambda x: -_softplus(-x),
    "hardsigmoid": lambda x: np.clip(x / 6 + 0.5, 0, 1),
    "hardswish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "erf": _erf,
    "tanh": np.tanh,
    "exp": np.exp,
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "acos": np.arccos,
    "asin": np.arcsin,
    "atan": np.arctan,
    "atan2": np.arctan2,
    "abs": np.abs,
    "sign": np.sign,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.round,
    "trunc": np.trunc,
    "mod": np.mod,
    "pow": np.power,
    "max": np.maximum,
    "min": np.minimum,
    "=": np.equal,
    "≠": np.not_equal,
    "<": np.less,
    "≤": np.less_equal,
    ">": np.greater,
    "≥": np.greater_equal,
    "and": np.logical_and,
    "or": np.logical_or,
    "not": np.logical_not,
    "isnan": np.isnan,
    "isinf": np.isinf,
    "where": lambda condition, then, otherwise: np.where(condition != 0, then, otherwise),
    # Dividing by this gives 0 where dividing by x would give infinity.
    "divisor": lambda x: np.where(x == 0, np.inf, x),
    # Values up to the bound become 0, as code does with a tiny standard deviation.
    "cut": lambda x, bound: np.where(x > bound, x, 0),
    # An equation is checked with dropout off.
    "dropout": lambda x, rate, always: x,
    "BatchNorm": _batch_norm,
}


def _log_softmax(x: Array, axis: int) -> Any:
    shifted = x - x.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def _normalize(x: Array, order: float, eps: float, axis: int) -> Any:
    return x / np.maximum(np.linalg.norm(x, order, axis, keepdims=True), eps)


def _layer_norm(x: Array, scale: Array, shift: Array, eps: float, axis: int) -> Any:
    mean, var = x.mean(axis, keepdims=True), x.var(axis, keepdims=True)
    return _batch_norm(x, mean, var, scale, shift, eps)


def _gates(x: Array, weight: Array, bias: Array, count: int) -> list[Array]:
    matrix = weight.reshape(weight.shape[-2:])  # [count * width, inputs]
    return np.split(x @ matrix.T + bias.ravel(), count, axis=-1)


def _gru(x: Array, state: Array, *weights: Array, axis: int) -> Any:
    of_x, of_state, x_bias, state_bias = weights
    x_reset, x_keep, x_new = _gates(x, of_x, x_bias, 3)
    reset, keep, new = _gates(state, of_state, state_bias, 3)
    candidate = np.tanh(x_new + _sigmoid(x_reset + reset) * new)
    keep = _sigmoid(x_keep + keep)
    return (1 - keep) * candidate + keep * state


def _lstm(x: Array, state: Array, cell: Array, *weights: Array) -> tuple[Any, Any]:
    of_x, of_state, x_bias, state_bias = weights
    both = zip(_gates(x, of_x, x_bias, 4), _gates(state, of_state, state_bias, 4), strict=True)
    enter, keep, new, leave = (first + second for first, second in both)
    cell = _sigmoid(keep) * cell + _sigmoid(enter) * np.tanh(new)
    return _sigmoid(leave) * np.tanh(cell), cell


#: Each takes the operands of an ``AlongAxis``, its settings, and ``axis``.
ALONG_AN_AXIS: dict[str, Callable[..., Any]] = {
    "softmax": lambda x, axis: np.exp(_log_softmax(x, axis)),
    "logsoftmax": _log_softmax,
    "cumsum": np.cumsum,
    "cross": np.cross,
    "normalize": _normalize,
    "LayerNorm": _layer_norm,
    "GRU": _gru,
    "LSTM": lambda *operands, axis: _lstm(*operands)[0],
    "LSTMcell": lambda *operands, axis: _lstm(*operands)[1],
}
#: For a function with weights of its own, how many of its operands come before those weights.
INPUTS_BEFORE_WEIGHTS = {
    "BatchNorm": 1,
    "LayerNorm": 1,
    "PReLU": 1,
    "GRU": 2,
    "LSTM": 3,
    "LSTMcell": 3,
}

#: Each takes an array and axes.
REDUCTIONS: dict[str, Callable[..., Any]] = {
    "sum": np.sum,
    "mean": np.mean,
    "max": np.max,
    "min": np.min,
    "prod": np.prod,
    "norm": lambda x, axes: np.sqrt(np.sum(x * x, axes)),
}
#: The value that changes no sum, maximum and so on.
NEUTRAL = {"sum": 0.0, "mean": 0.0, "max": -np.inf, "min": np.inf, "prod": 1.0}
