"""Translates ``scatter_add``, ``index_add`` and the like into aggregations and poolings.

A *term* is an expression in the model's equation, such as W x_j. For example,
``zeros.index_add(0, receivers, x[senders])`` becomes the term Σ_j x_j, over the neighbours j of
each node i. As in torch, ``x[senders]`` is the scatter's *source*, and ``zeros`` is its *target*.

A ``CodedArray`` is a tensor's values with one integer *code* for each entry, which says which entry
of which term that is, and at which nodes. A function of ``(store, step)`` is a *rule*. ``step`` is
a recorded torch operation, and ``store.coded`` gives the codes of an argument. A rule returns the
operation's results, or raises ``Untranslatable``. Every result is later compared with the recorded
values, so a rule may guess.

A ``PlacedTerm`` is a term with its position in a tensor, from which ``coded`` makes a
``CodedArray``. For ``x[senders]`` of shape ``[edges, 4]``, the term is x, ``one_row_shape`` is
``(1, 4)``, and ``i`` has the node of each row. ``j`` has a second node, if the term is per pair.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from gnncheck.equations.translating import grouping, lookups, moves
from gnncheck.equations.translating.aligning import align
from gnncheck.equations.translating.codes import CodedArray, no_nodes
from gnncheck.equations.translating.context import Context
from gnncheck.equations.translating.grouping import Groups
from gnncheck.equations.translating.placing import PlacedTerm
from gnncheck.equations.translating.pointwise import translate_elementwise
from gnncheck.equations.translating.reductions import REDUCTION_NAMES, summed_product
from gnncheck.equations.translating.tape import Step, Untranslatable
from gnncheck.equations.translating.tensor_store import TensorStore
from gnncheck.equations.tree import algebra
from gnncheck.equations.tree.functions import NEUTRAL
from gnncheck.equations.tree.terms import Term
from gnncheck.reference.graphs.graph import Array

#: The equation's name for each value of a scatter's ``reduce`` argument.
_SCATTER_REDUCTIONS = {**REDUCTION_NAMES, "add": "sum"}


def gather(store: TensorStore, step: Step) -> list[CodedArray]:
    """``gather`` only moves entries, unless an input chooses one feature of each row.

    That choice is translated as an inner product with a one-hot vector.
    """
    tensor, axis, index = step.args[:3]
    if not lookups.chooses_a_feature(store, tensor, axis, index):
        return moves.move(store, step)
    one_hot = lookups.one_hot(store, index, tensor.shape[-1])
    last_axis = len(tensor.shape) - 1
    return [summed_product(store.context, one_hot, store.coded(tensor), [last_axis])]


def scatter(store: TensorStore, step: Step) -> list[CodedArray]:
    """The rule for the operations that send rows of a source to rows of a target."""
    if step.name == "index_put":
        if not step.argument(3, "accumulate", False):
            return moves.overwrite(store, step)
        target, indices, source = step.args[:3]
        indexed_axes = [axis for axis, each in enumerate(indices) if each is not None]
        if len(indexed_axes) > 1:
            # As in ``adj[i, j] += w``. Adding into zeros is overwriting, unless a pair (i, j) is
            # repeated. If that guess is wrong, the comparison of values rejects it.
            return moves.overwrite(store, step)
        [axis] = indexed_axes
        index = indices[axis]
    else:
        target, axis, index, source = step.args[:4]
        axis %= len(target.shape)
        writes_one_into_zeros = (
            isinstance(source, int | float) and source == 1 and not target.array.any()
        )
        if writes_one_into_zeros and lookups.chooses_a_feature(store, target, axis, index):
            return [lookups.one_hot(store, index, target.shape[-1])]

    reduce = step.argument(4, "reduce", None if step.name == "scatter" else "sum")
    if reduce is None:
        return moves.overwrite(store, step)
    if reduce not in _SCATTER_REDUCTIONS:
        raise Untranslatable

    row_index = _index_of_each_row(index.array, axis)
    source_shape = list(target.shape)
    source_shape[axis] = len(row_index)
    source_rows = store.coded(source).broadcast_to(tuple(source_shape))
    include_self = step.kwargs.get("include_self", True)
    reduction = _SCATTER_REDUCTIONS[reduce]
    return [
        scatter_rows(
            store.context,
            reduction,
            store.coded(target),
            source_rows,
            axis,
            row_index,
            include_self,
        )
    ]


def _index_of_each_row(index: Array, axis: int) -> Array:
    """``[rows]``, from an index that may be expanded to ``[rows, features]``."""
    if index.ndim <= 1:
        return index
    by_row = np.moveaxis(index, axis, 0).reshape(index.shape[axis], -1)
    if not (by_row == by_row[:, :1]).all():  # The features of one row go to different rows.
        raise Untranslatable
    return by_row[:, 0]


def scatter_rows(
    context: Context,
    reduction: str,
    target: CodedArray,
    source: CodedArray,
    axis: int,
    index: Array,
    include_self: bool,
) -> CodedArray:
    """Reduce row k of ``source`` into row ``index[k]`` of ``target``. Rows lie along ``axis``.

    ``include_self`` is as in torch: the target's old values take part in the reduction.
    """
    message = _message_in(context, source, axis)

    # The source rows that go to one target row are a *group*. For ``x[senders]``, the group of
    # target row 5 holds the term x at each node that sends to node 5.
    i = np.broadcast_to(message.i.ravel(), index.shape)  # [source rows]
    j = np.broadcast_to(message.j.ravel(), index.shape)
    groups = Groups(message.term, i, j, group=index, num_groups=target.codes.shape[axis])

    def source_reduced(reduction: str, if_empty: float) -> CodedArray:
        """The source alone, reduced into the target's shape. Untouched rows get ``if_empty``."""
        # If each group is one node's neighbours, this gives an aggregation such as Σ_j x_j. If each
        # group is a whole graph, it gives a pooling. It also gives the node of each target row.
        term, target_nodes = grouping.scattered(context, reduction, groups, if_empty)
        rank = source.codes.ndim
        along_axis = [-1 if each == axis else 1 for each in range(rank)]
        placed = PlacedTerm(
            term,
            message.one_row_shape,
            i=target_nodes.reshape(along_axis),
            j=no_nodes(rank),
            shape=target.codes.shape,
        )
        return placed.coded(context)

    if include_self and reduction == "mean":
        totals = source_reduced("sum", if_empty=0.0)
        ones = groups._replace(term=algebra.ONE)
        count = grouping.scattered(context, "sum", ones, if_empty=0.0).term
        return translate_elementwise(context, partial(_mean_with_old_row, count), target, totals)

    # Say that the target is filled with one number. If the old values take no part, or the number
    # is neutral, as 0 is in a sum, then the number shows only in the rows that receive nothing.
    old_values = np.unique(target.values)
    if len(old_values) == 1 and (not include_self or old_values[0] == NEUTRAL[reduction]):
        return source_reduced(reduction, if_empty=float(old_values[0]))
    if not include_self:
        raise Untranslatable
    received = source_reduced(reduction, if_empty=NEUTRAL[reduction])
    return translate_elementwise(context, _elementwise_version(reduction), target, received)


