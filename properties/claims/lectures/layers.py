"""The three things that the lectures say of every layer: equivariant, local and free of size."""

from collections.abc import Callable, Sequence

import numpy as np
from torch import Tensor, nn

from gnncheck.generators.choices import RANK, new_places, shuffled, with_choices
from gnncheck.properties.claims.outcome import Figure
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
    """Whether renumbering the nodes, and reordering the edges, only renumbers the outputs."""
    trial.assume(graph.num_nodes > 1)
    graph = with_choices(
        graph.with_node(x=to_array(trial.normal(graph.num_nodes, WIDTH))), trial.rng
    )
    moved = renumbered(graph).reorder_edges(shuffled(graph, "edge"))
    trial.figures.clear()  # Of several layers, the last that is tried is the one to show.
    trial.show(
        Figure(graph, "as given", graph.node[RANK].tolist()),  # A node keeps its colour.
        Figure(moved, "renumbered", moved.node[RANK].tolist()),
    )
    before, after = (layer(trial.tensor(one.node["x"]), trial.edges(one)) for one in (graph, moved))
    if per_node:
        after = after[trial.index(new_places(graph, moved, "node"))]
    return trial.same(before, after)


def sees_only(trial: Trial, layer: Layer, graph: Graph, hops: int) -> bool:
    """Whether changing any one node's features leaves alone all that lie beyond ``hops``."""
    step = (graph.adjacency() + np.eye(graph.num_nodes)) > 0
    beyond = ~np.linalg.matrix_power(step, hops).astype(bool)
    trial.assume(beyond.any())
    x, edges = trial.normal(graph.num_nodes, WIDTH), trial.edges(graph)
    y = layer(x, edges)
    for node in np.flatnonzero(beyond.any(axis=1)).tolist():
        changed, far = x.clone(), trial.index(np.flatnonzero(beyond[node]))
        changed[node] = trial.normal(WIDTH)
        if not trial.same(layer(changed, edges)[far], y[far]):
            trial.show(Figure(graph, f"node {node} is felt beyond {hops} hops", marked=[node]))
            return False
    if trial.explaining:
        caption = f"node {node} is changed, and the coloured nodes do not notice"
        colours = [1 if unmoved else None for unmoved in beyond[node]]
        trial.show(Figure(graph, caption, colours, marked=[node]))
    return True


def runs_on_each(
    trial: Trial, module: nn.Module, graphs: Sequence[Graph], as_readout: Layer | None = None
) -> bool:
    """Whether one set of weights gives an answer of the right shape on graphs of several sizes.

    That is a row for each node, or one row if the module is called ``as_readout``.
    """
    trial.assume(len({graph.num_nodes for graph in graphs}) > 1)
    weights = count_parameters(module)
    for graph in graphs:
        x = trial.normal(graph.num_nodes, WIDTH)
        try:
            y = (as_readout or module)(x, trial.edges(graph))
        except (ValueError, RuntimeError, IndexError) as error:
            trial.note("Refused: {}.", error)
            return False
        if len(y) != (1 if as_readout else graph.num_nodes) or not y.isfinite().all():
            trial.note("For n = {} the answer is {}.", graph.num_nodes, y)
            return False
    trial.note("The same {} parameters serve both graphs.", weights)
    return count_parameters(module) == weights


def count_parameters(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())
