"""Makes new graphs out of the user's own, by cutting pieces from them and joining those.

A piece is cheaper to run than a large graph. It also keeps the rules that a random graph would
break, such as that the corners of a mesh's face are neighbours.
"""

from collections.abc import Callable, Sequence

import numpy as np

from gnncheck.generators.node_types import TYPE
from gnncheck.reference.graphs.graph import Array, Graph

#: How many pieces of an example are tried before it is taken whole.
_TRIES = 8
#: Up to this size a piece grows at random, which reads all the edges at each step.
_GROWN = 200
#: Makes a piece valid again after the cut, or gives None if it cannot.
_Repair = Callable[[Graph], Graph | None]


def piece(graph: Graph, size: int, rng: np.random.Generator) -> Graph:
    """About ``size`` nodes, most of them near one another, with every node type among them."""
    source, target = _links(graph)
    inside = np.zeros(graph.num_nodes, dtype=bool)
    if _GROWN < size < graph.num_nodes:
        inside[_nearest_first(source, target, graph.num_nodes)[:size]] = True
    wanted = min(size, graph.num_nodes)
    while inside.sum() < wanted:
        room = wanted - int(inside.sum())
        leaving = np.flatnonzero(inside[source] != inside[target])
        if len(leaving) and rng.random() < 0.85:
            # Follow links out of the piece, to fill up to half of the room that is left.
            followed = rng.permutation(leaving)[: (room + 1) // 2]
            inside[source[followed]] = True
            inside[target[followed]] = True
        else:  # Start again elsewhere.
            inside[rng.choice(np.flatnonzero(~inside))] = True
    if TYPE in graph.node:
        _, first_of_each_type = np.unique(graph.node[TYPE], return_index=True)
        inside[first_of_each_type] = True
    return graph.subgraph(np.flatnonzero(inside))


def _nearest_first(source: Array, target: Array, nodes: int) -> Array:
    """The nodes by their distance from the one of highest degree, and then the other components."""
    from scipy.sparse import csgraph, csr_matrix

    links = csr_matrix((np.ones(len(source)), (source, target)), (nodes, nodes))
    degrees = np.bincount(np.concatenate([source, target]), minlength=1)
    hub = int(degrees.argmax())
    near = csgraph.breadth_first_order(links, hub, directed=False, return_predecessors=False)
    _, component = csgraph.connected_components(links, directed=False)
    by_component = np.argsort(component, kind="stable")
    unreached = by_component[component[by_component] != component[hub]]
    return np.concatenate([near, unreached])


def _links(graph: Graph) -> Array:
    """``[2, K]``: pairs of nodes that an edge joins, or that belong together, as in one face."""
    links = [graph.edge_index]
    for rows in ("node", *graph.sets):
        arrays = graph.arrays(rows)
        node_indices = [arrays[name] for name in arrays if graph.refs.get(name) == "node"]
        if rows == "node":  # A node belongs with those that it names.
            node_indices.insert(0, np.arange(graph.num_nodes))
        if not node_indices or not graph.size(rows):
            continue
        table = np.hstack([each.reshape(len(each), -1) for each in node_indices])  # [rows, k]
        first, *others = table.T
        links += [np.stack([first, other]) for other in others]
    joined = np.hstack(links)
    has_both_ends = (joined >= 0).all(axis=0)  # A negative index names no node.
    return np.asarray(joined[:, has_both_ends])


def recombined(
    examples: Sequence[Graph], size: int, rng: np.random.Generator, repair: _Repair
) -> Graph:
    """Pieces of the examples side by side, with about ``size`` nodes in a random order."""
    parts: list[Graph] = []
    room = size
    while room > 0:
        example = examples[int(rng.integers(len(examples)))]
        part = _valid_piece(example, room, rng, repair)
        parts.append(part)
        room -= part.num_nodes
    union = Graph.join(parts)
    return union.relabel(rng.permutation(union.num_nodes))


def _valid_piece(example: Graph, size: int, rng: np.random.Generator, repair: _Repair) -> Graph:
    """Try ever larger pieces until one can be repaired, and else take the whole example."""
    for extra_nodes in range(_TRIES):
        candidate = piece(example, size + extra_nodes, rng)
        repaired = repair(_sometimes_thinned(candidate, rng))
        if repaired is not None:
            return repaired
    return example


def _sometimes_thinned(graph: Graph, rng: np.random.Generator) -> Graph:
    """Three times in ten, drop about a fifth of the edges. Self-loops stay."""
    if rng.random() < 0.7:
        return graph
    source, target = graph.edge_index
    dropped = (rng.random(graph.num_edges) < 0.2) & (source != target)
    return graph.without_edges(np.flatnonzero(dropped))
