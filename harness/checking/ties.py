"""Finds out whether a failure needs equal values, which a user's data may never have."""

import numpy as np

from gnncheck.generators.features import Feature
from gnncheck.generators.spec.spec import Spec
from gnncheck.properties.engine.judge import Case, Judge
from gnncheck.properties.engine.law import Law
from gnncheck.properties.engine.tolerance import Verdict
from gnncheck.reference.graphs.graph import Graph

#: How far tied values are moved apart, and in how many draws the law must then hold.
_NUDGE, _DRAWS = 0.01, 3


def needed_ties(judge: Judge, law: Law, case: Case) -> str:
    """Words such as ``tied values in x``, or none if it also fails once they are moved apart."""
    spec = judge.model(case.setup).spec
    tied = [
        feature
        for feature in spec.schema.features
        if feature.source.continuous and feature.rows in ("node", "edge")
        if any(_has_ties(feature, graph) for graph in case.graphs)
    ]
    if not tied or law.own_cases is not None:
        return ""

    rng = np.random.default_rng(0)
    for _ in range(_DRAWS):
        graphs = tuple(_moved_apart(graph, tied, spec, rng) for graph in case.graphs)
        verdicts = {judged.verdict for judged in judge.screen(law, Case(graphs, case.setup))}
        if verdicts - {Verdict.VACUOUS} != {Verdict.HOLDS}:
            return ""
    if {feature.name for feature in tied} <= {field.name for field in spec.points}:
        return "coincident points"
    return "tied values in " + " and ".join(feature.name for feature in tied)


def _has_ties(feature: Feature, graph: Graph) -> bool:
    """Whether two rows agree in some column. The two directions of an edge count as one row."""
    values = feature.of(graph)
    if feature.rows == "edge" and feature.mirrored and not graph.directed:
        values = values[graph.edge_index[0] <= graph.edge_index[1]]
    ordered = np.sort(values, axis=0)
    return bool((ordered[1:] == ordered[:-1]).any())


def _moved_apart(graph: Graph, tied: list[Feature], spec: Spec, rng: np.random.Generator) -> Graph:
    """A small step towards new values keeps each within its range."""
    for feature in tied:
        old, new = feature.of(graph), feature.of(feature.draw(graph, rng))
        graph = feature.put(graph, old + _NUDGE * (new - old))
    return spec.schema.repair(graph)
