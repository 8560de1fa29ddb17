"""Runs a model on relabelled copies of graphs, and turns each output into one vector.

That vector, the *summary*, does not depend on the order of the nodes or edges. So two graphs can be
compared by their summaries, and the gap between copies of one graph shows how large the noise is.

Two questions about the model decide how it is run: whether it keeps state between calls, and
whether several graphs may share one call. The functions that answer them are here too.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache

import numpy as np

from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.schema import Schema
from gnncheck.properties.engine.model import Model, ModelError, OutsideDomain
from gnncheck.properties.engine.outputs import Output, rows
from gnncheck.properties.engine.sharing import fits_one_call, is_same_together
from gnncheck.properties.engine.tolerance import Tolerance
from gnncheck.reference.graphs.graph import Array, Graph

#: The levels of the outputs that say something about one graph. BATCH is among them, since an
#: output of the whole call, such as a loss, does so when the graph is alone in its call.
COMPARABLE = frozenset(Level) - {Level.QUERY, Level.UNKNOWN}
#: How many random linear combinations of the columns a summary has.
_MIXTURES = 4


def relabelled(graph: Graph, rng: np.random.Generator) -> Graph:
    """New node numbers and edge order. Edges stay grouped by target, as some layers require."""
    graph = graph.relabel(rng.permutation(graph.num_nodes))
    # A random fraction on each target shuffles only the edges that share that target.
    keys = graph.edge_index[1] + rng.random(graph.num_edges) / 2  # [E]
    return graph.reorder_edges(keys.argsort())


def with_self_queries(graph: Graph, schema: Schema) -> Graph:
    """For a link predictor, query each node with itself. Other queries would add structure.

    The queries only let the model run. Its answers to them are not compared.
    """
    if not schema.has_queries:
        return graph
    return graph.with_queries([np.arange(graph.num_nodes)] * 2)


def summary(output: Output) -> Array:
    """One vector that depends only on the multiset of the rows of each part of an output.

    A small change in the rows must give an equally small change in the vector. Sorting whole rows
    would fail that, since rounding could change their order. So each column is sorted alone. A few
    mixtures of the columns are sorted too, and they show which values share a row.
    """
    pieces = [np.empty(0)]
    for part in output.values():
        if part.level not in COMPARABLE:
            continue
        table = rows(part).astype(float)  # [rows, width]
        if part.level not in (Level.GRAPH, Level.BATCH):
            mixed = table @ _mixtures(table.shape[1])  # [rows, mixtures]
            table = np.sort(np.hstack([table, mixed]), axis=0)
        pieces.append(table.ravel())
    return np.concatenate(pieces)


@cache
def _mixtures(width: int) -> Array:
    """Fixed random weights, ``[width, mixtures]``, scaled so that no mixture enlarges an error."""
    weights = np.random.default_rng(0).standard_normal((width, _MIXTURES))
    return np.asarray(weights / abs(weights).sum(axis=0))


def summaries(
    model: Model, graphs: Sequence[Graph], rng: np.random.Generator, pooled: bool
) -> list[Array | str]:
    """For each graph its summary, or the reason why it has none.

    If ``pooled``, the graphs may share one call. Each call has a random state of its own.
    """
    if len(graphs) > 1 and pooled and fits_one_call(model.spec, graphs):
        with suppress(ModelError, OutsideDomain):  # Then find out below which graph it was.
            return _from_one_call(model, graphs, rng)

    found: list[Array | str] = []
    for graph in graphs:
        try:
            found += _from_one_call(model, [graph], rng)
        except (ModelError, OutsideDomain) as error:
            found.append(str(error))
    return found


def _from_one_call(
    model: Model, graphs: Sequence[Graph], rng: np.random.Generator
) -> list[Array | str]:
    outputs = model(graphs, seed=int(rng.integers(1, 2**31)))
    vectors = map(summary, outputs)
    return [each if np.isfinite(each).all() else "its output was not finite" for each in vectors]


def keeps_state(model: Model) -> bool:
    """Whether earlier calls change a later output. If a call raises, True is the safe answer."""
    *earlier, last = _probes(model)
    try:
        when_fresh = model.copy()([last], seed=1)
        for graph in earlier:
            model([graph], seed=1)
        when_used = model([last], seed=1)
    except (ModelError, OutsideDomain):
        return True
    return not _summaries_agree(model, when_used, when_fresh)


def shares_calls(model: Model) -> bool:
    """Whether graphs of one size get the same answers together as alone."""
    graphs = _probes(model)

    def agree_with_alone(together: Sequence[Output]) -> bool:
        alone = [model([graph], seed=1)[0] for graph in graphs]
        return _summaries_agree(model, together, alone)

    return is_same_together(model, graphs, agree_with_alone, seed=1)


def _probes(model: Model) -> list[Graph]:
    """Four ordinary graphs of one size, the same ones every time."""
    rng = np.random.default_rng(0)
    size = model.traits.probe.num_nodes
    return [relabelled(model.spec.schema.ordinary_graph(size, rng), rng) for _ in range(4)]


def _summaries_agree(model: Model, outputs: Sequence[Output], expected: Sequence[Output]) -> bool:
    actual = np.concatenate([summary(output) for output in outputs])
    wanted = np.concatenate([summary(output) for output in expected])
    return Tolerance.of_floats(model.epsilon).agree(np.nan_to_num(wanted), np.nan_to_num(actual))
