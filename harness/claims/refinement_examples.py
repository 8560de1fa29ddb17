"""The lectures' two examples of colour refinement, which the claims page draws round by round."""

from gnncheck.properties.claims.drawings import Figure
from gnncheck.reference.graphs.graph import Array, Graph
from gnncheck.reference.isomorphism.refinement import color_refinement


def refinement_examples() -> dict[str, list[list[Figure]]]:
    """Each example's text, and a row of figures for each of its graphs."""
    path = Graph.from_edges(3, [(0, 1), (1, 2)])
    bonds = [(0, 1), (1, 2), (2, 3), (1, 4), (1, 5), (2, 6), (2, 7)]
    molecule = Graph.from_edges(8, bonds).with_node(label=list("FCCOHHHH"))
    return {
        "On the path, the first round parts the ends from the middle. The second parts no more.": (
            _rounds(path)
        ),
        "Two numberings of one molecule share a palette, and get one histogram in every round.": (
            _rounds(molecule, molecule.relabel([5, 7, 0, 2, 6, 1, 4, 3]))
        ),
    }


def _rounds(*graphs: Graph) -> list[list[Figure]]:
    """A row for each graph, with a figure for each round."""
    history = color_refinement(*graphs).history  # [round][graph][node]
    rows = []
    for place, graph in enumerate(graphs):
        rows.append([_figure(graph, number, each[place]) for number, each in enumerate(history)])
    return rows


def _figure(graph: Graph, number: int, colours: Array) -> Figure:
    """The graph after the round with this number. A node with no label shows its colour."""
    when = f"round {number}" if number else "start"
    labels = graph.node.get("label", colours)
    return Figure(graph, when, colours.tolist(), labels.tolist(), round=number)
