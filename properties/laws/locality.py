"""The law that a node sees no further than the number of hops that the user gives.

One node is the *centre*. All nodes that are more hops away from it get new features, and the
centre's output must stay as it was.
"""

from collections.abc import Sequence

import numpy as np

from gnncheck.generators.choices import RANK, rng_for
from gnncheck.generators.spec.batch import Level
from gnncheck.properties.engine.findings import VACUOUS, Comparison, Finding
from gnncheck.properties.engine.law import Law
from gnncheck.properties.engine.model import Model
from gnncheck.properties.engine.outputs import Output, Part
from gnncheck.reference.graphs.graph import Array, Graph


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


def _needs_hops(model: Model) -> str | None:
    if model.traits.hops is None:
        return "give the number of hops with hops="
    if not any(field.rows == Level.NODE for field in model.spec.outputs.values()):
        return "it has no node output"
    index_arrays = model.spec.schema.references  # Such as the corners of each face.
    if any(each.rows != Level.GRAPH for each in index_arrays):
        return "hops are counted along edges, and its nodes are linked in other ways too"
    return None


LOCALITY = Law(
    name="locality",
    statement="Nodes further than k hops have no effect.",
    check=_locality,
    cause="more rounds of messages than intended, or a norm or pool over the whole graph",
    labels=("as given", "far change"),
    needs=(_needs_hops,),
    default=False,
    culprit=None,
)
