"""Finds the graphs that a model is not built for, where the user has not said so.

A spec can hold a limit in two ways. Graphs outside its ``domain`` are never tried. Its ``extent``
is the sizes and degrees on which the model must not raise: graphs beyond it are tried, and a wrong
answer there fails, but an error does not. With examples, the extent starts out as their largest
size and degree.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gnncheck.generators.domain import Domain
from gnncheck.generators.spec.spec import Spec
from gnncheck.inference.trials import SIZES, TrialCall, Trials, cyclically_renumbered
from gnncheck.properties.engine.model import ModelError, OutsideDomain
from gnncheck.properties.engine.sizes import MOST_CORPUS_NODES
from gnncheck.properties.engine.tolerance import ROUGHLY
from gnncheck.reference.graphs.basic import path, star
from gnncheck.reference.graphs.graph import Graph
from gnncheck.torch_models.size_limits import passes_a_table_end
from gnncheck.torch_models.unserved import graph_backends

#: Raising on fewer nodes than this is a bug in a corner case. A model that raises on this many too
#: is taken to have a smallest size.
_FEWEST_ORDINARY_NODES = 3


def within_limits(
    trials: Trials, spec: Spec, calls: list[TrialCall]
) -> tuple[Spec, list[TrialCall]]:
    """The spec with the limits that trial calls show, and those calls that are within them.

    ``calls`` are those that have run so far, on one graph each.
    """
    if not spec.examples:  # Examples would have set an extent, inside any table of the model's.
        spec = _with_table_ends(trials, spec, calls)
    elif _has_rows_for_one_size(trials, spec, calls):
        n = spec.examples[0].num_nodes
        spec = _of_one_size(spec, n)
        calls = trials.single_graph_calls(spec)
        return spec, [call for call in calls if call.graphs[0].num_nodes == n]
    else:
        spec = _with_size_limits(trials, spec, calls)
    return _with_needed_neighbours(trials, spec), calls


def _with_table_ends(trials: Trials, spec: Spec, calls: Sequence[TrialCall]) -> Spec:
    """The spec with an extent, if the model has a table that ends, such as a degree embedding."""
    caller, probes = trials.caller(spec), [call.graphs for call in calls]

    def made(graph: Graph) -> Graph:
        return spec.schema.make_input(graph, np.random.default_rng(0))

    def raises_on_star(degree: int) -> bool:
        return not trials.successful_calls(spec, [[made(star(degree + 1))]])

    # It takes probes of two sizes to tell a table, whose length is fixed, from a graph's array.
    sizes = [graphs[0].num_nodes for graphs in probes]
    highest = MOST_CORPUS_NODES - 1
    if len(set(sizes)) < 2 or not spec.has_free_edges or not raises_on_star(highest):
        return spec
    too_high = bisect_left(range(highest), True, lo=2, key=raises_on_star)  # The first to raise.
    if not passes_a_table_end(made(star(too_high + 1)), caller, trials.template.copy, probes):
        return spec
    # A path of as many nodes as that star shows whether the table is by degree or by node.
    takes_so_many_nodes = trials.successful_calls(spec, [[made(path(too_high + 1))]])
    extent = Domain(max_degree=too_high - 1) if takes_so_many_nodes else Domain(max_nodes=too_high)
    return trials.in_domain(replace(spec, extent=extent))


def _of_one_size(spec: Spec, size: int) -> Spec:
    return replace(spec, domain=replace(spec.domain, min_nodes=size, max_nodes=size))


def _with_size_limits(trials: Trials, spec: Spec, calls: Sequence[TrialCall]) -> Spec:
    """Narrow the spec to the one size that ran, or to the fewest nodes that the model takes.

    The extent has no smallest size unless the user gave many graphs, so one is sought here.
    """
    sizes = {call.graphs[0].num_nodes for call in calls}
    if len(sizes) == 1:  # Built for the example's size alone.
        return _of_one_size(spec, sizes.pop())
    if spec.extent is None or spec.node_types:
        return spec
    # A model that takes each node's k nearest, for one, refuses the smallest graphs.
    smallest_example = min(graph.num_nodes for graph in spec.schema.samples)
    for size in range(_FEWEST_ORDINARY_NODES, smallest_example + 1):
        if trials.successful_calls(spec, [[trials.graph(spec, size)]]):
            is_new_limit = size > max(_FEWEST_ORDINARY_NODES, spec.extent.min_nodes)
            if is_new_limit:
                return replace(spec, extent=replace(spec.extent, min_nodes=size))
            break
    return spec


def _has_rows_for_one_size(trials: Trials, spec: Spec, calls: Sequence[TrialCall]) -> bool:
    """Whether an output has a row for each of the example's nodes, whatever graph is given.

    JAX drops and clamps indices where torch raises, so a fixed ``num_segments`` always runs. Such
    rows differ from a fixed width in that renumbering the nodes reorders them.
    """
    if len(spec.examples) != 1 or spec.node_types or len(calls) < 2:
        return False
    n = spec.examples[0].num_nodes
    fixed = [
        name
        for name in calls[0].arrays
        if all(name in each.arrays and each.arrays[name].shape[:1] == (n,) for each in calls)
    ]
    if not fixed or n == 1:
        return False
    graph = trials.graph(spec, n)
    both = trials.successful_calls(spec, [[graph], [cyclically_renumbered(spec, graph)]])
    if len(both) != 2:
        return False
    before, after = both
    return any(_is_reordered(before.arrays[name], after.arrays[name]) for name in fixed)


def _is_reordered(before: np.ndarray, after: np.ndarray) -> bool:
    """Whether two arrays differ, but agree once each column is sorted."""
    if ROUGHLY.agree(before, after):
        return False
    return ROUGHLY.agree(np.sort(before, axis=0), np.sort(after, axis=0))


def _with_needed_neighbours(trials: Trials, spec: Spec) -> Spec:
    """The spec with a least degree of 1, if the framework refuses a node with no incoming edge.

    DGL's layers do. That is a limit, and not a fault.
    """
    backends = graph_backends(spec)
    if not backends or spec.node_types or spec.domain.self_loops == "all":
        return spec
    graph = trials.graph(spec, SIZES[0])
    edges_of_node_0 = np.flatnonzero((graph.edge_index == 0).any(0))
    try:
        trials.run(spec, [graph.without_edges(edges_of_node_0)])
    except (ModelError, OutsideDomain) as error:
        cause = error.__cause__
        if cause is not None and any(each.needs_neighbours(cause) for each in backends):
            domain = replace(spec.domain, min_nodes=max(spec.domain.min_nodes, 2), min_degree=1)
            return replace(spec, domain=domain)
    return spec
