"""Reads the operations that combine entries: reductions, matrix products and scatters.

A function of ``(store, step)`` is a rule for ``translator``: it returns the ``CodedArray`` of a
recorded
operation's results, which say what term each entry holds. A *frame* is the result of ``align``. It
sorts the axes into *row* axes, along which the nodes change, and *feature* axes. Combining features
stays within a term's own array. Combining rows is an aggregation or a pooling.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from math import prod

import numpy as np

from gnncheck.equations.translating import grouping, moves
from gnncheck.equations.translating.aligning import Aligned, PlacedTerm, align
from gnncheck.equations.translating.codes import NO_NODE, CodedArray
from gnncheck.equations.translating.context import Context
from gnncheck.equations.translating.grouping import Groups
from gnncheck.equations.translating.pointwise import translate_elementwise
from gnncheck.equations.translating.tape import Snapshot, Step, Untranslatable
from gnncheck.equations.translating.tensor_store import TensorStore
from gnncheck.equations.tree import algebra
from gnncheck.equations.tree.functions import NEUTRAL
from gnncheck.equations.tree.graph_algebra import simplify_idioms
from gnncheck.equations.tree.terms import FlattenedNodes, Scope, Term
from gnncheck.reference.graphs.graph import Array

REDUCTION_NAMES: dict[str, str] = {
    "sum": "sum",
    "mean": "mean",
    "prod": "prod",
    "amax": "max",
    "amin": "min",
}
REDUCTION_NAMES |= {"max": "max", "min": "min", "any": "max", "all": "min", "add": "sum"}


def groups_along(
    aligned: Aligned, term: Term, axes: Sequence[int]
) -> tuple[Groups, tuple[int, ...]]:
    """Group the rows that differ only along these row axes. Also returns the groups' shape."""
    rows = tuple(size if axis in aligned.row_axes else 1 for axis, size in enumerate(aligned.shape))
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(rows))
    group = np.arange(prod(kept)).reshape(kept)
    i, j, group = (np.broadcast_to(each, rows).ravel() for each in (aligned.i, aligned.j, group))
    return Groups(term, i, j, group, prod(kept)), kept


def _over_rows(
    context: Context, reduction: str, term: Term, aligned: Aligned, axes: Sequence[int]
) -> CodedArray:
    """Finish a reduction over the tensors' ``axes``. The term is already reduced over features."""
    gone = [axis for axis, origin in enumerate(aligned.original_axes) if origin in axes]
    placed = PlacedTerm.of(term, aligned, without=gone)
    if row_axes := aligned.rows_within(axes):
        groups, groups_shape = groups_along(aligned, placed.term, row_axes)
        term, nodes = grouping.reduced(context, reduction, groups)
        no_node = np.full((1,) * len(groups_shape), NO_NODE)
        placed = replace(placed, term=term, i=nodes.reshape(groups_shape), j=no_node)
    return placed.coded(context)


def combined(
    context: Context, reduction: str, coded: CodedArray, axes: Sequence[int]
) -> CodedArray:
    """Reduce by ``reduction``, such as "sum", over these axes. They are kept, with size 1."""
    aligned = align(context, [coded])
    term = algebra.reduce(
        reduction, aligned.terms[0], aligned.features_within(axes), aligned.feature_shape
    )
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(coded.codes.shape))
    return _over_rows(context, reduction, term, aligned, axes).reshape(shape)


def _axes(step: Step, position: int) -> list[int]:
    """The axes that the ``dim`` argument at this position names, or all if it names none."""
    rank = len(step.args[0].shape)
    given = step.argument(position, "dim")
    if given is None or given == [] or not rank:
        return list(range(rank))
    return [axis % rank for axis in (given if isinstance(given, list) else [given])]


def reduce_axes(store: TensorStore, step: Step) -> list[CodedArray]:
    context, reduction = store.context, REDUCTION_NAMES[step.name]
    coded = store.coded(step.args[0])
    if moves.holds_only_numbers(store, step.inputs):
        raise Untranslatable  # Such as the sum of a mask, which is better known by its value.
    if isinstance(step.argument(1, "other"), Snapshot):  # torch.max(a, b)
        other = store.coded(step.args[1])
        return [
            translate_elementwise(
                context, lambda *both: algebra.apply(reduction, *both), coded, other
            )
        ]
    return [combined(context, reduction, coded, _axes(step, 1))]


def norm(store: TensorStore, step: Step) -> list[CodedArray]:
    context, coded = store.context, store.coded(step.args[0])
    order, axes = step.argument(1, "ord", 2) or 2, _axes(step, 2)
    if order == 2 and not align(context, [coded]).rows_within(axes):
        return [combined(context, "norm", coded, axes)]
    powers = translate_elementwise(
        context, lambda x: algebra.power(algebra.apply("abs", x), order), coded
    )
    total = combined(context, "sum", powers, axes)
    return [translate_elementwise(context, lambda x: algebra.power(x, 1 / order), total)]


