"""Finds the graphs that a model is not built for, where the user has not said so.

A spec can hold a limit in two ways. Graphs outside its ``domain`` are never tried. Its ``extent``
is the sizes and degrees on which the model must not raise: graphs beyond the extent are tried, and
a wrong answer there fails, but an error does not. If the user gave examples, the extent starts out
as their largest size and degree.

Four limits are sought, by calling the model through ``trials``:

    a lookup table that ends     nn.Embedding(10, F)(degree) takes degrees up to 9
    one size only                segment_sum(..., num_segments=7) is for 7 nodes
    a smallest size              picking each node's 5 nearest needs at least 5 nodes
    a neighbour for each node    DGL's GraphConv refuses a node with no incoming edge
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
    """The spec with the model's limits, and the trial calls that are within those limits.

    ``calls`` have run so far, on one graph each.
    """
    if not spec.examples:
        # With examples this is not needed: the extent stops at their sizes and degrees, which any
        # lookup table must cover.
        spec = _with_end_of_lookup_table(trials, spec, calls)
    elif _has_rows_for_one_size(trials, spec, calls):
        n = spec.examples[0].num_nodes
        spec = _of_one_size(spec, n)
        calls = trials.single_graph_calls(spec)
        return spec, [call for call in calls if call.graphs[0].num_nodes == n]
    else:
        spec = _with_size_limits(trials, spec, calls)
    return _with_needed_neighbours(trials, spec), calls


def _with_end_of_lookup_table(trials: Trials, spec: Spec, calls: Sequence[TrialCall]) -> Spec:
    """The spec with an extent, if the model looks up degrees or node numbers in a finite table."""
    caller, probes = trials.caller(spec), [call.graphs for call in calls]

    def with_features(graph: Graph) -> Graph:
        return spec.schema.make_input(graph, np.random.default_rng(0))

    def star_of_degree(degree: int) -> Graph:
        return with_features(star(degree + 1))  # The centre, and `degree` other nodes.

    def raises_at(degree: int) -> bool:
        return not trials.successful_calls(spec, [[star_of_degree(degree)]])

    # `passes_a_table_end` takes an indexed array for a table if its length is the same on all the
    # probes. That tells a table from a graph's own array only if the probes differ in size.
    ran_on_two_sizes = len({graphs[0].num_nodes for graphs in probes}) > 1
    highest_degree = MOST_CORPUS_NODES - 1
    if not ran_on_two_sizes or not spec.has_free_edges or not raises_at(highest_degree):
        return spec
    first_failing_degree = bisect_left(range(highest_degree), True, lo=2, key=raises_at)
    failing_star = star_of_degree(first_failing_degree)
    if not passes_a_table_end(failing_star, caller, trials.template.copy, probes):
        return spec  # The error has another cause, which the laws should report.

    # Was the star's degree too high, or its size? A path has that size, and a degree of only 2.
    first_failing_size = first_failing_degree + 1
    if trials.successful_calls(spec, [[with_features(path(first_failing_size))]]):
        extent = Domain(max_degree=first_failing_degree - 1)
    else:
        extent = Domain(max_nodes=first_failing_size - 1)
    return trials.in_domain(replace(spec, extent=extent))


def _of_one_size(spec: Spec, size: int) -> Spec:
    return replace(spec, domain=replace(spec.domain, min_nodes=size, max_nodes=size))


def _with_size_limits(trials: Trials, spec: Spec, calls: Sequence[TrialCall]) -> Spec:
    """Narrow the spec to the one size that ran, or to the fewest nodes that the model takes.

    The examples set a smallest size only if the user gave many, so that size is sought here.
    """
    sizes = {call.graphs[0].num_nodes for call in calls}
    if len(sizes) == 1:  # Built for the example's size alone.
        return _of_one_size(spec, sizes.pop())
    if spec.extent is None or spec.node_types:
        return spec
    # Try ever larger graphs, up to the smallest example, until the model runs.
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

    JAX drops and clamps indices where torch raises, so ``num_segments=7`` runs on any graph and
    gives ``[7, F]``. An output of 7 class scores also has 7 rows on any graph, but renumbering the
    nodes does not reorder its rows.
    """
    if len(spec.examples) != 1 or spec.node_types or len(calls) < 2:
        return False
    n = spec.examples[0].num_nodes
    of_n_rows = [
        name
        for name in calls[0].arrays
        if all(name in each.arrays and each.arrays[name].shape[:1] == (n,) for each in calls)
    ]
    if not of_n_rows or n == 1:
        return False
    graph = trials.graph(spec, n)
    both = trials.successful_calls(spec, [[graph], [cyclically_renumbered(spec, graph)]])
    if len(both) != 2:
        return False
    before, after = both
    return any(_is_reordered(before.arrays[name], after.arrays[name]) for name in of_n_rows)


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
