"""Figures that claims of many topics share."""

from collections.abc import Sequence

from gnncheck.properties.claims.outcome import Figure
from gnncheck.properties.claims.trial import Trial
from gnncheck.reference.graphs.graph import Array, Graph
from gnncheck.reference.isomorphism.refinement import color_refinement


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
