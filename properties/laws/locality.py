"""The law that a node sees no further than the user says."""

from collections.abc import Sequence

import numpy as np

from gnncheck.generators.choices import RANK, rng_for
from gnncheck.generators.spec.batch import Level
from gnncheck.properties.engine.findings import VACUOUS, Comparison, Finding
from gnncheck.properties.engine.law import Law
from gnncheck.properties.engine.model import Model
from gnncheck.properties.engine.outputs import Output, Part
from gnncheck.reference.graphs.graph import Graph


def _locality(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    [graph], hops = graphs, model.traits.hops or 0
    centre = int(graph.node[RANK].argmin())
    near = np.arange(graph.num_nodes) == centre
    for _ in range(hops):
        near[graph.edge_index[:, near[graph.edge_index].any(axis=0)]] = True
    changed, rng = graph, rng_for(graph)
    for feature in model.spec.schema.features:
        if feature.rows == Level.NODE and feature.name not in model.spec.schema.order.values():
            values = feature.of(feature.draw(graph, rng)).copy()
            values[near] = feature.of(graph)[near]
            changed = feature.put(changed, values)
    if changed == graph:
        return [VACUOUS]

    def at_centre(output: Output) -> Output:
        """Other rows are zeroed and not dropped, so that the report names the right node."""
        kept = {path: part for path, part in output.items() if part.level == Level.NODE}
        for path, (level, values) in kept.items():
            kept[path] = Part(level, np.zeros_like(values))
            kept[path].values[centre] = values[centre]
        return kept

    change = f"new features at nodes {np.flatnonzero(~near).tolist()}, over {hops} hops away"
    [before], [after] = model([graph]), model([changed])
    return [Comparison(at_centre(before), at_centre(after), lambda: change)]


def _needs_hops(model: Model) -> str | None:
    if model.traits.hops is None:
        return "give the number of hops with hops="
    if not any(field.rows == Level.NODE for field in model.spec.outputs.values()):
        return "it has no node output"
    if any(each.rows != Level.GRAPH for each in model.spec.schema.references):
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
