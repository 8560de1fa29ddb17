"""Translates reductions along axes, such as ``sum``, ``norm``, ``var`` and ``softmax``, to terms.

A *term* is an expression in the model's equation, such as W x_j. A ``CodedArray`` is a tensor's
values with one integer *code* for each entry, which says which entry of which term that is, and at
which nodes. ``align`` finds a tensor's term, and sorts the axes into *row axes*, along which the
nodes change, and *feature axes*. For messages m of shape ``[nodes, nodes, 4]``, ``m.sum(2)``
reduces a feature axis, and stays within each m_ij. ``m.sum(1)`` reduces a row axis, and is the
aggregation Σ_j m_ij. ``place_in_tensor`` goes the other way: it pairs a new term with the nodes i
and j of the same rows, and ``coded`` then makes the result's ``CodedArray``.

A function of ``(store, step)`` is a *rule*. ``step`` is a recorded torch operation, and
``store.coded`` gives the codes of an argument. A rule returns the operation's results, or raises
``Untranslatable``.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import prod

import numpy as np

from gnncheck.equations.translating import grouping
from gnncheck.equations.translating.aligning import Aligned, align
from gnncheck.equations.translating.codes import CodedArray, no_nodes
from gnncheck.equations.translating.context import Context
from gnncheck.equations.translating.grouping import Groups
from gnncheck.equations.translating.pointwise import translate_elementwise
from gnncheck.equations.translating.tape import Snapshot, Step, Untranslatable
from gnncheck.equations.translating.tensor_store import TensorStore
from gnncheck.equations.tree import algebra
from gnncheck.equations.tree.idioms import simplify_idioms
from gnncheck.equations.tree.terms import Term

#: torch's name for each reduction, and the equation's name for it.
REDUCTION_NAMES: dict[str, str] = {
    "sum": "sum",
    "mean": "mean",
    "prod": "prod",
    "amax": "max",
    "amin": "min",
    "max": "max",
    "min": "min",
    "any": "max",
    "all": "min",
}


def reduce_axes(store: TensorStore, step: Step) -> list[CodedArray]:
    """The rule for each operation in ``REDUCTION_NAMES``."""
    context, reduction = store.context, REDUCTION_NAMES[step.name]
    x = store.coded(step.args[0])
    if store.should_guess_result_from_values(step.inputs):
        # As for the sum of a mask. The result is left without a term for now, and is later
        # recognised from its values, as a degree for example.
        raise Untranslatable
    if isinstance(step.argument(1, "other"), Snapshot):  # torch.max(a, b) is elementwise.
        other = store.coded(step.args[1])
        return [translate_elementwise(context, partial(algebra.apply, reduction), x, other)]
    return [_reduced(context, reduction, x, _dim_argument(step, position=1))]


def norm(store: TensorStore, step: Step) -> list[CodedArray]:
    """The Euclidean norm of features keeps its name.

    Other norms are spelt out as (Σ |x|ᵖ)^(1/p).
    """
    context, x = store.context, store.coded(step.args[0])
    p = step.argument(1, "ord", 2) or 2
    axes = _dim_argument(step, position=2)
    if p == 2 and not align(context, [x]).rows_within(axes):
        return [_reduced(context, "norm", x, axes)]
    powers = translate_elementwise(
        context, lambda term: algebra.power(algebra.apply("abs", term), p), x
    )
    total = _reduced(context, "sum", powers, axes)
    return [translate_elementwise(context, lambda term: algebra.power(term, 1 / p), total)]


def variance(store: TensorStore, step: Step) -> list[CodedArray]:
    """The rule for ``var``, ``std``, ``var_mean`` and ``std_mean``."""
    context, x = store.context, store.coded(step.args[0])
    axes = _dim_argument(step, position=1)
    mean, biased_variance = mean_and_variance(context, x, axes)
    count = store.coded(prod(x.codes.shape[axis] for axis in axes))
    given_correction = step.kwargs.get("correction")
    correction = algebra.number(1 if given_correction is None else given_correction)
    exponent = 0.5 if step.name.startswith("std") else 1

    def corrected(biased: Term, n: Term) -> Term:
        """Bessel's correction scales the variance by n / (n − correction)."""
        if correction is algebra.ZERO:
            return algebra.power(biased, exponent)
        scale = algebra.divide(n, algebra.subtract(n, correction))
        return algebra.power(algebra.multiply(scale, biased), exponent)

    result = translate_elementwise(context, corrected, biased_variance, count)
    return [result, mean] if step.name.endswith("_mean") else [result]