def mean_and_variance(
    context: Context, coded: CodedArray, axes: Sequence[int]
) -> tuple[CodedArray, CodedArray]:
    mean = combined(context, "mean", coded, axes)
    squares = translate_elementwise(
        context, lambda x, m: algebra.power(algebra.subtract(x, m), 2), coded, mean
    )
    return mean, combined(context, "mean", squares, axes)


def variance(store: TensorStore, step: Step) -> list[CodedArray]:
    context, coded, axes = store.context, store.coded(step.args[0]), _axes(step, 1)
    mean, biased = mean_and_variance(context, coded, axes)
    count = store.coded(prod(coded.codes.shape[axis] for axis in axes))
    correction = step.kwargs.get("correction")
    less = algebra.number(1 if correction is None else correction)
    exponent = 0.5 if step.name.startswith("std") else 1

    def build(value: Term, number: Term) -> Term:
        if less is not algebra.ZERO:
            value = algebra.multiply(algebra.divide(number, algebra.subtract(number, less)), value)
        return algebra.power(value, exponent)

    spread = translate_elementwise(context, build, biased, count)
    return [spread, mean] if step.name.endswith("_mean") else [spread]


def summed_product(
    context: Context, first: CodedArray, second: CodedArray, axes: Sequence[int]
) -> CodedArray:
    """``(first * second).sum(axes)``, for two tensors with equally many axes."""
    aligned = align(context, [first, second])
    left, right = aligned.terms
    term = simplify_idioms(
        algebra.dot(left, right, aligned.features_within(axes), aligned.feature_shape)
    )
    return _over_rows(context, "sum", term, aligned, axes)


def _matrix_product(context: Context, first: CodedArray, second: CodedArray) -> CodedArray:
    *batch, rows, inner = first.codes.shape
    columns = second.codes.shape[-1]
    left = first.reshape((*batch, rows, inner, 1))
    right = second.reshape((*batch, 1, inner, columns))
    try:
        summed = summed_product(context, left, right, axes=[len(batch) + 1])
        return summed.reshape((*batch, rows, columns))
    except Untranslatable:
        # Two matrices of pairs meet over a third node, unless one only scales the other.
        if _is_diagonal(first.values):
            return translate_elementwise(context, algebra.multiply, _diagonal(first, -1), second)
        if _is_diagonal(second.values):
            return translate_elementwise(context, algebra.multiply, first, _diagonal(second, -2))
        flat = _as_vec(context, first)
        if flat is None:
            raise
        return _matrix_product(context, flat, second)


def _as_vec(context: Context, coded: CodedArray) -> CodedArray | None:
    """``[graphs, nodes * features]`` as one vector for each graph."""
    firsts, n = context.evaluator.first_nodes, context.evaluator.num_nodes
    if coded.codes.shape[:-1] != firsts.shape or coded.codes.size % n:
        return None
    aligned = align(context, [coded.reshape((n, -1))])
    [term] = aligned.terms
    if term.scope is not Scope.PER_NODE or not np.array_equal(aligned.i.ravel(), np.arange(n)):
        return None
    width = coded.codes.shape[-1]
    flat = FlattenedNodes(
        (algebra.broadcast(term, aligned.feature_shape),), (width,), Scope.PER_GRAPH
    )
    no_node = np.full((1, 1), NO_NODE)
    return PlacedTerm(flat, (1, width), firsts[:, None], no_node, coded.codes.shape).coded(context)


def _is_diagonal(matrices: Array) -> bool:
    rows, columns = matrices.shape[-2:]
    return rows == columns and not (matrices * (1 - np.eye(rows))).any()


def _diagonal(coded: CodedArray, new_axis: int) -> CodedArray:
    return CodedArray(*(np.expand_dims(np.diagonal(each, 0, -2, -1), new_axis) for each in coded))


def _times(store: TensorStore, matrix: Snapshot, second: CodedArray) -> CodedArray:
    """``matrix @ second``, where the matrix may be a product like A A, or may pool each graph."""
    context = store.context
    if matrix in store.factors and matrix not in store.codes and store.step_uses_data:
        outer, inner = store.factors[matrix]  # (A A) x is A (A x).
        return _times(store, outer, _times(store, inner, second))
    if (
        not store.depends_on_data(matrix)
        and (weight := _pooling_weight(context, matrix)) is not None
    ):
        nothing = np.zeros((matrix.shape[0], second.codes.shape[1]))
        start = CodedArray(np.broadcast_to(store.coded(0).codes, nothing.shape), nothing)
        graph_of_node = context.evaluator.graph_of_node
        total = _scatter_rows(
            store, "sum", start, second, axis=0, places=graph_of_node, keeps_old=True
        )
        return translate_elementwise(context, algebra.multiply, total, store.coded(weight))
    first = store.coded(matrix)
    if first.codes.ndim == 1:
        first = first.reshape((1, -1))
    return _matrix_product(context, first, second)


