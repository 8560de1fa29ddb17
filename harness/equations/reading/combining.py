"""Reads the operations that combine entries: reductions, matrix products and scatters.

A function of ``(operands, step)`` is a rule for ``reader``: it returns the ``Cells`` of a recorded
operation's results, which say what term each entry holds. A *frame* is the result of ``align``. It
sorts the axes into *row* axes, along which the nodes change, and *feature* axes. Combining features
stays within a term's own array. Combining rows is an aggregation or a pooling.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from math import prod

import numpy as np

from gnncheck.equations.reading import grouping, moves
from gnncheck.equations.reading.aligning import Aligned, Placed, align
from gnncheck.equations.reading.cells import NO_NODE, Cells
from gnncheck.equations.reading.context import Context
from gnncheck.equations.reading.grouping import Groups
from gnncheck.equations.reading.operands import Operands
from gnncheck.equations.reading.pointwise import entrywise
from gnncheck.equations.reading.tape import Held, Step, Unreadable
from gnncheck.equations.tree import algebra
from gnncheck.equations.tree.functions import NEUTRAL
from gnncheck.equations.tree.graph_algebra import with_idioms
from gnncheck.equations.tree.terms import Scope, Term, Vec
from gnncheck.reference.graphs.graph import Array

KINDS: dict[str, str] = {"sum": "sum", "mean": "mean", "prod": "prod", "amax": "max", "amin": "min"}
KINDS |= {"max": "max", "min": "min", "any": "max", "all": "min", "add": "sum"}


def groups_along(frame: Aligned, term: Term, axes: Sequence[int]) -> tuple[Groups, tuple[int, ...]]:
    """Group the rows that differ only along these row axes. Also returns the groups' shape."""
    rows = tuple(size if axis in frame.row_axes else 1 for axis, size in enumerate(frame.shape))
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(rows))
    group = np.arange(prod(kept)).reshape(kept)
    i, j, group = (np.broadcast_to(each, rows).ravel() for each in (frame.i, frame.j, group))
    return Groups(term, i, j, group, prod(kept)), kept


def _over_rows(
    context: Context, kind: str, term: Term, frame: Aligned, axes: Sequence[int]
) -> Cells:
    """Finish a reduction over the tensors' ``axes``. The term is already reduced over features."""
    gone = [axis for axis, origin in enumerate(frame.origins) if origin in axes]
    placed = Placed.of(term, frame, without=gone)
    if row_axes := frame.rows_within(axes):
        groups, groups_shape = groups_along(frame, placed.term, row_axes)
        term, nodes = grouping.reduced(context, kind, groups)
        nobody = np.full((1,) * len(groups_shape), NO_NODE)
        placed = replace(placed, term=term, i=nodes.reshape(groups_shape), j=nobody)
    return placed.cells(context)


def combined(context: Context, kind: str, cells: Cells, axes: Sequence[int]) -> Cells:
    """Reduce by ``kind``, such as "sum", over these axes. They are kept, with size 1."""
    frame = align(context, [cells])
    term = algebra.reduce(kind, frame.terms[0], frame.features_within(axes), frame.sizes)
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(cells.codes.shape))
    return _over_rows(context, kind, term, frame, axes).reshape(shape)


def _axes(step: Step, position: int) -> list[int]:
    """The axes that the ``dim`` argument at this position names, or all if it names none."""
    rank = len(step.args[0].shape)
    given = step.argument(position, "dim")
    if given is None or given == [] or not rank:
        return list(range(rank))
    return [axis % rank for axis in (given if isinstance(given, list) else [given])]


def reduction(operands: Operands, step: Step) -> list[Cells]:
    context, kind = operands.context, KINDS[step.name]
    cells = operands.cells(step.args[0])
    if moves.holds_only_numbers(operands, step.inputs):
        raise Unreadable  # Such as the sum of a mask, which is better known by its value.
    if isinstance(step.argument(1, "other"), Held):  # torch.max(a, b)
        other = operands.cells(step.args[1])
        return [entrywise(context, lambda *both: algebra.apply(kind, *both), cells, other)]
    return [combined(context, kind, cells, _axes(step, 1))]


def norm(operands: Operands, step: Step) -> list[Cells]:
    context, cells = operands.context, operands.cells(step.args[0])
    order, axes = step.argument(1, "ord", 2) or 2, _axes(step, 2)
    if order == 2 and not align(context, [cells]).rows_within(axes):
        return [combined(context, "norm", cells, axes)]
    powers = entrywise(context, lambda x: algebra.power(algebra.apply("abs", x), order), cells)
    total = combined(context, "sum", powers, axes)
    return [entrywise(context, lambda x: algebra.power(x, 1 / order), total)]


