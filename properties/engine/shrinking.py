"""Makes a failing input as small as single steps can."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from gnncheck.reference.graphs.graph import Array, Graph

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
    best, seen, left = start, {start}, attempts - 1.0

    def improve(steps: Steps[Input]) -> bool:
        nonlocal best, left
        unseen = (candidate for candidate in steps(best) if candidate not in seen)
        while left > 0 and (candidate := next(unseen, None)) is not None:
            seen.add(candidate)
            left -= price(candidate)
            if still_fails(candidate):
                best = candidate
                return True
        return False

    while True:
        before = best
        for steps in kinds_of_step:
            while improve(steps):
                pass
        if best is before:
            return best


def attempts_taken(graphs: Graphs) -> float:
    """Large or many graphs get fewer attempts, though enough to halve them again and again."""
    rows = sum(graph.num_nodes + graph.num_edges for graph in graphs)
    return min(max(rows / 1000, len(graphs) / 8, 1), 15)


def graph_steps(*simplify: Steps[Graph]) -> list[Steps[Graphs]]:
    """Deleting graphs, nodes and edges, and then each way to ``simplify`` one graph."""
    in_one = [_in_one_graph(steps) for steps in (_nodes, _edges, *simplify)]
    return [_fewer_graphs, _fewer_nodes_in_all, *in_one]


def runs(count: int) -> Iterator[Array]:
    """Runs of positions to delete: halves, then quarters, down to single ones.

    Of very many positions only the runs at either end are given, which finds a limit on size.
    """
    length = count
    while length > 1:
        length = (length + 1) // 2
        if count > _MANY:
            yield from (np.arange(count - length, count), np.arange(length))
            continue
        for start in reversed(range(0, count, length)):
            yield np.arange(start, min(start + length, count))


def _fewer_graphs(graphs: Graphs) -> Iterator[Graphs]:
    for run in runs(len(graphs)):
        yield graphs[: run[0]] + graphs[run[-1] + 1 :]


def _fewer_nodes_in_all(graphs: Graphs) -> Iterator[Graphs]:
    """Some faults, and some models, need the graphs to stay equal in size."""
    if len(graphs) > 1:
        for run in runs(min(graph.num_nodes for graph in graphs)):
            yield tuple(graph.without_nodes(run) for graph in graphs)


def _in_one_graph(steps: Steps[Graph]) -> Steps[Graphs]:
    def each(graphs: Graphs) -> Iterator[Graphs]:
        for place, graph in enumerate(graphs):
            for smaller in steps(graph):
                yield (*graphs[:place], smaller, *graphs[place + 1 :])

    return each


def _nodes(graph: Graph) -> Iterator[Graph]:
    if graph.num_nodes > _MANY and graph.num_edges:
        # Cutting at random would lower the highest degree, which may be what matters.
        source, target = graph.edge_index
        hub = graph.degrees().argmax()
        around = np.union1d(source[target == hub], [hub])
        if len(around) < graph.num_nodes:
            yield graph.subgraph(around)
        yield graph.without_edges(np.arange(graph.num_edges))
    yield from map(graph.without_nodes, runs(graph.num_nodes))


def fewer_rows(graph: Graph) -> Iterator[Graph]:
    """Deleting rows of the further sets."""
    for rows, (size, _) in graph.sets.items():
        yield from (graph.take(rows, np.delete(np.arange(size), run)) for run in runs(size))


def _edges(graph: Graph) -> Iterator[Graph]:
    source, target = graph.edge_index
    once = np.flatnonzero(graph.directed | (source <= target))
    if len(once):
        yield graph.without_edges(once)
    yield from (graph.without_edges(once[run]) for run in runs(len(once)))
