"""Makes a failing input smaller, one step at a time, for as long as it still fails.

``shrink`` works on any kind of input. The rest of the file gives its steps for graphs: deleting
whole graphs, nodes and edges. It ends when every further step passes, or the attempts run out.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from gnncheck.reference.graphs.graph import Array, Graph

#: Past this many nodes or edges, trying to delete each part in turn would take too long.
_MANY = 150

Graphs = tuple[Graph, ...]
Input = TypeVar("Input", bound=Hashable)
#: Gives the inputs that are one step smaller than an input, the boldest step first.
Steps = Callable[[Input], Iterator[Input]]


def shrink(
    start: Input,
    still_fails: Callable[[Input], bool],
    kinds_of_step: Sequence[Steps[Input]],
    *,
    attempts: int = 1500,
    price: Callable[[Input], float] = lambda candidate: 1,
) -> Input:
    """Take steps of each kind in turn, until no step keeps the input failing.

    The work is bounded by a count of ``attempts`` and not by time, so the result is repeatable.
    ``price`` says how many of them a candidate takes.
    """
    seen = {start}
    attempts_left = attempts - 1.0  # The start counts as one.

    def first_that_fails(candidates: Iterator[Input]) -> Input | None:
        nonlocal attempts_left
        if attempts_left <= 0:
            return None
        for candidate in candidates:
            if candidate in seen:
                continue
            seen.add(candidate)
            attempts_left -= price(candidate)
            if still_fails(candidate):
                return candidate
            if attempts_left <= 0:
                break
        return None

    best = start
    made_progress = True
    while made_progress:  # A step of one kind can open the way for those of an earlier kind.
        made_progress = False
        for steps in kinds_of_step:
            while (smaller := first_that_fails(steps(best))) is not None:
                best = smaller
                made_progress = True
    return best


def attempts_taken(graphs: Graphs) -> float:
    """The price of trying these graphs: an attempt for each 1,000 nodes and edges, or 8 graphs."""
    size = sum(graph.num_nodes + graph.num_edges for graph in graphs)
    price = max(size / 1000, len(graphs) / 8, 1)
    return min(price, 15)  # Even the largest get enough attempts to be halved again and again.


def graph_steps(*simplify: Steps[Graph]) -> list[Steps[Graphs]]:
    """The steps that delete graphs, nodes and edges, and then those that the caller adds.

    Each of ``simplify``, such as ``fewer_rows``, is a further kind of step on one graph.
    """
    in_one_graph = [_in_one_graph(steps) for steps in (_fewer_nodes, _fewer_edges, *simplify)]
    return [_fewer_graphs, _fewer_nodes_in_all, *in_one_graph]


def runs(count: int) -> Iterator[Array]:
    """Runs of positions to delete out of ``count``: halves, then quarters, down to single ones.

    For 4 they are [2, 3], [0, 1], [3], [2], [1] and [0].
    """
    length = count
    while length > 1:
        length = (length + 1) // 2
        if count > _MANY:
            # Only the runs at either end. They are enough if the failure depends on size alone.
            yield np.arange(count - length, count)
            yield np.arange(length)
        else:
            for start in reversed(range(0, count, length)):
                yield np.arange(start, min(start + length, count))


def fewer_rows(graph: Graph) -> Iterator[Graph]:
    """Delete from what a graph has besides nodes and edges, such as pairs to be scored."""
    for name, (size, _) in graph.sets.items():
        for run in runs(size):
            kept = np.delete(np.arange(size), run)
            yield graph.take(name, kept)


def _fewer_graphs(graphs: Graphs) -> Iterator[Graphs]:
    for run in runs(len(graphs)):
        first, last = run[0], run[-1]
        yield graphs[:first] + graphs[last + 1 :]


def _fewer_nodes_in_all(graphs: Graphs) -> Iterator[Graphs]:
    """Delete the same nodes of every graph. Some faults and some models need equal sizes."""
    if len(graphs) > 1:
        for run in runs(min(graph.num_nodes for graph in graphs)):
            yield tuple(graph.without_nodes(run) for graph in graphs)


def _in_one_graph(steps: Steps[Graph]) -> Steps[Graphs]:
    """Turn steps on a graph into steps on several, which change one of them at a time."""

    def steps_on_several(graphs: Graphs) -> Iterator[Graphs]:
        for place, graph in enumerate(graphs):
            for smaller in steps(graph):
                yield (*graphs[:place], smaller, *graphs[place + 1 :])

    return steps_on_several


def _fewer_nodes(graph: Graph) -> Iterator[Graph]:
    if graph.num_nodes > _MANY and graph.num_edges:
        # Cutting at random would lower the highest degree, which may be what matters.
        source, target = graph.edge_index
        hub = graph.degrees().argmax()
        hub_and_neighbours = np.union1d(source[target == hub], [hub])
        if len(hub_and_neighbours) < graph.num_nodes:
            yield graph.subgraph(hub_and_neighbours)
        # If the edges do not matter, every later step is cheaper without them.
        yield graph.without_edges(np.arange(graph.num_edges))
    for run in runs(graph.num_nodes):
        yield graph.without_nodes(run)


def _fewer_edges(graph: Graph) -> Iterator[Graph]:
    source, target = graph.edge_index
    # An undirected edge is stored both ways, and deleting one deletes the other.
    edges = np.flatnonzero(graph.directed | (source <= target))
    if len(edges):
        yield graph.without_edges(edges)
    for run in runs(len(edges)):
        yield graph.without_edges(edges[run])
