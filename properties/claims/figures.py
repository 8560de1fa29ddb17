"""Chooses and lays out the pictures on the claims page, where many topics need the same ones.

A ``Figure`` only says what to draw: a graph, with a colour and a label for each node.
"""

from collections.abc import Sequence

from gnncheck.properties.claims.case import ClaimCase
from gnncheck.properties.claims.result import Figure
from gnncheck.properties.claims.trial import Trial
from gnncheck.reference.graphs.graph import Array, Graph
from gnncheck.reference.isomorphism.refinement import color_refinement

#: A graph or a multiset of about this size shows a claim at work, and is taken in at a glance.
_CLEAREST_SIZE = 5


def awkwardness(case: ClaimCase) -> int:
    """A score for how poor an example a case makes. The case with the lowest score is shown.

    It counts against a case if its sizes are far from ``_CLEAREST_SIZE``, if it has many parts, and
    if its graphs are directed.
    """
    sizes = [len(items) + len(set(items)) for items in case.multisets]
    sizes += [value for value in case.values.values() if isinstance(value, int)]
    for graph in case.graphs:
        sizes += [graph.num_nodes, graph.num_edges // 2]

    off_size = sum(abs(size - _CLEAREST_SIZE) for size in sizes)
    things_to_read = len(sizes)
    with_arrows = sum(graph.directed for graph in case.graphs)
    return off_size + things_to_read + 2 * with_arrows


def plain_figures(case: ClaimCase) -> tuple[tuple[Figure, ...], ...]:
    """The case's graphs and multisets in one row, for a test that draws nothing itself."""
    row = [Figure(graph) for graph in case.graphs]
    # A multiset is drawn as a graph with no edges, which has a node for each item.
    row += [coloured(Graph(len(items)), items) for items in case.multisets]
    if not row:
        return ()
    return (tuple(row),)


def show_refinement(trial: Trial, graphs: Sequence[Graph], rounds: int | None = None) -> None:
    """Draw colour refinement with one palette. Each graph gets a row, with one figure per round."""
    if not trial.explaining:
        return
    history = color_refinement(*graphs, rounds=rounds).history
    for row in round_figures(graphs, history):
        trial.show(*row)


def round_figures(
    graphs: Sequence[Graph], history: Sequence[Sequence[Array]], step: str = "round"
) -> list[tuple[Figure, ...]]:
    """A row of figures for each graph, from the colours ``history[round][graph][node]``."""
    rows = []
    for place, graph in enumerate(graphs):
        own_history = [colours[place].tolist() for colours in history]
        rows.append(row_of_rounds(graph, own_history, step))
    return rows


def row_of_rounds(
    graph: Graph, history: Sequence[Sequence[int]], step: str = "round"
) -> tuple[Figure, ...]:
    """A figure for each round, from the colours ``history[round][node]`` of one graph."""
    row = []
    for number, colours in enumerate(history):
        caption = f"{step} {number}" if number else "start"
        row.append(coloured(graph, colours, caption))
    return tuple(row)


def coloured(graph: Graph, colours: Sequence[int], caption: str = "") -> Figure:
    """The graph, with each node filled with its colour and labelled with that colour's number."""
    return Figure(graph, caption, colours=colours, labels=colours)
