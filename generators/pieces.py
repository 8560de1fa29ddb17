"""Makes new graphs out of the user's own, by cutting, renumbering and joining them."""

from collections.abc import Callable, Sequence

import numpy as np

from gnncheck.generators.node_types import TYPE
from gnncheck.reference.graphs.graph import Array, Graph

_TRIES = 8
#: Up to this size a piece grows at random, which reads all the edges at each step.
_GROWN = 200


def piece(graph: Graph, size: int, rng: np.random.Generator) -> Graph:
    """About ``size`` nodes, most of them near one another, with every node type among them."""
    source, target = _links(graph)
    inside = np.zeros(graph.num_nodes, dtype=bool)
    if _GROWN < size < graph.num_nodes:
        inside[_nearest_first(source, target, graph.num_nodes)[:size]] = True
    while (room := min(size, graph.num_nodes) - int(inside.sum())) > 0:
        leaving = np.flatnonzero(inside[source] != inside[target])
        if len(leaving) and rng.random() < 0.85:
            chosen = rng.permutation(leaving)[: (room + 1) // 2]
            inside[source[chosen]] = inside[target[chosen]] = True
        else:
            inside[rng.choice(np.flatnonzero(~inside))] = True
    if TYPE in graph.node:
        inside[np.unique(graph.node[TYPE], return_index=True)[1]] = True
    return graph.subgraph(np.flatnonzero(inside))


def _nearest_first(source: Array, target: Array, nodes: int) -> Array:
    """The nodes by their distance from the one of highest degree, and then the other components."""
    from scipy.sparse import csgraph, csr_matrix

    links = csr_matrix((np.ones(len(source)), (source, target)), (nodes, nodes))
    hub = int(np.bincount(np.concatenate([source, target]), minlength=1).argmax())
    near = csgraph.breadth_first_order(links, hub, directed=False, return_predecessors=False)
    _, component = csgraph.connected_components(links, directed=False)
    far = np.argsort(component, kind="stable")
    return np.concatenate([near, far[component[far] != component[hub]]])


def _links(graph: Graph) -> Array:
    """``[2, K]``: nodes that an edge joins, or that one row of a table names together."""
    links = [graph.edge_index]
    for rows in ("node", *graph.sets):
        tables = [a for name, a in graph.arrays(rows).items() if graph.refs.get(name) == "node"]
        if rows == "node":
            tables.insert(0, np.arange(graph.num_nodes))
        if tables and graph.size(rows):
            first, *others = np.hstack([table.reshape(len(table), -1) for table in tables]).T
            links += [np.stack([first, other]) for other in others]
    joined = np.hstack(links)
    return np.asarray(joined[:, (joined >= 0).all(axis=0)])


def recombined(
    examples: Sequence[Graph],
    size: int,
    rng: np.random.Generator,
    mended: Callable[[Graph], Graph | None],
) -> Graph:
    """A graph of about ``size`` nodes. ``mended`` repairs a piece, or gives None if it cannot."""
    parts: list[Graph] = []
    while (room := size - sum(part.num_nodes for part in parts)) > 0:
        example = examples[int(rng.integers(len(examples)))]
        candidates = (_thinned(piece(example, room + more, rng), rng) for more in range(_TRIES))
        parts.append(next(filter(None, map(mended, candidates)), example))
    union = Graph.join(parts)
    return union.relabel(rng.permutation(union.num_nodes))


def _thinned(graph: Graph, rng: np.random.Generator) -> Graph:
    if rng.random() < 0.7:
        return graph
    source, target = graph.edge_index
    dropped = (rng.random(graph.num_edges) < 0.2) & (source != target)
    return graph.without_edges(np.flatnonzero(dropped))
