"""Figures that claims of many topics share."""

from collections.abc import Sequence

from gnncheck.properties.claims.case import ClaimCase
from gnncheck.properties.claims.outcome import Figure
from gnncheck.properties.claims.trial import Trial
from gnncheck.reference.graphs.graph import Array, Graph
from gnncheck.reference.isomorphism.refinement import color_refinement

#: A graph or a multiset of about this size shows a claim at work, and is taken in at a glance.
_CLEAREST_SIZE = 5


def awkwardness(case: ClaimCase) -> int:
    """How poor an example a case makes, by being trivial, large or full of arrows."""
    sizes = [len(items) + len(set(items)) for items in case.multisets]
    sizes += [value for value in case.values.values() if isinstance(value, int)]
    for graph in case.graphs:
        sizes += [graph.num_nodes, graph.num_edges // 2]
    directed = sum(graph.directed for graph in case.graphs)
    return sum(abs(size - _CLEAREST_SIZE) for size in sizes) + len(sizes) + 2 * directed


def plain_figures(case: ClaimCase) -> tuple[tuple[Figure, ...], ...]:
    """The case's graphs and multisets in one row, for a test that draws nothing itself."""
    row = (*map(Figure, case.graphs), *(coloured(Graph(len(m)), m) for m in case.multisets))
    return (row,) if row else ()


def show_refinement(trial: Trial, graphs: Sequence[Graph], rounds: int | None = None) -> None:
    """Draw colour refinement of the graphs, with one palette: a row a graph, a figure a round."""
    if trial.explaining:
        for row in round_figures(graphs, color_refinement(*graphs, rounds=rounds).history):
            trial.show(*row)


def round_figures(
    graphs: Sequence[Graph], history: Sequence[Sequence[Array]], step: str = "round"
) -> list[tuple[Figure, ...]]:
    """A row for each graph, from ``history[t][g][v]``. Nodes show their colour's number."""
    return [
        tuple(
            coloured(graph, colours[place].tolist(), f"{step} {t}" if t else "start")
            for t, colours in enumerate(history)
        )
        for place, graph in enumerate(graphs)
    ]


def coloured(graph: Graph, colours: Sequence[int], caption: str = "") -> Figure:
    return Figure(graph, caption, colours=colours, labels=colours)
