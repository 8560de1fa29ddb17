"""Makes a failing input as small as single steps can."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import numpy as np

from gnncheck.reference.graph import Array, Graph

Graphs = tuple[Graph, ...]
_Steps = Callable[[Graphs], Iterator[Graphs]]


def reduce_graphs(
    graphs: Sequence[Graph],
    still_fails: Callable[[Graphs], bool],
    simplify: Callable[[Graph], Iterator[Graph]] = lambda graph: iter(()),
    *,
    attempts: int = 1500,
) -> Graphs:
    """Delete graphs, nodes and edges and ``simplify`` features, until no step keeps it failing.

    The work is bounded by a count of ``attempts`` and not by time, so the result is repeatable.
    """
    best = tuple(graphs)
    seen = {best}
    kinds = [_fewer_graphs, _fewer_nodes_in_all, *map(_in_one_graph, (_nodes, _edges, simplify))]

    def improve(steps: _Steps) -> bool:
        nonlocal best
        unseen = (candidate for candidate in steps(best) if candidate not in seen)
        for candidate in islice(unseen, max(attempts - len(seen), 0)):
            seen.add(candidate)
            if still_fails(candidate):
                best = candidate
                return True
        return False

    while True:
        start = best
        for steps in kinds:
            while improve(steps):
                pass
        if best is start:
            return best


def _runs(count: int) -> Iterator[Array]:
    """Runs of positions to delete: halves, then quarters, down to single ones."""
    length = count
    while length > 1:
        length = (length + 1) // 2
        for start in reversed(range(0, count, length)):
            yield np.arange(start, min(start + length, count))


def _fewer_graphs(graphs: Graphs) -> Iterator[Graphs]:
    for run in _runs(len(graphs)):
        yield graphs[: run[0]] + graphs[run[-1] + 1 :]


def _fewer_nodes_in_all(graphs: Graphs) -> Iterator[Graphs]:
    """Some faults, and some models, need the graphs to stay equal in size."""
    if len(graphs) > 1:
        for run in _runs(min(graph.num_nodes for graph in graphs)):
            yield tuple(graph.without_nodes(run) for graph in graphs)


def _in_one_graph(steps: Callable[[Graph], Iterator[Graph]]) -> _Steps:
    def each(graphs: Graphs) -> Iterator[Graphs]:
        for place, graph in enumerate(graphs):
            for smaller in steps(graph):
                yield (*graphs[:place], smaller, *graphs[place + 1 :])

    return each


def _nodes(graph: Graph) -> Iterator[Graph]:
    return map(graph.without_nodes, _runs(graph.num_nodes))


def _edges(graph: Graph) -> Iterator[Graph]:
    source, target = graph.edge_index
    once = np.flatnonzero(graph.directed | (source <= target))
    if len(once):
        yield graph.without_edges(once)
    yield from (graph.without_edges(once[run]) for run in _runs(len(once)))