def mean_and_variance(context: Context, cells: Cells, axes: Sequence[int]) -> tuple[Cells, Cells]:
    mean = combined(context, "mean", cells, axes)
    squares = entrywise(context, lambda x, m: algebra.power(algebra.subtract(x, m), 2), cells, mean)
    return mean, combined(context, "mean", squares, axes)


def variance(operands: Operands, step: Step) -> list[Cells]:
    context, cells, axes = operands.context, operands.cells(step.args[0]), _axes(step, 1)
    mean, biased = mean_and_variance(context, cells, axes)
    count = operands.cells(prod(cells.codes.shape[axis] for axis in axes))
    correction = step.kwargs.get("correction")
    less = algebra.number(1 if correction is None else correction)
    exponent = 0.5 if step.name.startswith("std") else 1

    def build(value: Term, number: Term) -> Term:
        if less is not algebra.ZERO:
            value = algebra.multiply(algebra.divide(number, algebra.subtract(number, less)), value)
        return algebra.power(value, exponent)

    spread = entrywise(context, build, biased, count)
    return [spread, mean] if step.name.endswith("_mean") else [spread]


def summed_product(context: Context, first: Cells, second: Cells, axes: Sequence[int]) -> Cells:
    """``(first * second).sum(axes)``, for two tensors with equally many axes."""
    frame = align(context, [first, second])
    left, right = frame.terms
    term = with_idioms(algebra.dot(left, right, frame.features_within(axes), frame.sizes))
    return _over_rows(context, "sum", term, frame, axes)


def _matrix_product(context: Context, first: Cells, second: Cells) -> Cells:
    *batch, rows, inner = first.codes.shape
    columns = second.codes.shape[-1]
    left = first.reshape((*batch, rows, inner, 1))
    right = second.reshape((*batch, 1, inner, columns))
    try:
        summed = summed_product(context, left, right, axes=[len(batch) + 1])
        return summed.reshape((*batch, rows, columns))
    except Unreadable:
        # Two matrices of pairs meet over a third node, unless one only scales the other.
        if _is_diagonal(first.values):
            return entrywise(context, algebra.multiply, _diagonal(first, -1), second)
        if _is_diagonal(second.values):
            return entrywise(context, algebra.multiply, first, _diagonal(second, -2))
        flat = _as_vec(context, first)
        if flat is None:
            raise
        return _matrix_product(context, flat, second)


def _as_vec(context: Context, cells: Cells) -> Cells | None:
    """``[graphs, nodes * features]`` as one vector for each graph."""
    firsts, n = context.scene.first_nodes, context.scene.num_nodes
    if cells.codes.shape[:-1] != firsts.shape or cells.codes.size % n:
        return None
    frame = align(context, [cells.reshape((n, -1))])
    [term] = frame.terms
    if term.scope is not Scope.NODE or not np.array_equal(frame.i.ravel(), np.arange(n)):
        return None
    width = cells.codes.shape[-1]
    flat = Vec((algebra.broadcast(term, frame.sizes),), (width,), Scope.GRAPH)
    nobody = np.full((1, 1), NO_NODE)
    return Placed(flat, (1, width), firsts[:, None], nobody, cells.codes.shape).cells(context)


def _is_diagonal(matrices: Array) -> bool:
    rows, columns = matrices.shape[-2:]
    return rows == columns and not (matrices * (1 - np.eye(rows))).any()


def _diagonal(cells: Cells, new_axis: int) -> Cells:
    return Cells(*(np.expand_dims(np.diagonal(each, 0, -2, -1), new_axis) for each in cells))


def _times(operands: Operands, matrix: Held, second: Cells) -> Cells:
    """``matrix @ second``, where the matrix may be a product like A A, or may pool each graph."""
    context = operands.context
    if matrix in operands.factors and matrix not in operands.codes and operands.meets_data:
        outer, inner = operands.factors[matrix]  # (A A) x is A (A x).
        return _times(operands, outer, _times(operands, inner, second))
    if not operands.is_data(matrix) and (weight := _pooling_weight(context, matrix)) is not None:
        nothing = np.zeros((matrix.shape[0], second.codes.shape[1]))
        start = Cells(np.broadcast_to(operands.cells(0).codes, nothing.shape), nothing)
        owner = context.scene.owner
        total = _scatter_rows(operands, "sum", start, second, axis=0, places=owner, keeps_old=True)
        return entrywise(context, algebra.multiply, total, operands.cells(weight))
    first = operands.cells(matrix)
    if first.codes.ndim == 1:
        first = first.reshape((1, -1))
    return _matrix_product(context, first, second)


