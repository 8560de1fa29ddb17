"""Keeps an order of the edges or nodes that every example shows, if the model relies on it.

A model may take edges sorted by target, say. That is its convention, and no fault, so long as any
other list that is sorted by target gives the same answer.

Once a spec has an ``order``, its ``schema.repair`` sorts any graph back into that order.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from gnncheck.generators.choices import has_moved
from gnncheck.generators.edge_orders import EDGE_ORDERS, EdgeOrder
from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.spec import Batching, Spec
from gnncheck.generators.spec.structure_kinds import Ends
from gnncheck.generators.spec.value_kinds import Drawn
from gnncheck.inference.example.fitting import TELLING_ROWS
from gnncheck.inference.symmetry.search import keeps_values
from gnncheck.inference.trials import Trials
from gnncheck.properties.laws.symmetry import renumbered
from gnncheck.reference.graphs.graph import Array, Graph

#: The sizes of the graphs on which an order must be all that the model needs.
_SIZES = (11, 14, 17)


def with_edge_convention(trials: Trials, spec: Spec) -> Spec:
    """The spec with an order of the edges that all examples show, if the model relies on it.

    It is the first order in ``EDGE_ORDERS`` within which no further order of the rows matters.
    """
    has_unordered_edge_list = spec.fields_of(Ends, Level.EDGE) and "edge" not in spec.order
    order_may_be_chance = sum(graph.num_edges for graph in spec.examples) < TELLING_ROWS
    if not has_unordered_edge_list or order_may_be_chance:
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


def untried_orders(spec: Spec) -> list[str]:
    """What the report says of nodes that are kept sorted."""
    sort_key = spec.order.get("node")
    if sort_key not in {field.name for field in spec.fields_of(Drawn, Level.NODE)}:
        return []
    return [f"nodes that are not sorted by {sort_key}"]


def _are_sorted_categories(columns: Sequence[Array]) -> bool:
    """Each example's values rise in runs, as ``[0, 0, 0, 1, 1, 2]`` does."""
    if not all(each.dtype.kind == "i" and (np.diff(each) >= 0).all() for each in columns):
        return False
    in_runs = [each for each in columns if 1 < len(np.unique(each)) < len(each)]
    return sum(map(len, in_runs)) >= TELLING_ROWS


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
    probes = trials.successes(spec, [[graph], [other]])
    return len(probes) == 2 and keeps_values(probes[0].arrays, probes[1].arrays)
