"""Reads the layers that a paper names and does not spell out: norms and recurrent cells.

Each public function is a rule for ``reader``. It takes a recorded operation, with the arguments of
the torch function, and returns ``Cells`` for each result: which term's entry each entry holds.
``step.argument`` takes an argument's position and its name in torch's signature, and its default.
"""

from dataclasses import replace
from math import prod
from typing import Any

from gnncheck.equations.reading.aligning import Placed, align, on_common_rows
from gnncheck.equations.reading.cells import Cells
from gnncheck.equations.reading.combining import along_features, mean_and_variance
from gnncheck.equations.reading.operands import Operands
from gnncheck.equations.reading.pointwise import entrywise
from gnncheck.equations.reading.tape import Held, Step, Unreadable
from gnncheck.equations.tree import algebra
from gnncheck.equations.tree.terms import Along, Term
from gnncheck.reference.graphs.graph import Array


def _optional(
    operands: Operands, tensor: Held | None, default: int, shape: tuple[int, ...]
) -> Cells:
    """The cells of an optional weight in this shape, or of ``default`` if it is absent."""
    return operands.cells(default) if tensor is None else operands.cells(tensor).reshape(shape)


def batch_norm(operands: Operands, step: Step) -> list[Cells]:
    context, x = operands.context, operands.cells(step.args[0])
    by_channel = (-1, *[1] * (x.codes.ndim - 2))
    scale = _optional(operands, step.argument(3, "weight"), default=1, shape=by_channel)
    shift = _optional(operands, step.argument(4, "bias"), default=0, shape=by_channel)
    eps = step.argument(7, "eps", 1e-5)

    def with_stored_statistics(*terms: Term) -> Term:
        return algebra.apply("BatchNorm", *terms, settings=(eps,))

    def with_own_statistics(x: Term, mean: Term, var: Term, scale: Term, shift: Term) -> Term:
        spread = algebra.power(algebra.add(var, algebra.number(eps)), 0.5)
        centred = algebra.subtract(x, mean)
        return algebra.add(algebra.multiply(scale, algebra.divide(centred, spread)), shift)

    if step.argument(5, "training", False):
        all_axes_but_channels = [0, *range(2, x.codes.ndim)]
        mean, var = mean_and_variance(context, x, all_axes_but_channels)
        return [entrywise(context, with_own_statistics, x, mean, var, scale, shift)]
    mean, var = (operands.cells(each).reshape(by_channel) for each in step.args[1:3])
    return [entrywise(context, with_stored_statistics, x, mean, var, scale, shift)]


def layer_norm(operands: Operands, step: Step) -> list[Cells]:
    tensor, shape, weight, bias, eps = step.args
    x = operands.cells(tensor).reshape((*tensor.shape[: -len(shape)], prod(shape)))
    scale = _optional(operands, weight, default=1, shape=(-1,))
    shift = _optional(operands, bias, default=0, shape=(-1,))
    return [along_features(operands.context, "LayerNorm", [x, scale, shift], -1, eps)]


def normalize(operands: Operands, step: Step) -> list[Cells]:
    p, eps = step.argument(1, "p", 2.0), step.argument(3, "eps", 1e-12)
    x, dim = operands.cells(step.args[0]), step.argument(2, "dim", 1)
    return [along_features(operands.context, "normalize", [x], dim, p, eps)]


def cumsum(operands: Operands, step: Step) -> list[Cells]:
    x, dim = operands.cells(step.args[0]), step.args[1]
    return [along_features(operands.context, "cumsum", [x], dim)]


def cross(operands: Operands, step: Step) -> list[Cells]:
    cells = [operands.cells(each) for each in step.args[:2]]
    return [along_features(operands.context, "cross", cells, step.kwargs.get("dim", -1))]


def recurrent_cell(operands: Operands, step: Step) -> list[Cells]:
    """One step of a GRU or an LSTM, as a cell or as a sequence of length 1."""
    x, states = step.args[0], step.args[1]
    is_cell = step.name.endswith("_cell")
    weights: list[Any] = step.args[2:] if is_cell else step.args[2]
    inputs = [x, *(states if isinstance(states, list) else [states])]
    is_one_step = all(
        isinstance(each, Held) and prod(each.shape[:-1]) == prod(x.shape[:-1]) for each in inputs
    )
    # A layer has two matrices and two biases: for the input and for the state.
    has_one_layer = isinstance(weights, list) and len(weights) == 4 and None not in weights
    if not (is_one_step and has_one_layer):
        raise Unreadable

    context = operands.context
    terms, i, j = _terms_of_rows(operands, inputs)
    vectors = [
        algebra.broadcast(algebra.squeeze(term), held.shape[-1:])
        for term, held in zip(terms, inputs, strict=True)
    ]
    parameters = [align(context, [operands.cells(each)]).terms[0] for each in weights]

    # An LSTM has two results: its hidden state and its cell state.
    names = ["GRU"] if step.name.startswith("gru") else ["LSTM", "LSTMcell"]
    width = inputs[1].shape[-1]
    term = Along((*vectors, *parameters), (width,), algebra.widest(vectors), names[0], axis=-1)
    shape = (prod(x.shape[:-1]), width)
    results = [
        Placed(replace(term, function=name), spread=(1, width), i=i, j=j, shape=shape)
        for name in names
    ]
    if not is_cell:  # The sequence of outputs comes first, and is the new state.
        results.insert(0, results[0])
    return [each.cells(context) for each in results]


def _terms_of_rows(operands: Operands, tensors: list[Held]) -> tuple[list[Term], Array, Array]:
    """One term for a row of each tensor, and the nodes i and j that the rows stand for.

    Each tensor is read as [rows, features], and is unreadable if its axes do not divide so.
    """
    context = operands.context
    aligned = [
        align(context, [operands.cells(each).reshape((-1, each.shape[-1]))]) for each in tensors
    ]
    last_axis = 1
    if any(len(each.shape) != 2 or last_axis in each.row_axes for each in aligned):
        raise Unreadable
    return on_common_rows(context, [(each.terms[0], each.i, each.j) for each in aligned], rank=2)