def _pooling_weight(context: Context, matrix: Held) -> float | None:
    """c, if the matrix is c at (graph, each of its nodes) and 0 elsewhere. Otherwise None."""
    owner = context.scene.owner
    members = np.unique(owner)[:, None] == owner  # [graphs, nodes]
    if len(members) < 2 or matrix.shape != members.shape:
        return None
    weight = float(matrix.array[0, members[0]][0])
    return weight if np.array_equal(matrix.array, weight * members) else None


def matrix_product(operands: Operands, step: Step) -> list[Cells]:
    """``mm``, ``bmm``, ``mv`` and ``dot``, and those that then add a third tensor."""
    context, adds = operands.context, "add" in step.name
    left, right = step.args[1:3] if adds else step.args[:2]
    if not adds and len(left.shape) > 1 and left.shape == right.shape:
        operands.factors[step.outputs[0]] = left, right
    second = operands.cells(right)
    if second.codes.ndim == 1:
        second = second.reshape((-1, 1))
    result = _times(operands, left, second).reshape(step.outputs[0].shape)
    if not adds:
        return [result]

    def build(summed: Term, scale: Term, added: Term, its_scale: Term) -> Term:
        return algebra.add(algebra.multiply(scale, summed), algebra.multiply(its_scale, added))

    beta = step.kwargs.get("beta", 1)
    others = step.kwargs.get("alpha", 1), step.args[0] if beta else 0, beta
    return [entrywise(context, build, result, *map(operands.cells, others))]


def convolution(operands: Operands, step: Step) -> list[Cells]:
    """Read a convolution with a kernel of size 1 as a linear map. Any other is unreadable."""
    context = operands.context
    x, kernel, bias = step.args[:3]
    count, channels, *space = x.shape
    if prod(kernel.shape[2:]) != 1 or kernel.shape[1] != channels:
        raise Unreadable
    ones = (1,) * len(space)
    inputs = operands.cells(x).reshape((count, 1, channels, *space))
    weights = operands.cells(kernel).reshape((1, -1, channels, *ones))
    result = summed_product(context, inputs, weights, [2]).reshape((count, -1, *space))
    if bias is None:
        return [result]
    return [entrywise(context, algebra.add, result, operands.cells(bias).reshape((-1, *ones)))]


def softmax(operands: Operands, step: Step) -> list[Cells]:
    context, cells = operands.context, operands.cells(step.args[0])
    frame, axes = align(context, [cells]), _axes(step, 1)
    is_log = step.name == "log_softmax"
    if all(cells.codes.shape[axis] == 1 for axis in axes):  # As for a node with one neighbour.
        certain = operands.cells(0 if is_log else 1)
        return [Cells(*(np.broadcast_to(each, cells.codes.shape) for each in certain))]
    if not frame.rows_within(axes):
        return [along_features(context, "logsoftmax" if is_log else "softmax", [cells], axes[0])]
    if frame.features_within(axes):
        raise Unreadable
    placed = Placed.of(frame.terms[0], frame)
    groups, _ = groups_along(frame, placed.term, frame.rows_within(axes))
    term = grouping.softmax_of(context, groups)
    return [replace(placed, term=algebra.apply("log", term) if is_log else term).cells(context)]


def along_features(
    context: Context, function: str, cells: Sequence[Cells], axis: int, *settings: float
) -> Cells:
    """Apply a function of whole vectors, such as a softmax, along this axis of the first tensor."""
    frame = align(context, cells)
    axes = [axis % cells[0].codes.ndim]
    features = frame.features_within(axes)
    if frame.rows_within(axes) or len(features) != 1:
        raise Unreadable
    first, *others = frame.terms
    first = algebra.broadcast(first, frame.sizes)
    term = algebra.along(
        function, features[0] - len(frame.sizes), first, *others, settings=settings
    )
    return Placed.of(term, frame).cells(context).reshape(cells[0].codes.shape)


