"""Tells whether an integer output holds labels, which the laws can compare, or indices.

*Labels*, such as classes or counts, belong to their rows: a node keeps its label when the nodes are
renumbered. *Indices*, such as node ids or cluster numbers, rightly change with a renumbering, so to
compare them would be a false alarm. A faulty model's labels change too, though. So an output that
changes is excused only if it shows a sign of holding indices.

``evidence`` holds calls on single graphs, on those graphs renumbered, and on two copies of each.
"""

import numpy as np

from gnncheck.generators.corpus import Corpus
from gnncheck.generators.spec.field import Field
from gnncheck.inference.outputs.renumbered_calls import RenumberedCalls
from gnncheck.inference.trials import TrialCall
from gnncheck.properties.engine.model import ModelError
from gnncheck.properties.engine.sharing import fits_one_call
from gnncheck.reference.graphs.graph import Array


def holds_labels(path: str, field: Field, evidence: RenumberedCalls) -> bool:
    """Whether an output of integers or booleans holds labels, be they right or wrong."""
    if field.dtype == "bool":
        return True
    if evidence.follows_rows(path, field):  # Each node kept its value in all the trial calls.
        return not _may_be_consecutive_clusters(path, evidence)
    try:
        if _only_names_groups(path, field, evidence):
            return False
    except ModelError:  # The output's shape does not fit the field after all.
        return False
    return not _may_grow_with_the_graph(path, evidence)


def _may_be_consecutive_clusters(path: str, evidence: RenumberedCalls) -> bool:
    """Whether the values are 0, 1, ..., k, with a k that may depend on the graph.

    Cluster numbers from ``torch.unique`` survive a renumbering, but rightly change in a batch of
    different graphs. Classes, in contrast, have one k for all graphs.
    """
    distinct_values = [np.unique(call.arrays[path]) for call in evidence.singles]
    if not all(np.array_equal(values, np.arange(len(values))) for values in distinct_values):
        return False
    k_varies = len({len(values) for values in distinct_values}) > 1
    # Only a batch could show whether the values depend on the other graphs. With no such call,
    # they may be cluster numbers, and comparing those could raise a false alarm.
    no_batch_was_tried = not evidence.doubles
    return k_varies or no_batch_was_tried


def _only_names_groups(path: str, field: Field, evidence: RenumberedCalls) -> bool:
    """Whether the values are arbitrary names for groups of rows, as cluster numbers are."""
    for before, after in evidence.values_in_both_orders(path, field):
        if not _same_groups(before, after):
            return False
    singles = evidence.singles
    return all(_is_kept_or_offset_in_a_batch(path, field, single, evidence) for single in singles)


def _same_groups(before: Array, after: Array) -> bool:
    """Whether entries that share a value in one array also share a value in the other.

    That holds for [0, 0, 1] and [5, 5, 2]. If all entries are equal, the value itself must stay.
    """
    num_groups = len(np.unique(before))
    if num_groups <= 1:
        return np.array_equal(before, after)
    num_pairings = len(set(zip(before.ravel(), after.ravel(), strict=True)))
    return num_groups == len(np.unique(after)) == num_pairings


#: How many copies of a graph make up a batch. Wrong labels seldom rise at each copy by chance.
_COPIES = 4


def _is_kept_or_offset_in_a_batch(
    path: str, field: Field, single: TrialCall, evidence: RenumberedCalls
) -> bool:
    """Whether copies of a graph in a batch get values as cluster numbers would. True if untried.

    Either every copy gets the values that the graph gets alone, or the values are offset for each
    graph, in rising or in falling order: [0, 1] alone becomes [0, 1], [2, 3], [4, 5], [6, 7].
    """
    batch = [single.graphs[0]] * _COPIES
    if not fits_one_call(evidence.spec, batch):
        return True
    ran = evidence.trials.successful_calls(evidence.spec, [batch])
    if not ran:
        return True
    [alone] = evidence.values_by_graph(path, field, single)
    copies = evidence.values_by_graph(path, field, ran[0])
    is_as_alone = [np.array_equal(alone, values) for values in copies]
    steps = np.diff([values.max(initial=0) for values in copies])
    rises_from_the_first = is_as_alone[0] and (steps > 0).all()
    falls_to_the_last = is_as_alone[-1] and (steps < 0).all()
    return bool(all(is_as_alone) or rises_from_the_first or falls_to_the_last)


#: The number of nodes of the large graph.
_LARGE_SIZE = 128
#: The sizes of the small graphs. They add up to the large size, so that a rare label is as likely
#: to show on some small graph as on the large one.
_SMALL_SIZES = (29, 31, 33, 35)
#: The highest degree in all these graphs. It is fixed, so that counts of neighbours do not grow.
_HIGHEST_DEGREE = 8
#: On the large graph, indices are more than this many times as high as on the small graphs.
_LEAST_GROWTH = 1.5
#: On the large graph, indices reach at least this value.
_LEAST_INDEX = 8


def _may_grow_with_the_graph(path: str, evidence: RenumberedCalls) -> bool:
    """Whether one large graph gives higher values than several small ones. True if untried.

    Node ids and cluster numbers grow with the number of nodes. Classes and local counts do not.
    """
    on_large = _highest_value(path, _LARGE_SIZE, evidence)
    on_each_small = [_highest_value(path, size, evidence) for size in _SMALL_SIZES]
    on_small = [value for value in on_each_small if value is not None]
    if on_large is None or not on_small:
        return True
    return on_large >= _LEAST_INDEX and on_large > _LEAST_GROWTH * max(on_small)


def _highest_value(path: str, num_nodes: int, evidence: RenumberedCalls) -> int | None:
    """The output's highest value on a sparse graph of this size, or None if none could be run."""
    spec = evidence.spec
    graph = Corpus(spec, seed=0).large(num_nodes, _HIGHEST_DEGREE)
    if graph is None:
        return None
    # The output may name a single node. Its id is high either as it is, or in the reverse order.
    reverse_order = np.arange(graph.num_nodes)[::-1].copy()
    reversed_graph = spec.schema.repair(graph.relabel(reverse_order))
    calls = evidence.trials.successful_calls(spec, [[graph], [reversed_graph]])
    outputs = [call.arrays[path] for call in calls if path in call.arrays]
    return max((int(values.max(initial=0)) for values in outputs), default=None)
