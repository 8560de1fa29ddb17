"""The random choices that a law makes about a graph, such as how to renumber its nodes.

They are stored in the graph itself, as hidden arrays. So a failing graph still fails in the same
way after some of its nodes are deleted, or after it is saved and loaded again.

A *set* is anything that has rows: the nodes, the edges, or a further one such as faces.
"""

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
    """The graph's other order for a set, which is never the identity on two or more rows."""
    order = np.argsort(graph.arrays(rows)[RANK])
    is_identity = (order[1:] > order[:-1]).all()
    return order[::-1] if is_identity else order


def has_moved(graph: Graph, rearranged: Graph, rows: str | None = None) -> bool:
    """Whether the rows of this set, or of any, are in another order."""
    sets = [rows] if rows else ranked_sets(graph)
    for each in sets:
        before = graph.arrays(each)[RANK]
        after = rearranged.arrays(each)[RANK]
        if before.tobytes() != after.tobytes():
            return True
    return False


def new_places(graph: Graph, rearranged: Graph, rows: str) -> Array:
    """Where each row of a set went when the graph was rearranged."""
    # A row keeps its rank, so sorting by rank lists the same rows in both graphs.
    old = np.argsort(graph.arrays(rows)[RANK])
    new = np.argsort(rearranged.arrays(rows)[RANK])
    places = np.empty(graph.size(rows), dtype=np.int64)
    places[old] = new
    return places


def rng_for(graph: Graph) -> np.random.Generator:
    """A generator that gives the same numbers whenever this case is shrunk or replayed."""
    return np.random.default_rng(int(graph.whole[SEED]))
