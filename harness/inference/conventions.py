"""Adds to a spec the habits that all of the user's examples share, if the model relies on them.

A model may take edges sorted by target, say. That is its *convention*, and no fault, so long as any
other list that is sorted by target gives the same answer. Sorted nodes are another convention, and
so is a mask that always picks something.

Once a spec has an ``order``, its ``schema.repair`` sorts any graph back into that order.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from gnncheck.generators.choices import has_moved
from gnncheck.generators.edge_orders import EDGE_ORDERS, EdgeOrder
from gnncheck.generators.features import Feature
from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.never_all import columns_full_of, rows_that_count
from gnncheck.generators.spec.spec import Batching, Spec
from gnncheck.generators.spec.structure_kinds import Ends
from gnncheck.generators.spec.value_kinds import Drawn, shown_rows
from gnncheck.inference import names
from gnncheck.inference.example.index_habits import FEWEST_ROWS_TO_SHOW_ORDER
from gnncheck.inference.symmetry.same_outputs import keeps_values
from gnncheck.inference.trials import Trials
from gnncheck.properties.laws.symmetry import renumbered
from gnncheck.reference.graphs.graph import Array, Graph

#: The sizes of the made-up graphs on which a convention is tested.
_SIZES = (11, 14, 17)


def with_edge_convention(trials: Trials, spec: Spec) -> Spec:
    """The spec with an order of the edges that all examples show, if the model relies on it.

    It is the first order in ``EDGE_ORDERS`` that is enough: any two lists of the same edges that
    both have this order must give the same outputs.
    """
    has_unordered_edge_list = spec.fields_of(Ends, Level.EDGE) and "edge" not in spec.order
    edges_shown = sum(graph.num_edges for graph in spec.examples)
    if not has_unordered_edge_list or edges_shown < FEWEST_ROWS_TO_SHOW_ORDER:
        return spec
    for name, order in EDGE_ORDERS.items():
        if not all(map(order.holds, spec.examples)):
            continue
        ordered = replace(spec, order={**spec.order, "edge": name})
        if not order.survives_joining:  # A batch of graphs in this order would not have it.
            ordered = replace(ordered, batches=str(Batching.NONE))
        if not _relies_on_order(trials, ordered):
            return spec
        if all(_needs_no_more(trials, ordered, order, size) for size in _SIZES):
            return ordered
    return spec


def with_node_convention(trials: Trials, spec: Spec) -> Spec:
    """The spec with its nodes sorted by a category, if no other order of them then matters."""
    if "node" in spec.order or spec.node_types:
        return spec
    for field in spec.fields_of(Drawn, Level.NODE):
        columns = [graph.node[field.name] for graph in spec.examples if field.name in graph.node]
        if field.row_shape or not _are_sorted_categories(columns):
            continue
        ordered = replace(spec, order={**spec.order, "node": field.name})
        graphs = [trials.graph(ordered, size) for size in _SIZES]
        if all(_give_same_values(trials, spec, graph, renumbered(graph)) for graph in graphs):
            return spec  # The model needs no order.
        others = [ordered.schema.repair(renumbered(graph)) for graph in graphs]
        outputs_agree = all(map(partial(_give_same_values, trials, ordered), graphs, others))
        sorting_left_changes = all(map(has_moved, graphs, others))  # Or nothing was tested.
        if outputs_agree and sorting_left_changes:
            return ordered
    return spec


def with_mask_conventions(trials: Trials, spec: Spec) -> Spec:
    """The spec in which a mask is never empty, if none of the user's is and the model needs that.

    ``(loss * mask).sum() / mask.sum()`` needs it, and so does a mean with weights of which some are
    zero. Any other model is still tried on empty masks, and on graphs with no edges.
    """
    for field in spec.fields:
        for value in _values_that_no_example_is_full_of(spec, field):
            narrower = _with_never_all(spec, field.name, value)
            if _breaks_if_full_of(trials, narrower, field, value):
                spec = narrower
    return spec


def untried_conventions(spec: Spec) -> list[str]:
    """Lines for the report, on the graphs that the conventions of nodes and masks rule out."""
    lines = []
    for field in spec.fields:
        is_node_feature = field.rows == Level.NODE and isinstance(field.kind, Drawn)
        if is_node_feature and field.name == spec.order.get("node"):
            lines.append(f"nodes that are not sorted by {field.name}")
        for value in field.never_all:
            edgeless = ", and graphs with no edges" if rows_that_count(field) == "edge" else ""
            lines.append(f"graphs in which {field.name} is {value} throughout{edgeless}")
    return lines


def _values_that_no_example_is_full_of(spec: Spec, field: Field) -> list[int]:
    """For a mask, or weights or labels that act as one, the values that would leave it empty.

    That is 0, or a label's -1. A boolean mask may be used inverted, so there it is 1 as well.
    """
    if not _may_act_as_mask(spec, field):
        return []
    rows = rows_that_count(field)
    arrays = [
        shown_rows(spec.batch([graph]), rows, field.name, field.type, most=None)
        for graph in spec.examples
    ]
    shown = [array for array in arrays if array is not None]
    if not shown or len(shown) < len(arrays):  # An example with no rows has an empty mask.
        return []
    lowest = min(array.min() for array in shown)
    marks_unlabelled = field.label and shown[0].dtype.kind == "i" and lowest < 0
    values = [int(lowest)] if lowest == 0 or marks_unlabelled else []
    if field.dtype == "bool":
        values.append(1)
    return [
        value for value in values if not any(columns_full_of(rows, value).any() for rows in shown)
    ]


def _may_act_as_mask(spec: Spec, field: Field) -> bool:
    """Whether it is drawn in the shape of a mask, and no rule yet keeps it from being empty.

    A mask has one number for each row. Only splits and booleans may have several such columns.
    """
    features = _features_of(spec, field)
    if not features or field.rows == Level.GRAPH:
        return False
    is_shaped_like_mask = prod(field.row_shape) == 1 or field.label or field.dtype == "bool"
    holds_categories = (names.role_of(names.last_word(field.name)) or "").endswith("category")
    has_a_rule = any(each.mask is not None for each in features)  # A mask of nodes always has.
    return is_shaped_like_mask and not holds_categories and not has_a_rule


def _features_of(spec: Spec, field: Field) -> list[Feature]:
    """The drawn arrays that a graph carries for a field. A matrix's diagonal is a second."""
    return [feature for feature in spec.schema.features if feature.name == field.name]


