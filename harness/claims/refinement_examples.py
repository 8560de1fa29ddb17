"""The lectures' two examples of colour refinement, drawn round by round."""

from gnncheck.properties.claims.outcome import Figure
from gnncheck.reference.graphs.graph import Graph
from gnncheck.reference.isomorphism.refinement import color_refinement


def refinement_examples() -> dict[str, list[list[Figure]]]:
    """Each example's text, and a row of figures for each of its graphs."""
    path = Graph.from_edges(3, [(0, 1), (1, 2)])
    bonds = [(0, 1), (1, 2), (2, 3), (1, 4), (1, 5), (2, 6), (2, 7)]
    molecule = Graph.from_edges(8, bonds).with_node(label=list("FCCOHHHH"))
    return {
        "The path on three nodes ends as {ends}, {middle}. The second round changes nothing.": (
            _rounds(path)
        ),
        "Two numberings of one molecule share a palette, and get one histogram in every round.": (
            _rounds(molecule, molecule.relabel([5, 7, 0, 2, 6, 1, 4, 3]))
        ),
    }


def _rounds(*graphs: Graph) -> list[list[Figure]]:
    history = color_refinement(*graphs).history
    return [
        [
            Figure(
                graph,
                f"{f'round {t}' if t else 'start'}, colours: {len(set(colours[place]))}",
                colours[place].tolist(),
                graph.node.get("label", colours[place]).tolist(),
            )
            for t, colours in enumerate(history)
        ]
        for place, graph in enumerate(graphs)
    ]
