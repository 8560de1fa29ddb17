"""The random choices of a case. They ride in its graphs, so they survive reduction and saving."""

import numpy as np

from gnncheck.reference.graphs.graph import Array, Graph

#: A distinct number for each row of each set, and a seed for the whole graph.
RANK, SEED = "_rank", "_seed"


def ranked_sets(graph: Graph) -> list[str]:
    """The sets whose rows come in no particular order."""
    return ["node", "edge", *(rows for rows in graph.sets if rows != "query")]


def with_choices(graph: Graph, rng: np.random.Generator) -> Graph:
    """Attach the random choices that laws make about this graph."""
    for rows in ranked_sets(graph):
        graph = graph.with_arrays(rows, {RANK: rng.permutation(graph.size(rows))})
    return graph.with_whole(**{SEED: rng.integers(2**31)})


def has_choices(graph: Graph) -> bool:
    return SEED in graph.whole and all(RANK in graph.arrays(rows) for rows in ranked_sets(graph))


def shuffled(graph: Graph, rows: str) -> Array:
    """The case's other order for a set, which is never the identity on two or more rows."""
    order = np.argsort(graph.arrays(rows)[RANK])
    return order[::-1] if (order[1:] > order[:-1]).all() else order


def has_moved(graph: Graph, rearranged: Graph, rows: str | None = None) -> bool:
    """Whether the rows of this set, or of any, are in another order."""
    return any(
        graph.arrays(each)[RANK].tobytes() != rearranged.arrays(each)[RANK].tobytes()
        for each in ([rows] if rows else ranked_sets(graph))
    )


def new_places(graph: Graph, rearranged: Graph, rows: str) -> Array:
    """Where each row of a set went when the graph was rearranged."""
    places = np.empty(graph.size(rows), dtype=np.int64)
    places[np.argsort(graph.arrays(rows)[RANK])] = np.argsort(rearranged.arrays(rows)[RANK])
    return places


def rng_for(graph: Graph) -> np.random.Generator:
    """A generator that gives the same numbers whenever this case is reduced or replayed."""
    return np.random.default_rng(int(graph.whole[SEED]))
