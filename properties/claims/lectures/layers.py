"""Tests of the three things that the lectures say of every layer, for the claims of each topic.

A layer is *equivariant*: renumbering the nodes only renumbers its outputs. It is *local*: a node's
output depends on nearby nodes alone. And it is *free of size*: its weights fit every graph.
"""

from collections.abc import Callable, Sequence

import numpy as np
from torch import Tensor, nn

from gnncheck.generators.choices import RANK, new_places, shuffled, with_choices
from gnncheck.properties.claims.result import Figure
from gnncheck.properties.claims.trial import Trial
from gnncheck.properties.laws.symmetry import renumbered
from gnncheck.reference.graphs.convert import to_array
from gnncheck.reference.graphs.graph import Graph

Layer = Callable[[Tensor, Tensor], Tensor]
#: The feature widths in and out. They differ, so that a transposed weight cannot pass.
WIDTH, OUT = 3, 2


def commutes_with_relabelling(
    trial: Trial, layer: Layer, graph: Graph, *, per_node: bool = True
) -> bool:
    """Whether renumbering the nodes, and reordering the edges, only renumbers the outputs.

    An output that is not ``per_node`` is of the whole graph, and must not change at all.
    """
    trial.assume(graph.num_nodes > 1)
    graph = graph.with_node(x=to_array(trial.normal(graph.num_nodes, WIDTH)))
    graph = with_choices(graph, trial.rng)  # Each node and edge draws a rank, for its new place.
    moved = renumbered(graph).reorder_edges(shuffled(graph, "edge"))

    trial.figures.clear()  # Of several layers, the last that is tried is the one to show.
    trial.show(
        Figure(graph, "as given", graph.node[RANK].tolist()),  # A node keeps its colour.
        Figure(moved, "renumbered", moved.node[RANK].tolist()),
    )

    before = layer(trial.tensor(graph.node["x"]), trial.edges(graph))
    after = layer(trial.tensor(moved.node["x"]), trial.edges(moved))
    if per_node:  # Put the rows back in their first order.
        after = after[trial.index(new_places(graph, moved, "node"))]
    return trial.same(before, after)


def sees_only(trial: Trial, layer: Layer, graph: Graph, hops: int) -> bool:
    """Whether changing any one node's features leaves alone all that lie beyond ``hops``."""
    one_hop = (graph.adjacency() + np.eye(graph.num_nodes)) > 0
    within_reach = np.linalg.matrix_power(one_hop, hops).astype(bool)
    beyond = ~within_reach  # [n, n]: whether the column's node is too far from the row's.
    trial.assume(beyond.any())

    x = trial.normal(graph.num_nodes, WIDTH)
    edges = trial.edges(graph)
    y = layer(x, edges)
    not_reaching_all = np.flatnonzero(beyond.any(axis=1)).tolist()
    for node in not_reaching_all:
        changed = x.clone()
        changed[node] = trial.normal(WIDTH)
        far = trial.index(np.flatnonzero(beyond[node]))
        if not trial.same(layer(changed, edges)[far], y[far]):
            trial.show(Figure(graph, f"node {node} is felt beyond {hops} hops", marked=[node]))
            return False

    if trial.explaining:
        node = not_reaching_all[-1]
        caption = f"node {node} is changed, and the coloured nodes do not notice"
        colours = [1 if is_far else None for is_far in beyond[node]]
        trial.show(Figure(graph, caption, colours, marked=[node]))
    return True


def runs_on_each(
    trial: Trial, module: nn.Module, graphs: Sequence[Graph], as_readout: Layer | None = None
) -> bool:
    """Whether one set of weights gives an output of the right shape on graphs of several sizes.

    The right shape is one row for each node. For a readout it is a single row, and ``as_readout``
    is then a function that calls the module with a layer's arguments.
    """
    sizes = {graph.num_nodes for graph in graphs}
    trial.assume(len(sizes) > 1)
    run = module if as_readout is None else as_readout
    parameters = count_parameters(module)

    for graph in graphs:
        x = trial.normal(graph.num_nodes, WIDTH)
        try:
            y = run(x, trial.edges(graph))
        except (ValueError, RuntimeError, IndexError) as error:
            trial.note("Refused: {}.", error)
            return False
        rows = graph.num_nodes if as_readout is None else 1
        if len(y) != rows or not y.isfinite().all():
            trial.note("For n = {} the answer is {}.", graph.num_nodes, y)
            return False

    trial.note("The same {} parameters serve both graphs.", parameters)
    return count_parameters(module) == parameters  # It must not have grown new ones.


def count_parameters(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())
