"""Learns from trial calls what a model's outputs are, and how graphs can share a call."""

import numpy as np

from gnncheck.binding.layout import Layout, Probe, learn_layouts
from gnncheck.binding.matrices import Matrix
from gnncheck.binding.plan import Plan
from gnncheck.binding.trials import SIZES, Trials
from gnncheck.properties.engine.outputs import Level
from gnncheck.properties.engine.subject import Batching

#: How the outputs are laid out, how graphs can share a call, and the calls that ran.
Learnt = tuple[dict[str, Layout], Batching, list[Probe]]


def learn_outputs(trials: Trials, plan: Plan, singles: list[Probe], declared: str | None) -> Learnt:
    graphs = [probe.pack.graphs[0] for probe in singles]
    batching, batches = plan.batching, []
    if batching in (Batching.ANY_SIZES, Batching.EQUAL_SIZES):
        equal = trials.successes(plan, [graphs[:1] * 2])
        mixed = trials.successes(plan, [(graphs * 3)[:3]]) if batching is Batching.ANY_SIZES else []
        batches = equal + mixed
        # With a batch vector or a mask, to refuse a batch is a fault. Otherwise it is a limit.
        if not mixed and not plan.marks_graphs:
            batching = Batching.EQUAL_SIZES if equal else Batching.NONE
    layouts = learn_layouts(singles + batches, plan.schema, declared)
    if len({graph.num_nodes for graph in graphs}) == 1 and declared is None:
        layouts = {
            path: _at_one_size(trials, plan, singles[0], path, each)
            for path, each in layouts.items()
        }
    if all(layout.level is Level.BATCH for layout in layouts.values()) and declared != "batch":
        scalar = not any(layout.axes for layout in layouts.values())
        if not (scalar and batches):  # One number from a batch is a loss.
            told = plan.marks_graphs and batching is not Batching.NONE
            layouts = {path: _as_graph_level(layout, told) for path, layout in layouts.items()}
            batching = batching if told else Batching.NONE
    return layouts, batching, singles + batches


def _at_one_size(trials: Trials, plan: Plan, probe: Probe, path: str, layout: Layout) -> Layout:
    """With one size only, an axis of that size is the nodes' unless it ignores their order."""
    graph = probe.pack.graphs[0]
    n = graph.num_nodes
    if n not in layout.axes or layout.level not in (Level.BATCH, Level.GRAPH):
        return layout
    moved = trials.successes(plan, [[graph.relabel(np.roll(np.arange(n), 1))]])
    if moved and np.allclose(moved[0].arrays[path], probe.arrays[path], 1e-3, 1e-5):
        return layout
    count = ("widest" if layout.level is Level.GRAPH else "node", None)
    place = layout.axes.index(n)
    axes = [*layout.axes[:place], count, *layout.axes[place + 1 :]]
    if axes[place + 1 : place + 2] == [n] and moved:
        rolled = np.roll(probe.arrays[path], 1, place)
        if not np.allclose(moved[0].arrays[path], rolled, 1e-3, 1e-5):
            axes[place + 1] = count
            return Layout(Level.PAIR, tuple(axes))
    return Layout(Level.NODE, tuple(axes))


def twin_is_likelier(
    trials: Trials, flat: Plan, layouts: dict[str, Layout], twin: Plan, learnt: Learnt
) -> bool:
    """Dense code often runs with or without a batch axis, and means only one of the two."""
    twin_layouts, batching, probes = learnt
    if batching is Batching.NONE or not _is_equivariant(trials, twin, twin_layouts, probes[0]):
        return False
    if not any(isinstance(slot, Matrix) for slot in flat.walk()):
        # Code for sets: the batch axis is meant if only that keeps two sets apart.
        return _mixes(trials, flat, layouts) and not _mixes(trials, twin, twin_layouts)
    pools_features = all(each.axes == (("node", None),) for each in layouts.values())
    pools_nodes = all(each.level is Level.GRAPH for each in twin_layouts.values())
    return (pools_features and pools_nodes) or not _is_equivariant(trials, flat, layouts, probes[0])


def _is_equivariant(trials: Trials, plan: Plan, layouts: dict[str, Layout], probe: Probe) -> bool:
    graph = probe.pack.graphs[0]
    order = np.roll(np.arange(graph.num_nodes), 1)
    return trials.agree(plan, layouts, [graph], [graph.relabel(order)], order)


def _mixes(trials: Trials, plan: Plan, layouts: dict[str, Layout]) -> bool:
    graph, mate = (trials.graph(plan, SIZES[0], variant) for variant in (0, 1))
    return not trials.agree(plan, layouts, [graph], [graph, mate])


def _as_graph_level(layout: Layout, told_of_batches: bool) -> Layout:
    """An output of one fixed shape. A model that is told of batches owes one for each graph."""
    if not told_of_batches or not layout.axes:
        return Layout(Level.GRAPH, layout.axes)
    first = layout.axes[0]
    assert isinstance(first, int)
    return Layout(Level.GRAPH, (("graph", None), *layout.axes[1:]), per_graph=first)
