"""The graphs that claims of many topics are tried on.

A claim's ``Inputs`` have two halves. The *sweep* lists every small case, smallest first. The
*strategy* is Hypothesis's way to draw larger ones at random. ``atlas(n)`` is all graphs on n nodes.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import chain, combinations, cycle, islice

from hypothesis import strategies as st

from gnncheck.generators.families import (
    atlas,
    small_directed_graphs,
    small_graphs,
    small_labelled_graphs,
)
from gnncheck.generators.strategies import batches, graphs
from gnncheck.properties.claims.claim import Inputs
from gnncheck.reference.graphs.graph import Graph

Pair = tuple[Graph, Graph]


def any_graph(*, sweep_nodes: int = 5, max_nodes: int = 12, effort: float = 1) -> Inputs:
    """One simple undirected graph."""
    return Inputs(
        sweep=lambda: small_graphs(sweep_nodes),
        strategy=graphs(min_nodes=2, max_nodes=max_nodes),
        effort=effort,
    )


def any_directed_graph() -> Inputs:
    """One graph, which may be directed and have self-loops."""
    return Inputs(
        # The directed graphs end at 3 nodes, and the undirected ones on 4 follow them.
        sweep=lambda: chain(small_directed_graphs(), atlas(4)),
        strategy=graphs(min_nodes=4) | graphs(min_nodes=3, directed=True, self_loops=True),
    )


def any_labelled_graphs() -> Inputs:
    """One graph or two, with a small integer ``label`` on each node."""
    one_or_two = batches(with_labels(graphs()), max_size=2).map(tuple)
    return Inputs(sweep=small_labelled_graphs, strategy=one_or_two)


def two_sizes() -> Inputs:
    """Two graphs with different numbers of nodes."""

    def sweep() -> Iterator[Pair]:
        for fewer, more in combinations(range(1, 5), 2):
            complete = atlas(fewer)[-1]
            for graph in atlas(more):
                yield complete, graph

    return Inputs(
        sweep=sweep, strategy=st.tuples(graphs(max_nodes=8), graphs(min_nodes=9, max_nodes=40))
    )


def atlas_pairs(
    max_nodes: int, sharing: Callable[[Graph], Hashable] = lambda graph: None, min_nodes: int = 2
) -> Iterator[Pair]:
    """All pairs of non-isomorphic graphs of equal size for which ``sharing`` gives equal values.

    The atlas ends at 7 nodes, so ``max_nodes`` may be no more than that.
    """
    for n in range(min_nodes, max_nodes + 1):
        yield from pairs_sharing(atlas(n), sharing)


def pairs_sharing(members: Iterable[Graph], key: Callable[[Graph], Hashable]) -> Iterator[Pair]:
    """All pairs of these graphs for which ``key`` gives equal values."""
    earlier: defaultdict[Hashable, list[Graph]] = defaultdict(list)
    for graph in members:
        alike = earlier[key(graph)]
        yield from ((other, graph) for other in alike)
        alike.append(graph)


def same_size_pairs(max_nodes: int = 9) -> st.SearchStrategy[Pair]:
    """Two graphs drawn independently, with the same number of nodes."""
    sized = [graphs(min_nodes=n, max_nodes=n) for n in range(2, max_nodes + 1)]
    return st.one_of([st.tuples(strategy, strategy) for strategy in sized])


def with_labels(structures: st.SearchStrategy[Graph]) -> st.SearchStrategy[Graph]:
    """The graphs, with a ``label`` of 0, 1 or 2 on each node."""

    def labelled(graph: Graph, codes: bytes) -> Graph:
        repeated = islice(cycle(codes), graph.num_nodes)
        return graph.with_node(label=[code % 3 for code in repeated])

    return st.builds(labelled, structures, st.binary(min_size=1, max_size=12))
