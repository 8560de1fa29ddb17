"""Running a model on relabelled copies of graphs, and boiling its outputs down to vectors."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache

import numpy as np

from gnncheck.generators.families import random_graph
from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.schema import Schema
from gnncheck.properties.engine.cases import fits_one_call
from gnncheck.properties.engine.model import Model, ModelError, OutsideDomain
from gnncheck.properties.engine.outputs import Output, rows
from gnncheck.properties.engine.tolerance import Tolerance
from gnncheck.reference.graphs.graph import Array, Graph

#: Outputs that say something about one graph. A loss does, when the graph is alone in its call.
COMPARABLE = frozenset(Level) - {Level.QUERY, Level.UNKNOWN}
_PROJECTIONS = 4


def relabelled(graph: Graph, rng: np.random.Generator) -> Graph:
    """New node numbers and edge order. Edges stay grouped by target, as some layers require."""
    graph = graph.relabel(rng.permutation(graph.num_nodes))
    return graph.reorder_edges((graph.edge_index[1] + rng.random(graph.num_edges) / 2).argsort())


def asked(graph: Graph, schema: Schema) -> Graph:
    """With each node paired with itself as the queries, since any others would add structure."""
    if not schema.has_queries:
        return graph
    return graph.with_queries([np.arange(graph.num_nodes)] * 2)


def summary(output: Output) -> Array:
    """A vector that depends only on the multiset of each part's rows, and moves no more than they.

    Sorting whole rows would let rounding change their order. So each column is sorted alone, with
    a few mixtures of the columns to show which values share a row.
    """
    pieces = [np.empty(0)]
    for part in output.values():
        if part.level in COMPARABLE:
            table = rows(part).astype(float)
            if part.level not in (Level.GRAPH, Level.BATCH):
                table = np.sort(np.hstack([table, table @ _mixtures(table.shape[1])]), axis=0)
            pieces.append(table.ravel())
    return np.concatenate(pieces)


@cache
def _mixtures(width: int) -> Array:
    weights = np.random.default_rng(0).standard_normal((width, _PROJECTIONS))
    return np.asarray(weights / abs(weights).sum(axis=0))


def summaries(
    model: Model, graphs: Sequence[Graph], rng: np.random.Generator, pooled: bool
) -> list[Array | str]:
    """Each graph's summary, or why it has none. Each call has a random state of its own."""
    if len(graphs) > 1:
        if pooled and fits_one_call(model.spec, graphs):
            with suppress(ModelError, OutsideDomain):  # Then find out which graph it was.
                return _from_one_call(model, graphs, rng)
        return [one for graph in graphs for one in summaries(model, [graph], rng, pooled)]
    try:
        return _from_one_call(model, graphs, rng)
    except (ModelError, OutsideDomain) as error:
        return [str(error)]


def _from_one_call(
    model: Model, graphs: Sequence[Graph], rng: np.random.Generator
) -> list[Array | str]:
    vectors = map(summary, model(graphs, seed=int(rng.integers(1, 2**31))))
    return [v if np.isfinite(v).all() else "its output was not finite" for v in vectors]


def keeps_state(model: Model) -> bool:
    """Whether earlier calls change a later answer."""
    *earlier, last = _probes(model)
    try:
        expected = model.copy()([last], seed=1)
    except (ModelError, OutsideDomain):
        return True
    try:
        for graph in earlier:
            model([graph], seed=1)
        return not _alike(model, model([last], seed=1), expected)
    except (ModelError, OutsideDomain):
        return True


def shares_calls(model: Model) -> bool:
    """Whether graphs of one size get the same answers together as alone."""
    graphs = _probes(model)
    if not fits_one_call(model.spec, graphs):
        return False
    try:
        alone = [model([graph], seed=1)[0] for graph in graphs]
        if any(part.level == Level.BATCH for part in alone[0].values()):
            return False
        return _alike(model, model(graphs, seed=1), alone)
    except (ModelError, OutsideDomain):
        return False


def _probes(model: Model) -> list[Graph]:
    spec, rng = model.spec, np.random.default_rng(0)
    graphs = []
    for _ in range(4):
        graph = spec.domain.repair(random_graph(model.traits.probe.num_nodes, rng), rng)
        graph = spec.schema.make_input(spec.domain.vary(graph, rng), rng)
        graphs.append(relabelled(graph, rng))
    return graphs


def _alike(model: Model, outputs: Sequence[Output], expected: Sequence[Output]) -> bool:
    actual, wanted = (np.concatenate(list(map(summary, each))) for each in (outputs, expected))
    return Tolerance.of_floats(model.epsilon).agree(np.nan_to_num(wanted), np.nan_to_num(actual))
