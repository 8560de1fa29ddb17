"""Translates the torch operations that an equation shows by name, such as LayerNorm or GRU.

These are the normalisation layers, the recurrent layers, ``cumsum`` and ``cross``. A *term* is an
expression in the model's equation, such as W x_j. A ``CodedArray`` is a tensor's values with one
integer *code* for each entry, which says which entry of which term that is, and at which nodes.

Each public function is a *rule*. ``step`` is a recorded torch operation, whose tensors are
``Snapshot`` objects, and ``store.coded`` gives the codes of an argument. A rule returns the
operation's results, or raises ``Untranslatable``. ``step.argument`` takes an argument's position
and its name in torch's signature, and its default.

``align`` recovers a tensor's term from its codes, and finds the nodes of the tensor's rows. On the
way, it splits any axis that mixes nodes and features, such as ``nodes * heads``.
"""

from math import prod
from typing import Any

from gnncheck.equations.translating.aligning import align
from gnncheck.equations.translating.codes import CodedArray
from gnncheck.equations.translating.common_nodes import CommonNodes, on_common_nodes
from gnncheck.equations.translating.placing import PlacedTerm
from gnncheck.equations.translating.pointwise import translate_elementwise
from gnncheck.equations.translating.reductions import along_features, mean_and_variance
from gnncheck.equations.translating.tape import Snapshot, Step, Untranslatable
from gnncheck.equations.translating.tensor_store import TensorStore
from gnncheck.equations.tree import algebra
from gnncheck.equations.tree.terms import AlongAxis, Term


def _optional(
    store: TensorStore, tensor: Snapshot | None, default: int, shape: tuple[int, ...]
) -> CodedArray:
    """An optional weight in this shape, or the number ``default`` if the weight is absent."""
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
        deviation = algebra.power(algebra.add(var, algebra.number(eps)), 0.5)
        centred = algebra.subtract(x, mean)
        return algebra.add(algebra.multiply(scale, algebra.divide(centred, deviation)), shift)

    if step.argument(5, "training", False):
        all_axes_but_channels = [0, *range(2, x.codes.ndim)]
        mean, var = mean_and_variance(context, x, all_axes_but_channels)
        return [translate_elementwise(context, with_own_statistics, x, mean, var, scale, shift)]
    mean, var = (store.coded(each).reshape(by_channel) for each in step.args[1:3])
    return [translate_elementwise(context, with_stored_statistics, x, mean, var, scale, shift)]


def layer_norm(store: TensorStore, step: Step) -> list[CodedArray]:
    tensor, shape, weight, bias, eps = step.args
    # The normalised axes, whose sizes are ``shape``, are merged into one last axis.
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
    vectors = [store.coded(each) for each in step.args[:2]]
    return [along_features(store.context, "cross", vectors, step.kwargs.get("dim", -1))]


def recurrent_step(store: TensorStore, step: Step) -> list[CodedArray]:
    """One time step of a GRU or an LSTM: ``GRUCell``, say, or ``GRU`` on a sequence of length 1."""
    context = store.context
    x, states = step.args[0], step.args[1]
    takes_a_sequence = not step.name.endswith("_cell")
    weights: list[Any] = step.args[2] if takes_a_sequence else step.args[2:]
    inputs = [x, *states] if isinstance(states, list) else [x, states]  # An LSTM has two states.

    # In a longer sequence, x has more rows than the state.
    num_rows = prod(x.shape[:-1])
    is_one_time_step = all(
        isinstance(each, Snapshot) and prod(each.shape[:-1]) == num_rows for each in inputs
    )
    # A layer has two matrices and two biases: for the input and for the state.
    has_one_layer = isinstance(weights, list) and len(weights) == 4 and None not in weights
    if not (is_one_time_step and has_one_layer):
        raise Untranslatable

    terms, i, j = _terms_of_rows(store, inputs)
    # A term may be a single number, as for an initial state of zeros. Make each a whole vector.
    vectors = [
        algebra.broadcast(algebra.squeeze(term), tensor.shape[-1:])
        for term, tensor in zip(terms, inputs, strict=True)
    ]
    weight_terms = [align(context, [store.coded(each)]).term for each in weights]
    state_width = inputs[1].shape[-1]

    def new_state(function: str) -> CodedArray:
        term = AlongAxis(
            operands=(*vectors, *weight_terms),
            shape=(state_width,),
            scope=algebra.widest_scope(vectors),  # Per pair, say, if any input is per pair.
            function=function,
            axis=-1,
        )
        # The term is one row. Lay it out as a tensor, with a row for each of the nodes i and j.
        placed = PlacedTerm(
            term, one_row_shape=(1, state_width), i=i, j=j, shape=(num_rows, state_width)
        )
        return placed.coded(context)

    if step.name.startswith("gru"):
        new_states = [new_state("GRU")]
    else:  # An LSTM gives its hidden state and its cell state.
        new_states = [new_state("LSTM"), new_state("LSTMcell")]
    if takes_a_sequence:  # torch first returns the sequence of outputs: here, the hidden state.
        return [new_states[0], *new_states]
    return new_states


def _terms_of_rows(store: TensorStore, tensors: list[Snapshot]) -> CommonNodes:
    """The term that each tensor's rows hold, and the receiver i and the sender j of each row.

    Each tensor is reshaped to ``[rows, features]``. Raises Untranslatable unless the nodes then
    change along the first axis alone.
    """
    found = []
    for tensor in tensors:
        aligned = align(store.context, [store.coded(tensor).reshape((-1, tensor.shape[-1]))])
        an_axis_was_split = len(aligned.shape) != 2  # That axis mixed nodes and features.
        nodes_change_along_features = 1 in aligned.row_axes
        if an_axis_was_split or nodes_change_along_features:
            raise Untranslatable
        found.append(aligned.term_at_nodes)
    return on_common_nodes(store.context, found, rank=2)