def gather(operands: Operands, step: Step) -> list[Cells]:
    """A move, unless an input chooses one feature of each row. That is a product with a one-hot."""
    tensor, axis, index = step.args[:3]
    if not moves.chooses_a_feature(operands, tensor, axis, index):
        return moves.move(operands, step)
    chosen = moves.one_hot(operands, index, tensor.shape[-1])
    last = len(tensor.shape) - 1
    return [summed_product(operands.context, chosen, operands.cells(tensor), [last])]


def scatter(operands: Operands, step: Step) -> list[Cells]:
    """``scatter_add``, ``index_add`` and their kin, which send rows to nodes or to graphs."""
    if step.name == "index_put":
        if not step.argument(3, "accumulate", False):
            return moves.overwrite(operands, step)
        target, indices, source = step.args[:3]
        given = [axis for axis, each in enumerate(indices) if each is not None]
        if len(given) > 1:
            return moves.overwrite(operands, step)  # Right if no two meet, and that is checked.
        axis, index = given[0], indices[given[0]]
    else:
        target, axis, index, source = step.args[:4]
        axis %= len(target.shape)
        is_of_ones = isinstance(source, int | float) and source == 1 and not target.array.any()
        if is_of_ones and moves.chooses_a_feature(operands, target, axis, index):
            return [moves.one_hot(operands, index, target.shape[-1])]
    how = step.argument(4, "reduce", "sum" if step.name != "scatter" else None)
    if how is None:
        return moves.overwrite(operands, step)
    if how not in KINDS:
        raise Unreadable

    places = index.array
    if places.ndim > 1:
        columns = np.moveaxis(places, axis, 0).reshape(places.shape[axis], -1)
        sends_whole_rows = (columns == columns[:, :1]).all()
        if not sends_whole_rows:
            raise Unreadable
        places = columns[:, 0]
    shape = tuple(len(places) if each == axis else size for each, size in enumerate(target.shape))
    rows = Cells(*(np.broadcast_to(each, shape) for each in operands.cells(source)))
    keeps_old = step.kwargs.get("include_self", True)
    return [
        _scatter_rows(operands, KINDS[how], operands.cells(target), rows, axis, places, keeps_old)
    ]


def _scatter_rows(
    operands: Operands,
    kind: str,
    old: Cells,
    rows: Cells,
    axis: int,
    places: Array,
    keeps_old: bool,
) -> Cells:
    """Reduce each of ``rows`` into the row of ``old`` that ``places`` names along ``axis``.

    ``keeps_old`` is torch's ``include_self``. If ``old`` is one number that affects no reduction,
    it is only the result for a node that receives nothing.
    """
    context = operands.context
    frame = align(context, [rows])
    placed = Placed.of(frame.terms[0], frame)
    was_split = len(frame.shape) != rows.codes.ndim
    has_rows_on_other_axes = bool(set(frame.row_axes) - {axis})
    if was_split or has_rows_on_other_axes or placed.spread[axis] > 1:  # Or features on this one.
        raise Unreadable
    i, j = (np.broadcast_to(each.ravel(), places.shape) for each in (frame.i, frame.j))
    groups = Groups(placed.term, i, j, places, old.codes.shape[axis])

    def reduced(kind: str, empty: float) -> Cells:
        """The rows, reduced within each group and laid out like ``old``."""
        combined = grouping.scattered(context, kind, groups, empty)
        groups_shape = [-1 if each == axis else 1 for each in range(rows.codes.ndim)]
        nodes = combined.nodes.reshape(groups_shape)
        nobody = np.full([1] * len(groups_shape), NO_NODE)
        return Placed(combined.term, placed.spread, nodes, nobody, old.codes.shape).cells(context)

    if keeps_old and kind == "mean":
        totals = reduced("sum", empty=0.0)
        count = grouping.scattered(context, "sum", groups._replace(term=algebra.ONE), 0.0).term
        return entrywise(context, partial(_mean_with_old, count), old, totals)

    fills = np.unique(old.values)
    if len(fills) == 1 and (not keeps_old or fills[0] == NEUTRAL[kind]):
        return reduced(kind, empty=float(fills[0]))
    if not keeps_old:
        raise Unreadable
    return entrywise(context, _combination(kind), old, reduced(kind, NEUTRAL[kind]))


def _mean_with_old(count: Term, old: Term, total: Term) -> Term:
    """The old row counts as one more, even if it is zero."""
    return algebra.divide(algebra.add(old, total), algebra.add(count, algebra.ONE))


def _combination(kind: str) -> Callable[..., Term]:
    if kind in ("max", "min"):
        return lambda *both: algebra.apply(kind, *both)
    return algebra.add if kind == "sum" else algebra.multiply