def _pooling_weight(context: Context, matrix: Snapshot) -> float | None:
    """c, if the matrix is c at (graph, each of its nodes) and 0 elsewhere. Otherwise None."""
    graph_of_node = context.evaluator.graph_of_node
    members = np.unique(graph_of_node)[:, None] == graph_of_node  # [graphs, nodes]
    if len(members) < 2 or matrix.shape != members.shape:
        return None
    weight = float(matrix.array[0, members[0]][0])
    return weight if np.array_equal(matrix.array, weight * members) else None


def matrix_product(store: TensorStore, step: Step) -> list[CodedArray]:
    """``mm``, ``bmm``, ``mv`` and ``dot``, and those that then add a third tensor."""
    context, adds = store.context, "add" in step.name
    left, right = step.args[1:3] if adds else step.args[:2]
    if not adds and len(left.shape) > 1 and left.shape == right.shape:
        store.factors[step.outputs[0]] = left, right
    second = store.coded(right)
    if second.codes.ndim == 1:
        second = second.reshape((-1, 1))
    result = _times(store, left, second).reshape(step.outputs[0].shape)
    if not adds:
        return [result]

    def build(summed: Term, scale: Term, added: Term, its_scale: Term) -> Term:
        return algebra.add(algebra.multiply(scale, summed), algebra.multiply(its_scale, added))

    beta = step.kwargs.get("beta", 1)
    others = step.kwargs.get("alpha", 1), step.args[0] if beta else 0, beta
    return [translate_elementwise(context, build, result, *map(store.coded, others))]


def convolution(store: TensorStore, step: Step) -> list[CodedArray]:
    """Read a convolution with a kernel of size 1 as a linear map. Any other is unreadable."""
    context = store.context
    x, kernel, bias = step.args[:3]
    count, channels, *space = x.shape
    if prod(kernel.shape[2:]) != 1 or kernel.shape[1] != channels:
        raise Untranslatable
    ones = (1,) * len(space)
    inputs = store.coded(x).reshape((count, 1, channels, *space))
    weights = store.coded(kernel).reshape((1, -1, channels, *ones))
    result = summed_product(context, inputs, weights, [2]).reshape((count, -1, *space))
    if bias is None:
        return [result]
    return [
        translate_elementwise(context, algebra.add, result, store.coded(bias).reshape((-1, *ones)))
    ]


def softmax(store: TensorStore, step: Step) -> list[CodedArray]:
    context, coded = store.context, store.coded(step.args[0])
    aligned, axes = align(context, [coded]), _axes(step, 1)
    is_log = step.name == "log_softmax"
    if all(coded.codes.shape[axis] == 1 for axis in axes):  # As for a node with one neighbour.
        certain = store.coded(0 if is_log else 1)
        return [CodedArray(*(np.broadcast_to(each, coded.codes.shape) for each in certain))]
    if not aligned.rows_within(axes):
        return [along_features(context, "logsoftmax" if is_log else "softmax", [coded], axes[0])]
    if aligned.features_within(axes):
        raise Untranslatable
    placed = PlacedTerm.of(aligned.terms[0], aligned)
    groups, _ = groups_along(aligned, placed.term, aligned.rows_within(axes))
    term = grouping.softmax_of(context, groups)
    return [replace(placed, term=algebra.apply("log", term) if is_log else term).coded(context)]


def along_features(
    context: Context, function: str, coded: Sequence[CodedArray], axis: int, *settings: float
) -> CodedArray:
    """Apply a function of whole vectors, such as a softmax, along this axis of the first tensor."""
    aligned = align(context, coded)
    axes = [axis % coded[0].codes.ndim]
    features = aligned.features_within(axes)
    if aligned.rows_within(axes) or len(features) != 1:
        raise Untranslatable
    first, *others = aligned.terms
    first = algebra.broadcast(first, aligned.feature_shape)
    term = algebra.along(
        function, features[0] - len(aligned.feature_shape), first, *others, settings=settings
    )
    return PlacedTerm.of(term, aligned).coded(context).reshape(coded[0].codes.shape)


