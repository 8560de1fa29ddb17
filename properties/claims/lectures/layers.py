"""Tests of the three things that the lectures say of every layer, for the claims of each topic.

A layer is *equivariant*: renumbering the nodes only renumbers its outputs. It is *local*: a node's
output depends on nearby nodes alone. And it is *free of size*: its weights fit every graph.
"""

from collections.abc import Callable, Sequence

import numpy as np
from torch import Tensor, nn

from gnncheck.generators.choices import new_places, shuffled, with_choices
from gnncheck.properties.claims.drawings import Figure, Table
from gnncheck.properties.claims.figures import show_renumbered
from gnncheck.properties.claims.tables import (
    OUTPUTS_LEGEND,
    beside_nodes,
    show_at_nodes,
    show_compared,
)
from gnncheck.properties.claims.trial import Trial
from gnncheck.properties.laws.symmetry import renumbered
from gnncheck.reference.graphs.convert import to_array
from gnncheck.reference.graphs.graph import Array, Graph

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

    before = layer(trial.tensor(graph.node["x"]), trial.edges(graph))
    after = layer(trial.tensor(moved.node["x"]), trial.edges(moved))
    new_numbers = new_places(graph, moved, "node")
    if per_node:  # Put the rows back in their first order.
        after = after[trial.index(new_numbers)]
    show_relabelling(trial, graph, new_numbers, (before, after), per_node)
    return trial.same(before, after)


def show_relabelling(
    trial: Trial, graph: Graph, new_numbers: Array, outputs: tuple[Tensor, Tensor], per_node: bool
) -> None:
    if not trial.explaining:
        return
    trial.figures.clear()  # Of several layers, the last that is tried is the one to show.
    before, after = outputs
    if per_node:
        show_renumbered(trial, graph, new_numbers, *beside_nodes(before, after))
        trial.legend = OUTPUTS_LEGEND
    else:
        show_renumbered(trial, graph, new_numbers)
        show_compared(trial, "the output", {"as given": before, "renumbered": after})


def sees_only(
    trial: Trial, layer: Layer, graph: Graph, hops: int, setting: str = "one layer"
) -> bool:
    """Whether changing any one node's features leaves alone all that lie beyond ``hops``.

    ``setting`` says what the layer is, in the figure's caption.
    """
    one_hop = (graph.adjacency() + np.eye(graph.num_nodes)) > 0
    within_reach = np.linalg.matrix_power(one_hop, hops).astype(bool)
    beyond = ~within_reach  # [n, n]: whether the column's node is too far from the row's.
    trial.assume(beyond.any())
    reach = "1 hop" if hops == 1 else f"{hops} hops"

    x = trial.normal(graph.num_nodes, WIDTH)
    edges = trial.edges(graph)
    y = layer(x, edges)
    not_reaching_all = np.flatnonzero(beyond.any(axis=1)).tolist()
    # Of the nodes that do not reach all others, show the one that reaches the most.
    shown = max(not_reaching_all, key=lambda node: within_reach[node].sum())
    one_hop_further = within_reach[shown] @ one_hop
    has_node_just_out_of_reach = (one_hop_further & beyond[shown]).any()
    trial.prefer_as_example(has_node_just_out_of_reach)

    for node in not_reaching_all:
        changed = x.clone()
        changed[node] = trial.normal(WIDTH)
        far = trial.index(np.flatnonzero(beyond[node]))
        y_changed = layer(changed, edges)
        is_unfelt = trial.same(y_changed[far], y[far])
        if node == shown or not is_unfelt:
            caption = f"{setting}: node {node} is changed; the coloured nodes lie within {reach}"
            show_reach(trial, graph, node, within_reach[node], y_changed - y, caption)
        if not is_unfelt:
            return False
    return True


def show_reach(
    trial: Trial, graph: Graph, node: int, is_near: Array, change: Tensor, caption: str
) -> None:
    if not trial.explaining:
        return
    trial.figures.clear()
    colours = [1 if near else None for near in is_near]
    largest = change.abs().reshape(len(change), -1).amax(dim=1)
    [values] = beside_nodes(largest)
    trial.show(Figure(graph, caption, colours=colours, marked=[node], values=values))
    trial.legend = "Beside each node is how much its output changes."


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

    trial.figures.clear()  # Of several modules, the last that is tried is the one to show.
    trial.show(*(Figure(graph, f"n = {graph.num_nodes}") for graph in graphs))

    cells = []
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
        cells.append([str(count_parameters(module)), " × ".join(map(str, y.shape))])

    names = [f"n = {graph.num_nodes}" for graph in graphs]
    trial.show(
        Table("one module on both graphs", cells, rows=names, columns=["parameters", "output"])
    )
    trial.note("The same {} parameters serve both graphs.", parameters)
    return count_parameters(module) == parameters  # It must not have grown new ones.


def agrees_with_pyg(trial: Trial, graph: Graph, ours: Tensor, theirs: Tensor) -> bool:
    show_at_nodes(trial, graph, {"the layer": ours, "PyG's layer": theirs})
    return trial.same(ours, theirs)


def count_parameters(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())