def _message_in(context: Context, source: CodedArray, axis: int) -> PlacedTerm:
    """The term that each row of a scatter's source holds, with the nodes of those rows.

    Raises Untranslatable unless the nodes change only along ``axis``, and the features do not.
    """
    # ``align`` finds the source's term, and the axes along which the nodes change: its row axes.
    aligned = align(context, [source])
    was_split = len(aligned.shape) != source.codes.ndim  # As an axis of ``nodes * heads`` is.
    has_rows_on_other_axes = bool(set(aligned.row_axes) - {axis})
    if was_split or has_rows_on_other_axes:
        raise Untranslatable
    message = aligned.place_in_tensor(aligned.term)
    has_features_along_axis = message.one_row_shape[axis] > 1  # As for axis 1 of (1, 4).
    if has_features_along_axis:
        raise Untranslatable
    return message


def _mean_with_old_row(count: Term, old: Term, total: Term) -> Term:
    """(old + total) / (count + 1). torch counts the target's old row, even if that row is zero."""
    return algebra.divide(algebra.add(old, total), algebra.add(count, algebra.ONE))


def _elementwise_version(reduction: str) -> Callable[..., Term]:
    if reduction in ("max", "min"):
        return partial(algebra.apply, reduction)
    return algebra.add if reduction == "sum" else algebra.multiply