def softmax(store: TensorStore, step: Step) -> list[CodedArray]:
    """A softmax or a log-softmax, over features or over nodes."""
    context, scores = store.context, store.coded(step.args[0])
    aligned, axes = align(context, [scores]), _dim_argument(step, position=1)
    is_log = step.name == "log_softmax"
    if all(scores.codes.shape[axis] == 1 for axis in axes):
        # The softmax of a single score is 1, as for a node with one neighbour.
        return [store.coded(0 if is_log else 1).broadcast_to(scores.codes.shape)]
    if not aligned.rows_within(axes):
        return [along_features(context, "logsoftmax" if is_log else "softmax", [scores], axes[0])]
    if aligned.features_within(axes):  # One softmax over both nodes and features has no term.
        raise Untranslatable
    placed = aligned.place_in_tensor(aligned.term)
    groups, _ = _groups_along(aligned, placed.term, aligned.rows_within(axes))
    term = grouping.softmax_of(context, groups)
    return [replace(placed, term=algebra.apply("log", term) if is_log else term).coded(context)]


def _dim_argument(step: Step, position: int) -> list[int]:
    """The axes that the ``dim`` argument at this position names, or all if it names none."""
    rank = len(step.args[0].shape)
    given = step.argument(position, "dim")
    if given is None or given == [] or not rank:
        return list(range(rank))
    return [axis % rank for axis in (given if isinstance(given, list) else [given])]


def mean_and_variance(
    context: Context, x: CodedArray, axes: Sequence[int]
) -> tuple[CodedArray, CodedArray]:
    """The mean and the biased variance over these axes, which are kept with size 1."""

    def squared_deviation(value: Term, centre: Term) -> Term:
        return algebra.power(algebra.subtract(value, centre), 2)

    mean = _reduced(context, "mean", x, axes)
    squares = translate_elementwise(context, squared_deviation, x, mean)
    return mean, _reduced(context, "mean", squares, axes)


def summed_product(
    context: Context, first: CodedArray, second: CodedArray, axes: Sequence[int]
) -> CodedArray:
    """``(first * second).sum(axes)``, for two tensors with equally many axes."""
    aligned = align(context, [first, second])
    left, right = aligned.terms
    over_features = algebra.dot(left, right, aligned.features_within(axes), aligned.feature_shape)
    return _reduced_over_rows(context, "sum", simplify_idioms(over_features), aligned, axes)


def along_features(
    context: Context, function: str, tensors: Sequence[CodedArray], axis: int, *settings: float
) -> CodedArray:
    """Apply a function of whole vectors, such as a softmax, along an axis of the first tensor."""
    aligned = align(context, tensors)
    axes = [axis % tensors[0].codes.ndim]
    term_axes = aligned.features_within(axes)
    if aligned.rows_within(axes) or len(term_axes) != 1:
        raise Untranslatable
    first, *others = aligned.terms
    first = algebra.broadcast(first, aligned.feature_shape)
    axis_from_end = term_axes[0] - len(aligned.feature_shape)
    term = algebra.along(function, axis_from_end, first, *others, settings=settings)
    return aligned.place_in_tensor(term).coded(context).reshape(tensors[0].codes.shape)


def _reduced(context: Context, reduction: str, x: CodedArray, axes: Sequence[int]) -> CodedArray:
    """Apply a reduction, such as "sum", over these axes, which are kept with size 1."""
    aligned = align(context, [x])
    over_features = algebra.reduce(
        reduction, aligned.term, aligned.features_within(axes), aligned.feature_shape
    )
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.codes.shape))
    return _reduced_over_rows(context, reduction, over_features, aligned, axes).reshape(shape)


def _reduced_over_rows(
    context: Context, reduction: str, term: Term, aligned: Aligned, axes: Sequence[int]
) -> CodedArray:
    """Finish a reduction over the tensors' ``axes``. The term is already reduced over features."""
    # ``align`` may have split an axis of the tensors into several, all of which are reduced.
    reduced_axes = [axis for axis, original in enumerate(aligned.original_axes) if original in axes]
    placed = aligned.place_in_tensor(term, reduced_axes)
    if row_axes := aligned.rows_within(axes):
        groups, groups_shape = _groups_along(aligned, placed.term, row_axes)
        result = grouping.reduced(context, reduction, groups)
        # Each row of the result belongs to one node i, and no longer to a pair.
        i, j = result.nodes.reshape(groups_shape), no_nodes(len(groups_shape))
        placed = replace(placed, term=result.term, i=i, j=j)
    return placed.coded(context)


def _groups_along(
    aligned: Aligned, term: Term, axes: Sequence[int]
) -> tuple[Groups, tuple[int, ...]]:
    """Group the rows that differ only along these row axes. Also returns the shape of the groups.

    For ``[n, n, 4]`` and axis 1, the rows have the shape ``(n, n, 1)`` and the groups
    ``(n, 1, 1)``.
    """
    rows_shape = tuple(
        size if axis in aligned.row_axes else 1 for axis, size in enumerate(aligned.shape)
    )
    groups_shape = tuple(1 if axis in axes else size for axis, size in enumerate(rows_shape))
    num_groups = prod(groups_shape)
    group = np.arange(num_groups).reshape(groups_shape)
    i, j, group = (
        np.broadcast_to(each, rows_shape).ravel() for each in (aligned.i, aligned.j, group)
    )
    return Groups(term, i, j, group, num_groups), groups_shape