def _with_never_all(spec: Spec, name: str, value: int) -> Spec:
    def narrowed(path: str, part: Any) -> Any:
        if isinstance(part, Field) and part.name == name and value not in part.never_all:
            return replace(part, never_all=(*part.never_all, value))
        return part

    return spec.with_inputs(narrowed)


def _breaks_if_full_of(trials: Trials, spec: Spec, field: Field, value: int) -> bool:
    """Whether the model is sound on an ordinary graph, until ``value`` fills this field's array."""

    def is_sound_on(graph: Graph) -> bool:
        calls = trials.successful_calls(spec, [[graph]])
        return bool(calls) and all(np.isfinite(each).all() for each in calls[0].arrays.values())

    graph = filled = trials.graph(spec, _SIZES[0])
    for feature in _features_of(spec, field):
        filled = feature.put(filled, np.full_like(feature.of(graph), value))
    return not is_sound_on(filled) and is_sound_on(graph)


def _are_sorted_categories(columns: Sequence[Array]) -> bool:
    """Each example's values rise in runs, as ``[0, 0, 0, 1, 1, 2]`` does."""
    if not all(each.dtype.kind == "i" and (np.diff(each) >= 0).all() for each in columns):
        return False
    in_runs = [each for each in columns if 1 < len(np.unique(each)) < len(each)]
    return sum(map(len, in_runs)) >= FEWEST_ROWS_TO_SHOW_ORDER


def _relies_on_order(trials: Trials, spec: Spec) -> bool:
    graph = trials.graph(spec, _SIZES[0])
    shuffled = graph.reorder_edges(np.random.default_rng(0).permutation(graph.num_edges))
    return not _give_same_values(trials, spec, graph, shuffled)


def _needs_no_more(trials: Trials, spec: Spec, order: EdgeOrder, size: int) -> bool:
    """Whether two numberings that both have this order give the same outputs.

    A model that takes each node's first neighbour fails this, and is wrong on sorted edges too.
    """
    graph = trials.graph(spec, size)
    if not order.holds(graph):
        return False
    other = renumbered(order.shuffled(graph, np.random.default_rng(size)))
    return _give_same_values(trials, spec, graph, spec.schema.repair(other))


def _give_same_values(trials: Trials, spec: Spec, graph: Graph, other: Graph) -> bool:
    calls = trials.successful_calls(spec, [[graph], [other]])
    return len(calls) == 2 and keeps_values(calls[0].arrays, calls[1].arrays)
