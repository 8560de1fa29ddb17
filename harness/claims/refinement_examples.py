"""The lectures' two examples of colour refinement, which the claims page draws round by round."""

from gnncheck.properties.claims.drawings import Figure
from gnncheck.reference.graphs.graph import Array, Graph
from gnncheck.reference.isomorphism.refinement import color_refinement


def refinement_examples() -> dict[str, list[list[Figure]]]:
    """Each example's text, and a row of figures for each of its graphs."""
    path = Graph.from_edges(3, [(0, 1), (1, 2)])
    atoms = list("FCCOHHHH")
    backbone = [(0, 1), (1, 2), (2, 3)]
    to_hydrogens = [(1, 4), (1, 5), (2, 6), (2, 7)]
    molecule = Graph.from_edges(len(atoms), backbone + to_hydrogens).with_node(label=atoms)
    shuffled = molecule.relabel([5, 7, 0, 2, 6, 1, 4, 3])
    return {
        "On the path, the first round parts the ends from the middle. The second parts no more.": (
            _rounds(path)
        ),
        "Two numberings of one molecule share a palette, and get one histogram in every round.": (
            _rounds(molecule, shuffled)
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
    return Figure(graph, when, colours=colours.tolist(), labels=labels.tolist(), round=number)