def gather(store: TensorStore, step: Step) -> list[CodedArray]:
    """A move, unless an input chooses one feature of each row. That is a product with a one-hot."""
    tensor, axis, index = step.args[:3]
    if not moves.chooses_a_feature(store, tensor, axis, index):
        return moves.move(store, step)
    chosen = moves.one_hot(store, index, tensor.shape[-1])
    last = len(tensor.shape) - 1
    return [summed_product(store.context, chosen, store.coded(tensor), [last])]


def scatter(store: TensorStore, step: Step) -> list[CodedArray]:
    """``scatter_add``, ``index_add`` and their kin, which send rows to nodes or to graphs."""
    if step.name == "index_put":
        if not step.argument(3, "accumulate", False):
            return moves.overwrite(store, step)
        target, indices, source = step.args[:3]
        given = [axis for axis, each in enumerate(indices) if each is not None]
        if len(given) > 1:
            return moves.overwrite(store, step)  # Right if no two meet, and that is checked.
        axis, index = given[0], indices[given[0]]
    else:
        target, axis, index, source = step.args[:4]
        axis %= len(target.shape)
        is_of_ones = isinstance(source, int | float) and source == 1 and not target.array.any()
        if is_of_ones and moves.chooses_a_feature(store, target, axis, index):
            return [moves.one_hot(store, index, target.shape[-1])]
    how = step.argument(4, "reduce", "sum" if step.name != "scatter" else None)
    if how is None:
        return moves.overwrite(store, step)
    if how not in REDUCTION_NAMES:
        raise Untranslatable

    places = index.array
    if places.ndim > 1:
        columns = np.moveaxis(places, axis, 0).reshape(places.shape[axis], -1)
        sends_whole_rows = (columns == columns[:, :1]).all()
        if not sends_whole_rows:
            raise Untranslatable
        places = columns[:, 0]
    shape = tuple(len(places) if each == axis else size for each, size in enumerate(target.shape))
    rows = CodedArray(*(np.broadcast_to(each, shape) for each in store.coded(source)))
    keeps_old = step.kwargs.get("include_self", True)
    return [
        _scatter_rows(
            store, REDUCTION_NAMES[how], store.coded(target), rows, axis, places, keeps_old
        )
    ]


def _scatter_rows(
    store: TensorStore,
    reduction: str,
    old: CodedArray,
    rows: CodedArray,
    axis: int,
    places: Array,
    keeps_old: bool,
) -> CodedArray:
    """Reduce each of ``rows`` into the row of ``old`` that ``places`` names along ``axis``.

    ``keeps_old`` is torch's ``include_self``. If ``old`` is one number that affects no reduction,
    it is only the result for a node that receives nothing.
    """
    context = store.context
    aligned = align(context, [rows])
    placed = PlacedTerm.of(aligned.terms[0], aligned)
    was_split = len(aligned.shape) != rows.codes.ndim
    has_rows_on_other_axes = bool(set(aligned.row_axes) - {axis})
    if (
        was_split or has_rows_on_other_axes or placed.one_row_shape[axis] > 1
    ):  # Or features on this one.
        raise Untranslatable
    i, j = (np.broadcast_to(each.ravel(), places.shape) for each in (aligned.i, aligned.j))
    groups = Groups(placed.term, i, j, places, old.codes.shape[axis])

    def reduced(reduction: str, if_empty: float) -> CodedArray:
        """The rows, reduced within each group and laid out like ``old``."""
        combined = grouping.scattered(context, reduction, groups, if_empty)
        groups_shape = [-1 if each == axis else 1 for each in range(rows.codes.ndim)]
        nodes = combined.nodes.reshape(groups_shape)
        no_node = np.full([1] * len(groups_shape), NO_NODE)
        return PlacedTerm(
            combined.term, placed.one_row_shape, nodes, no_node, old.codes.shape
        ).coded(context)

    if keeps_old and reduction == "mean":
        totals = reduced("sum", if_empty=0.0)
        count = grouping.scattered(context, "sum", groups._replace(term=algebra.ONE), 0.0).term
        return translate_elementwise(context, partial(_mean_with_old, count), old, totals)

    fills = np.unique(old.values)
    if len(fills) == 1 and (not keeps_old or fills[0] == NEUTRAL[reduction]):
        return reduced(reduction, if_empty=float(fills[0]))
    if not keeps_old:
        raise Untranslatable
    return translate_elementwise(
        context, _combination(reduction), old, reduced(reduction, NEUTRAL[reduction])
    )


def _mean_with_old(count: Term, old: Term, total: Term) -> Term:
    """The old row counts as one more, even if it is zero."""
    return algebra.divide(algebra.add(old, total), algebra.add(count, algebra.ONE))


def _combination(reduction: str) -> Callable[..., Term]:
    if reduction in ("max", "min"):
        return lambda *both: algebra.apply(reduction, *both)
    return algebra.add if reduction == "sum" else algebra.multiply
