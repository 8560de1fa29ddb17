"""The laws that a node sees no further than the number of hops that the user gives.

One node is the *centre*, and the nodes that are more hops away from it are *far*. The centre's
output must stay as it was when far nodes get new features (``locality``), or are deleted
(``subgraph``). Deleting asks more, since it also changes the degrees of the outermost near nodes.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from gnncheck.generators.choices import RANK, rng_for
from gnncheck.generators.families import random_graph
from gnncheck.generators.spec.batch import Level
from gnncheck.properties.engine.findings import VACUOUS, Comparison, Finding
from gnncheck.properties.engine.law import Law
from gnncheck.properties.engine.model import Model
from gnncheck.properties.engine.outputs import Output, Part
from gnncheck.reference.graphs.graph import Array, Graph

#: Trying every node as the centre would take quadratic time on a large graph.
_MOST_CENTRES = 16
_LONG_GRAPHS = 40
#: How many of the long graphs must be decisive.
_ENOUGH = 20


def _within_hops(graph: Graph, centre: int, hops: int) -> Array:
    """A mask, ``[N]``, of the nodes near the centre. Edges count in both directions."""
    is_near = np.zeros(graph.num_nodes, dtype=bool)
    is_near[centre] = True
    for _ in range(hops):
        touches_near = is_near[graph.edge_index].any(axis=0)  # [E]
        is_near[graph.edge_index[:, touches_near]] = True
    return is_near


def _with_new_far_features(model: Model, graph: Graph, is_near: Array) -> Graph:
    """The graph with new features at its far nodes, but for any that the rows are sorted by."""
    schema = model.spec.schema
    rng = rng_for(graph)
    changed = graph
    for feature in schema.features:
        is_sort_key = feature.name in schema.order.values()
        if feature.rows == Level.NODE and not is_sort_key:
            values = feature.of(feature.draw(graph, rng)).copy()  # [N, ...]
            values[is_near] = feature.of(graph)[is_near]
            changed = feature.put(changed, values)
    return changed


def _only_at(centre: int, output: Output) -> Output:
    """The node outputs with all other rows zeroed. Dropping those would renumber the centre."""
    kept = {}
    for path, (level, values) in output.items():
        if level == Level.NODE:
            zeroed = np.zeros_like(values)
            zeroed[centre] = values[centre]
            kept[path] = Part(level, zeroed)
    return kept


def _locality(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    [graph] = graphs
    hops = model.traits.hops or 0
    # Each node carries a random rank. So the centre is random, yet survives shrinking unchanged.
    centre = int(graph.node[RANK].argmin())
    is_near = _within_hops(graph, centre, hops)
    changed = _with_new_far_features(model, graph, is_near)
    if changed == graph:
        return [VACUOUS]

    [before] = model([graph])
    [after] = model([changed])
    change = f"new features at nodes {np.flatnonzero(~is_near).tolist()}, over {hops} hops away"
    return [Comparison(_only_at(centre, before), _only_at(centre, after), lambda: change)]


def _centre_with_a_border(graph: Graph, hops: int) -> int | None:
    """A random node whose k-hop subgraph cuts an edge. Dropping whole components tests little."""
    for centre in graph.node[RANK].argsort()[:_MOST_CENTRES]:
        is_near = _within_hops(graph, centre, hops)
        if (is_near[graph.edge_index[0]] != is_near[graph.edge_index[1]]).any():
            return int(centre)
    return None


def _in_rows_of(graph: Graph, kept: Array, output: Output) -> Output:
    """A subgraph's node outputs, at the rows that the ``kept`` nodes have in the whole graph."""
    placed = {}
    for path, (level, values) in output.items():
        if level == Level.NODE:
            whole = np.zeros((graph.num_nodes, *values.shape[1:]), values.dtype)
            whole[kept] = values
            placed[path] = Part(level, whole)
    return placed


def _subgraph(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    [graph] = graphs
    hops = model.traits.hops or 0
    centre = _centre_with_a_border(graph, hops)
    if centre is None:
        return [VACUOUS]
    kept = np.flatnonzero(_within_hops(graph, centre, hops))  # In order, so sorted rows stay so.
    subgraph = graph.subgraph(kept)
    if not model.spec.schema.admits(subgraph):
        return [VACUOUS]

    [on_whole] = model([graph])
    [on_subgraph] = model([subgraph])
    expected = _only_at(centre, on_whole)
    actual = _only_at(centre, _in_rows_of(graph, kept, on_subgraph))
    change = f"only nodes {kept.tolist()} are kept: the {hops}-hop subgraph of node {centre}"
    return [Comparison(expected, actual, lambda: change)]


def _with_tail(graph: Graph, length: int) -> Graph:
    """The graph with a path of so many new nodes hanging from its last one."""
    num_nodes = graph.num_nodes + length
    tail = [(node - 1, node) for node in range(graph.num_nodes, num_nodes)]
    edges = [(source, target) for source, target in graph.edges() if source < target]
    return Graph.from_edges(num_nodes, edges + tail)


def _long_graphs(
    model: Model, rng: np.random.Generator, given: Sequence[Graph]
) -> Iterator[list[Graph]]:
    """Graphs that reach further than the hops. Few of the corpus do, for a deep model."""
    if given:
        yield from ([graph] for graph in given)
        return
    schema = model.spec.schema
    hops = model.traits.hops or 0
    for _ in range(_LONG_GRAPHS):
        head = random_graph(int(rng.integers(2, 8)), rng)
        structure = schema.domain.repair(_with_tail(head, 2 * hops + 1), rng)
        yield [schema.make_input(schema.domain.vary(structure, rng), rng)]


def _needs_hops(model: Model) -> str | None:
    if model.traits.hops is None:
        return "give the number of hops with hops="
    if not any(field.rows == Level.NODE for field in model.spec.outputs.values()):
        return "it has no node output"
    index_arrays = model.spec.schema.references  # Such as the corners of each face.
    if any(each.rows != Level.GRAPH for each in index_arrays):
        return "hops are counted along edges, and its nodes are linked in other ways too"
    return None


_ON_THE_CORPUS = Law(
    name="locality",
    statement="Nodes further than k hops have no effect.",
    check=_locality,
    cause="more rounds of messages than intended, or a norm or pool over the whole graph",
    labels=("as given", "far change"),
    needs=(_needs_hops,),
    default=False,
    culprit=None,
)
_ON_LONG_GRAPHS = replace(_ON_THE_CORPUS, own_cases=_long_graphs, cases=_ENOUGH)
#: It is tried on the corpus, and then again on long graphs, where more nodes are out of reach.
LOCALITY = replace(_ON_THE_CORPUS, also=(_ON_LONG_GRAPHS,))
SUBGRAPH = Law(
    name="subgraph",
    statement="A node gets the same answer on its k-hop subgraph as on the whole graph.",
    check=_subgraph,
    cause="a sender's degree, which takes one more hop to count, or a norm over the whole graph",
    labels=("whole graph", "subgraph"),
    own_cases=_long_graphs,
    cases=_ENOUGH,
    needs=(_needs_hops,),
    default=False,
    culprit=None,
)
