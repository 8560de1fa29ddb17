"""Chooses and lays out the graphs on the claims page, where many topics need the same ones.

A case's two graphs are called G and H, and its two multisets A and B.
"""

from collections.abc import Sequence
from dataclasses import replace

from gnncheck.properties.claims.case import ClaimCase
from gnncheck.properties.claims.drawings import Figure
from gnncheck.properties.claims.trial import Trial
from gnncheck.reference.graphs.graph import Array, Graph
from gnncheck.reference.isomorphism.refinement import color_refinement

#: A graph or a multiset of about this size shows a claim at work, and is taken in at a glance.
_CLEAREST_SIZE = 5


def awkwardness(case: ClaimCase) -> int:
    """A score for how poor an example a case makes. The case with the lowest score is shown.

    It counts against a case if its sizes are far from ``_CLEAREST_SIZE``, if it has many parts, and
    if its graphs are directed or have isolated nodes.
    """
    # A multiset takes longer to read the more items it has, and the more different colours.
    sizes = [len(items) + len(set(items)) for items in case.multisets]
    sizes += [value for value in case.values.values() if isinstance(value, int)]
    for graph in case.graphs:
        sizes += [graph.num_nodes, graph.num_edges // 2]

    off_size = sum(abs(size - _CLEAREST_SIZE) for size in sizes)
    things_to_read = len(sizes)
    with_arrows = sum(graph.directed for graph in case.graphs)
    with_strays = sum(not graph.degrees().all() for graph in case.graphs)
    return off_size + things_to_read + 2 * with_arrows + 2 * with_strays


def plain_figures(case: ClaimCase) -> tuple[tuple[Figure, ...], ...]:
    """The case's graphs and multisets in one row, for a test that draws nothing itself."""
    row = [
        Figure(graph, name) for name, graph in zip(_names(case.graphs), case.graphs, strict=True)
    ]
    # A multiset is drawn as a graph with no edges, which has a node for each item.
    for name, items in zip(_names(case.multisets, "AB"), case.multisets, strict=True):
        row.append(coloured(Graph(len(items)), items, name))
    if not row:
        return ()
    return (tuple(row),)


def _names(things: Sequence[object], letters: str = "GH") -> list[str]:
    """A letter for each of two things. One alone needs none, and more get none."""
    return list(letters) if len(things) == len(letters) else [""] * len(things)


def show_renumbered(
    trial: Trial,
    graph: Graph,
    new_numbers: Array,
    before: Sequence[str] = (),
    after: Sequence[str] = (),
) -> None:
    """The graph under both numberings. Each node keeps its place and its colour.

    ``before`` and ``after`` are values to write beside the nodes. Both are indexed by the original
    node numbers.
    """
    colours = range(graph.num_nodes)
    trial.show(
        Figure(graph, "as given", colours=colours, values=before),
        Figure(graph, "renumbered", colours=colours, labels=new_numbers.tolist(), values=after),
    )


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
    for place, (name, graph) in enumerate(zip(_names(graphs), graphs, strict=True)):
        own_history = [colours[place].tolist() for colours in history]
        rows.append(row_of_rounds(graph, own_history, step, name))
    return rows


def row_of_rounds(
    graph: Graph, history: Sequence[Sequence[int]], step: str = "round", name: str = ""
) -> tuple[Figure, ...]:
    """A figure for each round, from the colours ``history[round][node]`` of one graph."""
    row = []
    for number, colours in enumerate(history):
        when = f"{step} {number}" if number else "start"
        caption = f"{name}, {when}" if name else when
        row.append(replace(coloured(graph, colours, caption), round=number))
    return tuple(row)


def coloured(graph: Graph, colours: Sequence[int], caption: str = "") -> Figure:
    """The graph, with each node filled with its colour and labelled with that colour's number."""
    return Figure(graph, caption, colours=colours, labels=colours)
