"""Reads the layers that a paper names and does not spell out: norms and recurrent cells.

Each public function is a rule for ``translator``. It takes a recorded operation, with the arguments
of
the torch function, and returns ``CodedArray`` for each result: which term's entry each entry holds.
``step.argument`` takes an argument's position and its name in torch's signature, and its default.
"""

from dataclasses import replace
from math import prod
from typing import Any

from gnncheck.equations.translating.aligning import PlacedTerm, align, on_common_rows
from gnncheck.equations.translating.codes import CodedArray
from gnncheck.equations.translating.combining import along_features, mean_and_variance
from gnncheck.equations.translating.pointwise import translate_elementwise
from gnncheck.equations.translating.tape import Snapshot, Step, Untranslatable
from gnncheck.equations.translating.tensor_store import TensorStore
from gnncheck.equations.tree import algebra
from gnncheck.equations.tree.terms import AlongAxis, Term
from gnncheck.reference.graphs.graph import Array


def _optional(
    store: TensorStore, tensor: Snapshot | None, default: int, shape: tuple[int, ...]
) -> CodedArray:
    """The cells of an optional weight in this shape, or of ``default`` if it is absent."""
    return store.coded(default) if tensor is None else store.coded(tensor).reshape(shape)


def batch_norm(store: TensorStore, step: Step) -> list[CodedArray]:
    context, x = store.context, store.coded(step.args[0])
    by_channel = (-1, *[1] * (x.codes.ndim - 2))
    scale = _optional(store, step.argument(3, "weight"), default=1, shape=by_channel)
    shift = _optional(store, step.argument(4, "bias"), default=0, shape=by_channel)
    eps = step.argument(7, "eps", 1e-5)

    def with_stored_statistics(*terms: Term) -> Term:
        return algebra.apply("BatchNorm", *terms, settings=(eps,))

    def with_own_statistics(x: Term, mean: Term, var: Term, scale: Term, shift: Term) -> Term:
        one_row_shape = algebra.power(algebra.add(var, algebra.number(eps)), 0.5)
        centred = algebra.subtract(x, mean)
        return algebra.add(algebra.multiply(scale, algebra.divide(centred, one_row_shape)), shift)

    if step.argument(5, "training", False):
        all_axes_but_channels = [0, *range(2, x.codes.ndim)]
        mean, var = mean_and_variance(context, x, all_axes_but_channels)
        return [translate_elementwise(context, with_own_statistics, x, mean, var, scale, shift)]
    mean, var = (store.coded(each).reshape(by_channel) for each in step.args[1:3])
    return [translate_elementwise(context, with_stored_statistics, x, mean, var, scale, shift)]


def layer_norm(store: TensorStore, step: Step) -> list[CodedArray]:
    tensor, shape, weight, bias, eps = step.args
    x = store.coded(tensor).reshape((*tensor.shape[: -len(shape)], prod(shape)))
    scale = _optional(store, weight, default=1, shape=(-1,))
    shift = _optional(store, bias, default=0, shape=(-1,))
    return [along_features(store.context, "LayerNorm", [x, scale, shift], -1, eps)]


def normalize(store: TensorStore, step: Step) -> list[CodedArray]:
    p, eps = step.argument(1, "p", 2.0), step.argument(3, "eps", 1e-12)
    x, dim = store.coded(step.args[0]), step.argument(2, "dim", 1)
    return [along_features(store.context, "normalize", [x], dim, p, eps)]


def cumsum(store: TensorStore, step: Step) -> list[CodedArray]:
    x, dim = store.coded(step.args[0]), step.args[1]
    return [along_features(store.context, "cumsum", [x], dim)]


def cross(store: TensorStore, step: Step) -> list[CodedArray]:
    coded = [store.coded(each) for each in step.args[:2]]
    return [along_features(store.context, "cross", coded, step.kwargs.get("dim", -1))]


def recurrent_cell(store: TensorStore, step: Step) -> list[CodedArray]:
    """One step of a GRU or an LSTM, as a cell or as a sequence of length 1."""
    x, states = step.args[0], step.args[1]
    is_cell = step.name.endswith("_cell")
    weights: list[Any] = step.args[2:] if is_cell else step.args[2]
    inputs = [x, *(states if isinstance(states, list) else [states])]
    is_one_step = all(
        isinstance(each, Snapshot) and prod(each.shape[:-1]) == prod(x.shape[:-1])
        for each in inputs
    )
    # A layer has two matrices and two biases: for the input and for the state.
    has_one_layer = isinstance(weights, list) and len(weights) == 4 and None not in weights
    if not (is_one_step and has_one_layer):
        raise Untranslatable

    context = store.context
    terms, i, j = _terms_of_rows(store, inputs)
    vectors = [
        algebra.broadcast(algebra.squeeze(term), snapshot.shape[-1:])
        for term, snapshot in zip(terms, inputs, strict=True)
    ]
    parameters = [align(context, [store.coded(each)]).terms[0] for each in weights]

    # An LSTM has two results: its hidden state and its cell state.
    names = ["GRU"] if step.name.startswith("gru") else ["LSTM", "LSTMcell"]
    width = inputs[1].shape[-1]
    term = AlongAxis(
        (*vectors, *parameters), (width,), algebra.widest_scope(vectors), names[0], axis=-1
    )
    shape = (prod(x.shape[:-1]), width)
    results = [
        PlacedTerm(replace(term, function=name), one_row_shape=(1, width), i=i, j=j, shape=shape)
        for name in names
    ]
    if not is_cell:  # The sequence of outputs comes first, and is the new state.
        results.insert(0, results[0])
    return [each.coded(context) for each in results]


def _terms_of_rows(store: TensorStore, tensors: list[Snapshot]) -> tuple[list[Term], Array, Array]:
    """One term for a row of each tensor, and the nodes i and j that the rows stand for.

    Each tensor is read as [rows, features], and is unreadable if its axes do not divide so.
    """
    context = store.context
    aligned = [
        align(context, [store.coded(each).reshape((-1, each.shape[-1]))]) for each in tensors
    ]
    last_axis = 1
    if any(len(each.shape) != 2 or last_axis in each.row_axes for each in aligned):
        raise Untranslatable
    return on_common_rows(context, [(each.terms[0], each.i, each.j) for each in aligned], rank=2)
